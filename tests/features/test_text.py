import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from nearkin.features import text
from nearkin.features.text import CHARACTER_OFFSET, TextExtractor


def extract_features(*texts):
    return TextExtractor().extract(texts, 1, False).features


def count_shared_words(first, second):
    rows = extract_features(first, second)
    shared = np.intersect1d(rows[[0]].indices, rows[[1]].indices)
    return np.count_nonzero(shared < CHARACTER_OFFSET)


def test_extract_matches_naive_ngram_counts():
    sentence = "the cat saw the cat, and the dog"
    words, padded = re.findall(r"\w+", sentence), f" {sentence} "
    word_counts = Counter([*words, *pairwise(words)])
    character_counts = Counter(
        padded[start : start + length]
        for length in (3, 4)
        for start in range(len(padded) - length + 1)
    )
    row = extract_features(sentence)
    is_word = row.indices < CHARACTER_OFFSET
    for values, counts in (row.data[is_word], word_counts), (row.data[~is_word], character_counts):
        np.testing.assert_allclose(np.sort(values), 1 + np.log(sorted(counts.values())), rtol=1e-6)


def test_extract_is_invariant_to_chunks_and_other_texts(monkeypatch):
    texts = ["a", "", "?!", "Grüße aus Köln", "\ud800 x", "我要退款", "🙂🙂", "b c " * 30]
    expected = [extract_features(each) for each in texts]
    monkeypatch.setattr(text, "_CHUNK_LENGTH", 16)
    rows = extract_features(*texts)
    for index, row in enumerate(expected):
        np.testing.assert_array_equal(rows[[index]].indices, row.indices)
        np.testing.assert_array_equal(rows[[index]].data, row.data)


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        ("STRASSE", "straße", 1),
        ("cafe\N{COMBINING ACUTE ACCENT}", "café", 1),
        ("listen", "silent", 0),
        ("किताब है", "किताब", 1),  # Vowel signs do not split a word.
        ("我要退款", "退款吗", 3),  # Two characters and their bigram.
        ("great👍", "👍", 1),
    ],
)
def test_extract_finds_shared_words_in_any_script(first, second, expected_count):
    assert count_shared_words(first, second) == expected_count


def test_extract_ignores_text_past_limit(monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_LENGTH", 5)
    assert count_shared_words("hello world", "world") == 0

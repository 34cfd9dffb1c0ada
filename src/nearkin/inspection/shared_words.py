"""Finds the words that texts share, and an excerpt of a long text that shows them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from nearkin.features.text import MAX_TEXT_LENGTH, find_word_spans, normalize_text

# In characters.
_EXCERPT_LENGTH, _LEADING_CONTEXT_LENGTH = 280, 40


class TextRun(NamedTuple):
    text: str
    is_shared: bool


def list_words(text: str) -> set[str]:
    """Return the normalized words of `text`."""
    return {normalize_text(text[start:end]) for start, end in find_word_spans(text)}


def split_excerpt(text: str, shared_words: Collection[str]) -> list[TextRun]:
    """Split `text`, or its part with the most `shared_words`, at the ends of those words.

    >>> [run.text for run in split_excerpt("My CARD is lost.", {"card", "lost"}) if run.is_shared]
    ['CARD', 'lost']
    """
    text = " ".join(text[:MAX_TEXT_LENGTH].split())
    spans = [(a, b) for a, b in find_word_spans(text) if normalize_text(text[a:b]) in shared_words]
    offset = _find_excerpt_start(spans, len(text))
    stop = min(offset + _EXCERPT_LENGTH, len(text))
    runs = [TextRun("…" * (offset > 0), False)]
    for start, end in spans:
        if offset <= start and end <= stop:
            runs += [TextRun(text[offset:start], False), TextRun(text[start:end], True)]
            offset = end
    runs.append(TextRun(text[offset:stop] + "…" * (stop < len(text)), False))
    return [run for run in runs if run.text]


def _find_excerpt_start(spans: list[tuple[int, int]], text_length: int) -> int:
    if text_length <= _EXCERPT_LENGTH or not spans:
        return 0
    starts, ends = np.array(spans).T
    # Squared lengths favor long words, which are rarer.
    totals = np.append(0, np.cumsum((ends - starts) ** 2))
    offsets = np.clip(starts - _LEADING_CONTEXT_LENGTH, 0, text_length - _EXCERPT_LENGTH)
    stop_indices = np.searchsorted(ends, offsets + _EXCERPT_LENGTH, "right")
    return int(offsets[np.argmax(totals[stop_indices] - totals[np.searchsorted(starts, offsets)])])

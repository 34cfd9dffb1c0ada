import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.tables import float_parsing, string_view
from nearkin.tables.float_parsing import parse_simple_numbers
from nearkin.tables.string_view import StringViewArray

SEEDED = settings(derandomize=True, max_examples=150, deadline=None)


@SEEDED
@given(st.lists(st.text("ab,é", max_size=12) | st.integers(90, 400).map(lambda n: "a" * n + ",")))
def test_string_view_array_matches_list_of_strings(texts):
    column = StringViewArray.from_strings(texts)
    distinct, codes = column.factorize()
    assert [distinct[code] for code in codes] == column.tolist() == texts
    assert len(distinct) == len(set(texts))
    assert column.contains_any(b",").tolist() == ["," in text for text in texts]
    assert [bytes(row).rstrip(b"\0").decode() for row in column.to_byte_matrix()] == texts


def test_factorize_distinguishes_hash_collisions(monkeypatch):
    monkeypatch.setattr(string_view, "_HASH_MULTIPLIER", np.uint64(0))
    assert len(StringViewArray.from_strings(["aaaaaaaaz", "bbbbbbbbz"]).factorize()[0]) == 2


@SEEDED
@given(
    st.lists(
        st.text("0123456789.-e ", max_size=26)
        | st.builds("{}.{}".format, st.integers(-(10**9), 10**9), st.integers(0, 10**12))
    )
)
def test_parse_simple_numbers_accepts_up_to_15_digits_and_matches_float(texts):
    texts = [*texts, "0", "-0", "42", "-12.5", ".5", "7.", "123456789.012345"]
    result = parse_simple_numbers(StringViewArray.from_strings(texts), ".")
    for text, is_parsed, number in zip(texts, result.is_parsed, result.numbers, strict=True):
        if re.fullmatch(r"-?\d*\.?\d*", text) and 0 < sum(map(str.isdigit, text)) <= 15:
            assert is_parsed
        if is_parsed:
            assert float(number).hex() == float(text).hex()


def test_parse_simple_numbers_avoids_double_rounding():
    mantissas = np.random.default_rng(0).integers(10**18, 9 * 10**18, 100_000).astype(str)
    texts = [f"{digits[:3]}.{digits[3:]}" for digits in mantissas] + ["9007199254740993"]
    result = parse_simple_numbers(StringViewArray.from_strings(texts), ".")
    expected = np.array(list(map(float, texts)))
    assert_array_equal(result.numbers[result.is_parsed], expected[result.is_parsed])
    # In x87 precision, one quotient in 2,048 is halfway between two doubles, and is left unparsed.
    assert (result.is_parsed.mean() > 0.99) == float_parsing._HAS_EXTENDED_PRECISION

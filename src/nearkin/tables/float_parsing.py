"""Vectorized, correctly rounded parsing of the plain decimal numbers in a `StringViewArray`."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.string_view import StringViewArray

_MAX_DIGITS, _MAX_NUMBER_BYTES = 19, 24  # 19 digits fit into 64 bits.
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1, dtype=np.uint64)
# x87 and quadruple precision hold any 64-bit integer exactly. Other long doubles do not.
_HAS_EXTENDED_PRECISION = np.finfo(np.longdouble).nmant in (63, 112)


class SimpleNumbers(NamedTuple):
    """One entry per string. `numbers` and the counts are defined only where `is_parsed` is true."""

    is_parsed: AnyArray
    numbers: AnyArray
    decimal_counts: AnyArray  # Digits after the decimal separator.
    digit_counts: AnyArray
    is_zero_padded: AnyArray  # Has a leading zero, like 007.


def parse_simple_numbers(strings: StringViewArray, separator: str) -> SimpleNumbers:
    """Parse digits with an optional minus and decimal `separator`, rounding as `float` does."""
    width = int(np.clip(strings.lengths.max(initial=0), 2, _MAX_NUMBER_BYTES))
    characters = np.ascontiguousarray(strings.to_byte_matrix(_MAX_NUMBER_BYTES)[:, :width].T)
    digits = characters - np.uint8(ord("0"))
    is_digit, is_separator = digits < 10, characters == ord(separator)
    digit_counts, separator_counts = _count_true(is_digit), _count_true(is_separator)
    is_negative = characters[0] == ord("-")
    is_parsed = digit_counts + separator_counts + is_negative == strings.lengths
    is_parsed &= (separator_counts < 2) & (digit_counts > 0) & (digit_counts <= _MAX_DIGITS)

    mantissas = np.zeros(len(strings), np.uint64)
    decimal_counts, is_fraction = np.zeros(len(strings), np.uint8), np.zeros(len(strings), bool)
    digits *= is_digit
    for offset, scale in enumerate(is_digit * np.uint8(9) + np.uint8(1)):
        mantissas *= scale
        mantissas += digits[offset]
        decimal_counts += is_fraction & is_digit[offset]
        is_fraction |= is_separator[offset]

    # Clinger's fast path: up to 2**53 both operands are exact, so the quotient rounds correctly.
    powers = _POWERS_OF_TEN.take(decimal_counts, mode="clip")
    numbers = mantissas / powers
    inexact = np.flatnonzero(is_parsed & (mantissas > 2**53))
    numbers[inexact], is_parsed[inexact] = _divide_extended(mantissas[inexact], powers[inexact])
    np.negative(numbers, out=numbers, where=is_negative)
    is_zero_padded = (characters[0] == ord("0")) & is_digit[1]
    return SimpleNumbers(is_parsed, numbers, decimal_counts, digit_counts, is_zero_padded)


def _count_true(mask: AnyArray) -> AnyArray:
    return np.add.reduce(mask.view(np.uint8), axis=0, dtype=np.uint8)


def _divide_extended(mantissas: AnyArray, powers: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the quotients, and a mask of those that are certain to be correctly rounded.

    Double rounding, to a long double and then to a double, errs only if the first result is exactly
    halfway between two doubles. Then adding twice the remainder gives the other double.
    """
    precise = mantissas.astype(np.longdouble) / powers.astype(np.longdouble)
    rounded = precise.astype(np.float64)
    remainder = (precise - rounded).astype(np.float64)
    is_halfway = (remainder != 0) & ((rounded + 2 * remainder) - rounded == 2 * remainder)
    return rounded, ~is_halfway & _HAS_EXTENDED_PRECISION

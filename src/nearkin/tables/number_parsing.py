"""Parses numbers with separators, currency signs and percent signs; and missing markers."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ParseResult, to_text

OTHER_SEPARATOR = {".": ",", ",": "."}

# Missing values in a column of numbers, dates or booleans. In a category they are ordinary levels.
_MISSING_MARKERS = frozenset(
    ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n")
) | frozenset(("?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"))

_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? ?\+?|(?P<minus>-)(?=\d))?"
    r"(?:(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
)
# The typographic minus, and the full-width signs of East Asian keyboards.
_ASCII_TRANSLATION = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(33, 127)}
_SECONDS_PER_UNIT = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    group = f"[{OTHER_SEPARATOR[decimal]}{_GROUP_SEPARATORS}]"
    # Groups of three digits, or of two before the last three as in India.
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(
        rf"(?P<sign>[+-]?)\s*(?:{_CURRENCY}\s*(?P<inner_sign>-?))?(?=[{decimal}]?\d)"
        rf"(?P<integer>{grouped}|\d*)(?:[{decimal}](?P<fraction>\d*))?"
        rf"(?:[eE](?P<exponent>[+-]?\d{{1,3}}))?\s*(?:(?P<percent>%)|{_CURRENCY})?"
    )


_NUMBER_PATTERNS = {separator: _compile_number_pattern(separator) for separator in ".,"}


def is_missing_marker(text: str) -> bool:
    """Return whether `text` conventionally denotes a missing value, as NA does."""
    return text.lower() in _MISSING_MARKERS


def find_missing_markers(texts: Iterable[str]) -> AnyArray:
    return np.fromiter(map(is_missing_marker, texts), bool)


def parse_values(values: Iterable[Any], parse_value: Callable[[Any], float | None]) -> ParseResult:
    """Apply `parse_value`, which returns None for an invalid value."""
    numbers = [parse_value(value) for value in values]
    is_invalid = np.array([number is None for number in numbers], dtype=bool)
    return ParseResult(np.array(numbers, dtype=np.float64), is_invalid)


def parse_numbers(values: Iterable[Any], separator: str) -> ParseResult:
    """Parse values of any type as numbers with the decimal separator `separator`."""
    return parse_values(values, lambda value: _parse_number(value, separator))


def parse_with_either_separator(values: Collection[Any], preferred: str) -> ParseResult:
    """Parse `values` with the separator `preferred`, and the invalid ones with the other."""
    parsed = parse_numbers(values, preferred)
    if not parsed.is_invalid.any():
        return parsed
    return parsed.with_fallback(parse_numbers(values, OTHER_SEPARATOR[preferred]))


def find_other_separator(values: AnyArray, is_invalid: AnyArray, separator: str) -> AnyArray:
    """Mark the `values` that are invalid with `separator` and valid with the other separator."""
    mask = is_invalid.copy()
    mask[is_invalid] = ~parse_numbers(values[is_invalid], OTHER_SEPARATOR[separator]).is_invalid
    return mask


def infer_numbers(values: AnyArray) -> tuple[ParseResult, str]:
    """Parse with the decimal separator that leaves fewer `values` invalid. The point wins ties."""
    with_point = parse_numbers(values, ".")
    if with_point.is_invalid.any() or _has_grouped_prices(values):
        with_comma = parse_numbers(values, ",")
        if with_comma.is_invalid.sum() < max(1, with_point.is_invalid.sum()):
            return with_comma, ","
    return with_point, "."


def _has_grouped_prices(values: AnyArray) -> bool:
    """Return whether prices like `1.200 €` occur beside prices like `950 €`."""
    lines = "\n".join(value for value in values[:1000] if isinstance(value, str))
    return bool(
        re.search(_CURRENCY, lines)
        and re.search(r"\d\.\d{3}", lines)
        and re.search(r"(?<![\d.])\d{3}(?![\d.])", lines)
    )


def _parse_number(value: Any, separator: str) -> float | None:
    if not isinstance(value, str):
        if isinstance(value, timedelta):
            return value.total_seconds()
        if isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, int):
            return float(value)
        value = to_text(int(value) if isinstance(value, bool) else value)
    if "_" not in value and (separator == "." or "." not in value):
        try:
            return float(value.replace(separator, "."))
        except ValueError:
            pass
    return _parse_formatted(value.strip(), separator)


def _parse_formatted(text: str, separator: str) -> float | None:
    if not text or is_missing_marker(text):
        return math.nan
    text = text if text.isascii() else text.translate(_ASCII_TRANSLATION)
    if text.startswith("(") and text.endswith(")"):  # Accounting notation.
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):  # A trailing minus, as in ledger exports.
        text = f"-{text[:-1]}"
    if match := _NUMBER_PATTERNS[separator].fullmatch(text):
        sign = "-" if "-" in (match["sign"], match["inner_sign"]) else ""
        digits = re.sub(r"\D", "", match["integer"])
        # Shifting the exponent makes 1.1% equal 0.011 exactly; dividing by 100 would not.
        exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
        return float(f"{sign}0{digits}.{match['fraction'] or 0}e{exponent}")
    if duration := _DURATION.fullmatch(text):
        seconds = sum(float(duration[unit] or 0) * n for unit, n in _SECONDS_PER_UNIT.items())
        return -seconds if duration["minus"] else seconds
    return None

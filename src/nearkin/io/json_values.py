"""Parses and serializes JSON, and formats the values that it lacks, without rounding."""

import json
import math
from datetime import timedelta
from decimal import Decimal
from typing import Any

# float64 preserves every decimal number of up to this many significant digits.
FLOAT_DIGITS = 15
EXACT_INTEGER_LIMIT = 10**FLOAT_DIGITS

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class NestedJson(str):
    """The JSON text of a list or an object in a cell."""


def parse_fraction(text: str) -> float | Decimal:
    """Parse a number as a float, or as a `Decimal` if the float's repr would be another number."""
    number = float(text)
    if (len(text) <= FLOAT_DIGITS + 1 and "e" not in text.lower()) or repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def fits_float(number: Decimal) -> bool:
    """Return whether the nearest float reproduces every digit, as for the output of `%.17g`."""
    nearest, digit_count = float(number), len(number.as_tuple().digits)
    return number in (Decimal(repr(nearest)), Decimal(f"{nearest:.{digit_count - 1}e}"))


def format_decimal(number: Decimal) -> str:
    """Format a number with all its digits, and with no exponent if it has decimal places."""
    exponent = number.as_tuple().exponent
    is_fixed_point = isinstance(exponent, int) and -100 < exponent <= 0
    return format(number, "f") if is_fixed_point else str(number)


def format_duration(duration: timedelta) -> str:
    """Format as a spreadsheet's `[h]:mm:ss` does: `-1:30:00`, `24:00:00` or `0:00:01.500000`."""
    hours, remainder = divmod(abs(duration), timedelta(hours=1))
    return f"{'-' * (duration.days < 0)}{hours}:{str(remainder).removeprefix('0:')}"


def serialize_json(value: Any) -> str:
    """Return JSON text. A value that JSON has no type for becomes a string."""
    if type(value) is int or isinstance(value, NestedJson):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | bool):
        return _encode_json(value)
    if isinstance(value, Decimal) and value.is_finite():
        return format_decimal(value)
    if isinstance(value, list):
        return f"[{', '.join(map(serialize_json, value))}]"
    if isinstance(value, dict):
        members = [f"{_encode_json(key)}: {serialize_json(item)}" for key, item in value.items()]
        return f"{{{', '.join(members)}}}"
    return _encode_json(format_duration(value) if isinstance(value, timedelta) else str(value))


def serialize_nested(value: Any) -> NestedJson:
    """Return a list or a dict as one cell."""
    try:
        return NestedJson(_encode_json(value))
    except TypeError:  # It contains a Decimal or a date.
        return NestedJson(serialize_json(value))

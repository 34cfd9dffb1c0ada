"""Detects a file's decimal separator and date order, which resolve `1,234` and `01/02/2025`.

A query file may have another locale than the training file. The locale is detected from one
sample, so it is the same for every batch.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.parameter_names import format_parameter
from nearkin.tables.column_data import ColumnData, ParseResult
from nearkin.tables.number_parsing import OTHER_SEPARATOR, parse_numbers
from nearkin.tables.string_view import StringViewArray
from nearkin.tables.units import strip_known_unit

# The rows that are searched per column, and the numeric strings among them that are parsed.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_NUMBERS = 50_000, 200
# With a short year, 1.15.10 is more likely a version than a date.
_DATE = re.compile(
    r"^(?:[a-z]+,? )?(?!\d[-.]\d+[-.]\d\d\b)(\d\d?)([-/.])(\d\d?)\2(?:\d\d){1,2}\b", re.I | re.M
)
# The fast path for a column of simple decimals. They are ambiguous if all are like 1.234.
_ONLY_DECIMALS = {separator: re.compile(rf"(?:-?\d+[{separator}]\d+\n)++") for separator in ".,"}
_ONLY_AMBIGUOUS = re.compile(r"(?:-?[1-9]\d{0,2}[.,]\d{3}\n)++")
_CURRENCY = re.compile("[$¢£¥\u20a0-\u20c0]|[A-Z]{3}")


class FileLocale:
    """Takes a column's format from the user's options, else its values, else the other columns."""

    def __init__(
        self,
        sample: Sequence[StringViewArray | list[Any] | AnyArray],
        field_separator: str | None = None,
        decimal_option: str | None = None,
        day_first_option: bool | None = None,
    ) -> None:
        texts = [[] if isinstance(column, np.ndarray) else column for column in sample]
        self._column_count, self._field_separator = len(sample), field_separator
        self._decimal_option, self._day_first_option = decimal_option, day_first_option
        self.has_decimal_option = decimal_option is not None
        self._get_numeric_strings = cache(lambda i: _sample_numeric_strings(texts[i]))
        self._get_column_decimal = cache(lambda i: _detect_decimal(self._get_numeric_strings(i)))
        self._get_column_order = cache(lambda i: _detect_day_first(texts[i]))
        self._get_consensus = cache(self._find_consensus)
        # Columns in which a separator was guessed, and those in which a value contradicts it.
        self._inferred_columns: set[int] = set()
        self._contradicted_columns: set[int] = set()

    def get_file_decimal_separator(self) -> str | None:
        """Return the option's value, or else the separator on which the columns agree."""
        return self._decimal_option or self._get_consensus(self._get_column_decimal)

    def get_decimal_separator(self, index: int) -> str | None:
        """Return the separator of column `index`, or None if the file does not determine it."""
        if separator := self._decimal_option or self._get_column_decimal(index):
            return separator
        file_separator = self.get_file_decimal_separator()
        if self._field_separator != ",":
            return file_separator
        # In a comma-separated file, "1,2" in another column is as likely a list as a number.
        if file_separator == ",":
            return None
        return "." if "." in "".join(self._get_numeric_strings(index)) else file_separator

    def get_day_first(self, index: int) -> bool | None:
        """Return the date order of column `index`, or None if the file does not determine it."""
        for day_first in (self._day_first_option, self._get_column_order(index)):
            if day_first is not None:
                return day_first
        return self._get_consensus(self._get_column_order)

    def parse_numbers(self, index: int, data: ColumnData, default: str) -> ParseResult:
        """Parse labels with the separator of column `index`, or with `default` if it has none.

        Raises `InputError` for a value such as 1,234 unless its format also suggests `default`.
        """
        separator = self.get_decimal_separator(index)
        parsed = parse_numbers(data.values, separator or default)
        if separator:
            return parsed
        other = parse_numbers(data.values, OTHER_SEPARATOR[default])
        is_conflicting = parsed.is_invalid & ~other.is_invalid
        is_ambiguous = (parsed.numbers < other.numbers) | (parsed.numbers > other.numbers)
        point, comma = (format_parameter("decimal", option) for option in ".,")
        problem = (
            f"could have a decimal point or a decimal comma. Pass {point} or {comma} to choose."
        )
        is_rejected = is_ambiguous.copy()
        separators = map(self._infer_decimal_separator, data.values[is_ambiguous])
        is_rejected[is_ambiguous] = [guess != default for guess in separators]
        data.raise_if_any(is_rejected, problem)
        if is_ambiguous.any():
            self._inferred_columns.add(index)
        if is_conflicting.any():
            self._contradicted_columns.add(index)
        if index in self._inferred_columns & self._contradicted_columns:
            data.raise_if_any(is_ambiguous | is_conflicting, problem)
        return parsed.with_fallback(other)

    def _infer_decimal_separator(self, text: str) -> str:
        separator = "," if "," in text else "."
        if self._field_separator == ",":
            return self.get_file_decimal_separator() or "."
        if _CURRENCY.search(text):  # Prices rarely have three decimals.
            return OTHER_SEPARATOR[separator]
        return "," if self._field_separator == ";" else separator

    def _find_consensus[Format](self, detect: Callable[[int], Format | None]) -> Format | None:
        formats = set(map(detect, range(self._column_count))) - {None}
        return formats.pop() if len(formats) == 1 else None


def _sample_distinct(column: StringViewArray | list[Any], sample_size: int) -> list[str]:
    """Return the distinct strings in a strided sample of about `sample_size` rows."""
    rows = slice(None, None, max(1, len(column) // sample_size))
    if isinstance(column, StringViewArray):
        return column.take(rows).factorize()[0]
    return list({value.strip() for value in column[rows] if isinstance(value, str)})


def _sample_numeric_strings(column: StringViewArray | list[Any]) -> list[str]:
    if isinstance(column, StringViewArray) and len(column) > _MAX_SAMPLE_NUMBERS:
        column = column.take(slice(None, None, max(1, len(column) // _MAX_SAMPLE_ROWS)))
        column = column.take(column.contains_any(b".,"))
    else:
        values = column.tolist() if isinstance(column, StringViewArray) else column
        column = [text for text in values if isinstance(text, str) and ("." in text or "," in text)]
    return _sample_distinct(column, _MAX_SAMPLE_NUMBERS)


def _detect_decimal(texts: list[str]) -> str | None:
    lines = "\n".join(texts) + "\n"
    for separator, pattern in _ONLY_DECIMALS.items():
        if pattern.fullmatch(lines):
            return None if _ONLY_AMBIGUOUS.fullmatch(lines) else separator
    texts = list(map(strip_known_unit, texts))
    point_errors, comma_errors = (parse_numbers(texts, separator).is_invalid for separator in ".,")
    margin = int(comma_errors.sum() - point_errors.sum())
    if not margin or 2 * np.sum(point_errors & comma_errors) > len(texts):
        return None
    return "." if margin > 0 else ","


def _detect_day_first(column: StringViewArray | list[Any]) -> bool | None:
    texts = _sample_distinct(column, _MAX_SAMPLE_ROWS)
    dates = _DATE.findall("\n".join(texts))
    margin = sum((12 < int(first) < 32) - (12 < int(second) < 32) for first, _, second in dates)
    return margin > 0 if margin and 2 * len(dates) >= len(texts) else None

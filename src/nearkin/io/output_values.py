"""The input of every writer, and the conversion of its cells to text or to typed values."""

import os
import re
from collections.abc import Callable, Container
from datetime import timedelta
from decimal import Decimal
from typing import IO, Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.io.chunks import NumberFormats
from nearkin.io.json_values import (
    FLOAT_DIGITS,
    format_decimal,
    format_duration,
    parse_fraction,
    serialize_nested,
)
from nearkin.tables.block_cells import MediaFile
from nearkin.tables.float_parsing import parse_simple_numbers
from nearkin.tables.number_parsing import is_missing_marker
from nearkin.tables.record_batch import FileColumn
from nearkin.tables.string_view import StringViewArray

OutputBatch = list[FileColumn]

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The floats that programs print and `parse_simple_numbers` skips: long fractions, and exponents.
_FLOAT_LITERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+|(\.\d+)?[eE][+-]\d\d?)", re.ASCII)


class OutputSchema(NamedTuple):
    """The properties that all batches share. Each list has one entry for each column."""

    output_name: str
    names: list[str]  # Unique.
    headers: list[str]  # Verbatim.
    input_decimal_separators: list[str | None]  # None if unknown.
    number_formats: list[NumberFormats]
    separator: str
    decimal_separator: str  # For numbers that are written as text.
    has_bom: bool  # A spreadsheet recognizes UTF-8 only by its byte order mark.
    has_more_rows_than: Callable[[int], bool]  # False if the row count is unknown.
    hidden_columns: Container[int]
    hidden_rows: Container[int]  # Output row indices, which are added before their batch.


def create_escaping_writer(sink: IO[bytes], template: str) -> Callable[[bytes], object]:
    """Return `sink.write`, which for a terminal escapes control characters with `template`."""
    if not sink.isatty():
        return sink.write
    return lambda data: sink.write(
        _CONTROL_CHARACTER.sub(lambda match: template.format(ord(match[0])), data.decode()).encode()
    )


def to_python_values(column: list[Any] | AnyArray) -> list[Any]:
    """Return built-in Python values, with None for a missing value."""
    values = column.tolist() if isinstance(column, np.ndarray) else column
    types = set(map(type, values))
    if types == {MediaFile}:  # A file name need not be valid UTF-8.
        return [os.fsencode(file).decode(errors="backslashreplace") for file in values]
    if np.ndarray in types:
        return [_serialize_vector(v) if isinstance(v, np.ndarray) else v for v in values]
    if any(issubclass(value_type, np.generic) for value_type in types):
        return to_python_values([v.item() if isinstance(v, np.generic) else v for v in values])
    return [value if value == value else None for value in values] if float in types else values


def _serialize_vector(vector: AnyArray) -> str:
    """Widen through the shortest decimal form, so that a float32 0.1 stays 0.1."""
    return serialize_nested(list(map(float, map(str, vector))))


def format_cell(value: Any, decimal_separator: str = ".") -> str:
    """Return text that nearkin reads back as `value`."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, Decimal):
        return format_decimal(value).replace(".", decimal_separator)
    if isinstance(value, float):
        return str(value).replace(".", decimal_separator)
    return format_duration(value) if isinstance(value, timedelta) else str(value)


class NumericCells(NamedTuple):
    """The cells of a text column that convert to numbers without loss."""

    is_number: AnyArray
    values: AnyArray
    is_integer: AnyArray
    is_missing: AnyArray  # Blank, or a marker such as NA.
    decimals: dict[int, Decimal]  # By row, the numbers that float64 would round.

    def is_numeric_column(self) -> bool:
        return bool((self.is_number | self.is_missing).all())


def parse_numeric_cells(column: StringViewArray, decimal_separator: str | None) -> NumericCells:
    """Parse the numbers in `column`: only the integers, if `decimal_separator` is None."""
    parsed = parse_simple_numbers(column, decimal_separator or "\n")
    is_integer = parsed.is_parsed & (parsed.decimal_counts == 0)
    # A spreadsheet would round a longer integer, which is an identifier and so stays text.
    is_identifier = parsed.is_zero_padded | (is_integer & (parsed.digit_counts > FLOAT_DIGITS))
    is_number = parsed.is_parsed & ~is_identifier
    values, is_missing = parsed.numbers, column.lengths == 0
    unparsed = np.flatnonzero(~parsed.is_parsed & ~is_missing)
    texts, codes = column.take(unparsed).factorize()
    is_missing[unparsed] = np.array([is_missing_marker(text) for text in texts], bool)[codes]
    if decimal_separator:
        if decimal_separator != ".":
            texts = [text.replace(".", " ").replace(",", ".") for text in texts]
        floats = np.array([t if _FLOAT_LITERAL.fullmatch(t) else "nan" for t in texts], float)
        values[unparsed], is_number[unparsed] = floats[codes], np.isfinite(floats)[codes]
    long_rows = np.flatnonzero(is_number & ~is_integer & (column.lengths > FLOAT_DIGITS + 1))
    numbers = (parse_fraction(text.replace(",", ".")) for text in column.take(long_rows).tolist())
    pairs = zip(long_rows.tolist(), numbers, strict=True)
    decimals = {row: number for row, number in pairs if isinstance(number, Decimal)}
    return NumericCells(is_number, values, is_integer, is_missing, decimals)


class ValueConverter:
    """Converts cells to Python values. The first batch decides which text columns are numeric.

    With `keep_markers`, a marker such as NA in a numeric column stays text, and is not None.
    """

    def __init__(self, schema: OutputSchema, keep_markers: bool) -> None:
        self._decimal_separators, self._keep_markers = schema.input_decimal_separators, keep_markers
        self._is_numeric: dict[int, bool] = {}

    def convert_batch(self, batch: OutputBatch) -> list[list[Any]]:
        return [self._convert_column(index, column) for index, column in enumerate(batch)]

    def _convert_column(self, index: int, column: FileColumn) -> list[Any]:
        if not isinstance(column, StringViewArray):
            return to_python_values(column)
        values, is_text = np.full(len(column), None), column.lengths > 0
        if self._is_numeric.get(index, True):
            parsed = parse_numeric_cells(column, self._decimal_separators[index])
            if self._is_numeric.setdefault(index, parsed.is_numeric_column()):
                is_integer = parsed.is_number & parsed.is_integer
                is_float = parsed.is_number & ~parsed.is_integer
                values[is_integer] = parsed.values[is_integer].astype(np.int64)
                values[is_float] = parsed.values[is_float]
                values[list(parsed.decimals)] = list(parsed.decimals.values())
                is_text &= ~parsed.is_number & (self._keep_markers | ~parsed.is_missing)
        values[is_text] = np.array(column.take(is_text).tolist(), object)
        return values.tolist()

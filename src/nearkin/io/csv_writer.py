"""Writes CSV and TSV in UTF-8. Formatting is vectorized, with no Python object per cell."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import pairwise
from types import NoneType
from typing import IO

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.io import output_values
from nearkin.io.formula_escaping import FORMULA_PREFIXES, escape_formula
from nearkin.io.output_values import OutputBatch, OutputSchema
from nearkin.tables.record_batch import FileColumn
from nearkin.tables.string_view import StringViewArray, has_any_per_row, is_any_of

# Floats with at most these digits are formatted by integer arithmetic.
_INTEGER_DIGITS, _FRACTION_DIGITS = 9, 6
# The limit on a byte matrix of rows, in which each cell is padded to its column's longest.
_MAX_BLOCK_BYTES = 2**23
_MAX_NUMBER_BYTES = 24


@contextmanager
def open_writer(sink: IO[bytes], schema: OutputSchema) -> Iterator[Callable[[OutputBatch], None]]:
    """Write the header, and yield the function that writes a batch."""
    separator = schema.separator
    write_bytes = output_values.create_escaping_writer(sink, r"\x{:02x}")
    header = separator.join(_escape_field(name, separator) for name in schema.headers)
    write_bytes(codecs.BOM_UTF8 * schema.has_bom + f"{header}\n".encode(errors="backslashreplace"))

    def write_batch(batch: OutputBatch) -> None:
        columns = [_format_column(column, schema.decimal_separator) for column in batch]
        for block in _join_lines(_escape_columns(columns, separator), separator):
            write_bytes(block)

    yield write_batch


def format_floats(numbers: AnyArray, decimal_separator: str) -> StringViewArray:
    """Format `numbers` as `repr` does, and NaN as an empty string."""
    magnitudes, scale = np.abs(numbers), 10**_FRACTION_DIGITS
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.rint(magnitudes * scale)
    # With at most 15 digits, a decimal that round-trips is also the shortest representation.
    is_short = (scaled / scale == magnitudes) & (magnitudes < 10**_INTEGER_DIGITS)
    is_short &= (magnitudes >= 1e-4) | (magnitudes == 0)  # Otherwise `repr` uses an exponent.
    scaled = np.where(is_short, scaled, 0).astype(np.int64)
    integer_digits = np.searchsorted(10 ** np.arange(1, _INTEGER_DIGITS), scaled // scale, "right")
    integer_digits += 1
    point = 1 + int(integer_digits.max(initial=1))  # The decimal separator's column in `matrix`.
    matrix = np.full((len(numbers), point + 1 + _FRACTION_DIGITS), ord(decimal_separator), np.uint8)
    fraction_digits = np.full(len(numbers), _FRACTION_DIGITS)
    is_trailing_zero = np.ones(len(numbers), bool)
    for column in (*range(point + _FRACTION_DIGITS, point, -1), *range(point - 1, 0, -1)):
        quotient = scaled // 10
        digit, scaled = scaled - 10 * quotient, quotient
        matrix[:, column] = digit + ord("0")
        if column > point + 1:
            is_trailing_zero &= digit == 0
            fraction_digits -= is_trailing_zero
    points, is_negative = np.arange(len(numbers)) * matrix.shape[1] + point, np.signbit(numbers)
    starts, ends = points - integer_digits - is_negative, points + 1 + fraction_digits
    matrix.ravel()[starts[is_negative]] = ord("-")
    # One repr of the list is faster than one for each number.
    text = repr(numbers[~is_short].tolist())[1:-1].replace(", ", ";").replace("nan", "")
    texts = [] if is_short.all() else text.replace(".", decimal_separator).split(";")
    others = StringViewArray.from_strings(texts)
    starts[~is_short], ends[~is_short] = others.starts + matrix.size, others.ends + matrix.size
    return StringViewArray(matrix.tobytes() + others.buffer, starts, ends)


def _format_column(column: FileColumn, decimal_separator: str) -> StringViewArray:
    if isinstance(column, StringViewArray):
        return column
    if isinstance(column, np.ndarray) and column.dtype == np.float64:
        return format_floats(column, decimal_separator)
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufU":
        distinct, codes = np.unique(column, return_inverse=True)
        return _format_column(distinct.tolist(), decimal_separator).take(codes)
    values = column.tolist() if isinstance(column, np.ndarray) else column
    types = set(map(type, values))
    if types <= {str}:
        return StringViewArray.from_strings(values)
    if types <= {float, NoneType}:
        return format_floats(np.array(values, np.float64), decimal_separator)
    if types <= {int, bool, str, date, NoneType}:
        return StringViewArray.from_strings(["" if v is None else str(v) for v in values])
    format_cell = partial(output_values.format_cell, decimal_separator=decimal_separator)
    return StringViewArray.from_strings([*map(format_cell, output_values.to_python_values(values))])


def _join_lines(columns: list[StringViewArray], separator: str) -> Iterator[bytes]:
    """Copy the cells into a NUL-padded byte matrix, and yield it without the padding."""
    if not (row_count := len(columns[0])):
        return
    widths = [int(column.lengths.max()) for column in columns]
    if row_count > 1 and row_count * (sum(widths) + 8 * len(widths)) > _MAX_BLOCK_BYTES:
        for half in (slice(row_count // 2), slice(row_count // 2, None)):
            yield from _join_lines([column.take(half) for column in columns], separator)
        return
    ends = np.cumsum(np.add(widths, 1))
    matrix = np.empty((row_count, ends[-1]), np.uint8)
    for column, width, end in zip(columns, widths, ends, strict=True):
        matrix[:, end - 1 - width : end - 1] = column.to_byte_matrix()[:, :width]
    matrix[:, ends - 1] = ord(separator)
    matrix[:, -1] = ord("\n")
    yield matrix.tobytes().translate(None, b"\0")


def _escape_field(text: str, separator: str) -> str:
    text = escape_formula(text.strip())
    if any(character in text for character in (separator, '"', "\n", "\r")):
        return '"' + text.replace('"', '""') + '"'
    return text


def _escape_columns(columns: list[StringViewArray], separator: str) -> list[StringViewArray]:
    """Escape the cells, and merge unchanged columns that are adjacent in the input's buffer."""
    is_adjacent = [False, *(_are_adjacent(*pair, separator) for pair in pairwise(columns)), False]
    fields: list[StringViewArray] = []
    for column, (joins_left, joins_right) in zip(columns, pairwise(is_adjacent), strict=True):
        needs_escape = _find_formula_candidates(column)
        if not (joins_left or joins_right):  # An adjacent column had no quotes, and needs none.
            needs_escape |= column.contains_any(f'{separator}"\n\r'.encode())
        field = column.map_where(needs_escape, partial(_escape_field, separator=separator))
        if joins_left and fields[-1].buffer is field.buffer:
            field = StringViewArray(field.buffer, fields.pop().starts, field.ends)
        fields.append(field)
    return fields


def _are_adjacent(left: StringViewArray, right: StringViewArray, separator: str) -> bool:
    if left.buffer is not right.buffer or not np.array_equal(left.ends + 1, right.starts):
        return False
    return bool((left.get_bytes(left.ends) == ord(separator)).all())


def _find_formula_candidates(column: StringViewArray) -> AnyArray:
    """Return a mask of the cells that may be formulas, which excludes simple negative numbers."""
    mask = column.starts_with_any(FORMULA_PREFIXES + b" \t\n\r")  # Spreadsheets skip whitespace.
    if len(rows := np.flatnonzero(mask)):
        candidates = column.take(rows)
        matrix = candidates.to_byte_matrix(_MAX_NUMBER_BYTES)
        is_non_numeric = ~((matrix - np.uint8(ord("0")) < 10) | is_any_of(matrix, b".,\0"))
        is_non_numeric[:, 0] = matrix[:, 0] != ord("-")
        mask[rows] = has_any_per_row(is_non_numeric) | (candidates.lengths > _MAX_NUMBER_BYTES)
    return mask

"""Splits lines of delimited text into fields.

`split_rows`, on the standard library's `csv`, defines the result. `split_uniform_rows` is its
vectorized fast path, which allocates no object per field. A separator of " " means any run of
spaces and tabs.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.rows import FileRow
from nearkin.tables.string_view import StringViewArray, is_any_of

_WHITESPACE = " \t"
_QUOTED_OR_TAB = re.compile(r'"[^"]*+"|\t')
_QUOTE = ord('"')
# Fields with more padding take the slow path.
_MAX_PADDING_LENGTH = 64


def split_rows(
    text: str,
    separator: str,
    line_offset: int = 0,
    source_name: str = "",
    read_line: Callable[[], str] | None = None,
    keep_quoted_empty: bool = False,
) -> Iterator[FileRow]:
    """Yield the non-blank rows of `text`, which starts after line `line_offset` of the file.

    `read_line` supplies the rest of a quoted field that `text` leaves open. Without it, `text` is
    a sample and its quotes are not validated. `keep_quoted_empty` keeps a line of only `""`, which
    is a missing value in a one-column table.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_LENGTH))
    row_lines: list[str] = []
    is_space = separator == " "

    def iterate_lines() -> Iterator[str]:
        length = 0
        for line in chain(io.StringIO(text), iter(read_line or str, "")):
            length = length + len(line) if row_lines else 0
            if length > limits.MAX_LINE_LENGTH:
                raise csv.Error
            row_lines.append(line)
            yield _QUOTED_OR_TAB.sub(_replace_tab, line) if is_space and "\t" in line else line
        row_lines.append("")  # The reader gets here only while a quote is open.

    reader = csv.reader(iterate_lines(), delimiter=separator, skipinitialspace=True)
    line_number, last_line_number = line_offset + 1, line_offset + text.count("\n")
    while line_number <= last_line_number:
        try:
            fields = next(reader)
        except csv.Error:
            if read_line is None:
                return
            create = _create_quote_error if len(row_lines) > 1 else limits.create_cell_length_error
            raise create(f"{source_name}, line {line_number}") from None
        is_multiline = len(row_lines) > 1
        if read_line and is_multiline and _has_unmatched_quote(row_lines, separator, len(fields)):
            raise _create_quote_error(f"{source_name}, line {line_number}")
        cells = [field.strip(_WHITESPACE) for field in fields]
        if is_space and row_lines[-1].endswith((" \n", "\t\n")):
            cells.pop()
        if any(cells) or (keep_quoted_empty and row_lines[0].strip() == '""'):
            yield FileRow(line_number, cells)
        line_number += len(row_lines)
        row_lines.clear()


def _replace_tab(match: re.Match[str]) -> str:
    return " " if match[0] == "\t" else match[0]


def _create_quote_error(location: str) -> InputError:
    return InputError(
        f"{location}: a quotation mark opens a cell that runs on into the rows below. "
        "Close the quote, or remove it."
    )


def _has_unmatched_quote(lines: list[str], separator: str, field_count: int) -> bool:
    """Return whether a multi-line row is malformed, or each of its lines is a complete row."""
    escaped = re.escape(separator)
    field = rf'(?: *+"(?:[^"]|"")*+"[ ]*+|(?! *")[^{escaped}\n]*+)'
    if not re.fullmatch(rf"{field}(?:{escaped}{field})*+\n", "".join(lines)):
        return True
    return field_count >= 4 and all(line.count(separator) == field_count - 1 for line in lines)


def split_uniform_rows(text: str, separator: str, field_count: int) -> list[StringViewArray] | None:
    """Return the columns, or None unless each line has `field_count` fields and simple quotes."""
    if separator == " ":
        if '"' in text and ("  " in text or "\t" in text):
            return None
        text = _collapse_whitespace(text)
    encoded = text.encode()
    data = np.frombuffer(encoded, np.uint8)
    ends = np.flatnonzero((data == ord(separator)) | (data == ord("\n")))
    quotes = np.flatnonzero(data == _QUOTE) if '"' in text else ends[:0]
    if len(quotes):
        ends = ends[np.searchsorted(quotes, ends) & 1 == 0]
    row_count, row_ends = text.count("\n"), ends[field_count - 1 :: field_count]
    if len(ends) != row_count * field_count or (data.take(row_ends) != ord("\n")).any():
        return None
    starts = np.append(0, ends[:-1] + 1)
    if (ends - starts).max() > limits.MAX_CELL_LENGTH:
        return None
    if len(quotes):
        quoted = np.flatnonzero(data.take(starts) == _QUOTE)
        if not np.array_equal(quotes, np.stack([starts[quoted], ends[quoted] - 1], 1).ravel()):
            return None
        starts[quoted] += 1
        ends[quoted] -= 1
    if any(character in text for character in _WHITESPACE) and not _trim_fields(data, starts, ends):
        return None
    buffer = StringViewArray.from_buffer(encoded, starts, ends).buffer
    starts, ends = (np.ascontiguousarray(a.reshape(-1, field_count).T) for a in (starts, ends))
    return [StringViewArray(buffer, starts[index], ends[index]) for index in range(field_count)]


def _collapse_whitespace(text: str) -> str:
    """Return `text` with one space between fields, and none at the ends of lines."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")


def _trim_fields(data: AnyArray, starts: AnyArray, ends: AnyArray) -> bool:
    """Move the bounds past whitespace, in place. Return False if a field has too much of it."""
    for bounds, step, offset in ((starts, 1, 0), (ends, -1, -1)):
        fields = np.flatnonzero(is_any_of(data.take(bounds + offset), _WHITESPACE.encode()))
        for _ in range(_MAX_PADDING_LENGTH):
            fields = fields[starts[fields] < ends[fields]]
            bounds[fields] += step
            fields = fields[is_any_of(data.take(bounds[fields] + offset), _WHITESPACE.encode())]
            if not len(fields):
                break
        else:
            return False
    return True

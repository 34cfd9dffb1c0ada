"""Reads CSV, TSV and whitespace-separated text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.formatting import pluralize
from nearkin.io import header_detection, limits
from nearkin.io.chunks import FileContent, RowChunk
from nearkin.io.csv_dialect import check_is_delimited, detect_separator, join_title_words
from nearkin.io.csv_tokenizer import split_rows, split_uniform_rows
from nearkin.io.formula_escaping import unescape_formula
from nearkin.io.input_stream import InputStream
from nearkin.io.read_log import EMPTY_ROWS_REASON, ReadLog
from nearkin.io.read_options import ReadOptions
from nearkin.io.row_filters import filter_data_rows
from nearkin.io.rows import FileRow, find_used_columns
from nearkin.io.text_decoding import LineReader, detect_encoding
from nearkin.tables.string_view import StringViewArray

# Excel's separator declaration.
_SEPARATOR_LINE = re.compile(r'"?sep=([\t -!#-~])"?[,;\t ]*\n', re.IGNORECASE)
_COMMENTS = re.compile(r"(?:\s*+#.*+\n)++")
# The characters that are sampled to detect the separator and the header.
_SAMPLE_LENGTH = 2**18

# Columns, and the line number of each row.
_SplitRows = tuple[list[StringViewArray], AnyArray]


class _CsvLayout(NamedTuple):
    separator: str
    columns: range  # The fields that hold data. Those outside it are empty.
    field_count: int  # Of a typical row.


def read_csv(stream: InputStream, options: ReadOptions, default_separator: str) -> FileContent:
    """Detect the dialect, and read the header."""
    name, log, path = stream.source_name, stream.log, stream.path if stream.is_seekable else None
    encoding = options.encoding or detect_encoding(stream)
    lines = LineReader(stream, encoding)
    for _ in range((options.header_row or 1) - 1):
        if not lines.read_line():
            break
    line_offset, text = lines.line_count, lines.read_block()
    separator = options.field_separator
    if declaration := _SEPARATOR_LINE.match(text):
        separator = separator or declaration[1]
        text, line_offset = text[declaration.end() :], line_offset + 1
    sample = _take_sample(text)
    if separator is None:
        if options.format is None:
            check_is_delimited(sample, name)
        is_named_csv = options.format == "csv" or name.lower().endswith((".csv", ".csv.gz"))
        separator = detect_separator(sample, default_separator, is_named_csv)
    if separator == " " and options.header_row == 0 and (comments := _COMMENTS.match(text)):
        text, line_offset = text[comments.end() :], line_offset + comments[0].count("\n")
        sample = _take_sample(text)
    # Unlike the sample, these rows raise for an unclosed quote, which would absorb later rows.
    validated_rows = split_rows(text, separator, line_offset, name, lines.read_line)
    rows = list(islice(split_rows(sample, separator, line_offset), header_detection.SAMPLE_ROWS))
    if not rows:
        next(validated_rows, None)
        if not options.header_row:
            raise InputError(f"{name} is empty. It needs a line of column names, and rows below.")
    limits.check_column_count(name, max((len(row.cells) for row in rows), default=0))
    if separator == " " and rows:
        rows = join_title_words(rows)
    if rows and options.header_row != 0:
        line_texts = dict(enumerate(sample.split("\n"), line_offset + 1))
        rows = header_detection.pad_short_header(rows, line_texts, separator, log) or rows
    header, body = header_detection.split_header(rows, options.header_row, log)
    layout = _detect_layout(header, body, separator)
    headers = list(map(unescape_formula, header_detection.get_header_names(header, layout.columns)))
    if header:
        for row in validated_rows:
            if row.line_number == header.line_number:
                break
        header_end = header.line_number + sum(cell.count("\n") for cell in row.cells)
        text, line_offset = text.split("\n", header_end - line_offset)[-1], header_end
    reader = _CsvBodyReader(lines, layout, log)
    chunks = reader.iterate_chunks(text, line_offset)
    if not options.all_rows:
        chunks = filter_data_rows(chunks, headers, log, reader.short_rows)
    return FileContent(
        headers,
        reader.check_short_rows(chunks),
        stream.get_progress,
        separator=separator,
        has_more_rows_than=partial(_has_more_rows_than, path, options, default_separator),
        is_from_spreadsheet=encoding.lower().replace("-", "") != "utf8" or bool(declaration),
    )


def _has_more_rows_than(path: str | None, options: ReadOptions, separator: str, limit: int) -> bool:
    """Count the rows in a second pass, which is much faster than writing them as xlsx."""
    if path is None:
        return False
    with ExitStack() as exit_stack:
        chunks = read_csv(InputStream(path, exit_stack), options, separator).chunks
        return any(row_count > limit for row_count in accumulate(map(len, chunks)))


def _take_sample(text: str) -> str:
    """Return the first lines: at least three, however long they are."""
    min_length = len(text) - len(text.split("\n", 3)[-1])
    return text[: max(min_length, text.rfind("\n", 0, _SAMPLE_LENGTH) + 1)]


def _detect_layout(header: FileRow | None, body: Sequence[FileRow], separator: str) -> _CsvLayout:
    lengths = Counter(len(row.cells) for row in body)
    modal_length = max(lengths, key=lambda length: (lengths[length], -length), default=0)
    field_count = len(header.cells) if header else modal_length
    columns = find_used_columns(header, (FileRow(0, row.cells[:field_count]) for row in body))
    # Most rows may have trailing separators that the header lacks. In a few rows they are an error.
    is_padded = 2 * sum(len(row.cells) > field_count for row in body) > len(body)
    if is_padded and not any(body[0].cells[field_count:]):
        field_count = max(field_count, modal_length)
    return _CsvLayout(separator, columns, field_count)


class _CsvBodyReader:
    """Reads the rows below the header."""

    def __init__(self, lines: LineReader, layout: _CsvLayout, log: ReadLog) -> None:
        self._lines, self._layout, self._log = lines, layout, log
        # The field count of each short row, by line number, until `check_short_rows` sees it.
        self.short_rows: dict[int, int] = {}
        # A row of separators may be a record with no values. With one column, so may a blank line.
        escaped = re.escape(layout.separator)
        pattern = rf'^[ "]*+{escaped}[ "{escaped}]*+$'
        if layout.field_count <= 1:
            pattern = r'^[ \t]*+\n++(?=.)|" +"$'
        self._empty_row_pattern = re.compile(pattern, re.MULTILINE)

    def iterate_chunks(self, text: str, line_offset: int) -> Iterator[RowChunk]:
        """Yield the rows of `text`, which follows line `line_offset`, and then all later rows."""
        text = text or self._lines.read_block()
        while text:
            row_count, line_count = 0, self._lines.line_count - line_offset
            if text.strip(f" \t\n{self._layout.separator}"):
                uniform = self._split_uniform(text, line_offset)
                for columns, line_numbers in uniform or self._split_ragged(text, line_offset):
                    row_count += len(line_numbers)
                    yield RowChunk(list(map(_unescape_column, columns)), line_numbers)
            if row_count < line_count and EMPTY_ROWS_REASON not in self._log.skip_reasons:
                self._note_empty_row(text, line_offset)
            line_offset = self._lines.line_count
            text = self._lines.read_block(self._layout.field_count)

    def _note_empty_row(self, text: str, line_offset: int) -> None:
        if match := self._empty_row_pattern.search(text):
            line_number = line_offset + 1 + text.count("\n", 0, match.start())
            self._log.note_skipped([line_number], EMPTY_ROWS_REASON)

    def check_short_rows(self, chunks: Iterable[RowChunk]) -> Iterator[RowChunk]:
        """Raise for a short row, unless the first chunk shows that empty last cells are omitted."""
        allows_short_rows = None
        for chunk in chunks:
            lines = takewhile(int(chunk.line_numbers.max(initial=0)).__ge__, self.short_rows)
            short_rows = [(line, self.short_rows.pop(line)) for line in list(lines)]
            if short_rows and not allows_short_rows:
                line, length = short_rows[0]
                if self._layout.separator == " ":  # Any of the fields may be the missing one.
                    raise self._create_row_error(line, length, "Write NA for each empty cell.")
                if allows_short_rows is False or len(short_rows) == 1:
                    advice = "Add a separator for each empty cell."
                    raise self._create_row_error(line, length, advice)
                self._log.notes.append(
                    f"Some rows of {self._log.source_name} stop before the last column, from line "
                    f"{line} on. Their last cells count as empty."
                )
            allows_short_rows = allows_short_rows or bool(short_rows)
            yield chunk

    def _split_uniform(self, text: str, line_offset: int) -> list[_SplitRows] | None:
        separator, used, field_count = self._layout
        if field_count == 1 and '""' in text:
            return None
        fields = split_uniform_rows(text, separator, field_count)
        if fields is None or any(f.lengths.any() for i, f in enumerate(fields) if i not in used):
            return None
        columns = fields[used.start : used.stop]
        rows = np.flatnonzero(np.any([column.lengths > 0 for column in columns], axis=0))
        if len(rows) < len(columns[0]):
            columns = [column.take(rows) for column in columns]
        return [(columns, rows + line_offset + 1)]

    def _split_ragged(self, text: str, line_offset: int) -> Iterator[_SplitRows]:
        separator, used, field_count = self._layout
        name, read_line = self._log.source_name, self._lines.read_line
        rows = split_rows(text, separator, line_offset, name, read_line, field_count == 1)
        while batch := list(islice(rows, max(1, limits.MAX_BATCH_CELLS // field_count))):
            cells: list[str] = []
            for line, fields in batch:
                if len(fields) > field_count or any(fields[used.stop :]):
                    advice = f'Put a cell that holds "{separator}" in quotes, or remove the field.'
                    raise self._create_row_error(line, len(fields), advice.replace("\t", "tab"))
                if used.start and any(fields[: used.start]):
                    reason = "a value stands left of the first named column"
                    raise self._log.create_error(line, f"{reason}. Name its column, or remove it.")
                cells += fields[used.start : used.stop]
                if len(fields) < used.stop:
                    self.short_rows[line] = len(fields)
                    cells += [""] * (used.stop - max(len(fields), used.start))
            strings = StringViewArray.from_strings(cells)
            columns = [strings.take(slice(index, None, len(used))) for index in range(len(used))]
            yield columns, np.array([row.line_number for row in batch])

    def _create_row_error(self, line_number: int, field_count: int, advice: str) -> InputError:
        actual, expected = pluralize(field_count, "field"), self._layout.columns.stop
        message = f"the row has {actual}, but the table has {expected} columns. {advice}"
        return self._log.create_error(line_number, message)


def _unescape_column(column: StringViewArray) -> StringViewArray:
    return column.map_where(column.starts_with_any(b"'="), unescape_formula)

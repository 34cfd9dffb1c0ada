"""Reads one sheet of an xlsx workbook, with calamine."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, time
from itertools import chain, islice, pairwise
from typing import Any
from xml.etree.ElementTree import ParseError

import python_calamine as calamine
from python_calamine import CalamineSheet

from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.io import header_detection, limits, xlsx_scanner
from nearkin.io.chunks import FileContent, NumberFormats, RowChunk
from nearkin.io.header_detection import SAMPLE_ROWS
from nearkin.io.input_stream import InputStream
from nearkin.io.json_values import EXACT_INTEGER_LIMIT
from nearkin.io.read_log import EMPTY_ROWS_REASON, ReadLog
from nearkin.io.read_options import ReadOptions
from nearkin.io.row_filters import filter_data_rows
from nearkin.io.rows import FileRow, drop_blanks, find_used_columns
from nearkin.io.xlsx_scanner import SheetScan
from nearkin.tables.matching import NameMatcher, format_suggestion

_HIDDEN_ADVICE = "They stay hidden in predictions written as xlsx, and show in any other output."
_ARCHIVE_ERRORS = EOFError, LookupError, ParseError, RuntimeError, zipfile.BadZipFile, zlib.error


class _WorkbookReader:
    def __init__(self, stream: InputStream, exit_stack: ExitStack) -> None:
        self.source_name, path = stream.source_name, stream.get_file_path()
        self._archive = exit_stack.enter_context(zipfile.ZipFile(path))
        self._parts = xlsx_scanner.find_sheet_parts(self._archive, self.source_name)
        file = exit_stack.enter_context(open(path, "rb"))  # noqa: SIM115
        self._book = exit_stack.enter_context(calamine.CalamineWorkbook.from_filelike(file))
        worksheet, visible = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == worksheet]
        self.sheet_names = [sheet.name for sheet in sheets]
        self.visible_names = [sheet.name for sheet in sheets if sheet.visible == visible]
        self.scans: dict[str, SheetScan] = {}

    def load_sheet(self, name: str) -> CalamineSheet:
        part = self._parts[name]
        scan = self.scans[name] = xlsx_scanner.scan_sheet(self._archive, part)
        if scan.cell_count > limits.MAX_XLSX_CELLS:
            raise InputError(
                f'{self.source_name}: sheet "{name}" extends to cell {scan.last_address}, past the '
                f"limit of {limits.MAX_XLSX_CELLS:,} cells. Clear any stray cells, or save the "
                "table as CSV."
            )
        text_bytes = xlsx_scanner.bound_shared_text_bytes(self._archive, part, scan.cell_count)
        if text_bytes > limits.MAX_XLSX_BYTES:
            raise limits.create_workbook_size_error(self.source_name)
        return self._book.get_sheet_by_name(name, load_merged_cells=True)

    def get_number_formats(
        self, sheet: CalamineSheet, body: Sequence[FileRow], columns: range
    ) -> list[NumberFormats]:
        """Return for each column the number format of its first value of each type."""
        from xlsxwriter.utility import xl_rowcol_to_cell

        with _translate_errors(self.source_name):
            formats = xlsx_scanner.read_number_formats(self._archive, self._parts[sheet.name])
        offset = (sheet.start or (0, 0))[1]
        return [
            {
                type(cells[index]): formats.get(xl_rowcol_to_cell(row - 1, offset + index), 0)
                for row, cells in reversed(body)
            }
            for index in columns
        ]


def read_xlsx(stream: InputStream, options: ReadOptions, exit_stack: ExitStack) -> FileContent:
    """Choose the sheet, and read its header."""
    log, sheet_name = stream.log, options.sheet
    log.line_label = "sheet row"  # A bare "row" would suggest a count of the data rows.
    with _translate_errors(log.source_name):
        book = _WorkbookReader(stream, exit_stack)
        sheet = _choose_sheet(book, log) if sheet_name is None else _find_sheet(book, sheet_name)
    if len(book.sheet_names) > 1:
        log.source_name += f' (sheet "{sheet.name}")'
    name, scan = log.source_name, book.scans[sheet.name]
    if scan.uncalculated_address:
        raise InputError(
            f"{name}: the formula in cell {scan.uncalculated_address} has never been calculated. "
            "Open the file in a spreadsheet program, and save it."
        )
    rows = _iterate_rows(sheet, scan, options.header_row or 1)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample and not options.header_row:
        raise InputError(f"{name} is empty. It needs a row of column names, and rows below.")
    header, body = header_detection.split_header(sample, options.header_row, log)
    columns = find_used_columns(header, body)
    if len(sample) == SAMPLE_ROWS and len(columns) < sheet.width:  # Later rows may use more.
        columns = find_used_columns(header, _iterate_rows(sheet, scan, body[0].line_number))
    limits.check_column_count(name, len(columns))
    headers = header_detection.get_header_names(header, columns)
    offset = (sheet.start or (0, 0))[1] + columns.start
    hidden = [i for i in range(len(columns)) if any(offset + i in r for r in scan.hidden_columns)]
    if hidden:
        hidden_names = _format_names([headers[index] for index in hidden])
        log.notes.append(f"Read the hidden columns of {name} too: {hidden_names}. {_HIDDEN_ADVICE}")
    blank_rows: list[int] = []  # The first row of each run of blank rows below the first data row.
    last_read_row = 0

    def iterate_chunks() -> Iterator[RowChunk]:
        nonlocal last_read_row
        remaining = chain(body, rows)
        while batch := list(islice(remaining, max(1, limits.MAX_BATCH_CELLS // len(columns)))):
            lines = [row.line_number for row in batch]
            pairs = pairwise([last_read_row or lines[0], *lines])
            blank_rows.extend(above + 1 for above, below in pairs if below > above + 1)
            last_read_row = lines[-1]
            cells = [row.cells[columns.start : columns.stop] for row in batch]
            lengths = (len(cell) for row in cells for cell in row if type(cell) is str)
            if max(lengths, default=0) > limits.MAX_CELL_LENGTH:
                raise limits.create_cell_length_error(name)
            yield RowChunk.from_rows(cells, lines)

    chunks = iterate_chunks()
    if not options.all_rows:
        chunks = filter_data_rows(chunks, headers, log)
    return FileContent(
        headers,
        _note_hidden_and_blank_rows(chunks, scan.hidden_rows, blank_rows, log),
        lambda: last_read_row / (1 + (sheet.end or (0, 0))[0]),
        is_from_spreadsheet=True,
        get_number_formats=lambda: book.get_number_formats(sheet, body, columns),
        hidden_columns=frozenset(hidden),
        hidden_lines=scan.hidden_rows,
    )


def _note_hidden_and_blank_rows(
    chunks: Iterator[RowChunk], hidden_rows: set[int], blank_rows: list[int], log: ReadLog
) -> Iterator[RowChunk]:
    """Yield `chunks`, and note the first hidden row and the first blank row within the table."""
    is_hidden_noted = False
    for chunk in chunks:
        if not is_hidden_noted and (rows := hidden_rows.intersection(chunk.line_numbers.tolist())):
            is_hidden_noted = True
            note = f"Read the hidden rows of {log.source_name} too, first sheet row {min(rows)}."
            log.notes.append(f"{note} {_HIDDEN_ADVICE}")
        if blank_rows and blank_rows[0] < chunk.line_numbers.max(initial=0):
            log.note_skipped(blank_rows[:1], EMPTY_ROWS_REASON)
        yield chunk


def _find_sheet(book: _WorkbookReader, name_or_number: str) -> CalamineSheet:
    names = book.sheet_names
    index = NameMatcher(names).find_index(name_or_number)
    if index is None and name_or_number in map(str, range(1, len(names) + 1)):
        index = int(name_or_number) - 1
    if index is None:
        hint = format_suggestion(name_or_number, names) or f" It has {_format_names(names)}."
        raise InputError(f'{book.source_name} has no sheet "{name_or_number}".{hint}')
    return book.load_sheet(names[index])


def _choose_sheet(book: _WorkbookReader, log: ReadLog) -> CalamineSheet:
    """Return the first sheet with a table. Raise if a later one has mostly the same header."""
    chosen, chosen_header, non_empty_names = None, set[str](), []
    for name in book.visible_names or book.sheet_names:
        sheet = book.load_sheet(name)
        if rows := list(islice(_iterate_rows(sheet, book.scans[name]), SAMPLE_ROWS)):
            non_empty_names.append(name)
            rows = rows[header_detection.find_header_index(rows) :]
        header = {str(c).casefold() for c in drop_blanks(rows[0].cells)} if rows[1:] else set()
        if chosen is not None and 2 * len(header & chosen_header) > max(2, len(chosen_header)):
            raise InputError(
                f'{book.source_name} has such a table on both "{chosen.name}" and "{name}". '
                "Choose one with --sheet."
            )
        if chosen is None or len(chosen_header) < min(2, len(header)):
            chosen, chosen_header = sheet, header
    if chosen is None:
        raise InputError(f"{book.source_name} has no worksheet. Add one that holds the table.")
    if others := [name for name in non_empty_names if name != chosen.name]:
        log.notes.append(
            f'Read sheet "{chosen.name}" of {book.source_name}, and not {_format_names(others)}. '
            "--sheet chooses another."
        )
    return chosen


def _format_names(names: list[str]) -> str:
    return format_list([f'"{name}"' for name in names], max_count=8)


def _iterate_rows(sheet: CalamineSheet, scan: SheetScan, first_row: int = 1) -> Iterator[FileRow]:
    """Yield the non-blank rows. A vertically merged cell has its value in each of its rows."""
    if sheet.start is None:
        return
    merges_by_top: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if left == right:
            merges_by_top.setdefault(top, []).append((left - sheet.start[1], bottom))
    open_merges: dict[int, tuple[int, Any]] = {}
    for row, raw_cells in enumerate(_iterate_raw_rows(sheet)):
        if raw_cells.count(None) == len(raw_cells):
            continue
        if not drop_blanks(cells := list(map(_convert_cell, raw_cells))):
            continue
        for column, durations in scan.durations.items():
            index = column - sheet.start[1]
            if row + 1 in durations:
                cells[index] = durations[row + 1]
            elif type(cells[index]) is time:  # One duration makes the whole column durations.
                cells[index] = datetime.combine(datetime.min, cells[index]) - datetime.min
        for column, bottom in merges_by_top.get(row, ()):
            if 0 <= column < len(cells):
                open_merges[column] = bottom, cells[column]
        for column, (bottom, value) in open_merges.items():
            if row <= bottom:
                cells[column] = value
        if row + 1 >= first_row:
            yield FileRow(row + 1, cells)


def _iterate_raw_rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """Yield every row from row 1, with its cells from the first used column."""
    try:
        yield from sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    except (OverflowError, ValueError) as error:
        raise InputError(
            f'In sheet "{sheet.name}", a number is shown as a date or a duration but is too large '
            "for one. Give it the general format."
        ) from error


def _convert_cell(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_INTEGER_LIMIT else cell
    if type(cell) is str:
        return cell.strip() or None
    return cell.value if isinstance(cell, calamine.CellError) else cell


@contextmanager
def _translate_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except (calamine.CalamineError, *_ARCHIVE_ERRORS) as error:
        raise InputError(
            f"{source_name} is not an xlsx workbook, or is damaged or truncated. Save it again."
        ) from error

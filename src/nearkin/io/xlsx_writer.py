"""Writes xlsx. Text is stored as strings, so it never becomes a formula or a link."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from tempfile import TemporaryDirectory
from typing import IO, Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from nearkin.errors import InputError
from nearkin.io.json_values import EXACT_INTEGER_LIMIT, fits_float
from nearkin.io.output_values import OutputBatch, OutputSchema, ValueConverter, format_cell
from nearkin.tables.column_data import quote_text

# The limits of the format.
MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767  # In UTF-16 code units.
# Spreadsheets treat 1900 as a leap year, so earlier dates are ambiguous.
_MIN_YEAR = 1901

_NUMBER_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}
# Column widths, in characters. A date that does not fit shows as ####.
_MIN_WIDTH, _MAX_WIDTH = 9, 40
_FORMAT_PADDING = 6  # For currency signs, separators and names of months.
_WIDTH_SAMPLE_ROWS = 200


@contextmanager
def open_writer(sink: IO[bytes], schema: OutputSchema) -> Iterator[Callable[[OutputBatch], None]]:
    """Yield the function that writes a batch, and zip the workbook on exit."""
    if len(schema.names) > _MAX_COLUMNS:
        raise _create_limit_error(schema, f"{_MAX_COLUMNS:,} columns")
    if schema.has_more_rows_than(MAX_ROWS - 1):
        raise _create_limit_error(schema, f"{MAX_ROWS - 1:,} rows")
    with TemporaryDirectory(prefix="nearkin-") as directory:
        path = os.path.join(directory, "out.xlsx")
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": directory})
        book.use_zip64()
        sheet = _SheetWriter(book, schema)
        try:
            yield sheet.write_batch
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            sheet.close_row_file()
        with open(path, "rb") as file:
            shutil.copyfileobj(file, sink)


def _create_limit_error(schema: OutputSchema, limit: str) -> InputError:
    reason = f"xlsx holds at most {limit}"
    return InputError(f"cannot write {schema.output_name}: {reason}. Write CSV or Parquet instead.")


class _FullPrecisionFloat(float):
    """XlsxWriter formats a number to 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).upper()


class _SheetWriter:
    def __init__(self, book: Any, schema: OutputSchema) -> None:
        self._schema, self._row_count = schema, 0
        self._converter = ValueConverter(schema, keep_markers=True)
        self._sheet = book.add_worksheet()
        self._bold = book.add_format({"bold": True})
        get_style = cache(lambda code: book.add_format({"num_format": code}))
        self._styles = [
            {key: get_style(code) for key, code in (*_NUMBER_FORMATS.items(), *f.items()) if code}
            for f in schema.number_formats
        ]

    def write_batch(self, batch: OutputBatch) -> None:
        columns = self._converter.convert_batch(batch)
        if not self._row_count:
            self._write_header(columns)
        if self._row_count + len(columns[0]) > MAX_ROWS:
            raise _create_limit_error(self._schema, f"{MAX_ROWS - 1:,} rows")
        for cells in zip(*columns, strict=True):
            if self._row_count - 1 in self._schema.hidden_rows:
                self._sheet.set_row(self._row_count, options={"hidden": True})
            for column, cell in enumerate(cells):
                if cell is not None:
                    self._write_cell(column, cell)
            self._row_count += 1

    def close_row_file(self) -> None:
        """Close the file of finished rows, which an abandoned workbook leaves open."""
        with suppress(OSError):
            self._sheet.row_data_fh.close()

    def _write_header(self, columns: list[list[Any]]) -> None:
        self._sheet.freeze_panes(1, 0)
        for column, (header, cells) in enumerate(zip(self._schema.headers, columns, strict=True)):
            sample = [header, *cells[:_WIDTH_SAMPLE_ROWS]]
            padding = 2 + _FORMAT_PADDING * any(self._schema.number_formats[column].values())
            width = max(_MIN_WIDTH, *(len(format_cell(cell)) + padding for cell in sample))
            options = {"hidden": column in self._schema.hidden_columns}
            self._sheet.set_column(column, column, min(width, _MAX_WIDTH), options=options)
            self._write_text(column, header, self._bold)
        self._row_count = 1

    def _write_cell(self, column: int, cell: Any) -> None:
        value_type = type(cell)
        style = self._styles[column].get(value_type)
        if value_type is int and abs(cell) < EXACT_INTEGER_LIMIT:
            self._sheet.write_number(self._row_count, column, cell, style)
        elif value_type is float and math.isfinite(cell):
            self._sheet.write_number(self._row_count, column, _FullPrecisionFloat(cell), style)
        elif value_type is Decimal and fits_float(cell):
            self._sheet.write_number(self._row_count, column, _FullPrecisionFloat(cell))
        elif value_type is bool:
            self._sheet.write_boolean(self._row_count, column, cell)
        elif value_type in _NUMBER_FORMATS and getattr(cell, "year", _MIN_YEAR) >= _MIN_YEAR:
            self._sheet.write_datetime(self._row_count, column, cell, style)
        else:
            self._write_text(column, format_cell(cell))

    def _write_text(self, column: int, text: str, *style: Any) -> None:
        text = text.encode(errors="backslashreplace").decode()
        limit = _MAX_CELL_LENGTH
        if 2 * len(text) > limit and len(text.encode("utf-16-le")) > 2 * limit:
            name, row = quote_text(self._schema.names[column]), self._row_count + 1
            raise _create_limit_error(
                self._schema,
                f"{limit:,} characters in a cell, where an emoji counts as two, and column {name} "
                f"has more in output row {row:,}",
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would copy such a string into the file as XML.
            self._sheet.write_rich_string(self._row_count, column, *text[:2], text[2:], *style)
        else:
            self._sheet.write_string(self._row_count, column, text, *style)

"""Scans the XML of an xlsx file for what calamine does not report or check.

calamine allocates a sheet's entire bounding rectangle, and aborts the process if that fails. It
returns an uncalculated formula as blank or 0, wraps a time outside 0:00 to 23:59 into a clock time
or a date, and reports neither number formats nor hidden cells.
"""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import PurePosixPath
from xml.etree import ElementTree

import numpy as np

from nearkin.errors import InputError
from nearkin.io import limits

_STYLES_PART = "xl/styles.xml"
# The built-in formats that show a clock time only, from h:mm AM/PM to mmss.0 (ECMA-376, 18.8.30).
_BUILT_IN_TIME_FORMATS = frozenset((18, 19, 20, 21, 45, 47))
# Parts of a format code that are not placeholders: literals, padding, colors and locales.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_BLOCK_BYTES = 2**22
_MAX_METADATA_BYTES = 2**24
_MAX_ROW_BYTES = 2**25
_MAX_TAG_BYTES = 256
_STRINGS_PART = "xl/sharedStrings.xml"
# A larger serial number (May 1927 or later) is a timestamp, even if only its time is shown.
_MAX_DURATION_DAYS = 10_000

# Cells that are not empty, with an address and without.
_CELL_TAG, _TAG_END = rb"<(?:\w++:)?c", rb"[^>]*+(?<!/)>"
_R_ATTRIBUTE = rb"""\sr\s*+=\s*+["']"""  # The start of a cell's address or a row's number.
_ADDRESS = re.compile(
    _CELL_TAG + rb"(?:\s[^>]*?)??" + _R_ATTRIBUTE + rb"([A-Za-z]++)(\d++)" + _TAG_END
)
_UNADDRESSED_CELL = re.compile(_CELL_TAG + rb"(?=[\s>])(?![^>]*?" + _R_ATTRIBUTE + rb")")
_ROW = re.compile(rb"<(?:\w++:)?row\b(?:[^>]*?" + _R_ATTRIBUTE + rb"(\d++))?")
_SHARED_STRING = re.compile(rb"""t=["']s["'][^>]*+>\s*+<v>(\d{1,9})<""")
_STYLED_CELL = re.compile(rb'<c r="(\w++)"[^>]*? s="(\d{1,9})"')
_FORMULA = rb"<(?:\w++:)?f\b(?:[^>]*+(?<=/)>|[^>]*+>[^<]*+</(?:\w++:)?f>)"
_VALUE = rb"<(?:\w++:)?v>([^<]*+)"
# Groups: the cell's attributes, and the cached result if there is one.
_FORMULA_CELL = re.compile(
    _CELL_TAG + rb"(\s[^>]*+)>\s*+" + _FORMULA + rb"\s*+(?:" + _VALUE + rb")?"
)
_FORMULA_TAG = re.compile(rb"f[ >/](?<=[<:]..)")
_REFERENCE = re.compile(_R_ATTRIBUTE + rb"([A-Za-z]{1,3})(\d{1,9})")
_STRING_TYPE = re.compile(rb"""\st=["'](?:str|inlineStr)["']""")
_FULL_CALCULATION = re.compile(rb"""fullCalcOnLoad\s*+=\s*+["'](?:1|true)""")
# The end of a cell whose number may be outside [0, 1). Groups: its last attributes, and the number.
_NON_FRACTION = rb"([^>]*+)>\s*+(?:" + _FORMULA + rb"\s*+)?<(?:\w++:)?v>([-1-9][\d.eE+-]*+)<"
_NON_NUMBER_TYPE = re.compile(rb"""\st=["'][^n]""")
# A spreadsheet also hides a row or column whose height or width is 0.
_HIDDEN = rb"""(?=[^>]*?\s(?:hidden=["'](?:1|true)|(?:ht|width)=["']0(?:\.0*+)?["']))"""
_HIDDEN_ROW = re.compile(
    rb"<(?:\w++:)?row(?=\s)" + _HIDDEN + rb"[^>]*?" + _R_ATTRIBUTE + rb"(\d{1,9})"
)
_HIDDEN_COLUMNS = re.compile(
    rb"<(?:\w++:)?col(?=\s)"
    + _HIDDEN
    + rb"""(?=[^>]*?\smin=["'](\d{1,9}))(?=[^>]*?\smax=["'](\d{1,9}))"""
)


@dataclass
class SheetScan:
    """The result of `scan_sheet`. Rows are numbered from 1, and columns are indexed from 0."""

    cell_count: int = 0  # In the rectangle from A1 to its last row and column.
    last_address: str = ""
    uncalculated_address: str | None = None  # The address of a formula with no result.
    # By column index and row: the values outside 0:00 to 23:59 of cells that have a time format.
    durations: dict[int, dict[int, timedelta]] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: list[range] = field(default_factory=list)


class _FormulaScanner:
    """Finds a formula that was never calculated.

    openpyxl stores no result. XlsxWriter stores 0 unless it is given the result, and sets
    `fullCalcOnLoad` in either case. So under that flag, a column whose formulas all have the
    result 0 counts as uncalculated. Spreadsheet programs clear the flag when they save.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        workbook = archive.open("xl/workbook.xml").read(_MAX_METADATA_BYTES)
        self._zero_is_placeholder = bool(_FULL_CALCULATION.search(workbook))
        self._first_without_result: bytes | None = None
        self._first_zero_by_column: dict[bytes, bytes] = {}
        self._calculated_columns: set[bytes] = set()

    def scan_block(self, block: bytes) -> None:
        if self._first_without_result or not _FORMULA_TAG.search(block):
            return
        for attributes, result in _FORMULA_CELL.findall(block):
            is_calculated = result and not self._zero_is_placeholder
            if is_calculated or not (reference := _REFERENCE.search(attributes)):
                continue
            column, row = reference.groups()
            if not result and not _STRING_TYPE.search(attributes):
                self._first_without_result = column + row
                return
            if result == b"0" and b't="b"' not in attributes:
                self._first_zero_by_column.setdefault(column, column + row)
            else:
                self._calculated_columns.add(column)

    def get_uncalculated_address(self) -> str | None:
        zeros, calculated = self._first_zero_by_column, self._calculated_columns
        placeholders = (address for column, address in zeros.items() if column not in calculated)
        address = self._first_without_result or next(placeholders, None)
        return address.decode() if address else None


def find_sheet_parts(archive: zipfile.ZipFile, source_name: str) -> dict[str, str]:
    """Return the member of the archive that holds each sheet."""
    if sum(member.file_size for member in archive.infolist()) > limits.MAX_XLSX_BYTES:
        raise limits.create_workbook_size_error(source_name)
    if "xl/workbook.xml" not in archive.namelist():
        advice = "Extract it, or save it as xlsx."
        raise InputError(f"{source_name} is a zip archive, but not an xlsx workbook. {advice}")
    sheets, relationships = (
        ElementTree.fromstring(archive.open(name).read(_MAX_METADATA_BYTES))
        for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    targets = {r.attrib["Id"]: PurePosixPath("/xl", r.attrib["Target"]) for r in relationships}
    parts = {
        sheet.attrib["name"]: str(targets[target_id])[1:]
        for sheet in sheets.iterfind(".//{*}sheet")
        for key, target_id in sheet.attrib.items()
        if key.endswith("}id") and target_id
    }
    # Reading a member to its end proves that it is no larger than it claims.
    for name in set(archive.namelist()) - set(parts.values()):
        with archive.open(name) as member:
            while member.read(_BLOCK_BYTES):
                pass
    return parts


def scan_sheet(archive: zipfile.ZipFile, part: str) -> SheetScan:
    """Scan the XML member `part`, in bounded memory."""
    letters, row, result, formulas = b"A", 1, SheetScan(), _FormulaScanner(archive)
    formats = _read_style_formats(archive)
    time_styles = {index for index, code in enumerate(formats) if _is_time_format(code)}
    # A cell with no address follows the one before it.
    extra_rows = extra_columns = 0
    for block in _iterate_blocks(archive, part, b"row>"):
        columns, rows = zip((letters, b"0"), *_ADDRESS.findall(block), strict=True)
        letters = max(set(columns), key=lambda name: (len(name), name.upper()))[:9].upper()
        row = max(row, *(int(digits[:12]) for digits in set(rows)))
        if _UNADDRESSED_CELL.search(block):
            numbers = _ROW.findall(block)
            row = max(row, 0, *(int(digits[:12]) for digits in numbers if digits))
            extra_rows += numbers.count(b"")
            cells_by_row = map(_UNADDRESSED_CELL.findall, block.split(b"row>"))
            extra_columns = max(extra_columns, *map(len, cells_by_row))
        formulas.scan_block(block)
        for column_index, row_number, days in _iterate_durations(block, time_styles):
            duration = timedelta(milliseconds=round(days * 86_400_000))
            result.durations.setdefault(column_index, {})[row_number] = duration
        if any(text in block for text in (b"hidden=", b'ht="0', b'width="0')):
            result.hidden_rows.update(map(int, _HIDDEN_ROW.findall(block)))
            bounds = _HIDDEN_COLUMNS.findall(block)
            result.hidden_columns += [range(int(first) - 1, int(last)) for first, last in bounds]
    result.cell_count = (_parse_column_number(letters) + extra_columns) * (row + extra_rows)
    result.last_address = f"{letters.decode()}{row}"
    result.uncalculated_address = formulas.get_uncalculated_address()
    return result


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def _iterate_durations(block: bytes, time_styles: set[int]) -> Iterator[tuple[int, int, float]]:
    """Yield the column index, row and days of each cell in `time_styles` that is no clock time."""
    if not time_styles:
        return
    style = rb""" s=["'](?:%b)["']""" % b"|".join(b"%d" % index for index in time_styles)
    # A pattern that begins with the style is much faster than one that tries every cell.
    for match in re.finditer(style + _NON_FRACTION, block):
        tag_start = block.rfind(b"<", max(0, match.start() - _MAX_TAG_BYTES), match.start())
        attributes, number = block[max(0, tag_start) : match.end(1)], match[2]
        if tag_start < 0 or _NON_NUMBER_TYPE.search(attributes):
            continue
        reference, days = _REFERENCE.search(attributes), math.nan
        with suppress(ValueError):
            days = float(number)
        if reference and abs(days) < _MAX_DURATION_DAYS and not 0 <= days < 1:
            yield _parse_column_number(reference[1]) - 1, int(reference[2]), days


def bound_shared_text_bytes(archive: zipfile.ZipFile, part: str, cell_count: int) -> int:
    """Bound a sheet's text size: a shared string is stored once, but loaded for each cell."""
    if _STRINGS_PART not in archive.namelist():
        return 0
    blocks = _iterate_blocks(archive, _STRINGS_PART, b"</si>")
    sizes = np.array([len(text) for block in blocks for text in block.split(b"</si>")[:-1]] or [0])
    if (bound := int(sizes.max()) * cell_count) <= limits.MAX_XLSX_BYTES:
        return bound
    blocks = _iterate_blocks(archive, part, b"row>")
    references = (np.array(_SHARED_STRING.findall(block), int) for block in blocks)
    return sum(int(sizes.take(indices, mode="clip").sum()) for indices in references)


def _read_style_formats(archive: zipfile.ZipFile) -> list[str | int]:
    """Return the number format of each style index: a format code, or a built-in format's id."""
    if _STYLES_PART not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.open(_STYLES_PART).read(_MAX_METADATA_BYTES))
    formats = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = {element.get("numFmtId"): element.get("formatCode") for element in formats}
    ids = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    return [codes.get(text) or (int(text) if text.isdecimal() else 0) for text in ids]


def _is_time_format(number_format: str | int) -> bool:
    """Return whether `number_format` shows hours, minutes or seconds, and no date."""
    if isinstance(number_format, int):
        return number_format in _BUILT_IN_TIME_FORMATS
    placeholders = set(_LITERAL.sub("", number_format).lower())
    return not placeholders.isdisjoint("hs") and placeholders.isdisjoint("dy")


def read_number_formats(archive: zipfile.ZipFile, part: str) -> dict[str, str | int]:
    """Return the number formats of the sheet's first cells, by address."""
    formats = dict(enumerate(_read_style_formats(archive)))
    styled = _STYLED_CELL.findall(archive.open(part).read(_BLOCK_BYTES // 4))
    return {cell.decode(): formats.get(int(style), 0) for cell, style in styled}


def _iterate_blocks(archive: zipfile.ZipFile, part: str, delimiter: bytes) -> Iterator[bytes]:
    """Yield the member `part` in blocks that end with `delimiter`."""
    with archive.open(part) as member:
        remainder = b""
        for block in iter(partial(member.read, _BLOCK_BYTES), b""):
            head, match, remainder = (remainder + block).rpartition(delimiter)
            yield head + match
            if len(remainder) > _MAX_ROW_BYTES:
                raise zipfile.BadZipFile("a row is too long")
        yield remainder

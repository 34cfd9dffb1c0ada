import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from nearkin.errors import InputError
from nearkin.io import limits, xlsx_writer
from nearkin.tables.schema import infer_schema
from nearkin.tables.target import read_target

ROWS = [["city", "income", "status"], ["Bern", 1200, "paid"], ["Bonn", 950.5, "late"]]


def write_workbook(files, *sheets, edit_sheet=None):
    """Save sheets named S1, S2 and so on."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for number, rows in enumerate(sheets, 1):
        sheet = workbook.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    if edit_sheet:
        edit_sheet(workbook["S1"])
    workbook.save(files.directory / "in.xlsx")
    return files.directory / "in.xlsx"


def test_titles_margins_and_totals_are_skipped(files):
    rows = [[], [None, "Loans"], [], *([None, *row] for row in ROWS), [None, "Total", 2150.5]]
    path = write_workbook(files, rows)
    assert files.read_rows(path) == ROWS
    assert ["row 2 " in files.notes[0], "row 7 " in files.notes[1]] == [True, True]
    assert files.read(path).line_numbers.tolist() == [5, 6]


def test_cell_types_survive_xlsx_round_trip(files):
    rows = [
        ["code", "on", "at", "clock", "flag", "share"],
        ["00037", date(2025, 1, 2), datetime(2025, 1, 2, 3, 4), time(9, 30), True, 0.12],
        ["10115", date(2025, 3, 4), datetime(2025, 3, 4, 5, 6), time(17), False, 0.5],
    ]
    path = write_workbook(files, rows)
    assert files.read_rows(files.convert(path, "out.xlsx")) == rows
    roles = [column.role for column in infer_schema(files.read(path))[0].columns]
    assert roles == ["category", "datetime", "datetime", "time", "boolean", "number"]


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 5"])
def test_late_invalid_cell_raises_with_sheet_row(files, cell):
    path = write_workbook(files, [["x", "y"], *([index, index] for index in range(300)), [cell, 1]])
    with pytest.raises(InputError, match=f'row 302, column "x": "{cell}" is not a number'):
        infer_schema(files.read(path))


def test_late_value_beside_table_is_kept(files):
    path = write_workbook(
        files, [["x", "y"], *([index, index] for index in range(300)), [1, 2, "check"]]
    )
    assert files.read_rows(path)[-1] == [1, 2, "check"]


def test_numbers_and_text_form_one_set_of_classes(files):
    records = files.read(write_workbook(files, [["y"], [1], ["1"], [2], ["3+"]]))
    assert read_target(records, "classification").classes.tolist() == ["1", "2", "3+"]


def test_vertically_merged_cell_fills_each_row(files):
    rows = [[None, "Loans"], *([None, *row] for row in ROWS)]
    path = write_workbook(files, rows, edit_sheet=lambda sheet: sheet.merge_cells("B3:B4"))
    assert files.read(path).get_values("city") == ["Bern", "Bern"]


def test_sheet_is_detected_or_requires_option(files):
    path = write_workbook(files, [["About"], ["These are loans."]], ROWS, [])
    assert files.read_rows(path) == ROWS
    assert 'sheet "S2"' in files.notes[0]
    path = write_workbook(files, ROWS, ROWS[:2])
    with pytest.raises(InputError, match=r'both "S1" and "S2".*--sheet'):
        files.read(path)
    assert files.read_rows(path, sheet="s2") == files.read_rows(path, sheet="2") == ROWS[:2]
    with pytest.raises(InputError, match=r'no sheet "Loans"\. It has "S1" and "S2"'):
        files.read(path, sheet="Loans")


def test_formula_gives_cached_result_or_raises(files):
    with xlsxwriter.Workbook(files.directory / "done.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "x")
        sheet.write_formula("A2", "=1+1", None, 2)
    assert files.read_rows(files.directory / "done.xlsx") == [["x"], [2]]
    with pytest.raises(InputError, match="B4 has never been calculated"):
        files.read(write_workbook(files, [*ROWS, ["Ulm", "=1+1", "paid"]]))


def test_oversized_workbook_raises_before_loading(files, monkeypatch):
    with pytest.raises(InputError, match="extends to cell XFD1048576"):
        files.read(
            write_workbook(files, ROWS, edit_sheet=lambda sheet: sheet.cell(1_048_576, 16_384, "x"))
        )
    monkeypatch.setattr(limits, "MAX_XLSX_BYTES", 1000)
    with pytest.raises(InputError, match="decompresses to more than"):
        files.read(write_workbook(files, ROWS))


def test_truncated_or_foreign_archive_raises(files):
    content = write_workbook(files, ROWS).read_bytes()
    with pytest.raises(InputError, match="damaged or truncated"):
        files.read(content[: len(content) // 2])
    with zipfile.ZipFile(files.directory / "a.zip", "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
    with pytest.raises(InputError, match="zip archive"):
        files.read(files.directory / "a.zip")


def test_xlsx_output_keeps_text_and_converts_numbers(files):
    content = (
        "=a,zip,card,x\n=1+1,00037,4111111111111111,-2.5\n<r>b</r>,10115,4111111111111112,NA\n"
    )
    path = files.convert(content, "out.xlsx", lambda _: {"p": ["{=A1}", "http://a.invalid"]})
    cells = list(openpyxl.load_workbook(path).active.iter_rows())
    assert [[cell.value for cell in row] for row in cells] == [
        ["=a", "zip", "card", "x", "p"],
        ["=1+1", "00037", "4111111111111111", -2.5, "{=A1}"],
        ["<r>b</r>", "10115", "4111111111111112", "NA", "http://a.invalid"],
    ]
    assert not any(cell.data_type == "f" or cell.hyperlink for row in cells for cell in row)


def test_output_past_xlsx_limits_raises_instead_of_truncating(files, monkeypatch):
    with pytest.raises(InputError, match="32,767 characters"):
        files.convert("a,b\n1," + "x" * 40_000, "out.xlsx")
    monkeypatch.setattr(xlsx_writer, "MAX_ROWS", 3)
    for source in ("a\n1\n2\n3\n", write_workbook(files, [["a"], [1], [2], [3]])):
        with pytest.raises(InputError, match="at most 2 rows"):
            files.convert(source, "out.xlsx")
    assert not (files.directory / "out.xlsx").exists()


def test_xlsx_output_keeps_number_formats(files):
    codes = ["00000", "0%", "dd.mm.yyyy", '#,##0.00 "€"']

    def set_formats(sheet):
        for cell, code in zip(sheet[2][1:], codes, strict=True):
            cell.number_format = code

    path = write_workbook(
        files, [[None, *"abcd"], [None, 37, 0.12, date(2025, 1, 2), 1200]], edit_sheet=set_formats
    )
    sheet = openpyxl.load_workbook(files.convert(path, "out.xlsx")).active
    assert [cell.number_format for cell in sheet[2]] == codes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "<row>" + "<c><v>1</v></c>" * 9000 + '</row><row r="999999"><c><v>1</v></c></row>',
            "cells",
        ),
        (
            "".join(f'<row><c t="s" r="A{index}"><v>0</v></c></row>' for index in range(1, 2000)),
            "decompresses",
        ),
    ],
    ids=["cells without addresses", "one long text in many cells"],
)
def test_workbook_that_expands_in_memory_raises(files, rows, message):
    with xlsxwriter.Workbook(files.directory / "in.xlsx") as workbook:
        workbook.add_worksheet().write("A1", "x")
    members = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 600_000}</t></si></sst>",
    }
    with zipfile.ZipFile("in.xlsx") as old, zipfile.ZipFile("new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, members.get(name) or old.read(name))
    with pytest.raises(InputError, match=message):
        files.read(files.directory / "new.xlsx")


def test_number_too_large_for_duration_format_raises(files):
    def set_formats(sheet):
        sheet["A2"].number_format = "[h]:mm"

    with pytest.raises(InputError, match="too large"):
        files.read(write_workbook(files, [["x"], [1e300]], edit_sheet=set_formats))


def write_column(files, values, number_format="General"):
    """Save `values` in column C, below the name "x". A tuple is a formula and its result."""
    with xlsxwriter.Workbook(files.directory / "in.xlsx") as workbook:
        sheet, style = workbook.add_worksheet(), workbook.add_format({"num_format": number_format})
        sheet.write("C1", "x")
        for row, value in enumerate(values, 1):
            if isinstance(value, tuple):
                sheet.write_formula(row, 2, value[0], style, value[1])
            else:
                sheet.write(row, 2, value, style)
    return files.directory / "in.xlsx"


@pytest.mark.parametrize("formula", ["=1+1", "{=SUM(1,2)}", "=SORT(A1:A2)", '="a"&"b"'])
def test_read_rejects_xlsxwriter_placeholder_result(files, formula):
    with pytest.raises(InputError, match="C3 has never been calculated"):
        files.read(write_column(files, [5, formula, formula]))


def test_read_accepts_calculated_zero_results(files):
    assert files.read(write_column(files, [("=1-1", 0), ("=1+1", 2)])).get_values("x") == [0, 2]
    write_column(files, [("=1-1", 0)])
    with zipfile.ZipFile("in.xlsx") as source, zipfile.ZipFile("saved.xlsx", "w") as saved:
        for name in source.namelist():
            saved.writestr(name, source.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert files.read(files.directory / "saved.xlsx").get_values("x") == [0]


@pytest.mark.parametrize("number_format", ["h:mm", "hh:mm:ss", "mm:ss", '[Red]h"h"mm', "[h]:mm"])
def test_times_outside_one_day_are_read_and_written_as_durations(files, number_format):
    hours = [-1.5, 24, 8, 0, 30.25, -48]
    path = write_column(files, [*(value / 24 for value in hours), ("=1", 1)], number_format)
    expected = [timedelta(hours=value) for value in [*hours, 24]]
    assert files.read(path).get_values("x") == expected
    assert files.read(files.convert(path, "out.xlsx")).get_values("x") == expected
    seconds = [duration.total_seconds() for duration in expected]
    assert files.read(files.convert(path, "out.csv")).read_numbers("x").tolist() == seconds


def test_time_format_keeps_clock_times_timestamps_and_text(files):
    path = write_column(files, [0.5, 1e-5, 45000.5, "a", "b"], "h:mm")
    expected = [time(12), time(0, 0, 0, 864_000), datetime(2023, 3, 15, 12), "a", "b"]
    assert files.read(path).get_values("x") == expected


def test_clock_times_and_durations_parse_with_either_schema(files):
    for training_days, days in ([0.25, 0.5, 1.5], [0.25]), ([0.25, 0.5, 0.75], [0.25, 1]):
        schema, _ = infer_schema(files.read(write_column(files, training_days, "h:mm")))
        assert files.read_numbers(schema, write_column(files, days, "h:mm"))[0, 0] == 6 * 3600


def test_cell_length_limit_counts_utf16_code_units(files):
    max_length_text = "😀" * 16_383 + "x"
    assert files.read_rows(files.convert(f"a,b\n1,{max_length_text}", "out.xlsx"))[1] == [
        1,
        max_length_text,
    ]
    for text in (max_length_text + "x", "😀" * 20_000):
        with pytest.raises(InputError, match=r'32,767 characters.*"b" has more in output row 2'):
            files.convert(f"a,b\n1,{text}", "out.xlsx")


def test_hidden_rows_and_columns_stay_hidden_in_xlsx_and_are_noted(files, small_batches):
    def hide_cells(sheet):
        sheet.column_dimensions.group("C", "D", hidden=True)
        for row in (1, 5, 90):
            sheet.row_dimensions[row].hidden = True

    rows = [["Staff"], [], [None, *"abcd"], *([None, index, 1, 2, 3] for index in range(100))]
    path = write_workbook(files, rows, edit_sheet=hide_cells)
    output_path = files.convert(path, "out.xlsx", lambda row_count: {"p": [0] * row_count})
    sheet = openpyxl.load_workbook(output_path).active
    hidden_rows = [row for row, dimension in sheet.row_dimensions.items() if dimension.hidden]
    assert [sheet.cell(row, 1).value for row in hidden_rows] == [1, 86]
    hidden_columns = [
        sheet.cell(1, column).value
        for dimension in sheet.column_dimensions.values()
        for column in range(dimension.min, dimension.max + 1)
        if dimension.hidden
    ]
    assert hidden_columns == ["b", "c"]
    assert len(files.read(path)) == 100
    assert any("hidden columns" in note and '"b" and "c"' in note for note in files.notes)
    assert any("hidden rows" in note and "sheet row 5." in note for note in files.notes)


def test_blank_row_within_table_is_noted(files):
    assert files.read_rows(write_workbook(files, [*ROWS[:2], [], ROWS[2]])) == ROWS
    assert "sheet row 3 " in files.notes[0]

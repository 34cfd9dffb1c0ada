import csv
import gzip
import io
import os
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.csv_tokenizer import split_rows, split_uniform_rows
from nearkin.io.read_options import ReadOptions
from nearkin.io.table_reader import open_table

ROWS = [
    ["city", "income", "age", "status"],
    ["Zürich", "1200", "31", "paid"],
    ["Köln", "950", "45", "late"],
    ["München", "3000", "28", "paid"],
    ["Gießen", "800", "52", ""],
]


def format_rows(rows=ROWS, separator=",", end="\n", template="{}"):
    return "".join(separator.join(map(template.format, row)) + end for row in rows)


CLEAN = format_rows()
HEADER, *BODY = CLEAN.splitlines(keepends=True)
LONG = HEADER + "".join(f"Bern,{index},30,paid\n" for index in range(500))

EQUIVALENT_FILES = {
    "semicolons": format_rows(separator=";"),
    "tabs": format_rows(separator="\t"),
    "pipes": format_rows(separator="|"),
    "CRLF": format_rows(end="\r\n"),
    "CR": format_rows(end="\r"),
    "no last line end": CLEAN.rstrip("\n"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": format_rows(separator="\t").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "all quoted": format_rows(template='"{}"'),
    "spaces": format_rows(template="  {} "),
    "spaces around quotes": format_rows(template=' "{}" '),
    "blank rows": "\n\n" + format_rows(end="\n\n") + "  \n",
    "sep line": "sep=;\n" + format_rows(separator=";"),
    "trailing separators": format_rows(end=",\n"),
    "trailing separators below the header": HEADER + format_rows(ROWS[1:], end=",\n"),
    "margins": format_rows([["", *row, "", ""] for row in ROWS]),
    "DOS end-of-file marker": CLEAN + "\x1a",
}
FILES_WITH_NOTES = {
    "rows of separators": (HEADER + ",,,\n" + "".join(BODY) + ",,,\n,,,,,\n", "line 2 "),
    "cp1252": (CLEAN.encode("cp1252"), "as cp1252"),
    "title": ("Loans 2025\n\n" + CLEAN, "line 1 "),
    "padded title": ("Loans 2025,,,\n,,,\n" + CLEAN, "line 1 "),
    "title with commas": ("Loans, open, 2025\n" + format_rows(separator=";"), "line 1 "),
    "export details": ("Report,Loans\nDate,2025-01-01\nRows,4\n\n" + CLEAN, "lines 1 to 3"),
    "group names": ("Person,,Loan,\n" + CLEAN, "line 1 "),
    "comments": ("# made by a, b and c\n# for d\n" + CLEAN, "lines 1 to 2"),
    "units": (HEADER + ",EUR,years,\n" + "".join(BODY), "line 2 "),
    "dashes for units": (HEADER + ",-,-,\n" + "".join(BODY), "line 2 "),
    "totals": (CLEAN + "Total,5950,,\n", "line 6 "),
    "totals of everything": (CLEAN + "Grand Total,5950,156,\n", "line 6 "),
    "source": (CLEAN + "Source: the bank, 2025\n", "line 6 "),
    "footnote after a blank line": (
        CLEAN + "\nAll figures in euro,,,\nprovisional,,,\n",
        "lines 7 to 8",
    ),
    "code fence": ("```csv\n" + CLEAN + "```\n", "line 7 "),
    "concatenated files": (
        HEADER + "".join(BODY[:2]) + "\ufeff" + HEADER + "".join(BODY[2:]),
        "line 4",
    ),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_read_gives_same_rows_for_equivalent_files(files, variant):
    assert files.read_rows(EQUIVALENT_FILES[variant]) == ROWS
    assert files.notes == []


@pytest.mark.parametrize("variant", FILES_WITH_NOTES)
def test_read_notes_skipped_rows_and_detected_encoding(files, variant):
    content, message = FILES_WITH_NOTES[variant]
    assert files.read_rows(content) == ROWS
    assert any(message in note for note in files.notes)


@pytest.mark.parametrize(
    "last_row",
    [
        *("Total,900,33,paid", "Total,900,33,", "Total,900,,", "Total,90000,,", "Total,,,"),
        *("Mean,900,,", "Bern,,,", "Bad Homburg,,,", "\nUlm,,,", "\nBad Homburg,,,", "Bern,5,,"),
        *("Bad Homburg vor der Höhe,,,", "\nBad Homburg vor der Höhe,5,,", "* Ulm,5,,"),
    ],
)
def test_last_row_that_may_be_data_is_kept(files, last_row):
    assert files.read_rows(CLEAN + last_row)[-1] == last_row.strip().split(",")


def test_kept_row_that_resembles_total_is_noted(files):
    files.read(CLEAN + "Total,900,,")
    assert "Kept line 6" in files.notes[0]


def test_data_row_below_total_is_kept(files):
    assert files.read_rows(CLEAN + "Total,5950,,\nUlm,5,,")[-1] == ["Ulm", "5", "", ""]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\nx,1\ny,2\nx and y,3\nz,4\nonly z,4\nTotal,7\n",
        "a;b\nx;1,5\ny;2\nx and y;1.000\nz;4\nonly z;4\nSumme;1.011,5\nMean;202,3\n",
        "id,b\n1,1\n2,2\n3,3\n4,4\n5,4\nTotal,99\n",
    ],
)
def test_total_that_matches_sum_or_violates_column_type_is_skipped(files, content):
    assert len(files.read(content)) == 5


@pytest.mark.parametrize("variant", ["units", "totals", "footnote after a blank line"])
def test_all_rows_option_keeps_every_row(files, variant):
    content = FILES_WITH_NOTES[variant][0]
    files.read(content)
    assert "--all-rows" in files.notes[0]
    assert files.read_rows(content, all_rows=True) == [
        r.split(",") for r in content.split("\n") if r
    ]


@pytest.mark.parametrize("first_row", ["Ulm,NA,NA,", ",NA,?,", "Ulm,,,paid", ",(5),(7),"])
def test_first_row_that_may_be_data_is_kept(files, first_row):
    assert files.read_rows(HEADER + first_row + "\n" + "".join(BODY))[1] == first_row.split(",")


def test_quoted_empty_line_is_row_in_one_column_table(files, small_batches):
    assert files.read('x\n""\n' + '1\n""\n' * 300).get_values("x") == ["", *["1", ""] * 300]
    assert files.read('x\n""\n').get_values("x") == [""]
    assert files.notes == []


def test_blank_line_within_one_column_table_is_noted(files):
    assert files.read("x\n1\n\n2\n").get_values("x") == ["1", "2"]
    assert "line 3 " in files.notes[0]
    files.read("x\n1\n2\n\n")
    assert files.notes == []


@pytest.mark.parametrize("label", ["Total", "Subtotal", "{} Total", "TOTAL {}"])
def test_subtotals_are_skipped_across_batch_boundaries(files, small_batches, label):
    groups = [
        f"G{index},{index},1\nG{index},5,2\n{label.format(f'G{index}')},{index + 5},3\n"
        for index in range(100)
    ]
    content = "group,a,b\n" + "".join(groups) + "Grand Total,5450,300\n"
    assert files.read(content).get_values("b") == ["1", "2"] * 100
    assert len(files.read(content, all_rows=True)) == 301


def test_row_named_total_is_kept_unless_it_sums_rows_above(files):
    assert len(files.read("firm,a\nBP,1\nEni,2\nTotal,7\nShell,4\nTotal,4\nOMV,1\n")) == 6


def test_totals_are_skipped_across_batch_boundaries(files, small_batches):
    for row_count in range(100, 125):
        content = "".join(LONG.splitlines(keepends=True)[: row_count + 1])
        content += f"Total,{sum(range(row_count))},,\nNote: x\n"
        assert len(files.read(content)) == row_count


@pytest.mark.parametrize("line", [2, 3, 250, 501])
@pytest.mark.parametrize(("row", "field_count"), [("a,1,2,b,c", 5), ("a,b,1,2,", 5), ("a,1,b", 3)])
def test_wrong_field_count_raises_with_line_number(files, small_batches, line, row, field_count):
    lines = LONG.splitlines()
    lines[line - 1] = row
    with pytest.raises(InputError, match=f"line {line}: the row has {field_count} fields"):
        files.read("\n".join(lines))


def test_extra_field_in_only_row_raises(files):
    with pytest.raises(InputError, match="line 2: the row has 5 fields"):
        files.read(HEADER + "Bern,1,200,30,paid\n")


def test_omitted_trailing_cells_are_padded(files):
    assert files.read_rows("a,b,c\n1,2\n3,4,5\n6\n")[1:] == [
        ["1", "2", ""],
        ["3", "4", "5"],
        ["6", "", ""],
    ]
    assert "from line 2" in files.notes[0]


def test_line_numbers_count_blank_and_quoted_lines(files, small_batches):
    content = 'Title\n\n"a\nb",c\n' + '"x\n\ny",1\n\n' * 200 + "z,2\n"
    records = files.read(content)
    assert records.names == ["a\nb", "c"]
    assert records.get_values("a\nb") == ["x\n\ny"] * 200 + ["z"]
    assert records.line_numbers.tolist() == list(range(5, 806, 4))


@pytest.mark.parametrize(
    "body",
    [
        '"Bern,1,2,a\nBonn,1,2,a\n',
        '"Bern,1,2,a\n"Bonn",1,2,a\n',
        '"Bern,1,2,a\nBonn,1,2,a\n12",1,2,a\n',
    ],
)
def test_stray_quote_raises_instead_of_absorbing_rows(files, body):
    with pytest.raises(InputError, match="line 6: a quotation mark"):
        files.read(CLEAN + body)


def test_quotes_and_other_separators_within_cells_are_kept(files):
    content = 'a,b\n5" disk,x;y\n"say ""hi"", ok",p;q\n="00037",r;s\n'
    assert files.read_rows(content)[1:] == [
        ['5" disk', "x;y"],
        ['say "hi", ok', "p;q"],
        ["00037", "r;s"],
    ]


def test_decimal_commas_are_not_separators(files):
    assert files.read_rows("Preis, netto;Ort\n1,5;Bonn\n2,5;Ulm\n")[:2] == [
        ["Preis, netto", "Ort"],
        ["1,5", "Bonn"],
    ]


def test_blank_and_repeated_names_match_pandas(files):
    assert files.read_rows(",a,a,a.1,\n0,1,2,3,4\n")[0] == [
        "Unnamed: 0",
        "a",
        "a.2",
        "a.1",
        "Unnamed: 4",
    ]
    assert 'several columns named "a"' in files.notes[0]
    assert files.read_rows(",a\n0,x\n1,y\n")[0] == ["Unnamed: 0", "a"]
    assert files.read_rows('"a" "b"\n"1" x 5\n"2" y 6\n', separator="space")[:2] == [
        ["Unnamed: 0", "a", "b"],
        ["1", "x", "5"],
    ]


def test_numeric_first_row_is_not_header(files):
    content = "5.1,3.5,setosa\n4.9,3.0,setosa\n"
    with pytest.raises(InputError, match=r"line 1: this looks like data.*--header-row"):
        files.read(content)
    assert files.read_rows(content, header_row=0)[:2] == [
        ["x0", "x1", "x2"],
        ["5.1", "3.5", "setosa"],
    ]
    assert files.read_rows("land,2023,2024\nCH,1,2\n")[0] == ["land", "2023", "2024"]


def test_options_override_detection(files):
    assert files.read_rows("a,b,c,d\n" + CLEAN, header_row=2) == ROWS
    assert files.read_rows(CLEAN.encode("cp850"), encoding="cp850") == ROWS
    assert files.read_rows("x\n1,5\n2,5\n", separator=";") == [["x"], ["1,5"], ["2,5"]]


def test_encoding_is_detected_from_late_non_ascii_line(files):
    content = HEADER + "Bern,1000000000,30,paid\n" * 100_000 + "".join(BODY)
    assert files.read(content.encode("cp1252")).columns[0][100_000] == "Zürich"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "line 2, is not text in the encoding"),
        (gzip.compress(LONG.encode())[:-20], {}, "damaged or truncated"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "Save it as xlsx"),
        (bytes(range(256)) * 9, {}, "not a table"),
        (CLEAN, {"sheet": "1"}, "no sheets"),
        (CLEAN, {"header_row": 99}, "no names in line 99"),
        (CLEAN, {"encoding": "base64"}, "--encoding"),
        (CLEAN, {"separator": ";;"}, "--separator"),
        (CLEAN, {"decimal": ";"}, "--decimal"),
        ("a," * 20_000 + "\n", {}, "limit is 16,384"),
        ("a,b\n1," + "x" * 1_000_001, {}, "line 2: a cell is longer"),
        ("a,b\n1,2\n" + "x" * 11_000_000, {}, "line 3: the line is longer"),
    ],
    ids=lambda value: "" if not isinstance(value, str) else value[:20],
)
def test_unreadable_file_raises_with_cause(files, content, options, message):
    with pytest.raises(InputError, match=message):
        files.read(content, **options)


def test_gzip_ratio_and_table_size_are_limited(files, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNCHECKED_GZIP_BYTES", 2**20)
    with pytest.raises(InputError, match="decompresses to over"):
        files.read(gzip.compress(b"a,b\n" + b"1,2\n" * 2**20))
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 100)
    with pytest.raises(InputError, match="too large to hold at once"):
        files.read(LONG)


@pytest.mark.parametrize(
    ("path", "message"),
    [("none.csv", "no such file"), (".", "a directory"), ("https://example.invalid/a", "Download")],
)
def test_open_table_rejects_path_that_is_not_file(files, path, message):
    with pytest.raises(InputError, match=message), open_table(path):
        pass


def test_iterate_batches_yields_before_pipe_closes(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    first_batch = threading.Event()

    def write_rows():
        with open(write_descriptor, "wb") as pipe:
            pipe.write(b"a,b\n" + (b"1," + b"x" * 997 + b"\n") * 8000)
            first_batch.wait(60)
            pipe.write(b"2,y\n" * first_batch.is_set())

    writer_thread = threading.Thread(target=write_rows)
    writer_thread.start()
    with open(read_descriptor) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with open_table("-", ReadOptions()) as table:
            row_count = 0
            for batch in table.iterate_batches():
                first_batch.set()
                row_count += len(batch)
    writer_thread.join()
    assert row_count == 8001


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(st.lists(st.text(' a,"é\t', max_size=4), min_size=2, max_size=2), min_size=1),
    st.data(),
)
def test_split_uniform_rows_matches_csv_module(rows, data):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    text = data.draw(
        st.sampled_from([buffer.getvalue(), format_rows(rows), format_rows(rows, template='"{}"')])
    )
    if (columns := split_uniform_rows(text, ",", 2)) is not None:
        actual = [list(row) for row in zip(*(c.tolist() for c in columns), strict=True) if any(row)]
        assert actual == [row.cells for row in split_rows(text, ",", 0, "", str)]

import csv
import io
import json
import sys
from datetime import timedelta

import fresh_process
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.errors import InputError
from nearkin.io.csv_writer import format_floats
from nearkin.io.formula_escaping import escape_formula, unescape_formula
from nearkin.io.table_reader import open_table
from nearkin.io.table_writer import open_output
from nearkin.tables.schema import infer_schema

NAMES = ["t.csv", "t.tsv.gz", "t.xlsx", "t.parquet", "t.jsonl"]
TABLE = "zip,amount,count,on,flag,label\n" + "".join(
    f"{row % 3:05},{row / 7 - 9},{row if row % 9 else 'NA'},2025-01-{row % 28 + 1:02},"
    f"{['TRUE', 'FALSE'][row % 2]},{['=1+1', '<script>', '-é', ''][row % 4]}\n"
    for row in range(60)
)


@pytest.mark.parametrize("first_name", NAMES)
def test_conversion_between_any_formats_preserves_values(files, small_batches, first_name):
    schema, expected = infer_schema(files.read(TABLE))
    path = files.convert(TABLE, first_name)
    for second_name in NAMES:
        records = files.read(files.convert(path, "next-" + second_name))
        table = schema.parse_table(records)
        np.testing.assert_array_equal(table.numbers, expected.numbers)
        np.testing.assert_array_equal(table.codes, expected.codes)
        assert infer_schema(records)[0].level_counts == schema.level_counts


@pytest.mark.parametrize("name", NAMES)
def test_standard_streams_support_every_format(files, monkeypatch, capsysbinary, name):
    path = files.convert("a,b\nx,y\n", name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    with open_table("-") as table, open_output("-", table, name.split(".")[1]) as writer:
        writer.write_batch(table.read_all(), {})
    assert files.read_rows(capsysbinary.readouterr().out) == [["a", "b"], ["x", "y"]]


def test_input_cells_are_written_verbatim_before_new_columns(files):
    content = ',a,a,b\n0,007,1.50,"x, ""y"""\n1,T,-$3,\n'
    added = {"p": np.array(["u", "v,w"], object), "q": np.array([0.25, np.nan])}
    assert files.convert(content, "out.csv", lambda _: added).read_text() == (
        ',a,a,b,p,q\n0,007,1.50,"x, ""y""",u,0.25\n1,T,-$3,,"v,w",\n'
    )


def test_csv_output_keeps_spreadsheet_dialect(files):
    content = "Ort;Größe\nKöln;1,5\nMünchen;2\n".encode("cp1252")
    path = files.convert(content, "out.csv", lambda _: {"p": np.array([0.25, -1e-9])})
    assert path.read_text("utf-8") == "\ufeffOrt;Größe;p\nKöln;1,5;0,25\nMünchen;2;-1e-09\n"
    assert files.convert("\ufeffa\tb\n1\t2\n", "out.csv").read_text("utf-8") == "\ufeffa,b\n1,2\n"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "-cmd|x", "=a,b", "''=1"])
def test_formula_is_escaped_in_csv_and_round_trips(files, text):
    field = f'"{text}"' if "," in text else text
    unescaped = unescape_formula(text)
    path = files.convert(
        f"a,b,c\n-5,{field},-1.5e-3\n", "out.csv", lambda _: {"=p": [f"\t{unescaped}"]}
    )
    assert list(csv.reader(path.read_text().splitlines())) == [
        ["a", "b", "c", "'=p"],
        ["-5", f"'{unescaped}", "-1.5e-3", f"'{unescaped}"],
    ]
    assert files.read_rows(path) == [["a", "b", "c", "=p"], ["-5", unescaped, "-1.5e-3", unescaped]]


@settings(derandomize=True, max_examples=300)
@given(st.text("'=+-@\"1a", max_size=6))
def test_unescape_formula_inverts_escape_formula(text):
    assert unescape_formula(escape_formula(text)) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.floats() | st.floats(-2e9, 2e9) | st.floats(-2, 2)), st.integers(0, 7))
def test_format_floats_matches_repr(numbers, decimals):
    numbers = [*numbers, *(round(number, decimals) for number in numbers)]
    expected = ["" if number != number else repr(number) for number in numbers]
    assert format_floats(np.array(numbers, float), ".").tolist() == expected


@pytest.mark.parametrize("name", NAMES)
def test_failed_conversion_keeps_old_file(files, small_batches, name):
    files.write("old", name)
    with pytest.raises(InputError, match="line 602"):
        files.convert("a,b\n" + "1,2\n" * 600 + "1,2,3\n", name)
    assert (files.directory / name).read_text() == "old"
    assert {path.name for path in files.directory.iterdir()} == {"in.csv", name}


@pytest.mark.parametrize("name", NAMES)
def test_write_batch_accepts_only_new_columns_and_zero_rows(files, name):
    with open_output(name) as writer:
        writer.write_batch(None, {"a": np.array([], int), "b": []})
    assert (files.directory / name).exists()
    with open_output(name) as writer:
        writer.write_batch(None, {"a": np.array([1, 2]), "b": ["x", None]})
    records = files.read(files.directory / name)
    assert (records.read_numbers("a").tolist(), records.read_labels("b").tolist()) == (
        [1, 2],
        ["x", None],
    )


def test_open_output_rejects_unknown_suffix_before_block(files):
    with pytest.raises(InputError, match="--output-format"), open_output("out.xls"):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    ("format", "expected"), [("csv", rb"\x1b[2J\x9b"), ("jsonl", rb"\u001b[2J\u009b")]
)
def test_terminal_output_escapes_control_characters(monkeypatch, format, expected):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Terminal()))
    with open_output(None, format=format) as writer:
        writer.write_batch(None, {"a": ["\x1b[2J\x9b"]})
    assert expected in sys.stdout.buffer.getvalue()


def test_no_format_imports_data_frame_library(files):
    files.write(TABLE.replace("é", "e"), "t.csv")
    script = f"""
        import sys
        sys.path[:0] = {sys.path!r}
        from nearkin.io.table_reader import open_table
        from nearkin.io.table_writer import open_output
        from nearkin.tables.schema import infer_schema

        def convert(source, name):
            with open_table(source) as table, open_output(name, table) as out:
                records = table.read_all()
                out.write_batch(records, {{"p": infer_schema(records)[1].numbers[:, 0]}})

        forbidden = {{"pandas", "polars", "narwhals"}}
        convert("t.csv", "u.csv")
        print(*sorted((forbidden | {{"chardet", "pyarrow", "xlsxwriter"}}) & sys.modules.keys()))
        for name in ["t.xlsx", "t.parquet", "t.jsonl"]:
            convert("t.csv", name)
            convert(name, "u.csv")
        print(*sorted(forbidden & sys.modules.keys()))
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == ""


DURATIONS = {
    "-1:30:00": timedelta(hours=-1.5),
    "24:00:00": timedelta(days=1),
    "0:00:00": timedelta(0),
    "-0:00:00.250000": timedelta(seconds=-0.25),
    "9600:00:01": timedelta(days=400, seconds=1),
}


@pytest.mark.parametrize("name", NAMES)
def test_durations_round_trip_in_every_format(files, name):
    with open_output(name) as writer:
        writer.write_batch(None, {"x": list(DURATIONS.values())})
    schema, table = infer_schema(files.read(files.directory / name))
    assert schema.columns[0].role == "number"
    assert table.numbers[:, 0].tolist() == [value.total_seconds() for value in DURATIONS.values()]


def test_durations_are_written_as_signed_hours_in_text_formats(files):
    for name in ("out.csv", "out.jsonl"):
        with open_output(name) as writer:
            writer.write_batch(None, {"x": list(DURATIONS.values())})
    assert (files.directory / "out.csv").read_text().splitlines() == ["x", *DURATIONS]
    lines = (files.directory / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["x"] for line in lines] == list(DURATIONS)

import json
import sys
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import fresh_process
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.errors import InputError
from nearkin.io.arrow_conversion import format_periods
from nearkin.tables.schema import infer_schema

LONG_DECIMAL = "12345678901234567.89"
# By column name: the array, and the JSON that its first value is written as.
COLUMNS = {
    "t": (pa.array([1, None], pa.int16()), 1),
    "T": (pa.array([0.1, None], pa.float32()), 0.1),
    " a.b ": (pa.array(np.array([0.1, np.nan], np.float16)), 0.1),
    "duration": (pa.array([1_500_000_001, None], pa.duration("ns")), "0:00:01.500000"),
    "zoned": (
        pa.array([1_751_500_000_500, None], pa.timestamp("ms", "America/St_Johns")),
        "2025-07-02 21:16:40.5-02:30",
    ),
    "nanoseconds": (pa.array([1, 0], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
    "far": (pa.array([3_000_000, None], pa.date32()), "10183-09-21"),
    "time": (pa.array([10**9 + 1, None], pa.time64("ns")), "00:00:01"),
    "decimal": (pa.array([Decimal("0.00000001"), None], pa.decimal256(50, 9)), 1e-8),
    "ordered": (
        pa.DictionaryArray.from_arrays(
            pa.array([2, None], pa.int8()), ["z", "y", "x"], ordered=True
        ),
        "x",
    ),
    "map": (pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())), {"k": 1}),
    "vector": (pa.array([[0.1, 2], [3, 4]], pa.list_(pa.float32(), 2)), [0.1, 2]),
    "view": (pa.array([[1], None], pa.list_view(pa.int8())), [1]),
    "text_view": (pa.array(["é", None], pa.string_view()), "é"),
    "nested": (
        pa.array([[{"on": date(2025, 1, 2), "amount": Decimal("1.5"), "tags": ["a"]}, None], None]),
        [{"on": "2025-01-02", "amount": 1.5, "tags": ["a"]}, None],
    ),
    "uuid": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), str(uuid.UUID(int=1))),
    "bytes": (pa.array([b"a\xff", None], pa.binary(2)), "a\\xff"),
    "empty": (pa.nulls(2), None),
}
TABLE = pa.table({name: array for name, (array, _) in COLUMNS.items()})


def add_prediction(row_count):
    return {"prediction": np.ones(row_count)}


def test_parquet_output_preserves_names_types_and_values(files, small_batches):
    pq.write_table(pa.concat_tables([TABLE] * 20), "in.parquet", row_group_size=15)
    written = pq.read_table(
        files.convert(files.directory / "in.parquet", "out.parquet", add_prediction)
    )
    original = pq.read_table("in.parquet")
    assert written.schema.names == [*COLUMNS, "prediction"]
    assert written.schema.types[:-1] == TABLE.schema.types
    for name in COLUMNS:
        assert str(written[name].combine_chunks()) == str(original[name].combine_chunks())


def test_parquet_values_convert_to_json(files):
    pq.write_table(TABLE, "in.parquet")
    lines = (
        files.convert(files.directory / "in.parquet", "out.jsonl").read_text("utf-8").splitlines()
    )
    assert json.loads(lines[0]) == {name.strip(): value for name, (_, value) in COLUMNS.items()}
    assert sum(value is not None for value in json.loads(lines[1]).values()) == 2


def test_pandas_frame_round_trips_with_its_index_and_extension_types(files):
    frame = pd.DataFrame(
        {
            2023: pd.period_range("2019-12", periods=2, freq="M"),
            2024: pd.arrays.IntervalArray.from_breaks([0, 1, 2]),
            2025: pd.array([1, None], "Int8"),
        },
        index=pd.Index(["a", "a"], name="key"),
    )
    frame.to_parquet("in.parquet")
    # Without pandas, its extension types are only field metadata.
    script = f"""
        import sys
        sys.path[:0] = {sys.path!r}
        from nearkin.io.table_reader import open_table
        from nearkin.io.table_writer import open_output

        for name in ("out.parquet", "out.csv"):
            with open_table("in.parquet") as table, open_output(name, table) as output:
                output.write_batch(table.read_all(), {{"prediction": ["x", "y"]}})
        print("pandas" in sys.modules)
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "False"
    expected = frame.rename(columns=str).assign(prediction=["x", "y"])
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_column_type=False)
    first_row = ["2019-12", "(0, 1]", 1, "a"]
    assert files.read_rows(files.directory / "in.parquet")[1] == first_row
    assert files.read_rows(files.directory / "out.csv")[1][:2] == first_row[:2]


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "2M", "W", "W-WED", "W-SAT", "D", "h", "min", "ms"]
)
def test_format_periods_matches_pandas(frequency):
    periods = pd.PeriodIndex(["1960-02-03 04:05:06.5", "2019-12-05 13:14:15"], freq=frequency)
    assert format_periods(periods.asi8, periods.freqstr) == list(map(str, periods))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_parquet_file_gives_the_schema_and_values_of_its_frame(files, library):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["L", "S", None, "S"], ["S", "M", "L"], ordered=True),
            "code": pd.Categorical(["1.5", "2", "30", "2"]),
            "at": pd.date_range("2025-01-02 00:30", periods=4, freq="61D", tz="Europe/Berlin"),
        }
    )
    if library == "pandas":
        frame.to_parquet("in.parquet")
    else:
        size = pl.col("size").cast(str).cast(pl.Enum(["S", "M", "L"]))
        pl.from_pandas(frame).with_columns(size).write_parquet("in.parquet")
    schema, table = infer_schema(files.read(files.directory / "in.parquet"))
    expected_schema, expected = infer_schema(frame)
    assert schema.columns == expected_schema.columns
    np.testing.assert_array_equal(table.numbers, expected.numbers)


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin"])
@pytest.mark.parametrize("year", [2025, 9999])
def test_int96_timestamps_keep_their_value_and_zone(files, zone, year):
    table = pa.table({"at": pa.array([datetime(year, 7, 1, 12), None], pa.timestamp("us", zone))})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    local_time = {None: "12:00:00", "UTC": "12:00:00+00:00", "Europe/Berlin": "14:00:00+02:00"}
    assert (
        str(files.read_rows(files.directory / "in.parquet")[1][0])
        == f"{year}-07-01 {local_time[zone]}"
    )
    written = pq.read_table(files.convert(files.directory / "in.parquet", "out.parquet"))
    assert written["at"].type.tz == zone
    assert written.cast(table.schema).equals(table)


@pytest.mark.parametrize("number", [LONG_DECIMAL, "-0.000000123456789012345678901234567891"])
@pytest.mark.parametrize("template", ['{"a": %s}\n{"a": 2}\n{"a": 0.5}\n', "a\n%s\n2\n0.5\n"])
def test_long_decimal_is_not_rounded_in_any_output(files, template, number):
    content = template % number
    assert files.convert(content, "out.jsonl").read_text().startswith(f'{{"a": {number}}}\n')
    assert files.convert(content, "out.csv").read_text() == f"a\n{number}\n2\n0.5\n"
    written = pq.read_table(files.convert(content, "out.parquet"))["a"].to_pylist()
    assert written == [Decimal(number), 2, Decimal("0.5")]
    assert openpyxl.load_workbook(files.convert(content, "out.xlsx")).active["A2"].value == number
    assert files.read(content).read_numbers("a").tolist() == [float(number), 2, 0.5]


def test_json_output_keeps_nested_and_out_of_range_numbers(files):
    content = f'{{"a": {{"b": [{LONG_DECIMAL}, "é"]}}, "c": 1E+400, "d": 1E-400}}\n'
    assert files.convert(content, "out.jsonl").read_text("utf-8") == content


@pytest.mark.parametrize(
    ("numbers", "expected_type"),
    [
        (["0.10000000000000001", "2"], pa.float64()),  # As %.17g prints 0.1.
        ([str(2**53 + 1), "0.5"], pa.decimal128(38, 1)),
        ([str(2**70), "1"], pa.decimal128(38, 0)),
        ([LONG_DECIMAL, "1e-30"], pa.decimal256(76, 30)),
        ([LONG_DECIMAL, "1e300"], pa.string()),
        ([LONG_DECIMAL, "Infinity"], pa.string()),
    ],
)
def test_parquet_output_uses_a_type_that_holds_every_number(files, numbers, expected_type):
    content = "".join(f'{{"a": {number}}}\n' for number in numbers)
    written = pq.read_table(files.convert(content, "out.parquet"))["a"]
    assert written.type == expected_type
    convert = float if expected_type == pa.float64() else Decimal
    assert list(map(convert, written.to_pylist())) == list(map(convert, numbers))


def test_parquet_output_infers_temporal_types(files):
    added = {
        "t": [timedelta(hours=-1.5), timedelta(days=2, microseconds=1), None],
        "T": [time(9, 30), time(0, 0, 1, 5), None],
        "day": [date(2025, 1, 2), date(1, 1, 1), None],
        "at": [datetime(2025, 1, 2, 3, 4, 5, 6), datetime(2025, 1, 2), None],
        "flag": [True, False, None],
    }
    written = pq.read_table(files.convert("a\n1\n2\n3\n", "out.parquet", lambda _: added))
    assert written.drop_columns("a").to_pydict() == added


def test_extreme_timestamps_do_not_overflow(files):
    ticks = [2**63 - 1, -(2**63) + 1]
    columns = {
        "infinite": pa.array(ticks, pa.timestamp("us")),
        "infinite_date": pa.array([2**31 - 1, -(2**31) + 1], pa.date32()),
        "pandas_bounds": pa.array(ticks, pa.timestamp("ns", "+01:00")),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    assert files.read_rows(files.directory / "in.parquet")[1:] == [
        [datetime(9999, 12, 31), date(9999, 12, 31), "2262-04-12 00:47:16.854775807+01:00"],
        [datetime(1, 1, 1), date(1, 1, 1), "1677-09-21 01:12:43.145224193+01:00"],
    ]


def test_interval_column_is_read_and_written_as_durations(files):
    value = np.array([1, 2, 3000], "<i4").tobytes()  # Months, days and milliseconds.
    table = pa.table({"x": pa.array([value, None], pa.binary(12))})
    pq.write_table(table, "in.parquet", store_schema=False)
    # pyarrow cannot write INTERVAL. Append converted_type = 21 to the column's Thrift struct.
    content = (files.directory / "in.parquet").read_bytes()
    content = content.replace(b"\x18\x01x\x00", b"\x18\x01x\x25\x2a\x00", 1)
    footer_length = int.from_bytes(content[-8:-4], "little") + 2
    path = files.write(content[:-8] + footer_length.to_bytes(4, "little") + b"PAR1", "in.parquet")
    expected = [timedelta(days=32, seconds=3), None]
    assert files.read(path).get_values("x") == expected
    assert pq.read_table(files.convert(path, "out.parquet"))["x"].to_pylist() == expected


def test_unsupported_type_is_not_reported_as_damage(files):
    pl.DataFrame({"x": pl.Series([1], dtype=pl.Int128)}).write_parquet("in.parquet")
    with pytest.raises(InputError, match=r"pyarrow cannot read \(Integers"):
        files.read(files.directory / "in.parquet")

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.errors import InputError
from nearkin.io.table_reader import open_table
from nearkin.tables.schema import infer_schema

TYPED_TABLE = pa.table(
    {
        "small": pa.array([1, None, 3], pa.int8()),
        "huge": pa.array([2**64 - 1, 2**53 + 1, None], pa.uint64()),
        "single": pa.array([0.1, 2.5, None], pa.float32()),
        "money": pa.array([Decimal("1.10"), Decimal("-2.25"), None], pa.decimal128(9, 2)),
        "flag": [True, None, False],
        'a "b"; c': ["00037", "", " x"],
        "day": [date(2025, 1, 2), None, date(2025, 1, 3)],
        "nano": pa.array([1, 2 * 10**18 + 1, None], pa.timestamp("ns")),
        "zoned": [datetime(2025, 1, 2, 3, tzinfo=UTC), datetime(2025, 1, 2, 4, tzinfo=UTC), None],
        "clock": [time(9, 30), time(10), None],
        "tags": [["a, b", "c'"], [], None],
        "point": [{"x": 1}, {"x": None}, None],
        "raw": [b"\xff\0", b"a", None],
    }
)


def test_parquet_round_trip_preserves_types(files):
    pq.write_table(TYPED_TABLE, files.directory / "in.parquet")
    written = pq.read_table(files.convert(files.directory / "in.parquet", "out.parquet"))
    assert written.equals(TYPED_TABLE)


def test_parquet_types_determine_roles(files):
    pq.write_table(TYPED_TABLE, files.directory / "in.parquet")
    schema, _ = infer_schema(files.read(files.directory / "in.parquet"))
    assert [column.role for column in schema.columns[:10]] == [
        *["number"] * 4,
        *("boolean", "category", "datetime", "datetime", "datetime", "time"),
    ]


@pytest.mark.parametrize("name", ["a*.parquet", "it's [1]?.parquet", "k=v/a.parquet", "a.bin"])
def test_file_name_is_not_glob_pattern(files, name):
    (files.directory / "k=v").mkdir()
    pq.write_table(pa.table({"x": [9]}), files.directory / "ab.parquet")
    with open(files.directory / name, "wb") as file:
        pq.write_table(pa.table({"x": [1]}), file)
    assert files.read_rows(files.directory / name) == [["x"], [1]]


def test_truncated_file_or_overlong_cell_raises(files):
    pq.write_table(TYPED_TABLE, files.directory / "in.parquet")
    with pytest.raises(InputError, match="damaged or truncated"):
        files.read((files.directory / "in.parquet").read_bytes()[:-9])
    pq.write_table(pa.table({"x": ["a" * 1_000_001]}), files.directory / "in.parquet")
    with pytest.raises(InputError, match="a cell is longer"):
        files.read(files.directory / "in.parquet")


def test_output_type_holds_values_of_last_batch(files, small_batches):
    content = "a;b;c;d\n" + "1;1;1,5;1\n" * 200 + "NA;x;2;007\n"
    table = pq.read_table(files.convert(content, "out.parquet"))
    assert table.to_pylist()[-2:] == [
        {"a": 1, "b": "1", "c": 1.5, "d": "1"},
        {"a": None, "b": "x", "c": 2.0, "d": "007"},
    ]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_pandas_durations_are_seconds_in_any_unit(files, unit):
    durations = pd.to_timedelta([86405, 259200, -3600], unit="s").as_unit(unit)
    pd.DataFrame({"wait": durations}).to_parquet("in.parquet")
    for path in (
        files.directory / "in.parquet",
        files.convert(files.directory / "in.parquet", "o.parquet"),
    ):
        assert files.read(path).read_numbers("wait").tolist() == [86405, 259200, -3600]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_polars_durations_are_seconds_in_any_unit(files, unit):
    durations = pl.Series([timedelta(days=1), timedelta(seconds=-5)], dtype=pl.Duration(unit))
    categories = pl.Series(["a", "b"], dtype=pl.Categorical)
    pl.DataFrame({"home": categories, "wait": durations}).write_parquet("in.parquet")
    assert files.read(files.directory / "in.parquet").read_numbers("wait").tolist() == [86400, -5]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "+05:30"])
def test_zoned_timestamps_are_read_as_local_time(files, zone):
    local = pd.to_datetime(["2025-01-02 00:30:00.5", "2025-07-02 23:00:00.0", None]).as_unit("us")
    schema, expected = infer_schema(pd.DataFrame({"at": local}))
    pd.DataFrame({"at": local.tz_localize(zone)}).to_parquet("in.parquet")
    path = files.directory / "in.parquet"
    assert files.read_numbers(schema, path)[:2].tolist() == expected.numbers[:2].tolist()
    written = pd.read_parquet(files.convert(path, "out.parquet"))["at"]
    assert written.tolist()[:2] == local.tz_localize(zone).tolist()[:2]


def test_nulls_in_some_batches_change_no_number(files, small_batches):
    columns = {"n": [2**60 + 1, *range(300), None], "x": [None, *[0.5] * 301]}
    pq.write_table(pa.table(columns), "in.parquet")
    records = files.read(files.directory / "in.parquet")
    assert {name: records.get_values(name) for name in columns} == columns


def test_long_cells_reduce_batch_size(files):
    texts = pa.DictionaryArray.from_arrays([0] * 600, ["a" * 100_000])
    pq.write_table(pa.table({"x": texts}), "in.parquet")
    with open_table("in.parquet") as table:
        row_counts = [len(batch) for batch in table.iterate_batches()]
    assert sum(row_counts) == 600
    assert max(row_counts) <= 2**24 // 100_000 + 1

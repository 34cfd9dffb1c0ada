"""The limit on a table that is read whole is enforced before its rows fill the memory."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.errors import InputError
from nearkin.io import limits, table_size
from nearkin.io.table_reader import open_table

LIMIT_MESSAGE = "too large to hold at once"
DELTA_OPTIONS = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def repeat_text(text, row_count):
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [text])


def assert_open_fails(path, message=LIMIT_MESSAGE):
    with pytest.raises(InputError, match=message), open_table(path, is_read_whole=True):
        pytest.fail("the table was opened")


def test_parquet_with_too_many_cells_fails_on_open(files):
    zeros = pa.array(np.zeros(9_000_000, np.int8))
    pq.write_table(pa.table({"x": zeros}), "one.parquet")
    metadata = pq.read_metadata("one.parquet")
    for _ in range(60):
        metadata.append_row_groups(pq.read_metadata("one.parquet"))
    metadata.write_metadata_file("in.parquet")  # It has no data pages, so none can be read.
    assert_open_fails("in.parquet")


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_parquet_dictionary_that_expands_to_18_gb_fails_on_open(files, store_schema, is_nested):
    array = repeat_text("a" * 900_000, 20_000)
    if is_nested:
        array = pa.ListArray.from_arrays([0, *range(20_001)], array)
    pq.write_table(pa.table({"x": array}), "in.parquet", store_schema=store_schema)
    assert_open_fails("in.parquet")


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, DELTA_OPTIONS])
def test_parquet_text_limit_is_exact_in_every_encoding(files, monkeypatch, options):
    pq.write_table(pa.table({"x": ["a" * 1000, "b", None] * 100}), "in.parquet", **options)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100_100)
    with open_table("in.parquet", is_read_whole=True) as table:
        assert len(table.read_all()) == 300
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100_099)
    assert_open_fails("in.parquet")


@pytest.mark.parametrize("options", [{}, DELTA_OPTIONS])
def test_parquet_batches_decode_a_bounded_amount_of_text(files, options):
    array = pa.chunked_array([["a" * 500_000] * 10] * 60)
    pq.write_table(pa.table({"x": array}), "in.parquet", **options)
    baseline = pa.total_allocated_bytes()
    with open_table("in.parquet") as table:
        allocated = [pa.total_allocated_bytes() - baseline for _ in table.iterate_batches()]
    assert max(allocated) < array.nbytes / 2


def test_parquet_cell_limit_counts_characters_and_list_elements(files):
    pq.write_table(pa.table({"x": ["é" * limits.MAX_CELL_LENGTH]}), "in.parquet")
    assert len(files.read(files.directory / "in.parquet")) == 1
    zeros = np.zeros(limits.MAX_CELL_LENGTH + 1, np.int8)
    pq.write_table(
        pa.table({"x": pa.ListArray.from_arrays([0, 0, len(zeros)], zeros)}), "in.parquet"
    )
    with pytest.raises(InputError, match='column "x": a cell is longer'):
        files.read(files.directory / "in.parquet")


def test_sparse_json_lines_with_too_many_cells_fail_on_open(files):
    content = "".join(f'{{"k{row % 16_001}": 1}}\n' for row in range(40_000))
    assert_open_fails(files.write(content, "in.jsonl"))


def test_gzip_with_too_much_text_fails_on_open(files, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10_000)
    assert_open_fails(files.write(gzip.compress(b"a,b\n" + b"1,text\n" * 2_500), "in.csv.gz"))


def test_csv_of_short_rows_fails_before_all_are_read(files, small_batches, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 100_000)
    monkeypatch.setattr(table_size, "_MIN_MEASURED_CELLS", 1_000)
    header = ",".join(f"c{index}" for index in range(20))
    with open_table(
        files.write(header + "\n" + ("1," * 19 + "1\n") * 3 + "1,2\n" * 6_000)
    ) as table:
        with pytest.raises(InputError, match=LIMIT_MESSAGE):
            table.read_all()
        assert sum(len(chunk.line_numbers) for chunk in table.content.chunks) > 5_000


def test_check_text_size_counts_only_rows_of_data(files, monkeypatch):
    monkeypatch.setattr(table_size, "_BLOCK_BYTES", 5)
    path = str(files.write("a,b\r\n" + '1,"x\ny"\r\n\r\n,\r\n' * 10))
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 20)
    table_size.check_text_size(path, 2, ",")
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 19)
    with pytest.raises(InputError, match=LIMIT_MESSAGE):
        table_size.check_text_size(path, 2, ",")

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nearkin.auto.fit_inputs import read_training_data
from nearkin.tuning.settings import Settings

VECTORS = np.random.default_rng(0).normal(size=(30, 12)).round(3).astype(np.float32)
CELLS = [None, *(list(map(float, map(str, vector))) for vector in VECTORS[1:])]


def write_parquet(files, list_type):
    table = pa.table({"embedding": pa.array(CELLS, list_type), "row": range(len(CELLS))})
    pq.write_table(table, files.directory / "in.parquet", row_group_size=7)
    return files.directory / "in.parquet"


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.large_list(pa.float64())])
def test_vector_column_gives_same_block_in_every_format(files, suffix, list_type):
    path = files.convert(write_parquet(files, list_type), f"out.{suffix}")
    y = np.arange(len(CELLS)) % 2
    data = read_training_data(files.read(path), y, None, None, Settings("classification"))
    assert data.schema.columns[0].role == "vector"
    (block,) = data.features.table.blocks
    assert block.is_present.tolist() == [False] + [True] * 29
    np.testing.assert_array_equal(block.get_present_features(), VECTORS[1:])


def test_convert_writes_float32_vector_with_its_shortest_digits(files):
    path = files.convert(write_parquet(files, pa.list_(pa.float32())), "out.jsonl")
    assert [json.loads(line)["embedding"] for line in path.read_text().splitlines()] == CELLS

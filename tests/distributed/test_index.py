"""The distributed index is bit-identical to the local one."""

import os
import pickle
import tracemalloc

import cases
import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import InputError
from nearkin.distributed import Index, KNeighborsRegressor, sharded_index, worker_search


def assert_computes_to(arrays, expected):
    cases.assert_results_equal(dask.compute(*arrays), expected)


@pytest.mark.parametrize(
    ("table", "metric", "sizes"),
    [
        ("normal", "euclidean", ()),
        ("shifted", "euclidean", (0, 1, 2, 0, 200)),
        ("ties", "manhattan", (3, 150, 0, 147)),
        ("duplicates", "cosine", (100, 100)),
        ("ties", "hamming", (8,) * 18),
    ],
)
def test_query_equals_local_index_for_any_partitioning(table, metric, sizes, partition_array):
    X, Q = cases.make_table(table, 300, 5)
    index, local_index = Index(partition_array(X, *sizes), metric), nearkin.Index(X, metric)
    expected = local_index.query(Q, 40)
    assert_computes_to(index.query(partition_array(Q, 0, 5), 40), expected)
    radii = expected[0][:, 6]
    assert_computes_to(index.query_radius(Q, radii), local_index.query_radius(Q, radii))


def test_query_equals_reference_with_small_blocks_and_deep_merges(client, monkeypatch):
    monkeypatch.setattr(sharded_index, "_MAX_BLOCK_ELEMENTS", 100)
    monkeypatch.setattr(sharded_index, "_MERGE_FAN_IN", 2)
    X = cases.make_table("ties", 60, 4)[0]
    index = Index(da.from_array(X, (13, 3)))
    assert_computes_to(index.query(da.from_array(X, 25), 4), naive.find_nearest(X, X, 4))
    assert_computes_to(index.query(None, 4), naive.find_nearest(X, None, 4))
    assert_computes_to(index.query_radius(None, 1), nearkin.Index(X).query_radius(None, 1))


def test_index_numbers_frame_rows_by_position(client):
    X = cases.make_table("normal", 90, 3)[0]
    rows = pd.DataFrame(X, columns=list("abc")).assign(d=np.arange(90) // 30)
    frame = dd.from_pandas(rows, npartitions=3)
    index, filtered_rows = Index(frame[frame.d != 1]), rows[rows.d != 1]
    assert index.shape == (60, 4)
    assert repr(index) == "<distributed Index of 60 x 4 in 2 shards, euclidean>"
    assert_computes_to(index.query(frame, 60), nearkin.Index(filtered_rows).query(rows, 60))
    assert index.query(frame[frame.d > 5], 2)[1].compute().shape == (0, 2)
    with pytest.raises(InputError, match="same columns in the same order"):
        index.query(frame[list("dcba")], 1)


def test_shards_are_built_once_and_stay_on_their_workers(client, tmp_path):
    def load_partition(seed):
        with open(tmp_path / "loads", "a") as log:
            print(seed, file=log)
        return np.random.default_rng(seed).normal(size=(20_000, 50))

    X = da.concatenate(
        [
            da.from_delayed(dask.delayed(load_partition)(seed), (20_000, 50), float)
            for seed in range(3)
        ]
    )
    tracemalloc.start()
    try:
        index = Index(X)
        placement = client.who_has(index._shards.shards)
        ids = index.query(np.zeros((9, 50)), 3)[1].compute()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < X.nbytes / 6
    assert sorted((tmp_path / "loads").read_text().split()) == ["0", "1", "2"]
    assert client.who_has(index._shards.shards) == placement
    assert all(len(workers) == 1 for workers in placement.values())
    rows = np.vstack([load_partition(seed) for seed in range(3)])
    assert (ids == naive.find_nearest(rows, np.zeros((1, 50)), 3)[1]).all()


def test_query_survives_worker_death(client, tmp_path, monkeypatch):
    X, Q = cases.make_table("ties", 400, 6)
    index, marker_path = Index(da.from_array(X, (100, 6))), tmp_path / "worker_exited"
    model = KNeighborsRegressor().fit(da.from_array(X, (100, 6)), np.arange(400) / 7)
    initial_workers = set(client.nthreads())

    def find_nearest_or_exit(shard, queries, k):
        if shard.row_range.start == 200 and not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        from nearkin.distributed.worker_search import find_nearest

        return find_nearest(shard, queries, k)

    monkeypatch.setattr(worker_search, "find_nearest", find_nearest_or_exit)
    assert_computes_to(index.query(Q, 7), naive.find_nearest(X, Q, 7))
    monkeypatch.undo()
    client.wait_for_workers(2, timeout=120)
    assert marker_path.exists()
    assert len(initial_workers & set(client.nthreads())) == 1
    assert_computes_to(index.query(Q, 7), naive.find_nearest(X, Q, 7))
    expected = nearkin.KNeighborsRegressor().fit(X, np.arange(400) / 7).predict(Q)
    np.testing.assert_array_equal(model.predict(Q).compute(), expected)


def test_index_rejects_invalid_input(partition_array):
    X = np.ones((9, 2))
    index = Index(partition_array(X, 4))
    X[6, 1] = np.nan
    for message, call in {
        "X contains NaN at row 6, column 1": lambda: Index(partition_array(X, 0, 4)),
        "Q contains NaN at row 6, column 1": lambda: index.query(X, 1),
        "X has no rows": lambda: Index(partition_array(X[:0])),
        "two dimensions": lambda: Index(partition_array(X[:, 0], 4)),
        "not a table of numbers": lambda: Index(dd.from_dict({"a": ["x", "y"]}, npartitions=1)),
        "Unknown metric": lambda: Index(partition_array(X), "jaccard"),
        "device must be": lambda: Index(partition_array(X), device="gpu"),
        "k is 10, but a query has only 9": lambda: index.query(X[:1], 10),
        "Q has 3 columns": lambda: index.query(np.ones((1, 3)), 1),
        "cannot be pickled": lambda: pickle.dumps(index),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_index_requires_dask_client(monkeypatch):
    monkeypatch.setattr("distributed.client._get_global_client", lambda: None)
    with pytest.raises(InputError, match="no Dask client"):
        Index(da.ones((3, 2)))

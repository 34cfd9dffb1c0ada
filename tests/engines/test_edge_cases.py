"""Searches at the limits of lists and keys."""

import tracemalloc

import cases
import numpy as np
import pytest
from cases import (
    assert_results_equal,
    build_brute_force_engine,
    build_planned_engine,
    make_table,
    select_scan,
)

from nearkin import Index


def test_kd_tree_visits_few_leaves_for_distant_query():
    """Its distances to all rows have equal leading digits, so keys must resolve the rest."""
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(30_000, 4)), rng.normal(size=(20, 4))
    X[:, 0], Q[:, 0] = 0, -9999
    assert cases.count_kd_tree_visits(X, Q) < 50
    cases.assert_exact(X, Q, 10)


@pytest.mark.parametrize("row_count", [63, 64, 65, 1023, 1024, 1025])
def test_keys_encode_every_row_index_around_power_of_two(row_count):
    X = np.random.default_rng(row_count).normal(size=(row_count, 2))
    cases.assert_exact(X, X, 3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_large_k_sample_is_projected_in_chunks(metric):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.integers(200, size=(20_000, 8), dtype=np.uint8), 64, axis=1)
    X += rng.integers(5, size=X.shape, dtype=np.uint8)
    engine = cases.build_planned_engine(X, metric, 2, cases.select_projection)
    engine.structure.plan = engine.structure.plan._replace(scanned_rows=len(X))
    engine.find_nearest(X[:65], 10, 1)
    tracemalloc.start()
    try:
        actual = engine.find_nearest(X[:20], 40, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    cases.assert_results_equal(
        actual, cases.build_brute_force_engine(X, metric, 2).find_nearest(X[:20], 40, 1)
    )


@pytest.mark.parametrize("table", ["normal", "ties"])
@pytest.mark.parametrize("column_count", [5, 20])
def test_query_is_exact_for_any_k_after_nearest_rows_are_removed(table, column_count):
    X, Q = cases.make_table(table, 3000, column_count)
    index = Index(X[:2700])
    removed_ids = np.unique(index.query(Q[:2], 280)[1])
    index.remove(removed_ids)
    index.add(X[2700:2950])
    index.add(X[2950:])
    remaining_ids = np.delete(np.arange(len(X)), removed_ids)
    brute_force = cases.build_brute_force_engine(X[remaining_ids], "euclidean", 2)
    for k in (1, 32, 33, 64, 65, 255, 256, len(remaining_ids)):
        distances, indices = brute_force.find_nearest(Q, k, 1)
        cases.assert_results_equal(index.query(Q, k), (distances, remaining_ids[indices]))


@pytest.mark.parametrize("table", ["normal", "sorted", "ties", "heavy tails"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_large_k_from_a_sampled_radius_is_exact(table, is_masked):
    X, Q = make_table(table, 9000, 12)
    Q, mask = np.vstack([Q, X[::90]]), np.arange(len(X)) % 16 != 0 if is_masked else None
    engine = build_planned_engine(X, "euclidean", 2, select_scan(256))
    expected = build_brute_force_engine(X, "euclidean", 2).find_nearest(Q, 100, 1, None, mask)
    assert_results_equal(engine.find_nearest(Q, 100, 1, None, mask), expected)
    assert engine.structure._sample_scanners

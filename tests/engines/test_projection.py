"""Searches of wide rows through a low-dimensional projection."""

import numpy as np
import pytest
from cases import (
    OPTIMIZED_METRICS,
    assert_exact,
    assert_results_equal,
    build_brute_force_engine,
    make_table,
    select_projection,
)

from nearkin import Index, InputError


def _make_low_rank_table():
    return make_table("low rank", 6100, 130)


TRANSFORMS = {
    "none": lambda rows: rows,
    "float32": lambda rows: rows.astype(np.float32),
    "bytes": lambda rows: np.clip(rows * 25 + 128, 0, 255).astype(np.uint8),
    "long integers": lambda rows: (np.clip(rows, -1e6, 1e6) * 1e3).astype(np.int64) + 2**40,
    "shifted": lambda rows: rows + 1.7e9,
    "tiny": lambda rows: rows * 1e-11,
    # Pairs much closer than float32 can resolve at their distance from the center.
    "near duplicates": lambda rows: rows[np.arange(len(rows)) // 2] + 1e-9 * rows,
}


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_projected_search_is_exact(transform, metric):
    X, Q = map(TRANSFORMS[transform], _make_low_rank_table())
    k, queries = 1 if transform == "near duplicates" else 10, np.vstack([Q, X[:6]])
    has_projection = (metric[0], transform) != ("cosine", "long integers")
    assert_exact(X, queries, k, *metric, select_projection if has_projection else None)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
def test_projected_search_is_exact_with_large_k_and_outliers(metric):
    X, Q = _make_low_rank_table()
    X[[1, 7]] *= 1e6

    def select_plan(engine):  # A sample that has an outlier gives no projection.
        return select_projection(Index(X[8:], *metric).engine)

    assert_exact(X, np.vstack([Q, X[:8]]), 120, *metric, select_plan)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS[:2])
def test_projected_search_is_exact_beyond_float32_range(metric):
    X, Q = _make_low_rank_table()
    Q[0, 3], Q[1] = 1e39, 1e150
    assert_exact(X, Q, 5, *metric, select_projection)
    X[1, 3] = 1e39
    engine = Index(X, *metric).engine
    engine.plan_search(None, 10**6, 5, 1)
    assert not engine.structure.projection
    assert_results_equal(
        engine.find_nearest(Q, 5, 1), build_brute_force_engine(X, *metric).find_nearest(Q, 5, 1)
    )


def test_out_of_distribution_queries_fall_back_to_all_columns():
    X, Q = _make_low_rank_table()
    engine = Index(X).engine
    engine.plan_search(Q, 10**5, 5, 1)
    engine.find_nearest(Q[:14], 5, 1)
    assert engine.structure.projection
    noisy = X[:300] + 5 * np.random.default_rng(0).normal(size=(300, 130))
    expected = build_brute_force_engine(X, "euclidean", 2).find_nearest(noisy, 5, 1)
    assert_results_equal(engine.find_nearest(noisy, 5, 1), expected)
    assert not engine.structure.projection


@pytest.mark.parametrize("row", [0, 1, 6099])
def test_nan_error_names_row_and_column(row):
    X = _make_low_rank_table()[0]
    X[row, 4] = np.nan
    with pytest.raises(InputError, match=f"NaN at row {row}, column 4"):
        Index(X)

import naive
import numpy as np
import pytest
from cases import (
    METRICS,
    OPTIMIZED_METRICS,
    TABLES,
    assert_exact,
    assert_results_equal,
    build_brute_force_engine,
    build_engines,
    build_planned_engine,
    make_table,
    select_scan,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.engines import engine
from nearkin.engines.quantized_search import Scanner

hypothesis_settings = settings(derandomize=True, deadline=None, database=None, max_examples=250)


@hypothesis_settings
@given(
    table=st.sampled_from(list(TABLES)),
    metric=st.sampled_from(METRICS + OPTIMIZED_METRICS),
    row_count=st.integers(1, 60) | st.integers(60, 2500),
    column_count=st.integers(1, 20) | st.integers(1, 140),
    k=st.integers(1, 12) | st.integers(1, 700),
    dtype=st.sampled_from([np.float64, np.float32]),
    seed=st.integers(0, 2**32),
)
def test_engines_are_exact_on_random_tables(table, metric, row_count, column_count, k, dtype, seed):
    X, Q = make_table(table, row_count, column_count, seed)
    assert_exact(X.astype(dtype), Q, min(k, row_count), *metric)


@pytest.mark.parametrize("metric", METRICS[:6])
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("column_count", [2, 21])
def test_engines_are_exact_on_multi_leaf_tables(table, metric, column_count):
    X, Q = make_table(table, 7077, column_count)
    assert_exact(X, Q, 10, *metric)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
@pytest.mark.parametrize("table", ["normal", "corners", "diagonal", "mostly zeros"])
def test_engines_are_exact_on_wide_tables(table, metric):
    assert_exact(*make_table(table, 1300, 333), 5, *metric)


@pytest.mark.parametrize("table", ["corners", "ties"])
def test_hamming_counts_exceed_uint8_range(table):
    X, Q = make_table(table, 300, 2100)
    assert_exact(X, np.vstack([Q, X.max() - X[:3]]), 300, "hamming")


@pytest.mark.parametrize("metric", [*OPTIMIZED_METRICS, ("hamming", 2)])
@pytest.mark.parametrize("table", ["normal", "ties", "clusters", "sorted", "outliers"])
@pytest.mark.parametrize("k", [33, 65, 255, 256, 700])
def test_engines_are_exact_for_large_k(table, metric, k):
    assert_exact(*make_table(table, 6000, 9), k, *metric)


def test_scan_restarts_when_estimated_radius_holds_too_few_rows(monkeypatch):
    X, Q = make_table("normal", 40_000, 9)[0], make_table("normal", 500, 9, seed=1)[0]
    recorded_radii, run_scan = [], Scanner.run_scan

    def record_scan(self, queries, collector, *budget):
        recorded_radii.append(collector.search_radius.copy())
        return run_scan(self, queries, collector, *budget)

    monkeypatch.setattr(Scanner, "run_scan", record_scan)
    assert_results_equal(
        build_planned_engine(X, "euclidean", 2, select_scan()).find_nearest(Q, 100, 1),
        build_brute_force_engine(X, "euclidean", 2).find_nearest(Q, 100, 1),
    )
    assert any(np.isnan(radii).any() and np.isinf(radii).any() for radii in recorded_radii)


@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric[0] != "inner_product"])
def test_distances_match_scipy(metric):
    X, Q = make_table("ties", 200, 11)
    name, options = {"manhattan": "cityblock"}.get(metric[0], metric[0]), {}
    if name == "minkowski":
        options["p"] = metric[1]
    distances, ids = Index(X + 1, *metric).query(Q + 1, len(X))
    expected = np.take_along_axis(cdist(Q + 1, X + 1, name, **options), ids, axis=1)
    np.testing.assert_allclose(distances, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("metric", [*OPTIMIZED_METRICS, ("chebyshev", 2), ("hamming", 2)])
@pytest.mark.parametrize("level_count", [3, 6])
def test_tied_rows_are_ordered_by_id(metric, level_count):
    X = np.random.default_rng(0).integers(level_count, size=(1500, 5))
    index = Index(X, *metric)
    for k in (7, 60):
        assert_results_equal(index.query(X[:50], k), naive.find_nearest(X, X[:50], k, *metric))
    assert_results_equal(index.query(None, 9), naive.find_nearest(X, None, 9, *metric))
    radius = np.median(index.query(X[:50], 30)[0])
    expected = naive.find_in_radius(X, None, radius, *metric)
    assert_results_equal(index.query_radius(None, radius), zip(*expected, strict=True))


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
def test_query_is_bit_identical_for_any_batch_and_threads(metric, monkeypatch):
    X, _ = make_table("heavy tails", 12_000, 19)
    Q = make_table("normal", 900, 19)[0]
    expected = Index(X, *metric, threads=1).query(Q, 8)
    monkeypatch.setattr(engine, "QUERY_CHUNK_SIZE", 400)
    index = Index(X, *metric, threads=5)
    assert_results_equal(index.query(Q, 8), expected)
    for batch_size in (1, 7):
        results = [
            index.query(Q[start : start + batch_size], 8) for start in range(0, len(Q), batch_size)
        ]
        assert_results_equal([np.vstack(arrays) for arrays in zip(*results, strict=True)], expected)


def test_query_radius_is_exact_when_matches_exceed_capacity(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_MATCHES", 100)
    X, Q = make_table("normal", 700, 3)
    expected = naive.find_in_radius(X, Q, 2.0)
    assert_results_equal(Index(X).query_radius(Q, 2.0), zip(*expected, strict=True))


@pytest.mark.parametrize("metric", [*OPTIMIZED_METRICS, ("minkowski", 3)])
@pytest.mark.parametrize("exponent", [-1000, -530, -500, 500, 520, 1000])
def test_query_is_exact_when_powers_overflow_or_underflow(metric, exponent):
    X, Q = make_table("normal", 1500, 9)
    distances, ids = Index(X, *metric).query(Q[:14], 5)
    scaled, scaled_ids = Index(np.ldexp(X, exponent), *metric).query(np.ldexp(Q[:14], exponent), 5)
    np.testing.assert_array_equal(scaled_ids, ids)
    distance_exponent = 0 if metric[0] == "cosine" else exponent
    np.testing.assert_allclose(np.ldexp(scaled, -distance_exponent), distances, rtol=1e-12)


@pytest.mark.parametrize("metric", [*METRICS, ("minkowski", 1e-300), ("minkowski", 1e300)])
@pytest.mark.parametrize("column_count", [1, 3, 17])
def test_engines_are_exact_at_float64_extremes(metric, column_count):
    rng = np.random.default_rng(column_count)
    magnitudes = [0, 5e-324, 1e-310, 1e-160, 1, 1e154, 1e300, np.finfo(float).max]
    X = rng.choice(magnitudes, (900, 1)) * rng.uniform(-1, 1, (900, column_count))
    expected = build_brute_force_engine(X, *metric).find_nearest(X[:80], 6, 1)
    assert not np.isnan(expected[0]).any()
    for candidate_engine in build_engines(X, *metric):
        assert_results_equal(candidate_engine.find_nearest(X[:80], 6, 1), expected)


def test_large_minkowski_exponent_does_not_overflow():
    distances, _ = Index([[1e4, 1e4]], "minkowski", 400).query([[0, 0]], 1)
    assert distances[0, 0] == pytest.approx(1e4 * 2 ** (1 / 400))


def test_zero_row_is_at_cosine_distance_one():
    distances, ids = Index([[0, 0], [-1, 0], [2, 0]], "cosine").query([[1, 0], [0, 0]], 3)
    assert distances.tolist() == [[0, 1, 2], [1, 1, 1]]
    assert ids.tolist() == [[2, 0, 1], [0, 1, 2]]

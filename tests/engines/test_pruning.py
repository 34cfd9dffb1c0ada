"""The lower bounds prune most rows. Tests count pairs; timings belong in the benchmarks."""

import numpy as np
import pytest
from cases import (
    OPTIMIZED_METRICS,
    build_planned_engine,
    count_kd_tree_visits,
    make_table,
    select_projection,
    select_scan,
)

from nearkin import Index
from nearkin.engines import quantized_search
from nearkin.engines.partition_trial import measure_partition_dimension


@pytest.fixture
def count_exact_distances(monkeypatch):
    """Return a function that counts the exact distances per query of a scan for 10 neighbors."""
    counts, scan = [], quantized_search.scan_quantized

    def record_scan(layout, queries, work, *arguments):
        credit = scan(layout, queries, work, *arguments)
        counts.append(work.counters["exact"][0])
        return credit

    def count_distances(X, Q, metric=("euclidean", 2), select_plan=None):
        counts.clear()
        build_planned_engine(X, *metric, select_plan or select_scan(1024)).find_nearest(Q, 10, 1)
        return sum(counts) / len(Q)

    monkeypatch.setattr(quantized_search, "scan_quantized", record_scan)
    return count_distances


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
@pytest.mark.parametrize(
    "table", ["normal", "shifted", "unequal spreads", "outliers", "duplicates", "clusters", "ties"]
)
def test_scan_prunes_most_rows(table, metric, count_exact_distances):
    X, Q = make_table(table, 40_000, 24)
    if metric[0] == "cosine" and table in ("shifted", "unequal spreads"):
        X, Q = X - X.mean(axis=0), Q - X.mean(axis=0)  # Otherwise all angles are below rounding.
    Q = Q[:17][np.abs(Q[:17] - np.median(X, axis=0)).max(axis=1) < 1e8]  # Else all rows are tied.
    assert count_exact_distances(X, Q, metric) < 0.02 * len(X)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS[:2])
def test_scan_prunes_most_rows_for_distant_queries(metric, count_exact_distances):
    X, Q = make_table("normal", 40_000, 24)
    distant_queries = Q[:14] + 1000 * np.eye(24)[:14]
    assert count_exact_distances(X, distant_queries, metric, select_scan(None, 16)) < 0.02 * len(X)


def test_duplicate_rows_are_stored_once():
    assert len(Index(make_table("duplicates", 20_000, 5)[0]).engine.data) == 40


@pytest.mark.parametrize(
    ("table", "column_count", "metric"),
    [
        ("normal", 24, "chebyshev"),
        ("ties", 40, "hamming"),
        ("corners", 200, "hamming"),
        ("normal", 24, "inner_product"),
        ("shifted", 24, "inner_product"),
        ("low rank", 160, "euclidean"),
        ("low rank", 160, "manhattan"),
    ],
)
def test_other_metrics_and_projections_prune_most_rows(
    table, column_count, metric, count_exact_distances
):
    X, Q = make_table(table, 20_000, column_count)
    select_plan = select_projection if table == "low rank" else select_scan()
    assert count_exact_distances(X, Q[:14], (metric, 2), select_plan) < 0.02 * len(X)


@pytest.mark.parametrize(
    "table", ["normal", "shifted", "unequal spreads", "heavy tails", "outliers", "sorted"]
)
def test_kd_tree_visits_few_leaves_in_two_dimensions(table):
    X, Q = make_table(table, 40_000, 2)
    assert count_kd_tree_visits(X, Q[:14]) < 8


def test_scan_prunes_rows_of_very_different_norms(count_exact_distances):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_100, 100)) * rng.lognormal(size=(30_100, 1))
    assert count_exact_distances(X[100:], X[:100], select_plan=select_scan()) < 500


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
@pytest.mark.parametrize("degrees_of_freedom", [2, 100])
def test_int16_scan_refines_about_k_wide_rows(degrees_of_freedom, metric, count_exact_distances):
    X = np.random.default_rng(0).standard_t(degrees_of_freedom, size=(1020, 2000))
    assert count_exact_distances(X[20:], X[:20], metric, select_scan(None, 16)) < 30


def test_scan_prunes_when_queries_differ_in_constant_column(count_exact_distances):
    X, Q = make_table("normal", 5000, 40)
    X[:, 3], Q[:, 3] = 0, 1e4
    assert count_exact_distances(X, Q[:14], select_plan=select_scan()) < 50


@pytest.mark.parametrize("shift", [0, 1])
def test_byte_scan_prunes_wide_rows_with_heavy_tails(shift, count_exact_distances):
    X = np.random.default_rng(0).lognormal(sigma=1.3, size=(2020, 1000))
    assert count_exact_distances(X[20:], X[:20] + shift, select_plan=select_scan()) < 60


def test_partition_trial_finds_low_dimension_of_indicator_columns():
    rng = np.random.default_rng(0)
    columns = [np.eye(12)[np.minimum(rng.geometric(0.5, 20_000) - 1, 11)] for _ in range(4)]
    X = np.hstack([*columns, 0.3 * rng.normal(size=(20_000, 12))])
    X /= X.std(axis=0)
    engine = Index(X).engine
    dimension = measure_partition_dimension(engine.model, engine.data, X)
    noise = rng.normal(size=X.shape)
    assert dimension < measure_partition_dimension(engine.model, noise, noise) / 2

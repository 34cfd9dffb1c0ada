"""Adversarial tables for the lower bounds, and the assertion that every engine is exact on them."""

import naive
import numpy as np

from nearkin import Index
from nearkin.engines.brute_force import BruteForceEngine
from nearkin.engines.dense import as_kernel_matrix
from nearkin.engines.duplicate_groups import find_duplicates
from nearkin.engines.engine import create_top_k_collector
from nearkin.engines.kd_tree_search import _WORKSPACE
from nearkin.engines.planned_engine import PlannedEngine
from nearkin.engines.projection import fit_projection
from nearkin.kernels import kd_tree
from nearkin.kernels.rows import as_rows
from nearkin.search.metric_registry import parse_metric

METRICS = [
    ("euclidean", 2),
    ("manhattan", 1),
    ("cosine", 2),
    ("chebyshev", 2),
    ("hamming", 2),
    ("inner_product", 2),
    ("minkowski", 0.5),
    ("minkowski", 1.5),
    ("minkowski", 3),
]
OPTIMIZED_METRICS = METRICS[:3]
# One metric for each quantized score.
QUANTIZED_METRICS = [*METRICS[:2], *METRICS[3:6]]


def _make_outliers(rng, shape):
    table = rng.normal(size=shape)
    indices = rng.integers(table.size, size=1 + len(table) // 100)
    table.flat[indices] = rng.choice([-1, 1], len(indices)) * 10.0 ** rng.uniform(
        1, 30, len(indices)
    )
    return table


def _make_clusters(rng, shape, cluster_count, std):
    centers = rng.normal(size=(cluster_count, shape[1]))
    return centers[rng.integers(cluster_count, size=shape[0])] + std * rng.normal(size=shape)


def _make_low_rank(rng, shape):
    """Each run of columns is one of five factors, with either sign, plus noise."""
    factors = rng.normal(size=(shape[0], 5)).take(np.arange(shape[1]) * 5 // shape[1], axis=1)
    return factors * rng.choice([-1, 1], shape[1]) + 0.02 * rng.normal(size=shape)


TABLES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "shifted": lambda rng, shape: 1.7e9 + rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-40 * rng.normal(size=shape),
    "unequal spreads": lambda rng, shape: rng.normal(size=shape) * np.logspace(-6, 6, shape[1]),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(size=shape),
    "outliers": _make_outliers,
    "ties": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    # Every code at its extreme: the largest sums that the scan can compute.
    "corners": lambda rng, shape: rng.choice([0.0, 255.0], size=shape),
    "diagonal": lambda rng, shape: rng.uniform(-1, 1, (shape[0], 1)) * np.ones(shape),
    "mostly zeros": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.1),
    "duplicates": lambda rng, shape: _make_clusters(rng, shape, 40, 0),
    "clusters": lambda rng, shape: _make_clusters(rng, shape, 12, 1e-4),
    "low rank": _make_low_rank,
    "signed zeros": lambda rng, shape: rng.choice([-0.0, 0.0, 1.0], size=shape),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
}


def make_table(table, row_count, column_count, seed=0):
    """Return rows and queries: 14 new samples, 3 copies of rows, and 5 shifted samples."""
    rng = np.random.default_rng(seed)
    samples = TABLES[table](rng, (row_count + 14, column_count))
    X, queries = samples[:row_count], samples[row_count:]
    copies = X[rng.integers(row_count, size=3)]
    shifts = np.array([[0.5], [-3], [40], [1e4], [-1e12]]) * X.std(axis=0)
    return X, np.vstack([queries, copies, queries[:5] + shifts])


def build_brute_force_engine(X, metric, p):
    """Return the engine that prunes nothing."""
    return BruteForceEngine(as_kernel_matrix(X, 1), None, parse_metric(metric, p), 1)


def build_planned_engine(X, metric, p, select_plan):
    """Return an engine that searches only with the plan that `select_plan(cost model)` returns."""
    rows = as_kernel_matrix(X, 1)
    engine = PlannedEngine(rows, find_duplicates(as_rows(rows).data), parse_metric(metric, p), 1)
    engine.model.plan_fallback = lambda *_: None
    engine.plan_search = lambda *_: None
    engine.apply_plan(*select_plan(engine))
    return engine


def select_scan(leaf_size=None, code_bits=8):
    def select_plan(engine):
        model = engine.model
        return [
            model.plan_scan(10, model.assume_profile(), leaf_size or model.row_count, code_bits)
        ]

    return select_plan


def select_kd_tree(engine):
    return [engine.model.plan_kd_tree(10, engine.model.assume_profile())]


def select_projection(engine):
    model, projection = engine.model, fit_projection(engine.data, engine.model, 10**6)
    return model.plan_scan(
        10, model.assume_profile(), 1024, 8, projection.matrix.shape[1]
    ), projection


def count_kd_tree_visits(X, Q):
    """Return the mean number of leaves that a query for 10 neighbors visits."""
    engine = build_planned_engine(X, "euclidean", 2, select_kd_tree)
    search, collector = engine.structure, create_top_k_collector(len(Q), 10, engine.groups)
    queries = as_rows(as_kernel_matrix(Q, 1))
    credit = kd_tree.search_kd_tree(search._tree, queries, *_WORKSPACE.buffers, collector, 0.0, 1e9)
    return (1e9 - credit) / len(Q)


def build_engines(X, metric, p):
    """Return the engine of `Index`, and one for each search structure that supports these rows."""
    engine = Index(X, metric, p).engine
    selectors = [select_scan(), select_scan(200)]
    if engine.model.has_int16_codes:
        selectors += [select_scan(None, 16), select_scan(200, 16)]
    is_norm = metric not in ("hamming", "inner_product")
    if is_norm and len(engine.data) > 32 and X.shape[1] <= kd_tree.MAX_COLUMNS:
        selectors.append(select_kd_tree)
    return [engine, *(build_planned_engine(X, metric, p, select) for select in selectors)]


def assert_exact(X, Q, k, metric="euclidean", p=2, select_plan=None):
    """Compare top-k and radius searches with `naive` and with the brute-force engine."""
    brute_force = build_brute_force_engine(X, metric, p)
    distances, ids = brute_force.find_nearest(Q, k, 1)

    # `naive` sums in another order, which may swap rows that are tied except for rounding.
    matrix = naive.compute_distances(X, Q, metric, p)
    tolerances = {"rtol": 1e-12, "atol": 1e-14 if metric == "cosine" else 0}
    if metric == "inner_product":  # Its terms cancel.
        tolerances["atol"] = 1e-13 * (np.abs(Q) @ np.abs(X.T.astype(float))).max()
    np.testing.assert_allclose(distances, np.sort(matrix, axis=1)[:, :k], **tolerances)
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, ids, axis=1), **tolerances)

    radii = distances[:, -1]
    expected_in_radius = brute_force.find_in_radius(Q, radii, 1)
    engines = (
        [build_planned_engine(X, metric, p, select_plan)]
        if select_plan
        else build_engines(X, metric, p)
    )
    for engine in engines:
        assert_results_equal(engine.find_nearest(Q, k, None), (distances, ids))
        assert_results_equal(engine.find_in_radius(Q, radii, None), expected_in_radius)


def assert_results_equal(actual, expected):
    """Assert that two (distances, ids) results are bit-identical."""
    for actual_lists, expected_lists in zip(actual, expected, strict=True):
        assert len(actual_lists) == len(expected_lists)
        assert [len(row) for row in actual_lists] == [len(row) for row in expected_lists]
        np.testing.assert_array_equal(
            np.concatenate(actual_lists), np.concatenate(expected_lists), strict=True
        )

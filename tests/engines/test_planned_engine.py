"""The planner builds what the queries pay for, and replaces a structure that prunes too little."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import assert_results_equal, build_brute_force_engine, make_table

from nearkin import Index


def _find_expected(X, Q, k):
    return build_brute_force_engine(X, "euclidean", 2).find_nearest(Q, k, 1)


def test_one_query_builds_nothing_and_repeated_queries_do():
    X, Q = make_table("normal", 20_000, 40)
    index = Index(X)
    index.query(Q[:1], 5)
    assert index.engine.structure is None
    for query in Q[:4]:
        index.query(query[None], 5)
    assert "byte codes" in index.method


@pytest.mark.parametrize(
    ("table", "shape", "expected_text"),
    [
        ("normal", (20, 50), "every row"),
        ("normal", (20_000, 3), "small boxes"),
        ("normal", (20_000, 16), "of byte codes"),
        ("normal", (7000, 160), "of byte codes"),
        ("normal", (2000, 4000), "two-byte codes"),
        ("heavy tails", (3000, 500), "two-byte codes"),
        ("low rank", (20_000, 160), "sums of the columns"),
    ],
)
def test_method_describes_plan_for_many_queries(table, shape, expected_text):
    assert expected_text in Index(make_table(table, *shape)[0]).method


def test_wide_table_with_dominant_column_is_partitioned():
    X = make_table("normal", 20_000, 20)[0]
    X[:, 7] *= 1e5
    engine = Index(X).engine
    engine.plan_search(X, len(X), 10, 1)
    assert engine.structure.plan.leaf_size <= 1024


def test_kd_tree_is_abandoned_for_queries_that_visit_many_leaves():
    """Repeated measurements: each row has close neighbors, but a new subject has none."""
    rng = np.random.default_rng(0)
    X, Q = np.repeat(rng.normal(size=(1000, 30)), 16, axis=0), rng.normal(size=(300, 30))
    X[:, -1] += 0.01 * rng.normal(size=len(X))
    engine = Index(X).engine
    engine.plan_search(Q, len(Q), 10, 1)
    engine.apply_plan(
        engine.model.plan_kd_tree(10, engine.model.assume_profile()._replace(intrinsic_dimension=2))
    )
    assert_results_equal(engine.find_nearest(Q, 10, 2), _find_expected(X, Q, 10))
    assert engine.structure.plan.method == "scan"


@pytest.mark.parametrize("by_radius", [False, True])
def test_byte_codes_are_abandoned_for_distant_queries_after_updates(by_radius):
    """The first segment has filled the shared collector when the second one's scan fails."""
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(40_000, 40)), rng.normal(size=(200, 40))
    X[:, 0] *= 1e-6
    index = Index(X[:38_000])
    index.add(X[38_000:])
    index.query(X[:2000], 10)
    assert "of byte codes" in index.method
    Q[:, 0] = 3000
    expected = _find_expected(X, Q, 10)
    if by_radius:
        assert_results_equal(index.query_radius(Q, expected[0][:, -1]), expected)
    else:
        assert_results_equal(index.query(Q, 10), expected)
    assert "two-byte codes" in index.method


def test_concurrent_queries_are_exact_while_the_plan_changes():
    X, Q = make_table("heavy tails", 8000, 60)
    queries, index = np.vstack([Q, X[:400]]), Index(X)
    expected = _find_expected(X, queries, 7)
    sizes = [1, 2, 400, 5, 60, 1, 300, 20] * 3
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda size: index.query(queries[:size], 7), sizes))
    for size, result in zip(sizes, results, strict=True):
        assert_results_equal(result, [array[:size] for array in expected])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("k", [5, 200])
def test_separated_clusters_become_leaves(metric, k):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6300, 80)) + 4 * rng.normal(size=(37, 80))[rng.integers(37, size=6300)]
    X, Q = rows[:6000], np.vstack([rows[6000:], rng.normal(size=(5, 80))])
    engine = Index(X, metric).engine
    engine.plan_search(Q, 10**5, 5, 1)
    assert engine.structure.plan.cluster_count == 37
    expected = build_brute_force_engine(X, metric, 2).find_nearest(Q, k, 1)
    assert_results_equal(engine.find_nearest(Q, k, 2), expected)


def test_repeated_queries_are_searched_once():
    X, Q = make_table("normal", 500, 10)
    queries, engine = Q[np.arange(400) % 3], Index(X).engine
    expected = [array[np.arange(400) % 3] for array in _find_expected(X, Q, 4)]
    assert_results_equal(engine.find_nearest(queries, 4, 1), expected)
    assert engine._query_count == 3

"""Earlier and concurrent searches do not break the planned engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import assert_results_equal, build_brute_force_engine, make_table

from nearkin import Index
from nearkin.engines.clustering import find_clusters


def test_empty_query_succeeds_after_radius_search_with_retries():
    X = make_table("normal", 5000, 4)[0]
    index = Index(X, threads=1)
    index.query_radius(X[:300], 100.0)  # The match buffer overflows, so queries are repeated.
    distances, ids = index.query(X[:0], 3)
    assert distances.shape == ids.shape == (0, 3)


def test_concurrent_queries_are_exact_while_plan_changes():
    X = make_table("clusters", 4000, 12)[0]
    expected = build_brute_force_engine(X, "euclidean", 2).find_nearest(X[:300], 5, 1)
    index, counts = Index(X, threads=2), np.geomspace(1, 300, 40).astype(int)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: index.query(X[:count], 5), counts))
    for count, result in zip(counts, results, strict=True):
        assert_results_equal(result, [array[:count] for array in expected])


def test_clusters_beyond_float32_range_are_not_used():
    X = ((make_table("clusters", 2000, 16)[0] * 100 + 1e7) * 1e15).astype(np.float32)
    norm = Index(X).engine.model.norm
    assert find_clusters(X.astype(float), norm) is not None
    assert find_clusters(X, norm) is None

"""Searches for one query reuse their arguments, and give the results of a batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import (
    METRICS,
    assert_results_equal,
    build_brute_force_engine,
    build_engines,
    make_table,
    select_scan,
)

from nearkin import Index


def search_one_by_one(engine, Q, k):
    results = [engine.find_nearest(query[None], k, 1) for query in Q]
    return [np.vstack(arrays) for arrays in zip(*results, strict=True)]


@pytest.mark.parametrize("table", ["normal", "duplicates", "outliers"])
@pytest.mark.parametrize("metric", METRICS[:6])
def test_one_query_matches_brute_force(table, metric):
    X, Q = make_table(table, 700, 11)
    for engine in build_engines(X, *metric):
        engine._review_count = 10**9
        for k in 5, 1, 70, 5:
            expected = build_brute_force_engine(X, *metric).find_nearest(Q, k, 1)
            assert_results_equal(search_one_by_one(engine, Q, k), expected)


def test_concurrent_one_query_searches_do_not_share_buffers():
    X = make_table("normal", 3000, 20)[0]
    index = Index(X)
    expected = index.query(X[:400], 5)
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: search_one_by_one(index.engine, X[:400], 5), range(4)):
            assert_results_equal(actual, expected)


def test_one_query_searches_fall_back_when_their_credit_is_spent():
    X = make_table("clusters", 4000, 40)[0]
    engine = Index(X).engine
    engine.apply_plan(*select_scan()(engine))
    engine._review_count = 10**9
    expected = build_brute_force_engine(X, *METRICS[0]).find_nearest(X[:300], 5, 1)
    assert_results_equal(search_one_by_one(engine, X[:300], 5), expected)
    assert engine.structure.plan.code_bits == 16

"""The symmetric self-join gives the results of an ordinary search."""

import itertools
import math

import numpy as np
import pytest
from cases import (
    METRICS,
    TABLES,
    assert_results_equal,
    build_brute_force_engine,
    build_planned_engine,
    make_table,
    select_scan,
)

from nearkin import Index
from nearkin.engines import planned_engine, self_join


def _assert_join_is_exact(X, metric, code_bits=8, k=6, threads=2):
    engine = build_planned_engine(X, *metric, select_scan(None, code_bits))
    expected = build_brute_force_engine(engine.data, *metric).find_nearest(None, k, 2)
    actual = self_join.find_nearest_in_join(engine.structure, engine.data, k, math.inf, threads)
    assert_results_equal(actual, expected)


@pytest.mark.parametrize("code_bits", [8, 16])
@pytest.mark.parametrize("table", [table for table in TABLES if table != "duplicates"])
def test_join_is_exact_on_adversarial_tables(table, code_bits):
    _assert_join_is_exact(make_table(table, 2100, 21)[0], METRICS[0], code_bits)


@pytest.mark.parametrize("table", ["heavy tails", "ties"])
@pytest.mark.parametrize("metric", [*METRICS[1:5], ("minkowski", 3)])
def test_join_is_exact_under_other_metrics(metric, table):
    _assert_join_is_exact(make_table(table, 2100, 12)[0], metric, k=63, threads=1)


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_phases_cover_each_pair_once_and_share_no_rows(thread_count):
    counts = np.zeros((3001, 3001), np.int8)
    for tasks in self_join._list_phases(len(counts), 12, thread_count):
        task_rows = [set().union(*itertools.chain(*scans)) for scans in tasks]
        assert sum(map(len, task_rows)) == len(set().union(*task_rows))
        for queries, rows in itertools.chain(*tasks):
            counts[queries.start : queries.stop, rows.start : rows.stop] += 1
            counts[rows.start : rows.stop, queries.start : queries.stop] += queries != rows
    assert (counts == 1).all()


def test_query_without_queries_uses_join(monkeypatch):
    results = []

    def record_join(*arguments):
        results.append(self_join.find_nearest_in_join(*arguments))
        return results[-1]

    monkeypatch.setattr(planned_engine, "find_nearest_in_join", record_join)
    X = make_table("normal", 6000, 100)[0]
    actual = Index(X).query(None, 2)
    assert results[0] is not None
    expected = build_brute_force_engine(X, *METRICS[0]).find_nearest(None, 2, 2, range(5500, 6000))
    assert_results_equal([array[5500:] for array in actual], expected)
    Index(X[:2000, :20]).query(None, 5)  # Here the join would cost more than it saves.
    assert len(results) == 1


def test_join_that_prunes_too_little_falls_back():
    X = make_table("clusters", 4000, 40)[0]
    engine = Index(X).engine
    engine.plan_search(None, len(X), 5, 1)
    engine.apply_plan(select_scan()(engine)[0]._replace(join_seconds=1.0))
    expected = build_brute_force_engine(X, *METRICS[0]).find_nearest(None, 5, 2)
    assert_results_equal(engine.find_nearest(None, 5, 2), expected)
    assert engine.structure.plan.code_bits == 16

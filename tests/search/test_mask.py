"""`mask=` gives the results of an index of the allowed rows."""

import numpy as np
import pytest
from cases import METRICS, assert_results_equal, build_brute_force_engine, build_engines, make_table

from nearkin import Index, InputError


def _find_expected(X, Q, k, mask, metric=METRICS[0]):
    distances, indices = build_brute_force_engine(X[mask], *metric).find_nearest(Q, k, 1)
    return distances, np.flatnonzero(mask)[indices]


def _make_mask(name, X):
    if name == "far side":
        return X[:, 0] >= np.quantile(X[:, 0], 0.7)
    return np.random.default_rng(1).random(len(X)) < name


@pytest.mark.parametrize("name", [1.0, 0.5, 0.02, "far side"])
@pytest.mark.parametrize("table", ["normal", "ties", "duplicates"])
@pytest.mark.parametrize(("column_count", "k"), [(3, 5), (20, 5), (20, 70)])
def test_every_engine_skips_masked_rows(name, table, column_count, k):
    X, Q = make_table(table, 7000, column_count)
    mask = _make_mask(name, X)
    expected = _find_expected(X, Q, k, mask)
    for engine in build_engines(X, *METRICS[0]):
        assert_results_equal(engine.find_nearest(Q, k, 1, None, mask), expected)


@pytest.mark.parametrize("metric", METRICS[:6])
@pytest.mark.parametrize("name", [0.9, 0.02, "far side"])
@pytest.mark.parametrize("query_count", [1, 300])
def test_query_with_mask_is_exact(metric, name, query_count):
    X = make_table("normal", 3000, 12)[0]
    mask, Q = _make_mask(name, X), X[:query_count] + 0.1
    expected = _find_expected(X, Q, 4, mask, metric)
    assert_results_equal(Index(X, *metric).query(Q, 4, mask=mask), expected)


@pytest.mark.parametrize("fraction", [0.999, 0.1])
def test_mask_follows_ids_after_updates_and_excludes_self(fraction):
    X = make_table("normal", 1200, 5)[0]
    index = Index(X[:1100])
    index.remove(np.arange(0, 1100, 7))
    index.add(X[1100:])
    ids, rows = index.ids, X[index.ids]
    mask = _make_mask(fraction, rows)
    matrix = np.linalg.norm(rows[:, None] - rows, axis=2)
    matrix[:, ~mask] = matrix[np.diag_indices(len(rows))] = np.inf
    order = matrix.argsort(axis=1)
    np.testing.assert_array_equal(index.query(None, 3, mask=mask)[1], ids[order[:, :3]])
    for found, row, indices in zip(
        index.query_radius(None, 1.5, mask=mask)[1], matrix, order, strict=True
    ):
        np.testing.assert_array_equal(found, ids[indices[: (row <= 1.5).sum()]])


@pytest.mark.parametrize(
    ("Q", "k", "mask", "message"),
    [
        ([[0]], 3, [True, False, True, False], "k is 3, but mask allows only 2 rows"),
        (None, 2, [True, False, True, False], "k is 2, but mask allows only 2 rows, and none"),
        ([[0]], 1, [False] * 4, "allows only 0 rows"),
        ([[0]], 1, [0, 1, 2, 3], "must hold booleans"),
        ([[0]], 1, [True] * 3, r"each of the 4 rows.*\(3,\)"),
    ],
)
def test_invalid_mask_is_rejected(Q, k, mask, message):
    with pytest.raises(InputError, match=message):
        Index([[0], [1], [2], [3]]).query(Q, k, mask=mask)


@pytest.mark.parametrize("column_count", [3, 32])
def test_masked_queries_do_not_replace_the_search_method(column_count):
    X = make_table("normal", 20_000, column_count)[0]
    index = Index(X)
    method = index.method
    index.remove([0])
    for query in X[:100]:
        index.engine.find_nearest(query[None], 10, 1, None, X[1:, 0] > 2)
    assert index.method == method

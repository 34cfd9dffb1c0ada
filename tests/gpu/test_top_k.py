"""The fused top-k kernel resolves ordinary queries, and reports the status of the others."""

import cases
import naive
import numpy as np
import pytest

from nearkin import Index
from nearkin.gpu.top_k import SELECTED, SORTED, UNRESOLVED


def select_top_k(X, Q, k, metric="euclidean"):
    engine = Index(X, metric, device="cuda").engine
    with engine.context.lock_device():
        return [tensor.cpu().numpy() for tensor in engine.select_top_k(Q, k)]


@pytest.mark.parametrize(
    ("metric", "shift"), [("euclidean", 0), ("euclidean", 1e9), ("cosine", 0), ("inner_product", 0)]
)
@pytest.mark.parametrize("k", [1, 40])
def test_select_top_k_matches_naive_reference(metric, shift, k, monkeypatch):
    monkeypatch.setattr("nearkin.gpu.scan._SATURATING_PROGRAM_COUNT", 4)  # Several tiles each.
    X, Q = np.split(np.random.default_rng(0).normal(size=(3004, 12)) + shift, [3000])
    distances, ids, status = select_top_k(X, Q, k, metric)
    expected = naive.find_nearest(X, Q, k, metric, 2)
    assert (status == SORTED).all()
    np.testing.assert_array_equal(ids, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-12)


def test_inner_product_is_resolved_despite_outlier_row():
    X, Q = np.split(np.random.default_rng(0).normal(size=(4004, 12)), [4000])
    X[7] *= 1e4
    _, ids, status = select_top_k(X, Q, 2, "inner_product")
    assert (status != UNRESOLVED).all()
    np.testing.assert_array_equal(ids, naive.find_nearest(X, Q, 2, "inner_product", 2)[1])


def test_panels_with_equal_scores_are_visited_once():
    X = np.random.default_rng(0).normal(size=(1000, 8)) + 9
    nearest_indices = np.arange(8) * 33 + [0, 0, 0, 0, 0, 0, 400, 400]
    X[nearest_indices] = np.eye(8)
    _, ids, status = select_top_k(X, np.zeros((1, 8)), 8)
    assert (sorted(ids[0]), status[0]) == (nearest_indices.tolist(), SELECTED)
    assert select_top_k(X, np.zeros((1, 8)), 7)[2][0] == UNRESOLVED


def test_query_that_passes_all_panels_falls_back_to_multi_pass(pair_counts):
    X = np.random.default_rng(0).normal(size=(4000, 3))
    Q = np.array([[0, 0, 0], [1e9, 0, 0]])
    assert select_top_k(X, Q, 2)[2].tolist() == [SORTED, UNRESOLVED]
    cases.assert_results_equal(Index(X, device="cuda").query(Q, 2), Index(X).query(Q, 2))
    assert 0 < pair_counts["gpu"] < 2 * len(X)


def test_queries_are_batched_when_scores_exceed_memory(set_free_bytes):
    X, Q = np.split(np.random.default_rng(0).normal(size=(170, 3)), [100])
    set_free_bytes(1 << 18)
    np.testing.assert_array_equal(
        select_top_k(X, Q, 1)[1], naive.find_nearest(X, Q, 1, "euclidean", 2)[1]
    )

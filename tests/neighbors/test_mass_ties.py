"""Votes in which nearly all rows are tied, and for which the search has shortcuts."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import nearkin


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("is_self_query", [False, True])
def test_sparse_rows_of_equal_norm_vote_as_dense_rows_do(metric, is_self_query):
    rng = np.random.default_rng(0)
    dense = np.zeros((330, 6000))
    dense[np.arange(330)[:, None], rng.integers(6000, size=(330, 2))] = 1
    dense[:3] *= 0.5
    dense[3:9] *= 2
    X, Q, y = dense[:300], None if is_self_query else dense[300:], rng.normal(size=300)
    model = nearkin.KNeighborsRegressor(6, metric=metric)
    expected, expected_neighbors = model.fit(X, y).predict(Q), model.kneighbors(Q)
    sparse_queries = None if Q is None else csr_array(Q)
    np.testing.assert_allclose(model.fit(csr_array(X), y).predict(sparse_queries), expected)
    np.testing.assert_array_equal(model.kneighbors(sparse_queries), expected_neighbors)


def test_repeated_queries_get_the_vote_of_a_single_one():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 7)), rng.integers(3, size=400)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    Q = np.where(np.arange(200)[:, None] % 4, 0, rng.normal(size=(200, 7)))
    model = nearkin.KNeighborsClassifier().fit(X, y)
    expected = np.vstack([model.predict_proba(query[None]) for query in Q])
    np.testing.assert_array_equal(model.predict_proba(Q), expected)
    np.testing.assert_allclose(expected[1], np.bincount(y) / len(y))
    np.testing.assert_array_equal(model.predict(Q), [model.predict(query[None])[0] for query in Q])

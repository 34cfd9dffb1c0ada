"""LocalOutlierFactor, with and without ties and duplicate rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors

from nearkin import InputError, KNeighborsTransformer, LocalOutlierFactor

_RNG = np.random.default_rng(0)
X, Q = _RNG.standard_t(3, size=(300, 4)), _RNG.standard_t(3, size=(50, 4))


def compute_tie_weights(distances, k):
    """Return each row's k-th distance, and neighbor weights in which ties share the last ranks."""
    kth = np.sort(distances, axis=1)[:, k - 1, None]
    is_nearer, is_tied = distances < kth, distances == kth
    tie_weights = (k - is_nearer.sum(1)) / is_tied.sum(1)
    return kth[:, 0], (is_nearer + is_tied * tie_weights[:, None]) / k


def compute_reference_factors(rows, queries, k, metric):
    """Return the outlier factors of `rows` and of `queries`."""
    row_distances, query_distances = cdist(rows, rows, metric), cdist(queries, rows, metric)
    kth, weights = compute_tie_weights(row_distances + 1e9 * np.eye(len(rows)), k)
    densities = 1 / (weights * np.maximum(row_distances, kth)).sum(axis=1)
    query_weights = compute_tie_weights(query_distances, k)[1]
    reachabilities = (query_weights * np.maximum(query_distances, kth)).sum(axis=1)
    return weights @ densities / densities, query_weights @ densities * reachabilities


@pytest.mark.parametrize("params", [{}, {"contamination": 0.1, "p": 1}, {"metric": "cosine"}])
def test_scores_match_scikit_learn_without_ties(params):
    actual, expected = (
        cls(novelty=True, **params).fit(X)
        for cls in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    assert_allclose(actual.negative_outlier_factor_, expected.negative_outlier_factor_, 1e-6)
    assert_allclose(actual.decision_function(Q), expected.decision_function(Q), atol=1e-6)
    assert_array_equal(actual.predict(Q), expected.predict(Q))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "hamming", "sqeuclidean"])
def test_scores_match_reference_with_ties(metric):
    rows, queries = (np.random.default_rng(n).integers(5, size=(n, 4)) for n in (400, 30))
    model = LocalOutlierFactor(6, metric=metric, novelty=True).fit(rows)
    row_factors, query_factors = compute_reference_factors(rows, queries, 6, metric)
    assert_allclose(-model.negative_outlier_factor_, row_factors)
    assert_allclose(-model.score_samples(queries), query_factors)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("duplicate_count", [12, 700])
def test_duplicates_do_not_outscore_outlier(duplicate_count, metric):
    rows = np.r_[[5.0] * duplicate_count, np.linspace(5.01, 5.2, 20), 40][:, None]
    model = LocalOutlierFactor(4, metric=metric)
    model.fit(rows if metric == "euclidean" else cdist(rows, rows))
    factors = -model.negative_outlier_factor_
    assert factors[-1] > 50 * factors[:-1].max()
    assert_allclose(factors[:duplicate_count], 1)


def test_row_distinct_from_all_duplicates_is_outlier():
    assert LocalOutlierFactor().fit_predict([[0]] * 200 + [[1]]).tolist() == [1] * 200 + [-1]
    model = LocalOutlierFactor(novelty=True).fit([[0]] * 50)
    assert model.predict([[0], [1]]).tolist() == [1, -1]


def test_graph_of_only_duplicates_gives_finite_scores():
    graph = KNeighborsTransformer().fit_transform(np.vstack([X, X[[0] * 30]]))
    model = LocalOutlierFactor(5, metric="precomputed").fit(graph)
    assert model.negative_outlier_factor_.min() > -100


def test_scores_are_invariant_to_scale():
    scaled, unscaled = (LocalOutlierFactor().fit(rows) for rows in (X * 1e-14, X))
    assert_allclose(scaled.negative_outlier_factor_, unscaled.negative_outlier_factor_)


@pytest.mark.parametrize(
    "params",
    [{"contamination": 0.7}, {"contamination": "x"}, {"novelty": "x"}, {"n_neighbors": None}],
)
def test_fit_error_names_invalid_parameter(params):
    with pytest.raises(InputError, match=next(iter(params))):
        LocalOutlierFactor(**params).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "jaccard", "canberra"])
def test_fit_gives_finite_factors_with_more_than_k_duplicates(metric):
    X = np.random.default_rng(0).integers(2, size=(200, 3))
    factors = LocalOutlierFactor(5, metric=metric).fit(X).negative_outlier_factor_
    assert np.isfinite(factors).all()

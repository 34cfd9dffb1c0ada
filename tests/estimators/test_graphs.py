"""Graphs of neighbors, and the tools of other libraries that take them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import InputError, KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

X = np.random.default_rng(0).normal(size=(120, 3))
FUNCTIONS = [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.8)]


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("name", "k_or_radius"), FUNCTIONS)
def test_graph_function_matches_scikit_learn_on_rows_and_estimators(
    name, k_or_radius, mode, include_self
):
    params = {"mode": mode, "include_self": include_self, "p": 1}
    expected = getattr(neighbors, name)(X, k_or_radius, **params)
    models = [library.NearestNeighbors(p=1).fit(X) for library in (nearkin, neighbors)]
    for source in (X, pd.DataFrame(X, columns=list("abc")), *models):
        graph = getattr(nearkin, name)(source, k_or_radius, **params)
        assert graph.nnz == expected.nnz
        assert_allclose(graph.toarray(), expected.toarray())


def test_kneighbors_graph_rejects_estimator_with_other_metric():
    with pytest.raises(InputError, match="p is 2, but the estimator's is 1"):
        nearkin.kneighbors_graph(NearestNeighbors(p=1).fit(X), 3)


@pytest.mark.parametrize("queries", [None, X.round()])
def test_radius_graph_matches_radius_neighbors_with_duplicates(queries):
    model = NearestNeighbors().fit(X.round()).forget([0, 7])
    graph = model.radius_neighbors_graph(queries, mode="distance")
    distances, ids = model.radius_neighbors(queries, sort_results=True)
    assert_array_equal(graph.indices, np.concatenate(ids))
    assert_array_equal(graph.data, np.concatenate(distances))


def test_unsorted_radius_neighbors_are_in_row_order():
    rows = np.vstack([X, X[:40]])
    actual, expected = (
        cls(algorithm="brute").fit(rows).radius_neighbors(X + 0.1)
        for cls in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    for actual_lists, expected_lists in zip(actual, expected, strict=True):
        assert_allclose(np.concatenate(actual_lists), np.concatenate(expected_lists))


def test_duplicate_entries_of_precomputed_graph_are_summed():
    graph = csr_array(([1.0, 1, 3, 0, 1, 1], [1, 1, 2, 0, 0, 1], [0, 4, 5, 6]), (3, 3))
    distances, ids = NearestNeighbors(metric="precomputed").fit(graph).kneighbors(graph[:1], 3)
    assert (distances.tolist(), ids.tolist()) == ([[0, 2, 3]], [[0, 1, 2]])
    assert graph.nnz == 6


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize(
    "consumer",
    [
        TSNE(perplexity=3, max_iter=250, metric="precomputed", init="random", random_state=0),
        Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
        DBSCAN(0.6, metric="precomputed"),
    ],
    ids=lambda consumer: type(consumer).__name__,
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_transformer_output_matches_scikit_learn_in_pipeline(consumer, interface):
    method = "fit_predict" if isinstance(consumer, DBSCAN) else "fit_transform"
    with sklearn.config_context(sparse_interface=interface):
        actual, expected = (
            getattr(make_pipeline(cls(n_neighbors=11), sklearn.clone(consumer)), method)(X[:60])
            for cls in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
        )
    assert_allclose(actual, expected, atol=1e-6)


def test_dbscan_on_radius_graph_matches_dbscan_on_rows():
    graph = RadiusNeighborsTransformer(radius=0.6).fit_transform(X)
    labels = DBSCAN(0.6, metric="precomputed").fit_predict(graph)
    assert labels.max() > 0
    assert_array_equal(labels, DBSCAN(0.6).fit_predict(X))


@pytest.mark.parametrize(
    ("sampler", "names"),
    [
        (SMOTE, ["k_neighbors"]),
        (BorderlineSMOTE, ["k_neighbors", "m_neighbors"]),
        (ADASYN, ["n_neighbors"]),
    ],
)
def test_imbalanced_learn_oversampler_matches_scikit_learn(sampler, names):
    actual, expected = (
        sampler(random_state=0, **{name: cls(n_neighbors=6) for name in names}).fit_resample(
            X, X[:, 0] > 0.8
        )[0]
        for cls in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    assert len(actual) > len(X)
    assert_array_equal(actual, expected)

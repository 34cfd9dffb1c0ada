"""The estimators behave as scikit-learn's do, and as its tools expect."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

CLASSES = [KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors]
_RNG = np.random.default_rng(0)
X, Q = _RNG.normal(size=(300, 5)), _RNG.normal(size=(80, 5))
Y = np.column_stack([(X[:, 0] + _RNG.normal(size=300)).round(), X[:, 1] > 0]).astype(int)
y = Y[:, 0]


@estimator_checks.parametrize_with_checks([cls() for cls in CLASSES])
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", CLASSES)
def test_estimator_checks_column_names(cls):
    estimator_checks.check_dataframe_column_names_consistency(cls.__name__, cls())


@pytest.mark.parametrize("cls", CLASSES)
def test_estimator_has_scikit_learn_public_api(cls):
    actual, expected = cls().fit(X, y), getattr(neighbors, cls.__name__)().fit(X, y)
    assert expected.get_params().items() <= actual.get_params().items()
    # scikit-learn's k-NN predictors have a `radius` of None, which nothing reads.
    for name in {name for name in dir(expected) if name[0] != "_"} - {"radius"}:
        member = getattr(expected, name)
        if inspect.ismethod(member):
            names = list(inspect.signature(member).parameters)
            assert list(inspect.signature(getattr(actual, name)).parameters)[: len(names)] == names
        elif not callable(member):
            assert_array_equal(getattr(actual, name), member)


@pytest.mark.parametrize("queries", [Q, None], ids=["new", "self-query"])
@pytest.mark.parametrize("targets", [y, Y, Y.astype(str)], ids=["one", "two", "text"])
@pytest.mark.parametrize("weights", ["uniform", None, "distance", lambda d: np.exp(-d)])
@pytest.mark.parametrize("params", [{}, {"p": 1, "n_neighbors": 4}, {"metric": "cosine"}])
def test_predict_matches_scikit_learn_without_ties(params, weights, targets, queries):
    actual = KNeighborsClassifier(weights=weights, **params).fit(X, targets)
    expected = neighbors.KNeighborsClassifier(weights=weights, **params).fit(X, targets)
    assert_array_equal(actual.predict(queries), expected.predict(queries), strict=True)
    results = [model.predict_proba(queries) for model in (actual, expected)]
    assert_allclose(*(np.hstack(list(result)) for result in results), atol=1e-9)
    means = [
        cls(weights=weights, **params).fit(X, targets.astype(float)).predict(queries)
        for cls in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    ]
    assert_allclose(*means, atol=1e-9, strict=True)


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "self-query"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graph_matches_scikit_learn(method, mode, queries, interface):
    with sklearn.config_context(sparse_interface=interface):
        actual, expected = (
            getattr(cls().fit(X), method)(queries, mode=mode)
            for cls in (NearestNeighbors, neighbors.NearestNeighbors)
        )
    assert type(actual) is type(expected)
    assert_allclose(actual.toarray(), expected.toarray())


def test_grid_search_over_pipeline_matches_scikit_learn():
    grid = {"kneighborsregressor__n_neighbors": [1, 9], "kneighborsregressor__p": [1, 3]}
    actual, expected = (
        GridSearchCV(make_pipeline(StandardScaler(), cls()), grid, cv=3).fit(X, y).cv_results_
        for cls in (KNeighborsRegressor, neighbors.KNeighborsRegressor)
    )
    assert_allclose(actual["mean_test_score"], expected["mean_test_score"])


def test_grid_search_slices_precomputed_matrix_on_both_axes():
    actual, expected = (
        GridSearchCV(KNeighborsClassifier(metric=metric), {"n_neighbors": [1, 9]}, cv=3)
        .fit(rows, Y[:, 1])
        .cv_results_
        for metric, rows in [("precomputed", cdist(X, X)), ("euclidean", X)]
    )
    assert_array_equal(actual["mean_test_score"], expected["mean_test_score"])


def test_cross_val_score_in_worker_processes_matches_serial():
    serial = cross_val_score(KNeighborsRegressor(), X, y, cv=2)
    assert_array_equal(cross_val_score(KNeighborsRegressor(), X, y, cv=2, n_jobs=2), serial)


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "canberra", "jaccard"])
def test_unpickled_or_memory_mapped_model_predicts_identically(metric, tmp_path):
    model = KNeighborsClassifier(metric=metric).fit(X.round(), y)
    probabilities = model.predict_proba(Q)
    joblib.dump(model, tmp_path / "model")
    for loaded in (joblib.load(tmp_path / "model", "r"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_proba(Q), probabilities)


@pytest.mark.parametrize("library", [pd, pl])
def test_fit_accepts_data_frame_and_string_labels(library):
    def to_frame(rows):
        return library.DataFrame(dict(zip("abcde", rows.T, strict=True)))

    labels = np.where(y > 0, "up", "down")
    model = KNeighborsClassifier().fit(to_frame(X), library.Series(labels))
    assert model.feature_names_in_.tolist() == list("abcde")
    assert_array_equal(model.predict(to_frame(Q)), KNeighborsClassifier().fit(X, labels).predict(Q))


def test_concurrent_predict_matches_serial():
    rows = np.tile(X.round(), (10, 1))
    serial, shared = (KNeighborsClassifier().fit(rows, np.tile(y, 10)) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        for predictions in pool.map(shared.predict, [rows] * 8):
            assert_array_equal(predictions, serial.predict(rows))


@pytest.mark.parametrize("cls", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    ("metric", "rows"),
    [
        *((metric, X[:40]) for metric in ["euclidean", "sqeuclidean", "canberra", "nan_euclidean"]),
        (lambda a, b: abs(a - b).sum(), X[:40]),
        ("precomputed", cdist(X[:40], X[:40])),
        ("euclidean", sparse.random_array((40, 999), format="csr", rng=0)),
    ],
)
def test_predict_ignores_mutation_of_fit_arguments(cls, metric, rows):
    rows, targets, weights = rows.copy(), y[:40].astype(float), np.arange(1.0, 41)
    model = cls(metric=metric).fit(rows, targets, weights)
    # For X=None a dense precomputed matrix is needed again, and a change to it raises.
    queries = rows.copy() if metric == "precomputed" and isinstance(rows, np.ndarray) else None
    expected = model.predict(queries)
    rows *= 0
    targets[:], weights[:] = 7, 1
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize(
    "source", [NearestNeighbors().fit(X), neighbors.NearestNeighbors().fit(X), neighbors.KDTree(X)]
)
def test_fit_accepts_fitted_estimator_or_tree_as_rows(source):
    expected = KNeighborsRegressor().fit(X, y).predict(Q)
    assert_array_equal(KNeighborsRegressor().fit(source, y).predict(Q), expected)

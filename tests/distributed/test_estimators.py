"""Distributed estimators are bit-identical to the local ones, ties included."""

import cases
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin import InputError
from nearkin.distributed import KNeighborsClassifier, KNeighborsRegressor

PARTITION_SIZES = (0, 2, 130, 0, 1, 90)


def assert_computes_to(actual, expected):
    np.testing.assert_array_equal(actual.compute(), expected, strict=True)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def generate_weights(rng, row_count):
    """Return log-normal weights, with zeros for two whole shards and 10% of the other rows."""
    weights = rng.lognormal(0, 3, row_count) * (rng.random(row_count) < 0.9)
    weights[[0, 1, 132]] = 0
    return weights


@pytest.mark.parametrize(
    ("table", "settings", "row_shape", "is_weighted"),
    [
        ("ties", {}, (), False),
        ("duplicates", {"weights": "distance", "n_neighbors": 12}, (2,), True),
        ("ties", {"weights": lambda d: 1 / (1 + d), "metric": "hamming"}, (1,), True),
        ("normal", {"weights": "gaussian", "n_neighbors": 300, "p": 1}, (), False),
    ],
)
def test_regressor_equals_local_estimator(table, settings, row_shape, is_weighted, partition_array):
    (X, Q), rng = cases.make_table(table, 300, 3), np.random.default_rng(0)
    y = rng.normal(size=(300, *row_shape)) * 10.0 ** rng.integers(-8, 8, (300, *row_shape))
    weights = generate_weights(rng, 300) if is_weighted else None
    model = KNeighborsRegressor(**settings)
    model.fit(partition_array(X, *PARTITION_SIZES), partition_array(y, 50, 200), weights)
    local_model = nearkin.KNeighborsRegressor(**settings).fit(X, y, weights)
    assert_computes_to(model.predict(partition_array(Q, 7)), local_model.predict(Q))
    cases.assert_results_equal(dask.compute(*model.kneighbors(Q)), local_model.kneighbors(Q))


@pytest.mark.parametrize(
    ("table", "settings", "is_weighted"),
    [
        ("ties", {"n_neighbors": 4, "tie_break": "nearest"}, False),
        ("duplicates", {"class_weight": "balanced", "weights": "distance"}, True),
        ("ties", {"class_weight": {"a": 0, "b": 0.3}, "metric": "cosine"}, True),
    ],
)
def test_classifier_equals_local_estimator(table, settings, is_weighted, partition_array):
    (X, Q), rng = cases.make_table(table, 300, 3), np.random.default_rng(0)
    y = np.append(rng.choice(["a", "b", "c"], 299), "only in the last shard")
    weights = generate_weights(rng, 300) if is_weighted else None
    dask_weights = None if weights is None else partition_array(weights, 100)
    model = KNeighborsClassifier(**settings)
    model.fit(
        partition_array(X, *PARTITION_SIZES), partition_array(y, *PARTITION_SIZES), dask_weights
    )
    local_model = nearkin.KNeighborsClassifier(**settings).fit(X, y, weights)
    np.testing.assert_array_equal(model.classes_, local_model.classes_, strict=True)
    assert_computes_to(model.predict(Q), local_model.predict(Q))
    assert_computes_to(model.predict_proba(Q), local_model.predict_proba(Q))


def test_predict_proba_counts_ties_across_shards(partition_array):
    X = partition_array(np.ones((40, 2)), 10, 3)
    model = KNeighborsClassifier(5).fit(X, [0] * 10 + [1] * 30)
    assert model.predict_proba([[0, 0]]).compute().tolist() == [[0.25, 0.75]]


def test_multi_output_classifier_equals_local_estimator(partition_array):
    X, Q = cases.make_table("ties", 200, 3)
    y = np.random.default_rng(0).integers((2, 5), size=(200, 2))
    model = KNeighborsClassifier(class_weight=[None, "balanced"]).fit(partition_array(X, 70), y)
    local_model = nearkin.KNeighborsClassifier(class_weight=[None, "balanced"]).fit(X, y)
    assert_computes_to(model.predict(Q), local_model.predict(Q))
    for pair in zip(model.predict_proba(Q), local_model.predict_proba(Q), strict=True):
        assert_computes_to(*pair)


@pytest.mark.parametrize("target", ["kind", "size"])
def test_fit_and_score_accept_dask_frames(target, client):
    X = cases.make_table("ties", 120, 3)[0]
    table = pd.DataFrame(X, columns=list("abc")).assign(
        kind=np.where(X[:, 0] > X[::-1, 1], "up", "down"), size=X.sum(axis=1) + X[::-1, 0]
    )
    frame = dd.from_pandas(table, npartitions=3)
    name = "Classifier" if target == "kind" else "Regressor"
    model = clone(getattr(nearkin.distributed, f"KNeighbors{name}")(3))
    model.fit(frame[list("abc")], frame[target])
    local_model = getattr(nearkin, f"KNeighbors{name}")(3).fit(table[list("abc")], table[target])
    assert model.feature_names_in_.tolist() == list("abc")
    assert_computes_to(model.predict(frame[list("abc")]), local_model.predict(table[list("abc")]))
    expected = local_model.score(table[list("abc")], table[target], table.a)
    assert model.score(frame[list("abc")], frame[target], frame.a) == pytest.approx(expected)


def test_fit_and_predict_reject_invalid_input(partition_array):
    X, y = partition_array(np.eye(6), 4), np.arange(6.0)
    with pytest.raises(NotFittedError):
        KNeighborsRegressor().predict(X)
    for message, call in {
        "each of the 6 rows": lambda: KNeighborsRegressor().fit(X, y[:5]),
        "y contains NaN at row 5": lambda: KNeighborsRegressor().fit(X, [*y[:5], np.nan]),
        "y must hold numbers": lambda: KNeighborsRegressor().fit(X, list("abcdef")),
        "larger units": lambda: KNeighborsRegressor().fit(X, y * 1e300),
        "starts at row 4.*negative at row 1": lambda: KNeighborsRegressor().fit(X, y, 4 - y),
        "Every sample_weight is zero": lambda: KNeighborsRegressor().fit(X, y, 0),
        "weights must be": lambda: KNeighborsRegressor(weights="far").fit(X, y),
        "has 5 rows of weight": lambda: KNeighborsClassifier(6).fit(X, y, y).predict(X),
    }.items():
        with pytest.raises(InputError, match=message):
            call()

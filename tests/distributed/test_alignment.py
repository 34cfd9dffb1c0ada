"""Alignment of rows with targets and weights, given that Dask sorts frames by index."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import nearkin
from nearkin import InputError
from nearkin.distributed import Index, KNeighborsClassifier, KNeighborsRegressor

pytestmark = pytest.mark.usefixtures("client")

X, TEST_X, Y, TEST_Y = train_test_split(*load_iris(return_X_y=True, as_frame=True), random_state=0)
WEIGHTS = pd.Series(np.random.default_rng(0).lognormal(size=len(X)), X.index)
EXPECTED = nearkin.KNeighborsRegressor().fit(X, Y, WEIGHTS).predict(TEST_X)


def to_dask(table, npartitions=3, **options):
    return dd.from_pandas(table, npartitions=npartitions, **options)


def replace_index(labels):
    return [table.set_axis(labels) for table in (X, Y, WEIGHTS)]


def create_arguments(case):
    duplicate_x, duplicate_y, duplicate_weights = replace_index(X.index % 7)
    text_x, text_y, text_weights = replace_index(X.index.astype(str))
    frame = to_dask(X.assign(y=Y, weight=WEIGHTS))
    match case:
        case "pandas targets":
            return to_dask(X), Y, WEIGHTS
        case "pandas rows":
            return X, to_dask(Y), to_dask(WEIGHTS)
        case "other partitions":
            return to_dask(X), to_dask(Y, 2), to_dask(WEIGHTS, 4, sort=False)
        case "persisted":
            return to_dask(X).persist(), Y, WEIGHTS
        case "text index":
            return to_dask(text_x), text_y, text_weights
        case "set_index":
            return to_dask(X.reset_index()).set_index("index"), Y, WEIGHTS
        case "shuffled frame":
            frame = frame.shuffle("y")
            return frame[list(X)], frame["y"], frame["weight"]
        case "duplicate labels in Dask":
            return to_dask(duplicate_x), to_dask(duplicate_y), to_dask(duplicate_weights)
        case "duplicate labels, unsorted":
            return to_dask(duplicate_x, sort=False), duplicate_y, duplicate_weights.to_numpy()
        case "new labels":
            return to_dask(X.reset_index(drop=True)), Y, WEIGHTS.to_numpy()
    raise AssertionError(case)


def test_score_aligns_targets_and_weights_by_index():
    model = KNeighborsClassifier().fit(to_dask(X), Y)
    assert model.score(to_dask(TEST_X), TEST_Y) == pytest.approx(37 / 38)
    expected = nearkin.KNeighborsClassifier().fit(X, Y).score(X, Y, WEIGHTS)
    assert model.score(to_dask(X), Y, WEIGHTS) == pytest.approx(expected)
    assert model.score(X, to_dask(Y), to_dask(WEIGHTS)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "case",
    [
        "pandas targets",
        "pandas rows",
        "other partitions",
        "persisted",
        "text index",
        "set_index",
        "shuffled frame",
        "duplicate labels in Dask",
        "duplicate labels, unsorted",
        "new labels",
    ],
)
def test_fit_aligns_targets_and_weights_by_index(case):
    model = KNeighborsRegressor().fit(*create_arguments(case))
    np.testing.assert_allclose(model.predict(TEST_X).compute(), EXPECTED)


def test_fit_rejects_ambiguous_alignment():
    duplicate_x, duplicate_y, _ = replace_index(X.index % 7)
    for message, arguments in [
        ("y has no index", (to_dask(X), Y.to_numpy())),
        ("y has no index", (to_dask(X).reset_index(drop=True), da.from_array(Y.to_numpy()))),
        ("y has no index", (to_dask(X).persist(), Y.tolist())),
        ("X has no index", (X.to_numpy(), to_dask(Y))),
        ("sample_weight has no index", (to_dask(X), Y, WEIGHTS.to_numpy())),
        ("other index labels", (to_dask(X), Y.reset_index(drop=True))),
        ("duplicate labels", (to_dask(duplicate_x), duplicate_y)),
        ("in another order", (to_dask(X.sort_index()), Y)),
        ("y has masked values", (X, np.ma.masked_equal(Y.to_numpy(), 2))),
    ]:
        with pytest.raises(InputError, match=message):
            KNeighborsClassifier().fit(*arguments)


def test_predict_warns_and_follows_order_of_sorted_frame():
    model = KNeighborsRegressor().fit(X, Y, WEIGHTS)
    with pytest.warns(UserWarning, match="sorted X by its index"):
        predictions = model.predict(to_dask(TEST_X))
    assert_array_equal(predictions.compute(), EXPECTED[np.argsort(TEST_X.index)])
    assert_array_equal(model.predict(to_dask(TEST_X, sort=False)).compute(), EXPECTED)
    with pytest.warns(UserWarning, match="sorted X by its index"):
        Index(to_dask(X))
    with pytest.raises(InputError, match="same columns in the same order"):
        model.score(to_dask(TEST_X.iloc[:, ::-1]), TEST_Y)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_regressor_score_is_scale_invariant(scale):
    expected = nearkin.KNeighborsRegressor().fit(X, Y).score(TEST_X, TEST_Y)
    model = KNeighborsRegressor().fit(X, Y * scale)
    assert model.score(to_dask(TEST_X), TEST_Y * scale) == pytest.approx(expected)


def test_unfitted_estimator_pickles_by_public_name():
    stream = pickle.dumps(KNeighborsClassifier(3))
    assert b"nearkin.distributed." not in stream
    assert pickle.loads(stream).n_neighbors == 3

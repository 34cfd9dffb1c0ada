"""partial_fit, forget and refit."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, cityblock
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.search.metric_registry import METRICS

CLASSES = [KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors]
_RNG = np.random.default_rng(0)
X, Q = _RNG.normal(size=(700, 4)), _RNG.normal(size=(30, 4))
y = _RNG.integers(4, size=700)
WEIGHTS = _RNG.choice([0, 0.1, 1, 3], 700)
REMOVED_IDS = np.r_[0:50:3, 299, 400:480, 699]
REMAINING_IDS = np.delete(np.arange(700), REMOVED_IDS)


def fit_in_batches(model, rows, *columns):
    """Add the rows in batches of many sizes, predicting in between, and forget `REMOVED_IDS`."""
    edges = [0, 300, 301, 302, 340, 600, 699, 700]
    for start, stop in pairwise(edges):
        weights = {"sample_weight": columns[1][start:stop]} if len(columns) > 1 else {}
        model.partial_fit(rows[start:stop], columns[0][start:stop], **weights)
        model.predict(rows[:2])
        model.forget(REMOVED_IDS[(start <= REMOVED_IDS) & (stop > REMOVED_IDS)])
    return model


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "rounding", [9, 0.3, 0.6], ids=["distinct", "duplicates", "more duplicates"]
)
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(tie_break="nearest"),
        KNeighborsClassifier(weights="distance", class_weight={0: 0, 1: 1, 2: 2.5, 3: 1}),
        KNeighborsRegressor(weights="gaussian"),
    ],
)
def test_updated_model_is_bitwise_equal_to_fresh_fit(model, rounding, weighted):
    rows, queries = (X, Q) if rounding > 1 else ((X * rounding).round(), (Q * rounding).round())
    is_classifier = isinstance(model, KNeighborsClassifier)
    columns = [y if is_classifier else X[:, :2] * 1e3, *([WEIGHTS] if weighted else [])]
    updated = fit_in_batches(clone(model), rows, *columns)
    fresh = clone(model).fit(rows[REMAINING_IDS], *(column[REMAINING_IDS] for column in columns))
    for actual in updated, pickle.loads(pickle.dumps(updated)), copy.copy(updated).refit():
        assert actual.n_samples_fit_ == len(REMAINING_IDS)
        assert_array_equal(actual.row_numbers_, REMAINING_IDS)
        for matrix in queries, queries[:1], None:
            assert_array_equal(actual.predict(matrix), fresh.predict(matrix))
            if is_classifier:
                assert_array_equal(actual.predict_proba(matrix), fresh.predict_proba(matrix))
            distances, indices = fresh.kneighbors(matrix)
            assert_array_equal(actual.kneighbors(matrix), (distances, REMAINING_IDS[indices]))


@pytest.mark.parametrize("metric", [*METRICS, cityblock])
def test_updates_support_every_metric(metric):
    column_count = 2 if metric == "haversine" else 4
    rows, queries = np.maximum(X, 0)[:, :column_count].round(1), np.maximum(Q, 0)[:5, :column_count]
    params = {"mahalanobis": {"V": np.eye(4) + 1}, "seuclidean": {"V": [1, 2, 3, 4]}}.get(metric)
    model = KNeighborsRegressor(metric=metric, metric_params=params)
    updated = fit_in_batches(clone(model), rows, y, WEIGHTS)
    model.fit(rows[REMAINING_IDS], y[REMAINING_IDS], WEIGHTS[REMAINING_IDS])
    for actual in updated, pickle.loads(pickle.dumps(updated)), copy.copy(updated).refit():
        assert_array_equal(actual.predict(queries), model.predict(queries))
        assert_array_equal(
            actual.kneighbors(queries)[1], REMAINING_IDS[model.kneighbors(queries)[1]]
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("column_count", "density"), [(20, 0.3), (900, 0.004)])
def test_sparse_model_accepts_sparse_and_dense_updates(metric, column_count, density):
    rows = sparse.random_array((700, column_count), density=density, format="csr", rng=0)
    updated = fit_in_batches(KNeighborsClassifier(metric=metric), rows, y, WEIGHTS)
    updated.partial_fit(rows[:1].toarray(), y[:1])
    row_indices = np.append(REMAINING_IDS, 0)
    fresh = clone(updated).fit(
        rows[row_indices], y[row_indices], np.append(WEIGHTS[REMAINING_IDS], 1)
    )
    for matrix in rows[:40], None:
        assert_array_equal(updated.predict_proba(matrix), fresh.predict_proba(matrix))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimated_metric_params_are_kept_until_refit(metric):
    model = NearestNeighbors(n_neighbors=1, metric=metric).fit(X)
    expected = model.kneighbors(Q)
    assert_allclose(model.partial_fit(X[:50] + 100).kneighbors(Q), expected, rtol=1e-12)
    fresh = clone(model).fit(np.vstack([X, X[:50] + 100]))
    assert_allclose(model.refit().kneighbors(Q), fresh.kneighbors(Q), rtol=1e-12)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series])
def test_partial_fit_inserts_new_classes_in_sorted_order(convert):
    model = KNeighborsClassifier(1).fit([[0], [1], [7]], ["b", "d", "d"], [1, 1, 0])
    model.partial_fit([[2], [3], [4]], convert(["a long one", "c", "b"]))
    assert model.classes_.tolist() == ["a long one", "b", "c", "d"]
    assert model.predict([[0], [1], [2], [3], [4]]).tolist() == ["b", "d", "a long one", "c", "b"]
    assert model.forget([3]).predict_proba([[2.1]]).tolist() == [[0, 1, 0]]
    assert model.classes_.tolist() == ["b", "c", "d"]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_forget_removes_label_of_last_row_unless_classes_were_declared(class_weight):
    rows, labels = [[0], [1], [2], [3]], ["alice", "bob", "carol", "carol"]
    model = KNeighborsClassifier(1, class_weight=class_weight)
    undeclared = clone(model).fit(rows, labels).forget([1])
    assert b"bob" not in pickle.dumps(undeclared)
    assert undeclared.predict([[0], [3]]).tolist() == ["alice", "carol"]
    declared = pickle.loads(pickle.dumps(model.partial_fit(rows, labels, classes=labels)))
    assert declared.forget([1]).classes_.tolist() == ["alice", "bob", "carol"]


def test_declared_classes_get_columns_before_they_have_rows():
    model = KNeighborsClassifier(1).partial_fit([[0]], [5], classes=[9, 2])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]
    assert model.partial_fit([[1]], [9], classes=[1, 2]).classes_.tolist() == [1, 2, 5, 9]
    model = KNeighborsClassifier(1).partial_fit([[0]], [[1, 1]], classes=[[0, 1], [1, 2, 3]])
    model.partial_fit([[1]], [[-1, 3]])
    assert [labels.tolist() for labels in model.classes_] == [[-1, 0, 1], [1, 2, 3]]
    assert model.predict([[0], [1]]).tolist() == [[1, 1], [-1, 3]]


def test_balanced_class_weights_track_updates():
    labels = np.where(np.arange(700) < 340, y % 2, y)
    updated = fit_in_batches(KNeighborsClassifier(class_weight="balanced"), X, labels, WEIGHTS)
    updated.partial_fit(X[:9], labels[:9], sample_weight=2)
    row_indices, weights = np.r_[REMAINING_IDS, 0:9], np.r_[WEIGHTS[REMAINING_IDS], [2] * 9]
    fresh = clone(updated).fit(X[row_indices], labels[row_indices], weights)
    assert_allclose(updated.predict_proba(Q), fresh.predict_proba(Q), rtol=1e-12)


def test_sample_weights_have_one_scale_across_batches():
    model = KNeighborsRegressor(2).fit([[0]], [10], [1e307]).partial_fit([[1]], [50], [3e307])
    assert model.predict([[0]]) == pytest.approx(40)
    model.partial_fit([[9]], [7], [0]).partial_fit([[5], [6]], [1, 5], [1e-300, 3e-300])
    assert model.forget([0, 1]).predict([[9]]) == pytest.approx(4)


def test_refit_applies_new_parameters_and_reactivates_rows():
    model = (
        KNeighborsClassifier(class_weight={0: 0, 1: 1, 2: 1, 3: 1}).fit(X, y).forget(REMOVED_IDS)
    )
    model.set_params(metric="manhattan", class_weight=None).refit()
    assert model.effective_metric_ == "manhattan"
    fresh = clone(model).fit(X[REMAINING_IDS], y[REMAINING_IDS])
    assert_array_equal(model.predict_proba(Q), fresh.predict_proba(Q))
    assert model.partial_fit(Q[:1], [0]).kneighbors(Q[:1], 1)[1] == 700


def test_graph_indices_remain_row_ids_after_forget():
    model = NearestNeighbors(n_neighbors=1).fit([[0], [1], [3], [4], [9]]).forget([1, 4])
    assert np.argwhere(model.kneighbors_graph()).tolist() == [[0, 2], [2, 3], [3, 2]]
    assert model.radius_neighbors_graph().shape == (5, 5)
    assert model.radius_neighbors_graph([[2]]).toarray().tolist() == [[0, 0, 1, 0, 0]]


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "canberra"])
def test_pickle_omits_forgotten_rows(metric):
    model = KNeighborsRegressor(metric=metric).fit(X, X[:, 0] * 3, WEIGHTS)
    model.partial_fit(Q, Q[:, 0] * 3)
    removed_ids = [WEIGHTS.argmin(), WEIGHTS.argmax(), 700]
    values = [
        value.tobytes() for row in np.vstack([X, Q])[removed_ids] for value in (row, row[0] * 3)
    ]
    assert all(value in pickle.dumps(model) for value in values)
    model.forget(removed_ids)
    assert not any(value in pickle.dumps(model) for value in values)


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda model: model.partial_fit(Q[:1] * np.nan, [7]), "NaN"),
        (lambda model: model.partial_fit(Q[:1] * np.nan, [7], sample_weight=0), "NaN"),
        (lambda model: model.partial_fit(Q[:1, :2], [7]), "2 features"),
        (lambda model: model.partial_fit(Q[:2], [7]), "inconsistent numbers"),
        (lambda model: model.partial_fit(Q[:1], ["seven"]), "all text or all numbers"),
        (lambda model: model.partial_fit(Q[:1], [0.5]), "continuous"),
        (lambda model: model.partial_fit(Q[:1], [[7, 7]]), "2 output"),
        (lambda model: model.partial_fit(Q[:1], [7], sample_weight=-1), "negative"),
        (lambda model: model.partial_fit(Q[:1], [7], classes=7), "classes must list"),
        (lambda model: model.forget([1, 5]), "no row 5: it was forgotten before"),
        (lambda model: model.forget([1, 700]), "from 0 to 699"),
        (lambda model: model.forget(model.row_numbers_), "leave no row"),
        (lambda model: model.set_params(p=-1).refit(), "above 0"),
    ],
)
def test_invalid_update_raises_and_changes_nothing(update, message, metric):
    model = KNeighborsClassifier(metric=metric).fit(X, y).forget(5)
    expected = model.predict_proba(None)
    with pytest.raises(ValueError, match=message):
        update(model)
    assert_array_equal(model.predict_proba(None), expected)
    assert model.partial_fit(Q[:1], [1]).row_numbers_[-2:].tolist() == [699, 700]


@pytest.mark.parametrize("cls", CLASSES)
def test_update_raises_for_precomputed_or_unfitted_model(cls):
    model = cls(metric="precomputed").fit(cdist(Q, Q), y[:30])
    for update in lambda: model.partial_fit(cdist(Q, Q), y[:30]), lambda: model.forget([0]):
        with pytest.raises(InputError, match="precomputed"):
            update()
    for update in cls().refit, lambda: cls().forget([0]):
        with pytest.raises(NotFittedError):
            update()


def test_shallow_copy_is_updated_independently():
    first = KNeighborsRegressor(1).fit([[0]], [0]).partial_fit([[1]], [1])
    second = copy.copy(first)
    first.partial_fit([[5]], [50])
    second.partial_fit([[9]], [90])
    assert first.predict([[5.1], [8]]).tolist() == [50, 50]
    assert second.predict([[5.1], [8]]).tolist() == [90, 90]


def test_concurrent_updates_are_atomic_and_none_is_lost():
    model, done = KNeighborsClassifier(1).fit([[0], [1]], [0, 1]), threading.Event()

    def add_classes(offset):
        for label in range(-1 - offset, -120, -2):  # Each renumbers the classes.
            model.partial_fit([[label]], [label])

    def predict_until_done():
        while not done.is_set():
            assert model.predict([[0], [1]]).tolist() == [0, 1]

    with ThreadPoolExecutor(3) as pool:
        reader = pool.submit(predict_until_done)
        try:
            list(pool.map(add_classes, range(2)))
        finally:
            done.set()
        reader.result()
    assert_array_equal(model.predict(np.arange(-119, 2)[:, None]), np.arange(-119, 2))


def test_forget_rejects_pandas_index():
    X = pd.DataFrame({"a": [0.0, 1, 2]}, index=[2, 0, 1])
    model = KNeighborsRegressor(1).fit(X, X["a"])
    with pytest.raises(InputError, match="get_indexer"):
        model.forget(X.index[:1])
    assert model.forget(X.index.get_indexer([2])).row_numbers_.tolist() == [1, 2]

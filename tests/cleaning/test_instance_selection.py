"""Accuracy, validation scores and coverage of models with `clean` or `condense`."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from nearkin import AutoKNNClassifier, AutoKNNRegressor, Index, InputError
from nearkin.cleaning.instance_selection import select_prototypes
from nearkin.preprocessing.feature_table import Targets


def generate_noisy_blobs(row_count, seed):
    """Return features, labels with 10% noise, and the true labels."""
    rng = np.random.default_rng(seed)
    y_true = rng.integers(3, size=row_count)
    labels = np.where(rng.random(row_count) < 0.1, (y_true + 1) % 3, y_true)
    return rng.normal(size=(row_count, 3)) + 4 * np.eye(3)[y_true], labels, y_true


def test_clean_improves_one_neighbor_model_without_biasing_validation():
    X, y, _ = generate_noisy_blobs(1500, 0)
    X_test, labels, y_true = generate_noisy_blobs(3000, 1)
    model = AutoKNNClassifier(k=1, learn_distance=False, clean=True).fit(X, y)
    assert 100 < model.rows_left_out_["doubtful"] < 200
    assert model.score(X_test, y_true) > 0.97
    assert model.validation_score_ == pytest.approx(model.score(X_test, labels), abs=0.03)
    # A set contains the predicted class, so the coverage is at least the accuracy of about 0.87.
    coverage = model.predict_set(X_test, 0.93)[np.arange(3000), labels].mean()
    assert coverage == pytest.approx(0.93, abs=0.03)


def test_condense_keeps_accuracy_and_refit_restores_all_rows():
    X, y = load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [1347])
    model = AutoKNNClassifier(condense=True).fit(X[train], y[train])
    condensed_score = model.score(X[test], y[test])
    assert model.rows_left_out_["condensed"] >= 0.75 * 1347
    assert model.validation_score_ == pytest.approx(condensed_score, abs=0.02)
    model.set_params(condense=False).refit()
    assert (len(model.row_numbers_), sum(model.rows_left_out_.values())) == (1347, 0)
    assert condensed_score >= model.score(X[test], y[test]) - 0.015


def test_predict_interval_reaches_coverage_after_instance_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.standard_t(2, 4000)
    model = AutoKNNRegressor(clean=True, condense=True).fit(X[:1500], y[:1500])
    low, high = model.predict_interval(X[1500:]).T
    assert ((low <= y[1500:]) & (y[1500:] <= high)).mean() == pytest.approx(0.9, abs=0.03)


def test_forget_all_prototypes_falls_back_to_other_rows():
    X, y, _ = generate_noisy_blobs(200, 0)
    X_test, _, y_true = generate_noisy_blobs(500, 1)
    model = AutoKNNClassifier(k=5, learn_distance=False, condense=True).fit(X, y)
    assert model.forget(model._model.reference_indices).score(X_test, y_true) > 0.85


@pytest.mark.parametrize("estimator_type", [AutoKNNClassifier, AutoKNNRegressor])
@pytest.mark.parametrize("row_count", [2, 5])
def test_instance_selection_accepts_tiny_tables(estimator_type, row_count):
    X, y = np.arange(row_count)[:, None], np.arange(row_count) % 2
    predicted = estimator_type(clean=True, condense=True).fit(X, y).predict(X)
    assert ((predicted >= 0) & (predicted <= 1)).all()


def test_fit_rejects_non_boolean_clean():
    with pytest.raises(InputError, match="clean must be True or False"):
        AutoKNNClassifier(clean="no").fit([[0], [1]], [0, 1])


def test_prototypes_cover_groups_that_only_their_own_rows_predict():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    X = (rng.normal(size=(60, 4))[groups] + 0.01 * rng.normal(size=(600, 4))).astype(np.float32)
    targets = Targets(rng.integers(3, size=60)[groups], 3, np.ones(600), groups)
    is_selected = select_prototypes(X, targets, ("euclidean", 2), 1)
    nearest = Index(X[is_selected]).query(X, 1)[1][:, 0]
    assert (targets.values[is_selected][nearest] == targets.values).mean() > 0.97

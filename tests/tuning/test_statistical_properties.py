"""Statistical properties of conformal coverage and permutation importances."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from generated_tables import CLASSIFICATION_GENERATORS, NOISE_COLUMN, REGRESSION_GENERATORS

from nearkin import AutoKNNClassifier, AutoKNNRegressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")

TRAINING_ROW_COUNT, TEST_ROW_COUNT = 1000, 2000
UNSUPERVISED = {"learn_distance": False, "metric": "euclidean"}
TASKS = {
    "classification": (AutoKNNClassifier, CLASSIFICATION_GENERATORS),
    "regression": (AutoKNNRegressor, REGRESSION_GENERATORS),
}


@cache
def fit_model(task, kind):
    estimator_type, generators = TASKS[task]
    return estimator_type().fit(*generators[kind](TRAINING_ROW_COUNT, 0))


def compute_tolerance(coverage):
    """Return three standard errors of a coverage that is calibrated and tested on finite rows."""
    return 3 * np.sqrt(coverage * (1 - coverage) * (1 / TRAINING_ROW_COUNT + 1 / TEST_ROW_COUNT))


def select_classes(model, sets, labels):
    return sets[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]


@pytest.mark.parametrize("kind", CLASSIFICATION_GENERATORS)
def test_predict_set_reaches_coverage_and_contains_prediction(kind):
    model = fit_model("classification", kind)
    features, labels = CLASSIFICATION_GENERATORS[kind](TEST_ROW_COUNT, 1)
    accuracy = model.score(features, labels)
    for coverage in (0.5, 0.9, 0.97):
        sets, tolerance = model.predict_set(features, coverage), compute_tolerance(coverage)
        observed = select_classes(model, sets, labels).mean()
        assert coverage - tolerance <= observed <= max(coverage, accuracy) + tolerance
        assert select_classes(model, sets, model.predict(features)).all()


def test_predict_set_covers_noiseless_interaction_of_categories():
    generate = CLASSIFICATION_GENERATORS["categorical"]
    model = AutoKNNClassifier().fit(*generate(3000, 2))
    features, labels = generate(TEST_ROW_COUNT, 3)
    assert select_classes(model, model.predict_set(features, 0.9), labels).mean() > 0.99


@pytest.mark.parametrize("kind", REGRESSION_GENERATORS)
def test_predict_interval_reaches_coverage(kind):
    model = fit_model("regression", kind)
    features, targets = REGRESSION_GENERATORS[kind](TEST_ROW_COUNT, 1)
    for coverage in (0.5, 0.9, 0.97):
        low, high = model.predict_interval(features, coverage).T
        observed = np.mean((low <= targets) & (targets <= high))
        assert observed >= coverage - compute_tolerance(coverage)


@pytest.mark.parametrize("kind", CLASSIFICATION_GENERATORS)
@pytest.mark.parametrize("task", TASKS)
def test_noise_column_has_importance_near_zero(task, kind):
    model = fit_model(task, kind)
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert importances.sum() == pytest.approx(1)
    assert importances[NOISE_COLUMN] < 0.03


@pytest.mark.parametrize("settings", [{}, UNSUPERVISED])
def test_correlated_informative_columns_each_get_importance(settings):
    generator = np.random.default_rng(0)
    signal = generator.normal(size=600)
    features = generator.normal(size=(600, 4))
    features[:, :3] = signal[:, None] + 0.3 * features[:, :3]
    targets = signal + 0.3 * generator.normal(size=600)
    importances = AutoKNNRegressor(**settings).fit(features, targets).feature_importances_
    assert importances[:3].min() > 0.15
    assert importances[3] < 0.02


def test_importances_find_informative_columns_of_wide_table_under_unsupervised_distance():
    features = np.random.default_rng(0).normal(size=(1500, 60))
    model = AutoKNNRegressor(trend=False, **UNSUPERVISED)
    importances = model.fit(features, features[:, 7] + features[:, 41]).feature_importances_
    assert set(np.argsort(importances)[-2:]) == {7, 41}
    assert np.delete(importances, [7, 41]).max() < 0.03


def test_importances_are_zero_without_signal():
    generator = np.random.default_rng(0)
    features, labels = generator.normal(size=(500, 4)), generator.integers(2, size=500)
    assert not AutoKNNClassifier().fit(features, labels).feature_importances_.any()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_constant_classifier_scores_exactly_the_baseline(is_weighted):
    generator = np.random.default_rng(0)
    features, labels = generator.normal(size=(6000, 2)), generator.random(6000) < 0.05
    weights = generator.uniform(1, 3, 6000) if is_weighted else None
    model = AutoKNNClassifier(k=60, weights="uniform", **UNSUPERVISED)
    model.fit(features, labels, weights)
    assert model.validation_score_ == pytest.approx(model.baseline_score_, abs=1e-12)
    model.forget(np.flatnonzero(labels)[:100])
    assert model.validation_score_ == pytest.approx(model.baseline_score_, abs=1e-12)

"""Statistical properties of `validation_score_` and `predict_proba`, measured on fresh rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from generated_tables import CLASSIFICATION_GENERATORS, REGRESSION_GENERATORS

from nearkin import AutoKNNClassifier, AutoKNNRegressor

TRAINING_ROW_COUNT, TEST_ROW_COUNT = 1200, 4000


@cache
def fit_classifier(kind):
    """Return a model, its probabilities on fresh rows, and their one-hot labels."""
    generate_table = CLASSIFICATION_GENERATORS[kind]
    model = AutoKNNClassifier().fit(*generate_table(TRAINING_ROW_COUNT, 0))
    features, labels = generate_table(TEST_ROW_COUNT, 1)
    return model, model.predict_proba(features), labels[:, None] == model.classes_


@pytest.mark.parametrize("kind", CLASSIFICATION_GENERATORS)
def test_validation_score_estimates_accuracy(kind):
    model, probabilities, is_label = fit_classifier(kind)
    accuracy = np.mean(probabilities.argmax(axis=1) == is_label.argmax(axis=1))
    variance = accuracy * (1 - accuracy) * (1 / TRAINING_ROW_COUNT + 1 / TEST_ROW_COUNT)
    assert model.validation_score_ == pytest.approx(accuracy, abs=0.01 + 3 * np.sqrt(variance))


@pytest.mark.parametrize("kind", CLASSIFICATION_GENERATORS)
def test_predict_proba_is_calibrated(kind):
    _, probabilities, is_label = fit_classifier(kind)
    for predicted, observed in zip(probabilities.T, is_label.T, strict=True):
        bin_errors = np.bincount((10 * predicted).astype(int), predicted - observed)
        assert np.abs(bin_errors).sum() / TEST_ROW_COUNT < 0.045


@pytest.mark.parametrize("kind", REGRESSION_GENERATORS)
def test_validation_score_estimates_r2(kind):
    generate_table = REGRESSION_GENERATORS[kind]
    model = AutoKNNRegressor().fit(*generate_table(TRAINING_ROW_COUNT, 0))
    score = model.score(*generate_table(TEST_ROW_COUNT, 1))
    # The standard error is proportional to the unexplained variance, and grows with the kurtosis.
    relative_tolerance = 0.5 if kind == "heavy_tailed" else 0.15
    tolerance = 0.01 + relative_tolerance * (1 - score)
    assert model.validation_score_ == pytest.approx(score, abs=tolerance)


def generate_noise_features(level_count, row_count, generator):
    """Return five numeric columns or, given a `level_count`, one categorical column."""
    if level_count is None:
        return generator.normal(size=(row_count, 5))
    codes = generator.integers(level_count, size=row_count)
    return pd.DataFrame({"category": pd.Categorical(codes.astype(str))})


@pytest.mark.parametrize(
    ("class_count", "row_count", "level_count"),
    [(20, 1200, None), (20, 1200, 30), (20, 1200, 600), (100, 600, None), (2, 60, None)],
)
def test_classifier_without_signal_matches_baseline(class_count, row_count, level_count):
    generator = np.random.default_rng(0)
    features = generate_noise_features(level_count, row_count + 2000, generator)
    priors = 1 / np.arange(1, class_count + 1)
    labels = generator.choice(class_count, len(features), p=priors / priors.sum())
    model = AutoKNNClassifier().fit(features[:row_count], labels[:row_count])
    is_label = labels[row_count:, None] == model.classes_
    probabilities = model.predict_proba(features[row_count:])
    frequencies = np.mean(labels[:row_count, None] == model.classes_, axis=0)
    baseline = np.broadcast_to(frequencies, is_label.shape)
    assert model.k_ > row_count / 2
    accuracy = model.score(features[row_count:], labels[row_count:])
    assert accuracy > is_label[:, frequencies.argmax()].mean() - 0.01
    assert -np.log(probabilities[is_label]).mean() < -np.log(baseline[is_label]).mean() + 0.05


@pytest.mark.parametrize(("row_count", "level_count"), [(60, None), (1200, None), (1200, 600)])
def test_regressor_without_signal_matches_baseline(row_count, level_count):
    generator = np.random.default_rng(0)
    features = generate_noise_features(level_count, row_count + 2000, generator)
    targets = generator.normal(size=len(features))
    model = AutoKNNRegressor().fit(features[:row_count], targets[:row_count])
    errors = model.predict(features[row_count:]) - targets[row_count:]
    baseline_errors = targets[:row_count].mean() - targets[row_count:]
    assert np.mean(errors**2) < 1.01 * np.mean(baseline_errors**2)

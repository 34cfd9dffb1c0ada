"""Unit tests of `Calibration` on synthetic vote fractions."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from nearkin.tuning.calibration import Calibration


def sample_labels(probabilities, rng):
    return (probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))).sum(axis=1)


def generate_votes(row_count, exponent, class_count=3):
    """Return vote fractions, probabilities proportional to fractions ** exponent, and labels."""
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet(np.full(class_count, 2.0), row_count)
    probabilities = fractions**exponent / (fractions**exponent).sum(axis=1, keepdims=True)
    return fractions, probabilities, sample_labels(probabilities, rng)


def fit_unweighted(fractions, labels):
    return Calibration.fit(fractions, labels, np.full(len(labels), 1 / len(labels)))


def test_transform_matches_formula():
    probabilities = Calibration(0.25, 2.0, 0.1).transform(np.array([[0.75, 0.25], [0.0, 1.0]]))
    expected = 0.9 * np.array([[4 / 5, 1 / 5], [1 / 26, 25 / 26]]) + 0.05
    np.testing.assert_allclose(probabilities, expected)


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("exponent", [0.3, 1.0, 3.0])
def test_fit_recovers_true_probabilities(exponent, class_count):
    fractions, expected, labels = generate_votes(5000, exponent, class_count)
    probabilities = fit_unweighted(fractions, labels).transform(fractions)
    assert np.abs(probabilities - expected).mean() < 0.015
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("exponent", [0.3, 1.0, 3.0])
def test_fit_converges_to_minimum_of_smoothed_log_loss(exponent):
    fractions, _, labels = generate_votes(500, exponent)
    calibration = fit_unweighted(fractions, labels)
    soft_labels = (1 - calibration.uniform_weight) * np.eye(3)[labels]
    soft_labels += calibration.uniform_weight / 3

    def compute_loss(inverse_temperature):
        candidate = Calibration(calibration.smoothing, inverse_temperature, 0.0)
        return -np.sum(soft_labels * np.log(candidate.transform(fractions)))

    expected = minimize_scalar(compute_loss, bounds=(0.1, 8), method="bounded").x
    assert calibration.inverse_temperature == pytest.approx(expected, rel=1e-4)


def test_fit_maps_unanimous_votes_to_their_weighted_accuracy():
    fractions = np.eye(2)[np.arange(1000) % 2]
    is_correct = np.arange(1000) < 500
    labels = np.where(is_correct, fractions.argmax(axis=1), fractions.argmin(axis=1))
    calibration = Calibration.fit(fractions, labels, np.where(is_correct, 0.8, 0.2) / 500)
    np.testing.assert_allclose(calibration.transform(fractions).max(axis=1), 0.8, atol=0.002)


@pytest.mark.parametrize("row_count", [1, 10, 1000])
def test_fit_without_errors_keeps_error_probability_near_inverse_row_count(row_count):
    labels = np.arange(row_count) % 2
    probabilities = fit_unweighted(np.eye(2)[labels], labels).transform(np.eye(2))
    assert 0.25 < probabilities[0, 1] * (row_count + 1) < 1


def test_fit_on_anticorrelated_votes_preserves_class_order():
    fractions, _, labels = generate_votes(500, -2.0)
    probabilities = fit_unweighted(fractions, labels).transform(fractions)
    np.testing.assert_array_equal(probabilities.argsort(axis=1), fractions.argsort(axis=1))
    np.testing.assert_allclose(probabilities, 1 / 3, atol=0.04)


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [([0.5, 0.5], [0.5, 0.5]), ([1.0], [1.0]), ([-1e-17, 0.0], [0.5, 0.5])],
)
def test_fit_accepts_constant_votes(fractions, expected):
    fractions = np.tile(fractions, (20, 1))
    calibration = fit_unweighted(fractions, np.zeros(20, np.int64))
    np.testing.assert_allclose(calibration.transform(fractions)[0], expected)

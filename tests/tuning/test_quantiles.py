"""Predictive quantiles, and the intervals between them."""

import numpy as np
import pytest

from nearkin import AutoKNNRegressor, InputError

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def generate_lognormal_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, np.exp(2 * X[:, 0] + 0.7 * rng.normal(size=row_count))


@pytest.fixture(scope="module")
def model():
    return AutoKNNRegressor().fit(*generate_lognormal_rows(2500, 0))


def test_predict_quantiles_are_calibrated_and_near_true_quantiles(model):
    X, y = generate_lognormal_rows(4000, 1)
    quantiles = model.predict_quantiles(X, LEVELS)
    np.testing.assert_allclose((y[:, None] < quantiles).mean(axis=0), LEVELS, atol=0.03)
    expected = np.exp(2 * X[:, :1] + 0.7 * np.array([-1.645, -0.674, 0, 0.674, 1.645]))
    errors = np.abs(quantiles - expected) / np.maximum(expected, expected[:, [2]])
    assert (np.median(errors, axis=0) < 0.15).all()


def test_predict_interval_follows_skew_and_equals_quantiles(model):
    X, _ = generate_lognormal_rows(200, 2)
    intervals, predictions = model.predict_interval(X, 0.9), model.predict(X)
    assert (intervals[:, 1] - predictions > 1.5 * (predictions - intervals[:, 0])).all()
    np.testing.assert_allclose(intervals, model.predict_quantiles(X, [0.05, 0.95]))


def test_predict_interval_includes_prediction_at_low_coverage(model):
    X, _ = generate_lognormal_rows(50, 2)
    np.testing.assert_array_equal(model.predict_interval(X, 0.05)[:, 1], model.predict(X))


def test_predict_quantiles_never_cross_and_keep_requested_order(model):
    X = np.array([[0.0, 0.5], [0.5, 0.5], [9.0, 0.5], [np.nan, 0.5]])
    levels = np.linspace(0.001, 0.999, 201)
    quantiles = model.predict_quantiles(X, levels)
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_array_equal(model.predict_quantiles(X, levels[::-1]), quantiles[:, ::-1])
    assert model.predict_quantiles(X, 0.5).shape == (4, 1)


def test_tails_are_pooled_if_each_has_too_few_rows():
    X, y = generate_lognormal_rows(12, 3)
    model = AutoKNNRegressor().fit(X, y)
    np.testing.assert_allclose(model.predict_interval(X, 0.9).mean(axis=1), model.predict(X))
    with pytest.warns(UserWarning, match="12 held-out rows") as records:
        assert (model.predict_quantiles(X, [0.01, 0.99]) == [-np.inf, np.inf]).all()
    assert len(records) == 1


@pytest.mark.parametrize("quantiles", [[], [0, 0.5], 90, [np.nan], "0.5", None, [[0.1, 0.9]]])
def test_predict_quantiles_rejects_invalid_levels(model, quantiles):
    with pytest.raises(InputError, match="quantiles must be numbers between 0 and 1"):
        model.predict_quantiles([[0.5, 0.5]], quantiles)

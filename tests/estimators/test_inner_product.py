"""The estimators accept negative distances wherever these have a meaning."""

import numpy as np
import pytest

import nearkin

RNG = np.random.default_rng(0)
X, Q, y = RNG.normal(size=(300, 6)), RNG.normal(size=(40, 6)), RNG.normal(size=300)


def test_regressor_averages_rows_of_largest_product():
    model = nearkin.KNeighborsRegressor(4, metric="inner_product").fit(X, y)
    np.testing.assert_allclose(model.predict(Q), y[np.argsort(-Q @ X.T)[:, :4]].mean(axis=1))


def test_tied_products_share_the_vote():
    model = nearkin.KNeighborsRegressor(1, metric="inner_product")
    rows = np.column_stack([np.append(np.full(50, 2.0), np.ones(50)), np.arange(100)])
    assert model.fit(rows, np.arange(100.0)).predict([[3, 0]]) == pytest.approx([24.5])


def test_radius_may_be_negative():
    found = nearkin.NearestNeighbors(metric="inner_product").fit(X).radius_neighbors(Q[:1], -3.0)[1]
    assert sorted(found[0]) == np.flatnonzero(X @ Q[0] >= 3).tolist()


@pytest.mark.parametrize(
    "model",
    [
        nearkin.KNeighborsRegressor(weights="distance", metric="inner_product"),
        nearkin.RadiusNeighborsRegressor(weights="distance", metric="inner_product"),
        nearkin.LocalOutlierFactor(metric="inner_product"),
        nearkin.AutoKNNRegressor(metric="inner_product"),
    ],
)
def test_fit_rejects_settings_that_need_nonnegative_distances(model):
    with pytest.raises(nearkin.InputError, match="can be negative"):
        model.fit(X, y)

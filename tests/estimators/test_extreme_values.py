"""Regression results do not depend on the unit of the targets."""

import numpy as np
import pytest

import nearkin

_RNG = np.random.default_rng(0)
X, Y = _RNG.normal(size=(60, 2)), _RNG.uniform(0.5, 1, 60)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-300, 1e200, 1.7e308])
@pytest.mark.parametrize("cls", [nearkin.KNeighborsRegressor, nearkin.RadiusNeighborsRegressor])
def test_score_is_invariant_to_target_scale(cls, unit):
    expected = cls().fit(X, Y).score(X, Y)
    assert cls().fit(X, Y * unit).score(X, Y * unit) == pytest.approx(expected)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nearkin.LeakWarning")
def test_auto_regressor_fits_up_to_target_limit_and_raises_beyond():
    expected = nearkin.AutoKNNRegressor(learn_distance=False).fit(X, Y).predict(X)
    model = nearkin.AutoKNNRegressor(learn_distance=False).fit(X, Y * 1e300)
    np.testing.assert_allclose(model.predict(X) / 1e300, expected, rtol=1e-6)
    for method in model.partial_fit, model.fit:
        with pytest.raises(nearkin.InputError, match=r"limit is ±1e\+300"):
            method(X, Y * -1e308)

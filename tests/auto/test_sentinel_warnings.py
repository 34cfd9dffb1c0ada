import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.errors import OutlierWarning


def make_table(row_count, seed):
    sensor, noise = np.random.default_rng(seed).uniform(1, 10, (2, row_count))
    return pd.DataFrame({"sensor": sensor, "level": 2 * sensor + noise})


def fit_model(table, **parameters):
    model = nearkin.AutoKNNRegressor(3, learn_distance=False, trend=False, **parameters)
    return model.fit(table[["sensor"]], table["level"])


@pytest.mark.parametrize("method", ["partial_fit", "score"])
@pytest.mark.parametrize(
    ("name", "row_count", "sentinel_count"),
    [("level", 300, 180), ("sensor", 300, 15), ("sensor", 4, 4)],
)
def test_new_rows_warn_of_sentinel(method, name, row_count, sentinel_count):
    model, table = fit_model(make_table(300, seed=0)), make_table(row_count, seed=1)
    table.loc[: sentinel_count - 1, name] = -200
    expected = rf'^-200 .*"{name}" \({sentinel_count} rows\).*missing_values=\[-200\]'
    with pytest.warns(UserWarning, match=expected) as records:
        getattr(model, method)(table[["sensor"]], table["level"])
    assert len(records) == 1


@pytest.mark.filterwarnings("error")
def test_new_rows_do_not_warn_of_declared_sentinel_or_ordinary_negative_value():
    training, table = make_table(300, seed=0), make_table(20, seed=1)
    training["sensor"] = (training["sensor"] - 5).round()
    table["sensor"], table.loc[:4, "level"] = -3.0, -200
    model = fit_model(training, missing_values=[-200])
    assert model.partial_fit(table[["sensor"]], table["level"]) is model


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sentinel_excluded_as_outlier_is_not_reported_as_learned(method):
    model, table = fit_model(make_table(300, seed=0)), make_table(300, seed=1)
    table.loc[:13, "level"] = -999
    with pytest.warns(OutlierWarning, match="-999") as records:
        getattr(model, method)(table[["sensor"]], table["level"])
    assert len(records) == 1

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.errors import InputError
from nearkin.tables.matching import MISSING
from nearkin.tables.schema import infer_schema
from nearkin.tables.sentinels import find_sentinels

RNG = np.random.default_rng(0)
SKEWED, NORMAL, UNIFORM = RNG.lognormal(5, 1, 1000), RNG.normal(size=1000), RNG.random(1000)
IS_MISSING = RNG.random(1000) < 0.2


def make_model(**parameters):
    return nearkin.AutoKNNRegressor(3, learn_distance=False, trend=False, **parameters)


@pytest.mark.parametrize(
    ("values", "sentinel"),
    [
        (SKEWED, -200),
        (SKEWED * 1000, -999),
        (SKEWED, 9999),
        (NORMAL * 8 + 10, -200),
        (NORMAL.astype(np.float32), np.float32(-99.9)),
        (UNIFORM * 5000 + 1000, 9999),
        (np.ceil(UNIFORM * 5), 99),
        (np.ceil(UNIFORM * 70) + 17, -1),
    ],
)
def test_find_sentinels_returns_sentinel(values, sentinel):
    assert find_sentinels(np.where(IS_MISSING, sentinel, values)) == [sentinel]


@pytest.mark.parametrize(
    "values",
    [
        np.where(IS_MISSING, 0, SKEWED + 5000),
        np.minimum(SKEWED, 999),
        np.minimum(SKEWED * 30, 9999).round(),
        np.maximum(NORMAL * 80, -99).round(),
        np.floor(UNIFORM * 30) - 1,
        np.sign(NORMAL),
        RNG.choice([19.0, 49, 99, 199, 999], 1000),
        np.full(10, np.nan),
    ],
)
def test_find_sentinels_ignores_zeros_caps_and_scales(values):
    assert find_sentinels(values) == []


@pytest.mark.parametrize("name", ["sensor", "level"])
def test_fit_warns_of_sentinel_in_feature_or_target(name):
    table = pd.DataFrame({"sensor": SKEWED, "level": UNIFORM})
    table.loc[IS_MISSING, name] = -200
    with pytest.warns(UserWarning, match=rf'^-200 .*"{name}".*missing_values=\[-200\]'):
        make_model().fit(table[["sensor"]], table["level"])


def test_missing_values_equal_nan_in_every_method(tmp_path):
    X, y = np.column_stack([SKEWED, NORMAL])[:200], (UNIFORM + NORMAL)[:200]
    X[::5, 0] = y[::7] = np.nan
    marked_X, marked_y = np.nan_to_num(X, nan=-999), np.nan_to_num(y, nan=-200)
    make_model(missing_values=[-200, -999]).fit(marked_X, marked_y).save(tmp_path / "model.knn")
    model, expected = nearkin.load(tmp_path / "model.knn"), make_model().fit(X, y)
    assert_array_equal(model.predict(marked_X), expected.predict(X))
    assert model.score(marked_X, marked_y) == expected.score(X, y)
    model.partial_fit(marked_X[:30], marked_y[:30]).refit()
    assert_array_equal(model.predict(X), expected.partial_fit(X[:30], y[:30]).refit().predict(X))


def test_missing_values_match_text_in_any_role(make_frame):
    X = make_frame(
        {
            "weight": ["5 kg", "-200 kg", "-200.0", "Unknown", "6 kg"],
            "day": ["2025-01-01", "-200", "unknown", "unknown", "2025-01-02"],
            "city": ["Rome", "unknown", "-200", "-200", "Oslo"],
        }
    )
    schema, table = infer_schema(X, missing_values=("-200", "unknown"))
    for parsed in (table, schema.parse_table(X)):
        assert np.isnan(parsed.numbers).all(axis=1).tolist() == [False, True, True, True, False]
        assert parsed.codes[:, 0].tolist() == [1, MISSING, MISSING, MISSING, 0]


def test_invalid_missing_values_raise():
    with pytest.raises(InputError, match="missing_values must be"):
        make_model(missing_values={"a": -1}).fit([[1], [2], [3]], [1, 2, 3])

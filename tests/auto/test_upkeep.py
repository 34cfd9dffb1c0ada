"""`partial_fit(replace=True)` and `forget(before=...)`."""

import datetime

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNRegressor, InputError

RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=40)).take(RNG.permutation(40)).to_numpy()
TABLE = pd.DataFrame({"house_id": [f"H{row}" for row in range(40)], "area": RNG.random(40)})
PRICES = 100 * TABLE["area"] + RNG.normal(0, 20, 40)
EXPECTED_ROWS = np.flatnonzero(np.datetime64("2024-01-11") <= DAYS).tolist()


def fit_model(table, **arguments):
    return AutoKNNRegressor(3, learn_distance=False, trend=False).fit(table, PRICES, **arguments)


@pytest.mark.parametrize(
    "before",
    [
        "2024-01-11",
        datetime.date(2024, 1, 11),
        np.datetime64("2024-01-11"),
        pd.Timestamp("2024-01-11 09:00", tz="Asia/Tokyo"),
        "2024-01-11T09:00+09:00",
    ],
    ids=repr,
)
def test_forget_before_accepts_every_type_of_date(before):
    model = fit_model(TABLE.assign(sold=pd.DatetimeIndex(DAYS, tz="UTC")))
    assert model.forget(before=before).row_numbers_.tolist() == EXPECTED_ROWS


def test_forget_before_needs_a_column_name_among_several_dates():
    model = fit_model(TABLE.assign(listed=DAYS[::-1], sold=DAYS))
    with pytest.raises(InputError, match='several date columns, "listed", "sold"'):
        model.forget(before="2024-01-11")
    assert model.forget(before="2024-01-11", column="sold").row_numbers_.tolist() == EXPECTED_ROWS


def test_forget_before_reads_a_date_that_was_constant_in_training():
    model = fit_model(TABLE.assign(month="2024-01-01"))
    model.partial_fit(TABLE[:5].assign(month="2024-02-01"), PRICES[:5])
    assert model.forget(before="2024-02", column="month").row_numbers_.tolist() == [*range(40, 45)]


@pytest.mark.parametrize(
    "arguments", [{}, {"rows": [0], "before": 1}, {"rows": [0], "column": "area"}]
)
def test_forget_needs_either_rows_or_before(arguments):
    with pytest.raises(InputError, match="either rows or before"):
        fit_model(TABLE).forget(**arguments)


def test_partial_fit_replace_equals_adding_and_forgetting():
    new_rows = pd.DataFrame({"house_id": ["H7", "H99", None], "area": [0.1, 0.5, 0.9]})
    expected = fit_model(TABLE).partial_fit(new_rows, [10, 50, 90]).forget([7])
    model = fit_model(TABLE).partial_fit(new_rows, [10, 50, 90], replace=True)
    np.testing.assert_array_equal(model.row_numbers_, expected.row_numbers_)
    np.testing.assert_array_equal(model.predict(TABLE), expected.predict(TABLE))


@pytest.mark.parametrize(("last_id", "expected"), [("0039", [7]), ("01", [])])
def test_partial_fit_replace_ignores_leading_zeros_unless_they_distinguish_ids(last_id, expected):
    ids = [f"{row:04}" for row in range(39)] + [last_id]
    model = AutoKNNRegressor(3, learn_distance=False, trend=False, roles={"house_id": "id"})
    model.fit(TABLE.assign(house_id=ids), PRICES)
    model.partial_fit({"house_id": [7], "area": [0.5]}, [50], replace=True)
    assert np.setdiff1d(range(41), model.row_numbers_).tolist() == expected


def test_forget_before_rejects_a_dotted_date_for_a_month_first_column():
    model = fit_model(TABLE.assign(sold=pd.DatetimeIndex(DAYS).strftime("%m/%d/%Y")))
    with pytest.raises(InputError, match="day or the month first"):
        model.forget(before="01.02.2024")

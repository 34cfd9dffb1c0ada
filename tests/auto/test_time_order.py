import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.time_order import resolve_time_order
from nearkin.auto.validation_summary import list_excluded_features
from nearkin.errors import InputError
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.schema import infer_schema

DATES = pd.Series(pd.date_range("2022-01-01", periods=600))
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(600, 2)), columns=["a", "b"]).assign(sold=DATES)
NOISE = RNG.normal(0, 0.2, 600)
# The effect of `a` changes sign after 150 days.
DRIFTING = (TABLE.a * np.where(np.arange(600) < 150, 1, -1) + NOISE).to_numpy()
FAST = {"learn_distance": False, "weights": "uniform", "scale": "standard"}


def resolve_order(table, time="auto", roles=None):
    schema, parsed = infer_schema(table, roles)
    return resolve_time_order(schema, FeatureTable.from_schema(schema, parsed), time)


@pytest.mark.parametrize(
    "dates",
    [
        DATES,
        DATES[::-1],
        DATES.dt.strftime("%d/%m/%Y"),
        DATES.dt.strftime("%Y-%m-01"),
        DATES.dt.strftime("%Y-%m-01")[::-1],
        DATES.mask(DATES.index % 20 == 0),
        DATES.mask(DATES.index % 70 == 0, pd.Timestamp("2099-01-01")),
        DATES + pd.to_timedelta(RNG.integers(5, size=600), "D"),
    ],
    ids=["ascending", "descending", "text", "ties", "descending-ties", "missing", "typos", "late"],
)
def test_sorted_dates_are_detected(dates):
    order = resolve_order(TABLE.assign(sold=dates.to_numpy()))
    assert (order.column_index, order.is_detected) == (2, True)


@pytest.mark.parametrize(
    "dates",
    [
        DATES.sample(frac=1, random_state=0),
        pd.concat([DATES[:200]] * 3),
        DATES.where(DATES.index % 2 == 0),
        DATES.clip(lower=DATES[580]),
        DATES[[0] * 300 + [1] * 300],
        pd.Series(np.arange(600)),
    ],
    ids=["shuffled", "panel", "half-missing", "mostly-equal", "two-dates", "numbers"],
)
def test_other_columns_are_not_detected(dates):
    assert resolve_order(TABLE.assign(sold=dates.to_numpy())) is None


def test_detection_prefers_the_more_exactly_sorted_column():
    table = TABLE.assign(sold=DATES + pd.to_timedelta(RNG.integers(9, size=600), "D"), listed=DATES)
    assert resolve_order(table).column_index == 3


@pytest.mark.parametrize("time", ["a", "A", 0, np.int64(0)])
def test_time_selects_unsorted_number_column_by_name_or_position(time):
    order = resolve_order(TABLE, time)
    assert not order.is_detected
    assert np.array_equal(order.times, TABLE.a)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("sould", 'no such column. Did you mean "sold"'),
        (9, "columns run from 0 to 5"),
        (True, "not a value of type bool"),
        (DATES, "not a value of type Series"),
        ("shop", 'role "category" and so has no order'),
        ("year", "fewer than two different values"),
        ("row_id", '"row_id": "number"'),
        ("b", "which is ignored"),
    ],
)
def test_invalid_time_raises(time, message):
    table = TABLE.assign(shop=["x", "y"] * 300, year=2022, row_id=range(600))
    with pytest.raises(InputError, match=message):
        resolve_order(table, time, {"b": "ignored"})


def test_validation_score_predicts_score_on_later_rows():
    y = (TABLE.a + np.random.default_rng(1).normal(size=40).repeat(15) + NOISE).to_numpy()
    forward, shuffled = (
        AutoKNNRegressor().fit(TABLE[:480], y[:480], time=time) for time in ("auto", None)
    )
    assert (forward.time_column_, shuffled.time_column_) == ("sold", None)
    score = forward.score(TABLE[480:], y[480:])
    assert abs(forward.validation_score_ - score) < 0.25 < shuffled.validation_score_ - score


def test_selection_keeps_weekday_and_drops_absolute_time():
    y = TABLE.a + 2 * (DATES.dt.day_of_week > 4) + NOISE
    model = AutoKNNRegressor(**FAST).fit(TABLE, y)
    assert list_excluded_features(model._model) == ["sold (absolute time)", "sold (day of year)"]
    saturdays = TABLE[:2].assign(a=0.0, b=0.0, sold=pd.to_datetime(["2022-01-08", "2030-01-05"]))
    assert np.ptp(model.predict(saturdays)) == 0
    assert np.ptp(model.predict_interval(saturdays), axis=0).max() == 0
    assert not model.explain(saturdays)[1].unusual


def test_slowly_changing_target_is_no_leak_of_the_date(recwarn):
    model = AutoKNNRegressor(**FAST).fit(TABLE, np.arange(600.0))
    assert "sold (absolute time)" not in list_excluded_features(model._model)
    assert not recwarn.list


def test_table_of_only_a_date_is_fitted():
    model = AutoKNNRegressor(**FAST).fit(TABLE[["sold"]], np.arange(600.0) + NOISE)
    assert model.predict(TABLE[["sold"]][-1:])[0] > 580


@cache
def fit_drifting_model(is_classifier):
    estimator, y = (
        (AutoKNNClassifier, DRIFTING > 0) if is_classifier else (AutoKNNRegressor, DRIFTING)
    )
    return pickle.dumps(estimator(k=30, **FAST).fit(TABLE[:500], y[:500])), y


def load_recency_model(is_classifier):
    """Return a copy of the model with a half-life of 50 days, and all targets."""
    data, y = fit_drifting_model(is_classifier)
    model = pickle.loads(data)
    order = replace(model._model.time_order, half_life=50 * 86400.0)
    model._model = replace(model._model, time_order=order)
    return model, y


def test_concept_drift_selects_a_half_life():
    model, y = pickle.loads((fitted := fit_drifting_model(False))[0]), fitted[1]
    assert 5 < model.half_life_ < 100
    assert model.score(TABLE[500:], y[500:]) > 0.8


@pytest.mark.parametrize("is_classifier", [True, False])
def test_explanation_shows_recency_weights_and_reproduces_prediction(is_classifier):
    model, y = load_recency_model(is_classifier)
    model.partial_fit(TABLE[500:550], y[500:550]).forget([3, 549])
    for explanation, prediction in zip(
        model.explain(TABLE[-3:]), model.predict(TABLE[-3:]), strict=True
    ):
        expected = 0.5 ** ((543 - explanation.rows).clip(0) / 50)
        np.testing.assert_allclose(explanation.recency_weights, expected)
        np.testing.assert_allclose(explanation.weights, expected / expected.sum())
        if is_classifier:
            assert prediction == (explanation.weights @ explanation.targets > 0.5)
        else:
            adjusted = explanation.adjusted_targets
            targets = explanation.targets if adjusted is None else adjusted
            assert explanation.weights @ targets == pytest.approx(prediction, rel=1e-12)
    assert "halves with every 50 days" in " ".join(explanation.to_text().split())


@pytest.mark.parametrize("is_classifier", [True, False])
def test_updated_model_predicts_as_its_saved_copy(is_classifier, tmp_path):
    model, y = load_recency_model(is_classifier)
    model.predict(TABLE[:1])  # Caches the weights, which the update must replace.
    model.partial_fit(TABLE[500:].assign(sold=DATES.mask(DATES.index == 510)), y[500:])
    model.save(tmp_path / "model.knn")
    loaded = nearkin.load(tmp_path / "model.knn")
    assert (loaded.time_column_, loaded.half_life_) == ("sold", 50)
    assert np.array_equal(loaded.predict(TABLE), model.predict(TABLE))


def test_forget_leaves_no_time_of_removed_row(tmp_path):
    model, _ = load_recency_model(False)
    model.forget([0, 250, 499]).save(tmp_path / "model.knn")
    content = (tmp_path / "model.knn").read_bytes()
    is_stored = [
        np.float64(DATES[row].timestamp()).tobytes() in content for row in (0, 1, 250, 499)
    ]
    assert is_stored == [False, True, False, False]


def test_refit_keeps_time_column_after_unsorted_additions():
    model, y = load_recency_model(True)
    assert model.partial_fit(TABLE[:300], y[:300]).refit().time_column_ == "sold"


def test_refit_keeps_time_order_off(tmp_path):
    AutoKNNClassifier(**FAST).fit(TABLE, DRIFTING > 0, time=None).save(tmp_path / "model.knn")
    assert nearkin.load(tmp_path / "model.knn").refit().time_column_ is None


@pytest.mark.parametrize("row_count", [3, 7])
def test_tiny_table_is_validated_forward(row_count):
    model = AutoKNNRegressor().fit(TABLE[:row_count], DRIFTING[:row_count], time="sold")
    assert np.isfinite([model.validation_score_, *model.predict(TABLE[-2:])]).all()


def test_two_rows_are_too_few_for_forward_validation():
    with pytest.raises(InputError, match="time=None"):
        AutoKNNRegressor().fit(TABLE[:2], DRIFTING[:2], time="sold")

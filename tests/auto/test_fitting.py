"""With default settings, `fit` tunes the model and reports an unbiased validation score."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import balanced_accuracy_score

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError, LeakWarning


def generate_loans(row_count, seed):
    """Return a raw table, and each row's true probability of default."""
    rng = np.random.default_rng(seed)
    income, home = rng.lognormal(10, 1, row_count), rng.choice(["own", "rent", "other"], row_count)
    debt = rng.uniform(size=row_count)
    table = pd.DataFrame(
        {
            "loan_id": [f"L{seed}-{row:05}" for row in range(row_count)],
            "income": np.where(rng.random(row_count) < 0.05, np.nan, income),
            "debt": [f"{fraction:.0%}" for fraction in debt],
            "home": home,
            "insured": rng.random(row_count) < 0.5,
            "opened": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(700, size=row_count), "D"),
            "branch": "main",
        }
    )
    return table, 1 / (1 + np.exp(1.5 * (np.log(income) - 10) - 4 * debt + 2 - (home == "rent")))


TRAIN, TRAIN_PROBABILITIES = generate_loans(1200, 0)
TEST, TEST_PROBABILITIES = generate_loans(3000, 1)
STATUS = np.where(np.random.default_rng(2).random(1200) < TRAIN_PROBABILITIES, "bad", "good")


@pytest.fixture(scope="module")
def model():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return AutoKNNClassifier().fit(TRAIN, STATUS)


def test_fit_on_raw_table_is_near_bayes_accuracy_and_estimates_it(model):
    accuracy = np.where(
        model.predict(TEST) == "bad", TEST_PROBABILITIES, 1 - TEST_PROBABILITIES
    ).mean()
    assert accuracy > np.maximum(TEST_PROBABILITIES, 1 - TEST_PROBABILITIES).mean() - 0.025
    assert model.validation_score_ == pytest.approx(accuracy, abs=0.035)
    assert model.baseline_score_ == pytest.approx(
        max(np.mean(c == STATUS) for c in ("bad", "good"))
    )


def test_predict_proba_is_near_true_probabilities(model):
    assert np.abs(model.predict_proba(TEST)[:, 0] - TEST_PROBABILITIES).mean() < 0.07


def test_fit_reports_column_roles_and_importances(model):
    assert (model.columns_["loan_id"].role, model.columns_["branch"].role) == ("id", "constant")
    importances = dict(zip(TRAIN, model.feature_importances_, strict=True))
    assert importances["income"] + importances["debt"] + importances["home"] > 0.9
    assert importances["loan_id"] == 0
    assert sum(importances.values()) == pytest.approx(1)
    assert model.k_ in model.k_curve_["k"]


def test_predict_proba_is_independent_of_batch(model):
    single_results = [model.predict_proba(TEST[row : row + 1])[0] for row in range(25)]
    np.testing.assert_array_equal(single_results, model.predict_proba(TEST)[:25])


def test_predict_matches_columns_by_name(model):
    shuffled = TEST[TEST.columns[::-1]].assign(note="extra")
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(TEST))
    with pytest.raises(InputError, match='"debt"'):
        model.predict(TEST.drop(columns="debt"))


def test_predict_proba_is_stable_for_unseen_level_or_missing_value(model):
    expected = model.predict_proba(TEST[:300])[:, 0]
    for modified in (TEST[:300].assign(home="boat"), TEST[:300].assign(home=None, insured=None)):
        assert np.abs(model.predict_proba(modified)[:, 0] - expected).mean() < 0.1


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_fit_is_independent_of_dataframe_library_and_thread_count(model, convert):
    refitted = AutoKNNClassifier(n_jobs=1).fit(convert(TRAIN), STATUS)
    np.testing.assert_array_equal(refitted.predict_proba(convert(TEST)), model.predict_proba(TEST))


def test_fit_excludes_rows_without_target_or_weight():
    rows, probabilities = TRAIN[:120], TRAIN_PROBABILITIES[:120].copy()
    probabilities[100:110] = np.nan
    model = AutoKNNRegressor().fit(rows, probabilities, sample_weight=np.arange(120) < 110)
    assert model.rows_left_out_ == {"no target": 10, "zero weight": 10, "gaps": 0}
    expected = AutoKNNRegressor().fit(rows[:100], probabilities[:100]).predict(TEST[:50])
    np.testing.assert_allclose(model.predict(TEST[:50]), expected, rtol=1e-6)


def test_fit_suppresses_noise_columns():
    rows = np.random.default_rng(0).normal(size=(1600, 25))
    labels = rows[:, 3] * rows[:, 17] > 0
    model = AutoKNNClassifier().fit(rows[:1200], labels[:1200])
    assert model.score(rows[1200:], labels[1200:]) > 0.93
    assert model.feature_importances_[[3, 17]].sum() > 0.9


def test_fit_screens_wide_table_for_informative_columns():
    rows = np.random.default_rng(0).normal(size=(160, 1300))
    labels = rows[:, 1290] + rows[:, 5] > 0
    model = AutoKNNClassifier(learn_distance=True, k=7).fit(rows, labels)
    assert set(np.argsort(model.feature_importances_)[-2:]) == {5, 1290}


def test_fit_target_encodes_thousands_of_levels_without_leakage():
    rng = np.random.default_rng(0)
    informative, noise = rng.integers(1500, size=(2, 10_000))
    table = pd.DataFrame({"zip": informative, "clerk": noise}).astype(str).radd("c")
    values = rng.normal(size=1500)[informative] + rng.normal(size=10_000) / 2
    model = AutoKNNRegressor().fit(table[:8000], values[:8000])
    score = model.score(table[8000:], values[8000:])
    assert score > 0.65
    assert model.validation_score_ == pytest.approx(score, abs=0.06)
    assert model.feature_importances_[1] < 0.05


@pytest.mark.parametrize("settings", [{}, {"select": 3, "scoring": "accuracy"}])
def test_validation_score_is_chance_for_shuffled_labels(settings):
    rng = np.random.default_rng(0)
    model = AutoKNNClassifier(**settings).fit(rng.normal(size=(200, 500)), rng.permutation(200) % 2)
    assert model.validation_score_ < 0.5 + 3 * np.sqrt(0.25 / 200)  # Three standard errors.
    assert np.abs(model.predict_proba(rng.normal(size=(200, 500))) - 0.5).mean() < 0.08


@pytest.mark.parametrize("learn_distance", [True, False])
def test_validation_holds_out_whole_groups(learn_distance):
    rng = np.random.default_rng(0)
    persons = np.repeat(np.arange(150), 4)
    rows = rng.normal(size=(150, 4))[persons] + rng.normal(size=(600, 4)) / 100
    labels, model = (
        rng.integers(2, size=150)[persons],
        AutoKNNClassifier(learn_distance=learn_distance),
    )
    assert model.fit(rows, labels, groups=np.arange(600)).validation_score_ > 0.95
    assert (
        model.fit(rows, labels, groups=[f"p{person}" for person in persons]).validation_score_ < 0.6
    )


def test_validation_is_unbiased_for_duplicates_sorted_by_class():
    levels = np.tile(["a", "a", "a", "b"], 1000), np.tile(["a", "b", "b", "b"], 1000)
    model = AutoKNNClassifier().fit(np.concatenate(levels)[:, None], np.repeat([0, 1], 4000))
    assert model.validation_score_ == pytest.approx(0.75, abs=0.04)
    np.testing.assert_allclose(model.predict_proba([["a"], ["b"]])[:, 0], [0.75, 0.25], atol=0.05)


def test_balanced_class_weight_recalls_rare_class():
    rng = np.random.default_rng(0)
    rare = rng.random(6000) < 0.04
    rows = rng.normal(size=(6000, 3)) + np.outer(rare, [1.2, 0, 0])
    scores = [
        balanced_accuracy_score(
            rare[3000:], model.fit(rows[:3000], rare[:3000]).predict(rows[3000:])
        )
        for model in (AutoKNNClassifier(), AutoKNNClassifier(class_weight="balanced"))
    ]
    assert scores[0] < 0.58
    assert scores[1] > 0.68


def test_fit_warns_of_leaking_column_and_keeps_probabilities_uncertain():
    table = TRAIN[:300].assign(written_off=np.where(STATUS[:300] == "bad", "yes", "no"))
    with pytest.warns(LeakWarning, match='determined by "written_off"\\.') as caught:
        model = AutoKNNClassifier().fit(table, STATUS[:300])
    assert caught[0].filename == __file__
    probabilities = model.predict_proba(table)
    assert ((probabilities > 1e-6) & (probabilities < 1 - 1e-6)).all()
    with pytest.warns(LeakWarning, match='determined by "odds"\\.'):
        AutoKNNRegressor().fit(
            TRAIN[:300].assign(odds=np.exp(TRAIN_PROBABILITIES[:300])), TRAIN_PROBABILITIES[:300]
        )


def test_trend_improves_score_and_stays_in_target_range():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 12))
    prices = np.exp(rows.sum(axis=1) / 4 + rng.normal(size=700) / 20)
    with_trend, without_trend = (
        AutoKNNRegressor(trend=trend, learn_distance=False).fit(rows[:400], prices[:400])
        for trend in ("auto", False)
    )
    assert (with_trend.trend_, without_trend.trend_) == (True, False)
    assert (
        with_trend.score(rows[400:], prices[400:])
        > without_trend.score(rows[400:], prices[400:]) + 0.1
    )
    extrapolated = with_trend.predict(np.outer([1e300, -1e300, 30], np.ones(12)))
    assert ((prices.min() <= extrapolated) & (extrapolated <= prices.max())).all()


def test_fit_rejects_additive_trend_without_gain():
    rows = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    assert not AutoKNNRegressor(effort="fast").fit(rows, np.sign(rows[:, 0] * rows[:, 1])).trend_


@pytest.mark.parametrize("row_count", [2, 3, 10])
@pytest.mark.parametrize("settings", [{}, {"pca": 1}, {"missing": "neighbors", "select": 1}])
def test_fit_accepts_few_rows_and_singleton_class(row_count, settings):
    table, labels = TRAIN[["income", "home"]][:row_count], ["rare"] + ["common"] * (row_count - 1)
    probabilities = AutoKNNClassifier(**settings).fit(table, labels).predict_proba(TEST[:9])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    values = AutoKNNRegressor(**settings).fit(table, np.arange(row_count)).predict(TEST[:9])
    assert ((values >= 0) & (values <= row_count - 1)).all()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_fit_is_invariant_to_scale_of_columns_and_targets(scale):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    values = rows[:, 0] + np.abs(rows[:, 1])
    model = AutoKNNRegressor().fit(rows[:150] * scale, values[:150] * scale)
    assert np.abs(model.predict(rows[150:] * scale) / scale - values[150:]).mean() < 0.15
    assert model.validation_score_ > 0.9


@pytest.mark.parametrize("X", [np.ones((30, 2)), [[f"{index}@example.org"] for index in range(30)]])
def test_fit_raises_if_every_column_is_excluded(X):
    with pytest.raises(ValueError, match=r"No column is left to learn from.*roles="):
        AutoKNNRegressor().fit(X, np.arange(30))


def test_predict_returns_constant_target():
    assert AutoKNNRegressor().fit(TRAIN[:30], [7] * 30).predict(TEST[:3]) == pytest.approx(7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": ["bad"] * 20}, "one class, 'bad'"),
        ({"y": STATUS[:19]}, "19"),
        ({"groups": [1] * 20}, "one group"),
        ({"groups": [1, 2]}, "each of the 20 rows"),
        ({"sample_weight": [np.nan] * 20}, "sample_weight contains NaN"),
    ],
)
def test_fit_raises_for_invalid_training_data(arguments, message):
    with pytest.raises(InputError, match=message):
        AutoKNNClassifier().fit(**{"X": TRAIN[:20], "y": STATUS[:20]} | arguments)

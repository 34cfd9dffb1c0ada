"""Detection of gross errors in regression targets, and their exclusion from the model."""

import warnings

import numpy as np
import pytest
from generated_tables import (
    REGRESSION_GENERATORS,
    generate_heavy_tailed_regression,
    generate_separable_regression,
)

import nearkin
from nearkin import AutoKNNRegressor, OutlierWarning
from nearkin.cleaning.target_outliers import find_target_outliers
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.schema import ParsedTable

X, Y = generate_separable_regression(600, 0)
X_TEST, Y_TEST = generate_separable_regression(1000, 1)


def replace_targets(targets, rows, value):
    targets = targets.copy()
    targets[rows] = value
    return targets


def fit_with_outliers(features, targets, **arguments):
    with pytest.warns(OutlierWarning):
        return AutoKNNRegressor().fit(features, targets, **arguments)


def find_outliers(numbers, codes, targets):
    table = ParsedTable(numbers, codes[:, None].astype(np.int32))
    features = FeatureTable(table, (codes.max() + 1,), np.arange(numbers.shape[1] + 1))
    return find_target_outliers(targets, lambda: features).tolist()


def generate_targets(kind, row_count, seed):
    """Return numeric features, level codes and targets. Level 3 is rare."""
    generator = np.random.default_rng(seed)
    numbers, noise = generator.normal(size=(row_count, 3)), generator.normal(size=row_count)
    codes = np.where(
        np.arange(row_count) >= row_count - 6, 3, generator.integers(3, size=row_count)
    )
    score = 0.8 * numbers[:, 0] + 0.5 * numbers[:, 1]
    normal = 50 + 10 * score + noise
    if kind == "one_large_row":
        numbers[-1, 0], normal[-1] = 400, 3250
    targets = {
        "normal": normal,
        "one_large_row": normal,
        "log_normal": 100 * np.exp(score + 0.4 * noise),
        "pareto": np.exp(score / 2) * (1 + generator.pareto(1.5, row_count)),
        "claims": (generator.random(row_count) < 0.1) * np.exp(7 + score / 2 + noise),
        "counts": 1.0 * generator.poisson(np.exp(score - 1)),
        "rare_level": normal + 5000 * (codes == 3) * np.exp(0.3 * noise),
        "rare_interval": normal + 5000 * (numbers[:, 2] > 2.4),
    }
    return numbers, codes, targets[kind]


KINDS = ["normal", "log_normal", "pareto", "claims", "counts", "rare_level", "rare_interval"]


@pytest.mark.parametrize("kind", [*KINDS, "one_large_row"])
def test_find_target_outliers_accepts_real_tails(kind):
    for seed in range(3):
        assert find_outliers(*generate_targets(kind, 2000, seed)) == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "value"), [([7], 999_999), ([7], -999_999), ([7], 1e308), (range(0, 200, 10), 999_999)]
)
def test_find_target_outliers_reports_gross_values(kind, rows, value):
    numbers, codes, targets = generate_targets(kind, 2000, 0)
    assert find_outliers(numbers, codes, replace_targets(targets, rows, value)) == list(rows)


@pytest.mark.parametrize(
    ("kind", "row_count", "factor"),
    [("normal", 30, 100), ("normal", 150, 10), ("normal", 2000, 10), ("log_normal", 2000, 100)],
)
def test_find_target_outliers_reports_dropped_decimal_point(kind, row_count, factor):
    numbers, codes, targets = generate_targets(kind, row_count, 0)
    row = np.argsort(targets)[row_count // 2]
    targets[row] *= factor
    assert find_outliers(numbers, codes, targets) == [row]


@pytest.mark.parametrize("row_count", [120, 600])
def test_find_target_outliers_accepts_moderate_new_maximum(row_count):
    for seed in range(5):
        numbers, codes, targets = generate_targets("normal", row_count, seed)
        targets[0] = targets.max() + 2 * targets.std()
        assert find_outliers(numbers, codes, targets) == []


def test_find_target_outliers_accepts_level_shift_but_not_adjacent_errors():
    numbers, codes, targets = generate_targets("normal", 2000, 0)
    targets[100:110] += 5000
    assert find_outliers(numbers, codes, targets) == []
    assert find_outliers(numbers, codes, replace_targets(targets, 105, 999_999)) == [105]
    targets = replace_targets(targets, range(100, 110), [99_999, 999_999, 9_999_999] * 3 + [50])
    assert find_outliers(numbers, codes, targets) == list(range(100, 109))


def test_find_target_outliers_reports_errors_in_table_sorted_by_target():
    numbers, codes, targets = generate_targets("normal", 2000, 0)
    targets[[3, 500, 900]] *= 100
    order = np.argsort(targets)
    assert find_outliers(numbers[order], codes[order], targets[order]) == [1997, 1998, 1999]


def test_fit_names_outlier_and_keeps_score():
    features, targets = generate_separable_regression(3000, 2)
    with pytest.warns(OutlierWarning, match=r"row 1234 \(999999\)") as records:
        model = AutoKNNRegressor().fit(features, replace_targets(targets, 1234, 999_999))
    assert records[0].filename == __file__
    assert model.outlier_rows_.tolist() == [1234]
    assert model.score(X_TEST, Y_TEST) > 0.99
    assert model.validation_score_ > 0.99


@pytest.mark.parametrize("kind", ["noisy", "imbalanced", "categorical", "heavy_tailed"])
def test_fit_with_outliers_equals_fit_without_their_rows(kind):
    features, targets = REGRESSION_GENERATORS[kind](150, 0)
    model = fit_with_outliers(features, replace_targets(targets, [148, 149], [999_999, -54_321]))
    expected = AutoKNNRegressor().fit(features[:148], targets[:148])
    np.testing.assert_array_equal(model.predict(features), expected.predict(features))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A model whose row 0 has no target, and whose row 9 is an outlier and a group of its own."""
    targets = replace_targets(Y, [0, 9], [np.nan, 999_999])
    groups = replace_targets(np.arange(len(Y)) // 2, 9, -1)
    path = tmp_path_factory.mktemp("outliers") / "model.knn"
    fit_with_outliers(X, targets, groups=groups).save(path)
    return path


def test_outlier_does_not_affect_explanations_intervals_or_audit(model_path):
    model = nearkin.load(model_path)
    assert model.outlier_rows_.tolist() == [9]
    explanation = model.explain(X[9:10])[0]
    assert 9 not in explanation.rows
    assert explanation.prediction == model.predict(X[9:10])[0] == pytest.approx(Y[9], abs=0.5)
    assert np.abs(model.predict_interval(X_TEST * 2)).max() < 100
    findings = model.audit()
    assert findings["row"][findings["label_doubt"].argmax()] == 9
    assert findings["doubtful"][findings["row"] == 9].all()
    assert np.abs(findings["suggested"]).max() < 20


def test_forget_and_refit_track_outlier_rows(model_path):
    model = nearkin.load(model_path).forget([3])
    assert model._model.encoder.trend.max_target < 20
    with pytest.warns(OutlierWarning, match="row 9 "):
        model.refit()
    assert model.outlier_rows_.tolist() == [9]
    assert model.forget([9]).outlier_rows_.tolist() == []


@pytest.mark.parametrize("batch_size", [1, 50])
def test_partial_fit_excludes_added_outlier(model_path, batch_size):
    model = nearkin.load(model_path)
    with pytest.warns(OutlierWarning, match=r"row 600 \(-4321\)"):
        model.partial_fit(X_TEST[:batch_size], replace_targets(Y_TEST[:batch_size], 0, -4321))
    assert model.outlier_rows_.tolist() == [9, 600]
    assert model.score(X_TEST, Y_TEST) > 0.98
    assert model.explain(X_TEST[:1])[0].prediction == model.predict(X_TEST[:1])[0]


def test_partial_fit_accepts_real_tail():
    features, targets = generate_heavy_tailed_regression(2000, 0)
    with warnings.catch_warnings(action="error"):
        model = AutoKNNRegressor().fit(features[:200], targets[:200])
        model.partial_fit(features[200:], targets[200:])
    assert len(model._model.reference_indices) == 2000

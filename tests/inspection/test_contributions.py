"""Contributions against exact Shapley values and against known generated effects."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNeighborsClassifier, KNeighborsRegressor
from nearkin.inspection import shapley_estimator
from nearkin.inspection.shapley_estimator import fit_estimator
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.schema import ParsedTable

KIND_EFFECTS = {"flat": -1.0, "house": 0.0, "villa": 1.0}


def to_features(numbers):
    table = ParsedTable(numbers, np.empty((len(numbers), 0), np.int32))
    return FeatureTable(table, (), np.arange(numbers.shape[1]))


def estimate_function_effects(function, pool, queries, priors):
    """Return the effects on `function` of a matrix, and the number of rows that it was given."""
    row_counts = []

    def predict(features):
        row_counts.append(len(features))
        return function(features.table.numbers)[:, None]

    estimator = fit_estimator(predict, to_features(pool), priors)
    row_counts.clear()
    outputs, indices = function(queries), np.zeros(len(queries), int)
    effects = estimator.estimate_effects(predict, to_features(queries), indices)
    np.testing.assert_allclose(effects.sum(axis=1) + estimator.references, outputs, atol=1e-9)
    return effects, sum(row_counts)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def get_effects(explanations, names):
    return np.array([[item.contributions[name] for name in names] for item in explanations])


def generate_houses(row_count, seed):
    """Return a table, its noiseless target, and each column's Shapley value under that target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.uniform(-1, 1, (row_count, 5)), columns=["line", "bowl", "a", "b", "noise"]
    )
    X["kind"], X["house_id"] = rng.choice(list(KIND_EFFECTS), row_count), np.arange(row_count)
    half = 1.5 * X["a"] * X["b"]  # Two independent centered columns share their product equally.
    effects = [2 * X["line"], 3 * X["bowl"] ** 2 - 1, half, half, 0 * half]
    effects = np.column_stack([*effects, X["kind"].map(KIND_EFFECTS), 0 * half])
    return X, effects.sum(axis=1), effects


def test_estimate_is_exact_for_additive_function(monkeypatch):
    monkeypatch.setattr(shapley_estimator, "_MAX_BLOCK_ELEMENTS", 9000)
    pool, queries = np.split(np.random.default_rng(0).exponential(size=(266, 3)), [256])

    def compute_terms(x):
        return np.column_stack([x[:, 0] ** 2, np.sin(3 * x[:, 1]), x[:, 2] > 2])

    effects, _ = estimate_function_effects(
        lambda x: compute_terms(x).sum(axis=1), pool, queries, np.ones(3)
    )
    expected = compute_terms(queries) - compute_terms(pool).mean(axis=0)
    np.testing.assert_allclose(effects, expected, atol=1e-9)


def test_estimate_splits_interaction_equally():
    pool, queries = np.split(np.random.default_rng(0).uniform(-1, 1, (612, 3)), [512])
    effects, _ = estimate_function_effects(lambda x: x[:, 0] * x[:, 1], pool, queries, np.ones(3))
    assert compute_relative_error(effects[:, :2], queries[:, :1] * queries[:, 1:2] / 2) < 0.3
    np.testing.assert_allclose(effects[:, 2], 0, atol=1e-12)


def test_sharp_boundary_between_correlated_clusters_gets_more_paths():
    rng = np.random.default_rng(0)
    pool = rng.choice([-1, 1], (512, 1)) + rng.normal(0, 0.3, (512, 12))
    effects, row_count = estimate_function_effects(
        lambda x: (x.sum(axis=1) > 0).astype(float), pool, np.ones((1, 12)), np.ones(12)
    )
    assert 256 < row_count <= 1000
    assert compute_relative_error(effects, np.full(12, 0.5 / 12)) < 0.7  # Equal, by symmetry.


def test_wide_table_has_bounded_cost_and_accurate_effects():
    pool, queries = np.split(np.random.default_rng(0).normal(size=(532, 600)), [512])
    slopes = np.random.default_rng(1).permutation(1 / np.arange(1, 601))
    effects, row_count = estimate_function_effects(lambda x: x @ slopes, pool, queries, slopes**2)
    assert row_count <= 256 * len(queries)
    assert compute_relative_error(effects, queries * slopes) < 0.2


def test_regressor_contributions_recover_generated_effects():
    X, y, _ = generate_houses(3000, 0)
    model = AutoKNNRegressor().fit(X, y + np.random.default_rng(1).normal(0, 0.2, len(y)))
    queries, _, expected = generate_houses(60, 2)
    explanations = model.explain(queries)
    effects, reference = get_effects(explanations, X.columns), explanations[0].reference
    np.testing.assert_allclose(reference + effects.sum(axis=1), model.predict(queries), atol=1e-9)
    assert reference == pytest.approx(y.mean(), abs=0.05)
    assert compute_relative_error(effects, expected) < 0.2
    assert compute_relative_error(effects[:, 2:4], expected[:, 2:4]) < 0.4
    assert np.abs(effects[:, 4]).mean() < 0.05
    assert not effects[:, 6].any()
    magnitudes = np.abs(list(explanations[0].contributions.values()))
    assert (np.diff(magnitudes) <= 0).all()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"costs": {"high": 9}},
        {"learn_distance": False, "missing": "neighbors", "pca": 3},
        {"metric": "hamming", "condense": True},
    ],
    ids=["default", "costs", "pca", "hamming"],
)
def test_classifier_contributions_sum_to_probability_of_predicted_class(settings):
    X, y, _ = generate_houses(200, 0)
    X.loc[::7, "line"], labels = np.nan, np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]
    model = AutoKNNClassifier(**settings).fit(X[8:], labels[8:])
    model.partial_fit(X[:1].assign(kind="barn"), ["mid"])
    for item, row in zip(model.explain(X[:8]), model.predict_proba(X[:8]), strict=True):
        expected = row[model.classes_ == item.prediction].item()
        assert item.reference + sum(item.contributions.values()) == pytest.approx(expected)
        data = item.to_dict(reasons=2)
        listed = sum(reason["effect"] for reason in data["reasons"])
        assert data["reference"] + listed + data["other_effect"] == pytest.approx(expected)


def test_text_column_gets_one_contribution_with_correct_sign():
    rng = np.random.default_rng(0)
    is_good, sizes = rng.random(400) < 0.5, rng.uniform(-1, 1, 400)
    words = [f"word{letter}{other}" for letter in "abcdefg" for other in "abcdefg"]
    notes = [
        f"it is in {'splendid' if good else 'dreadful'} order {' '.join(rng.choice(words, 4))}"
        for good in is_good
    ]
    X = {"notes": [*notes[:-1], None], "size": sizes}
    model = AutoKNNRegressor(roles={"notes": "text"}).fit(X, 4 * is_good + sizes)
    queries = {"notes": [*notes[:20], None], "size": sizes[20:41]}
    explanations = model.explain(queries)
    expected = np.column_stack([4 * (is_good[:20] - is_good.mean()), sizes[20:40]])
    assert compute_relative_error(get_effects(explanations[:20], X), expected) < 0.2
    assert abs(explanations[20].contributions["notes"]) < 2.5
    assert "notes (<text>) " in explanations[0].to_text(width=500)


def test_single_column_gets_whole_difference():
    X = [[1.0], [2.0], [4.0], [8.0]]
    item = AutoKNNRegressor().fit(X, [1.0, 2.0, 4.0, 8.0]).explain([[7.0]])[0]
    assert item.contributions == {"x0": pytest.approx(item.prediction - item.reference)}


def test_contributions_are_independent_of_batch_and_release_model():
    X, y, _ = generate_houses(100, 0)
    model = AutoKNNRegressor(learn_distance=False).fit(X[5:], y[5:])
    assert model.explain(X[:5])[3].contributions == model.explain(X.iloc[3])[0].contributions
    reference = weakref.ref(model._model)
    del model
    gc.collect()
    assert reference() is None


def test_drop_in_contributions_are_computed_only_on_access():
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    item = KNeighborsRegressor(10).fit(X, 3 * X[:, 0]).explain([[0.5, 0.5]])[0]
    assert item.contributions == pytest.approx({"x0": 1.5, "x1": 0}, abs=0.15)
    assert item.to_dict()["reasons"] == []
    item = KNeighborsClassifier().fit(X, np.where(X[:, 1] > 0, "b", "a")).explain([[0.5, 0.5]])[0]
    assert item.contributions == pytest.approx({"x0": 0, "x1": 0.5}, abs=0.06)


@pytest.mark.parametrize(
    ("X", "metric"), [(csr_array(np.eye(900)), "euclidean"), (1 - np.eye(900), "precomputed")]
)
def test_sparse_and_precomputed_rows_have_no_contributions(X, metric):
    item = KNeighborsRegressor(metric=metric).fit(X, np.arange(900)).explain(X[:1])[0]
    assert (item.contributions, item.reference) == (None, None)

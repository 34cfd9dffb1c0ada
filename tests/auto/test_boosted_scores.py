"""Boosted trees improve predictions, and leave the guarantees of the vote intact."""

import copy
import os
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.inspection.explain_auto import explain_training_rows
from nearkin.preprocessing.boosted_scorer import fit_boosted_scorer
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.score_coordinates import ScoreContext, ScoreSource
from nearkin.tables.schema import ParsedTable
from nearkin.tuning.score_selection import fit_source

TASKS = ("classification", "regression")


def generate_table(task, row_count, seed):
    """The target has narrow steps, and an interaction of two categories."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (row_count, 3)), columns=["a", "b", "noise"])
    codes = rng.integers(9, size=(2, row_count))
    X["shop"], X["item"] = np.array(list("abcdefghi"))[codes]
    signs = np.random.default_rng(0).choice([-1, 1], (9, 9))[*codes]
    values = signs + np.sign(X["a"] - 0.3) * (X["b"] > -0.5) + rng.normal(0, 0.4, row_count)
    return X, (values > 0.5 if task == "classification" else values).to_numpy()


@cache
def fit_model(task, **parameters):
    estimator_class = AutoKNNClassifier if task == "classification" else AutoKNNRegressor
    return estimator_class(**{"n_jobs": 1} | parameters).fit(*generate_table(task, 1200, 1))


def predict_outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def fit_scores(numbers, codes, targets, fit_indices=None):
    level_counts = tuple(codes.max(axis=0, initial=0) + 1)
    sources = np.arange(numbers.shape[1] + codes.shape[1])
    features = FeatureTable(ParsedTable(numbers, codes.astype(np.int32)), level_counts, sources)
    context = ScoreContext(len(sources), np.random.default_rng(0), 1)
    return fit_source(
        ScoreSource(fit_boosted_scorer, (), 0), features, targets, fit_indices, context
    )


@pytest.mark.parametrize("task", TASKS)
def test_default_effort_beats_fast_effort_and_validation_score_matches_test(task):
    model, fast, test = (
        fit_model(task),
        fit_model(task, effort="fast"),
        generate_table(task, 2000, 2),
    )
    assert model._model.encoder.score_blocks
    assert not fast._model.encoder.score_blocks
    assert model.score(*test) > fast.score(*test)
    assert -0.06 < model.validation_score_ - model.score(*test) < 0.02


@pytest.mark.parametrize("parameters", [{"learn_distance": False}, {"select": 2}])
def test_textbook_settings_ignore_effort(parameters):
    X, y = generate_table("regression", 320, 1)
    default, fast = (
        AutoKNNRegressor(5, effort=effort, **parameters).fit(X, y) for effort in ("auto", "fast")
    )
    np.testing.assert_array_equal(default.predict(X[:50]), fast.predict(X[:50]))


def test_unknown_effort_raises():
    with pytest.raises(nearkin.InputError, match=r"effort.*fast"):
        fit_model("regression", effort="quick")


def test_intervals_sets_and_probabilities_are_calibrated():
    X, y = generate_table("regression", 2000, 2)
    low, high = fit_model("regression").predict_interval(X, 0.9).T
    assert 0.87 < ((low <= y) & (y <= high)).mean() < 0.96
    model, labels = fit_model("classification"), y > 0.5
    assert np.asarray(model.predict_set(X, 0.95))[np.arange(2000), labels * 1].mean() > 0.93
    assert abs(model.predict_proba(X).max(axis=1).mean() - model.score(X, labels)) < 0.04


def test_prediction_is_weighted_vote_of_explained_rows():
    model, (_, y) = fit_model("regression"), generate_table("regression", 1200, 1)
    X = generate_table("regression", 10, 2)[0]
    for explanation, prediction in zip(model.explain(X), model.predict(X), strict=True):
        np.testing.assert_array_equal(explanation.targets, y[explanation.rows])
        mean = np.average(explanation.adjusted_targets, weights=explanation.weights)
        assert mean == pytest.approx(prediction)


def test_neighbors_resemble_query_in_its_columns():
    X, queries = (
        generate_table("classification", 1200, 1)[0],
        generate_table("classification", 300, 2)[0],
    )
    neighbors = fit_model("classification").kneighbors(queries, 5, return_distance=False)
    for name in "shop", "item":  # A random row matches in 1 of 9 cases.
        assert (X[name].to_numpy()[neighbors] == queries[[name]].to_numpy()).mean() > 0.5


def test_fold_scores_are_independent_of_validation_targets():
    rng = np.random.default_rng(0)
    numbers, codes, values = (
        rng.normal(size=(600, 2)),
        rng.integers(90, size=(600, 2)),
        np.zeros(600),
    )
    values += numbers[:, 0] + codes[:, 0] % 2
    first, second = (
        fit_scores(numbers, codes, Targets(y, 0, np.ones(600), None), np.arange(480)).scores
        for y in (values, np.append(values[:480], -values[480:]))
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_training_scores_do_not_reveal_target_of_row_or_group(repeat_count):
    rng, groups = np.random.default_rng(0), np.arange(1000).repeat(repeat_count)
    numbers, codes = rng.normal(size=(1000, 3)), rng.integers(400, size=(1000, 2))
    labels = rng.integers(2, size=1000)[groups]
    fit = fit_scores(
        numbers[groups], codes[groups], Targets(labels, 2, np.ones(len(groups)), groups)
    )
    # A leak correlates positively. The folds' intercepts give a slight negative correlation.
    assert -0.2 < np.corrcoef(fit.scores[:, 0], labels)[0, 1] < 0.1


@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_scores_are_finite_for_extreme_values_and_weights(scale):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(300, 2))
    values, numbers[:3, 0] = scale * np.exp(numbers[:, 1] - 4), [1e308, -1e308, 1e300]
    targets = Targets(values, 0, 10.0 ** rng.integers(-12, 1, 300), None)
    with warnings.catch_warnings(action="error"):
        fit = fit_scores(numbers, np.empty((300, 0), int), targets)
    assert np.isfinite(fit.scores).all()
    assert not np.isneginf(fit.scorer.bin_edges).any()


def test_audit_and_training_row_explanations_use_out_of_fold_scores():
    model = fit_model("regression")._model
    estimator = copy.copy(fit_model("regression"))
    # Without its trees the model must give the same results, since it reads only stored scores.
    block = model.encoder.score_blocks[0]
    ensembles = tuple(replace(e, leaf_values=0 * e.leaf_values) for e in block.scorer.ensembles)
    blocks = (block._replace(scorer=replace(block.scorer, ensembles=ensembles)),)
    estimator._model = replace(model, encoder=replace(model.encoder, score_blocks=blocks))
    original = copy.copy(fit_model("regression"))
    first, second = (e.forget([0]).audit()["suggested"] for e in (original, estimator))
    np.testing.assert_array_equal(first, second)
    first, second = (explain_training_rows(e._model, [7])[0] for e in (original, estimator))
    assert first.prediction == second.prediction


@pytest.mark.parametrize("task", TASKS)
def test_saved_model_predicts_identically_and_adding_then_forgetting_restores_it(task, tmp_path):
    fit_model(task).save(tmp_path / "model.knn")
    model, (X, y) = nearkin.load(tmp_path / "model.knn"), generate_table(task, 100, 2)
    expected = predict_outputs(fit_model(task), X)
    np.testing.assert_array_equal(predict_outputs(model, X), expected)
    model.partial_fit(X[:50].assign(shop=["new", "a"] * 25), y[:50])
    assert model.kneighbors(X[:1].assign(shop="new"), 1)[1].item() == 1200
    model.forget(range(1200, 1250))
    np.testing.assert_allclose(predict_outputs(model, X), expected, rtol=1e-6)


def test_forget_removes_bin_edges_and_level_statistics(tmp_path):
    model, X = copy.copy(fit_model("regression")), generate_table("regression", 1200, 1)[0]
    scorer, rows = model._model.encoder.score_blocks[0].scorer, np.flatnonzero(X["shop"] == "c")
    values = X["a"].to_numpy()[rows]
    assert np.isin(values, scorer.bin_edges).any()
    model.forget(rows).save(tmp_path / "model.knn")
    content = (tmp_path / "model.knn").read_bytes()
    assert not any(value.tobytes() in content for value in values)
    scorer = model._model.encoder.score_blocks[0].scorer
    tables = scorer.category_tables[:, : scorer.category_keys.compute_offsets()[1]]
    np.testing.assert_array_equal(tables[:, 4], tables[:, -1])  # "c" is like an unseen level.


def test_two_threads_fit_same_model():
    X = generate_table("classification", 200, 2)[0]
    serial, parallel = fit_model("classification"), fit_model("classification", n_jobs=2)
    np.testing.assert_array_equal(parallel.predict_proba(X), serial.predict_proba(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_fits_same_model():
    X, y = generate_table("classification", 300, 1)
    expected = AutoKNNClassifier(5, n_jobs=2).fit(X, y).predict_proba(X)
    if not (pid := os.fork()):
        is_same = False
        try:
            is_same = (AutoKNNClassifier(5, n_jobs=2).fit(X, y).predict_proba(X) == expected).all()
        finally:
            os._exit(int(not is_same))
    assert os.waitpid(pid, 0)[1] == 0


def test_deferred_importances_ignore_later_changes_to_training_array():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X[:, 1] + np.random.default_rng(1).normal(0, 0.3, 200)
    first, second = (AutoKNNRegressor(learn_distance=False).fit(X, y) for _ in range(2))
    expected = first.feature_importances_
    X[:] = 0
    np.testing.assert_array_equal(second.feature_importances_, expected)
    assert expected[1] > 0.9


def test_regression_scores_do_not_reveal_target_through_additive_baseline():
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(400, 10)), rng.integers(50, size=(400, 4))
    signal, noise = rng.normal(size=50)[codes].sum(axis=1), rng.normal(size=400)
    fit = fit_scores(numbers, codes, Targets(signal + noise, 0, np.ones(400), None))
    assert np.corrcoef(fit.scores[:, 0], signal)[0, 1] > 0.7
    assert abs(np.corrcoef(fit.scores[:, 0] * fit.trend.scale - signal, noise)[0, 1]) < 0.15


def test_regression_scores_follow_smooth_effects_closely():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(700, 8))
    targets = Targets(numbers.sum(axis=1), 0, np.ones(700), None)
    fit = fit_scores(numbers, np.empty((700, 0), int), targets, np.arange(500))
    assert np.corrcoef(fit.scores[500:, 0], targets.values[500:])[0, 1] > 0.99


def test_numeric_codes_are_learned_by_value_and_forgotten(tmp_path):
    rng = np.random.default_rng(0)
    prices, indices = rng.uniform(size=300), rng.integers(300, size=2500)
    X = pd.DataFrame({"price": prices[indices], "noise": rng.normal(size=2500)})
    y = rng.random(300)[indices] < 0.5
    model = AutoKNNClassifier(n_jobs=1).fit(X[:2000], y[:2000])
    assert [
        levels.column for levels in model._model.encoder.score_blocks[0].scorer.value_levels
    ] == [0]
    assert model.score(X[2000:], y[2000:]) > 0.95
    model.forget(np.flatnonzero(indices[:2000] == 0)).save(tmp_path / "model.knn")
    assert prices[0].tobytes() not in (tmp_path / "model.knn").read_bytes()
    assert nearkin.load(tmp_path / "model.knn").score(X[2000:], y[2000:]) > 0.95


def test_large_table_drops_minor_components_in_its_encoder(monkeypatch):
    full = fit_model("classification")
    monkeypatch.setattr("nearkin.tuning.tuner.LARGE_ROW_COUNT", 0)
    monkeypatch.setattr("nearkin.tuning.score_selection._TRUNCATION_TOLERANCE", 0.5)
    X, y = generate_table("classification", 1200, 1)
    model = AutoKNNClassifier(n_jobs=1).fit(X, y)
    embeddings = model._model.get_embeddings()
    assert embeddings.shape[1] < full._model.get_embeddings().shape[1]
    assert model.score(*generate_table("classification", 500, 2)) > 0.8
    reencoded = model.forget([1199])._model.get_embeddings()
    np.testing.assert_allclose(reencoded, embeddings[:-1], atol=1e-3)

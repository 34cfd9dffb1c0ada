"""Thresholds, costs and per-class prediction sets."""

import pickle
from copy import copy
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import nearkin
from nearkin import AutoKNNClassifier, InputError


def generate_loans(row_count, seed):
    """Return rows of which about 7% are bad, and few are more probably bad than good."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    is_bad = rng.random(row_count) < 1 / (1 + np.exp(3 - X[:, 0]))
    return X, np.where(is_bad, "bad", "good")


X_TRAIN, Y_TRAIN = generate_loans(1500, 0)
X_TEST, Y_TEST = generate_loans(4000, 1)
GRADES = np.array(list("ABC"))[np.digitize(X_TRAIN[:200, 0] + X_TRAIN[200:400, 0], [0, 1.5])]


@pytest.fixture(scope="module")
def _fitted_model():
    return AutoKNNClassifier(learn_distance=False).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture
def model(_fitted_model):
    return copy(_fitted_model)


def fit_grades(**parameters):
    return AutoKNNClassifier(15, learn_distance=False, **parameters).fit(X_TRAIN[:200], GRADES)


def test_threshold_changes_predict_but_not_predict_proba(model):
    probabilities = model.predict_proba(X_TEST)
    model.set_params(threshold={"bad": 0.1})
    np.testing.assert_array_equal(model.predict_proba(X_TEST), probabilities)
    np.testing.assert_array_equal(model.predict(X_TEST) == "bad", probabilities[:, 0] >= 0.1)
    assert np.mean(model.predict(X_TEST)[Y_TEST == "bad"] == "bad") > 0.3


def test_costs_predict_the_class_of_lowest_expected_cost():
    model = fit_grades(costs={"C": 8, "A": 0.5})
    probabilities = fit_grades().predict_proba(X_TEST)
    expected_costs = probabilities @ ((1 - np.eye(3)) * [[0.5], [1], [8]])
    expected = model.classes_[expected_costs.argmin(axis=1)]
    np.testing.assert_array_equal(model.predict(X_TEST), expected)


def test_set_params_equals_a_fit_and_is_reversible(model):
    score, predictions = model.validation_score_, model.predict(X_TEST)
    fitted = clone(model.set_params(threshold={"bad": 0.1})).fit(X_TRAIN, Y_TRAIN)
    assert model.validation_score_ == fitted.validation_score_ < score - 0.05
    assert model.validation_score_ == pytest.approx(model.score(X_TEST, Y_TEST), abs=0.04)
    model.set_params(costs={"bad": 9}, threshold=None)
    np.testing.assert_array_equal(model.predict(X_TEST), fitted.predict(X_TEST))
    model.costs = None
    assert model.validation_score_ == score
    np.testing.assert_array_equal(model.predict(X_TEST), predictions)


@pytest.mark.parametrize("parameters", [{"threshold": {"bad": 0.1}}, {"costs": {"bad": 8}}])
def test_rule_survives_saving_and_pickling(model, parameters, tmp_path):
    model.set_params(**parameters).save(tmp_path / "model.knn")
    for loaded in (nearkin.load(tmp_path / "model.knn"), pickle.loads(pickle.dumps(model))):
        assert loaded.get_params() == model.get_params()
        assert loaded.validation_score_ == model.validation_score_
        np.testing.assert_array_equal(loaded.predict(X_TEST[:200]), model.predict(X_TEST[:200]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"threshold": 0.1}, "must map one class"),
        ({"threshold": {"bad": 10}}, "between 0 and 1"),
        ({"threshold": {"bad": 0.1, "good": 0.9}}, "one class"),
        ({"threshold": {"default": 0.1}}, 'names "default", but the classes are "bad", "good"'),
        ({"costs": {"bad": -1}}, "above 0"),
        ({"costs": {"bad": np.nan}}, "finite"),
        ({"costs": {"bad": 2, "BAD": 3}}, "names one class"),
        ({"costs": {"bad": 8}, "threshold": {"bad": 0.1}}, "cannot be combined"),
    ],
)
def test_invalid_rule_raises_and_leaves_the_model_unchanged(model, parameters, message):
    with pytest.raises(InputError, match=message):
        model.set_params(**parameters)
    assert (model.threshold, model.costs, model._model.decision_rule) == (None, None, None)
    with pytest.raises(InputError, match=message):
        AutoKNNClassifier(**parameters).fit(X_TRAIN, Y_TRAIN)


def test_threshold_requires_two_classes():
    with pytest.raises(InputError, match="needs two classes, but there are 3"):
        fit_grades(threshold={"A": 0.2})


def test_rule_follows_classes_through_updates():
    model = fit_grades(costs={"C": 8})
    model.partial_fit(X_TEST[:2], ["AA", "AA"]).forget(np.flatnonzero(GRADES == "A"))
    assert model.classes_.tolist() == ["AA", "B", "C"]
    expected = model.classes_[(model.predict_proba(X_TEST) * [1, 1, 8]).argmax(axis=1)]
    np.testing.assert_array_equal(model.predict(X_TEST), expected)
    np.testing.assert_allclose(model._model.validation.probabilities.sum(axis=1), 1)
    model.forget(np.flatnonzero(GRADES == "C")).refit()
    assert set(model.predict(X_TEST[:50])) == {"B"}


def test_version_1_model_accepts_a_rule_and_measures_it_only_after_refit():
    model = nearkin.load(Path(__file__).parents[1] / "storage/fixtures/v1/auto-classifier.knn")
    assert np.isnan(model.set_params(costs={"high": 1e9}).validation_metrics_["recall"])
    assert model.refit().validation_metrics_["recall"] == 1


def test_explanation_reproduces_a_prediction_exactly_at_the_threshold(model):
    probabilities = model.predict_proba(X_TEST[:12])[:, 0]
    for threshold in (*probabilities[:4], np.nextafter(probabilities[0], 1)):
        model.set_params(threshold={"bad": threshold})
        explanations = model.explain(X_TEST[:12])
        assert [e.prediction for e in explanations] == model.predict(X_TEST[:12]).tolist()
        for explanation in explanations:
            step = explanation.adjustments[-1]
            assert (step.name, step.parameters["threshold"]) == ("threshold", threshold)
            assert (step.before["bad"] >= threshold) == (explanation.prediction == "bad")


def test_explanation_names_the_costs():
    model = fit_grades(costs={"C": 8})
    explanations = model.explain(X_TEST[:20])
    assert [e.prediction for e in explanations] == model.predict(X_TEST[:20]).tolist()
    step = explanations[0].adjustments[-1]
    assert step.parameters["costs"] == {"A": 1, "B": 1, "C": 8}
    assert max(step.after, key=step.after.get) == explanations[0].prediction
    assert "Costs" in str(explanations[0])


@pytest.mark.parametrize("coverage", [0.7, 0.9])
def test_per_class_sets_cover_the_rare_class(model, coverage):
    marginal, per_class = (model.predict_set(X_TEST, coverage, per_class=x) for x in (False, True))
    assert marginal[Y_TEST == "bad", 0].mean() < 0.2
    assert per_class.any(axis=1).all()
    for index, label in enumerate(model.classes_):
        assert per_class[label == Y_TEST, index].mean() == pytest.approx(coverage, abs=0.09)


def test_per_class_sets_always_include_a_class_with_too_few_rows():
    model = fit_grades().partial_fit(X_TEST[:1], ["D"])
    with pytest.warns(UserWarning, match='Too few held-out rows are of the class "D"'):
        assert model.predict_set(X_TEST[:50], 0.8, per_class=True)[:, 3].all()

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from nearkin import AutoKNNClassifier, AutoKNNRegressor, LeakWarning, load
from nearkin.report.assessment import assess_model

RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(400, 3)), columns=list("abc"))
FAST_SETTINGS = {"learn_distance": False, "metric": "euclidean"}


def test_good_model_reports_wilson_interval_and_baseline(classifier):
    assessment, correct_count = (
        assess_model(classifier._model),
        round(300 * classifier.validation_score_),
    )
    low, high = binomtest(correct_count, 300).proportion_ci(method="wilson")
    assert (assessment.level, assessment.warnings) == ("good", [])
    assert f"between {low:.1%} and {high:.1%}" in assessment.sentences[0]
    assert f"would get {classifier.baseline_score_:.1%} right" in assessment.sentences[1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("estimator_type", [AutoKNNClassifier, AutoKNNRegressor])
def test_model_of_noise_is_no_better_than_guessing(estimator_type, seed):
    target = np.random.default_rng(seed).integers(0, 2, len(NOISE))
    assessment = assess_model(estimator_type(**FAST_SETTINGS).fit(NOISE, target)._model)
    assert assessment.level == "weak"
    assert "no better than guessing" in assessment.headline


def test_high_accuracy_from_class_imbalance_is_no_better_than_guessing():
    target = np.where(np.arange(400) < 20, "fraud", "fine")
    assessment = assess_model(AutoKNNClassifier(**FAST_SETTINGS).fit(NOISE, target)._model)
    assert "no better than guessing" in assessment.headline
    assert assessment.warnings == [
        "It mostly misses “fraud” (0 of 20 rows found). To find more, set threshold."
    ]


def test_class_weighted_model_is_assessed_by_balanced_measure():
    target = NOISE.a + 0.8 * np.random.default_rng(1).normal(size=400) > 1.7
    model = AutoKNNClassifier(k=40, class_weight="balanced", **FAST_SETTINGS).fit(NOISE, target)
    assessment = assess_model(model._model)
    assert model.validation_score_ < model.baseline_score_
    assert assessment.level == "good"
    assert "weighs all classes equally" in assessment.sentences[-1]


def test_leaking_column_makes_score_suspect():
    with pytest.warns(LeakWarning):
        model = AutoKNNRegressor(**FAST_SETTINGS).fit(NOISE, 3 * NOISE.b)
    assessment = assess_model(model._model)
    assert (assessment.level, assessment.headline) == (
        "suspect",
        "The score may be too good to be true.",
    )
    assert "determined by “b”" in assessment.warnings[0]


def test_small_validation_set_adds_warning():
    assessment = assess_model(
        AutoKNNClassifier(**FAST_SETTINGS).fit(NOISE[:20], np.arange(20) % 2)._model
    )
    assert "only 20 rows" in assessment.warnings[-1]


def test_stale_score_warning_lasts_until_refit(tmp_path):
    model = AutoKNNClassifier(**FAST_SETTINGS).fit(NOISE[:200], NOISE.a[:200] > NOISE.b[:200])
    model.partial_fit(NOISE[200:203], [True] * 3).forget([0]).save(tmp_path / "model.knn")
    model = load(tmp_path / "model.knn")
    assert "3 rows added and 1 row forgotten" in assess_model(model._model).warnings[0]
    assert assess_model(model.refit()._model).warnings == []

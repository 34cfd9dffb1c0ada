import math

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from nearkin.auto.evaluation import create_test_results
from nearkin.tuning import metrics


def test_average_precision_matches_sklearn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    scores, weights = rng.random(200).round(1), rng.random(200)
    is_positive = rng.random(200) < scores / 2
    expected = sklearn_metrics.average_precision_score(is_positive, scores, sample_weight=weights)
    assert metrics.compute_average_precision(scores, is_positive, weights) == pytest.approx(
        expected
    )


def test_multiclass_metrics_match_sklearn():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 2, 3], 300)
    y_true = rng.multinomial(1, probabilities).argmax(axis=1)
    results = create_test_results(y_true, probabilities.argmax(axis=1), probabilities)
    frequencies = np.tile(np.bincount(y_true) / 300, (300, 1))
    assert metrics.compute_probability_metrics(results, None) == pytest.approx(
        {
            "roc_auc": sklearn_metrics.roc_auc_score(y_true, probabilities, multi_class="ovr"),
            "average_precision": sklearn_metrics.average_precision_score(y_true, probabilities),
            "baseline_average_precision": 1 / 3,
            "log_loss": sklearn_metrics.log_loss(y_true, probabilities),
            "baseline_log_loss": sklearn_metrics.log_loss(y_true, frequencies),
        }
    )


def test_ranking_metrics_are_nan_for_a_single_class():
    results = create_test_results(np.zeros(3, int), np.zeros(3, int), np.full((3, 2), 0.5))
    scores = metrics.compute_probability_metrics(results, 1)
    assert np.isnan([scores["roc_auc"], scores["average_precision"]]).all()
    assert scores["log_loss"] == pytest.approx(math.log(2))


def test_percentage_errors_skip_zero_targets():
    results = create_test_results(np.array([0.0, 10, 20, 100]), np.array([5.0, 11, 16, 190]), None)
    assert metrics.compute_percentage_errors(results) == pytest.approx(
        {"mape": 0.4, "median_ape": 0.2}
    )

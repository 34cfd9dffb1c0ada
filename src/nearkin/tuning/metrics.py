"""Metrics of probabilities, of thresholds and of relative errors, for users to read.

A true class that the model lacks has an index beyond the columns of the probabilities.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.tuning.validation_results import ValidationResults, balance_class_weights

# Keeps the log loss finite, as in scikit-learn. Only an unknown class or a raw vote reaches it.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
_CANDIDATE_THRESHOLDS = (
    *(0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02),
    *(0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001),
)
# A threshold is listed if it raises the recall by at least this much over the previous one.
_MIN_RECALL_STEP = 0.02


class DetectionRates(NamedTuple):
    """The fraction of rows that are predicted as one class, with its precision and recall."""

    flagged: float
    precision: float
    recall: float


class ThresholdRow(NamedTuple):
    threshold: float
    flagged: float
    precision: float
    recall: float
    is_current: bool


def _divide(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def compute_detection_rates(
    is_flagged: AnyArray, is_positive: AnyArray, weights: Floats
) -> DetectionRates:
    """A rate whose denominator is 0 is NaN."""
    flagged, positives = weights[is_flagged].sum(), weights[is_positive].sum()
    hits = weights[is_flagged & is_positive].sum()
    return DetectionRates(
        _divide(flagged, weights.sum()), _divide(hits, flagged), _divide(hits, positives)
    )


def compute_class_rates(results: ValidationResults, class_index: int) -> DetectionRates:
    """Return the rates of the predictions that were made."""
    is_flagged, is_positive = results.y_pred == class_index, results.y_true == class_index
    return compute_detection_rates(is_flagged, is_positive, results.weights)


def build_threshold_table(
    results: ValidationResults, positive_class: int, current_threshold: float
) -> list[ThresholdRow]:
    """List round thresholds that differ in recall, and the current one, in descending order."""
    assert results.probabilities is not None
    scores, is_positive = results.probabilities[:, positive_class], results.y_true == positive_class
    rows, recall = [], 0.0
    for threshold in sorted({*_CANDIDATE_THRESHOLDS, current_threshold}, reverse=True):
        if is_current := threshold == current_threshold:
            rates = compute_class_rates(results, positive_class)
        else:
            rates = compute_detection_rates(scores >= threshold, is_positive, results.weights)
        if is_current or rates.recall >= recall + _MIN_RECALL_STEP:
            rows.append(ThresholdRow(threshold, *rates, is_current))
            recall = rates.recall
    return rows


def compute_row_log_losses(y_true: Ints, probabilities: Floats) -> Floats:
    is_known = y_true < probabilities.shape[1]
    true_probabilities = probabilities[np.arange(len(y_true)), y_true * is_known] * is_known
    return -np.log(true_probabilities.clip(_MIN_PROBABILITY, 1))


def compute_entropy(class_totals: AnyArray) -> float:
    """Return the log loss of always predicting the class frequencies."""
    fractions = class_totals[class_totals > 0] / class_totals.sum()
    return abs(float(fractions @ np.log(fractions)))


def compute_average_precision(scores: Floats, is_positive: AnyArray, weights: Floats) -> float:
    """Return the mean precision at the scores of the positive rows, without interpolation."""
    ranks = np.unique_inverse(-scores).inverse_indices
    positives, totals = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights)
    precisions = positives.cumsum() / totals.cumsum().clip(np.finfo(np.float64).tiny)
    return _divide(float(positives @ precisions), positives.sum())


def compute_probability_metrics(
    results: ValidationResults, positive_class: int | None
) -> dict[str, float]:
    """Score the probabilities, and a constant prediction. An undefined metric is NaN.

    Average precision is that of `positive_class`. With None it is, like ROC AUC, the mean over the
    classes that occur, each against the rest.
    """
    names = "roc_auc", "average_precision", "baseline_average_precision"
    metrics = dict.fromkeys([*names, "log_loss", "baseline_log_loss"], math.nan)
    y_true, weights, probabilities = results.y_true, results.weights, results.probabilities
    if probabilities is None or results.placements is None or not weights.any():
        return metrics
    totals = np.bincount(y_true, weights, probabilities.shape[1])
    losses = compute_row_log_losses(y_true, probabilities)
    metrics["log_loss"] = float(np.average(losses, weights=weights))
    metrics["baseline_log_loss"] = compute_entropy(totals)
    if len(class_indices := np.flatnonzero(totals)) < 2:
        return metrics
    balanced_weights = balance_class_weights(y_true, weights)
    metrics["roc_auc"] = float(np.average(results.placements, weights=balanced_weights))
    if positive_class is not None:
        class_indices = np.array([positive_class])
    prevalences = totals[class_indices] / totals.sum()
    precisions = [
        compute_average_precision(probabilities[:, index], y_true == index, weights)
        if index < probabilities.shape[1]
        else prevalence
        for index, prevalence in zip(class_indices, prevalences, strict=True)
    ]
    metrics["average_precision"] = float(np.mean(precisions))
    metrics["baseline_average_precision"] = float(prevalences.mean())
    return metrics


def compute_cost_metrics(
    class_costs: Floats, class_totals: Floats, missed_totals: Floats
) -> dict[str, float]:
    """Return the mean cost per row, and that of always predicting the cheapest single class."""
    total, costs_if_missed = class_totals.sum(), class_costs * class_totals
    return {
        "mean_cost": _divide(float(class_costs @ missed_totals), total),
        "baseline_mean_cost": _divide(costs_if_missed.sum() - costs_if_missed.max(), total),
    }


def compute_percentage_errors(results: ValidationResults) -> dict[str, float]:
    """Return the mean and the median of |error / target|, over the targets that are not 0.

    Both are NaN if the targets have both signs, since those near 0 would then dominate.
    """
    mask = (results.y_true != 0) & (results.weights > 0)
    y_true, y_pred, weights = results.y_true[mask], results.y_pred[mask], results.weights[mask]
    if not len(y_true) or y_true.min() < 0 < y_true.max():
        return {"mape": math.nan, "median_ape": math.nan}
    with np.errstate(over="ignore"):
        errors = np.abs(y_pred / y_true - 1)
        mean = np.average(errors, weights=weights)
    median = np.quantile(errors, 0.5, weights=weights, method="inverted_cdf")
    return {"mape": float(mean), "median_ape": float(median)}

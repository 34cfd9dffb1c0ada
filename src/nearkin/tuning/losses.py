"""Weighted loss functions for model selection. Lower is better."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.validation import check_choice


class FoldPredictions(NamedTuple):
    """`means` has a column of vote fractions per class, or one column of predicted values."""

    means: Floats
    predicted_classes: Ints


# Takes predictions, true targets and a matrix of sample weights whose rows each sum to 1. Returns
# one loss per row of that matrix.
LossFunction = Callable[[FoldPredictions, AnyArray, Floats], Floats]


def compute_error_rate(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    return weights @ (predictions.predicted_classes != y_true)


def _get_true_class_fractions(predictions: FoldPredictions, y_true: Ints) -> Floats:
    return predictions.means[np.arange(len(y_true)), y_true]


def _compute_brier_score(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    squared_norms = np.einsum("ij,ij->i", predictions.means, predictions.means)
    return weights @ (squared_norms - 2 * _get_true_class_fractions(predictions, y_true) + 1)


def _compute_log_loss(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    # Calibration will smooth a vote fraction of 0, so its loss must be finite here.
    fractions = _get_true_class_fractions(predictions, y_true).clip(0)
    return weights @ -np.log(0.98 * fractions + 0.02 / predictions.means.shape[1])


def _compute_proper_loss(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    """Add the log loss to the Brier score, which barely penalizes a true class without votes."""
    fractions = _get_true_class_fractions(predictions, y_true).clip(0)
    log_losses = weights @ -np.log(0.997 * fractions + 0.003 / predictions.means.shape[1])
    return _compute_brier_score(predictions, y_true, weights) + log_losses


def _sum_by_class(classes: Ints, weights: Floats, predictions: FoldPredictions) -> Floats:
    return np.array([np.bincount(classes, row, predictions.means.shape[1]) for row in weights])


def _average_ratios(numerators: Floats, denominators: Floats) -> Floats:
    """Return each row's macro average over the classes with a positive denominator."""
    is_present = denominators > 0
    ratios = numerators / np.where(is_present, denominators, np.inf)
    return ratios.sum(axis=1) / is_present.sum(axis=1).clip(1)


def _compute_balanced_error(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    is_correct = predictions.predicted_classes == y_true
    true_positives = _sum_by_class(y_true, weights * is_correct, predictions)
    return 1 - _average_ratios(true_positives, _sum_by_class(y_true, weights, predictions))


def _compute_f1_error(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    y_pred = predictions.predicted_classes
    true_positives = _sum_by_class(y_true, weights * (y_pred == y_true), predictions)
    actual, predicted = (_sum_by_class(y, weights, predictions) for y in (y_true, y_pred))
    return 1 - _average_ratios(2 * true_positives, actual + predicted)


def _compute_auc_error(predictions: FoldPredictions, y_true: Ints, weights: Floats) -> Floats:
    # With two classes, both one-vs-rest areas are equal, so class 0 is skipped.
    classes = range(predictions.means.shape[1] == 2, predictions.means.shape[1])
    concordant_pairs, all_pairs = np.zeros((2, len(weights), len(classes)))
    for column, label in enumerate(classes):
        ranks = np.unique(predictions.means[:, label].round(12), return_inverse=True)[1]
        for row, row_weights in enumerate(weights):
            positives = np.bincount(ranks, row_weights * (y_true == label))
            negatives = np.bincount(ranks, row_weights * (y_true != label))
            concordant_pairs[row, column] = positives @ (np.cumsum(negatives) - negatives / 2)
            all_pairs[row, column] = positives.sum() * negatives.sum()
    return 1 - _average_ratios(concordant_pairs, all_pairs)


def compute_rmse(predictions: FoldPredictions, y_true: Floats, weights: Floats) -> Floats:
    residuals = predictions.means[:, 0] - y_true
    scale = np.abs(residuals).max() or 1.0  # Prevents overflow in the squares.
    return scale * np.sqrt(weights @ (residuals / scale) ** 2)


def _compute_mae(predictions: FoldPredictions, y_true: Floats, weights: Floats) -> Floats:
    return weights @ np.abs(predictions.means[:, 0] - y_true)


class Loss(NamedTuple):
    """The reported error, and a lower-variance auxiliary loss that is added for model selection.

    The error rate is a step function of the votes, whereas the Brier score uses their margins. One
    outlier can dominate the RMSE, but not the MAE. `error_key` identifies `compute_error`.
    """

    error_key: str
    compute_error: LossFunction
    auxiliary_loss: LossFunction | None = None
    auxiliary_weight: float = 0.0

    def compute_loss(
        self, predictions: FoldPredictions, y_true: AnyArray, weights: Floats
    ) -> Floats:
        errors = self.compute_error(predictions, y_true, weights)
        if self.auxiliary_loss is None:
            return errors
        return errors + self.auxiliary_weight * self.auxiliary_loss(predictions, y_true, weights)


_CLASSIFICATION_LOSSES = {
    "auto": Loss("error_rate", compute_error_rate, _compute_brier_score, 3.0),
    "accuracy": Loss("error_rate", compute_error_rate, _compute_brier_score, 0.05),
    "balanced_accuracy": Loss("balanced_error", _compute_balanced_error),
    "f1": Loss("f1_error", _compute_f1_error),
    "roc_auc": Loss("auc_error", _compute_auc_error),
    "log_loss": Loss("log_loss", _compute_log_loss),
}
_THOROUGH_CLASSIFICATION_LOSS = Loss("error_rate", compute_error_rate, _compute_proper_loss, 3.0)
_REGRESSION_LOSSES = {
    "auto": Loss("rmse", compute_rmse, _compute_mae, 1.0),
    "rmse": Loss("rmse", compute_rmse),
    "mae": Loss("mae", _compute_mae),
}
_THOROUGH_REGRESSION_LOSS = Loss("rmse", compute_rmse, _compute_mae, 0.3)
_SKLEARN_ALIASES = {
    "f1_macro": "f1",
    "roc_auc_ovr": "roc_auc",
    "neg_log_loss": "log_loss",
    "r2": "rmse",
    "neg_mean_squared_error": "rmse",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
}


def get_loss(name: Any, is_classification: bool, is_thorough: bool = False) -> Loss:
    """Return the loss for a case-insensitive value of `scoring`."""
    losses = _CLASSIFICATION_LOSSES if is_classification else _REGRESSION_LOSSES
    key = str(name).lower().replace(" ", "_").replace("-", "_")
    key = _SKLEARN_ALIASES.get(key, key)
    check_choice(key if key in losses else name, "scoring", losses)
    if is_thorough and key == "auto":
        return _THOROUGH_CLASSIFICATION_LOSS if is_classification else _THOROUGH_REGRESSION_LOSS
    return losses[key]

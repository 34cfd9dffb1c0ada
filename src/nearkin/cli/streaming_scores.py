"""Accumulates classification and regression scores over batches, in bounded memory."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.evaluation import (
    compute_costs,
    create_test_results,
    get_binary_positive_class,
    list_thresholds,
)
from nearkin.auto.model import AutoModel, Prediction
from nearkin.cli.class_matching import ClassMatcher
from nearkin.cli.model_loading import PredictingModel
from nearkin.errors import InputError
from nearkin.report.assessment import choose_measure, is_imbalanced
from nearkin.tables.record_batch import RecordBatch
from nearkin.tuning import metrics
from nearkin.tuning.validation_results import ValidationResults

# The confusion matrix is quadratic in the class count. More unseen ones indicate a wrong column.
_MAX_UNSEEN_CLASSES = 1000
# Above this many probabilities or numeric predictions, the metrics that need sorting are computed
# on a random sample of the rows.
_MAX_PROBABILITY_COUNT, _MAX_REGRESSION_ROWS = 4_000_000, 1_000_000


def choose_primary_measure(model: PredictingModel, scores: dict[str, Any]) -> str:
    """Return the measure of the model's assessment or, for a drop-in, one that suits `scores`."""
    if model.classes is None:
        return "r2"
    if math.isnan(scores["roc_auc"]):
        return "accuracy"
    if isinstance(model, AutoModel):
        return choose_measure(model)
    class_counts = np.array([entry["rows"] for entry in scores["classes"]])
    return "roc_auc" if is_imbalanced(class_counts) else "accuracy"


class _PredictionSample:
    """Keeps targets and predictions in bounded memory, by halving a sampling rate."""

    def __init__(self, max_row_count: int) -> None:
        self._max_row_count, self._batches = max_row_count, list[list[AnyArray]]()
        self._sampling_rate, self._generator = 1.0, np.random.default_rng(0)

    def add_batch(self, y_true: AnyArray, prediction: Prediction) -> None:
        columns = [y_true, prediction.values]
        columns += [] if prediction.probabilities is None else [prediction.probabilities]
        self._batches.append(self._sample_rows(columns, self._sampling_rate))
        while sum(len(batch[0]) for batch in self._batches) > self._max_row_count:
            self._sampling_rate /= 2
            self._batches = [self._sample_rows(batch, 0.5) for batch in self._batches]

    def _sample_rows(self, columns: list[AnyArray], rate: float) -> list[AnyArray]:
        keep_mask = self._generator.random(len(columns[0])) < rate
        return [column[keep_mask] for column in columns]

    @cached_property
    def results(self) -> ValidationResults:
        """The sampled rows. Read it only after the last batch."""
        y_true, y_pred, *probabilities = map(np.concatenate, zip(*self._batches, strict=True))
        self._batches.clear()
        return create_test_results(y_true, y_pred, probabilities[0] if probabilities else None)


class ClassificationScores:
    """Counts pairs of a true and a predicted class. True classes may be new to the model."""

    def __init__(self, model: PredictingModel) -> None:
        assert model.classes is not None
        self.row_count, self._class_count = 0, len(model.classes)
        self._model, self._matcher = model, ClassMatcher(model.classes)
        self._pair_counts: Counter[tuple[int, int]] = Counter()
        self._log_loss_sum = 0.0
        self.sample = _PredictionSample(_MAX_PROBABILITY_COUNT // self._class_count)

    def read_targets(self, batch: RecordBatch, name: str) -> tuple[AnyArray, Ints]:
        """Return the class codes, and the indices of the rows that have a target."""
        codes = self._matcher.encode_labels(batch.read_named_column(name))
        if len(self._matcher.labels) > self._class_count + _MAX_UNSEEN_CLASSES:
            raise InputError(
                f'"{name}" holds over {_MAX_UNSEEN_CLASSES:,} values that are none of the model\'s '
                "classes. Name the target column with --target."
            )
        return codes, np.flatnonzero(codes >= 0)

    def add_batch(self, y_true: Ints, prediction: Prediction) -> None:
        assert prediction.probabilities is not None
        self.sample.add_batch(y_true, prediction)
        self._log_loss_sum += metrics.compute_row_log_losses(y_true, prediction.probabilities).sum()
        self.row_count += len(y_true)
        pair_keys = y_true.astype(np.int64) << 32 | prediction.values
        keys, counts = np.unique(pair_keys, return_counts=True)
        pairs = (divmod(key, 1 << 32) for key in keys.tolist())
        self._pair_counts.update(dict(zip(pairs, counts.tolist(), strict=True)))

    def compute_scores(self) -> dict[str, Any]:
        """Score the classes that occur. Balanced accuracy is the mean recall of the true ones."""
        codes = sorted({code for pair in self._pair_counts for code in pair})
        indices = {code: index for index, code in enumerate(codes)}
        matrix = np.zeros((len(codes), len(codes)), np.int64)
        for (true_code, predicted_code), count in self._pair_counts.items():
            matrix[indices[true_code], indices[predicted_code]] = count
        true_positives, supports = matrix.diagonal(), matrix.sum(axis=1)
        with np.errstate(invalid="ignore"):
            precisions, recalls = true_positives / matrix.sum(axis=0), true_positives / supports
        labels = [self._matcher.labels[code] for code in codes]
        class_scores = zip(labels, supports, precisions, recalls, strict=True)
        totals, missed_totals = np.zeros((2, len(self._matcher.labels)))
        totals[codes], missed_totals[codes] = supports, supports - true_positives
        costs = compute_costs(self._model, totals, missed_totals)
        return {
            "rows": self.row_count,
            "accuracy": true_positives.sum() / self.row_count,
            "balanced_accuracy": recalls[supports > 0].mean(),
            **self._compute_sample_scores(),
            "log_loss": self._log_loss_sum / self.row_count,
            "baseline_log_loss": metrics.compute_entropy(supports),
            **costs,
            "baseline_accuracy": supports.max() / self.row_count,
            "classes": [
                {"class": label, "rows": support, "precision": precision, "recall": recall}
                for label, support, precision, recall in class_scores
            ],
            "unseen_classes": self._matcher.labels[self._class_count :],
            "confusion_matrix": matrix,
        }

    def _compute_sample_scores(self) -> dict[str, Any]:
        model, results, thresholds = self._model, self.sample.results, []
        if isinstance(model, AutoModel):
            positive_class = get_binary_positive_class(model)
            thresholds = [row._asdict() for row in list_thresholds(model, results)]
        elif self._class_count == 2:  # The rarer class of these rows.
            positive_class = int(np.sum(results.y_true == 1) <= np.sum(results.y_true == 0))
        else:
            positive_class = None
        label = None if positive_class is None else self._matcher.labels[positive_class]
        scores = metrics.compute_probability_metrics(results, positive_class)
        return scores | {"positive_class": label, "thresholds": thresholds}


class RegressionScores:
    """Accumulates Euclidean norms instead of sums of squares, which could overflow."""

    def __init__(self) -> None:
        self.row_count, self._mean = 0, 0.0
        self._absolute_error = self._residual_norm = self._deviation_norm = 0.0
        self.sample = _PredictionSample(_MAX_REGRESSION_ROWS)

    def read_targets(self, batch: RecordBatch, name: str) -> tuple[AnyArray, Ints]:
        """Return the targets, and the indices of the rows that have one."""
        values = batch.read_numbers(name)
        return values, np.flatnonzero(~np.isnan(values))

    def add_batch(self, y_true: Floats, prediction: Prediction) -> None:
        residuals, mean = y_true - prediction.values, y_true[0] + (y_true - y_true[0]).mean()
        self.sample.add_batch(y_true, prediction)
        self._absolute_error += np.abs(residuals).sum()
        self._residual_norm = math.hypot(self._residual_norm, np.hypot.reduce(residuals))
        # Chan's parallel variance update: the within-batch term plus the between-batch term.
        delta, batch_fraction = mean - self._mean, len(y_true) / (self.row_count + len(y_true))
        between = delta * math.sqrt(self.row_count * batch_fraction)
        within = np.hypot.reduce(y_true - mean)
        self._deviation_norm = math.hypot(self._deviation_norm, within, between)
        self.row_count += len(y_true)
        self._mean += delta * batch_fraction

    def compute_scores(self) -> dict[str, Any]:
        """R² is NaN where all true values are equal."""
        sqrt_count, deviation = math.sqrt(self.row_count), self._deviation_norm
        norm_ratio = self._residual_norm / deviation if deviation else math.nan
        return {
            "rows": self.row_count,
            "rmse": self._residual_norm / sqrt_count,
            "mae": self._absolute_error / self.row_count,
            "r2": 1 - norm_ratio * norm_ratio,
            "baseline_rmse": deviation / sqrt_count,
            **metrics.compute_percentage_errors(self.sample.results),
        }

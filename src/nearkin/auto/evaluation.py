"""A model's predictions for test rows or for its validation rows, and their metrics."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.model import AutoModel, ClassifierModel
from nearkin.auto.scoring import predict_scored_rows
from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.errors import InputError
from nearkin.formatting import pluralize
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.record_batch import RecordBatch
from nearkin.tuning import metrics
from nearkin.tuning.decision_rule import CostRule, ThresholdRule
from nearkin.tuning.validation_results import ValidationResults, compute_placements

# Above this fraction of training rows among the test rows, the scores are reported as biased.
_MAX_DUPLICATE_FRACTION, _DUPLICATE_SAMPLE_ROWS = 0.5, 200


class Evaluation(NamedTuple):
    """Out-of-sample `results`. Only those of the validation rows have row ids of the model."""

    results: ValidationResults
    is_test: bool = False
    # For a file: its name, and its scored rows, of which `results` may be a sample.
    source_name: str | None = None
    total_row_count: int | None = None
    # See `is_training_data`.
    has_training_rows: bool = False

    @classmethod
    def from_rows(cls, model: AutoModel, X: Any, y: Any, threads: int | None) -> Self:
        """Predict the rows of `X`. If it is None, use the validation rows."""
        if (X is None) != (y is None):
            raise InputError("Pass both X and y, or neither to use held-out training rows.")
        if X is None:
            return cls(model.validation)
        rows = predict_scored_rows(model, X, y, None, threads)
        results = create_test_results(rows.y_true, rows.y_pred, rows.probabilities)
        return cls(results, True, has_training_rows=is_training_data(model, rows.features, threads))

    def format_rows(self) -> str:
        """Return a phrase such as "300 held-out rows"."""
        row_count = len(self.results.y_true)
        text = pluralize(row_count, "test row" if self.is_test else "held-out row")
        if self.total_row_count not in (None, row_count):
            text += f", drawn at random from {self.total_row_count:,}"
        return text + ", by weight" * bool(row_count and np.ptp(self.results.weights))


def is_training_data(
    model: AutoModel, rows: FeatureTable | RecordBatch, threads: int | None
) -> bool:
    """Return whether most of a sample of `rows` equals a training row, as the model sees them."""
    sample = rows.take_rows(np.arange(0, len(rows), len(rows) // _DUPLICATE_SAMPLE_ROWS + 1))
    if model.training_scores is not None:  # Out of fold, so a copy of a row is not at distance 0.
        training = model.parse_features(model.dataset.table.to_source())
        matrices = training.append_rows(model.parse_features(sample)).table.list_matrices()
        is_copy = find_first_equal_rows(*matrices)[len(training) :] < len(training)
        return bool(is_copy.mean() > _MAX_DUPLICATE_FRACTION)
    distances, _ = model.index.query(model.encode_rows(sample, threads).embeddings, 1)
    return bool((distances == 0).mean() > _MAX_DUPLICATE_FRACTION)


def create_test_results(
    y_true: AnyArray, y_pred: AnyArray, probabilities: Floats | None
) -> ValidationResults:
    """Weight the rows equally. All classes that the model lacks share the next free index."""
    weights, placements = np.ones(len(y_true)), None
    if probabilities is not None:
        class_count = probabilities.shape[1]
        y_true = np.where((y_true < 0) | (y_true > class_count), class_count, y_true)
        placements = compute_placements(np.pad(probabilities, ((0, 0), (0, 1))), y_true, weights)
    row_ids, scores = np.arange(len(y_true)), np.zeros(len(y_true))
    return ValidationResults(row_ids, y_true, y_pred, weights, scores, placements, probabilities)


def get_binary_positive_class(model: AutoModel) -> int | None:
    """Return the index of the class to detect, if `model` has exactly two."""
    is_binary = isinstance(model, ClassifierModel) and len(model.classes) == 2
    return model.positive_class if isinstance(model, ClassifierModel) and is_binary else None


def get_effective_threshold(model: ClassifierModel) -> float:
    """Return the probability from which a model of two classes predicts `positive_class`."""
    if isinstance(rule := model.decision_rule, CostRule):
        return float(
            1 / (1 + rule.costs[model.positive_class] / rule.costs[1 - model.positive_class])
        )
    return rule.threshold if isinstance(rule, ThresholdRule) else 0.5


def list_thresholds(model: AutoModel, results: ValidationResults) -> list[metrics.ThresholdRow]:
    """Return the threshold table. It is empty unless `results` has probabilities of two classes."""
    positive_class = get_binary_positive_class(model)
    if positive_class is None or results.probabilities is None or not len(results.y_true):
        return []
    assert isinstance(model, ClassifierModel)
    return metrics.build_threshold_table(results, positive_class, get_effective_threshold(model))


def compute_costs(model: object, class_totals: Floats, missed_totals: Floats) -> dict[str, float]:
    """Return the cost metrics, or NaN without `costs`. A class that the model lacks costs 1."""
    rule = model.decision_rule if isinstance(model, ClassifierModel) else None
    if not isinstance(rule, CostRule):
        return {"mean_cost": math.nan, "baseline_mean_cost": math.nan}
    costs = np.pad(rule.costs, (0, len(class_totals) - len(rule.costs)), constant_values=1)
    return metrics.compute_cost_metrics(costs, class_totals, missed_totals)


def compute_metrics(model: AutoModel, results: ValidationResults) -> dict[str, float]:
    """Return the metrics of `results` under the keys of `validation_metrics_`."""
    has_rows = bool(results.weights.any())
    if model.classes is None:
        errors = [math.nan] * 3
        if has_rows:
            errors = [results.compute_score(False), results.rmse, results.mae]
        named_errors = dict(zip(("r2", "rmse", "mae"), errors, strict=True))
        return named_errors | metrics.compute_percentage_errors(results)
    y_true, weights, class_count = results.y_true, results.weights, len(model.classes)
    totals = np.bincount(y_true, weights, class_count)
    missed_totals = np.bincount(y_true, weights * (y_true != results.y_pred), class_count)
    rates = metrics.DetectionRates(math.nan, math.nan, math.nan)
    if (positive_class := get_binary_positive_class(model)) is not None:
        rates = metrics.compute_class_rates(results, positive_class)
    decision_metrics = rates._asdict() | compute_costs(model, totals, missed_totals)
    if results.probabilities is None and isinstance(model, ClassifierModel) and model.decision_rule:
        # Format version 1: `y_pred` was not decided by the rule.
        decision_metrics = dict.fromkeys(decision_metrics, math.nan)
    return {
        "accuracy": results.compute_score(True) if has_rows else math.nan,
        **metrics.compute_probability_metrics(results, positive_class),
        **decision_metrics,
    }

"""Compares a model with a constant baseline on one measure, and describes the result in words."""

import math
import os
from typing import Literal, NamedTuple

import numpy as np

from nearkin.array_types import Floats
from nearkin.auto.evaluation import Evaluation, compute_metrics, get_binary_positive_class
from nearkin.auto.model import AutoModel, ClassifierModel
from nearkin.formatting import format_list, format_number, format_percent, pluralize, quote_label
from nearkin.parameter_names import format_parameter
from nearkin.report.anonymization import mask_class_names, round_statistic
from nearkin.tuning.losses import get_loss
from nearkin.tuning.recency import assign_time_blocks
from nearkin.tuning.validation_results import (
    ValidationResults,
    balance_class_weights,
    compute_placements,
)

type MeasureName = Literal["r2", "accuracy", "roc_auc", "balanced_accuracy"]

# From this ratio of the largest class to the second largest, always predicting the largest is hard
# to beat on accuracy, even for a model that separates the classes well.
_IMBALANCE_RATIO = 2.0
_Z_95 = 1.96
# A model is weak if it removes less than this fraction of the baseline's loss. ROC AUC is easier
# to improve, so its threshold is higher: an AUC of 0.65.
_MIN_GAIN, _MIN_AUC_GAIN = 0.15, 0.3
_MIN_RELIABLE_ROWS = 100
# A class with at least this many validation rows gets a warning if its recall is below this.
_MIN_RECALL_ROWS, _MIN_RECALL = 10, 0.25


class BaselineScore(NamedTuple):
    """A model's score and that of a constant prediction, on the same rows and weights."""

    name: MeasureName
    score: float
    baseline: float


class _RowLosses(NamedTuple):
    """The losses of the model and of the baseline for each validation row."""

    model: Floats
    baseline: Floats
    weights: Floats


class Statistic(NamedTuple):
    value: str
    label: str


class Assessment(NamedTuple):
    """`level` is "suspect" if the score itself is unreliable."""

    level: Literal["good", "weak", "suspect"]
    headline: str
    sentences: list[str]
    warnings: list[str]
    statistics: list[Statistic]


def is_imbalanced(class_totals: Floats) -> bool:
    """Return whether one class dominates, so that accuracy would mislead."""
    second, largest = np.sort(np.append(class_totals, 0))[-2:]
    return bool(largest >= _IMBALANCE_RATIO * second)


def choose_measure(model: AutoModel, results: ValidationResults | None = None) -> MeasureName:
    """Choose accuracy only if the classes are balanced and the model aims at it.

    `results` defaults to those of the validation rows.
    """
    if model.classes is None:
        return "r2"
    settings, validation = model.settings, results or model.validation
    error_key = get_loss(settings.scoring, True).error_key
    has_priorities = settings.class_weight is not None or _has_decision_rule(model)
    is_tuned_for_accuracy = not has_priorities and error_key == "error_rate"
    is_suitable = is_tuned_for_accuracy and not is_imbalanced(model.class_fractions)
    if is_suitable or len(np.unique(validation.y_true)) < 2:
        return "accuracy"
    has_placements = validation.placements is not None or len(model.classes) == 2
    return "roc_auc" if has_placements else "balanced_accuracy"


def _has_decision_rule(model: AutoModel) -> bool:
    return isinstance(model, ClassifierModel) and model.decision_rule is not None


def measure_model(model: AutoModel) -> BaselineScore:
    """Score the model and the baseline on the validation rows, by `choose_measure`."""
    measure = choose_measure(model)
    if measure in ("r2", "accuracy"):
        return BaselineScore(measure, model.validation_score, model.baseline_score)
    return _average_losses(measure, _compute_losses(model, model.validation, measure))


def _average_losses(measure: MeasureName, row_losses: _RowLosses) -> BaselineScore:
    """Convert the losses of a classification measure to scores."""
    *losses, weights = row_losses
    score, baseline = (float(np.average(1 - loss, weights=weights)) for loss in losses)
    return BaselineScore(measure, score, baseline)


def _compute_losses(
    model: AutoModel, validation: ValidationResults, measure: MeasureName
) -> _RowLosses:
    """For classification, the weighted mean of the losses is 1 - the score."""
    y_true, y_pred, weights = validation.y_true, validation.y_pred, validation.weights
    if measure == "r2":
        deviations = np.average(y_true, weights=weights) - y_true
        scale = np.abs(deviations).max() or 1  # So that no square overflows.
        return _RowLosses(((y_pred - y_true) / scale) ** 2, (deviations / scale) ** 2, weights)
    if measure != "accuracy":
        weights = balance_class_weights(y_true, weights)
    if measure != "roc_auc":
        is_minority = y_true != model.class_fractions.argmax()
        return _RowLosses(1.0 * (y_true != y_pred), 1.0 * is_minority, weights)
    if (placements := validation.placements) is None:
        # With two classes the conformal score, 1 - the true class's vote, determines both votes.
        scores = validation.nonconformity_scores
        positive_votes = np.where(y_true == 1, 1 - scores, scores).round(8)
        votes = np.column_stack([1 - positive_votes, positive_votes])
        placements = compute_placements(votes, y_true, validation.weights)
    return _RowLosses(1 - placements, np.full(len(weights), 0.5), weights)


def _compute_mean_and_margin(
    model: AutoModel, evaluation: Evaluation, values: Floats, weights: Floats
) -> tuple[float, float]:
    """Return the mean over the rows, and its 95% margin, cluster-robust by group or period."""
    fractions = weights / weights.sum()
    mean = float(fractions @ values)
    deviations = fractions * (values - mean)
    if not evaluation.is_test:
        row_indices = model.dataset.ids_to_indices(model.validation.row_ids)
        if (groups := model.dataset.groups) is not None:
            deviations = np.bincount(groups[row_indices], deviations)
        elif time_order := model.time_order:
            deviations = np.bincount(assign_time_blocks(time_order.times[row_indices]), deviations)
        elif group_count := model.near_duplicate_group_count:
            # The groups are not stored. This is the design effect of equal errors within each.
            deviations *= np.sqrt(max(1, len(model.dataset) / group_count))
    return mean, _Z_95 * float(np.linalg.norm(deviations))


def compute_wilson_interval(fraction: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's 95% interval, which has a width even if `fraction` is 0 or 1."""
    shrinkage = _Z_95**2 / sample_size
    center = (fraction + shrinkage / 2) / (1 + shrinkage)
    variance = max(0.0, fraction * (1 - fraction))
    radius = np.sqrt(shrinkage * variance + shrinkage**2 / 4) / (1 + shrinkage)
    return max(0.0, center - radius), min(1.0, center + radius)


def assess_model(
    model: AutoModel, anonymize: bool = False, evaluation: Evaluation | None = None
) -> Assessment:
    """Compare the model with the baseline on `evaluation`, or else on the validation rows.

    With `anonymize`, rare classes are not named and amounts are rounded.
    """
    evaluation = evaluation or Evaluation(model.validation)
    results, target = evaluation.results, quote_label(model.target_name)
    warnings = _list_warnings(model, evaluation)
    if (row_count := len(results.row_ids)) < 2:
        headline = f"This model of {target} is untested."
        sentence = "The rows that it was tested on have been removed. Refit it to get a score."
        if evaluation.is_test:
            sentence = "A single test row cannot give a score."
        return Assessment("suspect", headline, [sentence], warnings, [])
    measure = choose_measure(model, results)
    losses = _compute_losses(model, results, measure)
    if measure == "r2":
        result, baseline, statistics = _describe_rmse(evaluation, losses, anonymize)
    elif measure == "accuracy":
        result, baseline, statistics = _describe_accuracy(model, evaluation, losses, anonymize)
    else:
        result, baseline, statistics = _describe_balanced_measure(
            _average_losses(measure, losses), _get_rows_name(evaluation)
        )
    statistics += _list_other_statistics(model, results, measure, anonymize)
    rows = pluralize(row_count, "row")
    if evaluation.total_row_count not in (None, row_count):
        rows += f", drawn at random from the {evaluation.total_row_count:,}"
    if evaluation.source_name:
        rows += f" of {quote_label(os.path.basename(evaluation.source_name))}"
    opening = f"Tested on {rows} without being told their targets"
    sentences = [f"{opening}, {result}", baseline]
    if model.time_order and not evaluation.is_test:
        name = quote_label(model.time_name)
        sentences.append(f"Each of them was predicted only from rows with an earlier {name}.")
    elif model.near_duplicate_group_count and not evaluation.is_test:
        sentences.append("Many rows are near-duplicates. None was predicted from its own.")

    gains = losses.baseline - losses.model
    gain, margin = _compute_mean_and_margin(model, evaluation, gains, losses.weights)
    verb, min_gain = "predict{}", _MIN_GAIN
    if measure == "roc_auc":
        # A pair of rows counts in the placements of both, so their mean halves DeLong's error.
        verb, min_gain, margin = "rank{} rows by", _MIN_AUC_GAIN, 2 * margin
    claim = f"The model {verb.format('s')} {target}"
    level: Literal["good", "weak", "suspect"] = "weak"
    if gain <= 0:
        headline = f"{claim} no better than guessing."
    elif gain <= margin:
        headline = f"The model may {verb.format('')} {target} no better than guessing."
        sentences.append("A difference of that size could be chance.")
    elif model.leaking_columns or evaluation.has_training_rows:
        level, headline = "suspect", "The score may be too good to be true."
    elif gain < min_gain * np.average(losses.baseline, weights=losses.weights):
        headline = f"{claim} only a little better than guessing."
    else:
        level, headline = "good", f"{claim} clearly better than guessing."
    return Assessment(level, headline, sentences, warnings, statistics)


# A clause about the model's score, a sentence about the baseline's, and the statistics.
type _Description = tuple[str, str, list[Statistic]]


def _get_rows_name(evaluation: Evaluation) -> str:
    return "test rows" if evaluation.is_test else "held-out rows"


def _list_other_statistics(
    model: AutoModel, results: ValidationResults, measure: MeasureName, anonymize: bool
) -> list[Statistic]:
    """List the defined metrics that the verdict on `measure` does not rest on."""
    metrics = compute_metrics(model, results)
    if model.classes is None:
        if math.isnan(error := metrics["median_ape"]):
            return []
        label = f"median percentage error (mean {format_percent(metrics['mape'])})"
        return [Statistic(format_percent(error), label)]
    subject = ""
    if (positive_class := get_binary_positive_class(model)) is not None:
        labels = mask_class_names(model) if anonymize else model.classes
        subject = f" for {quote_label(labels[positive_class])}"
    names = {
        "roc_auc": "ROC AUC",
        "average_precision": f"average precision{subject}",
        "log_loss": "log loss",
        "mean_cost": "cost per row",
    }
    return [
        Statistic(f"{metrics[key]:.3f}", f"{name} (guessing: {baseline:.3f})")
        for key, name in names.items()
        if key != measure and not math.isnan(metrics[key])
        for baseline in [metrics.get(f"baseline_{key}", 0.5)]
    ]


def _describe_balanced_measure(result: BaselineScore, rows_name: str) -> _Description:
    if result.name == "roc_auc":
        score = f"{result.score:.3f}"
        return (
            f"its ROC AUC is {score}: that often, a row of a class gets a higher probability of "
            "that class than a row of another does.",
            "Guessing gets 0.500. This measure weighs all classes equally, "
            "which accuracy does not.",
            [
                Statistic(score, f"ROC AUC on {rows_name} (1 is perfect)"),
                Statistic("0.500", "ROC AUC by guessing"),
            ],
        )
    score, baseline = format_percent(result.score), format_percent(result.baseline)
    return (
        f"it found {score} of a class's rows on average.",
        f"Guessing finds {baseline}. This measure weighs all classes equally.",
        [
            Statistic(score, f"balanced accuracy on {rows_name}"),
            Statistic(baseline, "balanced accuracy by guessing"),
        ],
    )


def _describe_accuracy(
    model: AutoModel, evaluation: Evaluation, losses: _RowLosses, anonymize: bool
) -> _Description:
    assert model.classes is not None
    labels = mask_class_names(model) if anonymize else model.classes
    majority_label = quote_label(labels[int(model.class_fractions.argmax())])
    score, baseline = map(format_percent, _average_losses("accuracy", losses)[1:])
    error, margin = _compute_mean_and_margin(model, evaluation, losses.model, losses.weights)
    # The effective sample size.
    size = _Z_95**2 * error * (1 - error) / margin**2 if margin > 1e-9 else len(losses.model)
    low, high = map(format_percent, compute_wilson_interval(1 - error, size))
    return (
        f"it got {score} right. On new rows like these, expect between {low} and {high}.",
        f"Always guessing {majority_label} would get {baseline} right.",
        [
            Statistic(score, f"right on {_get_rows_name(evaluation)}"),
            Statistic(baseline, "right by guessing"),
        ],
    )


def _describe_rmse(evaluation: Evaluation, losses: _RowLosses, anonymize: bool) -> _Description:
    validation, weights = evaluation.results, losses.weights
    mean = np.average(validation.y_true, weights=weights)
    scale = np.abs(mean - validation.y_true).max() or 1
    baseline_rmse = scale * np.sqrt(np.average(losses.baseline, weights=weights))
    errors = np.abs(validation.y_pred - validation.y_true)
    quantile = np.quantile(errors, 0.9, weights=weights, method="inverted_cdf")
    rmse, baseline, error_bound, average = (
        format_number(round_statistic(value) if anonymize else value)
        for value in (validation.rmse, baseline_rmse, quantile, mean)
    )
    r2 = f"{validation.compute_score(False):z.3f}".replace("-", "\N{MINUS SIGN}")
    return (
        f"it was off by {rmse} (root mean square), and by at most {error_bound} in 9 rows of 10.",
        f"Always guessing the average, {average}, would be off by {baseline}.",
        [
            Statistic(rmse, f"RMSE on {_get_rows_name(evaluation)}"),
            Statistic(baseline, "RMSE by guessing"),
            Statistic(r2, "R² (1 is perfect, 0 is guessing)"),
        ],
    )


def _list_warnings(model: AutoModel, evaluation: Evaluation) -> list[str]:
    warnings = []
    if names := [quote_label(name) for name in model.leaking_columns]:
        warnings.append(
            f"The target is almost determined by {format_list(names)}. "
            "If that is not known at the time of a prediction, leave it out and fit again."
        )
    if evaluation.has_training_rows:
        warnings.append("Most test rows equal a training row, which makes the score too high.")
    if evaluation.is_test:
        return warnings + _list_result_warnings(model, evaluation.results)
    if outlier_count := len(model.outlier_row_ids):
        warnings.append(
            f"The model and its score exclude {pluralize(outlier_count, 'row')} whose target is "
            "far outside the range of similar rows, as a data entry error would be."
        )
    return warnings + list_score_warnings(model)


def list_score_warnings(model: AutoModel) -> list[str]:
    """List the limits of the score. None of them quotes a value that only a few rows have."""
    warnings = []
    counts = {"added": model.added_count, "forgotten": model.removed_count}
    if changes := [f"{pluralize(count, 'row')} {verb}" for verb, count in counts.items() if count]:
        warnings.append(
            f"The score dates from before the latest changes ({format_list(changes)}). "
            "Refit the model to test it as it is now."
        )
    if _has_decision_rule(model) and model.validation.probabilities is None:
        warnings.append(
            "This model was saved by an older version, so the held-out rows are scored without "
            "its threshold or costs. Refit the model to test those."
        )
    warnings += _list_result_warnings(model, model.validation)
    has_dates = any(column.role == "datetime" for column in model.schema.columns)
    if has_dates and model.time_order is None:
        warnings.append(
            "The table has dates, and the test rows were drawn from all periods. "
            "Predictions for later dates may be worse. To test those, fit with "
            f"{format_parameter('time', 'COLUMN')}."
        )
    return warnings


def _list_result_warnings(model: AutoModel, results: ValidationResults) -> list[str]:
    y_true, y_pred, warnings = results.y_true, results.y_pred, []
    if model.classes is not None:
        sizes = np.bincount(y_true, minlength=len(model.classes))[: len(model.classes)]
        recalled = np.bincount(y_true[y_true == y_pred], minlength=len(sizes))
        has_low_recall = (sizes >= _MIN_RECALL_ROWS) & (recalled < _MIN_RECALL * sizes)
        if classes := [
            f"{quote_label(model.classes[code])} ({recalled[code]:,} of {sizes[code]:,} rows found)"
            for code in np.flatnonzero(has_low_recall)
        ]:
            parameter = format_parameter("threshold" if len(sizes) == 2 else "costs")
            remedy = "" if _has_decision_rule(model) else f" To find more, set {parameter}."
            warnings.append(f"It mostly misses {format_list(classes, 3)}.{remedy}")
    if 0 < (count := len(y_true)) < _MIN_RELIABLE_ROWS:
        warnings.append(f"With only {pluralize(count, 'row')} to test on, the score is rough.")
    return warnings

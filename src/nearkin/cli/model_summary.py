"""Summarizes a self-tuning model as the JSON-ready dict that docs/json.md describes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin.array_types import Ints
from nearkin.auto.block_extractors import get_encoder_name
from nearkin.auto.evaluation import compute_metrics, get_binary_positive_class
from nearkin.auto.model import AutoModel, ClassifierModel
from nearkin.auto.training_data import get_id_position, is_stored
from nearkin.auto.validation_summary import summarize_time_order
from nearkin.cleaning.target_outliers import format_outlier_message
from nearkin.formatting import format_names
from nearkin.neighbors.distance_weights import ExponentialDecay, PowerDecay
from nearkin.preprocessing.feature_table import ColumnSelector
from nearkin.report.assessment import Assessment, assess_model, list_score_warnings, measure_model
from nearkin.tables.number_parsing import is_missing_marker
from nearkin.tuning.decision_rule import CostRule, ThresholdRule

type Summary = dict[str, Any]


def summarize_model(model: AutoModel) -> Summary:
    """Describe the task, the rows, the hyperparameters, the scores and every column."""
    summary: Summary = {
        "target": model.target_name,
        "task": model.settings.task,
        "task_reason": model.metadata.get("task_reason") or None,
        "file": model.metadata.get("file"),
        "updated": bool(model.metadata.get("updated")),
        "rows": len(model.dataset),
        "voting_rows": len(model.reference_indices),
        "rows_left_out": model.excluded_counts,
        "weight_column": model.weight_name,
        "group_column": model.group_name,
        "time_order": summarize_time_order(model),
        "near_duplicate_groups": model.near_duplicate_group_count,
        "k": model.k,
        "metric": model.metric,
        "p": model.p,
        "weights": _get_weighting_name(model.weighting),
        "learn_distance": model.is_distance_learned,
        "score": "r2" if model.classes is None else "accuracy",
        "validation_score": model.validation_score,
        "baseline_score": model.baseline_score,
        "validation_metrics": compute_metrics(model, model.validation),
    }
    if model.classes is None:
        is_validated = len(model.validation.row_ids) > 0
        summary["trend"] = model.trend_weight > 0
        summary["validation_mae"] = model.validation.mae if is_validated else None
        summary["validation_rmse"] = model.validation.rmse if is_validated else None
    else:
        counts = np.bincount(model.dataset.targets, minlength=len(model.classes))
        labels = model.classes.tolist()
        pairs = zip(labels, counts.tolist(), strict=True)
        summary["classes"] = [{"class": label, "rows": count} for label, count in pairs]
        summary["baseline_class"] = labels[model.class_fractions.argmax()]
        assert isinstance(model, ClassifierModel)
        summary |= _summarize_decision_rule(model)
    assessment, measurement = assess_model(model), measure_model(model)
    return summary | {
        "verdict_measure": measurement.name,
        "verdict_score": measurement.score,
        "verdict_baseline": measurement.baseline,
        "importance_measure": model.importance_measure,
        "verdict": assessment.headline,
        "leaks": list(model.leaking_columns),
        "outlier_rows": (model.outlier_row_ids + 1).tolist(),
        "cautions": list(_iterate_warnings(model, assessment, summary.get("classes", []))),
        "columns": list(_summarize_columns(model)),
    }


def _summarize_decision_rule(model: ClassifierModel) -> Summary:
    labels, rule = model.classes.tolist(), model.decision_rule
    positive_class, costs = get_binary_positive_class(model), None
    if isinstance(rule, ThresholdRule):  # An update may have added a third class.
        positive_class = rule.class_index
    elif isinstance(rule, CostRule):
        pairs = zip(labels, rule.costs.tolist(), strict=True)
        costs = [{"class": label, "cost": cost} for label, cost in pairs]
    return {
        "positive_class": None if positive_class is None else labels[positive_class],
        "threshold": rule.threshold if isinstance(rule, ThresholdRule) else None,
        "costs": costs,
    }


def _summarize_columns(model: AutoModel) -> Iterator[Summary]:
    columns, table = model.schema.columns, model.dataset.table
    selected_indices = set(range(len(columns)))
    for step in model.encoder.shared_steps:
        if isinstance(step, ColumnSelector):
            selected_indices.intersection_update(step.source_columns)
    names = [column.name for column in columns]
    id_index = get_id_position(model.schema, table)
    for index, (column, importance) in enumerate(zip(columns, model.importances, strict=True)):
        is_used = column.is_used and index in selected_indices
        yield {
            "name": column.name,
            "role": column.role,
            "reason": column.reason + ("; not selected" if column.is_used and not is_used else ""),
            "used": is_used,
            "encoder": get_encoder_name(model.settings, names, index, column.role),
            "importance": importance,
            "stored": is_stored(table, index),
            "names_rows": index == id_index,
            "level_count": len(column.levels),
            "decimal_mark": column.decimal_separator,
            "day_first": column.day_first,
            "two_digit_years_from": column.first_year if column.has_short_years else None,
            "unit": column.unit,
            "always_empty": column.role == "constant" and _is_first_value_missing(model, index),
        }


def format_target_outliers(model: AutoModel, row_ids: Ints) -> str:
    """Return the warning about the outlying targets of `row_ids`, with 1-based row numbers."""
    targets = model.dataset.targets[model.dataset.ids_to_indices(row_ids)]
    return format_outlier_message(row_ids + 1, targets)


def _is_first_value_missing(model: AutoModel, column_index: int) -> bool:
    value = model.dataset.table.get_values(column_index, np.arange(1))[0]
    return value is None or is_missing_marker(str(value))


def _iterate_warnings(
    model: AutoModel, assessment: Assessment, classes: list[Summary]
) -> Iterator[str]:
    if assessment.level == "weak":
        yield assessment.headline
    if model.leaking_columns:
        yield (
            f"The target is almost determined by {format_names(model.leaking_columns, 3)}. "
            "If that will not be known for new rows, fit with --ignore COLUMN."
        )
    if len(model.outlier_row_ids):
        yield format_target_outliers(model, model.outlier_row_ids)
    yield from list_score_warnings(model)
    if singletons := [entry["class"] for entry in classes if entry["rows"] == 1]:
        yield f"Only one row is of the class {format_names(singletons, 2)}. Check the spelling."
    labels = [str(entry["class"]) for entry in classes]
    counts = Counter(label.casefold() for label in labels)
    # Single letters are often distinct classes in upper and lower case.
    if variants := [label for label in labels if counts[label.casefold()] > 1 and len(label) > 1]:
        names = format_names(sorted(variants, key=str.casefold), 2)
        yield f"{names} are different classes. If they are one, spell them alike."
    if markers := format_names([label for label in labels if is_missing_marker(label)], 1):
        yield f"{markers} counts as a class. If it means unknown, empty those cells."


def _get_weighting_name(weighting: object) -> str:
    if isinstance(weighting, ExponentialDecay):
        return "exponential"
    if isinstance(weighting, PowerDecay):
        return "power"
    return "function" if callable(weighting) else str(weighting or "uniform")

"""Audits training rows for label errors, outliers and duplicates. See docs/audit.md."""

from dataclasses import replace

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.fit_inputs import build_targets
from nearkin.auto.model import AutoModel
from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.cleaning.label_noise import compute_median_or_mean, score_label_errors
from nearkin.cleaning.leave_one_out import LeaveOutNeighbors, MetricSpace
from nearkin.tuning.near_duplicates import group_near_duplicates

AuditResult = dict[str, AnyArray]

# A row with a higher outlier score is reported.
OUTLIER_SCORE_THRESHOLD = 4.0
# The fraction of a column's distinct values, at each end, that its trimmed range excludes.
_TAIL_FRACTION = 0.02
# A column with fewer distinct values has no meaningful trimmed range.
_MIN_DISTINCT_VALUES = 10


def audit_rows(
    neighbors: LeaveOutNeighbors,
    row_ids: Ints,
    targets: AnyArray,
    classes: AnyArray | None,
    first_occurrences: Ints,
    indices: Ints,
) -> AuditResult:
    """Audit the rows at `indices`. The other arrays cover all rows. `targets` index `classes`."""
    errors = score_label_errors(neighbors, targets, 0 if classes is None else len(classes), indices)
    distances = errors.mean_distances - errors.mean_distances.min(initial=0)
    finite, originals = distances[np.isfinite(distances)], first_occurrences[indices]
    return {
        "row": row_ids[indices],
        "target": targets[indices] if classes is None else classes[targets[indices]],
        "suggested": errors.suggestions if classes is None else classes[errors.suggestions],
        "label_doubt": errors.scores,
        "doubtful": errors.is_suspect,
        "outlier_score": distances / (compute_median_or_mean(finite) or 1),
        "duplicate_of": np.where(originals == indices, -1, row_ids[originals]),
    }


def audit_model(
    model: AutoModel, threads: int | None = None, row_indices: Ints | None = None
) -> AuditResult:
    """Audit `model.dataset`, or its rows at `row_indices`, including rows that do not vote."""
    dataset, trend = model.dataset, model.encoder.trend if model.trend_weight else None
    indices = np.arange(len(dataset)) if row_indices is None else np.asarray(row_indices)
    features = model.parse_features(dataset.table.to_source())
    if len(model.reference_indices) == len(dataset):
        embeddings, trends = model.get_embeddings(), model.trends
    else:
        embeddings, trends = model.encode_training_rows(features, np.arange(len(dataset)), threads)
    space = MetricSpace.from_embeddings(embeddings, (model.metric, model.p), threads)
    # A target outlier is audited, but has no weight, so that its neighbors do not look mislabeled.
    is_outlier, targets = np.isin(dataset.row_ids, model.outlier_row_ids), dataset.targets
    weights = dataset.weights * ~is_outlier
    neighbors = LeaveOutNeighbors.from_space(space, targets, weights, dataset.groups)
    originals = find_first_equal_rows(*features.table.list_matrices())
    detrended = trend.remove_trend(targets, trends, model.trend_weight) if trend else targets
    result = audit_rows(neighbors, dataset.row_ids, detrended, model.classes, originals, indices)
    if model.near_duplicate_group_count and dataset.groups is None:
        # Detection is deterministic, and repeating it covers the rows that updates have changed.
        numbers = model.imputer.transform(features).table.numbers
        groups = group_near_duplicates(
            numbers, build_targets(dataset, model.classes, None), threads
        )
        if groups is not None:
            arguments = dataset.row_ids, detrended, model.classes, originals, indices
            # Each group votes once. Else two or three adjacent groups would fill the whole vote.
            _, first_rows, inverse = np.unique(groups, return_index=True, return_inverse=True)
            by_group = replace(neighbors, first_occurrences=first_rows[inverse], groups=groups)
            result = _merge_audits(result, audit_rows(by_group, *arguments))
    if trend:
        suggested = trend.add_trend(result["suggested"], trends[indices], model.trend_weight)
        result |= {"target": targets[indices], "suggested": suggested}
    # The encoder clips extreme values and ignores uninformative columns, so distances miss them.
    value_scores = _score_extreme_values(features.table.numbers, indices)
    return result | {
        "doubtful": result["doubtful"] | is_outlier[indices],
        "outlier_score": np.maximum(result["outlier_score"], value_scores),
    }


def _merge_audits(by_row: AuditResult, by_group: AuditResult) -> AuditResult:
    """Combine a leave-one-out audit with one that leaves out each row's near-duplicates too.

    Near-duplicates are the best evidence against one wrong target, but they confirm a target that
    is wrong in all of them, and hide an entity that is far from all others.
    """
    return by_row | {
        "suggested": np.where(by_row["doubtful"], by_row["suggested"], by_group["suggested"]),
        "label_doubt": (by_row["label_doubt"] + by_group["label_doubt"]) / 2,
        "doubtful": by_row["doubtful"] | by_group["doubtful"],
        "outlier_score": by_group["outlier_score"],
    }


def _score_extreme_values(numbers: Floats, indices: Ints) -> Floats:
    """Return each row's largest deviation from the center of a column's trimmed range.

    The unit is half that range. Values inside it score 0.
    """
    scores = np.zeros(len(indices))
    for column in numbers.T:
        distinct = np.unique(column)
        distinct = distinct[~np.isnan(distinct)].astype(np.float64) / 2  # No sum overflows.
        if len(distinct) >= _MIN_DISTINCT_VALUES:
            tail_size = 1 + int(_TAIL_FRACTION * len(distinct))
            low, high = distinct[tail_size] / 2, distinct[-1 - tail_size] / 2
            with np.errstate(over="ignore"):
                deviations = np.abs(column[indices] / 2 - (low + high)) / (high - low)
            scores = np.fmax(scores, deviations * (deviations > 1))
    return scores

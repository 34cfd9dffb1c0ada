"""Scores each target by its disagreement with a leave-one-out prediction."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.cleaning.leave_one_out import LeaveOutBatch, LeaveOutNeighbors
from nearkin.neighbors.voting import MajorityVote, WeightedMean

# A label is suspect if its vote fraction is below this, and another class has a majority. The
# second limit applies to a class that overlaps others.
_MIN_VOTE_FRACTION, _MIN_OVERLAP_VOTE_FRACTION = 0.2, 0.03
# The weight of the strongest other class in the score. It ranks the labels that get no vote.
_RUNNER_UP_WEIGHT = 0.1
# A numeric target is suspect if its residual exceeds this many standard deviations.
_MAX_Z_SCORE = 5.0
# The features are informative if the median residual is below this fraction of the targets' median
# absolute deviation. Otherwise a suspect needs this score: a residual four times as large.
_MAX_RESIDUAL_RATIO, _GROSS_ERROR_SCORE = 0.85, 0.8
# The fraction of the neighbors' target variance that is added to the residual variance.
_LOCAL_VARIANCE_WEIGHT = 0.25
# The ratio of the standard deviation to the median absolute deviation of a normal distribution.
_MAD_TO_STD = 1.4826


class LabelErrorScores(NamedTuple):
    """One entry per scored row. `scores` are in [0, 1], and classes are given as indices."""

    scores: Floats
    is_suspect: AnyArray
    suggestions: AnyArray
    mean_distances: Floats


def score_label_errors(
    neighbors: LeaveOutNeighbors, targets: AnyArray, class_count: int, row_indices: Ints
) -> LabelErrorScores:
    """Score `targets[row_indices]`: class indices or, if `class_count` is 0, numeric values."""
    if class_count:
        return _score_class_labels(neighbors, targets, class_count, row_indices)
    return _score_numeric_targets(neighbors, targets, row_indices)


def compute_median_or_mean(values: Floats) -> float:
    """Return the median or, if that is 0, the mean."""
    return float(np.median(values) or values.mean()) if len(values) else 0.0


def _score_class_labels(
    neighbors: LeaveOutNeighbors, targets: Ints, class_count: int, row_indices: Ints
) -> LabelErrorScores:
    labels, suggestions = targets[row_indices], targets[row_indices]
    # The vote fractions of each row's label, and of the strongest other class.
    support, runner_up = np.ones(len(labels)), np.zeros(len(labels))

    def record_votes(batch: LeaveOutBatch) -> None:
        codes = targets[batch.reference_indices, None]
        vote = MajorityVote(codes, batch.weights, [np.ones(class_count)])
        votes = vote.compute_sparse_fractions(batch.query)[0][batch.query_indices].tocoo()
        rows, classes, fractions = batch.output_indices[votes.row], votes.col, votes.data
        is_label = classes == labels[rows]
        support[batch.output_indices] = 0
        support[rows[is_label]] = fractions[is_label]
        np.maximum.at(runner_up, rows, fractions * ~is_label)
        # A tie goes to the row's label, and then to the lowest class index.
        is_best = (fractions == runner_up[rows]) & (fractions > support[rows])
        suggestions[rows[is_best]] = class_count
        np.minimum.at(suggestions, rows[is_best], classes[is_best])

    distances = neighbors.run_queries(row_indices, record_votes)
    # If most rows of a class lack a majority, it is rare or overlaps others, which is no error.
    is_predictable = 2 * np.bincount(labels, support > 0.5) > np.bincount(labels)
    # Label errors have little support. If most minority votes are close, the class overlaps others.
    low_counts = np.bincount(labels, support < _MIN_VOTE_FRACTION)
    is_separated = 2 * low_counts > np.bincount(labels, support <= 0.5)
    min_support = np.where(is_separated, _MIN_VOTE_FRACTION, _MIN_OVERLAP_VOTE_FRACTION)
    is_suspect = (support < min_support[labels]) & (runner_up > 0.5) & is_predictable[labels]
    scores = (1 - _RUNNER_UP_WEIGHT) * (1 - support) + _RUNNER_UP_WEIGHT * runner_up
    return LabelErrorScores(scores.clip(0, 1), is_suspect, suggestions, distances)


def _score_numeric_targets(
    neighbors: LeaveOutNeighbors, targets: Floats, row_indices: Ints
) -> LabelErrorScores:
    """Normalize each residual by the median residual and by the neighbors' variance.

    An outlier among the neighbors shifts their mean but raises their variance, so the row passes.
    """
    # Differences of halves cannot overflow, and nor can the squares of scaled values.
    center = np.quantile(targets, 0.5, method="lower") / 2
    scale = np.abs(targets / 2 - center).max() or 1
    scaled = (targets / 2 - center) / scale
    y_true, powers = scaled[row_indices], np.column_stack([scaled, scaled**2])
    moments = powers[row_indices]

    def record_moments(batch: LeaveOutBatch) -> None:
        vote = WeightedMean(powers[batch.reference_indices], batch.weights)
        moments[batch.output_indices] = vote.predict(batch.query)[batch.query_indices]

    distances = neighbors.run_queries(row_indices, record_moments)
    means, mean_squares = moments.T
    residuals = np.abs(y_true - means)
    residuals[residuals <= 1e-9 * np.abs(y_true)] = 0  # Rounding error.
    median_residual = compute_median_or_mean(residuals)
    local_variances = _LOCAL_VARIANCE_WEIGHT * (mean_squares - means**2).clip(0)
    stds = np.sqrt(local_variances + (_MAD_TO_STD * median_residual) ** 2)
    scores = residuals / (residuals + _MAX_Z_SCORE * stds + np.finfo(float).tiny)
    # If most targets have one value, as in zero-inflated data, the others are like a rare class.
    is_varied = 2 * np.count_nonzero(scaled) > len(scaled)
    # With uninformative features, a heavy tail gives large residuals that are not errors.
    is_informative = median_residual < _MAX_RESIDUAL_RATIO * compute_median_or_mean(np.abs(y_true))
    is_suspect = is_varied & (scores > (0.5 if is_informative else _GROSS_ERROR_SCORE))
    return LabelErrorScores(scores, is_suspect, 2 * (center + means * scale), distances)

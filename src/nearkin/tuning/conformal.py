"""Split conformal prediction: sets of classes, and intervals from normalized residuals.

A nonconformity score measures how poorly a candidate target fits a row's neighbors. A candidate is
accepted if its score is at most the `coverage` quantile of the validation rows' scores.
"""

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError, warn_user
from nearkin.formatting import format_names
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.transforms import compute_std

# The number of neighbors that `compute_mean_distances` averages.
MEAN_DISTANCE_K = 5
# Too small to reorder distinct vote fractions, but well above their rounding error.
_TIE_BREAK_SCALE = 1e-12
# Validation and prediction sum a vote in different orders. This covers the rounding difference.
_SCORE_TOLERANCE = 1e-14
# The column count of `_build_scale_features`.
SCALE_FEATURE_COUNT = 5
# The strength, in rows, of the prior that these features contribute equally. It keeps weights > 0.
_PRIOR_ROWS = 4.0
_ITERATION_COUNT = 30
# This fraction of the largest residuals is capped, so that an outlier does not set the weights.
_WINSORIZED_FRACTION = 0.01
# An extreme target is a bound if this fraction of the rows, and at least three, are equal to it.
_MIN_BOUNDARY_FRACTION = 0.01


def compute_mean_distances(distances: Floats) -> Floats:
    return distances[:, :MEAN_DISTANCE_K].mean(axis=1)


def compute_nonconformity(vote_fractions: Floats, mean_distances: Floats) -> Floats:
    """Return 1 - `vote_fractions`, with ties broken by each row's mean neighbor distance.

    Many fractions are equal, such as 0 and 1, and would cross a threshold together. A distant vote
    is weaker evidence, both for a class with votes and against a class without.
    """
    offsets = _TIE_BREAK_SCALE * np.log(mean_distances.clip(1e-100, 1e100))[:, None]
    return 1 - vote_fractions + np.where(vote_fractions > 0, offsets, -offsets)


def build_prediction_sets(scores: Floats, max_score: float, predicted_classes: Ints) -> AnyArray:
    """Return a mask of the classes that score at most `max_score`, and of the predicted class."""
    sets = scores <= max_score + _SCORE_TOLERANCE
    sets[np.arange(len(sets)), predicted_classes] = True
    return sets


def build_per_class_sets(scores: Floats, max_scores: Floats, predicted_classes: Ints) -> AnyArray:
    """Apply one of `max_scores` to each class. Only an empty set gets the predicted class.

    Adding it to every set would cover a dominant class at 100%, and never rule that class out.
    """
    sets = scores <= max_scores + _SCORE_TOLERANCE
    sets[np.arange(len(sets)), predicted_classes] |= ~sets.any(axis=1)
    return sets


class NeighborStatistics(NamedTuple):
    """Per query: the prediction, the neighbors' target standard deviation and mean distance."""

    predictions: Floats
    stds: Floats
    mean_distances: Floats


class TargetScaler(NamedTuple):
    """Standardizes targets, so that their squares neither overflow nor cancel."""

    center: float
    scale: float

    @classmethod
    def from_targets(cls, targets: Floats) -> Self:
        """Center on the interquartile mean, which is robust and reveals no single row's target."""
        std, quarter = compute_std(targets), len(targets) // 4
        return cls(std * float(np.mean(np.sort(targets)[quarter : -quarter or None] / std)), std)

    def compute_squares(self, values: Floats) -> Floats:
        return ((values - self.center) / self.scale).clip(-1e100, 1e100) ** 2

    def compute_std(self, means: Floats, mean_squares: Floats) -> Floats:
        """Return standard deviations, given the means of values and of their `compute_squares`."""
        return self.scale * np.sqrt((mean_squares - self.compute_squares(means)).clip(0))


def _build_scale_features(statistics: NeighborStatistics, scale: float) -> Floats:
    """Return the predictors of the absolute residual. For prices and counts, magnitude is one."""
    magnitudes = np.abs(statistics.predictions / scale)
    stds, distances = statistics.stds / scale, statistics.mean_distances.clip(0, 1e100)
    intercept = np.ones(len(distances))
    return np.column_stack([intercept, magnitudes, stds, distances, distances * magnitudes])


@dataclass(frozen=True)
class ResidualScaleModel:
    """A linear model of the absolute residual, with positive weights."""

    center: float
    scale: float
    weights: Floats
    # Whether quantiles ignore the signs of the residuals, as in files of format version 1.
    is_symmetric: bool = False

    @classmethod
    def fit(
        cls, statistics: NeighborStatistics, y_true: Floats, weights: Floats, scaler: TargetScaler
    ) -> Self:
        """Maximize the Laplace likelihood of the residuals by multiplicative updates."""
        residuals = np.abs(y_true - statistics.predictions) / scaler.scale
        max_residual = np.quantile(residuals, 1 - _WINSORIZED_FRACTION, method="higher")
        residuals = np.minimum(residuals, max_residual)
        mean_residual = residuals.mean() or 1.0
        weights, residuals = weights / (weights.mean() or 1), residuals + 0.05 * mean_residual
        features = _build_scale_features(statistics, scaler.scale)
        means, prior = features.mean(axis=0), _PRIOR_ROWS / SCALE_FEATURE_COUNT
        initial = np.divide(
            mean_residual / len(means), means, np.zeros_like(means), where=means > 0
        )
        features, factors = features * initial, np.ones(len(initial))
        for _ in range(_ITERATION_COUNT):
            expected = features @ factors
            numerators = (weights * residuals / expected**2) @ features + prior / factors
            factors *= numerators / ((weights / expected) @ features + prior)
        return cls(scaler.center, scaler.scale, factors * initial)

    @property
    def target_scaler(self) -> TargetScaler:
        return TargetScaler(self.center, self.scale)

    def predict(self, statistics: NeighborStatistics) -> Floats:
        """Return each row's expected absolute residual, up to a common factor."""
        features = _build_scale_features(statistics, self.scale)
        return self.scale * (features * self.weights).sum(axis=1)


def map_score_quantiles(scores: Floats, source: Floats, destination: Floats) -> Floats:
    """Map each score to the quantile of `destination` that it has in `source`.

    `source` and `destination` are each scored on the rows that selected their parameters, so they
    have the same optimistic bias. `scores` are of other rows, under the parameters of `source`.
    """
    ordered = np.sort(source)
    ranks = (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / 2
    quantiles = (ranks + 0.5) / (len(source) + 1)
    return np.sort(destination)[(quantiles * len(destination)).astype(np.int64)]


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, numbers.Real) and 0 < float(coverage) < 1):
        raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")


def compute_conformal_quantile(
    scores: Floats, weights: Floats, coverage: float
) -> tuple[float, float]:
    """Return the conformal quantile or infinity, and the highest coverage with a finite one."""
    order = np.argsort(scores)
    cumulative = np.cumsum(weights[order] / weights.max(initial=0))
    max_coverage = 0.0
    if len(scores):
        # The new row counts as one more of average weight, whose score may be the highest.
        total = cumulative[-1] + np.average(weights / weights.max(), weights=weights)
        max_coverage = cumulative[-1] / total
        if (index := np.searchsorted(cumulative, coverage * total * (1 - 1e-12))) < len(scores):
            return float(scores[order[index]]), max_coverage
    return np.inf, max_coverage


def compute_class_thresholds(
    scores: Floats, weights: Floats, y_true: Ints, classes: AnyArray, coverage: float
) -> Floats:
    """Return the conformal quantile within each of `classes` (Mondrian conformal prediction)."""
    order = np.argsort(y_true, kind="stable")
    class_rows = np.split(order, np.searchsorted(y_true[order], np.arange(1, len(classes))))
    thresholds = np.array(
        [compute_conformal_quantile(scores[i], weights[i], coverage)[0] for i in class_rows]
    )
    if labels := classes[np.isinf(thresholds)].tolist():
        warn_user(
            f"Too few held-out rows are of the class {format_names(labels, 3)} to guarantee a "
            f"coverage of {coverage:g}, so every set includes such a class. Lower the coverage, "
            "or fit or refit on more rows."
        )
    return thresholds


def compute_conformal_threshold(scores: Floats, weights: Floats, coverage: float) -> float:
    """Return the weighted conformal quantile of `scores`, or infinity if there are too few."""
    threshold, max_coverage = compute_conformal_quantile(scores, weights, coverage)
    if threshold < np.inf:
        return threshold
    warn_user(
        f"With {len(scores):,} held-out rows, no coverage above "
        f"{np.floor(max_coverage * 1e4) / 1e4:g} can be guaranteed, so the result for coverage "
        f"{coverage:g} includes every possible target. Lower it, or fit or refit on more rows."
    )
    return np.inf


def infer_target_bounds(targets: Floats) -> tuple[float, float]:
    """Return apparent bounds of `targets`, such as 0 or the ends of a rating scale."""
    low, high = float(targets.min()), float(targets.max())
    min_count = max(3, _MIN_BOUNDARY_FRACTION * len(targets))
    if np.count_nonzero(targets == low) < min_count:
        low = 0.0 if low >= 0 else -np.inf
    if np.count_nonzero(targets == high) < min_count:
        high = 0.0 if high <= 0 else np.inf
    return low, high


def compute_feature_ranges(features: FeatureTable) -> Floats:
    """Return the minimum and the maximum of each numeric column."""
    ranges = [ufunc.reduce(features.table.numbers) for ufunc in (np.fmin, np.fmax)]
    return np.nan_to_num(np.array(ranges, np.float64))


def compute_extrapolation_margin(
    features: FeatureTable, feature_ranges: Floats, importances: Floats
) -> Floats:
    """Return a margin for values outside `feature_ranges`, as a fraction of the targets' range.

    The encoder clips such a value, so the distance does not reflect it. The margin approximates a
    linear extrapolation of the column's effect.
    """
    margins = np.zeros(len(features))
    for column, (low, high), source in zip(
        features.table.numbers.T, feature_ranges.T, features.source_columns, strict=False
    ):
        if high > low and importances[source]:
            excess = np.fmax(np.maximum(column - high, low - column), 0)
            margins += np.sqrt(importances[source]) * excess / (high - low)
    return margins

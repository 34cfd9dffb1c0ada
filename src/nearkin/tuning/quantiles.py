"""Predictive quantiles of a regression target, from the signed normalized validation residuals.

This is a split conformal predictive distribution: a quantile is the prediction plus a quantile of
those residuals times the row's residual scale. Each tail is calibrated on its own, so an interval
between two quantiles has the skew of the errors.
"""

import numbers
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter
from nearkin.tuning.conformal import compute_conformal_quantile, compute_conformal_threshold
from nearkin.tuning.validation_results import ValidationResults

# A quantile is clipped to the target's bounds only if this many training rows are expected beyond
# it. A new target exceeds a training extreme with probability 1 / (rows + 1), which then adds
# little to the miscoverage.
_MIN_TAIL_ROWS = 2.5


def parse_quantile_levels(quantiles: Any) -> Floats:
    """Validate the parameter `quantiles`: a number or a sequence of them."""
    levels = np.array(quantiles, object, ndmin=1)
    is_valid = all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in levels)
    if not (len(levels) and is_valid):
        raise InputError(
            f"{format_parameter('quantiles')} must be numbers between 0 and 1, such as 0.1, 0.5 "
            f"and 0.9, not {quantiles!r}."
        )
    return levels.astype(np.float64)


def compute_residual_quantiles(
    results: ValidationResults, levels: Floats, is_symmetric: bool
) -> Floats:
    """Return the normalized residual at each of `levels`, rounded away from the median.

    Absolute residuals are used if `is_symmetric`, and for a tail with too few rows: pooling both
    tails needs half as many.
    """
    scores, weights = results.nonconformity_scores, results.weights
    residuals = np.copysign(scores, results.y_true - results.y_pred)
    if results.periods is not None:
        residuals = _mirror_period_shifts(residuals, results.periods)

    @cache  # Both ends of an interval share one warning.
    def compute_pooled(coverage: float) -> float:
        return compute_conformal_threshold(scores, weights, coverage) if coverage else 0.0

    def compute_quantile(level: float) -> float:
        sign, cumulative = (1, level) if level >= 0.5 else (-1, 1 - level)
        if not is_symmetric:
            quantile = compute_conformal_quantile(sign * residuals, weights, cumulative)[0]
            if quantile < np.inf:
                return sign * quantile
        return sign * compute_pooled(round(2 * cumulative - 1, 14))

    return np.array([compute_quantile(level) for level in levels.tolist()])


def _mirror_period_shifts(residuals: Floats, periods: Ints) -> Floats:
    """Reverse the sign of each period's median residual in every second row of that period.

    A few periods show how far the level drifts, but not in which direction it will drift next. The
    skew within a period is kept.
    """
    mirrored = residuals.copy()
    for period in np.unique(periods):
        indices = np.flatnonzero(periods == period)
        mirrored[indices[1::2]] -= 2 * np.median(residuals[indices])
    return mirrored


class PredictiveScales(NamedTuple):
    """Per query: the prediction, its residual scale, and the margin for extrapolation."""

    predictions: Floats
    scales: Floats
    extra_margins: Floats

    def build_quantiles(
        self, levels: Floats, residuals: Floats, bounds: tuple[float, float], row_count: int
    ) -> Floats:
        """Return queries x `levels`. `bounds` are inferred from `row_count` training targets."""
        predictions, signs = self.predictions[:, None], np.sign(levels - 0.5)
        # The tolerances keep rounding from excluding a target that equals an endpoint.
        offsets = self.scales[:, None] * (residuals * (1 + 1e-9 * signs * np.sign(residuals)))
        margins = self.extra_margins[:, None] + 1e-12 * np.abs(predictions)
        quantiles = predictions + offsets + signs * margins
        tail_rows = row_count * np.minimum(levels, 1 - levels) * (1 + 1e-12)
        is_clipped = (tail_rows >= _MIN_TAIL_ROWS) & np.isfinite(residuals)
        low, high = np.minimum(bounds[0], predictions), np.maximum(bounds[1], predictions)
        return np.where(is_clipped, quantiles.clip(low, high), quantiles)

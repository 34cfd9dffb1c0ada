"""Fits an additive model: a sum of one smooth function per column.

It supplies the trend that corrects the neighbors' targets, and the initial column weights of NCA.
Each column has its own ridge penalty, set by MacKay's evidence updates (automatic relevance
determination), so an uninformative column shrinks to zero without cross-validation.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.preprocessing.basis_expansion import BasisExpansion
from nearkin.preprocessing.feature_table import Targets
from nearkin.preprocessing.transforms import compute_std

_ITERATION_COUNT = 8
# The fraction of the training trends that is clipped at each end.
_CLIPPED_FRACTION = 0.005
# Scales the degrees of freedom in the update. MacKay's 1 keeps a third of all pure noise columns.
_SPARSITY_FACTOR = 2.0
# The prior variance that is divided among the marginally informative columns. Without it, one of
# several correlated columns gets all the weight, and one outlier in it ruins a prediction.
_SHARED_PRIOR_VARIANCE = 0.2


class AdditiveModel(NamedTuple):
    """A linear model of the standardized targets in the terms of a `BasisExpansion`."""

    slopes: Floats  # Terms x classes, or terms x 1.
    prior_variances: Floats  # Of each column's slopes.
    noise_variance: float


def fit_additive_model(expansion: BasisExpansion, targets: Targets) -> AdditiveModel:
    """Fit class indicators, or standardized values, by ridge regression."""
    from scipy.linalg import cholesky, lapack

    matrix, weights = targets.to_matrix(), targets.weights / targets.weights.sum()
    covariance, sample_size = expansion.covariance, expansion.effective_sample_size
    output_count = matrix.shape[1]
    variance = max((weights @ matrix**2 - (weights @ matrix) ** 2).sum(), 1e-12)
    weighted = (matrix * weights[:, None]).astype(np.float32)
    moments = (weighted.T @ expansion.matrix).T.astype(np.float64) / np.sqrt(variance)
    priors = np.full(expansion.column_count, 1 / (output_count * expansion.column_count))
    noise = 0.5 / output_count
    # The covariance was summed in float32. The jitter exceeds the rounding error of any eigenvalue.
    jittered = covariance + np.diag(1e-5 * covariance.diagonal())
    # Each column's marginal R², minus the chance level of two standard errors, squared.
    marginal_r2 = (moments**2).sum(axis=1) / (covariance.diagonal() + 1e-9) - 4 / sample_size
    marginal_r2 = expansion.sum_by_column(marginal_r2 * expansion.is_linear_term).clip(0)
    floor = _SHARED_PRIOR_VARIANCE * marginal_r2 / (output_count * max(marginal_r2.sum(), 1))
    for _ in range(_ITERATION_COUNT):
        scales = np.sqrt(priors[expansion.column_indices] * sample_size / noise)[:, None]
        system = scales * jittered * scales.T + np.eye(len(jittered))
        inverse_factor = lapack.dtrtri(cholesky(system, lower=True, check_finite=False), lower=1)[0]
        slopes = scales * (inverse_factor.T @ (inverse_factor @ (scales * moments)))
        dof = expansion.sum_by_column(1 - (inverse_factor**2).sum(axis=0)).clip(0)
        mse = 1 - (slopes * (2 * moments - covariance @ slopes)).sum()
        noise = max(mse, 1e-3) * sample_size / output_count / max(sample_size - dof.sum(), 1)
        squares = expansion.sum_by_column((slopes**2).sum(axis=1))
        priors = squares / ((output_count + _SPARSITY_FACTOR - 1) * dof + 1e-9)
        priors = np.minimum(priors, 10) + (floor + 1e-12)
    return AdditiveModel(slopes, priors, noise)


@dataclass(frozen=True)
class Trend:
    """Applies `trends`, the additive model's standardized predictions, to targets.

    With a `shift` the link is log(target + shift), which suits prices and counts. Otherwise it is
    the identity. The `weight` of a method is the fraction of the trend to apply.
    """

    shift: float | None
    center: float
    scale: float
    min_target: float
    max_target: float
    # Trends are clipped to this range, because few training rows support the slope beyond it.
    clip_range: tuple[float, float] = (-np.inf, np.inf)

    def fit_clip_range(self, trends: AnyArray) -> Self:
        """Return a copy whose `clip_range` covers nearly all of the training `trends`."""
        low, high = np.quantile(trends, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION])
        return replace(self, clip_range=(float(low), float(high)))

    def standardize_targets(self, values: Floats) -> Floats:
        """Convert targets to the scale on which the additive model is fitted."""
        return (_apply_link(values, self.shift) - self.center) / self.scale

    def remove_trend(self, values: Floats, trends: AnyArray, weight: float = 1) -> Floats:
        """Return the detrended targets."""
        effects = weight * self._compute_effects(trends)
        return values - effects if self.shift is None else (values + self.shift) / np.exp(effects)

    def add_trend(self, values: Floats, trends: AnyArray, weight: float = 1) -> Floats:
        """Invert `remove_trend`, and clip the results to the range of the training targets."""
        effects = weight * self._compute_effects(trends)
        targets = values + effects if self.shift is None else values * np.exp(effects) - self.shift
        return targets.clip(self.min_target, self.max_target)

    def scale_differences(self, differences: Floats, trends: AnyArray, weight: float = 1) -> Floats:
        """Convert `differences` between detrended targets to the scale of the targets."""
        if self.shift is None:
            return differences
        return differences * np.exp(weight * self._compute_effects(trends))

    def _compute_effects(self, trends: AnyArray) -> Floats:
        bounds = _apply_link(np.array([self.min_target, self.max_target]), self.shift) - self.center
        return (trends.clip(*self.clip_range) * self.scale).clip(*bounds)


def _apply_link(values: Floats, shift: float | None) -> Floats:
    return values if shift is None else np.log(np.maximum(values, 0) + shift)


def fit_trend(
    expansion: BasisExpansion, targets: Targets, allow_log_link: bool
) -> tuple[Trend, AdditiveModel]:
    """Fit with the identity link and, if possible, the log link. Return the fit of lower MSE."""
    values, weights = targets.values, targets.weights
    fits: list[tuple[float, Trend, AdditiveModel]] = []
    try_log_link = allow_log_link and values.min() >= 0 and values.max() > 0
    for shift in (None, 0.1 * values.mean()) if try_log_link else (None,):
        linked = _apply_link(values, shift)
        center, std = np.average(linked, weights=weights), compute_std(linked)
        squares = ((linked - center) / std) ** 2
        # If one row has nearly all the weight, the other targets must still fit in a float32.
        scale = std * np.sqrt(max(np.average(squares, weights=weights), 1e-12 * squares.mean()))
        trend = Trend(shift, center, scale or 1.0, values.min(), values.max())
        standardized = replace(targets, values=trend.standardize_targets(values))
        additive = fit_additive_model(expansion, standardized)
        trends = expansion.matrix @ additive.slopes[:, 0].astype(np.float32)
        trend = trend.fit_clip_range(trends)
        intercept = np.average(trend.remove_trend(values, trends), weights=weights, keepdims=True)
        residuals = trend.add_trend(intercept, trends.astype(np.float64)) - values
        fits.append((float(weights @ (residuals / compute_std(values)) ** 2), trend, additive))
    return min(fits, key=lambda fit: fit[0])[1:]

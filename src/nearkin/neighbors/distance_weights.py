"""Weightings: functions from the distances of neighbors to the weights of their votes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.array_types import Floats
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked
from nearkin.search.metric_registry import get_min_distance
from nearkin.validation import check_choice

# A name from `WEIGHTINGS`, a function from distances to weights, or None for "uniform".
Weighting = str | Callable[[Floats], Any] | None

# Smoothing kernels: functions of u = distance / bandwidth, which lies in [0, 1).
_KERNELS: dict[str, Callable[[Floats], Floats]] = {
    # The bandwidth is two standard deviations.
    "gaussian": lambda u: np.exp(-2 * u**2),
    "triangular": lambda u: 1 - u,
    "epanechnikov": lambda u: 1 - u**2,
    "biweight": lambda u: (1 - u**2) ** 2,
    "tricube": lambda u: (1 - u**3) ** 3,
}
WEIGHTINGS = ("uniform", "distance", *_KERNELS)


def check_weighting(weighting: Any, names: tuple[str, ...] = WEIGHTINGS) -> None:
    """Raise `InputError` unless `weighting` is one of `names`, a function or None."""
    if weighting is not None and not callable(weighting):
        check_choice(weighting, "weights", names, "a function or ")


def check_metric_weighting(metric: Any, weighting: Any) -> None:
    """Raise `InputError` if `weighting` needs nonnegative distances, and `metric` has others."""
    is_named = isinstance(weighting, str) and weighting != "uniform"
    if is_named and get_min_distance(metric) < 0:
        raise InputError(
            f"weights={weighting!r} needs distances of 0 or more, but those of "
            "metric='inner_product' can be negative. Pass weights='uniform' or a function."
        )


def compute_weights(distances: Floats, weighting: Weighting) -> Floats:
    """Return the weights for a matrix of each query's distances in ascending order.

    Only the ratios within a row matter. No weight exceeds 1, which prevents overflow of sums.
    """
    if callable(weighting):
        weights = _resolve_infinite_weights(_call_weight_function(weighting, distances))
        exponents = np.frexp(np.abs(weights).max(axis=1, keepdims=True))[1]
        return _average_tied_weights(distances, np.ldexp(weights, -exponents))
    if weighting is None or weighting == "uniform":
        weights = np.empty(distances.shape)
        weights.fill(1)  # Takes a third of the time of `ones`, which matters for a single query.
        return weights
    nearest = distances[:, :1]
    if len(nearest) == 1:
        min_nearest = max_nearest = nearest.item()
    else:
        min_nearest, max_nearest = nearest.min(initial=np.inf), nearest.max(initial=0)
    if min_nearest < 0:
        raise InputError(
            f"weights={weighting!r} needs distances of 0 or more, but the metric gave "
            f"{distances.min()}. Change the metric, or pass a function as weights."
        )
    if weighting != "distance":
        weights = _apply_kernel(distances, _KERNELS[weighting])
    elif min_nearest > 0 and max_nearest < np.inf:
        weights = nearest / distances
    else:  # Exact matches share the whole vote.
        weights = np.ones(distances.shape)
        np.divide(nearest, distances, out=weights, where=distances > nearest)
    if max_nearest == np.inf:  # If all neighbors are infinitely far, none is nearer than another.
        weights[np.isinf(distances[:, 0])] = 1
    return weights


def _apply_kernel(distances: Floats, kernel: Callable[[Floats], Floats]) -> Floats:
    """The bandwidth is (k + 1) / k times the k-th distance, so the k-th neighbor has a weight.

    The (k + 1)-th distance would not do: it may equal the k-th, or not exist.
    """
    k, is_finite = distances.shape[1], np.isfinite(distances)
    distances = np.where(is_finite, distances, 0)
    max_distances = distances.max(axis=1, keepdims=True)
    u = distances / np.where(max_distances > 0, max_distances, 1) * (k / (k + 1))
    return is_finite * kernel(u)


def _resolve_infinite_weights(weights: Floats) -> Floats:
    """Neighbors of infinite weight share the whole vote."""
    if np.count_nonzero(is_infinite := weights == np.inf):
        weights = np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)
    return weights


def _call_weight_function(function: Callable[[Floats], Any], distances: Floats) -> Floats:
    if (result := function(distances.copy())) is None:  # As in scikit-learn.
        return np.ones(distances.shape)
    check_not_masked(result, "The result of the weights function")
    try:
        if (weights := np.asarray(result, np.float64)).shape != distances.shape:
            weights = np.broadcast_to(weights, distances.shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            "The weights function must return one number for each distance, in an array of "
            f"the shape {distances.shape}."
        ) from error
    if not (weights > -np.inf).all():
        raise InputError("The weights function returned NaN or -infinity. It must give numbers.")
    return weights


def _average_tied_weights(distances: Floats, weights: Floats) -> Floats:
    """Average the weights of equal distances, or a function of rank would depend on row order."""
    is_repeat = np.zeros(distances.shape, bool)
    is_repeat[:, 1:] = distances[:, 1:] == distances[:, :-1]
    if not np.count_nonzero(is_repeat):
        return weights
    is_uneven = (is_repeat[:, 1:] & (weights[:, 1:] != weights[:, :-1])).any(axis=1)
    runs = np.cumsum(~is_repeat[is_uneven]) - 1
    means = np.bincount(runs, weights[is_uneven].ravel()) / np.bincount(runs)
    weights = weights.copy()
    weights[is_uneven] = means[runs].reshape(-1, distances.shape[1])
    return weights


@dataclass(frozen=True)
class ExponentialDecay:
    """The weight is exp(-(distance - nearest distance) / length_scale)."""

    length_scale: float

    def __call__(self, distances: Floats) -> Floats:
        return np.exp((distances[:, :1] - distances) / self.length_scale)


@dataclass(frozen=True)
class PowerDecay:
    """The weight is (distance + offset) ^ -exponent, which adapts to the local density."""

    exponent: float
    offset: float

    def __call__(self, distances: Floats) -> Floats:
        return ((distances[:, :1] + self.offset) / (distances + self.offset)) ** self.exponent


def list_candidate_weightings(distances: Floats) -> list[Weighting]:
    """List the weightings that tuning tries, from flat to steep, scaled to these `distances`."""
    tenth_distances = distances[:, :10].max(axis=1)
    scale = float(np.median(tenth_distances[tenth_distances > 0])) if tenth_distances.any() else 1.0
    return [
        "uniform",
        *(ExponentialDecay(scale / rate) for rate in (1, 2, 3, 4.5, 7, 10, 15)),
        *(PowerDecay(exponent, scale / 10) for exponent in (1, 2, 4, 8)),
    ]


def compute_k_invariant_weights(distances: Floats, weighting: Weighting) -> Floats | None:
    """Return the weights of long lists if they are valid for every smaller k, or else None."""
    if isinstance(weighting, ExponentialDecay | PowerDecay):
        return weighting(distances)
    if weighting in (None, "uniform", "distance"):
        return compute_weights(distances, weighting)
    return None

"""Weights rows by their age, and groups them into time blocks for supervised fitting."""

from dataclasses import replace

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.preprocessing.feature_table import Targets

# Age is measured from this quantile of the times, so that a mistyped date cannot set the origin.
_PRESENT_QUANTILE = 0.99
# The limit on an age, in half-lives. It keeps every weight positive, also in float32 products.
_MAX_HALF_LIVES = 40
# Fewer blocks mask longer autocorrelation, but leave a row fewer others to be predicted from.
_TIME_BLOCK_COUNT = 24


def compute_recency_weights(times: Floats, half_life: float) -> Floats:
    """Return 2 ** (-age / `half_life`) for each of `times`. NaN gets the median time's weight."""
    if not len(known_times := times[~np.isnan(times)]):
        return np.ones(len(times))
    median, present = np.quantile(known_times, [0.5, _PRESENT_QUANTILE], method="higher")
    with np.errstate(over="ignore"):
        ages = (present - np.where(np.isnan(times), median, times)) / half_life
    return np.exp2(-ages.clip(0, _MAX_HALF_LIVES))


def apply_recency_weights(targets: Targets, half_life: float | None) -> Targets:
    """Multiply the weights of `targets` by their recency weights, unless `half_life` is None."""
    if targets.times is None or half_life is None:
        return targets
    weights = targets.weights * compute_recency_weights(targets.times, half_life)
    return replace(targets, weights=weights)


def assign_time_blocks(times: Floats, block_count: int = _TIME_BLOCK_COUNT) -> Ints:
    """Return each row's index among consecutive blocks of equal row count.

    Adjacent rows are often autocorrelated, and a future row has no such neighbors. With the blocks
    as groups, metric learning and out-of-fold encodings cannot rely on them.
    """
    blocks = np.empty(len(times), np.int64)
    block_count = min(block_count, len(times))
    blocks[np.argsort(times, kind="stable")] = np.arange(len(times)) * block_count // len(times)
    return blocks

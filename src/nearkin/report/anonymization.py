"""Describes the training table without any value that fewer than `MIN_ROW_COUNT` rows share."""

import math

import numpy as np

from nearkin.array_types import Floats
from nearkin.auto.model import AutoModel

MIN_ROW_COUNT = 5
# Multiples of the step that are tried for one end of a range.
_MAX_ROUNDING_ATTEMPTS = 10


def mask_class_names(model: AutoModel) -> list[str]:
    """Return the labels as text, with a placeholder for each rare one. Empty for regression."""
    if model.classes is None:
        return []
    is_rare = np.bincount(model.dataset.targets, minlength=len(model.classes)) < MIN_ROW_COUNT
    return [
        f"(rare class {ordinal})" if rare else str(label)
        for label, rare, ordinal in zip(model.classes, is_rare, np.cumsum(is_rare), strict=True)
    ]


def round_statistic(value: float) -> float:
    """Round to two significant digits: a statistic of few rows can equal one row's value."""
    return float(f"{value:.1e}")


def _round_lower_bound(sorted_values: Floats, min_step: float) -> float | None:
    """Return a value near the fifth lowest that either no row or enough rows have."""
    bound = float(sorted_values[MIN_ROW_COUNT - 1])
    span = float(sorted_values[-MIN_ROW_COUNT]) / 4 - bound / 4
    step = max(min_step, 10.0 ** math.floor(math.log10(min(abs(bound) / 4, span) or span or 1)))
    multiples = (math.ceil(bound / step) + offset for offset in range(_MAX_ROUNDING_ATTEMPTS))
    if np.count_nonzero(sorted_values == bound) >= MIN_ROW_COUNT:
        return bound
    for candidate in (float(f"{multiple * step:.15g}") for multiple in multiples):
        row_count = np.count_nonzero(np.isclose(sorted_values, candidate, 0, 1e-4 * step))
        if not 0 < row_count < MIN_ROW_COUNT:
            return candidate
    return None


def round_range(values: Floats, min_step: float = 0) -> tuple[float, float] | None:
    """Return a range of `values` that is rounded inward, or None if too few rows support one.

    >>> round_range(np.array([18_250.0, *range(21_300, 96_000, 700), 251_007]))
    (24000.0, 90000.0)
    """
    if len(values) < 2 * MIN_ROW_COUNT:
        return None
    sorted_values = np.sort(values)
    low = _round_lower_bound(sorted_values, min_step)
    negated_high = _round_lower_bound(-sorted_values[::-1], min_step)
    if low is None or negated_high is None or low > -negated_high:
        return None
    return low + 0.0, 0.0 - negated_high

"""Detects regression targets that are gross errors, such as 999999 or a dropped decimal point.

Magnitude alone is no evidence, because real targets can have heavy tails. A set of targets is
reported only if a significant spacing separates it from the rest of the tail, and no feature
column predicts it. The test is applied to the targets, and then to the residuals of an additive
model. It is an inward test on the log spacings of Hill's estimator, which are independent and
exponentially distributed under a Pareto tail, and shorter under a lighter one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import OutlierWarning, warn_user
from nearkin.preprocessing.additive_model import fit_trend
from nearkin.preprocessing.basis_expansion import BasisExpansion
from nearkin.preprocessing.feature_table import FeatureTable, Targets, sample_row_indices

# The probability that the largest value of an exact Pareto tail is reported.
_SPACING_P_VALUE = 0.004
# The spacings that estimate the tail index, and a lower bound on it for tails with ties.
_MAX_REFERENCE_SPACINGS, _MIN_TAIL_INDEX = 40, 0.08
# The ratios between an outlier's deviation and the next smaller one that are necessary, and that
# are sufficient without a test.
_MIN_SPACING_RATIO, _DECISIVE_SPACING_RATIO = 2.0, 100.0
# Targets are divided by this power of two, so that their differences do not overflow.
_OVERFLOW_MARGIN = 4
# 99, 999 and so on are conventional codes for a missing value. They need only the necessary ratio.
_SENTINELS = (10.0 ** np.arange(2, 16) - 1) / _OVERFLOW_MARGIN
# More outliers than this are a subpopulation, unless they all have one value, as a sentinel does.
_MAX_OUTLIER_FRACTION, _MAX_SENTINEL_FRACTION, _MAX_OUTLIERS_OF_SMALL_TABLE = 0.015, 0.05, 5
# The range of the distance from the median, in standard deviations, that an outlier must exceed.
_MIN_Z_SCORE, _MAX_REQUIRED_Z_SCORE = 4.0, 8.0
# The range of the significance level, over all columns, at which one predicts a set of outliers.
_MIN_ASSOCIATION_P_VALUE, _ASSOCIATION_P_VALUE = 3e-5, 0.02
# The sample size of the additive model, and the fraction of its targets clipped at each end.
_MAX_PILOT_ROWS, _MIN_PILOT_ROWS, _WINSORIZED_FRACTION = 4000, 30, 0.005
_MIN_TAIL_ROWS = 6
# A level shift has at least this many distinct values, in this fraction of a run of rows.
_MIN_SHIFT_VALUES, _MIN_SHIFT_DENSITY = 3, 0.7
_MAX_NAMED_ROWS = 5


def find_target_outliers(targets: Floats, get_features: Callable[[], FeatureTable]) -> Ints:
    """Return the ascending indices of the gross errors among `targets`.

    `get_features` returns the features without missing values. It is called only if some target
    is extreme, and should cache its result.
    """
    values = targets / _OVERFLOW_MARGIN
    z_score = min(compute_influential_z_score(len(values)), _MAX_REQUIRED_Z_SCORE)
    is_extreme = _mark_extreme_values(values, z_score)
    is_outlier, is_separated = _test_tails(values, is_extreme, get_features)
    inliers = np.flatnonzero(~is_separated)
    values = values[inliers]
    # A large residual alone is no gross error: the target must be far from the median as well.
    is_extreme = _mark_extreme_values(values, _MAX_REQUIRED_Z_SCORE)
    # The residuals of a zero-inflated target measure the model's error, not the row's.
    is_inflated = 4 * np.count_nonzero(values == np.median(values)) > len(values)
    if is_extreme.any() and not is_inflated and len(inliers) >= _MIN_PILOT_ROWS:
        features = get_features().take_rows(inliers) if is_separated.any() else get_features()
        if len(features.source_columns):
            residuals, is_extrapolated = _compute_residuals(features, values)
            is_extreme &= ~is_extrapolated
            is_outlier[inliers] = _test_tails(residuals, is_extreme, lambda: features)[0]
    return np.flatnonzero(is_outlier)


def compute_influential_z_score(row_count: int) -> float:
    """Return the z-score at which one target adds 2% to the variance, or `_MIN_Z_SCORE`."""
    return max(_MIN_Z_SCORE, float(np.sqrt(0.02 * row_count)))


def _compute_tail_deviations(values: Floats) -> list[Floats]:
    """Return the deviations from the median for the upper and the lower tail, 0 outside it."""
    deviations = values - np.median(values)
    tails = [deviations.clip(0), (-deviations).clip(0)]
    # A tail with too few rows to estimate its scale is compared with the opposite one.
    return [t if np.count_nonzero(t) >= 2 * _MIN_TAIL_ROWS else np.abs(deviations) for t in tails]


def _mark_extreme_values(values: Floats, z_score: float) -> AnyArray:
    """Mark the values that are over `z_score` robust standard deviations from the median."""
    is_extreme = np.zeros(len(values), bool)
    for deviations in _compute_tail_deviations(values):
        if len(tail := deviations[deviations > 0]) >= _MIN_TAIL_ROWS:
            # The root mean square of the winsorized tail, with its bias for normal data removed.
            cap = np.quantile(tail, 0.75 if len(values) < 200 else 0.89, method="lower")
            std = 1.1 * cap * np.sqrt(np.mean((np.minimum(tail, cap) / cap) ** 2))
            is_extreme |= deviations / z_score > std
    return is_extreme


def _test_tails(
    values: Floats, is_extreme: AnyArray, get_features: Callable[[], FeatureTable]
) -> tuple[AnyArray, AnyArray]:
    """Mark the outliers, and the `is_extreme` rows that are separated, predictable or not."""
    is_outlier, is_separated = np.zeros((2, len(values)), bool)
    for deviations in _compute_tail_deviations(values) if is_extreme.any() else []:
        for rows, log_ratio in _iterate_separated_bands(values, deviations):
            if is_extreme[rows].any():
                is_separated[rows] = True
                if not _is_level_shift(rows, values):
                    is_outlier[rows] = not _is_predictable(get_features(), rows, values, log_ratio)
    return is_outlier & is_extreme, is_separated & is_extreme


def _iterate_separated_bands(values: Floats, deviations: Floats) -> Iterator[tuple[Ints, float]]:
    """Yield the rows between consecutive significant spacings, and the inner spacing.

    Each band is tested alone, because a real subpopulation can have outliers of its own.
    """
    tail = np.flatnonzero(deviations)
    tail = tail[np.argsort(-deviations[tail], kind="stable")]
    ordered, is_sentinel = deviations[tail], np.isin(np.abs(values[tail]), _SENTINELS)
    max_count = _compute_max_outlier_count(ordered, len(values))
    stop = _count_separated_values(ordered, is_sentinel, max_count)
    while stop:
        start = _count_separated_values(ordered[:stop], is_sentinel, stop - 1)
        # The outer bands raise the ranks of this one, and with them its significance.
        if not start or _count_separated_values(ordered[start:], is_sentinel[start:], stop - start):
            yield tail[start:stop], np.log(ordered[stop - 1]) - np.log(ordered[stop])
        stop = start


def _compute_max_outlier_count(deviations: Floats, row_count: int) -> int:
    """Return how many of the descending `deviations` of a tail can be outliers."""
    max_count = max(_MAX_OUTLIERS_OF_SMALL_TABLE, int(_MAX_OUTLIER_FRACTION * row_count))
    if len(deviations) > max_count:
        repeat_count = int(np.count_nonzero(deviations == deviations[max_count]))
        max_count += repeat_count * (1 < repeat_count <= _MAX_SENTINEL_FRACTION * row_count)
    return min(int(max_count), len(deviations) // 3)


def _count_separated_values(deviations: Floats, is_sentinel: AnyArray, max_count: int) -> int:
    """Count the descending, positive `deviations` above the innermost significant spacing."""
    if not max_count:
        return 0
    # The offset linearizes a generalized Pareto tail near the median.
    offset = np.log(2) + np.log(deviations[(len(deviations) + max_count) // 2])
    spacings = -np.diff(np.logaddexp(np.log(deviations), offset))
    scaled_spacings = spacings * np.arange(1, len(deviations))
    for count in np.flatnonzero(spacings[:max_count] >= np.log(_MIN_SPACING_RATIO))[::-1] + 1:
        length = min(_MAX_REFERENCE_SPACINGS, max(_MIN_TAIL_ROWS, (len(spacings) - count) // 2))
        reference = scaled_spacings[count : count + length]
        total = max(reference.sum(), _MIN_TAIL_INDEX * max(len(reference), 1))
        p_value = (1 + scaled_spacings[count - 1] / total) ** -len(reference)
        if (
            p_value * count**2 < _SPACING_P_VALUE  # The sum of 1 / count^2 is bounded.
            or spacings[count - 1] >= np.log(_DECISIVE_SPACING_RATIO)
            or is_sentinel[count - 1]
        ):
            return int(count)
    return 0


def _compute_residuals(features: FeatureTable, values: Floats) -> tuple[Floats, AnyArray]:
    """Return `values` without the trend of an additive model that is fitted to clipped targets.

    Also mark the rows whose trend is extreme in the direction of their value. Clipping has biased
    their residuals.
    """
    rng = np.random.default_rng(0)
    rows = sample_row_indices(len(values), _MAX_PILOT_ROWS, rng)
    fraction = max(2 / len(rows), _WINSORIZED_FRACTION)
    limits = np.quantile(values[rows], [fraction, 1 - fraction], method="nearest")
    targets = Targets(values[rows].clip(*limits), 0, np.ones(len(rows)), None)
    basis = BasisExpansion(features.take_rows(rows), targets, "auto", rng)
    trend, additive = fit_trend(basis, targets, allow_log_link=True)
    trend = replace(
        trend, min_target=values.min(), max_target=values.max(), clip_range=(-np.inf, np.inf)
    )
    trends = basis.build_lookup_table(additive.slopes).transform(features.table)[:, 0]
    low, high = np.quantile(trends, [fraction, 1 - fraction])
    is_extrapolated = np.where(values > np.median(values), trends > high, trends < low)
    return trend.remove_trend(values, trends), is_extrapolated


def _is_level_shift(rows: Ints, values: Floats) -> bool:
    """Return whether `rows` are nearly consecutive and have varied values, unlike isolated errors.

    In a table that is sorted by `values`, any extremes are consecutive, so that is no evidence.
    """
    rows = rows[~np.isin(np.abs(values[rows]), _SENTINELS)]
    steps = np.diff(values)
    return bool(
        len(np.unique(values[rows])) >= _MIN_SHIFT_VALUES
        and len(rows) >= _MIN_SHIFT_DENSITY * (np.ptp(rows) + 1)
        and steps.min() < 0 < steps.max()
    )


def _is_predictable(features: FeatureTable, rows: Ints, values: Floats, log_ratio: float) -> bool:
    """Return whether a column predicts `rows`, whose targets exceed the rest by `log_ratio`."""
    p_values = [_test_level_association(codes, rows) for codes in features.table.codes.T]
    for column in features.table.numbers.T:
        if _has_matching_extremes(column / _OVERFLOW_MARGIN, rows, values, log_ratio):
            return True
        p_values.append(_test_interval_association(column, rows))
    # More rows and a larger ratio make a chance association more harmful. More rows also give a
    # real association a smaller p-value.
    significance = min(_ASSOCIATION_P_VALUE, 3 * np.exp(-log_ratio)) / max(len(rows) - 1, 1) ** 2
    significance = max(significance, _MIN_ASSOCIATION_P_VALUE)
    if np.isin(np.abs(values[rows]), _SENTINELS).all():
        significance = _MIN_ASSOCIATION_P_VALUE
    return bool(min(p_values, default=1) * max(len(p_values), 1) < significance)


def _has_matching_extremes(column: Floats, rows: Ints, values: Floats, log_ratio: float) -> bool:
    """Return whether `rows` are extreme enough in `column` for at most a cubic relationship."""
    deviations = np.abs(column - np.median(column))
    minimum, other_maximum = deviations[rows].min(), np.delete(deviations, rows).max()
    if not minimum > other_maximum or (column[rows] == values[rows]).all():
        return False  # In the second case, each row is filled with one sentinel.
    return bool(other_maximum == 0 or 3 * (np.log(minimum) - np.log(other_maximum)) >= log_ratio)


def _test_level_association(codes: Ints, rows: Ints) -> float:
    """Return a p-value for the concentration of half of `rows` or more in a few levels."""
    _, levels, level_sizes = np.unique(codes, return_inverse=True, return_counts=True)
    row_counts = np.bincount(levels[rows], minlength=len(level_sizes))
    p_values = _compute_binomial_tail(row_counts, len(rows), level_sizes / len(codes))
    is_repeated = row_counts >= 2
    if 2 * row_counts[is_repeated].sum() < len(rows):
        return 1.0
    return float(p_values[is_repeated].min() * np.count_nonzero(level_sizes >= 2))


def _test_interval_association(column: Floats, rows: Ints) -> float:
    """Return a p-value for the concentration of half of `rows` or more in an interval."""
    if len(rows) < 2:
        return 1.0
    ordered, selected = np.sort(column), np.sort(column[rows])
    starts, stops = np.searchsorted(ordered, selected), np.searchsorted(ordered, selected, "right")
    p_values = []
    for count in {max(2, int(np.ceil(len(rows) * fraction))) for fraction in (0.45, 0.75, 1)}:
        last_start = len(rows) - count + 1
        fraction = (stops[count - 1 :] - starts[:last_start]).min() / len(column)
        # One row fixes the start of the interval.
        p_values.append(len(rows) * _compute_binomial_tail(count - 1, len(rows) - 1, fraction))
        for edge_size in (stops[count - 1], len(column) - starts[-count]):
            p_values.append(_compute_binomial_tail(count, len(rows), edge_size / len(column)))
    return float(min(p_values))


def _compute_binomial_tail(
    successes: AnyArray | int, trials: int, probability: AnyArray | float
) -> Floats:
    """Return the probability of at least `successes` in `trials`."""
    from scipy.special import bdtrc  # Slow to import, and most fits do not need it.

    return np.asarray(bdtrc(successes - 1, trials, probability))


def format_outlier_message(row_ids: Ints, targets: Floats) -> str:
    """Describe the outliers. `row_ids` count from 0 or 1, as the caller's interface does."""
    pairs = zip(row_ids[:_MAX_NAMED_ROWS], targets, strict=False)
    listing = ", ".join(f"{row_id} ({target:.12g})" for row_id, target in pairs)
    if len(row_ids) == 1:
        return (
            f"The target of row {listing} is far outside the range of similar rows, so that row is "
            "excluded from predictions and from validation. Check it for a data entry error."
        )
    if len(row_ids) > _MAX_NAMED_ROWS:
        listing += f" and {len(row_ids) - _MAX_NAMED_ROWS:,} more"
    return (
        f"The targets of rows {listing} are far outside the range of similar rows, so those rows "
        "are excluded from predictions and from validation. Check them for data entry errors."
    )


def warn_of_outliers(row_ids: Ints, targets: Floats) -> None:
    """Issue an `OutlierWarning` at the caller's line, unless `row_ids` is empty."""
    if len(row_ids):
        message = format_outlier_message(row_ids, targets)
        warn_user(f"{message} Rows are numbered from 0.", OutlierWarning)

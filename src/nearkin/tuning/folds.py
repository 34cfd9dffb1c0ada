"""Splits rows into validation folds: at random, by group, or forward in time."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter
from nearkin.preprocessing.feature_table import Targets

_FOLD_COUNT = 5
# Folds are added up to this many validation rows, for a standard error in accuracy of about 0.013.
# Regression takes a third more, because a few large residuals dominate its error.
_MIN_VALIDATION_ROWS = 1200
# More rows cost search time and barely lower the standard error.
_MAX_VALIDATION_ROWS = 5000
# The limit on the rows that one fold withholds from fitting the encoder.
_MAX_FOLD_ROWS = 4000
# The limit on rows x classes in a matrix of vote fractions.
_MAX_VOTE_ELEMENTS = 2_000_000
# The fraction of the rows that precedes each forward fold. More folds cost an encoder fit each and
# shorten the forecast horizon. Later ones alone would miss how much the error varies over time.
_FORECAST_ORIGIN_FRACTIONS = (1 / 4, 1 / 2, 3 / 4)


class FoldSplit(NamedTuple):
    """The rows whose targets a fold may learn from, ascending, and the rows that it predicts.

    Other rows may be in neither, so `fit_indices` is not the complement of `validation_indices`.
    """

    fit_indices: Ints
    validation_indices: Ints


def _get_max_validation_rows(targets: Targets) -> int:
    max_row_count = min(_MAX_VALIDATION_ROWS, _MAX_VOTE_ELEMENTS // max(targets.class_count, 1))
    return max(_MIN_VALIDATION_ROWS, max_row_count)


def split_leave_one_out(targets: Targets, rng: np.random.Generator) -> FoldSplit:
    """Return one fold that is fitted on all rows, for an encoder that ignores the targets."""
    validation_indices = rng.permutation(len(targets))[: _get_max_validation_rows(targets)]
    return FoldSplit(np.arange(len(targets)), validation_indices)


def split_folds(targets: Targets, rng: np.random.Generator) -> list[FoldSplit]:
    """Return as many folds as validation needs. No group is on both sides of a split."""
    if targets.groups is not None and not np.ptp(targets.groups):
        raise InputError(
            "All rows are in one group, but cross-validation needs at least two. "
            f"Omit {format_parameter('groups')}."
        )
    if targets.times is None:
        return _split_at_random(targets, rng)
    return _split_forward(targets, targets.times, rng)


def _split_at_random(targets: Targets, rng: np.random.Generator) -> list[FoldSplit]:
    row_count = len(targets)
    groups = np.arange(row_count) if targets.groups is None else targets.groups
    group_sizes = np.bincount(groups)
    fold_size = min(row_count / min(_FOLD_COUNT, len(group_sizes)), _MAX_FOLD_ROWS)
    order = rng.permutation(len(group_sizes))
    group_folds = np.empty(len(group_sizes), np.int64)
    group_folds[order] = (np.cumsum(group_sizes[order]) - group_sizes[order] / 2) // fold_size
    row_indices = rng.permutation(row_count)
    splits, held_out_count = [], 0
    for fold in np.unique(group_folds):
        if held_out_count < _MIN_VALIDATION_ROWS * (1 if targets.class_count else 4 / 3):
            held_out = row_indices[group_folds[groups[row_indices]] == fold]
            held_out_count += len(held_out)
            # A fold of large groups can be very long, so only a sample of it is predicted.
            validation_indices = held_out[: _get_max_validation_rows(targets)]
            splits.append(FoldSplit(np.delete(np.arange(row_count), held_out), validation_indices))
    return splits


def select_forecast_origins(times: Floats) -> Floats:
    """Return the ascending start times of the forward folds. Equal `times` share a fold."""
    distinct_times, counts = np.unique_counts(times[~np.isnan(times)])
    if len(distinct_times) < 2:
        return distinct_times[:0]
    earlier_fractions = np.cumsum(counts[:-1]) / counts.sum()
    indices = [np.abs(earlier_fractions - goal).argmin() for goal in _FORECAST_ORIGIN_FRACTIONS]
    return distinct_times[1 + np.unique(indices)]


def _split_forward(targets: Targets, times: Floats, rng: np.random.Generator) -> list[FoldSplit]:
    """Split by rolling origin with an expanding window. A row without a time is in no fold."""
    origins, splits = select_forecast_origins(times), []
    for start, end in zip(origins, [*origins[1:], np.inf], strict=False):
        is_in_window = (start <= times) & (times < end)
        split = FoldSplit(np.flatnonzero(times < start), np.flatnonzero(is_in_window))
        if targets.groups is not None:
            split = _separate_groups(split, targets.groups, rng)
        if len(split.fit_indices):
            max_row_count = _get_max_validation_rows(targets) // len(origins)
            validation_indices = rng.permutation(split.validation_indices)[:max_row_count]
            splits.append(split._replace(validation_indices=validation_indices))
    if sum(len(split.validation_indices) for split in splits) < 2:
        raise InputError(
            "Forward validation needs two rows that are later than another row, outside their "
            f"group if there are groups. Add rows, or pass {format_parameter('time', None)}."
        )
    return splits


def _separate_groups(split: FoldSplit, groups: Ints, rng: np.random.Generator) -> FoldSplit:
    """Assign each group that is on both sides of `split` to one side.

    Groups go to validation in random order, until that has cost one fold's share of the fit rows.
    """
    fit_groups, validation_groups = groups[split.fit_indices], groups[split.validation_indices]
    candidates = rng.permutation(np.unique(validation_groups))
    costs = np.bincount(fit_groups, minlength=candidates.max() + 1)[candidates]
    is_held_out = (costs == 0) | (np.cumsum(costs) <= len(fit_groups) / _FOLD_COUNT)
    held_out = candidates[is_held_out] if is_held_out.any() else candidates[costs.argmin(), None]
    return FoldSplit(
        split.fit_indices[~np.isin(fit_groups, held_out)],
        split.validation_indices[np.isin(validation_groups, held_out)],
    )

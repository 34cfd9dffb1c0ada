"""Detects target leakage: columns that almost determine the target on their own."""

from functools import cache, partial

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.cleaning.duplicate_records import group_duplicates
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tuning.weak_signal import compute_ranks

_MAX_SAMPLE_SIZE = 3000
# A column leaks if rows that are adjacent in its sort order disagree on the target at most this
# often, relative to random pairs of rows.
_MAX_DISAGREEMENT = 0.02
# The test has too little power if random pairs would disagree less than this in total.
_MIN_CHANCE_ERROR = 20
# The limit on that ratio over all rows, including those whose level occurs in no other group.
_MAX_OVERALL_DISAGREEMENT = 0.25


def find_leaking_columns(
    features: FeatureTable, targets: Targets, rng: np.random.Generator
) -> Ints:
    """Return the input columns that alone predict the target of a held-out row almost exactly."""
    rows = rng.permutation(len(features))[:_MAX_SAMPLE_SIZE]
    table, values = features.take_rows(rows).table, targets.values[rows]
    if targets.class_count:
        fractions = np.bincount(values) / len(values)
        # A column that sorts the classes perfectly still has a boundary between each two.
        boundary_count = int(np.count_nonzero(fractions)) - 1
        chance_error = float(1 - fractions @ fractions)
    else:
        values = compute_ranks(values)
        values /= np.sqrt(2 * values.var()) or 1
        chance_error, boundary_count = float(values.var() > 0), 0

    def is_predictive(column: AnyArray, is_numeric: bool, groups: Ints, limit: float) -> bool:
        order = np.argsort(column, kind="stable")
        is_same_value = column[order][1:] == column[order][:-1]
        is_same_group = groups[order][1:] == groups[order][:-1]
        # Levels have no order, so only equal ones are compared. A group is no evidence for itself.
        is_pair = (is_same_value | is_numeric) & ~(is_same_group & is_same_value)
        differences, allowance = np.diff(values[order])[is_pair], boundary_count * is_numeric
        error = np.count_nonzero(differences) if targets.class_count else differences @ differences
        expected = (len(differences) - 2 * allowance) * chance_error
        return bool(expected >= _MIN_CHANCE_ERROR and error - allowance <= limit * expected)

    get_groups, leaks = cache(partial(_compute_validation_groups, features, targets)), []
    for index, column in enumerate([*table.numbers.T, *table.codes.T]):
        is_numeric = index < features.numeric_count
        # The first test needs no groups, which cost a pass over all rows.
        if not is_predictive(column, is_numeric, rows, _MAX_DISAGREEMENT):
            continue
        groups = get_groups()
        if not is_predictive(column, is_numeric, groups[rows], _MAX_DISAGREEMENT):
            continue
        if not is_numeric:
            codes = features.table.codes[:, index - features.numeric_count]
            merged_codes = _merge_unseen_levels(codes, groups)[rows]
            if not is_predictive(merged_codes, False, groups[rows], _MAX_OVERALL_DISAGREEMENT):
                continue
        leaks.append(features.source_columns[index])
    return np.unique(np.array(leaks, np.int64))


def _compute_validation_groups(features: FeatureTable, targets: Targets) -> Ints:
    """Return each row's validation group: the given one, or that of its duplicates."""
    groups = targets.groups
    if groups is None:
        groups = group_duplicates(targets.values, *features.table.list_matrices())
    return np.arange(len(features)) if groups is None else groups


def _merge_unseen_levels(codes: Ints, groups: Ints) -> Ints:
    """Give one code to all levels that occur in a single group. For its rows they are unseen."""
    _, first_rows, levels = np.unique(codes, return_index=True, return_inverse=True)
    is_shared = np.bincount(levels, groups != groups[first_rows][levels]) > 0
    return np.where(is_shared[levels], levels, -1)

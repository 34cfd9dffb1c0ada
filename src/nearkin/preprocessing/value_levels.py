"""Treats the repeated values of a numeric column as levels too, where their order says little.

Numeric codes, list prices and tax amounts have an effect per value. A tree needs two splits to
isolate each one, but a single split on the level's mean target separates them all.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.preprocessing.category_statistics import list_target_columns
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tables.matching import UNSEEN

# A value is a level from this many rows on. Trees isolate fewer levels than the other limit.
_MIN_LEVEL_ROWS, _MIN_LEVEL_COUNT = 2, 12
# A level's roughness is the squared z-score of its mean target against those of its two adjacent
# levels. For a smooth effect it averages 1. These are the minima of its mean and its total excess.
_MIN_MEAN_ROUGHNESS, _MIN_EXCESS_ROUGHNESS = 2.0, 60.0
_MAX_COLUMN_COUNT = 4


class ValueLevels(NamedTuple):
    """The number `values[i]` in the numeric `column` has the level `codes[i]`."""

    column: int
    values: Floats  # Ascending.
    codes: Ints
    level_count: int

    def compute_codes(self, numbers: AnyArray) -> Ints:
        column = numbers[:, self.column]
        if not len(self.values):
            return np.full(len(column), UNSEEN)
        indices = np.minimum(self.values.searchsorted(column), len(self.values) - 1)
        return np.where(self.values[indices] == column, self.codes[indices], UNSEEN)

    def scrub(self, remaining: FeatureTable) -> ValueLevels:
        """Drop the values that no `remaining` row has."""
        mask = np.isin(self.values, remaining.table.numbers[:, self.column])
        return self._replace(values=self.values[mask], codes=self.codes[mask])


def append_value_levels(features: FeatureTable, levels: tuple[ValueLevels, ...]) -> FeatureTable:
    """Return `features` with a further categorical column for each of `levels`."""
    if not levels:
        return features
    table = features.table
    columns = [table.codes, *(level.compute_codes(table.numbers)[:, None] for level in levels)]
    sources = features.source_columns[[level.column for level in levels]]
    return FeatureTable(
        replace(table, codes=np.hstack(columns, dtype=np.int32)),
        (*features.level_counts, *(level.level_count for level in levels)),
        np.append(features.source_columns, sources),
    )


def fit_value_levels(features: FeatureTable, targets: Targets) -> tuple[ValueLevels, ...]:
    """Return the levels of the numeric columns whose effect is roughest."""
    # The values of a group or of a period are rough too, but do not recur in a query.
    if targets.groups is not None or targets.times is not None:
        return ()
    if not targets.class_count:  # Ranks keep a few extreme targets from passing the test.
        ranks = np.searchsorted(np.sort(targets.values), targets.values)
        targets = replace(targets, values=ranks / len(targets))
    target_columns, candidates = list_target_columns(targets), []
    for column, numbers in enumerate(features.table.numbers.T):
        values, counts = np.unique(numbers, return_counts=True)
        values = values[(counts >= _MIN_LEVEL_ROWS) & np.isfinite(values)].astype(np.float64)
        if len(values) >= _MIN_LEVEL_COUNT:
            levels = ValueLevels(column, values, np.arange(len(values)), len(values))
            codes = levels.compute_codes(features.table.numbers)
            roughness = _compute_roughness(codes, target_columns)
            excess = (roughness - 1).sum()
            if roughness.mean() >= _MIN_MEAN_ROUGHNESS and excess >= _MIN_EXCESS_ROUGHNESS:
                candidates.append((-excess, levels))
    return tuple(levels for _, levels in sorted(candidates)[:_MAX_COLUMN_COUNT])


def _compute_roughness(codes: Ints, target_columns: Floats) -> Floats:
    """Return the roughness of each level but the first and the last."""
    rows = np.flatnonzero(codes != UNSEEN)
    counts = np.bincount(codes[rows])
    means = np.array([np.bincount(codes[rows], column[rows]) / counts for column in target_columns])
    variances = np.convolve(1 / counts, [1, 4, 1], "valid") * target_columns.var(axis=1).sum()
    return (np.diff(means, 2) ** 2).sum(axis=0) / np.maximum(variances, 1e-30)

"""Turns categorical columns, and pairs of them, into ordered features for trees.

A feature is a table from a level, or from the hash of two levels, to the bin of a statistic: the
mean target, or for a column with many levels also the row count.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats, Ints
from nearkin.boosting.ensemble import compute_bin_edges
from nearkin.preprocessing.basis_expansion import compute_target_encoding
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable, Targets
from nearkin.tables.matching import UNSEEN

# A training row of a rarer level gets a statistic that excludes that row, as a query's does.
_MIN_FREQUENT_ROWS = 50
_MIN_COUNTED_LEVELS = 20
# Trees see only the order of the statistics. That of a few frequent levels reveals almost nothing
# about a held-out row, so it is computed once, on all rows.
_MAX_SHARED_LEVELS = 16
# The projections of a level's class frequencies.
_MAX_MEAN_FEATURES = 3
# Pairs are sought among the columns with the most levels. Trees find small interactions unaided.
_MAX_PAIRED_COLUMNS, _MIN_PAIR_LEVELS, _MAX_PAIR_COUNT = 8, 24, 6
# The standard errors by which a pair must explain more than its two columns do, and that gain as a
# fraction of what they explain. Trees find a weaker interaction from the columns, with less noise.
_MIN_PAIR_Z_SCORE, _MIN_PAIR_GAIN_RATIO = 5.0, 0.25
# A pair's table has at most this many entries per row, which makes hash collisions rare.
_ENTRIES_PER_ROW = 8


class CategoryKeys(NamedTuple):
    """A row's key is (code of `first` * `multiplier` + code of `second`) % `size`, of offset codes.

    For a single column, `multiplier` is 0. Each array has an element per feature.
    """

    first: Ints
    second: Ints
    multiplier: Ints
    size: Ints

    def compute_keys(self, codes: AnyArray) -> Ints:
        """Return features x rows."""
        columns = np.maximum(codes.T, UNSEEN, dtype=np.int64, order="C") + CODE_OFFSET
        keys = columns[self.second]
        if len(pairs := self.multiplier.nonzero()[0]):
            products = columns[self.first[pairs]] * self.multiplier[pairs, None]
            keys[pairs] = (keys[pairs] + products) % self.size[pairs, None]
        return keys

    def compute_offsets(self) -> Ints:
        """Return where each feature's table starts, and the total length.

        A table has an entry per key, and a last one for a key that no training row has.
        """
        return np.concatenate([[0], (self.size + 1).cumsum()])


class CategoryStatistics:
    """Chooses the features of a table, and fits their tables on subsets of its rows."""

    def __init__(self, features: FeatureTable, targets: Targets, rng: np.random.Generator) -> None:
        sizes = [count + CODE_OFFSET for count in features.level_counts]
        groups = [(column, column, 0, size) for column, size in enumerate(sizes)]
        for first, second in _select_pairs(features, targets):
            size = min(sizes[first] * sizes[second], _ENTRIES_PER_ROW * len(features) + 1)
            groups.append((first, second, sizes[second], size))
        group_keys = CategoryKeys(*np.array(groups, np.int64).reshape(-1, 4).T)
        self._sizes, self._targets = group_keys.size, targets
        self._row_keys = group_keys.compute_keys(features.table.codes)
        # The centered class frequencies of n levels have rank n - 1 at most.
        max_mean_count = np.clip(targets.class_count - 1, 1, _MAX_MEAN_FEATURES)
        self._mean_counts = (self._sizes - CODE_OFFSET - 1).clip(1, max_mean_count)
        self._is_counted = self._sizes >= _MIN_COUNTED_LEVELS + CODE_OFFSET
        feature_counts = self._mean_counts + self._is_counted
        self._shared_tables: dict[int, list[tuple[Bytes, Bytes]]] = {}
        for index, keys in enumerate(self._row_keys):
            counts = np.unique_counts(keys).counts
            if len(counts) <= _MAX_SHARED_LEVELS and counts.min() >= _MIN_FREQUENT_ROWS:
                self._shared_tables[index] = self._fit_group(index, np.arange(len(keys)), rng)
        self.keys = CategoryKeys(*(array.repeat(feature_counts) for array in group_keys))

    def fit_tables(self, row_indices: Ints, rng: np.random.Generator) -> tuple[Bytes, Bytes]:
        """Return the concatenated tables, and the bins of `row_indices` as features x rows."""
        tables, row_bins = [np.empty(0, np.uint8)], []
        for index, keys in enumerate(self._row_keys):
            if shared := self._shared_tables.get(index):
                features = [(table, table[keys[row_indices]]) for table, _ in shared]
            else:
                features = self._fit_group(index, row_indices, rng)
            tables += [table for table, _ in features]
            row_bins += [bins for _, bins in features]
        return np.concatenate(tables), np.array(row_bins, np.uint8).reshape(-1, len(row_indices))

    def _fit_group(
        self, index: int, row_indices: Ints, rng: np.random.Generator
    ) -> list[tuple[Bytes, Bytes]]:
        """Return the table and the rows' bins, for each feature of one column or pair."""
        keys, entry_count = self._row_keys[index, row_indices], self._sizes[index] + 1
        targets, counts = self._targets.take_rows(row_indices), np.bincount(keys, None, entry_count)
        means, row_means = compute_target_encoding(keys, entry_count, targets, rng)
        statistics = [*zip(means.T, row_means.T, strict=True)][: self._mean_counts[index]]
        statistics += [(counts, counts[keys] - 1)] * int(self._is_counted[index])
        features = []
        for values, held_out_values in statistics:
            row_values = np.where(counts[keys] < _MIN_FREQUENT_ROWS, held_out_values, values[keys])
            edges = compute_bin_edges(row_values)
            table, bins = (np.searchsorted(edges, x).astype(np.uint8) for x in (values, row_values))
            features.append((table, bins))
        return features


def list_target_columns(targets: Targets) -> Floats:
    """Return the values, or the indicators of a few classes, as outputs x rows."""
    values = targets.to_matrix().toarray().T
    if targets.class_count:  # The frequent classes suffice, and the last class is redundant.
        order = np.argsort(-values.sum(axis=1), kind="stable")
        values = values[order[: min(targets.class_count - 1, _MAX_MEAN_FEATURES)]]
    return values


def _select_pairs(features: FeatureTable, targets: Targets) -> list[tuple[int, int]]:
    """Return the pairs of categorical columns with the strongest significant interactions."""
    counts, codes = features.level_counts, features.table.codes.T.astype(np.int64) + CODE_OFFSET
    columns = np.argsort(np.negative(counts), kind="stable")[:_MAX_PAIRED_COLUMNS].tolist()
    pairs = [
        (a, b) for a, b in combinations(columns, 2) if counts[a] * counts[b] >= _MIN_PAIR_LEVELS
    ]
    if not pairs:
        return []
    values, effects = list_target_columns(targets), {}
    for first, second in pairs:
        keys = codes[first] * (counts[second] + CODE_OFFSET) + codes[second]
        z_score, effect, additive = _test_interaction(codes[first], codes[second], keys, values)
        if z_score > _MIN_PAIR_Z_SCORE and effect > _MIN_PAIR_GAIN_RATIO * additive:
            effects[first, second] = effect
    return sorted(effects, key=effects.__getitem__, reverse=True)[:_MAX_PAIR_COUNT]


def _test_interaction(first: Ints, second: Ints, keys: Ints, values: Floats) -> tuple[float, ...]:
    """Fit `values` additively in the codes `first` and `second`, and the residuals by `keys`.

    Return the z-score of the second fit, and the sums of squares that it and the first explain.
    """
    keys, covariance, variance = np.unique_inverse(keys).inverse_indices, 0.0, 1e-30
    additive = values.var(axis=1).sum() * values.shape[1]
    for residuals in values:
        for codes in (first, second, first, second):
            means = np.bincount(codes, residuals) / np.bincount(codes).clip(1)
            residuals = residuals - means[codes]
        counts, squares = np.bincount(keys), np.bincount(keys, residuals**2)
        additive -= squares.sum()
        covariance += ((np.bincount(keys, residuals) ** 2 - squares) / counts).sum()
        variance += 2 * ((squares**2 - np.bincount(keys, residuals**4)) / counts**2).sum()
    return covariance / np.sqrt(max(variance, 1e-30)), covariance, additive

"""The inputs of the preprocessing steps: parsed features and weighted targets."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.neighbors.sample_weights import rescale_weights
from nearkin.tables.feature_block import FeatureBlock
from nearkin.tables.matching import MISSING, UNSEEN
from nearkin.tables.schema import ParsedTable, Schema

# An offset code, `code + CODE_OFFSET`, is a valid array index for MISSING and UNSEEN too.
CODE_OFFSET = -min(MISSING, UNSEEN)


@dataclass(frozen=True)
class FeatureTable:
    """Parsed rows, with the numeric columns before the categorical ones.

    Every preprocessing step passes `table.blocks` through. Only scorers read them.
    """

    table: ParsedTable
    level_counts: tuple[int, ...]  # Per categorical column.
    source_columns: Ints  # Per column, the index of the input column that it derives from.

    @classmethod
    def from_schema(cls, schema: Schema, table: ParsedTable) -> Self:
        sources = np.array(schema.numeric_sources + schema.category_sources, np.int64)
        return cls(table, schema.level_counts, sources)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def numeric_count(self) -> int:
        return self.table.numbers.shape[1]

    def take_rows(self, rows: Any) -> Self:
        """Select `rows`: indices, a mask or a slice."""
        return replace(self, table=self.table.take_rows(rows))

    def append_rows(self, other: FeatureTable) -> Self:
        """Return these rows, followed by those of `other`, which has the same columns."""
        first, second = self.table, other.table
        blocks = tuple(map(FeatureBlock.append_rows, first.blocks, second.blocks, strict=True))
        numbers = np.concatenate([first.numbers, second.numbers])
        codes = np.concatenate([first.codes, second.codes])
        return replace(self, table=ParsedTable(numbers, codes, blocks))

    def get_block(self, source_column: int) -> FeatureBlock:
        return next(block for block in self.table.blocks if block.source_column == source_column)

    def mix_rows(self, row_indices: Ints) -> Self:
        """Return rows in which row i takes input column j from row `row_indices[i, j]`."""
        table = self.table
        numeric_sources, code_sources = np.split(self.source_columns, [self.numeric_count])
        numbers = np.take_along_axis(table.numbers, row_indices[:, numeric_sources], axis=0)
        codes = np.take_along_axis(table.codes, row_indices[:, code_sources], axis=0)
        blocks = (block.take_rows(row_indices[:, block.source_column]) for block in table.blocks)
        return replace(self, table=ParsedTable(numbers, codes, tuple(blocks)))


@dataclass(frozen=True)
class ColumnSelector:
    """Selects the features that derive from the input columns in `source_columns`."""

    source_columns: Ints

    def transform(self, features: FeatureTable) -> FeatureTable:
        mask = np.isin(features.source_columns, self.source_columns)
        numeric_mask, code_mask = np.split(mask, [features.numeric_count])
        numbers, codes = features.table.numbers[:, numeric_mask], features.table.codes[:, code_mask]
        counts = tuple(compress(features.level_counts, code_mask))
        table = ParsedTable(numbers, codes, features.table.blocks)
        return FeatureTable(table, counts, features.source_columns[mask])


def sample_row_indices(row_count: int, max_count: int, rng: np.random.Generator) -> Ints:
    """Return at most `max_count` ascending row indices, sampled without replacement."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(rng.choice(row_count, max_count, replace=False))


@dataclass(frozen=True)
class Targets:
    """Each row's class index or numeric target, its weight, its group and its time."""

    values: AnyArray
    class_count: int  # 0 for regression.
    weights: Floats
    groups: Ints | None  # Rows of one group must not predict each other.
    # If set, validation predicts a row from earlier rows only. NaN is an unknown time.
    times: Floats | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take_rows(self, rows: Ints) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return type(self)(self.values[rows], self.class_count, self.weights[rows], groups, times)

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> Ints:
        """Return each row's fold. Two or more groups stay intact. Else the folds are stratified."""
        if self.groups is not None and np.ptp(self.groups):
            groups = np.unique_inverse(self.groups).inverse_indices
            return rng.permutation(groups.max() + 1)[groups] % fold_count
        order, ranks = rng.permutation(len(self)), np.empty(len(self), np.int64)
        ranks[order[np.argsort(self.values[order], kind="stable")]] = np.arange(len(self))
        return ranks % fold_count

    def to_matrix(self) -> Any:
        """Return a sparse matrix of one-hot classes, or with the values as its only column."""
        from scipy.sparse import csr_array

        indptr = np.arange(len(self) + 1)
        if not self.class_count:
            return csr_array((self.values, np.zeros(len(self), int), indptr), (len(self), 1))
        return csr_array((np.ones(len(self)), self.values, indptr), (len(self), self.class_count))

    def compute_effective_weights(self) -> Floats:
        """Return the weights, scaled to sum to Kish's effective sample size."""
        weights = rescale_weights(self.weights)
        return weights * (weights.sum() / (weights**2).sum())

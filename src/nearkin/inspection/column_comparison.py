"""Compares a query with its neighbors, column by column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints

DISTRIBUTION_SAMPLE_SIZE = 1000
# Two numbers match if they are at most this many standard deviations apart, and at most this
# fraction of the rows lies between them. Without the second, a long tail makes the bulk match.
_MAX_Z_DIFFERENCE, _MAX_RANK_FRACTION = 0.5, 0.2
_MAX_CHUNK_ELEMENTS = 1 << 20


class Comparison(NamedTuple):
    """The query's value against those of its neighbors, in one column."""

    name: str
    value: Any
    # The neighbors' weighted median or weighted mode.
    typical: Any
    # The total weight of the neighbors that match `value`.
    agreement: float
    importance: float
    # Whether `typical` matches `value`, as it does if the neighbors differ in both directions.
    typical_alike: bool


@dataclass(frozen=True)
class ColumnDistributions:
    """The per-column statistics that determine whether two values match."""

    # Sorted within each column, with missing values last.
    sorted_sample: Floats
    valid_counts: Ints
    # 0 for a categorical column.
    stds: Floats

    @classmethod
    def from_sample(cls, sample: Floats, is_categorical: AnyArray) -> Self:
        is_valid = ~np.isnan(sample)
        counts, filled = is_valid.sum(axis=0), np.where(is_valid, sample, 0)
        scales = np.maximum(np.abs(filled).max(axis=0), np.finfo(float).tiny)
        scaled = filled / scales  # So that no square overflows.
        deviations = (scaled - scaled.sum(axis=0) / counts.clip(1)) * is_valid
        stds = np.sqrt((deviations**2).sum(axis=0) / counts.clip(1)) * scales
        return cls(np.sort(sample, axis=0), counts, stds * ~is_categorical)

    def compute_match_bounds(self, query: Floats) -> tuple[Floats, Floats]:
        """Return the lowest and the highest matching value for each element of `query`."""
        sample, columns = self.sorted_sample, np.arange(len(query))
        max_rank_differences = (_MAX_RANK_FRACTION * self.valid_counts).astype(np.int64)
        low_ranks = (sample < query).sum(axis=0) - max_rank_differences - 1
        high_ranks = (sample <= query).sum(axis=0) + max_rank_differences
        low = np.where(low_ranks < 0, -np.inf, sample[low_ranks.clip(0), columns])
        high = sample[high_ranks.clip(0, len(sample) - 1), columns]
        high = np.where(high_ranks >= self.valid_counts, np.inf, high)
        with np.errstate(over="ignore"):
            margins = _MAX_Z_DIFFERENCE * self.stds
            return np.maximum(low, query - margins), np.minimum(high, query + margins)


@dataclass(frozen=True)
class ComparedColumns:
    """The columns to compare for one query. Values are compared as floats, with NaN if missing."""

    names: list[str]
    importances: Floats
    is_categorical: AnyArray
    distributions: ColumnDistributions
    query: Floats
    # Maps reference row indices to a matrix of floats.
    get_floats: Callable[[Ints], Floats]
    # Both take a column index. They return the original value of the query, or of reference rows.
    get_query_value: Callable[[int], Any]
    get_values: Callable[[int, Ints], list[Any]]
    # In sparse data, a shared 0 is not reported as a match.
    is_sparse: bool = False


class ColumnComparer:
    """Compares one query with the reference rows at `indices`."""

    def __init__(self, columns: ComparedColumns, indices: Ints, weights: Floats) -> None:
        self.columns, self._indices = columns, indices
        # A user's weights function may return negative weights.
        self._weights = np.abs(weights) / np.abs(weights).sum()
        self._low, self._high = columns.distributions.compute_match_bounds(columns.query)
        self._chunk_size = max(1, _MAX_CHUNK_ELEMENTS // max(len(columns.names), 1))
        self._agreements = np.zeros(len(columns.names))
        for start in range(0, len(indices), self._chunk_size):
            chunk = slice(start, start + self._chunk_size)
            self._agreements += self._weights[chunk] @ self.match_rows(indices[chunk])
        is_match, is_relevant = self._agreements >= 0.5 - 1e-12, columns.importances > 0
        if columns.is_sparse:
            is_relevant &= ~is_match | (columns.query != 0)
        order = np.argsort(-columns.importances, kind="stable")
        # All three lists start with the most important column.
        self.ranked_columns: list[int] = order[is_relevant[order]].tolist()
        self.matching_columns = [column for column in self.ranked_columns if is_match[column]]
        self.differing_columns = [column for column in self.ranked_columns if not is_match[column]]

    def match_rows(self, indices: Ints) -> AnyArray:
        """Return a rows x columns mask of the values that match the query's."""
        return self._match_values(self.columns.get_floats(indices))

    def _match_values(self, values: Floats) -> AnyArray:
        both_missing = np.isnan(values) & np.isnan(self.columns.query)
        return both_missing | ((self._low <= values) & (values <= self._high))

    def compare_columns(self, column_indices: list[int]) -> list[Comparison]:
        columns, indices, weights = self.columns, self._indices, self._weights
        if len(indices) > (size := self._chunk_size):  # Systematic resampling bounds the memory.
            sample = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) / size)
            indices, weights = indices[sample], np.ones(size)
        values = columns.get_floats(indices)
        is_match = self._match_values(values)

        def compare_column(column: int) -> Comparison:
            row = _find_median_or_mode(values[:, column], weights, columns.is_categorical[column])
            return Comparison(
                columns.names[column],
                columns.get_query_value(column),
                columns.get_values(column, indices[[row]])[0],
                min(float(self._agreements[column]), 1.0),
                float(columns.importances[column]),
                bool(is_match[row, column]),
            )

        return list(map(compare_column, column_indices))


def _find_median_or_mode(values: Floats, weights: Floats, is_categorical: bool) -> int:
    """Return the index of the weighted median or mode. For the mode, NaN counts as a level."""
    distinct, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
    totals = np.bincount(codes, weights)
    valid_totals = totals * ~np.isnan(distinct)
    if is_categorical or 2 * valid_totals.sum() < totals.sum():
        return int(first_indices[totals.argmax()])
    return int(first_indices[np.searchsorted(np.cumsum(valid_totals), valid_totals.sum() / 2)])

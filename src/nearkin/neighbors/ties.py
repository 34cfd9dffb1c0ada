"""The tie rule, batches of weighted neighbor lists, and the search for ties past those lists.

The tie rule makes results independent of row order. The k ranks go to the nearest rows. If more
rows are tied at the k-th distance than there are ranks left, all of them share the weight of those
ranks equally. `kernels.vote_accumulation` has `find_ties` and `TIE_TOLERANCE`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.engines.engine import Engine, Queries, RadiusMatches
from nearkin.errors import InputError
from nearkin.kernels.vote_accumulation import (
    NEAR_COUNT,
    TIE_COUNT,
    NeighborLists,
    PartialSums,
    Ties,
)

EMPTY_INDICES: Ints = np.empty(0, np.int64)
NO_TIES = Ties(EMPTY_INDICES, EMPTY_INDICES, EMPTY_INDICES, EMPTY_INDICES)
NO_PARTIAL_SUMS = PartialSums(EMPTY_INDICES, np.empty((0, 3), np.int64))


class AllRows:
    """A placeholder for one partial sum over all rows."""


# What a negative entry of `Ties.included` refers to: a precomputed sum, a group of duplicate rows,
# or all rows.
PartialSumSource = PartialSums | DuplicateGroups | AllRows


class NeighborBatch(NamedTuple):
    """The weighted neighbors of the queries at `query_indices`, by row index."""

    query_indices: Ints
    lists: NeighborLists
    ties: Ties = NO_TIES
    partial_sums: PartialSumSource = NO_PARTIAL_SUMS

    @property
    def weights(self) -> Floats:
        """The weights of the k ranks, before sample and class weights."""
        return self.lists.weights

    @property
    def distances(self) -> Floats:
        """The distances of the k ranks."""
        return self.lists.distances[:, : self.weights.shape[1]]

    @property
    def indices(self) -> Ints:
        """The first k rows by (distance, index). Other rows may be tied with the last."""
        return self.lists.ids[:, : self.weights.shape[1]]

    @property
    def untied_counts(self) -> Ints:
        """Per query, the number of leading ranks whose weight goes to the listed row."""
        return self.lists.tie_ranges[:, NEAR_COUNT]

    @property
    def tie_counts(self) -> Ints:
        """Per query, the number of rows that share the weight of the other ranks equally."""
        return self.lists.tie_ranges[:, TIE_COUNT]

    def slice_queries(self, start: int, stop: int) -> NeighborBatch:
        """Return the queries from `start` to `stop`, renumbered from 0."""
        run = slice(start, stop + 1)
        ties = self.ties._replace(
            starts=self.ties.starts[run], excluded_starts=self.ties.excluded_starts[run]
        )
        lists = take_neighbor_lists(self.lists, slice(start, stop))
        return NeighborBatch(np.arange(len(lists.ids)), lists, ties, self.partial_sums)


BatchCallback = Callable[[NeighborBatch], None]


def take_neighbor_lists(lists: NeighborLists, indices: Ints | slice) -> NeighborLists:
    """Return the lists of the queries at `indices`."""
    if isinstance(indices, slice):
        return NeighborLists._make(matrix[indices] for matrix in lists)
    return NeighborLists._make(matrix.take(indices, 0) for matrix in lists)  # Faster than indexing.


def matches_to_ties(
    engine: Engine, matches: RadiusMatches, exclude_self: bool
) -> tuple[Ties, PartialSums | DuplicateGroups, Ints]:
    """Convert matches to ties. Also return their partial sums, and each query's row count."""
    groups, (queries, offsets, _, matched) = engine.groups, matches
    counts, excluded = groups.count_rows(offsets, matched), (EMPTY_INDICES, EMPTY_INDICES)
    if exclude_self:
        query_groups = engine.get_row_groups()[queries].repeat(np.diff(offsets))
        starts = np.flatnonzero(matched == query_groups).searchsorted(offsets)
        excluded, counts = (starts, queries[starts[1:] > starts[:-1]]), counts - np.diff(starts)
    if not len(groups.starts):
        return Ties(offsets, groups.list_rows(matched), *excluded), NO_PARTIAL_SUMS, counts
    first_rows = groups.members[groups.starts[matched]]
    included = np.where(groups.get_sizes(matched) > 1, ~matched, first_rows)
    return Ties(offsets, included, *excluded), groups, counts


@dataclass(frozen=True)
class TieResolver:
    """Row i of `lists` belongs to query `first_query + i`, whose tie spans `tie_intervals[i]`."""

    engine: Engine
    # None for the indexed rows.
    queries: Queries | None
    first_query: int
    lists: NeighborLists
    tie_intervals: Floats
    on_batch: BatchCallback

    def resolve_ties(self, threads: int | None) -> None:
        """Call `on_batch` for the queries whose ties extend past their lists."""
        is_open, (lower, upper) = self.lists.tie_ranges[:, TIE_COUNT] < 0, self.tie_intervals.T
        indices = np.arange(len(is_open)) + self.first_query
        if (default := self.engine.compute_default_distances(self.queries, indices)) is not None:
            # Nearly all rows are tied at this distance, so it is faster to find the complement.
            is_default = is_open & (lower <= default) & (default <= upper)
            beyond = np.nextafter(upper, np.inf)
            self._search_intervals(is_default, beyond, np.inf, threads, self._emit_complement)
            is_open &= ~is_default
        self._search_intervals(is_open, lower, upper, threads, self._emit_matches)

    def _search_intervals(
        self,
        mask: AnyArray,
        lower: Floats,
        upper: Floats | float,
        threads: int | None,
        callback: Callable[[RadiusMatches], None],
    ) -> None:
        if mask.any():
            # Untouched pages cost nothing, and the engine reads only the intervals at `indices`.
            min_distances, radii = np.empty((2, self.first_query + len(mask)))
            min_distances[self.first_query :], radii[self.first_query :] = lower, upper
            indices, interval = np.flatnonzero(mask) + self.first_query, (min_distances, radii)
            self.engine.visit_matches(self.queries, indices, interval, threads, callback)

    def _emit_matches(self, tied: RadiusMatches) -> None:
        ties, partial_sums, counts = matches_to_ties(self.engine, tied, self.queries is None)
        if not counts.all():
            raise InputError(
                "The metric gave two different distances for one pair of rows. "
                "It must depend on the two rows alone."
            )
        lists = take_neighbor_lists(self.lists, tied.queries - self.first_query)
        lists.tie_ranges[:, TIE_COUNT] = counts
        self.on_batch(NeighborBatch(tied.queries, lists, ties, partial_sums))

    def _emit_complement(self, farther: RadiusMatches) -> None:
        """Express each tie as all rows, minus the nearer ones, the farther ones and the query."""
        groups, queries = self.engine.groups, farther.queries
        lists = take_neighbor_lists(self.lists, queries - self.first_query)
        positions = np.arange(len(queries))
        nearer = np.nonzero(np.arange(lists.ids.shape[1]) < lists.tie_ranges[:, NEAR_COUNT, None])
        # The coordinates of the excluded rows: the query's position in the batch, and the row.
        keys = [positions.repeat(groups.count_rows(farther.offsets, farther.groups)), nearer[0]]
        rows = [groups.list_rows(farther.groups), lists.ids[nearer]]
        if self.queries is None:
            keys, rows = [*keys, positions], [*rows, queries]
        all_keys, offsets = np.concatenate(keys), np.arange(len(queries) + 1)
        order = np.argsort(all_keys, kind="stable")
        starts = all_keys[order].searchsorted(offsets)
        lists.tie_ranges[:, TIE_COUNT] = len(groups.members) - np.diff(starts)
        ties = Ties(offsets, np.full(len(queries), ~0), starts, np.concatenate(rows)[order])
        self.on_batch(NeighborBatch(queries, lists, ties, AllRows()))

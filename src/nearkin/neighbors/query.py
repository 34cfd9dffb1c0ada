"""k-nearest-neighbor and radius queries, which emit batches of weighted neighbors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.engine import (
    QUERY_CHUNK_SIZE,
    Queries,
    RadiusMatches,
    RowSubset,
    expand_groups,
)
from nearkin.errors import InputError
from nearkin.kernels.vote_accumulation import (
    NEAR_COUNT,
    TIE_COUNT,
    TIE_TOLERANCE,
    NeighborLists,
    Ties,
    find_ties,
)
from nearkin.neighbors.distance_weights import Weighting, compute_weights
from nearkin.neighbors.reference_set import QueryPartition, ReferenceSet, check_enough_neighbors
from nearkin.neighbors.ties import (
    BatchCallback,
    NeighborBatch,
    TieResolver,
    matches_to_ties,
    take_neighbor_lists,
)
from nearkin.parallel import ParallelJob

# Neighbors held at once, at about 50 bytes each.
_MAX_CHUNK_NEIGHBORS = 1 << 19
# Neighbors, at 16 bytes each, up to which the indexed rows are searched at once: in a self-join.
_MAX_JOIN_NEIGHBORS = 1 << 21
# A tie that ends inside a query's list needs no second search, but longer lists cost more. So a few
# pilot queries list this many extra neighbors, and their ties determine the length for the others.
_EXTRA_NEIGHBORS = 32
_PILOT_QUERY_COUNT = 16
_MAX_TESTED_COLUMNS = 256
_SECONDS_PER_SEARCH = 2e-4
_SECONDS_PER_NEIGHBOR = 2e-8
# Aggregating this many neighbors takes less time than setting up a parallel job would save.
_MAX_SERIAL_NEIGHBORS = 1 << 14

ZERO_WEIGHTS_MESSAGE = (
    "All neighbors of some query got zero weights, or weights that cancel, so they cannot "
    "vote. Make the weights function positive for at least the nearest one."
)


def compute_tie_interval(distances: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum distance that is tied with each of `distances`."""
    margin = TIE_TOLERANCE * np.abs(np.where(np.isfinite(distances), distances, 0))
    return distances - margin, distances + margin


def check_vote_totals(totals: AnyArray) -> None:
    """Raise `InputError` if the weights of any query sum to 0."""
    if not totals.all():
        raise InputError(ZERO_WEIGHTS_MESSAGE)


def build_neighbor_lists(
    distances: Floats, indices: Ints, k: int, weighting: Weighting, is_complete: bool
) -> tuple[NeighborLists, Floats, int]:
    """Weight lists of more than k rows, or of all rows if `is_complete`, and find their ties.

    Also return the distance interval of each tie, and the number that extend past their lists.
    """
    tie_ranges, intervals = np.empty((len(indices), 3), np.int64), np.empty((len(indices), 2))
    open_count = find_ties(distances, indices, k, is_complete, tie_ranges, intervals)
    if open_count < 0:
        check_enough_neighbors(indices[:, :k])
    weights = compute_weights(distances[:, :k], weighting)
    return NeighborLists(distances, indices, weights, tie_ranges), intervals, open_count


@dataclass(slots=True)
class NeighborQuery:
    """A search for the k nearest rows of each query, with their weighting."""

    reference_set: ReferenceSet
    # A dense or CSR matrix of queries, or None for the training rows, each without itself.
    matrix: Any
    k: int
    weighting: Weighting
    threads: int | None
    # Also receives every batch that `run` emits.
    on_batch: BatchCallback | None = None

    def __len__(self) -> int:
        return self.reference_set.count_queries(self.matrix)

    def run(self, callback: BatchCallback) -> None:
        """Pass each query's neighbors to `callback` once, in batches and from several threads."""
        for partition in self._iterate_partitions():
            candidate_count = self.reference_set.count_candidates(partition)
            is_direct = partition.output_indices is None and self.on_batch is None
            emit = callback if is_direct else partial(self._forward_batch, partition, callback)
            max_length = min(self.k + _EXTRA_NEIGHBORS, candidate_count)
            for start, (distances, indices) in self._iterate_neighbor_lists(partition, max_length):
                lists, intervals, open_count = build_neighbor_lists(
                    distances, indices, self.k, self.weighting, indices.shape[1] == candidate_count
                )
                queries = np.arange(start, start + len(indices))
                if open_count:
                    self.reference_set.searcher.expects_ties = True
                    resolver = TieResolver(
                        self.reference_set.engine, partition.queries, start, lists, intervals, emit
                    )
                    resolver.resolve_ties(self.threads)
                    closed = np.flatnonzero(lists.tie_ranges[:, TIE_COUNT] >= 0)
                    queries, lists = queries[closed], take_neighbor_lists(lists, closed)
                if lists.ids.size > _MAX_SERIAL_NEIGHBORS:
                    self._emit_in_parallel(queries, lists, emit)
                elif len(queries):
                    emit(NeighborBatch(queries, lists))

    def _iterate_partitions(self) -> Iterator[QueryPartition]:
        """Yield the partitions. Queries that fill several chunks are sorted for locality."""
        for partition in self.reference_set.partition_queries(self.matrix):
            queries, query_count = partition.queries, partition.query_count
            if not isinstance(queries, np.ndarray) or query_count * self.k <= _MAX_CHUNK_NEIGHBORS:
                yield partition
                continue
            self.reference_set.engine.plan_search(queries, query_count, self.k + 1, self.threads)
            for start in range(0, query_count, QUERY_CHUNK_SIZE):
                order = np.arange(start, min(start + QUERY_CHUNK_SIZE, query_count))
                order = self.reference_set.engine.sort_queries(queries, order, self.threads)
                output_indices = partition.get_output_indices(order)
                yield QueryPartition(RowSubset(queries, order), len(order), output_indices)

    def _forward_batch(
        self, partition: QueryPartition, callback: BatchCallback, batch: NeighborBatch
    ) -> None:
        batch = batch._replace(query_indices=partition.get_output_indices(batch.query_indices))
        if self.on_batch is not None:
            self.on_batch(batch)
        callback(batch)

    def _emit_in_parallel(self, queries: Ints, lists: NeighborLists, emit: BatchCallback) -> None:
        def emit_slice(run: slice) -> None:
            emit(NeighborBatch(queries[run], take_neighbor_lists(lists, run)))

        job = ParallelJob(lists.weights.size * _SECONDS_PER_NEIGHBOR, self.threads)
        job.run_slices(emit_slice, len(queries))

    def _iterate_neighbor_lists(
        self, partition: QueryPartition, max_length: int
    ) -> Iterator[tuple[int, tuple[Floats, Ints]]]:
        """Yield each chunk's first query and neighbor lists, longer than k where possible."""
        engine, k = self.reference_set.engine, self.k
        queries, query_count = partition.queries, partition.query_count
        if (
            0 < query_count <= _PILOT_QUERY_COUNT
            and query_count * max_length <= _MAX_CHUNK_NEIGHBORS
        ):
            expects_ties = self.reference_set.searcher.expects_ties
            length = max_length if expects_ties else min(k + 1, max_length)
            yield 0, engine.find_nearest(queries, length, self.threads)
            return
        engine.plan_search(queries, query_count, k + 1, self.threads)
        if not self._are_ties_likely(queries):
            max_length = min(k + 1, max_length)
        # A separate pilot search may cost more than long lists for all queries.
        estimate = engine.estimate_query_seconds
        pilot_cost = _SECONDS_PER_SEARCH + _PILOT_QUERY_COUNT * estimate(k) / 4
        extra_cost = estimate(max_length) - estimate(k) + (max_length - k) * _SECONDS_PER_NEIGHBOR
        pilot_count = _PILOT_QUERY_COUNT if query_count * extra_cost > pilot_cost else query_count
        pilot_count = min(pilot_count, query_count, max(1, _MAX_CHUNK_NEIGHBORS // max_length))
        pilot_count, length = pilot_count if max_length > k + 1 else 0, max_length
        if pilot_count:
            lists = engine.find_nearest(queries, max_length, self.threads, range(pilot_count))
            length = length if pilot_count == query_count else self._select_list_length(lists[0])
        chunk_size = max(1, _MAX_CHUNK_NEIGHBORS // length)
        is_join = queries is None and pilot_count < query_count <= _MAX_JOIN_NEIGHBORS // length
        joined = engine.find_nearest(None, length, self.threads) if is_join else None
        for start in range(0, query_count, chunk_size):
            chunk = range(start, min(start + chunk_size, query_count))
            if joined:
                lists = joined[0][start : chunk.stop], joined[1][start : chunk.stop]
            elif start or not pilot_count:
                lists = engine.find_nearest(queries, length, self.threads, chunk)
            elif pilot_count < len(chunk):  # Concatenated, so a weights function sees one batch.
                rest = engine.find_nearest(queries, length, self.threads, chunk[pilot_count:])
                lists = (
                    np.vstack([lists[0][:, :length], rest[0]]),
                    np.vstack([lists[1][:, :length], rest[1]]),
                )
            yield start, lists

    def _are_ties_likely(self, queries: Queries | None) -> bool:
        """Return False if no rows are duplicates, and a column of the queries looks continuous."""
        engine = self.reference_set.engine
        if self.reference_set.searcher.expects_ties or len(engine.groups.starts):
            return True
        source = engine.get_rows() if queries is None else queries
        sample = source[np.arange(min(source.shape[0], _PILOT_QUERY_COUNT))][
            :, :_MAX_TESTED_COLUMNS
        ]
        if sample.dtype.kind != "f":
            return True
        sample = np.sort(sample, axis=0)
        return bool((sample[1:] == sample[:-1]).any(axis=0).all())

    def _select_list_length(self, distances: Floats) -> int:
        """Return the list length that minimizes the expected time of queries like these."""
        estimate, max_length = self.reference_set.engine.estimate_query_seconds, distances.shape[1]
        _, upper = compute_tie_interval(distances[:, self.k - 1, None])
        required = 1 + (distances <= upper).sum(axis=1)
        lengths = {min(self.k + 1, max_length), *required[required <= max_length].tolist()}
        return min(lengths, key=lambda n: estimate(n) + (required > n).mean() * estimate(self.k))


class RadiusQuery:
    """Like `NeighborQuery`, for a radius. After `run`, `empty_mask` marks queries with no match."""

    def __init__(
        self,
        reference_set: ReferenceSet,
        matrix: Any,
        radius: float,
        weighting: Weighting,
        threads: int | None,
    ) -> None:
        self._reference_set, self._matrix, self._radius = reference_set, matrix, radius
        self._weighting, self._threads = weighting, threads
        self.empty_mask = np.ones(reference_set.count_queries(matrix), bool)

    def __len__(self) -> int:
        return len(self.empty_mask)

    def run(self, callback: BatchCallback) -> None:
        """Pass each nonempty list to `callback` once, in batches and from several threads."""
        is_uniform = self._weighting in (None, "uniform")
        iterate_batches = self._iterate_uniform if is_uniform else self._iterate_weighted

        def emit_matches(partition: QueryPartition, matches: RadiusMatches) -> None:
            for batch in iterate_batches(matches, partition.queries is None):
                queries = partition.get_output_indices(batch.query_indices)
                self.empty_mask[queries] = False
                callback(batch._replace(query_indices=queries))

        radii = np.broadcast_to(float(self._radius), len(self))
        self._reference_set.visit_radius_matches(self._matrix, radii, self._threads, emit_matches)

    def _iterate_uniform(
        self, matches: RadiusMatches, exclude_self: bool
    ) -> Iterator[NeighborBatch]:
        """Represent the matches as one tie, which is summed exactly and a group at a time."""
        ties, sums, counts = matches_to_ties(self._reference_set.engine, matches, exclude_self)
        # The entries of an omitted query must be removed, or they would join the previous run.
        nonempty = counts > 0
        included = _filter_csr_rows(ties.starts, ties.included, nonempty)
        excluded = ties.excluded_starts, ties.excluded
        if exclude_self:
            excluded = _filter_csr_rows(*excluded, nonempty)
        queries = matches.queries[nonempty]
        ranges, shape = np.zeros((len(queries), 3), np.int64), (len(queries), 1)
        ranges[:, TIE_COUNT] = counts[nonempty]
        lists = NeighborLists(np.zeros(shape), np.zeros(shape, np.int64), np.ones(shape), ranges)
        yield NeighborBatch(queries, lists, Ties(*included, *excluded), sums)

    def _iterate_weighted(
        self, matches: RadiusMatches, exclude_self: bool
    ) -> Iterator[NeighborBatch]:
        """Batch lists of similar length. A weights function must not see any padding."""
        for chunk in expand_groups(matches, self._reference_set.engine.groups, exclude_self, True):
            lengths = counts = np.diff(chunk.offsets)
            if not callable(self._weighting):
                lengths = np.minimum((counts > 0) << np.frexp(counts)[1], counts.max())
            for length in np.unique(lengths[lengths > 0]).tolist():
                selected = np.flatnonzero(lengths == length)
                # A short list is padded with its last row, at ranks that are not counted.
                entries = chunk.offsets[selected, None] + np.arange(length)
                np.minimum(entries, chunk.offsets[selected + 1, None] - 1, out=entries)
                distances, ranges = chunk.distances[entries], np.zeros((len(selected), 3), np.int64)
                ranges[:, NEAR_COUNT] = counts[selected]
                weights = compute_weights(distances, self._weighting)
                lists = NeighborLists(distances, chunk.groups[entries], weights, ranges)
                yield NeighborBatch(chunk.queries[selected], lists)


def _filter_csr_rows(starts: Ints, entries: Ints, keep_mask: AnyArray) -> tuple[Ints, Ints]:
    if keep_mask.all():
        return starts, entries
    sizes = np.diff(starts)
    return np.append(0, sizes[keep_mask].cumsum()), entries[keep_mask.repeat(sizes)]

"""The base of all engines: batching, threads, collectors and result assembly."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats, Ints, as_readonly
from nearkin.engines.duplicate_groups import DuplicateGroups, find_distinct_queries
from nearkin.kernels.collector import (
    MAX_SORTED_K,
    PAIR_DTYPE,
    Collector,
    get_list_capacity,
    group_matches_by_query,
    sort_lists,
    write_nearest,
)
from nearkin.parallel import MIN_PARALLEL_SECONDS, ParallelJob

# Any object with a `shape` that returns a block of rows when indexed by an array of row indices.
Queries = Any

# Bytes that an engine may use for the batches in flight, over all threads. The collectors may use
# the same amount again.
WORKSPACE_BYTES = 28 << 20
# One entry of a neighbor list, and its copy.
_ENTRY_BYTES = 32
# Radius matches held at once, over all threads. Each needs up to 100 bytes until it is consumed.
_MAX_MATCHES = 300_000
# Queries sorted at a time: enough to fill batches with nearby ones, at 24 bytes each.
QUERY_CHUNK_SIZE = 1 << 19

_MAX_INLINE_QUERIES = 64
# The lists of a batch should stay in the L2 cache, unless it would then read the rows too often.
_CACHED_ENTRY_COUNT, _MIN_CACHED_LISTS = 1 << 16, 144
# A smaller batch loses more time to reading the rows, or to Python, than it saves by balancing.
_MIN_BALANCED_QUERIES, _MIN_BATCH_SECONDS = 72, 5e-4
_NEVER_CANCELLED = np.zeros(1, np.uint8)
# Placeholders for the fields that a collector does not use.
_NO_MIN_DISTANCE, _NO_MATCHES = np.empty(0), (np.empty(0, PAIR_DTYPE), np.zeros(1, np.int64))
_NO_ROW_MASK = as_readonly(np.empty(0, np.uint8))
_NO_LISTS = np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty(0, np.int64)


class RadiusMatches(NamedTuple):
    """The groups of rows within the radius of some queries.

    Query `queries[i]` matches `groups[offsets[i]:offsets[i + 1]]`, in ascending order.
    """

    queries: Ints
    offsets: Ints
    distances: Floats
    groups: Ints


class RowSubset:
    """Queries that are the rows `indices` of a matrix, fetched lazily."""

    def __init__(self, matrix: Queries, indices: AnyArray) -> None:
        self._matrix, self._indices = matrix, indices
        self.shape = (len(indices), *matrix.shape[1:])

    def __getitem__(self, rows: Ints | slice) -> Any:
        return take_rows(self._matrix, self._indices[rows])


class Engine(ABC):
    """Finds neighbors among fixed rows. Arguments are trusted: callers validate them.

    Wherever `queries` is None, the queries are the indexed rows.
    """

    groups: DuplicateGroups
    _row_groups: AnyArray | None = None

    def get_row_groups(self) -> AnyArray:
        """Return the group of every row. It is computed on first use, and cached."""
        if self._row_groups is None:  # A benign race: all threads compute the same result.
            self._row_groups = self.groups.compute_row_groups()
        return self._row_groups

    @abstractmethod
    def get_rows(self) -> Queries:
        """Return the indexed rows as queries, by row index."""

    @abstractmethod
    def estimate_query_seconds(self, k: int) -> float:
        """Estimate the time that one query takes on one core."""

    @abstractmethod
    def get_batch_size(self, workspace: int) -> int:
        """Return the best number of queries per batch, given `workspace` bytes."""

    @abstractmethod
    def search_block(self, block: Any, collector: Collector) -> None:
        """Push to each query of `block` every group that may be within its search radius."""

    def compute_default_distances(self, queries: Queries | None, indices: Ints) -> Floats | None:
        """Return the distance of most rows from each query at `indices`, if they have only one."""
        return None

    def estimate_steady_seconds(self, k: int) -> float:
        """Estimate the time of one of many queries. No earlier search changes the estimate."""
        return self.estimate_query_seconds(k)

    def fill_collector(self, block: Any, collector: Collector) -> None:
        """Do as `search_block`, for a new top-k collector."""
        self.search_block(block, collector)

    def describe_method(self) -> str:
        """Return the text of `Index.method`: the search method, and why it was selected."""
        return "measuring every row, because no bound would pay"

    def get_min_workspace(self) -> int:
        """Return the bytes that a thread needs to search for a single query."""
        return 0

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        """Reorder the query `indices` for locality within batches."""
        return indices

    def plan_search(  # noqa: B027
        self, queries: Queries | None, query_count: int, k: int, threads: int | None
    ) -> None:
        """Prepare for `query_count` queries like `queries`. For a radius search, k is 0."""

    def record_queries(self, query_count: int) -> None:  # noqa: B027
        """Count queries toward the next plan that were answered without `search_block`."""

    def find_nearest(
        self,
        queries: Queries | None,
        k: int,
        threads: int | None,
        query_range: range | None = None,
        row_mask: AnyArray | None = None,
    ) -> tuple[Floats, Ints]:
        """Return the distances and indices of each query's k nearest rows, excluding itself.

        If `query_range` is given, only that range of the queries is searched. If `row_mask` is,
        only the rows for which it is true are returned.
        """
        if query_range is None and (distinct := find_distinct_queries(queries, 16 * k)):
            indices, inverse = distinct
            subset = RowSubset(queries, indices)
            distances, ids = self.find_nearest(subset, k, threads, None, row_mask)
            return distances[inverse], ids[inverse]
        source = self.get_rows() if queries is None else queries
        query_count = source.shape[0] if query_range is None else len(query_range)
        self.plan_search(queries, query_count, k, threads)
        groups, exclude_self = self._get_initial_groups(), queries is None
        mask = _NO_ROW_MASK if row_mask is None else as_readonly(row_mask.view(np.uint8))
        if query_range is None and type(queries) is np.ndarray and self._is_small(query_count, k):
            collector = create_top_k_collector(query_count, k, groups, _NEVER_CANCELLED, mask)
            self.fill_collector(queries.copy(), collector)
            return collector.distances, collector.ids
        query_range = range(query_count) if query_range is None else query_range
        distances, ids = np.empty((query_count, k)), np.empty((query_count, k), np.int64)
        job = self._create_job(query_count, k, threads)

        def search_batch(batch: Ints) -> None:
            collector = create_top_k_collector(
                len(batch), k + exclude_self, groups, job.cancelled, mask
            )
            self.fill_collector(take_rows(source, batch), collector)
            self_ids = batch if exclude_self else batch[:0]
            write_nearest(collector, batch - query_range.start, self_ids, distances, ids)

        self._run_batches(job, search_batch, source, query_range, k)
        return distances, ids

    def _get_initial_groups(self) -> DuplicateGroups:
        """Return the groups that a top-k collector starts with."""
        return self.groups

    def _is_small(self, query_count: int, k: int) -> bool:
        """Return whether threads and batches would only add time, and the lists stay sorted."""
        return (
            0 < query_count <= _MAX_INLINE_QUERIES
            and k <= MAX_SORTED_K
            and query_count * self.estimate_query_seconds(k) < MIN_PARALLEL_SECONDS
        )

    def find_in_radius(
        self,
        queries: Queries | None,
        radii: Floats,
        threads: int | None,
        row_mask: AnyArray | None = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Return two object arrays: per query, the distances and rows within its radius."""
        all_distances, all_ids = np.empty(len(radii), object), np.empty(len(radii), object)

        def store_matches(matches: RadiusMatches) -> None:
            for chunk in expand_groups(matches, self.groups, queries is None, True):
                indices, offsets, distances, ids = chunk
                if row_mask is not None:
                    offsets, distances, ids = _filter_lists(offsets, distances, ids, row_mask[ids])
                edges = offsets.tolist()
                for query, start, stop in zip(indices.tolist(), edges, edges[1:], strict=False):
                    all_distances[query], all_ids[query] = distances[start:stop], ids[start:stop]

        interval = np.full(len(radii), -np.inf), radii
        self.visit_matches(queries, range(len(radii)), interval, threads, store_matches, False)
        return all_distances, all_ids

    def visit_matches(
        self,
        queries: Queries | None,
        indices: Ints | range,
        interval: tuple[Floats, Floats],
        threads: int | None,
        callback: Callable[[RadiusMatches], None],
        by_group: bool = True,
    ) -> None:
        """Pass `callback` the groups at `interval[0][q]` to `interval[1][q]`, for q in `indices`.

        It is called from several threads, a few queries at a time, so memory is bounded for any
        number of matches. An indexed row matches its own group. Unless `by_group`, a query's groups
        are in any order.
        """
        source = self.get_rows() if queries is None else queries
        self.plan_search(queries, len(indices), 0, threads)
        job = self._create_job(len(indices), 0, threads)
        lower, radii = interval
        default_capacity = min(
            _MAX_MATCHES // job.total_threads + 1, len(indices) * self.groups.group_count
        )

        def try_search(subset: Ints, capacity: int) -> bool:
            collector = create_radius_collector(
                lower[subset], radii[subset], capacity, self.groups, job.cancelled
            )
            self.search_block(take_rows(source, subset), collector)
            if collector.match_count[0] > capacity:
                return False
            callback(_gather_matches(subset, collector, by_group))
            return True

        def search_batch(batch: Ints) -> None:
            size, capacity = len(batch), default_capacity
            while len(batch) and not job.cancelled[0]:
                with job.allocation_lock if capacity > default_capacity else nullcontext():
                    is_done = try_search(batch[:size], capacity)
                if is_done:
                    batch = batch[size:]
                elif size > 1:
                    size = -(-size // 4)
                else:
                    capacity *= 4

        self._run_batches(job, search_batch, source, indices, 0)

    def _create_job(self, query_count: int, k: int, threads: int | None) -> ParallelJob:
        max_threads = WORKSPACE_BYTES // max(self.get_min_workspace(), _ENTRY_BYTES * (k + 1))
        return ParallelJob(query_count * self.estimate_query_seconds(k), threads, max_threads)

    def _run_batches(
        self,
        job: ParallelJob,
        work: Callable[[Ints], None],
        source: Queries,
        indices: Ints | range,
        k: int,
    ) -> None:
        workspace = WORKSPACE_BYTES // job.total_threads
        max_lists = workspace // (_ENTRY_BYTES * (k + 1))
        cached_lists = max(_CACHED_ENTRY_COUNT // (k + 1), _MIN_CACHED_LISTS)
        max_size = max(1, min(self.get_batch_size(workspace), max_lists, cached_lists))
        min_size = max(
            _MIN_BALANCED_QUERIES, len(indices) // (1 + int(job.seconds / _MIN_BATCH_SECONDS))
        )
        for start in range(0, len(indices), QUERY_CHUNK_SIZE):
            chunk = indices[start : start + QUERY_CHUNK_SIZE]
            chunk = np.arange(chunk.start, chunk.stop) if isinstance(chunk, range) else chunk
            edges = job.split_range(len(chunk), max_size, min_size)
            if len(edges) > 2 or len(chunk) > _MAX_INLINE_QUERIES:
                chunk = self.sort_queries(source, chunk, job.threads)
            job.run(work, [chunk[first:stop] for first, stop in pairwise(edges)])


def create_top_k_collector(
    count: int,
    k: int,
    groups: tuple[Ints, Ints],
    cancelled: Bytes = _NEVER_CANCELLED,
    row_mask: Bytes = _NO_ROW_MASK,
) -> Collector:
    """Create a collector of the k rows nearest to each of `count` queries."""
    radii, shape = np.empty(count), (count, get_list_capacity(k))
    radii.fill(np.inf)
    lists = np.empty(shape), np.empty(shape, np.int64), np.zeros(count, np.int64)
    return Collector(k, radii, _NO_MIN_DISTANCE, *lists, *_NO_MATCHES, *groups, row_mask, cancelled)


def create_radius_collector(
    min_distances: Floats, radii: Floats, capacity: int, groups: DuplicateGroups, cancelled: Bytes
) -> Collector:
    """Create a collector of up to `capacity` groups, at distances `min_distances` to `radii`."""
    matches = np.empty(capacity, PAIR_DTYPE), np.zeros(1, np.int64)
    return Collector(
        0, radii, min_distances, *_NO_LISTS, *matches, *groups, _NO_ROW_MASK, cancelled
    )


def take_rows(queries: Queries, indices: Ints) -> Any:
    """Return the block of the queries at `indices`."""
    # Several times as fast as indexing, but it would first copy a noncontiguous array in full.
    is_contiguous = isinstance(queries, np.ndarray) and queries.flags.c_contiguous
    return queries.take(indices, 0) if is_contiguous else queries[indices]


def remove_self(distances: Floats, ids: Ints, rows: Ints) -> tuple[Floats, Ints]:
    """Remove each of `rows` from its own neighbor list."""
    keep_mask = ids != rows[:, None]
    # Among many duplicates a row may be absent from its own list. Then the last entry is removed.
    keep_mask[:, -1] &= ~keep_mask.all(axis=1)
    return distances[keep_mask].reshape(len(rows), -1), ids[keep_mask].reshape(len(rows), -1)


def _gather_matches(queries: Ints, collector: Collector, by_group: bool) -> RadiusMatches:
    matches = collector.matches[: collector.match_count[0]]
    offsets = np.zeros(len(queries) + 2, np.int64)
    distances, groups = np.empty(len(matches)), np.empty(len(matches), np.int64)
    group_matches_by_query(matches, offsets, distances, groups, by_group)
    return RadiusMatches(queries, offsets[:-1], distances, groups)


# Rows expanded at a time. A few matches may represent any number of duplicate rows.
_MAX_EXPANDED_ROWS = 1 << 18


def expand_groups(
    matches: RadiusMatches, groups: DuplicateGroups, exclude_self: bool, by_distance: bool
) -> Iterator[RadiusMatches]:
    """Replace the groups by their rows, a few queries at a time.

    A list is sorted by (distance, row) if `by_distance`, and otherwise by row. With `exclude_self`,
    each query is an indexed row, and is removed from its own list.
    """
    for queries, offsets, distances, rows in _iterate_expanded_chunks(matches, groups):
        if exclude_self:
            keep_mask = rows != queries.repeat(np.diff(offsets))
            offsets, distances, rows = _filter_lists(offsets, distances, rows, keep_mask)
        if by_distance:
            sort_lists(offsets, distances, rows)
        else:  # Row indices are exact as floats, so they can be the keys of the same kernel.
            keys = rows.astype(np.float64)
            sort_lists(offsets, keys, distances.view(np.int64))
            rows = keys.astype(np.int64)
        yield RadiusMatches(queries, offsets, distances, rows)


def _filter_lists(
    offsets: Ints, distances: Floats, rows: Ints, keep_mask: AnyArray
) -> tuple[Ints, Floats, Ints]:
    offsets = offsets - np.flatnonzero(~keep_mask).searchsorted(offsets)
    return offsets, distances[keep_mask], rows[keep_mask]


def _iterate_expanded_chunks(
    matches: RadiusMatches, groups: DuplicateGroups
) -> Iterator[RadiusMatches]:
    if not len(groups.starts):
        rows = groups.list_rows(matches.groups)
        yield RadiusMatches(matches.queries, matches.offsets, matches.distances, rows)
        return
    ends = np.append(0, groups.count_rows(matches.offsets, matches.groups).cumsum())
    start = 0
    while start < len(matches.queries):
        stop = max(start + 1, int(ends.searchsorted(ends[start] + _MAX_EXPANDED_ROWS, "right")) - 1)
        run = slice(matches.offsets[start], matches.offsets[stop])
        queries, offsets = matches.queries[start:stop], ends[start : stop + 1] - ends[start]
        distances = matches.distances[run].repeat(groups.get_sizes(matches.groups[run]))
        yield RadiusMatches(queries, offsets, distances, groups.list_rows(matches.groups[run]))
        start = stop


def concatenate_matches(chunks: list[RadiusMatches], count: int) -> tuple[Ints, Floats, Ints]:
    """Return the offsets, distances and rows of all `count` queries in order. Empties `chunks`."""
    offsets = np.zeros(count + 1, np.int64)
    for chunk in chunks:
        offsets[chunk.queries + 1] = np.diff(chunk.offsets)
    offsets.cumsum(out=offsets)
    distances, rows = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
    while chunks:
        chunk = chunks.pop()
        indices = (offsets[chunk.queries] - chunk.offsets[:-1]).repeat(np.diff(chunk.offsets))
        indices += np.arange(len(indices))
        distances[indices], rows[indices] = chunk.distances, chunk.groups
    return offsets, distances, rows


def split_runs(values: AnyArray, offsets: Ints) -> AnyArray:
    """Return an object array with a view of each run."""
    runs = (values[start:stop] for start, stop in pairwise(offsets.tolist()))
    return np.fromiter(runs, object, len(offsets) - 1)

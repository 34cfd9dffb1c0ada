"""A log-structured engine. Each update returns a new engine, and the old one stays valid.

New rows go to a small write buffer, which is searched by brute force. A full buffer becomes a
segment with its own engine, and segments of similar size are merged, so a row is indexed O(log n)
times. All share one collector: the results of the first and largest prune the others.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, as_readonly
from nearkin.engines.append_only_array import AppendOnlyArray
from nearkin.engines.brute_force import BruteForceEngine
from nearkin.engines.dense import SECONDS_PER_BYTE
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.engines.engine import Engine, Queries
from nearkin.kernels.collector import Collector
from nearkin.kernels.distance import Metric
from nearkin.kernels.group_removal import remove_members
from nearkin.parallel import ParallelJob

_EMPTY_INDICES = np.empty(0, np.int64)


def replace_groups(collector: Collector, groups: DuplicateGroups) -> Collector:
    """Return a collector that shares its results with `collector`, but is pushed `groups`."""
    if collector.members is groups.members:
        return collector
    return collector._replace(starts=groups.starts, members=groups.members)


class Segment:
    """An engine with tombstones. Its rows, except those in `removed`, are indexed from `start`."""

    def __init__(self, engine: Engine, start: int, removed: Ints = _EMPTY_INDICES) -> None:
        self.engine, self.start, self.removed = engine, start, removed
        self.size = len(engine.groups.members) - len(removed)
        self.stop = start + self.size

    def get_rows(self, indices: Ints) -> AnyArray:
        """Return the rows at `indices`."""
        return self.engine.get_rows()[self._to_engine_indices(indices - self.start)]

    def copy_rows(self, out: AnyArray, threads: int | None) -> None:
        """Write all rows to `out`, a slice at a time."""
        source = self.engine.get_rows()

        def copy_slice(part: slice) -> None:
            out[part] = source[self._to_engine_indices(np.arange(part.start, part.stop))]

        ParallelJob(4 * out.nbytes * SECONDS_PER_BYTE, threads).run_slices(copy_slice, self.size)

    def remove_rows(self, indices: Ints, start: int) -> Segment:
        """Remove the rows at the ascending `indices`, and renumber the others from `start`."""
        if not len(indices) and start == self.start:
            return self
        rows = self._to_engine_indices(indices - self.start)
        removed = np.insert(self.removed, self.removed.searchsorted(rows), rows)
        return Segment(self.engine, start, removed)

    def _to_engine_indices(self, local: Ints) -> Ints:
        return (
            local + self._live_counts.searchsorted(local, "right") if len(self.removed) else local
        )

    @cached_property
    def _live_counts(self) -> Ints:
        """For each removed row, the number of live rows before it."""
        return self.removed - np.arange(len(self.removed))

    @cached_property
    def all_groups(self) -> DuplicateGroups:
        """The engine's groups, with renumbered members. Removed rows can leave a group empty."""
        starts, members = self.engine.groups
        if not len(self.removed):
            members = as_readonly(members + self.start) if self.start else members
            return DuplicateGroups(starts, members)
        sizes = len(members), self.engine.groups.group_count + 1, self.size + 1
        index_map, new_starts, live = (np.empty(size, np.int64) for size in sizes)
        remove_members(starts, members, self.removed, self.start, index_map, new_starts, live)
        return DuplicateGroups(as_readonly(new_starts), as_readonly(live[:-1]))

    @cached_property
    def _live_groups(self) -> tuple[DuplicateGroups, Ints]:
        """The nonempty groups, and the index among them of each of `all_groups`, or -1."""
        starts, members = self.all_groups
        nonempty = starts[1:] > starts[:-1]
        group_map = np.where(nonempty, np.cumsum(nonempty) - 1, -1)
        if not len(self.engine.groups.starts):
            return DuplicateGroups.from_singletons(members), group_map
        live_starts = as_readonly(np.append(starts[:-1][nonempty], len(members)))
        return DuplicateGroups(live_starts, members), group_map

    @property
    def groups(self) -> DuplicateGroups:
        """The groups that have live rows."""
        return self._live_groups[0] if len(self.removed) else self.all_groups

    def search_block(self, block: Any, collector: Collector, first_group: int) -> None:
        """Search with a shared collector, whose matches number `groups` from `first_group` on."""
        before = collector.match_count[0]
        self.engine.search_block(block, replace_groups(collector, self.all_groups))
        if not collector.k and before < collector.match_count[0] <= len(collector.matches):
            matches = collector.matches[before : collector.match_count[0]]
            if len(self.removed):
                matches["group"] = self._live_groups[1][matches["group"]]
                live = matches[matches["group"] >= 0]
                matches[: len(live)], collector.match_count[0] = live, before + len(live)
            matches["group"] += first_group


# Builds an engine over a copy of some rows, given a maximum thread count.
EngineBuilder = Callable[[AnyArray, int | None], Engine]

# A segment is at least this many times as large as the next. More would mean fewer segments for a
# query to visit, but more indexing.
_SIZE_RATIO = 16
# A buffered row costs a query as much as tens of indexed ones. A smaller buffer fills sooner.
_ROWS_PER_BUFFER_ROW = 256
_MIN_BUFFER_ROWS, _MAX_BUFFER_ROWS = 128, 1024
# A segment is rebuilt once this fraction of its rows is removed.
_MAX_REMOVED_FRACTION = 0.25
# Indexing the buffer takes about as long as computing this many distances.
_MAX_BUFFER_PAIRS = 50_000


class _BufferEngine(BruteForceEngine):
    """Searches rows by brute force, without copying them."""

    def __init__(self, rows: AnyArray, metric: Metric) -> None:
        self.data, self.metric = rows, metric


class _SegmentList:
    """The segments, and all state that is constant while only the write buffer grows."""

    def __init__(self, segments: Sequence[Segment], metric: Metric, build: EngineBuilder) -> None:
        self.segments, self.metric, self.build = segments, metric, build
        self.size = segments[-1].stop if segments else 0
        capacity = self.size // _ROWS_PER_BUFFER_ROW
        self.capacity = min(max(capacity, _MIN_BUFFER_ROWS), _MAX_BUFFER_ROWS)
        buffer_indices = np.arange(self.size, self.size + self.capacity)
        self.buffer_groups = DuplicateGroups.from_singletons(buffer_indices)

    def replace_segments(self, segments: Sequence[Segment]) -> _SegmentList:
        return _SegmentList(segments, self.metric, self.build)

    @cached_property
    def first_groups(self) -> list[int]:
        """The index of each segment's first group, and then that of the buffer's."""
        return list(accumulate((part.groups.group_count for part in self.segments), initial=0))

    @cached_property
    def groups(self) -> DuplicateGroups:
        """The groups of the segments and of a full buffer."""
        parts = [*(segment.groups for segment in self.segments), self.buffer_groups]
        members = np.concatenate([part.members for part in parts])
        if not any(len(part.starts) for part in parts):
            return DuplicateGroups.from_singletons(members)
        sizes = np.concatenate(
            [[0], *(part.get_sizes(np.arange(part.group_count)) for part in parts)]
        )
        return DuplicateGroups(as_readonly(np.cumsum(sizes)), as_readonly(members))


class _SegmentedRows:
    """The rows of all segments and of the write buffer, by row index."""

    def __init__(self, state: _SegmentList, buffer: AnyArray) -> None:
        self._state, self._buffer = state, buffer
        self.shape = (state.size + len(buffer), buffer.shape[1])

    def __getitem__(self, indices: Ints) -> AnyArray:
        rows = np.empty((len(indices), self.shape[1]), self._buffer.dtype)
        for segment in self._state.segments:
            mask = (indices >= segment.start) & (indices < segment.stop)
            rows[mask] = segment.get_rows(indices[mask])
        mask = indices >= self._state.size
        rows[mask] = self._buffer[indices[mask] - self._state.size]
        return rows


class SegmentedEngine(Engine):
    """Its rows have contiguous indices from 0, in insertion order.

    The write buffer's dtype can represent the rows of all segments.
    """

    def __init__(self, state: _SegmentList, buffer: AppendOnlyArray) -> None:
        self._state, self._buffer = state, buffer

    @classmethod
    def from_engine(
        cls, engine: Engine | None, metric: Metric, build: EngineBuilder, empty: AnyArray
    ) -> Self:
        """Start from an engine or from None. `empty` has the dtype and columns of the rows."""
        segments = [] if engine is None else [Segment(engine, 0)]
        return cls(_SegmentList(segments, metric, build), AppendOnlyArray(empty))

    def append_rows(self, rows: AnyArray, threads: int | None) -> SegmentedEngine:
        """Append validated rows, of a dtype that kernels read."""
        state, buffer = self._state, self._buffer.array
        if len(buffer) + len(rows) <= state.capacity:
            return SegmentedEngine(state, self._buffer.append_rows(rows))
        segments, start, stop = list(state.segments), state.size, state.size + len(buffer)
        while segments and segments[-1].size < _SIZE_RATIO * (stop + len(rows) - start):
            start = segments.pop().start
        merged = np.empty((stop + len(rows) - start, buffer.shape[1]), np.result_type(buffer, rows))
        for segment in state.segments[len(segments) :]:
            segment.copy_rows(merged[segment.start - start : segment.stop - start], threads)
        merged[state.size - start : stop - start], merged[stop - start :] = buffer, rows
        return self._append_segment(segments, merged, threads)

    def remove_rows(self, indices: Ints, threads: int | None) -> SegmentedEngine:
        """Remove the rows at the ascending `indices`. Later rows are renumbered."""
        state, template, start = self._state, self._buffer.array, 0
        segments = []
        for old in state.segments:
            segment = old.remove_rows(indices[(indices >= old.start) & (indices < old.stop)], start)
            if segment.size:
                removed_count = len(segment.removed)
                if removed_count > _MAX_REMOVED_FRACTION * (segment.size + removed_count):
                    rows = np.empty((segment.size, template.shape[1]), template.dtype)
                    segment.copy_rows(rows, threads)
                    segment = Segment(state.build(rows, threads), start)
                segments.append(segment)
                start = segment.stop
        buffer = self._buffer.remove_rows(indices[indices >= state.size] - state.size)
        if segments != state.segments:
            state = state.replace_segments(segments)
        if len(buffer.array) > state.capacity:
            return self._append_segment(segments, buffer.array, threads)
        return SegmentedEngine(state, buffer)

    def _append_segment(
        self, segments: Sequence[Segment], rows: AnyArray, threads: int | None
    ) -> SegmentedEngine:
        """Create an engine with an empty buffer, in which `rows` follow `segments`."""
        last = Segment(self._state.build(rows, threads), segments[-1].stop if segments else 0)
        state = self._state.replace_segments([*segments, last])
        return SegmentedEngine(state, AppendOnlyArray(rows[:0].copy()))

    @cached_property
    def _flushed_engine(self) -> SegmentedEngine:
        return self._append_segment(self._state.segments, self._buffer.array, 1)

    def find_nearest(
        self,
        queries: Queries | None,
        k: int,
        threads: int | None,
        query_range: range | None = None,
        row_mask: AnyArray | None = None,
    ) -> tuple[Floats, Ints]:
        count = len(query_range) if query_range is not None else self._count_queries(queries)
        if count * len(self._buffer.array) > _MAX_BUFFER_PAIRS:
            return self._flushed_engine.find_nearest(queries, k, threads, query_range, row_mask)
        return super().find_nearest(queries, k, threads, query_range, row_mask)

    def plan_search(
        self, queries: Queries | None, query_count: int, k: int, threads: int | None
    ) -> None:
        for segment in self._state.segments:
            segment.engine.plan_search(queries, query_count, k, threads)

    def record_queries(self, query_count: int) -> None:
        for segment in self._state.segments:
            segment.engine.record_queries(query_count)

    def _get_initial_groups(self) -> DuplicateGroups:
        # Concatenating the groups of all segments would scan the rows after each removal.
        segments = self._state.segments
        return segments[0].all_groups if segments else self._state.buffer_groups

    def find_in_radius(
        self,
        queries: Queries | None,
        radii: Floats,
        threads: int | None,
        row_mask: AnyArray | None = None,
    ) -> tuple[AnyArray, AnyArray]:
        if len(radii) * len(self._buffer.array) > _MAX_BUFFER_PAIRS:
            return self._flushed_engine.find_in_radius(queries, radii, threads, row_mask)
        return super().find_in_radius(queries, radii, threads, row_mask)

    def _count_queries(self, queries: Queries | None) -> int:
        return self._state.size + len(self._buffer.array) if queries is None else queries.shape[0]

    @cached_property
    def groups(self) -> DuplicateGroups:  # type: ignore[override]
        starts, members = self._state.groups
        unused = self._state.capacity - len(self._buffer.array)
        return DuplicateGroups(
            starts[: max(len(starts) - unused, 0)], members[: len(members) - unused]
        )

    def get_rows(self) -> _SegmentedRows:
        return _SegmentedRows(self._state, self._buffer.array)

    def estimate_query_seconds(self, k: int) -> float:
        seconds = sum(part.engine.estimate_query_seconds(k) for part in self._state.segments)
        return seconds + self._estimate_buffer_seconds(k)

    def estimate_steady_seconds(self, k: int) -> float:
        seconds = sum(part.engine.estimate_steady_seconds(k) for part in self._state.segments)
        return seconds + self._estimate_buffer_seconds(k)

    def _estimate_buffer_seconds(self, k: int) -> float:
        return self._buffer.array.size * 5e-10 + k * 2e-8

    def get_batch_size(self, workspace: int) -> int:
        return self._largest_engine.get_batch_size(workspace)

    def describe_method(self) -> str:
        return self._largest_engine.describe_method()

    def get_min_workspace(self) -> int:
        return self._largest_engine.get_min_workspace()

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        return self._largest_engine.sort_queries(queries, indices, threads)

    @property
    def _largest_engine(self) -> Engine:
        segments = self._state.segments
        metric = self._state.metric
        return segments[0].engine if segments else _BufferEngine(self._buffer.array, metric)

    def search_block(self, block: AnyArray, collector: Collector) -> None:
        state, buffer, by_radius = self._state, self._buffer.array, not collector.k
        for index, segment in enumerate(state.segments):
            segment.search_block(block, collector, state.first_groups[index] if by_radius else 0)
        if not len(buffer):
            return
        before = collector.match_count[0]
        buffer_collector = replace_groups(collector, state.buffer_groups)
        _BufferEngine(buffer, state.metric).search_block(block, buffer_collector)
        if by_radius:
            collector.matches["group"][before : collector.match_count[0]] += state.first_groups[-1]

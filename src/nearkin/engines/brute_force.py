"""Brute-force engines: for the kernels' metrics, and for any pairwise distance function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, as_readonly
from nearkin.engines.dense import SECONDS_PER_BYTE, DenseEngine, copy_rows, pad_queries
from nearkin.engines.duplicate_groups import DuplicateGroups, group_rows, list_distinct_rows
from nearkin.engines.engine import Engine, Queries
from nearkin.kernels.collector import (
    PAIR_DTYPE,
    Collector,
    push_distance_block,
    push_pairs,
    should_stop,
)
from nearkin.kernels.distance import Metric, search_brute_force
from nearkin.kernels.rows import as_rows
from nearkin.parallel import ParallelJob, get_step_elements


class BruteForceEngine(DenseEngine):
    """Reads each row once per batch, and computes its distance to every query."""

    def __init__(
        self, source: AnyArray, first_rows: Ints | None, metric: Metric, threads: int | None
    ) -> None:
        order = list_distinct_rows(first_rows, len(source))
        self.metric, self.groups = metric, group_rows(first_rows, order)
        self.data = np.empty((len(order), source.shape[1]), source.dtype)
        indices = None if first_rows is None else order
        job = ParallelJob(self.data.nbytes * SECONDS_PER_BYTE, threads)
        job.run_slices(lambda part: copy_rows(source, indices, part, self.data), len(order))

    def estimate_query_seconds(self, k: int) -> float:
        return len(self.data) * self.estimate_pair_seconds() + k * 2e-8

    def get_batch_size(self, workspace: int) -> int:
        # The queries are read again for every row, so they should stay in the cache.
        return min(512, min(workspace, 1 << 17) // (8 * self.data.shape[1]))

    def search_block(self, block: AnyArray, collector: Collector) -> None:
        queries = pad_queries(block)
        pairs, scratch = np.empty(max(len(queries), 64), PAIR_DTYPE), np.zeros(queries.shape[1])
        search_brute_force(as_rows(self.data), self.metric, queries, pairs, scratch, collector)


# Takes m queries and n rows, and returns their m x n distances.
PairwiseFunction = Callable[[Any, Any], AnyArray]
# Takes two arrays of m rows, and returns the m distances between corresponding rows.
PairedFunction = Callable[[AnyArray, AnyArray], Floats]

# The workspace of a step that Python drives. With less, more threads would only wait for the GIL.
_MIN_STEP_BYTES = 7 << 18
# Cancellation is checked between blocks.
_MAX_BLOCK_SECONDS = 0.02


class MappedRows:
    """Queries to which `convert` is applied lazily, a block at a time."""

    def __init__(self, source: Queries, convert: Callable[[Any], Any]) -> None:
        self.shape: tuple[int, ...] = source.shape
        self._source, self._convert = source, convert

    def __getitem__(self, batch: Ints) -> Any:
        return self._convert(self._source[batch])


class RowsEngine(Engine):
    """An engine that stores one row for each group. Unlike the engines of `Index`, it pickles."""

    def __init__(self, rows: Any, groups: DuplicateGroups | None = None) -> None:
        self.rows = rows
        self.groups = groups or DuplicateGroups.from_singletons(np.arange(rows.shape[0]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.groups = DuplicateGroups(*map(as_readonly, self.groups))

    def get_rows(self) -> Queries:
        return MappedRows(self.get_row_groups(), self.rows.__getitem__)

    def get_batch_size(self, workspace: int) -> int:
        return workspace // (16 * self.rows.shape[1])

    def get_min_workspace(self) -> int:
        return max(_MIN_STEP_BYTES, 64 * self.rows.size // self.rows.shape[0])


def is_stopped(collector: Collector) -> bool:
    """`should_stop`, for loops that are written in Python."""
    return should_stop(collector)


def push_candidates(
    collector: Collector, queries: AnyArray, groups: AnyArray, distances: AnyArray
) -> None:
    """Push `groups[i]` as a candidate of `queries[i]`, at `distances[i]`."""
    queries, groups = (
        as_readonly(np.ascontiguousarray(ids, np.int64)) for ids in (queries, groups)
    )
    push_pairs(collector, queries, groups, as_kernel_floats(distances))


def as_kernel_floats(values: AnyArray) -> Floats:
    """Return `values` in the one form for which the kernels are compiled."""
    return as_readonly(np.require(values, np.float64, ["C", "A", "E"]))


class PairwiseEngine(RowsEngine):
    """Pushes every distance that `compute` returns. Each takes about `pair_seconds`."""

    def __init__(
        self,
        rows: Any,
        groups: DuplicateGroups | None,
        compute: PairwiseFunction,
        pair_seconds: float,
    ) -> None:
        super().__init__(rows, groups)
        self._compute, self._pair_seconds = compute, pair_seconds

    def estimate_query_seconds(self, k: int) -> float:
        return self.groups.group_count * self._pair_seconds

    def get_batch_size(self, workspace: int) -> int:
        return min(128, super().get_batch_size(workspace))

    def search_block(self, block: Any, collector: Collector) -> None:
        limit = get_step_elements()  # For the block's distances, and for its rows.
        pairs = min(limit, int(_MAX_BLOCK_SECONDS / self._pair_seconds))
        step = max(1, min(pairs // block.shape[0], max(limit >> 10, limit // block.shape[1])))
        for start in range(0, self.groups.group_count, step):
            if is_stopped(collector):
                return
            distances = self._compute(block, self.rows[start : start + step])
            push_distance_block(collector, 0, start, as_kernel_floats(distances))

"""Finds the neighbors of all indexed rows, and scores each pair of rows only once.

The rows are cut into blocks. Each block is first searched by itself, which gives its rows a search
radius. Then each pair of blocks is scanned once, and a pair of rows is pushed to both. So that no
two threads write to the same lists, partitions of blocks are paired by a round-robin schedule.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.duplicate_groups import IDENTITY_GROUPS
from nearkin.engines.engine import WORKSPACE_BYTES, create_top_k_collector
from nearkin.engines.quantized_search import NO_ROW_LIMITS, QuantizedSearch
from nearkin.kernels.collector import write_nearest
from nearkin.kernels.score_selection import SCORE_BLOCK
from nearkin.parallel import ParallelJob

MIN_JOIN_ROWS = 1024
# A larger block gives tighter initial radii, but its own pairs are scored twice.
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 256, 6144
# The number of blocks, for rows whose scores take most of the time and for others.
_WIDE_BLOCK_COUNT, _NARROW_BLOCK_COUNT, _MIN_WIDE_COLUMNS = 12, 4, 1000

# The queries of a scan, and its rows.
_Scan = tuple[range, range]


def _iterate_rounds(partition_count: int) -> Iterator[list[tuple[int, int]]]:
    """Yield disjoint pairs of an even number of partitions, each pair once (circle method)."""
    last = partition_count - 1
    for shift in range(last):
        others = [((shift + i) % last, (shift - i) % last) for i in range(1, partition_count // 2)]
        yield [(shift, last), *others]


def _list_phases(row_count: int, block_count: int, thread_count: int) -> list[list[list[_Scan]]]:
    """List the tasks of each phase after the first. No two tasks of a phase share a row."""
    partition_edges = np.linspace(0, row_count, 2 * thread_count + 1).astype(int).tolist()
    partitions = [range(*edges) for edges in pairwise(partition_edges)]
    size = min(max(row_count // block_count, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
    partition_blocks = [_split_range(partition, size) for partition in partitions]
    phases = [
        [[(block, block)] for blocks in partition_blocks for block in blocks],
        [
            [(block, range(block.stop, blocks[-1].stop)) for block in blocks[:-1]]
            for blocks in partition_blocks
        ],
    ]
    rounds = _iterate_rounds(len(partitions))
    return phases + [[[(partitions[a], partitions[b])] for a, b in pairs] for pairs in rounds]


def _split_range(indices: range, max_size: int) -> list[range]:
    count = -(-len(indices) // max_size)
    return [
        indices[len(indices) * i // count : len(indices) * (i + 1) // count] for i in range(count)
    ]


def find_nearest_in_join(
    search: QuantizedSearch, rows: AnyArray, k: int, credit: float, threads: int | None
) -> tuple[Floats, Ints] | None:
    """Search an unpartitioned scan's own `rows`. Return None if its codes prune too few pairs.

    The collector's lists must be sorted ones, of k + 1 entries. They become the result.
    """
    row_count = len(rows)
    max_threads = min(row_count // (2 * _MIN_BLOCK_SIZE), WORKSPACE_BYTES // search.min_workspace)
    job = ParallelJob(row_count * search.plan.query_seconds, threads, max_threads)
    collector = create_top_k_collector(row_count, k + 1, IDENTITY_GROUPS, job.cancelled)
    batch_size = max(1, search.get_batch_size(WORKSPACE_BYTES // job.total_threads))
    row_limits, budget = np.zeros(row_count + SCORE_BLOCK, np.float32), search.get_budget(k)

    def run_scans(scans: list[_Scan]) -> None:
        for query_range, row_range in scans:
            is_join = query_range != row_range
            scanner = search.scanner.restrict_rows(row_range)
            fraction = math.sqrt(len(row_range) / row_count)
            limited = budget._replace(query_seconds=budget.query_seconds * fraction)
            for batch in _split_range(query_range, batch_size):
                block, limits = (
                    rows[batch.start : batch.stop],
                    row_limits if is_join else NO_ROW_LIMITS,
                )
                queries = search.prepare_queries(block, batch.start, limits)
                if job.cancelled[0] or scanner.run_scan(queries, collector, limited, credit) < 0:
                    job.cancelled[0] = 1
                    return

    block_count = _WIDE_BLOCK_COUNT if rows.shape[1] >= _MIN_WIDE_COLUMNS else _NARROW_BLOCK_COUNT
    for tasks in _list_phases(row_count, block_count, job.threads):
        job.run(run_scans, tasks)
    if job.cancelled[0]:
        return None
    # Each list moves toward the front of the same buffer, so no unread entry is overwritten.
    distances = collector.distances.ravel()[: row_count * k].reshape(row_count, k)
    ids = collector.ids.ravel()[: row_count * k].reshape(row_count, k)
    indices = np.arange(row_count)
    write_nearest(collector, indices, indices, distances, ids)
    return distances, ids

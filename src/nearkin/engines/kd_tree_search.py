"""Searches by a k-d tree, for rows of low intrinsic dimension and for small tables."""

import threading
from collections.abc import Callable

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, Records, allocate_aligned
from nearkin.engines.cost_model import CostModel, Plan
from nearkin.engines.dense import (
    as_kernel_matrix,
    find_point_leaves,
    sort_queries_by_leaf,
    to_points,
)
from nearkin.engines.engine import Queries
from nearkin.kernels.bounding_norm import BoundingNorm
from nearkin.kernels.collector import PAIR_DTYPE, Collector
from nearkin.kernels.kd_tree import (
    MAX_COLUMNS,
    MAX_KEY_COUNT,
    STACK_BOUNDS,
    KDTree,
    build_kd_tree,
    compute_max_nodes,
    search_kd_tree,
)
from nearkin.kernels.partition_tree import NODE_DTYPE, merge_boxes
from nearkin.kernels.rows import as_rows
from nearkin.kernels.simd import VECTOR_WIDTH, pad_to_vector
from nearkin.parallel import ParallelJob

# A subtree of this many elements is built in one task, within or near the L2 cache.
_SUBTREE_ELEMENTS = 1 << 18
_CHUNK_ELEMENTS = 1 << 15


class _Workspace(threading.local):
    """Thread-local buffers: allocating them would double the time of a small search."""

    def __init__(self) -> None:
        length = max(MAX_COLUMNS, MAX_KEY_COUNT)
        workspace = allocate_aligned(np.float64, STACK_BOUNDS + 1, length)
        self.buffers = workspace, np.zeros(MAX_KEY_COUNT, PAIR_DTYPE)


_WORKSPACE = _Workspace()


def _transpose_points(rows: AnyArray, norm: BoundingNorm, job: ParallelJob) -> Floats:
    """Return the points of `rows` transposed, followed by one row of their indices."""
    count, dimension = rows.shape
    # An odd number of cache lines apart, so that the columns do not compete for one cache set.
    columns = np.empty((dimension + 1, pad_to_vector(count + 64) | VECTOR_WIDTH))
    columns[:, count:] = 0
    size = max(64, _CHUNK_ELEMENTS // dimension)

    def copy_slice(part: slice) -> None:
        for start in range(part.start, part.stop, size):
            chunk = slice(start, min(start + size, part.stop))
            columns[:dimension, chunk] = to_points(norm, rows[chunk]).T
            columns[dimension, chunk] = np.arange(chunk.start, chunk.stop, dtype=np.float64)

    job.run_slices(copy_slice, count)
    return columns


def build_tree_arrays(
    rows: AnyArray, norm: BoundingNorm, job: ParallelJob
) -> tuple[Records, Floats, Floats]:
    """Return the `nodes`, `boxes` and `columns` of a `KDTree` over `rows`."""
    columns, count = _transpose_points(rows, norm, job), len(rows)
    nodes = np.zeros(compute_max_nodes(count), NODE_DTYPE)
    boxes = allocate_aligned(np.float64, len(nodes), 2, pad_to_vector(len(columns) - 1))
    nodes[0]["stop"], nodes[0]["left"] = count, 1
    level, depth, subtrees = np.zeros(1, np.int64), 0, []
    while len(level):
        is_large = (nodes["stop"][level] - nodes["start"][level]) * len(columns) > _SUBTREE_ELEMENTS
        subtrees += [(root, depth) for root in level[~is_large].tolist()]
        tasks = [(root, depth) for root in level[is_large].tolist()]
        job.run(lambda task: build_kd_tree(columns, nodes, boxes, *task, False), tasks)
        lefts = nodes["left"][level[is_large]]
        level, depth = np.concatenate([lefts, lefts + 1]), depth + 1
    job.run(lambda task: build_kd_tree(columns, nodes, boxes, *task, True), subtrees)
    merge_boxes(nodes, boxes)
    return nodes, boxes, columns


class KDTreeSearch:
    """Computes exact distances only for the nearest rows of a few k-d tree leaves."""

    min_workspace = 1 << 14

    def __init__(self, rows: AnyArray, model: CostModel, plan: Plan, threads: int | None) -> None:
        job = ParallelJob(plan.build_seconds, threads)
        tree = *build_tree_arrays(rows, model.norm, job), (1 << len(rows).bit_length()) - 1
        self.plan, self._tree = plan, KDTree(as_rows(rows), model.metric, model.norm, *tree)
        self._visit_seconds = model.kd_visit_seconds
        # Beyond these visits and one for every few neighbors, a scan would be faster.
        scan_seconds = len(rows) * model.estimate_score_seconds(rows.shape[1], 8)
        self._max_visits = min(scan_seconds, 3 * plan.query_seconds) / self._visit_seconds + 20

    def get_batch_size(self, workspace: int) -> int:
        """Return the best number of queries per batch, given `workspace` bytes."""
        return min(4096, workspace // (16 * self._tree.rows.column_count + 100))

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        """Reorder the query `indices` for locality within batches."""
        if self._tree.columns.size < _SUBTREE_ELEMENTS // 4:
            return indices
        nodes, norm = self._tree.nodes, self._tree.norm
        return sort_queries_by_leaf(
            nodes,
            lambda block: find_point_leaves(nodes, to_points(norm, block)),
            queries,
            indices,
            threads,
        )

    def search_block(self, block: AnyArray, collector: Collector, credit: float) -> float:
        """Return the remaining credit. If it is negative, the search is incomplete."""
        return self._bind_block(as_kernel_matrix(block, 1), collector)(credit)

    def bind_query(self, collector: Collector) -> tuple[Floats, Callable[[float], float]]:
        """Return a buffer for one query, and `search_block` for it as a function of the credit."""
        buffer = np.empty((1, self._tree.rows.column_count))
        return buffer, self._bind_block(buffer, collector)

    def _bind_block(self, block: AnyArray, collector: Collector) -> Callable[[float], float]:
        # No other method would visit fewer masked rows.
        visit_count = np.inf if len(collector.row_mask) else self._max_visits + collector.k / 2
        arguments = self._tree, as_rows(block), *_WORKSPACE.buffers, collector, visit_count
        seconds = self._visit_seconds
        return lambda credit: search_kd_tree(*arguments, credit / seconds) * seconds

"""Searches by the quantized scan, of all columns or of a projection.

If the scan uses a projection, refinement codes of all columns filter the pairs that pass it.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, Singles, allocate_aligned
from nearkin.engines.clustering import Clustering
from nearkin.engines.cost_model import CostModel, Plan
from nearkin.engines.dense import find_point_leaves, pad_queries, sort_queries_by_leaf, to_points
from nearkin.engines.engine import Queries, create_top_k_collector
from nearkin.engines.projection import Projection
from nearkin.engines.scan_layout import (
    NO_REFINEMENT,
    RefinementQuantizer,
    allocate_group_workspace,
    build_quantized_tree,
)
from nearkin.kernels.candidate_queue import PROMPT_CAPACITY
from nearkin.kernels.collector import PAIR_DTYPE, Collector
from nearkin.kernels.microkernel import PANEL_WORDS, TERM_COUNT, TILE_QUERIES
from nearkin.kernels.quantized_scan import MAX_CHUNK_ROWS, SCORE_PADDING, scan_quantized
from nearkin.kernels.rows import as_rows
from nearkin.kernels.scan_state import (
    COUNTERS_DTYPE,
    PROGRESS_DTYPE,
    ScanBudget,
    ScanLayout,
    ScanQueries,
    ScanWorkspace,
)
from nearkin.kernels.score_bounds import BOUND_DTYPE, count_tile_steps
from nearkin.kernels.score_selection import SCORE_BLOCK
from nearkin.kernels.simd import pad_to_vector
from nearkin.parallel import get_job_lock

NO_ROW_LIMITS, _NO_LEAVES = np.empty(0, np.float32), np.empty(0, np.int64)
# The rows whose scores are stored to find a query's initial radius.
_MAX_INITIAL_ROWS = TILE_QUERIES * MAX_CHUNK_ROWS
# The maximum number of candidates from one call of the microkernel, or from one initial range.
_MAX_NEW_CANDIDATES = _MAX_INITIAL_ROWS + 1
# Deferred candidates per query: k, within these limits. With fewer, they meet a looser radius.
_DEFERRED_PER_QUERY, _MAX_DEFERRED_PER_QUERY = 64, 512
# A batch of up to this many queries and columns reuses its thread's workspace.
_MAX_REUSED_QUERIES, _MAX_REUSED_COLUMNS = 2 * TILE_QUERIES, 4096
# A larger batch loads the rows' codes less often, but its own codes should stay in the L2 cache.
_BATCH_CODE_BYTES = 1 << 18
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 192, 2048
# The maximum number of tiles whose initial ranges are scored together.
_MAX_INITIAL_TILES = 8
# From this k on, and for this many neighbors in total, it is faster to search a sample first.
_MIN_SAMPLED_K, _MIN_SAMPLED_NEIGHBORS = 65, 700


class _ThreadBuffers(threading.local):
    """The buffers whose size is the same for all searches, and the last small workspace."""

    def __init__(self) -> None:
        self.summary = allocate_aligned(np.float32, _MAX_INITIAL_ROWS // 4)
        self.minima = allocate_aligned(np.float32, _MAX_INITIAL_ROWS + 2 * SCORE_BLOCK)
        self.hits = np.empty(2 * TILE_QUERIES * (MAX_CHUNK_ROWS // 4 + 1), np.int64)
        self.prompt = np.empty(PROMPT_CAPACITY + _MAX_NEW_CANDIDATES, PAIR_DTYPE)
        self.tile_scratch = allocate_aligned(np.int32, TILE_QUERIES * PANEL_WORDS)
        self.workspace_shape: _WorkspaceShape | None = None
        self.workspace: ScanWorkspace | None = None


_BUFFERS = _ThreadBuffers()


class _WorkspaceShape(NamedTuple):
    """All that the sizes of a workspace depend on."""

    query_count: int
    level_count: int
    tile_steps: int
    initial_rows: int
    deferred_per_query: int
    point_length: int
    # Not the padded length: the padding of a reused buffer must stay zero.
    column_count: int


def _get_workspace(shape: _WorkspaceShape) -> ScanWorkspace:
    if shape == _BUFFERS.workspace_shape and _BUFFERS.workspace:
        return _BUFFERS.workspace
    workspace = _allocate_workspace(shape)
    if shape.query_count <= _MAX_REUSED_QUERIES and shape.column_count <= _MAX_REUSED_COLUMNS:
        _BUFFERS.workspace_shape, _BUFFERS.workspace = shape, workspace
    return workspace


def _allocate_workspace(shape: _WorkspaceShape) -> ScanWorkspace:
    query_count, level_count, tile_steps, initial_rows, deferred_per_query = shape[:5]
    tile_count, capacity = -(-query_count // TILE_QUERIES), query_count * deferred_per_query + 1024
    # The wider the rows, the more queries should share each load of their codes.
    score_tiles = min(tile_count, tile_steps // 48 + 1, _MAX_INITIAL_TILES)
    score_length = max(initial_rows, MAX_CHUNK_ROWS) + SCORE_PADDING
    return ScanWorkspace(
        np.zeros(1, COUNTERS_DTYPE),
        np.zeros(query_count, PROGRESS_DTYPE),
        np.zeros((tile_count, TILE_QUERIES * tile_steps), np.int32),
        np.zeros((tile_count, TERM_COUNT), np.float32),
        np.zeros(tile_count * TILE_QUERIES, BOUND_DTYPE),
        np.empty((level_count + 1, query_count), np.int64),
        np.empty((level_count + 1, 3), np.int64),
        allocate_aligned(np.float32, score_tiles * TILE_QUERIES, score_length, is_zeroed=False),
        _BUFFERS.summary,
        _BUFFERS.minima,
        _BUFFERS.hits,
        _BUFFERS.prompt,
        np.empty(capacity + _MAX_NEW_CANDIDATES, PAIR_DTYPE),
        capacity,
        _BUFFERS.tile_scratch,
        allocate_group_workspace(shape.point_length),
        allocate_aligned(np.float64, pad_to_vector(shape.column_count)),
    )


class Scanner(NamedTuple):
    """A layout, and the number of levels of its tree."""

    layout: ScanLayout
    level_count: int

    def restrict_rows(self, rows: range) -> Scanner:
        """Return a scanner of some of the rows. There must be no partition."""
        nodes = self.layout.nodes.copy()
        nodes["start"], nodes["stop"] = rows.start, rows.stop
        return Scanner(self.layout._replace(nodes=nodes), 1)

    def run_scan(
        self, queries: ScanQueries, collector: Collector, budget: ScanBudget, credit: float
    ) -> float:
        """Return the remaining credit. If it is negative, the search is incomplete."""
        return self.bind_scan(queries, collector, budget)(credit)

    def bind_scan(
        self, queries: ScanQueries, collector: Collector, budget: ScanBudget
    ) -> Callable[[float], float]:
        """Return `run_scan` as a function of the credit, for the calling thread only."""
        count, column_count = len(queries.points), self.layout.rows.column_count
        # A stored score costs a few hundredths of what a candidate does that it saves.
        initial_rows = min(
            collector.k * (300 + 8 * column_count), _MAX_INITIAL_ROWS, len(self.layout.codes.scales)
        )
        shape = _WorkspaceShape(
            count,
            self.level_count,
            count_tile_steps(self.layout.codes),
            initial_rows & -SCORE_BLOCK,
            min(max(collector.k, _DEFERRED_PER_QUERY), _MAX_DEFERRED_PER_QUERY),
            queries.points.shape[1],
            column_count,
        )
        return partial(
            scan_quantized, self.layout, queries, _get_workspace(shape), budget, collector
        )


class QuantizedSearch:
    """Computes exact distances only for rows that neither a bounding box nor a code can prune."""

    def __init__(
        self,
        rows: AnyArray,
        model: CostModel,
        plan: Plan,
        threads: int | None,
        transform: Clustering | Projection | None = None,
    ) -> None:
        self.plan = plan
        self.projection = transform if isinstance(transform, Projection) else None
        self._clustering = transform if isinstance(transform, Clustering) else None
        self._rows, self._model, self._norm = rows, model, model.norm
        self._refinement = NO_REFINEMENT
        # The bytes that a thread needs for a single query.
        self.min_workspace = (1 << 19) + 200 * rows.shape[1]
        if self.projection:
            self._quantizer = RefinementQuantizer.from_rows(rows, self._norm)
            self._refinement = self._quantizer.encode_rows(rows, threads)
        self.scanner = self._build_scanner(1, threads)
        # Scanners of every n-th row, which are built lazily.
        self._sample_scanners: dict[int, Scanner] = {}
        self._budgets: dict[int, ScanBudget] = {}

    def get_batch_size(self, workspace: int) -> int:
        """Return the best number of queries per batch, given `workspace` bytes."""
        length = pad_to_vector(self._rows.shape[1])
        query_bytes = 26 * length + 8 * self.scanner.level_count + 24 * _DEFERRED_PER_QUERY + 200
        cache_limit = _BATCH_CODE_BYTES // (4 * self.scanner.layout.codes.step_count)
        return min(_MAX_BATCH_SIZE, max(cache_limit, _MIN_BATCH_SIZE), workspace // query_bytes)

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        """Reorder the query `indices` for locality within batches."""
        return sort_queries_by_leaf(
            self.scanner.layout.nodes, self._find_leaves, queries, indices, threads
        )

    def _find_leaves(self, block: AnyArray) -> Ints:
        if self._clustering:
            return self._clustering.find_leaves(block, 1)
        if self.projection:
            return find_point_leaves(
                self.scanner.layout.nodes, self.projection.project_queries(block)[0]
            )
        return find_point_leaves(self.scanner.layout.nodes, to_points(self._norm, block))

    def search_block(self, block: AnyArray, collector: Collector, credit: float) -> float:
        """Return the remaining credit. If it is negative, the search is incomplete."""
        queries, k = self.prepare_queries(block), collector.k
        budget = self.get_budget(k)
        if (
            _MIN_SAMPLED_K <= k <= len(self._rows) // 8
            and len(block) * k >= _MIN_SAMPLED_NEIGHBORS
            and self.plan.scanned_rows > 6 * min(self.plan.leaf_size, _MAX_INITIAL_ROWS)
            and not collector.counts.any()
        ):
            return self._search_with_sampled_radius(queries, collector, budget, credit)
        return self.scanner.run_scan(queries, collector, budget, credit)

    def bind_query(self, collector: Collector) -> tuple[Floats, Callable[[float], float]]:
        """Return a buffer for one query, and `search_block` for it as a function of the credit."""
        buffer = np.zeros((1, self._rows.shape[1]))
        if self.plan.has_transform or self._norm.is_normalized:  # The points are not the rows.
            return buffer, partial(self.search_block, buffer, collector)
        queries = self.prepare_queries(buffer)
        search = self.scanner.bind_scan(queries, collector, self.get_budget(collector.k))
        return queries.rows[:, : buffer.shape[1]], search

    def get_budget(self, k: int) -> ScanBudget:
        """Return the budget of a search for k neighbors."""
        if k not in self._budgets:
            self._budgets[k] = self._model.create_scan_budget(self.plan, k)
        return self._budgets[k]

    def prepare_queries(
        self, block: AnyArray, first: int = 0, row_limits: Singles = NO_ROW_LIMITS
    ) -> ScanQueries:
        """Convert a block of queries to the forms that the scan needs."""
        rows = pad_queries(block)
        if self.projection:
            points, margins = self.projection.project_queries(block)
            refinement = self._quantizer.encode_rows(rows, 1)
            return ScanQueries(
                rows, pad_queries(points), margins, refinement, _NO_LEAVES, first, row_limits
            )
        points, margins = to_points(self._norm, rows), np.zeros(len(block))
        leaves = self._clustering.find_leaves(block, 1) if self._clustering else _NO_LEAVES
        return ScanQueries(rows, points, margins, NO_REFINEMENT, leaves, first, row_limits)

    def _search_with_sampled_radius(
        self, queries: ScanQueries, collector: Collector, budget: ScanBudget, credit: float
    ) -> float:
        """Estimate each radius from a sample. Search again where it contains fewer than k rows."""
        stride = 2 ** round(math.log2(1.4 * math.sqrt(collector.k)))
        expected, initial = collector.k / stride, collector.search_radius.copy()
        sample_k = math.ceil(expected + 2 * math.sqrt(expected))
        groups = collector.starts, collector.members
        sample = create_top_k_collector(
            len(initial), sample_k, groups, collector.cancelled, collector.row_mask
        )
        if self._get_sample_scanner(stride).run_scan(queries, sample, budget, credit) < 0:
            return -1.0
        np.minimum(initial, sample.search_radius, out=collector.search_radius)
        credit = self.scanner.run_scan(queries, collector, budget, credit)
        incomplete = (collector.counts < collector.k) & (sample.search_radius < initial)
        if credit >= 0 and incomplete.any():
            collector.counts[incomplete] = 0
            retry = collector._replace(search_radius=np.where(incomplete, initial, np.nan))
            self.scanner.run_scan(queries, retry, budget, math.inf)
            collector.search_radius[incomplete] = retry.search_radius[incomplete]
        return credit

    def _get_sample_scanner(self, stride: int) -> Scanner:
        if stride not in self._sample_scanners:
            with get_job_lock():
                if stride not in self._sample_scanners:
                    self._sample_scanners[stride] = self._build_scanner(stride, 1)
        return self._sample_scanners[stride]

    def _build_scanner(self, stride: int, threads: int | None) -> Scanner:
        """Build a scanner of every `stride`-th row."""
        points, norm, point_norm = self._rows[::stride], self._norm, self._norm
        if self.projection:
            points, norm = (
                self.projection.project_rows(points, threads),
                self.projection.projected_norm,
            )
            point_norm = point_norm._replace(is_normalized=False)
            if not np.isfinite(points).all():
                raise OverflowError("A projected row exceeds the range of float32.")
        plan, points = self.plan, np.ascontiguousarray(points)
        tree = build_quantized_tree(
            points, point_norm, self._clustering or plan.leaf_size, plan.code_bits, threads
        )
        order = tree.order
        if stride > 1:
            order = (order if len(order) else np.arange(len(points))) * stride
        source = as_rows(self._rows), order, self._model.metric, norm, self._refinement
        layout = ScanLayout(*source, tree.nodes, tree.bounds, tree.quantizers, tree.codes)
        return Scanner(layout, tree.level_count)

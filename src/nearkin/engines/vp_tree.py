"""A vantage-point tree, for metrics of which only the triangle inequality is known."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.brute_force import PairedFunction, RowsEngine, is_stopped, push_candidates
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.kernels.collector import Collector
from nearkin.parallel import get_step_elements

# More children per node make the build faster, and the search slightly slower.
_FANOUT = 4
# Leaves hold from this many rows to `_FANOUT` times as many.
_MIN_LEAF_SIZE = 3
# The relative tolerance of the triangle inequality. It suffices for a metric that computes in
# single precision.
_TOLERANCE = 1e-6
_MAX_STEP_SECONDS = 0.02
# A traversal holds one step's pairs, with a few values per child, for every level of recursion.
_TRAVERSAL_BYTES = 7 << 20


class _Level(NamedTuple):
    """Child c of node n is node `n * _FANOUT + c` of the next level."""

    pivots: Ints
    # Nodes x children: the minimum and maximum distance from the pivot to a row of the child.
    inner: Floats
    outer: Floats


class VPTreeEngine(RowsEngine):
    """Traverses the tree with a batch at once, so that `compute` gets many pairs per call."""

    def __init__(
        self,
        rows: AnyArray,
        groups: DuplicateGroups | None,
        compute: PairedFunction,
        pair_seconds: float,
    ) -> None:
        super().__init__(rows, groups)
        self._compute, self._pair_seconds = compute, pair_seconds
        self._levels: list[_Level] = []
        # Node n of the deepest level so far has the groups `_order[_offsets[n]:_offsets[n + 1]]`.
        self._order, self._offsets = np.arange(len(rows)), np.array([0, len(rows)])
        while len(rows) >= _MIN_LEAF_SIZE * _FANOUT ** (len(self._levels) + 1):
            self._split_nodes()

    def estimate_query_seconds(self, k: int) -> float:
        return min(self.groups.group_count, 500 + 20 * k) * (self._pair_seconds + 2e-8)

    def get_batch_size(self, workspace: int) -> int:
        return min(4096, super().get_batch_size(workspace))

    def get_min_workspace(self) -> int:
        return max(_TRAVERSAL_BYTES, super().get_min_workspace())

    def search_block(self, block: Any, collector: Collector) -> None:
        queries = np.arange(len(block))
        self._search_nodes(
            block, collector, 0, queries, np.zeros_like(queries), np.zeros(len(block))
        )

    @property
    def _pairs_per_step(self) -> int:
        pairs = get_step_elements() // max(2 * _FANOUT, self.rows.shape[1])
        return max(1, min(pairs, int(_MAX_STEP_SECONDS / self._pair_seconds)))

    def _compute_distances(self, source: AnyArray, indices: Ints, groups: Ints) -> Floats:
        return self._compute(source.take(indices, axis=0), self.rows.take(groups, axis=0))

    def _split_nodes(self) -> None:
        count, nodes, step = len(self._order), len(self._offsets) - 1, self._pairs_per_step
        row_nodes = np.repeat(np.arange(nodes), np.diff(self._offsets))
        # A node's last row is its farthest from the pivot above, and outlying pivots split best.
        pivots = self._order[self._offsets[1:] - 1]
        distances = np.empty(count)
        for part in (slice(i, i + step) for i in range(0, count, step)):
            distances[part] = self._compute_distances(
                self.rows, pivots[row_nodes[part]], self._order[part]
            )
        order = np.argsort(distances)
        order = order[np.argsort(row_nodes[order].astype(np.min_scalar_type(nodes)), kind="stable")]
        self._order, distances = self._order[order], distances[order]
        self._offsets = np.arange(nodes * _FANOUT + 1) * count // (nodes * _FANOUT)
        inner, outer = distances[self._offsets[:-1]], distances[self._offsets[1:] - 1]
        self._levels.append(_Level(pivots, inner.reshape(nodes, -1), outer.reshape(nodes, -1)))

    def _search_nodes(
        self,
        block: Any,
        collector: Collector,
        depth: int,
        queries: Ints,
        nodes: Ints,
        bounds: Floats,
    ) -> None:
        """Search `nodes[i]` for `queries[i]`, which is at least `bounds[i]` from all its rows."""
        at_leaves = depth == len(self._levels)
        step = max(1, self._pairs_per_step // (self._offsets[1] if at_leaves else 1))
        for part in (slice(i, i + step) for i in range(0, len(queries), step)):
            if is_stopped(collector):
                return
            mask = ~(bounds[part] > collector.search_radius[queries[part]])
            if at_leaves:
                self._search_leaves(block, collector, queries[part][mask], nodes[part][mask])
            else:
                self._search_children(
                    block, collector, depth, queries[part][mask], nodes[part][mask]
                )

    def _search_children(
        self, block: Any, collector: Collector, depth: int, queries: Ints, nodes: Ints
    ) -> None:
        level = self._levels[depth]
        to_pivot = self._compute_distances(block, queries, level.pivots[nodes])[:, None]
        inner, outer = level.inner.take(nodes, axis=0), level.outer.take(nodes, axis=0)
        # d(query, row) >= |d(query, pivot) - d(row, pivot)|. A NaN prunes nothing.
        with np.errstate(invalid="ignore"):
            margin = _TOLERANCE * (to_pivot + outer)
            bounds = np.maximum(inner - to_pivot, to_pivot - outer) - margin
        # The closest child is searched first, which shrinks the search radius for the others.
        closest = bounds.argmin(axis=1)[:, None] == np.arange(_FANOUT)
        for chosen in (closest, ~closest):
            pair, child = np.nonzero(chosen & ~(bounds > collector.search_radius[queries, None]))
            children = nodes[pair] * _FANOUT + child
            self._search_nodes(
                block, collector, depth + 1, queries[pair], children, bounds[pair, child]
            )

    def _search_leaves(self, block: Any, collector: Collector, queries: Ints, leaves: Ints) -> None:
        contents = DuplicateGroups(self._offsets, self._order)
        queries, groups = np.repeat(queries, contents.get_sizes(leaves)), contents.list_rows(leaves)
        push_candidates(collector, queries, groups, self._compute_distances(block, queries, groups))

"""The engine of `Index` on the CPU. It builds a search structure only once the queries pay for it.

It starts with a copy of the rows, and brute force. Before a search, the cost model may replace the
current structure with a cheaper one for the expected number of queries. During a search, a
structure that prunes too little runs out of credit, and is replaced by its fallback. All structures
refer to the same rows, and give the same results.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.brute_force import BruteForceEngine
from nearkin.engines.cost_model import BRUTE_FORCE, KD_TREE, CostModel, Plan
from nearkin.engines.duplicate_groups import IDENTITY_GROUPS, DuplicateGroups
from nearkin.engines.engine import Queries, create_top_k_collector
from nearkin.engines.kd_tree_search import KDTreeSearch
from nearkin.engines.planner import Transform, Workload, iterate_better_plans
from nearkin.engines.quantized_search import QuantizedSearch
from nearkin.engines.row_ids import get_write_lock
from nearkin.engines.self_join import MIN_JOIN_ROWS, find_nearest_in_join
from nearkin.kernels.collector import MAX_SORTED_K, Collector, write_nearest
from nearkin.kernels.distance import INNER_PRODUCT, Metric
from nearkin.parallel import MAX_INLINE_SECONDS

# An engine that has answered more queries than it planned for expects this many times as many.
_GROWTH_FACTOR, _MIN_EXPECTED_QUERIES = 8, 512
# The k that a radius search is planned for.
_RADIUS_K = 16
# The largest k for which a thread keeps the arguments of a one-query search.
_MAX_BOUND_K = 1024


class SearchStructure(Protocol):
    """What is built from the rows for one plan."""

    plan: Plan
    # The bytes that a thread needs for a single query.
    min_workspace: int

    def get_batch_size(self, workspace: int) -> int: ...

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints: ...

    def search_block(self, block: AnyArray, collector: Collector, credit: float) -> float:
        """Return the remaining credit, in seconds. If it is negative, the search is incomplete."""

    def bind_query(self, collector: Collector) -> tuple[Floats, Callable[[float], float]]:
        """Return a buffer for one query, and `search_block` for it as a function of the credit.

        Both are for the calling thread only.
        """


class _BoundSearch(threading.local):
    """The arguments of a thread's last one-query search, which take most of its time to build."""

    state: tuple[Collector, Floats, Callable[[float], float]] | None = None


class _ActiveStructure:
    """A structure, and the time that it may still lose before building its fallback pays."""

    def __init__(self, structure: SearchStructure, fallback: Plan | None) -> None:
        self.structure, self.fallback = structure, fallback
        self.max_credit = self.credit = fallback.build_seconds if fallback else math.inf
        self.bound_search = _BoundSearch()


class PlannedEngine(BruteForceEngine):
    """Any number of threads may search at once. Races on its counters affect only speed."""

    def __init__(
        self, source: AnyArray, first_rows: Ints | None, metric: Metric, threads: int | None
    ) -> None:
        super().__init__(source, first_rows, metric, threads)
        self.model = CostModel(metric, len(self.data), self.data.shape[1], self.data.itemsize)
        self._active: _ActiveStructure | None = None
        self._collector_groups = IDENTITY_GROUPS if first_rows is None else self.groups
        self._planned_k, self._threads = 1, threads
        # The queries so far, and the number beyond which the plan is reviewed.
        self._query_count = self._review_count = 0

    @property
    def structure(self) -> SearchStructure | None:
        """The current search structure, or None for brute force."""
        return active.structure if (active := self._active) else None

    def describe_method(self) -> str:
        if not self._review_count:
            self.plan_search(None, max(len(self.data), _MIN_EXPECTED_QUERIES), 10, self._threads)
        if not (structure := self.structure):
            return super().describe_method()
        if (plan := structure.plan).method == KD_TREE:
            return "a tree of small boxes, because the table is small or few of its columns count"
        if sum_count := plan.projected_columns:
            return f"a scan of {sum_count} sums of the columns, because the columns move together"
        if plan.cluster_count:
            return f"a scan of one of {plan.cluster_count} clusters, because they lie far apart"
        if plan.code_bits == 16:
            return "a scan of two-byte codes, because one byte a column would prune too few rows"
        return "a scan of byte codes, because many columns count or the queries are few"

    def plan_search(
        self, queries: Queries | None, query_count: int, k: int, threads: int | None
    ) -> None:
        if not self._is_review_due(query_count):
            return
        with get_write_lock(self):
            if not self._is_review_due(query_count):  # Another thread has planned meanwhile.
                return
            total, expected = self._query_count + query_count, query_count
            if self._review_count:
                expected += max(_GROWTH_FACTOR * self._query_count, _MIN_EXPECTED_QUERIES)
            self._planned_k, self._threads = min(k or _RADIUS_K, len(self.data)), threads
            is_join = query_count == len(self.data) and self._can_join(queries, k)
            source = self.data if queries is None else queries
            workload = Workload(source, self._planned_k, expected, query_count, is_join)
            current = self.structure.plan if self.structure else None
            for plan, transform in iterate_better_plans(self.model, self.data, workload, current):
                with suppress(OverflowError):  # From a projection of values beyond float32.
                    self.apply_plan(plan, transform)
                    break
            self._review_count = max(total + expected, 2 * total)

    def _is_review_due(self, query_count: int) -> bool:
        return query_count > 0 and self._query_count + query_count > self._review_count

    def apply_plan(self, plan: Plan, transform: Transform | None = None) -> None:
        """Build the structure of `plan`, and search with it from now on."""
        if plan.method == BRUTE_FORCE:
            return
        structure: SearchStructure
        if plan.method == KD_TREE:
            structure = KDTreeSearch(self.data, self.model, plan, self._threads)
        else:
            structure = QuantizedSearch(self.data, self.model, plan, self._threads, transform)
        self._active = _ActiveStructure(structure, self.model.plan_fallback(plan, self._planned_k))

    def find_nearest(
        self,
        queries: Queries | None,
        k: int,
        threads: int | None,
        query_range: range | None = None,
        row_mask: AnyArray | None = None,
    ) -> tuple[Floats, Ints]:
        if (
            type(queries) is np.ndarray
            and len(queries) == 1
            and query_range is None
            and row_mask is None
            and (result := self._search_one_query(queries, k))
        ):
            return result
        is_whole = query_range is None or len(query_range) == len(self.data)
        if is_whole and row_mask is None and self._can_join(queries, k):
            self.plan_search(None, len(self.data), k, threads)
            active = self._active
            if (
                active
                and isinstance(search := active.structure, QuantizedSearch)
                and search.plan.join_seconds
            ):
                if result := find_nearest_in_join(search, self.data, k, active.credit, threads):
                    self.record_queries(len(self.data))
                    return result
                self._fall_back(active)
        return super().find_nearest(queries, k, threads, query_range, row_mask)

    def _search_one_query(self, query: AnyArray, k: int) -> tuple[Floats, Ints] | None:
        """Return None if the search needs a plan, a fallback, or a thread that Ctrl-C can leave."""
        if not (active := self._active) or k > _MAX_BOUND_K or self._is_review_due(1):
            return None
        state = active.bound_search.state
        if state is None or state[0].k != k:
            if self.estimate_query_seconds(k) >= MAX_INLINE_SECONDS:
                return None
            collector = create_top_k_collector(1, k, self._collector_groups)
            state = active.bound_search.state = collector, *active.structure.bind_query(collector)
        collector, buffer, search = state
        buffer[...], collector.search_radius[0], collector.counts[0] = query, math.inf, 0
        if (credit := search(active.credit)) < 0:
            return None
        active.credit = min(credit, active.max_credit)
        self._query_count += 1
        if k <= MAX_SORTED_K:
            return collector.distances.copy(), collector.ids.copy()
        distances, ids, output_rows = (
            np.empty((1, k)),
            np.empty((1, k), np.int64),
            np.zeros(1, np.int64),
        )
        write_nearest(collector, output_rows, output_rows[:0], distances, ids)
        return distances, ids

    def _can_join(self, queries: Queries | None, k: int) -> bool:
        """Return whether a search of all `queries` may use the symmetric self-join."""
        return (
            queries is None
            and 0 < k < MAX_SORTED_K
            and len(self.groups.members) == len(self.data) >= MIN_JOIN_ROWS
            and self.metric.kind != INNER_PRODUCT
        )

    def record_queries(self, query_count: int) -> None:
        self._query_count += query_count

    def _get_initial_groups(self) -> DuplicateGroups:
        return self._collector_groups

    def estimate_query_seconds(self, k: int) -> float:
        if not (structure := self.structure):
            return super().estimate_query_seconds(k)
        seconds = structure.plan.query_seconds
        return max(seconds + (k - self._planned_k) * 3 * self.model.exact_seconds, seconds / 4)

    def estimate_steady_seconds(self, k: int) -> float:
        plans = self.model.iterate_plans(k, self.model.assume_profile(), 1000, len(self.data))
        return min(plan.query_seconds for plan in plans)

    def get_batch_size(self, workspace: int) -> int:
        if structure := self.structure:
            return structure.get_batch_size(workspace)
        return super().get_batch_size(workspace)

    def get_min_workspace(self) -> int:
        return (
            structure.min_workspace
            if (structure := self.structure)
            else super().get_min_workspace()
        )

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        structure = self.structure
        return structure.sort_queries(queries, indices, threads) if structure else indices

    def search_block(self, block: AnyArray, collector: Collector) -> None:
        changing = [collector.search_radius, collector.counts, collector.match_count]
        if np.count_nonzero(collector.counts):
            changing += [collector.distances, collector.ids]
        self._search(block, collector, [(array, array.copy()) for array in changing])

    def fill_collector(self, block: AnyArray, collector: Collector) -> None:
        self._search(block, collector, [(collector.search_radius, np.inf), (collector.counts, 0)])

    def _search(
        self, block: AnyArray, collector: Collector, initial_state: list[tuple[AnyArray, Any]]
    ) -> None:
        """If a structure fails, each array of `initial_state` gets its values back."""
        self._query_count += len(block)
        if not (active := self._active):
            return super().search_block(block, collector)
        while (credit := active.structure.search_block(block, collector, active.credit)) < 0:
            for array, values in initial_state:
                array[...] = values
            active = self._fall_back(active)
        active.credit = min(credit, active.max_credit)

    def _fall_back(self, failed: _ActiveStructure) -> _ActiveStructure:
        with get_write_lock(self):
            if self._active is failed and failed.fallback:
                self.apply_plan(failed.fallback)
                # The next review might return to the method that failed.
                self._review_count *= _GROWTH_FACTOR
            assert self._active
            return self._active

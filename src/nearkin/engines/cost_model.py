"""Predicts the time that each search method takes to build and to run, and selects the cheapest.

Times are on one core, and were fitted on a 3 GHz CPU with AVX2. Only their ratios matter, and a
wrong prediction costs only time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nearkin.kernels import kd_tree
from nearkin.kernels.bounding_norm import L1_NORM, MAX_NORM, UNEQUAL_COUNT, select_bounding_norm
from nearkin.kernels.cpu import PATH
from nearkin.kernels.distance import MINKOWSKI, Metric
from nearkin.kernels.scalar_quantizer import MAX_QUANTIZED_COLUMNS
from nearkin.kernels.scan_state import ScanBudget

BRUTE_FORCE, KD_TREE, SCAN = "brute force", "k-d tree", "scan"

_NANOSECOND = 1e-9
# One byte of a row's code against one query, in the microkernel.
_BYTE_SECONDS = 0.25e-9 / PATH.register_bytes * (1 if PATH.has_int16_sums else 0.8)
_CANDIDATE_SECONDS = 25e-9
# One float32 multiply-add of a matrix product.
PRODUCT_SECONDS = 3e-11
# The Python around one search.
_CALL_SECONDS = {BRUTE_FORCE: 8e-6, KD_TREE: 2e-6, SCAN: 3e-6}
_KD_LEAF_SIZE = 44
# The k-d tree takes 8 bytes an element, so a wide table gets one only up to this size.
_MAX_KD_ELEMENTS = 1 << 23
# Up to this many rows, brute force is as fast as any bound.
MAX_BRUTE_FORCE_ROWS = 32
_MIN_LEAF_SIZE = 256
_MAX_PARTITIONED_DIMENSION = 18


class DataProfile(NamedTuple):
    """What a sample shows about the rows near the queries."""

    # The number of rows within a distance r grows as r to this power.
    intrinsic_dimension: float
    # The error of 8-bit codes without a partition, as a fraction of the k-th distance.
    relative_error: float
    # The largest ratio of two consecutive distances from a typical query: high among clusters.
    separation: float = 1.0
    # The dimension that explains what a trial partition pruned, or 0 without a trial.
    partition_dimension: float = 0.0


class Plan(NamedTuple):
    """A search method, and its predicted cost."""

    method: str
    build_seconds: float
    query_seconds: float
    # The remaining fields describe a scan. One leaf of all rows needs no partition.
    leaf_size: int = 0
    code_bits: int = 8
    scanned_rows: float = 0.0
    # The number of columns of its projection, or 0 without one.
    projected_columns: int = 0
    # The number of clusters that are its leaves, or 0 if it splits on columns.
    cluster_count: int = 0
    # What the symmetric self-join would save per query, or 0 where it does not pay.
    join_seconds: float = 0.0

    @property
    def has_transform(self) -> bool:
        """Whether the scan is of a projection or of clusters."""
        return bool(self.projected_columns or self.cluster_count)

    def estimate_seconds(self, query_count: float, batch_size: int) -> float:
        """Estimate the time of `query_count` queries, without the build."""
        return query_count * (self.query_seconds + _CALL_SECONDS[self.method] / batch_size)


def count_visited_rows(leaf_size: float, row_count: int, k: int, dimension: float) -> float:
    """Count the rows of the leaves that a ball of k rows intersects, if all are cubes."""
    exponent = dimension * math.log1p((k / leaf_size) ** (1 / dimension))
    return 1 / (math.exp(-exponent) / leaf_size + 1 / row_count)


class CostModel:
    """The costs of searching `row_count` rows of `column_count` columns."""

    def __init__(self, metric: Metric, row_count: int, column_count: int, item_bytes: int) -> None:
        self.metric, self.norm = metric, select_bounding_norm(metric, column_count)
        self.row_count, self.column_count = row_count, column_count
        self._arithmetic_seconds = column_count * (2e-8 if metric.kind == MINKOWSKI else 1.5e-10)
        is_cached = row_count * column_count * item_bytes < 1 << 24
        self._read_seconds = column_count * item_bytes * (3e-11 if is_cached else 1e-10)
        # The time of one exact distance to a row that is not in the cache.
        self.exact_seconds = 2.5e-8 + self._arithmetic_seconds + self._read_seconds
        self.has_int16_codes = self.norm.kind not in (MAX_NORM, UNEQUAL_COUNT)
        self.code_bit_counts = (8, 16) if self.has_int16_codes else (8,)

    def assume_profile(self) -> DataProfile:
        """Return the profile of normally distributed rows."""
        count = self.column_count
        return DataProfile(min(count, 4 * math.sqrt(count), 0.7 * count + 1), 0.017)

    def plan_brute_force(self, k: int, batch_size: int = 1) -> Plan:
        """Predict the cost of computing every distance."""
        pair_seconds = 8e-9 + self._arithmetic_seconds + self._read_seconds / batch_size
        return Plan(
            BRUTE_FORCE,
            0.0,
            self.row_count * pair_seconds + k * 5e-8 * math.log(3 + self.row_count / k),
        )

    def plan_kd_tree(self, k: int, profile: DataProfile) -> Plan:
        """Predict the cost of a k-d tree."""
        rows, columns = self.row_count, self.column_count
        level_count = math.log2(max(rows / _KD_LEAF_SIZE, 1))
        build = 6e-5 + rows * (6 + 3 * columns + level_count * (1.4 + 0.4 * columns)) * _NANOSECOND
        # Cells are not cubes, so a ball meets more of them.
        dimension = 1.15 * min(profile.intrinsic_dimension, columns)
        visits = count_visited_rows(_KD_LEAF_SIZE, rows, k, dimension) / _KD_LEAF_SIZE
        neighbor_seconds = self.exact_seconds + min(k, kd_tree.MAX_KEY_COUNT) * 6e-10
        return Plan(KD_TREE, build, 3e-7 + visits * self.kd_visit_seconds + k * neighbor_seconds)

    @property
    def kd_visit_seconds(self) -> float:
        """The time of one query in one leaf of the k-d tree."""
        return (70 + 8 * self.column_count) * _NANOSECOND

    def plan_scan(
        self,
        k: int,
        profile: DataProfile,
        leaf_size: int,
        code_bits: int,
        projected_columns: int = 0,
    ) -> Plan:
        """Predict the cost of a quantized scan, without that of a projection."""
        rows, columns = self.row_count, projected_columns or self.column_count
        dimension, error = profile.intrinsic_dimension, profile.relative_error
        row_nanoseconds, scanned_rows, visits = (
            18 + columns * (0.6 + code_bits / 30),
            float(rows),
            1.0,
        )
        setup_seconds = 1e-4 + columns * 1e-7
        if leaf_size < rows:
            mean_size = 0.7 * leaf_size
            row_nanoseconds += 14 + 0.5 * columns + 1.5 * math.log2(rows / mean_size)
            setup_seconds += 1e-4 + rows / mean_size * (1.5e-6 + columns * 1.2e-7)
            # Boxes are smaller than their cells, and a sample misses small structures.
            box_dimension = profile.partition_dimension or 0.88 * min(dimension, columns)
            scanned_rows = count_visited_rows(mean_size, rows, k, box_dimension)
            scanned_rows *= 0.92 if box_dimension < _MAX_PARTITIONED_DIMENSION else 1
            visits = 1 + scanned_rows / mean_size
            error *= (mean_size / rows) ** (1 / (profile.partition_dimension or dimension))
        error /= 1 if code_bits == 8 else 100
        inflation = math.exp(min(dimension * math.log1p(error), 20))
        # After the initial range, the radius shrinks with each of about k ln(n / range) rows.
        update_count = k * math.log(max(scanned_rows / min(leaf_size, 6000), 1))
        exact_count = min(k * inflation + update_count, scanned_rows)
        if self.metric.kind == MINKOWSKI:  # Its bound comes from another norm.
            exact_count = min(exact_count + rows / 60 * math.sqrt(k), scanned_rows)
        candidate_count = min((k + update_count) * inflation, scanned_rows)
        query_seconds = (
            scanned_rows * self.estimate_score_seconds(columns, code_bits)
            + visits * self._estimate_visit_seconds(columns)
            + min(leaf_size, 300 * k, rows) * 1.2e-10
            + candidate_count * _CANDIDATE_SECONDS
            + exact_count * self.exact_seconds
            + (k + update_count) * 2e-8
            + 7e-7
        )
        build_seconds = setup_seconds + rows * row_nanoseconds * _NANOSECOND
        settings = leaf_size, code_bits, scanned_rows, projected_columns
        plan = Plan(SCAN, build_seconds, query_seconds, *settings)
        if leaf_size < rows or projected_columns:
            return plan
        # A self-join scores fewer pairs. But it starts from looser radii, and encodes a row often.
        join_seconds = (
            0.3 * rows * self.estimate_score_seconds(columns, code_bits)
            - 1.3 * k * (self.exact_seconds + 4e-8)
            - 2 * self._estimate_visit_seconds(columns)
            - 7e-7
        )
        return plan._replace(join_seconds=max(join_seconds, 0.0))

    def estimate_score_seconds(self, column_count: int, code_bits: int) -> float:
        """Estimate the time that the microkernel takes for one pair."""
        factor = 1 if code_bits == 8 else 3 if self.norm.kind == L1_NORM else 2
        return 1.2e-10 + column_count * factor * _BYTE_SECONDS

    @staticmethod
    def _estimate_visit_seconds(column_count: int) -> float:
        return (100 + 1.5 * column_count) * _NANOSECOND

    def _iterate_scan_plans(self, k: int, profile: DataProfile) -> Iterator[Plan]:
        leaf_sizes = [self.row_count]
        if self.norm.kind != UNEQUAL_COUNT:
            sizes = (_MIN_LEAF_SIZE << shift for shift in (0, 1, 2, 3, 5))
            leaf_sizes += [size for size in sizes if 4 * k <= size <= self.row_count / 3]
        for leaf_size in leaf_sizes:
            yield self.plan_scan(k, profile, leaf_size, 8)
        # The leaves of a partition have finer codes than predicted, and fall back if not.
        if self.has_int16_codes and profile.relative_error * profile.intrinsic_dimension > 0.5:
            yield self.plan_scan(k, profile, self.row_count, 16)

    def iterate_plans(
        self, k: int, profile: DataProfile, batch_size: int, query_count: int
    ) -> Iterator[Plan]:
        """Yield every method that needs no projection."""
        yield self.plan_brute_force(k, batch_size)
        if self.row_count <= MAX_BRUTE_FORCE_ROWS or self.column_count > MAX_QUANTIZED_COLUMNS:
            return
        if (
            self.norm.kind <= MAX_NORM
            and self.row_count < kd_tree.MAX_ROWS
            and self.column_count <= kd_tree.MAX_COLUMNS
            and (self.column_count <= 8 or self.row_count * self.column_count <= _MAX_KD_ELEMENTS)
        ):
            yield (plan := self.plan_kd_tree(k, profile))
            if (
                self.column_count <= 3
                or plan.build_seconds + query_count * plan.query_seconds < 6e-4
            ):
                return  # No scan would save the time of planning it.
        yield from self._iterate_scan_plans(k, profile)

    def plan_fallback(self, plan: Plan, k: int) -> Plan | None:
        """Return the method to use if `plan` prunes too little, or None if none is better."""
        profile, rows = self.assume_profile(), self.row_count
        leaf_size = min(max(plan.leaf_size, 2048), rows)
        if plan.method == KD_TREE:
            return self.plan_scan(k, profile, leaf_size if 3 * leaf_size < rows else rows, 8)
        if plan.method == BRUTE_FORCE or not self.has_int16_codes:
            return None
        if plan.has_transform:
            return self.plan_scan(k, profile, rows, plan.code_bits)
        if plan.code_bits == 8:
            return self.plan_scan(k, profile, leaf_size, 16)
        # Only leaves of their own can resolve tight clusters.
        return self.plan_scan(k, profile, 1024, 16) if plan.leaf_size >= rows > 4096 else None

    def create_scan_budget(self, plan: Plan, k: int) -> ScanBudget:
        """Allow a scan to spend on refinement what its fallback would take longer otherwise."""
        fallback, columns = self.plan_fallback(plan, k), plan.projected_columns or self.column_count
        allowance = math.inf
        if fallback and self.metric.kind != MINKOWSKI:
            rows = self.row_count if plan.has_transform else plan.scanned_rows
            extra_seconds = rows * self.estimate_score_seconds(self.column_count, 8)
            minimum_seconds = (k + 2) * (2 + math.log(self.row_count)) * self.exact_seconds
            allowance = 1.3 * extra_seconds + minimum_seconds
            allowance += 2 * self._estimate_visit_seconds(columns) * self.row_count / plan.leaf_size
        visit_seconds = self._estimate_visit_seconds(columns)
        return ScanBudget(allowance, _CANDIDATE_SECONDS, self.exact_seconds, visit_seconds)

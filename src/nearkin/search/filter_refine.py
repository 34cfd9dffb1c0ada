"""Filter and refine, for metrics that become a Minkowski distance under an embedding of the rows.

The embedding has rounding errors, which would break ties and distort close pairs far from the
origin. So an `Index` of embedded rows only finds candidates, and the metric's formula is evaluated
on the original rows.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.brute_force import (
    MappedRows,
    RowsEngine,
    as_kernel_floats,
    is_stopped,
    push_candidates,
)
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.engines.engine import Queries, RadiusMatches
from nearkin.kernels import pairwise
from nearkin.kernels.collector import Collector
from nearkin.parallel import get_step_elements
from nearkin.search.index import Index
from nearkin.search.pairwise_functions import compute_formula_paired

_EPS = float(np.finfo(np.float64).eps)
_MAX_FLOAT = float(np.finfo(np.float64).max)
# Sums of squares below the square of this have lost their precision to underflow.
_MIN_SAFE_ROOT = 1e-150


class MinkowskiEmbedding(ABC):
    """A metric, with an embedding under which close rows stay close."""

    # Embedded rows are compared by this Minkowski norm.
    p: float = 2

    @abstractmethod
    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        """Return the distances between corresponding rows of `left` and `right`."""

    def embed_rows(self, rows: AnyArray) -> AnyArray:
        """Return the embedded rows."""
        return rows

    @abstractmethod
    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        """Return an upper bound on the embedded distance of any row within `radii` of a query."""


def _compute_tolerance(column_count: int) -> float:
    """Return a conservative bound on the relative error of a sum over `column_count` columns."""
    return 8 * _EPS * (column_count + 8)


def _estimate_median(rows: AnyArray) -> Floats:
    """Select an origin among the rows. It affects only how tight the bounds are."""
    return np.quantile(rows[:: len(rows) // 64 + 1].astype(np.float64), 0.5, axis=0, method="lower")


def _rescale_rows(rows: AnyArray, origin: Floats, scales: Floats, limit: float) -> Floats:
    """Return (rows - origin) x scales, clipped at `limit`. Clipping only shortens distances."""
    with np.errstate(over="ignore"):
        embedded = np.subtract(rows, origin, dtype=np.float64)
        np.clip(embedded, -_MAX_FLOAT, _MAX_FLOAT, out=embedded)
        embedded *= scales
    return np.clip(embedded, -limit, limit, out=embedded)


class SquaredEuclidean(MinkowskiEmbedding):
    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        return np.square(left - right).sum(axis=1)

    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        return np.sqrt(radii) * (1 + _compute_tolerance(queries.shape[1])) + _MIN_SAFE_ROOT


class BrayCurtis(MinkowskiEmbedding):
    p = 1

    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        return compute_formula_paired(pairwise.BRAY_CURTIS, left, right)

    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        # In the L1 norm, radius >= |q - x| / (|q| + |x|) >= |q - x| / (2 |q| + |q - x|).
        radii = radii * (1 + _compute_tolerance(queries.shape[1]))
        norms = np.abs(queries.astype(np.float64)).sum(axis=1)
        return np.where(radii < 1, 2 * norms * radii / (1 - radii), np.inf)


class Haversine(MinkowskiEmbedding):
    """Rows are (latitude, longitude) in radians. They are embedded on the unit sphere."""

    # With latitudes beyond the poles the formula cancels, and is good only to the root of eps.
    CHORD_MARGIN = 1e-7

    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        north, east = np.square(np.sin((left - right) / 2)).T
        half_chord = north + np.cos(left[:, 0]) * np.cos(right[:, 0]) * east
        return 2 * np.arcsin(np.sqrt(np.clip(half_chord, 0, 1)))

    def embed_rows(self, rows: AnyArray) -> AnyArray:
        latitude, longitude = rows.astype(np.float64).T
        radius = np.cos(latitude)
        return np.stack(
            [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)], 1
        )

    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        # An arc of a has a chord of 2 sin(a / 2).
        return 2 * np.sin(np.minimum(radii, np.pi) / 2) + self.CHORD_MARGIN


class WeightedMinkowski(MinkowskiEmbedding):
    """The p-th root of the sum of weight x |difference| ** p, for a finite p."""

    def __init__(self, rows: AnyArray, p: float, weights: Floats) -> None:
        self.p, self._weights, self._origin = p, weights, _estimate_median(rows)
        # Scales relative to the largest weight cannot overflow, however small p is.
        self._max_weight = float(weights.max()) or 1.0
        self._scales = (weights / self._max_weight) ** (1 / p)

    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        terms = np.where(self._weights > 0, np.abs(left - right) ** self.p * self._weights, 0)
        return terms.sum(axis=1) ** (1 / self.p)

    def embed_rows(self, rows: AnyArray) -> AnyArray:
        return _rescale_rows(rows, self._origin, self._scales, _MAX_FLOAT)

    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        column_count, p = queries.shape[1], np.float64(self.p)
        # Each term of the formula may lose up to 1e-300, weighted or not, to underflow.
        underflow = (column_count * 1e-300 * max(1, 1 / self._max_weight)) ** (1 / p)
        radii = radii / self._max_weight ** (1 / p) + underflow
        # Each embedded element has a relative error of a few eps, and a close row's embedded norm
        # is at most about the query's plus the radius.
        norms = np.abs(self.embed_rows(queries)).max(axis=1) * column_count ** (1 / p)
        error = _compute_tolerance(column_count) * (norms + radii) / min(p, 1)
        # Below p = 1 it is the p-th power of the norm that obeys the triangle inequality.
        return radii + error if p >= 1 else (radii**p + error**p) ** (1 / p)


class Mahalanobis(MinkowskiEmbedding):
    """sqrt(d M d) for the difference d. Without `has_embedding`, only `compute_distances` works."""

    def __init__(self, rows: AnyArray, matrix: Floats) -> None:
        self._matrix, self._origin = matrix, _estimate_median(rows)
        # With a unit diagonal, columns of unequal variance do not reduce the eigenvalues'
        # precision.
        self._scales = np.sqrt(np.abs(matrix.diagonal()))
        divisors = np.where(self._scales > 0, self._scales, 1)
        balanced = matrix / divisors / divisors[:, None]
        values, vectors = np.linalg.eigh((balanced + balanced.T) / 2)
        # For a balanced difference u, the formula and the embedding differ by under `_error_bound`
        # x |u|^2.
        self._error_bound = _compute_tolerance(len(matrix)) * np.abs(balanced).sum(axis=1).max()
        self.has_embedding = values[0] >= -self._error_bound and not matrix[self._scales == 0].any()
        self._factor = vectors * np.sqrt(np.maximum(values, 0))
        self._min_gain = np.sqrt(max(values[0] - 2 * self._error_bound, 0))
        self._extent = np.linalg.norm(self._balance_rows(np.stack([rows.min(0), rows.max(0)])))

    def _balance_rows(self, rows: AnyArray) -> Floats:
        return _rescale_rows(rows, self._origin, self._scales, 1 / _MIN_SAFE_ROOT)

    def compute_distances(self, left: Floats, right: Floats) -> Floats:
        forms, differences = np.empty(len(left)), as_kernel_floats(left - right)
        pairwise.compute_quadratic_forms(
            differences, as_kernel_floats(self._matrix), forms, np.empty(differences.shape[1])
        )
        # Rounding alone can take a semi-definite form below 0. For any other it is undefined.
        return np.sqrt(np.where(forms < 0, 0 if self.has_embedding else np.nan, forms))

    def embed_rows(self, rows: AnyArray) -> AnyArray:
        return self._balance_rows(rows) @ self._factor

    def embed_radii(self, queries: AnyArray, radii: Floats) -> Floats:
        norms = np.linalg.norm(self._balance_rows(queries), axis=1)
        max_norm = np.fmin(norms + self._extent, radii / self._min_gain)
        rounding = self._error_bound * np.sqrt(queries.shape[1]) * (norms + max_norm)
        return radii + np.sqrt(2 * self._error_bound) * max_norm + rounding + _MIN_SAFE_ROOT


# The searches inside a batch cannot be cancelled.
_MAX_BATCH_SECONDS = 0.1


class FilterRefineEngine(RowsEngine):
    """Stores the original rows, and an index of their embeddings."""

    def __init__(
        self,
        rows: AnyArray,
        groups: DuplicateGroups | None,
        embedding: MinkowskiEmbedding,
        threads: int | None,
    ) -> None:
        super().__init__(rows, groups)
        self.embedding = embedding
        self._index = Index(embedding.embed_rows(rows), "minkowski", embedding.p, threads=threads)

    def estimate_query_seconds(self, k: int) -> float:
        return self._index.engine.estimate_query_seconds(k) + self._estimate_refine_seconds(k)

    def estimate_steady_seconds(self, k: int) -> float:
        return self._index.engine.estimate_steady_seconds(k) + self._estimate_refine_seconds(k)

    def _estimate_refine_seconds(self, k: int) -> float:
        return 3e-9 * (k + 1) * (self.rows.shape[1] + 10)

    def plan_search(
        self, queries: Queries | None, query_count: int, k: int, threads: int | None
    ) -> None:
        embedded = None if queries is None else MappedRows(queries, self.embedding.embed_rows)
        self._index.engine.plan_search(embedded, query_count, k and k + 1, threads)

    def get_batch_size(self, workspace: int) -> int:
        max_batch_size = max(64, int(_MAX_BATCH_SECONDS / self.estimate_query_seconds(10)))
        return min(max_batch_size, super().get_batch_size(workspace))

    def get_min_workspace(self) -> int:
        return super().get_min_workspace() + self._index.engine.get_min_workspace()

    def sort_queries(self, queries: Queries, indices: Ints, threads: int | None) -> Ints:
        embedded = MappedRows(queries, self.embedding.embed_rows)
        return self._index.engine.sort_queries(embedded, indices, threads)

    def search_block(self, block: Any, collector: Collector) -> None:
        inner, embedded = self._index.engine, self.embedding.embed_rows(block)
        k = collector.k
        # One more than k usually shows that no other row can matter.
        count = min(k + 1, self.groups.group_count) if k else 0
        farthest, last_group = np.zeros(len(block)), np.full(len(block), -1)
        if count:
            bounds, groups = inner.find_nearest(embedded, count, 1)
            queries = np.repeat(np.arange(len(block)), count)
            self._refine_pairs(block, collector, queries, groups.ravel())
            farthest, last_group = bounds[:, -1], groups[:, -1]
        if count == self.groups.group_count or is_stopped(collector):
            return

        def refine_remaining(matches: RadiusMatches) -> None:
            sizes = inner.groups.get_sizes(matches.groups)
            queries = np.repeat(np.repeat(matches.queries, np.diff(matches.offsets)), sizes)
            bounds = np.repeat(matches.distances, sizes)
            groups = inner.groups.list_rows(matches.groups)
            # The first list was sorted by (bound, group), up to (farthest, last_group).
            is_new = (bounds > farthest[queries]) | (groups > last_group[queries])
            self._refine_pairs(block, collector, queries[is_new], groups[is_new])

        with np.errstate(all="ignore"):
            radii = self.embedding.embed_radii(block, collector.search_radius)
        radii = np.where(np.isnan(radii), np.inf, radii)
        incomplete = np.flatnonzero(radii >= farthest)
        inner.visit_matches(embedded, incomplete, (farthest, radii), 1, refine_remaining)

    def _refine_pairs(
        self, block: AnyArray, collector: Collector, queries: Ints, groups: Ints
    ) -> None:
        step = max(1, get_step_elements() // block.shape[1])
        for part in (slice(i, i + step) for i in range(0, len(queries), step)):
            if is_stopped(collector):
                return
            left: Floats = block.take(queries[part], axis=0).astype(np.float64, copy=False)
            right = self.rows.take(groups[part], axis=0).astype(np.float64, copy=False)
            with np.errstate(all="ignore"):
                distances = self.embedding.compute_distances(left, right)
            push_candidates(collector, queries[part], groups[part], distances)

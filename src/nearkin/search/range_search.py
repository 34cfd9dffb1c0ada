"""Counts or lists the rows within a radius, in any order, without the distances of most of them.

It serves few columns, where a ball can contain whole nodes of a k-d tree. The tree is over the rows
or their embeddings. The metric's exact distance decides the rows that rounding leaves in doubt.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.cost_model import CostModel
from nearkin.engines.dense import DenseEngine, as_kernel_matrix, pad_queries
from nearkin.engines.engine import split_runs
from nearkin.engines.kd_tree_search import build_tree_arrays
from nearkin.kernels import kd_tree
from nearkin.kernels.bounding_norm import L2_NORM, UNDERFLOW_MARGIN
from nearkin.kernels.collector import sort_lists
from nearkin.kernels.distance import CHEBYSHEV, EUCLIDEAN, MANHATTAN, Metric
from nearkin.kernels.range_search import (
    BOUNDARY,
    INSIDE,
    RangeTree,
    compute_list_distances,
    search_range,
)
from nearkin.kernels.rows import as_rows
from nearkin.parallel import ParallelJob, get_step_elements
from nearkin.search.filter_refine import FilterRefineEngine, Haversine
from nearkin.search.searcher import Searcher

_MAX_COLUMNS = 6
_NO_ROWS = np.empty(0, np.int64)
# A reduced distance above this may have overflowed, so it proves nothing.
_MAX_INNER_LIMIT = 1e300
# The time of a query in one column, of a point that it tests, and of a row that it lists.
_QUERY_SECONDS, _POINT_SECONDS, _ROW_SECONDS = 1e-6, 1e-9, 5e-9
# Queries at a time. Each needs about 150 bytes.
_CHUNK_SIZE = 1 << 17


def _iterate_chunks(query_count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, query_count, _CHUNK_SIZE))


class RangeSearch(ABC):
    """A k-d tree over `points`, which `metric` compares."""

    def __init__(self, points: AnyArray, metric: Metric, threads: int | None) -> None:
        model = CostModel(metric, len(points), points.shape[1], points.itemsize)
        job = ParallelJob(model.plan_kd_tree(1, model.assume_profile()).build_seconds, threads)
        nodes, boxes, columns = build_tree_arrays(points, model.norm, job)
        self._tree = RangeTree(model.norm.kind, nodes, boxes, columns, columns[-1].astype(np.int64))
        self._tolerance, self._threads = model.norm.tolerance, threads
        # The surface of a large ball meets about this many points.
        point_count = len(points) ** (1 - 1 / points.shape[1])
        self._query_seconds = points.shape[1] * (_QUERY_SECONDS + point_count * _POINT_SECONDS)

    @abstractmethod
    def _embed_queries(self, queries: AnyArray, radii: Floats) -> tuple[AnyArray, Floats, Floats]:
        """Return the queries' points, and the radii within which all, and any, rows may match."""

    @abstractmethod
    def _compute_distances(self, queries: AnyArray, offsets: Ints, row_indices: Ints) -> Floats:
        """Return the distance from query i to each of `row_indices[offsets[i]:offsets[i + 1]]`."""

    def count_rows(self, queries: AnyArray, radii: Floats) -> Ints:
        """Count the rows at most `radii` from each query."""
        counts = np.empty(len(queries), np.int64)
        for chunk in _iterate_chunks(len(queries)):
            counts[chunk] = self._search(queries[chunk], radii[chunk], None)
        return counts

    def list_rows(
        self, queries: AnyArray, radii: Floats, has_distances: bool, is_sorted: bool
    ) -> tuple[AnyArray, AnyArray]:
        """Return two object arrays: per query, the distances if `has_distances`, and the rows."""
        all_distances, all_rows = np.empty((2, len(queries)), object)

        def store_lists(first: int, batch: slice, offsets: Ints, row_indices: Ints) -> None:
            batch = slice(first + batch.start, first + batch.stop)
            if has_distances:
                distances = self._compute_distances(queries[batch], offsets, row_indices)
                if is_sorted:
                    sort_lists(offsets, distances, row_indices)
                all_distances[batch] = split_runs(distances, offsets)
            all_rows[batch] = split_runs(row_indices, offsets)

        for chunk in _iterate_chunks(len(queries)):
            self._search(queries[chunk], radii[chunk], partial(store_lists, chunk.start))
        return all_distances, all_rows

    def _prepare_queries(self, queries: AnyArray, radii: Floats) -> tuple[Floats, Floats]:
        """Return the padded points, and their limits on the reduced distance."""
        points, inner, outer = self._embed_queries(queries, radii)
        with np.errstate(over="ignore", under="ignore"):
            limits = np.column_stack([inner, outer]) ** (
                2 if self._tree.norm_kind == L2_NORM else 1
            )
            limits *= 1 - 4 * self._tolerance, 1 + 4 * self._tolerance
        limits += -UNDERFLOW_MARGIN, UNDERFLOW_MARGIN
        np.minimum(limits[:, INSIDE], _MAX_INNER_LIMIT, out=limits[:, INSIDE])
        return pad_queries(points), limits

    def _search(
        self, queries: AnyArray, radii: Floats, on_lists: Callable[[slice, Ints, Ints], None] | None
    ) -> Ints:
        """Return the counts. Pass `on_lists` each batch, with its offsets and rows."""
        points, limits = self._prepare_queries(queries, radii)
        sizes = np.zeros((len(points), 2), np.int64)

        def count_slice(part: slice) -> None:
            search_range(self._tree, points[part], limits[part], sizes[part], _NO_ROWS, _NO_ROWS)

        query_seconds = self._query_seconds
        ParallelJob(len(points) * query_seconds, self._threads).run_slices(count_slice, len(points))
        counts = sizes[:, INSIDE].copy()

        def list_batch(batch: slice) -> None:
            offsets = np.vstack([[0, 0], sizes[batch].cumsum(axis=0)])
            inside = np.empty(offsets[-1, INSIDE] if on_lists else 0, np.int64)
            boundary = np.empty(offsets[-1, BOUNDARY], np.int64)
            search_range(
                self._tree, points[batch], limits[batch], offsets[:-1].copy(), inside, boundary
            )
            offsets, boundary_offsets = offsets.T.copy()
            if len(boundary):
                distances = self._compute_distances(queries[batch], boundary_offsets, boundary)
                owners = np.arange(len(offsets) - 1).repeat(sizes[batch, BOUNDARY])
                is_match = distances <= radii[batch][owners]
                counts[batch] += np.bincount(owners[is_match], minlength=len(offsets) - 1)
                if on_lists:
                    inside = np.insert(inside, offsets[owners[is_match]], boundary[is_match])
            if on_lists:
                on_lists(batch, np.append(0, counts[batch].cumsum()), inside)

        # A task's cost is its listed rows, and at least that of its traversals.
        listed_counts = sizes.sum(axis=1) if on_lists else sizes[:, BOUNDARY]
        if on_lists or listed_counts.any():
            costs = np.cumsum(listed_counts + int(query_seconds / _ROW_SECONDS))
            job = ParallelJob(float(costs[-1]) * _ROW_SECONDS, self._threads)
            edges = np.flatnonzero(np.diff(costs // get_step_elements(job), prepend=-1, append=-1))
            job.run(list_batch, [slice(*edge) for edge in pairwise(edges.tolist())])
        return counts


class _MinkowskiRangeSearch(RangeSearch):
    def __init__(self, rows: AnyArray, metric: Metric, threads: int | None) -> None:
        super().__init__(rows, metric, threads)
        self._rows, self._metric = as_rows(rows), metric

    def _embed_queries(self, queries: AnyArray, radii: Floats) -> tuple[AnyArray, Floats, Floats]:
        return queries, radii, radii

    def _compute_distances(self, queries: AnyArray, offsets: Ints, row_indices: Ints) -> Floats:
        padded, distances = pad_queries(queries), np.empty(len(row_indices))
        lists = offsets, row_indices, np.zeros(padded.shape[1])
        compute_list_distances(self._rows, self._metric, padded, *lists, distances)
        return distances


class _HaversineRangeSearch(RangeSearch):
    def __init__(self, rows: AnyArray, haversine: Haversine, threads: int | None) -> None:
        super().__init__(haversine.embed_rows(rows), Metric(EUCLIDEAN, 2.0), threads)
        self._rows, self._haversine = rows.astype(np.float64, copy=False), haversine

    def _embed_queries(self, queries: AnyArray, radii: Floats) -> tuple[AnyArray, Floats, Floats]:
        outer = self._haversine.embed_radii(queries, radii)
        inner = np.maximum(outer - 2 * Haversine.CHORD_MARGIN, 0)
        return self._haversine.embed_rows(queries), inner, outer

    def _compute_distances(self, queries: AnyArray, offsets: Ints, row_indices: Ints) -> Floats:
        left, distances = (
            queries.astype(np.float64).repeat(np.diff(offsets), 0),
            np.empty(len(row_indices)),
        )
        step = get_step_elements() // 8
        for part in (slice(i, i + step) for i in range(0, len(left), step)):
            right = self._rows.take(row_indices[part], 0)
            distances[part] = self._haversine.compute_distances(left[part], right)
        return distances


def build_range_search(
    searcher: Searcher, shape: tuple[int, ...], threads: int | None
) -> RangeSearch | None:
    """Index the rows of `searcher` again, unless its metric or its `shape` is unsuitable."""
    engine, (row_count, column_count) = searcher.engine, shape
    is_suitable = (
        kd_tree.MAX_LEAF_SIZE < row_count < kd_tree.MAX_ROWS and column_count <= _MAX_COLUMNS
    )
    # The engine counts a group of duplicates at once.
    has_duplicates = 2 * engine.groups.group_count < row_count
    if searcher.convert or has_duplicates or not is_suitable:
        return None
    if isinstance(engine, FilterRefineEngine) and isinstance(engine.embedding, Haversine):
        return _HaversineRangeSearch(searcher.get_original_rows(), engine.embedding, threads)
    if isinstance(engine, DenseEngine) and engine.metric.kind in (EUCLIDEAN, MANHATTAN, CHEBYSHEV):
        rows = as_kernel_matrix(searcher.get_original_rows(), threads)
        return _MinkowskiRangeSearch(rows, engine.metric, threads)
    return None

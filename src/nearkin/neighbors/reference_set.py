"""The reference set: the training rows, their row ids, and the searcher over them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.engine import (
    Engine,
    Queries,
    RadiusMatches,
    concatenate_matches,
    expand_groups,
)
from nearkin.engines.row_ids import RowIdMap, check_ids_known
from nearkin.errors import InputError
from nearkin.kernels.collector import NO_ROW
from nearkin.search.index import Index
from nearkin.search.searcher import IndexSearcher, Searcher, SearcherFactory, stack_rows


class QueryPartition(NamedTuple):
    """Queries that one search handles (None: the indexed rows), and where their results go."""

    queries: Queries | None
    query_count: int
    # None for the identity.
    output_indices: Ints | None

    def get_output_indices(self, query_indices: Ints) -> Ints:
        """Map indices within this partition to indices in the output."""
        return query_indices if self.output_indices is None else self.output_indices[query_indices]


def check_enough_neighbors(indices: Ints) -> None:
    """Raise `InputError` if a neighbor list is not full, which only a sparse graph can cause."""
    if (indices[:, -1] == NO_ROW).any():
        raise InputError(
            f"{indices.shape[1]} neighbors are needed for each query, but the precomputed graph "
            f"has only {(indices != NO_ROW).sum(axis=1).min()} for one of them. Lower n_neighbors, "
            "or store more neighbors in the graph."
        )


def _build_index_searcher(rows: Any, _: Ints | None, **settings: Any) -> Searcher:
    return IndexSearcher(Index(rows, **settings))


class ReferenceSet:
    """Immutable training rows. An inactive row is never a neighbor, but can be a query.

    `rows` is a matrix for `build`, or an `Index` whose rows are all active. `row_ids` is ascending.
    A row *index* is a position among the active rows. Wherever a `matrix` of queries is None, every
    row is a query, and is excluded from its own neighbors.
    """

    def __init__(
        self,
        rows: Any,
        active_mask: AnyArray | None = None,
        build: SearcherFactory | None = None,
        row_ids: Ints | None = None,
        next_row_id: int | None = None,
    ) -> None:
        row_ids = np.arange(rows.shape[0]) if row_ids is None else row_ids
        self.next_row_id = int(row_ids[-1]) + 1 if next_row_id is None else next_row_id
        self._inactive_ids, active = RowIdMap(0), None
        self._inactive_rows: Any = None
        if active_mask is not None and not active_mask.all():
            active, inactive = np.flatnonzero(active_mask), np.flatnonzero(~active_mask)
            self._inactive_ids = RowIdMap.from_ids(row_ids[inactive])
            self._inactive_rows, rows, row_ids = rows[inactive], rows[active], row_ids[active]
        self._active_ids = RowIdMap.from_ids(row_ids)
        if build is None or isinstance(rows, Index):
            settings = {name: getattr(rows, name) for name in ("metric", "p", "threads", "device")}
            self.build_searcher: SearcherFactory = partial(_build_index_searcher, **settings)
            self.searcher: Searcher = IndexSearcher(rows)
        else:
            self.build_searcher = build
            self.searcher = build(rows, active).retain_original_rows(rows)

    @property
    def engine(self) -> Engine:
        """The engine over the active rows, for the queries in this package."""
        return self.searcher.engine

    @property
    def row_count(self) -> int:
        """The number of active and inactive rows."""
        return self._active_ids.size + self._inactive_ids.size

    @property
    def active_count(self) -> int:
        """The number of rows that can be neighbors."""
        return self._active_ids.size

    @property
    def active_ids(self) -> Ints | None:
        """The id of each active row, or None if it equals the row's index."""
        ids = self._active_ids.explicit_ids
        return None if ids is None else ids.array

    @property
    def row_ids(self) -> Ints:
        """The ids of all rows, in ascending order."""
        if not self._inactive_ids.size:
            return self._active_ids.list_ids()
        return np.sort(np.append(self._active_ids.list_ids(), self._inactive_ids.list_ids()))

    def merge_by_id(self, active: Any, inactive: Any) -> Any:
        """Merge values of the active rows and of the inactive ones, in the order of `row_ids`."""
        if not self._inactive_ids.size:
            return active
        order = np.argsort(np.append(self._active_ids.list_ids(), self._inactive_ids.list_ids()))
        return stack_rows(active, inactive)[order]

    def get_active_rows(self, indices: Ints | None = None) -> Any:
        """Return the original values of the active rows at `indices`, or of all."""
        return self.searcher.get_original_rows(indices)

    def get_original_rows(self) -> Any:
        """Return the original values of all rows, in the order of `row_ids`."""
        self.searcher.check_self_query()
        return self.merge_by_id(self.get_active_rows(), self._inactive_rows)

    def estimate_query_seconds(self, k: int) -> float:
        """Estimate the time that one query takes on one core, whatever was searched before."""
        return self.engine.estimate_steady_seconds(k)

    def _create_shallow_copy(self) -> Self:
        result = object.__new__(type(self))  # Several times as fast as `copy.copy`.
        result.__dict__ = self.__dict__.copy()
        return result

    def append_rows(self, rows: Any, active_mask: AnyArray | None = None) -> Self:
        """Return a copy with `rows` appended, under the next row ids."""
        result = self._create_shallow_copy()
        result.next_row_id += rows.shape[0]
        row_ids = np.arange(self.next_row_id, result.next_row_id)
        if active_mask is not None and not active_mask.all():
            self.searcher.check(rows, "X")
            old, new = self._inactive_rows, rows[np.flatnonzero(~active_mask)]
            result._inactive_rows = new if old is None else stack_rows(old, new)
            result._inactive_ids = self._inactive_ids.append_ids(row_ids[~active_mask])
            rows, row_ids = rows[np.flatnonzero(active_mask)], row_ids[active_mask]
        if len(row_ids):
            result.searcher = self.searcher.append_rows(rows, self.build_searcher)
            result._active_ids = self._active_ids.append_ids(row_ids)
        return result

    def remove_rows(self, row_ids: Ints) -> tuple[Self, Ints, Ints]:
        """Return a copy without the rows that have the ascending `row_ids`.

        Also return their indices among the active rows, and among the inactive ones.
        """
        active, other_ids = self._active_ids.find_indices(row_ids)
        inactive, unknown_ids = self._inactive_ids.find_indices(other_ids)
        check_ids_known(unknown_ids, self.next_row_id, "row", "forgotten")
        if len(active) == self._active_ids.size:
            raise InputError(
                "That would leave no row to be a neighbor, so nothing was forgotten. "
                "Add the new rows first, or fit again."
            )
        result = self._create_shallow_copy()
        if len(active):
            result.searcher = self.searcher.remove_rows(active, self.build_searcher)
            result._active_ids = self._active_ids.remove_rows(active)
        if len(inactive):
            result._inactive_ids = self._inactive_ids.remove_rows(inactive)
            remaining = np.delete(np.arange(self._inactive_ids.size), inactive)
            result._inactive_rows = self._inactive_rows[remaining] if len(remaining) else None
        return result, active, inactive

    def count_candidates(self, partition: QueryPartition) -> int:
        """Count the rows that can be neighbors of a query of `partition`."""
        return self._active_ids.size - (partition.queries is None)

    def count_queries(self, matrix: Any) -> int:
        """Count the queries that `matrix` represents."""
        return self.row_count if matrix is None else matrix.shape[0]

    def partition_queries(self, matrix: Any) -> list[QueryPartition]:
        """Validate the queries, and split them into one partition per search."""
        if matrix is not None:
            queries = self.searcher.prepare_queries(matrix, "X")
            return [QueryPartition(queries, matrix.shape[0], None)]
        self.searcher.check_self_query()
        if not self._inactive_ids.size:
            return [QueryPartition(None, self.row_count, None)]
        inactive_queries = self.searcher.prepare_queries(self._inactive_rows, "X")
        row_ids = self.row_ids
        return [
            QueryPartition(queries, ids.size, row_ids.searchsorted(ids.list_ids()))
            for queries, ids in ((None, self._active_ids), (inactive_queries, self._inactive_ids))
        ]

    def find_nearest(self, matrix: Any, k: int, threads: int | None) -> tuple[Floats, Ints]:
        """Return the distances and row indices of each query's k nearest rows."""
        results = [
            self.engine.find_nearest(partition.queries, k, threads)
            for partition in self.partition_queries(matrix)
        ]
        distances, indices = (
            results[0] if len(results) == 1 else map(self.merge_by_id, *results, strict=True)
        )
        if self.searcher.is_precomputed:
            check_enough_neighbors(indices)
        return distances, indices

    def find_in_radius(
        self, matrix: Any, radii: Floats, threads: int | None
    ) -> tuple[AnyArray, AnyArray]:
        """Return the distances and row indices within each query's radius. `matrix` is not None."""
        queries = self.searcher.prepare_queries(matrix, "X")
        return self.engine.find_in_radius(queries, radii, threads)

    def query_nearest(self, matrix: Any, k: int, threads: int | None) -> tuple[Floats, Ints]:
        """Return the distances and row ids of each query's k nearest rows."""
        distances, indices = self.find_nearest(matrix, k, threads)
        return distances, self._active_ids.indices_to_ids(indices)

    def query_radius(
        self, matrix: Any, radii: Floats, threads: int | None, by_distance: bool
    ) -> tuple[Ints, Floats, Ints]:
        """Return the rows within each query's radius in CSR form: offsets, distances and ids."""
        chunks: list[RadiusMatches] = []

        def store_matches(partition: QueryPartition, matches: RadiusMatches) -> None:
            exclude_self = partition.queries is None
            for chunk in expand_groups(matches, self.engine.groups, exclude_self, by_distance):
                chunks.append(chunk._replace(queries=partition.get_output_indices(chunk.queries)))

        self.visit_radius_matches(matrix, radii, threads, store_matches)
        offsets, distances, indices = concatenate_matches(chunks, len(radii))
        return offsets, distances, self._active_ids.indices_to_ids(indices)

    def visit_radius_matches(
        self,
        matrix: Any,
        radii: Floats,
        threads: int | None,
        callback: Callable[[QueryPartition, RadiusMatches], None],
    ) -> None:
        """Call `Engine.visit_matches` for each partition. A query's groups are in any order."""
        for partition in self.partition_queries(matrix):
            queries, query_count, output_indices = partition
            upper = radii if output_indices is None else radii[output_indices]
            interval = np.broadcast_to(-np.inf, query_count), upper
            self.engine.visit_matches(
                queries, range(query_count), interval, threads, partial(callback, partition), False
            )

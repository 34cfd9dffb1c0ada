"""Leave-one-out and leave-group-out neighbor queries. A row's duplicates are left out too."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.cleaning.duplicate_records import are_repeats_independent, find_first_equal_rows
from nearkin.neighbors.distance_weights import compute_weights
from nearkin.neighbors.query import NeighborQuery
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.ties import NeighborBatch
from nearkin.search.index import Index

# k is the square root of the record count, up to this. The model's k is not used: 1 cannot detect
# a label error, and a large k smooths over class boundaries.
_MAX_NEIGHBOR_COUNT = 20
# Groups are divided into this many batches. Each is queried against the rows of the others.
_BATCH_COUNT = 10


def _compute_triangular_weights(distances: Floats) -> Floats:
    # A user-defined metric can be negative.
    return compute_weights(distances - np.minimum(distances[:, :1], 0), "triangular")


class MetricSpace(NamedTuple):
    """Rows under a metric."""

    # A dense or CSR matrix, whose rows are valid queries.
    matrix: Any
    # Indexes the rows at the given ascending indices, or all rows for None.
    build_reference_set: Callable[[Ints | None], ReferenceSet]
    threads: int | None
    max_neighbor_count: int = _MAX_NEIGHBOR_COUNT

    @classmethod
    def from_embeddings(
        cls, embeddings: AnyArray, metric: tuple[str, float], threads: int | None
    ) -> Self:
        """Use `embeddings` with one of the metrics of `Index`."""

        def build_reference_set(indices: Ints | None) -> ReferenceSet:
            rows = embeddings if indices is None else embeddings[indices]
            return ReferenceSet(Index(rows, *metric, threads=threads))

        return cls(embeddings, build_reference_set, threads)

    @classmethod
    def from_reference_set(cls, source: ReferenceSet, threads: int | None) -> Self:
        """Use the active rows of `source`, in their original form, with its metric."""
        searcher, max_k = source.searcher, _MAX_NEIGHBOR_COUNT
        searcher.check_self_query()
        matrix = searcher.get_original_rows()
        columns = np.arange(matrix.shape[0]) if source.active_ids is None else source.active_ids
        if searcher.is_precomputed and issparse(matrix):
            # A neighbor graph has few entries per row, and one of them is the row itself.
            max_k = min(max_k, int(np.diff(matrix[:, columns].indptr).min()) - 1)

        def build_reference_set(indices: Ints | None) -> ReferenceSet:
            if indices is None:
                return ReferenceSet(matrix, None, lambda *_: searcher)
            selected_columns = columns[indices] if searcher.is_precomputed else None
            return ReferenceSet(
                matrix[indices], None, lambda rows, _: source.build_searcher(rows, selected_columns)
            )

        return cls(matrix, build_reference_set, threads, max_k)


class LeaveOutBatch(NamedTuple):
    """One search. Result `query_indices[i]` of `query` is for requested row `output_indices[i]`."""

    output_indices: Ints
    query_indices: Ints
    # The row index and the weight of each row that `query` searches.
    reference_indices: Ints
    weights: Floats
    query: NeighborQuery


@dataclass(frozen=True)
class LeaveOutNeighbors:
    """Rows with equal `first_occurrences` are one record, which votes once and not on itself."""

    space: MetricSpace
    first_occurrences: Ints
    weights: Floats
    groups: Ints | None

    @classmethod
    def from_space(
        cls, space: MetricSpace, targets: AnyArray, weights: Floats, groups: Ints | None
    ) -> Self:
        """Merge rows with equal features and targets, unless they are independent observations."""
        indices = find_first_equal_rows(space.matrix)
        if are_repeats_independent(indices, targets):
            indices = np.arange(len(indices))
        else:
            indices = find_first_equal_rows(indices[:, None], targets[:, None])
        weights = np.maximum(weights / weights.max(), np.finfo(float).tiny)
        return cls(space, indices, weights, groups)

    def run_queries(self, row_indices: Ints, on_batch: Callable[[LeaveOutBatch], None]) -> Floats:
        """Call `on_batch` for each batch. It must execute `batch.query`.

        Return the mean neighbor distance for each of `row_indices`, or 0 for a row that has no
        eligible neighbor and so is in no batch.
        """
        mean_distances = np.zeros(len(row_indices))
        for batch in self._iterate_batches(row_indices):
            batch_means = np.empty(len(batch.query))

            def record_means(neighbors: NeighborBatch, out: Floats = batch_means) -> None:
                out[neighbors.query_indices] = neighbors.distances.mean(axis=1)

            on_batch(batch._replace(query=replace(batch.query, on_batch=record_means)))
            mean_distances[batch.output_indices] = batch_means[batch.query_indices]
        return mean_distances

    def _iterate_batches(self, row_indices: Ints) -> Iterator[LeaveOutBatch]:
        records, row_count = self.first_occurrences, len(self.first_occurrences)
        record_count = np.count_nonzero(records == np.arange(row_count))
        batch_ids = np.zeros(row_count, np.int64)
        if self.groups is not None:
            batch_ids = np.unique(self.groups, return_inverse=True)[1] % _BATCH_COUNT
        elif _BATCH_COUNT * len(row_indices) <= record_count:
            batch_ids[row_indices] = 1  # Leaving a few rows out together avoids a full self-query.
        else:
            yield from self._build_batch(np.arange(row_count), row_indices, None)
            return
        for batch_id in np.unique(batch_ids[row_indices]):
            outputs = np.flatnonzero(batch_ids[row_indices] == batch_id)
            is_excluded = (batch_ids == batch_id) | np.isin(records, records[row_indices[outputs]])
            yield from self._build_batch(np.flatnonzero(~is_excluded), row_indices, outputs)

    def _build_batch(
        self, eligible_indices: Ints, row_indices: Ints, output_indices: Ints | None
    ) -> Iterator[LeaveOutBatch]:
        """Yield at most one batch. Without `output_indices`, it is a self-query of all records."""
        space, records = self.space, self.first_occurrences[eligible_indices]
        _, first_indices, inverse, counts = np.unique(records, True, True, True)
        max_k = min(space.max_neighbor_count, len(counts) - (output_indices is None))
        if (k := min(max_k, math.isqrt(len(counts)))) < 1:
            return
        order = np.argsort(first_indices)
        reference_indices = eligible_indices[first_indices[order]]
        weights = (np.bincount(inverse, self.weights[eligible_indices]) / counts)[order]
        is_complete = len(reference_indices) == len(self.first_occurrences)
        reference_set = space.build_reference_set(None if is_complete else reference_indices)
        if output_indices is None:  # Then `order` is the identity.
            output_indices, queries = np.arange(len(row_indices)), None
            query_indices = inverse[row_indices]
        else:
            queries = space.matrix[row_indices[output_indices]]
            query_indices = np.arange(len(output_indices))
        query = NeighborQuery(reference_set, queries, k, _compute_triangular_weights, space.threads)
        yield LeaveOutBatch(output_indices, query_indices, reference_indices, weights, query)

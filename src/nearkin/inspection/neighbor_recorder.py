"""Records each query's neighbors and their weights while a prediction runs."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.neighbors.distance_weights import compute_weights
from nearkin.neighbors.query import NeighborQuery, compute_tie_interval
from nearkin.neighbors.ties import NeighborBatch
from nearkin.neighbors.voting import MajorityVote, WeightedMean

# A stored neighbor takes 24 bytes. Those beyond the limit are searched for again on access.
_MAX_STORED_NEIGHBORS = 1 << 22
# Such a search fetches a page: the neighbors of the requested query and of the following ones.
_MAX_PAGE_NEIGHBORS = 1 << 17


class WeightedNeighbors(NamedTuple):
    """The neighbors of one query, sorted by (distance, index). The weights sum to 1."""

    # Row indices in the engine.
    indices: Ints
    distances: Floats
    weights: Floats
    # How many neighbors at the end are tied and share the last of the k ranks. May be 0.
    tie_count: int


class NeighborRecorder:
    """Records a query. The caller must pass `recording_query` to `aggregator`.

    Thousands of rows may be tied for each query, so tied rows are fetched only on access.
    """

    def __init__(
        self, query: NeighborQuery, aggregator: MajorityVote | WeightedMean, output: int = 0
    ) -> None:
        self._query, self._aggregator, self._output = query, aggregator, output
        self.min_distances, self._max_distances = np.empty((2, len(query)))
        self._untied_counts, self._tie_counts = np.empty((2, len(query)), np.int64)
        self._stored_count = min(len(query), _MAX_STORED_NEIGHBORS // query.k + 1)
        self._distances, self._rank_weights = np.empty((2, self._stored_count, query.k))
        self._indices = np.empty((self._stored_count, query.k), np.int64)
        self._page: dict[int, tuple[Floats, Ints]] = {}

    @property
    def recording_query(self) -> NeighborQuery:
        return replace(self._query, on_batch=self._record_batch)

    def _record_batch(self, batch: NeighborBatch) -> None:
        queries, is_stored = batch.query_indices, batch.query_indices < self._stored_count
        self.min_distances[queries], self._max_distances[queries] = batch.distances[:, [0, -1]].T
        self._untied_counts[queries] = batch.untied_counts
        self._tie_counts[queries] = batch.tie_counts
        self._distances[queries[is_stored]] = batch.distances[is_stored]
        self._indices[queries[is_stored]] = batch.indices[is_stored]
        self._rank_weights[queries[is_stored]] = batch.weights[is_stored]

    def get_neighbors(self, query_index: int) -> WeightedNeighbors:
        k, is_stored = self._query.k, query_index < self._stored_count
        untied_count, tie_count = self._untied_counts[query_index], self._tie_counts[query_index]
        if is_stored and not tie_count:
            distances, indices = self._distances[query_index], self._indices[query_index]
        else:
            count = untied_count + tie_count if tie_count else k
            distances, indices = (array[:count] for array in self._fetch_neighbors(query_index))
        if is_stored:
            weights = self._rank_weights[query_index]
        else:
            weights = compute_weights(distances[None, :k], self._query.weighting)[0]
        if tie_count:
            tied_weights = np.full(tie_count, weights[untied_count:].sum() / tie_count)
            weights = np.append(weights[:untied_count], tied_weights)
        # Each factor is scaled to at most 1, so that no product overflows.
        weights = weights / np.abs(weights).max()
        for factors in self._get_weight_factors(indices):
            weights = weights * (factors / factors.max())
        return WeightedNeighbors(indices, distances.copy(), weights / weights.sum(), int(tie_count))

    def _get_weight_factors(self, indices: Ints) -> list[Floats]:
        aggregator, output = self._aggregator, self._output
        factors = [aggregator.sample_weights[indices]]
        if isinstance(aggregator, MajorityVote):
            class_indices = aggregator.weighted_targets[output].values[indices]
            factors.append(aggregator.class_weights[output][class_indices])
        return factors

    @cached_property
    def _unstored_queries(self) -> Ints:
        query_indices = np.arange(len(self._tie_counts))
        return np.flatnonzero((self._tie_counts > 0) | (query_indices >= self._stored_count))

    def _fetch_neighbors(self, query_index: int) -> tuple[Floats, Ints]:
        if query_index not in (page := self._page):
            query, start = self._query, int(np.searchsorted(self._unstored_queries, query_index))
            # Sequential access grows the page. Random access costs the search for one query.
            page_size = 4 * len(page) if int(self._unstored_queries[start - 1]) in page else 1
            indices = self._unstored_queries[start : start + page_size]
            neighbor_totals = np.cumsum(self._tie_counts[indices] + query.k)
            indices = indices[: 1 + np.searchsorted(neighbor_totals, _MAX_PAGE_NEIGHBORS)]
            radii = compute_tie_interval(self._max_distances[indices])[1]
            lists = query.reference_set.find_in_radius(query.matrix[indices], radii, query.threads)
            self._page = page = dict(zip(indices.tolist(), zip(*lists, strict=True), strict=True))
        return page[query_index]

"""The local outlier factor (LOF): the density around a row's neighbors, relative to its own.

It follows Breunig, Kriegel, Ng and Sander (2000), with two changes. Rows tied at the k-th distance
share the remaining ranks, as in `query`. And more than k identical rows are not infinitely dense.

Ties are not summed by `voting`, because a reachability distance depends on the query as well as on
the row, and because one search serves two passes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.engines.engine import Engine, RadiusMatches, RowSubset
from nearkin.neighbors.query import compute_tie_interval
from nearkin.neighbors.reference_set import ReferenceSet, check_enough_neighbors

# Takes the distances and the indices of neighbors, and returns a value for each.
_NeighborFunction = Callable[[Floats, Ints], Floats]

# The k-distance of every row if all are identical, so that any other row is an outlier.
_FALLBACK_K_DISTANCE = 1e-10
# Up to this many tied groups per rank are cached, to avoid a second search for them.
_MAX_CACHED_TIES_PER_RANK = 2


class LocalDensity(NamedTuple):
    """The statistics of the training rows that scoring a query needs."""

    k: int
    # The distance from each row to its k-th neighbor. It is positive.
    k_distances: Floats
    # Each row's mean reachability distance, the inverse of its local density.
    mean_reachabilities: Floats


def fit_local_density(
    reference_set: ReferenceSet, k: int, threads: int | None
) -> tuple[LocalDensity, Floats]:
    """Return the densities, and the leave-one-out outlier factor of each training row."""
    neighborhoods = _Neighborhoods(reference_set, None, k, threads)
    k_distances = neighborhoods.distances[:, -1].copy()
    if len(duplicates := np.flatnonzero(k_distances == 0)):
        first_rows = np.minimum(duplicates, neighborhoods.indices[duplicates, 0])
        first_rows, inverse = np.unique(first_rows, return_inverse=True)
        estimates = _estimate_duplicate_k_distances(reference_set.engine, first_rows, k, threads)
        k_distances[duplicates] = estimates[inverse]
        positive = k_distances[k_distances > 0]
        k_distances[k_distances == 0] = positive.min() if len(positive) else _FALLBACK_K_DISTANCE
    density = LocalDensity(k, k_distances, neighborhoods.compute_reachabilities(k_distances))
    return density, neighborhoods.compute_factors(density, density.mean_reachabilities)


def compute_outlier_factors(
    reference_set: ReferenceSet, density: LocalDensity, matrix: Any, threads: int | None
) -> Floats:
    """Return the factor of each query: about 1 for an inlier, and higher for an outlier."""
    neighborhoods = _Neighborhoods(reference_set, matrix, density.k, threads)
    reachabilities = neighborhoods.compute_reachabilities(density.k_distances)
    return neighborhoods.compute_factors(density, reachabilities)


def _estimate_duplicate_k_distances(
    engine: Engine, indices: Ints, k: int, threads: int | None
) -> Floats:
    """Return a k-distance for rows with at least k duplicates, or 0 if no other row is found.

    The m identical rows are treated as uniform over a disc that extends to the nearest other row.
    So they are denser than their surroundings, but only by a factor of sqrt(m / k).
    """
    k_distances, pending, length = np.zeros(len(indices)), np.arange(len(indices)), k + 1
    while len(pending) and length < len(engine.groups.members):
        length = min(2 * length, len(engine.groups.members))
        queries = RowSubset(engine.get_rows(), indices[pending])
        distances, _ = engine.find_nearest(queries, length, threads)
        counts = (distances <= 0).sum(axis=1)
        resolved = np.flatnonzero(counts < length)
        counts = counts[resolved]
        estimates = distances[resolved, counts] * np.sqrt(k / np.maximum(counts, k))
        k_distances[pending[resolved]] = np.where(np.isfinite(estimates), estimates, 0)
        pending = np.delete(pending, resolved)
    return k_distances


class _Neighborhoods:
    """The k nearest rows of each query, in a reference set whose rows are all active."""

    def __init__(
        self, reference_set: ReferenceSet, matrix: Any, k: int, threads: int | None
    ) -> None:
        (partition,) = reference_set.partition_queries(matrix)
        self._engine, self._queries = reference_set.engine, partition.queries
        self._threads = threads
        length = min(k + 1, reference_set.count_candidates(partition))
        distances, indices = self._engine.find_nearest(self._queries, length, threads)
        self.distances, self.indices = distances[:, :k], indices[:, :k]
        check_enough_neighbors(self.indices)
        self._tie_interval = _, upper = compute_tie_interval(distances[:, k - 1])
        self._tied_queries = np.flatnonzero((distances[:, -1] <= upper) & (length > k))
        self._tie_matches: list[RadiusMatches] | None = None

    def compute_reachabilities(self, k_distances: Floats) -> Floats:
        """Return each query's mean reachability distance."""
        return self._compute_mean(lambda distances, rows: np.maximum(distances, k_distances[rows]))

    def compute_factors(self, density: LocalDensity, reachabilities: Floats) -> Floats:
        """Return the mean density of each query's neighbors, times its `reachabilities`."""
        with np.errstate(all="ignore"):
            densities = 1 / density.mean_reachabilities
            factors = reachabilities * self._compute_mean(lambda _, rows: densities[rows])
        # NaN means that all distances are infinite, as under nan_euclidean, which is no evidence.
        return np.nan_to_num(factors, nan=1)

    def _compute_mean(self, function: _NeighborFunction) -> Floats:
        values, tied = function(self.distances, self.indices), self._tied_queries
        if len(tied):
            is_nearer = self.distances[tied] < self._tie_interval[0][tied, None]
            tie_means = self._compute_tie_means(function)[tied, None]
            values[tied] = np.where(is_nearer, values[tied], tie_means)
        return values.mean(axis=1)

    def _compute_tie_means(self, function: _NeighborFunction) -> Floats:
        groups, means = self._engine.groups, np.empty(len(self.indices))
        # Identical rows have the same value, so the first of each group represents it.
        first_rows = groups.members[groups.starts[:-1]] if len(groups.starts) else groups.members

        def average_matches(matches: RadiusMatches) -> None:
            positions = np.arange(len(matches.queries)).repeat(np.diff(matches.offsets))
            sizes = groups.get_sizes(matches.groups)
            if self._queries is None:
                sizes -= matches.groups == self._engine.get_row_groups()[matches.queries][positions]
            values = function(matches.distances, first_rows[matches.groups])
            sums = np.bincount(positions, np.where(sizes, values, 0) * sizes)
            means[matches.queries] = sums / np.bincount(positions, sizes)

        self._visit_ties(average_matches)
        return means

    def _visit_ties(self, callback: Callable[[RadiusMatches], None]) -> None:
        if self._tie_matches is not None:
            for matches in self._tie_matches:
                callback(matches)
            return
        cache: list[RadiusMatches | None] = []
        max_per_query = _MAX_CACHED_TIES_PER_RANK * self.indices.shape[1]

        def visit_and_cache(matches: RadiusMatches) -> None:
            callback(matches)
            is_small = len(matches.groups) <= max_per_query * len(matches.queries)
            cache.append(matches if is_small else None)

        self._engine.visit_matches(
            self._queries, self._tied_queries, self._tie_interval, self._threads, visit_and_cache
        )
        if all(matches is not None for matches in cache):
            self._tie_matches = [matches for matches in cache if matches is not None]

"""Finds near-duplicates: repeated measurements of one entity, which would validate each other.

They are the single-linkage clusters of the standardized continuous columns, at a radius where the
clusters are small and a row's target is much closer to its nearest neighbor's than to that of the
nearest row of another cluster. In ordinary data, clusters merge into one before that happens.

The test runs on a sample's neighbor lists. Only a table that passes it is clustered in full.
"""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.engine import remove_self
from nearkin.neighbors.distance_weights import PowerDecay, Weighting, list_candidate_weightings
from nearkin.preprocessing.feature_table import Targets, sample_row_indices
from nearkin.preprocessing.transforms import compute_std
from nearkin.search.index import Index
from nearkin.tuning.weak_signal import compute_ranks

# A column with fewer distinct values separates kinds of rows, not individuals.
_MIN_DISTINCT_VALUES = 16
# With fewer continuous columns, tight clusters arise by chance.
_MIN_COLUMN_COUNT = 3
# More columns are reduced to this many by a Gaussian random projection.
_MAX_DIMENSION_COUNT = 48
_COLUMN_SAMPLE_SIZE, _QUERY_COUNT, _BLOCK_ELEMENTS = 1000, 256, 1 << 21
# A cluster holds at most this many rows. Neighbor lists are twice as long.
_MAX_CLUSTER_SIZE = 64
# Fewer clusters, in total or of one class, are the modes of a distribution.
_MIN_CLUSTER_COUNT, _MIN_CLUSTERS_PER_CLASS = 20, 4
# The fraction of the rows that may be in larger clusters, which are not held out together.
_MAX_OVERSIZED_FRACTION = 0.1
# Holding out the clusters must raise the 1-NN loss by this fraction of the loss between random
# rows, and by this many standard errors. Smooth targets without noise reach about 0.2.
_MIN_LOSS_INCREASE, _MIN_Z_SCORE = 0.3, 5.0
# Candidate radii, as fractions of the median distance at the end of a neighbor list.
_RADIUS_FRACTIONS = 0.85 ** np.arange(30, 0, -1)
# Of the radii with this fraction of the largest increase, the one with the most stable clusters is
# used. The largest increase itself often comes from joining several entities.
_MIN_RELATIVE_INCREASE = 0.6
# The edges per row in the full graph. They connect clusters of any size up to the limit.
_GRAPH_NEIGHBOR_COUNT = 12
# With this exponent, a row at a fifth of the usual distance weighs as much as 180 others.
_MIN_DECAY_EXPONENT = 4


class _NeighborSample(NamedTuple):
    """Sampled rows, and matrices with a column for each of their nearest other rows."""

    row_indices: Ints
    neighbor_indices: Ints
    distances: Floats
    losses: Floats  # Of predicting the neighbor's target. The mean for random rows is 1.


def group_near_duplicates(
    numbers: AnyArray, targets: Targets, threads: int | None = None
) -> Ints | None:
    """Return each row's group index, or None unless near-duplicates would bias validation.

    `numbers` holds the numeric columns, without missing values.
    """
    rng = np.random.default_rng(0)  # The tuner's random sequence stays unchanged.
    if len(numbers) < 2 * _MIN_CLUSTER_COUNT or (points := _embed_rows(numbers, rng)) is None:
        return None
    index = Index(points, threads=threads)
    sample = _sample_neighbors(index, points, targets, rng)
    if (radius := _select_radius(sample, points)) is None:
        return None
    groups = _find_clusters(index, radius)
    is_member = groups[sample.neighbor_indices] == groups[sample.row_indices, None]
    has_bias = (
        _measure_loss_increase(sample, is_member) >= _MIN_RELATIVE_INCREASE * _MIN_LOSS_INCREASE
    )
    return groups if has_bias and _are_clusters_entities(groups, targets) else None


def list_interpolating_weightings(distances: Floats) -> list[Weighting]:
    """List the candidate weightings under which a query's near-duplicates outweigh other rows.

    Grouped validation only has new entities, but a query may also be of one that the model holds.
    """
    return [
        weighting
        for weighting in list_candidate_weightings(distances)
        if isinstance(weighting, PowerDecay) and weighting.exponent >= _MIN_DECAY_EXPONENT
    ]


def _embed_rows(numbers: AnyArray, rng: np.random.Generator) -> AnyArray | None:
    """Return the standardized continuous columns, or None if there are too few."""
    sample = np.sort(numbers[sample_row_indices(len(numbers), _COLUMN_SAMPLE_SIZE, rng)], axis=0)
    columns = np.flatnonzero(1 + (sample[1:] > sample[:-1]).sum(axis=0) >= _MIN_DISTINCT_VALUES)
    if len(columns) < _MIN_COLUMN_COUNT:
        return None
    scales = np.array([compute_std(sample[:, column]) for column in columns])
    centers, projection = sample[len(sample) // 2, columns] / scales, None
    if len(columns) > _MAX_DIMENSION_COUNT:
        projection = rng.standard_normal((len(columns), _MAX_DIMENSION_COUNT), np.float32)
    points = np.empty((len(numbers), min(len(columns), _MAX_DIMENSION_COUNT)), np.float32)
    block_size = max(1, _BLOCK_ELEMENTS // len(columns))
    for start in range(0, len(numbers), block_size):
        with np.errstate(over="ignore"):
            block = numbers[start : start + block_size, columns] / scales - centers
        block = block.clip(-1e6, 1e6).astype(np.float32)
        points[start : start + block_size] = block if projection is None else block @ projection
    return points


def _sample_neighbors(
    index: Index, points: AnyArray, targets: Targets, rng: np.random.Generator
) -> _NeighborSample:
    rows = sample_row_indices(len(points), _QUERY_COUNT, rng)
    length = min(2 * _MAX_CLUSTER_SIZE, len(points) // 4)
    distances, neighbors = remove_self(*index.query(points[rows], length + 1), rows)
    values = targets.values
    if targets.class_count:
        fractions = np.bincount(values) / len(values)
        losses = (values[neighbors] != values[rows, None]) / (1 - fractions @ fractions or 1)
    else:
        ranks = compute_ranks(values)
        losses = (ranks[neighbors] - ranks[rows, None]) ** 2 / (2 * ranks.var() or 1)
    return _NeighborSample(rows, neighbors, distances, losses)


def _measure_loss_increase(sample: _NeighborSample, is_member: AnyArray) -> float:
    """Return the mean increase in 1-NN loss without the members, or 0 if it is not significant."""
    losses = sample.losses
    increases = losses[np.arange(len(losses)), is_member.argmin(axis=1)] - losses[:, 0]
    standard_error = increases.std() / np.sqrt(len(increases))
    return float(increases.mean()) if increases.mean() > _MIN_Z_SCORE * standard_error else 0.0


def _select_radius(sample: _NeighborSample, points: AnyArray) -> float | None:
    """Return the linkage radius, or None if no radius gives small clusters with a large bias."""
    max_size = sample.losses.shape[1] // 2
    # Most tables fail even with the rows beyond the largest possible cluster.
    if sample.losses[:, max_size:].mean() - sample.losses[:, 0].mean() < _MIN_LOSS_INCREASE:
        return None
    linkage_distances = _compute_linkage_distances(sample, points)
    radii = np.median(sample.distances[:, -1]) * _RADIUS_FRACTIONS
    increases, log_sizes = np.zeros((2, len(radii)))
    for position, radius in enumerate(radii):
        is_member = linkage_distances <= radius
        sizes = 1 + is_member.sum(axis=1)
        is_oversized, log_sizes[position] = sizes > max_size, np.log(sizes).mean()
        if is_oversized.mean() <= _MAX_OVERSIZED_FRACTION:
            increases[position] = _measure_loss_increase(sample, is_member & ~is_oversized[:, None])
    if increases.max() < _MIN_LOSS_INCREASE:
        return None
    is_candidate = increases >= _MIN_RELATIVE_INCREASE * increases.max()
    return float(radii[is_candidate][np.gradient(log_sizes)[is_candidate].argmin()])


def _compute_linkage_distances(sample: _NeighborSample, points: AnyArray) -> Floats:
    """Return the radius at which single linkage within a list joins each neighbor to its row.

    That is the minimax path distance. Prim's algorithm finds it, for all lists at once.
    """
    offsets = points[sample.neighbor_indices] - points[sample.row_indices, None]
    squares = np.einsum("ijk,ijk->ij", offsets, offsets)
    products = offsets @ offsets.transpose(0, 2, 1)
    rows, results, is_visited = (
        np.arange(len(squares)),
        squares.copy(),
        np.zeros_like(squares, bool),
    )
    for _ in range(squares.shape[1]):
        nearest = np.where(is_visited, np.inf, results).argmin(axis=1)
        is_visited[rows, nearest] = True
        edges = squares + squares[rows, nearest, None] - 2 * products[rows, nearest]
        np.minimum(results, np.maximum(edges, results[rows, nearest, None]), out=results)
    return np.sqrt(results, dtype=np.float64)


def _find_clusters(index: Index, radius: float) -> Ints:
    """Return the consecutive cluster indices. Each row of an oversized cluster is on its own."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distances, neighbors = index.query(None, _GRAPH_NEIGHBOR_COUNT)
    row_count, (rows, ranks) = len(distances), np.nonzero(distances <= radius)
    graph = coo_array((np.ones(len(rows), bool), (rows, neighbors[rows, ranks])), (row_count,) * 2)
    labels = connected_components(graph, directed=False)[1]
    is_oversized = np.bincount(labels)[labels] > 2 * _MAX_CLUSTER_SIZE
    labels = np.where(is_oversized, row_count + np.arange(row_count), labels)
    return np.unique_inverse(labels).inverse_indices


def _are_clusters_entities(groups: Ints, targets: Targets) -> bool:
    """Return False for few clusters, or if each class is a cluster, as in identification."""
    sizes = np.bincount(groups)
    if np.count_nonzero(sizes > 1) < _MIN_CLUSTER_COUNT:
        return False
    if not targets.class_count:
        return True
    class_sizes = np.bincount(targets.values)[targets.values]
    return bool(np.median(class_sizes / sizes[groups]) >= _MIN_CLUSTERS_PER_CLASS)

"""Worker tasks that encode a shard's targets, and that aggregate votes across shards.

The merged neighbor lists return to the shards. Each sends the targets of its listed rows and, where
a tie extends beyond a list, the exact partial sum of its tied rows. The single-machine aggregators
then compute the predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.distributed.worker_search import THREADS_PER_TASK, Shard, ShardNeighbors
from nearkin.engines.engine import RadiusMatches
from nearkin.errors import InputError
from nearkin.estimators.class_weights import compute_class_mask
from nearkin.estimators.input_validation import to_target_matrix
from nearkin.estimators.label_encoding import encode_labels
from nearkin.kernels.vote_accumulation import TIE_COUNT, NeighborLists, PartialSums, Ties
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.query import build_neighbor_lists
from nearkin.neighbors.sample_weights import validate_sample_weights
from nearkin.neighbors.ties import EMPTY_INDICES, NO_PARTIAL_SUMS, NeighborBatch, matches_to_ties
from nearkin.neighbors.voting import MajorityVote, WeightedMean, WeightedTargets

# Sums of larger targets can overflow. One machine then rescales and votes again; shards cannot.
_MAX_ABS_TARGET = 1e280


class ShardTargets(NamedTuple):
    """`values` has an array of class indices per output, or one matrix of numeric targets."""

    values: list[AnyArray]
    weights: Floats


class VoteConfig(NamedTuple):
    """The parameters that the `WeightedTargets` of all shards have in common."""

    column_counts: list[int]
    weight_scale: float

    def create_targets(self, targets: ShardTargets) -> list[WeightedTargets]:
        return [
            WeightedTargets.from_arrays(values, targets.weights, column_count, self.weight_scale)
            for values, column_count in zip(targets.values, self.column_counts, strict=True)
        ]


class VotingShard(Shard):
    """A shard with targets. Rows of weight 0 are not indexed."""

    def __init__(
        self,
        rows: AnyArray,
        first_id: int,
        targets: ShardTargets,
        config: VoteConfig,
        index_params: dict[str, Any],
    ) -> None:
        mask = targets.weights > 0
        super().__init__(rows, first_id, index_params, mask)
        active = ShardTargets([values[mask] for values in targets.values], targets.weights[mask])
        self.outputs = config.create_targets(active)
        self._byte_count += sum(out.values.nbytes + out.weights.nbytes for out in self.outputs)


def validate_shard_weights(sample_weight: Any, row_range: range) -> Floats:
    try:
        return validate_sample_weights(sample_weight, len(row_range))
    except InputError as error:
        prefix = f"In the partition that starts at row {row_range.start}"
        raise InputError(f"{prefix}: {error}") from None


def summarize_weights(targets: ShardTargets) -> tuple[int, float]:
    """Return the number of positive weights, and the largest weight."""
    return int(np.count_nonzero(targets.weights)), float(targets.weights.max())


def find_classes(y: AnyArray) -> list[AnyArray]:
    return encode_labels(y)[0]


def encode_class_targets(
    labels: list[AnyArray], specs: list[Any], class_weights: list[Floats], y: Any, weights: Floats
) -> ShardTargets:
    """Encode `y` as indices into `labels`. A row whose class has weight 0 gets weight 0."""
    pairs = zip(labels, y.reshape(len(y), -1).T, strict=True)
    codes: list[AnyArray] = [np.searchsorted(classes, column) for classes, column in pairs]
    mask = compute_class_mask(specs, class_weights, np.column_stack(codes))
    return ShardTargets(codes, weights * mask)


def encode_numeric_targets(y: AnyArray, weights: Floats) -> ShardTargets:
    values = to_target_matrix(y)
    if np.abs(values).max() > _MAX_ABS_TARGET:
        raise InputError(f"y has a value beyond {_MAX_ABS_TARGET}. Convert it to larger units.")
    return ShardTargets([values], weights)


def add_class_totals(shard: VotingShard, output: int, totals: Floats) -> Floats:
    """Add the shard's weights to `totals` row by row, so that rounding is as on one machine."""
    targets, totals = shard.outputs[output], totals.copy()
    np.add.at(totals, targets.values, targets.weights * targets.arrays.weight_scale)
    return totals


class MergedNeighbors(NamedTuple):
    """A block's merged lists, and the distance interval of each query's tie at the k-th rank."""

    lists: NeighborLists
    tie_intervals: Floats


class _TieSums(NamedTuple):
    query_indices: Ints
    tie_counts: Ints
    # One per output, with a sum for each of `query_indices`.
    partial_sums: list[PartialSums]


class ShardVotes(NamedTuple):
    """One shard's contribution to a block. `list_positions` index the flattened merged lists."""

    list_positions: Ints
    targets: ShardTargets
    tie_sums: list[_TieSums]


def weight_neighbors(
    neighbors: ShardNeighbors, k: int, weighting: Weighting, is_complete: bool
) -> MergedNeighbors:
    return MergedNeighbors(*build_neighbor_lists(*neighbors, k, weighting, is_complete)[:2])


def collect_shard_votes(
    shard: VotingShard, queries: AnyArray, neighbors: MergedNeighbors
) -> ShardVotes:
    ids, outputs, tie_sums = neighbors.lists.ids.ravel(), shard.outputs, []
    truncated = np.flatnonzero(neighbors.lists.tie_ranges[:, TIE_COUNT] < 0)
    if shard.index is not None and len(truncated):
        engine = shard.index.engine

        def sum_matches(matches: RadiusMatches) -> None:
            ties, duplicate_groups, counts = matches_to_ties(engine, matches, False)
            sums = [output.sum_ties(ties, duplicate_groups) for output in outputs]
            tie_sums.append(_TieSums(matches.queries, counts, sums))

        low, high = neighbors.tie_intervals.T
        engine.visit_matches(queries, truncated, (low, high), THREADS_PER_TASK, sum_matches)
    positions = np.flatnonzero((ids >= shard.row_range.start) & (ids < shard.row_range.stop))
    indices = shard.ids_to_indices(ids[positions])
    values = [output.values[indices] for output in outputs]
    return ShardVotes(positions, ShardTargets(values, outputs[0].weights[indices]), tie_sums)


@dataclass(frozen=True)
class PrecomputedQuery:
    """Has the interface of a `NeighborQuery`, for a search that is complete."""

    batch: NeighborBatch

    def __len__(self) -> int:
        return len(self.batch.query_indices)

    def run(self, on_batch: Callable[[NeighborBatch], None]) -> None:
        on_batch(self.batch)


# Per output: the targets of a block's listed rows, and a `PrecomputedQuery` into them.
type MergedVotes = list[tuple[WeightedTargets, Any]]


def aggregate_votes(
    predict: Callable[[MergedVotes], list[AnyArray]],
    config: VoteConfig,
    neighbors: MergedNeighbors,
    *votes: ShardVotes,
) -> list[AnyArray]:
    """Merge the `votes` of all shards, and return the arrays that `predict` computes from them."""
    lists, queries = neighbors.lists, np.arange(len(neighbors.tie_intervals))
    ids = np.concatenate([vote.list_positions for vote in votes]).argsort().reshape(lists.ids.shape)
    values = list(map(np.concatenate, zip(*(vote.targets.values for vote in votes), strict=True)))
    weights = np.concatenate([vote.targets.weights for vote in votes])

    tie_sums = [sums for vote in votes for sums in vote.tie_sums]
    tied_queries = np.concatenate([EMPTY_INDICES, *(sums.query_indices for sums in tie_sums)])
    tie_counts = np.concatenate([EMPTY_INDICES, *(sums.tie_counts for sums in tie_sums)])
    tie_ranges, order = lists.tie_ranges.copy(), tied_queries.argsort()
    tie_ranges[tied_queries, TIE_COUNT] = 0
    np.add.at(tie_ranges[:, TIE_COUNT], tied_queries, tie_counts)
    offsets = tied_queries[order].searchsorted(np.arange(len(queries) + 1))
    ties = Ties(offsets, ~order, EMPTY_INDICES, EMPTY_INDICES)  # ~i refers to partial sum i.
    lists = NeighborLists(lists.distances.copy(), ids, lists.weights.copy(), tie_ranges)

    merged = []
    for output, targets in enumerate(config.create_targets(ShardTargets(values, weights))):
        sums = _concatenate_partial_sums([entry.partial_sums[output] for entry in tie_sums])
        merged.append((targets, PrecomputedQuery(NeighborBatch(queries, lists, ties, sums))))
    return predict(merged)


def _concatenate_partial_sums(partial_sums: list[PartialSums]) -> PartialSums:
    lengths = np.concatenate([[0], *(np.diff(sums.starts) for sums in partial_sums)])
    entries = np.concatenate([NO_PARTIAL_SUMS.entries, *(sums.entries for sums in partial_sums)])
    return PartialSums(lengths.cumsum(), entries)


def predict_labels(
    labels: list[AnyArray], class_weights: list[Floats], tie_break: str, votes: MergedVotes
) -> list[AnyArray]:
    columns = []
    for (targets, query), weights, classes in zip(votes, class_weights, labels, strict=True):
        vote = MajorityVote.from_weighted_targets([targets], [weights])
        columns.append(classes[vote.predict(query, tie_break)[:, 0]])
    return columns if len(columns) == 1 else [np.column_stack(columns)]


def predict_vote_fractions(class_weights: list[Floats], votes: MergedVotes) -> list[Floats]:
    return [
        MajorityVote.from_weighted_targets([targets], [weights]).compute_fractions(query)[0]
        for (targets, query), weights in zip(votes, class_weights, strict=True)
    ]


def predict_means(row_shape: tuple[int, ...], votes: MergedVotes) -> list[Floats]:
    ((targets, query),) = votes
    return [WeightedMean.from_weighted_targets(targets).predict(query).reshape(-1, *row_shape)]

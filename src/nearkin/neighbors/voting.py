"""The aggregators: a majority vote for classification, and a weighted mean for regression.

They are immutable, and hold a target and a sample weight for each active row of a reference set.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.append_only_array import AppendOnlyArray
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.errors import InputError
from nearkin.kernels.vote_accumulation import (
    FIRST_LIMB,
    LIMB_COUNT,
    VOTE_TOLERANCE,
    NeighborLists,
    PartialSums,
    TargetArrays,
    Ties,
    compute_class_votes,
    compute_sparse_class_votes,
    compute_weighted_means,
    sum_ties,
)
from nearkin.neighbors.query import (
    ZERO_WEIGHTS_MESSAGE,
    NeighborQuery,
    RadiusQuery,
    check_vote_totals,
)
from nearkin.neighbors.ties import EMPTY_INDICES, NO_PARTIAL_SUMS, NeighborBatch, PartialSumSource

type Query = NeighborQuery | RadiusQuery

TIE_BREAKS = ("first", "nearest")

_EMPTY_MATRIX = np.empty((0, 0))
# With more sums than this, their limbs are allocated only for a batch that has ties.
_MAX_EAGER_SUM_COUNT = 64
# No weight exceeds 1, so a sum is at most ranks x rows times the largest target.
_OVERFLOW_SCALE = 2.0**66
_MAX_SCALED_MEAN = np.finfo(np.float64).max / _OVERFLOW_SCALE


def mark_top_votes(votes: Floats) -> AnyArray:
    """Return a mask of the votes that are tied with the maximum along the last axis."""
    return _mark_equal_votes(votes, votes.max(axis=-1, keepdims=True))


def _mark_equal_votes(votes: Floats, maxima: Floats) -> AnyArray:
    return votes >= maxima - VOTE_TOLERANCE * np.abs(maxima)


def compute_weight_scale(weights: Floats) -> float:
    """Return the power of two that scales the maximum weight to between 1/2 and 1."""
    max_weight = weights[0] if len(weights) == 1 else weights.max(initial=0)
    return 2.0 ** min(-math.frexp(max_weight)[1], 1000) if max_weight else 2.0**1000


class WeightedTargets:
    """Immutable targets with sample weights. `values` has a class index, or a vector, per row.

    A vote has `sum_count` sums: one per class, or one for the weights and one per output.
    Partial sums can be added together only if they have the same `weight_scale`.
    """

    def __init__(
        self, values: AppendOnlyArray, weights: AppendOnlyArray, sum_count: int, weight_scale: float
    ) -> None:
        self._values, self._weights, self.sum_count = values, weights, sum_count
        self.values, self.weights, self.weight_scale = values.array, weights.array, weight_scale
        if self.values.ndim == 1:
            self.arrays = TargetArrays(self.values, _EMPTY_MATRIX, self.weights, weight_scale)
        else:
            self.arrays = TargetArrays(EMPTY_INDICES, self.values, self.weights, weight_scale)
        # Threads that fill these caches concurrently compute the same values, so there is no lock.
        self._group_sums_cache: tuple[Any, PartialSums] | None = None
        self._all_row_sums: PartialSums | None = None
        self._class_totals: AnyArray | None = None

    @classmethod
    def from_arrays(
        cls, values: AnyArray, weights: Floats, sum_count: int, weight_scale: float | None = None
    ) -> Self:
        """Copy the values and the weights."""
        values = np.array(values, np.int64 if values.ndim == 1 else np.float64, order="C")
        weights = np.array(weights, np.float64)
        weight_scale = weight_scale or compute_weight_scale(weights)
        return cls(AppendOnlyArray(values), AppendOnlyArray(weights), sum_count, weight_scale)

    def __reduce__(self) -> tuple[Any, ...]:
        # A rebuilt engine may number its groups differently, so the caches are omitted.
        return self.from_arrays, (self.values, self.weights, self.sum_count, self.weight_scale)

    def append_rows(self, values: AnyArray, weights: Floats) -> WeightedTargets:
        """Return a copy with rows appended."""
        scale = min(self.weight_scale, compute_weight_scale(weights))
        arrays = self._values.append_rows(values), self._weights.append_rows(weights)
        result = WeightedTargets(*arrays, self.sum_count, scale)
        if scale == self.weight_scale:
            result._group_sums_cache = self._group_sums_cache
            if self._class_totals is not None:
                result._class_totals = self._class_totals.copy()
                np.add.at(result._class_totals, values, weights * scale)
        return result

    def remove_rows(self, indices: Ints) -> WeightedTargets:
        """Return a copy without the rows at `indices`."""
        values, weights = self._values.remove_rows(indices), self._weights.remove_rows(indices)
        return WeightedTargets(values, weights, self.sum_count, compute_weight_scale(weights.array))

    def get_class_totals(self) -> AnyArray:
        """Return the total weight of each class, times `weight_scale`."""
        if self._class_totals is None:
            weights = self.weights * self.weight_scale
            self._class_totals = np.bincount(self.values, weights, self.sum_count)
        return self._class_totals

    def get_kernel_args(
        self, batch: NeighborBatch
    ) -> tuple[TargetArrays, NeighborLists, Ties, PartialSums, Ints, Floats, Ints]:
        """Return the leading arguments of the kernels that aggregate `batch`."""
        queries, lists, ties, source = batch
        needs_limbs = self.sum_count <= _MAX_EAGER_SUM_COUNT or batch.tie_counts.any()
        work = np.zeros((FIRST_LIMB + (LIMB_COUNT if needs_limbs else 0), self.sum_count), np.int64)
        partial_sums = self._resolve_partial_sums(source)
        return self.arrays, lists, ties, partial_sums, work, np.zeros(self.sum_count), queries

    def sum_ties(self, ties: Ties, source: PartialSumSource = NO_PARTIAL_SUMS) -> PartialSums:
        """Return the exact sum of each query's tied rows."""
        work = np.zeros((FIRST_LIMB + LIMB_COUNT, self.sum_count), np.int64)
        partial_sums = self._resolve_partial_sums(source)
        sums = PartialSums(np.empty(len(ties.starts), np.int64), np.empty((1 << 12, 3), np.int64))
        sum_ties(self.arrays, ties, partial_sums, work, sums)
        if (entry_count := sums.starts[-1]) > len(sums.entries):
            sums = PartialSums(sums.starts, np.empty((entry_count, 3), np.int64))
            sum_ties(self.arrays, ties, partial_sums, work, sums)
        return PartialSums(sums.starts, sums.entries[:entry_count])

    def _resolve_partial_sums(self, source: PartialSumSource) -> PartialSums:
        if isinstance(source, PartialSums):
            return source
        if isinstance(source, DuplicateGroups):
            return self._sum_duplicate_groups(source)
        if self._all_row_sums is None:
            row_count = len(self.weights)
            self._all_row_sums = self._sum_runs(np.array([0, row_count]), np.arange(row_count))
        return self._all_row_sums

    def _sum_runs(self, starts: Ints, rows: Ints) -> PartialSums:
        return self.sum_ties(Ties(starts, rows, EMPTY_INDICES, EMPTY_INDICES))

    def _sum_duplicate_groups(self, groups: DuplicateGroups) -> PartialSums:
        """Return a partial sum per group. It is empty for a single row, which votes directly."""
        # While only single rows are appended to an engine, its groups are views of one array.
        key = groups.starts if groups.starts.base is None else groups.starts.base
        cache = self._group_sums_cache
        if cache is None or cache[0] is not key:
            sizes = np.diff(groups.starts)
            starts = np.append(0, np.cumsum(sizes * (sizes > 1)))
            rows = groups.members[np.repeat(sizes > 1, sizes)]
            cache = self._group_sums_cache = key, self._sum_runs(starts, rows)
        return cache[1]


class MajorityVote:
    """Each neighbor votes for its class. `class_indices` has the shape (active rows, outputs)."""

    def __init__(
        self, class_indices: Ints, sample_weights: Floats, class_weights: Sequence[Floats]
    ) -> None:
        self.class_weights = [np.array(weights, np.float64) for weights in class_weights]
        self.weighted_targets = [
            WeightedTargets.from_arrays(column, sample_weights, len(weights))
            for column, weights in zip(class_indices.T, self.class_weights, strict=True)
        ]

    @classmethod
    def from_weighted_targets(
        cls, weighted_targets: list[WeightedTargets], class_weights: list[Floats]
    ) -> MajorityVote:
        """Use the targets and the class weights of each output, without copying them."""
        vote = cls.__new__(cls)
        vote.weighted_targets, vote.class_weights = weighted_targets, class_weights
        return vote

    @property
    def class_indices(self) -> Ints:
        """The class indices, as given."""
        if len(self.weighted_targets) == 1:
            return self.weighted_targets[0].values[:, None]
        return np.column_stack([targets.values for targets in self.weighted_targets])

    @property
    def sample_weights(self) -> Floats:
        """The sample weights, as given."""
        return self.weighted_targets[0].weights

    def append_rows(
        self,
        class_indices: Ints,
        sample_weights: Floats,
        class_weights: Sequence[Floats] | None = None,
        class_maps: Sequence[Ints] | None = None,
    ) -> MajorityVote:
        """Return a copy with rows appended. For new classes, see `remap_classes`."""
        vote = self if class_weights is None else self.remap_classes(class_weights, class_maps)
        class_indices = np.asarray(class_indices, np.int64)
        weighted_targets = [
            targets.append_rows(class_indices[:, output], sample_weights)
            for output, targets in enumerate(vote.weighted_targets)
        ]
        return self.from_weighted_targets(weighted_targets, vote.class_weights)

    def remap_classes(
        self, class_weights: Sequence[Floats], class_maps: Sequence[Ints] | None = None
    ) -> MajorityVote:
        """Return a copy with new class weights, in which class i is `class_maps[output][i]`."""
        outputs = list(self.weighted_targets)
        for output, (old, weights) in enumerate(zip(outputs, class_weights, strict=True)):
            if class_maps is not None or len(weights) != old.sum_count:
                values = old.values if class_maps is None else class_maps[output][old.values]
                outputs[output] = WeightedTargets.from_arrays(values, old.weights, len(weights))
        copies = [np.array(weights, np.float64) for weights in class_weights]
        return self.from_weighted_targets(outputs, copies)

    def remove_rows(self, indices: Ints) -> MajorityVote:
        """Return a copy without the rows at `indices`."""
        outputs = [targets.remove_rows(indices) for targets in self.weighted_targets]
        return self.from_weighted_targets(outputs, self.class_weights)

    def compute_fractions(self, query: Query) -> list[Floats]:
        """Return, per output, the vote fractions in the shape (queries, classes)."""
        return self.predict_with_fractions(query, "first")[0]

    def predict(self, query: Query, tie_break: str) -> Ints:
        """Return the predicted class indices, in the shape (queries, outputs)."""
        return self._count_votes(query, tie_break, [_EMPTY_MATRIX] * len(self.weighted_targets))

    def predict_with_fractions(self, query: Query, tie_break: str) -> tuple[list[Floats], Ints]:
        """Return the results of `compute_fractions` and `predict`, from one search."""
        fractions = [np.zeros((len(query), targets.sum_count)) for targets in self.weighted_targets]
        return fractions, self._count_votes(query, tie_break, fractions)

    def compute_sparse_fractions(self, query: Query) -> list[Any]:
        """Return the vote fractions as CSR matrices, at a cost independent of the class count."""
        chunks = [[(np.empty((0, 2), np.int64), np.empty(0))] for _ in self.weighted_targets]

        def store_votes(batch: NeighborBatch) -> None:
            for targets, output_chunks in zip(self.weighted_targets, chunks, strict=True):
                args, row = targets.get_kernel_args(batch), 0
                capacity = batch.weights.size + targets.sum_count
                coordinates, votes = np.empty((capacity, 2), np.int64), np.empty(capacity)
                while row < len(batch.query_indices):
                    row, vote_count = compute_sparse_class_votes(*args, row, coordinates, votes)
                    output_chunks.append(
                        (coordinates[:vote_count].copy(), votes[:vote_count].copy())
                    )

        query.run(store_votes)
        return [
            _normalize_sparse_votes(output_chunks, len(query), weights)
            for output_chunks, weights in zip(chunks, self.class_weights, strict=True)
        ]

    def _count_votes(self, query: Query, tie_break: str, fractions: list[Floats]) -> Ints:
        predictions = np.empty((len(fractions), len(query)), np.int64)
        by_nearest = tie_break == "nearest"

        def count_batch(batch: NeighborBatch) -> None:
            for output, targets in enumerate(self.weighted_targets):
                args, weights = targets.get_kernel_args(batch), self.class_weights[output]
                status = compute_class_votes(
                    *args, weights, by_nearest, predictions[output], fractions[output]
                )
                if status < 0:
                    raise InputError(ZERO_WEIGHTS_MESSAGE)

        query.run(count_batch)
        return predictions.T


def _normalize_sparse_votes(
    chunks: list[tuple[Ints, Floats]], query_count: int, class_weights: Floats
) -> Any:
    """Join coordinates and votes into a CSR matrix, with `compute_class_votes`' arithmetic."""
    from scipy.sparse import coo_array  # Slow to import, and predictions do without it.

    coordinates, votes = map(np.concatenate, zip(*chunks, strict=True))
    queries, classes = coordinates.T
    shape = query_count, len(class_weights)
    matrix = coo_array((votes * class_weights[classes], (queries, classes)), shape).tocsr()
    matrix.sort_indices()
    matrix.eliminate_zeros()
    queries = np.repeat(np.arange(query_count), np.diff(matrix.indptr))
    totals = np.bincount(queries, matrix.data, query_count)
    check_vote_totals(totals)
    maxima = np.maximum.reduceat(matrix.data, matrix.indptr[:-1])[queries]
    is_top = _mark_equal_votes(matrix.data, maxima)
    matrix.data = np.where(is_top, maxima, matrix.data) / totals[queries]
    return matrix


class WeightedMean:
    """Averages the neighbors' targets. `targets` has the shape (active rows, outputs)."""

    def __init__(self, targets: Floats, sample_weights: Floats) -> None:
        sum_count = 1 + targets.shape[1]
        self.weighted_targets = WeightedTargets.from_arrays(targets, sample_weights, sum_count)

    @classmethod
    def from_weighted_targets(cls, weighted_targets: WeightedTargets) -> WeightedMean:
        """Use `weighted_targets` without copying them."""
        vote = cls.__new__(cls)
        vote.weighted_targets = weighted_targets
        return vote

    @property
    def targets(self) -> Floats:
        """The targets, as given."""
        return self.weighted_targets.values

    @property
    def sample_weights(self) -> Floats:
        """The sample weights, as given."""
        return self.weighted_targets.weights

    def append_rows(self, targets: Floats, weights: Floats) -> WeightedMean:
        """Return a copy with rows appended."""
        return self.from_weighted_targets(self.weighted_targets.append_rows(targets, weights))

    def remove_rows(self, indices: Ints) -> WeightedMean:
        """Return a copy without the rows at `indices`."""
        return self.from_weighted_targets(self.weighted_targets.remove_rows(indices))

    def predict(self, query: Query) -> Floats:
        """Return the means, in the shape (queries, outputs)."""
        means = np.empty((len(query), self.weighted_targets.sum_count - 1))

        def average_batch(batch: NeighborBatch) -> None:
            if _average_targets(self.weighted_targets, batch, means):
                queries = batch.query_indices
                means[queries] = self._recompute_overflowed(batch, means[queries])

        query.run(average_batch)
        return means

    def _recompute_overflowed(self, batch: NeighborBatch, means: Floats) -> Floats:
        """Recompute the non-finite `means` of `batch` from scaled targets."""
        scaled = np.empty_like(means)
        _average_targets(self._scaled_targets, batch.slice_queries(0, len(means)), scaled)
        scaled = scaled.clip(-_MAX_SCALED_MEAN, _MAX_SCALED_MEAN)
        return np.where(np.isfinite(means), means, scaled * _OVERFLOW_SCALE)

    @cached_property
    def _scaled_targets(self) -> WeightedTargets:
        old = self.weighted_targets
        values = old.values / _OVERFLOW_SCALE
        return WeightedTargets.from_arrays(values, old.weights, old.sum_count, old.weight_scale)


def _average_targets(targets: WeightedTargets, batch: NeighborBatch, means: Floats) -> bool:
    """Write the means of `batch` to `means`, and return whether any sum overflowed."""
    status = compute_weighted_means(*targets.get_kernel_args(batch), means)
    if status < 0:
        raise InputError(ZERO_WEIGHTS_MESSAGE)
    return status > 0

"""Predicts the validation rows of all folds from cached neighbor lists."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.engine import remove_self
from nearkin.kernels.vote_accumulation import TIE_TOLERANCE
from nearkin.neighbors.distance_weights import (
    Weighting,
    compute_k_invariant_weights,
    compute_weights,
)
from nearkin.neighbors.query import check_vote_totals
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.encoder import EncodedRows, Encoder, EncoderConfig
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.search.index import Index
from nearkin.tuning.conformal import NeighborStatistics, TargetScaler, compute_mean_distances
from nearkin.tuning.losses import FoldPredictions
from nearkin.tuning.settings import Settings
from nearkin.tuning.vote_grid import RunningVote, VoteLists

# Neighbors listed beyond the largest k, so that most lists include all ties with the k-th.
_EXTRA_NEIGHBORS = 8
# If a larger fraction of the lists still ends in a tie, all grow, within the other two limits.
_MAX_TRUNCATED_FRACTION, _MAX_LIST_LENGTH, _MAX_TOTAL_NEIGHBORS = 0.1, 1500, 2_000_000


class Fold(NamedTuple):
    """All rows, under an encoder that was fitted without the targets of `validation_indices`."""

    encoder: Encoder
    encoded: EncodedRows
    validation_indices: Ints
    # The indexed rows. They are shuffled, so that a truncated run of ties is an unbiased sample.
    train_indices: Ints


class VoteParameters(NamedTuple):
    """One point of the search grid."""

    trend_weight: float
    weighting: Weighting
    k: int


class CrossValidationRun:
    """The neighbor lists of all folds' validation rows, under one encoder config and metric.

    With `exclude_self`, validation rows are indexed too, and each is removed from its own list.
    """

    def __init__(
        self,
        config: EncoderConfig,
        metric: tuple[str, float],
        folds: list[Fold],
        targets: Targets,
        exclude_self: bool,
        settings: Settings,
    ) -> None:
        self.config, self.metric, self.folds = config, metric, folds
        self._targets, self._exclude_self, self._settings = targets, exclude_self, settings
        self.validation_indices: Ints = np.concatenate([fold.validation_indices for fold in folds])
        self.y_true: AnyArray = targets.values[self.validation_indices]
        self.max_k = min(len(fold.train_indices) for fold in folds) - exclude_self
        self._indexes = [self._build_index(fold, fold.encoded) for fold in folds]
        offsets = np.cumsum([0, *(len(fold.validation_indices) for fold in folds)])
        self._fold_slices = [slice(*bounds) for bounds in pairwise(offsets)]

    def replace_folds(self, folds: list[Fold]) -> CrossValidationRun:
        return CrossValidationRun(
            self.config, self.metric, folds, self._targets, self._exclude_self, self._settings
        )

    def search_neighbors(self, k: int) -> None:
        """List enough neighbors to score any neighbor count up to `k`."""
        length = min(k + _EXTRA_NEIGHBORS, self.max_k)
        max_length = min(self.max_k, _MAX_LIST_LENGTH, _MAX_TOTAL_NEIGHBORS // len(self.y_true))
        self._fetch_neighbors(length)
        while length < max_length and self._compute_truncated_fraction(k) > _MAX_TRUNCATED_FRACTION:
            length = min(4 * length, max_length)
            self._fetch_neighbors(length)

    def release_neighbors(self) -> None:
        """Free the lists of `search_neighbors`."""
        del self.distances, self._indices

    def _compute_truncated_fraction(self, k: int) -> float:
        """Return the fraction of the lists whose last neighbor is tied with the k-th."""
        is_tied = self.distances[:, -1] <= self.distances[:, k - 1] * (1 + TIE_TOLERANCE)
        return float(is_tied.mean())

    def _build_index(self, fold: Fold, encoded: EncodedRows) -> Index:
        return self._settings.build_index(encoded.embeddings[fold.train_indices], self.metric)

    def _fetch_neighbors(self, length: int) -> None:
        results = []
        for fold, index in zip(self.folds, self._indexes, strict=True):
            queries = fold.encoded.embeddings[fold.validation_indices]
            results.append(self._query_fold(fold, index, queries, fold.validation_indices, length))
        self.distances, self._indices = map(np.vstack, zip(*results, strict=True))

    def _query_fold(
        self, fold: Fold, index: Index, queries: AnyArray, row_indices: Ints, k: int
    ) -> tuple[Floats, Ints]:
        """Return the `k` neighbors of each `queries[i]`, other than row `row_indices[i]`."""
        distances, ids = index.query(queries, k + self._exclude_self)
        ids = fold.train_indices[ids]
        return remove_self(distances, ids, row_indices) if self._exclude_self else (distances, ids)

    def compute_neighbor_distances(self, encoded: EncodedRows, k: int) -> Floats:
        """Return the validation rows' `k` nearest distances under another encoding of all rows."""
        distances, index, k = [], None, min(k, self.max_k)
        for fold in self.folds:
            # With `exclude_self`, every fold indexes all rows, so one index serves them all.
            if index is None or not self._exclude_self:
                index, indexed_fold = self._build_index(fold, encoded), fold
            row_indices = fold.validation_indices
            queries = encoded.embeddings[row_indices]
            distances.append(self._query_fold(indexed_fold, index, queries, row_indices, k)[0])
        return np.vstack(distances)

    def predict_substitutes(
        self, sample_indices: Ints, queries: FeatureTable, parameters: VoteParameters
    ) -> Floats:
        """Predict `queries[i]` as a substitute for row `validation_indices[sample_indices[i]]`.

        `sample_indices` must ascend. Return a row of vote fractions, or one value, per query.
        """
        trend_weight, weighting, k = parameters
        predictions, length = [], min(k + _EXTRA_NEIGHBORS, self.max_k)
        for fold, index, span in zip(self.folds, self._indexes, self._fold_slices, strict=True):
            selected = slice(*np.searchsorted(sample_indices, [span.start, span.stop]))
            if not len(row_indices := self.validation_indices[sample_indices[selected]]):
                continue
            encoded = fold.encoder.transform(queries.take_rows(selected), self._settings.threads)
            distances, ids = self._query_fold(fold, index, encoded.embeddings, row_indices, length)
            values = self._get_vote_values(ids, 0)
            if trend := fold.encoder.trend if trend_weight else None:
                values = trend.remove_trend(values, fold.encoded.trends[ids], trend_weight)
            means = next(self._aggregate_votes(distances, ids, values, [weighting], [k])).means
            if trend:
                means = trend.add_trend(means, encoded.trends[:, None], trend_weight)
            predictions.append(means)
        return np.vstack(predictions)

    def predict_grid(
        self,
        trend_weight: float,
        weightings: Sequence[Weighting],
        k_values: Sequence[int],
        include_self: bool = False,
    ) -> Iterator[FoldPredictions]:
        """Predict the validation rows for each weighting and, within it, each k.

        With `include_self`, each row is its own nearest neighbor, which gives the training error.
        """
        distances, ids, row_indices = self.distances, self._indices, self.validation_indices
        if include_self:
            distances = np.column_stack([np.zeros(len(ids)), distances])
            ids = np.column_stack([row_indices, ids])
        values = self._get_vote_values(ids, trend_weight)
        for predictions in self._aggregate_votes(distances, ids, values, weightings, k_values):
            self._apply_trend(Trend.add_trend, trend_weight, row_indices, predictions.means[:, 0])
            yield predictions

    def predict(self, parameters: VoteParameters) -> FoldPredictions:
        trend_weight, weighting, k = parameters
        return next(self.predict_grid(trend_weight, [weighting], [k]))

    def compute_statistics(
        self, parameters: VoteParameters, scaler: TargetScaler
    ) -> NeighborStatistics:
        """Return the regression statistics of the validation rows' neighbors."""
        (trend_weight, weighting, k), ids = parameters, self._indices
        values = self._get_vote_values(ids, trend_weight)
        means, mean_squares = (
            next(self._aggregate_votes(self.distances, ids, powers, [weighting], [k])).means[:, 0]
            for powers in (values, scaler.compute_squares(values))
        )
        stds = scaler.compute_std(means, mean_squares)
        self._apply_trend(Trend.add_trend, trend_weight, self.validation_indices, means)
        self._apply_trend(Trend.scale_differences, trend_weight, self.validation_indices, stds)
        return NeighborStatistics(means, stds, compute_mean_distances(self.distances[:, :k]))

    def _get_vote_values(self, ids: Ints, trend_weight: float) -> Floats:
        """Return each neighbor's contribution: 1 to its class, or its detrended target."""
        if self._targets.class_count:
            return np.ones(ids.shape)
        values = self._targets.values[ids]
        self._apply_trend(Trend.remove_trend, trend_weight, ids, values)
        return values

    def _aggregate_votes(
        self,
        distances: Floats,
        ids: Ints,
        values: Floats,
        weightings: Sequence[Weighting],
        k_values: Sequence[int],
    ) -> Iterator[FoldPredictions]:
        targets, column_count = self._targets, max(self._targets.class_count, 1)
        columns = targets.values[ids] if targets.class_count else np.zeros_like(ids)
        arrays = distances, columns, targets.weights[ids], values
        lists = VoteLists(*map(np.ascontiguousarray, arrays))
        for weighting in weightings:
            invariant_weights = compute_k_invariant_weights(distances, weighting)
            if invariant_weights is not None:
                vote = RunningVote(lists, invariant_weights, column_count)
            for k in (min(k, ids.shape[1]) for k in k_values):
                if invariant_weights is None:
                    weights = compute_weights(distances[:, :k], weighting)
                    check_vote_totals(weights.sum(axis=1))
                    vote = RunningVote(lists, weights, column_count)
                yield vote.predict(k)

    def _apply_trend(
        self,
        method: Callable[[Trend, Floats, Floats, float], Floats],
        trend_weight: float,
        row_indices: Ints,
        values: Floats,
    ) -> None:
        """Transform `values` in place by `method`, with each fold's trends at `row_indices`."""
        for fold, span in zip(self.folds, self._fold_slices, strict=True):
            if trend_weight and (trend := fold.encoder.trend):
                trends = fold.encoded.trends[row_indices[span]]
                values[span] = method(trend, values[span], trends, trend_weight)

"""The fitted state of a self-tuning model, and its predictions."""

from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.fit_inputs import build_targets, get_class_weights
from nearkin.auto.time_order import TimeOrder
from nearkin.auto.training_data import TrainingData
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.predictor import Aggregator, Predictor
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.sample_weights import rescale_weights
from nearkin.neighbors.ties import BatchCallback, NeighborBatch
from nearkin.neighbors.voting import MajorityVote, WeightedMean
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.category_map import CategoryMap
from nearkin.preprocessing.encoder import EncodedRows, Encoder
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.imputers import Imputer
from nearkin.search.index import Index
from nearkin.tables.schema import Schema
from nearkin.tuning import conformal
from nearkin.tuning.calibration import Calibration
from nearkin.tuning.decision_rule import DecisionRule, ThresholdRule, create_decision_rule
from nearkin.tuning.permutation_importance import DeferredImportances
from nearkin.tuning.quantiles import PredictiveScales, compute_residual_quantiles
from nearkin.tuning.recency import compute_recency_weights
from nearkin.tuning.settings import Settings
from nearkin.tuning.validation_results import ValidationResults


class Prediction(NamedTuple):
    """The results of one search. Fields that do not apply are None."""

    values: AnyArray  # Class indices, or numeric predictions.
    probabilities: Floats | None = None
    sets: AnyArray | None = None
    intervals: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class AutoModel:
    """The base of `ClassifierModel` and `RegressorModel`."""

    settings: Settings
    schema: Schema
    dataset: TrainingData
    classes: AnyArray | None  # The sorted labels, or None for regression.
    target_name: str
    weight_name: str | None
    group_name: str | None
    excluded_counts: dict[str, int]  # Rows that are not stored or do not vote, by reason.
    leaking_columns: tuple[str, ...]

    imputer: Imputer
    encoder: Encoder
    trend_weight: float
    weighting: Weighting
    k: int
    calibration: Calibration | None  # For classification.
    scale_model: conformal.ResidualScaleModel | None  # For regression, like `feature_ranges`.
    feature_ranges: Floats | None  # The minimum and maximum of each numeric column.

    k_curve: dict[str, AnyArray]
    validation_score: float
    validation: ValidationResults

    # The ascending indices in `dataset` of the rows that vote: those in `index` and `trends`.
    reference_indices: Ints
    index: Index
    trends: Floats

    # Per input column: see `tuning.importance`. None in files of format version 1.
    permutation_importances: DeferredImportances | None = None
    # The ascending ids of the rows that do not vote because their target is a gross error.
    outlier_row_ids: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    # The out-of-fold scores of the first rows of `dataset`: those that the last fit saw.
    training_scores: AnyArray | None = None
    time_order: TimeOrder | None = None  # None unless validation ran forward in time.
    allows_time_order: bool = True  # False after `time=None`, so that a refit detects none either.
    near_duplicate_group_count: int = 0  # 0 unless validation held out near-duplicates together.
    # Updates since the last fit, which `validation` and `k_curve` were computed without.
    added_count: int = 0
    removed_count: int = 0
    category_map: CategoryMap | None = None  # None until an update changes a column's levels.
    metadata: dict[str, Any] = field(default_factory=dict)  # The caller's JSON values.
    # Initializes the `aggregator` cache. It is not a field, so `replace` copies no stale value.
    prebuilt_aggregator: InitVar[Aggregator | None] = None

    def __post_init__(self, prebuilt_aggregator: Aggregator | None) -> None:
        if prebuilt_aggregator is not None:
            object.__setattr__(self, "aggregator", prebuilt_aggregator)

    @property
    def metric(self) -> str:
        return self.index.metric

    @property
    def p(self) -> float:
        return self.index.p

    @property
    def is_distance_learned(self) -> bool:
        return self.encoder.unsupervised_steps is None

    @property
    def variance_fractions(self) -> Floats:
        """Each input column's fraction of the variance of the embeddings and the applied trend."""
        totals = self.encoder.distance_fractions + self.trend_weight * self.encoder.trend_fractions
        return totals / (totals.sum() or 1)

    @property
    def importance_measure(self) -> Literal["held_out_loss", "distance_share"]:
        """What `importances` measures. Any display of them must label "distance_share"."""
        return "distance_share" if self.permutation_importances is None else "held_out_loss"

    @property
    def importances(self) -> Floats:
        """Each input column's permutation importance or, without those, its variance fraction."""
        if self.permutation_importances is None:
            return self.variance_fractions
        return self.permutation_importances.get_values().copy()

    @property
    def class_fractions(self) -> Floats:
        """Each class's fraction of the sample weights. For classification only."""
        weights = self.dataset.weights
        totals = np.bincount(self.dataset.targets, weights / weights.max())
        return totals / totals.sum()

    @property
    def baseline_score(self) -> float:
        """The score of a constant prediction, on the rows and weights of `validation_score`."""
        if self.classes is None:
            return 0.0
        results, fractions = self.validation, self.class_fractions
        if not len(results.row_ids):
            return float(fractions.max())
        return float(np.average(results.y_true == fractions.argmax(), weights=results.weights))

    @cached_property
    def targets(self) -> Targets:
        """The target, group and vote weight of each row in `dataset`."""
        return build_targets(self.dataset, self.classes, self.settings.class_weight)

    @property
    def time_name(self) -> str | None:
        """The name of the column by which validation ran forward, if any."""
        return self.schema.columns[self.time_order.column_index].name if self.time_order else None

    @cached_property
    def recency_weights(self) -> Floats | None:
        """The factor, at most 1, on the vote of each row in `dataset`. None without a half-life."""
        if self.time_order is None or self.time_order.half_life is None:
            return None
        return compute_recency_weights(self.time_order.times, self.time_order.half_life)

    def _compute_reference_weights(self) -> Floats:
        """Return the product of each reference row's sample weight and recency weight."""
        weights = self.dataset.weights[self.reference_indices]
        if self.recency_weights is None:
            return weights
        return rescale_weights(weights) * self.recency_weights[self.reference_indices]

    @cached_property
    def inlier_targets(self) -> AnyArray:
        """The targets of all rows except `outlier_row_ids`."""
        if not len(self.outlier_row_ids):
            return self.dataset.targets
        return np.delete(self.dataset.targets, self.dataset.ids_to_indices(self.outlier_row_ids))

    @cached_property
    def reference_set(self) -> ReferenceSet:
        return ReferenceSet(self.index)

    @cached_property
    def aggregator(self) -> Aggregator:
        """The targets and weights of the reference rows."""
        raise NotImplementedError

    @cached_property
    def predictor(self) -> Predictor:
        """The predictor over the embeddings. A tied vote goes to the nearest member's class."""
        return Predictor(self.reference_set, self.aggregator, self.k, self.weighting, "nearest")

    def get_embeddings(self, indices: Ints | None = None) -> AnyArray:
        """Return the embeddings at `indices` in the reference set, or all."""
        return self.reference_set.get_active_rows(indices)

    def parse_features(self, X: Any, is_for_storage: bool = False) -> FeatureTable:
        """Parse a table, such as `dataset.table.to_source()`. A `FeatureTable` passes through."""
        if isinstance(X, FeatureTable):
            return X
        settings = self.settings
        table = self.schema.parse_table(X, settings.on_invalid, settings.threads, is_for_storage)
        return FeatureTable.from_schema(self.schema, table)

    def encode_rows(self, X: Any, threads: int | None = None) -> EncodedRows:
        """Parse, impute and encode the rows of `X`."""
        return self.encode_training_rows(self.parse_features(X), None, threads)

    def encode_training_rows(
        self, features: FeatureTable, indices: Ints | None, threads: int | None = None
    ) -> EncodedRows:
        """Encode `features`, the rows at `indices` in `dataset`, or queries if that is None.

        As a query, a training row would get scores that depend on its own target.
        """
        if category_map := self.category_map:
            features = category_map.transform(features)
        imputed, scores = self.imputer.transform(features), None
        if indices is not None and (stored := self.training_scores) is not None:
            is_stored = indices < len(stored)
            scores = np.empty((len(indices), stored.shape[1]), stored.dtype)
            scores[is_stored] = stored[indices[is_stored]]
            if not is_stored.all():
                scores[~is_stored] = self.encoder.compute_scores(imputed.take_rows(~is_stored))
        embeddings, trends = self.encoder.transform(imputed, threads, scores)
        if category_map:
            embeddings = category_map.append_dimensions(embeddings, features)
        return EncodedRows(embeddings, trends)

    def predict_all(
        self, X: Any, coverage: float | None = None, threads: int | None = None
    ) -> Prediction:
        """Predict from one search. With a `coverage`, add conformal sets or intervals."""
        return self.predict_encoded(self.encode_rows(X, threads), coverage, threads)

    def predict_encoded(
        self, rows: EncodedRows, coverage: float | None = None, threads: int | None = None
    ) -> Prediction:
        """Like `predict_all`, for the result of `encode_rows`."""
        raise NotImplementedError

    def predict(self, X: Any, threads: int | None = None) -> AnyArray:
        """Return each row's label or numeric prediction."""
        return self.predict_all(X, None, threads).values

    def to_device(self, device: str) -> Self:
        """Return a model that searches on `device`."""
        index = self.index.to(device)
        return replace(self, settings=replace(self.settings, device=index.device), index=index)

    def remap_classes(self, classes: AnyArray, codes: Ints) -> Self:
        """Return a model with these `classes`, in which the old class i has index `codes[i]`.

        The code of a class that is removed is -1.
        """
        results = self.validation.remap_classes(codes, len(classes))
        dataset = replace(self.dataset, targets=codes[self.dataset.targets])
        return replace(self, classes=classes, dataset=dataset, validation=results)

    def build_index(self, embeddings: AnyArray) -> Index:
        """Index `embeddings` with the metric and on the device of this model's index."""
        threads, device = self.settings.threads, self.index.device
        return Index(embeddings, self.metric, self.p, threads=threads, device=device)

    def _compute_threshold(self, coverage: float) -> float:
        conformal.check_coverage(coverage)
        scores, weights = self.validation.nonconformity_scores, self.validation.weights
        return conformal.compute_conformal_threshold(scores, weights, float(coverage))


def _track_mean_distances(query_count: int) -> tuple[BatchCallback, Floats]:
    """Return an `on_batch` callback, and the mean neighbor distances that it fills in."""
    mean_distances = np.empty(query_count)

    def record_batch(batch: NeighborBatch) -> None:
        mean_distances[batch.query_indices] = conformal.compute_mean_distances(batch.distances)

    return record_batch, mean_distances


class ClassifierModel(AutoModel):
    """Predicts by majority vote, with calibrated probabilities."""

    classes: AnyArray
    calibration: Calibration

    @cached_property
    def aggregator(self) -> MajorityVote:
        dataset, indices = self.dataset, self.reference_indices
        factors = get_class_weights(dataset, self.classes, self.settings.class_weight)
        return MajorityVote(
            dataset.targets[indices, None], self._compute_reference_weights(), [factors]
        )

    @cached_property
    def decision_rule(self) -> DecisionRule | None:
        """The rule of `threshold` or `costs`. With None, the winner of the vote is predicted."""
        return create_decision_rule(self.settings.threshold, self.settings.costs, self.classes)

    @property
    def positive_class(self) -> int:
        """The index of the class to detect: the threshold's, the costliest, or else the rarest."""
        if isinstance(rule := self.decision_rule, ThresholdRule):
            return rule.class_index
        if rule is not None and np.ptp(rule.costs):
            return int(rule.costs.argmax())
        fractions = self.class_fractions
        return len(fractions) - 1 - int(fractions[::-1].argmin())  # A tie goes to the last.

    def decide_classes(self, probabilities: Floats, winners: Ints) -> Ints:
        """Return the predicted class indices, given the `winners` of the votes."""
        rule = self.decision_rule
        return winners if rule is None else rule.decide_classes(probabilities)

    def predict(self, X: Any, threads: int | None = None) -> AnyArray:
        rows = self.encode_rows(X, threads)
        if self.decision_rule is not None:
            return self.classes[self.predict_encoded(rows, None, threads).values]
        return self.classes[self.predictor.predict(rows.embeddings, threads)[:, 0]]

    def predict_encoded(
        self, rows: EncodedRows, coverage: float | None = None, threads: int | None = None
    ) -> Prediction:
        if coverage is None:
            return self._predict_classes(rows, threads)[0]
        threshold = self._compute_threshold(coverage)
        prediction, scores = self._predict_nonconformity(rows, threads)
        sets = conformal.build_prediction_sets(scores, threshold, prediction.values)
        return prediction._replace(sets=sets)

    def predict_per_class(self, X: Any, coverage: float, threads: int | None = None) -> Prediction:
        """Like `predict_all`, with sets that have this `coverage` within each true class."""
        conformal.check_coverage(coverage)
        results = self.validation
        thresholds = conformal.compute_class_thresholds(
            results.nonconformity_scores, results.weights, results.y_true, self.classes, coverage
        )
        prediction, scores = self._predict_nonconformity(self.encode_rows(X, threads), threads)
        sets = conformal.build_per_class_sets(scores, thresholds, prediction.values)
        return prediction._replace(sets=sets)

    def _predict_classes(
        self, rows: EncodedRows, threads: int | None, on_batch: BatchCallback | None = None
    ) -> tuple[Prediction, Floats]:
        """Return the classes and probabilities, and the vote fractions behind them."""
        (votes,), codes = self.predictor.predict_with_fractions(rows.embeddings, threads, on_batch)
        probabilities = self.calibrate_votes(votes, codes[:, 0])
        return Prediction(self.decide_classes(probabilities, codes[:, 0]), probabilities), votes

    def _predict_nonconformity(
        self, rows: EncodedRows, threads: int | None
    ) -> tuple[Prediction, Floats]:
        on_batch, distances = _track_mean_distances(len(rows.embeddings))
        prediction, votes = self._predict_classes(rows, threads, on_batch)
        return prediction, conformal.compute_nonconformity(votes, distances)

    def calibrate_votes(self, fractions: Floats, predicted: Ints) -> Floats:
        """Convert vote `fractions` to probabilities, whose maximum is at the `predicted` class."""
        return self.calibration.transform_votes(fractions, predicted)


class RegressorModel(AutoModel):
    """Predicts the weighted mean of the neighbors' detrended targets, plus the query's trend."""

    scale_model: conformal.ResidualScaleModel
    feature_ranges: Floats

    @property
    def trend(self) -> Trend | None:
        """The trend, or None if its weight is 0."""
        return self.encoder.trend if self.trend_weight else None

    def _remove_trend(self, values: Floats, trends: Floats) -> Floats:
        return self.trend.remove_trend(values, trends, self.trend_weight) if self.trend else values

    def add_trend(self, means: Floats, trends: Floats) -> Floats:
        """Convert `means` of detrended targets to predictions, at the queries' `trends`."""
        return self.trend.add_trend(means, trends, self.trend_weight) if self.trend else means

    def compute_moments(self, targets: Floats, trends: Floats) -> Floats:
        """Return the detrended `targets` and their scaled squares, for a mean and a variance."""
        values = self._remove_trend(targets, trends)
        return np.column_stack([values, self.scale_model.target_scaler.compute_squares(values)])

    @cached_property
    def aggregator(self) -> WeightedMean:
        moments = self.compute_moments(self.dataset.targets[self.reference_indices], self.trends)
        return WeightedMean(moments, self._compute_reference_weights())

    @cached_property
    def _target_bounds(self) -> tuple[float, float]:
        return conformal.infer_target_bounds(self.inlier_targets)

    @cached_property
    def _target_range(self) -> float:
        return float(np.ptp(self.inlier_targets))

    def predict_all(
        self, X: Any, coverage: float | None = None, threads: int | None = None
    ) -> Prediction:
        if coverage is None:
            return super().predict_all(X, None, threads)
        return self._build_intervals(self._predict_scales(X, threads), coverage)

    def predict_encoded(
        self, rows: EncodedRows, coverage: float | None = None, threads: int | None = None
    ) -> Prediction:
        if coverage is not None:
            return self._build_intervals(self._predict_encoded_scales(rows, threads), coverage)
        means = self.predictor.predict(rows.embeddings, threads)[:, 0]
        return Prediction(self.add_trend(means, rows.trends))

    def predict_quantiles(self, X: Any, levels: Floats, threads: int | None = None) -> Floats:
        """Return each row's predictive quantile at each of `levels`."""
        return self._build_quantiles(self._predict_scales(X, threads), levels)

    def _predict_scales(self, X: Any, threads: int | None) -> PredictiveScales:
        features, fractions = self.parse_features(X), self.variance_fractions
        margins = conformal.compute_extrapolation_margin(features, self.feature_ranges, fractions)
        scales = self._predict_encoded_scales(self.encode_rows(features, threads), threads)
        return scales._replace(extra_margins=margins * self._target_range)

    def _predict_encoded_scales(self, rows: EncodedRows, threads: int | None) -> PredictiveScales:
        on_batch, distances = _track_mean_distances(len(rows.embeddings))
        query = self.predictor.create_query(rows.embeddings, threads, on_batch)
        means, squares = self.predictor.aggregate(query).T
        stds = self.scale_model.target_scaler.compute_std(means, squares)
        if self.trend:
            stds = self.trend.scale_differences(stds, rows.trends, self.trend_weight)
        predicted = self.add_trend(means, rows.trends)
        scales = self.scale_model.predict(conformal.NeighborStatistics(predicted, stds, distances))
        return PredictiveScales(predicted, scales, np.zeros(len(predicted)))

    def _build_quantiles(self, scales: PredictiveScales, levels: Floats) -> Floats:
        is_symmetric = self.scale_model.is_symmetric
        residuals = compute_residual_quantiles(self.validation, levels, is_symmetric)
        return scales.build_quantiles(levels, residuals, self._target_bounds, len(self.dataset))

    def _build_intervals(self, scales: PredictiveScales, coverage: float) -> Prediction:
        """Return equal-tailed intervals, extended to include the prediction."""
        conformal.check_coverage(coverage)
        tail, predicted = (1 - float(coverage)) / 2, scales.predictions
        low, high = self._build_quantiles(scales, np.array([tail, 1 - tail])).T
        intervals = np.column_stack([np.minimum(low, predicted), np.maximum(high, predicted)])
        return Prediction(predicted, intervals=intervals)

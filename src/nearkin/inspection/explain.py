"""Explains the predictions of a `ModelView`. A subclass per model kind supplies the columns."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.model import ClassifierModel, RegressorModel
from nearkin.inspection.adjustments import (
    ClassificationOutcomes,
    Decisions,
    Outcomes,
    RegressionOutcomes,
    TrendCorrection,
)
from nearkin.inspection.column_comparison import DISTRIBUTION_SAMPLE_SIZE, ComparedColumns
from nearkin.inspection.contributions import ContributionModel
from nearkin.inspection.explanation import Contributions, ExplanationContext, ExplanationList
from nearkin.inspection.model_view import AutoModelView, ModelView
from nearkin.inspection.novelty import DistanceThreshold, NoveltyNote, create_range_note
from nearkin.inspection.range_check import RangeThresholds
from nearkin.neighbors.voting import MajorityVote
from nearkin.preprocessing.encoder import EncodedRows
from nearkin.preprocessing.feature_table import FeatureTable, sample_row_indices

# The most queries whose contributions are computed together.
_MAX_PAGE_SIZE = 64


class TrainingStatistics:
    """The thresholds beyond which a query is novel. `numbers` holds the numeric columns."""

    def __init__(self, distance_threshold: DistanceThreshold, numbers: AnyArray, has_ranges: bool):
        self.distance_threshold, rng = distance_threshold, np.random.default_rng(0)
        self.sample_indices = sample_row_indices(numbers.shape[0], DISTRIBUTION_SAMPLE_SIZE, rng)
        self.ranges = None
        if has_ranges:
            self.ranges = RangeThresholds.from_values(numbers, self.sample_indices)


# The keys are immutable models or reference sets, so an entry is never stale.
_STATISTICS_CACHE: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


class Explainer[View: ModelView, Statistics: TrainingStatistics](ABC):
    """One batch of queries and the model's rows, as an `explanation.RowProvider`."""

    id_name: str | None = None
    half_life_text: str | None = None
    has_fast_contributions = False

    def __init__(self, view: View, queries: EncodedRows, target_name: str) -> None:
        self._view, self._queries, self.target_name = view, queries, target_name
        self.importance_measure = view.importance_measure
        self._contribution_page: dict[int, Contributions] = {}

    def explain(self) -> ExplanationList:
        """Predict the queries, and return an explanation for each."""
        predictions, recorder = self._view.record_neighbors(self._queries)
        outcomes = self._create_outcomes(predictions)
        decisions = outcomes.decisions if isinstance(outcomes, ClassificationOutcomes) else None
        self._predicted = decisions.class_indices if decisions else predictions
        return ExplanationList.from_context(ExplanationContext(recorder, outcomes, self))

    def _create_outcomes(self, predictions: AnyArray) -> Outcomes:
        view, predictor = self._view, self._view.predictor
        model = view.model if isinstance(view, AutoModelView) else None
        if view.classes is None:
            correction = None
            if isinstance(model, RegressorModel) and model.trend:
                trends = model.trends, self._queries.trends
                correction = TrendCorrection(model.trend, model.trend_weight, *trends)
            return RegressionOutcomes(view.get_targets, predictions, correction)
        assert isinstance(predictor.aggregator, MajorityVote)
        decisions = None
        if isinstance(model, ClassifierModel) and (rule := model.decision_rule):
            decided = model.predict_encoded(self._queries, None, view.threads)
            assert decided.probabilities is not None
            decisions = Decisions(rule, decided.probabilities, decided.values)
        return ClassificationOutcomes(
            view.classes,
            predictor.targets[:, view.output],
            predictions,
            predictor.tie_break,
            model.calibration if model else None,
            model.calibrate_votes if isinstance(model, ClassifierModel) else None,
            predictor.aggregator.class_weights[view.output],
            decisions,
        )

    @cached_property
    def _statistics(self) -> Statistics:
        view = self._view
        key = view.model if isinstance(view, AutoModelView) else view.predictor.reference_set
        if (statistics := _STATISTICS_CACHE.get(key)) is None:
            statistics = _STATISTICS_CACHE[key] = self._compute_statistics()
        return statistics

    def get_row_ids(self, indices: Ints) -> Ints:
        return self._view.get_row_ids(indices)

    def get_id_values(self, indices: Ints) -> list[Any] | None:
        return None

    def get_recency_weights(self, indices: Ints) -> Floats | None:
        return None

    def get_query_id(self, query: int) -> Any:
        return None

    def serialize_blocks(
        self, query: int, indices: Ints, with_previews: bool
    ) -> list[dict[str, Any]]:
        return []

    @cached_property
    def _contribution_model(self) -> ContributionModel | None:
        return self._create_contribution_model()

    def compute_contributions(self, query: int) -> Contributions | None:
        if (model := self._contribution_model) is None:
            return None
        if query not in (page := self._contribution_page):
            # Sequential access grows the page, which amortizes the fixed cost of a prediction.
            page_size = min(4 * len(page), _MAX_PAGE_SIZE) if query - 1 in page else 1
            queries = np.arange(query, min(query + page_size, len(self._predicted)))
            features = self._get_query_features(queries)
            effects, references = model.estimate_effects(features, self._predicted[queries])
            names = [spec.name for spec in self._view.schema.columns]
            results = map(partial(Contributions, names), effects, references.tolist(), strict=True)
            self._contribution_page = page = dict(enumerate(results, query))
        return page[query]

    def get_input_value(self, query: int, position: int) -> Any:
        return self._get_query_value(query, position)

    def get_notes(self, query: int, distance: float) -> list[NoveltyNote]:
        statistics, notes = self._statistics, []
        if ranges := statistics.ranges:
            numbers = self._get_query_floats(query)[: len(ranges.low)]
            for column in ranges.find_outlying_columns(numbers).tolist():
                extreme_indices = np.array([ranges.argmin[column], ranges.argmax[column]])
                name, value = self._get_column_name(column), self._get_query_value(query, column)
                extremes = self._get_training_values(column, extreme_indices)
                notes.append(create_range_note(name, value, *extremes))
        notes += self._create_value_notes(query)
        if distance > statistics.distance_threshold.limit:
            notes.append(statistics.distance_threshold.create_note(distance))
        return notes

    def _create_value_notes(self, query: int) -> list[NoveltyNote]:
        """Report unseen levels and unexpected missing values."""
        return []

    @abstractmethod
    def get_columns(self, query: int, indices: Ints) -> ComparedColumns: ...

    @abstractmethod
    def _create_contribution_model(self) -> ContributionModel | None: ...

    @abstractmethod
    def _get_query_features(self, queries: Ints) -> FeatureTable: ...

    @abstractmethod
    def _compute_statistics(self) -> Statistics: ...

    @abstractmethod
    def _get_column_name(self, column: int) -> str: ...

    @abstractmethod
    def _get_query_floats(self, query: int) -> Floats: ...

    @abstractmethod
    def _get_query_value(self, query: int, column: int) -> Any: ...

    @abstractmethod
    def _get_training_values(self, column: int, row_indices: Ints) -> list[Any]: ...

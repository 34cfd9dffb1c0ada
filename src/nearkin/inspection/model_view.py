"""A read-only view of either kind of fitted model: its `Predictor`, its rows and its columns.

Explanations, plots and the command line are written against `ModelView`. A view's rows are the
active rows of the predictor's reference set, and `indices` always refer to those.
"""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.model import AutoModel, ClassifierModel, RegressorModel
from nearkin.auto.training_data import get_id_position
from nearkin.errors import InputError
from nearkin.formatting import sanitize_label
from nearkin.inspection.neighbor_recorder import NeighborRecorder
from nearkin.neighbors.predictor import Predictor
from nearkin.neighbors.sample_weights import rescale_weights
from nearkin.neighbors.voting import MajorityVote
from nearkin.preprocessing.encoder import EncodedRows
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.search.metric_registry import EQUALITY_METRICS
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.schema import ParsedTable, Schema
from nearkin.tuning.settings import is_auto

# The size of the sample that represents the table in a plot. Wide rows get a smaller one.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS = 100, 1200, 2_000_000


@dataclass(eq=False, repr=False)
class ModelView(ABC):
    """One output of a predictor."""

    predictor: Predictor
    output: int
    threads: int | None
    metric: Any
    # The sorted labels, or None for regression.
    classes: AnyArray | None

    # Whether the weighting was tuned together with k, and so suits no other k.
    is_weighting_tuned = False
    has_trend = False
    # See `AutoModel.importance_measure`.
    importance_measure = "distance_share"

    def __post_init__(self) -> None:
        self.k, self.weighting = self.predictor.k, self.predictor.weighting
        self.is_equality_metric = self.metric in EQUALITY_METRICS
        self.target_name = "target" if self.classes is None else "class"

    def __len__(self) -> int:
        return self.predictor.reference_set.active_count

    @cached_property
    def row_ids(self) -> Ints:
        """Each row's number, ascending."""
        return self.get_row_ids(np.arange(len(self)))

    @cached_property
    def targets(self) -> AnyArray:
        """Each row's class index or value."""
        return self.get_targets(np.arange(len(self)))

    @cached_property
    def weights(self) -> Floats:
        """Each row's sample weight times its class weight."""
        aggregator = self.predictor.aggregator
        weights = rescale_weights(aggregator.sample_weights)
        if isinstance(aggregator, MajorityVote):
            return weights * aggregator.class_weights[self.output][self.targets]
        return weights

    @cached_property
    def class_names(self) -> list[str]:
        """The labels as text. Empty for regression."""
        return [] if self.classes is None else [sanitize_label(label) for label in self.classes]

    @cached_property
    def class_sizes(self) -> Ints:
        """The row count of each class."""
        names = self.class_names
        return np.bincount(self.targets, minlength=len(names)) if names else np.zeros(0, np.int64)

    @cached_property
    def sample_indices(self) -> Ints:
        """The rows that represent the table in a plot, in random order."""
        row_count = max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS // len(self.schema.columns))
        return self.sample_rows(min(_MAX_SAMPLE_ROWS, row_count))

    @cached_property
    def used_columns(self) -> list[int]:
        """The indices of the columns that the model reads."""
        return [index for index, column in enumerate(self.schema.columns) if column.is_used]

    def rank_columns(self) -> list[int]:
        """Return `used_columns` by descending importance."""
        return self.used_columns

    def sample_rows(self, max_count: int) -> Ints:
        """Draw row indices with a fixed seed."""
        return np.random.default_rng(0).choice(len(self), min(max_count, len(self)), replace=False)

    def get_embeddings(self, indices: Ints | None) -> Any:
        """Return rows as the reference set holds them: dense or CSR."""
        return self.predictor.reference_set.get_active_rows(indices)

    def get_targets(self, indices: Ints) -> AnyArray:
        """Return class indices, or values with no trend removed."""
        return self.predictor.targets[indices, self.output]

    def get_row_ids(self, indices: Ints) -> Ints:
        """Return the row ids, which the public API calls row numbers."""
        row_ids = self.predictor.reference_set.active_ids
        return indices.copy() if row_ids is None else row_ids[indices]

    def format_row_names(self, indices: Ints, first_row: int = 0) -> list[str]:
        """Return display names, with row numbers that count from `first_row`."""
        return [f"row {row_id + first_row}" for row_id in self.get_row_ids(indices)]

    def find_nearest(self, embedding: AnyArray, k: int) -> tuple[Floats, Ints]:
        """Return the distances and indices of the `k` rows nearest to one embedding."""
        reference_set = self.predictor.reference_set
        distances, indices = reference_set.find_nearest(embedding[None], k, self.threads)
        return distances[0], indices[0]

    def predict_encoded(self, rows: EncodedRows, predictor: Predictor | None = None) -> AnyArray:
        """Return class indices or values, from `predictor` or else the model's."""
        outputs = (predictor or self.predictor).predict(rows.embeddings, self.threads)
        return self.add_trend(outputs[:, self.output], rows.trends)

    def record_neighbors(self, rows: EncodedRows) -> tuple[AnyArray, NeighborRecorder]:
        """Return class indices before any decision rule, or values, and their neighbors."""
        query = self.predictor.create_query(rows.embeddings, self.threads)
        recorder = NeighborRecorder(query, self.predictor.aggregator, self.output)
        outputs = self.predictor.aggregate(recorder.recording_query)
        return self.add_trend(outputs[:, self.output], rows.trends), recorder

    def decide_classes(self, vote_fractions: Floats, winners: Ints) -> Ints:
        """Return the predicted classes for these votes, under any threshold or costs."""
        return winners

    def add_trend(self, outputs: AnyArray, trends: Floats) -> AnyArray:
        """Convert the predictor's outputs to predictions."""
        return outputs

    def encode_training_rows(self, indices: Ints) -> EncodedRows:
        """Encode the model's own rows. Their scores, if any, are out of fold."""
        return self.encode_rows(self.get_features(indices))

    def get_importances(self) -> Floats:
        """Return each column's importance, by `importance_measure`."""
        raise InputError(
            "This model learns nothing about its columns, so it has no importances to draw. Fit "
            "an AutoKNNClassifier or AutoKNNRegressor, or use scikit-learn's "
            "permutation_importance."
        )

    @property
    @abstractmethod
    def schema(self) -> Schema:
        """The input columns."""

    @abstractmethod
    def get_features(self, indices: Ints) -> FeatureTable:
        """Return training rows in their original units."""

    @abstractmethod
    def parse_row(self, X: Any, row: int) -> FeatureTable:
        """Parse the row of `X` at position `row`."""

    @abstractmethod
    def encode_rows(self, features: FeatureTable) -> EncodedRows:
        """Map rows to the space in which distances are computed."""

    @abstractmethod
    def predict(self, X: Any) -> AnyArray:
        """Return class indices or values for the user's rows `X`."""


class AutoModelView(ModelView):
    """The view of a self-tuning model."""

    def __init__(self, model: AutoModel, threads: int | None = None) -> None:
        super().__init__(model.predictor, 0, threads, model.metric, model.classes)
        self.model = model
        self.target_name = sanitize_label(model.target_name)
        self.is_weighting_tuned = is_auto(model.settings.weights)
        self.has_trend, self.importance_measure = model.trend_weight > 0, model.importance_measure

    @property
    def schema(self) -> Schema:
        return self.model.schema

    def get_targets(self, indices: Ints) -> AnyArray:
        return self.model.dataset.targets[self.model.reference_indices[indices]]

    def get_row_ids(self, indices: Ints) -> Ints:
        return self.model.dataset.row_ids[self.model.reference_indices[indices]]

    def format_row_names(self, indices: Ints, first_row: int = 0) -> list[str]:
        defaults, table = super().format_row_names(indices, first_row), self.model.dataset.table
        if (id_position := get_id_position(self.schema, table)) is None:
            return defaults
        names = table.get_texts(id_position, self.model.reference_indices[indices])
        return [name or default for name, default in zip(names, defaults, strict=True)]

    def predict_encoded(self, rows: EncodedRows, predictor: Predictor | None = None) -> AnyArray:
        if not (isinstance(self.model, ClassifierModel) and self.model.decision_rule):
            return super().predict_encoded(rows, predictor)
        predictor = predictor or self.predictor
        (vote_fractions,), winners = predictor.predict_with_fractions(rows.embeddings, self.threads)
        return self.decide_classes(vote_fractions, winners[:, 0])

    def decide_classes(self, vote_fractions: Floats, winners: Ints) -> Ints:
        model = self.model
        assert isinstance(model, ClassifierModel)
        return model.decide_classes(model.calibrate_votes(vote_fractions, winners), winners)

    def add_trend(self, outputs: AnyArray, trends: Floats) -> AnyArray:
        model = self.model
        return model.add_trend(outputs, trends) if isinstance(model, RegressorModel) else outputs

    def rank_columns(self) -> list[int]:
        importances, fractions = self.model.importances, self.model.variance_fractions
        return sorted(self.used_columns, key=lambda index: (-importances[index], -fractions[index]))

    def get_importances(self) -> Floats:
        return self.model.importances

    def get_features(self, indices: Ints) -> FeatureTable:
        source = self.model.dataset.table.to_source(self.model.reference_indices[indices])
        return self.model.parse_features(source)

    def parse_row(self, X: Any, row: int) -> FeatureTable:
        features = self.model.parse_features(X)
        return features.take_rows([_normalize_row_index(row, len(features))])

    def encode_rows(self, features: FeatureTable) -> EncodedRows:
        return self.model.encode_rows(features, self.threads)

    def encode_training_rows(self, indices: Ints) -> EncodedRows:
        rows = self.model.reference_indices[indices]
        return self.model.encode_training_rows(self.get_features(indices), rows, self.threads)

    def predict(self, X: Any) -> AnyArray:
        return self.predict_encoded(self.model.encode_rows(X, self.threads))


@dataclass(eq=False, repr=False)
class DropInModelView(ModelView):
    """The view of a drop-in estimator, whose embeddings are the input rows themselves."""

    metric_params: dict[str, Any]
    column_count: int
    # None for x0, x1 and so on.
    column_names: AnyArray | None
    # Converts the user's rows to a dense or CSR matrix.
    validate_rows: Callable[[Any], Any]

    @cached_property
    def schema(self) -> Schema:
        names = self.get_column_names(np.arange(self.column_count))
        return Schema(tuple(ColumnSpec(name, "number", "numbers") for name in names), True)

    def get_column_names(self, columns: Ints) -> list[str]:
        """Return the names of the columns with these indices."""
        if self.column_names is None:
            return [f"x{column}" for column in columns]
        return list(map(str, self.column_names[columns]))

    def get_features(self, indices: Ints) -> FeatureTable:
        return self.to_feature_table(self.get_embeddings(indices))

    def parse_row(self, X: Any, row: int) -> FeatureTable:
        matrix = self.validate_rows(X)
        return self.to_feature_table(matrix[[_normalize_row_index(row, matrix.shape[0])]])

    def encode_rows(self, features: FeatureTable) -> EncodedRows:
        return EncodedRows(features.table.numbers, np.zeros(len(features)))

    def predict(self, X: Any) -> AnyArray:
        return self.predictor.predict(self.validate_rows(X), self.threads)[:, self.output]

    def to_feature_table(self, matrix: Any) -> FeatureTable:
        """Convert a dense or sparse matrix of validated rows."""
        codes = np.empty((matrix.shape[0], 0), np.int32)
        return FeatureTable.from_schema(self.schema, ParsedTable(to_dense_floats(matrix), codes))


def to_dense_floats(matrix: Any) -> Floats:
    """Convert a dense or sparse matrix to a float64 array."""
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)


def _normalize_row_index(row: Any, row_count: int) -> int:
    if not (isinstance(row, numbers.Integral) and -row_count <= int(row) < row_count):
        raise InputError(f"row must be a position in X, from 0 to {row_count - 1}, not {row!r}.")
    return int(row) % row_count

"""Applies a `KNeighborsClassifier` or `KNeighborsRegressor` from Python to a table file."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.auto.model import Prediction
from nearkin.errors import InputError
from nearkin.tables.record_batch import RecordBatch

if TYPE_CHECKING:  # Every command imports this module, and must not import scikit-learn.
    from nearkin.estimators.knn_base import KNeighborsPredictorBase


class DropInModel:
    """The estimator's predictor, with the attributes of `AutoModel` that commands read."""

    target_name = None

    def __init__(self, estimator: KNeighborsPredictorBase, path: str) -> None:
        self._view = view = estimator._create_output_view(0)
        if view.predictor.targets.shape[1] > 1:
            raise InputError(
                f"{path} predicts several targets at once, and the command line only one. "
                "Use it from Python, or fit a model for each target."
            )
        self._origin = f"{path} was saved from Python's {type(estimator).__name__}"
        self.classes = view.classes
        self.schema = replace(view.schema, has_names=view.column_names is not None)

    def predict_all(
        self, batch: RecordBatch, coverage: float | None, threads: int | None
    ) -> Prediction:
        """Predict from one search."""
        if coverage is not None:
            raise InputError(
                f"{self._origin}, which is not calibrated. For --coverage, make a model with "
                "nearkin fit."
            )
        predictor, matrix = self._view.predictor, self._parse_matrix(batch)
        if self.classes is None:
            return Prediction(predictor.predict(matrix, threads)[:, 0])
        (fractions,), class_indices = predictor.predict_with_fractions(matrix, threads)
        return Prediction(class_indices[:, 0], fractions)

    def _parse_matrix(self, batch: RecordBatch) -> Any:
        matrix, schema = self.schema.parse_table(batch).numbers, self.schema
        if self._view.metric != "nan_euclidean" and (is_missing := np.isnan(matrix)).any():
            row, column = np.unravel_index(is_missing.argmax(), is_missing.shape)
            name = schema.columns[column].name if schema.has_names else batch.names[column]
            raise InputError(
                f'{batch.format_location(int(row))}, column "{name}": this model needs a number '
                "in every cell. Fill the cell in, or make a model with nearkin fit, which allows "
                "missing values."
            )
        return matrix

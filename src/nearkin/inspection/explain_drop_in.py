"""Explains a drop-in estimator, whose columns are those of a dense or CSR matrix."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearkin.array_types import Floats, Ints
from nearkin.cleaning.leave_one_out import MetricSpace
from nearkin.formatting import to_json_value
from nearkin.inspection.column_comparison import ColumnDistributions, ComparedColumns
from nearkin.inspection.contributions import ContributionModel, create_drop_in_contributions
from nearkin.inspection.explain import Explainer, TrainingStatistics
from nearkin.inspection.model_view import DropInModelView, to_dense_floats
from nearkin.inspection.novelty import DistanceThreshold
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.search.metric_registry import SCALE_SENSITIVE_METRICS

# Of many tied sparse neighbors, only the first so many select the columns to compare.
_MAX_SPARSE_ROWS = 200


class _MatrixStatistics(TrainingStatistics):
    """Only dense rows have `distributions`. Precomputed distances have no columns to `sample`."""

    def __init__(self, view: DropInModelView) -> None:
        reference_set, has_columns = view.predictor.reference_set, view.metric != "precomputed"
        space = MetricSpace.from_reference_set(reference_set, view.threads)
        seconds = reference_set.estimate_query_seconds(1)
        is_dense = has_columns and not issparse(space.matrix)
        super().__init__(DistanceThreshold.from_space(space, None, seconds), space.matrix, is_dense)
        self.sample = space.matrix[self.sample_indices] if has_columns else np.empty((1, 0))
        self.distributions = _compute_distributions(self.sample) if is_dense else None


class MatrixExplainer(Explainer[DropInModelView, _MatrixStatistics]):
    """The queries' embeddings must be a copy, because explanations read them lazily."""

    def get_columns(self, query: int, indices: Ints) -> ComparedColumns:
        view, distributions = self._view, self._statistics.distributions
        query_row, is_sparse = self._queries.embeddings[[query]], distributions is None
        columns = np.arange(0 if is_sparse else view.column_count)
        if distributions is None:
            if view.metric != "precomputed":  # Sparse rows are compared where any is nonzero.
                rows = view.get_embeddings(indices[:_MAX_SPARSE_ROWS])
                columns = np.union1d(rows.nonzero()[1], query_row.nonzero()[1])
            distributions = _compute_distributions(self._statistics.sample[:, columns])
        values = to_dense_floats(query_row[:, columns])[0]
        # A sample misses most sparse columns, so the query's values add to their scale.
        scales = np.hypot(distributions.stds, values) if is_sparse else distributions.stds
        # A column that is constant in the sample is still compared if the query differs.
        floor = np.finfo(float).tiny * (values != distributions.sorted_sample[0])
        importances = np.maximum(self._estimate_importances(columns, scales), floor)

        def get_floats(row_indices: Ints) -> Floats:
            if not len(columns):
                return np.empty((len(row_indices), 0))
            return to_dense_floats(view.get_embeddings(row_indices)[:, columns])

        return ComparedColumns(
            view.get_column_names(columns),
            importances / (importances.sum() or 1),
            np.zeros(len(columns), bool),
            distributions,
            values,
            get_floats,
            lambda index: self._get_query_value(query, columns[index]),
            lambda index, row_indices: self._get_training_values(columns[index], row_indices),
            is_sparse=is_sparse,
        )

    def _estimate_importances(self, columns: Ints, scales: Floats) -> Floats:
        """Estimate each column's contribution to a distance from its standard deviation."""
        if self._view.metric not in SCALE_SENSITIVE_METRICS:
            return (scales > 0).astype(np.float64)
        variances, params = (scales / (scales.max(initial=0) or 1)) ** 2, self._view.metric_params
        if params.get("w") is not None:
            return variances * np.asarray(params["w"], np.float64)[columns]
        if params.get("V") is not None:
            return variances * (1 / np.asarray(params["V"], np.float64)[columns])
        return variances

    def _create_contribution_model(self) -> ContributionModel | None:
        view = self._view
        if view.metric == "precomputed" or issparse(view.get_embeddings(np.zeros(1, np.int64))):
            return None
        return create_drop_in_contributions(view)

    def _get_query_features(self, queries: Ints) -> FeatureTable:
        return self._view.to_feature_table(self._queries.embeddings[queries])

    def _compute_statistics(self) -> _MatrixStatistics:
        return _MatrixStatistics(self._view)

    def _get_column_name(self, column: int) -> str:
        return self._view.get_column_names(np.array([column]))[0]

    def _get_query_floats(self, query: int) -> Floats:
        return to_dense_floats(self._queries.embeddings[[query]])[0]

    def _get_query_value(self, query: int, column: int) -> Any:
        return _get_column_values(self._queries.embeddings[[query]], column)[0]

    def _get_training_values(self, column: int, row_indices: Ints) -> list[Any]:
        return _get_column_values(self._view.get_embeddings(row_indices), column)


def _compute_distributions(sample: Any) -> ColumnDistributions:
    return ColumnDistributions.from_sample(to_dense_floats(sample), np.zeros(sample.shape[1], bool))


def _get_column_values(rows: Any, column: int) -> list[Any]:
    values = rows[:, [column]]
    return list(map(to_json_value, (values.toarray() if issparse(values) else values)[:, 0]))

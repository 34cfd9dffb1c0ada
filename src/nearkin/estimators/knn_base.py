"""What `KNeighborsClassifier` and `KNeighborsRegressor` share: a predictor and its inspection."""

import numbers
from typing import Any

import numpy as np

from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.cleaning.leave_one_out import LeaveOutNeighbors, MetricSpace
from nearkin.errors import InputError
from nearkin.estimators.classifier_state import ClassifierState
from nearkin.estimators.query_mixins import KNeighborsQueryMixin
from nearkin.estimators.state import SupervisedState
from nearkin.inspection.audit_results import AuditResult, audit_rows
from nearkin.inspection.explain_drop_in import MatrixExplainer
from nearkin.inspection.explanation import ExplanationList
from nearkin.inspection.model_view import DropInModelView
from nearkin.neighbors.distance_weights import Weighting, check_metric_weighting, check_weighting
from nearkin.neighbors.predictor import Predictor, get_targets
from nearkin.preprocessing.encoder import EncodedRows


class KNeighborsPredictorBase(KNeighborsQueryMixin):
    """An estimator that predicts through a `Predictor`."""

    weights: Weighting
    _state: SupervisedState

    def explain(self, X: Any, output: int | None = None) -> ExplanationList:
        """Return a list with an explanation for each row of `X`: the rows behind its prediction.

        Each has `prediction`, `rows`, `distances` and `weights`, and prints as a small report. If
        there are several outputs, `output` selects the one to explain.
        """
        if X is None:
            raise InputError("explain needs rows. To check the training rows, call audit().")
        view, matrix = self._create_output_view(output), self._validate_queries(X)
        queries = EncodedRows(matrix.copy(), np.zeros(matrix.shape[0]))
        return MatrixExplainer(view, queries, "y" if output is None else f"y[{output}]").explain()

    def audit(self, output: int | None = None) -> AuditResult:
        """Check each training row against the others, as `AutoKNNClassifier.audit` does.

        If there are several outputs, `output` selects the one to check.
        """
        view = self._create_output_view(output, k=1)  # An audit does not depend on n_neighbors.
        space = MetricSpace.from_reference_set(view.predictor.reference_set, view.threads)
        weights, indices = view.predictor.aggregator.sample_weights, np.arange(len(view))
        neighbors = LeaveOutNeighbors.from_space(space, view.targets, weights, None)
        originals = find_first_equal_rows(space.matrix)
        return audit_rows(neighbors, view.row_ids, view.targets, view.classes, originals, indices)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_weighting(self.weights)
        check_metric_weighting(self.metric, self.weights)

    def _create_predictor(
        self, state: SupervisedState, is_self_query: bool, k: int | None = None
    ) -> Predictor:
        """Bind the current parameters to `state`. `set_params` may change them after a fit."""
        self._check_settings()
        k = self._resolve_k(state.reference_set, k, is_self_query)
        tie_break = getattr(self, "tie_break", "first")
        return Predictor(state.reference_set, state.aggregator, k, self.weights, tie_break)

    def _create_output_view(self, output: Any, k: int | None = None) -> DropInModelView:
        state = self._state
        output = _resolve_output_index(output, get_targets(state.aggregator).shape[1])
        return DropInModelView(
            self._create_predictor(state, False, k),
            output,
            self._get_thread_count(state.metric),
            state.metric,
            state.labels[output] if isinstance(state, ClassifierState) else None,
            state.metric_params,
            self.n_features_in_,
            vars(self).get("feature_names_in_"),
            self._validate_new_rows,
        )

    def _create_view(self) -> DropInModelView:
        """Return the view that `nearkin.plot` draws."""
        view = self._create_output_view(0)
        if view.metric == "precomputed":
            raise InputError(
                "A model of precomputed distances has no columns to draw, and cannot be asked "
                "about other rows. Fit it on the rows themselves."
            )
        if (output_count := view.predictor.targets.shape[1]) > 1:
            raise InputError(
                f"A plot shows one target, but this model has {output_count}. Fit one on the "
                "column of y that you want to see."
            )
        return view

    def _validate_new_rows(self, X: Any) -> Any:
        if X is None:
            raise InputError("X is None. Pass the rows to predict.")
        return self._validate_queries(X)


def _resolve_output_index(output: Any, output_count: int) -> int:
    if output is None and output_count == 1:
        return 0
    if not (isinstance(output, numbers.Integral) and 0 <= int(output) < output_count):
        raise InputError(
            f"The model has {output_count} output(s), so output must be a number from 0 to "
            f"{output_count - 1}, not {output!r}. Pass output=0 for the first."
        )
    return int(output)

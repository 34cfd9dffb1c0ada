"""Classification and regression by all rows within a radius, behind scikit-learn's API."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError, warn_user
from nearkin.estimators.classification import ClassifierBase
from nearkin.estimators.classifier_state import ClassifierState
from nearkin.estimators.label_encoding import add_outlier_label
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.query_mixins import RadiusQueryMixin
from nearkin.estimators.regression import RegressorBase
from nearkin.estimators.state import FittedState
from nearkin.neighbors.distance_weights import Weighting, check_metric_weighting, check_weighting
from nearkin.neighbors.query import RadiusQuery
from nearkin.neighbors.voting import WeightedMean
from nearkin.search.metric_registry import get_min_distance
from nearkin.validation import as_radii


class _RadiusPredictorBase(RadiusQueryMixin):
    weights: Weighting

    def _check_settings(self) -> None:
        super()._check_settings()
        # The kernels are excluded because their bandwidth is the k-th distance.
        check_weighting(self.weights, ("uniform", "distance"))
        check_metric_weighting(self.metric, self.weights)

    def _create_query(self, state: FittedState, X: Any) -> RadiusQuery:
        matrix = self._validate_queries(X)
        self._check_settings()
        radius = as_radii(self.radius, "radius", 1, get_min_distance(self.metric))[0]
        threads = self._get_thread_count(state.metric)
        return RadiusQuery(state.reference_set, matrix, radius, self.weights, threads)


@register_estimator("RadiusNeighborsClassifier")
class RadiusNeighborsClassifier(
    ClassifierBase, _RadiusPredictorBase, neighbors.RadiusNeighborsClassifier
):
    """Predicts the class with the most votes among the rows within a radius.

    Parameters
    ----------
    radius : float
        Rows up to this distance are neighbors.
    weights : "uniform", "distance" or function
        As in `KNeighborsClassifier`, whose attributes this estimator has too.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As in `NearestNeighbors`.
    outlier_label : label, "most_frequent", a list with a label for each output, or None
        The prediction for a query without neighbors. With None, such a query is an error.

    Attributes
    ----------
    outlier_label_ : list with a label for each output, or None

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(2, outlier_label="unknown")
    >>> model.fit([[0], [1], [9]], ["low", "low", "high"]).predict([[2], [5]]).tolist()
    ['low', 'unknown']
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Index a copy of the rows `X`, with labels `y` of shape (rows,) or (rows, outputs)."""
        return super().fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:  # type: ignore[override]
        """Add rows, as `KNeighborsClassifier.partial_fit` does."""
        return super().partial_fit(X, y, classes)

    def predict(self, X: Any) -> AnyArray:
        """Predict for the rows `X`, or with None for each training row from the others."""
        query = self._create_query(state := self._state, X)
        codes, columns = state.aggregator.predict(query, "first"), []
        for output, (labels, outlier_code) in enumerate(self._get_fallback_labels(state, query)):
            codes[query.empty_mask, output] = outlier_code
            columns.append(labels[codes[:, output]])
        return columns[0] if state.is_1d_target else np.column_stack(columns)

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """As in `KNeighborsClassifier`. A query without neighbors votes for `outlier_label`."""
        query = self._create_query(state := self._state, X)
        fractions = state.aggregator.compute_fractions(query)
        for output, (_, outlier_code) in enumerate(self._get_fallback_labels(state, query)):
            fractions[output][query.empty_mask, outlier_code : outlier_code + 1] = 1
        return fractions[0] if state.is_1d_target else fractions

    def _get_fallback_labels(
        self, state: ClassifierState, query: RadiusQuery
    ) -> list[tuple[AnyArray, int]]:
        """Return, for each output, the classes with the outlier label, and that label's index."""
        empty_indices = np.flatnonzero(query.empty_mask)
        if (outlier_labels := self._resolve_outlier_labels(state)) is None:
            if len(empty_indices):
                raise InputError(
                    f"No neighbors found within the radius {self.radius} for {len(empty_indices)} "
                    f"of the queries, first at row {empty_indices[0]}. Raise radius, or set "
                    "outlier_label."
                )
            return [(classes, 0) for classes in state.labels]
        fallbacks = list(map(add_outlier_label, state.labels, outlier_labels, strict=True))
        for classes, (labels, outlier_code) in zip(state.labels, fallbacks, strict=True):
            if len(empty_indices) and outlier_code == len(classes):
                warn_user(  # Programs filter this warning by scikit-learn's words for it.
                    f"Outlier label {labels[outlier_code]} is not in training classes, so a query "
                    "without neighbors has probability 0 for every class."
                )
        return fallbacks

    def _resolve_outlier_labels(self, state: ClassifierState) -> list[Any] | None:
        setting, output_count = self.outlier_label, len(state.labels)
        if setting is None:
            return None
        if isinstance(setting, str) and setting == "most_frequent":
            outputs = zip(state.labels, state.aggregator.weighted_targets, strict=True)
            return [classes[targets.get_class_totals().argmax()] for classes, targets in outputs]
        labels = [setting] * output_count if np.isscalar(setting) else list(setting)
        if len(labels) != output_count:
            raise InputError(
                f"outlier_label is a list of {len(labels)}, but y has {output_count} output(s). "
                "Give one label, or one for each output."
            )
        for classes, label in zip(state.labels, labels, strict=True):
            add_outlier_label(classes, label)  # Raises if the label has the wrong type.
        return labels

    def _get_class_weight_specs(self, output_count: int) -> list[Any]:
        # This estimator takes no weights, because a weight of 0 could empty a neighborhood.
        return [None] * output_count

    def _set_state(self, state: ClassifierState) -> None:
        self.outlier_label_ = self._resolve_outlier_labels(state)
        super()._set_state(state)


@register_estimator("RadiusNeighborsRegressor")
class RadiusNeighborsRegressor(
    RegressorBase, _RadiusPredictorBase, neighbors.RadiusNeighborsRegressor
):
    """Predicts the weighted mean target of the rows within a radius.

    Parameters
    ----------
    radius, weights
        As in `RadiusNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.

    Examples
    --------
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[2]])
    array([15.])
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.radius, self.weights = radius, weights
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def predict(self, X: Any) -> Floats:
        """Predict for the rows `X`, or with None for each training row from the others.

        A query without neighbors gets NaN, and causes a warning.
        """
        query = self._create_query(state := self._state, X)
        assert isinstance(state.aggregator, WeightedMean)
        means = state.aggregator.predict(query)
        if query.empty_mask.any():
            means[query.empty_mask] = np.nan
            warn_user(  # Programs filter this warning by scikit-learn's words for it.
                "One or more samples have no neighbors within specified radius; predicting NaN. "
                f"The first is row {query.empty_mask.argmax()}. Raise radius."
            )
        return means[:, 0] if state.is_1d_target else means

"""k-nearest-neighbor regression behind scikit-learn's API."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.metrics import r2_score
from sklearn.utils import check_array

from nearkin.array_types import Floats
from nearkin.engines.row_ids import get_write_lock
from nearkin.estimators.base import UpdatableBase
from nearkin.estimators.input_validation import to_target_matrix, validate_rows_and_targets
from nearkin.estimators.knn_base import KNeighborsPredictorBase
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.state import Snapshot, SupervisedState, TargetRows, check_output_count
from nearkin.estimators.weight_routing import WeightRoutingMixin, hide_sample_weight
from nearkin.masked_arrays import check_not_masked
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.predictor import get_targets
from nearkin.neighbors.sample_weights import validate_sample_weights
from nearkin.neighbors.voting import WeightedMean


class RegressorBase(WeightRoutingMixin, UpdatableBase):
    """Fits and updates a regressor, whether it queries by k or by radius."""

    _state: SupervisedState

    @hide_sample_weight
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the rows `X`, with targets `y` of shape (rows,) or (rows, outputs).

        `sample_weight` multiplies each row's vote. A row of weight 0 is never a neighbor.
        """
        snapshot, y = self._read_training_data(X, y, has_targets=True)
        targets, weights = to_target_matrix(y), validate_sample_weights(sample_weight, len(y))
        self._load_snapshot(
            snapshot._replace(targets=targets, is_1d_target=y.ndim == 1, sample_weights=weights)
        )
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows as in `fit`, under the next row ids, or fit if there are none yet."""
        with get_write_lock(self):
            self._check_updatable()
            if "_state" not in vars(self):
                return self.fit(X, y, sample_weight)
            X, y = validate_rows_and_targets(self, X, y, reset=False)
            targets, weights = to_target_matrix(y), validate_sample_weights(sample_weight, len(y))
            check_output_count(targets, get_targets(self._state.aggregator).shape[1])
            active_mask = None if sample_weight is None else weights > 0
            self._set_state(self._state.append_rows(X, TargetRows(targets, weights), active_mask))
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows `X`."""
        check_not_masked(y, "y")
        check_not_masked(sample_weight, "sample_weight")
        # R² is invariant to the scale of y, so use one whose squares stay within float64.
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        exponent = np.frexp(np.abs(y).max())[1]
        y, predictions = np.ldexp(y, -exponent), np.ldexp(self.predict(X), -exponent)
        return float(r2_score(y, predictions, sample_weight=sample_weight))

    def _build_state(self, snapshot: Snapshot) -> SupervisedState:
        assert snapshot.targets is not None
        assert snapshot.sample_weights is not None
        active_mask = snapshot.compute_active_mask()
        active, inactive = TargetRows(snapshot.targets, snapshot.sample_weights).split(active_mask)
        return SupervisedState(
            **vars(self._index_rows(snapshot, active_mask)),
            aggregator=WeightedMean(active.values, active.weights),
            inactive=inactive,
            is_1d_target=snapshot.is_1d_target,
        )


@register_estimator("KNeighborsRegressor")
class KNeighborsRegressor(RegressorBase, KNeighborsPredictorBase, neighbors.KNeighborsRegressor):
    """Predicts the weighted mean target of the k nearest rows.

    Rows tied at the k-th distance share the remaining votes equally, so row order never matters.

    Parameters
    ----------
    n_neighbors, weights
        As in `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[2]])
    array([15.])
    """

    def __init__(
        self,
        n_neighbors: int | None = 5,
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
        self.n_neighbors, self.weights = n_neighbors, weights
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def predict(self, X: Any) -> Floats:
        """Predict for the rows `X`, or with None for each training row from the others."""
        state, matrix = self._state, self._validate_queries(X)
        predictor = self._create_predictor(state, X is None)
        means = predictor.predict(matrix, self._get_thread_count(state.metric))
        return means[:, 0] if state.is_1d_target else means

"""k-nearest-neighbor classification behind scikit-learn's API."""

import copy
from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.array_types import AnyArray, Floats
from nearkin.engines.row_ids import get_write_lock
from nearkin.estimators.base import UpdatableBase
from nearkin.estimators.class_weights import (
    compute_class_mask,
    compute_fixed_class_weights,
    expand_class_weight,
)
from nearkin.estimators.classifier_state import ClassifierState
from nearkin.estimators.input_validation import validate_rows_and_targets, warn_if_column_vector
from nearkin.estimators.knn_base import KNeighborsPredictorBase
from nearkin.estimators.label_encoding import (
    encode_labels,
    merge_classes,
    parse_declared_classes,
    remap_codes,
)
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.state import Snapshot, TargetRows
from nearkin.estimators.weight_routing import WeightRoutingMixin, hide_sample_weight
from nearkin.masked_arrays import check_not_masked
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.sample_weights import validate_sample_weights
from nearkin.neighbors.voting import TIE_BREAKS, MajorityVote
from nearkin.validation import check_choice


class ClassifierBase(UpdatableBase):
    """Fits and updates a classifier, whether it queries by k or by radius."""

    class_weight: Any
    _state: ClassifierState

    @hide_sample_weight
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the rows `X`, with labels `y` of shape (rows,) or (rows, outputs).

        `sample_weight` multiplies each row's vote. A row of weight 0 is never a neighbor.
        """
        return self._fit_labels(X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows as in `fit`, under the next row ids, or fit if there are none yet.

        New labels join `classes_`, and so do those in `classes`, even before they have a row. With
        several outputs, `classes` is a list with the labels of each.
        """
        with get_write_lock(self):
            self._check_updatable()
            if "_state" not in vars(self):
                return self._fit_labels(X, y, classes, sample_weight)
            X, y = validate_rows_and_targets(self, X, y, reset=False)
            weights = validate_sample_weights(sample_weight, len(y))
            state, codes = self._state.encode_new_labels(y.reshape(len(y), -1), classes)
            active_mask = None if sample_weight is None else weights > 0
            if any(specs := state.class_weight_specs):
                class_mask = compute_class_mask(specs, state.aggregator.class_weights, codes)
                active_mask = (weights > 0) & class_mask
            state = state.append_rows(X, TargetRows(codes, weights), active_mask)
            self._set_state(state.rebalance_classes())
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows `X`."""
        check_not_masked(y, "y")
        check_not_masked(sample_weight, "sample_weight")
        return super().score(X, y, sample_weight)

    def _fit_labels(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        snapshot, y = self._read_training_data(X, y, has_targets=True)
        warn_if_column_vector(y)
        labels, codes = encode_labels(y)
        if classes is not None:
            labels, code_maps = merge_classes(labels, parse_declared_classes(classes, len(labels)))
            codes = remap_codes(codes, code_maps)
            snapshot = snapshot._replace(extras={"declared_classes": True})
        weights = validate_sample_weights(sample_weight, len(y))
        snapshot = snapshot._replace(targets=codes, labels=labels, is_1d_target=len(labels) == 1)
        self._load_snapshot(snapshot._replace(sample_weights=weights))
        return self

    def _build_state(self, snapshot: Snapshot) -> ClassifierState:
        codes, labels, weights = snapshot.targets, snapshot.labels, snapshot.sample_weights
        assert codes is not None
        assert labels is not None
        assert weights is not None
        specs = snapshot.extras.get("class_weight") or self._get_class_weight_specs(len(labels))
        class_weights = snapshot.class_weights or compute_fixed_class_weights(specs, labels)
        active_mask = snapshot.compute_active_mask(compute_class_mask(specs, class_weights, codes))
        active, inactive = TargetRows(codes, weights).split(active_mask)
        state = ClassifierState(
            **vars(self._index_rows(snapshot, active_mask)),
            aggregator=MajorityVote(active.values, active.weights, class_weights),
            inactive=inactive,
            is_1d_target=snapshot.is_1d_target,
            labels=[classes.copy() for classes in labels],
            class_weight_specs=copy.deepcopy(specs),
            has_declared_classes="declared_classes" in snapshot.extras,
        )
        return state if snapshot.class_weights else state.rebalance_classes()

    def _set_state(self, state: ClassifierState) -> None:
        self.classes_ = state.labels[0] if state.is_1d_target else list(state.labels)
        self.outputs_2d_: bool = not state.is_1d_target
        super()._set_state(state)

    def _prepare_refit(self, snapshot: Snapshot) -> Snapshot:
        assert snapshot.targets is not None
        assert snapshot.labels is not None
        used, columns = zip(*map(np.unique_inverse, snapshot.targets.T), strict=True)
        labels = list(map(np.take, snapshot.labels, used, strict=True))
        codes = np.column_stack(columns)
        snapshot = snapshot._replace(targets=codes, labels=labels, class_weights=None, extras={})
        return super()._prepare_refit(snapshot)

    def _create_snapshot(self) -> Snapshot:
        snapshot = super()._create_snapshot()
        extras = dict(snapshot.extras)
        # The fitted specs are stored only if `class_weight` was changed after the fit.
        if extras["class_weight"] == self._get_class_weight_specs(len(extras["class_weight"])):
            del extras["class_weight"]
        return snapshot._replace(extras=extras)

    def _get_class_weight_specs(self, output_count: int) -> list[Any]:
        return expand_class_weight(self.class_weight, output_count)


@register_estimator("KNeighborsClassifier")
class KNeighborsClassifier(
    WeightRoutingMixin, ClassifierBase, KNeighborsPredictorBase, neighbors.KNeighborsClassifier
):
    """Predicts the class with the most votes among the k nearest rows.

    Rows tied at the k-th distance share the remaining votes equally, so row order never matters.

    Parameters
    ----------
    n_neighbors : int
        The number of votes, k.
    weights : str or function
        "uniform"; "distance" for 1 / distance; a kernel ("gaussian", "triangular", "epanechnikov",
        "biweight" or "tricube"); or a function from an array of distances to one of weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.
    class_weight : dict, "balanced" or None
        Multiplies the votes for each class. With several outputs it may be a list, one for each.
    tie_break : "first" or "nearest"
        Whether a tied vote goes to the first class, or to the class with the nearest member.

    Attributes
    ----------
    classes_ : array, or a list of arrays if there are several outputs
        The labels, sorted.
    outputs_2d_ : bool
        Whether there are several outputs.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [8]]).tolist()
    ['low', 'high']
    """

    _state: ClassifierState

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
        class_weight: Any = None,
        tie_break: str = "first",
        device: str = "cpu",
    ) -> None:
        self.class_weight, self.tie_break = class_weight, tie_break
        self.n_neighbors, self.weights = n_neighbors, weights
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def predict(self, X: Any) -> AnyArray:
        """Predict for the rows `X`, or with None for each training row from the others."""
        state, matrix = self._state, self._validate_queries(X)
        predictor = self._create_predictor(state, X is None)
        codes = predictor.predict(matrix, self._get_thread_count(state.metric))
        if state.is_1d_target:
            return state.labels[0][codes[:, 0]]
        return np.column_stack(list(map(np.take, state.labels, codes.T, strict=True)))

    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """Return each class's fraction of the votes, with a column for each of `classes_`.

        `X` is as in `predict`. With several outputs, the result is a list with a matrix for each.
        """
        state, matrix = self._state, self._validate_queries(X)
        predictor = self._create_predictor(state, X is None)
        threads = self._get_thread_count(state.metric)
        fractions, _ = predictor.predict_with_fractions(matrix, threads)
        return fractions[0] if state.is_1d_target else fractions

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice(self.tie_break, "tie_break", TIE_BREAKS)

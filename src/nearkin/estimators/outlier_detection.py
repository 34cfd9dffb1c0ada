"""The local outlier factor (LOF) behind scikit-learn's API."""

import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError, warn_user
from nearkin.estimators.input_validation import check_boolean
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.query_mixins import KNeighborsQueryMixin
from nearkin.estimators.state import FittedState, Snapshot
from nearkin.neighbors.local_outlier_factor import (
    LocalDensity,
    compute_outlier_factors,
    fit_local_density,
)
from nearkin.search.metric_registry import get_min_distance
from nearkin.validation import as_count

# With contamination="auto", a row with a higher factor is an outlier.
_AUTO_OUTLIER_THRESHOLD = 1.5


def _available_if_novelty(novelty: bool, method: str) -> Callable[..., Any]:
    def check_novelty(model: LocalOutlierFactor) -> bool:
        if bool(model.novelty) != novelty:
            raise AttributeError(
                f"{method} is not available when novelty={model.novelty}. To score the training "
                "rows, use novelty=False and fit_predict. To score new rows, use novelty=True."
            )
        return True

    return available_if(check_novelty)


@register_estimator("LocalOutlierFactor")
class LocalOutlierFactor(KNeighborsQueryMixin, neighbors.LocalOutlierFactor):
    """Finds rows whose local density is lower than that of their k nearest rows.

    Rows tied at the k-th distance share the remaining weight, and duplicate rows do not
    make outliers of their neighbors.

    Parameters
    ----------
    n_neighbors : int
        k. With fewer other rows, all of them count.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.
    contamination : "auto", or a number above 0 and up to 0.5
        The fraction of the training rows to call outliers. "auto" means a factor above 1.5.
    novelty : bool
        False gives `fit_predict`, for the training rows. True gives `predict`, `score_samples` and
        `decision_function`, for new rows.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (rows,)
        About -1 for an ordinary training row, and lower for an outlier.
    offset_ : float
        A row that scores below it is an outlier.
    n_neighbors_ : int
        The k in use.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]])
    array([ 1,  1,  1,  1, -1])
    """

    _INTERNAL_ATTRIBUTES = ("_state", "_density")

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows `X`, and score each against the others. `y` is ignored."""
        self._load_snapshot(self._read_training_data(X)[0])
        return self

    @_available_if_novelty(False, "fit_predict")
    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        """Fit, and return -1 for each outlier among the rows `X`, and 1 for the others."""
        return self.fit(X)._predict()

    @_available_if_novelty(True, "predict")
    def predict(self, X: Any = None) -> Ints:
        """Return -1 for each outlier among the new rows `X`, or with None the training rows."""
        return self._predict(X)

    @_available_if_novelty(True, "decision_function")
    def decision_function(self, X: Any) -> AnyArray:
        """Return `score_samples` less `offset_`, which is below 0 for an outlier."""
        return self._compute_scores(X) - self.offset_

    @_available_if_novelty(True, "score_samples")
    def score_samples(self, X: Any) -> AnyArray:
        """Return the negative outlier factor of each of the new rows `X`."""
        return self._compute_scores(X)

    def _predict(self, X: Any = None) -> Ints:
        return np.where(self._compute_scores(X) < self.offset_, -1, 1)

    def _compute_scores(self, X: Any) -> AnyArray:
        state = self._state
        if X is None:
            return self.negative_outlier_factor_
        matrix, threads = self._validate_queries(X), self._get_thread_count(state.metric)
        factors = compute_outlier_factors(state.reference_set, self._density, matrix, threads)
        return _factors_to_scores(factors, matrix)

    def _check_settings(self) -> None:
        super()._check_settings()
        as_count(self.n_neighbors, "n_neighbors")
        check_boolean(self.novelty, "novelty")
        if get_min_distance(self.metric) < 0:
            raise InputError(
                "A local density needs distances of 0 or more, but those of "
                "metric='inner_product' can be negative. Pass metric='cosine'."
            )
        value = self.contamination
        if not (0 < float(value) <= 0.5 if isinstance(value, numbers.Real) else value == "auto"):
            raise InputError(
                f"contamination must be 'auto', or a number above 0 and up to 0.5, not {value!r}."
            )

    def _build_state(self, snapshot: Snapshot) -> FittedState:
        state = super()._build_state(snapshot)
        if snapshot.extras:
            self._density, scores, offset = _deserialize_extras(snapshot)
        else:
            k, threads = self._clamp_k(len(snapshot.row_ids)), self._get_thread_count(state.metric)
            self._density, factors = fit_local_density(state.reference_set, k, threads)
            scores, offset = _factors_to_scores(factors, snapshot.rows), -_AUTO_OUTLIER_THRESHOLD
            if not isinstance(self.contamination, str):
                offset = float(np.quantile(scores, float(self.contamination)))
        self.negative_outlier_factor_: AnyArray = scores
        self.offset_: float = offset
        self.n_neighbors_ = self._density.k
        return state

    def _clamp_k(self, row_count: int) -> int:
        if row_count < 2:
            raise InputError("LocalOutlierFactor needs 2 or more rows, but n_samples = 1.")
        if (k := as_count(self.n_neighbors, "n_neighbors")) > row_count:
            warn_user(  # Programs filter this warning by scikit-learn's words for it.
                f"n_neighbors ({k}) is greater than the {row_count} rows allow, so "
                "n_neighbors will be set to (n_samples - 1)."
            )
        return min(k, row_count - 1)

    def _create_snapshot(self) -> Snapshot:
        extras = {
            "k": self._density.k,
            "k_distances": self._density.k_distances,
            "reaches": self._density.mean_reachabilities,
            "scores": self.negative_outlier_factor_,
            "offset": float(self.offset_),
        }
        return super()._create_snapshot()._replace(extras=extras)


def _factors_to_scores(factors: Floats, rows: Any) -> AnyArray:
    """Negate the factors. Rows of float32 get scores of float32."""
    dtype = np.float32 if rows.dtype == np.float32 else np.float64
    return np.maximum(-factors, np.finfo(dtype).min).astype(dtype)


def _deserialize_extras(snapshot: Snapshot) -> tuple[LocalDensity, AnyArray, float]:
    extras, row_count = snapshot.extras, len(snapshot.row_ids)
    k = as_count(extras["k"], "k")
    arrays = [np.array(extras[name]) for name in ("k_distances", "reaches", "scores")]
    if k >= row_count or any(a.shape != (row_count,) or a.dtype.kind != "f" for a in arrays):
        raise InputError("The outlier scores do not match the rows.")
    k_distances, mean_reachabilities, scores = arrays
    return LocalDensity(k, k_distances, mean_reachabilities), scores, float(extras["offset"])

"""Neighbor graphs: scikit-learn's two transformers and two functions."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.errors import InputError
from nearkin.estimators.base import NeighborsBase, extract_training_rows
from nearkin.estimators.input_validation import check_boolean
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.query_mixins import GRAPH_MODES, KNeighborsQueryMixin, RadiusQueryMixin
from nearkin.estimators.unsupervised import NearestNeighbors
from nearkin.validation import as_count, check_choice


class _GraphTransformer(NeighborsBase):
    mode: str

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows `X`. `y` is ignored."""
        self._load_snapshot(self._read_training_data(X)[0])
        return self

    @property
    def _n_features_out(self) -> int:
        return self._state.reference_set.next_row_id

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice(self.mode, "mode", GRAPH_MODES)


@register_estimator("KNeighborsTransformer")
class KNeighborsTransformer(
    _GraphTransformer, KNeighborsQueryMixin, neighbors.KNeighborsTransformer
):
    """Turns rows into a sparse graph of their k nearest training rows.

    It feeds estimators that take `metric="precomputed"`, such as TSNE, Isomap and DBSCAN.

    Parameters
    ----------
    mode : "distance" or "connectivity"
        Whether the graph holds distances or ones. With distances each row gets one more entry,
        because a training row finds itself.
    n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix of shape (queries, training rows), each row sorted by distance."""
        k = as_count(self.n_neighbors, "n_neighbors") + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


@register_estimator("RadiusNeighborsTransformer")
class RadiusNeighborsTransformer(
    _GraphTransformer, RadiusQueryMixin, neighbors.RadiusNeighborsTransformer
):
    """Turns rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : "distance" or "connectivity"
        Whether the graph holds distances or ones.
    radius, algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As in `NearestNeighbors`, whose attributes this estimator has too.

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]]).transform([[3]]).toarray()
    array([[0., 2., 2.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.mode, self.radius = mode, radius
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix of shape (queries, training rows), each row sorted by distance."""
        return self.radius_neighbors_graph(X, mode=self.mode)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Return a square CSR matrix that links each row of `X` to its `n_neighbors` nearest.

    `X` may also be a fitted estimator with the same metric. The values are ones, or with
    `mode="distance"` distances. `include_self` says whether a row can be its own neighbor, and
    "auto" allows it in a graph of ones. The other parameters are those of `NearestNeighbors`.

    >>> kneighbors_graph([[0], [1], [5]], 1).indices.tolist()
    [1, 0, 1]
    """
    params = {"metric": metric, "p": p, "metric_params": metric_params}
    options = {"n_jobs": n_jobs, "device": device}
    return _compute_graph("kneighbors_graph", X, n_neighbors, mode, include_self, params, options)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Like `kneighbors_graph`, but links each row to those at most `radius` away."""
    params = {"metric": metric, "p": p, "metric_params": metric_params}
    options = {"n_jobs": n_jobs, "device": device}
    return _compute_graph("radius_neighbors_graph", X, radius, mode, include_self, params, options)


# Pickles refer to the functions by their public names.
kneighbors_graph.__module__ = radius_neighbors_graph.__module__ = "nearkin"


def _compute_graph(
    method: str, X: Any, size: Any, mode: str, include_self: Any, params: Any, options: Any
) -> Any:
    """Call `method` with the k or radius `size`, on `X` or on an estimator fitted to it."""
    check_choice(mode, "mode", GRAPH_MODES)
    if isinstance(include_self, str) and include_self == "auto":
        include_self = mode == "connectivity"
    check_boolean(include_self, "include_self", "'auto', ")
    estimator = X
    if isinstance(X, BaseEstimator):
        check_is_fitted(X)
        for name, value in params.items():
            if not _are_params_equal(value, expected := getattr(X, name, None)):
                raise InputError(
                    f"{name} is {value!r}, but the estimator's is {expected!r}. Pass the same one."
                )
    if not (isinstance(X, NeighborsBase) and hasattr(X, method)):
        estimator = NearestNeighbors(**params, **options).fit(X)
    queries = extract_training_rows(X) if include_self else None
    return getattr(estimator, method)(queries, size, mode)


def _are_params_equal(left: Any, right: Any) -> bool:
    if not (isinstance(left, dict) and isinstance(right, dict)):
        return np.array_equal(left, right)
    return left.keys() == right.keys() and all(_are_params_equal(left[k], right[k]) for k in left)

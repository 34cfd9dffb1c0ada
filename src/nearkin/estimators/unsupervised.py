"""Neighbor search behind scikit-learn's API."""

from typing import Any, Self

from sklearn import neighbors

from nearkin.engines.row_ids import get_write_lock
from nearkin.estimators.base import UpdatableBase
from nearkin.estimators.input_validation import validate_rows
from nearkin.estimators.persistence import register_estimator
from nearkin.estimators.query_mixins import KNeighborsQueryMixin, RadiusQueryMixin


@register_estimator("NearestNeighbors")
class NearestNeighbors(
    KNeighborsQueryMixin, RadiusQueryMixin, UpdatableBase, neighbors.NearestNeighbors
):
    """Exact neighbor search, in place of scikit-learn's estimator of the same name.

    Parameters
    ----------
    n_neighbors : int
        The default k of `kneighbors`.
    radius : float
        The default radius of `radius_neighbors`.
    algorithm : "auto", "ball_tree", "kd_tree" or "brute"
        A hint. It matters only when `metric` is a function: "ball_tree" asserts that the function
        is a true metric, so that a vantage-point tree can skip most calls. The others evaluate
        every pair.
    leaf_size : int
        Accepted, and not used.
    metric : str, function of two rows, or DistanceMetric
        Any metric that scikit-learn's estimator takes, "precomputed" included.
    p : float
        The exponent of "minkowski".
    metric_params : dict or None
        Further arguments of the metric, such as `w`, `V` or `VI`.
    n_jobs : int or None
        The maximum thread count. None and -1 mean all allowed cores, and -2 all but one.
    device : "cpu", "cuda" or "cuda:N"
        Where to search. The results are the same.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric in use: "minkowski" with p=2 is "euclidean", for example.
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and columns.
    row_numbers_ : array of int
        The numbers of the training rows, which `forget` leaves as they are.
    feature_names_in_ : array of str
        The column names, if the training rows had any.

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [10]]).kneighbors([[4]])
    (array([[1., 4.]]), array([[1, 0]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows `X`. `y` is ignored."""
        self._load_snapshot(self._read_training_data(X)[0])
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a copy of the rows `X`, under the next row ids, or fit if there are none yet."""
        with get_write_lock(self):
            self._check_updatable()
            if "_state" not in vars(self):
                return self.fit(X)
            reference_set = self._state.reference_set.append_rows(validate_rows(self, X))
            self._set_state(self._state.replace(reference_set=reference_set))
        return self

"""The base classes of the estimators that search their training rows."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted

from nearkin.array_types import AnyArray, Ints
from nearkin.auto.training_data import check_not_pandas_index
from nearkin.engines.device import validate_device
from nearkin.engines.row_ids import get_write_lock, parse_row_ids
from nearkin.errors import InputError
from nearkin.estimators.input_validation import (
    resolve_n_jobs,
    validate_rows,
    validate_rows_and_targets,
)
from nearkin.estimators.metric_resolution import (
    build_searcher,
    fit_metric_params,
    get_value_check,
    is_python_metric,
    resolve_metric,
)
from nearkin.estimators.persistence import DropInEstimator, declare_fitted_attribute
from nearkin.estimators.state import FittedState, Snapshot
from nearkin.estimators.trees import BinaryTree
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.validation import as_count, check_choice

_ALGORITHMS = ("auto", "ball_tree", "brute", "kd_tree")


def extract_training_rows(X: Any) -> Any:
    """Return the rows of a fitted estimator or of a scikit-learn tree, or else `X` itself."""
    if isinstance(X, BaseEstimator):
        check_is_fitted(X)
        if (X := getattr(X, "_fit_X", None)) is None:
            raise InputError("X is an estimator that cannot give its rows. Pass the rows.")
    return np.asarray(X.data) if isinstance(X, BinaryTree | BallTree | KDTree) else X


class NeighborsBase(DropInEstimator):
    """An estimator that searches its training rows.

    `fit` validates its input into a `Snapshot`, and passes that to `_load_snapshot`, as loading and
    `refit` do. That indexes the rows in `_build_state`, and publishes the result in `_set_state`.

    Each public class lists scikit-learn's class as its last base, for `isinstance`, the tags and
    the mixins. The classes of this package must precede it in the method resolution order, so they
    derive from none of its bases but `BaseEstimator`.
    """

    _INTERNAL_ATTRIBUTES: ClassVar[tuple[str, ...]] = ("_state",)
    # Another thread may replace it, so a query must read it only once.
    _state: FittedState = declare_fitted_attribute()
    # scikit-learn's `fit` copies these and `_fit_X` from an estimator that is passed as X.
    _fit_method, _tree = "brute", None

    def __init__(
        self,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        device: str = "cpu",
    ) -> None:
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params, self.device = metric, p, metric_params, device

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def _check_settings(self) -> None:
        check_choice(self.algorithm, "algorithm", _ALGORITHMS)
        as_count(self.leaf_size, "leaf_size")

    def _read_training_data(
        self, X: Any, y: Any = None, has_targets: bool = False
    ) -> tuple[Snapshot, Any]:
        """Validate the parameters and the data. Return a snapshot without targets, and `y`."""
        # A fit that fails must not leave old rows beside new columns or classes.
        self.__dict__.pop("_state", None)
        self._check_settings()
        metric, params = resolve_metric(self.metric, self.p, self.metric_params)
        X = extract_training_rows(X)
        self._check_sparse_format(X)
        if has_targets:
            X, y = validate_rows_and_targets(self, X, y, reset=True)
        else:
            X = validate_rows(self, X, reset=True)
        names = vars(self).get("feature_names_in_")
        return Snapshot(X, np.arange(X.shape[0]), X.shape[0], metric, params, names), y

    def _load_snapshot(self, snapshot: Snapshot) -> None:
        state = self._build_state(snapshot)
        self.effective_metric_, self.effective_metric_params_ = state.metric, state.metric_params
        self._set_input_features(snapshot)
        self._set_state(state)

    def _build_state(self, snapshot: Snapshot) -> FittedState:
        return self._index_rows(snapshot, None)

    def _index_rows(self, snapshot: Snapshot, active_mask: AnyArray | None) -> FittedState:
        """Index a copy of the rows. Only those in `active_mask` can be neighbors."""
        rows, metric = snapshot.rows, snapshot.metric
        if metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise InputError(
                "A precomputed matrix must be square, with the distances between all training "
                f"rows, but its shape is {rows.shape}."
            )
        if active_mask is not None:
            # The searcher validates only the active rows, and would report other row indices.
            get_value_check(metric)(rows, "X")
        threads, device = self._get_thread_count(metric), validate_device(self.device)
        params = fit_metric_params(metric, snapshot.metric_params, rows, active_mask)
        build = partial(build_searcher, metric, params, self.algorithm, threads, device)
        row_ids, next_row_id = snapshot.row_ids, snapshot.next_row_id
        reference_set = ReferenceSet(rows, active_mask, build, row_ids, next_row_id)
        return FittedState(reference_set, metric, params)

    def _set_state(self, state: Any) -> None:
        """Publish `state`, and set the public attributes that an update can change."""
        self._state, self.n_samples_fit_ = state, state.reference_set.row_count

    def _create_snapshot(self) -> Snapshot:
        return self._state.to_snapshot()._replace(feature_names=vars(self).get("feature_names_in_"))

    @property
    def _fit_X(self) -> Any:
        """The training rows, under the name by which scikit-learn and its users read them."""
        reference_set = self._state.reference_set
        if reference_set.active_count < reference_set.next_row_id:
            raise AttributeError("This model has left out or forgotten some of its rows.")
        return reference_set.get_active_rows()

    def _validate_queries(self, X: Any) -> Any:
        """Return the queries as a dense or CSR matrix, or None for the training rows."""
        if X is None:
            return None
        self._check_sparse_format(X)
        return validate_rows(self, X)

    def _check_sparse_format(self, X: Any) -> None:
        if self.metric == "precomputed" and issparse(X) and X.format in ("bsr", "dia", "dok"):
            raise TypeError(
                f"The {X.format} format is not supported due to its handling of explicit zeros, "
                "which in a graph are distances. Build the graph as CSR, CSC, COO or LIL."
            )

    def _get_thread_count(self, metric: Any) -> int | None:
        if self.n_jobs is not None:
            return resolve_n_jobs(self.n_jobs)
        # Threads would only contend for the GIL, and the function may not be thread-safe.
        return 1 if is_python_metric(metric) else None


class UpdatableBase(NeighborsBase):
    """An update publishes its new state last, so one that fails changes nothing."""

    @property
    def row_numbers_(self) -> Ints:
        """The numbers of the training rows, in ascending order."""
        return self._state.reference_set.row_ids

    def forget(self, rows: Any) -> Self:
        """Remove the training rows with these numbers. The other rows keep theirs."""
        check_not_pandas_index(rows)
        row_ids = parse_row_ids(rows, "rows")
        with get_write_lock(self):
            self._check_updatable()
            self._set_state(self._state.remove_rows(row_ids))
        return self

    def refit(self) -> Self:
        """Fit again on the rows that the model holds, with its current parameters.

        The rows keep their numbers.
        """
        with get_write_lock(self):
            self._load_snapshot(self._prepare_refit(self._create_snapshot()))
        return self

    def _check_updatable(self) -> None:
        if vars(self).get("_state", self).metric == "precomputed":
            raise InputError(
                "A model on precomputed distances cannot add or forget rows, because each row is "
                "also a column of every query. Fit it again on the new matrix."
            )

    def _prepare_refit(self, snapshot: Snapshot) -> Snapshot:
        """Discard what the earlier fit derived from the rows or from the parameters."""
        self._check_settings()
        metric, params = resolve_metric(self.metric, self.p, self.metric_params)
        if (metric == "precomputed") != (snapshot.metric == "precomputed"):
            raise InputError(
                "refit cannot turn rows into precomputed distances, or those into rows. Call fit."
            )
        return snapshot._replace(metric=metric, metric_params=params)

"""k-NN imputation behind scikit-learn's API."""

import numbers
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import impute
from sklearn.base import OneToOneFeatureMixin
from sklearn.impute import MissingIndicator
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError
from nearkin.estimators.input_validation import check_boolean, resolve_n_jobs
from nearkin.estimators.persistence import DropInEstimator, register_estimator
from nearkin.estimators.state import Snapshot
from nearkin.masked_arrays import fill_masked_values
from nearkin.neighbors.distance_weights import Weighting, check_weighting
from nearkin.neighbors.knn_imputation import DonorIndex
from nearkin.search.pairwise_functions import compute_callable_pairwise
from nearkin.validation import as_count, check_choice, check_no_infinity

_FLOAT_DTYPES = (np.float64, np.float32, np.float16)


@register_estimator("KNNImputer")
class KNNImputer(DropInEstimator, impute.KNNImputer):
    """Imputes a missing value with the mean of the k nearest training rows that have that column.

    Rows tied at the k-th distance share the remaining weight equally. A row that has no observed
    column in common with the query is no neighbor. Without any neighbor, the column's mean is used.

    Parameters
    ----------
    missing_values : number, NaN, None or pandas.NA
        The marker of a missing value.
    n_neighbors, weights
        As in `KNeighborsClassifier`.
    metric : "nan_euclidean" or function
        A function gets two rows and the keyword `missing_values`.
    copy : bool
        If False, `transform` may fill the caller's array in place.
    add_indicator : bool
        Whether to append an indicator for each column that had missing values at the fit.
    keep_empty_features : bool
        Whether columns that had no value at the fit become zeros. Otherwise they are dropped.
    n_jobs : int or None
        As in `NearestNeighbors`.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator, or None without `add_indicator`
    n_samples_fit_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, 10], [2, None], [3, 30], [9, 90]])[1]
    array([ 2., 20.])
    """

    _INTERNAL_ATTRIBUTES = ("_donors",)

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weighting = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values, self.n_neighbors, self.weights = missing_values, n_neighbors, weights
        self.metric, self.copy, self.n_jobs = metric, copy, n_jobs
        self.add_indicator, self.keep_empty_features = add_indicator, keep_empty_features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = _is_nan_marker(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_donors")

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        return len(self._donors.rows)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of the rows `X`, which may have missing values. `y` is ignored."""
        self.__dict__.pop("_donors", None)
        rows = self._validate_rows(X, reset=True, copy=not _is_nan_marker(self.missing_values))
        self._load_snapshot(self._rows_to_snapshot(rows))
        return self

    def transform(self, X: Any) -> AnyArray:
        """Return the rows `X` with their missing values imputed."""
        check_is_fitted(self)
        donors, rows = self._donors, self._validate_rows(X, reset=False, copy=self.copy)
        indicator, threads, metric = self.indicator_, resolve_n_jobs(self.n_jobs), None
        is_missing = None if indicator is None else np.isnan(rows[:, indicator.features_])
        if callable(self.metric):
            metric = partial(self._compute_distances, self._restore_missing_markers(donors.rows))
            threads = threads or 1
        donors.impute(rows, self.n_neighbors, self.weights, threads, metric)
        if self.keep_empty_features:
            rows[:, ~donors.is_observed_column] = 0
        elif not donors.is_observed_column.all():
            rows = rows[:, donors.is_observed_column]
        return rows if is_missing is None else np.hstack([rows, is_missing])

    def get_feature_names_out(self, input_features: Any = None) -> AnyArray:
        """Return the names of the columns that `transform` returns."""
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        output_names = names[self._donors.is_observed_column | self.keep_empty_features]
        if self.indicator_ is None:
            return output_names
        return np.concatenate([output_names, self.indicator_.get_feature_names_out(names)])

    def _check_settings(self) -> None:
        as_count(self.n_neighbors, "n_neighbors")
        check_weighting(self.weights)
        if not callable(self.metric):
            check_choice(self.metric, "metric", ["nan_euclidean"], "a function or ")
        for name in ("copy", "add_indicator", "keep_empty_features"):
            check_boolean(getattr(self, name), name)
        marker = self.missing_values
        if not (_is_nan_marker(marker) or isinstance(marker, numbers.Real)):
            raise InputError(f"missing_values must be a number or NaN, not {marker!r}.")

    def _validate_rows(self, X: Any, reset: bool, copy: bool) -> AnyArray:
        """Return writable floats, with NaN for each missing value."""
        self._check_settings()
        is_nan = _is_nan_marker(self.missing_values)
        options = {"ensure_all_finite": "allow-nan" if is_nan else True, "force_writeable": True}
        X = fill_masked_values(X, np.nan if is_nan else self.missing_values)
        rows = validate_data(self, X, reset=reset, dtype=_FLOAT_DTYPES, copy=copy, **options)
        if not is_nan:
            rows[rows == self.missing_values] = np.nan
        return rows

    def _restore_missing_markers(self, rows: AnyArray) -> AnyArray:
        if _is_nan_marker(self.missing_values):
            return rows
        return np.where(np.isnan(rows), self.missing_values, rows)

    def _compute_distances(self, rows: AnyArray, queries: AnyArray) -> Floats:
        function = partial(self.metric, missing_values=self.missing_values)
        return compute_callable_pairwise(function, self._restore_missing_markers(queries), rows)

    def _rows_to_snapshot(self, rows: AnyArray) -> Snapshot:
        names = vars(self).get("feature_names_in_")
        return Snapshot(rows, np.arange(len(rows)), len(rows), "nan_euclidean", {}, names)

    def _create_snapshot(self) -> Snapshot:
        return self._rows_to_snapshot(self._donors.rows)

    def _load_snapshot(self, snapshot: Snapshot) -> None:
        rows = np.array(snapshot.rows, np.result_type(snapshot.rows.dtype, np.float16), order="C")
        check_no_infinity(rows, "X")
        self._set_input_features(snapshot)
        self.indicator_ = None
        if self.add_indicator:
            indicator = MissingIndicator(error_on_new=False).fit(rows)
            self.indicator_ = indicator.set_params(missing_values=self.missing_values)
        self._donors = DonorIndex(rows)


def _is_nan_marker(marker: Any) -> bool:
    """None and pandas.NA become NaN when a table is read as floats."""
    if isinstance(marker, numbers.Real):
        return bool(marker != marker)
    return marker is None or type(marker).__name__ == "NAType"

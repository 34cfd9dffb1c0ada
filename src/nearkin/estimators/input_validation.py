"""Validates X, y and `n_jobs` by scikit-learn's conventions.

`validate_data` takes longer than a small query, so a fast path skips it where it has no effect.
"""

import numbers
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError, warn_user
from nearkin.masked_arrays import check_not_masked, fill_masked_values
from nearkin.parallel import count_allowed_cores
from nearkin.validation import as_matrix, check_finite_array

# The searchers check for NaN and infinity while they read the rows.
_VALIDATION_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}
# A longer list or data frame is not converted speculatively for the fast path.
_MAX_FAST_PATH_ROWS = 1000


def resolve_n_jobs(n_jobs: Any) -> int | None:
    """Return the number of threads, or None for all allowed cores."""
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputError(
            "n_jobs must be a number of threads, None or -1 for all cores, or -2 for all but "
            f"one, not {n_jobs!r}."
        )
    return int(n_jobs) if int(n_jobs) > 0 else max(1, count_allowed_cores() + 1 + int(n_jobs))


def check_boolean(value: Any, name: str, others: str = "") -> None:
    """Raise unless `value` is a Boolean. `others` lists further valid values for the message."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be {others}True or False, not {value!r}.")


def warn_if_column_vector(y: Any) -> None:
    """Warn that `y` will be flattened, in the words that scikit-learn's checks match."""
    if getattr(y, "shape", ())[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn_user(message, DataConversionWarning)


def validate_rows(estimator: Any, X: Any, reset: bool = False) -> Any:
    """Return a dense or CSR matrix. Check its columns, or with `reset` record them."""
    X = _remove_mask(estimator, X)
    if (matrix := _try_fast_validation(estimator, X, reset)) is not None:
        return matrix
    return _to_numeric_matrix(validate_data(estimator, X, reset=reset, **_VALIDATION_OPTIONS))


def validate_rows_and_targets(estimator: Any, X: Any, y: Any, reset: bool) -> tuple[Any, AnyArray]:
    """Like `validate_rows`. Also return `y` as a dense array with the same row count."""
    check_not_masked(y, "y")
    X = _remove_mask(estimator, X)
    matrix, targets = _try_fast_validation(estimator, X, reset), _try_convert_array(y, "biufU")
    if (
        matrix is not None
        and targets is not None
        and targets.shape == matrix.shape[:1]
        and (targets.dtype.kind != "f" or np.count_nonzero(np.isfinite(targets)) == len(targets))
    ):
        return matrix, targets
    X, y = validate_data(estimator, X, y, reset=reset, multi_output=True, **_VALIDATION_OPTIONS)
    return _to_numeric_matrix(X), y.toarray() if issparse(y) else y


def to_target_matrix(y: AnyArray) -> Floats:
    """Return regression targets as floats of shape (rows, outputs)."""
    if y.dtype == np.float64:  # `validate_rows_and_targets` has checked the values.
        return y.reshape(len(y), -1)
    try:
        targets = y.astype(np.float64).reshape(len(y), -1)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must hold numbers ({error}). For labels, use KNeighborsClassifier."
        ) from None
    check_finite_array(targets, "y")
    return targets


def _remove_mask(estimator: Any, X: Any) -> Any:
    """Convert masked values to NaN if the metric allows missing values. Otherwise raise."""
    if estimator.metric == "nan_euclidean":
        return fill_masked_values(X)
    check_not_masked(X, "X")
    return X


def _to_numeric_matrix(X: Any) -> Any:
    return X if issparse(X) else as_matrix(X, "X")


def _try_convert_array(values: Any, kinds: str) -> AnyArray | None:
    if type(values) is list and len(values) <= _MAX_FAST_PATH_ROWS:
        try:
            values = np.array(values)
        except TypeError, ValueError:
            return None
    return values if type(values) is np.ndarray and values.dtype.kind in kinds else None


def _try_fast_validation(estimator: Any, X: Any, reset: bool) -> AnyArray | None:
    """Return the matrix if `validate_data` would neither convert it, warn nor raise."""
    attributes = estimator.__dict__
    if (names := attributes.get("feature_names_in_")) is not None:
        if reset or not _is_small_frame(X, names):
            return None
        X = X.to_numpy()
    matrix = _try_convert_array(X, "biuf")
    if matrix is None or matrix.ndim != 2 or not matrix.size:
        return None
    if reset:
        estimator.n_features_in_ = matrix.shape[1]
    return matrix if matrix.shape[1] == attributes.get("n_features_in_") else None


def _is_small_frame(X: Any, names: AnyArray) -> bool:
    if type(X).__name__ != "DataFrame" or not type(X).__module__.startswith(("pandas", "polars")):
        return False
    return len(X) <= _MAX_FAST_PATH_ROWS and list(X.columns) == names.tolist()

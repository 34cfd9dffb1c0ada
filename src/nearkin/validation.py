"""Validation of user arguments. Engines and kernels trust the results."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked

# Takes a dense or CSR matrix and its name, and raises `InputError` if it cannot be searched.
MatrixCheck = Callable[[Any, str], None]

# Elements tested at a time: few enough to stay in the CPU cache.
_BLOCK_ELEMENTS = 1 << 17
# Up to this many elements, a finite sum of squares is the fastest proof that all are finite.
_MAX_DOT_PRODUCT_ELEMENTS = 1024


def is_sparse(matrix: Any) -> bool:
    """Return whether `matrix` is a SciPy sparse matrix, without the slow import of SciPy."""
    return hasattr(matrix, "tocsr")


def as_matrix(values: Any, name: str) -> AnyArray:
    """Return a two-dimensional array of real numbers, without a copy if it is one already."""
    if type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "biuf":
        return values
    if is_sparse(values):
        raise InputError(f"{name} is sparse. Call .toarray(), or use nearkin.NearestNeighbors.")
    check_not_masked(values, name)
    try:
        matrix = np.asarray(values)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a table of numbers: {error}") from None
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but its dtype is {matrix.dtype}.")
    if matrix.ndim != 2:
        raise InputError(
            f"{name} must have two dimensions (rows x columns), but its shape is {matrix.shape}. "
            "Use .reshape(1, -1) for one row, or .reshape(-1, 1) for one column."
        )
    return matrix


def _mark_finite(block: AnyArray) -> AnyArray:
    if block.dtype.itemsize > 8:  # Extended precision can be finite and still overflow float64.
        return np.abs(block) <= np.finfo(np.float64).max
    return np.isfinite(block)


def find_non_finite(matrix: AnyArray) -> tuple[int, int] | None:
    """Return the row and column of the first element that is not a finite float64, if any."""
    if matrix.dtype.kind != "f":
        return None
    if matrix.size <= _MAX_DOT_PRODUCT_ELEMENTS and float(np.vdot(matrix, matrix)) < math.inf:
        return None
    block_rows = max(1, _BLOCK_ELEMENTS // max(1, matrix.shape[1]))
    for start in range(0, len(matrix), block_rows):
        block = matrix[start : start + block_rows]
        if block.itemsize in (4, 8) and math.isfinite(np.einsum("ij->", block)):
            continue  # A sum takes a fraction of the time of the test below.
        if not (is_finite := _mark_finite(block)).all():
            row, column = np.argwhere(~is_finite)[0]
            return start + int(row), int(column)
    return None


def check_finite_array(matrix: AnyArray, name: str) -> None:
    """Raise `InputError` if a dense matrix contains NaN or infinity."""
    if index := find_non_finite(matrix):
        value = "NaN" if np.isnan(matrix[index]) else "infinity, or a value too large for float64,"
        raise InputError(
            f"{name} contains {value} at row {index[0]}, column {index[1]}. "
            "Replace the value, or leave the row out."
        )


def check_finite(matrix: Any, name: str) -> None:
    """Raise `InputError` for NaN, infinity, or a sparse matrix with out-of-range indices."""
    if not is_sparse(matrix):
        return check_finite_array(matrix, name)
    try:  # `check_format` may replace a matrix's arrays, so it is called on a new matrix.
        type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape).check_format()
    except ValueError as error:
        raise InputError(f"{name} is a damaged sparse matrix: {error}.") from None
    if not np.isfinite(matrix.data).all():
        value = "NaN" if np.isnan(matrix.data).any() else "infinity"
        raise InputError(f"{name} contains {value}. Replace the value, or leave the row out.")


def check_no_infinity(matrix: Any, name: str) -> None:
    """Raise `InputError` for infinity. NaN is accepted as a missing value."""
    values = matrix.data if is_sparse(matrix) else matrix
    if values.size and np.isinf([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]).any():
        raise InputError(f"{name} contains infinity. Replace it, with NaN if the value is missing.")


def check_distances(matrix: Any, name: str) -> None:
    """Raise `InputError` unless all values are finite and nonnegative."""
    check_finite(matrix, name)
    values = matrix.data if is_sparse(matrix) else matrix
    if values.size and values.min() < 0:
        raise InputError(
            f"Negative values in data passed to precomputed distance matrix {name}. "
            "If they are similarities, convert them to distances first."
        )


def as_count(value: Any, name: str) -> int:
    """Return `value` as a positive integer."""
    if type(value) is int and value > 0:
        return value
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def as_radii(radius: Any, name: str, query_count: int, minimum: float = 0.0) -> Floats:
    """Return one radius per query."""
    check_not_masked(radius, name)
    try:
        radii = np.asarray(radius)
    except ValueError:  # A ragged list.
        radii = np.asarray(radius, object)
    if radii.dtype.kind not in "iuf" or not (radii >= minimum).all():
        expected = "a distance of 0 or more" if minimum == 0 else "a number"
        raise InputError(f"{name} must be {expected}, not {radius!r}.")
    if radii.shape not in ((), (query_count,)):
        raise InputError(
            f"{name} must be one number, or one for each of the {query_count} queries, "
            f"but its shape is {radii.shape}."
        )
    return np.broadcast_to(radii.astype(np.float64, copy=False), query_count)


def as_row_mask(mask: Any, name: str, row_count: int) -> AnyArray:
    """Return a contiguous array of one boolean per row."""
    check_not_masked(mask, name)
    try:
        array = np.asarray(mask)
    except ValueError:  # A ragged list.
        array = np.asarray(mask, object)
    if array.dtype != bool:
        raise InputError(
            f"{name} must hold booleans, but its dtype is {array.dtype}. "
            "To allow a list of ids, pass np.isin(index.ids, allowed_ids)."
        )
    if array.shape != (row_count,):
        raise InputError(
            f"{name} must have one boolean for each of the {row_count} rows, in the order of ids, "
            f"but its shape is {array.shape}."
        )
    return np.ascontiguousarray(array)


def check_choice(value: Any, name: str, choices: Collection[str], alternatives: str = "") -> None:
    """Raise `InputError` unless `value` is in `choices`. `alternatives` names other valid types."""
    if not (isinstance(value, str) and value in choices):
        names = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be {alternatives}one of {names}, not {value!r}.")

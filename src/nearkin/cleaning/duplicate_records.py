"""Finds identical rows, and distinguishes duplicated records from independent observations."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from nearkin.array_types import AnyArray, Ints
from nearkin.engines.dense import as_kernel_matrix
from nearkin.engines.duplicate_groups import find_first_occurrences
from nearkin.engines.sparse import to_canonical_csr
from nearkin.kernels.rows import as_rows

# With at most this many distinct rows, they cannot validate each other.
_FEW_DISTINCT_ROWS = 20
# If the median distinct row occurs this often, the columns have few combinations of values.
_MIN_MEDIAN_REPEAT_COUNT = 8
# Repeats are independent observations if the target varies in this fraction of the repeated rows.
_MIN_VARYING_FRACTION = 0.05
# Fewer duplicates barely bias a score, and grouped validation costs rows and time.
_MIN_DUPLICATE_FRACTION = 0.03


def find_first_equal_rows(*matrices: Any) -> Ints:
    """Return each row's first occurrence in the column-wise join of dense or CSR `matrices`."""
    indices = [_find_first_in_matrix(matrix) for matrix in matrices if matrix.shape[1]]
    if len(indices) == 1:
        return indices[0]
    zeros = np.zeros(matrices[0].shape[0], np.int64)  # In case there are no columns.
    return _find_first_in_matrix(np.column_stack([zeros, *indices]))


def _find_first_in_matrix(matrix: Any) -> Ints:
    if issparse(matrix):
        rows, seen = to_canonical_csr(matrix), dict[bytes, int]()
        spans = map(slice, rows.indptr, rows.indptr[1:], strict=False)
        keys = (rows.indices[span].tobytes() + rows.data[span].tobytes() for span in spans)
        return np.array([seen.setdefault(key, index) for index, key in enumerate(keys)], np.int64)
    if matrix.dtype.kind == "f":  # Rows are compared as bytes, so -0.0 and NaN are normalized.
        matrix = np.add(matrix, 0, dtype=matrix.dtype if matrix.itemsize == 4 else np.float64)
        matrix[np.isnan(matrix)] = np.nan
    return find_first_occurrences(as_rows(as_kernel_matrix(matrix, 1)).data, np.arange(len(matrix)))


def are_repeats_independent(first_indices: Ints, targets: AnyArray) -> bool:
    """Return whether identical rows are separate observations, as in a table of few categories."""
    counts = np.bincount(first_indices)
    counts = counts[counts > 0]
    if 2 * np.count_nonzero(counts == 1) > len(first_indices):
        return False
    # The counts of a table that was concatenated with itself have a common divisor.
    return bool(
        len(counts) <= _FEW_DISTINCT_ROWS
        or np.median(counts) >= _MIN_MEDIAN_REPEAT_COUNT * np.gcd.reduce(counts)
        or _has_varying_targets(first_indices, targets)
    )


def _has_varying_targets(first_indices: Ints, targets: AnyArray) -> bool:
    varying_count = len(np.unique(first_indices[targets != targets[first_indices]]))
    repeated_count = np.count_nonzero(np.bincount(first_indices) > 1)
    return bool(varying_count >= _MIN_VARYING_FRACTION * repeated_count)


def group_duplicates(targets: AnyArray, *matrices: Any) -> Ints | None:
    """Return each row's group index, or None unless duplicated records would bias validation."""
    indices = find_first_equal_rows(*matrices)
    if np.mean(indices != np.arange(len(indices))) < _MIN_DUPLICATE_FRACTION:
        return None
    if are_repeats_independent(indices, targets) or _has_varying_targets(indices, targets):
        return None
    return np.unique(indices, return_inverse=True)[1]

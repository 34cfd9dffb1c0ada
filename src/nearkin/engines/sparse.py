"""Euclidean, Manhattan and cosine search among wide sparse rows."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nearkin.array_types import Floats, Ints, as_readonly
from nearkin.engines.brute_force import RowsEngine, as_kernel_floats
from nearkin.engines.engine import Queries
from nearkin.kernels import distance, inverted_index
from nearkin.kernels.collector import Collector
from nearkin.kernels.simd import VECTOR_WIDTH

SPARSE_METRICS = {
    "euclidean": distance.EUCLIDEAN,
    "manhattan": distance.MANHATTAN,
    "cosine": distance.COSINE,
}

# Rows whose overlaps with a query are summed together, with random access to 256 KB.
_PANEL_ROWS = 1 << 15


def to_canonical_csr(rows: Any) -> Any:
    """Copy a matrix to CSR format with float64 values, and sorted, unique column indices."""
    rows = csr_array(rows, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    return rows


def _as_kernel_csr(matrix: Any) -> inverted_index.CsrMatrix:
    indptr, indices = (
        as_readonly(np.asarray(ids, np.int64)) for ids in (matrix.indptr, matrix.indices)
    )
    return inverted_index.CsrMatrix(indptr, indices, as_kernel_floats(matrix.data))


def _reduce_rows(combine: np.ufunc, rows: Any, values: Floats) -> Floats:
    result, nonempty = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
    result[nonempty] = combine.reduceat(values, rows.indptr[:-1][nonempty])
    return result


def normalize_sparse_rows(rows: Any) -> Any:
    """Do as `to_canonical_csr`, and scale every nonempty row to unit length."""
    rows = to_canonical_csr(rows)
    counts = np.diff(rows.indptr)
    # Dividing by the largest value first prevents overflow and underflow of the squares.
    rows.data /= np.repeat(_reduce_rows(np.maximum, rows, np.abs(rows.data)), counts)
    rows.data /= np.repeat(np.sqrt(_reduce_rows(np.add, rows, np.square(rows.data))), counts)
    return rows


class SparseEngine(RowsEngine):
    """Takes input from `to_canonical_csr`, or for cosine from `normalize_sparse_rows`."""

    def __init__(self, rows: Any, metric: str) -> None:
        super().__init__(rows)
        self._metric = SPARSE_METRICS[metric]
        if rows.shape[1] <= rows.nnz:
            used, indices = np.arange(rows.shape[1]), rows.indices
        else:  # Hashed features have up to billions of columns, so only nonempty ones are indexed.
            used, indices = np.unique(rows.indices, return_inverse=True)
        compact = csr_array((rows.data, indices, rows.indptr), (rows.shape[0], len(used) + 1))
        self._columns, self._by_column = np.append(used, rows.shape[1]), compact.tocsc()
        self._norms = np.append(self._compute_reduced_norms(rows), np.zeros(VECTOR_WIDTH))
        # The expected number of stored values in the columns of a query.
        self._overlap_count = (
            np.square(np.diff(self._by_column.indptr), dtype=float).sum() / rows.shape[0]
        )

    def compute_default_distances(self, queries: Queries | None, indices: Ints) -> Floats:
        """Return the distance to a row of the median norm that shares no column with the query."""
        if self._metric == distance.COSINE:
            return np.ones(len(indices))
        norms = self._norms[: self.groups.group_count]
        median = np.median(norms)
        if np.isclose(norms, median, rtol=1e-12, atol=0).mean() < 0.5:
            return np.full(len(indices), np.nan)
        with np.errstate(over="ignore"):
            sums = median + (
                norms[indices] if queries is None else self._compute_reduced_norms(queries[indices])
            )
        return sums if self._metric == distance.MANHATTAN else np.sqrt(sums)

    def estimate_query_seconds(self, k: int) -> float:
        return 1e-9 * (self.groups.group_count + self._overlap_count) + 2e-6 * k

    def get_batch_size(self, workspace: int) -> int:
        return min(256, workspace // (64 * (self.rows.nnz // self.groups.group_count + 1)))

    def get_min_workspace(self) -> int:
        return 8 * _PANEL_ROWS + 64 * self.rows.nnz // self.groups.group_count

    def search_block(self, block: Any, collector: Collector) -> None:
        rows = inverted_index.SparseRows(
            _as_kernel_csr(self.rows), _as_kernel_csr(self._by_column), as_readonly(self._norms)
        )
        cursors = np.empty(np.diff(block.indptr).max(), np.int64)
        columns = self._columns.searchsorted(block.indices)
        columns[self._columns[columns] != block.indices] = len(self._columns) - 1
        queries = _as_kernel_csr(block), columns, self._compute_reduced_norms(block)
        inverted_index.scan_sparse(
            collector, self._metric, *queries, rows, np.empty(_PANEL_ROWS), cursors
        )

    def _compute_reduced_norms(self, rows: Any) -> Floats:
        with np.errstate(over="ignore"):
            transform = np.abs if self._metric == distance.MANHATTAN else np.square
            return _reduce_rows(np.add, rows, transform(rows.data))

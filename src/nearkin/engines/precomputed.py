"""Searches a precomputed distance matrix."""

import zlib
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Ints, as_readonly
from nearkin.engines.brute_force import RowsEngine, as_kernel_floats, is_stopped, push_candidates
from nearkin.engines.dense import SECONDS_PER_BYTE
from nearkin.engines.engine import Queries
from nearkin.errors import InputError
from nearkin.kernels.collector import Collector, push_distance_block
from nearkin.parallel import ParallelJob, get_step_elements


def _compute_checksum(matrix: AnyArray, threads: int | None) -> int:
    """Sum the bit patterns of each row and of each column, and hash the sums."""
    by_row, by_column = np.empty(len(matrix), np.uint64), []

    def sum_slice(part: slice) -> None:
        step = max(1, get_step_elements() // matrix.shape[1])
        sums = np.zeros(matrix.shape[1], np.uint64)
        for start in range(part.start, part.stop, step):
            chunk = slice(start, min(start + step, part.stop))
            bits = as_kernel_floats(matrix[chunk]).view(np.uint64)
            by_row[chunk] = bits.sum(axis=1)
            sums += bits.sum(axis=0)
        by_column.append(sums)

    ParallelJob(matrix.size * 8 * SECONDS_PER_BYTE, threads).run_slices(sum_slice, len(matrix))
    return zlib.crc32(np.append(by_row, sum(by_column)).astype("<u8").tobytes())


class DistanceRows:
    """Queries that are rows of a distance matrix, dense or CSR.

    A row can be as long as the index, so a block holds only row indices and copies nothing.
    """

    def __init__(self, matrix: Any) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self._matrix = matrix

    def __getitem__(self, batch: Ints) -> tuple[Any, Ints]:
        return self._matrix, batch


class PrecomputedEngine(RowsEngine):
    """Indexed row i is column `columns[i]`, or column i. Unstored sparse entries are skipped.

    Only self-queries read `rows`. A dense matrix is too large to copy for that alone, so it is
    shared with the caller, and a checksum detects modifications.
    """

    def __init__(self, rows: Any, columns: Ints | None, threads: int | None) -> None:
        is_dense = isinstance(rows, np.ndarray)
        super().__init__(as_readonly(rows) if is_dense else rows.copy())
        self._columns, self._threads = columns, threads
        self._checksum = _compute_checksum(rows, threads) if is_dense else None

    def check_unchanged(self) -> None:
        """Raise `InputError` if the caller has modified the matrix since construction."""
        expected = self._checksum
        if expected is not None and expected != _compute_checksum(self.rows, self._threads):
            raise InputError(
                "The precomputed matrix has changed since fit, and X=None needs it as it was. "
                "Fit again, or give fit a copy."
            )

    def get_rows(self) -> Queries:
        return DistanceRows(self.rows)

    def estimate_query_seconds(self, k: int) -> float:
        return 2e-9 * self.rows.size / self.groups.group_count + 1e-7 * k

    def get_batch_size(self, workspace: int) -> int:
        return 4096

    def search_block(self, block: tuple[Any, Ints], collector: Collector) -> None:
        matrix, batch = block
        # The size of a sparse matrix is the number of its stored values.
        step = max(1, get_step_elements() * matrix.shape[0] // max(1, matrix.size))
        for start in range(0, len(batch), step):
            if is_stopped(collector):
                return
            rows = matrix[batch[start : start + step]]
            if self._columns is not None:
                rows = rows[:, self._columns]
            if isinstance(rows, np.ndarray):
                push_distance_block(collector, start, 0, as_kernel_floats(rows))
            else:
                rows.sum_duplicates()  # SciPy's semantics. `rows` is a copy.
                queries = start + np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
                push_candidates(collector, queries, rows.indices, rows.data)

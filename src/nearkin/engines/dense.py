"""The base of the engines that own a copy of dense rows, and the preparation of their input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, Records, allocate_aligned
from nearkin.engines.engine import Engine, Queries, RowSubset, take_rows
from nearkin.kernels.bounding_norm import BoundingNorm, normalize_points
from nearkin.kernels.distance import MINKOWSKI, Metric
from nearkin.kernels.partition_tree import find_leaves
from nearkin.kernels.rows import DTYPE_CODES
from nearkin.kernels.simd import pad_to_vector
from nearkin.parallel import ParallelJob
from nearkin.validation import check_finite_array, find_non_finite

# The time that one core takes to copy a byte to fresh memory.
SECONDS_PER_BYTE = 3e-10


def as_kernel_matrix(matrix: AnyArray, threads: int | None) -> AnyArray:
    """Return the matrix in C order and in a dtype that kernels read, copying only if necessary."""
    if matrix.dtype in DTYPE_CODES and matrix.flags.c_contiguous:
        return matrix
    dtype: np.dtype[Any]
    if matrix.dtype == bool:
        dtype = np.dtype(np.uint8)
    elif (dtype := matrix.dtype.newbyteorder("=")) not in DTYPE_CODES:
        check_finite_array(matrix, "X")
        dtype = np.dtype(np.float64)
    copy = np.empty(matrix.shape, dtype)
    job = ParallelJob(4 * copy.nbytes * SECONDS_PER_BYTE, threads)
    job.run_slices(lambda part: np.copyto(copy[part], matrix[part], "unsafe"), len(copy))
    return copy


def copy_rows(source: AnyArray, indices: Ints | None, part: slice, out: AnyArray) -> None:
    """Copy a part of `source[indices]` to `out`, and check that it is finite while in the cache."""
    size = max(1, (1 << 18) // source[0].nbytes)
    for start in range(part.start, part.stop, size):
        chunk = slice(start, min(start + size, part.stop))
        out[chunk] = source[chunk] if indices is None else source.take(indices[chunk], 0)
        if find_non_finite(out[chunk]):
            check_finite_array(source, "X")


def sample_indices(count: int, size: int) -> Ints:
    """Return `min(count, size)` ascending indices below `count`: one from each equal stratum."""
    size = min(count, size)
    strata = np.arange(size)
    jitter = (strata * strata * 40503 + 128) & 255  # So that periodic data does not alias.
    return strata * count // size + (jitter * (count // size) >> 8)


def pad_queries(block: AnyArray) -> Floats:
    """Return queries as kernels take them: float64, zero-padded to full vectors."""
    column_count = block.shape[1]
    is_wide = column_count > 64  # Otherwise zeroing all is faster than zeroing the padding.
    queries = allocate_aligned(
        np.float64, len(block), pad_to_vector(column_count), is_zeroed=not is_wide
    )
    queries[:, :column_count] = block
    if is_wide:
        queries[:, column_count:] = 0
    return queries


class DenseEngine(Engine):
    """An engine over `data`, which has one row per group."""

    data: AnyArray
    metric: Metric

    def get_rows(self) -> RowSubset:
        return RowSubset(self.data, self.get_row_groups())

    def get_min_workspace(self) -> int:
        return 40 * self.data.shape[1]

    def estimate_pair_seconds(self) -> float:
        """Estimate the time that one exact distance takes."""
        return 8e-9 + self.data.shape[1] * (2e-8 if self.metric.kind == MINKOWSKI else 2e-10)


# Elements of the rows whose leaves are located together: they stay in the cache.
_LOCATE_ELEMENTS = 1 << 15


def to_points(norm: BoundingNorm, block: AnyArray, is_padded: bool = False) -> AnyArray:
    """Return the rows of `block`, scaled to unit length if `norm` requires it.

    Unless `is_padded`, the result has the shape of `block`, and may be `block` itself.
    """
    if not (norm.is_normalized or is_padded):
        return block
    points = pad_queries(block)
    if norm.is_normalized:
        normalize_points(points)
    return points if is_padded else points[:, : block.shape[1]]


def find_point_leaves(nodes: Records, points: AnyArray) -> Ints:
    """Return the leaf of a tree of splits that contains each point."""
    leaves = np.empty(len(points), np.int64)
    find_leaves(nodes, np.array(points, np.float64, order="C"), leaves)
    return leaves


def locate_leaves(
    find_chunk_leaves: Callable[[slice], Ints], shape: tuple[int, ...], threads: int | None
) -> Ints:
    """Return the leaf of each row of a matrix of `shape`, a chunk at a time and in parallel."""
    leaves, size = np.empty(shape[0], np.int64), max(64, _LOCATE_ELEMENTS // shape[1])

    def locate_slice(part: slice) -> None:
        for start in range(part.start, part.stop, size):
            chunk = slice(start, min(start + size, part.stop))
            leaves[chunk] = find_chunk_leaves(chunk)

    ParallelJob(shape[0] * (2e-8 + shape[1] * 5e-10), threads).run_slices(locate_slice, shape[0])
    return leaves


def sort_queries_by_leaf(
    nodes: Records,
    find_block_leaves: Callable[[AnyArray], Ints],
    queries: Queries,
    indices: Ints,
    threads: int | None,
) -> Ints:
    """Sort the query `indices` by their leaves, so that a batch visits few."""
    if not nodes[0]["left"]:
        return indices
    shape = len(indices), queries.shape[1]
    leaves = locate_leaves(
        lambda chunk: find_block_leaves(take_rows(queries, indices[chunk])), shape, threads
    )
    # Sorting packed keys is several times as fast as argsort.
    bits = len(indices).bit_length()
    keys = nodes["start"][leaves] << bits | np.arange(len(indices))
    keys.sort()
    return indices[keys & ((1 << bits) - 1)]

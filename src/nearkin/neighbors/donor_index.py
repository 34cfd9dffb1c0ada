"""Builds the arrays of the imputation kernels from rows with missing values."""

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.kernels.donor_search import (
    BLOCK_ROWS,
    LEFT,
    DonorBlocks,
    DonorForest,
    DonorLists,
    ObservedValues,
)
from nearkin.search.pairwise_functions import pack_bits

# A larger leaf means more distances to compute, and a smaller one more boxes to build and test.
_LEAF_SIZE = 2 * BLOCK_ROWS


def _pack_mask(observed: AnyArray) -> Ints:
    return pack_bits(observed).view(np.int64)


def _pad_to_blocks(rows: Floats) -> Floats:
    return np.vstack([rows, np.full((-len(rows) % BLOCK_ROWS, rows.shape[1]), np.nan)])


def build_donor_blocks(rows: Floats) -> DonorBlocks:
    """Store `rows` in blocks, in their original order."""
    rows = _pad_to_blocks(rows)
    data = rows.reshape(-1, BLOCK_ROWS, rows.shape[1]).transpose(0, 2, 1)
    return DonorBlocks(np.ascontiguousarray(data), _pack_mask(~np.isnan(rows)))


def create_unbounded_box(column_count: int) -> Floats:
    """Return a bounding box that contains any row."""
    return np.tile([-np.inf, np.inf], (column_count, 1))


def build_donor_forest(rows: Floats) -> tuple[DonorBlocks, DonorForest]:
    """Group rows of at most 64 columns by missing-value pattern. Rare patterns share one leaf."""
    patterns = _pack_mask(~np.isnan(rows))[:, 0]
    order = np.argsort(patterns, kind="stable")
    _, starts, sizes = np.unique(patterns[order], return_index=True, return_counts=True)
    common = sizes >= BLOCK_ROWS
    nodes: list[list[int]] = []
    boxes: list[Floats] = []
    roots, chunks, first = [], [], 0
    for start, size in zip(starts[common].tolist(), sizes[common].tolist(), strict=True):
        columns = np.ascontiguousarray(rows[order[start : start + size]].T)
        roots.append(len(nodes))
        _build_tree(columns, first, nodes, boxes)
        chunks.append(_pad_to_blocks(columns.T))
        first += len(chunks[-1]) // BLOCK_ROWS
    chunks.append(_pad_to_blocks(rows[order[~common.repeat(sizes)]]))
    roots.append(len(nodes))
    nodes.append([first, first + len(chunks[-1]) // BLOCK_ROWS, 0])
    boxes.append(create_unbounded_box(rows.shape[1]))
    forest = DonorForest(np.array(roots), np.array(nodes), np.array(boxes))
    return build_donor_blocks(np.vstack(chunks)), forest


def _build_tree(
    columns: Floats, first_block: int, nodes: list[list[int]], boxes: list[Floats]
) -> None:
    """Reorder transposed rows that share a missing-value pattern, and append their k-d tree."""
    ranges, root = [(0, columns.shape[1])], len(nodes)
    for start, stop in ranges:
        values, box = columns[:, start:stop], np.empty((len(columns), 2))
        box[:, 0], box[:, 1] = values.min(axis=1), values.max(axis=1)
        nodes.append([first_block + start // BLOCK_ROWS, first_block - (-stop // BLOCK_ROWS), 0])
        boxes.append(box)
        if stop - start > _LEAF_SIZE:
            widest = np.fmax(box[:, 1] - box[:, 0], -1).argmax()
            half = -(-(stop - start) // (2 * _LEAF_SIZE)) * _LEAF_SIZE
            values[:] = values.take(values[widest].argpartition(half), axis=1)
            nodes[-1][LEFT] = root + len(ranges)
            ranges += [(start, start + half), (start + half, stop)]


def _to_csr_indices(mask: AnyArray) -> tuple[Ints, Ints]:
    return np.append(0, mask.sum(axis=1).cumsum()), np.flatnonzero(mask) % mask.shape[1]


def list_observed_values(queries: Floats) -> ObservedValues:
    """Return the values of `queries` that are not missing."""
    observed = ~np.isnan(queries)
    return ObservedValues(*_to_csr_indices(observed), queries[observed], _pack_mask(observed))


def allocate_donor_lists(mask: AnyArray, k: int, tie_ratio: float) -> DonorLists:
    """Allocate a list of k donors for each true element of `mask`."""
    starts, columns = _to_csr_indices(mask)
    shape = len(columns), k
    return DonorLists(
        starts, columns, np.full(shape, np.inf), np.zeros(shape), np.zeros((shape[0], 3)), tie_ratio
    )

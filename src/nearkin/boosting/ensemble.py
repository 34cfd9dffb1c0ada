"""A fitted ensemble of oblivious trees, and the binning of numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats, Words, allocate_aligned, as_readonly
from nearkin.kernels.jit import jit_helper, kernel
from nearkin.kernels.simd import VECTOR_WIDTH, load, pad_to_vector, store

# The padded number of bin edges per column. A power of two, for the binary search.
EDGE_COUNT = 256
# Merged in fours at any offset, this many bins fill a histogram of 64 entries.
_MAX_BIN_COUNT = 252
# The rows that pass through all trees together. Their bins and sums stay in the L1 cache.
_BLOCK_ROWS = 1024


def compute_bin_edges(values: AnyArray) -> AnyArray:
    """Return ascending elements of `values`. A value's bin is the number of edges below it."""
    distinct, counts = np.unique_counts(values)
    order = np.argsort(distinct)
    distinct, counts = distinct[order], counts[order]
    if len(distinct) <= _MAX_BIN_COUNT:
        return distinct[:-1]
    # A frequent value, such as 0, takes one bin and leaves the others to the remaining values.
    totals = np.cumsum(np.minimum(counts, len(values) / _MAX_BIN_COUNT))
    quantiles = np.arange(1, _MAX_BIN_COUNT) / _MAX_BIN_COUNT * totals[-1]
    return np.unique(distinct[np.searchsorted(totals, quantiles)])


@kernel
def _search_bins(numbers: Floats, edges: Floats, bins: Bytes) -> None:
    for row in range(len(numbers)):
        for column in range(len(edges)):
            lower, stride = 0, EDGE_COUNT >> 1
            while stride:
                lower += stride * (edges[column, lower + stride - 1] < numbers[row, column])
                stride >>= 1
            bins[column, row] = lower


def bin_numbers(numbers: AnyArray, edges: Floats) -> Bytes:
    """Return columns x rows. `edges` is columns x `EDGE_COUNT`, padded with infinity."""
    bins = np.empty(numbers.shape[::-1], np.uint8)
    _search_bins(as_readonly(np.ascontiguousarray(numbers, np.float64)), as_readonly(edges), bins)
    return bins


@jit_helper
def find_leaves(bins: Bytes, start: int, features: Words, thresholds: Bytes, leaves: Bytes) -> None:
    """Set `leaves` to one tree's leaf indices, for the rows of `bins` from `start` on."""
    for row in range(len(leaves)):
        leaves[row] = 0
    for depth in range(len(features)):
        feature_bins, threshold = bins[features[depth], start:], thresholds[depth]
        for row in range(len(leaves)):
            leaves[row] = 2 * leaves[row] + (feature_bins[row] > threshold)


@kernel
def _add_leaf_values(
    bins: Bytes, features: Words, thresholds: Bytes, values: AnyArray, buffer: Bytes, sums: Floats
) -> None:
    for start in range(0, bins.shape[1], len(buffer)):
        leaves = buffer[: min(len(buffer), bins.shape[1] - start)]
        for tree in range(len(values)):
            find_leaves(bins, start, features[tree], thresholds[tree], leaves)
            leaf_values, block_sums = values[tree, 0], sums[start:]
            for row in range(len(leaves)):
                block_sums[row] += leaf_values[leaves[row]]


@kernel
def _add_row_leaf_values(
    bins: Bytes, features: Words, thresholds: Bytes, values: AnyArray, sums: Floats
) -> None:
    """Like `_add_leaf_values` for one row, where setting up its vector loops would dominate."""
    for tree in range(len(values)):
        leaf = 0
        for depth in range(features.shape[1]):
            leaf = 2 * leaf + (bins[features[tree, depth], 0] > thresholds[tree, depth])
        for output in range(len(sums)):
            sums[output] += values[tree, output, leaf]


@kernel
def _add_leaf_vectors(
    bins: Bytes, features: Words, thresholds: Bytes, vectors: Floats, buffer: Bytes, sums: Floats
) -> None:
    width = sums.shape[1]
    for start in range(0, bins.shape[1], len(buffer)):
        leaves = buffer[: min(len(buffer), bins.shape[1] - start)]
        for tree in range(len(vectors)):
            find_leaves(bins, start, features[tree], thresholds[tree], leaves)
            for offset in range(0, width, VECTOR_WIDTH):
                for row in range(len(leaves)):
                    row_sums, vector = sums[start + row], vectors[tree, leaves[row]]
                    store(row_sums, offset, load(row_sums, offset) + load(vector, offset))


@dataclass(frozen=True)
class TreeEnsemble:
    """A row's leaf index has one bit per depth, highest first: bin > threshold."""

    features: Words  # Trees x depth.
    thresholds: Bytes  # Trees x depth.
    leaf_values: AnyArray  # Trees x outputs x leaves, float32. The first tree has the intercept.

    @cached_property
    def _leaf_vectors(self) -> Floats:
        """Trees x leaves x padded outputs, so that a leaf's values are added as SIMD vectors."""
        tree_count, output_count, leaf_count = self.leaf_values.shape
        vectors = allocate_aligned(np.float64, tree_count, leaf_count, pad_to_vector(output_count))
        vectors[..., :output_count] = self.leaf_values.transpose(0, 2, 1)
        return vectors

    def predict(self, bins: Bytes) -> Floats:
        """Map features x rows to rows x outputs. The result is bit-identical in any batch."""
        splits = np.ascontiguousarray(bins), self.features, self.thresholds
        row_count, output_count = bins.shape[1], self.leaf_values.shape[1]
        if row_count == 1:
            sums = np.zeros(output_count)
            _add_row_leaf_values(*splits, self.leaf_values, sums)
            return sums[None]
        if output_count == 1:
            sums = np.zeros(row_count)
            _add_leaf_values(*splits, self.leaf_values, np.empty(_BLOCK_ROWS, np.uint8), sums)
            return sums[:, None]
        totals = allocate_aligned(np.float64, row_count, pad_to_vector(output_count))
        _add_leaf_vectors(*splits, self._leaf_vectors, np.empty(_BLOCK_ROWS // 4, np.uint8), totals)
        return totals[:, :output_count]

"""Searches sparse rows with an inverted index, through the columns that they share with a query."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.kernels.bounding_norm import UNDERFLOW_MARGIN
from nearkin.kernels.collector import Collector, push_candidate, should_stop
from nearkin.kernels.distance import COSINE, EUCLIDEAN, MANHATTAN, MIN_SAFE_SUM
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_floats,
    less_mask,
    load,
    minimum,
    pop_lowest_bit,
    splat,
    square_root,
    store,
)

# If a sum of squares is out of range, multiplying or dividing its differences by this brings their
# squares into range.
_RESCALE = 2.0**600
# Exceeds the rounding error of a product of unit vectors with up to a billion terms.
_DOT_MARGIN = 1e-6


class CsrMatrix(NamedTuple):
    """A compressed sparse row matrix, with sorted and unique indices in each row."""

    indptr: Ints
    indices: Ints
    data: Floats


class SparseRows(NamedTuple):
    """The rows of an index. For cosine they have unit length, or are empty."""

    by_row: CsrMatrix
    # The transpose: a row for each column, or for each nonempty one, and then an empty row.
    by_column: CsrMatrix
    # Per row, the sum of its absolute values (Manhattan) or squares, then a vector of padding.
    reduced_norms: Floats


@jit_helper
def _sum_differences(
    squared: bool, scale: float, queries: CsrMatrix, query: int, rows: CsrMatrix, row: int
) -> float:
    """Sum the scaled absolute differences of two rows, or their squares, in column order."""
    left, left_end = queries.indptr[query], queries.indptr[query + 1]
    right, right_end = rows.indptr[row], rows.indptr[row + 1]
    total = 0.0
    while left < left_end and right < right_end:
        in_left = queries.indices[left] <= rows.indices[right]
        in_right = rows.indices[right] <= queries.indices[left]
        difference = (queries.data[left] * in_left - rows.data[right] * in_right) * scale
        total += difference * difference if squared else abs(difference)
        left, right = left + in_left, right + in_right
    for value in queries.data[left:left_end]:
        difference = value * scale
        total += difference * difference if squared else abs(difference)
    for value in rows.data[right:right_end]:
        difference = value * scale
        total += difference * difference if squared else abs(difference)
    return total


@jit_inline
def _add_overlaps(
    metric: int, columns: CsrMatrix, i: int, end: int, value: float, first: int, overlaps: Floats
) -> int:
    """Add one column's terms for the rows from `first` on that `overlaps` covers."""
    while i < end and columns.indices[i] < first + len(overlaps):
        element = columns.data[i]
        if metric == MANHATTAN:
            term = min(abs(value), abs(element)) if (value < 0) == (element < 0) else 0.0
        else:
            term = value * element
        overlaps[columns.indices[i] - first] += term
        i += 1
    return i


@jit_inline
def _mask_valid(overlaps: Floats, index: int) -> int:
    """Return a mask of the lanes from `index` on that correspond to a row."""
    return (1 << minimum(len(overlaps) - index, VECTOR_WIDTH)) - 1


@jit_inline
def _push_cosine(
    collector: Collector, queries: CsrMatrix, query: int, rows: SparseRows, first: int, dots: Floats
) -> None:
    # Most rows share no column and are at distance 1. As rows are pushed in order, those cannot
    # enter a list whose search radius is already 1.
    k, radius = collector.k, collector.search_radius[query]
    skip_zeros = radius <= 1 if k else not collector.min_distance[query] <= 1 <= radius
    for index in range(0, len(dots), VECTOR_WIDTH):
        vector, zero = load(dots, index), splat(0.0)
        mask = less_mask(splat(1 - collector.search_radius[query] - _DOT_MARGIN), vector)
        valid = _mask_valid(dots, index)
        mask &= valid & (less_mask(vector, zero) | less_mask(zero, vector) if skip_zeros else -1)
        while mask:
            lane, mask = pop_lowest_bit(mask)
            row, distance = first + index + lane, min(1.0 - dots[index + lane], 2.0)
            # 1 - a.b cancels for close unit vectors. Half their squared distance is the same.
            if distance < 0.5:
                distance = _sum_differences(True, 1.0, queries, query, rows.by_row, row) / 2
            push_candidate(collector, query, row, distance)
            skip_zeros |= k > 0 and collector.search_radius[query] <= 1


@jit_inline
def _push_disjoint(
    collector: Collector,
    query: int,
    first: int,
    sums: Vector,
    overlaps: Vector,
    squared: bool,
    mask: int,
) -> int:
    """Push the rows of `mask` whose overlap is 0, and return the others.

    Their reduced distance is `sums`, the sum of both reduced norms. Nearly all rows may be tied at
    it. As rows are pushed in order, one at the search radius of a full list cannot enter it.
    """
    zero, radius = splat(0.0), splat(collector.search_radius[query])
    disjoint = mask & less_mask(splat(MIN_SAFE_SUM), sums) & less_mask(sums, splat(np.inf))
    disjoint &= ~(less_mask(overlaps, zero) | less_mask(zero, overlaps))
    distances, values = square_root(sums) if squared else sums, allocate_floats()
    if collector.k:
        pushed = disjoint & less_mask(distances, radius)
    else:
        pushed = disjoint & ~less_mask(distances, splat(collector.min_distance[query]))
    store(values, 0, distances)
    while pushed:
        lane, pushed = pop_lowest_bit(pushed)
        push_candidate(collector, query, first + lane, values[lane])
    return mask & ~disjoint


@jit_inline
def _push_minkowski(
    collector: Collector,
    queries: CsrMatrix,
    query: int,
    rows: SparseRows,
    first: int,
    overlaps: Floats,
    squared: bool,
    query_norm: float,
) -> None:
    # With n the reduced norm, the reduced distance is n(a) + n(b) - 2 overlap(a, b). The rounding
    # error of either side is below a few eps x terms x (n(a) + n(b)), so subtracting that gives a
    # lower bound.
    term_count = len(rows.by_column.indptr) + queries.indptr[query + 1] - queries.indptr[query]
    deflation = 1.0 - 2e-15 * (term_count + 4)
    for index in range(0, len(overlaps), VECTOR_WIDTH):
        bounds = (splat(query_norm) + load(rows.reduced_norms, first + index)) * splat(deflation)
        bounds = bounds - splat(2.0) * load(overlaps, index) - splat(UNDERFLOW_MARGIN)
        radius = collector.search_radius[query]
        limit = splat(radius * radius if squared else radius)
        pruned = less_mask(limit, bounds) & less_mask(bounds, splat(np.inf))
        mask = _mask_valid(overlaps, index) & ~pruned
        if mask:
            sums = splat(query_norm) + load(rows.reduced_norms, first + index)
            mask = _push_disjoint(
                collector, query, first + index, sums, load(overlaps, index), squared, mask
            )
        while mask:
            lane, mask = pop_lowest_bit(mask)
            row, scale = first + index + lane, 1.0
            total = _sum_differences(squared, scale, queries, query, rows.by_row, row)
            if squared and not MIN_SAFE_SUM < total < np.inf:
                scale = _RESCALE if total < 1 else 1 / _RESCALE
                total = _sum_differences(squared, scale, queries, query, rows.by_row, row)
            push_candidate(collector, query, row, np.sqrt(total) / scale if squared else total)


@kernel
def scan_sparse(
    collector: Collector,
    metric: int,
    queries: CsrMatrix,
    query_columns: Ints,
    query_norms: Floats,
    rows: SparseRows,
    panel: Floats,
    cursors: Ints,
) -> None:
    """Push to each query the rows that may be within its radius, `len(panel)` rows at a time.

    `query_columns` gives the row of `rows.by_column` for each stored value of the queries. `panel`
    is a workspace of full vectors, and `cursors` one with an element per stored value of a query.
    """
    columns, row_count = rows.by_column, len(rows.reduced_norms) - VECTOR_WIDTH
    for query in range(len(query_norms)):
        stored = slice(queries.indptr[query], queries.indptr[query + 1])
        indices, values = query_columns[stored], queries.data[stored]
        for entry in range(len(indices)):
            cursors[entry] = columns.indptr[indices[entry]]
        for first in range(0, row_count, len(panel)):
            if should_stop(collector):
                return
            overlaps = panel[: row_count - first]
            for row in range(len(overlaps)):
                overlaps[row] = 0.0
            for entry in range(len(indices)):
                end = columns.indptr[indices[entry] + 1]
                cursors[entry] = _add_overlaps(
                    metric, columns, cursors[entry], end, values[entry], first, overlaps
                )
            if metric == COSINE:
                _push_cosine(collector, queries, query, rows, first, overlaps)
            else:
                squared, norm = metric == EUCLIDEAN, query_norms[query]
                _push_minkowski(collector, queries, query, rows, first, overlaps, squared, norm)

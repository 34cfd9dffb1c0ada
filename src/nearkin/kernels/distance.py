"""The exact distance: float64, computed from differences, and summed in one fixed order.

Every distance that an index returns is computed here, whichever engine selected the pair.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Records
from nearkin.kernels.collector import Collector, push_candidate, should_stop
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.rows import (
    BYTE_CODE,
    DOUBLE_CODE,
    PREFETCH_DISTANCE,
    SINGLE_CODE,
    Rows,
    point_to_bytes,
    point_to_doubles,
    point_to_singles,
    prefetch_row,
    read_row,
)
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    Vector,
    add_last_lanes,
    compare_not_equal,
    keep_first_lanes,
    load,
    maximum,
    minimum,
    power,
    reduce_max,
    reduce_sum,
    splat,
)

EUCLIDEAN, MANHATTAN, MINKOWSKI, CHEBYSHEV, COSINE, HAMMING, INNER_PRODUCT = range(7)

# A sum of powers below this may have lost terms to underflow.
MIN_SAFE_SUM = 1e-280


class Metric(NamedTuple):
    """One of the kinds above, and its exponent if it has one."""

    kind: int
    p: float


@jit_inline
def _compute_term(kind: int, p: float, x: Vector, y: Vector) -> Vector:
    if kind == EUCLIDEAN:
        return (x - y) * (x - y)
    if kind == MANHATTAN:
        return abs(x - y)
    if kind == HAMMING:
        return compare_not_equal(x, y)
    return power(abs(x - y), p)


@jit_inline
def _sum_terms(kind: int, p: float, a: Floats, b: Floats, column_count: int) -> float:
    """Sum full vectors lane by lane, then the lanes, then the remaining columns."""
    stop, result = column_count & -VECTOR_WIDTH, 0.0
    if stop:
        sums = splat(0.0)
        for column in range(0, stop, VECTOR_WIDTH):
            sums += _compute_term(kind, p, load(a, column), load(b, column))
        result = reduce_sum(sums)
    if stop and stop < column_count and kind != MINKOWSKI:  # The last vector overlaps the others.
        first = column_count - VECTOR_WIDTH
        terms = _compute_term(kind, p, load(a, first), load(b, first))
        return add_last_lanes(result, terms, column_count - stop)
    for column in range(column_count & (VECTOR_WIDTH - 1)):
        result += _compute_term(kind, p, a[stop + column], np.float64(b[stop + column]))
    return result


@jit_inline
def _compute_max_difference(a: Floats, b: Floats) -> float:
    maxima = splat(0.0)
    for column in range(0, len(a), VECTOR_WIDTH):
        maxima = maximum(abs(load(a, column) - load(b, column)), maxima)
    return reduce_max(maxima)


@jit_inline
def compute_max_abs(a: Floats) -> float:
    """Return the largest absolute value."""
    maxima = splat(0.0)
    for column in range(0, len(a), VECTOR_WIDTH):
        maxima = maximum(abs(load(a, column)), maxima)
    return reduce_max(maxima)


@jit_helper
def _compute_scaled_norm(p: float, a: Floats, b: Floats) -> float:
    """Return the p-norm of a - b, scaled by its largest entry to avoid overflow and underflow."""
    scale = _compute_max_difference(a, b)
    if scale == 0 or scale == np.inf:
        return scale
    result = 0.0
    for column in range(len(a)):
        result += power(abs(a[column] - b[column]) / scale, p)
    return scale * power(result, 1 / p)


@jit_inline
def _compute_dots(
    a: Floats, a_max: float, b: Floats, b_max: float, column_count: int
) -> tuple[float, float, float]:
    """`a` is zero-padded. What `b` has in the rest of its last vector is read and ignored."""
    ab = aa = bb = splat(0.0)
    last = len(a) - VECTOR_WIDTH
    for column in range(0, last, VECTOR_WIDTH):
        x, y = load(a, column) / splat(a_max), load(b, column) / splat(b_max)
        ab, aa, bb = ab + x * y, aa + x * x, bb + y * y
    x, y = load(a, last), keep_first_lanes(load(b, last), column_count - last)
    x, y = x / splat(a_max), y / splat(b_max)
    return reduce_sum(ab + x * y), reduce_sum(aa + x * x), reduce_sum(bb + y * y)


@jit_inline
def _is_cosine_in_range(aa: float, bb: float) -> bool:
    """Return whether the product of two squared norms is accurate."""
    return 1e-140 < aa < 1e140 and 1e-140 < bb < 1e140


@jit_inline
def _convert_dots(ab: float, aa: float, bb: float) -> float:
    # One root of the product, not a product of roots: equal rows then come out at exactly 0.
    return minimum(maximum(1 - ab / math.sqrt(aa * bb), 0.0), 2.0)


@jit_inline
def _compute_cosine(a: Floats, b: Floats) -> float:
    ab, aa, bb = _compute_dots(a, 1.0, b, 1.0, len(a))
    if not _is_cosine_in_range(aa, bb):
        a_max, b_max = compute_max_abs(a), compute_max_abs(b)
        if a_max == 0 or b_max == 0:
            return 1.0
        ab, aa, bb = _compute_dots(a, a_max, b, b_max, len(a))
    return _convert_dots(ab, aa, bb)


@jit_inline
def _compute_negated_product(a: Floats, b: Floats) -> float:
    product = _compute_dots(a, 1.0, b, 1.0, len(a))[0]
    if not abs(product) < np.inf:  # A term overflowed, but the sum may be in range.
        a_max, b_max = compute_max_abs(a), compute_max_abs(b)
        product = _compute_dots(a, a_max, b, b_max, len(a))[0] * minimum(a_max, b_max)
        product *= maximum(a_max, b_max)
    return 0.0 - product  # Unlike a negation, it does not give -0.


@jit_inline
def compute_distance(metric: Metric, a: Floats, b: Floats, column_count: int) -> float:
    """Return the distance of two rows of `column_count` columns, zero-padded to full vectors."""
    kind, p = metric
    if kind == CHEBYSHEV:
        return _compute_max_difference(a, b)
    if kind == COSINE:
        return _compute_cosine(a, b)
    if kind == INNER_PRODUCT:
        return _compute_negated_product(a, b)
    # Each call passes a constant kind, which moves the branch out of the loop.
    if kind == MANHATTAN:
        return _sum_terms(MANHATTAN, p, a, b, column_count)
    if kind == HAMMING:
        return _sum_terms(HAMMING, p, a, b, column_count) / column_count
    if kind == EUCLIDEAN:
        power_sum = _sum_terms(EUCLIDEAN, p, a, b, column_count)
        root = math.sqrt(power_sum)
    else:
        power_sum = _sum_terms(MINKOWSKI, p, a, b, column_count)
        root = power(power_sum, 1 / p)
    return root if MIN_SAFE_SUM < power_sum < np.inf else _compute_scaled_norm(p, a, b)


@jit_inline
def _compute_common_distance(kind: int, query: Floats, row: Floats, column_count: int) -> float:
    """Do as `compute_distance` for a pointer to a row. Return NaN if it needs a rarer path."""
    if kind == EUCLIDEAN:
        power_sum = _sum_terms(EUCLIDEAN, 2.0, query, row, column_count)
        return math.sqrt(power_sum) if MIN_SAFE_SUM < power_sum < np.inf else np.nan
    if kind == MANHATTAN:
        return _sum_terms(MANHATTAN, 1.0, query, row, column_count)
    ab, aa, bb = _compute_dots(query, 1.0, row, 1.0, column_count)
    return _convert_dots(ab, aa, bb) if _is_cosine_in_range(aa, bb) else np.nan


@jit_inline
def _compute_direct_distance(rows: Rows, kind: int, row: int, query: Floats) -> float:
    """Return the distance to a row without first copying it, or else NaN."""
    count, data = rows.column_count, rows.data
    # A vector may be read beyond the row's end, so enough rows must follow it.
    if (kind > MANHATTAN and kind != COSINE) or (len(data) - row) * count < len(query):
        return np.nan
    if rows.dtype_code == SINGLE_CODE:
        return _compute_common_distance(kind, query, point_to_singles(data, row * count), count)
    if rows.dtype_code == DOUBLE_CODE:
        return _compute_common_distance(kind, query, point_to_doubles(data, row * count), count)
    if rows.dtype_code == BYTE_CODE:
        return _compute_common_distance(kind, query, point_to_bytes(data, row * count), count)
    return np.nan


@jit_helper
def compute_pair_distances(
    rows: Rows, metric: Metric, queries: Floats, pairs: Records, scratch: Floats
) -> None:
    """Set the exact distance of each pair. A single row of `queries` is used for all pairs."""
    loaded_group = -1
    for index in range(1, minimum(PREFETCH_DISTANCE, len(pairs))):
        prefetch_row(rows, pairs[index]["group"])
    for index in range(len(pairs)):
        pair = pairs[index]
        query = queries[minimum(pair["query"], len(queries) - 1), : len(scratch)]
        if index + PREFETCH_DISTANCE < len(pairs):
            ahead = pairs[index + PREFETCH_DISTANCE]["group"]
            if ahead > pair["group"] + PREFETCH_DISTANCE or ahead < pair["group"]:
                prefetch_row(rows, ahead)
        pair["distance"] = _compute_direct_distance(rows, metric.kind, pair["group"], query)
        if pair["distance"] >= 0:
            continue
        if pair["group"] != loaded_group:
            loaded_group = pair["group"]
            read_row(rows, loaded_group, scratch)
        pair["distance"] = compute_distance(metric, query, scratch, rows.column_count)


@jit_helper
def refine_pairs(
    rows: Rows,
    metric: Metric,
    queries: Floats,
    pairs: Records,
    scratch: Floats,
    collector: Collector,
) -> None:
    """Push each pair at its exact distance."""
    compute_pair_distances(rows, metric, queries, pairs, scratch)
    for pair in pairs:  # Separate, so that mispredicted branches do not stall the arithmetic.
        push_candidate(collector, pair["query"], pair["group"], pair["distance"])


@kernel
def search_brute_force(
    rows: Rows,
    metric: Metric,
    queries: Floats,
    pairs: Records,
    scratch: Floats,
    collector: Collector,
) -> None:
    """Push every row to every query. `pairs` is a buffer of at least one pair per query."""
    count = 0
    for row in range(len(rows.data)):
        for query in range(len(queries)):
            pairs[count]["query"], pairs[count]["group"] = query, row
            count += 1
        if count + len(queries) > len(pairs) or row == len(rows.data) - 1:
            refine_pairs(rows, metric, queries, pairs[:count], scratch, collector)
            count = 0
            if should_stop(collector):
                return

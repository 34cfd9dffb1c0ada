"""The norms in which lower bounds are computed. A point is a row, normalized for cosine."""

import math
from typing import NamedTuple

from nearkin.array_types import Floats
from nearkin.kernels.distance import (
    CHEBYSHEV,
    COSINE,
    HAMMING,
    INNER_PRODUCT,
    Metric,
    compute_max_abs,
)
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.rows import Rows, read_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    Vector,
    add_square,
    load,
    maximum,
    minimum,
    reduce_sum_fast,
    splat,
    store,
)

# Those after MAX_NORM are not norms: the number of unequal columns, and the negated dot product.
L1_NORM, L2_NORM, MAX_NORM, UNEQUAL_COUNT, NEGATED_PRODUCT = range(1, 6)

# Exceeds what a norm or its square can lose to underflow.
UNDERFLOW_MARGIN = 1e-300


class BoundingNorm(NamedTuple):
    """How distances under a metric bound the distances between points."""

    kind: int
    # Whether points are the rows scaled to unit length, instead of the rows themselves.
    is_normalized: bool
    norm_ratio: float
    # Exceeds the relative rounding error of any sum over the columns, several times over.
    tolerance: float


def select_bounding_norm(metric: Metric, column_count: int) -> BoundingNorm:
    """Select the norm that gives the tightest bound for `metric`.

    For any v of d entries, |v|_n <= max(1, d^(1/n - 1/p)) |v|_p, by Hölder's inequality.
    """
    # The 1,000 is for the rounded exponent 1/p, whose error grows with the log of the sum.
    tolerance = (column_count + 1000) * 2.0**-50
    if metric.kind == HAMMING:
        return BoundingNorm(UNEQUAL_COUNT, False, column_count * (1 + tolerance), tolerance)
    if metric.kind == INNER_PRODUCT:
        return BoundingNorm(NEGATED_PRODUCT, False, 1.0, tolerance)
    if metric.kind == CHEBYSHEV:
        return BoundingNorm(MAX_NORM, False, 1 + tolerance, tolerance)
    kind = L1_NORM if metric.p < 2 else L2_NORM
    # A p-th root turns a relative error e into e/p. Above the cap, there is no finite bound.
    error = tolerance / min(metric.p, 1)
    rounding = math.exp(error) if error < 700 else math.inf
    norm_ratio = max(1.0, column_count ** (1 / kind - 1 / metric.p)) * rounding
    return BoundingNorm(kind, metric.kind == COSINE, norm_ratio, tolerance)


@jit_inline
def to_point_radius(norm: BoundingNorm, radius: float) -> float:
    """Return r such that rows at most `radius` apart have points at most r apart."""
    if norm.is_normalized:
        # For unit vectors |u - v|^2 = 2 (1 - u.v). A zero row stays at the origin: nearer still.
        radius = math.sqrt(2 * (radius + norm.tolerance)) + norm.tolerance
    return minimum(radius * norm.norm_ratio + UNDERFLOW_MARGIN, math.inf)  # 0 * inf gives inf.


@jit_inline
def add_difference(kind: int, sums: Vector, difference: Vector) -> Vector:
    """Accumulate one column into a reduced distance: the norm, or the square of the L2 norm."""
    if kind == L2_NORM:
        return add_square(sums, difference)
    return sums + abs(difference) if kind == L1_NORM else maximum(abs(difference), sums)


@jit_inline
def reduce_distance(norm: BoundingNorm, radius: float) -> float:
    """Return an upper bound on any reduced distance within `radius`, however it is rounded."""
    reduced = radius * radius if norm.kind == L2_NORM else radius
    return reduced + abs(reduced) * norm.tolerance + UNDERFLOW_MARGIN


@jit_inline
def _sum_squares(point: Floats) -> float:
    squares = splat(0.0)
    for column in range(0, len(point), VECTOR_WIDTH):
        squares += load(point, column) * load(point, column)
    return reduce_sum_fast(squares)


@jit_helper
def normalize_point(point: Floats) -> float:
    """Scale a point to unit length, unless it is zero. Return the approximate factor."""
    squares, max_abs = _sum_squares(point), 1.0
    if not 1e-280 < squares < 1e280:
        max_abs = compute_max_abs(point)
        if max_abs == 0:
            return 0.0
        for column in range(0, len(point), VECTOR_WIDTH):
            store(point, column, load(point, column) / splat(max_abs))
        squares = _sum_squares(point)
    factor = 1 / math.sqrt(squares)
    for column in range(0, len(point), VECTOR_WIDTH):
        store(point, column, load(point, column) * splat(factor))
    return factor / max_abs


@jit_helper
def read_point(rows: Rows, norm: BoundingNorm, row: int, point: Floats) -> None:
    """Write a row's point to `point`, whose padding is zero."""
    read_row(rows, row, point)
    if norm.is_normalized:
        normalize_point(point)


@kernel
def normalize_points(points: Floats) -> None:
    """Scale each nonzero point to unit length."""
    for row in range(len(points)):
        normalize_point(points[row])

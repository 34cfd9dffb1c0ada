"""Embeds rows. Unlike a BLAS product, the result for a row is bit-identical in any batch."""

import sys

from nearkin.array_types import Floats, Ints, Words
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.simd import VECTOR_WIDTH, load, maximum, minimum, splat, store

# Knots per column. A power of two, for the binary search.
KNOT_COUNT = 32
# Infinite values are clipped to this, which is below the padding knots.
_MAX_FLOAT = sys.float_info.max


@jit_inline
def _add_scaled(point: Floats, addend: Floats, factor: float) -> None:
    for index in range(0, len(point), VECTOR_WIDTH):
        store(point, index, load(point, index) + load(addend, index) * splat(factor))


@kernel
def add_table_rows(
    values: Floats, codes: Words, knots: Floats, starts: Ints, table: Floats, points: Floats
) -> None:
    """Add to each point one row of `table` per column, counted from that column's `starts`.

    A code selects its row. A numeric value interpolates linearly between the rows of the adjacent
    knots, and is clamped at the outer knots. Padding knots are infinite, and `table` ends with one
    row of padding.
    """
    for row in range(len(points)):
        for column in range(values.shape[1]):
            value = minimum(values[row, column], _MAX_FLOAT)
            column_knots, lower, stride = knots[column], 0, KNOT_COUNT >> 1
            while stride:
                lower += stride * (column_knots[lower + stride] <= value)
                stride >>= 1
            interval = column_knots[min(lower + 1, KNOT_COUNT - 1)] - column_knots[lower]
            offset = value - column_knots[lower]
            fraction = minimum(maximum(offset / interval, 0.0), 1.0) if interval > 0 else 0.0
            _add_scaled(points[row], table[starts[column] + lower], 1 - fraction)
            _add_scaled(points[row], table[starts[column] + lower + 1], fraction)
        for column in range(codes.shape[1]):
            entry = starts[values.shape[1] + column] + codes[row, column]
            _add_scaled(points[row], table[entry], 1.0)


@kernel
def add_matrix_product(values: Floats, matrix: Floats, points: Floats) -> None:
    """Add `values @ matrix` to `points`."""
    for row in range(len(points)):
        for column in range(values.shape[1]):
            _add_scaled(points[row], matrix[column], values[row, column])

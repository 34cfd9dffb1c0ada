"""Quantizes a query for a leaf, and converts between its scores and lower bounds on distances.

Below, q and x are the scaled offsets of a query and a row from the leaf's origin, Q and X their
codes, e = |q - Q| and f = |x - X|. Both errors are computed, not estimated.

Product codes have |Q| = |q| and |X| = |x|, up to the rounding that `kernels.product_codes` bounds.
With s the row's step size, f <= `max_error` * s and |X| <= `max_norm` * s, so each error term
below is a multiple of s: the microkernel's BIAS.

    near:           |q - x| >= sqrt(|q|^2 + |x|^2 - 2 Q.X) - e - f      (the triangle inequality)
    far:          |q - x|^2 >= |q|^2 + |x|^2 - 2 Q.X - 2 (e |X| + |q| f)       (Cauchy-Schwarz)
    inner product:     -q.x >= -Q.X - (e |X| + |q| f)

The near bound is tighter if the search radius is shorter than a row's offset. In the other two, q
may be set to 0 in the columns where all x are 0, except in the term |q|^2.

Difference codes. Clipping is monotonic, so an L1 distance is that of the clipped points plus that
of the parts clipped off: |q - x| >= |Q - X| + |excess of q - excess of x| - e - f. Under the
maximum norm the excess is ignored. Equal values get equal codes, so at least as many columns differ
as codes do.
"""

import math

import numpy as np

from nearkin.array_types import Floats, Record, Records, Singles, Words
from nearkin.kernels.bounding_norm import L2_NORM, NEGATED_PRODUCT, BoundingNorm, to_point_radius
from nearkin.kernels.distance import compute_max_abs
from nearkin.kernels.jit import jit_helper, jit_inline
from nearkin.kernels.microkernel import (
    BIAS,
    BLOCK_COLUMNS,
    BYTE_DIFFERENCES,
    GAIN,
    INT16_PRODUCTS,
    JOIN_THRESHOLD,
    THRESHOLD,
    TILE_QUERIES,
)
from nearkin.kernels.partition_tree import HIGH, LOW
from nearkin.kernels.product_codes import (
    ERROR_SQUARE,
    MAX_ROW_NORM,
    MIN_NORM,
    SQUARE_TOLERANCE,
    STEP,
    GroupWorkspace,
    quantize_group,
)
from nearkin.kernels.scalar_quantizer import (
    ORIGIN,
    SCORE_TOLERANCE,
    QuantizedRows,
    get_lane_offset,
    interleave_code,
    quantize_differences,
)
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    add_square,
    compare_not_equal,
    load,
    maximum,
    minimum,
    narrow,
    reduce_sum_fast,
    splat,
    store,
)

# The terms of one query's bound in one leaf. For a row of step size s, with
# value = score + s * `radius_bias` + `offset`, the distance times `scale` is at least
#     sqrt(value) - `query_error` - s * `row_error`     under the L2 norm, and else `value`.
# Adding s * `bias` + `slack` to the value gives an estimate in place of a bound.
_TERMS = "scale", "offset", "query_error", "row_error", "bias", "radius_bias", "slack"
# What they are computed from: the expected search radius, and the query's squared scaled offset.
_INPUTS = "radius", "square"
BOUND_DTYPE = np.dtype([(name, np.float64) for name in _TERMS + _INPUTS] + [("query", np.int64)])

# The near bound is used up to this multiple of the rows' mean norm. Beyond it, it gains too little
# to pay for a bias that depends on the radius.
_MAX_NEAR_RADIUS = 0.7
# A row without a code is so much longer than this that its stored norm is a bound.
_MAX_QUERY_NORM = MAX_ROW_NORM / 10
# Exceeds what a float32 score can lose to underflow.
_SCORE_UNDERFLOW = 1e-30


def count_tile_steps(codes: QuantizedRows) -> int:
    """Count the words of a query in a tile: its code, and its initial accumulators and padding."""
    if codes.kind == BYTE_DIFFERENCES:
        return 2 * codes.step_count
    return codes.step_count + codes.step_count * 4 // BLOCK_COLUMNS + 2


@jit_inline
def _center_query(
    norm: BoundingNorm, point: Floats, box: Floats, scale: float, bound: Record, out: Singles
) -> None:
    """Write the scaled offsets, as 0 in constant columns. The bound gets what they leave out."""
    is_product = norm.kind == NEGATED_PRODUCT
    query_scale = 1 / compute_max_abs(point) if is_product else scale
    sums = magnitudes = squares = splat(0.0)
    for i in range(0, len(point), VECTOR_WIDTH):
        x, origin = load(point, i), load(box[ORIGIN], i)
        varies = maximum(
            compare_not_equal(load(box[LOW], i), origin),
            compare_not_equal(load(box[HIGH], i), origin),
        )
        offset = (x if is_product else x - origin) * splat(query_scale)
        store(out, i, narrow(offset * varies))
        squares = add_square(squares, offset * varies)
        if is_product:
            sums, magnitudes = sums + offset * origin, magnitudes + abs(offset * origin)
        else:
            sums = add_square(sums, offset - offset * varies)
    bound["scale"], bound["offset"] = scale, reduce_sum_fast(sums)
    bound["square"] = reduce_sum_fast(squares)
    if is_product:  # q.x = q.origin + q.(x - origin), and the score is twice the latter.
        bound["scale"] = 2 * scale * query_scale
        bound["offset"] += 2 * norm.tolerance * reduce_sum_fast(magnitudes)
        bound["offset"] *= -2 * scale
        if not (1e-100 < query_scale < 1e100 and 1e-100 < scale < 1e100):
            bound["offset"] = np.nan


@jit_inline
def _complete_product_bound(
    norm: BoundingNorm, quantizer: Record, is_near: bool, terms: Floats, lane: int, bound: Record
) -> float:
    """Add the terms of a query's code to its bound. Return the microkernel's GAIN."""
    step, square = terms[STEP, lane], bound["square"]
    length = math.sqrt(square) * (1 + norm.tolerance)
    error = step * math.sqrt(terms[ERROR_SQUARE, lane]) if step else length
    # It covers the float32 rounding of the products.
    bound["bias"] = 2 * length * quantizer["max_norm"] * SCORE_TOLERANCE
    is_near &= (norm.kind == L2_NORM) & (bound["offset"] == 0)
    if norm.kind == L2_NORM:
        bound["offset"] = (bound["offset"] + (square if step else 0.0)) * (1 - norm.tolerance)
    if is_near:
        bound["offset"] *= 1 - SQUARE_TOLERANCE  # The code may be shorter than the query.
        bound["query_error"], bound["row_error"] = error + MIN_NORM, quantizer["max_error"]
    else:
        bound["bias"] += 2 * (error * quantizer["max_norm"] + length * quantizer["max_error"])
        bound["offset"] -= 2 * length * MIN_NORM
    if not (length < _MAX_QUERY_NORM and abs(bound["offset"]) < _MAX_QUERY_NORM * _MAX_QUERY_NORM):
        bound["offset"], bound["bias"], bound["scale"] = -np.inf, 0.0, 1.0  # All rows pass.
        bound["query_error"] = bound["row_error"] = step = 0.0
    return 2 * step


@jit_helper
def encode_tile(
    norm: BoundingNorm,
    codes: QuantizedRows,
    box: Floats,
    quantizer: Record,
    points: Floats,
    bounds: Records,
    work: GroupWorkspace,
    tile: Words,
    terms: Singles,
) -> None:
    """Quantize the queries of `bounds`, at most `TILE_QUERIES`, and complete their bounds.

    Each bound comes with its query's index in `points`, and with its expected search
    `radius`. That only selects between the L2 bounds.
    """
    kind, scale = codes.kind, quantizer["scale"]
    if kind <= INT16_PRODUCTS:
        for lane in range(len(bounds)):
            _center_query(
                norm, points[bounds[lane]["query"]], box, scale, bounds[lane], work.vectors[lane]
            )
        quantize_group(
            kind,
            codes.max_code,
            codes.is_rotated,
            True,
            work,
            codes.step_count,
            tile,
            TILE_QUERIES,
            work.no_rows,
        )
    for lane in range(len(bounds)):
        bound = bounds[lane]
        is_near = bound["radius"] * scale < _MAX_NEAR_RADIUS * quantizer["mean_norm"]
        bound["query_error"] = bound["row_error"] = bound["bias"] = bound["slack"] = 0.0
        if kind <= INT16_PRODUCTS:
            gain = _complete_product_bound(norm, quantizer, is_near, work.terms, lane, bound)
        else:
            point, code = points[bound["query"]], work.words
            gain, error = quantize_differences(
                kind, codes.max_code, point, box[ORIGIN], scale, code
            )
            interleave_code(
                kind, code, codes.step_count, tile[get_lane_offset(kind, lane) :], TILE_QUERIES
            )
            error += quantizer["max_error"] + norm.tolerance * codes.max_code * len(point)
            bound["slack"] = (error + gain * SCORE_TOLERANCE) * (1 + SCORE_TOLERANCE)
            bound["scale"], bound["offset"] = scale * (1 + SCORE_TOLERANCE), -bound["slack"]
        terms[GAIN + lane], terms[JOIN_THRESHOLD + lane] = gain, -bound["offset"]


@jit_inline
def set_threshold(
    norm: BoundingNorm, bound: Record, radius: float, terms: Singles, lane: int
) -> None:
    """Make the microkernel pass every row whose point is within `radius` of the query's.

    Under the near bound, with R the radius plus e, that requires |Q - X|^2 <= R^2 + 2 R f + f^2.
    The row's stored norm has f^2 subtracted.
    """
    limit, bound["radius_bias"] = radius * bound["scale"], 0.0
    if norm.kind == L2_NORM:
        limit = (limit + bound["query_error"]) * (1 + norm.tolerance)
        if limit < MAX_ROW_NORM:
            bound["radius_bias"] = 2 * limit * bound["row_error"]
        limit = limit * limit + _SCORE_UNDERFLOW if limit < MAX_ROW_NORM else np.inf
    # Rounding is monotonic, so it cannot take the threshold below a float32 that it exceeded.
    terms[THRESHOLD + lane] = minimum(limit - bound["offset"], np.inf)  # NaN passes all rows.
    terms[BIAS + lane] = (bound["bias"] + bound["radius_bias"]) * (1 + SCORE_TOLERANCE)


@jit_inline
def compute_row_limit(norm: BoundingNorm, search_radius: float, scale: float) -> float:
    """Return what score + offset cannot exceed for a query within a row's `search_radius`."""
    limit = to_point_radius(norm, search_radius) * scale * (1 + 4 * SCORE_TOLERANCE)
    return (limit * limit if norm.kind == L2_NORM else limit) + _SCORE_UNDERFLOW


@jit_inline
def convert_score(
    norm: BoundingNorm, bound: Record, score: float, step: float, radius: float
) -> tuple[float, bool]:
    """Return a lower bound on a row's distance, and whether it is probably within `radius`."""
    value = score + step * bound["radius_bias"] + bound["offset"]
    estimate, limit = value + step * bound["bias"] + bound["slack"], radius * bound["scale"]
    if norm.kind == L2_NORM:
        value = math.sqrt(maximum(value - _SCORE_UNDERFLOW, 0.0)) * (1 - norm.tolerance)
        value, limit = value - bound["query_error"] - step * bound["row_error"], limit * limit
    return value / bound["scale"], not estimate > limit

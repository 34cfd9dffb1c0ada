"""Scalar quantization of points to codes of 8 or 16 bits per column.

Each leaf of the tree has its own quantizer: an origin, and a scale by which offsets from it are
multiplied. `kernels.score_bounds` has the lower bounds that the codes give.

Product codes have a step size for each point: see `kernels.product_codes`. For difference codes,
all points of a leaf have the step size 1. They are clipped to the range of the codes, and the L1
norm of what is clipped off, the *excess*, is kept beside the code.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.array_types import Bytes, Floats, Ints, Record, Records, Singles, Words
from nearkin.kernels.bounding_norm import NEGATED_PRODUCT, BoundingNorm, normalize_point
from nearkin.kernels.cpu import PATH
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.microkernel import (
    BITS_PER_BYTE,
    BYTE_DIFFERENCES,
    BYTE_PRODUCTS,
    INT16_DIFFERENCES,
    INT16_PRODUCTS,
    MAX_DIFFERENCE,
    PANEL_WORDS,
    UNEQUAL_BIT_COUNT,
    UNEQUAL_BYTE_COUNT,
)
from nearkin.kernels.partition_tree import (
    DEVIATION,
    HIGH,
    LOW,
    MEAN,
    get_row_index,
    sample_columns,
)
from nearkin.kernels.product_codes import (
    CODE_SQUARE,
    ERROR_SQUARE,
    MAX_ROW_NORM,
    SQUARE,
    SQUARE_TOLERANCE,
    STEP,
    GroupWorkspace,
    quantize_group,
)
from nearkin.kernels.references import as_reference
from nearkin.kernels.rows import Rows, prefetch_row, read_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    add_square,
    clip,
    hash_to_byte,
    less_mask,
    load,
    maximum,
    maximum_no_nan,
    minimum,
    minimum_no_nan,
    narrow,
    reduce_max,
    reduce_sum_fast,
    round_to_integer,
    select_less,
    splat,
    store,
    store_bytes,
    store_int16s,
)

ORIGIN = 2  # The row of a node's bounds that follows its bounding box.
_MAX_INT32, _MAX_INT16 = 2**31 - 1, 2**15 - 1
# Beyond this many columns, a sum of byte differences might not fit in 32 bits.
MAX_QUANTIZED_COLUMNS = _MAX_INT32 // 256

# Exceeds the relative error of a score's float32 operations.
SCORE_TOLERANCE = 2.0**-20
_MAX_EXCESS = 1e30
# Byte codes span at most this many mean differences between rows. Heavy tails become excess.
MAX_EXTENT_DEVIATIONS = 16
# A longer offset counts as this toward the mean norm, so that outliers do not dominate it.
_MAX_TYPICAL_SQUARE = 100.0

# `max_error` and `max_norm` are the largest quantization error and code norm of the leaf's rows,
# each in the row's own steps. `mean_norm` is the mean norm of their scaled offsets.
QUANTIZER_DTYPE = np.dtype(
    [(name, np.float64) for name in ("scale", "max_error", "max_norm", "mean_norm")]
)


class QuantizedRows(NamedTuple):
    """The codes of all rows, in the microkernel's layout."""

    # One of the microkernel's kinds of score.
    kind: int
    panels: Words
    step_count: int
    # Per row: its step size or its excess, and a lower bound on its squared norm.
    scales: Singles
    norms: Singles
    max_code: float
    # A panel holds 2^panel_bits rows.
    panel_bits: int
    # See `kernels.product_codes`. The steps then cover the padding too.
    is_rotated: bool


def compute_max_code(kind: int, column_count: int) -> float:
    """Return the largest code magnitude m with which no sum overflows.

    For byte products, a row's byte is at most 2 m. So two products reach 4 m^2, which must fit in a
    16-bit sum. For 16-bit products, m limits the code's norm before it is rounded.
    """
    if kind == BYTE_PRODUCTS:
        return float(
            min(90 if PATH.has_int16_sums else 127, math.isqrt(_MAX_INT32 // column_count))
        )
    if kind == INT16_PRODUCTS:
        return _MAX_INT16 - 1 - math.sqrt(column_count) / 2
    return float(min(_MAX_INT16 if kind == INT16_DIFFERENCES else 255, _MAX_INT32 // column_count))


@jit_inline
def interleave_code(kind: int, code: Words, step_count: int, out: Words, lanes: int) -> None:
    """Copy a code into the first of the `lanes` of a panel or tile."""
    if kind == BYTE_DIFFERENCES:
        for step in range(step_count):
            out[2 * step * lanes], out[2 * step * lanes + 1] = code[2 * step], code[2 * step + 1]
    else:
        for step in range(step_count):
            out[step * lanes] = code[step]


@jit_inline
def get_lane_offset(kind: int, lane: int) -> int:
    """Return the first word of a lane in a panel or tile."""
    return 2 * lane if kind == BYTE_DIFFERENCES else lane


@jit_helper
def quantize_differences(
    kind: int, max_code: float, point: Floats, origin: Floats, scale: float, out: Words
) -> tuple[float, float]:
    """Write any code except a product code. Return its excess, and its rounding error."""
    if kind == UNEQUAL_BIT_COUNT:
        for i in range(0, len(point), VECTOR_WIDTH):
            x, low = load(point, i), load(origin, i)
            bits = less_mask(x, low) | less_mask(low, x)
            bits = bits if BITS_PER_BYTE == 8 else bits & 15 | (bits >> 4) << 8
            word, shift = divmod(i * (8 // BITS_PER_BYTE), 32)
            out[word] = bits << shift | (out[word] if shift else 0)
        return 0.0, 0.0
    if kind == UNEQUAL_BYTE_COUNT:
        for i in range(0, len(point), VECTOR_WIDTH):  # Adding 0 turns -0 into 0, which it equals.
            store_bytes(out, i >> 2, hash_to_byte(load(point, i) + splat(0.0)))
        return 0.0, 0.0
    excess = rounding = splat(0.0)
    for i in range(0, len(point), VECTOR_WIDTH):
        steps = (load(point, i) - load(origin, i)) * splat(scale)
        clipped = clip(steps, 0.0, max_code)
        code = round_to_integer(clipped)
        excess, rounding = excess + abs(steps - clipped), rounding + abs(clipped - code)
        if kind == INT16_DIFFERENCES:
            store_int16s(out, i >> 1, code)
        else:
            store_bytes(out, i >> 2, code)
    if kind == MAX_DIFFERENCE:
        return 0.0, 0.5
    return minimum(reduce_sum_fast(excess), _MAX_EXCESS), reduce_sum_fast(rounding)


@jit_inline
def _fit_quantizer(codes: QuantizedRows, statistics: Floats, origin: Floats) -> float:
    """Set the origin from a sample's statistics, and return the scale. Any choice is valid.

    Where the sample's range fits, its lowest value is exactly representable by difference codes.
    Counts, indicators and pixels mostly have that value.
    """
    squares = deviations = extents = splat(0.0)
    for i in range(0, len(origin), VECTOR_WIDTH):
        deviation = load(statistics[DEVIATION], i)
        squares, deviations = add_square(squares, deviation), maximum(deviation, deviations)
        extents = maximum(load(statistics[HIGH], i) - load(statistics[LOW], i), extents)
    extent, is_product = reduce_max(extents), codes.kind <= INT16_PRODUCTS
    if codes.kind == BYTE_DIFFERENCES and reduce_max(deviations) > 0:
        extent = minimum(MAX_EXTENT_DEVIATIONS * reduce_max(deviations), extent)
    elif codes.kind == INT16_DIFFERENCES:
        extent *= 2
    size = math.sqrt(reduce_sum_fast(squares))
    scale = 1 / (size if size > 0 else extent) if is_product else codes.max_code / extent
    scale = scale if 1e-250 < scale < 1e250 and codes.kind <= MAX_DIFFERENCE else 1.0
    for i in range(0, len(origin), VECTOR_WIDTH):
        low, center = load(statistics[LOW], i), load(statistics[MEAN], i)
        if codes.kind > MAX_DIFFERENCE:
            center = low
        elif not is_product:
            spare = splat(codes.max_code) - (load(statistics[HIGH], i) - low) * splat(scale)
            lowest = low - round_to_integer(clip(spare * splat(0.5), 0.0, codes.max_code)) / splat(
                scale
            )
            center = maximum(center - splat(codes.max_code / scale * 0.75), lowest)
        store(origin, i, clip(center, -1e308, 1e308))
    return scale


@kernel
def fit_quantizers(
    rows: Rows,
    norm: BoundingNorm,
    order: Ints,
    codes: QuantizedRows,
    nodes: Records,
    bounds: Floats,
    quantizers: Records,
    statistics: Floats,
) -> None:
    """Set the origin and the scale of each nonempty leaf among `nodes`.

    `statistics` is left with those of the last leaf's sample.
    """
    for index in range(len(nodes)):
        node = nodes[index]
        if not node["left"] and node["start"] < node["stop"]:
            sample_columns(rows, norm, order, node, (node["stop"] - node["start"]) >> 4, statistics)
            quantizers[index]["scale"] = _fit_quantizer(codes, statistics, bounds[index, ORIGIN])


@jit_inline
def _encode_product_group(
    norm: BoundingNorm,
    codes: QuantizedRows,
    first: int,
    start: int,
    stop: int,
    quantizer: Record,
    work: GroupWorkspace,
    next_rows: Bytes,
) -> None:
    """Encode the positions `start:stop`, which are in the group from position `first` on.

    The quantizer accumulates squares, whose roots `encode_leaves` takes at the end.
    """
    panel = codes.panels[first >> codes.panel_bits, first & (PANEL_WORDS - 1) :]
    # Another thread may be writing the other lanes of an incomplete group.
    is_complete = stop - start == VECTOR_WIDTH
    out, stride = (panel, PANEL_WORDS) if is_complete else (work.words, VECTOR_WIDTH)
    quantize_group(
        codes.kind,
        codes.max_code,
        codes.is_rotated,
        False,
        work,
        codes.step_count,
        out,
        stride,
        next_rows,
    )
    steps, squares, zero = load(work.terms[STEP], 0), load(work.terms[SQUARE], 0), splat(0.0)
    errors = load(work.terms[ERROR_SQUARE], 0)
    norms = select_less(zero, steps, squares * splat(1 - SQUARE_TOLERANCE), zero)
    # No query that has a code is nearer to a long row than this.
    norms, long_norm = norms - errors * steps * steps, MAX_ROW_NORM * MAX_ROW_NORM / 2
    if norm.kind == NEGATED_PRODUCT:
        norms, long_norm = zero, -np.inf
    norms = select_less(squares, splat(MAX_ROW_NORM * MAX_ROW_NORM), norms, splat(long_norm))
    if is_complete:
        store(codes.scales, first, narrow(steps))
        store(codes.norms, first, narrow(norms))
    else:
        store(work.columns, 0, narrow(norms))
        for lane in range(start - first, stop - first):
            codes.scales[first + lane] = work.terms[STEP, lane]
            codes.norms[first + lane] = work.columns[lane]
            for step in range(codes.step_count):
                panel[step * PANEL_WORDS + lane] = work.words[step * VECTOR_WIDTH + lane]
    max_norm = reduce_max(load(work.terms[CODE_SQUARE], 0))
    quantizer["max_error"] = maximum(reduce_max(errors), quantizer["max_error"])
    quantizer["max_norm"] = maximum(max_norm, quantizer["max_norm"])
    total = reduce_sum_fast(minimum(squares, splat(_MAX_TYPICAL_SQUARE)))
    quantizer["mean_norm"] += total * (stop - start) / VECTOR_WIDTH


@jit_inline
def _encode_difference_row(
    codes: QuantizedRows,
    position: int,
    point: Floats,
    origin: Floats,
    quantizer: Record,
    code: Words,
) -> None:
    kind, lanes = codes.kind, 1 << codes.panel_bits
    excess, error = quantize_differences(
        kind, codes.max_code, point, origin, quantizer["scale"], code
    )
    codes.scales[position], quantizer["max_error"] = excess, maximum(error, quantizer["max_error"])
    panel = codes.panels[
        position >> codes.panel_bits, get_lane_offset(kind, position & (lanes - 1)) :
    ]
    interleave_code(kind, code, codes.step_count, panel, lanes)


@kernel
def encode_leaves(
    rows: Rows,
    norm: BoundingNorm,
    order: Ints,
    codes: QuantizedRows,
    nodes: Records,
    bounds: Floats,
    quantizers: Records,
    needs_box: bool,
    work: GroupWorkspace,
) -> None:
    """Quantize the rows of each leaf among `nodes`, and complete its quantizer and its box.

    Unless `needs_box`, the box is infinite.
    """
    rows, codes, work = as_reference(rows), as_reference(codes), as_reference(work)
    point, is_product = work.point, codes.kind <= INT16_PRODUCTS
    for index in range(len(nodes)):
        node, quantizer = nodes[index], quantizers[index]
        if node["left"]:
            continue
        low, high, origin = bounds[index, LOW], bounds[index, HIGH], bounds[index, ORIGIN]
        scale, last = splat(quantizer["scale"]), node["stop"] - 1
        for i in range(0, len(point), VECTOR_WIDTH):
            store(low, i, splat(np.inf if needs_box else -np.inf))
            store(high, i, splat(-np.inf if needs_box else np.inf))
        for first in range(node["start"] & -VECTOR_WIDTH, node["stop"], VECTOR_WIDTH):
            start, stop = maximum(first, node["start"]), minimum(first + VECTOR_WIDTH, node["stop"])
            for lane in range(VECTOR_WIDTH if start < stop else 0):  # Spare lanes repeat a row.
                if len(order):
                    prefetch_row(rows, order[minimum(first + lane + 2 * VECTOR_WIDTH, last)])
                position = maximum(minimum(first + lane, stop - 1), start)
                read_row(rows, get_row_index(order, position), point)
                if norm.is_normalized:
                    normalize_point(point)
                for i in range(0, len(point) if needs_box else 0, VECTOR_WIDTH):
                    store(low, i, minimum_no_nan(load(point, i), load(low, i)))
                    store(high, i, maximum_no_nan(load(point, i), load(high, i)))
                if is_product:
                    vector = work.vectors[lane]
                    for i in range(0, len(point), VECTOR_WIDTH):
                        store(vector, i, narrow((load(point, i) - load(origin, i)) * scale))
                else:
                    _encode_difference_row(codes, position, point, origin, quantizer, work.words)
            if is_product and start < stop:
                following = rows.data[stop : stop if len(order) else stop + VECTOR_WIDTH]
                _encode_product_group(norm, codes, first, start, stop, quantizer, work, following)
        if is_product:
            mean_square = quantizer["mean_norm"] / maximum(node["stop"] - node["start"], 1)
            quantizer["mean_norm"] = math.sqrt(mean_square)
            quantizer["max_error"] = math.sqrt(quantizer["max_error"])
            quantizer["max_norm"] = math.sqrt(quantizer["max_norm"])

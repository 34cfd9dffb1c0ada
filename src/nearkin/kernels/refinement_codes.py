"""Refinement codes hold all columns, row by row, and prune a pair at a tenth of its exact cost.

All rows and queries share one quantizer, and each stores its own quantization error. With Q and X
the codes of q and x, and e and f their errors, |q - x| >= |Q - X| - e - f, in steps.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Records, Words
from nearkin.kernels.bounding_norm import (
    L2_NORM,
    BoundingNorm,
    add_difference,
    read_point,
    reduce_distance,
    to_point_radius,
)
from nearkin.kernels.jit import jit_helper, kernel
from nearkin.kernels.microkernel import compute_code_distance
from nearkin.kernels.rows import PREFETCH_DISTANCE, Rows, prefetch_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    clip,
    load,
    minimum,
    prefetch,
    reduce_sum_fast,
    round_to_integer,
    splat,
    store_bytes,
)

# Codes run from 0 to this, so that their differences can be multiplied as signed bytes.
MAX_REFINEMENT_CODE = 127.0


class RefinementCodes(NamedTuple):
    """Quantized rows or queries. Each code is zero-padded to full registers."""

    codes: Rows
    errors: Floats
    scale: float


@kernel
def encode_refinement(
    rows: Rows,
    norm: BoundingNorm,
    origin: Floats,
    scale: float,
    words: Words,
    errors: Floats,
    point: Floats,
) -> None:
    """Write each row's code to its row of `words`, and its quantization error to `errors`."""
    for row in range(len(errors)):
        read_point(rows, norm, row, point)
        sums, out = splat(0.0), words[row]
        for column in range(0, len(point), VECTOR_WIDTH):
            steps = (load(point, column) - load(origin, column)) * splat(scale)
            code = round_to_integer(clip(steps, 0.0, MAX_REFINEMENT_CODE))
            store_bytes(out, column >> 2, code)
            sums = add_difference(norm.kind, sums, steps - code)
        error = minimum(reduce_sum_fast(sums), np.inf)
        error = math.sqrt(error) if norm.kind == L2_NORM else error
        # The rounding error of an offset is at most `tolerance` times its norm.
        errors[row] = error + norm.tolerance * (2 * error + MAX_REFINEMENT_CODE * len(point))


@jit_helper
def filter_candidates(
    norm: BoundingNorm,
    rows: RefinementCodes,
    queries: RefinementCodes,
    radii: Floats,
    pairs: Records,
    count: int,
) -> int:
    """Compact the first `count` pairs to those that may be within `radii`. Return their count."""
    for index in range(count):
        ahead = pairs[minimum(index + PREFETCH_DISTANCE, count - 1)]["group"]
        prefetch_row(rows.codes, ahead)
        prefetch(rows.errors, 8 * ahead)
        pair = pairs[index]
        query, row = pair["query"], pair["group"]
        radius = to_point_radius(norm, radii[query]) * rows.scale
        limit = reduce_distance(norm, radius + queries.errors[query] + rows.errors[row])
        a, b = queries.codes.data[query], rows.codes.data[row]
        pair["distance"] = compute_code_distance(norm.kind, a, b, len(a)) - limit
    kept_count = 0
    for pair in pairs[:count]:  # Separate, to avoid a store dependency.
        pairs[kept_count]["query"], pairs[kept_count]["group"] = pair["query"], pair["group"]
        kept_count += not pair["distance"] > 0
    return kept_count

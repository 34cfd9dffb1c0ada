"""float64 distances on the GPU, from queries to whole panels of rows.

The summation order differs from the CPU's. `ErrorBounds.inflate_distances` bounds the difference.
In the device functions, `queries` holds pointers in the shape (n, 1, 1), and `rows` in the shape
(n, panel size, 1).
"""

import math

import torch
import triton
import triton.language as tl

from nearkin.gpu.context import Tensor
from nearkin.gpu.row_access import compute_reciprocal, compute_row_scales, load_columns
from nearkin.kernels import distance
from nearkin.kernels.distance import Metric

# The elements that one program processes per iteration.
_BLOCK_ELEMENTS = 2048

_EUCLIDEAN, _MANHATTAN = tl.constexpr(distance.EUCLIDEAN), tl.constexpr(distance.MANHATTAN)
_MINKOWSKI, _CHEBYSHEV = tl.constexpr(distance.MINKOWSKI), tl.constexpr(distance.CHEBYSHEV)
_COSINE, _INNER_PRODUCT = tl.constexpr(distance.COSINE), tl.constexpr(distance.INNER_PRODUCT)


@triton.jit
def _create_accumulator(pointers, BLOCK: tl.constexpr):
    return tl.zeros((pointers.shape[0], pointers.shape[1], BLOCK), tl.float64)


@triton.jit
def _load_differences(queries, rows, start, feature_count, BLOCK: tl.constexpr):
    row_values = load_columns(rows, start, feature_count, BLOCK)
    return tl.abs(row_values - load_columns(queries, start, feature_count, BLOCK))


@triton.jit
def _compute_chebyshev(queries, rows, feature_count, BLOCK: tl.constexpr):
    maxima = _create_accumulator(rows, BLOCK)
    for start in range(0, feature_count, BLOCK):
        differences = _load_differences(queries, rows, start, feature_count, BLOCK)
        maxima = tl.maximum(maxima, differences)
    return tl.max(maxima, 2)


@triton.jit
def _compute_cosine(queries, rows, feature_count, RESCALE: tl.constexpr, BLOCK: tl.constexpr):
    if RESCALE:
        query_scales = compute_row_scales(queries, feature_count, BLOCK)
        row_scales = compute_row_scales(rows, feature_count, BLOCK)
    query_squares = _create_accumulator(queries, BLOCK)
    products = _create_accumulator(rows, BLOCK)
    row_squares = _create_accumulator(rows, BLOCK)
    for start in range(0, feature_count, BLOCK):
        query_values = load_columns(queries, start, feature_count, BLOCK)
        row_values = load_columns(rows, start, feature_count, BLOCK)
        if RESCALE:
            query_values, row_values = query_values * query_scales, row_values * row_scales
        query_squares += query_values * query_values
        products += query_values * row_values
        row_squares += row_values * row_values
    # With a zero vector the dot product is 0, and so the distance is 1.
    norm_products = tl.sqrt(tl.sum(query_squares, 2) * tl.sum(row_squares, 2))
    cosine = tl.sum(products, 2) * compute_reciprocal(norm_products)
    return tl.minimum(tl.maximum(1.0 - cosine, 0.0), 2.0)


@triton.jit
def _compute_inner_product(queries, rows, feature_count, BLOCK: tl.constexpr):
    """Compute 1 - u.x, for the scaled queries u of `InnerProductQuantizer`."""
    products = _create_accumulator(rows, BLOCK)
    for start in range(0, feature_count, BLOCK):
        row_values = load_columns(rows, start, feature_count, BLOCK)
        products += load_columns(queries, start, feature_count, BLOCK) * row_values
    return tl.maximum(1.0 - tl.sum(products, 2), 0.0)


@triton.jit
def _compute_summed_distance(
    queries, rows, feature_count, p, KIND: tl.constexpr, RESCALE: tl.constexpr, BLOCK: tl.constexpr
):
    """Compute the Euclidean, Manhattan, Minkowski or Hamming distance."""
    if RESCALE:  # Relative to the maximum difference, no power overflows.
        maximum = _compute_chebyshev(queries, rows, feature_count, BLOCK)
        factor = tl.log2(maximum) if KIND == _MINKOWSKI else compute_reciprocal(maximum)
    terms = _create_accumulator(rows, BLOCK)
    for start in range(0, feature_count, BLOCK):
        differences = _load_differences(queries, rows, start, feature_count, BLOCK)
        if KIND == _EUCLIDEAN:
            if RESCALE:
                differences *= factor[:, :, None]
            terms += differences * differences
        elif KIND == _MANHATTAN:
            terms += differences
        elif KIND == _MINKOWSKI:
            terms += tl.exp2(p * tl.minimum(tl.log2(differences) - factor[:, :, None], 0.0))
        else:
            terms += (differences > 0).to(tl.float64)
    result = tl.sum(terms, 2)
    if KIND == _EUCLIDEAN:
        result = tl.sqrt(result) / factor if RESCALE else tl.sqrt(result)
    elif KIND == _MINKOWSKI:
        result = tl.exp2(factor + tl.log2(tl.maximum(result, 1.0)) / p)
    elif KIND != _MANHATTAN:
        result = result / tl.cast(feature_count, tl.float64)
    if RESCALE:
        result = tl.where((maximum > 0) & (maximum < math.inf), result, maximum)
    return result


@triton.jit
def compute_distances(
    queries, rows, feature_count, p, KIND: tl.constexpr, RESCALE: tl.constexpr, BLOCK: tl.constexpr
):
    """Return distances in the shape (n, panel size), under the metric `KIND`."""
    if KIND == _COSINE:
        result = _compute_cosine(queries, rows, feature_count, RESCALE, BLOCK)
    elif KIND == _INNER_PRODUCT:
        result = _compute_inner_product(queries, rows, feature_count, BLOCK)
    elif KIND == _CHEBYSHEV:
        result = _compute_chebyshev(queries, rows, feature_count, BLOCK)
    else:
        result = _compute_summed_distance(queries, rows, feature_count, p, KIND, RESCALE, BLOCK)
    return result


@triton.jit(do_not_specialize=["pair_count", "row_count"])
def _store_panel_distances(
    queries,
    rows,
    query_indices,
    panel_indices,
    exponent,
    distances,
    pair_count,
    row_count,
    feature_count,
    KIND: tl.constexpr,
    RESCALE: tl.constexpr,
    BLOCK_PAIRS: tl.constexpr,
    PANEL_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    pairs = tl.program_id(0).to(tl.int64) * BLOCK_PAIRS + tl.arange(0, BLOCK_PAIRS)[:, None]
    is_pair, offsets = pairs < pair_count, tl.arange(0, PANEL_SIZE)[None, :]
    row_indices = tl.load(panel_indices + pairs, mask=is_pair, other=0) * PANEL_SIZE + offsets
    queries += tl.load(query_indices + pairs, mask=is_pair, other=0)[:, :, None] * feature_count
    rows += tl.minimum(row_indices, row_count - 1)[:, :, None] * feature_count
    p = tl.load(exponent)
    result = compute_distances(queries, rows, feature_count, p, KIND, RESCALE, BLOCK)
    result = tl.where(row_indices < row_count, result, math.nan)
    tl.store(distances + pairs * PANEL_SIZE + offsets, result, mask=is_pair)


def needs_rescaling(metric: Metric, queries: Tensor, rows: Tensor) -> bool:
    """Return whether powers can overflow float64. Sums of squares of narrower dtypes cannot."""
    has_squares = metric.kind in (distance.EUCLIDEAN, distance.COSINE)
    has_float64 = torch.float64 in (queries.dtype, rows.dtype)
    return metric.kind == distance.MINKOWSKI or (has_squares and has_float64)


def compute_panel_distances(
    queries: Tensor,
    rows: Tensor,
    query_indices: Tensor,
    panel_indices: Tensor,
    panel_size: int,
    metric: Metric,
) -> Tensor:
    """Return in row i the distances from query `query_indices[i]` to panel `panel_indices[i]`.

    The distances to the padding of the last panel are NaN.
    """
    pair_count, feature_count = len(query_indices), rows.shape[1]
    distances = rows.new_empty((pair_count, panel_size), dtype=torch.float64)
    block_columns = min(triton.next_power_of_2(feature_count), _BLOCK_ELEMENTS // panel_size)
    block_pairs = max(1, _BLOCK_ELEMENTS // (panel_size * max(block_columns, 4)))
    _store_panel_distances[(triton.cdiv(pair_count, block_pairs),)](
        *(queries, rows, query_indices.contiguous(), panel_indices.contiguous()),
        *(distances.new_full((1,), metric.p), distances, pair_count, len(rows), feature_count),
        KIND=metric.kind,
        RESCALE=needs_rescaling(metric, queries, rows),
        BLOCK_PAIRS=block_pairs,
        PANEL_SIZE=panel_size,
        BLOCK=block_columns,
        num_warps=8 if metric.kind in (distance.COSINE, distance.MINKOWSKI) else 4,
        enable_fp_fusion=True,
    )
    return distances

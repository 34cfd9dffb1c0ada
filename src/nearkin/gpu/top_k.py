"""Fused top-k selection: one program per query visits panels in ascending order of score.

A query stops at the first score above its threshold. It stays unresolved if the k-th distance is
tied or too many panels pass; `multi_pass` then spreads that query over the whole GPU.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.gpu.bounds import ErrorBounds, compute_product_thresholds, inflate_distances
from nearkin.gpu.context import Tensor
from nearkin.gpu.encoding import EncodedBatch
from nearkin.gpu.panel_distances import compute_distances, needs_rescaling
from nearkin.gpu.scan import MAX_BLOCKS, MinimumScores
from nearkin.kernels.distance import COSINE, INNER_PRODUCT, Metric

# A query's top-k list and a block's panel scores are held in registers.
MAX_K, MAX_PANELS = 1024, MAX_BLOCKS * 1024
# A query's status: nothing is known; its k rows are known; so are their order and distances.
UNRESOLVED, SELECTED, SORTED = range(3)

# Below these distances, the GPU's relative rounding error can exceed 1e-12.
_MIN_COSINE, _MIN_DISTANCE = tl.constexpr(0.01), tl.constexpr(1e-280)
_MIN_PRODUCT = tl.constexpr(0.001)
_COSINE, _INNER_PRODUCT = tl.constexpr(COSINE), tl.constexpr(INNER_PRODUCT)
# The warps of one program, and the elements that they process per iteration.
_WARP_COUNT, _BLOCK_ELEMENTS = 4, 2048


class TopK(NamedTuple):
    """For each query, k rows in the order of their GPU distances, and its status."""

    distances: Tensor
    row_indices: Tensor
    status: Tensor


@triton.jit
def _pop_panel(scores, panels, score, previous_panel):
    """Return a block's first panel after `previous_panel` with this `score`, and the next score."""
    panel = tl.min(tl.where((scores == score) & (panels > previous_panel), panels, 2**31 - 1))
    is_unvisited = (scores > score) | ((scores == score) & (panels > panel))
    return panel, tl.min(tl.where(is_unvisited, scores, math.inf))


@triton.jit
def _inflate_twice(distance, ERROR: tl.constexpr, MARGIN: tl.constexpr):
    """For GPU distances a and b, cpu(b) <= cpu(a) implies b <= inflate(inflate(a))."""
    return inflate_distances(inflate_distances(distance, ERROR, MARGIN), ERROR, MARGIN)


@triton.jit(do_not_specialize=["score_stride", "row_count", "panels_per_block", "k"])
def _select_top_k(
    queries,
    squared_norms,
    scale,
    rows,
    row_squared_norms,
    panel_scores,
    block_scores,
    out_distances,
    out_indices,
    out_status,
    score_stride,
    row_count,
    panels_per_block,
    k,
    KIND: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    ERROR: tl.constexpr,
    MARGIN: tl.constexpr,
    PRODUCT_ERROR: tl.constexpr,
    RESCALE: tl.constexpr,
    MAX_BLOCKS: tl.constexpr,
    BLOCK_PANELS: tl.constexpr,
    PANEL_SIZE: tl.constexpr,
    PADDED_K: tl.constexpr,
    BLOCK: tl.constexpr,
):
    query = tl.program_id(0).to(tl.int64)
    blocks, panel_offsets = tl.arange(0, MAX_BLOCKS), tl.arange(0, BLOCK_PANELS)
    slots, row_offsets = tl.arange(0, PADDED_K), tl.arange(0, PANEL_SIZE)
    query_pointer = queries + tl.full((1, 1, 1), FEATURE_COUNT, tl.int64) * query
    squared_norm, code_scale = tl.load(squared_norms + query), tl.load(scale)
    panel_count = tl.cdiv(row_count, PANEL_SIZE)
    # Each block's minimum score over its unvisited panels.
    is_block = blocks * panels_per_block < panel_count
    pending_scores = tl.load(block_scores + query * MAX_BLOCKS + blocks, is_block, math.inf)
    top_distances = tl.where(slots < k, math.inf, -math.inf).to(tl.float64)
    top_indices = tl.zeros((PADDED_K,), tl.int32)
    kth_distance, kth_slot = tl.max(top_distances, 0, return_indices=True)
    min_rejected, threshold = kth_distance, kth_distance.to(tl.float32)
    score, block = tl.min(pending_scores, 0, return_indices=True)
    previous_panel, remaining_visits = -1, 4 * k + 64
    while (score <= threshold) & (score < math.inf) & (remaining_visits > 0):
        panels = block * panels_per_block + panel_offsets
        is_panel = (panel_offsets < panels_per_block) & (panels < panel_count)
        score_pointers = panel_scores + panels.to(tl.int64) * score_stride + query
        scores = tl.load(score_pointers, is_panel, math.inf)
        panel, next_score = _pop_panel(scores, panels, score, previous_panel)
        pending_scores = tl.where(blocks == block, next_score, pending_scores)

        row_indices = panel * PANEL_SIZE + row_offsets
        clamped_indices = tl.minimum(row_indices, row_count - 1).to(tl.int64)
        row_pointers = rows + clamped_indices[None, :, None] * FEATURE_COUNT
        distances = compute_distances(
            query_pointer, row_pointers, FEATURE_COUNT, 2, KIND, RESCALE, BLOCK
        )
        is_active = tl.load(row_squared_norms + row_indices) < math.inf
        distances = tl.where(is_active, distances.reshape(PANEL_SIZE), math.inf)
        nearest, offset = tl.min(distances, 0, return_indices=True)
        while nearest < kth_distance:
            min_rejected = tl.minimum(min_rejected, kth_distance)
            top_distances = tl.where(slots == kth_slot, nearest, top_distances)
            top_indices = tl.where(slots == kth_slot, panel * PANEL_SIZE + offset, top_indices)
            distances = tl.where(row_offsets == offset, math.inf, distances)
            kth_distance, kth_slot = tl.max(top_distances, 0, return_indices=True)
            nearest, offset = tl.min(distances, 0, return_indices=True)
        min_rejected = tl.minimum(min_rejected, nearest)

        radius = _inflate_twice(kth_distance, ERROR, MARGIN)
        threshold = compute_product_thresholds(
            squared_norm, radius, code_scale, KIND, FEATURE_COUNT, PRODUCT_ERROR
        )
        # Blocks with equal scores come in ascending order, and so do all panels with equal scores.
        previous_score = score
        score, block = tl.min(pending_scores, 0, return_indices=True)
        previous_panel = tl.where(score == previous_score, panel, -1)
        remaining_visits -= 1

    is_complete = (score > threshold) | (score == math.inf)
    is_selected = is_complete & (_inflate_twice(kth_distance, ERROR, MARGIN) < min_rejected)
    is_sorted, previous_bound = is_selected, tl.cast(-1, tl.float64)
    top_distances = tl.where(slots < k, top_distances, math.inf)
    for rank in range(k):
        nearest, slot = tl.min(top_distances, 0, return_indices=True)
        tl.store(out_distances + query * k + rank, nearest)
        tl.store(out_indices + query * k + rank + slots * 0, top_indices, slots == slot)
        top_distances = tl.where(slots == slot, math.inf, top_distances)
        if KIND == _COSINE:
            is_accurate = nearest >= tl.full((), _MIN_COSINE, tl.float64)
        elif KIND == _INNER_PRODUCT:
            is_accurate = tl.abs(nearest - 1) >= tl.full((), _MIN_PRODUCT, tl.float64)
        else:
            is_accurate = (nearest == 0) | (nearest >= tl.full((), _MIN_DISTANCE, tl.float64))
        is_sorted &= is_accurate & (previous_bound < nearest)
        previous_bound = _inflate_twice(nearest, ERROR, MARGIN)
    tl.store(out_status + query, is_selected.to(tl.int8) + is_sorted.to(tl.int8))


def choose_panel_size(feature_count: int, k: int) -> int:
    """Return the rows per panel. Smaller panels write more scores, but need fewer distances."""
    return 32 if feature_count * k <= 2048 else 16


def select_top_k(
    queries: EncodedBatch,
    rows: EncodedBatch,
    scores: MinimumScores,
    metric: Metric,
    bounds: ErrorBounds,
    k: int,
) -> TopK:
    """Select from the active `rows`, whose codes gave `scores`."""
    query_count, feature_count = queries.rows.shape
    result = TopK(
        queries.rows.new_empty((query_count, k), dtype=torch.float64),
        queries.rows.new_empty((query_count, k), dtype=torch.int64),
        queries.rows.new_empty(query_count, dtype=torch.int8),
    )
    _select_top_k[(query_count,)](
        *(queries.rows, queries.squared_norms, bounds.scale, rows.rows, rows.squared_norms),
        *(scores.by_panel, scores.by_block, *result),
        *(scores.by_panel.stride(0), len(rows.rows), scores.panels_per_block, k),
        KIND=metric.kind,
        FEATURE_COUNT=feature_count,
        ERROR=bounds.relative_error,
        MARGIN=bounds.margin,
        PRODUCT_ERROR=bounds.product_error,
        RESCALE=needs_rescaling(metric, queries.rows, rows.rows),
        MAX_BLOCKS=MAX_BLOCKS,
        BLOCK_PANELS=triton.next_power_of_2(max(scores.panels_per_block, 128)),
        PANEL_SIZE=scores.panel_size,
        PADDED_K=triton.next_power_of_2(max(k, 32)),
        BLOCK=min(triton.next_power_of_2(feature_count), _BLOCK_ELEMENTS // scores.panel_size),
        num_warps=_WARP_COUNT,
        enable_fp_fusion=True,
    )
    return result

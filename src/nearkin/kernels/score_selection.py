"""Selects the lowest of a query's float32 scores. NaN is no score.

Scores are read in blocks of 64. A *summary* has the lanewise minimum of each run of eight blocks,
so that a selection reads the scores only once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearkin.array_types import Ints, Singles
from nearkin.kernels.jit import jit_inline
from nearkin.kernels.microkernel import LANE_BITS
from nearkin.kernels.simd import (
    F32,
    I64,
    count_bits,
    emit_address,
    emit_call,
    emit_splat,
    llvm_intrinsic,
    maximum,
    minimum,
    pop_lowest_bit,
)

SCORE_BLOCK = 64
_RUN_LENGTH = 8 * SCORE_BLOCK
_BLOCK_TYPE = ir.VectorType(F32, SCORE_BLOCK)
# Above any finite score, and below the largest float32.
_MAX_SCORE = 1e37


def _load_block(b: Any, values: Any, offset: Any) -> Any:
    return b.load(emit_address(b, values, offset, F32), align=4, typ=_BLOCK_TYPE)


def _splat_block(b: Any, value: Any) -> Any:
    return emit_splat(b, value if value.type == F32 else b.fptrunc(value, F32), SCORE_BLOCK)


@llvm_intrinsic(types.int64)
def _mask_at_most(b: Any, scores: Any, offset: Any, threshold: Any) -> Any:
    """Return a bit mask of `scores[offset:offset + 64] <= threshold`."""
    flags = b.fcmp_ordered("<=", _load_block(b, scores, offset), _splat_block(b, threshold))
    return b.bitcast(flags, I64)


@llvm_intrinsic(types.none)
def _fold_minima(b: Any, scores: Any, first: Any, stop: Any, stride: Any, out: Any) -> None:
    """Write the lanewise minimum of the blocks at `first:stop:stride` to the start of `out`."""
    before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
    initial = _splat_block(b, F32(np.inf))
    b.branch(body)
    b.position_at_end(body)
    offset, previous = b.phi(I64), b.phi(_BLOCK_TYPE)
    block, next_offset = _load_block(b, scores, offset), b.add(offset, stride)
    result = b.select(b.fcmp_ordered("<", block, previous), block, previous)
    for phi, start, update in ((offset, first, next_offset), (previous, initial, result)):
        phi.add_incoming(start, before)
        phi.add_incoming(update, body)
    b.cbranch(b.icmp_signed("<", next_offset, stop), body, after)
    b.position_at_end(after)
    b.store(result, emit_address(b, out, I64(0), F32), align=4)


@llvm_intrinsic(types.none)
def _subtract_block(b: Any, scores: Any, scales: Any, offset: Any, factor: Any) -> None:
    operands = _load_block(b, scales, offset), _splat_block(b, b.fneg(factor))
    name = f"llvm.fmuladd.v{SCORE_BLOCK}f32"
    result = emit_call(b, name, _BLOCK_TYPE, *operands, _load_block(b, scores, offset))
    b.store(result, emit_address(b, scores, offset, F32), align=4)


@jit_inline
def subtract_scaled(scores: Singles, scales: Singles, factor: float) -> None:
    """Subtract `factor * scales` from `scores`."""
    for offset in range(0, len(scores), SCORE_BLOCK):
        _subtract_block(scores, scales, offset, factor)


@jit_inline
def summarize_scores(scores: Singles, out: Singles) -> int:
    """Write the summary of `scores` to the start of `out`, and return its length."""
    length = 0
    for first in range(0, len(scores), _RUN_LENGTH):
        stop = minimum(first + _RUN_LENGTH, len(scores))
        _fold_minima(scores, first, stop, SCORE_BLOCK, out[length:])
        length += SCORE_BLOCK
    return length


@jit_inline
def find_hits(scores: Singles, summary: Singles, threshold: float, hits: Ints) -> int:
    """Write the scores up to `threshold` as the microkernel's hits. Return the hit count.

    The summary may be outdated, if it is no higher.
    """
    count = 0
    for run in range(len(summary) // SCORE_BLOCK):
        lanes, first = _mask_at_most(summary, run * SCORE_BLOCK, threshold), run * _RUN_LENGTH
        stop = minimum(first + _RUN_LENGTH, len(scores))
        if count_bits(lanes) > 6:
            for offset in range(first, stop, SCORE_BLOCK):
                mask = _mask_at_most(scores, offset, threshold)
                hits[2 * count], hits[2 * count + 1] = mask, offset << LANE_BITS
                count += mask != 0
            continue
        while lanes:
            lane, lanes = pop_lowest_bit(lanes)
            for offset in range(first + lane, stop, SCORE_BLOCK):
                hits[2 * count], hits[2 * count + 1] = 1, offset << LANE_BITS
                count += scores[offset] <= np.float32(threshold)
    return count


@jit_inline
def estimate_kth_score(scores: Singles, summary: Singles, k: int, minima: Singles) -> float:
    """Return a threshold that at least k of `scores` meet, and few more; or else infinity.

    It bisects the minima of 4 k interleaved groups, few of which hold two of the k lowest scores.
    """
    values = summary if 3 * k <= len(summary) else scores
    group_count = minimum((4 * k + SCORE_BLOCK - 1) & -SCORE_BLOCK, len(values))
    for first in range(0, group_count, SCORE_BLOCK):
        _fold_minima(values, first, len(values), group_count, minima[first:])
    low, high, result = _MAX_SCORE, -_MAX_SCORE, np.inf
    for index in range(0, group_count, group_count >> 3):
        value = np.float64(minima[index])
        low, high = minimum(value, low), maximum(value if value < np.inf else high, high)
    # The bracket is extended by its width wherever one of its ends is still unknown.
    pivot = maximum(low, -_MAX_SCORE)
    width, low = maximum(high - pivot, abs(pivot) * 1e-6 + 1e-6) / 4, -np.inf
    for _ in range(24):
        count = 0
        for offset in range(0, group_count, SCORE_BLOCK):
            count += count_bits(_mask_at_most(minima, offset, pivot))
        if k <= count <= k + (k >> 3) + (k > 2):
            return pivot
        result, low = (pivot if count > k else result), (low if count > k else pivot)
        pivot = low + width if result == np.inf else (low + result) / 2
        pivot = result - width if low == -np.inf else pivot
        pivot, width = minimum(maximum(pivot, -_MAX_SCORE), _MAX_SCORE), 3 * width
    return result

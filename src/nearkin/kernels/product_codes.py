"""Quantizes vectors for dot products, eight at a time: each lane of a SIMD vector holds one.

Each vector has its own step size, the smallest at which no sum in the microkernel overflows. So a
long row coarsens no other. Its code is then rescaled to the vector's own length.

A few large entries would make that step coarse for all the others. So vectors may first be
*rotated* by a randomized Hadamard transform: it spreads each entry over 64, and keeps dot products.

The arithmetic is float32, with the unit roundoff u = 2^-24. Rounding a vector y, and the six stages
of its rotation, move it by at most 7 u |y|. A float32 sum has at most eight inexact terms before it
is widened. So with X the code and s the step size:

- `SQUARE` is within 21 u of |y|^2, and within 9 u of |s X|^2, relatively.
- Let w be y in steps before the rescaling, which is within 8 u, and r = w - X, which is exact. With
  c = |w| / |X|, the law of cosines gives |w - c X|^2 <= c |r|^2. The computed c is within 10 u, so
  |y - s X| / s <= |r| / sqrt(c) + 19 u |X|. `ERROR_SQUARE` exceeds the square of that.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.array_types import Bytes, Floats, Singles, Words
from nearkin.kernels.cpu import PATH
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.microkernel import BLOCK_COLUMNS, INT16_PRODUCTS, MAX_SINGLE_BLOCK_COLUMNS
from nearkin.kernels.references import as_reference
from nearkin.kernels.rows import CACHE_LINE_BYTES
from nearkin.kernels.simd import (
    F32,
    I32,
    I64,
    VECTOR_WIDTH,
    Vector,
    add_square,
    emit_address,
    emit_loop,
    emit_shuffle,
    emit_splat,
    llvm_intrinsic,
    load_singles,
    maximum,
    minimum,
    narrow,
    prefetch,
    select_less,
    splat,
    square_root,
    store,
    truncate_to_int,
    widen,
)

# Vectors have a typical norm of 1. One without a code is shorter than `MIN_NORM`, or about as long
# as `MAX_ROW_NORM` or longer. So float32 squares and scores stay within range.
MIN_NORM, MAX_ROW_NORM = 1e-11, 1e15
# The rows of a group's terms, which have one value per lane: the step size (0 without a code), the
# vector's squared norm, and the squared norms in steps of the code and of its error.
STEP, SQUARE, CODE_SQUARE, ERROR_SQUARE, GROUP_TERM_COUNT = range(5)

_INT16_SUMS = PATH.has_int16_sums
# A row's byte is its code plus `_ZERO_POINT * max_code`, so that it is not negative.
_ZERO_POINT = 0 if PATH.has_signed_rows else 1
# A 16-bit accumulator covers half the columns of a block. If two vectors have a norm of at most 181
# in those columns, their dot product fits (Cauchy-Schwarz: 181^2 < 2^15). Rounding moves each
# column by up to half a step.
_USABLE_BLOCK_NORM = 181.0 - math.sqrt(MAX_SINGLE_BLOCK_COLUMNS / 2) / 2 - 0.01
# Adding this to a float32 below 2^22 rounds it to an integer, which is then added to its bits.
_MAGIC, _MAGIC_BITS = 1.5 * 2.0**23, 0x4B400000
_WORDS = ir.VectorType(I32, VECTOR_WIDTH)
# Exceeds the relative difference between any two of `SQUARE`, |y|^2 and |s X|^2. For the first and
# either other, it also covers the rounding of a score.
SQUARE_TOLERANCE = 2.0**-19
# Pseudorandom signs (Legendre symbols), without which a constant vector would be rotated onto few
# axes. Two Hadamard matrices of order 8 lengthen a vector 8 times.
_SIGNS = np.array([1 if pow(i, 260, 521) == 1 else -1 for i in range(521)], np.float32)
_SCALED_SIGNS = _SIGNS / 8


class GroupWorkspace(NamedTuple):
    """The buffers for encoding `VECTOR_WIDTH` points at once."""

    point: Floats
    # The scaled offsets of the points from their origin, by row and by column.
    vectors: Singles
    columns: Singles
    terms: Floats
    # The words of all their codes.
    words: Words
    # An empty `Rows.data`, for when there is nothing to prefetch.
    no_rows: Bytes


@llvm_intrinsic(types.none)
def _transpose_block(b: Any, rows: Any, stride: Any, first: Any, columns: Any) -> None:
    """Write the eight columns from `first` on of eight `rows` to their rows of `columns`."""

    def load_quad(row: int, column: int) -> Any:
        offset = b.add(b.mul(stride, I64(row)), b.add(first, I64(column)))
        return b.load(emit_address(b, rows, offset, F32), align=4, typ=ir.VectorType(F32, 4))

    for column in (0, 4):
        quads = [load_quad(row, column) for row in range(VECTOR_WIDTH)]
        x = [emit_shuffle(b, quads[row], range(8), quads[row + 4]) for row in range(4)]
        for i in range(4):
            lanes = [lane + (i & 2) for lane in (0, 8, 1, 9, 4, 12, 5, 13)]
            low, high = emit_shuffle(b, x[0], lanes, x[1]), emit_shuffle(b, x[2], lanes, x[3])
            lanes = [lane + 2 * (i & 1) for lane in (0, 1, 8, 9, 4, 5, 12, 13)]
            offset = b.mul(b.add(first, I64(column + i)), I64(VECTOR_WIDTH))
            b.store(
                emit_shuffle(b, low, lanes, high), emit_address(b, columns, offset, F32), align=4
            )


def _splat_word(b: Any, value: Any) -> Any:
    return emit_splat(b, b.trunc(value, I32))


@llvm_intrinsic(types.none)
def _store_codes(b: Any, words: Any, index: Any, offset: Any, flip: Any, *columns: Any) -> None:
    """Pack the codes of two or four `columns`, each plus `_MAGIC`, into `words[index:index + 8]`.

    `offset` makes each code nonnegative, so that none borrows. The words are XORed with `flip`.
    """
    shifts = range(0, 32, 32 // len(columns))
    total = _splat_word(b, b.mul(b.sub(offset, I64(_MAGIC_BITS)), I64(sum(1 << s for s in shifts))))
    for column, shift in zip(columns, shifts, strict=True):
        total = b.add(total, b.shl(b.bitcast(column, _WORDS), emit_splat(b, I32(shift))))
    b.store(b.xor(total, _splat_word(b, flip)), emit_address(b, words, index, I32), align=4)


@llvm_intrinsic(types.none)
def _store_initial_sums(
    b: Any, words: Any, start: Any, stop: Any, stride: Any, index: Any, factor: Any
) -> None:
    """Write `factor` times the sum of the bytes at `start:stop:stride`, as the microkernel sums."""
    type_ = ir.VectorType(ir.IntType(16), 16) if _INT16_SUMS else _WORDS
    total = cgutils.alloca_once_value(b, ir.Constant(type_, None))
    with emit_loop(b, start, stop, stride) as offset:
        lanes = b.load(emit_address(b, words, offset, I32), align=4, typ=type_)
        bits = type_.element.width
        for shift in range(0, bits, 8):
            left, right = (emit_splat(b, type_.element(n), type_.count) for n in (shift, bits - 8))
            b.store(b.add(b.load(total), b.ashr(b.shl(lanes, left), right)), total)
    factors = emit_splat(b, b.trunc(factor, type_.element), type_.count)
    b.store(b.mul(b.load(total), factors), emit_address(b, words, index, I32), align=4)


@llvm_intrinsic(types.none)
def _transform_columns(b: Any, columns: Any, first: Any, stride: Any, factors: Any) -> None:
    """Multiply eight `columns`, `stride` apart, by `factors` and then by a Hadamard matrix."""
    type_ = ir.VectorType(F32, VECTOR_WIDTH)
    addresses = [
        emit_address(b, columns, b.add(first, b.mul(stride, I64(i))), type_) for i in range(8)
    ]
    x = [b.load(address, align=4, typ=type_) for address in addresses]
    for i in range(8):
        factor = b.load(emit_address(b, factors, I64(i), F32), align=4, typ=F32)
        x[i] = b.fmul(x[i], emit_splat(b, factor))
    for bit in (1, 2, 4):
        x = [(b.fsub if i & bit else b.fadd)(x[i & ~bit], x[i | bit]) for i in range(8)]
    for value, address in zip(x, addresses, strict=True):
        b.store(value, address, align=4)


@jit_inline
def _transpose_vectors(is_rotated: bool, work: GroupWorkspace) -> None:
    """Fill `work.columns`. The rotation mixes adjacent columns, and then distant ones."""
    length = work.vectors.shape[1]
    for first in range(0, length, VECTOR_WIDTH):
        _transpose_block(work.vectors, length, first, work.columns)
        if is_rotated:
            _transform_columns(work.columns, first, 1, _SIGNS[first & 511 :])
    for first in range(length >> 3 if is_rotated else 0):
        _transform_columns(work.columns, first, length >> 3, _SCALED_SIGNS[5 * first & 511 :])


@jit_inline
def _compute_steps(kind: int, max_code: float, work: GroupWorkspace) -> tuple[Vector, Vector]:
    """Return the step sizes and the squared norms of the transposed vectors."""
    columns, length, totals = work.columns, work.vectors.shape[1], splat(0.0)
    maxima = max_squares = even = odd = zero = narrow(totals)
    for first in range(0, length, VECTOR_WIDTH):
        squares = zero
        for half in range(2):
            index = (first + 4 * half) * VECTOR_WIDTH
            a, b = load_singles(columns, index), load_singles(columns, index + 8)
            c, d = load_singles(columns, index + 16), load_singles(columns, index + 24)
            largest = maximum(maximum(abs(a), abs(b)), maximum(abs(c), abs(d)))
            low, high = add_square(a * a, b), add_square(c * c, d)
            maxima, even, odd = maximum(largest, maxima), even + low, odd + high
            squares = squares + (low + high) if half else low + high
        totals += widen(squares)
        is_block_end = (first + VECTOR_WIDTH) % BLOCK_COLUMNS == 0
        if (is_block_end and length > MAX_SINGLE_BLOCK_COLUMNS) or first + VECTOR_WIDTH == length:
            max_squares = maximum(maximum(even, odd), max_squares)
            even = odd = zero
    if kind == INT16_PRODUCTS:
        return square_root(totals) * splat(1 / max_code), totals
    steps = widen(maxima) * splat(1 / max_code)
    if _INT16_SUMS:
        steps = maximum(widen(square_root(max_squares)) * splat(1 / _USABLE_BLOCK_NORM), steps)
    return steps, totals


@jit_inline
def _round_column(
    columns: Singles, column: int, factors: Vector, squares: Vector, errors: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return a column's codes plus `_MAGIC`, and the updated sums of squared codes and errors."""
    values, magic = load_singles(columns, column * VECTOR_WIDTH) * factors, narrow(splat(_MAGIC))
    shifted = values + magic
    codes = shifted - magic
    return shifted, add_square(squares, codes), add_square(errors, values - codes)


@jit_helper
def quantize_group(
    kind: int,
    max_code: float,
    is_rotated: bool,
    is_query: bool,
    work: GroupWorkspace,
    step_count: int,
    out: Words,
    stride: int,
    next_rows: Bytes,
) -> None:
    """Quantize `work.vectors`. Write the words of each step `stride` apart, in ascending order.

    A query's bytes are followed by the initial accumulators that cancel the rows' zero point. A
    vector without a code gets arbitrary words. `next_rows` are prefetched meanwhile.
    """
    _transpose_vectors(is_rotated, work)
    steps, totals = _compute_steps(kind, max_code, work)
    factors, columns = narrow(splat(1.0) / steps), work.columns
    code_squares = error_squares = zero = splat(0.0)
    row_zero = _ZERO_POINT * truncate_to_int(max_code)
    offset, flip = (128, 0x80808080) if is_query or _ZERO_POINT == 0 else (row_zero, 0)
    prefetched, prefetch_bytes = 0, next_rows.size // step_count
    for first in range(0, step_count, 4):
        squares = errors = narrow(zero)
        for step in range(first, minimum(first + 4, step_count)):
            while prefetched < (step + 1) * prefetch_bytes:
                prefetch(next_rows, prefetched)
                prefetched += CACHE_LINE_BYTES
            column = 2 * step if kind == INT16_PRODUCTS else 4 * step
            a, squares, errors = _round_column(columns, column, factors, squares, errors)
            b, squares, errors = _round_column(columns, column + 1, factors, squares, errors)
            if kind == INT16_PRODUCTS:
                _store_codes(out, step * stride, 0x8000, 0x80008000, a, b)
                continue
            c, squares, errors = _round_column(columns, column + 2, factors, squares, errors)
            d, squares, errors = _round_column(columns, column + 3, factors, squares, errors)
            _store_codes(out, step * stride, offset, flip, a, b, c, d)
        code_squares, error_squares = code_squares + widen(squares), error_squares + widen(errors)
    if is_query and kind != INT16_PRODUCTS:
        has_blocks = _INT16_SUMS and 4 * step_count > MAX_SINGLE_BLOCK_COLUMNS
        block_steps, index = BLOCK_COLUMNS // 4 if has_blocks else step_count, step_count * stride
        for first in range(0, step_count, block_steps):
            stop = minimum(first + block_steps, step_count)
            _store_initial_sums(out, first * stride, stop * stride, stride, index, -row_zero)
            index += stride
    rescaled = square_root(totals / code_squares)
    # (a + b)^2 <= (1 + 2^-8) a^2 + (1 + 2^8) b^2, with a margin for the rounding of the sums.
    error_squares = error_squares * splat(1 + 2.0**-7) * steps / rescaled
    error_squares += code_squares * splat(2.0**-31)
    store(work.terms[SQUARE], 0, totals)
    for term, values in (
        (STEP, rescaled),
        (CODE_SQUARE, code_squares),
        (ERROR_SQUARE, error_squares),
    ):
        coded = select_less(splat(MIN_NORM * MIN_NORM / 4), totals, values, zero)
        store(
            work.terms[term],
            0,
            select_less(totals, splat(MAX_ROW_NORM * MAX_ROW_NORM), coded, zero),
        )


@kernel
def measure_group(kind: int, max_code: float, is_rotated: bool, work: GroupWorkspace) -> None:
    """Write the terms of `work.vectors`, for an estimate of the errors of a table's codes."""
    work = as_reference(work)
    quantize_group(
        kind,
        max_code,
        is_rotated,
        False,
        work,
        work.vectors.shape[1] >> 2,
        work.words,
        0,
        work.no_rows,
    )

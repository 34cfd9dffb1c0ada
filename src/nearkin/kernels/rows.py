"""Type-erased rows: stored in the caller's dtype, and read as float64."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.array_types import AnyArray, Bytes, Floats
from nearkin.kernels.jit import jit_inline
from nearkin.kernels.simd import (
    F32,
    F64,
    I32,
    I64,
    VECTOR_WIDTH,
    emit_address,
    emit_splat,
    llvm_intrinsic,
    minimum,
    prefetch,
)

# The element types that kernels read. `Rows.dtype_code` is an index into this tuple.
DTYPES = tuple(map(np.dtype, ("f8", "f4", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")))
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_BYTE = np.dtype(np.uint8)
DOUBLE_CODE, SINGLE_CODE, BYTE_CODE = (DTYPE_CODES[np.dtype(name)] for name in ("f8", "f4", "u1"))

# How many rows ahead a loop prefetches, if it reads rows in random order.
PREFETCH_DISTANCE = 6
CACHE_LINE_BYTES = 64
# Beyond this many bytes, the hardware prefetcher fetches the rest of a row.
_MAX_PREFETCH_BYTES = 16 * CACHE_LINE_BYTES


class Rows(NamedTuple):
    """A matrix as raw bytes, so that one compiled kernel serves every element type."""

    data: Bytes
    dtype_code: int
    column_count: int


def as_rows(matrix: AnyArray) -> Rows:
    """View a C-contiguous matrix of one of `DTYPES`."""
    data = matrix.view(_BYTE)
    data.setflags(write=False)  # See `as_readonly`.
    return Rows(data, DTYPE_CODES[matrix.dtype], matrix.shape[1])


def _emit_to_float(builder: Any, bits: Any, dtype: np.dtype[Any]) -> Any:
    count = bits.type.count
    doubles, singles = ir.VectorType(F64, count), ir.VectorType(ir.FloatType(), count)
    if dtype.kind != "f":
        return (builder.uitofp if dtype.kind == "u" else builder.sitofp)(bits, doubles)
    if dtype.itemsize == 8:
        return builder.bitcast(bits, doubles)
    if dtype.itemsize == 4:
        return builder.fpext(builder.bitcast(bits, singles), doubles)
    # Not every CPU converts float16. Shifted to their float32 bit positions, the sign, exponent and
    # mantissa of a finite float16 represent its value times 2^-112.
    extended = builder.sext(bits, ir.VectorType(I32, count))
    shifted = builder.shl(extended, emit_splat(builder, I32(13), count))
    shifted = builder.and_(shifted, emit_splat(builder, I32(~0x70000000), count))
    scaled = builder.fpext(builder.bitcast(shifted, singles), doubles)
    return builder.fmul(scaled, emit_splat(builder, F64(2.0**112), count))


def _emit_copy(builder: Any, data: Any, count: Any, out: Any, dtype: np.dtype[Any]) -> None:
    def copy_lanes(index: Any, lanes: int) -> None:
        bits_type = ir.VectorType(ir.IntType(8 * dtype.itemsize), lanes)
        address = emit_address(builder, data, index, bits_type.element)
        bits = builder.load(address, align=1, typ=bits_type)
        floats = _emit_to_float(builder, bits, dtype)
        builder.store(floats, emit_address(builder, out, index, F64), align=8)

    stop = builder.and_(count, I64(-VECTOR_WIDTH))
    with cgutils.for_range_slice(builder, I64(0), stop, I64(VECTOR_WIDTH)) as (index, _):
        copy_lanes(index, VECTOR_WIDTH)
    for lanes in (4, 2, 1):
        with builder.if_then(builder.icmp_signed("!=", builder.and_(count, I64(lanes)), I64(0))):
            copy_lanes(builder.and_(count, I64(-2 * lanes)), lanes)


@llvm_intrinsic(types.none)
def _convert_elements(builder: Any, data: Any, code: Any, first: Any, count: Any, out: Any) -> None:
    done = builder.append_basic_block()
    switch = builder.switch(code, done)
    for case_code, dtype in enumerate(DTYPES):
        case = builder.append_basic_block()
        switch.add_case(I64(case_code), case)
        builder.position_at_end(case)
        source = emit_address(builder, data, first, ir.IntType(8 * dtype.itemsize))
        _emit_copy(builder, source, count, out, dtype)
        builder.branch(done)
    builder.position_at_end(done)


@jit_inline
def read_row(rows: Rows, row: int, out: Floats) -> None:
    """Write a row to the start of `out`."""
    _convert_elements(rows.data, rows.dtype_code, row * rows.column_count, rows.column_count, out)


@llvm_intrinsic(types.CPointer(types.float32))
def point_to_singles(builder: Any, data: Any, first: Any) -> Any:
    """Return a pointer to element `first` of float32 `Rows.data`."""
    return builder.gep(builder.bitcast(data, F32.as_pointer()), [first])


@llvm_intrinsic(types.CPointer(types.float64))
def point_to_doubles(builder: Any, data: Any, first: Any) -> Any:
    """Return a pointer to element `first` of float64 `Rows.data`."""
    return builder.gep(builder.bitcast(data, F64.as_pointer()), [first])


@llvm_intrinsic(types.CPointer(types.uint8))
def point_to_bytes(builder: Any, data: Any, first: Any) -> Any:
    """Return a pointer to element `first` of uint8 `Rows.data`."""
    return builder.gep(data, [first])


@jit_inline
def prefetch_row(rows: Rows, row: int) -> None:
    """Prefetch a row that is about to be read."""
    row_bytes = rows.data.shape[1]
    offset, last = row * row_bytes, row * row_bytes + minimum(row_bytes, _MAX_PREFETCH_BYTES) - 1
    while offset < last:
        prefetch(rows.data, offset)
        offset += CACHE_LINE_BYTES
    prefetch(rows.data, last)

"""Finds bytewise duplicate rows with a hash table."""

from typing import Any

import numpy as np
from numba import types

from nearkin.array_types import Bytes, Ints
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.simd import I8, I64, emit_address, llvm_intrinsic

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@llvm_intrinsic(types.uint64)
def _load_uint64(builder: Any, data: Any, offset: Any) -> Any:
    return builder.load(emit_address(builder, data, offset, I8), align=1, typ=I64)


@jit_inline
def _read_word(row: Bytes, offset: int) -> Any:
    if offset + 8 <= len(row):
        return _load_uint64(row, offset)
    word = np.uint64(0)
    while offset < len(row):
        word = (word << np.uint64(8)) | np.uint64(row[offset])
        offset += 1
    return word


@jit_inline
def _hash_row(row: Bytes) -> np.int64:
    state = np.uint64(0)
    for offset in range(0, len(row), 8):
        state = (state ^ _read_word(row, offset)) * _HASH_MULTIPLIER
        state ^= state >> np.uint64(32)
    return np.int64((state * _HASH_MULTIPLIER) >> np.uint64(24))


@jit_inline
def _are_equal(a: Bytes, b: Bytes) -> bool:
    offset = 0
    while offset < len(a) and _read_word(a, offset) == _read_word(b, offset):
        offset += 8
    return offset >= len(a)


@kernel
def probe_first_occurrences(data: Bytes, rows: Ints, table: Ints, out: Ints) -> None:
    """Write, for each of `rows`, the first row with the same bytes that was inserted in `table`.

    The table uses linear probing and starts as all -1. Its length is a power of two, above the
    total number of rows.
    """
    for index in range(len(rows)):
        row = rows[index]
        slot = _hash_row(data[row]) & (len(table) - 1)
        while table[slot] >= 0 and not _are_equal(data[table[slot]], data[row]):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        out[index] = table[slot]


@kernel
def sort_rows_by_group(groups: Ints, ends: Ints, members: Ints) -> None:
    """Counting sort the rows by group, given each group's end offset. `ends` becomes the starts."""
    for row in range(len(groups) - 1, -1, -1):
        ends[groups[row]] -= 1
        members[ends[groups[row]]] = row

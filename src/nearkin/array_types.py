"""Type aliases for the C-contiguous arrays that kernels exchange."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Words = NDArray[np.int32]
Bytes = NDArray[np.uint8]
Records = NDArray[np.void]
# One element of a structured array.
Record = Any
AnyArray = NDArray[Any]


def as_readonly[Array: AnyArray](array: Array) -> Array:
    """Return a read-only view.

    Numba compiles a kernel again for each combination of writable and read-only arguments, so an
    array that may come from a user is always passed read-only.
    """
    view = array.view()
    view.setflags(write=False)
    return view


def allocate_aligned(dtype: type[np.generic], *shape: int, is_zeroed: bool = True) -> AnyArray:
    """Allocate an array aligned to a cache line, so that no vector load straddles two."""
    allocate = np.zeros if is_zeroed else np.empty
    buffer = allocate(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % 64
    return np.ndarray(shape, dtype, buffer, offset)

"""Immutable arrays with amortized constant-time appends."""

from typing import Any

import numpy as np

from nearkin.array_types import AnyArray

# The extra capacity on reallocation is this many rows, plus an eighth of the length.
_MIN_EXTRA_ROWS = 64


class AppendOnlyArray:
    """`array` is a prefix of a larger buffer. Its first append writes into the remainder.

    A holder of the shorter array never sees those rows, so readers need no lock. A second append to
    the same array no longer owns the buffer, and copies.
    """

    __slots__ = ("_buffer", "array")

    def __init__(self, array: AnyArray, buffer: AnyArray | None = None) -> None:
        self.array = array
        # A list, because only one of several threads can pop its item.
        self._buffer = [buffer]

    def append_rows(self, rows: AnyArray) -> AppendOnlyArray:
        """Append `rows`, promoting the dtype if necessary."""
        try:
            buffer = self._buffer.pop()
        except IndexError:
            buffer = None
        old = self.array
        size = len(old) + len(rows)
        dtype = old.dtype if old.dtype == rows.dtype else np.result_type(old, rows)
        if buffer is None or len(buffer) < size or dtype != old.dtype:
            buffer = np.empty((size + size // 8 + _MIN_EXTRA_ROWS, *old.shape[1:]), dtype)
            buffer[: len(old)] = old
        buffer[len(old) : size] = rows
        return AppendOnlyArray(buffer[:size], buffer)

    def remove_rows(self, indices: AnyArray) -> AppendOnlyArray:
        """Remove the rows at `indices`."""
        return AppendOnlyArray(np.delete(self.array, indices, axis=0)) if len(indices) else self

    def __reduce__(self) -> tuple[Any, ...]:
        return AppendOnlyArray, (self.array,)

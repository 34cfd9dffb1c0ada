"""An Arrow-style string view array, with vectorized search and factorization."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray

# Strings up to this size are compared as rows of a byte matrix. Longer ones would waste memory.
_MAX_KEY_BYTES = 96
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PADDING = bytes(256)


@dataclass(frozen=True, eq=False)
class StringViewArray:
    """String i is the UTF-8 text `buffer[starts[i]:ends[i]]`, which contains no NUL.

    The buffer is padded after the last string, so that all strings can be read at one width.
    """

    buffer: bytes
    starts: AnyArray
    ends: AnyArray

    @classmethod
    def from_buffer(cls, text: bytes, starts: AnyArray, ends: AnyArray) -> Self:
        return cls(text + _PADDING, starts, ends)

    @classmethod
    def from_strings(cls, texts: Sequence[str]) -> Self:
        joined = "\0".join(texts)
        if joined.count("\0") >= len(texts):
            joined = "\0".join(text.replace("\0", "") for text in texts)
        buffer = joined.encode(errors="backslashreplace") + _PADDING
        ends = np.flatnonzero(np.frombuffer(buffer, np.uint8) == 0)[: len(texts)]
        return cls(buffer, np.append(0, ends + 1)[:-1], ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> str:
        return self.buffer[self.starts[row] : self.ends[row]].decode()

    @cached_property
    def lengths(self) -> AnyArray:
        """The size of each string in bytes."""
        return self.ends - self.starts

    def get_bytes(self, offsets: AnyArray) -> AnyArray:
        return np.frombuffer(self.buffer, np.uint8).take(offsets)

    def starts_with_any(self, characters: bytes) -> AnyArray:
        return is_any_of(self.get_bytes(self.starts), characters) & (self.lengths > 0)

    def contains_any(self, characters: bytes) -> AnyArray:
        mask = has_any_per_row(is_any_of(self.to_byte_matrix(_MAX_KEY_BYTES), characters))
        for row in np.flatnonzero(self.lengths > _MAX_KEY_BYTES).tolist():
            text = self.buffer[self.starts[row] : self.ends[row]]
            mask[row] = any(character in text for character in characters)
        return mask

    def take(self, rows: AnyArray | slice) -> Self:
        return type(self)(self.buffer, self.starts[rows], self.ends[rows])

    def tolist(self) -> list[str]:
        bounds = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.buffer[start:end].decode() for start, end in bounds]

    def to_byte_matrix(self, max_width: int | None = None) -> AnyArray:
        """Return the strings as rows of bytes, zero-padded to a multiple of 8."""
        width = int(self.lengths.max(initial=1))
        width = -(-min(width, max_width or width) // 8) * 8
        buffer, starts = self.buffer, self.starts
        if width > len(_PADDING) and starts.max() + width > len(buffer):
            buffer, starts = buffer[starts.min() :] + bytes(width), starts - starts.min()
        words = _gather_windows(buffer, width, starts)
        length_masks = b"\xff" * width + bytes(width)
        words &= _gather_windows(length_masks, width, np.maximum(width - self.lengths, 0))
        return words.view(np.uint8)

    def factorize(self) -> tuple[list[str], AnyArray]:
        """Return the distinct strings, and each row's index into them."""
        if self.lengths.max(initial=0) <= _MAX_KEY_BYTES:
            words = self.to_byte_matrix().view(np.uint64)
            hashes = words[:, 0]
            for word in words.T[1:]:
                hashes = (hashes ^ (hashes >> np.uint64(29))) * _HASH_MULTIPLIER + word
            distinct_hashes, codes = np.unique(hashes, return_inverse=True)
            examples = np.empty(len(distinct_hashes), np.intp)
            examples[codes] = np.arange(len(self))
            # Hashes may collide, so every row is compared with the example row of its hash.
            if words.shape[1] == 1 or np.array_equal(words[examples].take(codes, axis=0), words):
                return self.take(examples).tolist(), codes
        lookup: dict[str, int] = {}
        codes = np.array([lookup.setdefault(text, len(lookup)) for text in self.tolist()], np.intp)
        return list(lookup), codes

    def map_where(self, mask: AnyArray, transform: Callable[[str], str]) -> Self:
        """Apply `transform` to the rows in `mask`, once per distinct string."""
        if not mask.any():
            return self
        texts, codes = self.take(mask).factorize()
        results = StringViewArray.from_strings([transform(text) for text in texts])
        starts, ends = self.starts.astype(np.int64), self.ends.astype(np.int64)
        starts[mask] = results.starts[codes] + len(self.buffer)
        ends[mask] = results.ends[codes] + len(self.buffer)
        return type(self)(self.buffer + results.buffer, starts, ends)


def _gather_windows(buffer: bytes, width: int, starts: AnyArray) -> AnyArray:
    """Return the `width` bytes from each start on, as a row of 64-bit words."""
    windows = np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
    return windows[starts].view(np.uint64).reshape(len(starts), width // 8)


def is_any_of(data: AnyArray, characters: bytes) -> AnyArray:
    """Mark the bytes of `data` that are in `characters`. For a few, it is faster than `np.isin`."""
    mask = data == characters[0]
    for character in characters[1:]:
        mask |= data == character
    return mask


def has_any_per_row(mask: AnyArray) -> AnyArray:
    """Return `mask.any(axis=1)`, 8 columns at a time: NumPy is slow along a short axis."""
    return reduce(np.bitwise_or, mask.view(np.uint64).T) != 0


def concatenate_batches(batches: Sequence[Sequence[StringViewArray]]) -> list[StringViewArray]:
    """Concatenate `batches` column by column. A buffer that columns share is copied once."""
    buffers = {id(column.buffer): column.buffer for batch in batches for column in batch}
    offsets = dict(zip(buffers, np.cumsum([0, *map(len, buffers.values())]), strict=False))
    buffer = b"".join(buffers.values())
    return [
        StringViewArray(
            buffer,
            np.concatenate([chunk.starts + offsets[id(chunk.buffer)] for chunk in chunks]),
            np.concatenate([chunk.ends + offsets[id(chunk.buffer)] for chunk in chunks]),
        )
        for chunks in zip(*batches, strict=True)
    ]

"""Detects groups of duplicate rows, so that each group is stored and searched once."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Ints, as_readonly
from nearkin.kernels.row_hashing import probe_first_occurrences, sort_rows_by_group

_CHUNK_ROWS = 1 << 18


class DuplicateGroups(NamedTuple):
    """Maps the rows that an engine stores, in its own order, to the caller's row indices.

    Group g is the identical rows `members[starts[g]:starts[g + 1]]`, in ascending order. If
    `starts` is empty, group g is the single row `members[g]`.
    """

    starts: Ints
    members: Ints

    @classmethod
    def from_singletons(cls, rows: Ints) -> Self:
        """Create one group for each row."""
        return cls(as_readonly(np.empty(0, np.int64)), as_readonly(rows))

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return len(self.starts) - 1 if len(self.starts) else len(self.members)

    def get_sizes(self, groups: Ints) -> Ints:
        """Count the rows in each of `groups`."""
        if not len(self.starts):
            return np.ones(len(groups), np.int64)
        return self.starts[groups + 1] - self.starts[groups]

    def count_rows(self, offsets: Ints, groups: Ints) -> Ints:
        """Count the rows in each run of `groups`, from one offset to the next."""
        if not len(self.starts):
            return np.diff(offsets)
        return np.diff(np.append(0, np.cumsum(self.get_sizes(groups)))[offsets])

    def list_rows(self, groups: Ints) -> Ints:
        """List the rows of `groups`, one group after another."""
        if not len(self.starts):
            return self.members[groups]
        sizes = self.get_sizes(groups)
        shift = self.starts[groups] - (np.cumsum(sizes) - sizes)
        return self.members[np.repeat(shift, sizes) + np.arange(sizes.sum())]

    def compute_row_groups(self) -> AnyArray:
        """Return the group of every row, with little temporary memory."""
        result = np.empty(len(self.members), np.int32 if self.group_count < 2**31 else np.int64)
        for start in range(0, len(result), _CHUNK_ROWS):
            indices = np.arange(start, min(start + _CHUNK_ROWS, len(result)))
            groups = (
                np.searchsorted(self.starts, indices, "right") - 1 if len(self.starts) else indices
            )
            result[self.members[start : start + _CHUNK_ROWS]] = groups
        return result


# For a top-k collector only: each group is the row of the same index.
IDENTITY_GROUPS = DuplicateGroups.from_singletons(np.empty(0, np.int64))

# Bytes hashed per kernel call. Ctrl-C is handled between calls.
_CHUNK_BYTES = 1 << 23


def find_first_occurrences(data: Bytes, rows: Ints) -> Ints:
    """Return, for each of `rows`, the first of them that has the same bytes."""
    table = np.full(1 << (len(rows) * 3 // 2).bit_length(), -1)
    first_rows = np.empty(len(rows), np.int64)
    size = max(1, _CHUNK_BYTES // (data.shape[1] + 32))
    for i in range(0, len(rows), size):
        probe_first_occurrences(data, rows[i : i + size], table, first_rows[i : i + size])
    return first_rows


_PREFIX_BYTES = 256
_MIN_DEDUPLICATED_QUERIES = 64
# The distinct queries and their results are copies, which count toward the memory of a search.
_MAX_DEDUPLICATED_BYTES = 16 << 20


@lru_cache(maxsize=16)
def _sample_indices(row_count: int) -> Ints:
    indices = np.random.default_rng(0).integers(row_count, size=4 * math.isqrt(row_count))
    indices.sort()
    return indices[np.append(True, indices[1:] != indices[:-1])]


def find_duplicates(data: Bytes) -> Ints | None:
    """Return each row's first occurrence, or None if there are too few duplicates to save time.

    If a row has t duplicates on average, a sample of 4 sqrt(n) rows has about 8 t duplicate pairs.
    """
    row_count = len(data)
    sample = _sample_indices(row_count)
    # Distinct wide rows nearly always differ in their first bytes, which are faster to hash.
    prefixes = [as_readonly(data[sample, :_PREFIX_BYTES])] * (data.shape[1] > 2 * _PREFIX_BYTES)
    for rows, indices in [
        *((prefix, np.arange(len(sample))) for prefix in prefixes),
        (data, sample),
    ]:
        if np.count_nonzero(find_first_occurrences(rows, indices) != indices) < 8:
            return None
    return find_first_occurrences(data, np.arange(row_count))


def find_distinct_queries(queries: object, result_bytes: int) -> tuple[Ints, Ints] | None:
    """Return the distinct rows of a matrix, and each row's index among them, if many repeat.

    `result_bytes` is the size of one query's result.
    """
    if type(queries) is not np.ndarray or len(queries) < _MIN_DEDUPLICATED_QUERIES:
        return None
    if max(queries.nbytes, len(queries) * (result_bytes + 64)) > _MAX_DEDUPLICATED_BYTES:
        return None
    is_flat = queries.flags.c_contiguous and queries.dtype.kind in "biuf" and queries.size
    first_rows = find_duplicates(as_readonly(queries.view(np.uint8))) if is_flat else None
    if first_rows is None:
        return None
    is_first = first_rows == np.arange(len(queries))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_rows]


def list_distinct_rows(first_rows: Ints | None, row_count: int) -> Ints:
    """List the rows that have to be stored."""
    rows = np.arange(row_count)
    return rows if first_rows is None else np.flatnonzero(first_rows == rows)


def group_rows(first_rows: Ints | None, order: Ints) -> DuplicateGroups:
    """Group the rows, given the order in which the distinct ones are stored."""
    if first_rows is None:
        return DuplicateGroups.from_singletons(order)
    indices = np.empty(len(first_rows), np.int64)
    indices[order] = np.arange(len(order))
    groups = indices[first_rows]
    starts = np.append(np.cumsum(np.bincount(groups)), len(first_rows))
    sort_rows_by_group(groups, starts, indices)
    return DuplicateGroups(as_readonly(starts), as_readonly(indices))

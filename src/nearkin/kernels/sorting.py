"""Selects and sorts (key, value) pairs, stored in two arrays. No two pairs may be equal."""

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.kernels.jit import jit_helper, jit_inline
from nearkin.kernels.simd import (
    STACK_BUFFER_LENGTH,
    allocate_floats,
    allocate_ints,
    allocate_stack,
    maximum,
    minimum,
    truncate_to_int,
)

# Runs up to this length are finished by insertion sort.
_MAX_INSERTION_RUN = 12


@jit_inline
def precedes(key: float, value: float, other_key: float, other_value: float) -> bool:
    """Compare two pairs, without a branch."""
    return (key < other_key) | ((key == other_key) & (value < other_value))


@jit_inline
def insert_sorted(
    keys: AnyArray, values: AnyArray, start: int, i: int, key: float, value: float
) -> None:
    """Insert a pair into the sorted run `start:i`, which grows to include index `i`."""
    while i > start and key < keys[i - 1]:
        keys[i], values[i] = keys[i - 1], values[i - 1]
        i -= 1
    while i > start and key == keys[i - 1] and value < values[i - 1]:
        values[i], keys[i] = values[i - 1], keys[i - 1]
        i -= 1
    keys[i], values[i] = key, value


@jit_inline
def _partition_pairs(keys: AnyArray, values: AnyArray, start: int, stop: int, target: int) -> int:
    """Partition a run around a pivot that should end up near `target`. Return the pivot's index."""
    size = stop - start
    # Median of three at pseudorandom positions, so that no common input order gives bad pivots.
    a = start + (size * 40503 & 255) * size // 768
    b, c = a + size // 3, a + 2 * size // 3
    if precedes(keys[b], values[b], keys[a], values[a]):
        a, b = b, a
    if precedes(keys[c], values[c], keys[b], values[b]):
        b, c = (a if precedes(keys[c], values[c], keys[a], values[a]) else c), b
    if 3 * (target - start) > 2 * size:
        b = c
    key, value = keys[b], values[b]
    keys[b], values[b] = keys[stop - 1], values[stop - 1]
    split = start
    for index in range(start, stop - 1):  # Branchless: it swaps unconditionally.
        item_key, item_value = keys[index], values[index]
        keys[index], values[index] = keys[split], values[split]
        keys[split], values[split] = item_key, item_value
        split += precedes(item_key, item_value, key, value)
    keys[stop - 1], values[stop - 1] = keys[split], values[split]
    keys[split], values[split] = key, value
    return split


@jit_helper
def select_smallest(keys: AnyArray, values: AnyArray, min_count: int, max_count: int) -> int:
    """Move `min_count` to `max_count` of the smallest pairs to the front (quickselect).

    Return their count. The largest of them is last.
    """
    start, stop = 0, len(keys)
    while True:
        count = _partition_pairs(keys, values, start, stop, max_count) + 1
        if count < min_count:
            start = count
        elif count > max_count:
            stop = count - 1
        else:
            return count


@jit_helper
def sort_smallest(keys: AnyArray, values: AnyArray, count: int) -> None:
    """Move the `count` smallest pairs to the front, in order (partial quicksort)."""
    stack, top, start, stop = allocate_stack(), 0, 0, len(keys)
    while True:
        if start < count and stop - start > _MAX_INSERTION_RUN:
            pivot = _partition_pairs(keys, values, start, stop, start)
            # Push the longer run, so that the stack size stays below 2 log2(length).
            if pivot - start > stop - pivot:
                stack[top], stack[top + 1], start = start, pivot, pivot + 1
            else:
                stack[top], stack[top + 1], stop = pivot + 1, stop, pivot
            top += 2
            continue
        for index in range(start + 1, stop if start < count else 0):
            insert_sorted(keys, values, start, index, keys[index], values[index])
        if top == 0:
            return
        top -= 2
        start, stop = stack[top], stack[top + 1]


@jit_helper
def sort_distances(keys: Floats, values: Ints, count: int) -> None:
    """Do as `sort_smallest`, but first bucket sort by key, with one bucket per pair."""
    size, low, high = len(keys), np.inf, -np.inf
    for key in keys:
        low, high = minimum(key, low), maximum(key, high)
    if not (_MAX_INSERTION_RUN < size <= STACK_BUFFER_LENGTH and 1e-290 < high - low < 1e290):
        sort_smallest(keys, values, count)
        return
    ends, old_keys, old_values = allocate_ints(), allocate_floats(), allocate_ints()
    scale, total, max_bucket_size = (size - 1) / (high - low), 0, 0
    for index in range(size):
        ends[index], old_keys[index], old_values[index] = 0, keys[index], values[index]
    for key in keys:  # Under any rounding, the bucket is monotonic in the key.
        ends[truncate_to_int((key - low) * scale)] += 1
    for bucket in range(size):
        max_bucket_size = maximum(ends[bucket], max_bucket_size)
        ends[bucket], total = total, total + ends[bucket]
    for index in range(size):
        bucket = truncate_to_int((old_keys[index] - low) * scale)
        keys[ends[bucket]], values[ends[bucket]] = old_keys[index], old_values[index]
        ends[bucket] += 1
    sorted_stop = ends[truncate_to_int((keys[minimum(count, size) - 1] - low) * scale)]
    start = 0
    for bucket in range(size if max_bucket_size > 2 * _MAX_INSERTION_RUN else 0):
        stop = ends[bucket]
        if start < sorted_stop and stop - start > 2 * _MAX_INSERTION_RUN:
            sort_smallest(keys[start:stop], values[start:stop], stop - start)
        start = stop
    for index in range(1, sorted_stop):  # No pair leaves its bucket.
        insert_sorted(keys, values, 0, index, keys[index], values[index])

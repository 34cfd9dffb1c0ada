"""Finds, for each missing value of a query, the nearest rows that have a value in its column.

Two rows are compared by their key: the mean squared difference over the columns observed in both
(nan-Euclidean). A row's key is computed once for all the missing values of a query.
"""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    allocate_stack,
    count_bits,
    less_mask,
    load,
    maximum,
    pop_lowest_bit,
    splat,
    store,
)

# Rows whose keys are computed together.
BLOCK_ROWS = 4 * VECTOR_WIDTH

# The columns of `DonorForest.nodes`. A leaf has a LEFT child of 0.
START, STOP, LEFT = range(3)
# The columns of `DonorLists.tie_overflow`. The sum is compensated, to be independent of order.
_COUNT, _SUM, _ERROR = range(3)


class DonorBlocks(NamedTuple):
    """The candidate donor rows. The last block is padded with rows that have no values."""

    # Blocks x columns x BLOCK_ROWS, with NaN for a missing value.
    data: Floats
    # Per row, a bit mask of its observed columns.
    observed_mask: Ints


class DonorForest(NamedTuple):
    """A k-d tree for each common pattern of missing values. A node covers a run of blocks."""

    roots: Ints
    # The right child follows the left one.
    nodes: Ints
    # Nodes x columns x (min, max). NaN if no row has the column, and infinite if only some do.
    boxes: Floats


class ObservedValues(NamedTuple):
    """Query i has `values[starts[i]:starts[i + 1]]`, in the same run of `columns`."""

    starts: Ints
    columns: Ints
    values: Floats
    observed_mask: Ints


class DonorLists(NamedTuple):
    """Query i lacks `columns[starts[i]:starts[i + 1]]`. Each is one row of the matrices."""

    starts: Ints
    columns: Ints
    # The k smallest keys so far, ascending and initially infinite, and their donors' values.
    keys: Floats
    values: Floats
    # The count and sum of the donors that tie with the k-th, but are not in the list.
    tie_overflow: Floats
    # A key is tied with a smaller one if their ratio is at most this.
    tie_ratio: float


@jit_inline
def _add_overflow(overflow: Floats, value: float) -> None:
    total = overflow[_SUM] + value
    part = total - overflow[_SUM]
    overflow[_ERROR] += (overflow[_SUM] - (total - part)) + (value - part)
    overflow[_SUM] = total
    overflow[_COUNT] += 1


@jit_inline
def _insert_donor(donors: DonorLists, target: int, key: float, value: float) -> None:
    """Insert a donor that is nearer than the k-th, or tied with it."""
    keys, values, overflow = donors.keys[target], donors.values[target], donors.tie_overflow[target]
    last = i = len(keys) - 1
    if key >= keys[last]:
        _add_overflow(overflow, value)
        return
    evicted_key, evicted_value = keys[last], values[last]
    while i > 0 and (key < keys[i - 1] or (key == keys[i - 1] and value < values[i - 1])):
        keys[i], values[i] = keys[i - 1], values[i - 1]
        i -= 1
    keys[i], values[i] = key, value
    if evicted_key < np.inf and evicted_key <= keys[last] * donors.tie_ratio:
        _add_overflow(overflow, evicted_value)
    else:
        overflow[_COUNT] = overflow[_SUM] = overflow[_ERROR] = 0.0


@jit_inline
def _push_donor(donors: DonorLists, query: int, data: Floats, lane: int, key: float) -> None:
    """Push the row in one lane of a block to every missing value of a query."""
    last = donors.keys.shape[1] - 1
    for target in range(donors.starts[query], donors.starts[query + 1]):
        if key <= donors.keys[target, last] * donors.tie_ratio:
            value = data[donors.columns[target], lane]
            if not np.isnan(value):
                _insert_donor(donors, target, key, value)


@jit_inline
def _compute_radius(donors: DonorLists, query: int, box: Floats) -> float:
    """Return the largest key at which a row in `box` can be a donor, or -1 if none can."""
    radius, last = -1.0, donors.keys.shape[1] - 1
    for target in range(donors.starts[query], donors.starts[query + 1]):
        if not np.isnan(box[donors.columns[target], 0]):
            radius = maximum(donors.keys[target, last] * donors.tie_ratio, radius)
    return radius


@jit_inline
def _scan_block(
    blocks: DonorBlocks,
    block: int,
    observed: ObservedValues,
    donors: DonorLists,
    query: int,
    radius: float,
    sums: Floats,
) -> bool:
    """Push the rows of a block that are within `radius`, and return whether there were any."""
    data, zero = blocks.data[block], splat(0.0)
    first, stop = observed.starts[query], observed.starts[query + 1]
    a = b = c = d = zero
    for entry in range(first, stop):
        value, i = splat(observed.values[entry]), observed.columns[entry] * BLOCK_ROWS
        p, q = value - load(data, i), value - load(data, i + VECTOR_WIDTH)
        r, s = value - load(data, i + 2 * VECTOR_WIDTH), value - load(data, i + 3 * VECTOR_WIDTH)
        # A missing value gives NaN, for which `maximum` returns 0.
        a, b = a + maximum(p * p, zero), b + maximum(q * q, zero)
        c, d = c + maximum(r * r, zero), d + maximum(s * s, zero)
    # key = sum / shared columns >= sum / the query's columns. The margins cover the rounding.
    limit = splat(radius * (stop - first) * (1 + 1e-15) + 1e-300)
    mask = less_mask(a, limit) | less_mask(b, limit) << VECTOR_WIDTH
    mask |= less_mask(c, limit) << 2 * VECTOR_WIDTH | less_mask(d, limit) << 3 * VECTOR_WIDTH
    if not mask:
        return False
    store(sums, 0, a)
    store(sums, VECTOR_WIDTH, b)
    store(sums, 2 * VECTOR_WIDTH, c)
    store(sums, 3 * VECTOR_WIDTH, d)
    is_pushed = False
    while mask:
        lane, mask = pop_lowest_bit(mask)
        shared = 0
        for word in range(blocks.observed_mask.shape[1]):
            shared += count_bits(
                blocks.observed_mask[block * BLOCK_ROWS + lane, word]
                & observed.observed_mask[query, word]
            )
        key = sums[lane] / shared  # NaN if they share no column.
        if key <= radius:
            _push_donor(donors, query, data, lane, key)
            is_pushed = True
    return is_pushed


@kernel
def scan_donors(
    blocks: DonorBlocks,
    box: Floats,
    observed: ObservedValues,
    donors: DonorLists,
    radii: Floats,
    sums: Floats,
) -> None:
    """Scan every row, all in one `box`. Each block serves all queries while it is in the cache.

    `radii` has an infinite entry for each query, and `sums` is a workspace of one block.
    """
    for block in range(len(blocks.data)):
        for query in range(len(radii)):
            if _scan_block(blocks, block, observed, donors, query, radii[query], sums):
                radii[query] = _compute_radius(donors, query, box)


@jit_inline
def _compute_min_key(box: Floats, observed: ObservedValues, query: int) -> float:
    """No row in the box has a smaller sum, or shares more columns. NaN if none shares any."""
    total, shared = 0.0, 0.0
    for entry in range(observed.starts[query], observed.starts[query + 1]):
        value, column = observed.values[entry], observed.columns[entry]
        difference = maximum(maximum(box[column, 0] - value, value - box[column, 1]), 0.0)
        total += difference * difference
        shared += not np.isnan(box[column, 0])
    return total / shared


@kernel
def search_donor_forest(
    blocks: DonorBlocks,
    forest: DonorForest,
    observed: ObservedValues,
    donors: DonorLists,
    sums: Floats,
) -> None:
    """Scan the leaves whose boxes are within the search radius, the nearer child first."""
    stack, nodes, boxes = allocate_stack(), forest.nodes, forest.boxes
    for root in forest.roots:
        for query in range(len(observed.observed_mask)):
            radius, top = _compute_radius(donors, query, boxes[root]), 1
            stack[0] = root
            while top:
                top -= 1
                node = stack[top]
                bound = _compute_min_key(boxes[node], observed, query)
                while bound <= radius and nodes[node, LEFT]:
                    left = nodes[node, LEFT]
                    left_key = _compute_min_key(boxes[left], observed, query)
                    right_key = _compute_min_key(boxes[left + 1], observed, query)
                    node, bound = left + (right_key < left_key), min(left_key, right_key)
                    if max(left_key, right_key) <= radius:
                        stack[top] = left + (right_key >= left_key)
                        top += 1
                if bound <= radius:
                    for block in range(nodes[node, START], nodes[node, STOP]):
                        if _scan_block(blocks, block, observed, donors, query, radius, sums):
                            radius = _compute_radius(donors, query, boxes[root])


@kernel
def push_donor_keys(blocks: DonorBlocks, keys: Floats, donors: DonorLists) -> None:
    """Push precomputed `keys`, as queries x rows. A row with an infinite or NaN key is no donor."""
    for query in range(keys.shape[0]):
        for row in range(keys.shape[1]):
            if keys[query, row] < np.inf:
                _push_donor(
                    donors,
                    query,
                    blocks.data[row // BLOCK_ROWS],
                    row % BLOCK_ROWS,
                    keys[query, row],
                )


@kernel
def average_tied_donors(donors: DonorLists) -> None:
    """If a tie overflows a list, replace the tied values in it with the mean of all tied donors."""
    for target in range(len(donors.keys)):
        keys = donors.keys[target]
        values, overflow = donors.values[target], donors.tie_overflow[target]
        if overflow[_COUNT]:
            tie_start = len(keys)
            while tie_start > 0 and keys[tie_start - 1] * donors.tie_ratio >= keys[len(keys) - 1]:
                tie_start -= 1
                _add_overflow(overflow, values[tie_start])
            for index in range(tie_start, len(keys)):
                values[index] = (overflow[_SUM] + overflow[_ERROR]) / overflow[_COUNT]

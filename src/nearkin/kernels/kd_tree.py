"""Builds and searches a k-d tree over points that are stored column by column.

The points themselves are moved as nodes are split, so that memory access is sequential. Each
bounding box is computed from its points.

A row's *key* is its reduced distance to the query, with the row index packed in the low mantissa
bits. So keys are distinct, and a sorted top-k list needs only branchless minimum and maximum. A
first traversal finds the k smallest keys, and a few that are about tied with the last. Their rows
get exact distances. Nearly always the search radius then excludes all other keys. If not, a second
traversal refines the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import Floats, Record, Records
from nearkin.kernels.bounding_norm import (
    L2_NORM,
    UNDERFLOW_MARGIN,
    BoundingNorm,
    add_difference,
    normalize_point,
    reduce_distance,
    to_point_radius,
)
from nearkin.kernels.collector import Collector, push_candidate, should_stop
from nearkin.kernels.distance import Metric, compute_distance
from nearkin.kernels.jit import fix_signature, jit_inline, kernel
from nearkin.kernels.partition_tree import (
    HIGH,
    LOW,
    MAX_SPLIT_DEPTH,
    compute_box_distance,
    get_near_child,
)
from nearkin.kernels.references import as_reference
from nearkin.kernels.rows import Rows, read_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_stack,
    count_bits,
    less_mask,
    load,
    maximum,
    minimum,
    minimum_no_nan,
    pack_index,
    pop_lowest_bit,
    reduce_max,
    reduce_sum_fast,
    shift_lanes,
    splat,
    store,
    truncate_to_int,
    unpack_index,
)

MAX_COLUMNS = 256
# The row index in a key has at most 32 bits.
MAX_ROWS = 2**31
# A leaf's rows fit one 64-bit mask.
_MIN_LEAF_SIZE, MAX_LEAF_SIZE = 16, 64
# A node's split is selected from a sample of four vectors of rows.
_SAMPLE_SIZE = 4 * VECTOR_WIDTH
# Pairs of rows that are swapped at a time. Two lists of them fill `allocate_stack`.
_MAX_SWAPS = 128


def compute_max_nodes(row_count: int) -> int:
    """Return an upper bound on the node count of a tree over `row_count` rows."""
    return 2 * (row_count // _MIN_LEAF_SIZE) + 1


@jit_inline
def _select_split(columns: Floats, node: Record) -> None:
    """Select the column of largest variance in a sample, and the value nearest to its median."""
    stride = (node["stop"] - node["start"]) >> 2
    first, max_variance = node["start"] + ((stride - VECTOR_WIDTH) >> 1), -1.0
    for column in range(len(columns) - 1):
        values = columns[column]
        sums = squares = splat(0.0)
        for run in range(4):
            offset = load(values, first + run * stride) - splat(values[first])
            sums, squares = sums + offset, squares + offset * offset
        mean = reduce_sum_fast(sums) / _SAMPLE_SIZE
        variance = minimum(reduce_sum_fast(squares) / _SAMPLE_SIZE - mean * mean, np.inf)
        if variance > max_variance:
            max_variance, node["split_column"] = variance, column
    values, min_imbalance = columns[node["split_column"]], _SAMPLE_SIZE
    for index in range(_SAMPLE_SIZE):
        value, above = values[first + (index >> 3) * stride + (index & 7)], 0
        for run in range(4):
            above += count_bits(less_mask(splat(value), load(values, first + run * stride)))
        if abs(above - _SAMPLE_SIZE // 2) < min_imbalance:
            min_imbalance, node["split_value"] = abs(above - _SAMPLE_SIZE // 2), value
            if min_imbalance <= 1:
                break


@jit_inline
def _mask_right(keys: Floats, start: int, stop: int, split: float, flip: int) -> int:
    """Return a mask of `keys > split` for up to 64 rows of `start:stop`. `flip=-1` inverts it."""
    mask = 0
    for index in range(0, 64, VECTOR_WIDTH):
        mask |= less_mask(splat(split), load(keys, start + index)) << index
    return (mask ^ flip) & ((1 << (stop - start)) - 1 if stop - start < 64 else -1)


@jit_inline
def _partition_node(columns: Floats, node: Record) -> int:
    """Move the rows up to the node's split value to the front. Return where the others start."""
    keys, split_value, stop = columns[node["split_column"]], node["split_value"], node["stop"]
    middle = stop
    for first in range(node["start"], stop, 64):
        middle -= count_bits(_mask_right(keys, first, stop, split_value, 0))
    # Block partitioning: equally many rows are misplaced on each side of `middle`.
    swaps, left = allocate_stack(), node["start"] - 64
    right, left_mask, right_mask = middle - 64, 0, 0
    count = _MAX_SWAPS
    while count == _MAX_SWAPS:
        count = 0
        while count < _MAX_SWAPS:
            while left_mask == 0 and left + 64 < middle:
                left += 64
                left_mask = _mask_right(keys, left, middle, split_value, 0)
            if left_mask == 0:
                break
            while right_mask == 0:
                right += 64
                right_mask = _mask_right(keys, right, stop, split_value, -1)
            a, left_mask = pop_lowest_bit(left_mask)
            b, right_mask = pop_lowest_bit(right_mask)
            swaps[count], swaps[_MAX_SWAPS + count] = left + a, right + b
            count += 1
        for column in range(len(columns)):
            values = columns[column]
            for index in range(count):
                a, b = swaps[index], swaps[_MAX_SWAPS + index]
                values[a], values[b] = values[b], values[a]
    return middle


@jit_inline
def _compute_box(columns: Floats, node: Record, box: Floats) -> None:
    for column in range(len(columns) - 1):
        values = columns[column]
        low = high = load(values, node["stop"] - VECTOR_WIDTH)
        for index in range(node["start"], node["stop"] - VECTOR_WIDTH, VECTOR_WIDTH):
            low, high = minimum(load(values, index), low), maximum(load(values, index), high)
        box[LOW, column], box[HIGH, column] = -reduce_max(splat(0.0) - low), reduce_max(high)


@kernel
def build_kd_tree(
    columns: Floats, nodes: Records, boxes: Floats, root: int, depth: int, recurse: bool
) -> None:
    """Split a node and, if `recurse`, its descendants. Leaves get their bounding boxes.

    The last of `columns` holds the row indices, and each ends with 64 elements of padding. Until a
    node is split, its `left` is the first of the nodes reserved for its descendants.
    """
    stack, top = allocate_stack(), 2
    stack[0], stack[1] = root, depth
    while top:
        top -= 2
        node_index, depth = stack[top], stack[top + 1]
        node = nodes[node_index]
        start, stop, left = node["start"], node["stop"], node["left"]
        if stop - start <= MAX_LEAF_SIZE:
            node["left"] = 0
            _compute_box(columns, node, boxes[node_index])
            continue
        _select_split(columns, node)
        split = _partition_node(columns, node) if depth < MAX_SPLIT_DEPTH else stop
        middle = (start + stop) >> 1 if split == stop else split
        middle = maximum(minimum(middle, stop - _MIN_LEAF_SIZE), start + _MIN_LEAF_SIZE)
        node["is_strict_split"] = middle == split
        a, b = nodes[left], nodes[left + 1]
        a["start"], a["stop"], a["left"] = start, middle, left + 2
        b["start"], b["stop"] = middle, stop
        b["left"] = left + 2 * ((middle - start) // _MIN_LEAF_SIZE)
        if recurse:
            stack[top], stack[top + 2] = left + 1, left
            stack[top + 1] = stack[top + 3] = depth + 1
            top += 4


# For a larger k, maintaining the key list costs more than the first traversal saves.
MAX_KEY_COUNT = 256
# The list has space for at least this many keys after the k-th.
_MIN_TIED_KEYS = 3
# A key is never infinite, or the packed index would make it NaN; and never subnormal, which a CPU
# may be set to flush to zero.
_MAX_KEY = 1e308

# The rows of a workspace. Each is at least as long as a point, and as `MAX_KEY_COUNT`.
_QUERY, _POINT, _SCRATCH, _KEYS, _TOP_KEYS, STACK_BOUNDS = range(6)


class KDTree(NamedTuple):
    """The rows, and their points in tree order."""

    rows: Rows
    metric: Metric
    norm: BoundingNorm
    nodes: Records
    boxes: Floats
    columns: Floats
    # The key bits that hold the index. With more, a distant query would have more tied keys.
    index_mask: int


@jit_inline
def _get_tolerance_factor(tree: KDTree) -> float:
    """Cover rounding, and the packed index, whose relative effect is under `index_mask` 2^-52."""
    return 1 + tree.index_mask * 2.0**-50 + tree.norm.tolerance


@jit_inline
def _compute_key_limit(tree: KDTree, radius: float) -> float:
    """Return a strict upper bound on the key of every row within `radius`."""
    reduced = reduce_distance(tree.norm, to_point_radius(tree.norm, radius))
    return (reduced + UNDERFLOW_MARGIN) * _get_tolerance_factor(tree)


@jit_inline
def _estimate_key_limit(tree: KDTree, key: float) -> float:
    """Return more than the key limit that the distance of this key's row is expected to give."""
    margin = 8 * tree.norm.tolerance if tree.norm.is_normalized else 0.0
    return (key + margin + 4 * UNDERFLOW_MARGIN) * (4 * _get_tolerance_factor(tree) - 3)


@jit_inline
def _find_next_leaf(
    tree: KDTree, point: Floats, stack: Any, bounds: Floats, top: int, limit: float
) -> tuple[int, int]:
    """Return a leaf that may hold a key below `limit`, or else -1, and the new stack size.

    `bounds` has the reduced distance from the query to the parent's split for each stacked node.
    """
    # Keys saturate near `_MAX_KEY`, so they give no bound there.
    kind = tree.norm.kind
    limit = limit * _get_tolerance_factor(tree) if limit < _MAX_KEY / 2 else np.inf
    while top:
        top -= 1
        node_index = stack[top]
        if (
            bounds[top] > limit
            or compute_box_distance(kind, tree.boxes[node_index], point, limit) > limit
        ):
            continue
        node = tree.nodes[node_index]
        if not node["left"]:
            return node_index, top
        while node["left"]:
            node_index = get_near_child(node, point)
            is_strict = node["is_strict_split"]
            bound = abs(point[node["split_column"]] - node["split_value"]) if is_strict else 0.0
            stack[top] = 2 * node["left"] + 1 - node_index
            bounds[top] = bound * bound if kind == L2_NORM else bound
            top += 1
            node = tree.nodes[node_index]
        stack[top], bounds[top] = node_index, 0.0
        top += 1
    return -1, 0


@jit_inline
def _compute_keys(
    kind: int, tree: KDTree, leaf: int, point: Floats, keys: Floats, lower: float, limit: float
) -> int:
    """Write the keys of a leaf's rows. Return a mask of those between `lower` and `limit`."""
    start, stop, mask = tree.nodes[leaf]["start"], tree.nodes[leaf]["stop"], 0
    columns, stride = tree.columns, tree.columns.shape[1]
    for i in range(0, stop - start, 2 * VECTOR_WIDTH):
        a = b = splat(0.0)
        for column in range(tree.rows.column_count):
            x, first = splat(point[column]), column * stride + start + i
            a = add_difference(kind, a, load(columns, first) - x)
            b = add_difference(kind, b, load(columns, first + VECTOR_WIDTH) - x)
        for offset, sums in ((i, a), (i + VECTOR_WIDTH, b)):
            clipped = minimum(sums + splat(UNDERFLOW_MARGIN), splat(_MAX_KEY))
            packed = pack_index(clipped, tree.index_mask, start + offset)
            store(keys, offset, packed)
            mask |= (less_mask(splat(lower), packed) & less_mask(packed, splat(limit))) << offset
    return mask & ((2 << (stop - start - 1)) - 1)


@jit_inline
def _insert_key(previous: Vector, current: Vector, key: Vector) -> Vector:
    """Return the vector `current` of a sorted list, after `key` is inserted into the list."""
    return minimum_no_nan(maximum(shift_lanes(previous, current), key), current)


@jit_inline
def _merge_keys(top_keys: Floats, key_count: int, keys: Floats, mask: int) -> None:
    """Merge the keys in `mask` into the sorted list of the `key_count` smallest."""
    a, b = load(top_keys, 0), load(top_keys, VECTOR_WIDTH)  # A short list stays in registers.
    while mask:
        bit, mask = pop_lowest_bit(mask)
        key, previous = splat(keys[bit]), b
        if key_count > VECTOR_WIDTH:
            b = _insert_key(a, b, key)
        a = _insert_key(splat(0.0), a, key)
        for index in range(2 * VECTOR_WIDTH, key_count, VECTOR_WIDTH):
            current = load(top_keys, index)
            store(top_keys, index, _insert_key(previous, current, key))
            previous = current
    store(top_keys, 0, a)
    store(top_keys, VECTOR_WIDTH, b)


@jit_inline
def _refine_keys(
    tree: KDTree,
    keys: Floats,
    query: int,
    row: Floats,
    scratch: Floats,
    pairs: Records,
    collector: Collector,
) -> None:
    """Push the rows of `keys`. Their points are in the cache, and equal them unless normalized."""
    columns, column_count = tree.columns, tree.rows.column_count
    for index in range(len(keys)):
        position, pair = unpack_index(keys[index], tree.index_mask), pairs[index]
        pair["group"] = truncate_to_int(columns[column_count, position])
        if tree.norm.is_normalized:
            read_row(tree.rows, pair["group"], scratch)
        else:
            for column in range(column_count):
                scratch[column] = columns[column, position]
        pair["distance"] = compute_distance(tree.metric, row, scratch, column_count)
    for pair in pairs[: len(keys)]:
        push_candidate(collector, query, pair["group"], pair["distance"])


@fix_signature
@kernel
def search_kd_tree(
    tree: KDTree,
    queries: Rows,
    work: Floats,
    pairs: Records,
    collector: Collector,
    visits_per_query: float,
    credit: float,
) -> float:
    """Push to each query every row that may be within its radius.

    `pairs` is a buffer of `MAX_KEY_COUNT` pairs. Each query adds `visits_per_query` to `credit`,
    and each leaf takes 1. Return the rest. If it is negative, the search is incomplete.
    """
    tree, collector = as_reference(tree), as_reference(collector)
    norm, k = tree.norm, collector.k
    length, keys = tree.boxes.shape[2], work[_KEYS]
    top_keys, bounds = work[_TOP_KEYS], work[STACK_BOUNDS]
    row, point, scratch = work[_QUERY, :length], work[_POINT, :length], work[_SCRATCH, :length]
    stack, key_count = allocate_stack(), (k + _MIN_TIED_KEYS + VECTOR_WIDTH - 1) & -VECTOR_WIDTH
    # Some of the nearest rows may be masked, so half of the spare keys are refined too.
    last_rank = (k + key_count) // 2 - 1 if len(collector.row_mask) else k - 1
    for buffer in (row, scratch):
        store(buffer, length - VECTOR_WIDTH, splat(0.0))
    for query in range(len(queries.data)):
        if credit < 0:
            break
        credit += visits_per_query
        read_row(queries, query, row)
        for index in range(0, length, VECTOR_WIDTH):
            store(point, index, load(row, index))
        if norm.is_normalized:
            normalize_point(point)
        lower, limit = 0.0, _compute_key_limit(tree, collector.search_radius[query])
        is_first_pass = k > 0 and key_count <= MAX_KEY_COUNT
        for index in range(0, key_count if is_first_pass else 0, VECTOR_WIDTH):
            store(top_keys, index, splat(np.inf))
        stack[0], bounds[0], top = 0, 0.0, 1
        while not should_stop(collector):
            leaf, top = _find_next_leaf(tree, point, stack, bounds, top, limit)
            count = 0
            if leaf >= 0:
                credit -= 1
                # A constant norm moves the branch out of the loops.
                if norm.kind == L2_NORM:
                    mask = _compute_keys(L2_NORM, tree, leaf, point, keys, lower, limit)
                else:
                    mask = _compute_keys(norm.kind, tree, leaf, point, keys, lower, limit)
                if is_first_pass:
                    _merge_keys(top_keys, key_count, keys, mask)
                    limit = minimum(_estimate_key_limit(tree, top_keys[last_rank]), limit)
                    continue
                while mask:
                    bit, mask = pop_lowest_bit(mask)
                    keys[count] = keys[bit]
                    count += 1
                credit += 0 if k else count / _MIN_LEAF_SIZE  # Any method must visit the matches.
            elif is_first_pass:
                # Every key below `lower` is in the list, and is refined.
                lower = minimum(top_keys[key_count - 1], limit)
                while top_keys[count] < lower:
                    count += 1
            else:
                break
            if count:
                found = top_keys if is_first_pass else keys
                _refine_keys(tree, found[:count], query, row, scratch, pairs, collector)
                limit = _compute_key_limit(tree, collector.search_radius[query])
            if is_first_pass:
                if not lower < limit:
                    break
                lower, is_first_pass = top_keys[count - 1], False
                stack[0], bounds[0], top = 0, 0.0, 1
    return credit

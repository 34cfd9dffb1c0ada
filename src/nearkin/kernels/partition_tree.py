"""The partition tree of the quantized scan, and the nodes that it shares with the k-d tree.

The tree is grown on a sample, and all rows are then sorted into its leaves in one pass. It lets a
query prune leaves, and gives each leaf a quantizer that is centered on its rows. Its shape affects
only speed. Correctness requires only that each bounding box contains its rows.
"""

import numpy as np

from nearkin.array_types import Floats, Ints, Record, Records
from nearkin.kernels.bounding_norm import (
    MAX_NORM,
    NEGATED_PRODUCT,
    BoundingNorm,
    add_difference,
    read_point,
)
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.rows import Rows, prefetch_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_stack,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_sum_fast,
    splat,
    store,
    truncate_to_int,
)

# A node covers the rows `start:stop` of the tree order. Its children are `left` and `left + 1`, and
# points up to `split_value` in `split_column` belong on the left. Only if `is_strict_split` do all
# of the node's own points satisfy that. A leaf has `left` 0. If `split_value` is NaN, the node only
# links its children, and its box is not tested.
NODE_DTYPE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "left", "split_column", "is_strict_split")]
    + [("split_value", np.float64)]
)
LOW, HIGH = range(2)  # The rows of a bounding box.
# No node of this depth is split by value, which bounds the depth for any data.
MAX_SPLIT_DEPTH = 48

# The rows that `sample_columns` writes, after LOW and HIGH. DEVIATION is the mean absolute
# difference between two rows. The others are its workspace.
MEAN, VARIANCE, DEVIATION, POINT = range(2, 6)
STATISTIC_ROWS = 21
# The maximum number of rows in each of its three samples.
_SAMPLE_SIZE = 32
# Points that descend the tree together, so that their loads overlap. At most `allocate_stack`.
_DESCENDING_POINTS = 128


@jit_inline
def _compute_median(values: Floats, index: int) -> Vector:
    a, b, c = load(values[0], index), load(values[1], index), load(values[2], index)
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@jit_inline
def get_row_index(order: Ints, position: int) -> int:
    """Return the row at a position of the tree order. An empty `order` is the identity."""
    return order[position] if len(order) else position


@jit_inline
def _draw_position(node: Record, draw: int, draw_count: int) -> int:
    # Draws alternate between the halves, so that sorted data does not shrink the differences.
    # The positions are evenly spaced with jitter, so that periodic data does not alias.
    stratum = (draw >> 1) + (draw & 1) * ((draw_count + 1) >> 1)
    jitter = ((draw * draw * 40503) & 255) / 256
    size = node["stop"] - node["start"]
    return node["start"] + truncate_to_int((stratum + jitter) * size / draw_count)


@jit_helper
def sample_columns(
    rows: Rows, norm: BoundingNorm, order: Ints, node: Record, max_draws: int, out: Floats
) -> None:
    """Estimate the statistics of each column of a nonempty node's points.

    Each moment is the median of three samples' estimates, so that an outlier does not move it.
    """
    count = maximum(minimum(_SAMPLE_SIZE, max_draws // 3), 2)
    point, firsts, previous = out[POINT], out[POINT + 1 :], out[POINT + 4 :]
    sums, squares, deltas = out[POINT + 7 :], out[POINT + 10 :], out[POINT + 13 :]
    for draw in range(3 * count):
        prefetch_row(rows, get_row_index(order, _draw_position(node, draw, 3 * count)))
    for draw in range(3 * count):
        read_point(rows, norm, get_row_index(order, _draw_position(node, draw, 3 * count)), point)
        sample = draw % 3
        first, last = firsts[sample], previous[sample]
        total, square, delta = sums[sample], squares[sample], deltas[sample]
        for i in range(0, len(point), VECTOR_WIDTH):
            x = load(point, i)
            # Adding 0 keeps LLVM from using a masked store, which is slow on AMD.
            store(out[LOW], i, minimum(x, load(out[LOW], i)) + splat(0.0) if draw else x)
            store(out[HIGH], i, maximum(x, load(out[HIGH], i)) + splat(0.0) if draw else x)
            if draw < 3:
                store(first, i, x)
                for row in (total, square, delta):
                    store(row, i, splat(0.0))
            else:
                offset = x - load(first, i)
                store(delta, i, load(delta, i) + abs(x - load(last, i)))
                store(total, i, load(total, i) + offset)
                store(square, i, load(square, i) + offset * offset)
            store(last, i, x)
    weight = splat(1 / count)
    for i in range(0, len(point), VECTOR_WIDTH):
        for sample in range(3):
            mean = load(sums[sample], i) * weight
            store(squares[sample], i, load(squares[sample], i) * weight - mean * mean)
            store(sums[sample], i, load(firsts[sample], i) + mean)
        store(out[MEAN], i, _compute_median(sums, i))
        store(out[VARIANCE], i, _compute_median(squares, i))
        store(out[DEVIATION], i, _compute_median(deltas, i) * splat(1 / (count - 1)))


@jit_inline
def _split_node(points: Floats, order: Ints, node: Record, statistics: Floats) -> int:
    """Split a node at the mean of its column of largest variance. Return the first right row."""
    variances, column = statistics[VARIANCE], 0
    for index in range(points.shape[1]):
        column = index if variances[index] > variances[column] else column
    node["split_column"], node["split_value"] = column, statistics[MEAN, column]
    middle = node["start"]
    for index in range(node["start"], node["stop"]):  # Branchless: it swaps unconditionally.
        row = order[index]
        order[index], order[middle] = order[middle], row
        middle += points[row, column] <= node["split_value"]
    return middle


@kernel
def grow_tree(
    sample: Rows,
    points: Floats,
    norm: BoundingNorm,
    order: Ints,
    max_leaf_size: int,
    nodes: Records,
    statistics: Floats,
) -> tuple[int, int]:
    """Split the root, which covers `points`. Return the node count and the number of levels.

    `sample` is a view of `points`, and `order` a permutation of them.
    """
    node_index, node_count, level_count, level_stop = 0, 1, 1, 1
    while node_index < node_count:
        if node_index == level_stop:
            level_count, level_stop = level_count + 1, node_count
        node = nodes[node_index]
        node_index += 1
        size = node["stop"] - node["start"]
        if size <= max_leaf_size or level_count > MAX_SPLIT_DEPTH or node_count + 2 > len(nodes):
            continue
        sample_columns(sample, norm, order, node, size, statistics)
        middle = _split_node(points, order, node, statistics)
        if node["start"] < middle < node["stop"]:
            left, right = nodes[node_count], nodes[node_count + 1]
            left["start"], left["stop"] = node["start"], middle
            right["start"], right["stop"] = middle, node["stop"]
            node["left"] = node_count
            node_count += 2
    return node_count, level_count


@jit_inline
def get_near_child(node: Record, point: Floats) -> int:
    """Return the child on the point's side of the split."""
    return node["left"] + (point[node["split_column"]] > node["split_value"])


@kernel
def find_leaves(nodes: Records, points: Floats, out: Ints) -> None:
    """Write the leaf that contains each point. The root must not be a leaf."""
    pending = allocate_stack()
    for first in range(0, len(out), _DESCENDING_POINTS):
        count = minimum(_DESCENDING_POINTS, len(out) - first)
        for index in range(count):
            pending[index], out[first + index] = first + index, 0
        while count:
            previous_count, count = count, 0
            for position in range(previous_count):
                index = pending[position]
                child = get_near_child(nodes[out[index]], points[index])
                out[index], pending[count] = child, index
                count += nodes[child]["left"] != 0


@kernel
def sort_rows_by_leaf(nodes: Records, leaves: Ints, order: Ints) -> None:
    """Counting sort the rows by their `leaves` into `order`, and set the range of each node."""
    for node in nodes:
        node["start"] = node["stop"] = 0
    for leaf in leaves:
        nodes[leaf]["stop"] += 1
    for node_index in range(len(nodes) - 1, -1, -1):  # Until the next loop, `stop` is the size.
        left = nodes[node_index]["left"]
        if left:
            nodes[node_index]["stop"] = nodes[left]["stop"] + nodes[left + 1]["stop"]
    for node in nodes:
        left = node["left"]
        if left:
            nodes[left]["start"] = node["start"]
            nodes[left + 1]["start"] = node["start"] + nodes[left]["stop"]
        node["stop"] = node["start"] + (node["stop"] if left else 0)
    for row in range(len(leaves)):
        node = nodes[leaves[row]]
        order[node["stop"]] = row
        node["stop"] += 1


@kernel
def merge_boxes(nodes: Records, boxes: Floats) -> None:
    """Set each parent's bounding box from those of its children, which come after it."""
    for node_index in range(len(nodes) - 1, -1, -1):
        left = nodes[node_index]["left"]
        if left:
            a, b, box = boxes[left], boxes[left + 1], boxes[node_index]
            for column in range(0, boxes.shape[2], VECTOR_WIDTH):
                store(box[LOW], column, minimum(load(a[LOW], column), load(b[LOW], column)))
                store(box[HIGH], column, maximum(load(a[HIGH], column), load(b[HIGH], column)))


@jit_inline
def compute_box_distance(kind: int, box: Floats, point: Floats, limit: float) -> float:
    """Return a lower bound on the reduced distance to the box. It may stop once above `limit`."""
    sums = zero = splat(0.0)
    for column in range(0, len(point), VECTOR_WIDTH):
        if column & 63 == 56 and kind < MAX_NORM and reduce_sum_fast(sums) > limit:
            break
        x = load(point, column)
        delta = maximum(load(box[LOW], column) - x, x - load(box[HIGH], column))
        sums = add_difference(kind, sums, maximum(delta, zero))
    return reduce_sum_fast(sums) if kind < MAX_NORM else reduce_max(sums)


@jit_inline
def is_box_beyond(norm: BoundingNorm, box: Floats, point: Floats, limit: float) -> bool:
    """Return whether all of the box is at a reduced distance above `limit`."""
    if norm.kind <= MAX_NORM:
        return compute_box_distance(norm.kind, box, point, limit) > limit
    if norm.kind != NEGATED_PRODUCT:
        return False
    # No term of a product with a row in the box exceeds that of both corners. Overflow gives NaN.
    sums = magnitudes = splat(0.0)
    for column in range(0, len(point), VECTOR_WIDTH):
        x = load(point, column)
        low, high = x * load(box[LOW], column), x * load(box[HIGH], column)
        sums, magnitudes = sums + maximum(low, high), magnitudes + abs(low) + abs(high)
    return -reduce_sum_fast(sums) - norm.tolerance * reduce_sum_fast(magnitudes) > limit

"""Finds the points of a k-d tree within a ball, and accepts whole nodes without reading them.

Each query has two limits on the reduced distance. A point below the first is *inside* the ball. One
that is only below the second is on its *boundary*, where rounding may decide.
"""

from typing import NamedTuple

from nearkin.array_types import Floats, Ints, Records
from nearkin.kernels.bounding_norm import MAX_NORM, add_difference
from nearkin.kernels.distance import Metric, compute_distance
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.partition_tree import HIGH, LOW, compute_box_distance
from nearkin.kernels.rows import Rows, read_row
from nearkin.kernels.simd import (
    VECTOR_WIDTH,
    allocate_stack,
    count_bits,
    less_mask,
    load,
    maximum,
    pop_lowest_bit,
    reduce_max,
    reduce_sum_fast,
    splat,
)

INSIDE, BOUNDARY = range(2)


class RangeTree(NamedTuple):
    """The arrays of `kernels.kd_tree`, and the row at each position."""

    norm_kind: int
    nodes: Records
    boxes: Floats
    columns: Floats
    row_indices: Ints


@jit_inline
def _compute_corner_distance(kind: int, box: Floats, point: Floats) -> float:
    """Return the reduced distance to the farthest corner of the box."""
    sums = splat(0.0)
    for column in range(0, len(point), VECTOR_WIDTH):
        x = load(point, column)
        delta = maximum(x - load(box[LOW], column), load(box[HIGH], column) - x)
        sums = add_difference(kind, sums, delta)
    return reduce_sum_fast(sums) if kind < MAX_NORM else reduce_max(sums)


@jit_inline
def _mask_leaf(
    tree: RangeTree, start: int, stop: int, point: Floats, inner: float, outer: float
) -> tuple[int, int]:
    """Return the masks of a leaf's points that are inside, and on the boundary."""
    inside = beyond = 0
    for offset in range(0, stop - start, VECTOR_WIDTH):
        sums = splat(0.0)
        for column in range(len(tree.columns) - 1):
            delta = load(tree.columns[column], start + offset) - splat(point[column])
            sums = add_difference(tree.norm_kind, sums, delta)
        inside |= less_mask(sums, splat(inner)) << offset
        beyond |= less_mask(splat(outer), sums) << offset
    valid = (2 << (stop - start - 1)) - 1
    return inside & valid, ~(inside | beyond) & valid


@jit_inline
def _append_rows(tree: RangeTree, start: int, mask: int, out: Ints, end: int) -> int:
    """Write the rows of `mask` from `out[end]` on, unless `out` is empty. Return the new end."""
    while mask and len(out):
        bit, mask = pop_lowest_bit(mask)
        out[end] = tree.row_indices[start + bit]
        end += 1
    return end + count_bits(mask)


@kernel
def search_range(
    tree: RangeTree, points: Floats, limits: Floats, ends: Ints, inside: Ints, boundary: Ints
) -> None:
    """Append each query's rows to `inside` and `boundary`. An empty output is only counted.

    `limits` and `ends` have the columns INSIDE and BOUNDARY. `ends` is advanced past the rows.
    """
    stack = allocate_stack()
    for query in range(len(points)):
        point, inner, outer = points[query], limits[query, INSIDE], limits[query, BOUNDARY]
        inside_end, boundary_end = ends[query, INSIDE], ends[query, BOUNDARY]
        stack[0], top = 0, 1
        while top:
            top -= 1
            node, box = tree.nodes[stack[top]], tree.boxes[stack[top]]
            start, stop = node["start"], node["stop"]
            if compute_box_distance(tree.norm_kind, box, point, outer) > outer:
                continue
            if _compute_corner_distance(tree.norm_kind, box, point) < inner:
                for offset in range(stop - start if len(inside) else 0):
                    inside[inside_end + offset] = tree.row_indices[start + offset]
                inside_end += stop - start
            elif node["left"]:
                stack[top], stack[top + 1] = node["left"] + 1, node["left"]
                top += 2
            else:
                inside_mask, boundary_mask = _mask_leaf(tree, start, stop, point, inner, outer)
                inside_end = _append_rows(tree, start, inside_mask, inside, inside_end)
                boundary_end = _append_rows(tree, start, boundary_mask, boundary, boundary_end)
        ends[query, INSIDE], ends[query, BOUNDARY] = inside_end, boundary_end


@kernel
def compute_list_distances(
    rows: Rows,
    metric: Metric,
    queries: Floats,
    offsets: Ints,
    row_indices: Ints,
    scratch: Floats,
    out: Floats,
) -> None:
    """Write the exact distance from query i to each of `row_indices[offsets[i]:offsets[i + 1]]`."""
    for query in range(len(queries)):
        for index in range(offsets[query], offsets[query + 1]):
            read_row(rows, row_indices[index], scratch)
            out[index] = compute_distance(metric, queries[query], scratch, rows.column_count)

"""Builds the layout of the quantized scan: a partition tree, and the codes of its leaves."""

from typing import NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, Records, allocate_aligned
from nearkin.engines.clustering import Clustering
from nearkin.engines.dense import (
    find_point_leaves,
    locate_leaves,
    pad_queries,
    sample_indices,
    to_points,
)
from nearkin.engines.engine import WORKSPACE_BYTES
from nearkin.kernels import microkernel
from nearkin.kernels.bounding_norm import L1_NORM, MAX_NORM, UNEQUAL_COUNT, BoundingNorm
from nearkin.kernels.cpu import PATH
from nearkin.kernels.microkernel import BITS_PER_BYTE, PANEL_WORDS
from nearkin.kernels.partition_tree import (
    HIGH,
    LOW,
    NODE_DTYPE,
    STATISTIC_ROWS,
    grow_tree,
    merge_boxes,
    sort_rows_by_leaf,
)
from nearkin.kernels.product_codes import (
    ERROR_SQUARE,
    GROUP_TERM_COUNT,
    SQUARE,
    STEP,
    GroupWorkspace,
    measure_group,
)
from nearkin.kernels.refinement_codes import MAX_REFINEMENT_CODE, RefinementCodes, encode_refinement
from nearkin.kernels.rows import as_rows
from nearkin.kernels.scalar_quantizer import (
    QUANTIZER_DTYPE,
    QuantizedRows,
    compute_max_code,
    encode_leaves,
    fit_quantizers,
)
from nearkin.kernels.score_selection import SCORE_BLOCK
from nearkin.kernels.simd import VECTOR_WIDTH, pad_to_vector
from nearkin.parallel import ParallelJob

IDENTITY_ORDER = np.empty(0, np.int64)
NO_REFINEMENT = RefinementCodes(as_rows(np.empty((0, 1), np.uint8)), np.empty(0), 1.0)
# The sample on which the tree is grown has this many rows for a leaf of the maximum size.
_SAMPLES_PER_LEAF = 24
_QUANTIZER_SAMPLE_SIZE = 256
# A rotation makes encoding a third slower. It pays only for many columns and a clearly lower error.
MIN_ROTATED_COLUMNS, _MAX_ROTATED_ERROR_RATIO = 48, 0.88

_COLUMNS_PER_STEP = {
    microkernel.INT16_PRODUCTS: 2,
    microkernel.INT16_DIFFERENCES: 2,
    microkernel.BYTE_DIFFERENCES: 8,
    microkernel.UNEQUAL_BIT_COUNT: 4 * BITS_PER_BYTE,
}


class QuantizedTree(NamedTuple):
    """The fields of `ScanLayout` that depend only on the points, and the tree's level count."""

    order: Ints
    nodes: Records
    bounds: Floats
    quantizers: Records
    codes: QuantizedRows
    level_count: int


def select_score_kind(rows: AnyArray, norm: BoundingNorm, code_bits: int) -> int:
    """Select the microkernel's kind of score. Binary columns are quantized to bits without loss."""
    if norm.kind == UNEQUAL_COUNT:
        sample = rows[:: len(rows) // 128 + 1]
        is_binary = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).mean() > 0.99
        has_bits = is_binary and rows.shape[1] > 8
        return microkernel.UNEQUAL_BIT_COUNT if has_bits else microkernel.UNEQUAL_BYTE_COUNT
    if norm.kind == MAX_NORM:
        return microkernel.MAX_DIFFERENCE
    if norm.kind == L1_NORM:
        return microkernel.BYTE_DIFFERENCES if code_bits == 8 else microkernel.INT16_DIFFERENCES
    return microkernel.BYTE_PRODUCTS if code_bits == 8 else microkernel.INT16_PRODUCTS


def _allocate_codes(kind: int, is_rotated: bool, shape: tuple[int, ...]) -> QuantizedRows:
    """The panels are not initialized: the scan ignores the scores of their spare lanes."""
    row_count, column_count = shape[0], pad_to_vector(shape[1]) if is_rotated else shape[1]
    rows_per_panel = PANEL_WORDS // (2 if kind == microkernel.BYTE_DIFFERENCES else 1)
    step_count = -(-column_count // _COLUMNS_PER_STEP.get(kind, 4))
    return QuantizedRows(
        kind,
        allocate_aligned(
            np.int32, -(-row_count // rows_per_panel), step_count * PANEL_WORDS, is_zeroed=False
        ),
        step_count,
        allocate_aligned(np.float32, row_count + 2 * SCORE_BLOCK),
        allocate_aligned(np.float32, row_count + 2 * SCORE_BLOCK),
        compute_max_code(kind, pad_to_vector(column_count)),
        rows_per_panel.bit_length() - 1,
        is_rotated,
    )


def allocate_group_workspace(length: int) -> GroupWorkspace:
    """Allocate the buffers for encoding points of the padded `length`."""
    doubles = allocate_aligned(np.float64, GROUP_TERM_COUNT + length // VECTOR_WIDTH, VECTOR_WIDTH)
    point, terms = doubles[GROUP_TERM_COUNT:].ravel(), doubles[:GROUP_TERM_COUNT]
    vectors, columns = allocate_aligned(np.float32, 2, VECTOR_WIDTH, length)
    words = np.empty(4 * length, np.int32)
    return GroupWorkspace(point, vectors, columns.ravel(), terms, words, NO_REFINEMENT.codes.data)


def measure_byte_errors(offsets: AnyArray, is_rotated: bool) -> tuple[Floats, Floats]:
    """Return the norm of each of eight vectors, and the error of its 8-bit product code."""
    work, scale = allocate_group_workspace(pad_to_vector(offsets.shape[1])), np.abs(offsets).max()
    work.vectors[:, : offsets.shape[1]] = offsets / scale
    kind, terms = microkernel.BYTE_PRODUCTS, work.terms
    measure_group(kind, compute_max_code(kind, len(work.point)), is_rotated, work)
    return scale * np.sqrt(terms[SQUARE]), scale * terms[STEP] * np.sqrt(terms[ERROR_SQUARE])


def _is_rotation_useful(rows: AnyArray, norm: BoundingNorm) -> bool:
    if rows.shape[1] < MIN_ROTATED_COLUMNS:
        return False
    points = to_points(norm, rows[np.arange(2 * VECTOR_WIDTH) * len(rows) // (2 * VECTOR_WIDTH)])
    with np.errstate(all="ignore"):
        offsets = np.subtract(*np.split(points, 2), dtype=np.float64)
        unrotated, rotated = (measure_byte_errors(offsets, flag)[1].sum() for flag in (False, True))
    return bool(rotated < _MAX_ROTATED_ERROR_RATIO * unrotated)


def _allocate_statistics(column_count: int) -> Floats:
    return allocate_aligned(np.float64, STATISTIC_ROWS, pad_to_vector(column_count))


def _grow_tree(rows: AnyArray, norm: BoundingNorm, leaf_size: int) -> tuple[Records, int]:
    """Return the nodes of a tree over a sample of `rows`, and its number of levels."""
    sample = rows.take(sample_indices(len(rows), len(rows) * _SAMPLES_PER_LEAF // leaf_size), 0)
    points = np.ascontiguousarray(to_points(norm, sample), np.float64)
    nodes = np.zeros(8 * len(points) // _SAMPLES_PER_LEAF + 1, NODE_DTYPE)
    nodes["stop"][0], order = len(points), np.arange(len(points))
    workspace = order, _SAMPLES_PER_LEAF, nodes, _allocate_statistics(rows.shape[1])
    point_norm = norm._replace(is_normalized=False)
    node_count, level_count = grow_tree(as_rows(points), points, point_norm, *workspace)
    return nodes[:node_count].copy(), level_count


def _partition_rows(
    rows: AnyArray, norm: BoundingNorm, partition: int | Clustering, threads: int | None
) -> tuple[Ints, Records, int]:
    """Return the tree order, the nodes and the number of levels."""
    if isinstance(partition, Clustering):
        nodes, leaves = partition.create_nodes(), partition.find_leaves(rows, threads)
        level_count = len(nodes).bit_length()
    else:
        nodes, level_count = np.zeros(1, NODE_DTYPE), 1
        if partition < len(rows):
            nodes, level_count = _grow_tree(rows, norm, partition)
        if len(nodes) == 1:
            nodes["stop"] = len(rows)
            return IDENTITY_ORDER, nodes, 1
        leaves = locate_leaves(
            lambda chunk: find_point_leaves(nodes, to_points(norm, rows[chunk])),
            rows.shape,
            threads,
        )
    order = np.empty(len(rows), np.int64)
    sort_rows_by_leaf(nodes, leaves, order)
    return order, nodes, level_count


def build_quantized_tree(
    rows: AnyArray,
    norm: BoundingNorm,
    partition: int | Clustering,
    code_bits: int,
    threads: int | None,
) -> QuantizedTree:
    """Quantize `rows`. `partition` gives their leaves, or the approximate maximum leaf size."""
    (row_count, column_count), length = rows.shape, pad_to_vector(rows.shape[1])
    order, nodes, level_count = _partition_rows(rows, norm, partition, threads)
    kind = select_score_kind(rows, norm, code_bits)
    is_rotated = kind == microkernel.BYTE_PRODUCTS and _is_rotation_useful(rows, norm)
    codes = _allocate_codes(kind, is_rotated, rows.shape)
    max_threads = WORKSPACE_BYTES // (8 * STATISTIC_ROWS * length)
    job = ParallelJob(row_count * (2e-8 + column_count * 1e-9), threads, max_threads)
    source = as_rows(rows), norm, order, codes
    # A single leaf is encoded in parts, which share its quantizer.
    part_count = (
        len(nodes) if len(nodes) > 1 else min(job.count_slices(), row_count, 4 * max_threads + 1)
    )
    bounds, quantizers = (
        allocate_aligned(np.float64, part_count, 3, length),
        np.zeros(part_count, QUANTIZER_DTYPE),
    )
    parts, needs_box = nodes, len(nodes) > 1
    if len(nodes) == 1:
        statistics = _allocate_statistics(column_count)
        fit_quantizers(*source, nodes, bounds, quantizers, statistics)
        # A single box prunes nothing. It only shows which columns are constant.
        needs_box = bool((statistics[LOW] == statistics[HIGH])[:column_count].any())
        del statistics
        parts, edges = nodes.repeat(part_count), np.arange(part_count + 1) * row_count // part_count
        parts["start"], parts["stop"] = edges[:-1], edges[1:]
        bounds[1:], quantizers[1:] = bounds[0], quantizers[0]

    def encode_slice(part: slice) -> None:
        leaves = parts[part], bounds[part], quantizers[part]
        if parts is nodes:
            fit_quantizers(*source, *leaves, _allocate_statistics(column_count))
        encode_leaves(*source, *leaves, needs_box, allocate_group_workspace(length))

    job.run_slices(encode_slice, part_count)
    if parts is nodes:
        merge_boxes(nodes, bounds)
    elif part_count > 1:
        bounds[0, LOW], bounds[0, HIGH] = bounds[:, LOW].min(axis=0), bounds[:, HIGH].max(axis=0)
        for name in QUANTIZER_DTYPE.names or ():
            quantizers[name][0] = quantizers[name].max()
        bounds = bounds[:1].copy()
    return QuantizedTree(order, nodes, bounds, quantizers, codes, level_count)


class RefinementQuantizer(NamedTuple):
    """A cube that contains most rows. The others only get larger quantization errors."""

    norm: BoundingNorm
    origin: Floats
    scale: float

    @classmethod
    def from_rows(cls, rows: AnyArray, norm: BoundingNorm) -> Self:
        """Fit the quantizer to a sample of `rows`."""
        sample = pad_queries(to_points(norm, rows[:: len(rows) // _QUANTIZER_SAMPLE_SIZE + 1]))
        origin = np.partition(sample, 1, axis=0)[1]
        with np.errstate(all="ignore"):
            side = np.quantile((sample - origin).max(axis=1), 0.97)
        return cls(norm, origin, MAX_REFINEMENT_CODE / side if 1e-100 < side < 1e100 else 1.0)

    def encode_rows(self, rows: AnyArray, threads: int | None) -> RefinementCodes:
        """Quantize `rows`, which have a dtype that kernels read."""
        length = -(-len(self.origin) // PATH.register_bytes) * PATH.register_bytes // 4
        words, errors = allocate_aligned(np.int32, len(rows), length), np.empty(len(rows))

        def encode_slice(part: slice) -> None:
            point = allocate_aligned(np.float64, len(self.origin))
            encode_refinement(as_rows(rows[part]), *self, words[part], errors[part], point)

        ParallelJob(rows.size * 6e-10, threads).run_slices(encode_slice, len(rows))
        return RefinementCodes(as_rows(words.view(np.uint8)), errors, self.scale)

"""Scores every query code against every row code, and keeps each panel's minimum score.

A score increases with the distance between two codes: see `bounds`. Launch grids have one axis,
since no other may exceed 65,535 programs. Offsets that can exceed 2^31 are computed in int64.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.gpu.context import Tensor
from nearkin.gpu.encoding import EncodedBatch, uses_tensor_cores
from nearkin.kernels.distance import CHEBYSHEV, HAMMING, MANHATTAN, MINKOWSKI, Metric

# Above this exponent, powers soon overflow float32, and the Chebyshev distance is a tight bound.
_MAX_SCAN_EXPONENT = 16
# This many programs saturate the largest GPUs. Beyond that, each program scans several tiles.
_SATURATING_PROGRAM_COUNT, _MAX_TILES_PER_BLOCK = 2048, 32
# The shared memory that three pipeline stages of the widest tile need.
_WIDE_TILE_SHARED_BYTES = 160 << 10

# A block is the consecutive tiles that one program scans. Its minimum score is stored too.
MAX_BLOCKS = 1024

_MANHATTAN, _CHEBYSHEV, _HAMMING = map(tl.constexpr, (MANHATTAN, CHEBYSHEV, HAMMING))


class MinimumScores(NamedTuple):
    """The minimum float32 score of each panel of rows, and of each block of panels."""

    panel_size: int
    # Shape (panels, queries).
    by_panel: Tensor
    panels_per_block: int = 0
    # Shape (queries, MAX_BLOCKS). Only the tensor-core scan computes it.
    by_block: Tensor | None = None


def get_scan_metric(metric: Metric) -> Metric:
    """Return the metric that the scan computes, which is a lower bound on `metric`."""
    if metric.kind == MINKOWSKI and metric.p > _MAX_SCAN_EXPONENT:
        return Metric(CHEBYSHEV, math.inf)
    return metric


@triton.jit
def _store_panel_minima(
    scores, panel_scores, tile, query_indices, query_count, PANEL_SIZE: tl.constexpr
):
    panel_count: tl.constexpr = scores.shape[1] // PANEL_SIZE
    minima = tl.min(tl.reshape(scores, (scores.shape[0], panel_count, PANEL_SIZE)), 2)
    panels = tile * panel_count + tl.arange(0, panel_count)
    tl.store(panel_scores + panels[None, :] * query_count + query_indices[:, None], minima)
    return minima


@triton.jit(do_not_specialize=["tile_count", "tiles_per_block"])
def _scan_products(
    query_codes,
    row_codes,
    squared_norms,
    panel_scores,
    query_count,
    block_scores,
    tile_count,
    tiles_per_block,
    CODE_LENGTH: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_QUERIES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    PANEL_SIZE: tl.constexpr,
    MAX_BLOCKS: tl.constexpr,
):
    # Programs that start together scan the same rows, which are thus read from memory once.
    query_tile_count = query_count // TILE_QUERIES
    query_tile, block = tl.program_id(0) % query_tile_count, tl.program_id(0) // query_tile_count
    query_indices = (query_tile * TILE_QUERIES + tl.arange(0, TILE_QUERIES)).to(tl.int64)
    columns, row_offsets = tl.arange(0, TILE_COLUMNS), tl.arange(0, TILE_ROWS)
    query_pointers = query_codes + query_indices[:, None] * CODE_LENGTH + columns[None, :]
    code_offsets = row_offsets.to(tl.int64)[None, :] * CODE_LENGTH + columns[:, None]
    if TILE_COLUMNS == CODE_LENGTH:
        queries = tl.load(query_pointers)
    block_minima = tl.full((TILE_QUERIES, TILE_ROWS // PANEL_SIZE), math.inf, tl.float32)
    first_tile = block * tiles_per_block
    for tile_index in range(first_tile, tl.minimum(first_tile + tiles_per_block, tile_count)):
        tile = tl.cast(tile_index, tl.int64)
        row_pointers = row_codes + tile * TILE_ROWS * CODE_LENGTH + code_offsets
        if TILE_COLUMNS == CODE_LENGTH:
            dots = tl.dot(queries, tl.load(row_pointers), out_dtype=tl.float32)
        else:
            dots = tl.zeros((TILE_QUERIES, TILE_ROWS), tl.float32)
            for start in range(0, CODE_LENGTH, TILE_COLUMNS):
                dots = tl.dot(tl.load(query_pointers + start), tl.load(row_pointers + start), dots)
        scores = tl.load(squared_norms + tile * TILE_ROWS + row_offsets)[None, :] - 2 * dots
        minima = _store_panel_minima(
            scores, panel_scores, tile, query_indices, query_count, PANEL_SIZE
        )
        block_minima = tl.minimum(block_minima, minima)
    tl.store(block_scores + query_indices * MAX_BLOCKS + block, tl.min(block_minima, 1))


@triton.jit(do_not_specialize=["feature_count"])
def _scan_differences(
    query_codes,
    row_codes,
    squared_norms,
    panel_scores,
    query_count,
    query_stride,
    row_stride,
    feature_count,
    p,
    KIND: tl.constexpr,
    TILE_QUERIES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    PANEL_SIZE: tl.constexpr,
):
    query_tile_count = query_count // TILE_QUERIES
    query_indices = tl.program_id(0) % query_tile_count * TILE_QUERIES + tl.arange(0, TILE_QUERIES)
    tile = (tl.program_id(0) // query_tile_count).to(tl.int64)
    row_indices = tile * TILE_ROWS + tl.arange(0, TILE_ROWS)
    query_pointers = query_codes + query_indices[:, None]
    row_pointers = row_codes + row_indices[None, :]
    scores = tl.zeros((TILE_QUERIES, TILE_ROWS), tl.float32)
    for _ in range(feature_count):
        differences = tl.abs(tl.load(query_pointers) - tl.load(row_pointers))
        if KIND == _MANHATTAN:
            scores += differences
        elif KIND == _CHEBYSHEV:
            scores = tl.maximum(scores, differences)
        elif KIND == _HAMMING:
            scores += tl.where(differences > 0, 1.0, 0.0)
        else:
            scores += tl.where(differences > 0, tl.exp2(p * tl.log2(differences)), 0.0)
        query_pointers += query_stride
        row_pointers += row_stride
    scores = tl.where(tl.load(squared_norms + row_indices)[None, :] < math.inf, scores, math.inf)
    _store_panel_minima(scores, panel_scores, tile, query_indices, query_count, PANEL_SIZE)


def compute_minimum_scores(
    queries: EncodedBatch, rows: EncodedBatch, metric: Metric, panel_size: int, shared_bytes: int
) -> MinimumScores:
    """Scan all pairs of codes, with tiles that fit in `shared_bytes` of shared memory."""
    query_count, (padded_row_count, code_length) = len(queries.rows), rows.codes.shape
    tile_queries = 128 if query_count > 64 and uses_tensor_cores(metric) else 64
    query_tile_count = triton.cdiv(query_count, tile_queries)
    padded_query_count = query_tile_count * tile_queries
    shape = padded_row_count // panel_size, padded_query_count
    panel_scores = rows.codes.new_empty(shape, dtype=torch.float32)
    arguments = queries.codes, rows.codes, rows.squared_norms, panel_scores, padded_query_count
    options = {"TILE_QUERIES": tile_queries, "PANEL_SIZE": panel_size, "enable_fp_fusion": True}
    result = MinimumScores(
        panel_size, panel_scores[: triton.cdiv(len(rows.rows), panel_size), :query_count]
    )
    if not uses_tensor_cores(metric):
        kind, p = get_scan_metric(metric)
        _scan_differences[(query_tile_count * (padded_row_count // 128),)](
            *(*arguments, queries.codes.stride(1), rows.codes.stride(1), code_length, p),
            KIND=kind,
            TILE_ROWS=128,
            **options,
        )
        return result

    # A long code is multiplied in steps. A wider tile then reuses each load for more products.
    is_stepped, fits_wide_tile = code_length > 128, shared_bytes >= _WIDE_TILE_SHARED_BYTES
    if is_stepped:
        tile_rows = 256 if tile_queries == 128 and fits_wide_tile else 128
    else:
        tile_rows = 128 if code_length < 128 or fits_wide_tile else 64
    tile_count = padded_row_count // tile_rows
    saturating_tiles = tile_count * query_tile_count // _SATURATING_PROGRAM_COUNT
    tiles_per_block = max(
        1 if is_stepped else min(_MAX_TILES_PER_BLOCK, saturating_tiles),
        triton.cdiv(tile_count, MAX_BLOCKS),
    )
    block_scores = panel_scores.new_empty((padded_query_count, MAX_BLOCKS))
    _scan_products[(query_tile_count * triton.cdiv(tile_count, tiles_per_block),)](
        *(*arguments, block_scores, tile_count, tiles_per_block),
        MAX_BLOCKS=MAX_BLOCKS,
        CODE_LENGTH=code_length,
        TILE_COLUMNS=64 if is_stepped else code_length,
        TILE_ROWS=tile_rows,
        num_warps=tile_queries // 16,
        num_stages=3,
        **options,
    )
    panels_per_block = tiles_per_block * tile_rows // panel_size
    return result._replace(panels_per_block=panels_per_block, by_block=block_scores)

"""Encodes rows and queries as float16 or float32 codes.

A row is normalized (for cosine), centered, scaled by a power of two, clamped and rounded. Clamping
never increases a difference, so an outlier weakens only its own bounds. The center and the scale
affect speed alone.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.gpu.context import Tensor
from nearkin.gpu.row_access import compute_reciprocal, compute_row_scales, load_columns
from nearkin.kernels.distance import COSINE, EUCLIDEAN, INNER_PRODUCT, Metric

# Codes are padded to a multiple of this many rows, so that the scan needs no masks.
TILE_ROWS = 256
# Smaller magnitudes are flushed to zero, so that the GPU's handling of subnormals cannot matter.
MIN_FLOAT16, MIN_FLOAT32 = 2.0**-14, 2.0**-100

_MAX_CODE = tl.constexpr(2.0**15)
# With a scale of at least 2^-1000, a difference that overflows float64 is rightly clamped.
_MAX_SCALE_EXPONENT = 1000
# The elements that one program processes per iteration.
_BLOCK_ELEMENTS = 1024


class EncodedBatch(NamedTuple):
    """Rows, and their codes padded with zeros."""

    rows: Tensor
    # Row-major float16 for the tensor cores, otherwise column-major float32.
    codes: Tensor
    # Of the codes. Infinite for the padding and for inactive rows, which thus pass no threshold.
    squared_norms: Tensor

    def apply_mask(self, active_mask: Tensor | None) -> EncodedBatch:
        """Return a batch in which only the rows with a true `active_mask` are active."""
        if active_mask is None:
            return self
        squared_norms = self.squared_norms.clone()
        squared_norms[: len(self.rows)].masked_fill_(~active_mask, math.inf)
        return self._replace(squared_norms=squared_norms)


def uses_tensor_cores(metric: Metric) -> bool:
    """Return whether `metric` is scanned by a matrix product."""
    return metric.kind in (EUCLIDEAN, COSINE, INNER_PRODUCT)


def get_code_layout(metric: Metric, feature_count: int) -> tuple[int, torch.dtype]:
    """Return the length and the dtype of a code."""
    if not uses_tensor_cores(metric):
        return feature_count, torch.float32
    if feature_count <= 128:
        return max(16, triton.next_power_of_2(feature_count)), torch.float16
    return triton.cdiv(feature_count, 64) * 64, torch.float16


@triton.jit(do_not_specialize=["row_count"])
def _encode_rows(
    rows,
    center_and_scale,
    codes,
    squared_norms,
    row_count,
    feature_count,
    code_length,
    row_stride,
    column_stride,
    NORMALIZE: tl.constexpr,
    MIN_CODE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    indices = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    is_row = indices < row_count
    row_pointers = rows + tl.minimum(indices, row_count - 1)[:, None] * feature_count
    if NORMALIZE:
        row_scales = compute_row_scales(row_pointers, feature_count, BLOCK)
        squares = tl.zeros((BLOCK_ROWS, BLOCK), tl.float64)
        for start in range(0, feature_count, BLOCK):
            scaled = load_columns(row_pointers, start, feature_count, BLOCK) * row_scales
            squares += scaled * scaled
        # A zero row stays at the origin.
        inverse_norms = compute_reciprocal(tl.sqrt(tl.sum(squares, 1)))[:, None]
    scale = tl.load(center_and_scale + feature_count)
    code_squares = tl.zeros((BLOCK_ROWS, BLOCK), tl.float64)
    for start in range(0, code_length, BLOCK):
        values = load_columns(row_pointers, start, feature_count, BLOCK)
        if NORMALIZE:
            values = values * row_scales * inverse_norms
        center = load_columns(center_and_scale, start, feature_count, BLOCK)
        values = (values - center) * scale
        clamped = tl.minimum(tl.maximum(values, -_MAX_CODE), _MAX_CODE).to(tl.float32)
        clamped = tl.where((tl.abs(clamped) >= MIN_CODE) & is_row[:, None], clamped, 0.0)
        code = clamped.to(codes.dtype.element_ty)
        columns = (start + tl.arange(0, BLOCK)).to(tl.int64)[None, :]
        code_pointers = codes + indices[:, None] * row_stride + columns * column_stride
        tl.store(code_pointers, code, mask=columns < code_length)
        rounded = code.to(tl.float32).to(tl.float64)
        code_squares += rounded * rounded
    sums = tl.sum(code_squares, 1).to(tl.float32)
    tl.store(squared_norms + indices, tl.where(is_row, sums, math.inf))


class Quantizer:
    """Gives rows like `sample` codes of magnitude about 1, the middle of the float16 range."""

    def __init__(self, sample: Tensor, metric: Metric) -> None:
        self._metric, sample = metric, sample.double()
        if metric.kind == COSINE:
            sample = (sample / sample.abs().amax(1, keepdim=True)).nan_to_num()
            sample = (sample / sample.norm(dim=1, keepdim=True)).nan_to_num()
        center = sample.median(0).values
        deviations = (sample - center).abs().amax(1).nan_to_num()
        median = deviations.where(deviations > 0, math.nan).nanmedian(0, keepdim=True).values
        exponent = median.nan_to_num(1).frexp().exponent
        exponent = exponent.clamp(-_MAX_SCALE_EXPONENT, _MAX_SCALE_EXPONENT)
        # The bit pattern of 2^-exponent. It stays on the device, to avoid a synchronization.
        self.scale = ((1023 - exponent.long()) << 52).view(torch.float64)
        self._center_and_scale = torch.cat([center, self.scale])

    def encode_rows(self, rows: Tensor) -> EncodedBatch:
        """Encode a tensor that `GpuContext.to_device` has returned."""
        return self._encode(rows, self._center_and_scale)

    def encode_queries(self, queries: Tensor) -> EncodedBatch:
        """Like `encode_rows`, for queries."""
        return self.encode_rows(queries)

    def to_device_distances(self, queries: Tensor, distances: Tensor, fallback: float) -> Tensor:
        """Convert one distance per query to the kernels' unit, or to `fallback` if it has none."""
        return distances

    def from_device_distances(self, queries: Tensor, distances: Tensor) -> Tensor:
        """Convert a row of distances per query from the kernels' unit."""
        return distances

    def _encode(self, rows: Tensor, center_and_scale: Tensor) -> EncodedBatch:
        row_count, feature_count = rows.shape
        padded_count = triton.cdiv(row_count, TILE_ROWS) * TILE_ROWS
        code_length, dtype = get_code_layout(self._metric, feature_count)
        if uses_tensor_cores(self._metric):
            codes = rows.new_empty((padded_count, code_length), dtype=dtype)
        else:
            codes = rows.new_empty((code_length, padded_count), dtype=dtype).T
        squared_norms = rows.new_empty(padded_count, dtype=torch.float32)
        block_columns = min(triton.next_power_of_2(code_length), _BLOCK_ELEMENTS // 32)
        block_rows = min(TILE_ROWS, _BLOCK_ELEMENTS // block_columns)
        _encode_rows[(padded_count // block_rows,)](
            *(rows, center_and_scale, codes, squared_norms),
            *(row_count, feature_count, code_length, *codes.stride()),
            NORMALIZE=self._metric.kind == COSINE,
            MIN_CODE=MIN_FLOAT16 if dtype == torch.float16 else MIN_FLOAT32,
            BLOCK_ROWS=block_rows,
            BLOCK=block_columns,
            enable_fp_fusion=False,
        )
        return EncodedBatch(rows, codes, squared_norms)

"""Device functions that read rows as float64. The last axis of `row_pointers` has length 1."""

import triton
import triton.language as tl


@triton.jit
def load_columns(row_pointers, start, feature_count, BLOCK: tl.constexpr):
    """Return `BLOCK` columns from `start` on, with zeros beyond `feature_count`."""
    columns = start + tl.arange(0, BLOCK)
    return tl.load(row_pointers + columns, mask=columns < feature_count, other=0).to(tl.float64)


@triton.jit
def compute_reciprocal(magnitude):
    """Return a finite factor that scales a nonzero `magnitude` to between 2^-74 and about 1."""
    return 1.0 / tl.maximum(magnitude, 2.0**-1000)


@triton.jit
def compute_row_scales(row_pointers, feature_count, BLOCK: tl.constexpr):
    """Return for each row a factor under which its squares neither overflow nor all underflow."""
    maxima = tl.abs(load_columns(row_pointers, 0, feature_count, BLOCK))
    for start in range(BLOCK, feature_count, BLOCK):
        values = load_columns(row_pointers, start, feature_count, BLOCK)
        maxima = tl.maximum(maxima, tl.abs(values))
    return compute_reciprocal(tl.max(maxima, len(maxima.shape) - 1, keep_dims=True))

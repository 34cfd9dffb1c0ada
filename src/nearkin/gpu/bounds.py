"""Upper bounds on the scan score of a row that lies within a query's search radius.

No bound depends on the order of a sum or on fused multiply-add. In a kernel, a constant takes the
dtype of the other operand, which is always float64 here.
"""

import math

import torch
import triton
import triton.language as tl

from nearkin.gpu import encoding
from nearkin.gpu.context import Tensor
from nearkin.gpu.encoding import MIN_FLOAT16, MIN_FLOAT32, TILE_ROWS, EncodedBatch
from nearkin.gpu.scan import get_scan_metric
from nearkin.kernels.distance import CHEBYSHEV, COSINE, HAMMING, INNER_PRODUCT, MINKOWSKI, Metric

# The relative rounding error of a code element that is not flushed to zero. Both include a margin
# for intermediate roundings, and for those in computing the thresholds.
_FLOAT16_ERROR, _FLOAT32_ERROR = tl.constexpr(2.0**-11 * (1 + 2.0**-8)), 2.0**-23
# The most that underflow can subtract from a distance.
_UNDERFLOW_MARGIN = 1e-300
# The norm of a query's code under the inner product, and the maximum norm of a row's code.
INNER_PRODUCT_SCALE = 2.0**14
_COSINE, _INNER_PRODUCT = tl.constexpr(COSINE), tl.constexpr(INNER_PRODUCT)
_MIN_FLOAT16, _SQUARED_SCALE = tl.constexpr(MIN_FLOAT16), tl.constexpr(INNER_PRODUCT_SCALE**2)


def bound_product_error(feature_count: int) -> float:
    """Bound the error of a tensor-core dot product, relative to the sum of its |terms|.

    Products of float16 values are exact in float32. A tensor core adds several of them to the
    accumulator at once: it truncates each addend at or below the last float32 bit of the largest,
    and then truncates the result. Each truncation loses less than 2^-23 of the sum of |terms|.
    One product at a time would need three truncations per product; the bound allows four.
    """
    return math.expm1(min(4 * (feature_count + 16) * 2.0**-23, 700))


def bound_inner_product_errors(squared_norms: Tensor, feature_count: int) -> Tensor:
    """Bound the error of the score -2 q.x, for row codes x with these `squared_norms`.

    Rounding moves a vector v by at most e |v| + f, where f is for flushed elements. With S = |q|
    and |x| <= S, that changes q.x by at most (2 e + e^2) S |x| + 3 f S. The tensor core adds its
    own error. The factor 1.01 covers e^2, the rounding of the norms, and that of the score.
    """
    flush_error = math.sqrt(feature_count) * MIN_FLOAT16
    relative_error = 2 * _FLOAT16_ERROR.value + bound_product_error(feature_count)
    errors = (squared_norms.sqrt() + flush_error) * min(relative_error, 1e20) + 3 * flush_error
    return errors * (2 * 1.01 * INNER_PRODUCT_SCALE)


@triton.jit
def inflate_distances(distances, ERROR: tl.constexpr, MARGIN: tl.constexpr):
    """Given a pair's true, GPU or CPU distance, return an upper bound on the other two."""
    return (distances + MARGIN) * (1 + ERROR)


@triton.jit
def _bound_code_distance(radii, query_norms, ERROR: tl.constexpr, FLUSH_ERROR: tl.constexpr):
    """Bound the distance between a query's code q and a row's code x.

    The unrounded vectors are at most `radii` apart. Rounding moves the row by at most
    ERROR |x| + FLUSH_ERROR, and the query likewise. With |x| <= |q| + |x - q|, this gives
    |x - q| <= radii + ERROR (2 |q| + |x - q|) + 2 FLUSH_ERROR.
    """
    return (radii + query_norms * (2 * ERROR) + 2 * FLUSH_ERROR) / (1 - ERROR)


@triton.jit
def _compute_euclidean_thresholds(
    squared_norms, radii, scale, KIND: tl.constexpr, DIMENSION: tl.constexpr, ERROR: tl.constexpr
):
    """For codes q and x, the score is |x|^2 - 2 q.x, which equals |x - q|^2 - |q|^2."""
    if KIND == _COSINE:
        # For unit vectors |u - v|^2 = 2 (1 - u.v), and a zero row is nearer than that. The
        # margin in `radii` adds more to the root than normalization can have moved the vectors.
        radii = tl.sqrt(2 * radii)
    query_norms = tl.sqrt(squared_norms.to(tl.float64))
    flush_error: tl.constexpr = DIMENSION**0.5 * _MIN_FLOAT16
    code_distances = _bound_code_distance(radii * scale, query_norms, _FLOAT16_ERROR, flush_error)
    row_norms = query_norms + code_distances
    norm_sums = query_norms + row_norms
    # The |terms| sum to at most |q| |x|. Both squared norms and the score are rounded too.
    rounding = query_norms * row_norms * (2 * ERROR) + norm_sums * norm_sums * (
        2.0**-20 * (1 + ERROR)
    )
    return code_distances * code_distances - query_norms * query_norms + rounding


@triton.jit
def compute_product_thresholds(
    squared_norms, radii, scale, KIND: tl.constexpr, DIMENSION: tl.constexpr, ERROR: tl.constexpr
):
    """Return the highest score of the tensor-core scan for a row within `radii`."""
    if KIND == _INNER_PRODUCT:  # The score is at most -2 S^2 u.x, and the distance is 1 - u.x.
        thresholds = (radii - 1) * (2 * _SQUARED_SCALE)
    else:
        thresholds = _compute_euclidean_thresholds(
            squared_norms, radii, scale, KIND, DIMENSION, ERROR
        )
    return tl.where(thresholds < math.inf, thresholds, math.inf).to(tl.float32)


@triton.jit(do_not_specialize=["query_count"])
def _store_product_thresholds(
    squared_norms,
    radii,
    scale,
    thresholds,
    query_count,
    KIND: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    ERROR: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
):
    indices = tl.program_id(0) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    indices = tl.minimum(indices, query_count - 1)
    inputs = tl.load(squared_norms + indices), tl.load(radii + indices), tl.load(scale)
    tl.store(thresholds + indices, compute_product_thresholds(*inputs, KIND, FEATURE_COUNT, ERROR))


class ErrorBounds:
    """The bounds for rows that were multiplied by `scale` before rounding."""

    def __init__(self, metric: Metric, feature_count: int, scale: Tensor) -> None:
        self._metric, self._feature_count, self.scale = metric, feature_count, scale
        # A sum over the features errs by at most feature_count * 2^-53, and a cosine has three.
        # The 1,000 covers logarithms, whose errors grow with their magnitude.
        self.relative_error = (feature_count + 1000) * 2.0**-48
        if metric.kind == MINKOWSKI:  # A p-th root turns an error e into e / p.
            self.relative_error = math.expm1(min(self.relative_error / min(metric.p, 1), 700))
        has_absolute_error = metric.kind in (COSINE, INNER_PRODUCT)
        self.margin = self.relative_error if has_absolute_error else _UNDERFLOW_MARGIN
        self.product_error = bound_product_error(feature_count)

    def inflate_distances(self, distances: Tensor) -> Tensor:
        """Apply the device function `inflate_distances` outside a kernel."""
        return inflate_distances.fn(distances, self.relative_error, self.margin)

    def compute_thresholds(self, queries: EncodedBatch, search_radii: Tensor) -> Tensor:
        """Return, per query, the highest score of a row whose CPU distance is in `search_radii`.

        A float32 score that is at most a float64 threshold is also at most its float32 rounding.
        """
        radii = self.inflate_distances(search_radii)
        if encoding.uses_tensor_cores(self._metric):
            thresholds = torch.empty_like(radii, dtype=torch.float32)
            _store_product_thresholds[(triton.cdiv(len(radii), TILE_ROWS),)](
                *(queries.squared_norms, radii, self.scale, thresholds, len(radii)),
                *(self._metric.kind, self._feature_count, self.product_error, TILE_ROWS),
                enable_fp_fusion=True,
            )
            return thresholds
        if self._metric.kind == HAMMING:  # Equal values have equal codes.
            return (radii * self._feature_count).float()
        thresholds = self._compute_difference_thresholds(queries, radii)
        return thresholds.nan_to_num(math.inf, math.inf).float()

    def _compute_difference_thresholds(self, queries: EncodedBatch, radii: Tensor) -> Tensor:
        """The score is the maximum |difference| of two codes, or the sum of its p-th powers."""
        (kind, p), feature_count = get_scan_metric(self._metric), self._feature_count
        query_maxima = queries.codes[: len(radii)].abs().amax(1).double()
        # For p < 1 the sum of powers obeys the triangle inequality, and its root does not.
        power, ones_norm = min(p, 1), feature_count ** (1 / max(p, 1))
        code_distances = _bound_code_distance.fn(
            radii**power * self.scale**power,
            ones_norm * query_maxima**power,
            _FLOAT32_ERROR**power,
            ones_norm * MIN_FLOAT32**power,
        )
        # The subtraction and each addition round to float32.
        thresholds = code_distances * math.exp(min((feature_count + 8) * 2.0**-23, 700))
        if kind == MINKOWSKI:
            # The GPU's float32 log2 errs by at most 150 * 2^-22, and its exp2 by a relative 2^-22.
            # So a normal term is at most that of a difference that is larger by a relative 2^-12.
            thresholds = (thresholds * (1 + 2.0**-12) ** power) ** max(p, 1) * (1 + 2.0**-20)
        return thresholds if kind == CHEBYSHEV else thresholds + feature_count * 2.0**-126

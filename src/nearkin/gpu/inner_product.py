"""Encodes rows and queries for the inner product, as a distance between 0 and 2.

Let M bound the norms of the rows. The kernels see the query u = q / (|q| M) and the distance
1 - u.x. It has the order of -q.x, cannot overflow, and has an absolute rounding error, as the
cosine distance has. So the selection needs no other case for this metric.
"""

import math

import torch

from nearkin.gpu.bounds import INNER_PRODUCT_SCALE, bound_inner_product_errors
from nearkin.gpu.context import Tensor
from nearkin.gpu.encoding import EncodedBatch, Quantizer
from nearkin.kernels.distance import Metric

# Outside this range of |q| or M, the CPU's distance may underflow or overflow. Then u is 0, all
# rows are tied, and the CPU orders them.
_MIN_NORM, _MAX_NORM = 1e-140, 1e140


class InnerProductQuantizer(Quantizer):
    """Encodes x / M and q / |q|, without centering. No element is large enough to be clamped."""

    def __init__(self, sample: Tensor, metric: Metric, max_magnitude: float) -> None:
        self._metric, feature_count = metric, sample.shape[1]
        self._max_norm = max_magnitude * math.sqrt(feature_count)
        self._is_in_range = _MIN_NORM < self._max_norm < _MAX_NORM
        scales = (0.0, 0.0)
        if self._is_in_range:
            scales = INNER_PRODUCT_SCALE / self._max_norm, INNER_PRODUCT_SCALE * self._max_norm
        self._center_and_scale, self._query_center_and_scale = (
            sample.new_tensor([0.0] * feature_count + [scale], dtype=torch.float64)
            for scale in scales
        )
        self.scale = self._center_and_scale[-1:]

    def encode_rows(self, rows: Tensor) -> EncodedBatch:
        """In place of its squared norm, a row's score gets its negated error bound."""
        batch = super().encode_rows(rows)
        errors = bound_inner_product_errors(batch.squared_norms, rows.shape[1])
        return batch._replace(squared_norms=(-errors).where(errors < math.inf, math.inf))

    def encode_queries(self, queries: Tensor) -> EncodedBatch:
        units = self._compute_units(queries)[:, None]
        scaled = (queries / units).where(units > 0, 0.0)
        return self._encode(scaled, self._query_center_and_scale)

    def to_device_distances(self, queries: Tensor, distances: Tensor, fallback: float) -> Tensor:
        units = self._compute_units(queries)
        return (1 + distances / units).where(units > 0, fallback)

    def from_device_distances(self, queries: Tensor, distances: Tensor) -> Tensor:
        return (distances - 1) * self._compute_units(queries)[:, None]

    def _compute_units(self, queries: Tensor) -> Tensor:
        """Return |q| M for each query, or 0 if a factor is out of range."""
        norms = queries.double().norm(dim=1)
        is_in_range = (norms > _MIN_NORM) & (norms < _MAX_NORM) & self._is_in_range
        return (norms * self._max_norm).where(is_in_range, 0.0)

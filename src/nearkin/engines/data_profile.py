"""Measures on a sample what the cost model needs to know about the rows near the queries."""

import math

import numpy as np

from nearkin.array_types import AnyArray, Floats, Singles
from nearkin.engines.cost_model import CostModel, DataProfile
from nearkin.engines.dense import sample_indices, to_points
from nearkin.engines.scan_layout import MIN_ROTATED_COLUMNS, measure_byte_errors
from nearkin.kernels.bounding_norm import L1_NORM, L2_NORM, MAX_NORM
from nearkin.kernels.scalar_quantizer import MAX_EXTENT_DEVIATIONS
from nearkin.kernels.simd import VECTOR_WIDTH
from nearkin.parallel import limit_blas_threads

QUERY_SAMPLE_SIZE = VECTOR_WIDTH
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_ELEMENTS = 64, 2048, 1 << 20
# The neighbors of each query whose distances give the intrinsic dimension.
_NEIGHBOR_COUNT = 12
_SPACING_QUANTILE = 0.75
_MAX_ROUNDING_ERROR = 0.018
# The dimension is higher among the nearest of all rows than among the nearest of a sample.
_DIMENSION_GROWTH = 0.055


def _compute_sorted_distances(offsets: Singles, query_offsets: Singles) -> Floats:
    """Return each query's Euclidean distances, without the lowest: it may be to the query."""
    with limit_blas_threads():
        squares = np.vecdot(offsets, offsets) - 2 * (query_offsets @ offsets.T)
        query_squares = np.vecdot(query_offsets, query_offsets)
    squares.sort(axis=1)
    return np.sqrt(np.abs(squares[:, 1:] + query_squares[:, None]), dtype=np.float64)


def measure_profile(
    model: CostModel, rows: AnyArray, queries: AnyArray, k: int, seconds: float
) -> DataProfile:
    """Measure for about `seconds`. Where no sample would help, return the assumed profile."""
    profile, norm, (row_count, column_count) = model.assume_profile(), model.norm, rows.shape
    size = min(
        max(seconds / (6e-8 + 2e-9 * column_count), _MIN_SAMPLE_SIZE),
        _MAX_SAMPLE_ELEMENTS / column_count,
    )
    size = int(min(size, _MAX_SAMPLE_SIZE, row_count))
    if size < _MIN_SAMPLE_SIZE or norm.kind > MAX_NORM:
        return profile
    points = to_points(norm, rows.take(sample_indices(row_count, size), 0))
    queries = to_points(norm, queries[np.arange(QUERY_SAMPLE_SIZE) % len(queries)])
    with np.errstate(all="ignore"):
        center = points[:: size // 32].mean(axis=0, dtype=np.float64)
        center = center.astype(np.result_type(points, np.float32))
        offsets, query_offsets = (
            (x - center).astype(np.float32, copy=False) for x in (points, queries)
        )
        distances = _compute_sorted_distances(offsets, query_offsets)
        ratios = (distances[:, 1 : size // 2] / distances[:, : size // 2 - 1]).max(axis=1)
        separation = float(np.sort(ratios)[QUERY_SAMPLE_SIZE // 2])
        distances = distances[:, :_NEIGHBOR_COUNT]
        # In dimension m, j ln(r[j + 1] / r[j]) is exponential with mean 1 / m. Unlike their mean
        # (the Hill estimator), a quantile ignores the gap at the edge of a cluster.
        spacings = np.arange(2, _NEIGHBOR_COUNT + 1) * np.log(distances[:, 1:] / distances[:, :-1])
        quantile = np.sort(spacings, axis=None)[int(_SPACING_QUANTILE * spacings.size)]
        dimension = -math.log(1 - _SPACING_QUANTILE) / quantile
        if not 0 < dimension < 1e6:
            return profile
        rank_ratio = max(row_count / size * _NEIGHBOR_COUNT / k, 1)
        dimension = float(dimension) * (1 + _DIMENSION_GROWTH * math.log(rank_ratio))
        profile = DataProfile(dimension, profile.relative_error, separation)
        radii = distances[:, -1] * rank_ratio ** (-1 / dimension)
        if norm.kind == L1_NORM:
            error = _measure_difference_error(offsets, query_offsets)
        elif norm.kind == L2_NORM:
            error = _measure_product_error(offsets, query_offsets, radii)
        else:
            return profile
    return profile._replace(relative_error=error) if error < math.inf else profile


def _measure_product_error(offsets: Singles, query_offsets: Singles, radii: Floats) -> float:
    """Return what the better of the near and far bounds of `kernels.score_bounds` loses."""
    is_rotated = offsets.shape[1] >= MIN_ROTATED_COLUMNS
    row_terms = measure_byte_errors(
        offsets[:: len(offsets) // VECTOR_WIDTH][:VECTOR_WIDTH], is_rotated
    )
    row_norm, row_error = (np.sort(values)[VECTOR_WIDTH // 2] for values in row_terms)
    norms, errors = measure_byte_errors(query_offsets, is_rotated)
    losses = np.minimum(errors + row_error, (errors * row_norm + norms * row_error) / radii)
    return float((losses / radii).mean())


def _measure_difference_error(offsets: Singles, query_offsets: Singles) -> float:
    """Return what rounding and clipping to bytes lose, as in `kernels.scalar_quantizer`."""
    rows = offsets[:: len(offsets) // _MIN_SAMPLE_SIZE]
    deviation = np.abs(rows[1:] - rows[:-1]).mean()
    extent = np.minimum(MAX_EXTENT_DEVIATIONS * deviation, np.ptp(rows, 0).max())
    excess = np.maximum(np.abs(rows) - 0.75 * extent, 0).mean()
    distance = np.abs(rows[: len(query_offsets)] - query_offsets).mean()
    # The row and the query each lose a quarter of a step, and the part that is clipped off. Where
    # the steps are coarse, most values are usually a column's lowest, which has an exact code.
    return float(min(extent / 255 / 2 / distance, _MAX_ROUNDING_ERROR) + 3 * excess / distance)

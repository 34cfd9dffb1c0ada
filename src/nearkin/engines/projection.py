"""Lower bounds from low-dimensional projections of wide rows whose columns are correlated.

A projection is the centered row times a matrix A whose operator norm is at most `gain`: leading
principal components (PCA) under the L2 norm, and sums over groups of columns under the L1 norm. So
|x - y| >= |xA - yA| / gain. The choice of A affects only speed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.engines.cost_model import PRODUCT_SECONDS, CostModel, DataProfile, Plan
from nearkin.engines.dense import to_points
from nearkin.kernels.bounding_norm import L1_NORM, BoundingNorm
from nearkin.kernels.distance import COSINE, EUCLIDEAN, MANHATTAN
from nearkin.kernels.simd import pad_to_vector
from nearkin.parallel import ParallelJob, limit_blas_threads

# For smaller tables, the fit takes longer than it saves.
_MIN_ROWS, _MIN_COLUMNS = 6000, 128
# With more columns, float32 rounding errors would make the bound too loose.
_MAX_COLUMNS = 1 << 14
_MAX_LENGTH = 192
_LEAF_SIZE = 1536
# Rows to fit A, rows to estimate its pruning rate, and the queries among the latter.
_FIT_ROWS, _TEST_ROWS, _TEST_QUERIES = 2048, 512, 16
# Rows that suffice to detect uncorrelated columns.
_PRECHECK_ROWS = 128
_CHUNK_ELEMENTS = 1 << 17
# Exceeds what a projection can lose to underflow.
_UNDERFLOW_MARGIN = 1e-30


def _estimate_filter_seconds(column_count: int) -> float:
    """Estimate the time to filter one candidate of the scan."""
    return (column_count + 800) * 6e-11


def _get_max_length(column_count: int) -> int:
    return min(_MAX_LENGTH, column_count // 64 * 16)


def estimate_fit_seconds(model: CostModel) -> float:
    """Estimate the time of `fit_projection`. It is infinite where no projection applies."""
    if (
        model.metric.kind not in (EUCLIDEAN, MANHATTAN, COSINE)
        or model.row_count < _MIN_ROWS
        or not _MIN_COLUMNS <= model.column_count <= _MAX_COLUMNS
    ):
        return math.inf
    products = 4 * _get_max_length(model.column_count) * PRODUCT_SECONDS
    return 2e-3 + _FIT_ROWS * model.column_count * (products + 4e-9)


@dataclass(frozen=True)
class Projection:
    """Projects points under `norm`."""

    norm: BoundingNorm
    center: AnyArray
    matrix: AnyArray
    gain: float
    # The rounding error of the projection of x is at most this times |x - center|.
    error: float
    # The estimated fraction of the rows whose projections are within a query's search radius.
    pass_rate: float = 0.0

    @classmethod
    def from_matrix(cls, norm: BoundingNorm, center: AnyArray, matrix: AnyArray) -> Projection:
        """Compute the gain and the error bound of `matrix`."""
        matrix = np.ascontiguousarray(matrix, np.float32)
        exact = matrix.astype(np.float64)
        # In any order, the error of a float32 sum of d products is at most about d 2^-24 times the
        # sum of their magnitudes. Rounding the centered row adds 2^-24 more, or twice that in two
        # steps.
        rounding = 1.01 * (len(matrix) + 2) * 2.0**-24
        if norm.kind == L1_NORM:
            gain = abs_norm = np.abs(exact).sum(axis=1).max()
        else:  # No eigenvalue exceeds the largest absolute row sum (Gershgorin).
            gain, abs_norm = np.abs(exact.T @ exact).sum(axis=1).max() ** 0.5, np.linalg.norm(exact)
        return cls(
            norm, center, matrix, max(float(gain), 1) * (1 + 1e-9), rounding * float(abs_norm)
        )

    @property
    def projected_norm(self) -> BoundingNorm:
        """The bounding norm of the projections, excluding each query's margin.

        A row within r of the query q is within |q - center| + r of the center. So the two
        projections are at most (gain + error) r + 2 error |q - center| apart.
        """
        return self.norm._replace(norm_ratio=self.norm.norm_ratio * (self.gain + self.error))

    def plan_scan(self, model: CostModel, k: int, profile: DataProfile) -> Plan:
        """Predict the cost of a scan of the projections, with that of the refinement codes."""
        # Boxes prune far better along the leading components than the dimension suggests.
        profile = profile._replace(intrinsic_dimension=min(profile.intrinsic_dimension, 12))
        plan = model.plan_scan(k, profile, max(_LEAF_SIZE, 4 * k), 8, self.matrix.shape[1])
        row_seconds = self.matrix.size * PRODUCT_SECONDS + len(self.matrix) * 1.5e-9
        filter_seconds = (
            model.row_count * self.pass_rate * _estimate_filter_seconds(len(self.matrix))
        )
        return plan._replace(
            build_seconds=plan.build_seconds + model.row_count * row_seconds,
            query_seconds=plan.query_seconds + 2 * row_seconds + filter_seconds,
        )

    def project_rows(self, rows: AnyArray, threads: int | None) -> AnyArray:
        """Return the projections of `rows`, which may not be finite."""
        projected = np.empty((len(rows), self.matrix.shape[1]), np.float32)
        size = max(32, _CHUNK_ELEMENTS // rows.shape[1])

        def project_slice(part: slice) -> None:
            for start in range(part.start, part.stop, size):
                chunk = slice(start, min(start + size, part.stop))
                projected[chunk] = self._project_block(rows[chunk])[0]

        with limit_blas_threads():
            job = ParallelJob(len(rows) * self.matrix.size * PRODUCT_SECONDS, threads)
            job.run_slices(project_slice, len(rows))
        return projected

    def project_queries(self, block: AnyArray) -> tuple[AnyArray, Floats]:
        """Return the projections and their error margins. An infinite margin prunes nothing."""
        with limit_blas_threads():
            projected, offsets = self._project_block(block)
        norms = _compute_norms(self.norm, offsets.astype(np.float64))
        margins = 2.01 * self.error * norms + _UNDERFLOW_MARGIN
        is_invalid = ~np.isfinite(projected).all(axis=1) | ~np.isfinite(margins)
        projected[is_invalid], margins[is_invalid] = 0, np.inf
        return projected, margins

    def _project_block(self, block: AnyArray) -> tuple[AnyArray, AnyArray]:
        with np.errstate(all="ignore"):
            # Subtract in a dtype that represents both operands as the exact distance does.
            offsets = (to_points(self.norm, block) - self.center).astype(np.float32, copy=False)
            return offsets @ self.matrix, offsets


def _compute_norms(norm: BoundingNorm, vectors: AnyArray) -> AnyArray:
    if norm.kind == L1_NORM:
        return np.abs(vectors).sum(axis=1)
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _orthonormalize(vectors: AnyArray) -> AnyArray:
    """Return an orthonormal basis of the column space, by descending singular value."""
    vectors = vectors.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
    order = np.flatnonzero(eigenvalues > 1e-11 * eigenvalues[-1])[::-1]
    return (vectors @ (eigenvectors[:, order] / np.sqrt(eigenvalues[order]))).astype(np.float32)


def _iterate_components(sample: AnyArray, max_length: int) -> Iterator[AnyArray]:
    """Yield increasing numbers of principal components, computed by subspace iteration."""
    axes = sample[:max_length].T
    for _ in range(2):
        axes = _orthonormalize(sample.T @ (sample @ axes))
    for length in range(16, max_length + 1, 16):
        # Each block of a code then gets its share of the leading components, and a finer step.
        count = min(length, axes.shape[1])
        yield axes[:, np.argsort(np.arange(count) % (length // 16), kind="stable")]


def _iterate_column_sums(sample: AnyArray, max_length: int) -> Iterator[AnyArray]:
    """Yield matrices that sum more and smaller groups of columns, clustered by correlation."""
    columns = np.ascontiguousarray(sample[:256].T)
    norms, indices = np.abs(columns).sum(axis=1), np.arange(len(columns))
    for length in sorted(
        {pad_to_vector(max_length // 3), pad_to_vector(2 * max_length // 3), max_length}
    ):
        # The initial centers are distributed over the columns in proportion to their norms.
        seeds = np.cumsum(norms).searchsorted((np.arange(length) + 0.5) * norms.sum() / length)
        centers = columns[seeds]
        for _ in range(4):
            similarity = columns @ centers.T / (np.linalg.norm(centers, axis=1) + 1e-20)
            groups, matrix = np.abs(similarity).argmax(axis=1), np.zeros_like(similarity)
            matrix[indices, groups] = np.copysign(1, similarity[indices, groups])
            centers = matrix.T @ columns
        yield matrix


def _compute_test_distances(norm: BoundingNorm, points: AnyArray) -> AnyArray:
    """Return the distances from the first `_TEST_QUERIES` points to all the others."""
    queries, others = points[:_TEST_QUERIES], points[_TEST_QUERIES:]
    if norm.kind == L1_NORM:
        return np.array([_compute_norms(norm, others - query) for query in queries])
    squares = _compute_norms(norm, points) ** 2
    sums = squares[:_TEST_QUERIES, None] + squares[_TEST_QUERIES:]
    return np.sqrt(np.abs(sums - 2 * queries @ others.T))


def _estimate_dimension(sample: AnyArray) -> float:
    """Estimate the effective dimension: tr(C)^2 / tr(C^2), for the covariance C."""
    centered = sample - sample.mean(axis=0, dtype=np.float64)
    products = centered @ centered.T
    off_diagonal = products[np.triu_indices(len(sample), 1)]
    return products.diagonal().mean() ** 2 / np.square(off_diagonal).mean()


def fit_projection(source: AnyArray, model: CostModel, query_count: int) -> Projection | None:
    """Return the fastest projection for `query_count` queries, or None if none clearly helps."""
    dimension, norm = source.shape[1], model.norm
    indices = np.random.default_rng(0).choice(len(source), _FIT_ROWS + _TEST_ROWS, replace=False)
    with limit_blas_threads(), np.errstate(all="ignore"):
        if _estimate_dimension(to_points(norm, source[indices[:_PRECHECK_ROWS]])) > 0.6 * dimension:
            return None
        sample = to_points(norm, source[indices])
        center = sample.mean(axis=0, dtype=np.float64).astype(np.result_type(sample, np.float32))
        sample = (sample - center).astype(np.float32, copy=False)
        if not 1e-12 < (scale := np.abs(sample).max()) < 1e12:
            return None
        train, test = np.split(sample / scale, [_FIT_ROWS])
        if not np.abs(train[:16]).max() > 1e-6:
            return None
        nearest = _compute_test_distances(norm, test).min(axis=1, keepdims=True)
        iterate_matrices = _iterate_column_sums if norm.kind == L1_NORM else _iterate_components
        best, min_seconds = None, 0.8 * model.estimate_score_seconds(dimension, 8)
        for matrix in iterate_matrices(train, _get_max_length(dimension)):
            # Neighbors are nearer in the full table than in this sample, so fewer rows pass.
            pass_rate = (_compute_test_distances(norm, test @ matrix) <= nearest).mean() ** 1.3
            # Bounding boxes prune the other rows.
            seconds = 0.7 * model.estimate_score_seconds(matrix.shape[1], 8)
            seconds += pass_rate * _estimate_filter_seconds(dimension)
            seconds += matrix.size * PRODUCT_SECONDS / query_count
            if seconds < min_seconds:
                best, min_seconds = (matrix, float(pass_rate)), seconds
        return best and replace(Projection.from_matrix(norm, center, best[0]), pass_rate=best[1])

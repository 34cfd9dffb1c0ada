"""Fits the two groups of coordinates that a block adds to the embedding.

Scores are the outputs of a linear model of the target. Components need no target, and keep the
neighbors similar to the query: principal components of a dense block, and a sketch of a sparse one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.preprocessing import linear_scores
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.feature_table import FeatureTable, Targets, sample_row_indices
from nearkin.preprocessing.score_coordinates import ScoreContext, Scorer, ScorerFit
from nearkin.preprocessing.text_scorers import TextScorer, TextSketch, TfidfWeighting
from nearkin.preprocessing.transforms import compute_std
from nearkin.tables.feature_block import FeatureBlock

_MAX_COMPONENT_COUNT = 128
# The rows of the randomized SVD, its extra dimensions and its power iterations.
_MAX_PCA_ROWS, _OVERSAMPLING, _POWER_ITERATIONS = 5000, 16, 2
# The limits on a vocabulary, and on its size times the score count. They bound the model file.
_MAX_VOCABULARY_SIZE, _MAX_COEFFICIENT_COUNT = 500_000, 4_000_000
_MAX_SKETCH_VOCABULARY_SIZE = 50_000
# The limit on the rows of a sparse fit, in entries of the matrix. Other rows are scored as queries.
_MAX_SPARSE_ENTRIES = 30_000_000
# The same for a dense fit, in the multiplications of its Gram matrix and in its elements.
_MAX_GRAM_PRODUCTS, _MAX_DENSE_ELEMENTS = 1e11, 40_000_000
# The training scores of a class with this many rows are halfway from out-of-fold to fitted.
SHRINKAGE_ROWS = 5.0
# Elements that are converted to float64 at a time.
_CHUNK_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class DenseScorer:
    """An affine map of the dense block of `source_column`. A missing cell is at `center`."""

    source_column: int
    center: AnyArray
    coefficients: AnyArray  # A float32 row per feature.
    intercepts: AnyArray
    is_supervised: bool

    def transform(self, features: FeatureTable) -> AnyArray:
        block = features.get_block(self.source_column)
        scores = np.tile(self.intercepts, (len(features), 1))
        rows, step = np.flatnonzero(block.is_present), _CHUNK_ELEMENTS // len(self.center) + 1
        # In float64, the order of summation, which depends on the batch, vanishes in the rounding.
        coefficients = self.coefficients.astype(np.float64)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            centered = np.subtract(block.features[block.codes[chunk]], self.center, dtype=float)
            scores[chunk] = (centered @ coefficients + self.intercepts).clip(-1e15, 1e15)
        return scores

    def scale_scores(self, gains: AnyArray) -> Self:
        coefficients, intercepts = self.coefficients * gains, self.intercepts * gains
        return replace(self, coefficients=coefficients, intercepts=intercepts)

    def scrub(self, removed: FeatureTable, remaining: FeatureTable) -> Self:
        return self  # `auto.block_updates` replaces it.


def _standardize_block(block: FeatureBlock, weights: Floats) -> tuple[Floats, AnyArray, Floats]:
    """Return the features with a mean squared norm of 1, their center and their scale factors."""
    matrix = block.get_present_features().astype(np.float64)
    center = np.average(matrix, axis=0, weights=weights).astype(np.float32)
    matrix -= center
    variances = np.einsum("ij,ij->j", matrix, matrix) / len(matrix)
    factors = np.ones(len(center))
    if block.needs_scaling:
        # A constant feature varies only by the rounding of `center`.
        is_varying = variances > (1e-6 * center.astype(np.float64)) ** 2
        factors = is_varying / np.sqrt(np.where(is_varying, variances, 1))
    factors /= np.sqrt(variances @ factors**2) or 1
    matrix *= factors
    return matrix, center, factors.clip(max=1e30)


def _create_dense_scorer(
    block: FeatureBlock, center: AnyArray, coefficients: Floats, intercepts: AnyArray | None
) -> DenseScorer:
    offsets = np.zeros(coefficients.shape[1]) if intercepts is None else intercepts
    return DenseScorer(
        block.source_column,
        center.astype(np.float32),
        coefficients.astype(np.float32),
        offsets.astype(np.float32),
        is_supervised=intercepts is not None,
    )


def _create_constant_scorer(block: FeatureBlock) -> DenseScorer:
    """For a fold in which every cell is missing."""
    zeros = np.zeros(block.features.shape[1])
    return _create_dense_scorer(block, zeros, zeros[:, None], None)


def _build_fit(
    scorer: Scorer, scores: AnyArray, source_column: int, context: ScoreContext
) -> ScorerFit:
    fractions = (np.arange(context.input_count) == source_column).astype(np.float64)
    return ScorerFit(scorer, scores, fractions)


def _compute_principal_axes(matrix: Floats, rng: np.random.Generator) -> Floats:
    """Return features x components, by a randomized SVD (Halko et al., 2011) if that is cheaper."""
    if min(matrix.shape) > (width := _MAX_COMPONENT_COUNT + _OVERSAMPLING):
        matrix = matrix.astype(np.float32)
        basis = matrix[rng.permutation(len(matrix))[:width]].T
        for _ in range(_POWER_ITERATIONS):
            basis = matrix.T @ np.linalg.qr(matrix @ basis).Q
        matrix = basis.T.astype(np.float64)
    _, singular_values, axes = np.linalg.svd(matrix, full_matrices=False)
    rank = max(1, np.count_nonzero(singular_values > 1e-6 * singular_values[0]))
    return axes[: min(rank, _MAX_COMPONENT_COUNT)].T


def fit_block_components(
    source_column: int, features: FeatureTable, targets: Targets, context: ScoreContext
) -> ScorerFit:
    """Fit the coordinates that do not depend on `targets`."""
    block = features.get_block(source_column)
    rows = np.flatnonzero(block.is_present)
    scorer: Scorer
    if block.is_sparse:
        weighting = TfidfWeighting.fit(block.get_present_features(), _MAX_SKETCH_VOCABULARY_SIZE)
        scorer = TextSketch(source_column, weighting)
    elif len(rows):
        rows = rows[sample_row_indices(len(rows), _MAX_PCA_ROWS, context.rng)]
        matrix, center, factors = _standardize_block(block.take_rows(rows), np.ones(len(rows)))
        axes = _compute_principal_axes(matrix, context.rng)
        scorer = _create_dense_scorer(block, center, factors[:, None] * axes, None)
    else:
        scorer = _create_constant_scorer(block)
    return _build_fit(scorer, scorer.transform(features), source_column, context)


def _compute_max_rows(block: FeatureBlock) -> int:
    row_count, feature_count = block.features.shape
    if block.is_sparse:
        return int(_MAX_SPARSE_ENTRIES * row_count / max(1, block.features.nnz)) + 2
    # The Gram matrix is that of the rows or of the features, whichever are fewer.
    limits = _MAX_GRAM_PRODUCTS / feature_count**2, np.sqrt(_MAX_GRAM_PRODUCTS / feature_count)
    return int(min(max(limits), _MAX_DENSE_ELEMENTS / feature_count))


def fit_block_scores(
    source_column: int,
    features: FeatureTable,
    targets: Targets,
    context: ScoreContext,
    shrinkage_rows: Floats | float = SHRINKAGE_ROWS,
) -> ScorerFit:
    """Fit a linear model of `targets`. For regression, its score is also offered as the trend.

    `shrinkage_rows` may have a value per class.
    """
    block, rng, trend = features.get_block(source_column), context.rng, None
    if len(rows := np.flatnonzero(block.is_present)) < 2:
        return fit_block_components(source_column, features, targets, context)
    if not targets.class_count:
        values = targets.values
        trend = Trend(None, values.mean(), compute_std(values), values.min(), values.max())
        targets = replace(targets, values=trend.standardize_targets(values))
    rows = rows[sample_row_indices(len(rows), _compute_max_rows(block), rng)]
    sample, targets = block.take_rows(rows), targets.take_rows(rows)
    expected = linear_scores.encode_targets(targets, rng)
    scorer: Scorer
    if block.is_sparse:
        matrix = sample.get_present_features()
        max_size = min(_MAX_VOCABULARY_SIZE, _MAX_COEFFICIENT_COUNT // expected.shape[1])
        weighting = TfidfWeighting.fit(matrix, max_size)
        matrix = weighting.transform(matrix)
        fit = linear_scores.fit_sparse_scores(matrix, expected, targets, rng, context.threads)
        # A model file stores float16.
        coefficients = fit.coefficients.astype(np.float16).astype(np.float32)
        missing_scores = fit.scores.mean(axis=0)
        scorer = TextScorer(source_column, weighting, coefficients, fit.intercepts, missing_scores)
    else:
        matrix, center, factors = _standardize_block(sample, targets.weights)
        fit = linear_scores.fit_dense_scores(matrix, expected, targets, rng)
        slopes = factors[:, None] * fit.coefficients
        scorer = _create_dense_scorer(block, center, slopes, fit.intercepts)
    scores = np.empty((len(features), expected.shape[1]), np.float32)
    other_rows = np.delete(np.arange(len(features)), rows)
    scores[rows], scores[other_rows] = fit.scores, scorer.transform(features.take_rows(other_rows))
    if targets.class_count:
        # The out-of-fold scores of a tiny class are too scattered to attract its queries, so they
        # shrink towards the fitted ones. Validation rows are still scored as queries.
        fractions = shrinkage_rows / (
            shrinkage_rows + np.bincount(targets.values, None, targets.class_count)
        )
        fitted_scores = scorer.transform(features.take_rows(rows))
        scores[rows] += fractions[targets.values, None] * (fitted_scores - scores[rows])
    result = _build_fit(scorer, scores, source_column, context)
    return result._replace(trend=trend and trend.fit_clip_range(scores))

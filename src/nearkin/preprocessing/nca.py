"""Learns a linear map from basis terms to embeddings by neighborhood components analysis (NCA).

Each step samples a batch, predicts some of its rows by a softmax vote of the others, and takes an
Adam step on that loss. The map is a weight per column times a projection matrix. The weights let
an uninformative column vanish as a whole. The matrix is initialized from the additive model, and
an L2 penalty keeps it near that value when there are few rows.
"""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.preprocessing.additive_model import AdditiveModel
from nearkin.preprocessing.basis_expansion import BasisExpansion
from nearkin.preprocessing.feature_table import Targets

# A neighbor's weight is exp(-_INVERSE_TEMPERATURE * distance). Embeddings start with this std.
_INVERSE_TEMPERATURE, _INITIAL_STD = 4.0, 2.0
# The fraction of the initial variance that all columns get equally. It preserves columns that act
# only in interactions, which the additive model misses. Finding those needs enough rows per column.
_UNIFORM_FRACTION, _ROWS_PER_COLUMN = 0.4, 20
# With a trend, the weight of the loss on the raw targets. Without that loss the map would ignore
# whatever the trend explains, and be useless if validation then rejects the trend.
_RAW_TARGET_WEIGHT = 0.1
# For the logarithms of the column weights, and for the slopes of the trend.
_WEIGHT_LEARNING_RATE, _TREND_LEARNING_RATE = 0.09, 0.003
# Penalties, in units of one row's loss: on the variance of the embeddings, on the column weights
# (L1, for sparsity), on the change of the projection per column, and on the change of the slopes.
_VARIANCE_PENALTY, _WEIGHT_PENALTY, _PROJECTION_PENALTY, _TREND_PENALTY = 20.0, 2.0, 4.0, 30.0
# The final batch size of an extended schedule. The schedule of a wide table is long already.
_MAX_BATCH_FRACTION, _MAX_BATCH_SIZE, _MAX_EXTENDED_QUERY_COUNT = 0.8, 6144, 192
_STEPS_PER_SAMPLE = 10
# The batch grows only while the median query's vote has less support: the sum of its weights over
# the largest. A vote that spreads over more rows has found no finer structure.
_MAX_SUPPORT = 25.0


class _Schedule(NamedTuple):
    step_count: int
    batch_size: int
    query_count: int  # The rows of a batch that are predicted.
    dimension_count: int
    learning_rate: float  # Of the projection. With many correlated terms, a high rate overshoots.
    # The factor by which the batch grows, geometrically, until the last step.
    batch_growth: float = 1.0

    def get_batch_size(self, step: int) -> int:
        return int(self.batch_size * self.batch_growth ** (step / self.step_count))


def _choose_schedule(row_count: int, total_variance: float) -> _Schedule:
    """Scale the work with `row_count`, up to a limit. A column's variance is at most about 1."""
    rate = min(0.02, 1.5 / max(total_variance, 1))
    if row_count <= 12_000:
        step_count = min(100, 40 + row_count // 4)
        return _Schedule(step_count, min(row_count, 1024), min(row_count, 144), 48, rate)
    if total_variance <= 128:
        return _Schedule(min(300, row_count // 200 + 60), 2048, 192, 32, min(rate, 0.01))
    return _Schedule(min(600, row_count // 90), 3072, 448, 64, rate)


def _extend_schedule(schedule: _Schedule, row_count: int) -> _Schedule:
    """Let the batch grow toward the density of the whole table.

    Structure that is finer than the distance between a batch's rows has no gradient.
    """
    final_size = min(_MAX_BATCH_FRACTION * row_count, _MAX_BATCH_SIZE)
    if final_size <= schedule.batch_size or schedule.query_count > _MAX_EXTENDED_QUERY_COUNT:
        return schedule
    return schedule._replace(
        step_count=max(schedule.step_count, 100 + min(row_count // 160, 50)),
        query_count=112,
        learning_rate=1.5 * schedule.learning_rate,
        batch_growth=final_size / schedule.batch_size,
    )


class _BatchSampler:
    """Draws the batch of each step. Its first rows are the queries."""

    def __init__(self, matrix: AnyArray, schedule: _Schedule, rng: np.random.Generator) -> None:
        self._matrix, self._schedule, self._rng = matrix, schedule, rng
        self._step = self._growth_step = 0
        self._rows, self._sample = np.empty(0, np.int64), matrix[:0]

    def draw_batch(self, is_growing: bool) -> tuple[Ints, AnyArray]:
        """Return the row indices and the rows."""
        matrix, schedule, rng = self._matrix, self._schedule, self._rng
        window_index = self._step % _STEPS_PER_SAMPLE
        self._step, self._growth_step = self._step + 1, self._growth_step + is_growing
        size = schedule.get_batch_size(self._growth_step)
        if schedule.batch_growth == 1:
            rows = rng.choice(len(matrix), size, replace=False)
            return rows, matrix[rows]
        # Copying a large batch is slow, so several steps use windows of one shuffled sample.
        if not window_index:
            last_step = min(self._growth_step - 1 + _STEPS_PER_SAMPLE, schedule.step_count)
            sample_size = schedule.get_batch_size(last_step)
            sample_size += _STEPS_PER_SAMPLE * schedule.query_count
            order = rng.choice(len(matrix), min(sample_size, len(matrix)), replace=False)
            self._rows = np.resize(order, sample_size)
            self._sample = matrix[self._rows]
        start = window_index * schedule.query_count
        return self._rows[start : start + size], self._sample[start : start + size]


class _Adam:
    """Updates `value` in place by Adam, with a learning rate that decays linearly to zero."""

    def __init__(self, value: AnyArray, learning_rate: float) -> None:
        self.value, self._learning_rate = value.astype(np.float32), learning_rate
        self._first_moment = np.zeros_like(self.value)
        self._second_moment = np.zeros_like(self.value)

    def apply_gradient(self, gradient: AnyArray, step: int, step_count: int) -> None:
        self._first_moment += 0.1 * (gradient - self._first_moment)
        self._second_moment += 0.01 * (gradient * gradient - self._second_moment)
        rate = self._learning_rate * (1 - step / step_count) / (1 - 0.9**step)
        rms = np.sqrt(self._second_moment / (1 - 0.99**step))
        self.value -= rate * self._first_moment / (rms + 1e-6)


def _initialize_projection(
    expansion: BasisExpansion, additive: AdditiveModel, dimension_count: int
) -> tuple[Floats, Floats]:
    """Return column weights and a projection: a PCA of the weighted columns and additive fit."""
    from scipy.linalg import eigh, qr

    covariance, column_indices = expansion.covariance, expansion.column_indices
    column_count, is_linear = expansion.column_count, expansion.is_linear_term
    slopes = additive.slopes
    importances = np.sqrt(expansion.compute_variances(slopes))
    support = min(1, expansion.effective_sample_size / (_ROWS_PER_COLUMN * column_count))
    # If the additive model explains almost nothing, it has fitted noise and the uniform term wins.
    uniform_importance = _UNIFORM_FRACTION / column_count * support
    importances = importances / max(importances.sum(), 0.5) + uniform_importance
    variances = expansion.sum_by_column(covariance.diagonal() * is_linear).clip(0.3)
    linear_axes = np.diag(np.sqrt(importances / variances)[column_indices])[:, is_linear]
    fitted_axes = slopes / np.sqrt(max((slopes * (covariance @ slopes)).sum(), 0.02))
    if fitted_axes.shape[1] > len(fitted_axes):  # The same distances in fewer dimensions.
        fitted_axes = qr(fitted_axes.T, mode="economic")[1].T
    axes = np.hstack([linear_axes, fitted_axes])
    leading = (max(0, axes.shape[1] - dimension_count), axes.shape[1] - 1)
    eigenvalues, eigenvectors = eigh(axes.T @ covariance @ axes, subset_by_index=leading)
    projection = axes @ eigenvectors * _INITIAL_STD / np.sqrt(max(eigenvalues.sum(), 1e-6))
    weights = np.sqrt(importances * importances.sum() / (importances @ importances)).clip(max=1.5)
    return weights, projection / weights[column_indices, None]


def _compute_nca_gradient(
    embeddings: AnyArray, targets: Targets, values: AnyArray, query_count: int
) -> tuple[AnyArray, AnyArray | None, float]:
    """Return the gradients of the loss by `embeddings` and, for regression, by `values[:, 0]`.

    The first `query_count` rows are predicted. The loss is -log(vote fraction of the true class),
    or log(RMSE) of each column of `values`, with the second weighted by `_RAW_TARGET_WEIGHT`. The
    third result is the median support of the votes.
    """
    queries, ones = np.arange(query_count), np.ones(len(embeddings), np.float32)
    weights = (targets.weights / targets.weights.mean()).astype(np.float32)
    squares = np.einsum("ij,ij->i", embeddings, embeddings)
    # The extra columns fold the squared norms, and later the row sums, into matrix products.
    augmented = np.column_stack([embeddings, ones, squares])
    left = np.column_stack([-2 * embeddings[queries], squares[queries] + 0.01, ones[queries]])
    distances = left @ augmented.T
    np.sqrt(np.maximum(distances, 0.01, out=distances), out=distances)
    groups = targets.groups
    distances[(queries, queries) if groups is None else groups[queries, None] == groups] = 1e4
    kernel = distances.min(axis=1, keepdims=True) - distances
    kernel *= _INVERSE_TEMPERATURE
    np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)  # The floor avoids denormals.
    if np.ptp(weights):
        kernel *= weights
    totals, value_gradient = kernel @ ones + 1e-20, None
    # The derivative by kernel[i, j] is query_factors[i] * deviations[i, j] / totals[i].
    if targets.class_count:
        deviations = (values[queries] == values.T).astype(np.float32)
        predictions = np.einsum("ij,ij->i", kernel, deviations) / totals
        query_factors = -weights[queries] / (predictions + 0.01) / query_count
        deviations -= predictions[:, None]
    else:
        predictions = kernel @ values / totals[:, None]
        residuals, query_factors = predictions - values[queries], ones[queries]
        squared_errors = weights[queries] @ residuals**2 + 1e-6 * query_count
        slopes = weights[queries, None] * residuals / squared_errors
        slopes[:, 1:] *= _RAW_TARGET_WEIGHT
        value_gradient = (slopes[:, 0] / totals) @ kernel
        value_gradient[queries] -= slopes[:, 0]
        slopes = np.column_stack([slopes, -np.einsum("ij,ij->i", slopes, predictions)])
        deviations = slopes @ np.column_stack([values, ones]).T
    kernel *= deviations
    kernel /= distances
    factors = (-_INVERSE_TEMPERATURE * query_factors / totals)[:, None]
    augmented = augmented[:, :-1]
    neighbor_sums = kernel.T @ (factors * augmented[queries])
    query_sums = factors * (kernel @ augmented)
    gradient = neighbor_sums[:, -1:] * embeddings - neighbor_sums[:, :-1]
    gradient[queries] += query_sums[:, -1:] * embeddings[queries] - query_sums[:, :-1]
    return gradient, value_gradient, float(np.median(totals))


def fit_nca(
    expansion: BasisExpansion,
    targets: Targets,
    additive: AdditiveModel,
    use_trend: bool,
    rng: np.random.Generator,
    is_thorough: bool = False,
) -> tuple[AnyArray, AnyArray]:
    """Return the map, terms x dimensions, and the slopes of the trend.

    Numeric `targets` must be standardized. With `use_trend`, the neighbors predict detrended
    targets, and the slopes are optimized together with the map.
    """
    variances, column_indices = expansion.covariance.diagonal(), expansion.column_indices
    schedule = _choose_schedule(len(targets), float(variances @ expansion.is_linear_term))
    if is_thorough:
        schedule = _extend_schedule(schedule, len(targets))
    weights, projection = _initialize_projection(expansion, additive, schedule.dimension_count)
    projection, slopes = projection.astype(np.float32), additive.slopes[:, 0].astype(np.float32)
    column_variances = expansion.sum_by_column(variances * (projection**2).sum(axis=1))
    priors = additive.prior_variances
    prior_scales = np.sqrt(priors / priors.mean(), dtype=np.float32)[column_indices]
    optimizers = [
        _Adam(np.log(weights), _WEIGHT_LEARNING_RATE),
        _Adam(np.zeros_like(projection), schedule.learning_rate),
        _Adam(np.zeros_like(slopes), _TREND_LEARNING_RATE),
    ]
    log_weights, projection_delta, slope_delta = (optimizer.value for optimizer in optimizers)
    row_weight = 1 / expansion.effective_sample_size
    weight_decay = row_weight * _PROJECTION_PENALTY * min(max(len(weights), 10), 100)
    sampler, support = _BatchSampler(expansion.matrix, schedule, rng), 0.0
    for step in range(1, schedule.step_count):
        rows, batch = sampler.draw_batch(is_growing=support < _MAX_SUPPORT)
        batch_targets = targets.take_rows(rows)
        term_weights = np.exp(log_weights)[column_indices, None]
        matrix = term_weights * (projection + projection_delta)
        values = batch_targets.values.astype(np.float32)[:, None]
        if use_trend:
            trends = batch @ (slopes + prior_scales * slope_delta)
            values = np.column_stack([values[:, 0] - trends, values])
        embedding_gradient, value_gradient, support = _compute_nca_gradient(
            batch @ matrix, batch_targets, values, schedule.query_count
        )
        matrix_gradient = batch.T @ embedding_gradient
        weight_gradient = expansion.sum_by_column(np.einsum("ij,ij->i", matrix_gradient, matrix))
        variance_penalty = _VARIANCE_PENALTY * np.exp(2 * log_weights) * column_variances
        weight_gradient += row_weight * (variance_penalty + _WEIGHT_PENALTY * np.exp(log_weights))
        projection_gradient = matrix_gradient * term_weights + weight_decay * projection_delta
        gradients = [weight_gradient, projection_gradient]
        if use_trend:
            trend_penalty = row_weight * _TREND_PENALTY * slope_delta
            gradients.append(trend_penalty - prior_scales * (value_gradient @ batch))
        for optimizer, gradient in zip(optimizers, gradients, strict=False):
            optimizer.apply_gradient(gradient, step, schedule.step_count)
    matrix = np.exp(log_weights)[column_indices, None] * (projection + projection_delta)
    return matrix, slopes + prior_scales * slope_delta

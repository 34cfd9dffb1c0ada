"""Fits one ensemble, and stops early by the loss on held-out rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats
from nearkin.boosting.ensemble import TreeEnsemble
from nearkin.boosting.tree_growth import (
    HISTOGRAM_SIZE,
    LOGISTIC_LOSS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
    Problem,
    Rounds,
    Workspace,
    run_rounds,
)

# The held-out loss is computed after each batch of rounds. Training ends after several batches
# without a new minimum. The limit on rounds bounds the time of a prediction.
_BATCH_ROUNDS, _MAX_STALE_BATCHES, _MAX_ROUNDS = 10, 4, 700
_MAX_SKETCHED_ROUNDS = 500  # A round of many classes takes several times as long.
_LEARNING_RATE, _L2_PENALTY = 0.08, 1.0
# A small table gets shallow trees, which overfit less.
_MAX_DEPTH, _MIN_DEPTH, _ROWS_PER_LEAF = 6, 4, 40
# The fraction of the features that one tree may use, and the limits on their number.
_FEATURE_FRACTION, _MIN_CANDIDATES, _MAX_CANDIDATES = 0.5, 4, 32
# The expected number of rows in the split search is this fraction, within these limits.
_SAMPLE_FRACTION, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 0.5, 1000, 12_000
# The projected gradients that fit in two planes.
_SKETCH_SIZE = 3
# Residuals are clipped to this multiple of their root mean square.
_HUBER_THRESHOLD = 4.0
# Keeps the exponential of an outlier's offset finite in float32.
_MAX_OFFSET = 30.0


class EnsembleFit(NamedTuple):
    ensemble: TreeEnsemble
    feature_gains: Floats  # The decrease in mean deviance due to each feature.


def fit_ensemble(
    bins: Bytes,
    targets: AnyArray,
    weights: Floats,
    offsets: Floats,
    train_count: int,
    loss: int,
    rng: np.random.Generator,
    is_cancelled: Callable[[], object],
    is_provisional: bool = False,
) -> EnsembleFit:
    """Fit on the first `train_count` rows. `bins` and `targets` have a column per row.

    Targets are standardized for `SQUARED_LOSS`, of mean 1 for `POISSON_LOSS`, and else indicators.
    `offsets` are the rows' initial scores, which the ensemble's outputs are to be added to.
    `is_provisional` halves the time, by steps that are twice as long.
    """
    train, held_out = slice(train_count), slice(train_count, None)
    bin_counts = bins.max(axis=1).astype(np.int64) + 1
    sample_count = np.clip(_SAMPLE_FRACTION * train_count, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    step_factor = 2 if is_provisional else 1
    max_rounds = _MAX_ROUNDS if len(targets) <= _SKETCH_SIZE else _MAX_SKETCHED_ROUNDS
    max_batch_count = max_rounds // _BATCH_ROUNDS // step_factor
    problem = Problem(
        bins=np.ascontiguousarray(bins),
        bin_counts=bin_counts,
        bin_shifts=np.ceil(np.log2(bin_counts / (HISTOGRAM_SIZE - 1))).clip(0).astype(np.int64),
        targets=np.ascontiguousarray(targets, np.float32),
        weights=weights[train].astype(np.float32),
        uniforms=rng.random(2 * train_count, np.float32),
        loss=loss,
        learning_rate=_LEARNING_RATE * step_factor,
        l2_penalty=_L2_PENALTY,
        sample_fraction=min(float(sample_count) / train_count, 0.8),
    )
    depth = int(np.clip(math.log2(train_count / _ROWS_PER_LEAF), _MIN_DEPTH, _MAX_DEPTH))
    candidate_count = np.clip(_FEATURE_FRACTION * len(bins), _MIN_CANDIDATES, _MAX_CANDIDATES)
    workspace = _allocate_workspace(problem, min(math.ceil(candidate_count), len(bins)), depth)
    offsets, predictions = offsets.clip(-_MAX_OFFSET, _MAX_OFFSET), workspace.predictions
    intercepts = _compute_intercepts(targets[:, train], weights[train], offsets[train], loss)
    predictions[:] = intercepts + offsets if loss == SQUARED_LOSS else np.exp(intercepts + offsets)
    batches: list[Rounds] = []
    best_loss, best_count, max_residual = np.inf, 1, 0.0
    while len(batches) < min(best_count + _MAX_STALE_BATCHES, max_batch_count):
        if loss < LOGISTIC_LOSS:
            squares = (problem.targets[0, train] - predictions[0, train]) ** 2
            squares /= predictions[0, train] if loss == POISSON_LOSS else 1
            max_residual = _HUBER_THRESHOLD * math.sqrt(squares.mean())
        batches.append(_draw_rounds(problem, workspace, rng))
        run_rounds(problem, workspace, batches[-1], max_residual)
        losses = _compute_losses(problem.targets[:, held_out], predictions[:, held_out], loss)
        if (held_out_loss := float(losses @ weights[held_out])) < best_loss:
            best_loss, best_count = held_out_loss, len(batches)
        if is_cancelled():
            break
    rounds = Rounds(*map(np.concatenate, zip(*batches[:best_count], strict=True)))
    values = rounds.leaf_values
    values[0] += intercepts
    if loss == SOFTMAX_LOSS:  # The softmax ignores a common offset, but a distance would not.
        values -= values.mean(axis=1, keepdims=True)
    gains = np.bincount(rounds.features.ravel(), rounds.split_gains.ravel(), len(bins))
    # A split's gain is that of a full Newton step.
    gains *= problem.learning_rate * (2 - problem.learning_rate) / (weights[train].sum() + 1)
    return EnsembleFit(TreeEnsemble(rounds.features, rounds.thresholds, values), gains)


def _compute_intercepts(targets: AnyArray, weights: Floats, offsets: Floats, loss: int) -> Floats:
    """Return the best constant for each output, as a column. Logits ignore `offsets`."""
    if loss == SQUARED_LOSS:
        return ((targets - offsets) @ weights / (weights.sum() + 1))[:, None]
    exposure = weights @ np.exp(offsets) if loss == POISSON_LOSS else weights.sum()
    means = ((targets @ weights + 0.5) / (exposure + 1))[:, None]
    return np.log(means / (1 - means) if loss == LOGISTIC_LOSS else means)


def _compute_losses(targets: AnyArray, predictions: AnyArray, loss: int) -> AnyArray:
    """Return each row's negative log likelihood. See `Workspace` for `predictions`."""
    if loss == SQUARED_LOSS:
        return (predictions[0] - targets[0]) ** 2
    totals = predictions.sum(axis=0)
    if loss != POISSON_LOSS:
        totals = np.log(totals + (loss == LOGISTIC_LOSS))
    return totals - (targets * np.log(predictions + 1e-30)).sum(axis=0)


def _allocate_workspace(problem: Problem, candidate_count: int, depth: int) -> Workspace:
    (output_count, row_count), train_count = problem.targets.shape, len(problem.weights)
    plane_count, histogram_length = 1 + (output_count > 1), HISTOGRAM_SIZE << (depth - 1)
    return Workspace(
        predictions=np.empty((output_count, row_count), np.float32),
        gradients=np.empty((output_count, train_count), np.float32),
        hessians=np.empty((output_count, train_count), np.float32),
        magnitudes=np.empty(train_count, np.float32),
        sample_rows=np.empty(train_count, np.int32),
        sample_leaves=np.empty(train_count, np.int32),
        updated_samples=np.empty(train_count, np.int32),
        statistics=np.zeros((2 * plane_count, train_count), np.float32),
        packed=np.empty((plane_count, train_count), np.int64),
        histograms=np.empty((candidate_count, plane_count, histogram_length), np.int64),
        gains=np.empty((3, HISTOGRAM_SIZE), np.float32),
        leaves=np.empty(row_count, np.uint8),
        leaf_sums=np.empty((2, 1 << depth)),
    )


def _draw_rounds(problem: Problem, workspace: Workspace, rng: np.random.Generator) -> Rounds:
    output_count, leaf_count = len(problem.targets), workspace.leaf_sums.shape[1]
    split_shape = _BATCH_ROUNDS, leaf_count.bit_length() - 1
    order = rng.random((_BATCH_ROUNDS, len(problem.bins))).argsort(axis=1)
    candidates = order[:, : len(workspace.histograms)].copy()
    if output_count > _SKETCH_SIZE:
        sketches = rng.standard_normal((_BATCH_ROUNDS, _SKETCH_SIZE, output_count), np.float32)
    else:
        sketches = np.tile(np.eye(output_count, dtype=np.float32), (_BATCH_ROUNDS, 1, 1))
    return Rounds(
        candidates=candidates,
        bin_offsets=rng.integers(HISTOGRAM_SIZE, size=candidates.shape),
        uniform_offsets=rng.integers(len(problem.weights), size=_BATCH_ROUNDS),
        sketches=sketches,
        features=np.empty(split_shape, np.int32),
        thresholds=np.empty(split_shape, np.uint8),
        leaf_values=np.empty((_BATCH_ROUNDS, output_count, leaf_count), np.float32),
        split_gains=np.empty(split_shape),
    )

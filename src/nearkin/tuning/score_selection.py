"""Adds scores to an encoder, and chooses their weights by coordinate descent on the loss.

Within a validation fold, scorers are fitted on that fold's training rows only, with an inner split
for their out-of-fold scores. So no coordinate of any row depends on a validation row's target.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.preprocessing.encoder import EncodedRows, Encoder, apply_steps
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.score_coordinates import (
    ScoreBlock,
    ScoreContext,
    ScorerFit,
    ScoreSource,
    append_scores,
)

# The rows that estimate the standard deviation of embeddings or scores.
_NORM_SAMPLE_SIZE = 5000
# A choice must lower the loss by this fraction, because scores make predictions slower.
_MIN_SCORE_GAIN = 0.002
# A preferred source's prior, in units of the noise of validation: this fraction of the loss over
# the root of the validation row count. Each step from the initial weight loses one unit.
_PRIOR_UNIT, _PRIOR_UNIT_COUNT = 0.2, 4
# With fewer validation rows the table is small, where trees help less often, and the prior fades.
_FULL_PRIOR_ROWS = 1200
# A truncated embedding keeps this fraction of the variance. It is searched faster, so it may raise
# the loss by the other fraction.
_TRUNCATED_VARIANCE, _TRUNCATION_TOLERANCE = 0.95, 0.003


class ScoreChoice(NamedTuple):
    """The weight of each source, and the index of the source that replaces the additive trend."""

    weights: tuple[float, ...]
    trend_source: int | None = None
    is_truncated: bool = False  # Whether the learned embedding loses its minor components.

    def is_used(self, source_index: int) -> bool:
        return bool(self.weights[source_index]) or self.trend_source == source_index


def compute_min_gain(
    choice: ScoreChoice, sources: Sequence[ScoreSource], validation_count: int
) -> float:
    """Return the fraction by which `choice` must lower the loss. A prior can make it negative."""
    min_gain = _MIN_SCORE_GAIN - _TRUNCATION_TOLERANCE * choice.is_truncated
    unit = (
        _PRIOR_UNIT / math.sqrt(validation_count) * min(validation_count / _FULL_PRIOR_ROWS, 1) ** 2
    )
    for index, (source, weight) in enumerate(zip(sources, choice.weights, strict=True)):
        min_gain += source.min_gain * choice.is_used(index)
        if source.is_preferred and choice.is_used(index):
            steps = abs(source.weights.index(weight) - source.weights.index(source.initial_weight))
            min_gain -= unit * (_PRIOR_UNIT_COUNT - steps)
    return min_gain


def _sample_rows(matrix: AnyArray) -> AnyArray:
    return matrix[:: len(matrix) // _NORM_SAMPLE_SIZE + 1].astype(np.float64)


def compute_norm(matrix: AnyArray) -> float:
    """Return the root of the total variance of the columns."""
    sample = _sample_rows(matrix)
    scale = np.abs(sample).max(initial=0) or 1.0  # Prevents overflow in the squares.
    return float(scale * np.sqrt((sample / scale).var(axis=0).sum()))


def fit_source(
    source: ScoreSource,
    features: FeatureTable,
    targets: Targets,
    fit_indices: Ints | None,
    context: ScoreContext,
) -> ScorerFit:
    """Fit on `fit_indices` or on all rows. The result has scores for all rows."""
    if fit_indices is None:
        fit = source.fit(features, targets, context)
        return fit._replace(scores=fit.scores.astype(np.float32))
    fit = source.fit(features.take_rows(fit_indices), targets.take_rows(fit_indices), context)
    scores = np.empty((len(features), fit.scores.shape[1]), np.float32)
    other_indices = np.delete(np.arange(len(features)), fit_indices)
    scores[fit_indices] = fit.scores
    scores[other_indices] = fit.scorer.transform(features.take_rows(other_indices))
    return fit._replace(scores=scores)


class ScoredEncoding(NamedTuple):
    """An encoder without scores, all rows under it, and scorers fitted on the same rows."""

    encoder: Encoder
    encoded: EncodedRows
    fits: Sequence[ScorerFit | None]  # None for a source that is not used.
    features: FeatureTable
    threads: int | None

    @classmethod
    def fit_sources(
        cls,
        base: tuple[Encoder, EncodedRows],
        sources: Sequence[ScoreSource | None],
        features: FeatureTable,
        targets: Targets,
        fit_indices: Ints | None,
        context: ScoreContext,
    ) -> ScoredEncoding:
        inputs = apply_steps(base[0].shared_steps, features)
        fits = [s and fit_source(s, inputs, targets, fit_indices, context) for s in sources]
        return cls(*base, fits, features, context.threads)

    def apply_choice(self, choice: ScoreChoice) -> tuple[Encoder, EncodedRows]:
        """Return the encoder and the rows with the scores that `choice` uses."""
        encoder, encoded, blocks = self.encoder, self.encoded, []
        base_norm = compute_norm(encoded.embeddings) or 1.0
        if choice.is_truncated:
            sample = _sample_rows(encoded.embeddings)
            encoder = encoder.truncate_embedding(sample, _TRUNCATED_VARIANCE)
            encoded = encoder.transform(self.features, self.threads)
        fractions = encoder.distance_fractions.copy()
        for index, (fit, weight) in enumerate(zip(self.fits, choice.weights, strict=True)):
            if fit is None or not choice.is_used(index):
                continue
            scale = weight * base_norm / (compute_norm(fit.scores) or 1.0)
            if is_trend := choice.trend_source == index:
                encoder = replace(encoder, trend=fit.trend, trend_fractions=fit.column_fractions)
            blocks.append(ScoreBlock(fit.scorer, fit.scores.shape[1], scale, is_trend))
            fractions += weight**2 * fit.column_fractions
        fractions /= fractions.sum() or 1
        encoder = replace(encoder, score_blocks=tuple(blocks), distance_fractions=fractions)
        scores = self.get_scores(choice)
        return encoder, EncodedRows(*append_scores(encoder.score_blocks, scores, *encoded))

    def get_scores(self, choice: ScoreChoice) -> AnyArray:
        """Return the rows' scores, in the layout of `Encoder.compute_scores`."""
        scores = [fit.scores for i, fit in enumerate(self.fits) if fit and choice.is_used(i)]
        return np.hstack([np.empty((len(self.encoded.trends), 0), np.float32), *scores])


def search_score_choices(
    sources: Sequence[ScoreSource],
    trend_sources: Sequence[int],
    compute_loss: Callable[[ScoreChoice], float],
) -> ScoreChoice:
    """Call `compute_loss` once for each choice on a descent path from the initial weights.

    Return the best.
    """
    losses: dict[ScoreChoice, float] = {}

    def get_loss(choice: ScoreChoice) -> float:
        if choice not in losses:
            losses[choice] = compute_loss(choice)
        return losses[choice]

    def set_weight(choice: ScoreChoice, index: int, weight: float) -> ScoreChoice:
        weights = (*choice.weights[:index], weight, *choice.weights[index + 1 :])
        return choice._replace(weights=weights)

    initial_weights = tuple(source.initial_weight for source in sources)
    # The second start is the model that there would be without the sources that must earn a gain.
    starts = initial_weights, tuple(s.initial_weight * (not s.min_gain) for s in sources)
    best = min((ScoreChoice(w, i) for w in starts for i in (*trend_sources, None)), key=get_loss)
    for index, source in enumerate(sources):
        position = source.weights.index(best.weights[index])
        for ladder in (source.weights[position + 1 :], source.weights[:position][::-1]):
            start = best
            for weight in ladder:
                if get_loss(candidate := set_weight(best, index, weight)) >= get_loss(best):
                    break
                best = candidate
            if best != start:
                break
        if source.min_gain:
            best = min(best, set_weight(best, index, 0.0), key=get_loss)
    return best

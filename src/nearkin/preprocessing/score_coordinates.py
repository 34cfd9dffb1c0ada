"""Supervised scores as extra coordinates of the embedding, and as the regression trend.

A scorer is any model of the target. Its prediction for a row that it was fitted on would reveal
that row's target, so training rows get out-of-fold scores, which the model stores. Queries get the
scorer's output. `tuning.score_selection` chooses the weight of each scorer.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.feature_table import FeatureTable, Targets


class Scorer(Protocol):
    """Maps the output of `Encoder.shared_steps` to scores."""

    def transform(self, features: FeatureTable) -> AnyArray:
        """Return rows x scores. A row's scores must not depend on the other rows."""

    def scrub(self, removed: FeatureTable, remaining: FeatureTable) -> Scorer:
        """Return a scorer that stores no value that only `removed` has."""


class ScorerFit(NamedTuple):
    scorer: Scorer
    # Rows x scores, for the rows that were fitted. No row's scores depend on its own target,
    # except in a tiny class: see `block_scorers.fit_block_scores`.
    scores: AnyArray
    # Each input column's fraction of the variance of the scores.
    column_fractions: Floats
    # If given, the first score is a standardized prediction, and a candidate for the trend.
    trend: Trend | None = None


class ScoreContext(NamedTuple):
    """The arguments of a fit, other than the rows."""

    input_count: int
    rng: np.random.Generator
    threads: int | None
    # The fit only validates, and another will replace it. So it may trade some accuracy for time.
    is_provisional: bool = False


type FitFunction = Callable[[FeatureTable, Targets, ScoreContext], ScorerFit]


class ScoreSource(NamedTuple):
    """A kind of scorer, and its candidate weights.

    A weight is the ratio of the scores' standard deviation to that of the rest of the embedding.
    """

    fit: FitFunction
    weights: tuple[float, ...]  # Ascending, from 0.
    initial_weight: float
    # The source is used only if it lowers the validation loss by this fraction.
    min_gain: float = 0.0
    # The initial weight is good on most tables, so validation needs evidence to depart from it.
    is_preferred: bool = False


class ScoreBlock(NamedTuple):
    """A scorer within an encoder."""

    scorer: Scorer
    score_count: int
    # The factor from scores to coordinates. With 0, the block adds no coordinates.
    scale: float
    is_trend: bool


def compute_scores(blocks: tuple[ScoreBlock, ...], features: FeatureTable) -> AnyArray:
    """Return the scores of all `blocks` side by side, as float32."""
    scores = [block.scorer.transform(features) for block in blocks]
    return np.concatenate([np.empty((len(features), 0)), *scores], axis=1, dtype=np.float32)


def append_scores(
    blocks: tuple[ScoreBlock, ...], scores: AnyArray, embeddings: AnyArray, trends: Floats
) -> tuple[AnyArray, Floats]:
    """Return `embeddings` and `trends` with `scores`, in the layout of `compute_scores`."""
    coordinates, start = [embeddings], 0
    for block in blocks:
        if block.scale:
            block_scores = scores[:, start : start + block.score_count]
            coordinates.append(block_scores * np.float32(block.scale))
        if block.is_trend:
            trends = scores[:, start].astype(np.float64)
        start += block.score_count
    return np.concatenate(coordinates, axis=1) if coordinates[1:] else embeddings, trends

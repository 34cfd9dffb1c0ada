"""Calibrates vote fractions to probabilities by additive smoothing and temperature scaling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.neighbors.voting import mark_top_votes

# Candidates for the total pseudo-count over all classes, as a fraction of the vote.
_SMOOTHING_GRID = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_INVERSE_TEMPERATURE_RANGE = (0.1, 8.0)
_NEWTON_STEPS = 6
# Added to the vote fraction of a tie's winner, so that it also has the highest probability.
_TIE_MARGIN = 2e-9


@dataclass(frozen=True)
class Calibration:
    """p ∝ (fraction + smoothing) ** inverse_temperature, mixed with the uniform distribution.

    All classes share one increasing function, so their ranking is unchanged.
    """

    smoothing: float
    inverse_temperature: float
    uniform_weight: float

    @classmethod
    def fit(cls, vote_fractions: Floats, y_true: Ints, weights: Floats) -> Self:
        """Minimize the log loss of validation rows, whose `weights` sum to 1."""
        row_count, class_count = vote_fractions.shape
        # Label smoothing: a finite sample without errors does not prove a probability of 1.
        uniform_weight = 0.5 / (row_count + 1)
        candidates = []
        for pseudo_count in _SMOOTHING_GRID:
            logits = np.log(vote_fractions.clip(0) + pseudo_count / class_count)
            true_logits = (1 - uniform_weight) * logits[np.arange(row_count), y_true]
            true_logits += uniform_weight * logits.mean(axis=1)
            exponent = 1.0
            for _ in range(_NEWTON_STEPS):  # The loss is convex in the exponent.
                softmax = _compute_softmax(exponent * logits)[0]
                means, squares = (np.einsum("ij,ij->i", softmax, x) for x in (logits, logits**2))
                step = weights @ (means - true_logits) / (weights @ (squares - means**2) + 1e-9)
                damped = np.clip(exponent - step, exponent / 2, exponent * 2)
                exponent = float(np.clip(damped, *_INVERSE_TEMPERATURE_RANGE))
            loss = weights @ (_compute_softmax(exponent * logits)[1] - exponent * true_logits)
            candidates.append((loss, pseudo_count / class_count, exponent))
        _, smoothing, exponent = min(candidates)
        return cls(smoothing, exponent, uniform_weight)

    def transform(self, vote_fractions: Floats) -> Floats:
        logits = self.inverse_temperature * np.log(vote_fractions.clip(0) + self.smoothing)
        softmax = _compute_softmax(logits)[0]
        return (1 - self.uniform_weight) * softmax + self.uniform_weight / softmax.shape[1]

    def transform_votes(self, vote_fractions: Floats, winners: Ints) -> Floats:
        """Like `transform`, but a tied vote has its maximum at the class in `winners`."""
        if len(tied := np.flatnonzero(mark_top_votes(vote_fractions).sum(axis=1) > 1)):
            vote_fractions = vote_fractions.copy()
            vote_fractions[tied, winners[tied]] += _TIE_MARGIN
        return self.transform(vote_fractions)


def _compute_softmax(logits: Floats) -> tuple[Floats, Floats]:
    """Return the softmax and the log-sum-exp of each row."""
    maxima = logits.max(axis=1, keepdims=True)
    exponentials = np.exp(logits - maxima)
    sums = exponentials.sum(axis=1, keepdims=True)
    return exponentials / sums, (np.log(sums) + maxima)[:, 0]

"""The sampling design of the Shapley estimate. It depends on no model and no query.

A path leads from a background row to a query. Each step switches some columns to the query's
values, and its effect is the change in the prediction. Every path is also walked in reverse
(antithetic sampling), which splits a pairwise interaction equally, as the Shapley value does.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints

# The most important columns get a step each. The others share steps, which bounds the cost.
_MAX_SINGLE_STEPS, _MAX_SHARED_STEPS = 20, 12
# Iterations that separate the columns of shared steps. More amplify the noise.
_SOLVER_ITERATIONS = 6


@dataclass(frozen=True)
class PathDesign:
    """For each background row, the step at which each column switches."""

    step_indices: Ints  # Background rows x columns.
    step_count: int
    # Maps the effects of all steps, by background row and then by step, to those of the columns.
    solver: Floats

    @classmethod
    def from_priors(cls, priors: Floats, background_count: int, rng: np.random.Generator) -> Self:
        """`priors` is positive, and proportional to the expected variance of a column's effect."""
        step_count = min(len(priors), _MAX_SINGLE_STEPS + _MAX_SHARED_STEPS)
        single, shared = np.split(np.argsort(-priors, kind="stable"), [_MAX_SINGLE_STEPS])
        step_indices = np.empty((background_count, len(priors)), np.int64)
        for row in step_indices:
            row[single] = np.arange(len(single))
            row[shared] = len(single) + rng.permutation(len(shared)) % _MAX_SHARED_STEPS
            row[:] = rng.permutation(step_count)[row]
        return cls(step_indices, step_count, _build_solver(step_indices, step_count, priors))

    def build_switch_masks(self) -> AnyArray:
        """Mark the switched columns between steps: background rows x 2 x (steps - 1) x columns."""
        forward = self.step_indices[:, None] < np.arange(1, self.step_count)[:, None]
        return np.stack([forward, ~forward], axis=1)

    def compute_step_effects(self, start: Floats, inner: Floats, end: Floats) -> Floats:
        """Return the mean effect of each step in both directions, on the last axis.

        `inner` has the predictions for `build_switch_masks`, with its last three axes. `start` and
        `end` have those for the background row and for the query.
        """
        # Step i leads from forward[i] to forward[i + 1], and from reverse[i + 1] to reverse[i].
        total = (end - start)[..., None]
        differences = inner[..., 0, :] - inner[..., 1, :]
        return np.diff(differences, axis=-1, prepend=-total, append=total) / 2


def _build_solver(step_indices: Ints, step_count: int, priors: Floats) -> Floats:
    """Unroll the simultaneous algebraic reconstruction technique (SART) into one matrix.

    An iteration divides each step's unexplained effect among its columns in proportion to their
    priors. So the columns' effects sum to the mean total of a path, and a column that has its own
    steps gets their mean.
    """
    design = (step_indices[:, None] == np.arange(step_count)[:, None]).reshape(-1, len(priors))
    shares = design * priors
    back_projection = (shares / shares.sum(axis=1, keepdims=True)).T / len(step_indices)
    series = identity = np.eye(len(design))
    residual_map = identity - design @ back_projection
    for _ in range(_SOLVER_ITERATIONS - 1):
        series = identity + residual_map @ series
    return back_projection @ series

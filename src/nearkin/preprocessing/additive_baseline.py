"""An additive model per fold, from which the boosted trees of a regression start.

Trees approximate a smooth effect by steps, with most error at the ends of a column's range, where
rows are few and targets extreme. From this baseline they fit only thresholds and interactions.
"""

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.preprocessing.additive_model import fit_additive_model
from nearkin.preprocessing.basis_expansion import BasisExpansion, LookupTable
from nearkin.preprocessing.feature_table import FeatureTable, Targets

# The fraction of the additive model that is applied. The trees choose splits from its remainder.
_SHRINKAGE = 0.85


class AdditiveBaseline:
    """Each column's ridge penalty is estimated on all rows, and the slopes without each fold."""

    def __init__(
        self, features: FeatureTable, targets: Targets, folds: Ints, rng: np.random.Generator
    ) -> None:
        """`targets` are on the scale of the scores. `folds` has at least two distinct values."""
        self._expansion = expansion = BasisExpansion(features, targets, "auto", rng)
        model, weights = fit_additive_model(expansion, targets), targets.compute_effective_weights()
        prior_scales = np.sqrt(model.prior_variances / model.noise_variance)
        # The leading column of ones gives the sums, and the trailing targets give the moments.
        grams = {}
        for fold in np.unique(folds).tolist():
            rows = np.flatnonzero(folds == fold)
            columns = np.ones((len(rows), 1)), expansion.matrix[rows], targets.values[rows, None]
            matrix = np.hstack(columns, dtype=np.float32)
            matrix *= np.sqrt(weights[rows, None], dtype=np.float32)
            grams[fold] = (matrix.T @ matrix).astype(np.float64)
        self._slopes = {
            fold: _solve_ridge(
                np.sum([gram for other, gram in grams.items() if other != fold], axis=0),
                prior_scales[expansion.column_indices],
            )
            for fold in grams
        }

    def predict_rows(self, fold: int) -> Floats:
        """Return the baseline of each fitted row, under the model that holds out `fold`."""
        return (self._expansion.matrix @ self._slopes[fold].astype(np.float32)).astype(np.float64)

    def build_lookup_table(self) -> LookupTable:
        """Return the mean of the folds' models."""
        return self._expansion.build_lookup_table(self._compute_mean_slopes())

    def compute_variances(self) -> Floats:
        """Return the variance that each column contributes to the mean model."""
        return self._expansion.compute_variances(self._compute_mean_slopes())

    def _compute_mean_slopes(self) -> Floats:
        return np.mean(list(self._slopes.values()), axis=0)[:, None]


def _solve_ridge(gram: Floats, prior_scales: Floats) -> Floats:
    """Return the shrunken slopes, for the Gram matrix of a constant, the terms and the target."""
    sums = gram[0, 1:]
    centered = gram[1:, 1:] - np.outer(sums, sums) / max(gram[0, 0], 1e-12)
    # The jitter exceeds the rounding error of the float32 sums.
    jittered = centered[:-1, :-1] + np.diag(1e-5 * gram.diagonal()[1:-1])
    system = prior_scales[:, None] * jittered * prior_scales + np.eye(len(jittered))
    return _SHRINKAGE * prior_scales * np.linalg.solve(system, prior_scales * centered[:-1, -1])

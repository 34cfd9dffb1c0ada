"""Bounds k from below where validation predictions are only weakly associated with the targets.

The statistic is their covariance, standardized by its variance under permuted targets. Unlike a
difference in loss, it does not depend on the scoring or on the variance of a small k.
"""

import numpy as np

from nearkin.array_types import Floats
from nearkin.preprocessing.feature_table import Targets
from nearkin.preprocessing.transforms import compute_std

# A signal is reliable if it explains this fraction of the variance, with the required z-score kept
# in this range. The range is far above the usual 1.64, because the predictions are the best of many
# candidates, and because two rows that predict each other count twice.
_RELIABLE_EXPLAINED_FRACTION, _RELIABLE_Z_SCORES = 0.07, (3.0, 5.0)
# With a smaller effective sample size, the correlation is too uncertain to overrule validation.
_MIN_SAMPLE_SIZE = 25
# The ratio of the explained variance to the variance of a mean of k targets that k must achieve.
_MIN_SIGNAL_TO_NOISE_RATIO = 2.0


def compute_min_k(predictions: Floats, targets: Targets) -> float | None:
    """Return the smallest k whose variance is below a weak signal, or None for a reliable one."""
    if len(targets) < _MIN_SAMPLE_SIZE:
        return None
    weights = targets.weights / targets.weights.sum()
    sample_size = 1 / float(weights @ weights)
    if sample_size < _MIN_SAMPLE_SIZE:
        return None
    if targets.class_count:
        z_score = _compute_class_z_score(predictions, targets, weights)
    else:
        # Ranks detect a signal beside unpredictable extremes, and values predictable extremes.
        predicted, actual = predictions[:, 0], targets.values
        z_score = max(
            _compute_numeric_z_score(predicted, actual, weights),
            _compute_numeric_z_score(compute_ranks(predicted), compute_ranks(actual), weights),
        )
    if z_score > np.clip(np.sqrt(_RELIABLE_EXPLAINED_FRACTION * sample_size), *_RELIABLE_Z_SCORES):
        return None
    explained_fraction = max(z_score, 0) ** 2 / sample_size
    return _MIN_SIGNAL_TO_NOISE_RATIO / explained_fraction if explained_fraction else np.inf


def compute_ranks(values: Floats) -> Floats:
    """Return the rank of each value. Equal values get their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _compute_class_z_score(vote_fractions: Floats, targets: Targets, weights: Floats) -> float:
    priors = np.bincount(targets.values, weights, targets.class_count)
    scores = vote_fractions - weights @ vote_fractions
    scores -= (scores @ priors)[:, None]
    variance = weights**2 @ np.einsum("ij,ij,j->i", scores, scores, priors)
    covariance = weights @ scores[np.arange(len(weights)), targets.values]
    return float(covariance / np.sqrt(variance + 1e-20))


def _compute_numeric_z_score(predicted: Floats, actual: Floats, weights: Floats) -> float:
    predicted, actual = (values / compute_std(values) for values in (predicted, actual))
    predicted, actual = (values - weights @ values for values in (predicted, actual))
    variance = (weights**2 @ predicted**2) * (weights @ actual**2)
    return float(weights @ (predicted * actual) / np.sqrt(variance + 1e-20))

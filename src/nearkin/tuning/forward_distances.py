"""Converts the neighbor distances of forward folds to the unit of the final encoder."""

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.tuning.conformal import MEAN_DISTANCE_K
from nearkin.tuning.cross_validation import CrossValidationRun
from nearkin.tuning.settings import Settings

# The rows that estimate the mean distance between neighbors.
_SAMPLE_SIZE = 300


def rescale_forward_distances(
    run: CrossValidationRun, k: int, final_embeddings: AnyArray, settings: Settings
) -> Floats:
    """Return each validation row's `k` nearest distances, as they would be for a later query.

    The final encoder cannot measure them. It has seen the validation periods, so it separates them
    from earlier rows by time, whereas it clips a later query to the end of the training period.
    """

    def measure_spacing(embeddings: AnyArray) -> float:
        """Return the mean distance from a row to its nearest other rows."""
        queries = embeddings[:: len(embeddings) // _SAMPLE_SIZE + 1]
        index = settings.build_index(embeddings, run.metric)
        distances = index.query(queries, min(1 + min(k, MEAN_DISTANCE_K), len(embeddings)))[0]
        return float(distances[:, 1:].mean()) if len(embeddings) > 1 else 0.0

    spacings = np.array([measure_spacing(f.encoded.embeddings[f.train_indices]) for f in run.folds])
    final_spacing, ratios = measure_spacing(final_embeddings), np.ones(len(spacings))
    np.divide(final_spacing, spacings, ratios, where=(spacings > 0) & (final_spacing > 0))
    row_counts = [len(fold.validation_indices) for fold in run.folds]
    return run.distances[:, :k] * ratios.repeat(row_counts)[:, None]

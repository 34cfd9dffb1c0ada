"""Corrects interval scores for the difference between the folds' encoders and the final one.

Where the target has little noise, the residuals depend mostly on how well the stochastic
optimization converged, so the final encoder can be worse than those that were validated. No row is
held out from it. Both are therefore compared on rows that both were fitted on, with equal bias.
"""

import numpy as np

from nearkin.preprocessing.encoder import EncodedRows, Encoder
from nearkin.tuning.conformal import ResidualScaleModel
from nearkin.tuning.cross_validation import CrossValidationRun, Fold, VoteParameters

# Scores are winsorized at this quantile, so that a few outliers do not set the ratio.
_WINSORIZING_QUANTILE = 0.97


def _select_fitted_rows(folds: list[Fold]) -> list[Fold]:
    """Return folds that validate on rows which their encoder was fitted on."""
    if len(folds) > 1:
        return [
            next_fold._replace(encoder=fold.encoder, encoded=fold.encoded)
            for fold, next_fold in zip(folds, folds[1:] + folds[:1], strict=True)
        ]
    fold = folds[0]
    is_validation_row = np.isin(fold.train_indices, fold.validation_indices)
    if not is_validation_row.any():  # Queries must not be indexed, but every fitted row is.
        return []
    fitted_indices = fold.train_indices[~is_validation_row]
    return [fold._replace(validation_indices=fitted_indices[: len(fold.validation_indices)])]


def estimate_score_inflation(
    run: CrossValidationRun,
    parameters: VoteParameters,
    scale_model: ResidualScaleModel,
    encoder: Encoder,
    encoded: EncodedRows,
) -> float:
    """Return the factor, at least 1, by which scores under `encoder` exceed the folds'."""
    if not (folds := _select_fitted_rows(run.folds)):
        return 1.0
    final_folds = [fold._replace(encoder=encoder, encoded=encoded) for fold in folds]
    results = []
    for compared in map(run.replace_folds, (folds, final_folds)):
        compared.search_neighbors(min(parameters.k, compared.max_k))
        results.append(compared.compute_statistics(parameters, scale_model.target_scaler))
    # `scale_model` takes distances in the final encoder's unit.
    scores = [
        np.abs(compared.y_true - statistics.predictions)
        / scale_model.predict(statistics._replace(mean_distances=results[-1].mean_distances))
        for statistics in results
    ]
    fold_mean, final_mean = np.minimum(scores, np.quantile(scores, _WINSORIZING_QUANTILE)).mean(1)
    return float(final_mean / fold_mean) if final_mean > fold_mean > 0 else 1.0

"""Fits the scorers of block columns again after an update.

A linear model has no score for a class that it has not seen, so a new class needs a fit. So does a
removed row: a vocabulary holds its words, and a mean or a principal subspace reveals its features.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.auto.model import AutoModel
from nearkin.cleaning.duplicate_records import group_duplicates
from nearkin.parallel import limit_blas_threads
from nearkin.preprocessing import block_scorers
from nearkin.preprocessing.block_scorers import DenseScorer
from nearkin.preprocessing.encoder import apply_steps
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.score_coordinates import (
    FitFunction,
    ScoreContext,
    Scorer,
    ScorerFit,
    ScoreSource,
)
from nearkin.preprocessing.text_scorers import TextScorer, TextSketch
from nearkin.tuning.score_selection import compute_norm, fit_source

# A class is small with at most this many rows, and under half as many as the median class.
_MAX_SMALL_CLASS_ROWS = 30
# The limit on the factor of a small class's score, which amplifies its noise too.
_MAX_GAIN = 8
# Amplified scores need less shrinkage, or the training rows would lie far beyond their queries.
_SMALL_SHRINKAGE_ROWS = 0.5


def _has_grown_class(model: AutoModel, fitted_row_count: int) -> bool:
    counts = np.bincount(model.dataset.targets)
    fitted_counts = np.bincount(model.dataset.targets[:fitted_row_count], minlength=len(counts))
    return bool(((counts >= 2 * fitted_counts) & (counts > 0)).any())


def _fit_few_shot_scores(
    source_column: int, features: FeatureTable, targets: Targets, context: ScoreContext
) -> ScorerFit:
    """Like `fit_block_scores`, but emphasize the classes that have only a few rows.

    Their scores would barely vary, because a penalized fit gains little from a few rows.
    """
    if not targets.class_count:
        return block_scorers.fit_block_scores(source_column, features, targets, context)
    counts = np.bincount(targets.values, minlength=targets.class_count)
    ratios = np.median(counts[counts > 0]) / counts.clip(1)
    is_small = (ratios > 2) & (counts > 0) & (counts <= _MAX_SMALL_CLASS_ROWS)
    weights = targets.weights * np.sqrt(np.where(is_small, ratios, 1))[targets.values]
    shrinkage_rows = np.where(is_small, _SMALL_SHRINKAGE_ROWS, block_scorers.SHRINKAGE_ROWS)
    fit = block_scorers.fit_block_scores(
        source_column, features, replace(targets, weights=weights), context, shrinkage_rows
    )
    scorer, scores = fit.scorer, fit.scores
    if scores.shape[1] != len(counts) or not isinstance(scorer, TextScorer | DenseScorer):
        return fit
    # How much higher a class's score is in its own rows than in all rows.
    totals = np.bincount(
        targets.values, scores[np.arange(len(scores)), targets.values], len(counts)
    )
    margins = (totals / counts.clip(1) - scores.mean(axis=0)).clip(1e-9)
    gains = np.where(is_small, ratios**0.25 * np.median(margins[counts > 0]) / margins, 1)
    # Powers of two leave float16 coefficients exact.
    gains = np.exp2(np.log2(gains.clip(1, _MAX_GAIN)).round(), dtype=np.float32)
    return fit._replace(scorer=scorer.scale_scores(gains), scores=scores * gains)


def update_block_scorers[Model: AutoModel](model: Model) -> Model:
    """Refit the scorers of blocks if a class is new, or has doubled since their fit."""
    stored = model.training_scores
    if model.classes is None or stored is None or not model.schema.block_sources:
        return model
    return refit_block_scorers(model) if _has_grown_class(model, len(stored)) else model


def _get_fit_function(scorer: Scorer) -> FitFunction | None:
    """Return the function that fits a scorer like this one, or None unless it reads a block."""
    if not isinstance(scorer, TextScorer | TextSketch | DenseScorer):
        return None
    if isinstance(scorer, TextScorer) or (isinstance(scorer, DenseScorer) and scorer.is_supervised):
        return partial(_fit_few_shot_scores, scorer.source_column)
    return partial(block_scorers.fit_block_components, scorer.source_column)


def refit_block_scorers[Model: AutoModel](model: Model) -> Model:
    """Fit the scorers of blocks on the stored rows. Each keeps its weight in the distance."""
    stored, encoder, threads = model.training_scores, model.encoder, model.settings.threads
    if stored is None or not any(_get_fit_function(b.scorer) for b in encoder.score_blocks):
        return model
    features, targets = model.parse_features(model.dataset.table.to_source()), model.targets
    if targets.groups is None:
        groups = group_duplicates(targets.values, *features.table.list_matrices())
        targets = replace(targets, groups=groups)
    mapped = model.category_map.transform(features) if model.category_map else features
    inputs = apply_steps(encoder.shared_steps, model.imputer.transform(mapped))
    inliers = np.flatnonzero(~np.isin(model.dataset.row_ids, model.outlier_row_ids))
    context = ScoreContext(len(model.schema.columns), model.settings.create_rng(), threads)
    offsets = np.cumsum([block.score_count for block in encoder.score_blocks])[:-1]
    blocks, all_scores = [], []
    for block, old_scores in zip(encoder.score_blocks, np.hsplit(stored, offsets), strict=True):
        if fit_function := _get_fit_function(block.scorer):
            with limit_blas_threads():
                fit = fit_source(
                    ScoreSource(fit_function, (), 0), inputs, targets, inliers, context
                )
            scores = fit.scores
            scale = block.scale * (compute_norm(old_scores) or 1) / (compute_norm(scores) or 1)
            block = block._replace(scorer=fit.scorer, score_count=scores.shape[1], scale=scale)
            if block.is_trend and fit.trend:
                encoder = replace(encoder, trend=fit.trend)
        else:
            added_scores = block.scorer.transform(inputs.take_rows(slice(len(stored), None)))
            scores = np.vstack([old_scores, added_scores])
        blocks.append(block)
        all_scores.append(scores)
    model = replace(
        model,
        encoder=replace(encoder, score_blocks=tuple(blocks)),
        training_scores=np.hstack(all_scores, dtype=np.float32),
    )
    indices = model.reference_indices
    embeddings, trends = model.encode_training_rows(features.take_rows(indices), indices, threads)
    return replace(model, index=model.build_index(embeddings), trends=np.array(trends))

"""Lists the scorers that validation may add to a model."""

from functools import partial

from nearkin.preprocessing.block_scorers import fit_block_components, fit_block_scores
from nearkin.preprocessing.boosted_scorer import fit_boosted_scorer
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.score_coordinates import ScoreSource
from nearkin.tuning.settings import Settings

_BLOCK_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
# Beside other columns, the best weight of a useless block gains up to about this much by chance.
_MIN_BLOCK_GAIN = 0.015
# The largest weight leaves a fifth of the variance to the columns, so neighbors still resemble
# the query. A regression usually gains most from the trend alone.
_TREE_WEIGHTS, _TREND_TREE_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0), (0.0, 0.5, 1.0, 2.0)
# The cost of boosting and of a prediction grows with both. NCA suits wider tables better.
_MAX_TREE_CLASSES, _MAX_TREE_FEATURES = 32, 500


def _list_block_sources(features: FeatureTable, settings: Settings) -> list[ScoreSource]:
    """Return the linear scores and the components of each block."""
    is_only_input = not len(features.source_columns) and len(features.table.blocks) == 1
    min_gain = _MIN_BLOCK_GAIN * (not is_only_input)
    sources = []
    for block in features.table.blocks:
        fit_scores = partial(fit_block_scores, block.source_column)
        fit_components = partial(fit_block_components, block.source_column)
        if not settings.list_learn_options()[0]:
            weights = (1.0,) if is_only_input else _BLOCK_WEIGHTS
            sources.append(ScoreSource(fit_components, weights, 1.0, min_gain))
        elif is_only_input:  # Only the ratio of the two weights matters.
            sources.append(ScoreSource(fit_scores, _BLOCK_WEIGHTS, 2.0))
            sources.append(ScoreSource(fit_components, (1.0,), 1.0))
        else:
            sources.append(ScoreSource(fit_scores, _BLOCK_WEIGHTS, 1.0, min_gain))
            sources.append(ScoreSource(fit_components, _BLOCK_WEIGHTS, 0.25, min_gain))
    return sources


def list_score_sources(
    features: FeatureTable, targets: Targets, settings: Settings
) -> list[ScoreSource]:
    """Return the sources that apply to this table under `settings`."""
    sources = _list_block_sources(features, settings)
    is_small = targets.class_count <= _MAX_TREE_CLASSES
    if settings.is_thorough and is_small and 0 < len(features.source_columns) <= _MAX_TREE_FEATURES:
        has_trend = any(settings.list_trend_weights())
        weights, initial_weight = (_TREND_TREE_WEIGHTS, 0.0) if has_trend else (_TREE_WEIGHTS, 1.0)
        sources.append(ScoreSource(fit_boosted_scorer, weights, initial_weight, is_preferred=True))
    return sources

"""Derives the groups and weights with which the tuner validates, fits and votes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.cleaning.duplicate_records import group_duplicates
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tuning.near_duplicates import group_near_duplicates
from nearkin.tuning.recency import apply_recency_weights, assign_time_blocks
from nearkin.tuning.weak_signal import compute_ranks

# Near-duplicates replace exact duplicates as groups if they form at most this fraction as many.
_MAX_GROUP_COUNT_RATIO = 0.8


class TuningTargets(NamedTuple):
    """The same targets for three uses."""

    validation: Targets  # Splits the folds and weights the losses.
    training: Targets  # Fits the encoders and the scores.
    vote: Targets  # Weights the neighbors.
    near_duplicate_group_count: int = 0  # 0 unless near-duplicates are the groups.


def derive_tuning_targets(
    features: FeatureTable, targets: Targets, half_life: float | None, threads: int | None
) -> TuningTargets:
    """Apply recency weights if `targets` has times, or else group duplicates if it has no groups.

    Forward validation needs no groups of duplicates: a row that recurs later may also recur in use.
    """
    if targets.times is not None:
        vote = apply_recency_weights(targets, half_life)
        blocks = assign_time_blocks(targets.times) if targets.groups is None else targets.groups
        # A later fold is more like the final model, so a row's loss counts by its rank in time.
        history_fractions = (compute_ranks(targets.times) + 1) / len(targets)
        validation = replace(targets, weights=targets.weights * history_fractions)
        return TuningTargets(validation, replace(vote, groups=blocks), vote)
    if targets.groups is not None:
        return TuningTargets(targets, targets, targets)
    groups = group_duplicates(targets.values, *features.table.list_matrices())
    validation = training = targets
    if groups is not None:
        validation = replace(targets, groups=groups)
        training = replace(validation, weights=targets.weights / np.bincount(groups)[groups])
    if (clusters := group_near_duplicates(features.table.numbers, targets, threads)) is not None:
        cluster_count = int(clusters.max()) + 1
        if groups is None or cluster_count <= _MAX_GROUP_COUNT_RATIO * groups.max():
            # The clusters only split the folds. Metric learning needs their members as neighbors:
            # the variation within an entity shows which directions are noise.
            grouped = replace(targets, groups=clusters)
            return TuningTargets(grouped, training, grouped, cluster_count)
    return TuningTargets(validation, training, validation)

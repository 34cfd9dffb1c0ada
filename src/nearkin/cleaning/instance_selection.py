"""Instance selection: edited (`clean`) and condensed (`condense`) nearest neighbors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.cleaning.label_noise import LabelErrorScores, score_label_errors
from nearkin.cleaning.leave_one_out import LeaveOutNeighbors, MetricSpace
from nearkin.neighbors.query import NeighborQuery
from nearkin.neighbors.voting import MajorityVote, WeightedMean
from nearkin.preprocessing.feature_table import Targets

# The maximum and the initial fraction of rows that are prototypes. The initial sample is
# stratified, so that vote fractions still estimate class probabilities.
_MAX_PROTOTYPE_FRACTION, _INITIAL_PROTOTYPE_FRACTION = 0.25, 0.05
# The others are added in rounds. Each round recomputes the gains with the prototypes so far.
_ROUND_COUNT = 8
# The k of a query among prototypes, and the vote fraction that a row's class should reach.
_NEIGHBOR_COUNT, _MIN_VOTE_FRACTION = 8, 0.9
# Prototypes are far apart, so their weights decay steeply: by this power of the distance.
_DISTANCE_EXPONENT = 4
# Searches stay within regions of at most this many rows. In high dimensions a search visits nearly
# every row, so the time would otherwise be quadratic.
_MAX_REGION_ROWS = 16_000


def select_clean_rows(
    embeddings: AnyArray, targets: Targets, metric: tuple[str, float], threads: int | None
) -> AnyArray:
    """Return a mask of the rows whose target is not suspect. No class loses half its rows."""
    space = MetricSpace.from_embeddings(embeddings, metric, threads)
    return ~_score_targets(space, targets).is_suspect


def select_prototypes(
    embeddings: AnyArray, targets: Targets, metric: tuple[str, float], threads: int | None
) -> AnyArray:
    """Return a mask of at most a quarter of the rows, but of at least one per class.

    A row is added if the prototypes so far predict it worse than all rows do. This excludes noise,
    which all rows predict poorly too.
    """
    # The prototypes stand in for all rows, among which a row's own group votes too.
    targets = replace(targets, groups=None)
    row_count, rng = len(targets), np.random.default_rng(0)
    regions = list(_split_into_regions(embeddings, np.arange(row_count)))
    spaces = [MetricSpace.from_embeddings(embeddings[rows], metric, threads) for rows in regions]
    is_suspect, y_pred = np.empty(row_count, bool), np.empty_like(targets.values)
    for rows, space in zip(regions, spaces, strict=True):
        scores = _score_targets(space, targets.take_rows(rows))
        is_suspect[rows], y_pred[rows] = scores.is_suspect, scores.suggestions
    is_selected = _select_initial_prototypes(targets, is_suspect, rng)
    budget = int(_MAX_PROTOTYPE_FRACTION * row_count) - int(is_selected.sum())
    is_first = find_first_equal_rows(embeddings, targets.values[:, None]) == np.arange(row_count)
    is_eligible = is_first & ~is_suspect
    if targets.class_count:
        is_eligible &= y_pred == targets.values
    for rows, space in zip(regions, spaces, strict=True):
        region = _Region(space, targets.take_rows(rows), y_pred[rows], is_eligible[rows])
        region_budget = budget * len(rows) // row_count
        is_selected[rows] = _add_prototypes(region, is_selected[rows], region_budget, rng)
    return is_selected


class _Region(NamedTuple):
    """Rows that are condensed together, with their leave-one-out predictions."""

    space: MetricSpace
    targets: Targets
    predictions: AnyArray
    is_eligible: AnyArray


def _split_into_regions(embeddings: AnyArray, rows: Ints) -> Iterator[Ints]:
    """Split `rows` recursively at the median of the widest column, as a k-d tree does."""
    if len(rows) <= _MAX_REGION_ROWS:
        yield np.sort(rows)
        return
    low, high = np.quantile(embeddings[rows[:: len(rows) // 1000 + 1]] / 2, [0.1, 0.9], axis=0)
    order = np.argsort(embeddings[rows, np.argmax(high - low)], kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _split_into_regions(embeddings, half)


def _add_prototypes(
    region: _Region, is_selected: AnyArray, budget: int, rng: np.random.Generator
) -> AnyArray:
    """Set up to `budget` more elements of `is_selected`, and return it."""
    for remaining_rounds in range(_ROUND_COUNT, 0, -1):
        candidates = np.flatnonzero(region.is_eligible & ~is_selected)
        if budget <= 0 or not len(candidates) or not is_selected.any():
            break
        gains = _compute_gains(region, np.flatnonzero(is_selected), candidates)
        gains /= np.abs(gains).max() or 1
        # The cube ranks errors well above small margins. The random factor keeps adjacent rows
        # with equal gains from all being added in one round.
        priorities = gains**3 * region.targets.weights[candidates] * rng.random(len(candidates))
        best = np.argsort(-priorities, kind="stable")[: -(-budget // remaining_rounds)]
        if not len(best := best[priorities[best] > 0]):
            break
        is_selected[candidates[best]] = True
        budget -= len(best)
    return is_selected


def _score_targets(space: MetricSpace, targets: Targets) -> LabelErrorScores:
    values, weights = targets.values, targets.weights
    if targets.class_count:  # Class weights are costs, not evidence, so they are divided out.
        weights = weights / (np.bincount(values, weights) / np.bincount(values).clip(1))[values]
    neighbors = LeaveOutNeighbors.from_space(space, values, weights, targets.groups)
    return score_label_errors(neighbors, values, targets.class_count, np.arange(len(values)))


def _select_initial_prototypes(
    targets: Targets, is_suspect: AnyArray, rng: np.random.Generator
) -> AnyArray:
    """Draw a stratified sample with at least one row per class, or two for regression."""
    strata = targets.values if targets.class_count else np.zeros(len(targets), np.int64)
    order, counts = np.lexsort((rng.random(len(strata)), is_suspect, strata)), np.bincount(strata)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - (np.cumsum(counts) - counts)[strata[order]]
    quotas = np.maximum(_INITIAL_PROTOTYPE_FRACTION * counts, 1 if targets.class_count else 2)
    return ranks < quotas[strata]


def _compute_power_weights(distances: Floats) -> Floats:
    nearest = distances[:, :1]
    ratios = np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)
    return ratios**_DISTANCE_EXPONENT


def _compute_gains(region: _Region, prototypes: Ints, candidates: Ints) -> Floats:
    """Return the benefit of adding each candidate row. Only a positive one counts."""
    space, targets, k = region.space, region.targets, min(_NEIGHBOR_COUNT, len(prototypes))
    reference_set, queries = space.build_reference_set(prototypes), space.matrix[candidates]
    query = NeighborQuery(reference_set, queries, k, _compute_power_weights, space.threads)
    values, weights = targets.values[prototypes, None], targets.weights[prototypes]
    y_true, y_pred = targets.values[candidates], region.predictions[candidates]
    if not targets.class_count:
        prototype_means = WeightedMean(values, weights).predict(query)[:, 0]
        return np.abs(prototype_means - y_pred) - np.abs(y_true - y_pred)
    vote = MajorityVote(values, weights, [np.ones(targets.class_count)])
    fractions = vote.compute_sparse_fractions(query)[0]
    return _MIN_VOTE_FRACTION - fractions[np.arange(len(y_true)), y_true]

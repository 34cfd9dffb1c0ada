"""A scorer of boosted trees, which find the thresholds and interactions that NCA misses.

Each of several ensembles holds out one fold, which stops it early and gets its scores from it. A
query gets the mean of all ensembles. Scores are logits, or a standardized regression prediction.
The trees of a regression start from an additive baseline.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats, Ints, as_readonly
from nearkin.boosting import tree_growth
from nearkin.boosting.ensemble import EDGE_COUNT, TreeEnsemble, bin_numbers, compute_bin_edges
from nearkin.boosting.training import EnsembleFit, fit_ensemble
from nearkin.engines.duplicate_groups import find_first_occurrences
from nearkin.parallel import ParallelJob
from nearkin.preprocessing.additive_baseline import AdditiveBaseline
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.basis_expansion import LookupTable
from nearkin.preprocessing.category_statistics import CategoryKeys, CategoryStatistics
from nearkin.preprocessing.feature_table import FeatureTable, Targets, sample_row_indices
from nearkin.preprocessing.score_coordinates import ScoreContext, ScorerFit
from nearkin.preprocessing.transforms import compute_std
from nearkin.preprocessing.unlearning import scrub_lookup_table, scrub_values
from nearkin.preprocessing.value_levels import ValueLevels, append_value_levels, fit_value_levels

# From this fraction of duplicate rows on, the tuner decides whether they are groups.
_MAX_DUPLICATE_FRACTION = 0.03
_FOLD_COUNT = 4
# Ensembles are fitted on a sample of at most this many rows, and rows x classes.
_MAX_FIT_ROWS, _MAX_FIT_ELEMENTS = 100_000, 500_000
# Non-negative targets of a higher skewness, such as prices and counts, get the log link.
_MIN_LOG_LINK_SKEWNESS = 0.75
_BLOCK_ROWS = 16_384
_FIT_SECONDS_PER_ROW, _SCORE_SECONDS_PER_ROW = 3e-5, 2e-6


@dataclass(frozen=True)
class BoostedScorer:
    """The trees' features are the numeric columns, and then those of `category_keys`."""

    bin_edges: Floats  # Numeric columns x `EDGE_COUNT`, padded with infinity.
    category_keys: CategoryKeys
    category_tables: Bytes  # A row per ensemble.
    ensembles: tuple[TreeEnsemble, ...]
    baseline: LookupTable | None = None  # Added to the mean of the ensembles.
    value_levels: tuple[ValueLevels, ...] = ()  # Categorical columns after those of the table.

    def transform(self, features: FeatureTable) -> AnyArray:
        numbers, codes = features.table.numbers, self._get_codes(features)
        scores = np.zeros((len(features), self.ensembles[0].leaf_values.shape[1]), np.float32)
        for start in range(0, len(features), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            numeric_bins = bin_numbers(numbers[rows], self.bin_edges)
            entries = _find_table_entries(self.category_keys, codes[rows])
            for ensemble, table in zip(self.ensembles, self.category_tables, strict=True):
                scores[rows] += ensemble.predict(np.concatenate([numeric_bins, table[entries]]))
        scores /= np.float32(len(self.ensembles))
        if self.baseline:
            scores += self.baseline.transform(features.table)
        return scores

    def scrub(self, removed: FeatureTable, remaining: FeatureTable) -> Self:
        """Move the bin edges off removed values, and reset the entries of removed levels."""
        keys, tables = self.category_keys, self.category_tables.copy()
        is_remaining = np.zeros(tables.shape[1], bool)
        is_remaining[_find_table_entries(keys, self._get_codes(remaining))] = True
        removed_entries = _find_table_entries(keys, self._get_codes(removed))
        for entries, end in zip(removed_entries, keys.compute_offsets()[1:], strict=True):
            tables[:, entries[~is_remaining[entries]]] = tables[:, end - 1, None]
        edges = scrub_values(self.bin_edges.T, removed, remaining).T
        # Sorting changes nothing unless an edge is a value of no row, such as an old median.
        edges = np.sort(np.where(np.isfinite(self.bin_edges), np.nan_to_num(edges), np.inf))
        return replace(
            self,
            bin_edges=np.ascontiguousarray(edges),
            category_tables=tables,
            baseline=self.baseline and scrub_lookup_table(self.baseline, removed, remaining),
            value_levels=tuple(levels.scrub(remaining) for levels in self.value_levels),
        )

    def _get_codes(self, features: FeatureTable) -> AnyArray:
        return append_value_levels(features, self.value_levels).table.codes


def _find_table_entries(keys: CategoryKeys, codes: AnyArray) -> Ints:
    return keys.compute_keys(codes) + keys.compute_offsets()[:-1, None]


def _fit_link(targets: Targets) -> Trend:
    """Choose the scale on which numeric targets are boosted."""
    values = targets.values
    std = float(compute_std(values))
    scaled = values / std
    is_skewed = np.mean((scaled - scaled.mean()) ** 3) > _MIN_LOG_LINK_SKEWNESS
    mean = float(scaled.mean()) * std
    if is_skewed and values.min() >= 0:
        return Trend(0.1 * mean, np.log(1.1 * mean), 1.0, values.min(), values.max())
    return Trend(None, mean, std, values.min(), values.max())


def _encode_targets(targets: Targets, trend: Trend | None) -> tuple[AnyArray, int]:
    """Return outputs x rows, and the loss."""
    if trend:
        values = trend.standardize_targets(targets.values)[None]
        if trend.shift is None:
            return values, tree_growth.SQUARED_LOSS
        return np.exp(values), tree_growth.POISSON_LOSS
    if targets.class_count == 2:
        return targets.values[None] == 1, tree_growth.LOGISTIC_LOSS
    return targets.values == np.arange(targets.class_count)[:, None], tree_growth.SOFTMAX_LOSS


def _keep_duplicates_together(features: FeatureTable, folds: Ints) -> Ints:
    """Move the copies of a row to its fold, so that they do not reveal its target to its score.

    Many copies either are groups already, or are independent observations of the same values.
    """
    rows = np.hstack([features.table.numbers, features.table.codes], dtype=np.float64)
    indices = np.arange(len(rows))
    first_rows = find_first_occurrences(
        as_readonly(np.ascontiguousarray(rows).view(np.uint8)), indices
    )
    return folds[first_rows] if np.mean(first_rows != indices) < _MAX_DUPLICATE_FRACTION else folds


def _split_rows(
    features: FeatureTable, targets: Targets, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return each row's fold, and the indices of the sample that is fitted."""
    folds = targets.assign_folds(_FOLD_COUNT, rng)
    if targets.groups is None:
        folds = _keep_duplicates_together(features, folds)
    max_rows = min(_MAX_FIT_ROWS, _MAX_FIT_ELEMENTS // max(targets.class_count, 1))
    sampled = sample_row_indices(len(features), max_rows, rng)
    if not np.ptp(folds[sampled]):  # One group holds nearly all rows.
        folds = replace(targets, groups=None).assign_folds(_FOLD_COUNT, rng)
    # No ensemble sees the rows of a fold that the sample lacks, so any can score them.
    return np.where(np.isin(folds, folds[sampled]), folds, folds[sampled].min()), sampled


def _compute_padded_edges(numbers: AnyArray) -> Floats:
    edges = np.full((numbers.shape[1], EDGE_COUNT), np.inf)
    for padded, column in zip(edges, numbers.T, strict=True):
        column_edges = compute_bin_edges(column)
        padded[: len(column_edges)] = np.nan_to_num(column_edges)  # Only padding is infinite.
    return edges


def fit_boosted_scorer(
    features: FeatureTable, targets: Targets, context: ScoreContext
) -> ScorerFit:
    """Fit on imputed `features`."""
    trend, baseline = None if targets.class_count else _fit_link(targets), None
    folds, sampled = _split_rows(features, targets, context.rng)
    sample, sample_targets = features.take_rows(sampled), targets.take_rows(sampled)
    outputs, loss = _encode_targets(sample_targets, trend)
    if trend:
        linked = replace(sample_targets, values=trend.standardize_targets(sample_targets.values))
        baseline = AdditiveBaseline(sample, linked, folds[sampled], context.rng)
        sample_targets = replace(sample_targets, values=outputs[0])
    edges = _compute_padded_edges(sample.table.numbers)
    numeric_bins = bin_numbers(sample.table.numbers, edges)
    value_levels = fit_value_levels(sample, sample_targets)
    sample = append_value_levels(sample, value_levels)
    statistics = CategoryStatistics(sample, sample_targets, context.rng)
    keys, weights = statistics.keys, sample_targets.compute_effective_weights()
    fold_ids = np.unique(folds).tolist()
    rngs = dict(zip(fold_ids, context.rng.spawn(len(fold_ids)), strict=True))
    scores = np.empty((len(features), len(outputs)), np.float32)
    held_out_offsets = np.empty(len(sample))
    seconds = len(sample) * _FIT_SECONDS_PER_ROW + len(features) * _SCORE_SECONDS_PER_ROW
    job = ParallelJob(seconds, context.threads)

    def fit_fold(fold: int) -> tuple[Bytes, EnsembleFit]:
        is_held_out = folds[sampled] == fold
        train, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        table, train_bins = statistics.fit_tables(train, rngs[fold])
        held_out_bins = table[_find_table_entries(keys, sample.table.codes[held_out])]
        order = np.append(train, held_out)
        bins = np.vstack([numeric_bins[:, order], np.hstack([train_bins, held_out_bins])])
        offsets = baseline.predict_rows(fold) if baseline else np.zeros(len(sample))
        held_out_offsets[held_out] = offsets[held_out]
        rows = bins, outputs[:, order], weights[order], offsets[order], len(train)
        fit = fit_ensemble(*rows, loss, rngs[fold], job.cancelled.any, context.is_provisional)
        fold_rows = np.flatnonzero(folds == fold)
        fold_scorer = BoostedScorer(edges, keys, table[None], (fit.ensemble,), None, value_levels)
        scores[fold_rows] = fold_scorer.transform(features.take_rows(fold_rows))
        return table, fit

    tables, fits = zip(*job.map_tasks(fit_fold, fold_ids), strict=True)
    ensembles = tuple(fit.ensemble for fit in fits)
    scorer = BoostedScorer(edges, keys, np.array(tables), ensembles, None, value_levels)
    gains = _attribute_gains(np.mean([fit.feature_gains for fit in fits], axis=0), keys, sample)
    if trend and baseline:
        scorer = replace(scorer, baseline=(lookup_table := baseline.build_lookup_table()))
        all_offsets = lookup_table.transform(features.table)
        all_offsets[sampled, 0] = held_out_offsets
        scores += all_offsets
        gains[: len(features.source_columns)] += baseline.compute_variances()
        trend = replace(trend, clip_range=(float(scores.min()), float(scores.max())))
    totals = np.bincount(sample.source_columns, gains, context.input_count)
    return ScorerFit(scorer, scores, totals / (totals.sum() or 1), trend)


def _attribute_gains(gains: Floats, keys: CategoryKeys, features: FeatureTable) -> Floats:
    """Sum the trees' `gains` per column of `features`. The columns of a pair share its gain."""
    numeric, column_count = np.arange(features.numeric_count), len(features.source_columns)
    first, second = (
        np.bincount(np.append(numeric, len(numeric) + categorical), gains, column_count)
        for categorical in (keys.first, keys.second)
    )
    return (first + second) / 2

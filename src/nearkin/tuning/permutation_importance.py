"""Permutation importance: the increase in validation loss when an input column is shuffled.

Only the queries are permuted, so the folds' encoders and indexes are reused. The number of queries
is bounded. A wide table is measured by adaptive group testing: columns are permuted in groups, and
the group with the largest effect is bisected until the budget is spent.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.parallel import limit_blas_threads
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.tuning.cross_validation import CrossValidationRun, VoteParameters

# Queries over all permutations, and their neighbors per validation row. More give a lower variance
# and a slower fit.
_MAX_QUERY_COUNT, _MAX_NEIGHBORS_PER_ROW = 12_000, 1200
# Queries per permutation. A small table repeats its rows, each time with other values.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 200, 1500
# With more columns than permutations, the columns start in `_INITIAL_GROUP_COUNT` groups.
_MAX_PERMUTATION_COUNT, _INITIAL_GROUP_COUNT = 40, 16
# Permuting all columns must raise the loss by this many standard errors, or all importances are 0.
_MIN_Z_SCORE = 2.0
# The Huber loss is quadratic up to this quantile of the targets' deviations from their median.
_HUBER_QUANTILE = 0.95
# A deferred computation retains the folds. With more elements, its time is a small part of the fit.
_MAX_DEFERRED_ELEMENTS = 4_000_000


class _PermutationTest:
    """Measures loss increases on one fixed sample of a run's validation rows."""

    def __init__(
        self,
        run: CrossValidationRun,
        parameters: VoteParameters,
        features: FeatureTable,
        targets: Targets,
        sample_size: int,
        input_count: int,
    ) -> None:
        self._run, self._parameters, self._input_count = run, parameters, input_count
        self._features, self._targets = features, targets
        # A separate generator leaves the tuner's random sequence unchanged.
        rng = np.random.default_rng(0)
        validation_targets = targets.take_rows(run.validation_indices)
        self._sample_indices, self._weights = _sample_rows(validation_targets, sample_size)
        self._row_indices = run.validation_indices[self._sample_indices]
        # Replacement values follow the same weighted distribution as the loss.
        self._donor_indices = rng.choice(self._row_indices, sample_size, p=self._weights)
        deviations = np.abs(targets.values - np.median(targets.values))
        self._huber_delta = np.quantile(deviations, _HUBER_QUANTILE) or deviations.max() or 1.0
        self._base_losses = self._compute_losses(np.empty(0, np.int64))

    def measure_increase(self, column_indices: Ints) -> tuple[float, float]:
        """Return the mean loss increase with these columns permuted, and its standard error."""
        increases = self._compute_losses(column_indices) - self._base_losses
        mean = float(self._weights @ increases)
        # Repeats of one row are correlated, so they form one cluster.
        deviations = np.bincount(self._sample_indices, self._weights * (increases - mean))
        return mean, float(np.linalg.norm(deviations))

    def _compute_losses(self, column_indices: Ints) -> Floats:
        """Return the Brier score or the Huber loss of each sampled row."""
        row_indices = self._row_indices[:, None].repeat(self._input_count, axis=1)
        row_indices[:, column_indices] = self._donor_indices[:, None]
        queries = self._features.mix_rows(row_indices)
        predictions = self._run.predict_substitutes(self._sample_indices, queries, self._parameters)
        y_true = self._targets.values[self._row_indices]
        if self._targets.class_count:
            predictions[np.arange(len(y_true)), y_true] -= 1
            return (predictions**2).sum(axis=1)
        residuals = (np.abs(predictions[:, 0] - y_true) / self._huber_delta).clip(max=1e100)
        return np.where(residuals < 1, residuals**2, 2 * residuals - 1)


def _sample_rows(targets: Targets, sample_size: int) -> tuple[Ints, Floats]:
    """Draw a systematic sample, with repeats. Return ascending indices, and weights that sum to 1.

    Rare classes are oversampled, because they contribute most of the loss's variance.
    """
    weights = targets.weights / targets.weights.sum()
    factors = np.ones(len(targets))
    if targets.class_count:
        factors = np.sqrt(np.bincount(targets.values, weights))[targets.values].clip(1e-100)
    cumulative = np.cumsum(weights / factors)
    offsets = (np.arange(sample_size) + 0.5) / sample_size * cumulative[-1]
    indices = np.searchsorted(cumulative, offsets)
    return indices, factors[indices] / factors[indices].sum()


def _shrink_increases(measurements: list[tuple[float, float]]) -> Floats:
    """Subtract one standard error from each increase, unless that leaves none positive."""
    means, standard_errors = np.transpose(measurements)
    shrunk: Floats = (means - standard_errors).clip(0)
    return shrunk if shrunk.any() else means.clip(0)


def _estimate_group_effects(test: _PermutationTest, groups: list[Ints], priors: Floats) -> Floats:
    """Measure each group, and redistribute the standard errors in proportion to `priors`.

    Among many redundant columns each effect is about as large as its error. Plain shrinkage would
    then give everything to the few that were measured highest by chance.
    """
    means, standard_errors = np.transpose([test.measure_increase(group) for group in groups])
    group_priors = np.array([priors[group].sum() for group in groups])
    redistributed = (standard_errors.sum() + 1e-12) * group_priors / group_priors.sum()
    effects: Floats = (means - standard_errors).clip(0) + redistributed
    return effects


def _measure_in_groups(test: _PermutationTest, column_indices: Ints, priors: Floats) -> Floats:
    """Return the effect of each input column, from `_MAX_PERMUTATION_COUNT` permutations."""
    groups = _split_columns(column_indices, priors, _INITIAL_GROUP_COUNT)
    effects = list(_estimate_group_effects(test, groups, priors))
    for _ in range((_MAX_PERMUTATION_COUNT - _INITIAL_GROUP_COUNT) // 2):
        divisible = [index for index, group in enumerate(groups) if len(group) > 1]
        index = max(divisible, key=effects.__getitem__)
        halves = _split_columns(groups[index], priors, 2)
        half_effects = _estimate_group_effects(test, halves, priors)
        groups[index : index + 1] = halves
        effects[index : index + 1] = effects[index] * half_effects / half_effects.sum()
    column_effects = np.zeros(len(priors))
    for group, effect in zip(groups, effects, strict=True):
        column_effects[group] = effect * priors[group] / priors[group].sum()
    return column_effects


def _split_columns(column_indices: Ints, priors: Floats, group_count: int) -> list[Ints]:
    """Split columns, sorted by descending prior, into groups of about equal prior."""
    cumulative = np.cumsum(priors[column_indices])
    ends = np.searchsorted(cumulative, np.arange(1, group_count) / group_count * cumulative[-1])
    # Each group gets at least one column.
    minimum_ends = np.arange(1, group_count)
    ends = np.maximum.accumulate((ends - minimum_ends).clip(0)) + minimum_ends
    return np.split(column_indices, ends)


class DeferredImportances:
    """Importances that are computed on first use, since that can take longer than a simple fit."""

    def __init__(self, source: Floats | Callable[[], Floats]) -> None:
        self._source = source

    def get_values(self) -> Floats:
        """Compute the values if necessary, and release the training rows that this needed."""
        if callable(source := self._source):  # Concurrent callers compute the same values.
            with limit_blas_threads():
                self._source = source = source()
        return source


def defer_permutation_importances(
    run: CrossValidationRun,
    parameters: VoteParameters,
    features: FeatureTable,
    targets: Targets,
    priors: Floats,
) -> DeferredImportances:
    """See `compute_permutation_importances`. `run` can score no more parameters after this."""
    element_count = features.table.numbers.size + sum(f.encoded.embeddings.size for f in run.folds)
    if element_count > _MAX_DEFERRED_ELEMENTS or features.table.blocks:
        values = compute_permutation_importances(run, parameters, features, targets, priors)
        return DeferredImportances(values)
    run.release_neighbors()
    # The numbers may be the caller's array, which may change before they are read.
    features = features.take_rows(np.arange(len(features)))
    arguments = run, parameters, features, targets, priors
    return DeferredImportances(partial(compute_permutation_importances, *arguments))


def compute_permutation_importances(
    run: CrossValidationRun,
    parameters: VoteParameters,
    features: FeatureTable,
    targets: Targets,
    priors: Floats,
) -> Floats:
    """Return each input column's fraction of the total loss increase, or zeros without an effect.

    `priors` is each column's fraction of the final encoding's variance. It orders and groups the
    columns, and divides the effect of a group that is not bisected. A column of prior 0 is unused.
    """
    importances = np.zeros(len(priors))
    column_indices = np.argsort(-priors, kind="stable")[: np.count_nonzero(priors)]
    if not len(column_indices):
        return importances
    permutation_count = min(len(column_indices), _MAX_PERMUTATION_COUNT)
    query_count = min(
        _MAX_QUERY_COUNT, _MAX_NEIGHBORS_PER_ROW * len(run.validation_indices) // parameters.k
    )
    sample_size = np.clip(query_count // permutation_count, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
    test = _PermutationTest(run, parameters, features, targets, int(sample_size), len(priors))
    total_increase, standard_error = test.measure_increase(column_indices)
    if total_increase <= _MIN_Z_SCORE * standard_error:
        return importances
    if len(column_indices) > permutation_count:
        importances = _measure_in_groups(test, column_indices, priors)
    else:
        measurements = [test.measure_increase(column) for column in column_indices[:, None]]
        importances[column_indices] = _shrink_increases(measurements)
    return importances / (importances.sum() or 1)

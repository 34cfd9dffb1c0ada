"""Selects the features that derive from time, and the half-life, by forward validation.

Each candidate needs its own learned distance, so candidates are compared greedily, by pilot fits on
a row sample. A feature that only identifies a period fits the past well and extrapolates badly, so
the search starts without any, and keeps a change only if it clearly lowers the loss.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.preprocessing.feature_table import FeatureTable, Targets, sample_row_indices
from nearkin.preprocessing.numeric_filter import NumericFilter
from nearkin.tables.schema import Schema
from nearkin.tuning.folds import select_forecast_origins
from nearkin.tuning.settings import Settings
from nearkin.tuning.tuner import Tuner, TuningResult
from nearkin.tuning.weak_signal import compute_ranks

# More rows make the comparison less noisy, and each pilot fit slower.
_MAX_PILOT_ROWS = 12_000
# A pilot validates on this many of the latest folds, and on a coarse grid of k.
_PILOT_FOLD_COUNT, _PILOT_K_VALUES = 2, (2, 8, 25, 80)
# A column with this absolute rank correlation to the time is another measure of it.
_MIN_TIME_CORRELATION, _CORRELATION_SAMPLE_SIZE = 0.95, 2000
# A change must lower the loss by this fraction, which is twice the noise of metric learning.
_MIN_RELATIVE_GAIN = 0.02
# Candidate half-lives, as fractions of the time span. The middle one is tried first.
_HALF_LIFE_FRACTIONS = (1 / 6, 1 / 18, 1 / 54)
# The span ignores this fraction of the rows at each end, which may have mistyped dates.
_SPAN_TRIM_FRACTION = 0.01


class TimeFeatures(NamedTuple):
    """Indices of the numeric columns that derive from time. Each field is selected as a whole."""

    proxies: Ints  # Other numbers that rise or fall with time, such as a day count.
    short_cycles: Ints  # Time of day and weekday.
    yearly_cycles: Ints
    timestamps: Ints  # The time itself, and other dates that follow it.

    @property
    def monotonic_indices(self) -> Ints:
        """The columns in which a later row is outside the training range."""
        return np.append(self.proxies, self.timestamps)


class TimeSelection(NamedTuple):
    excluded_indices: Ints  # Of numeric columns, ascending.
    half_life: float | None  # In the unit of the times.


def find_time_features(
    schema: Schema, features: FeatureTable, times: Floats, time_index: int
) -> TimeFeatures:
    """Classify the numeric columns of imputed `features`. `time_index` is in `schema.columns`."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[:: -(-len(rows) // _CORRELATION_SAMPLE_SIZE)]
    time_ranks = _standardize_ranks(times[rows])
    proxies, short_cycles, yearly_cycles, timestamps = groups = [list[int]() for _ in range(4)]
    for source, first in zip(*np.unique(schema.numeric_sources, return_index=True), strict=True):
        column, ranks = (
            schema.columns[source],
            _standardize_ranks(features.table.numbers[rows, first]),
        )
        if source != time_index and abs(ranks @ time_ranks) < _MIN_TIME_CORRELATION:
            continue
        (timestamps if source == time_index or column.role == "datetime" else proxies).append(first)
        for index, name in enumerate(column.calendar_features, first + 1):
            (yearly_cycles if name == "day of year" else short_cycles).append(index)
    return TimeFeatures(*(np.array(group, np.int64) for group in groups))


def _standardize_ranks(values: AnyArray) -> Floats:
    ranks = compute_ranks(values)
    ranks -= ranks.mean()
    return ranks / (np.linalg.norm(ranks) or 1)


def tune_forward(
    time_features: TimeFeatures,
    features: FeatureTable,
    targets: Targets,
    sample_weights: Floats,
    input_count: int,
    settings: Settings,
) -> tuple[TuningResult, float | None]:
    """Run `Tuner` on the selected features. Return its result and the half-life, if any."""
    excluded_indices, half_life = _select_candidate(
        time_features, features, targets, input_count, settings
    )
    step = NumericFilter(excluded_indices)
    selected = step.transform(features)
    tuned = Tuner(selected, targets, sample_weights, input_count, settings, half_life).tune()
    encoder = replace(tuned.encoder, shared_steps=[step, *tuned.encoder.shared_steps])
    assert targets.times is not None
    origins, validation = select_forecast_origins(targets.times), tuned.validation
    periods = np.searchsorted(origins[1:], targets.times[validation.row_ids], "right")
    return tuned._replace(
        encoder=encoder, validation=validation._replace(periods=periods)
    ), half_life


def _select_candidate(
    time_features: TimeFeatures,
    features: FeatureTable,
    targets: Targets,
    input_count: int,
    settings: Settings,
) -> TimeSelection:
    """Return the candidate with the lowest forward validation loss. `targets` must have times."""
    assert targets.times is not None
    rng = settings.create_rng()
    low, high = np.nanquantile(targets.times, [_SPAN_TRIM_FRACTION, 1 - _SPAN_TRIM_FRACTION])
    rows = sample_row_indices(len(features), _MAX_PILOT_ROWS, rng)
    if len(select_forecast_origins(targets.times[rows])):
        features, targets = features.take_rows(rows), targets.take_rows(rows)
    # One seed gives all candidates the same folds. The rows are too few for instance selection.
    seed = int(rng.integers(2**31))
    pilot_settings = replace(
        settings, k=_PILOT_K_VALUES, random_state=seed, clean=False, condense=False, pca=None
    )

    def compute_loss(candidate: TimeSelection) -> float:
        selected = NumericFilter(candidate.excluded_indices).transform(features)
        if not (len(selected.source_columns) or selected.table.blocks):
            return np.inf
        arguments = targets.weights, input_count, pilot_settings, candidate.half_life
        return Tuner(selected, targets, *arguments).compute_validation_loss(_PILOT_FOLD_COUNT)

    best = TimeSelection(np.sort(np.concatenate(time_features[1:])), None)
    best_loss = compute_loss(best)

    def try_candidate(candidate: TimeSelection) -> bool:
        nonlocal best, best_loss
        loss = compute_loss(candidate)
        if is_better := loss < (1 - _MIN_RELATIVE_GAIN) * best_loss:
            best, best_loss = candidate, loss
        return is_better

    for indices in filter(len, time_features):
        try_candidate(best._replace(excluded_indices=np.setxor1d(best.excluded_indices, indices)))
    if high > low:
        longer, middle, shorter = (float(f * high - f * low) for f in _HALF_LIFE_FRACTIONS)
        is_better = try_candidate(best._replace(half_life=middle))
        try_candidate(best._replace(half_life=shorter if is_better else longer))
    return best

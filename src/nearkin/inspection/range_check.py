"""Detects query values that lie far outside the range of the training rows.

`explain` reports them per query. `RangeChecker` screens the batches of the command line.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.model import AutoModel
from nearkin.preprocessing.feature_table import sample_row_indices

# The fraction of training rows that may fail a novelty test under leave-one-out.
FALSE_POSITIVE_RATE = 0.005
# The margin beyond the training range is the length of the tail that holds `_TAIL_FRACTION` of
# the rows, and at least `_MIN_RANGE_MARGIN` of the range. Below `_SMALL_TABLE_ROWS`, that minimum
# grows as 1 / sqrt(row_count).
_TAIL_FRACTION, _MIN_RANGE_MARGIN, _SMALL_TABLE_ROWS = 0.1, 0.25, 150
_SAMPLE_SIZE = 1000
# A column is heavy-tailed if its highest 1% of values take this fraction of its range. Ordinary
# rows then exceed the maximum severalfold, so its upper bound spans this many ranges.
_HEAVY_TAIL_FRACTION, _HEAVY_TAIL_RANGE_COUNT = 0.8, 10


@dataclass(frozen=True)
class RangeThresholds:
    """For each numeric column, the bounds outside which a query is novel."""

    low: Floats
    high: Floats
    argmin: Ints
    argmax: Ints

    @classmethod
    def from_values(cls, numbers: AnyArray, sample_indices: Ints) -> Self:
        """Fit bounds that few rows exceed under leave-one-out, whatever the column count."""
        row_count, column_count = numbers.shape
        # Side 0 holds the negated values, so that both ends of a range are maxima.
        argmax = np.zeros((2, column_count), np.int64)
        maxima, second_maxima, tail_starts = np.full((3, 2, column_count), np.nan)
        for index in range(column_count):
            column = numbers[:, index].astype(np.float64) / 4  # So that no difference overflows.
            if (is_missing := np.isnan(column)).all():
                continue
            sample = np.sort(column[sample_indices][~is_missing[sample_indices]])
            sample = sample if len(sample) else column[~is_missing][:1]
            tail_size = int(_TAIL_FRACTION * len(sample)) + 1 if len(sample) > 2 else 0
            tail_starts[:, index] = -sample[tail_size], sample[-1 - tail_size]
            for side, values in enumerate(np.where(is_missing, -np.inf, [-column, column])):
                argmax[side, index] = row = values.argmax()
                maxima[side, index] = values[row]
                second_maxima[side, index] = np.delete(values, row).max(initial=-np.inf)

        def compute_margins(ends: Floats) -> Floats:
            fraction = _MIN_RANGE_MARGIN * max(1, _SMALL_TABLE_ROWS / row_count) ** 0.5
            return np.maximum(ends - tail_starts, fraction * (ends + maxima[::-1]))

        with np.errstate(all="ignore"):
            excess = (maxima - second_maxima) / compute_margins(second_maxima)
            row_excess = np.zeros(row_count)
            # A column that is constant but for one row gives that row no scale.
            np.maximum.at(row_excess, argmax, np.where(np.isfinite(excess), excess, 0))
            # Two more rows may fail, so that a typo in a small table does not widen the bounds.
            rank = max(0, row_count - 3 - int(FALSE_POSITIVE_RATE * row_count))
            margin_factor = max(1.0, np.sort(row_excess)[rank])
            negated_low, high = 4 * (maxima + margin_factor * compute_margins(maxima))
        return cls(-negated_low, high, *argmax)

    def find_outlying_columns(self, query: Floats) -> Ints:
        return np.flatnonzero((query < self.low) | (query > self.high))


class RangeChecker:
    """Compares parsed queries with a model's training rows, in its number and date columns."""

    def __init__(self, model: AutoModel) -> None:
        self._model, columns = model, model.schema.columns
        # A date's first number is its timestamp. The others are calendar features.
        sources, indices = np.unique(model.schema.numeric_sources, return_index=True)
        is_checked = np.isin([columns[source].role for source in sources], ["number", "datetime"])
        self._number_indices: Ints = indices[is_checked]
        self._columns = [columns[source] for source in sources[is_checked]]
        rng = np.random.default_rng(0)
        self._sample_indices = sample_row_indices(len(model.dataset), _SAMPLE_SIZE, rng)

    def _parse_training_rows(self, row_indices: Ints | None) -> AnyArray:
        features = self._model.parse_features(self._model.dataset.table.to_source(row_indices))
        return features.table.numbers[:, self._number_indices]

    @cached_property
    def _inner_bounds(self) -> tuple[Floats, Floats]:
        """Bounds within `_bounds`, from a sample: most batches need no other training row."""
        sample = self._parse_training_rows(self._sample_indices).astype(np.float64)
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
        margin = _MIN_RANGE_MARGIN * high - _MIN_RANGE_MARGIN * low
        return low - margin, high + margin

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        numbers = self._parse_training_rows(None)
        thresholds = RangeThresholds.from_values(numbers, self._sample_indices)
        low, high = np.fmin.reduce(numbers).astype(np.float64), np.fmax.reduce(numbers)
        sample = np.sort(numbers[self._sample_indices], axis=0)  # NaN sorts last.
        tail_indices = (0.99 * (np.count_nonzero(sample == sample, axis=0) - 1)).astype(np.int64)
        tail_starts = sample[tail_indices, np.arange(len(low))]
        # New rows ordinarily have later dates, so those get a further span.
        time_name = self._model.time_name
        is_date = [spec.role == "datetime" or spec.name == time_name for spec in self._columns]
        with np.errstate(over="ignore"):
            upper = np.where(is_date, 2 * thresholds.high - thresholds.low, thresholds.high)
            is_heavy_tailed = high - tail_starts > _HEAVY_TAIL_FRACTION * (high - low)
            heavy_tail_upper = low + _HEAVY_TAIL_RANGE_COUNT * (high - low)
        return thresholds.low, np.where(is_heavy_tailed, np.maximum(upper, heavy_tail_upper), upper)

    def find_outliers(self, numbers: AnyArray) -> tuple[Ints, str]:
        """Return the indices of the out-of-range rows, and the first one's offending column."""
        no_outliers = np.empty(0, np.int64), ""
        if not self._columns:
            return no_outliers
        if len(self._columns) < numbers.shape[1]:
            numbers = numbers[:, self._number_indices]
        low, high = self._inner_bounds
        # A column that is missing throughout the sample has NaN bounds.
        if not ((numbers < low) | (numbers > high)).any() and not np.isnan(low).any():
            return no_outliers
        low, high = self._bounds
        is_outside = (numbers < low) | (numbers > high)
        if not len(row_indices := np.flatnonzero(is_outside.any(axis=1))):
            return no_outliers
        return row_indices, self._columns[is_outside[row_indices[0]].argmax()].name

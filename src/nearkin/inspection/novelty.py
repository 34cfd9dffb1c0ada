"""Novelty detection: whether a query is unlike any training row.

Distance alone is insufficient: an encoder clips an out-of-range number, encodes an unseen category
as the average one, and may ignore a column. So `range_check` and the level counts are used too.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import Ints
from nearkin.cleaning.duplicate_records import find_first_equal_rows
from nearkin.cleaning.leave_one_out import LeaveOutBatch, LeaveOutNeighbors, MetricSpace
from nearkin.formatting import format_value
from nearkin.inspection.range_check import FALSE_POSITIVE_RATE
from nearkin.preprocessing.feature_table import sample_row_indices

# The relative margin on the quantile of nearest-neighbor distances. It also covers a learned
# distance, which fits the training rows better than new rows.
_DISTANCE_MARGIN = 0.2
# The sample for that quantile is as large as can be searched in `_MAX_SAMPLE_SECONDS`.
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_SECONDS = 100, 1000, 2.0
# Unseen levels are expected if this fraction and this count of rows have a singleton level.
_MIN_SINGLETON_FRACTION, _MIN_SINGLETON_COUNT = 0.02, 5


class NoveltyNote(NamedTuple):
    """A sentence about a query, and whether it makes the query novel."""

    text: str
    is_novel: bool


class DistanceThreshold(NamedTuple):
    """The median and the upper limit of the training rows' nearest-neighbor distances."""

    median: float
    limit: float

    @classmethod
    def from_space(
        cls, space: MetricSpace, groups: Ints | None, seconds_per_query: float = 1e-6
    ) -> Self:
        """Measure a sample. A row's duplicates and its group are excluded from its neighbors."""
        first_occurrences = find_first_equal_rows(space.matrix)
        distinct = np.flatnonzero(first_occurrences == np.arange(len(first_occurrences)))
        size = np.clip(_MAX_SAMPLE_SECONDS / seconds_per_query, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE)
        sample = distinct[sample_row_indices(len(distinct), int(size), np.random.default_rng(0))]
        has_neighbor = np.zeros(len(sample), bool)

        def run_batch(batch: LeaveOutBatch) -> None:
            has_neighbor[batch.output_indices] = True
            batch.query.run(lambda _: None)  # `run_queries` records the distances.

        space, weights = space._replace(max_neighbor_count=1), np.ones(len(first_occurrences))
        neighbors = LeaveOutNeighbors(space, first_occurrences, weights, groups)
        distances = neighbors.run_queries(sample, run_batch)[has_neighbor]
        if not len(distances := distances[np.isfinite(distances)]):
            return cls(0.0, 0.0)
        median, high = np.quantile(distances, [0.5, 1 - FALSE_POSITIVE_RATE]).tolist()
        return cls(median, high + _DISTANCE_MARGIN * abs(high))

    def create_note(self, distance: float) -> NoveltyNote:
        """Describe a `distance` above `limit`."""
        text = "Even the nearest training row is far away"
        if self.median > 0 and (ratio := float(distance) / self.median) < 1e6:
            text += f": {ratio:,.{int(ratio < 10)}f} times as far as usual"
        return NoveltyNote(f"{text}.", True)


def are_new_levels_common(level_counts: Ints) -> bool:
    """Test the Good-Turing estimate of the chance of an unseen level: the singleton fraction."""
    min_count = max(_MIN_SINGLETON_COUNT, _MIN_SINGLETON_FRACTION * level_counts.sum())
    return bool(np.count_nonzero(level_counts == 1) >= min_count)


def create_range_note(name: str, value: Any, minimum: Any, maximum: Any) -> NoveltyNote:
    """Describe a `value` outside its column's `RangeThresholds`."""
    text = "{} is {}, far outside the training range, {} to {}."
    return NoveltyNote(text.format(*map(format_value, (name, value, minimum, maximum))), True)

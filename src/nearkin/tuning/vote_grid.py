"""The votes of the validation rows for a series of k, from one set of neighbor lists."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.kernels.jit import kernel
from nearkin.kernels.vote_accumulation import TIE_TOLERANCE, VOTE_TOLERANCE
from nearkin.tuning.losses import FoldPredictions


class VoteLists(NamedTuple):
    """Each array is queries x ranks."""

    distances: Floats
    columns: Ints  # The neighbor's class, or 0 in regression.
    sample_weights: Floats
    values: Floats  # What the neighbor adds to its column: 1, or its detrended target.


@kernel
def _extend_votes(
    lists: VoteLists,
    weights: Floats,
    k: int,
    prefix_lengths: Ints,
    prefix_sums: Floats,
    means: Floats,
    top_columns: Ints,
) -> None:
    """`prefix_sums` has each query's sums over its first ranks: per column, then of the weights.

    Rows that tie with the k-th share the remaining ranks, so they stay out of the prefix.
    """
    for query in range(len(means)):
        row, columns, values = lists.distances[query], lists.columns[query], lists.values[query]
        sample_weights, prefix, sums = lists.sample_weights[query], prefix_sums[query], means[query]
        tie_start, tie_stop = k - 1, k
        while tie_start > 0 and row[tie_start - 1] >= row[k - 1] * (1 - TIE_TOLERANCE):
            tie_start -= 1
        while tie_stop < len(row) and row[tie_stop] <= row[k - 1] * (1 + TIE_TOLERANCE):
            tie_stop += 1
        total, fraction = prefix[len(sums)], (k - tie_start) / (tie_stop - tie_start)
        for rank in range(prefix_lengths[query], tie_start):
            weight = weights[query, rank] * sample_weights[rank]
            prefix[columns[rank]] += weight * values[rank]
            total += weight
        prefix_lengths[query], prefix[len(sums)] = tie_start, total
        for column in range(len(sums)):
            sums[column] = prefix[column]
        for rank in range(tie_start, tie_stop):
            weight = weights[query, min(rank, weights.shape[1] - 1)] * fraction
            weight *= sample_weights[rank]
            sums[columns[rank]] += weight * values[rank]
            total += weight
        max_mean = sums[0] / total
        for column in range(len(sums)):
            sums[column] /= total
            max_mean = max(max_mean, sums[column])
        rank, min_top_mean = 0, max_mean - VOTE_TOLERANCE * abs(max_mean)
        while rank < tie_stop - 1 and sums[columns[rank]] < min_top_mean:
            rank += 1
        top_columns[query] = columns[rank]


class RunningVote:
    """Keeps the sums of the previous k, so that an ascending series takes one pass over `lists`."""

    def __init__(self, lists: VoteLists, weights: Floats, column_count: int) -> None:
        """`weights` is queries x ranks, for at least as many ranks as the largest k."""
        self._lists, self._weights, self._k = lists, np.ascontiguousarray(weights), 0
        self._prefix_lengths = np.zeros(len(weights), np.int64)
        self._prefix_sums = np.zeros((len(weights), column_count + 1))

    def predict(self, k: int) -> FoldPredictions:
        """A tied vote goes to the class with the nearest member."""
        lengths, sums = self._prefix_lengths, self._prefix_sums
        if k < self._k:
            lengths[:], sums[:] = 0, 0
        self._k = k
        means, top_columns = np.empty((len(sums), sums.shape[1] - 1)), np.empty_like(lengths)
        _extend_votes(self._lists, self._weights, k, lengths, sums, means, top_columns)
        return FoldPredictions(means, top_columns)

"""Accumulates the votes of each query's neighbors.

Rows nearer than the k-th distance are summed in list order. Rows tied with it may be found in any
order, in groups, or by subtraction from all rows. So their votes are summed exactly, in a
fixed-point superaccumulator, and the sum is bit-identical however they were found.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.kernels.collector import NO_ROW
from nearkin.kernels.jit import jit_helper, jit_inline, kernel
from nearkin.kernels.simd import minimum, prefetch

# Distances within this relative tolerance of the k-th are tied with it.
TIE_TOLERANCE = 1e-12
# Votes within this tolerance, relative to the larger, are equal. It is well above the effect of
# summation order over a million rows.
VOTE_TOLERANCE = 1e-10
# Targets are accessed in random order, so those of a later query are prefetched.
_PREFETCH_QUERIES = 3

# Every float64 is an integer multiple of 2^-1074. Limb i holds 32 bits of that multiple, from bit
# 32 i on, so an int64 can accumulate the limbs of 2^31 votes without a carry.
LIMB_COUNT = 66
_LIMB_VALUES = np.ldexp(1.0, 32 * np.arange(LIMB_COUNT) - 1074)

# The rows of the workspace `work`, which has a column for each sum and is all zeros between
# queries. The first `work[_COUNT, 0]` entries of _USED list the columns in use. The limbs in use
# run from LIMB_COUNT - _LOW up to _HIGH.
_COUNT, _USED, _SEEN, _LOW, _HIGH, FIRST_LIMB = range(6)

# The columns of `NeighborLists.tie_ranges`.
NEAR_COUNT, TIE_STOP, TIE_COUNT = range(3)


class TargetArrays(NamedTuple):
    """The targets and sample weights. A row adds its weight to its class's sum, or else to sum 0.

    To sum 1 + i it adds its weight times target i.
    """

    # Empty in regression.
    codes: Ints
    # Rows x outputs, with no columns in classification.
    targets: Floats
    weights: Floats
    # A power of two that multiplies every weight, and keeps it below 1.
    weight_scale: float


class NeighborLists(NamedTuple):
    """One row per query, with its neighbors in order."""

    distances: Floats
    ids: Ints
    # The weights of the k ranks, at most 1 in magnitude. The two matrices above may be wider.
    weights: Floats
    # The first NEAR_COUNT rows keep their ranks. TIE_COUNT rows, if any, share the weight of the
    # other ranks: those listed from NEAR_COUNT up to TIE_STOP, and those in `Ties`.
    tie_ranges: Ints


class Ties(NamedTuple):
    """Query i ties with `included[starts[i]:starts[i + 1]]`, minus the same run of `excluded`.

    An entry v is row v, or if negative the partial sum ~v. Empty starts mean empty runs.
    """

    starts: Ints
    included: Ints
    excluded_starts: Ints
    excluded: Ints


class PartialSums(NamedTuple):
    """Exact sums of many votes. Partial sum b is `entries[starts[b]:starts[b + 1]]`."""

    starts: Ints
    # Rows of (column, limb, amount).
    entries: Ints


@jit_inline
def _get_tie_margin(distance: float) -> float:
    return TIE_TOLERANCE * abs(distance) if np.isfinite(distance) else 0.0


@kernel
def find_ties(
    distances: Floats, ids: Ints, k: int, is_complete: bool, ranges: Ints, intervals: Floats
) -> int:
    """Fill the tie `ranges`, and `intervals` with the extreme distances that tie with the k-th.

    Unless `is_complete`, a tie may extend past its list. Such a query gets a TIE_COUNT of -1.
    Return the number of those, or -1 if a list holds fewer than k rows.
    """
    open_count = 0
    for query in range(len(distances)):
        if ids[query, k - 1] == NO_ROW:
            return -1
        row, near, stop, tie_count = distances[query], k, k, 0
        low = row[k - 1] - _get_tie_margin(row[k - 1])
        high = row[k - 1] + _get_tie_margin(row[k - 1])
        while stop < len(row) and row[stop] <= high:
            stop += 1
        if stop > k:
            while near > 0 and row[near - 1] >= low:
                near -= 1
            tie_count = stop - near
            if stop == len(row) and not is_complete:
                stop, tie_count, open_count = near, -1, open_count + 1
        ranges[query, NEAR_COUNT], ranges[query, TIE_STOP], ranges[query, TIE_COUNT] = (
            near,
            stop,
            tie_count,
        )
        intervals[query, 0], intervals[query, 1] = low, high
    return open_count


@jit_inline
def _mark_column(work: Ints, column: int) -> None:
    if not work[_SEEN, column]:
        work[_SEEN, column], work[_USED, work[_COUNT, 0]] = 1, column
        work[_COUNT, 0] += 1


@jit_inline
def _mark_limbs(work: Ints, column: int, first: int, stop: int) -> None:
    _mark_column(work, column)
    work[_LOW, column] = max(work[_LOW, column], LIMB_COUNT - first)
    work[_HIGH, column] = max(work[_HIGH, column], stop)


@jit_helper
def _add_rows(
    targets: TargetArrays, rows: Ints, sign: int, partials: PartialSums, work: Ints
) -> None:
    """Add the votes of rows and partial sums to the limbs. A `sign` of -1 subtracts rows."""
    for row in rows:
        if row < 0:
            for index in range(partials.starts[~row], partials.starts[~row + 1]):
                column, limb = partials.entries[index, 0], partials.entries[index, 1]
                _mark_limbs(work, column, limb, limb + 1)
                work[FIRST_LIMB + limb, column] += partials.entries[index, 2]
            continue
        weight = targets.weights[row] * targets.weight_scale
        for term in range(1 + targets.targets.shape[1]):
            value = weight * targets.targets[row, term - 1] if term else weight
            if value == 0:
                continue
            column = targets.codes[row] if len(targets.codes) else term
            bits: Any = np.float64(abs(value)).view(np.int64)
            # |value| = mantissa x 2^(exponent - 1074), for subnormal numbers too.
            exponent: int = max((bits >> 52) - 1, 0)
            mantissa, limb, shift = bits - (exponent << 52), exponent >> 5, exponent & 31
            upper, factor = mantissa >> (32 - shift), sign if value > 0 else -sign
            _mark_limbs(work, column, limb, limb + 3)
            work[FIRST_LIMB + limb, column] += factor * ((mantissa << shift) & 0xFFFFFFFF)
            work[FIRST_LIMB + limb + 1, column] += factor * (upper & 0xFFFFFFFF)
            work[FIRST_LIMB + limb + 2, column] += factor * (upper >> 32)


@jit_inline
def _add_ties(
    targets: TargetArrays, ties: Ties, partials: PartialSums, query: int, work: Ints
) -> None:
    if len(ties.starts):
        first, stop = ties.starts[query], ties.starts[query + 1]
        _add_rows(targets, ties.included[first:stop], 1, partials, work)
    if len(ties.excluded_starts):
        first, stop = ties.excluded_starts[query], ties.excluded_starts[query + 1]
        _add_rows(targets, ties.excluded[first:stop], -1, partials, work)


@jit_inline
def _clear_column(work: Ints, column: int) -> None:
    work[_SEEN, column] = work[_LOW, column] = work[_HIGH, column] = 0


@kernel
def sum_ties(
    targets: TargetArrays, ties: Ties, partials: PartialSums, work: Ints, sums: PartialSums
) -> None:
    """Make a partial sum of each query's ties. `sums.starts` is filled even on overflow."""
    size = sums.starts[0] = 0
    for query in range(len(sums.starts) - 1):
        _add_ties(targets, ties, partials, query, work)
        for slot in range(work[_COUNT, 0]):
            column = work[_USED, slot]
            for limb in range(LIMB_COUNT - work[_LOW, column], work[_HIGH, column]):
                amount, work[FIRST_LIMB + limb, column] = work[FIRST_LIMB + limb, column], 0
                if amount and size < len(sums.entries):
                    entry = sums.entries[size]
                    entry[0], entry[1], entry[2] = column, limb, amount
                size += amount != 0
            _clear_column(work, column)
        work[_COUNT, 0], sums.starts[query + 1] = 0, size


@jit_helper
def _accumulate_votes(
    targets: TargetArrays,
    lists: NeighborLists,
    ties: Ties,
    partials: PartialSums,
    query: int,
    work: Ints,
    sums: Floats,
) -> int:
    """Add one query's votes to `sums`, which is all zeros. Return how many columns are in use."""
    near_count, tie_count = lists.tie_ranges[query, NEAR_COUNT], lists.tie_ranges[query, TIE_COUNT]
    ahead = minimum(query + _PREFETCH_QUERIES, len(lists.ids) - 1)
    for row in lists.ids[ahead, : lists.weights.shape[1]]:
        prefetch(targets.weights, 8 * row)
        if len(targets.codes):
            prefetch(targets.codes, 8 * row)
        else:
            prefetch(targets.targets, 8 * row * targets.targets.shape[1])
    if tie_count:
        tied_rows = lists.ids[query, near_count : lists.tie_ranges[query, TIE_STOP]]
        _add_rows(targets, tied_rows, 1, partials, work)
        _add_ties(targets, ties, partials, query, work)
        tie_weight = 0.0
        for rank in range(near_count, lists.weights.shape[1]):
            tie_weight += lists.weights[query, rank]
        for slot in range(work[_COUNT, 0]):
            column, total = work[_USED, slot], 0.0
            for limb in range(LIMB_COUNT - work[_LOW, column], work[_HIGH, column]):
                total += work[FIRST_LIMB + limb, column] * _LIMB_VALUES[limb]
                work[FIRST_LIMB + limb, column] = 0
            sums[column] = tie_weight * total
    for rank in range(near_count):
        # Multiplying these votes, instead of dividing the tied ones, keeps integers exact.
        row = lists.ids[query, rank]
        weight = lists.weights[query, rank] * max(tie_count, 1)
        weight *= targets.weights[row] * targets.weight_scale
        column = targets.codes[row] if len(targets.codes) else 0
        _mark_column(work, column)
        sums[column] += weight
        for output in range(targets.targets.shape[1]):
            sums[1 + output] += weight * targets.targets[row, output]
    count, work[_COUNT, 0] = work[_COUNT, 0], 0
    for slot in range(count):
        _clear_column(work, work[_USED, slot])
    return count


@kernel
def compute_weighted_means(
    targets: TargetArrays,
    lists: NeighborLists,
    ties: Ties,
    partials: PartialSums,
    work: Ints,
    sums: Floats,
    queries: Ints,
    means: Floats,
) -> int:
    """Write the means of `queries`. Return how many overflowed, or -1 if a query has no votes."""
    overflow_count = 0
    for index in range(len(queries)):
        _accumulate_votes(targets, lists, ties, partials, index, work, sums)
        if sums[0] == 0:
            return -1
        for output in range(means.shape[1]):
            mean = means[queries[index], output] = sums[1 + output] / sums[0]
            overflow_count += not np.isfinite(mean)
            sums[1 + output] = 0
        sums[0] = 0
    return overflow_count


@kernel
def compute_sparse_class_votes(
    targets: TargetArrays,
    lists: NeighborLists,
    ties: Ties,
    partials: PartialSums,
    work: Ints,
    sums: Floats,
    queries: Ints,
    first_row: int,
    coordinates: Ints,
    votes: Floats,
) -> tuple[int, int]:
    """Write the votes of each class in use, and a (query, class) pair in `coordinates` for each.

    Start at `queries[first_row]`, and stop when `votes` might not hold another query's classes.
    Return the next row and the number of entries. The time does not depend on the class count.
    """
    row, size = first_row, 0
    while row < len(queries) and size + len(sums) <= len(votes):
        class_count = _accumulate_votes(targets, lists, ties, partials, row, work, sums)
        for code in work[_USED, :class_count]:
            coordinates[size, 0], coordinates[size, 1] = queries[row], code
            votes[size], sums[code] = sums[code], 0
            size += 1
        row += 1
    return row, size


@jit_inline
def _find_nearest_top_class(
    targets: TargetArrays, lists: NeighborLists, query: int, sums: Floats, max_vote: float
) -> int:
    """Return the top class with the nearest member (the lowest code among equals), or -1."""
    distances, top_class = lists.distances[query], -1
    kth = distances[lists.weights.shape[1] - 1]
    # Row order determines which rows are listed at the k-th distance, so those ranks are ignored. A
    # top class without a nearer member has one at that distance, like every other such class.
    low, high = kth - _get_tie_margin(kth), np.inf
    for rank in range(len(distances)):
        if distances[rank] >= low or distances[rank] > high:
            break
        code = targets.codes[lists.ids[query, rank]]
        if sums[code] == max_vote:
            high = min(high, distances[rank] + _get_tie_margin(distances[rank]))
            top_class = code if top_class < 0 else min(top_class, code)
    return top_class


@kernel
def compute_class_votes(
    targets: TargetArrays,
    lists: NeighborLists,
    ties: Ties,
    partials: PartialSums,
    work: Ints,
    sums: Floats,
    queries: Ints,
    class_weights: Floats,
    by_nearest: bool,
    predicted: Ints,
    fractions: Floats,
) -> int:
    """Write the predicted classes of `queries`, and their vote `fractions` unless that is empty.

    `class_weights` multiplies the votes of each class. Return -1 if a query has no votes.
    """
    for index in range(len(queries)):
        codes = work[_USED, : _accumulate_votes(targets, lists, ties, partials, index, work, sums)]
        total, max_vote, top_class = 0.0, -np.inf, len(sums)
        for code in codes:
            sums[code] *= class_weights[code]
            total, max_vote = total + sums[code], max(max_vote, sums[code])
        if total == 0:
            return -1
        if len(fractions):  # In class order: that of `codes` depends on how ties were found.
            total = 0.0
            for code in range(len(sums)):
                total += sums[code]
        for code in codes:
            # Equal votes get equal fractions, so that their argmax is the predicted class.
            if sums[code] >= max_vote - VOTE_TOLERANCE * abs(max_vote):
                sums[code], top_class = max_vote, min(top_class, code)
        nearest = (
            _find_nearest_top_class(targets, lists, index, sums, max_vote) if by_nearest else -1
        )
        predicted[queries[index]] = top_class if nearest < 0 else nearest
        for code in codes:
            if len(fractions):
                fractions[queries[index], code] = sums[code] / total
            sums[code] = 0
    return 0

"""Collects search results: each query's k nearest rows, or all rows within its radius.

An engine is independent of k and radius. It pushes candidates, and may skip any row that lies
beyond `search_radius`.
"""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Bytes, Floats, Ints, Records
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.simd import VECTOR_WIDTH, load, store
from nearkin.kernels.sorting import (
    insert_sorted,
    precedes,
    select_smallest,
    sort_distances,
    sort_smallest,
)

PAIR_DTYPE = np.dtype([("query", np.int64), ("group", np.int64), ("distance", np.float64)])
NO_ROW = np.iinfo(np.int64).max

# Up to this k a query's list is kept sorted. Above it, the list is a reservoir with quickselect.
MAX_SORTED_K = 64


class Collector(NamedTuple):
    """The results for one batch of queries."""

    # With k = 0 the search is by radius, and fills `matches`. Otherwise it fills the top-k lists.
    k: int
    # Per query, the distance beyond which no row can enter the result.
    search_radius: Floats
    # Per query, the minimum distance of a radius match. Empty unless k is 0.
    min_distance: Floats
    # Per query, a list of `get_list_capacity(k)` entries, and the number in use.
    distances: Floats
    ids: Ints
    counts: Ints
    matches: Records
    # One element: the number of matches so far. It exceeds `len(matches)` on overflow.
    match_count: Ints
    # Engines push groups of identical rows: see `DuplicateGroups`. If `members` is empty too, each
    # group is the row of the same index.
    starts: Ints
    members: Ints
    # Per row, whether it may enter a top-k list. Empty if all may.
    row_mask: Bytes
    # One flag, set from another thread to end the search early.
    cancelled: Bytes


def get_list_capacity(k: int) -> int:
    """A larger reservoir needs selection less often, but updates the search radius later."""
    return k if k <= MAX_SORTED_K else 2 * k


@jit_inline
def should_stop(collector: Collector) -> bool:
    """Return whether the batch is cancelled, or `matches` has overflowed."""
    return (collector.cancelled[0] != 0) | (collector.match_count[0] > len(collector.matches))


@jit_inline
def shrink_reservoir(collector: Collector, query: int) -> None:
    """Reduce a query's reservoir of at least k rows to about k, and shrink its search radius."""
    k, count, distances = collector.k, collector.counts[query], collector.distances[query]
    count = select_smallest(distances[:count], collector.ids[query, :count], k, k + (k >> 3))
    collector.counts[query], collector.search_radius[query] = count, distances[count - 1]


@jit_inline
def _insert_neighbor(collector: Collector, query: int, distance: float, row: int) -> None:
    """Add a row within the search radius to a query's list, and shrink the radius if possible."""
    distances, ids = collector.distances[query], collector.ids[query]
    k, count = collector.k, collector.counts[query]
    if k <= MAX_SORTED_K:
        if count < k or precedes(distance, row, distances[k - 1], ids[k - 1]):
            count += count < k
            index = count - 1
            while index >= VECTOR_WIDTH and distance < distances[index - VECTOR_WIDTH]:
                index -= VECTOR_WIDTH
                store(distances, index + 1, load(distances, index))
                store(ids, index + 1, load(ids, index))  # It only moves their bits.
            insert_sorted(distances, ids, 0, index, distance, row)
        collector.counts[query] = count
        if count == k:
            collector.search_radius[query] = distances[k - 1]
    else:
        distances[count], ids[count], collector.counts[query] = distance, row, count + 1
        if count + 1 == len(ids) or (count + 1 == k and collector.search_radius[query] == np.inf):
            shrink_reservoir(collector, query)


@jit_inline
def _get_member_range(collector: Collector, group: int) -> tuple[int, int]:
    if len(collector.starts):
        return collector.starts[group], collector.starts[group + 1]
    return group, group + 1


@jit_inline
def _get_member(collector: Collector, position: int) -> int:
    return collector.members[position] if len(collector.members) else position


@jit_inline
def _is_allowed(collector: Collector, row: int) -> bool:
    return not len(collector.row_mask) or collector.row_mask[row] != 0


@jit_inline
def is_group_masked(collector: Collector, group: int) -> bool:
    """Return whether a row mask excludes every row of `group`."""
    if not len(collector.row_mask):
        return False
    start, stop = _get_member_range(collector, group)
    while start < stop and not _is_allowed(collector, _get_member(collector, start)):
        start += 1
    return start == stop


@jit_inline
def push_candidate(collector: Collector, query: int, group: int, distance: float) -> None:
    """Record one distance. Each group may be pushed to each query at most once."""
    if not distance <= collector.search_radius[query]:
        return
    if collector.k == 0:
        if distance < collector.min_distance[query]:
            return
        if collector.match_count[0] < len(collector.matches):
            match = collector.matches[collector.match_count[0]]
            match["query"], match["group"], match["distance"] = query, group, distance
        collector.match_count[0] += 1
        return
    start, stop = _get_member_range(collector, group)
    remaining = collector.k  # A group's rows ascend, so only its first k can be among the nearest.
    while start < stop and remaining and distance <= collector.search_radius[query]:
        row = _get_member(collector, start)
        if _is_allowed(collector, row):
            _insert_neighbor(collector, query, distance, row)
            remaining -= 1
        start += 1


@kernel
def write_nearest(
    collector: Collector, output_rows: Ints, self_ids: Ints, distances: Floats, ids: Ints
) -> None:
    """Write each query's nearest rows, in order, to its row of `distances` and `ids`.

    If `self_ids` is not empty, that row is excluded for each query. A short list is padded.
    """
    for query in range(len(output_rows)):
        count, output_row = collector.counts[query], output_rows[query]
        row_distances, row_ids = collector.distances[query, :count], collector.ids[query, :count]
        if collector.k > MAX_SORTED_K:
            sort_distances(row_distances, row_ids, collector.k)
        self_id, rank = self_ids[query] if len(self_ids) else -1, 0
        out_distances, out_ids = distances[output_row], ids[output_row]
        for index in range(count):
            if rank == len(out_ids):
                break
            row = row_ids[index]
            out_distances[rank], out_ids[rank] = row_distances[index], row
            rank += row != self_id
        for index in range(rank, len(out_ids)):
            out_distances[index], out_ids[index] = np.inf, NO_ROW


@kernel
def group_matches_by_query(
    matches: Records, offsets: Ints, distances: Floats, groups: Ints, by_group: bool
) -> None:
    """Counting sort the matches by query and, if `by_group`, sort each query's by group.

    `offsets` must be zeros, two more than the queries. All but the last then delimit the lists.
    """
    for match in matches:
        offsets[match["query"] + 2] += 1
    for query in range(len(offsets) - 2):
        offsets[query + 2] += offsets[query + 1]
    for match in matches:
        index = offsets[match["query"] + 1]
        distances[index], groups[index] = match["distance"], match["group"]
        offsets[match["query"] + 1] = index + 1
    for query in range(len(offsets) - 2 if by_group else 0):
        start, stop = offsets[query], offsets[query + 1]
        for index in range(start + 1, stop):  # Most engines push the groups in order.
            if groups[index] < groups[index - 1]:
                sort_smallest(groups[start:stop], distances[start:stop], stop - start)
                break


@kernel
def sort_lists(offsets: Ints, distances: Floats, ids: Ints) -> None:
    """Sort each list, which runs from one offset to the next, by (distance, id)."""
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        sort_distances(distances[start:stop], ids[start:stop], stop - start)


@jit_inline
def _push_or_infinity(collector: Collector, query: int, group: int, distance: float) -> None:
    # A NaN distance counts as infinite, so that every query still gets k neighbors.
    push_candidate(collector, query, group, np.inf if np.isnan(distance) else distance)


@kernel
def push_distance_block(
    collector: Collector, first_query: int, first_group: int, distances: Floats
) -> None:
    """Push `distances[i, j]` as the candidate `first_group + j` of query `first_query + i`."""
    for row in range(distances.shape[0]):
        query = first_query + row
        radius = collector.search_radius[query]
        for column in range(distances.shape[1]):
            if not distances[row, column] > radius:
                _push_or_infinity(collector, query, first_group + column, distances[row, column])
                radius = collector.search_radius[query]


@kernel
def push_pairs(collector: Collector, queries: Ints, groups: Ints, distances: Floats) -> None:
    """Push `groups[i]` as a candidate of `queries[i]`, at `distances[i]`."""
    for pair in range(len(distances)):
        _push_or_infinity(collector, queries[pair], groups[pair], distances[pair])

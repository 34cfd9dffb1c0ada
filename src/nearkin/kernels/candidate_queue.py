"""Queues the rows that pass the microkernel, and refines them with exact distances.

A candidate whose estimated distance is within the search radius is refined promptly, because it
shrinks the radius. Any other passed only by the codes' error margin. It is deferred to the end of
the scan, when the final radius prunes nearly all such rows by their lower bounds.
"""

import numpy as np

from nearkin.kernels.bounding_norm import BoundingNorm, to_point_radius
from nearkin.kernels.collector import (
    MAX_SORTED_K,
    Collector,
    is_group_masked,
    push_candidate,
    shrink_reservoir,
)
from nearkin.kernels.distance import compute_pair_distances
from nearkin.kernels.jit import jit_helper, jit_inline
from nearkin.kernels.microkernel import LANE_BITS, TILE_QUERIES
from nearkin.kernels.partition_tree import get_row_index
from nearkin.kernels.refinement_codes import filter_candidates
from nearkin.kernels.scan_state import ScanBudget, ScanLayout, ScanQueries, ScanWorkspace
from nearkin.kernels.score_bounds import convert_score, set_threshold
from nearkin.kernels.simd import maximum, minimum, pop_lowest_bit

# Prompt candidates that are refined together, so that their cache misses overlap.
PROMPT_CAPACITY = 256
# A projection underestimates a distance, so a row must be this much nearer to be refined promptly.
_PROJECTED_RADIUS_FRACTION = 0.85


@jit_inline
def _make_range_mask(start: int, stop: int) -> int:
    """Return a 64-bit mask of the bit positions `start:stop`, which may be out of range."""
    from_start = -1 << maximum(start, 0) if start < 64 else 0
    from_stop = -1 << maximum(stop, 0) if stop < 64 else 0
    return from_start & ~from_stop


@jit_inline
def update_radius(
    norm: BoundingNorm, queries: ScanQueries, work: ScanWorkspace, collector: Collector, query: int
) -> None:
    """Convert a query's search radius to a distance between points."""
    progress, radius = work.progress[query], collector.search_radius[queries.first + query]
    progress["search_radius"] = radius
    progress["radius"] = to_point_radius(norm, radius) + queries.margins[query]


@jit_inline
def update_threshold(norm: BoundingNorm, work: ScanWorkspace, slot: int) -> None:
    """Set the microkernel's threshold for the query in `slot`."""
    bound = work.bounds[slot]
    radius = work.progress[bound["query"]]["radius"]
    set_threshold(norm, bound, radius, work.terms[slot // TILE_QUERIES], slot % TILE_QUERIES)


@jit_inline
def _get_pair_radius(
    norm: BoundingNorm, queries: ScanQueries, collector: Collector, radius: float, group: int
) -> float:
    """Return the query's `radius` or, in a self-join, the larger one of the pair."""
    if len(queries.row_limits):
        return maximum(to_point_radius(norm, collector.search_radius[group]), radius)
    return radius


@jit_helper
def queue_hits(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    hit_count: int,
    first_slot: int,
    score_row: int,
    first_row: int,
    start: int,
    stop: int,
) -> None:
    """Queue the rows of `work.hits` within `start:stop`, and replace their scores by NaN.

    The scores of `first_slot` are in `score_row`, and start at `first_row`. The thresholds must be
    those with which the scores were computed.
    """
    counters, norm = work.counters[0], layout.norm
    prompt_count, deferred_count = counters["prompt"], counters["deferred"]
    fraction = _PROJECTED_RADIUS_FRACTION if len(layout.refinement.errors) else 1.0
    for hit in range(hit_count):
        lane = work.hits[2 * hit + 1] & ((1 << LANE_BITS) - 1)
        offset = work.hits[2 * hit + 1] >> LANE_BITS
        bound, row = work.bounds[first_slot + lane], first_row + offset
        query, scores = bound["query"], work.scores[score_row + lane, offset:]
        progress, mask = work.progress[query], work.hits[2 * hit]
        if (row < start) | (row + 64 > stop):  # Adjacent leaves share their first and last panels.
            mask &= _make_range_mask(start - row, stop - row)
        if (row + 64 > progress["start"]) & (row < progress["stop"]):
            mask &= ~_make_range_mask(progress["start"] - row, progress["stop"] - row)
        while mask:
            bit, mask = pop_lowest_bit(mask)
            score, step = scores[bit], layout.codes.scales[row + bit]
            scores[bit], group = np.nan, get_row_index(layout.order, row + bit)
            if is_group_masked(collector, group):
                continue
            radius = _get_pair_radius(norm, queries, collector, progress["radius"], group)
            lower, is_prompt = convert_score(norm, bound, score, step, radius * fraction)
            is_prompt |= collector.k == 0
            prompt, deferred = work.prompt[prompt_count], work.deferred[deferred_count]
            prompt["query"] = deferred["query"] = query
            prompt["group"] = deferred["group"] = group
            deferred["distance"] = lower
            prompt_count += is_prompt
            deferred_count += not is_prompt
    queued = prompt_count - counters["prompt"] + deferred_count - counters["deferred"]
    counters["credit"] -= queued * budget.candidate_seconds if collector.k else 0.0
    counters["prompt"], counters["deferred"] = prompt_count, deferred_count


@jit_inline
def _refine_prompt(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
) -> None:
    counters, norm = work.counters[0], layout.norm
    count, counters["prompt"] = counters["prompt"], 0
    if len(layout.refinement.errors):
        counters["credit"] -= count * budget.exact_seconds / 4
        radii = collector.search_radius[queries.first :]
        count = filter_candidates(
            norm, layout.refinement, queries.refinement, radii, work.prompt, count
        )
    pairs, match_count = work.prompt[:count], collector.match_count[0]
    compute_pair_distances(layout.rows, layout.metric, queries.rows, pairs, work.scratch)
    for index in range(count << (len(queries.row_limits) > 0)):
        pair = pairs[index if index < count else index - count]
        query, group = queries.first + pair["query"], pair["group"]
        query, group = (query, group) if index < count else (group, query)
        push_candidate(collector, query, group, pair["distance"])
    for index in range(count):
        query = pairs[index]["query"]
        if collector.search_radius[queries.first + query] != work.progress[query]["search_radius"]:
            update_radius(norm, queries, work, collector, query)
            slot = work.progress[query]["slot"]
            if work.bounds[slot]["query"] == query:
                update_threshold(norm, work, slot)
    counters["exact"] += count
    # No other method would have saved the distance of a match.
    match_count = collector.match_count[0] - match_count
    counters["credit"] -= (count - match_count) * budget.exact_seconds


@jit_helper
def refine_candidates(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    is_final: bool,
) -> None:
    """Refine the prompt candidates, and the deferred ones if `is_final` or their queue is full."""
    counters = work.counters[0]
    count = counters["deferred"] if is_final or counters["deferred"] > work.deferred_capacity else 0
    # Unless it is final, a first pass only drops the candidates that the current radii prune.
    index, kept_count, is_refining = 0, 0, is_final
    while True:
        _refine_prompt(layout, queries, work, budget, collector)
        for query in range(len(queries.points) if is_final and index == 0 else 0):
            if collector.k > MAX_SORTED_K and collector.counts[query] >= collector.k:
                shrink_reservoir(collector, query)
                update_radius(layout.norm, queries, work, collector, query)
        if index == count and not is_refining and 2 * kept_count > work.deferred_capacity:
            index, count, kept_count, is_refining = 0, kept_count, 0, True
        if index == count or counters["credit"] < 0:
            break
        prompt_count = 0
        while index < count and prompt_count < PROMPT_CAPACITY:
            pair = work.deferred[index]
            query, group, lower = pair["query"], pair["group"], pair["distance"]
            radius = work.progress[query]["radius"]
            is_kept = not lower > _get_pair_radius(layout.norm, queries, collector, radius, group)
            out = work.prompt[prompt_count] if is_refining else work.deferred[kept_count]
            out["query"], out["group"], out["distance"] = query, group, lower
            prompt_count += is_kept & is_refining
            kept_count += is_kept & (not is_refining)
            index += 1
        counters["prompt"] = prompt_count
    if count:
        counters["deferred"] = minimum(kept_count, count)

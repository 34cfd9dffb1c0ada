"""The quantized scan of a batch: boxes prune leaves, codes prune rows, exact distances refine.

A query with an infinite search radius first gets a tight one from a range of its own leaf, whose
scores are all stored and then taken in ascending order. Then the batch traverses the tree together,
so that a leaf's codes are loaded once for all the queries that need them. A query whose search
radius is NaN is skipped.
"""

import numpy as np

from nearkin.kernels.bounding_norm import reduce_distance
from nearkin.kernels.candidate_queue import (
    PROMPT_CAPACITY,
    queue_hits,
    refine_candidates,
    update_radius,
    update_threshold,
)
from nearkin.kernels.collector import Collector, should_stop
from nearkin.kernels.jit import fix_signature, jit_helper, jit_inline, kernel
from nearkin.kernels.microkernel import (
    FIND_HITS,
    FIND_JOIN_HITS,
    JOIN_THRESHOLD,
    THRESHOLD,
    TILE_QUERIES,
    WRITE_SCORES,
    scan_query,
    scan_tile,
)
from nearkin.kernels.partition_tree import get_near_child, is_box_beyond
from nearkin.kernels.references import as_reference
from nearkin.kernels.scalar_quantizer import SCORE_TOLERANCE
from nearkin.kernels.scan_state import ScanBudget, ScanLayout, ScanQueries, ScanWorkspace
from nearkin.kernels.score_bounds import compute_row_limit, encode_tile
from nearkin.kernels.score_selection import (
    SCORE_BLOCK,
    estimate_kth_score,
    find_hits,
    subtract_scaled,
    summarize_scores,
)
from nearkin.kernels.simd import maximum, minimum

# Codes scanned by all queries before moving on: they should stay in the L1 cache.
_CHUNK_BYTES = 16384
MAX_CHUNK_ROWS = 1024
# The scores of an initial range have this many columns of padding, for panels and score blocks.
SCORE_PADDING = 2 * SCORE_BLOCK + 16


@jit_inline
def _is_stopped(work: ScanWorkspace, collector: Collector) -> bool:
    return should_stop(collector) | (work.counters[0]["credit"] < 0)


@jit_inline
def _add_credit(work: ScanWorkspace, budget: ScanBudget) -> None:
    if work.counters[0]["credit"] >= 0:  # Once it is negative, work has been skipped.
        work.counters[0]["credit"] += budget.query_seconds


@jit_helper
def _fill_slots(
    layout: ScanLayout, queries: ScanQueries, work: ScanWorkspace, leaf: int, depth: int, count: int
) -> None:
    """Encode the first `count` of `work.active[depth]` with a leaf's quantizer."""
    for slot in range(count):
        query, bound = work.active[depth, slot], work.bounds[slot]
        radius = work.progress[query]["radius"]
        radius = radius if radius < np.inf else work.counters[0]["last_radius"]
        # The row limits of a self-join hold only for the far bound, which a long radius selects.
        bound["query"], bound["radius"] = query, np.inf if len(queries.row_limits) else radius
        work.progress[query]["slot"] = slot
    for slot in range(0, count, TILE_QUERIES):
        leaf_data = layout.norm, layout.codes, layout.bounds[leaf], layout.quantizers[leaf]
        bounds, tile = work.bounds[slot : minimum(slot + TILE_QUERIES, count)], slot // TILE_QUERIES
        encode_tile(
            *leaf_data, queries.points, bounds, work.group, work.tiles[tile], work.terms[tile]
        )
    for slot in range(count):
        update_threshold(layout.norm, work, slot)
    for slot in range(count, count + (-count) % TILE_QUERIES):  # No score is at most NaN.
        terms, lane = work.terms[slot // TILE_QUERIES], slot % TILE_QUERIES
        terms[THRESHOLD + lane] = terms[JOIN_THRESHOLD + lane] = np.nan
        work.bounds[slot]["query"] = -1


@jit_inline
def _get_slot_step(slot: int, count: int) -> int:
    """One or two remaining queries are scanned faster alone than in a tile."""
    return TILE_QUERIES if count - slot > 2 else 1


@jit_helper
def _scan_panels(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    slot: int,
    step: int,
    start: int,
    stop: int,
    mode: int,
    first_score: int,
) -> int:
    """Run the microkernel for `step` slots. Their scores start at the flat index `first_score`."""
    codes, (tile, lane) = layout.codes, divmod(slot, TILE_QUERIES)
    rows = codes.kind, codes.step_count, codes.panels, codes.scales, codes.norms, queries.row_limits
    row, column = divmod(first_score, work.scores.shape[1])
    output = mode, work.scores[row, column:], work.scores.shape[1], work.hits
    operands = *rows, work.tiles[tile], work.terms[tile], lane, work.tile_scratch, start, stop
    return scan_query(*operands, *output) if step == 1 else scan_tile(*operands, *output)


@jit_inline
def _count_chunk_panels(layout: ScanLayout) -> int:
    panel_count = _CHUNK_BYTES // (4 * layout.codes.panels.shape[1])
    return maximum(1, minimum(panel_count, MAX_CHUNK_ROWS >> layout.codes.panel_bits))


@jit_inline
def _select_from_scores(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    slot: int,
    start: int,
    stop: int,
) -> None:
    """Refine a query's k lowest scores, then queue the other rows that may be within its radius."""
    first_row, bound = start & (-1 << layout.codes.panel_bits), work.bounds[slot]
    scores = work.scores[slot, : (stop - first_row + SCORE_BLOCK - 1) & -SCORE_BLOCK]
    for index in range(start - first_row):
        scores[index] = np.nan
    for index in range(stop - first_row, len(scores)):
        scores[index] = np.nan
    progress, rank, is_last = work.progress[bound["query"]], collector.k, False
    summary = work.summary[: summarize_scores(scores, work.summary)]
    _add_credit(work, budget)
    while not is_last:
        if progress["radius"] == np.inf:  # Masked and removed rows can make it take several rounds.
            threshold, rank = estimate_kth_score(scores, summary, rank, work.minima), 4 * rank
            is_last = threshold == np.inf
        else:
            if bound["radius_bias"]:  # The scores were computed without it.
                factor = bound["radius_bias"] * (1 + SCORE_TOLERANCE)
                subtract_scaled(scores, layout.codes.scales[first_row:], factor)
                summarize_scores(scores, summary)
            terms, is_last = work.terms[slot // TILE_QUERIES], True
            threshold = np.float64(terms[THRESHOLD + slot % TILE_QUERIES])
        hits = find_hits(scores, summary, threshold, work.hits), slot, slot, first_row
        queue_hits(layout, queries, work, budget, collector, *hits, start, stop)
        refine_candidates(layout, queries, work, budget, collector, False)
    progress["start"], progress["stop"] = start, stop
    work.counters[0]["last_radius"] = progress["radius"]


@jit_inline
def _search_initial_ranges(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    leaf: int,
    count: int,
) -> None:
    """Search the first rows of a leaf, for the first `count` of `work.active[0]`."""
    start, bits, stride = layout.nodes[leaf]["start"], layout.codes.panel_bits, work.scores.shape[1]
    stop = minimum(layout.nodes[leaf]["stop"], start + stride - SCORE_PADDING)
    _fill_slots(layout, queries, work, leaf, 0, count)
    first, end, chunk = start >> bits, ((stop - 1) >> bits) + 1, _count_chunk_panels(layout)
    for panel in range(first, end, chunk):
        slot, last, column = 0, minimum(panel + chunk, end), (panel - first) << bits
        while slot < count:
            step, index = _get_slot_step(slot, count), slot * stride + column
            _scan_panels(layout, queries, work, slot, step, panel, last, WRITE_SCORES, index)
            slot += step
    for slot in range(count):
        if not _is_stopped(work, collector):
            _select_from_scores(layout, queries, work, budget, collector, slot, start, stop)


@jit_inline
def _find_initial_radii(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
) -> None:
    """Search the leaves of the queries without a radius. Consecutive ones share a leaf's codes."""
    group_leaf, count, needs_radius = 0, 0, collector.k > 0 and not len(queries.row_limits)
    for query in range(len(queries.points) + 1):
        leaf = -1
        if query < len(queries.points):
            work.progress[query]["start"] = work.progress[query]["stop"] = 0
            update_radius(layout.norm, queries, work, collector, query)
            if needs_radius and collector.search_radius[queries.first + query] == np.inf:
                leaf = queries.leaves[query] if len(queries.leaves) else 0
                while layout.nodes[leaf]["left"]:
                    leaf = get_near_child(layout.nodes[leaf], queries.points[query])
            if leaf < 0 or layout.nodes[leaf]["start"] == layout.nodes[leaf]["stop"]:
                _add_credit(work, budget)
                continue
        if count and (leaf != group_leaf or count == len(work.scores)):
            if not _is_stopped(work, collector):
                _search_initial_ranges(layout, queries, work, budget, collector, group_leaf, count)
            count = 0
        if leaf >= 0:
            work.active[0, count], group_leaf = query, leaf
            count += 1


@jit_inline
def _scan_leaf(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    start: int,
    stop: int,
    count: int,
) -> None:
    """Scan the rows `start:stop` for the queries in the first `count` slots."""
    bits, counters, chunk = layout.codes.panel_bits, work.counters[0], _count_chunk_panels(layout)
    mode = FIND_JOIN_HITS if len(queries.row_limits) else FIND_HITS
    first, end = start >> bits, ((stop - 1) >> bits) + 1
    while first < end and not _is_stopped(work, collector):
        last, slot = minimum(first + chunk, end), 0
        if mode == FIND_JOIN_HITS:
            for row in range(maximum(first << bits, start), minimum(last << bits, stop)):
                radius, scale = collector.search_radius[row], layout.quantizers[0]["scale"]
                queries.row_limits[row] = compute_row_limit(layout.norm, radius, scale)
        while slot < count:
            step = _get_slot_step(slot, count)
            hit_count = _scan_panels(layout, queries, work, slot, step, first, last, mode, 0)
            if hit_count:
                hits = hit_count, slot, 0, first << bits
                queue_hits(layout, queries, work, budget, collector, *hits, start, stop)
            slot += step
            if (
                counters["prompt"] > (PROMPT_CAPACITY if slot < count else 0)
                or counters["deferred"] > work.deferred_capacity
            ):
                refine_candidates(layout, queries, work, budget, collector, False)
                slot = count if _is_stopped(work, collector) else slot
        first = last


@fix_signature
@kernel
def scan_quantized(
    layout: ScanLayout,
    queries: ScanQueries,
    work: ScanWorkspace,
    budget: ScanBudget,
    collector: Collector,
    credit: float,
) -> float:
    """Push to each query every row that may be within its search radius.

    Return the remaining credit. If it is negative, the search is incomplete.
    """
    layout, queries = as_reference(layout), as_reference(queries)
    work, collector = as_reference(work), as_reference(collector)
    active, stack, norm, count = work.active, work.stack, layout.norm, 0
    counters = work.counters[0]
    counters["prompt"] = counters["deferred"] = counters["exact"] = 0
    counters["credit"], counters["last_radius"] = credit, 0.0
    _find_initial_radii(layout, queries, work, budget, collector)
    for query in range(len(queries.points)):
        active[0, count] = query
        count += not np.isnan(collector.search_radius[queries.first + query])
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, 0, count
    top = 1
    while top and not _is_stopped(work, collector):
        top -= 1
        node_index, depth, parent_query_count = stack[top, 0], stack[top, 1], stack[top, 2]
        node, box, count = layout.nodes[node_index], layout.bounds[node_index], 0
        parent, passed = active[depth], active[depth + 1]
        # In a self-join, a row's radius may reach a query whose own radius does not.
        is_tested = not (len(queries.row_limits) or np.isnan(node["split_value"]))
        start = node["stop"]  # The first row that one of the queries has not searched.
        for index in range(parent_query_count if node["start"] < node["stop"] else 0):
            query = parent[index]
            progress = work.progress[query]
            is_started = progress["start"] == node["start"]
            first_new = progress["stop"] if is_started else node["start"]
            limit = reduce_distance(norm, progress["radius"])
            is_beyond = is_tested and is_box_beyond(norm, box, queries.points[query], limit)
            is_passed = (first_new < node["stop"]) & (not is_beyond)
            start = minimum(maximum(first_new, node["start"]), start) if is_passed else start
            passed[count] = query
            count += is_passed
        if count and node["left"]:
            near = node["left"]  # A fixed radius cannot shrink, and ordered matches need no sort.
            if collector.k:
                near = get_near_child(node, queries.points[passed[count >> 1]])
            for child in (2 * node["left"] + 1 - near, near):
                stack[top, 0], stack[top, 1], stack[top, 2] = child, depth + 1, count
                top += 1
        elif count:
            work.counters[0]["credit"] -= count * budget.visit_seconds
            _fill_slots(layout, queries, work, node_index, depth + 1, count)
            _scan_leaf(layout, queries, work, budget, collector, start, node["stop"], count)
    if counters["credit"] >= 0:
        refine_candidates(layout, queries, work, budget, collector, True)
    return counters["credit"]

"""Finds the nearest rows among those that a mask allows.

The engine can skip the other rows as it finds them, which costs little while they are few or the
queries are. Otherwise it is faster to build an engine of the allowed rows alone.
"""

import time

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.engine import Engine, remove_self
from nearkin.engines.segmented import EngineBuilder

# Queries that are searched in place first: a mask that hides the rows near them slows that down.
_PILOT_QUERY_COUNT = 12
# The time to copy and to index a row, and an element of it, and to set up an engine.
_ROW_SECONDS, _ELEMENT_SECONDS, _SETUP_SECONDS = 3e-8, 2e-9, 1e-4
# The time to skip a row that is nearer than the k-th allowed one, with those that pass on the way.
_SKIP_SECONDS = 6e-8


def find_nearest_masked(
    engine: Engine,
    build: EngineBuilder,
    queries: AnyArray | None,
    k: int,
    threads: int | None,
    row_mask: AnyArray,
    allowed_count: int,
) -> tuple[Floats, Ints]:
    """Do as `Engine.find_nearest` with `row_mask`, which has `allowed_count` true elements."""
    rows, fraction = engine.get_rows(), allowed_count / len(row_mask)
    query_count = len(row_mask) if queries is None else len(queries)
    build_seconds = _SETUP_SECONDS + allowed_count * (
        _ROW_SECONDS + rows.shape[1] * _ELEMENT_SECONDS
    )
    skip_seconds = min(k / fraction - k, len(row_mask)) * _SKIP_SECONDS
    if query_count * skip_seconds < build_seconds:
        engine.plan_search(queries, query_count, k, threads)
        query_seconds = engine.estimate_query_seconds(k)
        if query_count > 2 * _PILOT_QUERY_COUNT:
            skip_seconds = max(skip_seconds, _time_skipping(engine, queries, k, row_mask))
        if query_count * (skip_seconds + query_seconds * (1 - fraction) / 2) < build_seconds:
            return engine.find_nearest(queries, k, threads, None, row_mask)
        engine.record_queries(query_count)
    indices = np.flatnonzero(row_mask)
    subset = build(rows[indices], threads)
    if queries is not None:
        distances, found = subset.find_nearest(queries, k, threads)
        return distances, indices[found]
    distances, found = subset.find_nearest(rows, k + 1, threads)
    return remove_self(distances, indices[found], np.arange(query_count))


def _time_skipping(engine: Engine, queries: AnyArray | None, k: int, row_mask: AnyArray) -> float:
    """Measure how much longer a query takes with the mask than without it."""
    seconds = []
    for mask in (None, row_mask):
        start = time.perf_counter()
        engine.find_nearest(queries, k, 1, range(_PILOT_QUERY_COUNT), mask)
        seconds.append(time.perf_counter() - start)
    return (seconds[1] - seconds[0]) / _PILOT_QUERY_COUNT

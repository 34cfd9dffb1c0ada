"""Worker tasks that search one shard, and that merge the results of several."""

from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.brute_force import push_candidates
from nearkin.engines.duplicate_groups import DuplicateGroups
from nearkin.engines.engine import create_top_k_collector
from nearkin.kernels.collector import write_nearest
from nearkin.search.index import Index

# Distances and row ids, each with one row per query.
ShardNeighbors = tuple[Floats, Ints]
# Each match's query index, distance and row id. Dask moves three arrays faster than one per query.
ShardMatches = tuple[Ints, Floats, Ints]

# A worker runs one task on each of its threads.
THREADS_PER_TASK = 1


class Shard:
    """An index of `rows`, or of `rows[mask]`. Their ids start at `first_id`."""

    def __init__(
        self, rows: AnyArray, first_id: int, index_params: dict[str, Any], mask: Any = None
    ) -> None:
        self.row_range = range(first_id, first_id + len(rows))
        self._active_indices = None if mask is None or mask.all() else np.flatnonzero(mask)
        rows = rows if self._active_indices is None else rows[self._active_indices]
        self.index = Index(rows, **index_params, threads=THREADS_PER_TASK) if len(rows) else None
        self._byte_count = rows.nbytes + rows.size + 16 * len(rows)

    def __sizeof__(self) -> int:
        # Dask uses this to decide whether to move a result or spill it to disk.
        return self._byte_count

    def indices_to_ids(self, indices: Ints) -> Ints:
        offsets = indices if self._active_indices is None else self._active_indices[indices]
        return self.row_range.start + offsets

    def ids_to_indices(self, ids: Ints) -> Ints:
        rows = ids - self.row_range.start
        return rows if self._active_indices is None else self._active_indices.searchsorted(rows)


def get_shard_rows(shard: Shard, ids: range) -> AnyArray:
    """Return the rows `ids` of a shard that has no mask."""
    assert shard.index
    return shard.index.engine.get_rows()[shard.ids_to_indices(np.arange(ids.start, ids.stop))]


def find_nearest(shard: Shard, queries: AnyArray, k: int) -> ShardNeighbors:
    """Return each query's `k` nearest rows in `shard`, or all of them if there are fewer."""
    if shard.index is None:
        return np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int64)
    k = min(k, len(shard.index))
    distances, indices = shard.index.engine.find_nearest(queries, k, THREADS_PER_TASK)
    return distances, shard.indices_to_ids(indices)


def merge_nearest(k: int, self_ids: range | None, *lists: ShardNeighbors) -> ShardNeighbors:
    """Return the `k` nearest of `lists`. Query i excludes row `self_ids[i]`, if that is given."""
    distances, ids = map(np.hstack, zip(*lists, strict=True))
    (query_count, length), exclude_self = ids.shape, self_ids is not None
    k = min(k, length - exclude_self)
    merged = np.empty((query_count, k)), np.empty((query_count, k), np.int64)
    if k:
        queries, groups = np.arange(query_count), DuplicateGroups.from_singletons(ids.ravel())
        top_k = create_top_k_collector(query_count, k + exclude_self, groups, np.zeros(1, np.uint8))
        push_candidates(top_k, queries.repeat(length), np.arange(ids.size), distances.ravel())
        excluded_ids = queries[:0] if self_ids is None else queries + self_ids.start
        write_nearest(top_k, queries, excluded_ids, *merged)
    return merged


def find_in_radius(shard: Shard, queries: AnyArray, radii: Floats) -> ShardMatches:
    assert shard.index
    distances, indices = shard.index.engine.find_in_radius(queries, radii, THREADS_PER_TASK)
    ids = shard.indices_to_ids(np.concatenate([*indices]))
    return np.arange(len(queries)).repeat([*map(len, indices)]), np.concatenate([*distances]), ids


def merge_radius_matches(
    query_range: range, exclude_self: bool, *matches: ShardMatches
) -> list[AnyArray]:
    """Return object arrays of distances and of ids, as `Index.query_radius` does."""
    queries, distances, ids = map(np.concatenate, zip(*matches, strict=True))
    order = np.lexsort((ids, distances, queries))
    order = order[ids[order] != queries[order] + query_range.start] if exclude_self else order
    offsets = queries[order].searchsorted(np.arange(1, len(query_range)))
    return [np.fromiter(np.split(values[order], offsets), object) for values in (distances, ids)]

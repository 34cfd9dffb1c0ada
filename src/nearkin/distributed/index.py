"""Exact search over rows that are partitioned across a cluster."""

from functools import partial
from typing import Any

import dask
import dask.array as da

from nearkin.distributed.alignment import warn_if_sorted_by_dask
from nearkin.distributed.partitions import get_default_client
from nearkin.distributed.sharded_index import (
    ShardedIndex,
    load_training_rows,
    validate_index_params,
)
from nearkin.distributed.worker_search import Shard, find_in_radius, merge_radius_matches
from nearkin.errors import InputError
from nearkin.search.metric_registry import get_min_distance
from nearkin.validation import as_count, as_radii

# The matches per radius query that the block size assumes.
_EXPECTED_RADIUS_MATCHES = 64


class Index:
    """`nearkin.Index` for a Dask array or data frame, on the current `Client`.

    Each partition is indexed on the worker that holds it. Rows are numbered from 0, through the
    partitions in order. `metric`, `p` and `device` are as in `nearkin.Index`.
    """

    def __init__(
        self, X: Any, metric: str = "euclidean", p: float = 2, *, device: str = "cpu"
    ) -> None:
        self._index_params, client = validate_index_params(metric, p, device), get_default_client()
        warn_if_sorted_by_dask(X, "X")
        build_shard = partial(Shard, index_params=self._index_params)
        self._shards = ShardedIndex(client, load_training_rows(client, X), build_shard)

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self._index_params["metric"]

    @property
    def p(self) -> float:
        """The Minkowski exponent, as given."""
        return self._index_params["p"]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._shards.shape

    def query(self, Q: Any, k: int) -> tuple[da.Array, da.Array]:
        """Start a search, and return the result of `nearkin.Index.query` as two Dask arrays.

        `Q` is a Dask array or data frame, an array or frame in the client's memory, or None.
        """
        k, max_k = as_count(k, "k"), len(self) - (Q is None)
        if k > max_k:
            raise InputError(f"k is {k}, but a query has only {max_k} candidate rows. Lower k.")
        return self._shards.query(Q, "Q", k)

    def query_radius(self, Q: Any, r: Any) -> tuple[da.Array, da.Array]:
        """Start a search, and return the result of `nearkin.Index.query_radius` as Dask arrays."""
        blocks = self._shards.split_queries(Q, "Q", _EXPECTED_RADIUS_MATCHES)
        factories, results = self._shards.create_task_factories(), []
        radii = as_radii(
            r, "r", sum(len(block.row_range) for block in blocks), get_min_distance(self.metric)
        )
        for row_range, queries in blocks:
            block_radii = dask.delayed(radii[row_range.start : row_range.stop])
            matches = [create(find_in_radius, queries, block_radii) for create in factories]
            results.append(dask.delayed(merge_radius_matches)(row_range, Q is None, *matches))
        distances, ids = self._shards.compute_arrays(blocks, results, ((), object), ((), object))
        return distances, ids

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        shape, shard_count = f"{self.shape[0]} x {self.shape[1]}", len(self._shards.shards)
        return f"<distributed Index of {shape} in {shard_count} shards, {self.metric}>"

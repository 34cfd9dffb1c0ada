"""The client's handle on the shards of one table. It builds the task graphs of a search."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nearkin.distributed import worker_search
from nearkin.distributed.alignment import warn_if_sorted_by_dask
from nearkin.distributed.partitions import (
    Client,
    Delayed,
    Future,
    PartitionedArray,
    get_worker_placement,
    wait_for_futures,
)
from nearkin.engines.device import parse_device
from nearkin.errors import InputError
from nearkin.search.metric_registry import parse_metric

# The limit on the elements of a query block, and on those of its result from one shard.
_MAX_BLOCK_ELEMENTS = 1 << 20
# The number of results that one task merges. A higher one gives fewer tasks, but larger ones.
_MERGE_FAN_IN = 16

# The shape of one row of a result array, and its dtype.
type OutputSpec = tuple[tuple[int, ...], Any]


class QueryBlock(NamedTuple):
    row_range: range
    rows: Delayed


def validate_index_params(metric: Any, p: Any, device: Any) -> dict[str, Any]:
    """Return the parameters of a shard's index. Only a worker can check that `device` exists."""
    parse_metric(metric, p)
    return {"metric": metric, "p": p, "device": parse_device(device)}


def load_training_rows(client: Client, X: Any, with_index: bool = False) -> PartitionedArray:
    rows = PartitionedArray.from_matrix(client, X, "X", with_index)
    if 0 in (shape := (len(rows), *rows.row_shape)):
        raise InputError(f"X has no {'columns' if len(rows) else 'rows'}: its shape is {shape}.")
    return rows


def _create_shard_task(
    shard: Delayed, placement: dict[str, Any], function: Callable[..., Any], *arguments: Any
) -> Delayed:
    with dask.annotate(**(placement if placement["workers"] else {})):
        return dask.delayed(function)(shard, *arguments)


class ShardedIndex:
    """Calls `build_shard(partition, first_row_id, *extra)` on each partition's worker.

    Each of `extra_arguments` is a list with one argument per partition.
    """

    def __init__(
        self,
        client: Client,
        rows: PartitionedArray,
        build_shard: Callable[..., worker_search.Shard],
        *extra_arguments: Sequence[Future],
    ) -> None:
        self.client, self.row_ranges, self.column_names = client, rows.row_ranges, rows.column_names
        self.shape = len(rows), rows.row_shape[0]
        placements = get_worker_placement(client, rows.partitions)
        calls = zip(placements, rows.partitions, rows.offsets[:-1], *extra_arguments, strict=True)
        self.shards = wait_for_futures(
            [client.submit(build_shard, *args, pure=False, **options) for options, *args in calls]
        )

    def __reduce__(self) -> Any:
        raise InputError(
            "A distributed index or model stores its rows on the cluster, so it cannot be pickled "
            "or copied. Build it again from the data."
        )

    def query(self, Q: Any, name: str, k: int) -> tuple[da.Array, da.Array]:
        """Return the distances and ids of each query's `k` nearest rows."""
        blocks = self.split_queries(Q, name, k)
        results = self.find_nearest(blocks, k, exclude_self=Q is None)
        distances, ids = self.compute_arrays(blocks, results, ((k,), np.float64), ((k,), np.int64))
        return distances, ids

    def split_queries(self, Q: Any, name: str, k: int) -> list[QueryBlock]:
        """Validate `Q` and split it into blocks. None stands for the indexed rows."""
        max_length = max(1, _MAX_BLOCK_ELEMENTS // max(2 * k, self.shape[1]))
        if Q is None:
            return [
                QueryBlock(row_range, create(worker_search.get_shard_rows, row_range))
                for ids, create in zip(self.row_ranges, self.create_task_factories(), strict=True)
                for row_range in (ids[i : i + max_length] for i in range(0, len(ids), max_length))
            ]
        warn_if_sorted_by_dask(Q, name)
        queries = PartitionedArray.from_matrix(self.client, Q, name)
        self._check_columns(queries, name)
        if not len(queries):
            return []
        # Blocks of equal size, and enough of them to give every thread a task.
        min_block_count = -(-sum(self.client.nthreads().values()) // len(self.shards))
        block_count = min(len(queries), max(min_block_count, -(-len(queries) // max_length)))
        offsets = (index * len(queries) // block_count for index in range(block_count + 1))
        row_ranges = [range(*bounds) for bounds in pairwise(offsets)]
        return list(map(QueryBlock, row_ranges, queries.slice_rows(row_ranges), strict=True))

    def _check_columns(self, queries: PartitionedArray, name: str) -> None:
        if (count := queries.row_shape[0]) != self.shape[1]:
            raise InputError(f"{name} has {count} columns, but the index has {self.shape[1]}.")
        if self.column_names and queries.column_names and queries.column_names != self.column_names:
            raise InputError(
                f"{name} has the columns {queries.column_names}, but the index has "
                f"{self.column_names}. Pass the same columns in the same order."
            )

    def create_task_factories(self) -> list[Callable[..., Delayed]]:
        """Return, per shard, a factory of tasks `function(shard, *arguments)` on its worker."""
        pairs = zip(self.shards, get_worker_placement(self.client, self.shards), strict=True)
        return [
            partial(_create_shard_task, dask.delayed(shard), options) for shard, options in pairs
        ]

    def find_nearest(
        self, blocks: list[QueryBlock], k: int, exclude_self: bool = False
    ) -> list[Delayed]:
        """Return a task for each block that searches all shards and merges their top `k`."""
        factories, merge = self.create_task_factories(), dask.delayed(worker_search.merge_nearest)
        results, length = [], k + exclude_self
        for row_range, queries in blocks:
            lists = [create(worker_search.find_nearest, queries, length) for create in factories]
            while len(lists) > _MERGE_FAN_IN:
                batches = batched(lists, _MERGE_FAN_IN, strict=False)
                lists = [merge(length, None, *batch) for batch in batches]
            results.append(merge(k, row_range if exclude_self else None, *lists))
        return results

    def compute_arrays(
        self, blocks: list[QueryBlock], results: list[Delayed], *specs: OutputSpec
    ) -> list[da.Array]:
        """Submit `results`, each a sequence with one array per spec, and return Dask arrays.

        They are submitted now because Dask's array optimizer would drop the worker annotations.
        """
        tasks = [result[index] for index in range(len(specs)) for result in results]
        futures = iter(self.client.compute(tasks, optimize_graph=False))
        row_ranges = [block.row_range for block in blocks]
        return [
            concatenate_delayed([next(futures) for _ in blocks], row_ranges, spec) for spec in specs
        ]


def concatenate_delayed(tasks: list[Delayed], ranges: list[range], spec: OutputSpec) -> da.Array:
    """Return a Dask array whose chunk i is the result of `tasks[i]`, with `len(ranges[i])` rows."""
    (row_shape, dtype), pairs = spec, zip(tasks, ranges, strict=True)
    chunks = [da.from_delayed(task, (len(rows), *row_shape), dtype) for task, rows in pairs]
    return da.concatenate(chunks or [da.from_array(np.empty((0, *row_shape), dtype), chunks=-1)])

"""Arrays that are partitioned across the workers. The client holds only their shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import Any, NamedTuple, Self

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from distributed import default_client, wait

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked
from nearkin.validation import as_matrix, find_non_finite

# Dask's types, which have no annotations.
Client = Any
Delayed = Any
Future = Any
type Converter = Callable[[Any, str], AnyArray]

# The partition size for uploading a local array. Dask warns about larger tasks.
_MAX_UPLOAD_ELEMENTS = 1 << 20


def get_default_client() -> Client:
    try:
        return default_client()
    except ValueError:
        raise InputError("There is no Dask client. Call dask.distributed.Client() first.") from None


def wait_for_futures(futures: list[Future]) -> list[Future]:
    """Wait for `futures` and raise the first error, without fetching any result."""
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
    return futures


def get_worker_placement(client: Client, futures: list[Future]) -> list[dict[str, Any]]:
    """Return options that run a task on each result's worker, or on another if that one dies."""
    workers = client.who_has(wait_for_futures(futures))
    return [
        {"workers": list(workers.get(future.key, ())) or None, "allow_other_workers": True}
        for future in futures
    ]


class _PartitionSummary(NamedTuple):
    shape: tuple[int, ...]
    # The row, column and value of the first element that is not finite.
    first_non_finite: tuple[int, int, float] | None


def _summarize_partition(partition: AnyArray) -> _PartitionSummary:
    matrix = partition[:, None] if partition.ndim == 1 else partition
    index = find_non_finite(matrix) if matrix.ndim == 2 else None
    return _PartitionSummary(partition.shape, index and (*index, float(matrix[index])))


def _to_array(values: Any, name: str) -> AnyArray:
    check_not_masked(values, name)
    return np.asarray(values)


def _concatenate_partitions(first: Any, *rest: Any) -> Any:
    if isinstance(first, pd.Index):
        return first.append(list(rest)) if rest else first
    return np.concatenate([first, *rest]) if rest else first


def _upload_partitions(client: Client, values: Any, offsets: Sequence[int]) -> list[Future]:
    """Upload slices of `values` as tasks. Unlike scattered data, those survive a lost worker."""
    slices = (values[start:stop] for start, stop in pairwise(offsets))
    return [client.submit(_concatenate_partitions, partition, pure=False) for partition in slices]


@dataclass(frozen=True)
class PartitionedArray:
    """Partition i has the rows from `offsets[i]` to `offsets[i + 1]`. No partition is empty."""

    partitions: list[Future]
    offsets: list[int]
    row_shape: tuple[int, ...] = ()
    # Set if the rows were a data frame.
    column_names: list[Any] | None = None
    # Set if the rows have a pandas index and it was requested. Its partitions are `pd.Index`.
    index: PartitionedArray | None = None

    @classmethod
    def from_matrix(cls, client: Client, table: Any, name: str, with_index: bool = False) -> Self:
        """Load a matrix of finite numbers, unless `table` is loaded already."""
        if isinstance(table, cls):
            return table
        return cls._load_partitions(client, table, name, as_matrix, with_index)

    @classmethod
    def from_values(cls, client: Client, values: Any, name: str, row_count: int) -> Self:
        """Load labels or numbers for `row_count` rows."""
        array = cls._load_partitions(client, values, name, _to_array, True)
        if len(array) != row_count or len(array.row_shape) > 1 or 0 in array.row_shape:
            raise InputError(
                f"{name} must have a value or a row of values for each of the {row_count} rows, "
                f"but its shape is {(len(array), *array.row_shape)}."
            )
        return array

    @classmethod
    def _load_partitions(
        cls, client: Client, table: Any, name: str, convert: Converter, with_index: bool
    ) -> Self:
        sources = _split_into_partitions(client, table, name, convert)
        tasks = [dask.delayed(convert)(source, name) for source in sources]
        if with_index and isinstance(table, dd.DataFrame | dd.Series):
            # One graph, because a second run of a shuffle may give the rows in another order.
            tasks += [source.index for source in sources]
        futures = client.compute(tasks)
        partitions, indexes = futures[: len(sources)], futures[len(sources) :]
        pairs = zip(partitions, get_worker_placement(client, partitions), strict=True)
        summaries = client.gather(
            [client.submit(_summarize_partition, future, **options) for future, options in pairs]
        )
        is_nonempty = [summary.shape[0] > 0 for summary in summaries]
        nonempty = list(compress(summaries, is_nonempty))
        shapes = sorted({summary.shape[1:] for summary in nonempty or summaries[:1]})
        if len(shapes) > 1:
            raise InputError(f"The partitions of {name} differ in their columns: {shapes}.")
        offsets = list(accumulate((summary.shape[0] for summary in nonempty), initial=0))
        for offset, summary in zip(offsets, nonempty, strict=False):
            if summary.first_non_finite:
                row, column, value = summary.first_non_finite
                raise InputError(
                    f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row "
                    f"{offset + row}, column {column}. Replace the value, or leave the row out."
                )
        index = cls(list(compress(indexes, is_nonempty)), offsets) if indexes else None
        if with_index and isinstance(table, pd.DataFrame | pd.Series):
            index = cls(_upload_partitions(client, table.index, offsets), offsets)
        names = list(table.columns) if hasattr(table, "columns") else None
        return cls(list(compress(partitions, is_nonempty)), offsets, shapes[0], names, index)

    def __len__(self) -> int:
        return self.offsets[-1]

    @property
    def row_ranges(self) -> list[range]:
        return [range(*bounds) for bounds in pairwise(self.offsets)]

    def gather(self, client: Client) -> Any:
        """Fetch all rows into the client's memory."""
        return _concatenate_partitions(*client.gather(self.partitions))

    def slice_rows(self, row_ranges: Sequence[range]) -> list[Delayed]:
        """Return a task for each range of rows, which may span several partitions."""
        partitions, offsets, tasks = list(map(dask.delayed, self.partitions)), self.offsets, []
        for rows in row_ranges:
            first, stop = np.searchsorted(offsets, [rows.start + 1, rows.stop]) - (1, 0)
            slices = [
                partitions[index][max(0, rows.start - offsets[index]) : rows.stop - offsets[index]]
                for index in range(first, stop)
            ]
            tasks.append(dask.delayed(_concatenate_partitions)(*slices))
        return tasks


def _split_into_partitions(client: Client, table: Any, name: str, convert: Converter) -> list[Any]:
    if not dask.is_dask_collection(table):
        array = convert(table, name)
        if not array.ndim:
            raise InputError(f"{name} must be an array or a data frame, not {table!r}.")
        step = max(1, _MAX_UPLOAD_ELEMENTS // max(1, array[:1].size))
        return _upload_partitions(client, array, range(0, (len(array) or 1) + step, step))
    if hasattr(table, "chunks"):
        return table.rechunk(dict.fromkeys(range(1, table.ndim), -1)).to_delayed().ravel().tolist()
    if hasattr(table, "columns") or hasattr(table, "dtype"):
        return table.to_delayed()
    raise InputError(f"{name} must be an array or a data frame, not {type(table).__name__}.")

"""Pairs the rows of `X` with those of `y` or `sample_weight`.

One machine pairs them by position. But `dask.dataframe.from_pandas` and `set_index` sort a frame
by its index, so its positions need not be those of the caller's other arrays.
"""

from typing import Any

import dask
import dask.dataframe as dd
from dask.dataframe.dask_expr._shuffle import SetIndex
from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas

from nearkin.distributed.partitions import Client, PartitionedArray
from nearkin.errors import InputError, warn_user

_SORT_REMEDY = "from_pandas(..., sort=False) keeps the order of the rows"


def load_aligned_values(
    client: Client, X: Any, rows: PartitionedArray, values: Any, name: str
) -> PartitionedArray:
    """Load `values` in the order of `rows`, which was loaded from `X` with its index.

    Raise `InputError` if the pairing is ambiguous.
    """
    loaded = PartitionedArray.from_values(client, values, name, len(rows))
    if not (isinstance(X, dd.DataFrame) or isinstance(values, dd.DataFrame | dd.Series)):
        return loaded
    is_reordered = _may_be_sorted_by_dask(X) or _may_be_sorted_by_dask(values)
    if rows.index is None or loaded.index is None:
        if is_reordered:
            with_index, without_index = (name, "X") if rows.index is None else ("X", name)
            raise InputError(
                f"Dask may have sorted {with_index} by its index, and {without_index} has no index "
                f"to align with it. Pass both with their pandas index, or both as arrays in the "
                f"same order. {_SORT_REMEDY}."
            )
        return loaded
    pairs = zip(rows.index.partitions, loaded.index.slice_rows(rows.row_ranges), strict=True)
    comparisons = [dask.delayed(left).equals(right) for left, right in pairs]
    if all(client.gather(client.compute(comparisons))):
        return loaded

    row_index, value_index = rows.index.gather(client), loaded.index.gather(client)
    has_same_labels = row_index.isin(value_index).all() and value_index.isin(row_index).all()
    if not (is_reordered or has_same_labels):
        return loaded  # The indexes are unrelated, and both are in the caller's order.
    if not is_reordered:
        # `X` may have been given new labels by `reset_index`, or `values` may have been shuffled.
        cause = "has the index labels of X in another order"
    elif not has_same_labels:
        cause = "has other index labels than X, and Dask may have sorted one of them by its index"
    elif not row_index.is_unique:
        cause = "is in another order than X, and their index has duplicate labels"
    else:
        aligned = loaded.gather(client)[value_index.get_indexer(row_index)]
        return PartitionedArray.from_values(client, aligned, name, len(rows))
    raise InputError(
        f"The rows of X and {name} cannot be paired: {name} {cause}. Take both from one Dask data "
        "frame. To pair them by position, call reset_index(drop=True) on both in pandas."
    )


def warn_if_sorted_by_dask(table: Any, name: str) -> None:
    """Warn if results will be in another order than the pandas frame behind `table`."""
    if isinstance(table, dd.DataFrame) and _is_sorted_by_from_pandas(table):
        warn_user(
            f"dask.dataframe.from_pandas sorted {name} by its index, so results and row numbers "
            f"follow {name}.index, not the order of the pandas frame. {_SORT_REMEDY}."
        )


def _is_sorted_by_from_pandas(frame: Any) -> bool:
    return any(
        source.sort and not source.operand("frame").index.is_monotonic_increasing
        for source in frame.expr.find_operations(FromPandas)
    )


def _may_be_sorted_by_dask(table: Any) -> bool:
    if not isinstance(table, dd.DataFrame | dd.Series):
        return False
    # `persist` replaces a frame's history by a `FromGraph`. Known divisions imply a sorted index.
    return _is_sorted_by_from_pandas(table) or any(
        isinstance(node, SetIndex) or node.known_divisions
        for node in table.expr.find_operations((SetIndex, FromGraph))
    )

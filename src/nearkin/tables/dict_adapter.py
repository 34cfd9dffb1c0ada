"""Converts a dict, a list of dicts, a dict of lists or a labeled Series to named columns."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nearkin.errors import InputError
from nearkin.masked_arrays import fill_masked_values
from nearkin.tables.column_data import ColumnData
from nearkin.tables.numpy_adapter import read_array, read_objects

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None), bytes})


class KeyedColumns(NamedTuple):
    """Columns that are read on demand, by their index in `keys` and a name for messages."""

    keys: list[Any]
    row_count: int
    read_column: Callable[[int, str], ColumnData]
    cells: Sequence[Any] | None = None  # The values, if the input is one row.


def open_dicts(X: Any) -> KeyedColumns | None:
    """Return the columns of `X`, or None if it has none of this module's forms."""
    if isinstance(X, Mapping):
        return _open_mapping(X)
    if isinstance(X, list | tuple):
        return _open_rows(X) if X and isinstance(X[0], Mapping) else None
    is_series = getattr(X, "ndim", None) == 1 and hasattr(X, "index") and hasattr(X, "items")
    # A Series with other labels is more probably one column, which needs a reshape.
    if is_series and len(X) and all(isinstance(key, str) for key in X.index):
        return _open_row(list(X.index), X.tolist())
    return None


def _open_row(keys: list[Any], cells: list[Any]) -> KeyedColumns:
    return KeyedColumns(keys, 1, lambda index, name: read_objects(name, [cells[index]]), cells)


def _is_list_like(value: Any) -> bool:
    if type(value) in _SCALAR_TYPES or isinstance(value, str | bytes | Mapping):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _open_mapping(mapping: Mapping[Any, Any]) -> KeyedColumns:
    """Read columns if every value is a list. Otherwise read one row, in which a list is a cell."""
    keys, values = list(mapping), list(mapping.values())
    if values and all(isinstance(value, Mapping) for value in values):
        raise InputError(
            "X is a dict of dicts, which could hold rows or columns. Pass a list of rows, as in "
            '[{"age": 30}], or a dict of columns, as in {"age": [30]}.'
        )
    if not values or not all(map(_is_list_like, values)):
        return _open_row(keys, values)
    row_count = len(values[0])
    for key, column in zip(keys, values, strict=True):
        if len(column) != row_count:
            raise InputError(
                f'column "{key}" of X has length {len(column):,}, but "{keys[0]}" has length '
                f"{row_count:,}. Give all columns one length, with None for a missing value."
            )
    return KeyedColumns(keys, row_count, lambda index, name: _read_sequence(name, values[index]))


def _read_sequence(name: str, values: Any) -> ColumnData:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return read_array(name, fill_masked_values(values))
    if isinstance(values, set | frozenset):
        raise InputError(f'column "{name}" of X is a set, which has no order. Pass a list.')
    if not isinstance(values, Sequence | np.ndarray):
        import narwhals.stable.v2 as nw

        from nearkin.tables.series_adapter import read_series

        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return read_series(name, series)
    return read_objects(name, list(values))


def _open_rows(rows: Sequence[Any]) -> KeyedColumns:
    """The columns are all keys, in order of appearance. An absent key is a missing value."""
    if not all(issubclass(row_type, Mapping) for row_type in set(map(type, rows))):
        index = next(index for index, row in enumerate(rows) if not isinstance(row, Mapping))
        raise InputError(
            f"row {index} of X is a {type(rows[index]).__name__}, but row 0 is a dict. "
            "Make every row a dict."
        )
    if len(rows) == 1:
        return _open_row(list(rows[0]), list(rows[0].values()))
    keys = list(dict.fromkeys(chain.from_iterable(rows)))

    def read_column(index: int, name: str) -> ColumnData:
        key = keys[index]
        return read_objects(name, [row.get(key) for row in rows])

    return KeyedColumns(keys, len(rows), read_column)

"""`TableSource`: one interface to data frames, arrays, dicts, lists of rows and file batches."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.masked_arrays import fill_masked_values
from nearkin.tables.column_data import ColumnData
from nearkin.tables.dict_adapter import open_dicts
from nearkin.tables.numpy_adapter import read_array, read_objects
from nearkin.tables.record_batch import RecordBatch

# The elements of a sequence that show whether it holds rows or cells.
_SAMPLE_ROW_COUNT = 20


class TableSource(NamedTuple):
    """A table whose columns are read on demand, so that unused ones may hold anything."""

    shape: tuple[int, int]
    names: list[str] | None
    read_column: Callable[[int, str], ColumnData]  # Takes an index, and a name for messages.
    matrix: AnyArray | None = None  # The input itself, if it is an array of numbers or booleans.
    records: RecordBatch | None = None  # The input itself, if it comes from a file.
    is_frame: bool = False
    cells: Sequence[Any] | None = None  # The input's values, if it is one row with names.

    @property
    def has_range_labels(self) -> bool:
        """Whether this is a frame with the default column labels 0, 1, ..., and so no `names`."""
        return self.is_frame and self.names is None

    @property
    def source_name(self) -> str:
        return "X" if self.records is None else self.records.source_name

    def read_numeric(self, index: int, name: str) -> ColumnData:
        """Like `read_column`, but a file's column of simple numeric strings is returned parsed."""
        read = self.read_column if self.records is None else self.records.read_numeric
        return read(index, name)

    def take_rows(self, row_indices: AnyArray) -> TableSource:
        """Select the ascending `row_indices`. The other rows may hold anything."""
        if len(row_indices) == self.shape[0]:
            return self
        return TableSource(
            (len(row_indices), self.shape[1]),
            self.names,
            lambda index, name: self.read_column(index, name).take(row_indices),
            is_frame=self.is_frame,
        )

    def check_row_count(self, target_count: int) -> None:
        """Raise `InputError` unless there is one target for each row."""
        if self.shape[0] != target_count:
            raise InputError(
                f"X and the target have inconsistent numbers of samples: {self.shape[0]:,} rows "
                f"and {target_count:,} values. Pass one target for each row."
            )


def open_source(X: Any) -> TableSource:
    """Wrap a data frame, an array, a list of rows, dicts, a labeled Series or a file batch."""
    if isinstance(X, TableSource):
        return X
    if isinstance(X, RecordBatch):
        if not X.names:
            raise InputError(f"{X.source_name} has no other column to learn from. Add one.")
        return TableSource((len(X), len(X.names)), X.names, X.read_column, records=X)
    source = _open_dicts(X) or _open_frame(X) or _open_array(to_array(X, "X"))
    if source.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={source.shape}) while a minimum of 1 is required. "
            "Pass a table with at least one column."
        )
    if source.shape[0] == 0:
        raise InputError(f"X has no rows (shape={source.shape}). Pass at least one row.")
    return source


def open_single_column(X: Any) -> TableSource:
    """Like `open_source`, but each element of a bare sequence is the cell of one block column."""
    is_series = getattr(X, "ndim", None) == 1 and not isinstance(X, np.ndarray)
    if isinstance(X, Mapping) and all(map(_is_number_sequence, X.values())):
        return open_source([X])  # The numbers are one vector, series or recording.
    if isinstance(X, str | os.PathLike):
        cells = [X]
    elif is_series or (isinstance(X, list | tuple | np.ndarray) and not isinstance(X, TableSource)):
        cells = list(X)
    else:
        return open_source(X)
    if not cells or any(map(_is_table_row, cells[:_SAMPLE_ROW_COUNT])):
        return open_source(X)
    return TableSource((len(cells), 1), None, lambda _, name: read_objects(name, cells))


def _is_number_sequence(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple | np.ndarray) and _is_array_cell(value)
    return is_sequence and len(value) > 1 and all(isinstance(item, Real) for item in value)


def _is_table_row(value: Any) -> bool:
    """Distinguish a row of cells from a cell, which is a scalar or a numeric array."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "biuf"
    if isinstance(value, list | tuple):
        has_strings = any(isinstance(item, str | os.PathLike) for item in value)
        return len(value) == 1 or has_strings or len(set(map(_is_array_cell, value))) > 1
    return isinstance(value, Mapping | np.void)


def to_array(values: Any, name: str) -> AnyArray:
    """Return an array in which every element keeps its type, and masked elements are missing."""
    if hasattr(values, "tocsr"):
        raise InputError(f"{name} is sparse, and sparse input is not supported. Call .toarray().")
    values = fill_masked_values(values)
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    _check_row_lengths(values, name)
    # Without dtype=object, NumPy converts the numbers to strings if a row also has a string.
    if values and all(isinstance(row, np.ndarray) and row.dtype.kind in "biuf" for row in values):
        return np.asarray(values)
    if values and isinstance(values[0], list | tuple) and any(map(_is_array_cell, values[0])):
        cells = np.fromiter(chain.from_iterable(values), object)  # NumPy would unpack the arrays.
        return cells.reshape(len(values), -1)
    return np.array(values, dtype=object)


def _is_array_cell(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def _check_row_lengths(rows: Sequence[Any], name: str) -> None:
    if rows and (isinstance(rows[0], list | tuple) or np.ndim(np.array(rows[0], dtype=object))):
        for index, row in enumerate(rows):
            length = len(row) if hasattr(row, "__len__") and not isinstance(row, str) else 1
            if length != len(rows[0]):
                raise InputError(
                    f"row {index} of {name} has {length} cells, but row 0 has {len(rows[0])}. "
                    "Give every row the same columns, with None for a missing value."
                )


def _open_dicts(X: Any) -> TableSource | None:
    if (columns := open_dicts(X)) is None:
        return None
    names = _convert_to_names(columns.keys)
    shape = columns.row_count, len(names)
    return TableSource(shape, names, columns.read_column, cells=columns.cells)


def _convert_to_names(keys: Sequence[Any]) -> list[str]:
    names = list(map(str, keys))
    if len(set(names)) < len(names):  # The labels 1 and "1", for example.
        raise _create_duplicate_error(names)
    return names


def _open_frame(X: Any) -> TableSource | None:
    # Deferred, because the command line does not need narwhals.
    import narwhals.stable.v2 as nw
    from narwhals.exceptions import DuplicateError

    from nearkin.tables.series_adapter import read_series

    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError:
        raise _create_duplicate_error(getattr(X, "column_names", None) or X.columns) from None
    if isinstance(frame, nw.LazyFrame):
        raise InputError("X is a lazy query, not a table. Collect its rows first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    keys = frame.columns
    names = _convert_to_names(keys)
    # pandas numbers the columns of a frame that was given no names.
    has_range_labels = all(
        isinstance(key, int | np.integer) and names[index] == str(index)
        for index, key in enumerate(keys)
    )
    return TableSource(
        frame.shape,
        None if has_range_labels else names,
        lambda index, name: read_series(name, frame.get_column(keys[index])),
        is_frame=True,
    )


def _create_duplicate_error(names: Sequence[Any]) -> InputError:
    name = Counter(names).most_common(1)[0][0]
    return InputError(f'X has several columns named "{name}". Rename or drop one.')


def _open_array(array: AnyArray) -> TableSource:
    if array.ndim == 1 and (fields := array.dtype.names):
        shape = len(array), len(fields)
        return TableSource(shape, list(fields), lambda i, name: read_array(name, array[fields[i]]))
    if array.shape == (0,):
        raise InputError("X has no rows. Pass at least one row.")
    if array.ndim < 2 and isinstance(array.flat[0], Mapping):
        raise InputError("X is an array of dicts. Pass them as a list.")
    if array.ndim > 2:
        raise InputError(
            f"X must have two dimensions (rows x columns), but its shape is {array.shape}. If each "
            'row is an image, pass roles={0: "image"}, or likewise "series", "audio" or "video".'
        )
    if array.ndim != 2:
        raise InputError(
            f"X must have two dimensions (rows x columns), but its shape is {array.shape}. "
            "Reshape your data: .reshape(1, -1) for one row, or .reshape(-1, 1) for one column."
        )
    return TableSource(
        (array.shape[0], array.shape[1]),
        None,
        lambda index, name: read_array(name, array[:, index]),
        array if array.dtype.kind in "biuf" else None,
    )

"""Converts one-dimensional NumPy arrays and lists of Python objects to `ColumnData`."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.masked_arrays import fill_masked_values
from nearkin.tables.column_data import CellTypeError, ColumnData, ValueKind

# Beyond this, float64 cannot distinguish consecutive integers.
_MAX_EXACT_INTEGER = 2**53


def read_array(name: str, values: AnyArray) -> ColumnData:
    """Read a one-dimensional array of any dtype."""
    dtype_kind = values.dtype.kind
    if dtype_kind in "biuf":
        return ColumnData(name, "boolean" if dtype_kind == "b" else "number", values)
    if dtype_kind in "Mm":
        ticks = values.astype(f"{dtype_kind}8[us]")
        seconds = np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / 1e6)
        return ColumnData(name, "datetime" if dtype_kind == "M" else "duration", seconds)
    return read_objects(name, values.tolist())


def is_exact_in_float64(numbers: AnyArray) -> bool:
    """Return whether `numbers` convert to float64 without rounding an integer."""
    return numbers.dtype.kind == "f" or bool(
        ((numbers >= -_MAX_EXACT_INTEGER) & (numbers <= _MAX_EXACT_INTEGER)).all()
    )


def read_objects(name: str, objects: list[Any]) -> ColumnData:
    """Read Python objects, as numbers, booleans or durations if they are all of one such kind."""
    types = set(map(type, objects))
    if any(cls.__name__ == "MaskedConstant" for cls in types):
        return read_objects(name, [None if value is np.ma.masked else value for value in objects])
    if types <= {float, np.float64} or types == {float, NoneType}:
        return ColumnData(name, "number", np.array(objects, dtype=np.float64))
    if types == {int} and max(max(objects), -min(objects)) <= _MAX_EXACT_INTEGER:
        return ColumnData(name, "number", np.array(objects, dtype=np.int64))
    if any(map(_is_array_type, types)):
        return _read_array_cells(name, objects)
    _check_types(name, objects, types)
    codes_by_value = {value: code for code, value in enumerate(dict.fromkeys(objects))}
    codes = np.fromiter(map(codes_by_value.__getitem__, objects), np.intp, len(objects))
    return _narrow_kind(read_factorized(name, list(codes_by_value), codes))


def _is_array_type(cls: type) -> bool:
    """Return whether `cls` is a list, or converts to an array like a tensor or an image."""
    is_convertible = hasattr(cls, "__array__") or hasattr(cls, "__array_interface__")
    return issubclass(cls, list | tuple) or (is_convertible and not issubclass(cls, np.generic))


def _read_array_cells(name: str, objects: list[Any]) -> ColumnData:
    """Read a column in which some cells are arrays. An empty one is a missing value."""
    values, is_missing = np.empty(len(objects), object), np.zeros(len(objects), bool)
    array_types = set(filter(_is_array_type, set(map(type, objects))))
    for row, value in enumerate(objects):
        if type(value) not in array_types:
            values[row], is_missing[row] = value, _is_missing(value)
        elif (array := _convert_to_numeric(value)) is None:
            raise CellTypeError(
                f'column "{name}", row {row}: each cell of the argument must be a string, a '
                f"number, a date or a rectangular array of numbers, not such a "
                f'{type(value).__name__}. Split the column, or give it the role "ignored".'
            )
        else:
            values[row], is_missing[row] = array, not array.size
    return ColumnData(name, "object", values, np.arange(len(values))).drop_unused_values(is_missing)


def _convert_to_numeric(value: Any) -> AnyArray | None:
    if getattr(value, "mode", None) in ("P", "CMYK", "YCbCr"):  # Its array would not be RGB.
        value = value.convert("RGB")
    try:
        array = np.atleast_1d(fill_masked_values(value))
        array = array.astype(np.float64) if array.dtype == object else array  # None becomes NaN.
    except TypeError, ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def read_factorized(name: str, distinct: list[Any], codes: AnyArray) -> ColumnData:
    """Read a column that is given as its distinct values and each row's index into them."""
    if set(map(type, distinct)) <= {str}:
        is_missing = [not text.strip() for text in distinct]
    else:
        distinct = [_to_python_temporal(value) for value in distinct]
        is_missing = [_is_missing(value) for value in distinct]
    data = ColumnData(name, "label", np.fromiter(distinct, object, len(distinct)), codes)
    return data.drop_unused_values(np.array(is_missing, dtype=bool))


def _to_python_temporal(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def _is_missing(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return not value.strip()
    # pandas.NA is identified by name, because comparing it gives no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _check_types(name: str, objects: list[Any], types: set[type]) -> None:
    for cls in types - {str, bytes, np.str_, np.bytes_}:
        if issubclass(cls, complex | np.complexfloating):
            raise InputError(
                f'Complex data not supported: column "{name}" holds complex numbers. '
                "Pass their real and imaginary parts as two columns."
            )
        is_unhashable = getattr(cls, "__hash__", None) is None
        if is_unhashable or (issubclass(cls, Collection) and not issubclass(cls, str)):
            row = [type(value) for value in objects].index(cls)
            raise CellTypeError(
                f'column "{name}", row {row}: each cell of the argument must be a string, a '
                f"number or a date, not a {cls.__name__}. Split the column into scalar ones, "
                'or give it the role "ignored".'
            )


def _narrow_kind(data: ColumnData) -> ColumnData:
    values = data.values.tolist()
    types = set(map(type, values))

    def has_only(*base_classes: type) -> bool:
        return all(issubclass(cls, base_classes) for cls in types)

    kind: ValueKind
    if has_only(bool, np.bool_):
        kind = "boolean"
    elif has_only(timedelta):
        kind, values = "duration", [value.total_seconds() for value in values]
    elif has_only(int, float, np.integer, np.floating, Decimal):
        kind = "number"
        if any(isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER for value in values):
            return data
        if Decimal in types:
            values = [float(value) for value in values]
    else:
        return data
    return replace(data, kind=kind, values=np.array(values))

"""Converts a pandas, polars or pyarrow series to `ColumnData`."""

from dataclasses import replace
from datetime import timezone
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.numpy_adapter import read_array, read_factorized, read_objects
from nearkin.tables.time_zones import get_tzinfo


def read_series(name: str, series: nw.Series[Any]) -> ColumnData:
    """Read a series of any dtype."""
    native = series.to_native()
    # This also covers pandas' object columns, whose dtype narwhals guesses from the first rows.
    if isinstance(getattr(native, "dtype", None), np.dtype):
        return read_array(name, native.to_numpy())
    arrow_type = getattr(getattr(native, "dtype", None), "pyarrow_dtype", None)
    extension_type = native.type if series.implementation.is_pyarrow() else arrow_type
    if getattr(extension_type, "extension_name", "") in ("pandas.period", "pandas.interval"):
        # Arrow would return the storage: an ordinal such as 599 for 2019-12, or a struct.
        chunked = native if arrow_type is None else native.array.__arrow_array__()
        return read_objects(name, chunked.to_pandas().tolist())
    dtype = series.dtype
    if dtype == nw.String:
        return read_factorized(name, *_factorize(series))
    if dtype in (nw.Categorical, nw.Enum):
        levels, codes = _factorize(series)
        is_ordered = nw.is_ordered_categorical(series) if arrow_type is None else arrow_type.ordered
        order = tuple(dict.fromkeys(map(to_text, levels))) if is_ordered else ()
        data = read_factorized(name, levels, codes)
        return replace(data, is_categorical=True, ordered_levels=order)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        zone = _get_zone_name(native, dtype.time_zone)
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return replace(_read_without_nulls(name, utc), zone=zone)
    if dtype.is_float():
        return read_array(name, series.to_numpy())
    fits_numpy = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if fits_numpy or dtype in (nw.Boolean, nw.Date, nw.Datetime, nw.Duration):
        return _read_without_nulls(name, series)
    return read_objects(name, series.to_list())


def _get_zone_name(native: Any, name: str) -> str:
    """Name a fixed offset by its value, because its own name is arbitrary. Validate other names."""
    zone = getattr(getattr(native, "dtype", None), "tz", None)
    if zone is not None and (offset := zone.utcoffset(None)) is not None:
        return str(timezone(offset))
    get_tzinfo(name)
    return name


def _read_without_nulls(name: str, series: nw.Series[Any]) -> ColumnData:
    """Drop the nulls before the conversion, in which NumPy would cast the values to float."""
    if not series.null_count():
        return read_array(name, series.to_numpy())
    is_present = ~series.is_null().to_numpy()
    data = read_array(name, series.drop_nulls().to_numpy())
    codes = np.full(len(is_present), -1)
    codes[is_present] = np.arange(len(data)) if data.codes is None else data.codes
    return replace(data, codes=codes)


def _factorize(series: nw.Series[Any]) -> tuple[list[Any], AnyArray]:
    """Return the distinct or declared values, and each row's code (-1 for null).

    narwhals has no such operation, and each library's own is many times faster than a mapping.
    """
    native = series.to_native()
    if series.implementation.is_polars():
        if series.dtype != nw.Enum:
            text = native.cast(str)
            distinct = text.drop_nulls().unique()
            native = text.cast(series.implementation.to_native_namespace().Enum(distinct))
        codes = native.to_physical().cast(int).fill_null(-1)
        return native.dtype.categories.to_list(), codes.to_numpy()
    if series.implementation.is_pyarrow():
        return _factorize_arrow(native)
    if hasattr(native.dtype, "pyarrow_dtype"):
        return _factorize_arrow(native.array.__arrow_array__())
    if native.dtype.name == "category":
        return native.cat.categories.tolist(), native.cat.codes.to_numpy()
    codes, distinct = native.factorize()
    return distinct.tolist(), codes


def _factorize_arrow(chunked: Any) -> tuple[list[Any], AnyArray]:
    """Merge the chunks' dictionaries. `unify_dictionaries` fails on nulls and on index overflow."""
    if not hasattr(chunked.type, "index_type") and len(chunked):
        encoded = chunked.dictionary_encode().combine_chunks()  # One dictionary for all chunks.
        return encoded.dictionary.to_pylist(), _read_indices(encoded)
    codes: dict[Any, int] = {}
    indices, dictionary, mapping = [np.empty(0, np.intp)], None, np.array([-1])
    for chunk in chunked.dictionary_encode().chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            values = dictionary.to_pylist()
            new_codes = [-1 if v is None else codes.setdefault(v, len(codes)) for v in values]
            mapping = np.array([*new_codes, -1])
        indices.append(mapping[_read_indices(chunk)])
    return list(codes), np.concatenate(indices)


def _read_indices(dictionary_array: Any) -> AnyArray:
    return dictionary_array.indices.cast("int64").fill_null(-1).to_numpy()

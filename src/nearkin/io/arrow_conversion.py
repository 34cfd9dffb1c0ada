"""Converts Arrow arrays to cell values, and NumPy arrays to Arrow.

Conversions go through the buffers, because `pyarrow.array` and `Array.to_numpy` import pandas if it
is installed, which takes longer than predicting a small file.
"""

import calendar
import json
import re
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.io.json_values import serialize_nested
from nearkin.tables.record_batch import FileColumn
from nearkin.tables.time_zones import utc_to_wall_clock

_NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}
# The sub-second units, and the aliases that pandas wrote before version 2.2.
_NUMPY_UNITS |= {"ms": "ms", "us": "us", "ns": "ns"}
_NUMPY_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Shorter lists stay JSON text, so that repeated ones can be the levels of a category.
_MIN_VECTOR_LENGTH = 8
_PYTHON_DATE_RANGE = np.datetime64("0001-01-01"), np.datetime64("9999-12-31")


def view_values(array: pa.Array, dtype: Any) -> AnyArray:
    """Return the values of a fixed-width array. Null slots hold arbitrary values."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def get_null_mask(array: pa.Array) -> AnyArray:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return view_values(array.is_null().cast(pa.uint8()), bool)


def to_int64(array: pa.Array, null_value: int) -> AnyArray:
    """Return the values of an integer array, with `null_value` for each null."""
    return np.where(get_null_mask(array), null_value, view_values(array.cast(pa.int64()), np.int64))


def create_number_array(values: AnyArray, is_valid: AnyArray) -> pa.Array:
    """Return an Arrow array of the same dtype as `values`, with nulls where not `is_valid`."""
    buffers = [_pack_validity(is_valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def create_string_array(texts: list[str | None]) -> pa.Array:
    """Return an Arrow string array. Lone surrogates become backslash escapes."""
    strings = [text or "" for text in texts]
    joined = "".join(strings)
    items = strings if joined.isascii() else [s.encode(errors="backslashreplace") for s in strings]
    offsets = np.append(0, np.fromiter(map(len, items), np.int64, len(items)).cumsum())
    buffers = [
        _pack_validity(np.array([text is not None for text in texts], bool)),
        pa.py_buffer(offsets),
        pa.py_buffer(joined.encode(errors="backslashreplace")),
    ]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def _pack_validity(is_valid: AnyArray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(is_valid, bitorder="little"))


def format_periods(ordinals: AnyArray, frequency: str) -> list[str]:
    """Return `str(pandas.Period(ordinal=ordinal, freq=frequency))` for each ordinal."""
    base, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    if base == "Q":
        return [f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in ordinals.tolist()]
    if base == "W":
        # Week 1 ends on the first such weekday from Sunday, 4 January 1970.
        days_after_sunday = [day.name[:3] for day in calendar.Day].index(anchor or "SUN") + 1
        last_days = (7 * ordinals - 4 + days_after_sunday % 7).astype("M8[D]")
        return [f"{last_day - np.timedelta64(6, 'D')}/{last_day}" for last_day in last_days]
    if base == "B":
        return list(map(str, np.busday_offset(np.datetime64("1970-01-01"), ordinals)))
    if base not in _NUMPY_UNITS:
        raise InputError(f'The period frequency "{frequency}" is unknown. Convert it to dates.')
    unit = _NUMPY_UNITS[base]
    starts = ordinals.astype(f"M8[{unit}]").astype(f"M8[{'m' if unit == 'h' else unit}]")
    return [text.replace("T", " ") for text in np.datetime_as_string(starts).tolist()]


def convert_column(array: pa.Array, field: pa.Field) -> FileColumn:
    """Return numbers as a NumPy array, nested values as JSON text, and others as objects.

    A list of floats, such as an embedding, is an array in a cell.
    """
    name, parameters = _get_extension(field)
    if name == b"pandas.period":
        ordinals = to_int64(get_storage(array), 0)
        return _apply_nulls(array, format_periods(ordinals, json.loads(parameters)["freq"]))
    if name == b"pandas.interval":
        closed = json.loads(parameters)["closed"]
        left, right = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
        intervals = convert_values(array)
        return [ends and f"{left}{ends['left']}, {ends['right']}{right}" for ends in intervals]
    if pa.types.is_floating(array.type):
        return np.where(get_null_mask(array), np.nan, _convert_floats(array))
    if pa.types.is_signed_integer(array.type) and not array.null_count:
        return view_values(array.cast(pa.int64()), np.int64)
    if (vectors := _convert_float_lists(get_storage(array))) is not None:
        return vectors
    values = convert_values(array)
    if pa.types.is_nested(get_storage(array).type):
        return [None if value is None else serialize_nested(value) for value in values]
    return values


def _convert_float_lists(array: pa.Array) -> list[Any] | None:
    """Return each row's array, or None unless `array` holds long lists of floats without nulls."""
    element_type = getattr(array.type, "value_type", pa.null())
    if not pa.types.is_nested(array.type) or not pa.types.is_floating(element_type):
        return None
    elements, lengths = flatten_lists(array)
    if elements.null_count or lengths.max(initial=0) < _MIN_VECTOR_LENGTH:
        return None
    values = view_values(elements, f"f{element_type.byte_width}")
    return _apply_nulls(array, np.split(values, lengths.cumsum()[:-1]))


def convert_values(array: pa.Array) -> list[Any]:
    """Return Python objects. Unlike `to_pylist`, accept any year and do not import pandas."""
    if isinstance(array.type, pa.UuidType):
        return [value and str(value) for value in array.to_pylist()]
    array = get_storage(array)
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        codes, inverse = np.unique(to_int64(array.indices, -1), return_inverse=True)
        used = convert_values(array.dictionary.take(array.indices.unique().drop_null().sort()))
        values = [None] * int((codes < 0).sum()) + used
        return [values[code] for code in inverse.tolist()]
    if pa.types.is_struct(dtype):
        names, fields = [field.name for field in dtype], map(convert_values, array.flatten())
        rows = [dict(zip(names, row, strict=True)) for row in zip(*fields, strict=True)]
        return _apply_nulls(array, rows)
    if pa.types.is_nested(dtype):
        elements, lengths = flatten_lists(array)
        remaining = iter(convert_values(elements))
        lists = [list(islice(remaining, length)) for length in lengths.tolist()]
        if pa.types.is_map(dtype):
            pairs = ([entry.values() for entry in entries] for entries in lists)
            return _apply_nulls(array, [{str(key): item for key, item in row} for row in pairs])
        return _apply_nulls(array, lists)
    if pa.types.is_floating(dtype):
        return _apply_nulls(array, _convert_floats(array).tolist())
    if pa.types.is_timestamp(dtype):
        ticks = _replace_infinities(to_int64(array, 0), 2**63 - 1, dtype.unit)
        values = _format_zoned(ticks, dtype.tz) if dtype.tz else _convert_datetimes(ticks)
        return _apply_nulls(array, values)
    if pa.types.is_date(dtype):
        days = to_int64(array.cast(pa.date32()).view(pa.int32()), 0)
        return _apply_nulls(array, _convert_dates(_replace_infinities(days, 2**31 - 1, "D")))
    if pa.types.is_duration(dtype):
        ticks = to_int64(array, 0).view(f"m8[{dtype.unit}]")
        ticks = ticks.astype("m8[us]") if dtype.unit == "ns" else ticks
        return _apply_nulls(array, ticks.tolist())
    if pa.types.is_time(dtype):
        return array.cast(pa.time64("us"), safe=False).to_pylist()
    values = array.to_pylist()
    if "binary" in str(dtype):
        return [None if v is None else v.decode(errors="backslashreplace") for v in values]
    return values


def get_storage(array: pa.Array) -> pa.Array:
    """Return the array without its extension type, if it has one."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def flatten_lists(array: pa.Array) -> tuple[pa.Array, AnyArray]:
    """Return the elements of an array of lists or maps, and each row's element count."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    return array.flatten(), to_int64(array.value_lengths(), 0)


def _get_extension(field: pa.Field) -> tuple[bytes | None, bytes]:
    """Return the extension name and parameters. pandas registers its types only once imported."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    return metadata.get(b"ARROW:extension:name"), metadata.get(b"ARROW:extension:metadata", b"")


def _apply_nulls(array: pa.Array, values: list[Any]) -> list[Any]:
    for row in np.flatnonzero(get_null_mask(array)).tolist():
        values[row] = None
    return values


def _convert_floats(array: pa.Array) -> AnyArray:
    """Widen through the shortest decimal form, so that a float32 0.1 stays 0.1."""
    if pa.types.is_float16(array.type):
        return view_values(array, np.float16).astype(str).astype(np.float64)
    if pa.types.is_float32(array.type):
        array = array.cast(pa.string()).cast(pa.float64())
    return view_values(array, np.float64)


def _replace_infinities(ticks: AnyArray, max_tick: int, unit: str) -> AnyArray:
    """Return datetimes. Databases store infinity as `max_tick`, which becomes 9999-12-31."""
    datetimes = ticks.view(f"M8[{unit}]")
    if unit != "ns":
        is_first, is_last = ticks <= -max_tick, ticks >= max_tick
        datetimes[is_first], datetimes[is_last] = _PYTHON_DATE_RANGE
    return datetimes


def _split_seconds(ticks: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return whole seconds and nanoseconds. NumPy's conversion overflows near the type's limits."""
    ticks_per_second = _TICKS_PER_SECOND[np.datetime_data(ticks.dtype)[0]]
    seconds, remainders = np.divmod(ticks.view(np.int64), ticks_per_second)
    return seconds.view("M8[s]"), remainders * (10**9 // ticks_per_second)


def _convert_dates(days: AnyArray) -> list[Any]:
    """Return dates, and text for the years that Python's type cannot hold."""
    return [str(days[row]) if type(day) is int else day for row, day in enumerate(days.tolist())]


def _convert_datetimes(ticks: AnyArray) -> list[Any]:
    """Return datetimes, and text for the values that Python's type cannot hold."""
    seconds, nanoseconds = _split_seconds(ticks)
    first_day, last_day = _PYTHON_DATE_RANGE
    is_exact = (seconds >= first_day) & (seconds.astype("M8[D]") <= last_day)
    is_exact &= nanoseconds % 1000 == 0
    values = np.empty(len(ticks), object)
    values[is_exact] = seconds[is_exact] + (nanoseconds[is_exact] // 1000).astype("m8[us]")
    values[~is_exact] = _format_datetimes(seconds[~is_exact], nanoseconds[~is_exact])
    return values.tolist()


def _format_datetimes(seconds: AnyArray, nanoseconds: AnyArray) -> AnyArray:
    texts = np.strings.replace(np.datetime_as_string(seconds).astype("T"), "T", " ")
    if not nanoseconds.any():
        return texts
    fractions = "." + np.strings.zfill(nanoseconds.astype("T"), 9)
    return texts + np.strings.rstrip(np.strings.rstrip(fractions, "0"), ".")


def _format_zoned(ticks: AnyArray, zone: str) -> list[Any]:
    """Format UTC instants as local times with their offsets: `2025-01-02 03:00:00.5+01:00`."""
    seconds, nanoseconds = _split_seconds(ticks)
    instants = seconds.astype(np.float64)
    offsets = (utc_to_wall_clock(instants, zone) - instants).astype(np.int64)
    offsets[offsets % 60 != 0] = 0  # ISO 8601 cannot express local mean time.
    minutes, inverse = np.unique(offsets // 60, return_inverse=True)
    suffixes = [f"{'+-'[m < 0]}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes.tolist()]
    local_times = _format_datetimes(seconds + offsets.astype("m8[s]"), nanoseconds)
    return (local_times + np.array(suffixes, "T")[inverse]).tolist()

"""Serializes a tree of values to JSON and numeric arrays, and deserializes it.

A type that JSON lacks is written as {"$tag": payload}. Only the types listed here are ever
constructed, so loading a file cannot execute code.
"""

import datetime
import json
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import InputError
from nearkin.storage import random_state

NamedArrays = dict[str, NDArray[Any]]

# Longer lists move out of the header, whose size safetensors limits.
_MAX_INLINE_ITEMS = 1000
# A range has a constant size in the file, but a consumer may materialize it.
_MAX_RANGE_LENGTH = 1_000_000
# Types serialized with `str`, and their parsers. datetime precedes its base class, date.
_STRING_CODECS: dict[str, tuple[type, Any]] = {
    "$decimal": (Decimal, Decimal),
    "$uuid": (UUID, UUID),
    "$datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "$date": (datetime.date, datetime.date.fromisoformat),
    "$time": (datetime.time, datetime.time.fromisoformat),
}
# For the dtypes that safetensors lacks, the integers that hold their bits.
_STORAGE_DTYPES = {"U": np.uint32, "S": np.uint8, "M": np.int64, "m": np.int64}


class PickleArrays(NamedArrays):
    """The arrays of a pickle, with the objects that pickle serializes itself.

    Reading a model file never creates one, so a file cannot hold an "$object".
    """

    def __init__(self, arrays: NamedArrays, objects: list[Any]) -> None:
        super().__init__(arrays)
        self.objects = objects

    def add_object(self, value: Any) -> dict[str, int]:
        """Store `value` unconverted, and return its JSON form."""
        self.objects.append(value)
        return {"$object": len(self.objects) - 1}


def to_json(tree: Any) -> str:
    """Return strict, compact JSON in ASCII."""
    return json.dumps(tree, allow_nan=False, separators=(",", ":"))


def serialize_value(value: Any, path: str, arrays: NamedArrays) -> Any:
    """Return the JSON form of `value`, and add its arrays to `arrays`, named after `path`."""
    serialize_items = partial(_serialize_list, path=path, arrays=arrays)
    match value:
        case Enum() if isinstance(arrays, PickleArrays):
            return arrays.add_object(value)
        case None | bool() | str():
            return value
        case np.generic():
            item = serialize_value(_to_python_scalar(value), path, arrays)
            return {"$scalar": [value.dtype.str, item]}
        case int():
            return value
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case list():
            return serialize_items(value)
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: serialize_value(value[key], join_path(path, key), arrays) for key in value}
        case Mapping():
            return {"$dict": [serialize_items(value), serialize_items(value.values())]}
        case tuple():
            return {"$tuple": serialize_items(value)}
        case set() | frozenset():
            return {"$set": serialize_items(sorted(value, key=repr))}
        case range() if not value[_MAX_RANGE_LENGTH:]:
            return {"$range": [value.start, value.stop, value.step]}
        case bytes():
            return {"$bytes": value.hex()}
        case Fraction():
            return {"$fraction": [value.numerator, value.denominator]}
        case datetime.timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    for tag, (value_type, _) in _STRING_CODECS.items():
        if isinstance(value, value_type):
            return {tag: str(value)}
    if isinstance(value, random_state.TYPES) and (state := random_state.serialize_state(value)):
        return {"$random": serialize_value(state, path, arrays)}
    if hasattr(value, "__array__") and not callable(value):
        return _serialize_array(np.asarray(value), path, arrays)
    if isinstance(arrays, PickleArrays):
        return arrays.add_object(value)
    description = "a function" if callable(value) else f"of type {type(value).__name__}"
    raise _create_type_error(path, description)


def join_path(path: str, key: str) -> str:
    """Append `key` to a dotted field path, which is empty at the root."""
    return f"{path}.{key}" if path else key


def _create_type_error(path: str, description: str) -> InputError:
    return InputError(
        f"The model cannot be saved, because {path} is {description}: a model file holds only "
        "data, so that loading it runs no code. Use a plain value there, or pickle the model."
    )


def _to_python_scalar(scalar: np.generic) -> Any:
    if scalar.dtype.kind in "Mm":
        return int(scalar.view(np.int64))
    return float(scalar) if isinstance(scalar, np.floating) else scalar.item()


def _serialize_list(items: Any, path: str, arrays: NamedArrays) -> Any:
    serialized = [
        item if type(item) is str else serialize_value(item, f"{path}.{index}", arrays)
        for index, item in enumerate(items)
    ]
    if len(serialized) <= _MAX_INLINE_ITEMS:
        return serialized
    return {
        "$list": _add_array(np.frombuffer(to_json(serialized).encode(), np.uint8), path, arrays)
    }


def _serialize_array(array: NDArray[Any], path: str, arrays: NamedArrays) -> Any:
    if array.dtype.kind in "OT":
        return {"$objects": [list(array.shape), _serialize_list(array.flat, path, arrays)]}
    # safetensors writes the raw buffer and ignores strides.
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if storage_dtype := _STORAGE_DTYPES.get(array.dtype.kind):
        bits = _add_array(array.reshape(-1).view(storage_dtype), path, arrays)
        return {"$view": [array.dtype.str[1:], list(array.shape), bits]}
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise _create_type_error(path, f"an array of {array.dtype}")
    if array.dtype == bool:  # A view of other bytes may hold more than 0 and 1.
        array = np.asarray(array.view(np.uint8) != 0)
    return {"$array": _add_array(array, path, arrays)}


def _add_array(array: NDArray[Any], path: str, arrays: NamedArrays) -> str:
    name = path.encode("ascii", "replace").decode()
    while name in arrays:
        name += "+"
    arrays[name] = array
    return name


def deserialize_value(serialized: Any, arrays: NamedArrays) -> Any:
    """Invert `serialize_value`. Arrays are copied, and removed from `arrays`.

    Each array can be referenced once, so a small file cannot expand into a huge value.
    """
    if isinstance(serialized, list):
        return [
            item if type(item) is str else deserialize_value(item, arrays) for item in serialized
        ]
    if not isinstance(serialized, dict):
        return serialized
    tag = next(iter(serialized), "")
    if tag[:1] != "$":
        return {key: deserialize_value(item, arrays) for key, item in serialized.items()}
    if tag == "$list":
        return deserialize_value(load_list(serialized, arrays), arrays)
    match tag, deserialize_value(serialized[tag], arrays):
        case "$array", str(name):
            return arrays.pop(name).copy()
        case "$object", int(index) if isinstance(arrays, PickleArrays):
            return arrays.objects[index]
        case "$view", [str(dtype), list(shape), str(name)]:
            return _reinterpret_bits(arrays.pop(name), np.dtype(dtype)).reshape(shape)
        case "$objects", [list(shape), list(items)]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "$scalar", [str(dtype), item] if np.dtype(dtype).kind in "biufMm":
            return np.array(item, dtype)[()]
        case "$scalar", [str(), bytes(item)]:
            return np.bytes_(item)
        case "$float", str(text):
            return float(text)
        case "$dict", [list(keys), list(items)]:
            return dict(zip(keys, items, strict=True))
        case "$tuple", list(items):
            return tuple(items)
        case "$set", list(items):
            return set(items)
        case "$range", list(arguments) if not range(*arguments)[_MAX_RANGE_LENGTH:]:
            return range(*arguments)
        case "$bytes", str(text):
            return bytes.fromhex(text)
        case "$fraction", [int(numerator), int(denominator)]:
            return Fraction(numerator, denominator)
        case "$timedelta", list(arguments):
            return datetime.timedelta(*arguments)
        case "$random", dict(state):
            return random_state.deserialize_state(state)
        case _, str(text) if tag in _STRING_CODECS:
            return _STRING_CODECS[tag][1](text)
    raise ValueError(f"the tag {tag!r} is unknown or has an invalid payload")


def load_list(serialized: Any, arrays: NamedArrays) -> Any:
    """Resolve a "$list" reference, without deserializing its items."""
    if isinstance(serialized, dict) and "$list" in serialized:
        return json.loads(arrays.pop(serialized["$list"]).tobytes())
    return serialized


def _reinterpret_bits(bits: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    # A view with dtype object would read the bits as pointers.
    if bits.dtype != _STORAGE_DTYPES[dtype.kind]:
        raise ValueError(f"an array of {dtype} is stored as {bits.dtype}")
    if dtype.kind == "U" and bits.max(initial=0) > sys.maxunicode:
        raise ValueError("a string array holds an invalid code point")
    return bits.copy().view(dtype.newbyteorder("="))

"""Reads the fields of a saved model, and validates their type, shape and range.

The checksum detects corruption, not a crafted file. Kernels have no bounds checks, so every value
must be validated before it reaches one.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.storage.codec import NamedArrays, deserialize_value, join_path, load_list

# The length of each axis, or None for any length.
Shape = tuple[int | None, ...]

FLOAT_DTYPES = ("float32", "float64")
INTEGER_DTYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMERIC_DTYPES = (*FLOAT_DTYPES, "float16", "bool", *INTEGER_DTYPES)


class FieldReader:
    """A JSON object in a model file. An invalid field raises `ValueError`.

    A field that holds arrays can be read only once.
    """

    def __init__(self, fields: Any, arrays: NamedArrays, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise ValueError(f"{path or 'the model'} is not a JSON object")
        self._fields, self._arrays, self._path = fields, arrays, path

    def check_field(self, condition: object, name: str, reason: str = "is inconsistent") -> None:
        """Raise `ValueError` for the field `name` unless `condition` is true."""
        if not condition:
            raise ValueError(f"{join_path(self._path, name)} {reason}")

    def list_fields(self) -> list[str]:
        return list(self._fields)

    def has_value(self, name: str) -> bool:
        """Return whether a nullable field is not null."""
        return self._get_serialized(name) is not None

    def read_value(self, name: str, value_type: Any = object) -> Any:
        """Read an instance of `value_type`. Its contents are not validated."""
        value = deserialize_value(self._get_serialized(name), self._arrays)
        self.check_field(isinstance(value, value_type), name, "has the wrong type")
        return value

    def read_choice(self, name: str, choices: Collection[Any]) -> Any:
        value = self.read_value(name, str | None)
        self.check_field(value in choices, name, "has an unknown value")
        return value

    def read_int(self, name: str, low: int = 0, high: int = 2**63 - 1) -> int:
        """Read an integer in [`low`, `high`]."""
        value = self.read_value(name, int)
        self.check_field(low <= value <= high and type(value) is int, name, "is out of range")
        return value

    def read_float(self, name: str, low: float = -math.inf, high: float = math.inf) -> float:
        """Read a finite number in [`low`, `high`]."""
        value = float(self.read_value(name, int | float))
        self.check_field(low <= value <= high and math.isfinite(value), name, "is out of range")
        return value

    def read_positive(self, name: str) -> float:
        """Read a finite number above 0."""
        return self.read_float(name, math.ulp(0))

    def read_strings(self, name: str) -> tuple[str, ...]:
        strings = self.read_value(name, list)
        self.check_field(set(map(type, strings)) <= {str}, name, "holds a non-string")
        return tuple(strings)

    def read_object(self, name: str) -> FieldReader:
        """Read a nested JSON object."""
        return FieldReader(self._get_serialized(name), self._arrays, join_path(self._path, name))

    def read_objects(self, name: str) -> list[FieldReader]:
        """Read a list of JSON objects."""
        readers = self.read_optional_objects(name)
        self.check_field(all(readers), name, "holds a null")
        return [reader for reader in readers if reader]

    def read_optional_objects(self, name: str) -> list[FieldReader | None]:
        """Read a list of JSON objects and nulls."""
        items = load_list(self._get_serialized(name), self._arrays)
        self.check_field(isinstance(items, list), name, "is not a list")
        path = join_path(self._path, name)
        return [
            None if item is None else FieldReader(item, self._arrays, f"{path}.{index}")
            for index, item in enumerate(items)
        ]

    def read_labels(self, name: str) -> NDArray[Any]:
        """Read a non-empty, strictly increasing array of any dtype."""
        labels = self.read_value(name, np.ndarray)
        self.check_shape(name, labels, (None,))
        self.check_field(len(labels) and (labels[1:] > labels[:-1]).all(), name, "is not sorted")
        return labels

    def read_array_view(self, name: str, dtypes: Collection[str], shape: Shape) -> NDArray[Any]:
        """Return a view of the memory map. The caller must validate and copy the values.

        A model that kept the view would change or crash if the file were overwritten in place.
        """
        serialized = self._get_serialized(name)
        self.check_field(
            isinstance(serialized, dict) and "$array" in serialized, name, "is not an array"
        )
        array = self._arrays.pop(serialized["$array"])
        self.check_field(array.dtype.name in dtypes, name, f"has dtype {array.dtype}")
        self.check_shape(name, array, shape)
        return array

    def read_floats(
        self,
        name: str,
        *shape: int | None,
        dtypes: Collection[str] = ("float64",),
        low: float = -math.inf,
    ) -> NDArray[Any]:
        """Read an array of finite numbers, none below `low`."""
        array = self.read_array_view(name, dtypes, shape).copy()
        is_valid = np.isfinite(array).all() and not (array < low).any()
        self.check_field(is_valid, name, "is out of range")
        return array

    def read_ints(
        self,
        name: str,
        *shape: int | None,
        low: Any = 0,
        below: Any,
        dtypes: Collection[str] = ("int64",),
    ) -> NDArray[Any]:
        """Read an array of integers in [`low`, `below`). A bound may be given per column."""
        array = self.read_array_view(name, dtypes, shape).copy()
        self.check_field(((array >= low) & (array < below)).all(), name, "is out of range")
        return array

    def read_row_ids(self, name: str, row_count: int | None, below: int) -> NDArray[np.int64]:
        """Read strictly increasing integers in [0, `below`)."""
        row_ids = self.read_ints(name, row_count, below=below)
        self.check_field((row_ids[1:] > row_ids[:-1]).all(), name, "is not sorted")
        return row_ids

    def read_offsets(
        self, name: str, total: int, dtypes: Collection[str] = ("int64",)
    ) -> NDArray[Any]:
        """Read non-decreasing offsets from 0 to `total`, like the `indptr` of a CSR matrix."""
        offsets = self.read_ints(name, None, below=total + 1, dtypes=dtypes)
        self.check_field(len(offsets) and offsets[0] == 0 and offsets[-1] == total, name)
        self.check_field((offsets[1:] >= offsets[:-1]).all(), name, "is not sorted")
        return offsets

    def check_shape(self, name: str, array: NDArray[Any], shape: Shape) -> None:
        sizes = zip(shape, array.shape, strict=False)
        matches = all(expected in (None, actual) for expected, actual in sizes)
        self.check_field(matches and array.ndim == len(shape), name, f"has shape {array.shape}")

    def _get_serialized(self, name: str) -> Any:
        self.check_field(name in self._fields, name, "is missing")
        return self._fields[name]

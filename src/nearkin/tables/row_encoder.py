"""Encodes one row of Python objects, where the fixed cost of array operations would dominate.

Nothing is parsed here. A plain number is copied, a level's encoding is memoized, and every other
cell goes through `conversion`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.conversion import encode_codes, encode_numbers
from nearkin.tables.numpy_adapter import read_objects

# These roles report no invalid cell, so a memoized result omits no error or warning.
_LEVEL_ROLES = frozenset({"category", "boolean", "ordered"})
SCALAR_ROLES = _LEVEL_ROLES | {"number", "datetime", "time"}
_MEMOIZED_TYPES = frozenset({str, bool, int, float, type(None)})
_MAX_MEMOIZED_CELLS, _MAX_MEMOIZED_LENGTH = 1024, 200  # Per column, and per string.
# Up to this magnitude, an integer is exact in float64 and a float is finite in float32.
_MAX_PLAIN_NUMBER = 2**53

type _CellEncoder = Callable[[Any], list[float]]


def _convert_cell(spec: ColumnSpec, dtype: str, cell: Any) -> list[float]:
    data = read_objects(spec.name, [cell])
    if spec.role == "category":
        return encode_codes(spec, data).tolist()
    return [values.item() for values in encode_numbers(spec, data, dtype)]


def _create_cell_encoder(spec: ColumnSpec, dtype: str) -> _CellEncoder:
    convert_cell = partial(_convert_cell, spec, dtype)
    convert_memoized = lru_cache(_MAX_MEMOIZED_CELLS, typed=True)(convert_cell)

    def encode_level(cell: Any) -> list[float]:
        is_long = type(cell) is str and len(cell) > _MAX_MEMOIZED_LENGTH
        if is_long or type(cell) not in _MEMOIZED_TYPES:
            return convert_cell(cell)
        return convert_memoized(cell)

    def encode_number(cell: Any) -> list[float]:
        if type(cell) in (float, int) and not abs(cell) > _MAX_PLAIN_NUMBER:  # Or NaN.
            return [cell]
        return convert_memoized(cell) if cell is None else convert_cell(cell)

    if spec.role in _LEVEL_ROLES:
        return encode_level
    return encode_number if spec.role == "number" and not spec.missing_values else convert_cell


class RowEncoder:
    """Gives the result of `Schema.encode_columns` for one row. `specs` have `SCALAR_ROLES`."""

    def __init__(self, specs: Sequence[ColumnSpec], dtype: str) -> None:
        self._specs, self._dtype = specs, dtype
        self._encoders = [
            (_create_cell_encoder(spec, dtype), spec.role == "category") for spec in specs
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._specs, self._dtype)  # Closures cannot be pickled.

    def encode_row(self, cells: Sequence[Any], indices: Iterable[int]) -> tuple[AnyArray, AnyArray]:
        """Return the numbers and the codes. `indices` gives each spec's index in `cells`."""
        numbers: list[float] = []
        codes: list[float] = []
        for (encode_cell, is_category), index in zip(self._encoders, indices, strict=True):
            (codes if is_category else numbers).extend(encode_cell(cells[index]))
        return np.array([numbers], self._dtype), np.array([codes], np.int32)

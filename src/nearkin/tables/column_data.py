"""`ColumnData`: one column's values and their origin, independent of any data frame library."""

import shlex
import unicodedata
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter, is_command_line

ValueKind = Literal["number", "boolean", "datetime", "time", "duration", "label", "object"]

EPOCH = datetime(1970, 1, 1)
_MAX_QUOTED_LENGTH = 60


class CellTypeError(InputError, TypeError):
    """A cell that holds a container. scikit-learn expects a TypeError for it."""


class ParseResult(NamedTuple):
    """One number per value of a column. It is NaN for a missing marker or an invalid value."""

    numbers: AnyArray
    is_invalid: AnyArray

    def with_fallback(self, other: ParseResult) -> ParseResult:
        """Replace the invalid entries by those of `other`."""
        numbers = np.where(self.is_invalid, other.numbers, self.numbers)
        return ParseResult(numbers, self.is_invalid & other.is_invalid)


class Locale(Protocol):
    """The number and date formats of a file. `FileLocale` implements and documents it."""

    has_decimal_option: bool

    def get_decimal_separator(self, index: int) -> str | None: ...
    def get_day_first(self, index: int) -> bool | None: ...
    def parse_numbers(self, index: int, data: ColumnData, default: str) -> ParseResult: ...


class ColumnOrigin(NamedTuple):
    """The location of a column in a file."""

    source_name: str
    line_label: str
    line_numbers: AnyArray
    locale: Locale
    column_index: int
    directory: str = ""  # Paths in the cells are relative to it.


def format_cell_location(origin: ColumnOrigin | None, column_name: str, location: int) -> str:
    """Name a cell. `location` is a line number in a file, and a row index otherwise."""
    if origin is None:
        return f'column "{column_name}", row {location}'
    return f'{origin.source_name}, {origin.line_label} {location}, column "{column_name}"'


def format_role(column_name: str, role: str) -> str:
    """Return the argument or option that assigns `role` to a column."""
    if is_command_line():
        return format_parameter("roles", shlex.quote(f"{column_name}={role}"))
    return f'roles={{"{column_name}": "{role}"}}'


def to_text(value: Any) -> str:
    """Return a canonical string that is independent of the type: 1, 1.0 and " 1" all give "1"."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def quote_text(text: str) -> str:
    """Quote and truncate `text` for a message."""
    return f'"{text}"' if len(text) <= _MAX_QUOTED_LENGTH else f'"{text[:_MAX_QUOTED_LENGTH]}..."'


@dataclass(frozen=True, eq=False)
class ColumnData:
    """A dictionary-encoded column: row i is `values[codes[i]]`, or `values[i]` without `codes`.

    A code of -1 and a value of NaN are missing values. Every value occurs in some row. Labels are
    distinct Python objects. Datetimes, times and durations are in seconds. The kind "object"
    holds arrays, possibly among paths, or what a model stores of them.
    """

    name: str
    kind: ValueKind
    values: AnyArray
    codes: AnyArray | None = None
    zone: str | None = None  # With a zone, datetimes are in UTC. Without, they are wall-clock time.
    is_categorical: bool = False
    ordered_levels: tuple[str, ...] = ()  # Of an ordered categorical, including unused levels.
    row_indices: AnyArray | None = None  # Indices into the input, if rows have been dropped.
    origin: ColumnOrigin | None = None  # Set if the input is a file.
    # Whether a model stores these rows. Their invalid cells were reported at the first parse.
    is_stored: bool = False

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @cached_property
    def texts(self) -> list[str]:
        """`to_text` of each value."""
        if self.kind == "label":
            return list(map(to_text, self.values))
        return [to_text(self._to_object(value)) for value in self.values]

    @property
    def decimal_separator(self) -> str | None:
        """The separator that the column's file determines, if any."""
        return self.origin and self.origin.locale.get_decimal_separator(self.origin.column_index)

    def expand_to_rows(self, per_value: AnyArray, fill_value: Any) -> AnyArray:
        """Map one entry per value to one entry per row, with `fill_value` for the code -1."""
        if self.codes is None:
            return per_value
        return np.append(per_value, per_value.dtype.type(fill_value)).take(self.codes)

    def take(self, rows: AnyArray) -> Self:
        """Select `rows`, and drop the values that they do not use."""
        if self.codes is None:
            return replace(self, values=self.values[rows], row_indices=rows)
        return replace(self, codes=self.codes[rows], row_indices=rows).drop_unused_values()

    def drop_unused_values(self, is_missing: AnyArray | None = None) -> Self:
        """Drop the unused values, and those marked in `is_missing`, whose rows become missing."""
        assert self.codes is not None
        keep_mask = self.count_values() > 0
        if is_missing is not None:
            keep_mask &= ~is_missing
        if keep_mask.all():
            return self
        codes = self.expand_to_rows(np.where(keep_mask, np.cumsum(keep_mask) - 1, -1), -1)
        return replace(self, values=self.values[keep_mask], codes=codes)

    def count_values(self) -> AnyArray:
        """Return the row count of each value."""
        if self.codes is None:
            return np.ones(len(self.values), np.intp)
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.values) + 1)[1:]

    def get_present_mask(self) -> AnyArray:
        if self.kind == "object":
            return self.expand_to_rows(np.ones(len(self.values), bool), False)
        return self.expand_to_rows(self.values == self.values, False)

    def check_scalar_cells(self) -> None:
        """Raise `CellTypeError` if a cell is an array."""
        if self.kind != "object":
            return
        if (is_array := np.array([isinstance(v, np.ndarray) for v in self.values], bool)).any():
            row = self.get_locations(int(self.expand_to_rows(is_array, False).argmax()))
            raise CellTypeError(
                f"{format_cell_location(self.origin, self.name, row)}: each cell of the argument "
                "must be a string, a number or a date, not a list or an array. Only media, series "
                "and vector columns hold those."
            )

    def to_labels(self) -> Self:
        """Convert to the kind "label"."""
        if self.kind == "label":
            return self
        if self.kind == "object":
            self.check_scalar_cells()
            names = np.array(list(map(str, self.values)), object)
            distinct, codes = np.unique(names, return_inverse=True)
            codes = self.expand_to_rows(codes, -1)
            return replace(self, kind="label", values=distinct, codes=codes)
        distinct, codes = np.unique(self.values, return_inverse=True)
        labels = np.array([self._to_object(value) for value in distinct], dtype=object)
        data = replace(self, kind="label", values=labels, codes=self.expand_to_rows(codes, -1))
        return data.drop_unused_values(distinct != distinct)

    def get_locations(self, rows: Any) -> Any:
        """Map `rows` to line numbers in the file, or to row indices in the input."""
        indices = rows if self.row_indices is None else self.row_indices[rows]
        return self.origin.line_numbers[indices] if self.origin else indices

    def raise_if_any(self, value_mask: AnyArray, problem: str) -> None:
        """Raise `InputError` for the first row whose value is marked in `value_mask`, if any."""
        if value_mask.any():
            row = int(self.expand_to_rows(value_mask, False).argmax())
            location = format_cell_location(self.origin, self.name, self.get_locations(row))
            raise InputError(f"{location}: {self.quote_row(row)} {problem}")

    def quote_row(self, row: int) -> str:
        value = self.values[row if self.codes is None else self.codes[row]]
        return quote_text(to_text(self._to_object(value)))

    def _to_object(self, value: Any) -> Any:
        if self.kind not in ("datetime", "time") or np.isnan(value):
            return value
        timestamp = EPOCH + timedelta(seconds=float(value))
        return timestamp.time() if self.kind == "time" else timestamp

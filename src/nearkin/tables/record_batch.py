"""`RecordBatch`: rows of a file, with their unparsed values and their line numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.tables import numpy_adapter
from nearkin.tables.column_data import ColumnData, ColumnOrigin
from nearkin.tables.conversion import check_finite_values
from nearkin.tables.file_locale import FileLocale
from nearkin.tables.float_parsing import parse_simple_numbers
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.number_parsing import parse_numbers
from nearkin.tables.string_view import StringViewArray
from nearkin.tables.type_inference import try_parse_numbers

# Strings. A typed format also gives Python objects (None is missing) or numbers (NaN is missing).
FileColumn = StringViewArray | list[Any] | AnyArray

# An error lists this many columns if none is close to the requested name.
_MAX_LISTED_COLUMNS = 12


class ColumnMetadata(NamedTuple):
    """What a file declares about a column, beyond its values."""

    is_index: bool = False  # Whether it is the index of the data frame that was saved.
    is_categorical: bool = False
    ordered_levels: tuple[str, ...] = ()  # The levels of an ordered categorical.
    zone: str | None = None  # If set, values are ISO 8601 strings with an offset like +01:00.


@dataclass(frozen=True, eq=False)
class RecordBatch:
    """An input of `infer_schema`, `Schema.parse_table` and, with one column, `read_target`."""

    source_name: str
    names: list[str]
    columns: list[FileColumn]
    line_numbers: AnyArray
    line_label: str  # The word for a line in messages.
    locale: FileLocale
    column_indices: Sequence[int]  # Each column's index in the file.
    metadata: Mapping[int, ColumnMetadata] = field(default_factory=dict)  # By index in the file.
    directory: str = ""  # That of the file. Paths in its cells are relative to it.

    def __len__(self) -> int:
        return len(self.line_numbers)

    def format_location(self, row: int) -> str:
        return f"{self.line_label} {self.line_numbers[row]}"

    def resolve_name(self, name: str) -> str:
        """Return the exact name of the column `name`, or raise `InputError` with a suggestion."""
        return self.names[self._find_index(name)]

    def select_column(self, name: str) -> Self:
        return self._select_columns([self._find_index(name)])

    def drop_columns(self, *names: str) -> Self:
        dropped = set(map(self._find_index, names))
        return self._select_columns([i for i in range(len(self.names)) if i not in dropped])

    def take_rows(self, rows: Any) -> Self:
        """Select rows by a slice, a mask or a list of indices."""
        rows = np.arange(len(self))[rows]
        columns = [take_rows(column, rows) for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows])

    def get_values(self, name: str) -> list[Any]:
        """Return a column's unparsed values."""
        return to_list(self.columns[self._find_index(name)])

    def get_metadata(self, index: int) -> ColumnMetadata:
        return self.metadata.get(self.column_indices[index], ColumnMetadata())

    def read_named_column(self, name: str) -> ColumnData:
        return self.read_column(self._find_index(name), self.resolve_name(name))

    def read_numbers(self, name: str) -> AnyArray:
        """Return a column as float64, with NaN for a missing value."""
        data = self.read_numeric(self._find_index(name), self.resolve_name(name))
        if data.kind not in ("number", "boolean", "duration"):
            data = try_parse_numbers(data.to_labels()).apply_result("")
        check_finite_values(data)
        return data.expand_to_rows(data.values.astype(np.float64), np.nan)

    def read_labels(self, name: str) -> AnyArray:
        """Return a column as strings, with None for a missing value."""
        labels = self.read_named_column(name).to_labels()
        return np.array([*labels.texts, None], dtype=object)[labels.codes]

    def read_column(self, index: int, name: str) -> ColumnData:
        """Read a column without parsing its strings."""
        column, metadata = self.columns[index], self.get_metadata(index)
        if isinstance(column, StringViewArray):
            data = numpy_adapter.read_factorized(name, *column.factorize())
        elif metadata.zone:
            data = replace(_read_timestamps(name, to_list(column)), zone=metadata.zone)
        elif isinstance(column, np.ndarray) and numpy_adapter.is_exact_in_float64(column):
            data = ColumnData(name, "number", column)
        else:
            data = _remove_nul_padding(numpy_adapter.read_objects(name, to_list(column)))
        if metadata.is_categorical and data.kind == "label":
            data = replace(data, is_categorical=True, ordered_levels=metadata.ordered_levels)
        return replace(data, origin=self._get_origin(index))

    def read_numeric(self, index: int, name: str) -> ColumnData:
        """Like `read_column`, but parse the strings if all are unambiguous numbers."""
        if isinstance(column := self.columns[index], StringViewArray):
            origin = self._get_origin(index)
            if (numbers := _parse_numeric_column(column, origin)) is not None:
                return ColumnData(name, "number", numbers, origin=origin)
        return self.read_column(index, name)

    def _get_origin(self, index: int) -> ColumnOrigin:
        index = self.column_indices[index]
        return ColumnOrigin(
            self.source_name, self.line_label, self.line_numbers, self.locale, index, self.directory
        )

    def _find_index(self, name: str) -> int:
        if (index := NameMatcher(self.names).find_index(name)) is None:
            listing = ", ".join(f'"{known}"' for known in self.names[:_MAX_LISTED_COLUMNS])
            suffix = ", ..." if len(self.names) > _MAX_LISTED_COLUMNS else "."
            hint = format_suggestion(name, self.names) or f" Its columns are {listing}{suffix}"
            raise InputError(f'{self.source_name} has no column "{name}".{hint}')
        return self.names.index(self.names[index])

    def _select_columns(self, indices: list[int]) -> Self:
        return replace(
            self,
            names=[self.names[index] for index in indices],
            columns=[self.columns[index] for index in indices],
            column_indices=[self.column_indices[index] for index in indices],
        )


def to_list(column: FileColumn) -> list[Any]:
    """Return the values as Python objects, with None for NaN."""
    if isinstance(column, np.ndarray):
        return np.where(column == column, column.astype(object), np.array(None)).tolist()
    return column.tolist() if isinstance(column, StringViewArray) else column


def take_rows(column: FileColumn, rows: AnyArray) -> FileColumn:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows)


def _remove_nul_padding(data: ColumnData) -> ColumnData:
    """Remove NUL characters from labels, as reading CSV does. Fixed-width exports pad with them."""
    labels = data.values.tolist() if data.kind == "label" else []
    if data.codes is None or not any(type(label) is str and "\0" in label for label in labels):
        return data
    cleaned = [label.replace("\0", "") if type(label) is str else label for label in labels]
    objects = [None if code < 0 else cleaned[code] for code in data.codes.tolist()]
    return numpy_adapter.read_objects(data.name, objects)


def _read_timestamps(name: str, texts: list[str | None]) -> ColumnData:
    """Convert timestamps that end in an offset such as `+01:00` to UTC. None becomes NaN."""
    local_times = np.array([text[:-6] if text else "NaT" for text in texts], "M8[us]")
    suffixes = [text[-6:] if text else "+00:00" for text in texts]
    minutes = {s: 60 * int(s[:3]) + int(s[0] + s[4:]) for s in set(suffixes)}
    offsets = np.array([minutes[suffix] for suffix in suffixes], "m8[m]")
    return numpy_adapter.read_array(name, local_times - offsets)


def _parse_numeric_column(strings: StringViewArray, origin: ColumnOrigin) -> AnyArray | None:
    """Parse a column of mostly simple numeric strings, without a Python object for each."""
    is_present = strings.lengths > 0
    if 2 * strings.starts_with_any(b"0123456789-.,").sum() <= is_present.sum():
        return None
    separator = origin.locale.get_decimal_separator(origin.column_index)
    # Without a known separator only integers are parsed, because no number contains a newline.
    simple = parse_simple_numbers(strings, separator or "\n")
    if simple.is_zero_padded.any() or 2 * simple.is_parsed.sum() <= is_present.sum():
        return None
    numbers = np.where(is_present, simple.numbers, np.nan)
    if len(unparsed_rows := np.flatnonzero(is_present & ~simple.is_parsed)):
        texts, codes = strings.take(unparsed_rows).factorize()
        parsed = parse_numbers(texts, separator or ".")
        if parsed.is_invalid.any() or np.isinf(parsed.numbers).any():
            return None
        if not separator and not np.isnan(parsed.numbers).all():
            return None
        numbers[unparsed_rows] = parsed.numbers[codes]
    return numbers

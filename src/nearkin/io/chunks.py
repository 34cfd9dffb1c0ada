"""The interface between the reader of one format and `TableReader`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self, cast

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.record_batch import ColumnMetadata, FileColumn, take_rows, to_list
from nearkin.tables.string_view import StringViewArray, concatenate_batches

# An xlsx column's number format for each value type: a format code, or a built-in id (0: General).
NumberFormats = dict[type, str | int]


@dataclass(frozen=True)
class RowChunk:
    """Rows in columnar form, and the line on which each starts."""

    columns: list[FileColumn]
    line_numbers: AnyArray

    def __len__(self) -> int:
        return len(self.line_numbers)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]], line_numbers: Sequence[int]) -> Self:
        """Transpose `rows`, which must have equal lengths."""
        cells, stride = list(chain.from_iterable(rows)), len(rows[0])
        return cls([cells[i::stride] for i in range(stride)], np.array(line_numbers, np.int64))

    def take(self, indices: AnyArray) -> RowChunk:
        columns = [take_rows(column, indices) for column in self.columns]
        return RowChunk(columns, self.line_numbers[indices])

    def drop_rows(self, indices: list[int]) -> RowChunk:
        return self.take(np.delete(np.arange(len(self)), indices)) if indices else self

    def get_row(self, index: int) -> list[Any]:
        return [column[index] for column in self.columns]


def concatenate_chunks(chunks: Sequence[RowChunk]) -> RowChunk:
    if len(chunks) == 1:
        return chunks[0]
    batches = [chunk.columns for chunk in chunks]
    columns: list[FileColumn]
    if isinstance(batches[0][0], StringViewArray):
        columns = [*concatenate_batches(cast(list[list[StringViewArray]], batches))]
    else:
        columns = list(map(_concatenate_column, zip(*batches, strict=True)))
    return RowChunk(columns, np.concatenate([chunk.line_numbers for chunk in chunks]))


def _concatenate_column(columns: Sequence[Any]) -> FileColumn:
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    return list(chain.from_iterable(map(to_list, columns)))


@dataclass(frozen=True)
class FileContent:
    """A file's header, and a lazy iterator over its rows."""

    headers: list[str]  # Verbatim, so possibly blank or repeated.
    chunks: Iterator[RowChunk]
    get_progress: Callable[[], float | None]
    separator: str | None = None
    is_from_spreadsheet: bool = False
    # Does not consume `chunks`, and is false if the row count is unknown.
    has_more_rows_than: Callable[[int], bool] = lambda _: False
    get_number_formats: Callable[[], list[NumberFormats]] = list
    hidden_columns: Collection[int] = ()  # Indices into `headers`.
    hidden_lines: Collection[int] = ()
    # By column index. It is complete once the first chunk has been read.
    metadata: Mapping[int, ColumnMetadata] = field(default_factory=dict)
    # For Parquet: (row numbers, column indices) -> a pyarrow table in the file's original types.
    read_arrow_rows: Callable[[AnyArray, Sequence[int]], Any] | None = None

"""Stores training rows in their original values, as plain arrays, for display and for reparsing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.block_cells import ExtractedCell
from nearkin.tables.column_data import ColumnData, ValueKind, to_text
from nearkin.tables.table_source import TableSource
from nearkin.tables.time_zones import remove_zone


def _encode_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@dataclass(frozen=True, eq=False)
class StringArray:
    """Concatenated UTF-8 strings: string i is `data[offsets[i]:offsets[i + 1]]`."""

    data: AnyArray
    offsets: AnyArray

    @classmethod
    def from_strings(cls, texts: Sequence[str]) -> Self:
        joined = "".join(texts)
        lengths = map(len, texts if joined.isascii() else map(_encode_utf8, texts))
        offsets = np.append(0, np.fromiter(lengths, np.int64, len(texts)).cumsum())
        return cls(np.frombuffer(_encode_utf8(joined), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, indices: AnyArray) -> AnyArray:
        """Decode the strings at `indices` into an object array."""
        buffer = self.data.data
        bounds = zip(
            self.offsets[indices].tolist(), self.offsets[indices + 1].tolist(), strict=True
        )
        texts = (str(buffer[start:end], "utf-8", "surrogatepass") for start, end in bounds)
        return np.fromiter(texts, object, len(indices))

    def compress(self, keep_mask: AnyArray) -> Self:
        """Like `ndarray.compress`. No string is decoded."""
        lengths = np.diff(self.offsets)
        data = self.data[self.offsets[0] : self.offsets[-1]][keep_mask.repeat(lengths)]
        return type(self)(data, np.append(0, lengths[keep_mask].cumsum()))


@dataclass(frozen=True, eq=False)
class ExtractedArray:
    """`ExtractedCell`s as plain arrays, with the methods of `StringArray`."""

    names: StringArray
    features: AnyArray
    previews: StringArray  # They are bytes, and are never decoded as UTF-8.

    @classmethod
    def from_cells(cls, cells: Sequence[ExtractedCell]) -> Self:
        offsets = np.cumsum([0, *(len(cell.preview) for cell in cells)])
        previews = np.frombuffer(b"".join(cell.preview for cell in cells), np.uint8)
        rows = [cell.features for cell in cells]
        features = np.stack(rows) if rows else np.empty((0, 0), np.float32)
        names = StringArray.from_strings([cell.name for cell in cells])
        return cls(names, features, StringArray(previews, offsets))

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, indices: AnyArray) -> AnyArray:
        data, offsets = self.previews.data, self.previews.offsets
        cells = (
            ExtractedCell(name, self.features[i], data[offsets[i] : offsets[i + 1]].tobytes())
            for name, i in zip(self.names[indices], indices.tolist(), strict=True)
        )
        return np.fromiter(cells, object, len(indices))

    def compress(self, keep_mask: AnyArray) -> Self:
        names, previews = self.names.compress(keep_mask), self.previews.compress(keep_mask)
        return type(self)(names, self.features[keep_mask], previews)


@dataclass(frozen=True, eq=False)
class RawColumn:
    """A `ColumnData` that owns its memory and holds no Python objects: labels are strings."""

    kind: ValueKind
    values: AnyArray | StringArray | ExtractedArray
    codes: AnyArray | None = None
    zone: str | None = None
    is_categorical: bool = False
    ordered_levels: tuple[str, ...] = ()

    @classmethod
    def from_column_data(cls, data: ColumnData) -> Self:
        values: AnyArray | StringArray | ExtractedArray
        if data.kind == "object":
            values = ExtractedArray.from_cells(data.values.tolist())
        elif data.kind == "label":
            labels = data.values.tolist()
            if not set(map(type, labels)) <= {str}:
                labels = [label if isinstance(label, str) else to_text(label) for label in labels]
            values = StringArray.from_strings(labels)
        else:
            values = data.values.astype(_get_portable_dtype(data.values.dtype))
        code_dtype = np.min_scalar_type(-max(len(values), 1))
        codes = None if data.codes is None else data.codes.astype(code_dtype)
        return cls(data.kind, values, codes, data.zone, data.is_categorical, data.ordered_levels)

    def to_column_data(self, name: str, rows: AnyArray | None = None) -> ColumnData:
        """Return `rows`, or all rows. Only the values that they use are decoded."""
        codes, value_indices = None, rows
        if self.codes is not None and rows is None:
            codes, value_indices = self.codes.astype(np.intp), np.arange(len(self.values))
        elif self.codes is not None:
            value_indices, codes = np.unique(self.codes[rows].astype(np.intp), return_inverse=True)
            if len(value_indices) and value_indices[0] < 0:
                value_indices, codes = value_indices[1:], codes - 1
        values: Any = self.values if value_indices is None else self.values[value_indices]
        return ColumnData(
            name, self.kind, values, codes, self.zone, self.is_categorical, self.ordered_levels
        )

    def take(self, rows: AnyArray) -> Self:
        """Select the ascending `rows`, and drop the values that they do not use."""
        value_indices = rows if self.codes is None else self.codes[rows]
        is_used = np.zeros(len(self.values) + 1, bool)  # The code -1 sets the last entry.
        is_used[value_indices] = True
        keep_mask, codes = is_used[:-1], None
        if self.codes is not None:
            codes = np.append(keep_mask.cumsum() - 1, -1).astype(self.codes.dtype)[value_indices]
        return replace(self, values=self.values.compress(keep_mask), codes=codes)


def _get_portable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Extended precision depends on the CPU, and a model reads it as float64 in any case."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def create_missing_column(name: str, row_count: int) -> ColumnData:
    return ColumnData(name, "label", np.empty(0, object), np.full(row_count, -1))


def _concatenate_columns(chunks: Sequence[ColumnData]) -> ColumnData:
    """Concatenate `chunks`. If they have different kinds, all become labels."""
    if len(chunks) == 1:
        return chunks[0]
    if len({chunk.zone for chunk in chunks}) > 1:
        chunks = [remove_zone(chunk) for chunk in chunks]
    nonempty = [chunk for chunk in chunks if chunk.get_present_mask().any()] or chunks[:1]
    first = replace(nonempty[0], row_indices=None)
    if first.kind != "label" and len({chunk.kind for chunk in nonempty}) == 1:
        arrays = [chunk.values if chunk in nonempty else first.values[:0] for chunk in chunks]
        if all(chunk.codes is None and chunk in nonempty for chunk in chunks):
            return replace(first, values=np.concatenate(arrays))
        codes = [
            chunk.expand_to_rows(np.arange(start, start + len(chunk.values)), -1)
            if chunk in nonempty
            else np.full(len(chunk), -1)
            for chunk, start in zip(chunks, np.cumsum([0, *map(len, arrays)]), strict=False)
        ]
        return replace(first, values=np.concatenate(arrays), codes=np.concatenate(codes))
    lookup: dict[str, int] = {}
    codes = []
    for chunk in map(ColumnData.to_labels, chunks):
        texts = (value if isinstance(value, str) else to_text(value) for value in chunk.values)
        new_codes = np.array([lookup.setdefault(text, len(lookup)) for text in texts], np.intp)
        codes.append(chunk.expand_to_rows(new_codes, -1))
    labels = np.fromiter(lookup, object, len(lookup))
    return replace(first, kind="label", values=labels, codes=np.concatenate(codes))


@dataclass(frozen=True, eq=False)
class RawBlock:
    """Consecutive rows, as a numeric `matrix` or else as `columns`. An unstored column is None."""

    row_count: int
    matrix: AnyArray | None
    columns: tuple[RawColumn | None, ...] = ()

    @classmethod
    def from_columns(cls, columns: Sequence[ColumnData | None], row_count: int) -> Self:
        stored = (None if data is None else RawColumn.from_column_data(data) for data in columns)
        return cls(row_count, None, tuple(stored))

    @classmethod
    def from_matrix(cls, matrix: AnyArray, rows: AnyArray | None = None) -> Self:
        matrix, dtype = matrix if rows is None else matrix[rows], _get_portable_dtype(matrix.dtype)
        return cls(len(matrix), matrix.astype(dtype, "C", copy=rows is None))

    def take(self, rows: AnyArray) -> RawBlock:
        if self.matrix is not None:
            return RawBlock(len(rows), self.matrix[rows])
        return RawBlock(len(rows), None, tuple(c and c.take(rows) for c in self.columns))

    def get_column(self, index: int, name: str, rows: AnyArray | None) -> ColumnData:
        if self.matrix is not None:
            values = self.matrix[slice(None) if rows is None else rows, index]
            return ColumnData(name, "boolean" if values.dtype == bool else "number", values)
        if (column := self.columns[index]) is None:
            return create_missing_column(name, self.row_count if rows is None else len(rows))
        return column.to_column_data(name, rows)


@dataclass(frozen=True, eq=False)
class RawTable:
    """The stored rows. Appended rows form new blocks, so that earlier rows are not copied.

    In all methods, `index` is a column index, and `rows` are row indices, or None for all rows.
    """

    names: tuple[str, ...]
    has_names: bool  # False for the generated names x0, x1, ...
    blocks: tuple[RawBlock, ...]

    def __len__(self) -> int:
        return int(self._block_offsets[-1])

    @cached_property
    def _block_offsets(self) -> AnyArray:
        return np.cumsum([0, *(block.row_count for block in self.blocks)])

    def get_column(self, index: int, rows: AnyArray | None = None) -> ColumnData:
        """Return one column. All values of an unstored column are missing."""
        name = self.names[index]
        if rows is None or len(self.blocks) == 1:
            data = _concatenate_columns([b.get_column(index, name, rows) for b in self.blocks])
        else:
            selections, inverse = self._split_by_block(rows)
            chunks = [block.get_column(index, name, selected) for block, selected in selections]
            data = _concatenate_columns(chunks).take(inverse)
        return replace(data, row_indices=None, is_stored=True)

    def get_kind_and_zone(self, index: int) -> tuple[ValueKind, str | None]:
        """Return the kind and the time zone that a column has in the first block."""
        data = self.blocks[0].get_column(index, "", np.empty(0, np.intp))
        return data.kind, data.zone

    def get_values(self, index: int, rows: AnyArray) -> list[Any]:
        """Return Python objects, with None for a missing value."""
        labels = self.get_column(index, rows).to_labels()
        objects = [v.item() if isinstance(v, np.generic) else v for v in labels.values]
        codes = labels.expand_to_rows(np.arange(len(objects)), -1)
        return [None if code < 0 else objects[code] for code in codes]

    def get_texts(self, index: int, rows: AnyArray) -> list[str]:
        """Return strings, with "" for a missing value."""
        labels = self.get_column(index, rows).to_labels()
        return list(labels.expand_to_rows(np.array(labels.texts, object), ""))

    def to_source(self, rows: AnyArray | None = None) -> TableSource:
        return TableSource(
            (len(self if rows is None else rows), len(self.names)),
            list(self.names) if self.has_names else None,
            lambda index, _: self.get_column(index, rows),
            self._get_matrix(rows),
        )

    def take(self, rows: AnyArray) -> Self:
        """Select the ascending `rows`. No value that only other rows hold is retained."""
        selections = self._split_by_block(rows)[0]
        blocks = (block.take(selected) for block, selected in selections if len(selected))
        return replace(self, blocks=tuple(blocks))

    def append_block(self, block: RawBlock) -> Self:
        """Append rows. Each block stays over twice the next, so a row is copied O(log n) times."""
        blocks = (*self.blocks, block)
        while len(blocks) > 1 and blocks[-2].row_count <= 2 * blocks[-1].row_count:
            blocks = (*blocks[:-2], replace(self, blocks=blocks[-2:])._merge_blocks())
        return replace(self, blocks=blocks)

    def drop_columns(self, indices: Sequence[int]) -> Self:
        """Erase the values of the columns at `indices`. Their names remain."""
        return self.replace_columns(dict.fromkeys(indices))

    def replace_columns(self, replacements: Mapping[int, ColumnData | None]) -> Self:
        """Replace the columns at some indices. None erases a column's values."""
        if not replacements:
            return self
        columns = [
            replacements[index] if index in replacements else self._get_stored_column(index)
            for index in range(len(self.names))
        ]
        return replace(self, blocks=(RawBlock.from_columns(columns, len(self)),))

    def _merge_blocks(self) -> RawBlock:
        if (matrix := self._get_matrix(None)) is not None:
            return RawBlock(len(matrix), matrix)
        columns = list(map(self._get_stored_column, range(len(self.names))))
        return RawBlock.from_columns(columns, len(self))

    def _get_stored_column(self, index: int) -> ColumnData | None:
        is_stored = any(block.matrix is not None or block.columns[index] for block in self.blocks)
        return self.get_column(index) if is_stored else None

    def _get_matrix(self, rows: AnyArray | None) -> AnyArray | None:
        matrices = [block.matrix for block in self.blocks if block.matrix is not None]
        if len(matrices) < len(self.blocks):
            return None
        if len(matrices) == 1:
            return matrices[0] if rows is None else matrices[0][rows]
        if rows is None:
            return np.concatenate(matrices)
        selections, inverse = self._split_by_block(rows)
        pairs = zip(matrices, selections, strict=True)
        return np.concatenate([matrix[selected] for matrix, (_, selected) in pairs])[inverse]

    def _split_by_block(self, rows: AnyArray) -> tuple[list[tuple[RawBlock, AnyArray]], AnyArray]:
        """Return each block with its local indices of `rows`, and the inverse of the sort."""
        sorted_rows, inverse = np.unique(rows, return_inverse=True)
        bounds = pairwise(np.searchsorted(sorted_rows, self._block_offsets))
        entries = zip(self.blocks, self._block_offsets, bounds, strict=False)
        return [(block, sorted_rows[a:b] - offset) for block, offset, (a, b) in entries], inverse

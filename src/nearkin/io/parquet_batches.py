"""Decodes Parquet in batches of bounded size.

Dictionary, delta and run-length encodings can expand a few bytes to gigabytes, and pyarrow sizes
its batches in rows. So each row group is decoded in steps whose row count follows from an upper
bound on the size of a value.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nearkin.array_types import AnyArray
from nearkin.io import limits
from nearkin.io.arrow_conversion import flatten_lists, get_null_mask, get_storage, to_int64

_MAX_STEP_BYTES = 2**25
_MAX_BATCH_BYTES = 2**24
# Each decoded value has a fixed cost: a number, or an offset.
_VALUE_BYTES = 8
# A column chunk that cannot expand past this size is not inspected.
_SMALL_CHUNK_BYTES = 2**16
# An empty list has no value, so it does not make pyarrow load the dictionary.
_MAX_SAMPLE_ROWS = 100
# Past this many steps for a chunk, its values are assumed to respect the limit on a cell.
_MAX_STEPS_PER_CHUNK = 2_000


class ChunkSize(NamedTuple):
    """The size of one leaf column in one row group."""

    value_count: int
    # Bounds on the total size of its decoded strings and bytes.
    min_text_bytes: int
    max_text_bytes: int


class ParquetBatchReader:
    """Reads one Parquet file, any number of times."""

    def __init__(self, file: IO[bytes], source_name: str) -> None:
        self._file, self.source_name = file, source_name
        self.metadata = pq.read_metadata(file)
        limits.check_column_count(source_name, len(self.metadata.schema.to_arrow_schema()))
        self._leaves = list(map(self.metadata.schema.column, range(self.metadata.num_columns)))
        self._text_leaves = [index for index, leaf in enumerate(self._leaves) if _is_text(leaf)]
        row_groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self._row_counts = [row_group.num_rows for row_group in row_groups]
        self._dictionary_reader = self._open_reader(read_dictionary=self._text_leaves)
        self._get_chunk_sizes = cache(self._compute_chunk_sizes)
        self._get_int96_unit = cache(self._choose_int96_unit)
        self.schema: pa.Schema = self._open_reader().schema_arrow

    def check_size(self) -> None:
        """Raise `InputError` if the table is too large to hold in memory."""
        limits.check_table_size(self.source_name, sum(self._row_counts) * len(self.schema), 0)
        groups = range(len(self._row_counts))
        sizes = [size for group in groups for size in self._get_chunk_sizes(group)]
        limits.check_table_size(self.source_name, sum(size.value_count for size in sizes), 0)
        if sum(size.max_text_bytes for size in sizes) <= limits.MAX_TEXT_BYTES:
            return
        limits.check_table_size(self.source_name, 0, sum(size.min_text_bytes for size in sizes))
        reader, text_bytes = self._open_reader(), 0
        for group in groups:
            for leaf in self._text_leaves:
                for step in self._decode_for_measuring(reader, group, leaf):
                    text_bytes += int(self._measure_cells(step).sum())
                    limits.check_table_size(self.source_name, 0, text_bytes)

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield all rows in order."""
        for steps in self._group_steps():
            batch = pa.concat_batches(steps) if len(steps) > 1 else steps[0]
            # A categorical column is small in Arrow, and large once written out as text.
            batch_indices = self._measure_cells(batch).cumsum() // _MAX_BATCH_BYTES
            bounds = [0, *(np.flatnonzero(np.diff(batch_indices)) + 1).tolist(), len(batch)]
            yield from (batch.slice(start, end - start) for start, end in pairwise(bounds))

    def _open_reader(self, **options: object) -> pq.ParquetReader:
        """Return the reader that selects columns by index: names can repeat, or contain dots."""
        return pq.ParquetFile(
            self._file, metadata=self.metadata, pre_buffer=False, buffer_size=2**16, **options
        ).reader

    def _group_steps(self) -> Iterator[list[pa.RecordBatch]]:
        """Collect small steps and row groups, since each batch has a fixed cost per column."""
        reader = self._open_reader(coerce_int96_timestamp_unit=self._get_int96_unit())
        max_rows = max(1, limits.MAX_BATCH_CELLS // len(self.schema))
        # The union of two row groups' dictionaries could overflow their index type.
        has_dictionary = any("dictionary<" in str(dtype) for dtype in self.schema.types)
        steps, row_count, byte_count = list[pa.RecordBatch](), 0, 0
        for group in range(len(self._row_counts)):
            for step in self._decode_row_group(reader, group, list(range(len(self._leaves)))):
                is_full = row_count + len(step) > max_rows or byte_count >= _MAX_BATCH_BYTES
                if steps and is_full:
                    yield steps
                    steps, row_count, byte_count = [], 0, 0
                steps.append(step)
                row_count += len(step)
                byte_count += step.get_total_buffer_size()
            if steps and has_dictionary:
                yield steps
                steps, row_count, byte_count = [], 0, 0
        if steps:
            yield steps

    def _decode_row_group(
        self, reader: pq.ParquetReader, group: int, leaves: list[int]
    ) -> Iterator[pa.RecordBatch]:
        if not (row_count := self._row_counts[group]):
            return
        sizes = [self._get_chunk_sizes(group)[leaf] for leaf in leaves]
        if any(size.value_count > row_count * limits.MAX_CELL_LENGTH for size in sizes):
            raise limits.create_cell_length_error(self.source_name)
        max_bytes = sum(size.max_text_bytes + _VALUE_BYTES * size.value_count for size in sizes)
        value_count = sum(size.value_count for size in sizes)
        step_rows = min(
            row_count * _MAX_STEP_BYTES // max(1, max_bytes),
            row_count * limits.MAX_BATCH_CELLS // max(1, value_count),
        )
        yield from reader.iter_batches(max(1, step_rows), [group], leaves, use_threads=False)

    def _decode_for_measuring(
        self, reader: pq.ParquetReader, group: int, leaf: int
    ) -> Iterator[pa.RecordBatch]:
        """Decode one chunk, without expanding its dictionary where that is possible."""
        chunk = self.metadata.row_group(group).column(leaf)
        is_small = chunk.total_uncompressed_size <= _MAX_STEP_BYTES
        if is_small and self._find_max_entry_length(group, leaf):
            step_rows = max(1, self._row_counts[group] * limits.MAX_BATCH_CELLS // chunk.num_values)
            return self._dictionary_reader.iter_batches(step_rows, [group], [leaf], False)
        return self._decode_row_group(reader, group, [leaf])

    def _compute_chunk_sizes(self, group: int) -> list[ChunkSize]:
        row_group = self.metadata.row_group(group)
        sizes = []
        for leaf, chunk in enumerate(map(row_group.column, range(len(self._leaves)))):
            max_bytes = self._bound_text_bytes(chunk, group, leaf)
            min_bytes = max(0, chunk.total_uncompressed_size - _VALUE_BYTES * chunk.num_values)
            sizes.append(ChunkSize(chunk.num_values, min(min_bytes, max_bytes), max_bytes))
        return sizes

    def _bound_text_bytes(self, chunk: pq.ColumnChunkMetaData, group: int, leaf: int) -> int:
        if not _is_text(self._leaves[leaf]):
            return 0
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            return chunk.num_values * self._leaves[leaf].length
        # No value is larger than the encoded chunk that holds it.
        encoded_bytes, encodings = chunk.total_uncompressed_size, " ".join(chunk.encodings)
        if "DICTIONARY" not in encodings and "DELTA_BYTE_ARRAY" not in encodings:
            return encoded_bytes
        max_bytes = chunk.num_values * encoded_bytes
        if max_bytes <= _SMALL_CHUNK_BYTES:
            return max_bytes
        if length := self._find_max_entry_length(group, leaf):
            return chunk.num_values * length + encoded_bytes
        step_limit_bytes = _MAX_STEPS_PER_CHUNK * _MAX_STEP_BYTES
        return min(max_bytes, max(chunk.num_values * limits.MAX_CELL_LENGTH, step_limit_bytes))

    def _find_max_entry_length(self, group: int, leaf: int) -> int | None:
        """Return the length of the longest value in a chunk's dictionary page, if it is found."""
        chunk = self.metadata.row_group(group).column(leaf)
        encodings = " ".join(chunk.encodings)
        has_dictionary = "DICTIONARY" in encodings and "DELTA" not in encodings
        if not (has_dictionary and chunk.physical_type == "BYTE_ARRAY" and chunk.num_values):
            return None
        rows = self._dictionary_reader.iter_batches(1, [group], [leaf], use_threads=False)
        for row in islice(rows, _MAX_SAMPLE_ROWS):
            array = _get_leaf_array(row)
            if not pa.types.is_dictionary(array.type):
                return None
            if len(array.dictionary):
                return int(_get_lengths(array.dictionary).max(initial=1))
        return None

    def _measure_cells(self, batch: pa.RecordBatch) -> AnyArray:
        """Return each row's size in bytes, and raise `InputError` for a cell past the limit."""
        row_sizes, limit = np.zeros(len(batch), np.int64), limits.MAX_CELL_LENGTH
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if pa.types.is_primitive(array.type):
                continue
            sizes = _get_lengths(array)
            if (
                sizes.max(initial=0) > limit
                and _get_lengths(array, in_characters=True).max() > limit
            ):
                raise limits.create_cell_length_error(f'{self.source_name}, column "{name}"')
            row_sizes += sizes
        return row_sizes

    def _choose_int96_unit(self) -> str:
        """Return "ns", unless an INT96 timestamp such as 9999-12-31 would overflow that unit."""
        leaves = [index for index, leaf in enumerate(self._leaves) if leaf.physical_type == "INT96"]
        if not leaves:
            return "ns"
        max_ms = 2**63 // 10**6
        reader = self._open_reader(coerce_int96_timestamp_unit="ms")
        for group in range(len(self._row_counts)):
            for leaf in leaves:
                for step in self._decode_row_group(reader, group, [leaf]):
                    if np.abs(to_int64(_get_leaf_array(step), 0)).max(initial=0) >= max_ms:
                        return "us"
        return "ns"


def _get_leaf_array(batch: pa.RecordBatch) -> pa.Array:
    """Return the innermost values of a batch that was decoded from one leaf column."""
    array = get_storage(batch.column(0))
    while pa.types.is_nested(array.type):
        array = get_storage(array.field(0) if pa.types.is_struct(array.type) else array.values)
    return array


def _is_text(leaf: pq.ColumnSchema) -> bool:
    is_number = leaf.logical_type.type in ("DECIMAL", "FLOAT16")
    return leaf.physical_type.endswith("BYTE_ARRAY") and not is_number


def _get_lengths(array: pa.Array, in_characters: bool = False) -> AnyArray:
    """Return the length of each value's text. An element of a list counts for at least 1."""
    array = get_storage(array)
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        lengths = np.append(_get_lengths(array.dictionary, in_characters), 0)
        return lengths[to_int64(array.indices, -1)]
    if pa.types.is_struct(dtype):
        field_lengths = [_get_lengths(field, in_characters) for field in array.flatten()]
        return np.where(get_null_mask(array), 0, np.sum(field_lengths, axis=0))
    if pa.types.is_nested(dtype):
        elements, counts = flatten_lists(array)
        totals = np.append(0, np.maximum(_get_lengths(elements, in_characters), 1).cumsum())
        return np.diff(totals[np.append(0, counts.cumsum())])
    if "string" in str(dtype):
        array = array.cast(pa.large_string()) if pa.types.is_string_view(dtype) else array
        return to_int64((pc.utf8_length if in_characters else pc.binary_length)(array), 0)
    if "binary" in str(dtype):
        return to_int64(pc.binary_length(array.cast(pa.large_binary())), 0)
    return np.zeros(len(array), np.int64)

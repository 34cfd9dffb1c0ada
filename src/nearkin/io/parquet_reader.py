"""Reads Parquet with pyarrow, in its original types and as cell values."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.io import arrow_conversion
from nearkin.io.arrow_conversion import convert_column, convert_values, get_null_mask, view_values
from nearkin.io.chunks import FileContent, RowChunk
from nearkin.io.input_stream import InputStream
from nearkin.io.parquet_batches import ParquetBatchReader
from nearkin.tables.column_data import to_text
from nearkin.tables.record_batch import ColumnMetadata


def read_parquet(stream: InputStream, exit_stack: ExitStack, is_read_whole: bool) -> FileContent:
    """Read the file's schema. With `is_read_whole`, also check the table's size."""
    stream.log.line_label = "row"
    # Given a path, pyarrow would resolve URIs and expand "~".
    file = exit_stack.enter_context(open(stream.get_file_path(), "rb"))  # noqa: SIM115
    with _translate_errors(stream.source_name):
        reader = ParquetBatchReader(file, stream.source_name)
        if not reader.schema.names:
            raise InputError(f"{stream.source_name} has no columns.")
        if is_read_whole:
            reader.check_size()
        source = _ArrowSource(reader)
    metadata: dict[int, ColumnMetadata] = {}
    total_row_count, row_count = reader.metadata.num_rows, 0

    def iterate_chunks() -> Iterator[RowChunk]:
        nonlocal row_count
        with _translate_errors(stream.source_name):
            for batch in source.iterate_batches():
                if not metadata:
                    metadata.update(enumerate(_describe_columns(batch)))
                columns = list(map(convert_column, batch.columns, batch.schema, strict=True))
                row_count += len(batch)
                yield RowChunk(columns, np.arange(row_count - len(batch), row_count) + 1)

    return FileContent(
        [name.strip() for name in reader.schema.names],
        iterate_chunks(),
        lambda: row_count / max(1, total_row_count),
        has_more_rows_than=total_row_count.__gt__,
        metadata=metadata,
        read_arrow_rows=source.read_rows,
    )


class _ArrowSource:
    """The rows of a Parquet file in their original types."""

    def __init__(self, reader: ParquetBatchReader) -> None:
        self._reader = reader
        self._int96_zones = _find_int96_zones(reader)
        self._interval_indices = _find_interval_columns(reader)
        self._unread_batches = self.iterate_batches()
        self._buffered: list[pa.RecordBatch] = []
        self._buffer_start = 0

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._reader.iterate_batches():
            batch.validate(full=True)
            for index, zone in self._int96_zones.items():
                field = batch.schema.field(index)
                field = field.with_type(pa.timestamp(field.type.unit, zone))
                batch = batch.set_column(index, field, batch.column(index).cast(field.type))
            for index in self._interval_indices:
                durations = _decode_intervals(batch.column(index))
                batch = batch.set_column(index, batch.schema.names[index], durations)
            yield batch

    def read_rows(self, row_numbers: AnyArray, column_indices: Sequence[int]) -> pa.Table:
        """Return consecutive rows, numbered from 1, that follow those of the previous call."""
        start, end = int(row_numbers[0]) - 1, int(row_numbers[-1])
        assert start >= self._buffer_start
        assert end - start == len(row_numbers)
        with _translate_errors(self._reader.source_name):
            while self._buffer_start + sum(map(len, self._buffered)) < end:
                self._buffered.append(next(self._unread_batches))
        table = pa.Table.from_batches(self._buffered).slice(start - self._buffer_start)
        self._buffered, self._buffer_start = table.slice(end - start).to_batches(), end
        return table.slice(0, end - start).select(list(column_indices))


def _find_int96_zones(reader: ParquetBatchReader) -> dict[int, str]:
    """Return by column the time zones that pyarrow stores, but does not restore, for INT96."""
    serialized = (reader.metadata.metadata or {}).get(b"ARROW:schema")
    if serialized is None:
        return {}
    stored_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(serialized)))
    type_pairs = enumerate(zip(stored_schema.types, reader.schema.types, strict=False))
    return {
        index: stored.tz
        for index, (stored, actual) in type_pairs
        if getattr(stored, "tz", None) and pa.types.is_timestamp(actual) and not actual.tz
    }


def _find_interval_columns(reader: ParquetBatchReader) -> list[int]:
    """Return the columns of Parquet's INTERVAL type, which pyarrow reads as bytes."""
    leaves = map(reader.metadata.schema.column, range(reader.metadata.num_columns))
    paths = {leaf.path for leaf in leaves if leaf.converted_type == "INTERVAL"}
    return [index for index, name in enumerate(reader.schema.names) if name in paths]


def _decode_intervals(array: pa.Array) -> pa.Array:
    """Convert INTERVAL values to durations, with 30 days to a month."""
    months, days, milliseconds = view_values(array, ("<i4", 3)).astype(np.int64).T
    total = (30 * months + days) * 86_400_000 + milliseconds
    return arrow_conversion.create_number_array(total.view("m8[ms]"), ~get_null_mask(array))


def _describe_columns(batch: pa.RecordBatch) -> Iterator[ColumnMetadata]:
    # A RangeIndex is listed as a dict, and has no column.
    index_names = (batch.schema.pandas_metadata or {}).get("index_columns", [])
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        is_categorical = pa.types.is_dictionary(array.type)
        levels = convert_values(array.dictionary) if is_categorical and array.type.ordered else []
        yield ColumnMetadata(
            is_index=name in index_names,
            is_categorical=is_categorical,
            ordered_levels=tuple(dict.fromkeys(map(to_text, levels))),
            zone=getattr(array.type, "tz", None),
        )


@contextmanager
def _translate_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if isinstance(error, pa.ArrowNotImplementedError):
            raise InputError(
                f"{source_name} uses a type or an encoding that pyarrow cannot read ({cause}). "
                "Convert that column, or save the table as CSV."
            ) from error
        raise InputError(
            f"{source_name} is not a Parquet file, or is damaged or truncated ({cause}). "
            "Write or fetch it again."
        ) from error

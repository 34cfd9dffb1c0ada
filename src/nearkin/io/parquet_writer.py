"""Writes Parquet.

The columns of a Parquet input are copied in their original types. The type of any other column is
known only after its last cell, so batches are spooled to a temporary file.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from tempfile import TemporaryFile
from types import NoneType
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nearkin.io import output_values
from nearkin.io.arrow_conversion import create_number_array, create_string_array
from nearkin.io.json_values import fits_float
from nearkin.io.output_values import OutputBatch, OutputSchema, format_cell
from nearkin.tables.record_batch import FileColumn
from nearkin.tables.string_view import StringViewArray

# A column has the first of these types that takes all its values, and is otherwise text.
_TYPES: list[tuple[pa.DataType, set[type]]] = [
    (pa.string(), {str}),
    (pa.bool_(), {bool}),
    (pa.int64(), {int}),
    (pa.float64(), {int, float, Decimal}),
    (pa.date32(), {date}),
    (pa.timestamp("us"), {date, datetime}),
    (pa.time64("us"), {time}),
    (pa.duration("us"), {timedelta}),
]
_MAX_DECIMAL128_DIGITS, _MAX_DECIMAL256_DIGITS = 38, 76
_ROW_GROUP_BYTES = 2**25
_ROW_GROUP_ROWS = 2**20
# Other keys, such as Spark's, describe the schema and would hide the added columns.
_COPIED_METADATA_KEYS = (b"pandas", b"PANDAS_ATTRS", b"geo")


@contextmanager
def open_writer(
    sink: IO[bytes], schema: OutputSchema
) -> Iterator[Callable[[OutputBatch, pa.Table | None], None]]:
    """Yield the function that spools a batch, and write the file on exit.

    Its second argument holds the batch's first columns as a Parquet input has them.
    """
    builders = [_ColumnBuilder(separator) for separator in schema.input_decimal_separators]
    with TemporaryFile(prefix="nearkin-") as file:
        spool, original_schema = _Spool(file), pa.schema([])

        def write_batch(batch: OutputBatch, original: pa.Table | None = None) -> None:
            nonlocal original_schema
            arrays = []
            if original is not None:
                original_schema, arrays = original.schema, original.columns
            for index in range(len(arrays), len(batch)):
                arrays.append(builders[index].encode_cells(batch[index]))
            spool.append_table(pa.Table.from_arrays(arrays, schema.names))

        yield write_batch
        fields = list(original_schema)
        inferred_indices = range(len(fields), len(builders))
        for index in inferred_indices:
            fields.append(pa.field(schema.names[index], builders[index].infer_type()))
        decimal_indices = [index for index in inferred_indices if builders[index].needs_decimal()]
        for index, dtype in _infer_decimal_types(spool, builders, decimal_indices).items():
            fields[index] = fields[index].with_type(dtype)
        arrow_schema = pa.schema(fields, _copy_metadata(original_schema))

        def convert_table(table: pa.Table) -> pa.Table:
            arrays = table.columns
            for index in inferred_indices:
                arrays[index] = builders[index].decode_cells(arrays[index], fields[index].type)
            return pa.Table.from_arrays(arrays, schema=arrow_schema)

        _write_row_groups(sink, arrow_schema, map(convert_table, spool.iterate_tables()))


class _Spool:
    """Tables in a file. Each is its own Arrow stream, since their schemas can differ."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sizes = file, list[int]()

    def append_table(self, table: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(buffer, table.schema, options=options) as stream:
            stream.write_table(table)
        self._sizes.append(self._file.write(buffer.getvalue()))

    def iterate_tables(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._file.read(size), options=options).read_all()


class _ColumnBuilder:
    """Encodes one column's batches for the spool, and infers the type that holds them all."""

    def __init__(self, decimal_separator: str | None) -> None:
        self._decimal_separator = decimal_separator
        self._types: set[type] = set()
        self._has_source_text = False  # Whether numbers have decimal commas or markers like NA.
        self._exceeds_float64 = self._exceeds_int64 = False

    def encode_cells(self, column: FileColumn) -> pa.Array:
        """Return the cells as float64 or as text, and record their types."""
        if isinstance(column, StringViewArray):
            self._record_text(column)
            return create_string_array([text or None for text in column.tolist()])
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            self._types.add(float)
            return create_number_array(column.astype(np.float64), ~np.isnan(column))
        cells = output_values.to_python_values(column)
        types = set(map(type, cells)) - {NoneType}
        self._types |= types
        if types <= {str}:
            return create_string_array(cells)
        if int in types or Decimal in types:
            self._record_numbers(cells)
        return create_string_array([None if cell is None else format_cell(cell) for cell in cells])

    def infer_type(self) -> pa.DataType:
        """Return the column's type, unless `needs_decimal`."""
        return next((dtype for dtype, types in _TYPES if self._types <= types), pa.string())

    def needs_decimal(self) -> bool:
        """Return whether the column has numbers that its inferred type would round or overflow."""
        dtype = self.infer_type()
        if dtype == pa.int64():
            return self._exceeds_int64
        return dtype == pa.float64() and self._exceeds_float64

    def decode_cells(self, array: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
        """Convert the result of `encode_cells` to the column's type."""
        if pa.types.is_time(dtype):
            timestamps = pc.utf8_replace_slice(array, 0, 0, "1970-01-01 ").cast(pa.timestamp("us"))
            return timestamps.cast(dtype)
        if pa.types.is_duration(dtype):
            microseconds = create_string_array(list(map(_parse_duration, array.to_pylist())))
            return microseconds.cast(pa.int64()).cast(dtype)
        if dtype in (pa.int64(), pa.float64()) or pa.types.is_decimal(dtype):
            array = self.normalize_numbers(array)
        return array.cast(dtype)

    def normalize_numbers(self, array: pa.ChunkedArray) -> pa.ChunkedArray:
        """Replace decimal commas with points, and markers such as NA with nulls."""
        if self._has_source_text:
            is_number = pc.match_substring_regex(array, r"^-?[.,]?\d")
            array = pc.if_else(is_number, array, pa.nulls(len(array), array.type))
            array = pc.replace_substring(array, ",", ".")
        return array

    def _record_text(self, column: StringViewArray) -> None:
        self._has_source_text = True
        if str in self._types:
            return
        numbers = output_values.parse_numeric_cells(column, self._decimal_separator)
        if not numbers.is_numeric_column():
            self._types.add(str)
        elif numbers.is_number.any():
            self._types.add(int if numbers.is_integer[numbers.is_number].all() else float)
            self._record_numbers(list(numbers.decimals.values()))

    def _record_numbers(self, cells: list[Any]) -> None:
        for cell in cells:
            if type(cell) is int and abs(cell) > 2**53:
                self._exceeds_float64 = True
                self._exceeds_int64 |= not -(2**63) <= cell < 2**63
            elif type(cell) is Decimal and not self._exceeds_float64:
                self._exceeds_float64 = not fits_float(cell)


def _parse_duration(text: str | None) -> str | None:
    """Convert the result of `format_duration`, such as `-1:30:00.500000`, to microseconds."""
    if text is None:
        return None
    hours, minutes, seconds = text.removeprefix("-").split(":")
    duration = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return "-" * text.startswith("-") + str(duration // timedelta(microseconds=1))


def _infer_decimal_types(
    spool: _Spool, builders: list[_ColumnBuilder], indices: list[int]
) -> dict[int, pa.DataType]:
    """Return for each column the decimal type that holds its numbers, or text if none does."""
    integer_digits, scales = dict.fromkeys(indices, 1), dict.fromkeys(indices, 0)
    for table in spool.iterate_tables() if indices else ():
        for index in indices:
            for text in builders[index].normalize_numbers(table[index]).drop_null().to_pylist():
                number = Decimal(str(text))
                exponent = number.as_tuple().exponent
                scale = -exponent if isinstance(exponent, int) else _MAX_DECIMAL256_DIGITS  # inf
                scales[index] = max(scales[index], scale)
                integer_digits[index] = max(integer_digits[index], number.adjusted() + 1)
    return {index: _create_decimal_type(integer_digits[index], scales[index]) for index in indices}


def _create_decimal_type(integer_digits: int, scale: int) -> pa.DataType:
    if integer_digits + scale <= _MAX_DECIMAL128_DIGITS:
        return pa.decimal128(_MAX_DECIMAL128_DIGITS, scale)
    if integer_digits + scale <= _MAX_DECIMAL256_DIGITS:
        return pa.decimal256(_MAX_DECIMAL256_DIGITS, scale)
    return pa.string()


def _copy_metadata(schema: pa.Schema) -> dict[bytes, bytes]:
    items = (schema.metadata or {}).items()
    metadata = {key: value for key, value in items if key in _COPIED_METADATA_KEYS}
    if b"pandas" in metadata:
        # pandas would parse the added columns' names as integers or tuples, like the others.
        metadata[b"pandas"] = json.dumps(schema.pandas_metadata | {"column_indexes": []}).encode()
    return metadata


def _write_row_groups(sink: IO[bytes], schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    with pq.ParquetWriter(sink, schema) as file:
        pending, byte_count, row_count = [], 0, 0
        for table in tables:
            pending.append(table)
            byte_count += table.get_total_buffer_size()
            row_count += len(table)
            if byte_count >= _ROW_GROUP_BYTES or row_count >= _ROW_GROUP_ROWS:
                file.write_table(pa.concat_tables(pending))
                pending, byte_count, row_count = [], 0, 0
        if pending:
            file.write_table(pa.concat_tables(pending))

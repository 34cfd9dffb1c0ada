"""Writes the rows of an input table with new columns, in any format."""

import gzip
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, Any, cast

import numpy as np

from nearkin.errors import InputError
from nearkin.io.chunks import FileContent
from nearkin.io.output_values import OutputSchema
from nearkin.io.read_options import FORMATS, check_format, get_format_from_suffix
from nearkin.io.table_reader import TableReader
from nearkin.storage.atomic_file import StrPath, atomic_write
from nearkin.tables.record_batch import RecordBatch

# Higher levels take several times as long, for a file that is a tenth smaller.
_GZIP_LEVEL = 3


class TableWriter:
    """Writes batches of rows, which must all have the same columns."""

    def __init__(self, sink: IO[bytes], format: str, path: str | None, source: FileContent) -> None:
        self._sink, self._format, self._path, self._source = sink, format, path, source
        self._write_batch: Callable[..., None] | None = None
        self._row_count, self._hidden_rows = 0, set[int]()
        self.exit_stack = ExitStack()

    def write_batch(self, records: RecordBatch | None, added: Mapping[str, Any]) -> None:
        """Write the columns of `records`, and then `added`, in which NaN and None are missing."""
        batch = [] if records is None else list(records.columns)
        batch += [c if isinstance(c, np.ndarray) else list(c) for c in added.values()]
        if self._write_batch is None:
            writer = self._open_writer(self._build_schema(records, list(added)))
            self._write_batch = self.exit_stack.enter_context(writer)
        if records is not None and (hidden_lines := self._source.hidden_lines):
            lines = enumerate(records.line_numbers.tolist(), self._row_count)
            self._hidden_rows.update(index for index, line in lines if line in hidden_lines)
            self._row_count += len(records)
        if self._format == "parquet" and (read_rows := self._source.read_arrow_rows) and records:
            self._write_batch(batch, read_rows(records.line_numbers, records.column_indices))
        else:
            self._write_batch(batch)

    def _open_writer(self, schema: OutputSchema) -> AbstractContextManager[Callable[..., None]]:
        if self._format == "xlsx":
            from nearkin.io import xlsx_writer

            return xlsx_writer.open_writer(self._sink, schema)
        if self._format == "parquet":
            from nearkin.io import parquet_writer

            return parquet_writer.open_writer(self._sink, schema)
        from nearkin.io import csv_writer, jsonl_writer

        if self._format in ("json", "jsonl"):
            return jsonl_writer.open_writer(self._sink, schema, is_array=self._format == "json")
        return csv_writer.open_writer(self._sink, schema)

    def _build_schema(self, records: RecordBatch | None, added: list[str]) -> OutputSchema:
        source, names, indices = self._source, list[str](), list[int]()
        input_separators, decimal_separator = list[str | None](), "."
        if records is not None:
            names, indices = records.names, list(records.column_indices)
            input_separators = list(map(records.locale.get_decimal_separator, indices))
            if source.separator:
                default = "," if source.separator == ";" else "."
                decimal_separator = records.locale.get_file_decimal_separator() or default
        # CSV keeps the input's semicolons or pipes, because its author's spreadsheet expects them.
        csv_separator = source.separator if source.separator in (";", "|") else ","
        formats = source.get_number_formats() if self._format == "xlsx" else []
        return OutputSchema(
            output_name=self._path or "standard output",
            names=names + added,
            headers=([source.headers[i] for i in indices] if source.headers else names) + added,
            input_decimal_separators=input_separators + [None] * len(added),
            number_formats=[formats[i] if formats else {} for i in indices] + [{}] * len(added),
            separator="\t" if self._format == "tsv" else csv_separator,
            decimal_separator=decimal_separator,
            has_more_rows_than=source.has_more_rows_than,
            has_bom=bool(self._path) and source.is_from_spreadsheet,
            hidden_columns={i for i, index in enumerate(indices) if index in source.hidden_columns},
            hidden_rows=self._hidden_rows,
        )


@contextmanager
def open_output(
    path: StrPath | None, input_table: TableReader | None = None, format: str | None = None
) -> Iterator[TableWriter]:
    """Write to `path` atomically, or to standard output if it is None or "-".

    CSV output follows the dialect of `input_table`.
    """
    check_format(format, "--output-format")
    path = None if path is None or path == "-" else os.fspath(path)
    format = format or (_infer_output_format(path) if path else "csv")
    with ExitStack() as exit_stack:
        if path is None:
            if format in ("xlsx", "parquet") and sys.stdout.isatty():
                raise InputError(f"A terminal cannot show {format}. Name a file with -o.")
            sys.stdout.flush()
            sink: IO[bytes] = sys.stdout.buffer
        else:
            sink = exit_stack.enter_context(exit_stack.enter_context(atomic_write(path)).open("wb"))
            if path.lower().endswith(".gz"):
                compressor = gzip.GzipFile("", "wb", _GZIP_LEVEL, sink, mtime=0)
                sink = cast(IO[bytes], exit_stack.enter_context(compressor))
        source = input_table.content if input_table else FileContent([], iter(()), lambda: None)
        writer = TableWriter(sink, format, path, source)
        with writer.exit_stack:
            yield writer
        sink.flush()


def _infer_output_format(path: str) -> str:
    if format := get_format_from_suffix(path):
        return format
    if not os.path.splitext(path)[1]:
        return "csv"
    raise InputError(
        f'cannot tell from the name "{path}" which format to write. End it in '
        f".{', .'.join(FORMATS)} or .csv.gz, or pass --output-format."
    )

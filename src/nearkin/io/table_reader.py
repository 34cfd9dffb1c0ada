"""Opens a table in any format, and returns its rows as `RecordBatch`es."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from nearkin.errors import InputError
from nearkin.io import csv_reader, jsonl_reader, limits, table_size
from nearkin.io.chunks import FileContent, RowChunk, concatenate_chunks
from nearkin.io.input_stream import InputStream
from nearkin.io.read_log import ReadLog
from nearkin.io.read_options import ReadOptions, get_format_from_suffix
from nearkin.tables.file_locale import FileLocale
from nearkin.tables.record_batch import FileColumn, RecordBatch
from nearkin.tables.string_view import StringViewArray

# The magic bytes of files that are commonly mistaken for a supported format.
_UNSUPPORTED_SIGNATURES: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an .xls file, or has a password. Save it as xlsx, with no password",
    b"%PDF-": "a PDF file. Export the table as CSV or xlsx",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"SQLite format 3": "a database. Export a table as CSV",
    b"BZh91AY": "compressed with bzip2. Decompress it first",
    b"\xfd7zXZ": "compressed with xz. Decompress it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page. Export the table as CSV or xlsx",
    b"<?xml": "an XML file. Export the table as CSV or xlsx",
}


class TableReader:
    """An open table. Its rows can be read once, by `read_all` or by `iterate_batches`."""

    row_count: int | None = None  # Set if it is known before the rows are read.

    def __init__(
        self,
        log: ReadLog,
        content: FileContent,
        options: ReadOptions,
        seekable_path: str | None = None,
    ) -> None:
        self.content, self._options, self._line_label = content, options, log.line_label
        self.source_name, self.notes = log.source_name, log.notes
        self.names = _deduplicate_names(content.headers, log)
        self.get_progress = content.get_progress
        self._directory, self._seekable_path = os.path.dirname(seekable_path or ""), seekable_path

    def read_all(self) -> RecordBatch:
        chunks, cell_count, text_bytes = [], 0, 0
        path, separator = self._seekable_path, self.content.separator
        for chunk in self._iterate_chunks():
            chunks.append(chunk)
            cell_count += len(chunk) * len(chunk.columns)
            text_bytes += sum(map(_count_text_bytes, chunk.columns))
            limits.check_table_size(self.source_name, cell_count, text_bytes)
            progress = self.get_progress()
            if path and separator and table_size.may_exceed_limit(cell_count, text_bytes, progress):
                table_size.check_text_size(path, len(self.names), separator)
                path = None
        return self._create_batch(concatenate_chunks(chunks), None)

    def iterate_batches(self, max_rows: int | None = None) -> Iterator[RecordBatch]:
        """Yield batches of a few megabytes, all with the locale of the first."""
        locale, max_rows = None, max_rows or limits.MAX_BATCH_ROWS
        for chunk in self._iterate_chunks():
            batch = self._create_batch(chunk, locale)
            locale = batch.locale
            for start in range(0, len(batch), max_rows):
                row_slice = slice(start, start + max_rows)
                yield batch.take_rows(row_slice) if len(batch) > max_rows else batch

    def _iterate_chunks(self) -> Iterator[RowChunk]:
        is_empty = True
        for chunk in filter(len, self.content.chunks):
            is_empty = False
            yield chunk
        if is_empty:
            raise InputError(f"{self.source_name} has column names, but no rows. Add at least one.")

    def _create_batch(self, chunk: RowChunk, locale: FileLocale | None) -> RecordBatch:
        options, separator = self._options, self.content.separator
        return RecordBatch(
            self.source_name,
            self.names,
            chunk.columns,
            chunk.line_numbers,
            self._line_label,
            locale or FileLocale(chunk.columns, separator, options.decimal, options.day_first),
            range(len(self.names)),
            self.content.metadata,
            self._directory,
        )


@contextmanager
def open_table(
    path: str | os.PathLike[str], options: ReadOptions | None = None, is_read_whole: bool = False
) -> Iterator[TableReader]:
    """Open a file, or standard input for "-", and read its header.

    With `is_read_whole`, a table that is too large for `read_all` raises as early as possible.
    """
    path, options = os.fspath(path), options or ReadOptions()
    with ExitStack() as exit_stack:
        stream = InputStream(path, exit_stack)
        format = options.format or _detect_format(stream, path)
        if format == "xlsx":
            from nearkin.io import xlsx_reader

            content = xlsx_reader.read_xlsx(stream, options, exit_stack)
        elif format == "parquet":
            from nearkin.io import parquet_reader

            content = parquet_reader.read_parquet(stream, exit_stack, is_read_whole)
        elif format in ("json", "jsonl"):
            content = jsonl_reader.read_json(stream, options, is_read_whole)
        else:
            if is_read_whole:
                table_size.check_decompressed_size(stream)
            content = csv_reader.read_csv(stream, options, "\t" if format == "tsv" else ",")
        if options.sheet is not None and format != "xlsx":
            name = stream.source_name
            raise InputError(f"{name} is not a workbook, so it has no sheets. Drop --sheet.")
        yield TableReader(stream.log, content, options, stream.path if stream.is_seekable else None)


def _count_text_bytes(column: FileColumn) -> int:
    if isinstance(column, StringViewArray):
        return int(column.lengths.sum())
    return sum(len(cell) for cell in column if type(cell) is str) if type(column) is list else 0


def _detect_format(stream: InputStream, path: str) -> str:
    """Prefer the magic bytes to the suffix, because exports are often misnamed."""
    if stream.head.startswith(b"PK\x03\x04"):
        return "xlsx"
    if stream.head.startswith(b"PAR1\x15"):
        return "parquet"
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if stream.head.startswith(signature):
            raise InputError(f"{stream.source_name} is {description}.")
    format = get_format_from_suffix(path)
    if format in ("parquet", "jsonl", "json") and stream.head:
        return format
    prefix = stream.head[:400].translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    return "jsonl" if prefix.startswith((b'{"', b"[{")) else "tsv" if format == "tsv" else "csv"


def _deduplicate_names(headers: list[str], log: ReadLog) -> list[str]:
    """Name blank and repeated columns as pandas does, so that a model accepts either reader."""
    headers = [header or f"Unnamed: {index}" for index, header in enumerate(headers)]
    used_names, names, suffixes = set(headers), list[str](), dict[str, Iterator[int]]()
    for name in headers:
        if name in suffixes:
            name = next(new for i in suffixes[name] if (new := f"{name}.{i}") not in used_names)
            used_names.add(name)
        suffixes[name] = count(1)
        names.append(name)
    if renamed := [pair for pair in zip(headers, names, strict=True) if pair[0] != pair[1]]:
        log.notes.append(
            f'{log.source_name} has several columns named "{renamed[0][0]}". Such columns are '
            f'numbered, as in "{renamed[0][1]}".'
        )
    return names

"""Reads JSON Lines or a JSON array: one object for each row, whose keys are the column names."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.chunks import FileContent, RowChunk
from nearkin.io.input_stream import InputStream
from nearkin.io.json_array import JsonArrayScanner, exceeds_cell_length
from nearkin.io.json_values import parse_fraction, serialize_nested
from nearkin.io.read_log import ReadLog
from nearkin.io.read_options import ReadOptions
from nearkin.io.text_decoding import LineReader, detect_encoding

# An array, or an object that spans several lines.
_DOCUMENT_START = re.compile(r"[\s\ufeff]*(\[|\{[ \t]*[\r\n])")


def read_json(stream: InputStream, options: ReadOptions, is_read_whole: bool) -> FileContent:
    """Collect the keys in a first pass, since any row may add one."""
    if not stream.is_seekable:
        stream.spool_to_file()
    encoding = options.encoding or detect_encoding(stream)
    if _is_document(stream, encoding):
        stream.log.line_label = "row"  # All rows may be on one line.
    keys: dict[str, Any] = {}
    row_count = text_bytes = 0
    # This pass discards the values, so it skips parsing floats.
    for block in _iterate_blocks(stream, encoding, parse_float=len):
        row_count += len(block)
        for _, row in block:
            keys.update(row)
        limits.check_column_count(stream.source_name, len(keys))
        if is_read_whole:
            text_bytes += sum(len(v) for _, row in block for v in row.values() if type(v) is str)
            limits.check_table_size(stream.source_name, row_count * len(keys), text_bytes)
    if not keys:
        raise InputError(f"{stream.source_name} is empty. It needs one JSON object for each row.")
    headers, chunks = [key.strip() for key in keys], _iterate_chunks(stream, encoding, list(keys))
    return FileContent(headers, chunks, stream.get_progress, has_more_rows_than=row_count.__gt__)


def _is_document(stream: InputStream, encoding: str) -> bool:
    return bool(_DOCUMENT_START.match(stream.head.decode(encoding, "replace")))


def _iterate_chunks(stream: InputStream, encoding: str, keys: list[str]) -> Iterator[RowChunk]:
    chunk_size = max(1, limits.MAX_BATCH_CELLS // len(keys))
    for block in _iterate_blocks(stream, encoding, parse_fraction):
        for start in range(0, len(block), chunk_size):
            line_numbers, rows = zip(*block[start : start + chunk_size], strict=True)
            columns = [_serialize_nested_values([row.get(key) for row in rows]) for key in keys]
            yield RowChunk([*columns], np.array(line_numbers))


def _serialize_nested_values(values: list[Any]) -> list[Any]:
    if {dict, list}.isdisjoint(map(type, values)):
        return values
    return [serialize_nested(v) if isinstance(v, dict | list) else v for v in values]


def _iterate_blocks(
    stream: InputStream, encoding: str, parse_float: Callable[[str], Any]
) -> Iterator[list[tuple[int, dict[str, Any]]]]:
    """Yield lists of line numbers and rows."""
    decoder = json.JSONDecoder(parse_float=parse_float)
    reader, line_offset = LineReader(stream, encoding), 0
    if _is_document(stream, encoding):
        yield from JsonArrayScanner(reader, decoder, stream.log).iterate_blocks()
        return
    while text := reader.read_block():
        lines = enumerate(text.split("\n"), line_offset + 1)
        yield [(n, _parse_row(line, n, decoder, stream.log)) for n, line in lines if line.strip()]
        line_offset = reader.line_count


def _parse_row(line: str, line_number: int, decoder: json.JSONDecoder, log: ReadLog) -> Any:
    try:
        row, reason = decoder.decode(line), "this is not a JSON object"
    except (ValueError, RecursionError, ArithmeticError) as error:
        row = None
        reason = f"this is not valid JSON ({getattr(error, 'msg', 'too deep or too long')})"
    if not isinstance(row, dict):
        reason = "a JSON array begins here" if line.lstrip().startswith("[") else reason
        advice = 'Put one object, such as {"age": 30}, on each line.'
        raise log.create_error(line_number, f"{reason}. {advice}")
    if exceeds_cell_length(row, len(line)):
        raise limits.create_cell_length_error(f"{log.source_name}, line {line_number}")
    return row

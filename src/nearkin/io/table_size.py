"""Measures delimited text without parsing it, so that an oversized table fails quickly."""

import os
from contextlib import ExitStack

import numpy as np

from nearkin.io import limits
from nearkin.io.input_stream import InputStream

_BLOCK_BYTES = 2**18
_SAMPLE_BYTES = 2**25
# Fewer cells than this take little time and memory, whatever follows them.
_MIN_MEASURED_CELLS = 2_000_000


def may_exceed_limit(cell_count: int, text_bytes: int, progress: float | None) -> bool:
    """Return whether to measure a file, given the size of its first fraction `progress`."""
    scale = 2 / (progress or 1)
    # Short rows are padded with empty cells, so even a small file can hold too many.
    is_mostly_empty = cell_count > max(text_bytes, _MIN_MEASURED_CELLS)
    return is_mostly_empty or limits.exceeds_table_size(scale * cell_count, scale * text_bytes)


def check_decompressed_size(stream: InputStream) -> None:
    """Measure a gzip file whose compression ratio suggests too much text, before it is parsed."""
    # A new stream has made progress only if it is a gzip file, whose head had to be decompressed.
    if not (stream.path and stream.get_progress()):
        return
    if limits.exceeds_table_size(0, limits.MAX_GZIP_RATIO * os.path.getsize(stream.path)):
        with ExitStack() as exit_stack:
            copy = InputStream(stream.path, exit_stack)
            sample_bytes = len(copy.open_from_start().read(_SAMPLE_BYTES))
            if may_exceed_limit(0, sample_bytes, copy.get_progress()):
                check_text_size(stream.path, 0, ",;|")


def check_text_size(path: str, column_count: int, separators: str) -> None:
    """Raise `InputError` if the file's rows exceed the limits on a table that is loaded whole.

    Blank rows, separators, padding and line breaks within quotes are not counted.
    """
    ignored = b" \t\r\0" + separators.encode()
    row_count = text_bytes = 0
    is_quoted, follows_text = False, False
    with ExitStack() as exit_stack:
        stream = InputStream(path, exit_stack)
        file = stream.open_from_start()
        while block := file.read(_BLOCK_BYTES):
            if any(character in block for character in ignored):
                block = block.translate(None, ignored)
            if not block:
                continue
            codes = np.frombuffer(block, np.uint8)
            is_newline = codes == ord("\n")
            ends_row = is_newline & np.append(follows_text, ~is_newline[:-1])
            follows_text = not is_newline[-1]
            text_bytes += len(block) - int(np.count_nonzero(is_newline))
            if is_quoted or b'"' in block:
                is_quote = codes == ord('"')
                in_quotes = np.logical_xor.accumulate(is_quote) ^ is_quoted
                ends_row, is_quoted = ends_row & ~in_quotes, bool(in_quotes[-1])
                text_bytes -= int(np.count_nonzero(is_quote))
            row_count += int(np.count_nonzero(ends_row))
            # The first line holds the column names.
            limits.check_table_size(stream.source_name, (row_count - 1) * column_count, text_bytes)

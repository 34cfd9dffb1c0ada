"""Decodes the objects of a JSON array incrementally, whatever its line breaks."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.read_log import ReadLog
from nearkin.io.text_decoding import LineReader

_NON_WHITESPACE = re.compile(r"[^ \t\n\r]")
_ADVICE = 'The file must hold an array of objects, as in [{"age": 30}, {"age": 41}].'


class JsonArrayScanner:
    """Holds one block of text at a time. It also reads concatenated arrays and bare objects."""

    def __init__(self, reader: LineReader, decoder: json.JSONDecoder, log: ReadLog) -> None:
        self._reader, self._decoder, self._log = reader, decoder, log
        self._text, self._offset, self._row_number = "", 0, 1
        self._block_count = 0

    def iterate_blocks(self) -> Iterator[list[tuple[int, dict[str, Any]]]]:
        """Yield lists of row numbers, from 1, and rows. A list spans about one block of text."""
        rows, block_count = [], 1
        for row in self._iterate_rows():
            rows.append((self._row_number, row))
            self._row_number += 1
            if self._block_count > block_count:
                yield rows
                rows, block_count = [], self._block_count
        yield rows

    def _iterate_rows(self) -> Iterator[dict[str, Any]]:
        while self._peek_character():
            if not self._consume_character("["):
                yield self._decode_row()
            elif not self._consume_character("]"):
                yield self._decode_row()
                while self._consume_character(","):
                    yield self._decode_row()
                if not self._consume_character("]"):
                    raise self._create_error('"," or "]" is expected here', self._offset)

    def _peek_character(self) -> str:
        """Skip whitespace. Return the next character, or "" at the end of the file."""
        while not (match := _NON_WHITESPACE.search(self._text, self._offset)):
            self._offset = len(self._text)
            if not self._read_block():
                return ""
        self._offset = match.start()
        return match[0]

    def _consume_character(self, expected: str) -> bool:
        is_match = self._peek_character() == expected
        self._offset += is_match
        return is_match

    def _read_block(self) -> bool:
        """Append text to the unconsumed part. Return False at the end of the file."""
        if (block := self._reader.read_characters()) is None:
            return False
        self._text, self._offset = self._text[self._offset :] + block, 0
        self._block_count += 1
        return True

    def _decode_row(self) -> dict[str, Any]:
        if self._peek_character() != "{":
            raise self._create_error("a JSON object is expected here", self._offset)
        while True:
            try:
                row, end = self._decoder.raw_decode(self._text, self._offset)
                break
            except json.JSONDecodeError as error:  # The object may continue in the next block.
                reason = f"this is not valid JSON ({error.msg})"
                if len(self._text) - self._offset > limits.MAX_LINE_LENGTH:
                    reason += f", or a row exceeds {limits.MAX_LINE_LENGTH:,} characters"
                elif self._read_block():
                    continue
                raise self._create_error(reason, error.pos) from None
            except ValueError, RecursionError, ArithmeticError:
                reason = "this is not valid JSON (too deep or too long)"
                raise self._create_error(reason, self._offset) from None
        if exceeds_cell_length(row, end - self._offset):
            location = f"{self._log.source_name}, row {self._row_number}"
            raise limits.create_cell_length_error(location)
        self._offset = end
        return row

    def _create_error(self, reason: str, offset: int) -> InputError:
        line_number = self._reader.line_count + 1 - self._text.count("\n", offset)
        if offset >= len(self._text):
            reason = "the file ends before its JSON does, so it is truncated"
        location = f"{self._log.source_name}, line {line_number}, row {self._row_number}"
        return InputError(f"{location}: {reason}. {_ADVICE}")


def exceeds_cell_length(row: dict[str, Any], text_length: int) -> bool:
    """Return whether a value is too long. `text_length` is that of the row's JSON text."""
    max_length = limits.MAX_CELL_LENGTH
    return text_length > max_length and any(len(str(value)) > max_length for value in row.values())

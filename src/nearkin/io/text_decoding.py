"""Decodes a byte stream into blocks of complete lines."""

import codecs
import io
import locale
import re
from itertools import islice

from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.input_stream import InputStream
from nearkin.tables.column_data import quote_text

# Characters in a block, and so in a batch. Larger blocks exceed the CPU cache.
BLOCK_LENGTH = 2**21
_COLUMNS_PER_BLOCK, _MAX_BLOCK_MULTIPLE = 100, 4

# The candidates, besides the system's encoding, which is the one that its spreadsheets save. With
# more code pages the detector misreads Western tables, which hold little text: "£" as "Ł" or "ฃ".
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_LINE_COUNT = 500
_TOKEN = re.compile(r'(?:[^\s,;|"]|(?<=\d),(?=\d{3}\b))++')
_MAX_EXAMPLE_COUNT = 3
# Byte order marks, also within concatenated files; NUL padding; and the DOS end-of-file marker.
_IGNORED_CHARACTERS = ("\ufeff", "\0", "\x1a")


def detect_encoding(stream: InputStream) -> str:
    """Return the codec name for `stream`, and log a note unless it is a Unicode encoding."""
    name, sample = stream.source_name, stream.head
    if b"\0" not in sample and not (sample := _sample_non_ascii_lines(stream)):
        return "utf-8"
    import chardet

    detected = chardet.detect(sample, include_encodings=(*_ENCODINGS, locale.getencoding()))
    if detected["encoding"] is None:
        raise InputError(
            f"{name} is not a table in a format that nearkin reads. Save it as CSV or xlsx or, if "
            "it is text, pass --encoding."
        )
    encoding = codecs.lookup(detected["encoding"]).name
    if not encoding.startswith("utf"):
        examples = _quote_examples(sample.decode(encoding, "replace"))
        note = f"Read {name} as {encoding}: {examples}. If that is wrong, pass --encoding."
        stream.log.notes.append(note)
    return encoding


def _sample_non_ascii_lines(stream: InputStream) -> bytes:
    if stream.is_seekable:
        file = stream.open_from_start()
        # A block ends with a line, and so not within a multibyte character.
        blocks = iter(lambda: file.read(BLOCK_LENGTH) + file.readline(BLOCK_LENGTH), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
    else:
        block = stream.get_head_lines()
    lines = (line for line in block.splitlines(keepends=True) if not line.isascii())
    return b"".join(islice(lines, _SAMPLE_LINE_COUNT))


def _quote_examples(text: str) -> str:
    """Quote the first words of `text` that each add a non-ASCII character."""
    examples, characters = list[str](), set[str]()
    for word in _TOKEN.findall(text):
        if not word.isascii() and len(examples) < _MAX_EXAMPLE_COUNT:
            if any(not character.isascii() for character in set(word) - characters):
                examples.append(quote_text(word))
            characters.update(word)
    return ", ".join(examples)


def _remove_ignored_characters(text: str) -> str:
    for character in _IGNORED_CHARACTERS:
        text = text.replace(character, "")
    return text


class LineReader:
    """Returns text in which every line ends with a line feed, and "" at the end of the stream."""

    def __init__(self, stream: InputStream, encoding: str) -> None:
        self._log, self._encoding = stream.log, encoding
        self._file = io.TextIOWrapper(stream.open_from_start(), encoding, "surrogateescape")
        self.line_count = 0  # The lines returned so far.

    def read_block(self, column_count: int = 0) -> str:
        """Return the next lines. Wide tables get more, to amortize the fixed cost per column."""
        multiple = min(1 + column_count // _COLUMNS_PER_BLOCK, _MAX_BLOCK_MULTIPLE)
        return self._read_lines(BLOCK_LENGTH * multiple)

    def read_line(self) -> str:
        return self._read_lines(0)

    def read_characters(self) -> str | None:
        """Return the next block, which may end within a line, or None at the end of the stream."""
        if not (text := self._decode_text(BLOCK_LENGTH, complete_line=False)):
            return None
        text = _remove_ignored_characters(text)
        self.line_count += text.count("\n")
        return text

    def _read_lines(self, min_length: int) -> str:
        if not (text := self._decode_text(min_length, complete_line=True)):
            return text
        text = _remove_ignored_characters(text)
        text = text if text.endswith("\n") else text + "\n"
        self.line_count += text.count("\n")
        return text

    def _decode_text(self, min_length: int, complete_line: bool) -> str:
        try:
            text = self._file.read(min_length)
            text += (line_end := self._file.readline(limits.MAX_LINE_LENGTH * complete_line))
            if not text.isascii():
                text.encode()  # Fails on the surrogates that stand for undecodable bytes.
        except UnicodeError as error:
            location = self._log.source_name
            if isinstance(error, UnicodeEncodeError):
                location += f", line {self._get_line_number(text, error.start)},"
            raise InputError(
                f"{location} is not text in the encoding {self._encoding}. Name the right one, as "
                "in --encoding cp1252, or save the file as UTF-8."
            ) from None
        if len(line_end) == limits.MAX_LINE_LENGTH:
            reason = f"the line is longer than {limits.MAX_LINE_LENGTH:,} characters"
            line_number = self._get_line_number(text, -1)
            raise self._log.create_error(line_number, f"{reason}. Give each row a line of its own.")
        return text

    def _get_line_number(self, text: str, offset: int) -> int:
        return self.line_count + text.count("\n", 0, offset) + 1

"""A byte stream over a file or standard input, with transparent gzip decompression."""

import gzip
import io
import os
import re
import shutil
import stat
import sys
import zlib
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import IO, Any

from nearkin.errors import InputError
from nearkin.io import limits
from nearkin.io.read_log import ReadLog

_HEAD_BYTES = 2**20


class _PrefixedStream(io.RawIOBase):
    """Replays `head`, the bytes already consumed from `file`, and then continues with `file`."""

    def __init__(self, head: bytes, file: Any) -> None:
        self._head, self._file, self.byte_count = io.BytesIO(head), file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._head.readinto(buffer) or self._file.readinto(buffer)
        self.byte_count += byte_count
        return byte_count


class _GzipStream(_PrefixedStream):
    """Decompresses a stream, and enforces `limits.MAX_GZIP_RATIO`."""

    def __init__(self, compressed: _PrefixedStream, source_name: str) -> None:
        super().__init__(b"", gzip.GzipFile(fileobj=compressed, mode="rb"))
        self._compressed, self._source_name = compressed, source_name

    def readinto(self, buffer: Any) -> int:
        try:
            byte_count = super().readinto(buffer)
        except EOFError, gzip.BadGzipFile, zlib.error:
            raise InputError(
                f"{self._source_name} is a gzip file that is damaged or truncated. Fetch it again."
            ) from None
        max_bytes = limits.MAX_GZIP_RATIO * self._compressed.byte_count
        if self.byte_count > max(limits.MAX_UNCHECKED_GZIP_BYTES, max_bytes):
            raise InputError(
                f"{self._source_name} decompresses to over {limits.MAX_GZIP_RATIO} times its size, "
                "which is the limit. If it really is a table, decompress it first."
            )
        return byte_count


class InputStream:
    """An input whose first bytes, `head`, can be inspected without consuming them."""

    def __init__(self, path: str, exit_stack: ExitStack) -> None:
        self.path = None if path == "-" else path
        self.source_name = "standard input" if path == "-" else path
        self.log, self._exit_stack = ReadLog(self.source_name), exit_stack
        self._file = _get_stdin() if path == "-" else exit_stack.enter_context(_open_file(path))
        self._size = _get_file_size(self._file)
        self._offset = self._file.tell() if self._size else 0
        self.head = self._file.read(_HEAD_BYTES)
        self._is_gzip, self._is_started = self.head.startswith(b"\x1f\x8b"), False
        self._unread = self._raw = _PrefixedStream(self.head, self._file)
        if self._is_gzip:
            decompressed = io.BufferedReader(_GzipStream(self._raw, self.source_name))
            self.head = decompressed.read(_HEAD_BYTES)
            self._unread = _PrefixedStream(self.head, decompressed)

    @property
    def is_seekable(self) -> bool:
        """Whether `open_from_start` can be called more than once."""
        return self._size is not None

    def get_head_lines(self) -> bytes:
        """Return `head` without a partial last line."""
        return self.head if len(self.head) < _HEAD_BYTES else self.head.rpartition(b"\n")[0]

    def open_from_start(self) -> IO[bytes]:
        if self._is_started:
            self._file.seek(self._offset)
            self._raw = _PrefixedStream(b"", self._file)
            self._unread = _GzipStream(self._raw, self.source_name) if self._is_gzip else self._raw
        self._is_started = True
        return io.BufferedReader(self._unread, _HEAD_BYTES)

    def get_progress(self) -> float | None:
        """Return the fraction of the file that has been read, or None for a pipe."""
        return min(1.0, self._raw.byte_count / self._size) if self._size else None

    def get_file_path(self) -> str:
        """Return the absolute path of a regular file with the content, spooling it if needed."""
        if self.path and self.is_seekable and not self._is_gzip:
            return os.path.realpath(self.path)
        return self.spool_to_file()

    def spool_to_file(self) -> str:
        """Copy the content to a temporary file, switch to that file, and return its path."""
        path = os.path.join(self._exit_stack.enter_context(TemporaryDirectory()), "input")
        with open(path, "wb") as copy:
            shutil.copyfileobj(self.open_from_start(), copy)
        self.path, self._file = path, self._exit_stack.enter_context(_open_file(path))
        self._size, self._offset, self._is_gzip = _get_file_size(self._file), 0, False
        return path


def _get_stdin() -> IO[bytes]:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError('Nothing is piped into standard input. Give a file name in place of "-".')
    return sys.stdin.buffer


def _open_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        reason = "there is no such file. Check the name"
        if re.match(r"\w+://", path):
            reason = "nearkin does not read URLs. Download the file first"
    except IsADirectoryError:
        reason = "it is a directory. Name a file in it"
    except OSError as error:
        reason = str(error.strerror).lower()
    raise InputError(f'cannot read "{path}": {reason}.')


def _get_file_size(file: IO[bytes]) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None

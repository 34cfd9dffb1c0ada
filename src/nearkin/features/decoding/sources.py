"""Opens the file of a cell, if it is a local regular file."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.extraction import Cell

type Source = BufferedReader | AnyArray


class UnreadableCellError(Exception):
    """The message is a predicate whose subject is the cell, as in "is not an image"."""


@contextmanager
def open_source(cell: Cell) -> Iterator[Source]:
    """Yield a non-empty array, or a non-empty regular file that is open for reading."""
    if isinstance(cell, np.ndarray):
        if not cell.size:
            raise UnreadableCellError("is an empty array")
        yield cell
        return
    with _open_regular_file(Path(cell)) as file:
        yield file


def _open_regular_file(path: Path) -> BufferedReader:
    try:
        status = path.stat()  # Opening a named pipe would block.
        if stat.S_ISDIR(status.st_mode):
            raise UnreadableCellError("is a directory")
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableCellError("is not a regular file")
        if not status.st_size:
            raise UnreadableCellError("is empty")
        return path.open("rb")
    except FileNotFoundError, NotADirectoryError, ValueError:  # The last is for a NUL character.
        raise UnreadableCellError("does not exist") from None
    except OSError as error:
        raise UnreadableCellError(f"cannot be opened ({error.strerror})") from None


def check_finite(values: AnyArray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableCellError("holds NaN or infinity")

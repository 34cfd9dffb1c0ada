"""Validates a command's output paths before it does any work.

A file at a default path, which the user did not name, is replaced only if the command can
recreate it.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

import click

from nearkin.errors import ModelFileError
from nearkin.storage import model_file
from nearkin.storage.atomic_file import check_writable
from nearkin.storage.field_reader import FieldReader

STDIO_PATH = "-"
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl", ".json")
# The start of a report's footer, and the length of the file's tail that is searched for it.
_REPORT_FOOTER = b"<footer>Made with nearkin "
_FOOTER_SEARCH_BYTES = 4096


def check_output_paths(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Raise if an output is not writable, or is the same file as an input or another output."""
    uses = {_get_file_identity(path, sys.stdin): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        name = "Standard output" if path == STDIO_PATH else path
        if (identity := _get_file_identity(path, sys.stdout)) and identity in uses:
            raise click.UsageError(
                f"{name} is also {uses[identity]} of this command. Write to another file."
            )
        uses[identity] = "another output"
        if path != STDIO_PATH:
            check_writable(path)


def check_file_name(path: str, example: str) -> None:
    """Raise `UsageError` if the `path` of a model or report is "-" or has a table's suffix."""
    if path == STDIO_PATH:
        raise click.UsageError(f"This cannot go to standard output. Name a file, as in {example}.")
    if path.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        raise click.UsageError(f"{path} is a name for a table. Use one such as {example}.")


def _get_file_identity(path: str, stream: TextIO) -> object:
    """Return a key shared by all links to a file, or None for a pipe, device or terminal."""
    if path != STDIO_PATH and not os.path.exists(path):
        return os.path.normcase(os.path.realpath(path))
    with contextlib.suppress(OSError):
        file_stat = os.fstat(stream.fileno()) if path == STDIO_PATH else os.stat(path)
        if stat.S_ISREG(file_stat.st_mode):
            return file_stat.st_dev, file_stat.st_ino
    return None


def check_default_model_path(path: str) -> None:
    """Raise `UsageError` if `path` exists and is not an unchanged model from `nearkin fit`."""
    if not os.path.exists(path):
        return
    try:
        reason = model_file.read_model(path, _get_protection_reason)
    except ModelFileError:
        reason = "is not a model that this release can read"
    if reason:
        raise _create_usage_error(path, reason)


@contextlib.contextmanager
def lock_default_model_path(path: str) -> Iterator[None]:
    """Check `path` again and block updates, since one may have run during the fit."""
    if not os.path.exists(path):
        yield
        return
    from nearkin.storage.file_lock import lock_file  # Slow to import, and only `fit` needs it.

    with lock_file(path):
        check_default_model_path(path)
        yield


def check_default_report_path(path: str) -> None:
    """Raise `UsageError` if `path` exists and is not a nearkin report."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _FOOTER_SEARCH_BYTES))
            if _REPORT_FOOTER not in file.read():
                raise _create_usage_error(path, "is not a nearkin report")


def _get_protection_reason(kind: str, fields: FieldReader) -> str | None:
    metadata = fields.read_value("notes", dict) if "notes" in fields.list_fields() else None
    if metadata is not None and (
        metadata.get("updated")
        or fields.read_int("rows_added_since_fit")
        or fields.read_int("rows_forgotten_since_fit")
    ):
        return "holds updates (added or forgotten rows) that a new fit would lose"
    return None if metadata and "file" in metadata else f"was saved from Python's {kind}"


def _create_usage_error(path: str, reason: str) -> click.UsageError:
    return click.UsageError(
        f"{path} exists and {reason}. Name another file with -o, or pass -o {path} to replace it."
    )

"""Writes a file atomically: after an error or a kill, the previous file is intact."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from nearkin.errors import InputError
from nearkin.storage.permissions import copy_permissions

StrPath = str | os.PathLike[str]

# An open descriptor may refer to a regular file, as after `>> log`, which must not be replaced.
_DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The temporary path has the same file name and does not exist yet. A symbolic link is followed,
    and an existing file's permissions are kept. For a pipe or a device, the bytes are copied.
    """
    check_writable(path)
    is_stream = _is_stream(path)
    target = Path(os.path.realpath(path))
    with _create_temporary_directory(gettempdir() if is_stream else target.parent) as directory:
        temporary_path = directory / Path(path).name
        try:
            yield temporary_path
            if is_stream:
                with temporary_path.open("rb") as source, open(path, "ab") as sink:
                    shutil.copyfileobj(source, sink)
            else:
                _sync_and_replace(temporary_path, target)
        except OSError as error:
            # Report `path`: ENOSPC has no file name, and other errors name the temporary file.
            if error.strerror and str(error.filename or temporary_path) == str(temporary_path):
                raise OSError(error.errno, error.strerror, os.fspath(path)) from error
            raise


@contextmanager
def _create_temporary_directory(parent: StrPath) -> Iterator[Path]:
    """Yield a directory that hides a file from other users until it has its final permissions.

    On Windows, mode 0o700 (as in `mkdtemp`) sets an owner-only ACL, which a file keeps when it is
    moved out. There the directory inherits the ACL of `parent`.
    """
    directory = Path(parent, f".nearkin-{os.urandom(8).hex()}")
    directory.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def check_writable(path: StrPath) -> None:
    """Raise `InputError` if `atomic_write(path)` would fail."""
    target = Path(os.path.realpath(path))
    if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):
        reason = "the path is a directory. Add a file name"
    elif _is_stream(path):
        return
    elif os.path.islink(target):
        reason = "the path is a symbolic link loop. Remove the link, or choose another name"
    elif not os.path.isdir(target.parent):
        reason = f'directory "{target.parent}" does not exist. Create it, or choose another path'
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        reason = f'directory "{target.parent}" is read-only. Choose another path'
    elif os.path.exists(target) and not os.access(target, os.W_OK):
        reason = "the file is read-only. Make it writable, or choose another name"
    else:
        return
    raise InputError(f'cannot write "{os.fspath(path)}": {reason}.')


def _is_stream(path: StrPath) -> bool:
    if os.path.abspath(path).startswith(_DESCRIPTOR_PATHS):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _sync_and_replace(temporary_path: Path, target: Path) -> None:
    with temporary_path.open("r+b") as file:
        with suppress(FileNotFoundError):
            copy_permissions(target, temporary_path)
        os.fsync(file.fileno())
    os.replace(temporary_path, target)
    # Make the rename durable. Not every platform can fsync a directory.
    with suppress(OSError):
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

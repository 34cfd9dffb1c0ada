"""A cross-process lock for read-modify-write updates of a file."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nearkin.errors import InputError
from nearkin.storage.atomic_file import StrPath, check_writable
from nearkin.storage.permissions import copy_permissions


@contextmanager
def lock_file(path: StrPath, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Lock an existing file. If another process holds the lock, call `on_wait` and block.

    Readers need no lock, because writes are atomic. The OS releases a killed process's lock.
    """
    # Every user with write permission on the file can acquire its lock.
    mode = stat.S_IMODE(os.stat(path).st_mode)
    check_writable(path)
    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"), mode=mode)
    try:
        acquired_lock = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        acquired_lock = lock.acquire()
    except PermissionError:
        raise InputError(
            f'cannot lock "{os.fspath(path)}", because "{lock.lock_file}" belongs to another user. '
            "Delete that file while no update is running."
        ) from None
    with acquired_lock:
        with suppress(OSError):
            copy_permissions(target, Path(lock.lock_file))
        yield

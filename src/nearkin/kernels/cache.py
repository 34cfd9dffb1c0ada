"""The on-disk cache of machine code. It replaces Numba's, and uses its private API.

Each signature of a kernel has one file: a SHA-256 checksum, then the pickled compile result. With
no shared index, concurrent writers cannot mix up entries. A file that fails its checksum is a cache
miss, and is overwritten. No I/O error is fatal: the kernel is then compiled in each process.
"""

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, config, serialize
from numba.core.compiler import CompileResult

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Include the file name, so that a valid entry under another entry's name is rejected."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read_entry(path: Path) -> bytes | None:
    """Return the payload, or None if the file is missing, unreadable or corrupt."""
    with suppress(OSError):
        content = path.read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == _compute_checksum(path, payload):
            return payload
    return None


def _write_entry(path: Path, payload: bytes) -> None:
    temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class KernelCache(caching.NullCache):
    """The cache of one kernel. `fingerprint` identifies all that its code depends on."""

    def __init__(self, function: Any, fingerprint: str) -> None:
        locator_classes = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if config.CACHE_DIR:
            locator_classes.insert(0, caching.UserProvidedCacheLocator)
        self._locators = [cls(function, function.__code__.co_filename) for cls in locator_classes]
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        # The source stamp covers a kernel that is defined outside this package.
        self._key = fingerprint, function.__qualname__, self._locators[0].get_source_stamp()

    def _iterate_paths(self, signature: Any) -> Iterator[tuple[Path, Any]]:
        """Yield the entry's path in each cache directory, with its locator, in priority order."""
        digest = hashlib.sha256(repr((self._key, signature)).encode()).hexdigest()[:24]
        for locator in self._locators:
            yield Path(locator.get_cache_path(), f"{self._name}-{digest}.nbc"), locator

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Search the read-only directories up to the first writable one, and that one.

        Numba's cache also calls `context.refresh()`, whose imports take longer than a small job.
        """
        for path, locator in self._iterate_paths(signature):
            if payload := _read_entry(path):
                return CompileResult._rebuild(context, *pickle.loads(payload))
            with suppress(OSError):
                locator.ensure_cache_path()
                break
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write to the first writable directory, unless the code holds this process's addresses."""
        if result.library.has_dynamic_globals:
            return
        for path, locator in self._iterate_paths(signature):
            try:
                locator.ensure_cache_path()
            except OSError:
                continue
            with suppress(OSError):
                _write_entry(path, serialize.dumps(result._reduce()))
            return

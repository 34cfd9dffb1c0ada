"""A corrupt, full or read-only compile cache never causes a failure or a wrong result."""

import os
from concurrent.futures import ThreadPoolExecutor

import fresh_process
import numba
import pytest
from numba.core import caching

from nearkin.kernels import cache
from nearkin.kernels.compiler import create_dispatcher


def triple(value):
    return 3 * value


def is_cache_hit(value=14, fingerprint="a"):
    """Call `triple` through a new dispatcher, as a new process would."""
    dispatcher = create_dispatcher(triple, fingerprint)
    result = dispatcher(value)
    assert (result, type(result)) == (3 * value, type(value))
    return bool(dispatcher.stats.cache_hits)


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_entries_are_keyed_by_signature_and_fingerprint():
    keys = [(14, "a"), (0.5, "a"), (14, "b")]
    assert [is_cache_hit(*key) for key in keys * 2] == [False] * 3 + [True] * 3


CORRUPTIONS = {
    "empty": lambda content: b"",
    "checksum only": lambda content: content[:32],
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed start": lambda content: bytes(64) + content[64:],
    "zeroed machine code": lambda content: content[:200] + bytes(512) + content[712:],
    "all zeros": lambda content: bytes(len(content)),
    "bit flip": lambda content: content[:300] + bytes([content[300] ^ 1]) + content[301:],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_entry_is_recompiled_and_repaired(corruption, tmp_path):
    is_cache_hit()
    (path,) = list_files(tmp_path)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_entry_of_another_signature_is_rejected(tmp_path):
    is_cache_hit(14), is_cache_hit(0.5)
    paths = list_files(tmp_path)
    for path, content in zip(reversed(paths), [path.read_bytes() for path in paths], strict=True):
        path.write_bytes(content)
    assert [is_cache_hit(14), is_cache_hit(0.5)] == [False, False]


def test_read_only_cache_is_used(monkeypatch):
    def raise_permission_error(_):
        raise PermissionError

    is_cache_hit()
    # Permission bits do not stop root.
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_permission_error)
    assert [is_cache_hit(14), is_cache_hit(0.5), is_cache_hit(0.5)] == [True, False, False]


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_failed_write_runs_uncached_and_leaves_no_file(tmp_path):
    script = """
        import resource, numpy as np
        from nearkin.kernels import pairwise
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # Writes fail as on a full disk.
        out = np.zeros(1)
        pairwise.compute_paired(pairwise.CANBERRA, np.ones((1, 2)), np.zeros((1, 2)), out)
        print(out[0])
    """
    process = fresh_process.start_process(
        script, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1
    )
    assert fresh_process.wait_for_output(process) == "2.0"
    assert list_files(tmp_path) == []


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot replace an open file")
def test_concurrent_writers_never_expose_a_partial_entry(tmp_path):
    path, payloads = tmp_path / "entry.nbc", [bytes([value]) * 200_000 for value in range(4)]

    def write_and_read(payload):
        cache._write_entry(path, payload)
        return cache._read_entry(path)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, payloads * 25)) <= set(payloads)
    assert list_files(tmp_path) == [path]

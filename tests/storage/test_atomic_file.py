import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearkin import InputError
from nearkin.storage.atomic_file import atomic_write

WRITE_SCRIPT = """
import os, sys
from nearkin.storage.atomic_file import atomic_write
with atomic_write(sys.argv[1]) as temporary_path:
    temporary_path.write_text("new")
    if sys.argv[2:]:
        os.kill(os.getpid(), 9)
"""


def write_text(path, error=None):
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        if error:
            raise error


@pytest.fixture
def old_path(tmp_path):
    path = tmp_path / "out.csv.gz"
    path.write_text("old")
    return path


def test_atomic_write_keeps_old_file_until_block_ends(old_path):
    with atomic_write(old_path) as temporary_path:
        assert temporary_path.name == old_path.name
        temporary_path.write_text("new")
        assert old_path.read_text() == "old"
    assert old_path.read_text() == "new"
    assert list(old_path.parent.iterdir()) == [old_path]


def test_interrupt_leaves_only_old_file(old_path):
    with pytest.raises(KeyboardInterrupt):
        write_text(old_path, KeyboardInterrupt)
    assert old_path.read_text() == "old"
    assert list(old_path.parent.iterdir()) == [old_path]


def test_disk_full_error_names_destination_path(old_path):
    with pytest.raises(OSError, match="No space") as caught:
        write_text(old_path, OSError(errno.ENOSPC, "No space left on device"))
    assert caught.value.filename == str(old_path)
    assert old_path.read_text() == "old"


def test_sigkill_leaves_old_file_intact(old_path):
    assert subprocess.run([sys.executable, "-c", WRITE_SCRIPT, old_path, "kill"]).returncode == -9
    assert old_path.read_text() == "old"


def test_existing_file_keeps_mode_and_new_file_follows_umask(old_path):
    old_path.chmod(0o600)
    old_umask = os.umask(0o027)
    try:
        write_text(old_path)
        write_text(old_path.with_name("new"))
    finally:
        os.umask(old_umask)
    assert stat.S_IMODE(old_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(old_path.with_name("new").stat().st_mode) == 0o640


def test_atomic_write_follows_symlink(old_path):
    link = old_path.with_name("link")
    link.symlink_to(old_path)
    write_text(link)
    assert link.is_symlink()
    assert old_path.read_text() == "new"


def test_atomic_write_streams_to_fifo(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        write_text(pipe)
    assert received.result() == "new"
    assert pipe.is_fifo()


def test_atomic_write_appends_to_redirected_stdout(old_path):
    with old_path.open("a") as log:
        subprocess.run([sys.executable, "-c", WRITE_SCRIPT, "/dev/stdout"], stdout=log, check=True)
    assert old_path.read_text() == "oldnew"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "is a directory"), ("new/", "is a directory"), ("no/such", "does not exist")],
)
def test_unwritable_path_raises_with_cause(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_text(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())

import threading

import pytest
from fresh_process import TESTS, start_process, wait_for_output

from nearkin.storage.file_lock import lock_file

INCREMENT_SCRIPT = """
    import os, pathlib, time
    from nearkin.storage.atomic_file import atomic_write
    from nearkin.storage.file_lock import lock_file
    path = pathlib.Path(os.environ["COUNTER"])
    for _ in range(5):
        with lock_file(path):
            count = int(path.read_text())
            time.sleep(0.01)
            with atomic_write(path) as temporary_path:
                temporary_path.write_text(str(count + 1))
"""
HOLD_LOCK_SCRIPT = """
    import os, time
    from nearkin.storage.file_lock import lock_file
    with lock_file(os.environ["COUNTER"]):
        print("held", flush=True)
        time.sleep(60)
"""
SOURCE = [TESTS.parent / "src"]


@pytest.fixture
def counter_path(tmp_path):
    path = tmp_path / "counter"
    path.write_text("0")
    return path


def test_lock_serializes_updates_through_symlinks(counter_path):
    link = counter_path.with_name("link")
    link.symlink_to(counter_path)
    for process in [
        start_process(INCREMENT_SCRIPT, sys_path=SOURCE, COUNTER=path)
        for path in (counter_path, link, link)
    ]:
        wait_for_output(process)
    assert counter_path.read_text() == "15"  # 3 processes x 5 increments.


def test_lock_calls_on_wait_and_is_released_when_holder_is_killed(counter_path):
    on_wait_called = threading.Event()
    with start_process(HOLD_LOCK_SCRIPT, sys_path=SOURCE, COUNTER=counter_path) as holder:
        assert holder.stdout.readline() == "held\n"
        with lock_file(counter_path, lambda: (on_wait_called.set(), holder.kill())):
            assert on_wait_called.is_set()


def test_lock_on_missing_file_creates_no_lock_file(tmp_path):
    with pytest.raises(FileNotFoundError), lock_file(tmp_path / "nothing"):
        pass
    assert not list(tmp_path.iterdir())

"""Threads that are reused, because starting one takes as long as a small search.

A function never waits for a thread: if none is idle, a new one starts. So functions may submit
others and wait for them.
"""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from nearkin.array_types import Bytes

# A function that raises nothing, its cancellation flag, and the queue that is told of its end.
type _Request = tuple[Callable[[], None], Bytes, SimpleQueue[None]]


class _PoolThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="nearkin", daemon=True)
        # None stops the thread.
        self.requests: SimpleQueue[_Request | None] = SimpleQueue()
        # Held while a function runs. `cancelled` is that function's flag.
        self.busy_lock = threading.Lock()
        self.cancelled: Bytes | None = None

    def run(self) -> None:
        while request := self.requests.get():
            function, self.cancelled, completions = request
            with self.busy_lock:
                function()
            del request, function  # They refer to the caller's arrays.
            _idle_threads.append(self)
            completions.put(None)


_idle_threads: list[_PoolThread] = []


def submit_function(
    function: Callable[[], None], cancelled: Bytes, completions: SimpleQueue[None]
) -> None:
    """Call `function` on another thread, and then put None in `completions`."""
    try:
        thread = _idle_threads.pop()
    except IndexError:
        thread = _PoolThread()
        thread.start()
    thread.requests.put((function, cancelled, completions))


def _stop_idle_threads() -> None:
    with suppress(IndexError):
        while thread := _idle_threads.pop():
            thread.requests.put(None)
            thread.join()


@atexit.register
def _wait_for_cancelled_functions() -> None:
    """No caller waits for them, and a kernel must not outlive the interpreter's machine code."""
    for thread in threading.enumerate():
        if isinstance(thread, _PoolThread) and thread.cancelled is not None and thread.cancelled[0]:
            with thread.busy_lock:
                pass


if hasattr(os, "register_at_fork"):
    # A child has none of the threads, and Python warns about a fork while they exist.
    os.register_at_fork(before=_stop_idle_threads, after_in_child=_idle_threads.clear)

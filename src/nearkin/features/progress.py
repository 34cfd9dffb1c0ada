"""Reports the progress of feature extraction to a listener, such as a progress bar."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes the number of cells that are done, and their total.
type ProgressListener = Callable[[int, int], None]

_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def report_extraction_progress(listener: ProgressListener) -> Iterator[None]:
    """Call `listener` for each column that is extracted inside the block.

    The calls come from worker threads, one at a time.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class ProgressCounter:
    """Counts finished cells for the listener of the thread that creates it."""

    def __init__(self, total_count: int) -> None:
        self._listener = _listener.get()
        self._lock = threading.Lock()
        self._done_count, self._total_count = 0, total_count

    def add_cells(self, cell_count: int) -> None:
        if self._listener:
            with self._lock:
                self._done_count += cell_count
                self._listener(self._done_count, self._total_count)

"""Runs serial kernels in parallel, and limits BLAS to one thread while nearkin calls it.

Numba's thread pools either abort under concurrent callers or kill a forked child, so jobs run on
the Python threads of `thread_pool`.

BLAS products are small or already parallelized, so more threads only spin. And the partitioning of
a product can change its last bits, which a fit would amplify into a different model.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from nearkin.array_types import Bytes
from nearkin.thread_pool import submit_function

# What each thread adds to a job: it is woken, and holds the GIL. With n threads, a job of s seconds
# takes s / n + n times this, which is least at the square root of their ratio.
_SECONDS_PER_THREAD = 7.5e-5
# A shorter job gets one thread.
MIN_PARALLEL_SECONDS = 4 * _SECONDS_PER_THREAD
# Each thread needs its own memory, and the total must stay within the limit for a search.
_MAX_THREADS = 256
# A job expected to take longer runs off the calling thread, which then handles Ctrl-C. The margin
# is wide because data on which the bounds fail can take a hundred times the estimate.
MAX_INLINE_SECONDS = 4e-3
# The maximum duration of a slice, which cannot be cancelled once started.
_MAX_SLICE_SECONDS = 0.02
# With shorter slices, threads would mostly wait for each other's Python.
_MIN_SLICE_SECONDS = 5e-4
# Elements that a thread processes at a time, if there are few threads: they fit its L2 cache.
_STEP_ELEMENTS = 1 << 16
# The same over all threads. With its temporaries, an element needs up to 50 bytes.
_TOTAL_STEP_ELEMENTS = 1 << 19


class _Worker(threading.local):
    # The job that started this thread, if one did.
    job: ParallelJob | None = None


_WORKER = _Worker()


def get_step_elements(job: ParallelJob | None = None) -> int:
    """Return the number of elements that a thread of `job`, or this thread, may process at once."""
    job = job or _WORKER.job
    return (
        min(_STEP_ELEMENTS, _TOTAL_STEP_ELEMENTS // job.total_threads + 1)
        if job
        else _STEP_ELEMENTS
    )


def get_job_lock() -> AbstractContextManager[object]:
    """Return a lock that the threads of the current job share."""
    return _WORKER.job.allocation_lock if _WORKER.job else nullcontext()


@cache
def _count_cores(affinity: int) -> int:
    """Reading a container's quota takes as long as a small search, so it is done once."""
    from joblib import cpu_count  # Slow to import, and small jobs never ask.

    return cpu_count()


def count_allowed_cores() -> int:
    """Count the cores that affinity, container quotas and OMP_NUM_THREADS allow."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


class ParallelJob:
    """Work expected to take `seconds` on one core, given `threads` (None: all allowed cores).

    `max_threads` is the number of threads for which there is memory.
    """

    def __init__(
        self, seconds: float, threads: int | None, max_threads: int = _MAX_THREADS
    ) -> None:
        self.seconds = seconds
        useful = min(math.isqrt(int(seconds / _SECONDS_PER_THREAD)), max_threads, _MAX_THREADS)
        self.threads = min(useful, threads or count_allowed_cores()) if useful > 1 else 1
        outer = _WORKER.job
        # The threads that share one memory budget. A job may be a task of another job.
        self.total_threads: int = self.threads * (outer.total_threads if outer else 1)
        # Held by a thread that exceeds its memory budget, so that only one does at a time.
        self.allocation_lock: threading.RLock = (
            outer.allocation_lock if outer and self.threads == 1 else threading.RLock()
        )
        # Set when a task fails or the user interrupts. Long kernels poll it.
        self.cancelled: Bytes = np.zeros(1, np.uint8)

    def run[Task](self, work: Callable[[Task], object], tasks: Sequence[Task]) -> None:
        """Call `work` on every task, and raise the first exception of any."""
        threads = min(self.threads, len(tasks))
        pending = iter(tasks)

        def drain_tasks() -> None:
            for task in pending:
                if self.cancelled[0]:
                    return
                work(task)

        failures: list[BaseException] = []
        is_inline = bool(_WORKER.job) or self.seconds < MAX_INLINE_SECONDS
        # While the interpreter exits, no other thread runs.
        if not tasks or (threads == 1 and is_inline) or sys.is_finalizing():
            return drain_tasks()

        def run_worker() -> None:
            previous, _WORKER.job = _WORKER.job, self
            try:
                drain_tasks()
            except BaseException as error:
                self.cancelled[0] = 1
                failures.append(error)
            finally:
                _WORKER.job = previous

        completions: SimpleQueue[None] = SimpleQueue()
        running_count = threads - is_inline
        try:
            for _ in range(running_count):
                submit_function(run_worker, self.cancelled, completions)
            if is_inline:
                run_worker()
            while running_count and not failures:
                with suppress(Empty):
                    completions.get(timeout=0.2)  # The timeout lets Windows deliver Ctrl-C.
                    running_count -= 1
        except BaseException:
            self.cancelled[0] = 1
            raise
        if failures:
            raise failures[0]

    def map_tasks[Task, Result](
        self, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Like `run`, and return the results in the order of `tasks`."""
        results: dict[int, Result] = {}
        self.run(lambda index: results.update({index: work(tasks[index])}), range(len(tasks)))
        return [results[index] for index in range(len(tasks))]

    def split_range(self, count: int, max_size: int, min_size: int) -> list[int]:
        """Return the edges of tasks that cover `range(count)`, equally many for each thread.

        Toward the end they shrink to about `min_size`, so that threads of unequal speed finish
        together (guided scheduling).
        """
        edges = [0]
        while remaining := count - edges[-1]:
            round_count: float = -(-remaining // (max_size * self.threads))
            if self.threads > 1 and remaining >= 3 * min_size * self.threads:
                round_count = max(round_count, 1.5)
            size = min(math.ceil(remaining / round_count / self.threads), max_size)
            stop = min(edges[-1] + size * self.threads, count)
            edges += [*range(edges[-1] + size, stop, size), stop]
        return edges

    def count_slices(self) -> int:
        """Return a number of tasks that balances the threads, each short for Ctrl-C latency."""
        per_thread = min(max(int(self.seconds / self.threads / _MIN_SLICE_SECONDS), 1), 4)
        balanced_count = self.threads * per_thread if self.threads > 1 else 1
        return max(int(self.seconds / _MAX_SLICE_SECONDS) + 1, balanced_count)

    def run_slices(self, work: Callable[[slice], object], count: int) -> None:
        """Call `work` on `count_slices()` slices that cover `range(count)`."""
        size = max(1, -(-count // self.count_slices()))
        self.run(work, [slice(i, min(i + size, count)) for i in range(0, count, size)])


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
# The thread identifier of each holder of the limit.
_blas_limit_holders: list[int] = []


@cache
def _get_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # Finding the libraries takes milliseconds.


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide, so it is reference counted: the last holder restores it."""
    holder = threading.get_ident()
    with _blas_lock:
        if not _blas_limit_holders:
            _blas_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _blas_limit_holders.append(holder)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limit_holders.remove(holder)
            if not _blas_limit_holders:
                _blas_limit.close()


def _reset_blas_limit_in_child() -> None:
    """Drop the holders other than the thread that forked: they do not exist in the child."""
    _blas_limit_holders[:] = [
        holder for holder in _blas_limit_holders if holder == threading.get_ident()
    ]
    _blas_lock.release()
    if not _blas_limit_holders:
        _blas_limit.close()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread holds the lock would block in its first search.
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_reset_blas_limit_in_child,
    )

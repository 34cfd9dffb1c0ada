"""Runs one contender in a process of its own, away from other libraries' threads and memory."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

from benchmarks import memory
from benchmarks.contenders import Contender, Problem
from benchmarks.datasets import Data

# Shorter work is repeated for this long.
_MIN_TIMING_SECONDS = 0.05
# OpenMP, OpenBLAS and TBB threads spin for a while after their work is done.
_IDLE_POLL_SECONDS = 0.015
_IDLE_TIMEOUT_SECONDS = 0.5


class Pilot(NamedTuple):
    """A build and a search of the first `queries`, and what they suggest for all queries."""

    setting: str
    queries: int
    seconds: float
    estimated_seconds: float


class Run(NamedTuple):
    """A search of every query, and the build unless the workload leaves it out."""

    seconds: float
    peak_bytes: float
    output: Any


class Trial:
    """One contender with one workload's data, inside the worker process."""

    def __init__(
        self, contender: Contender, problem: Problem, data: Data, is_prebuilt: bool
    ) -> None:
        self.data, self.threads, self.is_prebuilt = data, problem.threads, is_prebuilt
        self.is_peer = contender.is_peer
        self.builds = dict(contender.settings(problem))
        # Loads lazy imports and compiled code, which should not count as the search's memory.
        warm_up_data = data._replace(rows=data.rows[:4096], labels=data.labels[:4096])
        for build in self.builds.values():
            build(warm_up_data)(data.queries[:8])
        memory.reset_peak()
        self.idle_bytes = memory.get_peak_bytes()

    def find_fastest_setting(self, pilot_seconds: float) -> Pilot | None:
        """Run a pilot of every setting, which also warms it up. None if the contender has none."""
        return min(
            (self._run_pilot(setting, pilot_seconds) for setting in self.builds),
            key=lambda pilot: pilot.estimated_seconds,
            default=None,
        )

    def run(self, setting: str) -> Run:
        memory.reset_peak()
        build, data = self.builds[setting], self.data
        search = build(data) if self.is_prebuilt else lambda queries: build(data)(queries)
        seconds, output = _time_call(partial(search, data.queries))
        return Run(seconds, max(memory.get_peak_bytes() - self.idle_bytes, 0), output)

    def _run_pilot(self, setting: str, pilot_seconds: float) -> Pilot:
        min_seconds = pilot_seconds / 2
        build_seconds, search = _time_call(partial(self.builds[setting], self.data), min_seconds)
        build_seconds, total = 0 if self.is_prebuilt else build_seconds, self.data.queries.shape[0]
        # nearkin chooses its engine by the query count, so only all queries warm up the right one.
        count, previous = min(self.threads, total) if self.is_peer else total, math.inf
        while True:
            search_batch = partial(search, self.data.queries[:count])
            search_seconds, _ = _time_call(search_batch, min_seconds if count == total else 0)
            # Until four times the queries take twice as long, fixed costs dominate the time.
            if count == total or search_seconds > max(pilot_seconds, 2 * previous):
                estimated_seconds = build_seconds + search_seconds * total / count
                return Pilot(setting, count, build_seconds + search_seconds, estimated_seconds)
            count, previous = min(4 * count, total), search_seconds


def _time_call[Result](
    function: Callable[[], Result], min_seconds: float = _MIN_TIMING_SECONDS
) -> tuple[float, Result]:
    """Return the median time of calls repeated for `min_seconds`, and the last result."""
    times: list[float] = []
    end = perf_counter() + min_seconds
    while not times or perf_counter() < end:
        start = perf_counter()
        result = function()
        times.append(perf_counter() - start)
    return median(times), result


class Worker:
    """The parent's handle on one contender's process."""

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        self._process = ProcessPoolExecutor(1, get_context("spawn"))

    def start(self, problem: Problem, data: Data, is_prebuilt: bool) -> None:
        """Begin a `Trial`, in place of the last one."""
        self._process.submit(_start_trial, self.contender, problem, data, is_prebuilt).result()

    def call[Result](self, method: Callable[..., Result], *arguments: Any) -> Result:
        """Call a method of `Trial` in the worker, and wait until its threads are quiet."""
        return self._process.submit(_call_trial, method, *arguments).result()

    def close(self) -> None:
        self._process.shutdown(cancel_futures=True)


def drop_blas_overrides() -> None:
    """Keep an inherited setting from holding new processes' OpenBLAS to an older CPU's kernel."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


_trial: Trial


def _start_trial(contender: Contender, problem: Problem, data: Data, is_prebuilt: bool) -> None:
    global _trial
    _trial = Trial(contender, problem, data, is_prebuilt)


def _call_trial[Result](method: Callable[..., Result], *arguments: Any) -> Result:
    result = method(_trial, *arguments)
    _wait_until_idle()
    return result


def _wait_until_idle() -> None:
    """Sleep until this process uses under a tenth of a core."""
    deadline = perf_counter() + _IDLE_TIMEOUT_SECONDS
    while perf_counter() < deadline:
        start_cpu_seconds = process_time()
        sleep(_IDLE_POLL_SECONDS)
        if process_time() - start_cpu_seconds < _IDLE_POLL_SECONDS / 10:
            return

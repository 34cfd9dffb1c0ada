"""Times the contenders on one workload, in alternating rounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from benchmarks.contenders import Contender, Problem, is_dominated
from benchmarks.datasets import Data
from benchmarks.verification import MAX_SAMPLE_SIZE, GroundTruth, WrongResultError
from benchmarks.worker import Pilot, Trial, Worker
from benchmarks.workloads import Workload

# A peer estimated to take this many times as long as the fastest gets only a pilot run. Estimates
# run high when calls have fixed costs, hence the wide margin.
_MAX_ESTIMATED_SLOWDOWN = 3
# A peer measured this many times slower than the fastest peer skips the remaining rounds.
_MAX_MEASURED_SLOWDOWN = 1.5
# With `Protocol.is_quick`, a workload ends after two rounds if its fastest peer takes this long.
_LONG_RUN_SECONDS = 2


class Protocol(NamedTuple):
    """How a workload is measured."""

    rounds: int
    threads: int
    # Whether dominated peers are skipped, and long workloads get only two rounds.
    is_quick: bool = False
    # A shorter pilot run would mostly time the fixed costs of a call; a longer one slows the run.
    pilot_seconds: float = 0.1
    max_sample_size: int = MAX_SAMPLE_SIZE


@dataclass
class Result:
    """The measurements of one contender. `times` holds full runs only."""

    contender: Contender
    skip_reason: str = ""
    pilot: Pilot | None = None
    times: list[float] = field(default_factory=list)
    peak_bytes: float = math.nan
    agreement: float = math.nan

    @property
    def seconds(self) -> float:
        return min(self.times, default=math.inf)


class Comparison(NamedTuple):
    """Every contender's result on one workload."""

    workload: Workload
    shape: tuple[int, ...]
    queries: int
    results: list[Result]


def get_fastest_peer(results: Sequence[Result]) -> Result | None:
    """Return the quickest of the peers that were measured in full."""
    measured = [result for result in results if result.contender.is_peer and result.times]
    return min(measured, key=lambda result: result.seconds, default=None)


def compare_contenders(
    workload: Workload, data: Data, workers: Sequence[Worker], protocol: Protocol
) -> Comparison:
    """Run pilots, then time the competitive contenders. Raise if nearkin returns a wrong result."""
    problem = _make_problem(workload, data, protocol.threads)
    truth = GroundTruth(problem, data, protocol.max_sample_size)
    if workload.peer:
        workers = [
            w for w in workers if not w.contender.is_peer or w.contender.name == workload.peer
        ]
    elif protocol.is_quick:
        workers = [worker for worker in workers if not is_dominated(worker.contender, problem)]
    results = [
        _run_pilot(worker, problem, data, workload.is_prebuilt, protocol.pilot_seconds)
        for worker in workers
    ]
    for round_index in range(protocol.rounds):
        peer = get_fastest_peer(results)
        if protocol.is_quick and round_index >= 2 and peer and peer.seconds > _LONG_RUN_SECONDS:
            break
        running = [_is_competitive(result, results) for result in results]
        for result, worker, runs in zip(results, workers, running, strict=True):
            if runs:
                try:
                    _measure_run(result, worker, truth)
                except WrongResultError as error:
                    error.add_note(f"(workload: {workload.name})")
                    raise
    return Comparison(workload, data.rows.shape, data.queries.shape[0], results)


def _make_problem(workload: Workload, data: Data, threads: int) -> Problem:
    is_bits = workload.metric == "hamming" and data.rows.dtype == np.uint8
    return Problem(
        workload.metric,
        workload.k,
        data.rows.shape[1],
        threads,
        p=workload.p,
        radius=workload.radius,
        votes=workload.votes,
        form="sparse" if issparse(data.rows) else "bits" if is_bits else "dense",
        is_regression=workload.is_regression,
        is_self_join=workload.is_self_join,
        selectivity=workload.selectivity,
    )


def _adapt_for_peer(problem: Problem, data: Data) -> tuple[Problem, Data]:
    """Convert dense rows to float32, outside the timing, and add the self-match to a self-join."""
    if problem.form == "dense":
        rows, queries = (np.asarray(values, np.float32) for values in (data.rows, data.queries))
        data = data._replace(rows=rows, queries=queries)
    return problem._replace(k=problem.k + problem.is_self_join), data


def _run_pilot(
    worker: Worker, problem: Problem, data: Data, is_prebuilt: bool, pilot_seconds: float
) -> Result:
    result = Result(worker.contender)
    if worker.contender.is_peer:
        problem, data = _adapt_for_peer(problem, data)
    try:
        worker.start(problem, data, is_prebuilt)
        result.pilot = worker.call(Trial.find_fastest_setting, pilot_seconds)
    except Exception as error:
        if not result.contender.is_peer:
            raise
        missing = isinstance(error, ModuleNotFoundError)
        result.skip_reason = "not installed" if missing else f"cannot run: {error}"
    return result


def _is_competitive(result: Result, results: Sequence[Result]) -> bool:
    if result.pilot is None:
        return False
    if not result.contender.is_peer:
        return True
    if fastest := get_fastest_peer(results):
        return (result.seconds if result.times else result.pilot.estimated_seconds) <= (
            _MAX_MEASURED_SLOWDOWN * fastest.seconds
        )
    best = min(
        other.pilot.estimated_seconds
        for other in results
        if other.pilot and other.contender.is_peer
    )
    return result.pilot.estimated_seconds <= _MAX_ESTIMATED_SLOWDOWN * best


def _measure_run(result: Result, worker: Worker, truth: GroundTruth) -> None:
    assert result.pilot is not None
    run = worker.call(Trial.run, result.pilot.setting)
    problem = truth.problem
    if result.contender.is_peer:
        if not (problem.radius or problem.votes or problem.is_self_join):
            result.agreement = truth.compute_agreement(run.output[1])
    elif problem.radius:
        truth.check_radius_results(*run.output)
    elif result.contender.votes:
        truth.check_predictions(run.output)
    else:
        truth.check_neighbors(*run.output)
    result.peak_bytes = max(run.peak_bytes, result.peak_bytes) if result.times else run.peak_bytes
    result.times.append(run.seconds)

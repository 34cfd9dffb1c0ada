"""What it costs to learn a row before each query: `python -m benchmarks.updates`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks import report
from nearkin import Index, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.kernels.cpu import PATH
from nearkin.parallel import count_allowed_cores

_PAGE = Path(__file__).parent.parent / "docs" / "updating.md"
_COLUMNS, _K = 32, 10
# Alternating one add and one query may take this many times as long as the queries alone.
_TARGET = 2
# The two sides alternate after this many steps, so that a change in load falls on both.
_STEPS_PER_ROUND = 250


class Operations(NamedTuple):
    """How to make a model from rows and labels, add rows, query it, and remove rows."""

    make: Callable[[Any, Any], Any]
    add: Callable[[Any, Any, Any], Any]
    query: Callable[[Any, Any], Any]
    remove: Callable[[Any, Any], Any]


def _get_estimator_operations(estimator_class: Any, query: Callable[[Any, Any], Any]) -> Operations:
    return Operations(
        lambda X, y: estimator_class(n_neighbors=_K).fit(X, y),
        estimator_class.partial_fit,
        query,
        estimator_class.forget,
    )


OPERATIONS = {
    "Index": Operations(
        lambda X, _: Index(X),
        lambda index, X, _: index.add(X),
        lambda index, Q: index.query(Q, _K),
        Index.remove,
    ),
    "NearestNeighbors": _get_estimator_operations(NearestNeighbors, NearestNeighbors.kneighbors),
    "KNeighborsClassifier": _get_estimator_operations(
        KNeighborsClassifier, KNeighborsClassifier.predict
    ),
    "KNeighborsRegressor": _get_estimator_operations(
        KNeighborsRegressor, KNeighborsRegressor.predict
    ),
}


def _measure_seconds(
    step: Callable[[slice], object], indices: range, clock: Callable[[], float]
) -> float:
    start = clock()
    for index in indices:
        step(slice(index, index + 1))
    return clock() - start


def measure_updates(
    operations: Operations, rows: int, steps: int, clock: Callable[[], float]
) -> list[float]:
    """Return the seconds of a query alone, after an add, and after a removal."""
    rng = np.random.default_rng(0)
    X, new, Q = (rng.standard_normal((n, _COLUMNS), np.float32) for n in (rows, steps, steps))
    y, labels = rng.integers(5, size=rows), rng.integers(5, size=steps)
    model, unchanged, removed_ids = (
        operations.make(X, y),
        operations.make(X, y),
        rng.permutation(rows),
    )

    def query(index: slice) -> object:
        return operations.query(model, Q[index])

    def add_and_query(index: slice) -> object:
        return operations.add(model, new[index], labels[index]), query(index)

    def remove_and_query(index: slice) -> object:
        return operations.remove(model, removed_ids[index]), query(index)

    query_seconds = add_seconds = 0.0
    for start in range(0, steps, _STEPS_PER_ROUND):
        indices = range(start, min(start + _STEPS_PER_ROUND, steps))
        query_seconds += _measure_seconds(
            lambda index: operations.query(unchanged, Q[index]), indices, clock
        )
        add_seconds += _measure_seconds(add_and_query, indices, clock)
    remove_seconds = _measure_seconds(remove_and_query, range(steps // 20), clock)
    retained_ids = np.delete(np.arange(rows + steps), removed_ids[: steps // 20])
    fresh = operations.make(np.vstack([X, new])[retained_ids], np.append(y, labels)[retained_ids])
    actual, expected = operations.query(model, Q[:50]), operations.query(fresh, Q[:50])
    if isinstance(expected, tuple):
        expected = expected[0], retained_ids[expected[1]]
    if not np.array_equal(actual, expected):
        raise click.ClickException("An updated model does not predict as a fresh one.")
    return [query_seconds / steps, add_seconds / steps, remove_seconds / (steps // 20)]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=100_000, help="Rows at the start.")
@click.option("--steps", type=click.IntRange(100), default=8000, help="Adds and queries.")
@click.option("-r", "--rounds", type=click.IntRange(1), default=3, help="The best one counts.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, for a machine that is not idle.")
@click.option("--write", is_flag=True, help=f"Put the results in {_PAGE.name}.")
def main(rows: int, steps: int, rounds: int, cpu_time: bool, write: bool) -> None:
    """Time single queries alone, each after an add, and each after a removal.

    The default steps are enough to include building the whole index again once.
    """
    clock = time.process_time if cpu_time else time.perf_counter
    table_rows = []
    for name, operations in OPERATIONS.items():
        measure_updates(operations, 1000, 100, clock)  # Loads the kernels.
        timings = [measure_updates(operations, rows, steps, clock) for _ in range(rounds)]
        query_seconds, add_seconds, remove_seconds = 1e6 * np.min(timings, axis=0)
        ratio = f"{add_seconds / query_seconds:.2f}" + " (missed)" * int(
            add_seconds > _TARGET * query_seconds
        )
        table_rows.append(
            [
                f"`{name}`",
                f"{query_seconds:.0f}",
                f"{add_seconds:.0f}",
                ratio,
                f"{remove_seconds:.0f}",
            ]
        )
    header = ["Through", "Query", "Add and query", f"Ratio (target {_TARGET})", "Remove and query"]
    results = (
        f"{report.describe_machine(['nearkin'], PATH.name, count_allowed_cores())}\n"
        f"{rows:,} x {_COLUMNS} float32 rows, k={_K}, microseconds a step.\n\n"
        f"{report.format_table(header, table_rows)}"
    )
    click.echo(results)
    if write:
        report.write_section(_PAGE, results)


if __name__ == "__main__":
    main()

"""Measures time and memory on millions of rows: `python -m benchmarks.scale`."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import memory, report
from benchmarks.datasets import Array
from nearkin import Index

_PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_COLUMNS, _QUERIES = 32, 1000


def _make_half_constant(rows: Array) -> Array:
    rows[:, ::2] = 1
    return rows


_CASES: tuple[tuple[str, int, Callable[[Array], Array]], ...] = (
    ("normal", 1_000_000, np.asarray),
    ("every column sorted", 1_000_000, lambda rows: np.sort(rows, axis=0)),
    ("half the columns constant", 1_000_000, _make_half_constant),
    ("three values a column", 1_000_000, lambda rows: np.clip(np.round(rows), -1, 1)),
    ("normal", 10_000_000, np.asarray),
)


def _measure_index(rows: Array) -> tuple[float, float, float]:
    memory.reset_peak()
    idle_bytes, start = memory.get_peak_bytes(), perf_counter()
    index = Index(rows[_QUERIES:])
    index.engine.plan_search(rows[:_QUERIES], _QUERIES, 10, None)  # Builds what the query would.
    build_end = perf_counter()
    index.query(rows[:_QUERIES], 10)
    return (
        build_end - start,
        perf_counter() - build_end,
        (memory.get_peak_bytes() - idle_bytes) / rows.nbytes,
    )


def main() -> None:
    table_rows, random = [], np.random.default_rng(0)
    _measure_index(random.standard_normal((20_000, _COLUMNS), np.float32))
    for name, count, transform in _CASES:
        rows = transform(random.standard_normal((count + _QUERIES, _COLUMNS), np.float32))
        builds, searches, sizes = zip(*(_measure_index(rows) for _ in range(3)), strict=True)
        times = (f"{min(seconds):.2f} s" for seconds in (builds, searches))
        table_rows.append([f"{count:,}", name, *times, f"{max(sizes):.2f}"])
    header = ["Rows", "Values", "Build", f"{_QUERIES:,} queries", "Added memory / the rows' size"]
    print(table := report.format_table(header, table_rows))
    report.write_section(_PAGE, table, "scale")


if __name__ == "__main__":
    main()

"""Times whole processes, with and without compiled kernels: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks import report

_PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
_ROWS = "import numpy as np; X = np.random.default_rng(0).normal(size=({}, {}))\n"
_INDEX = "from nearkin import Index; Index(X).query(X[:{}], 10)"
_PEER = "from sklearn.neighbors import NearestNeighbors as N; N().fit(X).kneighbors(X[:{}], 10)"
# Rows, columns and queries, and the most seconds that compiling should add.
_JOBS = ((1_000, 16, 1, 5), (100_000, 32, 10_000, 12))


def _measure_seconds(code: str, cache_directory: str) -> float:
    start = perf_counter()
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        env={**os.environ, "NUMBA_CACHE_DIR": cache_directory},
    )
    return perf_counter() - start


def main() -> None:
    table_rows = []
    for rows, columns, queries, target in _JOBS:
        nearkin_code, peer_code = (
            _ROWS.format(rows, columns) + template.format(queries) for template in (_INDEX, _PEER)
        )
        with TemporaryDirectory() as cache_directory:
            cold = _measure_seconds(nearkin_code, cache_directory)
            warm, peer_seconds = (
                min(_measure_seconds(code, cache_directory) for _ in range(3))
                for code in (nearkin_code, peer_code)
            )
        times = (f"{seconds:.2f} s" for seconds in (warm, peer_seconds))
        table_rows.append(
            [f"{rows:,} x {columns}; {queries:,}", *times, f"{cold - warm:.1f} s", f"{target} s"]
        )
    header = ["Rows x columns; queries", "nearkin", "scikit-learn", "An empty cache adds", "Target"]
    print(table := report.format_table(header, table_rows))
    report.write_section(_PAGE, table, "start-up")


if __name__ == "__main__":
    main()

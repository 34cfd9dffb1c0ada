"""Two Dask workers of one thread each, against one process of two threads.

Both index the rows, search them, and end with the results in this process. The rows start where
they are needed: in this process's memory, or half in each worker's.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import nearkin
import nearkin.distributed
from benchmarks import report
from nearkin.kernels import cpu

PAGE = Path(__file__).parents[1] / "docs" / "dask.md"
TARGET, K, ROUNDS = 0.8, 10, 2


def make_normal(seed: int, rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)


def time_call(function, *arguments):
    start = time.perf_counter()
    output = function(*arguments)
    return time.perf_counter() - start, output


def measure_throughput(client: Client, rows: int, columns: int, seconds: float) -> str:
    """Run both on a job that takes one process about `seconds`, and return a table."""
    half = rows // 2
    X = np.vstack([make_normal(seed, half, columns) for seed in range(2)])
    halves = [
        client.submit(make_normal, seed, half, columns, workers=[worker])
        for seed, worker in enumerate(client.nthreads())
    ]
    wait(halves)
    partitioned = da.concatenate(
        [da.from_delayed(part, (half, columns), X.dtype) for part in halves]
    )

    def search_locally(Q):
        return nearkin.Index(X, threads=2).query(Q, K)

    def search_on_cluster(Q):
        return dask.compute(*nearkin.distributed.Index(partitioned).query(Q, K))

    # The first calls load the kernels, and a sample shows how many queries make the job.
    sample, index = make_normal(2, 4000, columns), nearkin.Index(X, threads=2)
    index.query(sample, K)
    search_on_cluster(sample)
    query_seconds = min(time_call(index.query, sample, K)[0] for _ in range(2)) / len(sample)
    Q = make_normal(3, math.ceil(seconds / query_seconds / 1000) * 1000, columns)

    rounds = [
        (time_call(search_locally, Q), time_call(search_on_cluster, Q)) for _ in range(ROUNDS)
    ]
    if not all(np.array_equal(*pair) for a, b in rounds for pair in zip(a[1], b[1], strict=True)):
        sys.exit("The cluster's results differ from one process's.")
    local_seconds, cluster_seconds = (
        min(seconds for seconds, _ in side) for side in zip(*rounds, strict=True)
    )
    percent = f"{math.floor(100 * local_seconds / cluster_seconds)}%"
    throughput = (
        f"**{percent}**" if local_seconds / cluster_seconds >= TARGET else f"{percent} (missed)"
    )
    job = f"{len(X):,} x {columns}, {len(Q):,} queries, k={K}"
    return report.format_table(
        ["Job", "One process, two threads", "Two workers, one thread each", "Throughput", "Target"],
        [[job, f"{local_seconds:.3g} s", f"{cluster_seconds:.3g} s", throughput, f"{TARGET:.0%}"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=14, help="the length of the job")
    parser.add_argument("--write", action="store_true", help=f"put the result in {PAGE.name}")
    options = parser.parse_args()
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        table = measure_throughput(client, options.rows, options.columns, options.seconds)
    results = f"{report.describe_machine(['distributed'], cpu.PATH.name, 2)}\n\n{table}"
    print(results)
    if options.write:
        report.write_section(PAGE, results)


if __name__ == "__main__":
    main()

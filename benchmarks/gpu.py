"""The GPU engine against a blockwise float32 matrix product with `topk`, in PyTorch.

In Triton's interpreter, `--shrink` checks that this program runs. Its times mean nothing there.
"""

import argparse
import math
import statistics
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from benchmarks import report
from nearkin import Index, InputError
from nearkin.engines.device import is_interpreted, validate_device
from nearkin.gpu.context import GpuContext

PAGE = Path(__file__).parents[1] / "docs" / "gpu.md"
# Rows, columns, and how many times faster than PyTorch the search should be.
WORKLOADS = [(1_000_000, 32, 25), (1_000_000, 128, 25), (250_000, 1024, 10)]
QUERY_COUNT, K, LARGE_K = 10_000, 10, 100
# The queries whose results are compared with the CPU's.
VERIFIED_QUERY_COUNT = 1000
# PyTorch gets the best of these numbers of queries per block.
BLOCK_SIZES = (512, 2048)


def measure_seconds(function) -> float:
    """Return the median time of five runs, after one that compiles."""
    times = []
    for _ in range(1 if is_interpreted() else 6):
        start = time.perf_counter()
        function()
        if not is_interpreted():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[-5:])


def search_with_torch(X, Q, k: int, block_size: int, squared_norms=None):
    squared_norms = X.square().sum(1) if squared_norms is None else squared_norms
    parts = (torch.addmm(squared_norms, part, X.T, alpha=-2) for part in Q.split(block_size))
    return torch.cat([part.topk(k, largest=False).indices for part in parts])


def measure_float16_peak(device, size: int) -> float:
    """Measure the operations per second of a large half-precision product."""
    square = torch.randn(size, size, dtype=torch.float16, device=device)
    return 2 * size**3 / measure_seconds(lambda: square @ square)


def verify_against_cpu(rows: np.ndarray, queries: np.ndarray, k: int, result) -> None:
    distances, ids = Index(rows).query(queries[:VERIFIED_QUERY_COUNT], k)
    actual = [part[:VERIFIED_QUERY_COUNT].cpu().numpy() for part in result]
    if not (np.array_equal(actual[1], ids) and np.allclose(actual[0], distances, 1e-12, 0)):
        sys.exit(f"The GPU's results differ from the CPU's, on {rows.shape} with k={k}.")


def measure_workload(shape: tuple[int, int], query_count: int, target: int, device, peak: float):
    """Return a row for the table of targets, and one for the table of other timings."""
    rng = np.random.default_rng(0)
    rows, queries = (
        rng.standard_normal((n, shape[1]), np.float32) for n in (shape[0], query_count)
    )
    X, Q = torch.from_numpy(rows).to(device), torch.from_numpy(queries).to(device)
    index, squared_norms = Index(X, device="cuda"), X.square().sum(1)
    for k in (K, LARGE_K):
        verify_against_cpu(rows, queries, k, index.query(Q, k))

    def time_peer(part, k: int) -> float:
        return min(
            measure_seconds(lambda b=block_size: search_with_torch(X, part, k, b, squared_norms))
            for block_size in BLOCK_SIZES
        )

    def format_speedup(nearkin_seconds: float, peer_seconds: float, target: float = 0) -> str:
        ratio = math.floor(10 * peer_seconds / nearkin_seconds) / 10
        return f"{1e3 * nearkin_seconds:.3g} ms, {ratio}x{' (missed)' if ratio < target else ''}"

    name, peer_seconds, nearkin_seconds = (
        f"{shape[0]:,} x {shape[1]:,}",
        time_peer(Q, K),
        measure_seconds(lambda: index.query(Q, K)),
    )
    build_seconds = measure_seconds(lambda: Index(X, device="cuda").query(Q, K))
    round_trip_seconds = measure_seconds(lambda: Index(rows, device="cuda").query(queries, K))
    peer_round_trip_seconds = min(
        measure_seconds(
            lambda b=block_size: search_with_torch(
                *_upload_arrays(device, rows, queries), K, b
            ).cpu()
        )
        for block_size in BLOCK_SIZES
    )
    peak_fraction = f"{2 * rows.size * query_count / nearkin_seconds / peak:.0%}"
    return (
        [
            name,
            f"{1e3 * peer_seconds:.3g} ms",
            format_speedup(nearkin_seconds, peer_seconds, target),
            format_speedup(build_seconds, peer_seconds, target),
            f"{target}x",
            peak_fraction,
        ],
        [
            name,
            format_speedup(measure_seconds(lambda: index.query(Q, LARGE_K)), time_peer(Q, LARGE_K)),
            format_speedup(measure_seconds(lambda: index.query(Q[:1], K)), time_peer(Q[:1], K)),
            format_speedup(round_trip_seconds, peer_round_trip_seconds),
        ],
    )


def _upload_arrays(device, *arrays: np.ndarray):
    return [torch.from_numpy(array).to(device) for array in arrays]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide rows and queries by this")
    parser.add_argument("--write", action="store_true", help=f"put the results in {PAGE.name}")
    options = parser.parse_args()
    try:
        device = GpuContext(validate_device("cuda")).device
    except InputError as error:
        sys.exit(str(error))
    if options.write and (is_interpreted() or options.shrink != 1):
        sys.exit("Only full workloads on a real GPU are written to the docs.")
    torch.set_float32_matmul_precision("highest")  # TF32 would get some of the lists wrong.
    peak, query_count = (
        measure_float16_peak(device, max(64, 8192 // options.shrink)),
        QUERY_COUNT // options.shrink,
    )
    targets, others = zip(
        *(
            measure_workload(
                (max(LARGE_K, rows // options.shrink), columns),
                query_count or 1,
                target,
                device,
                peak,
            )
            for rows, columns, target in WORKLOADS
        ),
        strict=True,
    )
    device_name = "Triton's interpreter" if is_interpreted() else torch.cuda.get_device_name(device)
    results = "\n\n".join(
        [
            f"{device_name}, PyTorch {torch.__version__}, Triton {version('triton')}. "
            f"{query_count:,} queries, k={K}. Measured float16 peak: {peak / 1e12:.0f} TFLOP/s.",
            report.format_table(
                ["Rows", "PyTorch", "Search", "Build and search", "Target", "Fraction of peak"],
                targets,
            ),
            report.format_table(["Rows", f"k={LARGE_K}", "One query", "From and to NumPy"], others),
        ]
    )
    print(results)
    if options.write:
        report.write_section(PAGE, results)


if __name__ == "__main__":
    main()

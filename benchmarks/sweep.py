"""Times nearkin against the fastest peer on randomly drawn workloads."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import click
import numpy as np

from benchmarks import report
from benchmarks.comparison import Protocol, compare_contenders, get_fastest_peer
from benchmarks.datasets import Array, Data, add_labels, use_rows_as_queries
from benchmarks.worker import Worker
from benchmarks.workloads import Workload, bind_loader

DISTRIBUTIONS = (
    "normal",
    "lognormal",
    "student_t",
    "counts",
    "one_hot_mix",
    "clusters",
    "power_law_spectrum",
    "shifted_queries",
)
COLUMN_RANGES = ((2, 8), (9, 64), (65, 512), (513, 8000))
# Every distribution once in every column range.
WORKLOAD_COUNT = len(DISTRIBUTIONS) * len(COLUMN_RANGES)
# A repeated value is drawn more often.
_K_VALUES = (1, 5, 5, 10, 15, 50)
_METRICS = ("euclidean", "euclidean", "cosine", "manhattan")
_INTERFACES = ("Index", "Index", "Q=None", "classifier", "regressor")
_DTYPES = ("float32", "float32", "float64", "uint8")
# Rows x queries x columns that the fastest brute-force peer searches in about a second.
_MAX_PRODUCTS = 4e10
_MAX_ELEMENTS = 3e7
_MIN_ROWS, _MAX_ROWS = 2_000, 500_000
_MAX_TREE_COLUMNS = 64
_SLOWEST_COUNT = 5


class Specification(NamedTuple):
    """The drawn properties of one workload, which determine its data."""

    distribution: str
    row_count: int
    column_count: int
    query_count: int
    k: int
    metric: str
    interface: str
    dtype: str
    data_seed: int

    def __str__(self) -> str:
        return (
            f"{self.distribution}, {self.row_count:,} x {self.column_count:,}; "
            f"{self.query_count:,}, k={self.k}, {self.metric}, {self.interface}, {self.dtype}"
        )


class Measurement(NamedTuple):
    """The times of nearkin and the fastest peer on one workload."""

    specification: Specification
    seconds: float
    peer_name: str
    peer_seconds: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


def run_sweep(
    seeds: Sequence[int], workload_count: int, workers: Sequence[Worker], protocol: Protocol
) -> str:
    """Measure and print the workloads of each seed, and return the report."""
    protocol = protocol._replace(
        rounds=min(protocol.rounds, 2), is_quick=True, pilot_seconds=0.03, max_sample_size=20
    )
    measurements = []
    for seed in seeds:
        for specification in draw_specifications(seed, workload_count):
            measurements.append(_measure_workload(specification, workers, protocol))
            click.echo(f"| {' | '.join(_format_measurement(measurements[-1]))} |", err=True)
    return f"Seeds: {', '.join(map(str, seeds))}.\n\n{format_report(measurements)}"


def draw_specifications(seed: int, workload_count: int) -> list[Specification]:
    """Draw workloads. A smaller `workload_count` gives a prefix of the same list."""
    rng = np.random.default_rng(seed)

    def draw_log_uniform(low: float, high: float) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(max(low, high) + 1))))

    specifications = []
    for index in range(workload_count):
        cycle, distribution_index = divmod(index, len(DISTRIBUTIONS))
        metric, interface, dtype = (str(rng.choice(c)) for c in (_METRICS, _INTERFACES, _DTYPES))
        column_count = draw_log_uniform(*COLUMN_RANGES[(index + cycle) % len(COLUMN_RANGES)])
        max_pairs = _MAX_PRODUCTS / max(column_count, 16) / (2 if metric == "manhattan" else 1)
        max_rows = min(_MAX_ROWS, _MAX_ELEMENTS / column_count)
        if interface == "Q=None":
            row_count = query_count = draw_log_uniform(_MIN_ROWS, min(max_rows, max_pairs**0.5))
        else:
            row_count = draw_log_uniform(_MIN_ROWS, max_rows)
            max_queries = min(row_count, max_pairs / row_count)
            query_count = draw_log_uniform(max_queries / 10, max_queries)
        shape = row_count, column_count, query_count
        k, data_seed = int(rng.choice(_K_VALUES)), int(rng.integers(2**32))
        distribution = DISTRIBUTIONS[distribution_index]
        specifications.append(
            Specification(distribution, *shape, k, metric, interface, dtype, data_seed)
        )
    return specifications


def generate_data(specification: Specification) -> Data:
    """Generate the rows, queries and labels of a workload."""
    row_count, query_count = specification.row_count, specification.query_count
    is_self_join = specification.interface == "Q=None"
    if is_self_join:
        query_count = 1  # `add_labels` splits off at least one query.
    values = _generate_values(specification, row_count + query_count)
    if specification.distribution == "shifted_queries":
        values[row_count:] = 1.5 * values[row_count:] + 1
    if specification.dtype == "uint8":
        if specification.distribution != "counts":
            low, high = np.quantile(values[:: 1 + values.size // 1_000_000], [0.001, 0.999])
            values = np.rint((values - low) * (255 / (high - low)))
        values = values.clip(0, 255)
    values = np.ascontiguousarray(values, specification.dtype)
    if specification.metric == "cosine":  # Peers cannot normalize an all-zero row.
        values[~values.any(axis=1), 0] = 1
    data = add_labels(values, query_count)
    return use_rows_as_queries(data) if is_self_join else data


def format_report(measurements: Sequence[Measurement]) -> str:
    """Tabulate the speedups overall and by property, then the slowest workloads."""
    groups = {"All": list(measurements)}
    for low, high in COLUMN_RANGES:
        groups[f"{low} to {high:,} columns"] = [
            m for m in measurements if low <= m.specification.column_count <= high
        ]
    for field, values in (("metric", _METRICS), ("interface", _INTERFACES), ("dtype", _DTYPES)):
        for value in values:
            groups[value] = [m for m in measurements if getattr(m.specification, field) == value]
    summary = report.format_table(
        ["Workloads", "Count", "Geometric mean", "Minimum", "Under 1x", "Under 2x"],
        [[name, *_summarize_speedups(group)] for name, group in groups.items() if group],
    )
    slowest = report.format_table(
        ["Speedup", "nearkin", "Fastest peer", "Workload (rows x columns; queries)"],
        map(_format_measurement, sorted(measurements, key=lambda m: m.speedup)[:_SLOWEST_COUNT]),
    )
    return f"{summary}\n\nThe lowest speedups:\n\n{slowest}"


def _generate_values(specification: Specification, row_count: int) -> Array:
    rng, column_count = np.random.default_rng(specification.data_seed), specification.column_count
    shape = row_count, column_count
    dtype = np.float64 if specification.dtype == "float64" else np.float32
    draw_normal = partial(rng.standard_normal, dtype=dtype)
    match specification.distribution:
        case "lognormal":
            return np.exp(1.3 * draw_normal(shape))
        case "student_t":
            return rng.standard_t(2, shape)
        case "counts":  # A Poisson distribution whose rate is Gamma(0.3, scale=3).
            return rng.negative_binomial(0.3, 0.25, shape)
        case "one_hot_mix":
            values = draw_normal(shape)
            for start in range(max(2, column_count // 5), column_count, 12):
                level_count = min(12, column_count - start)
                levels = rng.integers(level_count, size=(row_count, 1))
                values[:, start : start + level_count] = levels == np.arange(level_count)
            return values
        case "clusters":
            centers = 3 * draw_normal((40, column_count))
            return draw_normal(shape) + centers[rng.integers(len(centers), size=row_count)]
        case "power_law_spectrum":
            rank = min(column_count, 400)
            basis, _ = np.linalg.qr(draw_normal((column_count, rank)))
            scales = np.arange(1, rank + 1, dtype=dtype) ** -0.5
            return draw_normal((row_count, rank)) @ (basis * scales).T
    return draw_normal(shape)


def _measure_workload(
    specification: Specification, workers: Sequence[Worker], protocol: Protocol
) -> Measurement:
    is_estimator = specification.interface in ("classifier", "regressor")
    skipped_names = {"Index" if is_estimator else "Estimator"}
    if specification.column_count > _MAX_TREE_COLUMNS:
        skipped_names |= {"cKDTree", "pykdtree"}
    workload = Workload(
        str(specification),
        bind_loader(generate_data, specification),
        target=1,
        metric=specification.metric,
        k=specification.k,
        is_regression=specification.interface == "regressor",
        is_self_join=specification.interface == "Q=None",
    )
    workers = [worker for worker in workers if worker.contender.name not in skipped_names]
    results = compare_contenders(workload, generate_data(specification), workers, protocol).results
    for result in results:
        if result.skip_reason:
            click.echo(f"Skipped {result.contender.name}: {result.skip_reason}", err=True)
    peer = get_fastest_peer(results)
    if peer is None:
        raise click.ClickException(f"no peer ran on {specification}. Install the bench extra.")
    return Measurement(specification, results[0].seconds, peer.contender.name, peer.seconds)


def _summarize_speedups(measurements: Sequence[Measurement]) -> list[str]:
    speedups = [measurement.speedup for measurement in measurements]
    return [
        str(len(speedups)),
        *(
            f"{report.round_down(summarize(speedups), 2):.2f}x"
            for summarize in (geometric_mean, min)
        ),
        *(str(sum(speedup < limit for speedup in speedups)) for limit in (1, 2)),
    ]


def _format_measurement(measurement: Measurement) -> list[str]:
    return [
        f"{report.round_down(measurement.speedup, 2):.2f}x",
        report.format_seconds(measurement.seconds),
        f"{measurement.peer_name}, {report.format_seconds(measurement.peer_seconds)}",
        str(measurement.specification),
    ]

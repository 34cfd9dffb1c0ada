"""Times adversarial inputs and the options of `Index.query`, each against one baseline."""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from scipy.sparse import csr_array

from benchmarks import report
from benchmarks.comparison import Protocol, compare_contenders
from benchmarks.datasets import Data, add_labels, make_normal, use_rows_as_queries
from benchmarks.worker import Worker
from benchmarks.workloads import Workload, bind_loader


def _make_zero_queries(row_count: int, column_count: int, query_count: int) -> Data:
    data = make_normal(row_count, column_count, query_count)
    unit_rows = data.rows / np.linalg.norm(data.rows, axis=1, keepdims=True)
    return data._replace(rows=unit_rows, queries=np.zeros_like(data.queries))


def _make_shifted_column(row_count: int, column_count: int, query_count: int) -> Data:
    data = make_normal(row_count, column_count, query_count)
    data.rows[:, 0], data.queries[:, 0] = 0, 100
    return data


def _make_disjoint_sparse(row_count: int, query_count: int) -> Data:
    """Return sparse rows with three nonzero values each, no two of them in the same column."""
    value_count = 3 * (row_count + query_count)
    values = np.random.default_rng(0).uniform(0.5, 1, value_count).astype(np.float32)
    offsets = np.arange(value_count + 1, dtype=np.int32)
    return add_labels(csr_array((values, offsets[:-1], offsets[::3].copy())), query_count)


def _make_self_join(row_count: int, column_count: int) -> Data:
    return use_rows_as_queries(make_normal(row_count, column_count, 1))


# A workload without a `peer` is compared with itself, without `Q=None` or `mask`.
CASES = (
    *(
        Workload(name, load, 1, metric, k=5, votes=True, peer="scikit-learn")
        for name, load, metric in (
            ("Wide normal rows", bind_loader(make_normal, 1_000, 10_000, 500), "euclidean"),
            ("Five queries", bind_loader(make_normal, 300_000, 100, 5), "euclidean"),
            (
                "All-zero queries, unit rows",
                bind_loader(_make_zero_queries, 50_000, 64, 1_000),
                "euclidean",
            ),
            (
                "A column that is 0 in the rows and 100 in the queries",
                bind_loader(_make_shifted_column, 50_000, 64, 1_000),
                "euclidean",
            ),
            (
                "Sparse rows that share no column, cosine",
                bind_loader(_make_disjoint_sparse, 20_000, 1_000),
                "cosine",
            ),
        )
    ),
    Workload("`Q=None`", bind_loader(_make_self_join, 30_000, 64), 1.6, is_self_join=True),
    *(
        Workload(
            f"`mask` allows {selectivity:.0%}",
            bind_loader(make_normal, 100_000, column_count, query_count),
            1,
            is_prebuilt=True,
            selectivity=selectivity,
        )
        for column_count, query_count in ((3, 20_000), (64, 2_000))
        for selectivity in (0.9, 0.5, 0.1, 0.01)
    ),
    *(
        Workload(
            "`inner_product`",
            bind_loader(make_normal, row_count, column_count, 2_000),
            2,
            "inner_product",
            peer="FAISS",
        )
        for row_count, column_count in ((100_000, 64), (20_000, 384))
    ),
)


def run_cases(workers: Sequence[Worker], protocol: Protocol) -> str:
    """Measure and print each case, and return the table."""
    table_rows = []
    for workload in CASES:
        table_rows.append(_measure_case(workload, workers, protocol))
        click.echo(f"| {' | '.join(table_rows[-1])} |", err=True)
    header = ["Case", "Rows x columns; queries", "Baseline", "nearkin", "Speedup"]
    return report.format_table(header, table_rows)


def _measure_case(workload: Workload, workers: Sequence[Worker], protocol: Protocol) -> list[str]:
    names = ("Estimator" if workload.votes else "Index", workload.peer)
    workers = [worker for worker in workers if worker.contender.name in names]
    data = workload.load(Path())
    result, *peers = compare_contenders(workload, data, workers, protocol).results
    if peers:
        baseline, baseline_name = peers[0], workload.peer
    else:
        default_workload = workload._replace(is_self_join=False, selectivity=1)
        (baseline,) = compare_contenders(default_workload, data, workers, protocol).results
        baseline_name = "rows as queries" if workload.is_self_join else "no mask"
    has_baseline = bool(baseline.times)
    baseline_cell = (
        report.format_seconds(baseline.seconds) if has_baseline else baseline.skip_reason
    )
    return [
        workload.name,
        f"{data.rows.shape[0]:,} x {data.rows.shape[1]:,}; {data.queries.shape[0]:,}",
        f"{baseline_name}, {baseline_cell}",
        report.format_seconds(result.seconds),
        f"{report.round_down(baseline.seconds / result.seconds, 2):.2f}x" if has_baseline else "",
    ]

"""Measures the audit, `clean`, `condense` and the flag for unusual rows, and what they cost.

Run it as `python -m benchmarks.audit`. A full run rewrites the results in docs/.
"""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import report
from benchmarks.accuracy.tables import TABLES, Split, split_table
from benchmarks.datasets import Array, MissingDataError
from nearkin import AutoKNNClassifier, AutoKNNRegressor, Index, KNeighborsClassifier
from nearkin.cleaning.instance_selection import select_prototypes
from nearkin.kernels.cpu import PATH
from nearkin.preprocessing.feature_table import Targets

_DOCS = Path(__file__).parents[1] / "docs"
_CORRUPT_FRACTION = 0.05
# A corrupted target is off by this many standard deviations of the targets.
_CORRUPTION_SIGMAS = (2, 4)
# Larger tables are sampled, which keeps the run short.
_MAX_ROWS = 4000
# The targets are stated for the digits, so those get more seeds.
_SEEDS, _DIGITS_SEEDS = (1,), (1, 2, 3, 4, 5)
_MIN_RECALL, _MAX_RETAINED_FRACTION, _MAX_ACCURACY_LOSS = 0.9, 0.25, 0.015

Measurements = dict[str, float]


def corrupt_targets(labels: Array, classify: bool, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the labels with some of them wrong, and which."""
    rows = rng.choice(len(labels), round(_CORRUPT_FRACTION * len(labels)), replace=False)
    if classify:
        classes, codes = np.unique(labels, return_inverse=True)
        codes[rows] += rng.integers(1, len(classes), len(rows))
        return classes[codes % len(classes)], rows
    values = labels.astype(float)
    values[rows] += (
        rng.choice([-1, 1], len(rows)) * rng.uniform(*_CORRUPTION_SIGMAS, len(rows)) * labels.std()
    )
    return values, rows


def measure_table(name: str, seed: int) -> Measurements:
    """Fit one table in every way."""
    table, rng = TABLES[name], np.random.default_rng(seed)
    frame = table.load()
    frame = frame.sample(min(len(frame), _MAX_ROWS), random_state=seed)
    data = split_table(frame, table.target, seed)
    estimator_class = AutoKNNClassifier if table.classify else AutoKNNRegressor

    def fit(labels: Array, **options: bool) -> tuple[Any, float]:
        model = estimator_class(n_jobs=1, **options).fit(data.rows, labels)
        return model, model.score(data.queries, data.query_labels)

    labels, rows = corrupt_targets(frame[table.target].to_numpy(), table.classify, rng)
    error_scores = (
        estimator_class(n_jobs=1)
        .fit(frame.drop(columns=table.target), labels)
        .audit()["label_doubt"]
    )
    noisy = corrupt_targets(data.labels, table.classify, rng)[0]
    model, score = fit(data.labels)
    condensed, condensed_score = fit(data.labels, condense=True)
    return {
        "found": np.isin(rows, np.argsort(-error_scores)[: len(rows)]).mean(),
        "score": score,
        "cleaned": fit(data.labels, clean=True)[1],
        "noisy": fit(noisy)[1],
        "noisy, cleaned": fit(noisy, clean=True)[1],
        "kept": 1 - condensed.rows_left_out_["condensed"] / len(data.rows),
        "condensed": condensed_score,
        "unusual": _compute_novel_fraction(model, data.queries),
        "far": _compute_novel_fraction(model, _insert_outliers(model, data, rng)),
    }


def _compute_novel_fraction(model: Any, queries: Any) -> float:
    return float(np.mean([explanation.unusual for explanation in model.explain(queries)]))


def _insert_outliers(model: Any, data: Split, rng: np.random.Generator) -> Any:
    """Put one number of each row beyond its column's range, by twice that range."""
    names = [name for name, column in model.columns_.items() if column.role == "number"]
    queries = data.queries.astype(dict.fromkeys(names, float))
    column_indices = rng.integers(len(names), size=len(queries))
    for index, name in enumerate(names):
        low, high = data.rows[name].min(), data.rows[name].max()
        queries.loc[column_indices == index, name] = high + 2 * (high - low)
    return queries


def _format_status(met: bool) -> str:
    return "met" if met else "**missed**"


def format_audit_results(measurements: dict[str, list[Measurements]]) -> str:
    """Tabulate what the audit finds, and what instance selection does to the score."""
    scores = ("score", "cleaned", "noisy", "noisy, cleaned", "condensed")
    header = ["Table", "Wrong targets in the top 5%", "Score", "With `clean`", "With 5% wrong"]
    header += ["With 5% wrong and `clean`", "With `condense`", "Rows kept"]
    table_rows = []
    for name, runs in measurements.items():
        mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        cells = (f"{mean[key]:.3f}" for key in scores)
        table_rows.append([name, f"{mean['found']:.0%}", *cells, f"{mean['kept']:.0%}"])
    text = report.format_table(header, table_rows)
    if runs := measurements.get("digits"):
        recall, retained = min(run["found"] for run in runs), max(run["kept"] for run in runs)
        loss = max(run["score"] - run["condensed"] for run in runs)
        targets = [
            [
                "Flipped labels in the top 5%",
                f"{recall:.1%}",
                f"≥ 90%, {_format_status(recall >= _MIN_RECALL)}",
            ],
            [
                "Rows kept by `condense`",
                f"{retained:.1%}",
                f"≤ 25%, {_format_status(retained <= _MAX_RETAINED_FRACTION)}",
            ],
            [
                "Points of accuracy lost",
                f"{100 * loss:.2f}",
                f"≤ 1.5, {_format_status(loss <= _MAX_ACCURACY_LOSS)}",
            ],
        ]
        header = ["Digits", f"Worst of {len(runs)} seeds", "Target"]
        text = f"{report.format_table(header, targets)}\n\n{text}"
    return text


def format_novelty_results(measurements: dict[str, list[Measurements]]) -> str:
    """Tabulate how often rows are flagged as unusual."""
    table_rows = [
        [name, *(f"{np.mean([run[key] for run in runs]):.1%}" for key in ("unusual", "far"))]
        for name, runs in measurements.items()
    ]
    return report.format_table(["Table", "Test rows flagged", "With one far value"], table_rows)


def _measure_seconds(function: Callable[[], object]) -> float:
    def time_once() -> float:
        start = time.process_time()
        function()
        return time.process_time() - start

    return min(time_once() for _ in range(3))


def measure_costs(rows: int) -> list[str]:
    """Time each job against the search or the prediction that it requires."""
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(rows, 24)), rng.normal(size=(10_000, 24))
    y = (X[:, 0] * X[:, 1] > 0).astype(np.int64)
    model, targets = KNeighborsClassifier(n_jobs=1).fit(X, y), Targets(y, 2, np.ones(rows), None)
    search = _measure_seconds(lambda: Index(X, threads=1).query(None, 20))
    condensing = _measure_seconds(lambda: select_prototypes(X, targets, ("euclidean", 2), 1))
    ratios = (
        _measure_seconds(model.audit) / search,
        _measure_seconds(lambda: model.explain(Q)) / _measure_seconds(lambda: model.predict(Q)),
    )
    return [
        f"{rows:,} x 24",
        *(f"{ratio:.1f}" for ratio in ratios),
        f"{1e6 * condensing / rows:.0f}",
    ]


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-p", "--part", type=click.Choice(["tables", "costs"]), help="Run only this part.")
@click.option(
    "-t",
    "--table",
    "tables",
    multiple=True,
    type=click.Choice(list(TABLES)),
    help="Run only this table. May be repeated.",
)
def main(part: str | None, tables: tuple[str, ...]) -> None:
    """Measure the audit and the explanations. A part that runs in full is rewritten under docs/."""
    if part != "costs":
        measurements = {}
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            seeds = {
                name: _DIGITS_SEEDS if name == "digits" else _SEEDS for name in tables or TABLES
            }
            runs = {
                name: [pool.submit(measure_table, name, s) for s in seeds[name]] for name in seeds
            }
            for name, futures in runs.items():
                try:
                    measurements[name] = [future.result() for future in futures]
                except MissingDataError as error:
                    click.echo(f"Skipped {name}: {error}", err=True)
        for page, text in (
            ("audit", format_audit_results(measurements)),
            ("explain", format_novelty_results(measurements)),
        ):
            click.echo(f"{text}\n")
            if measurements.keys() == TABLES.keys():
                report.write_section(_DOCS / f"{page}.md", text)
    if part != "tables" and not tables:
        header = [
            "Rows",
            "`audit` / self-search",
            "`explain` / `predict`",
            "`condense`, microseconds per row",
        ]
        text = report.format_table(header, map(measure_costs, (15_000, 60_000)))
        text = f"{report.describe_machine(['nearkin'], PATH.name, 1)}\n\n{text}"
        click.echo(text)
        report.write_section(_DOCS / "audit.md", text, "costs")


if __name__ == "__main__":
    main()

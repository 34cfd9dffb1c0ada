"""Measures the CPU time of one prediction from a dict, and how the per-row features scale.

Run it as `python -m benchmarks.application`. It rewrites the results in docs/applications.md.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from click.testing import CliRunner

from benchmarks import report
from benchmarks.cli.loans import TARGET, make_loans
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.cli import main as run_command_line
from nearkin.kernels.cpu import PATH

_PAGE = Path(__file__).parents[1] / "docs" / "applications.md"
_TRAINING_ROWS, _REGRESSION_TARGET = 20_000, "rate"
_LATENCY_ROWS, _LATENCY_REPEATS, _MAX_LATENCY = 300, 5, 0.5e-3
_BATCH_SIZES = (200, 2000)


def measure_latency(method: Callable[[Any], Any], rows: Sequence[Any]) -> float:
    """Return the CPU seconds per call, as the median over several passes through `rows`."""
    durations = []
    for _ in range(_LATENCY_REPEATS):
        start = time.process_time()
        for row in rows:
            method(row)
        durations.append((time.process_time() - start) / len(rows))
    return statistics.median(durations)


def format_latencies(classifier: Any, regressor: Any) -> str:
    table = make_loans(_LATENCY_ROWS, 1)
    dicts, frames = table.to_dict("records"), [table[i : i + 1] for i in range(len(table) // 10)]
    methods = {
        "Classifier: `predict`": classifier.predict,
        "Classifier: `predict_proba`": classifier.predict_proba,
        "Regressor: `predict`": regressor.predict,
        "Regressor: `predict_interval`": regressor.predict_interval,
    }
    rows = []
    for name, method in methods.items():
        seconds, target = measure_latency(method, dicts), ""
        if name.endswith("`predict`"):
            status = "met" if seconds <= _MAX_LATENCY else "missed"
            target = f"{report.format_seconds(_MAX_LATENCY)}, {status}"
        durations = map(report.format_seconds, (seconds, measure_latency(method, frames)))
        rows.append([name, *durations, target])
    return report.format_table(["One row", "From a dict", "From a pandas frame", "Target"], rows)


def _run_command(*arguments: Any) -> None:
    result = CliRunner().invoke(run_command_line, list(map(str, arguments)))
    if result.exit_code:
        raise click.ClickException(result.output)


def _measure_batch(regressor: Any, row_count: int, directory: Path) -> dict[str, float]:
    table = make_loans(row_count, 2)
    dicts, model = table.to_dict("records"), directory / "model.knn"
    table.to_json(source := directory / "rows.json", orient="records")
    predict = "predict", model, source, "-o", directory / "out.json"
    explain = "explain", model, source, "--neighbors", 5, "-o", directory / "out.xlsx"
    operations: dict[str, Callable[[], Any]] = {
        "`predict`, list of dicts": lambda: regressor.predict(dicts),
        "`transform`": lambda: regressor.transform(table),
        "`kneighbors`, 10 each": lambda: regressor.kneighbors(table, 10),
        "`predict_quantiles`, three": lambda: regressor.predict_quantiles(table),
        "`nearkin predict`, JSON array": lambda: _run_command(*predict),
        "`nearkin predict --reasons 3`": lambda: _run_command(*predict, "--reasons", 3),
        "`nearkin explain --neighbors 5 -o`, xlsx": lambda: _run_command(*explain),
    }
    durations = {}
    for name, operation in operations.items():
        start = time.process_time()
        operation()
        durations[name] = time.process_time() - start
    return durations


def format_scaling(regressor: Any) -> str:
    with TemporaryDirectory() as directory:
        regressor.save(Path(directory) / "model.knn")
        # The first batch only imports modules and loads kernels.
        _, *batches = (_measure_batch(regressor, n, Path(directory)) for n in (5, *_BATCH_SIZES))
    rows = [[name, *(report.format_seconds(b[name]) for b in batches)] for name in batches[0]]
    return report.format_table(["Regressor", *(f"{size:,} rows" for size in _BATCH_SIZES)], rows)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Fit two models with default settings, and time their predictions."""
    table = make_loans(_TRAINING_ROWS, 0)
    status = table.pop(TARGET)
    classifier = AutoKNNClassifier().fit(table, status)
    regressor = AutoKNNRegressor().fit(
        table.drop(columns=_REGRESSION_TARGET), table[_REGRESSION_TARGET]
    )
    machine = report.describe_machine(["nearkin"], PATH.name, 1)
    choice = f"The classifier chose k = {classifier.k_}, and the regressor k = {regressor.k_}."
    sections = machine, choice, format_latencies(classifier, regressor), format_scaling(regressor)
    click.echo(text := "\n\n".join(sections))
    report.write_section(_PAGE, text)


if __name__ == "__main__":
    main()

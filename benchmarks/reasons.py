"""Compares the contributions of `explain` with Kernel SHAP, in accuracy and in CPU time.

Run it as `python -m benchmarks.reasons`. A run with the defaults rewrites docs/reasons.md.
"""

import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import report
from benchmarks.accuracy.tables import TABLES, split_table
from benchmarks.datasets import Array
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.kernels.cpu import PATH

_PAGE = Path(__file__).parents[1] / "docs" / "reasons.md"
_DEFAULT_TABLES, _DEFAULT_QUERY_COUNT = ("penguins", "concrete", "credit_data", "ames"), 10
# The background rows of Kernel SHAP: the most that shap accepts without a warning, and a cheap few.
_FULL_BACKGROUND, _SMALL_BACKGROUND = 100, 10
_MIN_SPEEDUP, _TOP_COUNT = 20, 3


def run_kernel_shap(
    estimator: Any, queries: Any, class_indices: Array | None, background_count: int
) -> tuple[Array, float]:
    """Return Kernel SHAP's values, and its CPU seconds per query.

    Its features are row indices, so that it too runs the model on rows that are already parsed.
    """
    import shap

    model, rng = estimator._model, np.random.default_rng(0)
    sample = np.sort(rng.choice(len(model.dataset), background_count, replace=False))
    background = model.parse_features(model.dataset.table.to_source(sample))
    rows = background.append_rows(model.parse_features(queries))
    indices = np.arange(len(rows), dtype=float)[:, None].repeat(estimator.n_features_in_, axis=1)

    def predict(donors: Array) -> Array:
        prediction = model.predict_all(rows.mix_rows(donors.astype(np.int64)), None, 1)
        return prediction.values if class_indices is None else prediction.probabilities

    np.random.seed(0)  # noqa: NPY002  shap draws from the global generator.
    start = time.process_time()
    explainer = shap.KernelExplainer(predict, indices[:background_count])
    values = explainer.shap_values(indices[background_count:], l1_reg=False, silent=True)
    seconds = (time.process_time() - start) / len(queries)
    if class_indices is not None:
        values = values[np.arange(len(values)), :, class_indices]
    return values, seconds


def compare_effects(actual: Array, expected: Array) -> tuple[float, float]:
    """Return the correlation of all effects, and the fraction of the strongest that are shared."""
    tops = (np.argsort(-np.abs(effects))[:, :_TOP_COUNT] for effects in (actual, expected))
    shared = [np.isin(left, right).mean() for left, right in zip(*tops, strict=True)]
    return float(np.corrcoef(actual.ravel(), expected.ravel())[0, 1]), float(np.mean(shared))


def measure_table(name: str, query_count: int) -> list[list[str]]:
    """Return the table's rows of the results."""
    table = TABLES[name]
    data = split_table(table.load(), table.target, 0)
    estimator_class = AutoKNNClassifier if table.classify else AutoKNNRegressor
    estimator = estimator_class(n_jobs=1).fit(data.rows, data.labels)
    queries, class_indices = data.queries[:query_count], None
    predictions = estimator.predict(queries)
    if table.classify:
        class_indices = np.searchsorted(estimator.classes_, predictions)
    seconds = []
    for _ in range(2):  # The first pass includes what is computed once per model.
        start = time.process_time()
        contributions = [item.contributions for item in estimator.explain(queries)]
        seconds.append(time.process_time() - start)
    effects = np.array([[row[column] for column in queries] for row in contributions])
    own_seconds = seconds[1] / query_count
    expected, full_seconds = run_kernel_shap(estimator, queries, class_indices, _FULL_BACKGROUND)
    small, small_seconds = run_kernel_shap(estimator, queries, class_indices, _SMALL_BACKGROUND)

    def format_row(method: str, values: Array, duration: float) -> list[str]:
        correlation, shared = compare_effects(values, expected)
        ratio = report.round_down(duration / own_seconds, 0)
        cost = f"{ratio:,.0f}x" + f" (under {_MIN_SPEEDUP}x)" * (ratio < _MIN_SPEEDUP)
        if values is effects:
            cost = f"1x, after {report.format_seconds(max(seconds[0] - seconds[1], 0))} once"
        agreement = ["", ""] if values is expected else [f"{correlation:.3f}", f"{shared:.0%}"]
        title = f"{name}, {queries.shape[1]} columns" * (values is effects)
        return [title, method, report.format_seconds(duration), cost, *agreement]

    return [
        format_row("nearkin", effects, own_seconds),
        format_row(f"Kernel SHAP, {_SMALL_BACKGROUND} rows", small, small_seconds),
        format_row(f"Kernel SHAP, {_FULL_BACKGROUND} rows", expected, full_seconds),
    ]


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-t", "--table", "tables", multiple=True, type=click.Choice(list(TABLES)))
@click.option("-q", "--queries", type=click.IntRange(2), default=_DEFAULT_QUERY_COUNT)
def main(tables: tuple[str, ...], queries: int) -> None:
    """Measure the contributions on some tables, for their first test rows."""
    header = ["Table", "Method", "CPU time per row", "Cost", "Correlation", "Same strongest three"]
    rows = [row for name in tables or _DEFAULT_TABLES for row in measure_table(name, queries)]
    machine = report.describe_machine(["nearkin", "shap"], PATH.name, 1)
    click.echo(text := f"{machine}\n\n{report.format_table(header, rows)}")
    if not tables and queries == _DEFAULT_QUERY_COUNT:
        report.write_section(_PAGE, text)


if __name__ == "__main__":
    main()

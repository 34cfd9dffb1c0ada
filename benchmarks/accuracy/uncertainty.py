"""How often sets and intervals contain the true target, and how large they are."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.accuracy.methods import METHODS, NEARKIN, fit_forest_with_residuals
from benchmarks.accuracy.tables import TABLES, Split, Table, split_table
from benchmarks.accuracy.targets import Target

COVERAGES = (0.8, 0.9, 0.95)
# The coverage at which sizes are compared.
_REFERENCE_COVERAGE = 0.9
_COVERAGE_ERROR = Target(0.02, at_most=True)
_WIDTH = Target(1, at_most=True)


class CoverageResult(NamedTuple):
    """Means over the splits. The forest is run for regression only."""

    # The fraction of the test rows that was covered, for each of `COVERAGES`.
    coverages: tuple[float, ...]
    # Classes in a set, or the width of an interval.
    size: float
    forest_coverage: float
    forest_size: float


def measure_coverage(table: Table, seeds: Sequence[int]) -> CoverageResult:
    """Fit on one thread, on the split of each seed."""
    frame = table.load()
    with threadpool_limits(1):
        runs = [
            _measure_split(split_table(frame, table.target, seed), table.classify) for seed in seeds
        ]
    *coverages, size, forest_coverage, forest_size = np.mean(runs, axis=0).tolist()
    return CoverageResult(tuple(coverages), size, forest_coverage, forest_size)


def _measure_split(data: Split, classify: bool) -> list[float]:
    model, y_true = METHODS[NEARKIN](data.rows, data.labels, classify), data.query_labels
    if classify:
        sets = {coverage: model.predict_set(data.queries, coverage) for coverage in COVERAGES}
        hits = [(mask & (y_true[:, None] == model.classes_)).any(axis=1) for mask in sets.values()]
        return [
            *np.mean(hits, axis=1),
            sets[_REFERENCE_COVERAGE].sum(axis=1).mean(),
            np.nan,
            np.nan,
        ]
    bounds = {coverage: model.predict_interval(data.queries, coverage).T for coverage in COVERAGES}
    hits = [(low <= y_true) & (y_true <= high) for low, high in bounds.values()]
    forest, residuals = fit_forest_with_residuals(data.rows, data.labels)
    margin = np.sort(residuals)[int(np.ceil(_REFERENCE_COVERAGE * (len(residuals) + 1))) - 1]
    forest_coverage = np.mean(np.abs(forest.predict(data.queries) - y_true) <= margin)
    return [
        *np.mean(hits, axis=1),
        np.diff(bounds[_REFERENCE_COVERAGE], axis=0).mean(),
        forest_coverage,
        2 * margin,
    ]


def format_results(results: Mapping[str, CoverageResult]) -> str:
    """Give the summary, then a line for each table."""
    # The targets are set for all the tables together, and say nothing about a few of them.
    has_all_tables = len(results) == len(TABLES)
    coverage_titles = [f"Covered at {coverage:g}" for coverage in COVERAGES]
    sets = {name: result for name, result in results.items() if TABLES[name].classify}
    intervals = {name: result for name, result in results.items() if name not in sets}
    summary = []
    for noun, subset in (("Sets", sets), ("Intervals", intervals)):
        if subset:
            means = np.mean([result.coverages for result in subset.values()], axis=0)
            # A set always holds the predicted class, so an accurate model covers more than asked.
            errors = COVERAGES - means if noun == "Sets" else np.abs(means - COVERAGES)
            label, max_error = "short by" if noun == "Sets" else "off by", float(errors.max())
            coverages = ", ".join(f"{mean:.3f}" for mean in means)
            title = f"{noun}: mean coverage at {', '.join(map(str, COVERAGES))}"
            summary.append(
                [
                    title,
                    coverages,
                    f"{label} {_COVERAGE_ERROR.format_status(max_error)}" * has_all_tables,
                ]
            )
    if intervals:
        ratio = fmean(result.size / result.forest_size for result in intervals.values())
        title = f"Mean width over the forest's, at {_REFERENCE_COVERAGE:g}"
        summary.append([title, f"{ratio:.3f}", _WIDTH.format_status(ratio) * has_all_tables])

    def format_row(name: str, *extra_cells: str) -> list[str]:
        result = results[name]
        return [
            name,
            *(f"{coverage:.3f}" for coverage in result.coverages),
            f"{result.size:,.2f}",
            *extra_cells,
        ]

    blocks = [
        (["Measure", "nearkin", "Target"], summary),
        (
            ["Sets", *coverage_titles, f"Classes at {_REFERENCE_COVERAGE:g}"],
            [format_row(name) for name in sets],
        ),
        (
            [
                "Intervals",
                *coverage_titles,
                f"Width at {_REFERENCE_COVERAGE:g}",
                "Forest's width",
                "Forest covered",
            ],
            [
                format_row(n, f"{o.forest_size:,.2f}", f"{o.forest_coverage:.3f}")
                for n, o in intervals.items()
            ],
        ),
    ]
    return "\n\n".join(report.format_table(header, body) for header, body in blocks if body)

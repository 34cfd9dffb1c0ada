"""Turns the tables' outcomes into Markdown, beside the targets."""

import math
from collections.abc import Mapping
from statistics import fmean

from benchmarks import report
from benchmarks.accuracy.methods import FAST, FOREST, GRID, NEARKIN
from benchmarks.accuracy.scoring import Outcome
from benchmarks.accuracy.tables import TABLES
from benchmarks.accuracy.targets import Target

# By method, then by table. Every method has the same tables.
Outcomes = Mapping[str, Mapping[str, Outcome]]

_MEANS = (
    ("Mean accuracy", "score", True, Target(0.84)),
    ("Mean log loss", "log_loss", True, Target(0.5, at_most=True)),
    ("Mean R²", "score", False, Target(0.7)),
)
_SPEED_UP = Target(20)
_DIFFERENCE_FROM_FOREST = Target(-0.015)


def format_results(outcomes: Outcomes, full_grid: bool) -> str:
    """Give the summary, then the scores, log losses and times of each table."""
    names = list(next(iter(outcomes.values())))
    titles = [f"{m} (first split only)" if m == GRID and not full_grid else m for m in outcomes]
    classified = [name for name in names if TABLES[name].classify]

    def format_rows(field: str, tables: list[str], spec: str = ".3f") -> list[list[str]]:
        return [
            [name, *(f"{getattr(by_table[name], field):{spec}}" for by_table in outcomes.values())]
            for name in tables
        ]

    score_titles, scores = ["Accuracy or R²", *titles], format_rows("score", names)
    if NEARKIN in outcomes:
        score_titles.append("nearkin's `validation_score_`")
        for name, row in zip(names, scores, strict=True):
            row.append(f"{outcomes[NEARKIN][name].validation_score:.3f}")
    blocks = [
        (["Measure", *titles, "Target"], _format_summary(outcomes, names)),
        (score_titles, scores),
        (["Log loss", *titles], format_rows("log_loss", classified)),
        (["CPU seconds", *titles], format_rows("cpu_seconds", names, ".2f")),
    ]
    return "\n\n".join(report.format_table(header, body) for header, body in blocks if body)


def _format_summary(outcomes: Outcomes, names: list[str]) -> list[list[str]]:
    # The targets are set for all the tables together, and say nothing about a few of them.
    has_all_tables = NEARKIN in outcomes and len(names) == len(TABLES)

    def format_target(target: Target, values: Mapping[str, float]) -> str:
        return target.format_status(values[NEARKIN]) if has_all_tables else ""

    table_rows = []
    for title, field, classify, target in _MEANS:
        if task_tables := [name for name in names if TABLES[name].classify == classify]:
            means = {
                m: fmean(getattr(by_table[n], field) for n in task_tables)
                for m, by_table in outcomes.items()
            }
            table_rows.append(
                [title, *(f"{mean:.4f}" for mean in means.values()), format_target(target, means)]
            )

    seconds = {
        m: math.fsum(o.cpu_seconds for o in by_table.values()) for m, by_table in outcomes.items()
    }
    table_rows.append(["Total CPU seconds", *(f"{total:.1f}" for total in seconds.values()), ""])
    if GRID in outcomes:
        ratios = {method: seconds[GRID] / total for method, total in seconds.items()}
        cells = [f"{ratio:.1f}" for ratio in ratios.values()]
        is_judged = has_all_tables and FAST in ratios
        status = f"{FAST}: {_SPEED_UP.format_status(ratios[FAST])}" if is_judged else ""
        table_rows.append(["Times faster than the grid", *cells, status])
    if FOREST in outcomes:
        differences, cells = {}, []
        for method, by_table in outcomes.items():
            differences[method], name = min(
                (by_table[n].score - outcomes[FOREST][n].score, n) for n in names
            )
            cells.append("" if method in (FOREST, GRID) else f"{differences[method]:+.4f} ({name})")
        table_rows.append(
            [
                "Worst difference from the forest",
                *cells,
                format_target(_DIFFERENCE_FROM_FOREST, differences),
            ]
        )
    return table_rows

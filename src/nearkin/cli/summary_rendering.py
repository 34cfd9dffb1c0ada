"""Prints a model summary on one screen, however many columns and classes the model has."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nearkin.cli.console import create_console, print_json, print_message
from nearkin.cli.model_summary import Summary
from nearkin.formatting import (
    format_list,
    format_number,
    format_percent,
    format_threshold,
    pluralize,
    truncate_label,
)
from nearkin.tables.units import DURATION_UNIT, MAGNITUDE_UNIT, STOPWATCH_UNIT

# A screen of 24 lines, minus the command, the message about saving and the next prompt.
_MAX_LINES = 21
_TITLE_WIDTH = 13
_MIN_TEXT_WIDTH, _MAX_TEXT_WIDTH = 20, 97
_MIN_LISTED_IMPORTANCE = 0.005
_MAX_RANKED_COLUMNS = 6
# Replaces the spaces inside a list item during wrapping, since Rich breaks lines even at U+00A0.
# `truncate_label` removes this noncharacter from user-supplied text.
_NON_BREAKING_SPACE = "\uffff"

_ROLE_TITLES = {
    "number": "Numbers",
    "category": "Categories",
    "ordered": "In order",
    "boolean": "Yes or no",
    "datetime": "Dates",
    "time": "Times",
    "text": "Text",
    "image": "Images",
    "audio": "Audio",
    "video": "Video",
    "series": "Series",
    "vector": "Vectors",
}
_COLUMN_EXCLUSION_LABELS = {
    "id": "an id",
    "constant": "never varies",
    "text": "free text",
    "ignored": "ignored",
}
_UNIT_LABELS = {
    DURATION_UNIT: "seconds",
    STOPWATCH_UNIT: "seconds",
    MAGNITUDE_UNIT: "k and M expanded",
}
_ROW_EXCLUSION_LABELS = {
    "no target": "with no target",
    "zero weight": "of weight 0",
    "gaps": "with missing values",
}


class _Entry(NamedTuple):
    """A title with either a sentence or a list. Only a list may be truncated."""

    title: str
    sentence: str = ""
    items: Sequence[str] = ()


def print_summary(summary: Summary, as_json: bool) -> None:
    """Print `summary` to standard output, and its warnings to standard error."""
    warnings = [f"Warning: {warning}" for warning in summary["cautions"]]
    if as_json:
        print_json(summary)
    else:
        console = create_console()
        warning_line_count = sum(cell_len(warning) // console.width + 1 for warning in warnings)
        _print_entries(console, list(_iterate_entries(summary)), _MAX_LINES - warning_line_count)
    for warning in warnings:
        print_message(warning)


def _print_entries(console: Console, entries: list[_Entry], max_lines: int) -> None:
    """Give all lists the largest line limit, of 1 or more, with which `max_lines` suffice."""
    sizes = [(entry, len(_wrap_entry(console, entry, len(entry.items)))) for entry in entries]
    line_limit = max(max_lines, 1)
    while line_limit > 1 and max_lines < sum(
        min(line_count, line_limit) if entry.items else line_count for entry, line_count in sizes
    ):
        line_limit -= 1
    for entry, line_count in sizes:
        item_count = len(entry.items)
        if line_count > line_limit:  # Binary search for the most items that fit, at least 1.
            item_count = 1 + bisect.bisect_right(
                range(2, item_count),
                line_limit,
                key=lambda count: len(_wrap_entry(console, entry, count)),
            )
        for index, line in enumerate(_wrap_entry(console, entry, item_count)):
            title = ("" if index else entry.title).ljust(_TITLE_WIDTH)
            console.print(Text.assemble((title, "bold"), line), soft_wrap=True)


def _wrap_entry(console: Console, entry: _Entry, item_count: int) -> list[str]:
    """Wrap the sentence, or the first `item_count` items and the count of the others."""
    items = list(entry.items[:item_count])
    if item_count < len(entry.items):
        items.append(f"and {len(entry.items) - item_count:,} more")
    text = entry.sentence or ", ".join(item.replace(" ", _NON_BREAKING_SPACE) for item in items)
    width = min(max(console.width - _TITLE_WIDTH, _MIN_TEXT_WIDTH), _MAX_TEXT_WIDTH)
    lines = Text(text).wrap(console, width)
    return [line.plain.rstrip().replace(_NON_BREAKING_SPACE, " ") for line in lines]


def _iterate_entries(summary: Summary) -> Iterator[_Entry]:
    reason = f", as it {summary['task_reason']} (see --task)" if summary["task_reason"] else ""
    yield _Entry("Predicts", f"{truncate_label(summary['target'])}: {summary['task']}{reason}")
    if classes := sorted(summary.get("classes", []), key=lambda entry: -entry["rows"]):
        items = [f"{truncate_label(entry['class'])} ({entry['rows']:,})" for entry in classes]
        yield _Entry("Classes", items=items)
    yield _Entry("Rows", _format_row_counts(summary))
    used_columns = [column for column in summary["columns"] if column["used"]]
    for role, title in _ROLE_TITLES.items():
        if items := [_format_column(column) for column in used_columns if column["role"] == role]:
            yield _Entry(title, items=items)
    if items := _format_unused_columns(summary["columns"]):
        yield _Entry("Left out", items=items)
    yield _Entry("Method", _format_method(summary))
    yield from _iterate_validation_entries(summary)
    yield _describe_importances(summary)
    yield _Entry("Expect", _format_score(summary))
    if items := _format_other_metrics(summary):
        yield _Entry("Also", items=items)
    if summary.get("threshold") or summary.get("costs"):
        yield _Entry("Decides", _format_decision_rule(summary))


def _iterate_validation_entries(summary: Summary) -> Iterator[_Entry]:
    if time_order := summary["time_order"]:
        name = truncate_label(time_order["column"])
        text = f"forward in time, by {name}"
        if time_order["detected"]:
            text = f"forward in time, as the rows are sorted by {name} (--time none turns that off)"
        yield _Entry("Validation", text)
        if features := time_order["excluded_features"]:
            yield _Entry("No gain from", items=list(map(truncate_label, features)))
    elif group_count := summary["near_duplicate_groups"]:
        text = f"near-duplicate rows are held out together, in {group_count:,} groups"
        yield _Entry("Validation", f"{text} (--groups sets your own)")


def _describe_importances(summary: Summary) -> _Entry:
    if summary["importance_measure"] != "held_out_loss":
        return _Entry("Matter most", "not measured in this older model; run nearkin update --refit")
    ranked_columns = sorted(summary["columns"], key=lambda column: -column["importance"])
    if not ranked_columns[0]["importance"]:
        return _Entry("Matter most", "no column measurably improves held-out predictions")
    items = [
        f"{truncate_label(column['name'])} {format_percent(column['importance'], 0)}"
        for rank, column in enumerate(ranked_columns[:_MAX_RANKED_COLUMNS])
        if rank == 0 or column["importance"] >= _MIN_LISTED_IMPORTANCE
    ]
    return _Entry("Matter most", items=items)


def _format_row_counts(summary: Summary) -> str:
    text, counts = f"{summary['rows']:,}", summary["rows_left_out"]
    if file := summary["file"]:
        text += f", from {truncate_label(file)}{' and later updates' if summary['updated'] else ''}"
    labels = _ROW_EXCLUSION_LABELS
    if exclusions := [f"{counts[key]:,} {labels[key]}" for key in labels if counts.get(key)]:
        text += f"; left out {' and '.join(exclusions)}"
    if summary["voting_rows"] < summary["rows"]:
        text += f"; {summary['voting_rows']:,} of them vote"
    for verb, key in (("weighted", "weight_column"), ("grouped", "group_column")):
        if summary[key]:
            text += f"; {verb} by {truncate_label(summary[key])}"
    return text


def _format_column(column: Summary) -> str:
    """Return the name with the level count, the encoder, the unit, or the number or date format."""
    name = truncate_label(column["name"])
    if column["role"] == "category" and column["level_count"] > 1:
        return f"{name} ({column['level_count']:,})"
    details = [truncate_label(column["encoder"], 48)] if column["encoder"] else []
    if unit := column["unit"]:
        details.append(_UNIT_LABELS.get(unit, truncate_label(unit)))
    if column["role"] == "number" and column["decimal_mark"] == ",":
        details.append("decimal comma")
    if column["role"] == "datetime" and column["day_first"] is not None:
        details.append(f"{'day' if column['day_first'] else 'month'} first")
    if first_year := column["two_digit_years_from"]:
        details.append(f"years {first_year} to {first_year + 99}")
    return f"{name} ({', '.join(details)})" if details else name


def _format_unused_columns(columns: list[Summary]) -> list[str]:
    """List the unused columns round-robin by reason, so that a truncated list shows each reason."""
    items_by_reason = defaultdict(list)
    for column in (column for column in columns if not column["used"]):
        reason = _COLUMN_EXCLUSION_LABELS.get(column["role"], "not selected")
        if column["always_empty"]:
            reason = "always empty"
        if column["names_rows"]:
            reason += ", stored to name the rows"
        elif column["role"] in ("id", "text") and not column["stored"]:
            reason += ", not stored"
        items_by_reason[reason].append(f"{truncate_label(column['name'])} ({reason})")
    rounds = itertools.zip_longest(*items_by_reason.values())
    return [item for items in rounds for item in items if item]


def _format_method(summary: Summary) -> str:
    metric = summary["metric"] if summary["metric"] == "cosine" else summary["metric"].title()
    exponent = f" (p={summary['p']:g})" if summary["metric"] == "minkowski" else ""
    learned = "learned " if summary["learn_distance"] else ""
    weighting = "all count alike" if summary["weights"] == "uniform" else "nearer count more"
    trend = ", each corrected for the trend" if summary.get("trend") else ""
    neighbors = pluralize(summary["k"], "neighbour")
    if half_life := (summary["time_order"] or {}).get("half_life_text"):
        trend += f"; a row's weight halves with every {half_life} of age"
    return f"k = {neighbors} by {learned}{metric} distance{exponent}; {weighting}{trend}"


def _format_score(summary: Summary) -> str:
    score, baseline = summary["verdict_score"], summary["verdict_baseline"]
    if (measure := summary["verdict_measure"]) == "roc_auc":
        return f"ROC AUC {score:.3f} (1 is perfect); the baseline, guessing, gets {baseline:.3f}"
    if "classes" in summary:
        return (
            f"{format_percent(score)} {measure.replace('_', ' ')}; the baseline, "
            f"always {truncate_label(summary['baseline_class'])}, gets {format_percent(baseline)}"
        )
    mae = summary["validation_mae"]
    error = "" if mae is None else f", off by {format_number(mae)} on average"
    return f"R² {score:.3f}{error}; the baseline, always the mean, gets {baseline:g}"


def _format_other_metrics(summary: Summary) -> list[str]:
    """List the defined metrics that `_format_score` omits."""
    metrics = summary["validation_metrics"]
    if "classes" not in summary:
        if math.isnan(metrics["mape"]):
            return []
        median, mean = format_percent(metrics["median_ape"]), format_percent(metrics["mape"])
        return [f"median percentage error {median}", f"mean {mean}"]
    names = {"roc_auc": "ROC AUC", "average_precision": "average precision", "log_loss": "log loss"}
    return [
        f"{name} {metrics[key]:.3f}"
        for key, name in names.items()
        if key != summary["verdict_measure"] and not math.isnan(metrics[key])
    ]


def _format_decision_rule(summary: Summary) -> str:
    metrics, name = summary["validation_metrics"], truncate_label(summary["positive_class"])
    if summary["threshold"]:
        clauses = [f"{name} from a probability of {format_threshold(summary['threshold'])}"]
    else:
        entries = [entry for entry in summary["costs"] if entry["cost"] != 1]
        costs = [f"{entry['cost']:g} for {truncate_label(entry['class'])}" for entry in entries]
        mean, baseline = metrics["mean_cost"], metrics["baseline_mean_cost"]
        clauses = [f"by the cost of a miss, {format_list(costs, 3) or '1 for every class'}"]
        if not math.isnan(mean):
            clauses.append(f"that costs {mean:.3f} a row, and the best single class {baseline:.3f}")
    if not math.isnan(metrics["flagged"]):
        flagged, precision, recall = (
            format_percent(metrics[key]) for key in ("flagged", "precision", "recall")
        )
        rates = f", with precision {precision} and recall {recall}" if metrics["flagged"] else ""
        clauses.append(f"flags {flagged} of rows as {name}{rates}")
    return "; ".join(clauses)

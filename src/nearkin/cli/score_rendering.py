"""Prints the scores of `nearkin evaluate` as tables."""

import math
from typing import Any

from rich.cells import cell_len

from nearkin.array_types import Ints
from nearkin.cli.console import create_console, print_result, print_table
from nearkin.formatting import (
    format_number,
    format_percent,
    format_threshold,
    pluralize,
    truncate_label,
)

# The length of the list that replaces a confusion matrix wider than the screen.
_MAX_CONFUSION_PAIRS = 15


def print_scores(scores: dict[str, Any]) -> None:
    """Print the overall scores and, for classification, the per-class ones and the confusions."""
    header = ["Score", "", f"on {pluralize(scores['rows'], 'row')}"]
    if "classes" not in scores:
        return print_table(header, _format_regression_scores(scores), "<><")
    print_table(header, _format_classification_scores(scores), "<><")
    print_result()
    rows = [
        [entry["class"], f"{entry['rows']:,}"]
        + [format_percent(entry[key]) for key in ("precision", "recall")]
        for entry in scores["classes"]
    ]
    print_table(["Class", "Rows", "Precision", "Recall"], rows, "<>>>")
    print_result()
    names = [truncate_label(entry["class"]) for entry in scores["classes"]]
    _print_confusion_matrix(names, scores["confusion_matrix"])
    if scores["thresholds"]:
        print_result()
        _print_thresholds(truncate_label(scores["positive_class"]), scores["thresholds"])


def _print_thresholds(class_name: str, thresholds: list[dict[str, Any]]) -> None:
    print_result(f"Thresholds: rows are flagged as {class_name} from that probability on")
    rows = [
        [format_threshold(row["threshold"])]
        + [format_percent(row[key]) for key in ("flagged", "precision", "recall")]
        + ["in use" * row["is_current"]]
        for row in thresholds
    ]
    print_table(["Threshold", "Flagged", "Precision", "Recall", ""], rows, ">>>><")


def _format_regression_scores(scores: dict[str, Any]) -> list[list[str]]:
    r2 = f"{scores['r2']:.3f}" if scores["baseline_rmse"] else "-"
    baseline = f"always the mean gets {format_number(scores['baseline_rmse'])}"
    rows = [
        ["RMSE", format_number(scores["rmse"]), baseline],
        ["MAE", format_number(scores["mae"]), "the mean absolute error"],
        ["R²", r2, "1 is perfect, and always the mean gets 0"],
    ]
    if not math.isnan(scores["mape"]):
        note = f"the mean percentage error; the median is {format_percent(scores['median_ape'])}"
        rows.insert(2, ["MAPE", format_percent(scores["mape"]), note])
    return rows


def _format_classification_scores(scores: dict[str, Any]) -> list[list[str]]:
    baseline = f"always the majority class gets {format_percent(scores['baseline_accuracy'])}"
    true_class_count = sum(entry["rows"] > 0 for entry in scores["classes"])
    label = scores["positive_class"]
    subject = "the mean over the classes" if label is None else f"for {truncate_label(label)}"
    rows = {
        "accuracy": ["Accuracy", format_percent(scores["accuracy"]), baseline],
        "balanced_accuracy": [
            "Balanced accuracy",
            format_percent(scores["balanced_accuracy"]),
            f"the mean of the recalls; guessing gets {format_percent(1 / true_class_count)}",
        ],
    }
    descriptions = {
        "roc_auc": ("ROC AUC", "1 is perfect, and guessing gets"),
        "average_precision": ("Average precision", f"{subject}; guessing gets"),
        "log_loss": ("Log loss", "0 is perfect, and the class frequencies get"),
        "mean_cost": ("Cost per row", "always the cheapest class costs"),
    }
    probability_rows = [
        [name, f"{scores[key]:.3f}", f"{note} {scores.get(f'baseline_{key}', 0.5):.3f}"]
        for key, (name, note) in descriptions.items()
        if not math.isnan(scores[key])
    ]
    if scores["verdict_measure"] == "roc_auc":  # The primary measure comes first.
        return [*probability_rows, *rows.values()]
    return [rows.pop(scores["verdict_measure"]), *rows.values(), *probability_rows]


def _print_confusion_matrix(names: list[str], matrix: Ints) -> None:
    """Label the columns by name or by number, whichever fits. Otherwise list the top confusions."""
    numbers = [f"#{index + 1}" for index in range(len(names))]
    numbered_names = [f"{number} {name}" for number, name in zip(numbers, names, strict=True)]
    count_widths = [len(f"{count:,}") for count in matrix.max(axis=0)]
    for headers, labels in ((names, names), (numbers, numbered_names)):
        column_widths = map(max, map(cell_len, headers), count_widths, strict=True)
        total_width = max(4, *map(cell_len, labels)) + sum(column_widths) + 2 * len(headers)
        if total_width <= create_console().width:
            print_result("Confusion matrix: true classes down, predicted ones across")
            rows = [[labels[i], *(f"{count:,}" for count in row)] for i, row in enumerate(matrix)]
            return print_table(["True", *headers], rows, "<" + ">" * len(headers))
    print_result(
        "The most frequent errors. The confusion matrix is wider than the screen: --json has it."
    )
    pairs = sorted((-matrix[i, j], i, j) for i, j in zip(*matrix.nonzero(), strict=True) if i != j)
    rows = [[names[i], names[j], f"{matrix[i, j]:,}"] for _, i, j in pairs[:_MAX_CONFUSION_PAIRS]]
    print_table(["True", "Predicted", "Rows"], rows, "<<>")

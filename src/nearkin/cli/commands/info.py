"""nearkin info: describes a saved model."""

from typing import Any

import click

from nearkin.cli import options
from nearkin.cli.console import print_json, print_result, print_table
from nearkin.formatting import format_names, format_percent


@options.define_command("info loans.knn", "info loans.knn --columns")
@options.model_argument
@click.option("--columns", is_flag=True, help="List every column, with how it is read and why.")
@options.json_option
def info(model_path: str, columns: bool, as_json: bool) -> None:
    """Repeat the summary of a saved model."""
    from nearkin.cli.model_loading import AUTO_KINDS, load_auto_model
    from nearkin.cli.model_summary import summarize_model
    from nearkin.cli.progress import show_progress
    from nearkin.cli.summary_rendering import print_summary
    from nearkin.loading import load
    from nearkin.storage.model_file import read_metadata

    if (kind := read_metadata(model_path).kind) not in AUTO_KINDS:
        with show_progress("Opening"):
            summary = _summarize_drop_in(load(model_path), kind)
        return (print_json if as_json else _print_drop_in_summary)(summary)
    with show_progress("Opening"):
        model = load_auto_model(model_path, "info", options.HardwareOptions())
    summary = summarize_model(model)
    print_summary(summary, as_json)
    if columns and not as_json:
        title = "Matters" if model.importance_measure == "held_out_loss" else "In distance"
        print_result()
        print_table(["Column", "Role", "Why", title], map(_format_row, summary["columns"]), "<<<>")


def _format_row(column: dict[str, Any]) -> list[str]:
    importance = format_percent(column["importance"]) if column["used"] else ""
    return [column["name"], column["role"], column["reason"], importance]


def _summarize_drop_in(model: Any, kind: str) -> dict[str, Any]:
    """Describe an `Index` or a drop-in estimator."""
    if kind == "Index":
        rows, width = model.shape
        return {"kind": kind, "rows": rows, "width": width, "metric": model.metric, "p": model.p}
    from nearkin.estimators.snapshot_serialization import serialize_metric

    summary = {"kind": kind, "rows": model.n_samples_fit_, "width": model.n_features_in_}
    for key, attribute in (("column_names", "feature_names_in_"), ("classes", "classes_")):
        if hasattr(model, attribute):
            summary[key] = list(getattr(model, attribute))
    return summary | model.get_params() | {"metric": serialize_metric(model.metric)}


def _print_drop_in_summary(summary: dict[str, Any]) -> None:
    rows = [
        [key, format_names(value) if isinstance(value, list) else value]
        for key, value in summary.items()
        if key != "kind" and value is not None
    ]
    print_table([summary["kind"], "saved from Python"], rows, "<<")

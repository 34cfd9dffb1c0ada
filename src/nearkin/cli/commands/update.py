"""nearkin update: adds rows to a saved model, removes rows, or refits it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli import options
from nearkin.cli.console import print_json, print_message
from nearkin.cli.decision_options import DecisionOptions, apply_decision_options, decision_options

if TYPE_CHECKING:
    from nearkin.io.read_options import ReadOptions


@options.define_command(
    "update loans.knn --add march.csv",
    "update loans.knn --add march.csv --replace --forget-before 2022-04-01 --refit",
    "update loans.knn --forget 17,40-42 --by row",
    "update loans.knn --forget L-1043 --refit",
    "update loans.knn --threshold default=0.1",
)
@options.model_argument
@click.option(
    "--add",
    "files",
    multiple=True,
    type=options.TABLE_PATH,
    help="A table of new rows with their targets, or a directory of classes. May be repeated.",
)
@click.option(
    "--replace",
    "replace_by_id",
    is_flag=True,
    help="Let the added rows replace earlier rows with the same id.",
)
@click.option(
    "--allow-duplicates",
    is_flag=True,
    help="Add a table even if it is a copy of rows that the model holds.",
)
@click.option(
    "--forget",
    multiple=True,
    metavar="ROWS",
    help="Row numbers as audit and explain show them, such as 17,40-42, values of the id "
    "column, or paths of training files. May be repeated.",
)
@click.option(
    "--by",
    type=click.Choice(["row", "id"]),
    help="What --forget names. Needed only where it could be either.",
)
@click.option("--forget-before", metavar="DATE", help="Forget the rows before 2022-04-01, say.")
@click.option(
    "--date-column",
    metavar="COLUMN",
    help="The column that --forget-before reads.  [default: the time column, or the only date]",
)
@click.option("--refit", is_flag=True, help="Then learn the distance and k again, from all rows.")
@options.target_option
@options.json_option
@decision_options
@options.hardware_options
@options.read_options
def update(
    model_path: str,
    files: tuple[str, ...],
    replace_by_id: bool,
    allow_duplicates: bool,
    forget: tuple[str, ...],
    by: str | None,
    forget_before: str | None,
    date_column: str | None,
    refit: bool,
    target: str | None,
    as_json: bool,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
) -> None:
    """Add rows to a model, or forget some.

    MODEL is changed in place: all of the change, or none. The order is --forget, --add,
    --forget-before, --refit. The distance and k stay as they are, unless you add --refit.
    """
    if replace_by_id and not files:
        raise click.UsageError("--replace needs the new rows: --add FILE.")
    if date_column and forget_before is None:
        raise click.UsageError("--date-column needs a date: --forget-before DATE.")
    has_row_changes = bool(files or forget or forget_before is not None)
    if not (has_row_changes or refit or decision):
        raise click.UsageError(
            "Say what to change: --add FILE, --forget ROWS, --forget-before DATE, --refit, "
            "--threshold or --cost."
        )

    from nearkin.auto.fitting import refit_model
    from nearkin.auto.model_serialization import save_model
    from nearkin.cli import model_update
    from nearkin.cli.model_loading import load_auto_model
    from nearkin.cli.model_summary import summarize_model
    from nearkin.cli.output_paths import check_output_paths
    from nearkin.cli.progress import show_progress
    from nearkin.cli.summary_rendering import print_summary
    from nearkin.storage.file_lock import lock_file

    check_output_paths([model_path], files)
    changes: dict[str, Any] = {
        "forgotten": {"rows": [], "ids": []},
        "added": [],
        "forgotten_before": None,
        "refitted": refit,
    }
    wait_message = f"Waiting for another update of {model_path}."
    with (
        lock_file(model_path, on_wait=lambda: print_message(wait_message)),
        show_progress("Updating"),
    ):
        model = load_auto_model(model_path, "update", hardware)
        if forget:
            model, changes["forgotten"] = model_update.remove_selected_rows(model, forget, by)
        for file in files:
            model, added = model_update.add_file_rows(
                model, file, target, read_options, allow_duplicates, replace_by_id
            )
            changes["added"].append(added)
        if forget_before is not None:
            model, changes["forgotten_before"] = model_update.remove_expired_rows(
                model, forget_before, date_column
            )
        model = apply_decision_options(model, decision)
        if refit:
            model = refit_model(model, model.settings)
        if has_row_changes:
            model = replace(model, metadata=model.metadata | {"updated": True})
        save_model(model, model_path)
    model_update.print_update_warnings(model, changes)
    if as_json:
        return print_json(changes | summarize_model(model))
    model_update.print_changes(model, changes)
    if refit or decision:
        print_summary(summarize_model(model), as_json=False)

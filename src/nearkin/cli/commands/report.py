"""nearkin report: writes an HTML page about a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli import options
from nearkin.cli.console import print_message
from nearkin.cli.decision_options import DecisionOptions, apply_decision_options, decision_options

if TYPE_CHECKING:
    from nearkin.auto.model import AutoModel
    from nearkin.io.read_options import ReadOptions


@options.define_command(
    "report loans.knn -o loans.html",
    "report loans.knn last_quarter.csv -o test.html",
    'report loans.knn --title "Loan decisions" --no-rows',
)
@options.model_argument
@click.argument("file", type=options.TABLE_PATH, required=False)
@options.output_option(
    help="Where to write the page.  [default: MODEL's name with .html, in this directory]"
)
@click.option("--title", help="The page's heading.")
@click.option(
    "--rows/--no-rows",
    default=True,
    help="Show real training rows, or no value that fewer than five rows share.",
)
@options.target_option
@decision_options
@options.hardware_options
@options.read_options
def report(
    model_path: str,
    file: str | None,
    output: str | None,
    target: str | None,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
    **kwargs: Any,
) -> None:
    """Write one HTML page about a model, to send to a colleague.

    It holds the verdict, figures, how the columns were read, explained predictions and suspected
    label errors. It needs no network. The scores are those of FILE, a table of test rows with
    known targets, or without it those of held-out training rows.
    """
    from nearkin.cli import output_paths

    if target and not file:
        raise click.UsageError("--target names a column of FILE. Add the table of test rows.")
    if file and file.lower().endswith((".html", ".htm")):
        raise click.UsageError(f"FILE is a table of test rows. To write there, use -o {file}.")
    if not output:
        output = f"{Path(model_path).stem}.html"
        output_paths.check_default_report_path(output)
    output_paths.check_file_name(output, "report.html")
    output_paths.check_output_paths([output], [model_path, file] if file else [model_path])

    from nearkin.cli.model_loading import load_auto_model
    from nearkin.cli.progress import show_progress
    from nearkin.cli.table_scoring import score_table

    with show_progress("Opening"):
        model = load_auto_model(model_path, "report", hardware)
    model = apply_decision_options(model, decision)
    if file:
        _, kwargs["evaluation"] = score_table(model, file, target, read_options, hardware.threads)
    write_report_file(model, output, threads=hardware.threads, **kwargs)


def write_report_file(model: AutoModel, path: str, **kwargs: Any) -> None:
    """Write the report with 1-based row numbers. `kwargs` go to `write_report`."""
    from nearkin.cli.progress import show_progress
    from nearkin.report.page import write_report

    with show_progress("Drawing the report"):
        write_report(model, path, first_row=1, **kwargs)
    print_message(f"Wrote the report to {path}. Open it in a browser.")

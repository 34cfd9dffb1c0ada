"""nearkin fit: fits and saves a self-tuning model."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli import options
from nearkin.cli.commands.report import write_report_file
from nearkin.cli.console import print_message
from nearkin.cli.decision_options import DecisionOptions, decision_options
from nearkin.cli.settings_options import settings_options

if TYPE_CHECKING:
    from nearkin.io.read_options import ReadOptions


@options.define_command(
    "fit loans.csv --target status -o loans.knn",
    "fit photos/ -o birds.knn --encoder facebook/dinov2-small",
    "fit houses.xlsx --sheet Sold --target price --ignore agent --report houses.html",
    "fit loans.csv --target status --role zip=category --cost default=8",
    "fit iris.csv --target species -k 5 --scale standard --no-learn-distance",
)
@options.table_argument
@click.option(
    "-t", "--target", metavar="COLUMN", help="The column to predict.  [required for a table]"
)
@options.output_option(
    help="Where to save the model.  [default: FILE's name with .knn, in this directory]"
)
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"], case_sensitive=False),
    help="Predict classes, or numbers.  [default: inferred from the target]",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="COLUMN",
    help="Neither use nor store a column. May be repeated.",
)
@click.option(
    "--role",
    multiple=True,
    metavar="COLUMN=ROLE",
    help="Read a column as number, category, boolean, datetime, day-first, month-first, time, id, "
    "text, image, audio, video, series or vector, or as levels in order: size=S,M,L. May be "
    "repeated.",
)
@click.option(
    "--encoder",
    multiple=True,
    metavar="[COLUMN=]NAME",
    help="A pretrained model for text, images, audio or video: a Hugging Face name or a directory.",
)
@click.option("--sample-weight", metavar="COLUMN", help="A column that says how much a row counts.")
@click.option(
    "--groups", metavar="COLUMN", help="Hold out whole groups of this column, such as the customer."
)
@click.option(
    "--time",
    default="auto",
    metavar="COLUMN",
    help="Validate forward: predict rows from earlier ones only. Or: none.  "
    "[default: a date column that the rows are sorted by]",
)
@click.option("--report", type=options.OUTPUT_PATH, help="Also write a report, as one HTML page.")
@options.json_option
@decision_options
@settings_options
@options.hardware_options
@options.read_options
def fit(
    file: str,
    target: str | None,
    output: str | None,
    task: str | None,
    ignore: tuple[str, ...],
    role: tuple[str, ...],
    encoder: tuple[str, ...],
    sample_weight: str | None,
    groups: str | None,
    time: str,
    report: str | None,
    as_json: bool,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
    **settings: Any,
) -> None:
    """Learn from a table of training rows, and save a model.

    FILE is CSV, TSV, xlsx, Parquet or JSON Lines, or - for standard input. Or it is a directory of
    images, recordings or videos, with one subdirectory per class.
    """
    from nearkin.cli import output_paths

    is_directory = file != output_paths.STDIO_PATH and os.path.isdir(file)
    if not (target or is_directory):
        raise click.MissingParameter(param_hint="'-t' / '--target'", param_type="option")
    if file == output_paths.STDIO_PATH and not output:
        raise click.UsageError("Name a file for the model, as in -o model.knn.")
    is_default_output = not output
    name = os.path.basename(os.path.abspath(file))
    output = output or f"{name if is_directory else Path(name.removesuffix('.gz')).stem}.knn"
    output_paths.check_file_name(output, "model.knn")
    if report:
        output_paths.check_file_name(report, "report.html")
    output_paths.check_output_paths([output, report], [file])
    if is_default_output:
        output_paths.check_default_model_path(output)

    from nearkin.auto.model_serialization import save_model
    from nearkin.cli.encoder_advice import iterate_encoder_advice
    from nearkin.cli.media_input import LABEL_COLUMN, MediaReader, parse_directory_role
    from nearkin.cli.model_summary import summarize_model
    from nearkin.cli.progress import show_progress
    from nearkin.cli.summary_rendering import print_summary
    from nearkin.cli.table_input import open_input_table
    from nearkin.cli.training import SpecialColumns, fit_from_table, parse_encoders

    file_role = parse_directory_role(role) if is_directory else None
    with show_progress("Learning"):
        with open_input_table(file, read_options, role=file_role, is_read_whole=True) as table:
            if isinstance(table, MediaReader):
                table.check_class_count()
                role, task = (), task or "classification"
                if settings["missing"] == "auto":  # An unreadable file has nothing to learn from.
                    settings["missing"] = "drop"
            target = target or LABEL_COLUMN
            columns = SpecialColumns.from_options(table.names, target, sample_weight, groups)
            settings["roles"] = columns.parse_roles(table.names, ignore, role)
            settings["encoders"] = parse_encoders(table.names, encoder)
            time_argument = columns.parse_time(table.names, time)
            batch = table.read_all()
        settings |= decision | hardware._asdict()
        model = fit_from_table(batch, columns, task, settings, time_argument)
        with output_paths.lock_default_model_path(output) if is_default_output else nullcontext():
            save_model(model, output)
    try:
        print_summary(summarize_model(model), as_json)
        for advice in iterate_encoder_advice(model):
            print_message(f"Note: {advice}")
    finally:  # Write the report even if standard output is a closed pipe.
        print_message(f"Saved the model as {output}.")
        if report:
            write_report_file(model, report, threads=hardware.threads)

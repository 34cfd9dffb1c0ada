"""nearkin predict: appends prediction columns to a table."""

import itertools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from nearkin.cli import options, settings_options
from nearkin.cli.console import print_message
from nearkin.cli.decision_options import DecisionOptions, apply_decision_options, decision_options
from nearkin.formatting import pluralize

if TYPE_CHECKING:
    from nearkin.io.read_options import ReadOptions


@options.define_command(
    "predict loans.knn applicants.xlsx -o decisions.xlsx",
    "predict loans.knn applicants.xlsx --threshold default=0.1 -o decisions.xlsx",
    "predict houses.knn listings.csv --coverage 0.9 -o prices.csv",
    "predict loans.knn applicants.xlsx --reasons 3 -o decisions.xlsx",
    "predict birds.knn new_photos/ -o birds.csv",
    "predict loans.knn - < applicants.csv > decisions.csv",
)
@options.model_argument
@options.table_argument
@options.output_option(help="Where to write.  [default: standard output]")
@click.option(
    "--coverage",
    callback=settings_options.parse_coverage,
    metavar="SHARE",
    help="Add a range, or a set of classes, that holds the target for this fraction of rows: 0.9.",
)
@click.option(
    "--per-class", is_flag=True, help="Reach that coverage within each class, however rare."
)
@click.option(
    "--quantiles",
    callback=settings_options.parse_quantiles,
    metavar="SHARES",
    help="Add the values that these fractions of the targets lie below: 0.1,0.5,0.9.",
)
@click.option(
    "--reasons",
    type=click.IntRange(1),
    metavar="N",
    help="Add the N columns that move each prediction most, and by how much. This is slower.",
)
@options.output_format_option
@decision_options
@options.hardware_options
@options.read_options
def predict(
    model_path: str,
    file: str,
    output: str | None,
    coverage: float | None,
    per_class: bool,
    quantiles: list[float],
    reasons: int | None,
    output_format: str | None,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
) -> None:
    """Add predictions to a table of new rows.

    Writes the rows of FILE as they are, plus the column prediction and, for classes, a probability
    for each. FILE may be larger than memory, or - for standard input. For a model of images, audio
    or video, it may be a directory or one such file.
    """
    from nearkin.cli.output_paths import STDIO_PATH, check_output_paths

    if per_class and coverage is None:
        raise click.UsageError("--per-class needs a coverage, as in --coverage 0.9.")
    output = output or STDIO_PATH
    check_output_paths([output], [model_path, file])

    from nearkin.auto.model import AutoModel, RegressorModel
    from nearkin.cli.batch_prediction import BatchPredictor, open_batches, select_features
    from nearkin.cli.model_loading import load_predicting_model
    from nearkin.cli.prediction_columns import (
        build_output_columns,
        build_quantile_columns,
        build_reason_columns,
    )
    from nearkin.cli.progress import show_progress
    from nearkin.cli.table_input import open_input_table
    from nearkin.io.table_writer import open_output

    row_count, suffix = 0, None
    show_bar = output != STDIO_PATH or not sys.stdout.isatty()
    with show_progress("Opening"):
        model = load_predicting_model(model_path, "predict", hardware)
    with (
        open_input_table(file, read_options, model, has_target=False) as table,
        show_progress("Predicting", show_bar=show_bar, total_count=table.row_count) as set_progress,
        open_output(output, input_table=table, format=output_format) as writer,
    ):
        model = apply_decision_options(model, decision)
        if per_class and model.classes is None:
            raise click.UsageError(
                "--per-class does not apply: this model predicts numbers. Drop it."
            )
        if quantiles and not isinstance(model, RegressorModel):
            raise click.UsageError(
                "--quantiles needs a model from nearkin fit that predicts numbers. Drop it."
            )
        if reasons and not isinstance(model, AutoModel):
            raise click.UsageError("--reasons needs a model from nearkin fit. Drop it.")
        predictor = BatchPredictor(model, coverage, hardware.threads, per_class)
        with open_batches(table, model) as batches:
            for batch in batches:
                features = predictor.parse_batch(select_features(model, batch))
                prediction = predictor.predict_features(features)
                columns = build_output_columns(prediction, model.classes)
                if quantiles and isinstance(model, RegressorModel):
                    columns |= build_quantile_columns(model, features, quantiles, hardware.threads)
                if reasons and isinstance(model, AutoModel):
                    columns |= build_reason_columns(
                        model, features, prediction, reasons, hardware.threads
                    )
                suffix = _find_unused_suffix(columns, table.names) if suffix is None else suffix
                writer.write_batch(batch, {name + suffix: columns[name] for name in columns})
                row_count += len(batch)
                set_progress(row_count, table.get_progress())
    predictor.print_input_notes()
    predictor.print_class_weight_note()
    if output != STDIO_PATH:
        print_message(f"Wrote {pluralize(row_count, 'row')} to {output}.")


def _find_unused_suffix(new_names: Iterable[str], input_names: Iterable[str]) -> str:
    """Return the first of "", "_2", "_3"... that makes all `new_names` differ from the input's."""
    used_names = {name.strip().casefold() for name in input_names}
    for suffix in itertools.chain([""], (f"_{number}" for number in itertools.count(2))):
        if used_names.isdisjoint(f"{name}{suffix}".casefold() for name in new_names):
            break
    if suffix:
        print_message(
            f"Note: the table already has such columns, so the new one is prediction{suffix}."
        )
    return suffix

"""nearkin explain: shows the neighbors behind a prediction."""

import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli import options
from nearkin.cli.console import create_console, print_json_list, print_message, print_result
from nearkin.cli.decision_options import DecisionOptions, apply_decision_options, decision_options
from nearkin.cli.options import ROW_NUMBERING_NOTE
from nearkin.formatting import pluralize

if TYPE_CHECKING:
    from nearkin.auto.model import AutoModel
    from nearkin.inspection.explanation import Explanation
    from nearkin.io.read_options import ReadOptions
    from nearkin.io.table_reader import TableReader

# Without --row, a terminal shows only this many explanations.
_MAX_TERMINAL_ROWS = 5
# Bounds memory use, since each explanation holds its neighbors until it is printed.
_BATCH_SIZE = 500
_DEFAULT_NEIGHBORS = 10


def _parse_row_ranges(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[range]:
    ranges = {token: options.parse_row_range(token) for text in texts for token in text.split(",")}
    for token, rows in ranges.items():
        if rows is None:
            raise click.BadParameter(f'"{token}" is not like 3 or 10-12. {ROW_NUMBERING_NOTE}')
    return [rows for rows in ranges.values() if rows]


@options.define_command(
    "explain loans.knn applicants.xlsx --row 3",
    "explain loans.knn applicants.xlsx --row 1,10-12 --neighbors 20",
    "explain loans.knn applicants.xlsx > reasons.txt",
    "explain birds.knn new_photos/heron.jpg",
    "explain houses.knn listings.csv --neighbors 5 -o comps.xlsx",
)
@options.model_argument
@options.table_argument
@click.option(
    "--row",
    "row_ranges",
    multiple=True,
    callback=_parse_row_ranges,
    metavar="N",
    help=f"The rows of FILE to explain: 3, or 1,10-12. {ROW_NUMBERING_NOTE}  "
    f"[default: all; in a terminal, the first {_MAX_TERMINAL_ROWS}]",
)
@click.option(
    "--neighbors",
    type=click.IntRange(1),
    metavar="N",
    help=f"List at most N neighbours.  [default: {_DEFAULT_NEIGHBORS}; in a table, all]",
)
@options.define_limit_option("--columns", 8, "Show at most N columns, the most important.")
@click.option(
    "--reasons",
    type=click.IntRange(0),
    default=5,
    metavar="N",
    help="List the N columns that move the prediction most; 0 is faster.  [default: 5]",
)
@options.json_option
@options.output_option(help="Write a table with a row for each query and neighbour; - prints it.")
@options.output_format_option
@decision_options
@options.hardware_options
@options.read_options
def explain(
    model_path: str,
    file: str,
    row_ranges: list[range],
    neighbors: int | None,
    as_json: bool,
    output: str | None,
    output_format: str | None,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
    **limits: Any,
) -> None:
    """Show the training rows behind a prediction.

    Lists the columns that move a row's prediction most, and its nearest training rows with their
    votes. Says where those agree with it and where they differ, and flags a row that is unlike any
    of them. With -o, writes those training rows as a table of comparables.
    """
    from nearkin.cli.output_paths import STDIO_PATH, check_output_paths

    if output or output_format:
        if as_json:
            raise click.UsageError("--json prints explanations, and -o writes a table. Drop one.")
        check_output_paths([output := output or STDIO_PATH], [model_path, file])

    from nearkin.cli.media_input import MediaReader
    from nearkin.cli.model_loading import load_auto_model
    from nearkin.cli.progress import show_progress
    from nearkin.cli.table_input import open_input_table

    is_limited = sys.stdout.isatty() and not row_ranges
    with show_progress("Opening"):
        model = apply_decision_options(load_auto_model(model_path, "explain", hardware), decision)
    with (
        show_progress("Explaining", show_bar=False),
        open_input_table(file, read_options, model, has_target=False) as table,
    ):
        explanations = _iterate_explanations(model, table, row_ranges, hardware.threads)
        if output:
            return _write_comparables(model, explanations, neighbors, output, output_format)
        limits["neighbors"] = neighbors or _DEFAULT_NEIGHBORS
        if as_json:
            return print_json_list(
                {"row": row_number, **explanation.to_dict(first_row=1, **limits)}
                for row_number, _, explanation in explanations
            )
        width = create_console().width
        for count, (row_number, location, explanation) in enumerate(explanations):
            if is_limited and count == _MAX_TERMINAL_ROWS:
                print_message(f"These were the first {count} rows. Choose others with --row.")
                break
            suffix = (
                "" if location in (f"row {row_number}", f"file {row_number}") else f" ({location})"
            )
            title = f"Row {row_number}{suffix}"
            click.echo(explanation.to_text(width=width, title=title, first_row=1, **limits) + "\n")
    if not isinstance(table, MediaReader):
        print_result(ROW_NUMBERING_NOTE)


def _write_comparables(
    model: AutoModel,
    explanations: Iterator[tuple[int, str, Explanation]],
    max_neighbors: int | None,
    output: str,
    output_format: str | None,
) -> None:
    from nearkin.cli.comparables import iterate_comparables
    from nearkin.cli.output_paths import STDIO_PATH
    from nearkin.io.table_writer import open_output

    row_count, numbered = 0, ((number, item) for number, _, item in explanations)
    with open_output(output, format=output_format) as writer:
        for columns in iterate_comparables(model, numbered, max_neighbors):
            writer.write_batch(None, columns)
            row_count += len(columns["rank"])
    if output != STDIO_PATH:
        print_message(f"Wrote {pluralize(row_count, 'neighbour')} to {output}.")


def _iterate_explanations(
    model: AutoModel, table: TableReader, row_ranges: list[range], threads: int | None
) -> Iterator[tuple[int, str, Explanation]]:
    """Yield the row number, file location and explanation of each row in `row_ranges`, or all."""
    import numpy as np

    from nearkin.cli.batch_prediction import select_features
    from nearkin.inspection.explain_auto import explain_predictions

    offset, stop = 0, max((rows.stop for rows in row_ranges), default=0)
    for batch in table.iterate_batches():
        is_selected = np.full(len(batch), not row_ranges)
        for rows in row_ranges:
            is_selected[max(rows.start - offset, 0) : max(rows.stop - offset, 0)] = True
        selected_indices = np.flatnonzero(is_selected).tolist()
        for indices in itertools.batched(selected_indices, _BATCH_SIZE, strict=False):
            features = select_features(model, batch.take_rows(np.array(indices)))
            explanations = explain_predictions(model, features, threads)
            for index, explanation in zip(indices, explanations, strict=True):
                yield offset + index + 1, batch.format_location(index), explanation
        offset += len(batch)
        if row_ranges and offset >= stop:
            return
    if offset < stop:
        message = f"{table.source_name} has only {pluralize(offset, 'row')}. {ROW_NUMBERING_NOTE}"
        raise click.BadParameter(message, param_hint="--row")

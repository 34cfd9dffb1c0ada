"""nearkin audit: finds mislabeled, outlying and duplicate training rows."""

from contextlib import ExitStack

import click

from nearkin.cli import options
from nearkin.cli.console import print_json, print_message
from nearkin.formatting import pluralize


@options.define_command(
    "audit loans.knn", "audit loans.knn --top 50", "audit loans.knn -o checks.xlsx"
)
@options.model_argument
@options.define_limit_option("--top", 10, "List at most N rows of each kind.")
@options.output_option(help="Write every row's findings as a table.")
@options.output_format_option
@options.json_option
@options.hardware_options
def audit(
    model_path: str,
    top: int,
    output: str | None,
    output_format: str | None,
    as_json: bool,
    hardware: options.HardwareOptions,
) -> None:
    """Find suspected label errors, outliers and duplicates in the training rows.

    Each row is compared with its neighbours. Correct what is wrong in your table and fit again,
    or drop a row with nearkin update --forget.
    """
    from nearkin.cli.output_paths import STDIO_PATH, check_output_paths

    if output == STDIO_PATH and as_json:
        raise click.UsageError("-o - and --json both write to standard output. Keep one.")
    check_output_paths([output], [model_path])

    from nearkin.cli.audit_summary import compute_audit, print_audit, summarize_audit
    from nearkin.cli.model_loading import load_auto_model
    from nearkin.cli.progress import show_progress
    from nearkin.io.table_writer import open_output

    with show_progress("Auditing"), ExitStack() as stack:
        writer = output and stack.enter_context(
            open_output(output, input_table=None, format=output_format)
        )
        model = load_auto_model(model_path, "audit", hardware)
        columns, id_name = compute_audit(model, hardware.threads)
        if writer:
            writer.write_batch(None, columns)
    if output == STDIO_PATH:
        return
    summary = summarize_audit(columns, id_name, top)
    if as_json:
        print_json(summary)
    else:
        print_audit(summary, columns)
    if output:
        print_message(f"Wrote {pluralize(summary['rows'], 'row')} to {output}.")

"""The `nearkin` command line.

`commands/` declares each command with Click. So that --help imports nothing heavy, a command
imports the other modules of this package inside its function. Only `console`, `error_handling`,
`options`, `decision_options` and `settings_options` are imported at start-up.

Row numbers are 1-based here, and row ids 0-based in the library. "Line" means a line of a file.
"""

import click

from nearkin.cli.commands.audit import audit
from nearkin.cli.commands.demo import demo
from nearkin.cli.commands.evaluate import evaluate
from nearkin.cli.commands.explain import explain
from nearkin.cli.commands.fit import fit
from nearkin.cli.commands.info import info
from nearkin.cli.commands.predict import predict
from nearkin.cli.commands.report import report
from nearkin.cli.commands.update import update
from nearkin.cli.error_handling import ErrorHandlingGroup
from nearkin.cli.options import format_examples
from nearkin.version import get_version


def _print_version(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        click.echo(f"nearkin {get_version()}")
        context.exit()


@click.group(
    cls=ErrorHandlingGroup,
    commands=[demo, fit, predict, evaluate, explain, audit, report, update, info],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=format_examples(
        "demo",
        "fit loans.csv --target status -o loans.knn",
        "predict loans.knn applicants.xlsx -o decisions.xlsx",
        "fit --help",
    ),
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Predict for new rows from the most similar training rows."""

"""nearkin evaluate: scores a model on rows with known targets."""

from typing import TYPE_CHECKING

from nearkin.cli import options
from nearkin.cli.console import print_json
from nearkin.cli.decision_options import DecisionOptions, apply_decision_options, decision_options

if TYPE_CHECKING:
    from nearkin.io.read_options import ReadOptions


@options.define_command(
    "evaluate loans.knn last_quarter.csv",
    "evaluate loans.knn last_quarter.csv --threshold default=0.1",
    "evaluate loans.knn last_quarter.xlsx --target outcome --json",
)
@options.model_argument
@options.table_argument
@options.target_option
@options.json_option
@decision_options
@options.hardware_options
@options.read_options
def evaluate(
    model_path: str,
    file: str,
    target: str | None,
    as_json: bool,
    decision: DecisionOptions,
    hardware: options.HardwareOptions,
    read_options: ReadOptions,
) -> None:
    """Score a model on rows whose targets are known.

    Use rows that the model was not fitted on: scores on training rows are too optimistic.
    """
    from nearkin.cli.model_loading import load_predicting_model
    from nearkin.cli.progress import show_progress
    from nearkin.cli.score_rendering import print_scores
    from nearkin.cli.table_scoring import score_table

    with show_progress("Opening"):
        model = load_predicting_model(model_path, "evaluate", hardware)
    model = apply_decision_options(model, decision)
    scores, _ = score_table(model, file, target, read_options, hardware.threads)
    (print_json if as_json else print_scores)(scores)

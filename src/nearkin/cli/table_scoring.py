"""Predicts a table whose targets are known, for `evaluate` and `report`."""

from typing import Any

from nearkin.auto.evaluation import Evaluation, is_training_data
from nearkin.auto.model import AutoModel
from nearkin.cli import streaming_scores
from nearkin.cli.batch_prediction import BatchPredictor, open_batches, select_features
from nearkin.cli.console import print_message
from nearkin.cli.model_loading import PredictingModel
from nearkin.cli.progress import show_progress
from nearkin.cli.table_input import find_target_column, open_input_table
from nearkin.errors import InputError
from nearkin.formatting import format_names, pluralize
from nearkin.io.read_options import ReadOptions


def score_table(
    model: PredictingModel,
    file: str,
    target: str | None,
    read_options: ReadOptions,
    threads: int | None,
) -> tuple[dict[str, Any], Evaluation]:
    """Return the scores that docs/json.md describes, and a bounded sample of the predictions."""
    row_count, has_training_rows = 0, False
    with (
        open_input_table(file, read_options, model) as table,
        show_progress("Scoring", total_count=table.row_count) as set_progress,
    ):
        name = find_target_column(table, target, model)
        scorer = (
            streaming_scores.RegressionScores()
            if model.classes is None
            else streaming_scores.ClassificationScores(model)
        )
        predictor = BatchPredictor(model, None, threads)
        with open_batches(table, model, name) as batches:
            for batch in batches:
                y_true, indices = scorer.read_targets(batch, name)
                if len(indices):
                    labeled_rows = batch if len(indices) == len(batch) else batch.take_rows(indices)
                    features = select_features(model, labeled_rows, name)
                    features = predictor.parse_batch(features, y_true[indices])
                    prediction = predictor.predict_features(features)
                    if not scorer.row_count and isinstance(model, AutoModel):
                        has_training_rows = is_training_data(model, features, threads)
                    scorer.add_batch(y_true[indices], prediction)
                row_count += len(batch)
                set_progress(row_count, table.get_progress())
        if not scorer.row_count:
            raise InputError(f'"{name}" is empty in every row, so there is nothing to score.')
    scores = {"target": name, "rows_without_target": row_count - scorer.row_count}
    scores |= scorer.compute_scores()
    scores["verdict_measure"] = streaming_scores.choose_primary_measure(model, scores)
    predictor.print_input_notes()
    _print_target_notes(scores)
    if has_training_rows:
        print_message(
            "Warning: Most of these rows equal a training row. If the model was fitted on them, "
            "the scores are too optimistic; nearkin info says what to expect on new rows."
        )
    results = scorer.sample.results
    return scores, Evaluation(results, True, table.source_name, scorer.row_count, has_training_rows)


def _print_target_notes(scores: dict[str, Any]) -> None:
    if scores["rows_without_target"]:
        rows = pluralize(scores["rows_without_target"], "row")
        print_message(f'Note: left out {rows} in which "{scores["target"]}" is empty.')
    if unseen_classes := scores.get("unseen_classes"):
        counts = [entry["rows"] for entry in scores["classes"] if entry["class"] in unseen_classes]
        print_message(
            f"Note: the model has never seen {format_names(unseen_classes)}, "
            f"so it gets {pluralize(sum(counts), 'such row')} wrong."
        )

"""The training rows that the report shows: a few explained predictions, and the audit's results."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import get_id_position
from nearkin.formatting import format_number, format_value, quote_label
from nearkin.inspection import layout
from nearkin.inspection.audit_results import OUTLIER_SCORE_THRESHOLD, audit_model
from nearkin.inspection.block_values import read_preview_uris
from nearkin.inspection.explain_auto import explain_training_rows
from nearkin.inspection.explanation import Explanation
from nearkin.inspection.layout import DisplayColumn, LabeledText
from nearkin.inspection.model_view import AutoModelView
from nearkin.inspection.neighbor_recorder import WeightedNeighbors
from nearkin.preprocessing.feature_table import sample_row_indices
from nearkin.report.axis_scale import format_assignment, get_values_by_column
from nearkin.report.figures.neighborhood import Neighborhood, compute_neighborhood

_MAX_NEIGHBORS, _MAX_COLUMNS = 5, 5
_MAX_SUSPECT_ROWS, _MAX_OUTLIER_ROWS = 10, 5
# The audit's sample takes about this long on one core, estimated at k = `_AUDIT_NEIGHBORS`.
_MAX_AUDIT_SECONDS, _AUDIT_NEIGHBORS, _MIN_AUDITED_ROWS = 3.0, 30, 2000


class ExplainedRow(NamedTuple):
    """A training row that is predicted without itself and its group."""

    name: str
    outcome: str
    paragraphs: list[LabeledText]
    table: list[DisplayColumn]
    remainder: list[LabeledText]
    neighborhood: Neighborhood


class AuditSummary(NamedTuple):
    """The audit's counts, and tables of the rows with the highest scores."""

    audited_count: int
    suspect_count: int
    outlier_count: int
    duplicate_count: int
    suspect_table: list[DisplayColumn]
    outlier_table: list[DisplayColumn]


def explain_examples(view: AutoModelView, first_row: int) -> list[ExplainedRow]:
    model, groups = view.model, view.model.dataset.groups
    indices = _select_examples(model)[: (len(view) - 1) // 2]
    # With a single group, no neighbor is left.
    if not len(indices) or (groups is not None and np.ptp(groups[model.reference_indices]) == 0):
        return []
    pairs = zip(indices, explain_training_rows(model, indices, view.threads), strict=True)
    return [_create_example(view, index, explanation, first_row) for index, explanation in pairs]


def _select_examples(model: AutoModel) -> Ints:
    """Select two rows with an ordinary validation result, and one with a large error."""
    y_true, y_pred = model.validation.y_true, model.validation.y_pred
    if not len(y_true):
        return np.unique(np.linspace(0, len(model.dataset) - 1, 3).astype(int))
    if model.classes is None:
        order = np.argsort(np.abs(y_true - y_pred), kind="stable")
        selected = order[(np.array([0.5, 0.25, 0.97]) * len(order)).astype(int)].tolist()
    else:
        correct, wrong = np.flatnonzero(y_true == y_pred), np.flatnonzero(y_true != y_pred)
        # Only the first of each class, so that the examples differ.
        correct = correct[np.sort(np.unique(y_true[correct], return_index=True)[1])]
        selected = [*correct[:2], *wrong[:1], *correct[2:3], *wrong[1:3]][:3]
    return model.dataset.ids_to_indices(model.validation.row_ids[list(dict.fromkeys(selected))])


def _create_example(
    view: AutoModelView, index: int, explanation: Explanation, first_row: int
) -> ExplainedRow:
    dataset = view.model.dataset
    data = explanation.to_dict(_MAX_NEIGHBORS, _MAX_COLUMNS, first_row, reasons=0, previews=True)
    y_pred, y_true = explanation.prediction, dataset.targets[index]
    if view.classes is None:
        outcome = f"predicted {format_number(y_pred)}; the true value is {format_number(y_true)}"
    else:
        label = view.classes[y_true]
        qualifier = "with classes weighted" if data["class_weighting"] else "likely"
        outcome = f"predicted {quote_label(y_pred)} ({layout.format_probability(data)} {qualifier})"
        outcome += ", which is right" if y_pred == label else f", but it is {quote_label(label)}"
    name = f"Row {dataset.row_ids[index] + first_row}"
    if data["query_id"] is not None:
        name += f" ({format_value(data['query_id'])})"
    indices = np.searchsorted(view.get_row_ids(np.arange(len(view))), explanation.rows)
    neighbors = WeightedNeighbors(indices, explanation.distances, explanation.weights, data["tied"])
    query = view.model.parse_features(dataset.table.to_source(np.array([index])))
    neighborhood = compute_neighborhood(view, query, neighbors, first_row=first_row)
    paragraphs = layout.format_notes(data) + layout.format_vote_steps(data)
    paragraphs += layout.format_comparisons(data)
    table, remainder = layout.build_neighbor_table(data), layout.format_remainder(data)
    return ExplainedRow(name, outcome, paragraphs, table, remainder, neighborhood)


def summarize_audit(view: AutoModelView, first_row: int) -> AuditSummary:
    """Audit all rows, or a random sample of a very large table."""
    budget = view.predictor._replace(k=_AUDIT_NEIGHBORS).estimate_query_budget(_MAX_AUDIT_SECONDS)
    sample_size, rng = max(_MIN_AUDITED_ROWS, budget), np.random.default_rng(0)
    indices = sample_row_indices(len(view.model.dataset), sample_size, rng)
    audit = audit_model(view.model, view.threads, indices)
    is_suspect, is_outlier = audit["doubtful"], audit["outlier_score"] > OUTLIER_SCORE_THRESHOLD

    def select_top_rows(mask: AnyArray, score_key: str, max_count: int) -> Ints:
        rows = np.flatnonzero(mask)
        return rows[np.argsort(-audit[score_key][rows], kind="stable")[:max_count]]

    suspects, outliers = [], []
    if len(rows := select_top_rows(is_suspect, "label_doubt", _MAX_SUSPECT_ROWS)):
        suggested = audit["suggested"][rows].tolist()
        if view.classes is None:
            suggested = [float(f"{value:.4g}") for value in suggested]
        results = {"recorded": audit["target"][rows].tolist(), "suggested": suggested}
        suspects = _build_audit_table(view, indices[rows], results, first_row)
    if len(rows := select_top_rows(is_outlier, "outlier_score", _MAX_OUTLIER_ROWS)):
        results = {"recorded": audit["target"][rows].tolist()}
        if view.schema.numeric_sources or not view.schema.block_sources:
            results = {"most extreme value": _format_extreme_values(view, indices[rows])}
        outliers = _build_audit_table(view, indices[rows], results, first_row)
    suspect_count, outlier_count = int(is_suspect.sum()), int(is_outlier.sum())
    duplicates = int(np.sum(audit["duplicate_of"] >= 0))
    return AuditSummary(len(indices), suspect_count, outlier_count, duplicates, suspects, outliers)


def _format_extreme_values(view: AutoModelView, indices: Ints) -> list[str]:
    """Format each row's value that is farthest outside its column's 2nd to 98th percentile."""
    sample = get_values_by_column(view.schema, view.get_features(view.sample_indices).table)
    rows = view.model.parse_features(view.model.dataset.table.to_source(indices))
    max_excess, texts = np.zeros(len(indices)), ["none on its own"] * len(indices)
    for position, values in get_values_by_column(view.schema, rows.table).items():
        column = view.schema.columns[position]
        if column.levels or np.isnan(sample[position]).all():
            continue
        low, high = np.nanquantile(sample[position], [0.02, 0.98])
        excess = np.fmax(low - values, values - high) / (high - low or np.inf)
        for row in np.flatnonzero(excess > max_excess):
            max_excess[row], texts[row] = excess[row], format_assignment(column, values[row])
    return texts


def _build_audit_table(
    view: AutoModelView, indices: Ints, results: dict[str, list[Any]], first_row: int
) -> list[DisplayColumn]:
    """List the rows' numbers and ids, the `results`, and the most important columns."""
    dataset = view.model.dataset
    id_position = get_id_position(view.schema, dataset.table)

    def create_input_column(position: int) -> DisplayColumn:
        spec, values = view.schema.columns[position], dataset.table.get_values(position, indices)
        if not spec.extractor:
            return layout.create_column(spec.name, values)
        previews = read_preview_uris(dataset.table, position, indices)
        return layout.create_block_column(spec.name, spec.role, values, previews)

    positions = [i for i in view.rank_columns() if view.schema.columns[i].role != "vector"]
    columns = [layout.create_column("row", (dataset.row_ids[indices] + first_row).tolist())]
    columns += [] if id_position is None else [create_input_column(id_position)]
    columns += [layout.create_column(name, values) for name, values in results.items()]
    return columns + list(map(create_input_column, positions[:_MAX_COLUMNS]))

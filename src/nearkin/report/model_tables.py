"""The report's tables of how the columns were read and which settings the model chose."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.auto.block_extractors import get_encoder_name
from nearkin.auto.model import AutoModel
from nearkin.auto.validation_summary import format_half_life, list_excluded_features
from nearkin.formatting import format_list, format_percent, pluralize, quote_label, truncate_label
from nearkin.inspection.model_view import AutoModelView
from nearkin.report.anonymization import MIN_ROW_COUNT, round_range
from nearkin.report.axis_scale import format_parsed_value, get_values_by_column
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.feature_block import FeatureBlock
from nearkin.tables.role_overrides import SET_BY_USER
from nearkin.tuning.settings import is_auto

# A table may have tens of thousands of columns.
_MAX_COLUMNS = 1000
_MAX_SAMPLE_ELEMENTS = 2_000_000
_ROW_EXCLUSION_LABELS = {
    "no target": "with no target",
    "zero weight": "of weight 0",
    "gaps": "with missing values",
}


class ColumnSummary(NamedTuple):
    name: str
    type_description: str
    value_summary: str
    # None for an unused column.
    importance: float | None
    is_leak: bool


def summarize_columns(view: AutoModelView, anonymize: bool = False) -> list[ColumnSummary]:
    """List leaking columns, then used ones by importance. With `anonymize`, show no rare value."""
    importances, columns = view.get_importances(), view.schema.columns
    table = view.get_features(_sample_rows(view)).table
    values = get_values_by_column(view.schema, table)
    blocks = {block.source_column: block for block in table.blocks}

    def describe_column(position: int) -> str:
        if position in blocks:
            return _describe_block(view.model, position, blocks[position])
        return _describe_values(columns[position], values[position], anonymize)

    is_leak = np.array([column.name in view.model.leaking_columns for column in columns], bool)
    is_used = np.array([column.is_used for column in columns], bool)
    order = np.lexsort((-importances, ~is_used, ~is_leak))
    return [
        ColumnSummary(
            truncate_label(column.name, 100),
            truncate_label(_describe_role(column, anonymize), 200),
            describe_column(position) if column.is_used else "",
            float(importances[position]) if column.is_used else None,
            bool(is_leak[position]),
        )
        for position in order[:_MAX_COLUMNS]
        for column in [columns[position]]
    ]


def _sample_rows(view: AutoModelView) -> Ints:
    return view.sample_rows(max(100, _MAX_SAMPLE_ELEMENTS // len(view.schema.columns)))


def _describe_role(column: ColumnSpec, anonymize: bool) -> str:
    if anonymize:  # `reason` may quote a cell, such as a misspelled category.
        levels = f" ({pluralize(len(column.levels), 'level')})" if column.role == "category" else ""
        return column.role + levels
    is_role_implied = column.is_used and not (column.extractor and column.reason == SET_BY_USER)
    return column.reason if is_role_implied else f"{column.role}: {column.reason}"


def _describe_block(model: AutoModel, position: int, block: FeatureBlock) -> str:
    """Name the features, and no value."""
    names = [column.name for column in model.schema.columns]
    encoder = get_encoder_name(model.settings, names, position, model.schema.columns[position].role)
    text = (
        "word and character n-grams"
        if block.is_sparse
        else pluralize(block.features.shape[1], "feature")
    )
    if encoder:
        text += f" from {truncate_label(encoder, 80)}"
    if not block.is_present.all():
        text += f"; {format_percent(1 - block.is_present.mean())} empty"
    return text


def _describe_rounded_range(column: ColumnSpec, values: Floats) -> str:
    """Format a range that is rounded inward: to years for dates, and to hours for times of day."""
    if column.role == "datetime":
        years = values.astype(np.int64).astype("M8[s]").astype("M8[Y]").astype(np.float64) + 1970
        texts = [f"{year:.0f}" for year in round_range(years, 1) or ()]
    else:
        # `format_parsed_value` drops the seconds of a time, so rows are counted by the minute.
        is_time = column.role == "time"
        bounds = round_range(values // 60 * 60, min_step=3600) if is_time else round_range(values)
        texts = [format_parsed_value(column, bound) for bound in bounds or ()]
    return f"about {' to '.join(dict.fromkeys(texts))}" if texts else "too few rows to show"


def _describe_values(column: ColumnSpec, values: Floats, anonymize: bool) -> str:
    """Show the range or the most frequent levels, which reveal a column that was misread."""
    valid, clauses = values[~np.isnan(values)], []
    if column.levels and len(valid):
        codes, counts = np.unique(valid, return_counts=True)
        order = np.argsort(-counts)[:3]
        order = order[counts[order] >= MIN_ROW_COUNT] if anonymize else order
        levels = [truncate_label(format_parsed_value(column, code), 24) for code in codes[order]]
        clauses.append(", ".join(levels + ["…"] * (len(codes) > len(levels))))
    elif len(valid) and anonymize:
        clauses.append(_describe_rounded_range(column, valid))
    elif len(valid):
        low, high = (format_parsed_value(column, bound) for bound in (valid.min(), valid.max()))
        clauses.append(f"{low} to {high}")
    if len(valid) < len(values):
        clauses.append(f"{format_percent(1 - len(valid) / len(values))} empty")
    return "; ".join(clauses)


def describe_column_usage(view: AutoModelView) -> str:
    """Count the used columns, and say what `summarize_columns` omits."""
    column_count, used_count = len(view.schema.columns), len(view.used_columns)
    summary = f"The model uses {used_count:,} of {pluralize(column_count, 'column')}."
    if used_count == column_count > 1:
        summary = f"The model uses all {column_count:,} columns."
    if column_count > _MAX_COLUMNS:
        summary += f" The first {_MAX_COLUMNS:,} are listed."
    if (sample_size := len(_sample_rows(view))) < len(view):
        summary += f" The values are those of {sample_size:,} rows picked at random."
    return summary


def describe_settings(model: AutoModel) -> list[tuple[str, str]]:
    """List the settings that affect a prediction, each with its value in words."""
    rows = f"{len(model.dataset):,}"
    if len(model.reference_indices) < len(model.dataset):
        rows += f", of which {len(model.reference_indices):,} vote"
    counts = {label: model.excluded_counts.get(key) for key, label in _ROW_EXCLUSION_LABELS.items()}
    if exclusions := [f"{count:,} {label}" for label, count in counts.items() if count]:
        rows += f"; left out are {format_list(exclusions)}"
    weighting = "nearer rows count more"
    if model.weighting in (None, "uniform"):
        weighting = "all count equally"
    elif callable(model.weighting) and not is_auto(model.settings.weights):
        weighting = "weighted by a function of distance"
    metric = f"Minkowski, p = {model.p:g}" if model.metric == "minkowski" else model.metric.title()
    if model.is_distance_learned:
        metric += ", learned from the data so that uninformative columns get no weight"
    settings = [
        ("Training rows", rows),
        ("Neighbours", f"{model.k:,}; {weighting}" if model.k > 1 else "the nearest row alone"),
        ("Distance", metric),
    ]
    if model.trend_weight:
        settings.append(("Trend", "each neighbour's value is adjusted for how its row differs"))
    if model.weight_name:
        settings.append(("Row weights", quote_label(model.weight_name)))
    if model.dataset.group_labels is not None:
        name = quote_label(model.group_name) if model.group_name else "group"
        settings.append(("Groups", f"rows of one {name} do not test each other"))
    if group_count := model.near_duplicate_group_count:
        text = f"near-duplicate rows do not test each other ({group_count:,} groups were detected)"
        settings.append(("Groups", text))
    if model.time_order:
        text = f"rows are tested on earlier ones only, by {quote_label(model.time_name)}"
        text += ", which the table is sorted by" * model.time_order.is_detected
        if names := list(map(quote_label, list_excluded_features(model))):
            text += f"; no gain from {format_list(names, 6)}"
        settings.append(("Time order", text))
    if half_life := format_half_life(model):
        settings.append(("Recency", f"a row's weight halves with every {half_life} of age"))
    return settings

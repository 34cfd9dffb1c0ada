"""Parses the rows that a model stores again, as the training data of a refit."""

from dataclasses import replace

import numpy as np

from nearkin.auto.block_extractors import get_encoder_name
from nearkin.auto.fit_inputs import ParsedTrainingData, filter_class_weight, read_training_data
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import (
    choose_id_position,
    get_id_position,
    get_unstored_positions,
    is_stored,
)
from nearkin.errors import InputError
from nearkin.tables.column_data import ColumnData
from nearkin.tables.column_spec import BLOCK_ROLES, ColumnSpec
from nearkin.tables.conversion import encode_numbers, to_wall_clock
from nearkin.tables.raw_table import RawTable, create_missing_column
from nearkin.tables.role_overrides import resolve_overrides
from nearkin.tables.schema import Schema
from nearkin.tuning.settings import Settings


def reparse_training_data(model: AutoModel, settings: Settings) -> ParsedTrainingData:
    """Parse `model.dataset` under `settings`. The rows keep their ids, weights and groups."""
    dataset, fixed_columns = model.dataset, _find_fixed_columns(model, settings)
    has_same_roles = settings.roles == model.settings.roles

    def read_column(position: int, name: str) -> ColumnData:
        column = fixed_columns.get(position)
        if column and not column.is_used:
            return create_missing_column(name, len(dataset))
        values = dataset.table.get_column(position)
        if column is None:
            values = values.to_labels() if values.kind == "object" else values  # Encoded texts.
            # Invalid values are reported again, unless they already were under the same role.
            role = model.schema.columns[position].role
            return replace(values, is_stored=has_same_roles and role in ("time", "ordered"))
        if values.kind != "label" or column.extractor:
            return values
        if column.role == "datetime":
            return to_wall_clock(column, values)
        return ColumnData(name, "number", encode_numbers(column, values, "float64")[0])

    y = dataset.targets if model.classes is None else model.classes[dataset.targets]
    if model.classes is not None and settings.class_weight == model.settings.class_weight:
        class_weight = filter_class_weight(np.unique(y), settings.class_weight)
        settings = replace(settings, class_weight=class_weight)
    source = dataset.table.to_source()._replace(read_column=read_column)
    block_specs = {position: spec for position, spec in fixed_columns.items() if spec.extractor}
    data = read_training_data(source, y, dataset.weights, None, settings, block_specs)
    columns = enumerate(data.schema.columns)
    schema = replace(
        data.schema,
        columns=tuple(_restore_spec(column, fixed_columns.get(i)) for i, column in columns),
        target_unit=model.schema.target_unit,
        has_range_labels=model.schema.has_range_labels,
    )
    remaining = dataset
    if len(data.dataset) < len(dataset):
        remaining = dataset.take_rows(data.dataset.row_ids)
    # A column whose extractor changes is stored in another form.
    changed = {*schema.block_sources, *model.schema.block_sources} - block_specs.keys()
    table = remaining.table.replace_columns({i: data.dataset.table.get_column(i) for i in changed})
    table = _drop_unstored_columns(table, schema, model.schema)
    remaining = replace(remaining, table=table, targets=data.dataset.targets)
    counts = {key: n + model.excluded_counts[key] for key, n in data.excluded_counts.items()}
    return data._replace(schema=schema, dataset=remaining, excluded_counts=counts)


def _find_fixed_columns(model: AutoModel, settings: Settings) -> dict[int, ColumnSpec]:
    """Return the columns whose type and format are not inferred again, by position.

    The rows or the file that determined a format may be gone, and duplicate ids must not turn a
    column into a category.
    """
    table, fixed_columns = model.dataset.table, {}
    old_roles = resolve_overrides(model.settings.roles, table.names)
    new_roles = resolve_overrides(settings.roles, table.names)
    for position, column in enumerate(model.schema.columns):
        role = new_roles.get(position)
        has_same_role = role == old_roles.get(position)
        if column.extractor:
            arguments = table.names, position, column.role
            encoders = {get_encoder_name(each, *arguments) for each in (model.settings, settings)}
            if (has_same_role or role == column.role) and len(encoders) == 1:
                fixed_columns[position] = column
            elif column.role != "text" and role != "ignored":
                raise InputError(
                    f'The model stores only the features of column "{column.name}", so a refit '
                    "cannot change its role or its encoder. Fit on the whole table again."
                )
        elif has_same_role:
            if column.role in ("number", "datetime", "id", *BLOCK_ROLES):
                fixed_columns[position] = column
        elif role != "ignored" and not is_stored(table, position):
            status = "ignored" if column.role == "ignored" else "left out"
            raise InputError(
                f'column "{column.name}" was {status}, so the model does not store its values. '
                "Keep its role, or fit on the whole table again."
            )
    return fixed_columns


def _drop_unstored_columns(table: RawTable, schema: Schema, old_schema: Schema) -> RawTable:
    """Remove the values of the columns that are ids or ignored in `schema`."""
    stored = [position for position in range(len(table.names)) if is_stored(table, position)]
    id_position = choose_id_position(schema, stored)
    # In a model of format version 1, an id column of any name may identify the rows.
    if id_position is None and (old_position := get_id_position(old_schema, table)) is not None:
        id_position = old_position if schema.columns[old_position].role == "id" else None
    unstored = get_unstored_positions(schema, id_position)
    return table if unstored.isdisjoint(stored) else table.drop_columns(sorted(unstored))


def _restore_spec(column: ColumnSpec, fixed: ColumnSpec | None) -> ColumnSpec:
    """Combine the format of `fixed` with what the refit inferred for `column`."""
    if fixed and not fixed.is_used:
        return fixed
    if fixed is None or fixed.role != column.role:
        return column
    fixed = replace(fixed, missing_values=column.missing_values)
    if fixed.calendar_features == column.calendar_features:
        return fixed
    return replace(fixed, calendar_features=column.calendar_features, reason=column.reason)

"""Serializes the schema and the training rows. The keys are part of the file format."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.block_extractors import deserialize_extractor, serialize_extractor
from nearkin.auto.training_data import TrainingData
from nearkin.search.index import deserialize_row_ids, serialize_row_ids
from nearkin.storage.field_reader import FLOAT_DTYPES, INTEGER_DTYPES, NUMERIC_DTYPES, FieldReader
from nearkin.tables.calendar_features import compute_calendar_feature
from nearkin.tables.column_data import ValueKind
from nearkin.tables.column_spec import BLOCK_ROLES, ColumnSpec, Role
from nearkin.tables.raw_table import ExtractedArray, RawBlock, RawColumn, RawTable, StringArray
from nearkin.tables.schema import Schema
from nearkin.tables.time_zones import utc_to_wall_clock

_ROLES, _KINDS = get_args(Role), get_args(ValueKind)
_MAX_TIMESTAMP_SECONDS = np.float64(2**63)


def read_optional[T](
    reader: FieldReader, name: str, deserialize: Callable[..., T], *arguments: Any
) -> T | None:
    """Call `deserialize` on the nested object `name` and `arguments`, unless it is null."""
    return deserialize(reader.read_object(name), *arguments) if reader.has_value(name) else None


def serialize_schema(schema: Schema) -> dict[str, Any]:
    columns = [
        {
            "name": column.name,
            "role": column.role,
            "reason": column.reason,
            "levels": list(column.levels),
            "decimal_mark": column.decimal_separator,
            "day_first": column.day_first,
            "zone": column.zone,
            "calendar_parts": list(column.calendar_features),
            "first_year": column.first_year,
            "has_short_years": column.has_short_years,
            "unit": column.unit,
            "missing_values": list(column.missing_values),
            "extractor": column.extractor and serialize_extractor(column.extractor),
        }
        for column in schema.columns
    ]
    return {
        "columns": columns,
        "named": schema.has_names,
        "range_labels": schema.has_range_labels,
        "number_type": schema.dtype,
        "target_unit": schema.target_unit,
    }


def deserialize_schema(reader: FieldReader) -> Schema:
    columns = tuple(map(_deserialize_column_spec, reader.read_objects("columns")))
    reader.check_field(columns, "columns", "is empty")
    return Schema(
        columns,
        reader.read_value("named", bool),
        reader.read_choice("number_type", FLOAT_DTYPES),
        has_range_labels=reader.read_value("range_labels", bool),
        target_unit=reader.read_value("target_unit", str | None),
    )


def _deserialize_column_spec(reader: FieldReader) -> ColumnSpec:
    column = ColumnSpec(
        name=reader.read_value("name", str),
        role=reader.read_choice("role", _ROLES),
        reason=reader.read_value("reason", str),
        levels=reader.read_strings("levels"),
        decimal_separator=reader.read_choice("decimal_mark", (".", ",")),
        day_first=reader.read_value("day_first", bool | None),
        zone=_deserialize_time_zone(reader),
        calendar_features=reader.read_strings("calendar_parts"),
        first_year=reader.read_value("first_year", int | None),
        has_short_years=reader.read_value("has_short_years", bool),
        unit=reader.read_value("unit", str | None),
        missing_values=reader.read_strings("missing_values"),
        extractor=read_optional(reader, "extractor", deserialize_extractor),
    )
    reader.check_field(column.role in BLOCK_ROLES or not column.extractor, "extractor")
    reader.check_field(column.role != "boolean" or len(column.levels) == 2, "levels")
    reader.check_field(column.role == "datetime" or not column.calendar_features, "calendar_parts")
    for feature in column.calendar_features:
        compute_calendar_feature(np.zeros(1), feature)  # It raises for an unknown feature.
    return column


def _deserialize_time_zone(reader: FieldReader) -> str | None:
    if (zone := reader.read_value("zone", str | None)) is not None:
        utc_to_wall_clock(np.zeros(1), zone)  # It raises for an unknown zone.
    return zone


def serialize_dataset(dataset: TrainingData) -> dict[str, Any]:
    groups = dataset.group_labels
    return {
        **serialize_row_ids(dataset.row_ids, dataset.next_row_id),
        "relabelled": dataset.has_custom_index,
        "targets": dataset.targets,
        "weights": dataset.weights,
        "batches": _serialize_batches(dataset.table),
        "groups": None if groups is None else _serialize_groups(groups),
    }


def deserialize_targets(
    reader: FieldReader, name: str, row_count: int, classes: AnyArray | None
) -> AnyArray:
    """Read class indices or, if `classes` is None, numeric targets."""
    if classes is None:
        return reader.read_floats(name, row_count)
    return reader.read_ints(name, row_count, below=len(classes))


def deserialize_dataset(
    reader: FieldReader, schema: Schema, classes: AnyArray | None
) -> TrainingData:
    weights = reader.read_floats("weights", None, low=0)
    reader.check_field(weights.any(), "weights", "are all 0")
    names, row_count = tuple(column.name for column in schema.columns), len(weights)
    row_ids, next_row_id = deserialize_row_ids(reader, row_count)
    blocks = _deserialize_batches(reader, row_count, len(names))
    return TrainingData(
        table=RawTable(names, schema.has_names, blocks),
        targets=deserialize_targets(reader, "targets", row_count, classes),
        weights=weights,
        group_labels=read_optional(reader, "groups", _deserialize_groups, row_count),
        row_ids=row_ids,
        next_row_id=next_row_id,
        has_custom_index=reader.read_value("relabelled", bool),
    )


def _serialize_groups(table: RawTable) -> dict[str, Any]:
    return {"name": table.names[0], "named": table.has_names, "batches": _serialize_batches(table)}


def _deserialize_groups(reader: FieldReader, row_count: int) -> RawTable:
    name, has_names = reader.read_value("name", str), reader.read_value("named", bool)
    return RawTable((name,), has_names, _deserialize_batches(reader, row_count, 1))


def _serialize_batches(table: RawTable) -> list[dict[str, Any]]:
    return [
        {
            "rows": block.row_count,
            "matrix": block.matrix,
            "columns": [column and _serialize_raw_column(column) for column in block.columns],
        }
        for block in table.blocks
    ]


def _deserialize_batches(
    reader: FieldReader, row_count: int, column_count: int
) -> tuple[RawBlock, ...]:
    blocks = tuple(_deserialize_batch(b, column_count) for b in reader.read_objects("batches"))
    reader.check_field(sum(block.row_count for block in blocks) == row_count, "batches")
    return blocks


def _deserialize_batch(reader: FieldReader, column_count: int) -> RawBlock:
    row_count = reader.read_int("rows")
    if reader.has_value("matrix"):
        matrix = reader.read_array_view("matrix", NUMERIC_DTYPES, (row_count, column_count))
        return RawBlock(row_count, matrix.copy())
    columns = reader.read_optional_objects("columns")
    reader.check_field(len(columns) == column_count, "columns")
    stored = tuple(_deserialize_raw_column(c, row_count) if c else None for c in columns)
    return RawBlock(row_count, None, stored)


def _serialize_raw_column(column: RawColumn) -> dict[str, Any]:
    values: Any = column.values
    if isinstance(values, StringArray):
        values = _serialize_strings(values)
    elif isinstance(values, ExtractedArray):
        values = {
            "names": _serialize_strings(values.names),
            "features": values.features,
            "previews": values.previews.data,
            "preview_offsets": values.previews.offsets,
        }
    return {
        "type": column.kind,
        "values": values,
        "picks": column.codes,
        "zone": column.zone,
        "categorical": column.is_categorical,
        "order": list(column.ordered_levels),
    }


def _deserialize_raw_column(reader: FieldReader, row_count: int) -> RawColumn:
    kind, codes = reader.read_choice("type", _KINDS), None
    values: AnyArray | StringArray | ExtractedArray
    if kind == "object":
        reader.check_field(reader.has_value("picks"), "picks")
        values = _deserialize_extracted_cells(reader.read_object("values"))
    elif kind == "label":
        values = _deserialize_strings(reader.read_object("values"))
    else:
        values = reader.read_array_view("values", NUMERIC_DTYPES, (None,)).copy()
        if kind in ("datetime", "time"):
            is_too_large = np.abs(values) > _MAX_TIMESTAMP_SECONDS
            reader.check_field(not is_too_large.any(), "values", "is out of range")
    if reader.has_value("picks"):
        codes = reader.read_ints(
            "picks", row_count, low=-1, below=len(values), dtypes=INTEGER_DTYPES
        )
    else:
        reader.check_field(len(values) == row_count, "values")
    is_categorical = reader.read_value("categorical", bool)
    zone = _deserialize_time_zone(reader) if kind == "datetime" else None
    return RawColumn(kind, values, codes, zone, is_categorical, reader.read_strings("order"))


def _deserialize_extracted_cells(reader: FieldReader) -> ExtractedArray:
    names = _deserialize_strings(reader.read_object("names"))
    features = reader.read_floats("features", len(names), None, dtypes=["float32"])
    previews = reader.read_array_view("previews", ["uint8"], (None,)).copy()
    offsets = reader.read_offsets("preview_offsets", len(previews))
    reader.check_shape("preview_offsets", offsets, (len(names) + 1,))
    return ExtractedArray(names, features, StringArray(previews, offsets))


def _serialize_strings(strings: StringArray) -> dict[str, Any]:
    return {"utf8": strings.data, "offsets": strings.offsets}


def _deserialize_strings(reader: FieldReader) -> StringArray:
    data = reader.read_array_view("utf8", ["uint8"], (None,)).copy()
    offsets = reader.read_offsets("offsets", len(data))
    if data.max(initial=0) > 0x7F:
        str(data.data, "utf-8", "surrogatepass")  # It raises for invalid UTF-8.
        is_continuation_byte = data[offsets[offsets < len(data)]] & 0xC0 == 0x80
        reader.check_field(not is_continuation_byte.any(), "offsets")
    return StringArray(data, offsets)

"""Serializes the preprocessing steps. The keys are part of the file format.

A step's arrays must match the columns that it receives, so a function takes a `dummy_row` that has
passed through the preceding steps.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.auto.data_serialization import read_optional
from nearkin.auto.lookup_serialization import (
    deserialize_knots,
    deserialize_lookup_table,
    pad_matrix,
    serialize_knots,
    serialize_lookup_table,
)
from nearkin.auto.score_serialization import deserialize_score_block, serialize_score_block
from nearkin.preprocessing.additive_model import Trend
from nearkin.preprocessing.category_map import CategoryMap
from nearkin.preprocessing.encoder import Encoder, TransformStep
from nearkin.preprocessing.feature_table import CODE_OFFSET, ColumnSelector, FeatureTable
from nearkin.preprocessing.imputers import Imputer, MedianImputer, NeighborImputer
from nearkin.preprocessing.numeric_filter import NumericFilter
from nearkin.preprocessing.transforms import (
    LinearScaler,
    OneHotEncoder,
    Passthrough,
    PcaProjection,
    PiecewiseLinear,
    QuantileScaler,
    Scaler,
)
from nearkin.storage.field_reader import FLOAT_DTYPES, FieldReader
from nearkin.tables.feature_block import FeatureBlock
from nearkin.tables.matching import UNSEEN
from nearkin.tables.schema import ParsedTable, Schema

# Per column, so that the total cannot overflow.
_MAX_KNOT_COUNT = 2**31
_STEP_TYPES = ("select", "exclude", "linear", "curved", "one_hot", "own_values", "pca")


def create_dummy_row(schema: Schema) -> FeatureTable:
    """Return a parsed row in which only the blocks are missing."""
    numbers = np.zeros((1, len(schema.numeric_sources)), schema.dtype)
    codes = np.full((1, len(schema.category_sources)), UNSEEN, np.int32)
    empty = np.empty((0, 0), np.float32)
    blocks = tuple(FeatureBlock(index, empty, np.array([-1])) for index in schema.block_sources)
    return FeatureTable.from_schema(schema, ParsedTable(numbers, codes, blocks))


def serialize_category_map(category_map: CategoryMap) -> dict[str, Any]:
    pairs = zip(category_map.fitted_level_counts, category_map.codes, strict=True)
    columns = [{"fitted_levels": count, "codes": codes} for count, codes in pairs]
    return {"columns": columns, "steps": category_map.offsets}


def deserialize_category_map(reader: FieldReader, schema: Schema) -> CategoryMap:
    columns = reader.read_objects("columns")
    reader.check_field(len(columns) == len(schema.level_counts), "columns")
    fitted_counts = tuple(column.read_int("fitted_levels", 0, 2**31 - 1) for column in columns)
    codes = tuple(
        column.read_ints("codes", count, low=-np.inf, below=limit, dtypes=["int32"])
        for column, count, limit in zip(columns, schema.level_counts, fitted_counts, strict=True)
    )
    if not reader.has_value("steps"):
        return CategoryMap(fitted_counts, codes)
    return CategoryMap(fitted_counts, codes, reader.read_floats("steps", len(columns), low=0))


def serialize_imputer(imputer: Imputer) -> dict[str, Any]:
    if isinstance(imputer, MedianImputer):
        fields = {"medians": imputer.medians, "modes": imputer.modes}
        return fields | {"flagged": imputer.indicator_columns, "donors": None}
    donors = {
        "numbers": imputer.donors.table.numbers,
        "codes": imputer.donors.table.codes,
        "scaling": _serialize_step(imputer.scaler),
        "one_hot": _serialize_step(imputer.one_hot),
    }
    return serialize_imputer(imputer.median_imputer) | {"donors": donors}


def deserialize_imputer(reader: FieldReader, dummy_row: FeatureTable) -> Imputer:
    column_count, limits = dummy_row.numeric_count, np.array(dummy_row.level_counts, np.int64)
    median_imputer = MedianImputer(
        reader.read_floats("medians", column_count, dtypes=FLOAT_DTYPES),
        reader.read_ints("modes", len(limits), low=UNSEEN, below=limits, dtypes=["int32"]),
        reader.read_row_ids("flagged", None, column_count),
    )
    if not reader.has_value("donors"):
        return median_imputer
    reader.check_field(not len(median_imputer.indicator_columns), "flagged")
    donors = reader.read_object("donors")
    numbers = donors.read_array_view("numbers", FLOAT_DTYPES, (None, column_count)).copy()
    donors.check_field(not np.isinf(numbers).any(), "numbers", "is out of range")
    shape, low = (len(numbers), len(limits)), -CODE_OFFSET
    codes = donors.read_ints("codes", *shape, low=low, below=limits, dtypes=["int32"])
    scaler = _deserialize_step(donors.read_object("scaling"), dummy_row, 0)
    donors.check_field(isinstance(scaler, Scaler), "scaling")
    assert isinstance(scaler, Scaler)
    table = ParsedTable(numbers, codes)
    one_hot = _deserialize_one_hot(donors.read_object("one_hot"), dummy_row)
    return NeighborImputer(median_imputer, scaler, one_hot, replace(dummy_row, table=table))


def serialize_encoder(encoder: Encoder) -> dict[str, Any]:
    steps = encoder.unsupervised_steps
    return {
        "first_steps": list(map(_serialize_step, encoder.shared_steps)),
        "plain_steps": None if steps is None else list(map(_serialize_step, steps)),
        "learned_map": encoder.lookup_table and serialize_lookup_table(encoder.lookup_table),
        "trend": encoder.trend and _serialize_trend(encoder.trend),
        "distance_shares": encoder.distance_fractions,
        "trend_shares": encoder.trend_fractions,
        "score_blocks": list(map(serialize_score_block, encoder.score_blocks)),
    }


def deserialize_encoder(reader: FieldReader, dummy_row: FeatureTable, input_count: int) -> Encoder:
    """Read an encoder for `input_count` input columns. `dummy_row` must be imputed."""
    readers = reader.read_objects("first_steps")
    shared_steps, dummy_row = _deserialize_steps(readers, dummy_row, input_count)
    steps, table = None, None
    if reader.has_value("plain_steps"):
        steps = _deserialize_steps(reader.read_objects("plain_steps"), dummy_row, input_count)[0]
    if steps is None or reader.has_value("learned_map"):
        table = deserialize_lookup_table(reader.read_object("learned_map"), dummy_row)
    blocks = reader.read_objects("score_blocks")
    return Encoder(
        shared_steps=shared_steps,
        unsupervised_steps=steps,
        lookup_table=table,
        trend=read_optional(reader, "trend", _deserialize_trend),
        distance_fractions=reader.read_floats("distance_shares", input_count),
        trend_fractions=reader.read_floats("trend_shares", input_count),
        score_blocks=tuple(deserialize_score_block(block, dummy_row) for block in blocks),
    )


def _serialize_step(step: TransformStep) -> dict[str, Any]:
    match step:
        case ColumnSelector():
            return {"type": "select", "columns": step.source_columns}
        case NumericFilter():
            return {"type": "exclude", "numbers": step.excluded_indices}
        case LinearScaler():
            return {"type": "linear", "centres": step.centers, "spreads": step.scales}
        case QuantileScaler():
            knot_fields = serialize_knots([curve.knots for curve in step.curves])
            values = np.concatenate([[], *(curve.values for curve in step.curves)])
            return {"type": "curved", **knot_fields, "values": values}
        case OneHotEncoder():
            return {"type": "one_hot", "columns": [{"vectors": matrix} for matrix in step.vectors]}
        case Passthrough():
            return {"type": "own_values"}
        case PcaProjection():
            return {"type": "pca", "mean": step.mean, "axes": step.axes[:, : step.component_count]}
    raise TypeError(f"The model file format cannot represent {step!r}.")


def _deserialize_steps(
    readers: list[FieldReader], dummy_row: FeatureTable, input_count: int
) -> tuple[list[TransformStep], FeatureTable]:
    steps = []
    for reader in readers:
        steps.append(_deserialize_step(reader, dummy_row, input_count))
        dummy_row = steps[-1].transform(dummy_row)
    return steps, dummy_row


def _deserialize_step(
    reader: FieldReader, dummy_row: FeatureTable, input_count: int
) -> TransformStep:
    column_count = dummy_row.numeric_count
    match reader.read_choice("type", _STEP_TYPES):
        case "select":
            return ColumnSelector(reader.read_ints("columns", None, below=input_count))
        case "exclude":
            return NumericFilter(reader.read_row_ids("numbers", None, column_count))
        case "linear":
            scales = reader.read_floats("spreads", column_count, low=math.ulp(0))
            return LinearScaler(reader.read_floats("centres", column_count), scales)
        case "curved":
            knots, counts = deserialize_knots(reader, column_count, _MAX_KNOT_COUNT)
            splits, values = counts.cumsum(), reader.read_floats("values", len(knots))
            pairs = zip(np.split(knots, splits)[:-1], np.split(values, splits), strict=False)
            return QuantileScaler([PiecewiseLinear(*pair) for pair in pairs])
        case "one_hot":
            return _deserialize_one_hot(reader, dummy_row)
        case "pca":
            axes = reader.read_floats("axes", column_count, None)
            reader.check_field(axes.size and not dummy_row.level_counts, "axes")
            mean = reader.read_floats("mean", column_count)
            return PcaProjection(mean, pad_matrix(axes), axes.shape[1], dummy_row.source_columns)
    return Passthrough()


def _deserialize_one_hot(reader: FieldReader, dummy_row: FeatureTable) -> OneHotEncoder:
    columns = reader.read_objects("columns")
    reader.check_field(len(columns) == len(dummy_row.level_counts), "columns")
    pairs = zip(columns, dummy_row.level_counts, strict=True)
    vectors = [column.read_floats("vectors", count + CODE_OFFSET, None) for column, count in pairs]
    reader.check_field(all(matrix.size for matrix in vectors), "columns")
    return OneHotEncoder(vectors)


def _serialize_trend(trend: Trend) -> dict[str, Any]:
    return {
        "shift": None if trend.shift is None else float(trend.shift),
        "centre": float(trend.center),
        "spread": float(trend.scale),
        "lowest_target": float(trend.min_target),
        "highest_target": float(trend.max_target),
        "lowest_trend": float(trend.clip_range[0]),
        "highest_trend": float(trend.clip_range[1]),
    }


def _deserialize_trend(reader: FieldReader) -> Trend:
    min_target, min_trend = reader.read_float("lowest_target"), reader.read_float("lowest_trend")
    return Trend(
        shift=reader.read_positive("shift") if reader.has_value("shift") else None,
        center=reader.read_float("centre"),
        scale=reader.read_positive("spread"),
        min_target=min_target,
        max_target=reader.read_float("highest_target", min_target),
        clip_range=(min_trend, reader.read_float("highest_trend", min_trend)),
    )

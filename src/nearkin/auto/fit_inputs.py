"""Parses and validates the arguments of `fit`, and selects the rows to train on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.block_extractors import (
    attach_extractor,
    check_encoders_used,
    open_training_source,
)
from nearkin.auto.training_data import (
    TrainingData,
    build_raw_table,
    has_custom_index,
    open_cached_source,
)
from nearkin.errors import InputError
from nearkin.masked_arrays import fill_masked_values
from nearkin.neighbors.sample_weights import (
    compute_class_weights,
    rescale_weights,
    validate_sample_weights,
)
from nearkin.parameter_names import format_parameter, is_command_line
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.imputers import mark_complete_rows
from nearkin.tables.class_spellings import match_class_weights
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.invalid_cells import collect_invalid_cells
from nearkin.tables.numpy_adapter import read_array
from nearkin.tables.raw_table import RawBlock, RawTable
from nearkin.tables.schema import Schema, infer_schema
from nearkin.tables.target import ParsedTarget, merge_boolean_classes, read_target
from nearkin.tuning.settings import Settings

# Probabilities and the tuner's arrays have an element per row and class.
MAX_CLASS_COUNT = 10_000
# The tuner sums the targets of many neighbors, and the sums must not overflow float64.
MAX_ABSOLUTE_TARGET = 1e300
# With more classes than this, and nearly as many as rows, the target is assumed to be an id.
_ID_MIN_CLASS_COUNT, _ID_MIN_UNIQUE_FRACTION = 1000, 0.95


class ParsedTrainingData(NamedTuple):
    schema: Schema
    features: FeatureTable
    dataset: TrainingData
    classes: AnyArray | None
    excluded_counts: dict[str, int]  # By reason. The keys are public.


def parse_targets(
    y: Any, sample_weight: Any, settings: Settings, unit: str | None = None
) -> tuple[ParsedTarget, Ints, Floats]:
    """Return the validated target, and the indices and weights of the rows that have one."""
    target = read_target(y, settings.task, settings.sentinels, unit)
    if target.classes is not None:
        check_class_count(len(target.classes))
    elif abs(value := target.values[np.abs(target.values).argmax()]) > MAX_ABSOLUTE_TARGET:
        raise InputError(
            f"The target has the value {value:g}, and the limit is ±{MAX_ABSOLUTE_TARGET:g}. "
            "If it marks a missing value, remove it. Otherwise use a larger unit."
        )
    rows = np.flatnonzero(target.keep_mask)
    return target, rows, validate_sample_weights(sample_weight, len(target.keep_mask))[rows]


def check_class_count(class_count: int) -> None:
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"The target has {class_count:,} different values, and the limit is "
            f"{MAX_CLASS_COUNT:,} classes. {_format_id_advice()}"
        )


def _format_id_advice() -> str:
    remedy = "fit with --task regression" if is_command_line() else "use regression"
    return f"If it is an id, choose another target; if it is an amount, {remedy}."


def read_groups(groups: Any, row_count: int, rows: Ints) -> RawBlock:
    """Validate `groups` against `row_count`, and copy the labels of `rows`."""
    labels = np.asarray(fill_masked_values(groups))
    if labels.shape != (row_count,):
        raise InputError(
            f"groups must hold one label for each of the {row_count} rows, "
            f"but its shape is {labels.shape}."
        )
    return RawBlock.from_columns([read_array("groups", labels).take(rows)], len(rows))


def build_group_table(block: RawBlock) -> RawTable:
    return RawTable(("groups",), False, (block,))


def filter_class_weight(classes: AnyArray, class_weight: Any) -> Any:
    """Drop the entries for labels that are not in `classes`, as after an update."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    class_weight = match_class_weights(class_weight, classes)
    return {label: class_weight[label] for label in classes.tolist() if label in class_weight}


def get_class_weights(dataset: TrainingData, classes: AnyArray, class_weight: Any) -> Floats:
    """Return the weight of each of `classes` under the `class_weight` parameter."""
    rule = filter_class_weight(classes, class_weight)
    weights = dataset.weights if rule is None else rescale_weights(dataset.weights)
    return compute_class_weights(rule, classes, dataset.targets, weights)


def build_targets(dataset: TrainingData, classes: AnyArray | None, class_weight: Any) -> Targets:
    """Return the targets, weighted by the product of sample weight and class weight."""
    weights = rescale_weights(dataset.weights)
    if classes is None:
        return Targets(dataset.targets, 0, weights, dataset.groups)
    weights = weights * get_class_weights(dataset, classes, class_weight)[dataset.targets]
    return Targets(dataset.targets, len(classes), weights, dataset.groups)


def read_training_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    settings: Settings,
    fixed_specs: Mapping[int, ColumnSpec] | None = None,
) -> ParsedTrainingData:
    """Parse the rows that have a target and a nonzero weight. See `infer_schema` for the specs."""
    with collect_invalid_cells(settings.on_invalid):
        return _parse_training_data(X, y, sample_weight, groups, settings, fixed_specs)


def _parse_training_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    settings: Settings,
    fixed_specs: Mapping[int, ColumnSpec] | None,
) -> ParsedTrainingData:
    target, rows, weights = parse_targets(y, sample_weight, settings)
    target, keep_mask = merge_boolean_classes(target), rescale_weights(weights) > 0
    row_count, targets, classes = len(target.keep_mask), target.values, target.classes
    if classes is not None:
        rule = match_class_weights(settings.class_weight, classes)
        keep_mask &= compute_class_weights(rule, classes, targets, weights)[targets] > 0
    counts = {"no target": row_count - len(rows), "zero weight": int((~keep_mask).sum()), "gaps": 0}
    if not keep_mask.any():
        raise InputError("Every row that has a target has zero weight. Raise one of the weights.")
    max_class_count = max(_ID_MIN_CLASS_COUNT, _ID_MIN_UNIQUE_FRACTION * len(rows))
    if classes is not None and len(classes) > max_class_count:
        raise InputError(
            f"The target has {len(classes):,} different values in {len(rows):,} rows, so almost "
            f"every class has a single row. {_format_id_advice()}"
        )
    source = open_cached_source(open_training_source(X, settings))
    row_mask = np.zeros(row_count, bool)
    row_mask[rows[keep_mask]] = True
    names = source.names or [f"x{index}" for index in range(source.shape[1])]
    schema, table = infer_schema(
        source,
        settings.roles,
        row_mask,
        settings.sentinels,
        partial(attach_extractor, settings, names),
        settings.threads,
        fixed_specs,
    )
    check_encoders_used(settings, schema)
    schema = replace(schema, target_unit=target.unit)
    features = FeatureTable.from_schema(schema, table)
    if settings.missing == "drop":
        if not (is_complete := mark_complete_rows(table)).any():
            raise InputError(
                f"Every row has a missing value, so {format_parameter('missing', 'drop')} leaves "
                f"none. Impute them with {format_parameter('missing', 'median')}."
            )
        features, keep_mask[keep_mask] = features.take_rows(is_complete), is_complete
        counts["gaps"] = int((~is_complete).sum())
    rows, targets, weights = rows[keep_mask], targets[keep_mask], weights[keep_mask]
    _check_learnable(schema, targets, classes)
    labels = None if groups is None else build_group_table(read_groups(groups, row_count, rows))
    raw = build_raw_table(source, schema, rows, features)
    dataset = TrainingData(raw, targets, weights, labels, rows, row_count, has_custom_index(X, 0))
    return ParsedTrainingData(schema, features, dataset, classes, counts)


def _check_learnable(schema: Schema, targets: AnyArray, classes: AnyArray | None) -> None:
    """Raise `InputError` unless there are two rows, two classes and one feature column."""
    if len(targets) < 2:
        # scikit-learn's estimator checks match "1 sample".
        row_count = "one row" if is_command_line() else "1 sample"
        raise InputError(f"There is only {row_count} to learn from. At least two rows are needed.")
    if classes is not None and np.ptp(targets) == 0:
        label = classes.tolist()[targets[0]]
        raise InputError(f"All rows are of one class, {label!r}. At least two classes are needed.")
    if not any(column.is_used for column in schema.columns):
        argument = "--role COLUMN=category" if is_command_line() else 'roles={name: "category"}'
        raise InputError(
            "No column is left to learn from: each is ignored, an id or the same in "
            f"every row. To use one anyway, pass {argument}."
        )

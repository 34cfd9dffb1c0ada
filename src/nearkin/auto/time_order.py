"""Resolves the `time` argument of `fit` to a column, and holds a fitted model's time order."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.column_data import format_role
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.schema import Schema
from nearkin.tuning.folds import select_forecast_origins
from nearkin.tuning.settings import is_auto

# Fewer rows, or fewer different dates, can be sorted by chance and give too short a history.
_MIN_DETECTION_ROWS, _MIN_DISTINCT_TIMES = 50, 3
_MAX_MISSING_FRACTION = 0.2
# Rows are in time order if sorting moves at most this fraction of them by more than this fraction
# of the table. That tolerates late entries, mistyped dates and unsorted times within a day.
_MAX_DISPLACED_FRACTION, _MAX_DISPLACEMENT = 0.05, 0.05
# The fraction of the rows that must be on each side of the first forecast origin.
_MIN_SPLIT_FRACTION = 0.2
_DETECTION_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class TimeOrder:
    """The column by which a model was validated forward."""

    column_index: int  # In `Schema.columns`.
    is_detected: bool  # Whether the order of the rows selected the column, instead of the user.
    # Per stored row, as parsed: seconds since 1970 on the wall clock for a date. NaN if missing.
    times: Floats
    half_life: float | None = None  # Of the recency weights, in the unit of `times`.

    def take_rows(self, rows: AnyArray) -> Self:
        return replace(self, times=self.times[rows])

    def append_rows(self, schema: Schema, features: FeatureTable) -> Self:
        """Append the times of `features`, which must not be imputed."""
        times = get_times(schema, features, self.column_index)
        return replace(self, times=np.append(self.times, times))

    def serialize(self) -> dict[str, Any]:
        return {
            "column": self.column_index,
            "detected": self.is_detected,
            "times": self.times,
            "half_life": self.half_life,
        }

    @classmethod
    def deserialize(cls, reader: FieldReader, schema: Schema, row_count: int) -> Self:
        index = reader.read_int("column")
        reader.check_field(index in schema.numeric_sources, "column", "is not a numeric column")
        times = reader.read_array_view("times", ["float64"], (row_count,)).copy()
        reader.check_field(not np.isinf(times).any(), "times", "is out of range")
        half_life = reader.read_positive("half_life") if reader.has_value("half_life") else None
        return cls(index, reader.read_value("detected", bool), times, half_life)


def get_times(schema: Schema, features: FeatureTable, column_index: int) -> Floats:
    """Copy the values of an input column. A date's first number is its timestamp."""
    return features.table.numbers[:, schema.numeric_sources.index(column_index)].astype(np.float64)


def resolve_time_order(schema: Schema, features: FeatureTable, time: Any) -> TimeOrder | None:
    """Return the order that the `time` argument selects in `features`, which are not imputed."""
    if time is None:
        return None
    if is_auto(time):
        return _detect_time_order(schema, features)
    return _read_time_order(schema, features, _find_time_column(schema, time))


def restore_time_order(
    order: TimeOrder, schema: Schema, features: FeatureTable
) -> TimeOrder | None:
    """Return `order` for a refit, whatever the order of the rows. None if it orders no rows."""
    if order.column_index not in schema.numeric_sources:
        return None
    times = get_times(schema, features, order.column_index)
    is_ordered = len(select_forecast_origins(times))
    return TimeOrder(order.column_index, order.is_detected, times) if is_ordered else None


def _find_time_column(schema: Schema, time: Any) -> int:
    """Return the index in `schema` of the column that `time` names or gives the position of."""
    names, parameter = [column.name for column in schema.columns], format_parameter("time")
    if isinstance(time, bool) or not isinstance(time, str | int | np.integer):
        raise InputError(
            f'{parameter} must be the name or position of a column of X, "auto" or None, '
            f"not a value of type {type(time).__name__}."
        )
    if (index := NameMatcher(names).find_index(str(time))) is not None:
        return index
    if isinstance(time, str):
        hint = format_suggestion(time, names) or " Correct the name."
        raise InputError(f'{parameter} names "{time}", but X has no such column.{hint}')
    if not 0 <= time < len(names):
        raise InputError(f"{parameter} is {time}, but X's columns run from 0 to {len(names) - 1}.")
    return int(time)


def _read_time_order(schema: Schema, features: FeatureTable, column_index: int) -> TimeOrder:
    """Return the order of a column that the user selected, or raise if it cannot order rows."""
    column = schema.columns[column_index]
    subject = f'{format_parameter("time")} names "{column.name}"'
    if column_index in schema.numeric_sources:
        times = get_times(schema, features, column_index)
        if len(select_forecast_origins(times)):
            return TimeOrder(column_index, False, times)
    elif column.role == "ignored":
        raise InputError(
            f"{subject}, which is ignored. Do not ignore it: it is a feature only if validation "
            "shows a gain."
        )
    elif column.role != "constant":
        role = format_role(column.name, "number" if column.role == "id" else "datetime")
        raise InputError(
            f'{subject}, which has the role "{column.role}" and so has no order. Name a column of '
            f"dates or numbers, pass {role}, or give its levels in order as its role."
        )
    raise InputError(
        f"{subject}, which has fewer than two different values, so no row is later than another. "
        f"Name another column, or pass {format_parameter('time', None)}."
    )


def _detect_time_order(schema: Schema, features: FeatureTable) -> TimeOrder | None:
    """Return the order of the date column that the rows follow most closely, if there is one."""
    candidates = []
    for index, column in enumerate(schema.columns):
        if column.role == "datetime":
            times = get_times(schema, features, index)
            if (displacement := _measure_displacement(times)) is not None:
                candidates.append((displacement, index, times))
    if not candidates:
        return None
    _, index, times = min(candidates)
    return TimeOrder(index, True, times)


def _measure_displacement(times: Floats) -> float | None:
    """Return the mean fraction of the table by which sorting moves a row, or None if unsorted."""
    known_times = times[~np.isnan(times)]
    if len(known_times) < max(_MIN_DETECTION_ROWS, (1 - _MAX_MISSING_FRACTION) * len(times)):
        return None
    sample = known_times[:: -(-len(known_times) // _DETECTION_SAMPLE_SIZE)]
    if len(np.unique(sample)) < _MIN_DISTINCT_TIMES:
        return None
    earlier_fraction = np.mean(sample < select_forecast_origins(sample)[0])
    if not _MIN_SPLIT_FRACTION <= earlier_fraction <= 1 - _MIN_SPLIT_FRACTION:
        return None
    for keys in (sample, -sample):
        displacements = np.abs(np.argsort(keys, kind="stable") - np.arange(len(keys))) / len(keys)
        if np.mean(displacements > _MAX_DISPLACEMENT) <= _MAX_DISPLACED_FRACTION:
            return float(displacements.mean())
    return None

"""Maps between a column's parsed values and coordinates on a plot axis, in the column's units."""

import numbers
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError
from nearkin.formatting import format_value, sanitize_label, truncate_label
from nearkin.tables.calendar_features import SECONDS_PER_DAY, compute_calendar_feature
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.schema import ParsedTable, Schema

# An axis shows only this many of the most frequent levels.
_MAX_LEVELS = 12
# If the middle 98% of the rows span less than this fraction of the range, outliers are clipped.
_MIN_INLIER_RANGE_FRACTION = 0.6
_MARGIN_FRACTION = 0.05
# Parsed dates and times are in seconds. Matplotlib's dates are in days.
_SECONDS_PER_UNIT = {"number": 1, "date": SECONDS_PER_DAY, "time": 3600}
# The years 1 to 9999, which is all that Matplotlib's date axis supports.
_DATE_RANGE_DAYS = (-719_162, 2_932_896)


@dataclass(frozen=True)
class AxisScale:
    """The range and type of an axis. `levels`, if any, are at the coordinates 0, 1, 2 and so on."""

    name: str
    low: float
    high: float
    kind: Literal["number", "date", "time"] = "number"
    levels: tuple[str, ...] = ()

    @classmethod
    def from_values(
        cls, name: str, values: Floats, kind: Any = "number", keep_outliers: bool = False
    ) -> Self:
        valid = values[~np.isnan(values)].astype(np.float64)
        low, p01, p99, high = np.quantile(valid if len(valid) else [0], [0, 0.01, 0.99, 1])
        if not keep_outliers and 0 < p99 - p01 < _MIN_INLIER_RANGE_FRACTION * (high - low):
            low, high = max(low, p01 - (p99 - p01) / 4), min(high, p99 + (p99 - p01) / 4)
        # `keep_outliers` is used for few rows, which need space for their labels.
        margin = _MARGIN_FRACTION * (2.5 if keep_outliers else 1) * (high - low)
        margin = margin or max(0.5, _MARGIN_FRACTION * abs(high) * (kind == "number"))
        limits = _DATE_RANGE_DAYS if kind == "date" else (-np.inf, np.inf)
        low, high = np.clip([low - margin, high + margin], *limits).tolist()
        return cls(name, low, high, kind)

    @classmethod
    def from_levels(cls, name: str, levels: list[str]) -> Self:
        return cls(name, -0.5, len(levels) - 0.5, levels=tuple(levels))

    def compute_bin_centers(self, bin_count: int) -> Floats:
        return self.low + (np.arange(bin_count) + 0.5) * ((self.high - self.low) / bin_count)

    def is_in_range(self, coordinates: Floats) -> AnyArray:
        return (self.low <= coordinates) & (coordinates <= self.high)  # False for NaN.


@dataclass(frozen=True)
class ColumnAxis:
    """Converts between one column of a `ParsedTable` and coordinates on `scale`."""

    scale: AxisScale
    # `column_index` refers to the table's `codes` if `is_categorical`, and else to its `numbers`.
    is_categorical: bool
    column_index: int
    # The features in the columns that follow a date.
    calendar_features: tuple[str, ...] = ()
    # The parsed value of each of `scale.levels`.
    level_values: AnyArray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_sample(
        cls,
        schema: Schema,
        position: int,
        sample: ParsedTable,
        discrete: bool = False,
        query: ParsedTable | None = None,
    ) -> Self:
        """Fit an axis to `sample`. With `discrete`, a numeric column is treated as levels.

        With `query`, the axis includes that row and clips no outlier.
        """
        column = schema.columns[position]
        name, is_categorical = sanitize_label(column.name), column.role == "category"
        sources = schema.category_sources if is_categorical else schema.numeric_sources
        index = sources.index(position)
        values = _get_column_values(sample, is_categorical, index)
        if query is not None:  # Repeated, so that its level is the most frequent.
            query_values = _get_column_values(query, is_categorical, index)
            values = np.append(values, query_values.repeat(len(values)))
        if column.levels or (discrete and column.role == "number"):
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            frequent = distinct[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]]
            values = np.sort(frequent) if len(frequent) else np.zeros(1)
            scale = AxisScale.from_levels(name, [format_parsed_value(column, x) for x in values])
            return cls(scale, is_categorical, index, level_values=values)
        kind = {"datetime": "date", "time": "time"}.get(column.role, "number")
        coordinates = values / _SECONDS_PER_UNIT[kind]
        scale = AxisScale.from_values(name, coordinates, kind, keep_outliers=query is not None)
        return cls(scale, is_categorical, index, column.calendar_features)

    def get_coordinates(self, table: ParsedTable) -> Floats:
        """Return each row's coordinate, or NaN for a missing value or an omitted level."""
        values = _get_column_values(table, self.is_categorical, self.column_index)
        if not self.scale.levels:
            return values / _SECONDS_PER_UNIT[self.scale.kind]
        level_indices = np.searchsorted(self.level_values, values)
        return np.where(np.isin(values, self.level_values), level_indices, np.nan)

    def set_coordinates(self, table: ParsedTable, coordinates: Floats) -> None:
        """Overwrite the column in `table` with the values at `coordinates`."""
        if self.scale.levels:
            values = self.level_values[np.rint(coordinates).astype(int)]
        else:
            values = coordinates * _SECONDS_PER_UNIT[self.scale.kind]
        (table.codes if self.is_categorical else table.numbers)[:, self.column_index] = values
        for index, feature in enumerate(self.calendar_features, self.column_index + 1):
            table.numbers[:, index] = compute_calendar_feature(values, feature)


def _get_column_values(table: ParsedTable, is_categorical: bool, index: int) -> Floats:
    """Return one column, with NaN for a missing value or an unseen level."""
    if is_categorical:
        return np.where(table.codes[:, index] < 0, np.nan, table.codes[:, index])
    return table.numbers[:, index].astype(np.float64)


def find_columns(schema: Schema, columns: Any) -> list[int]:
    """Return the positions of one or two columns, each given by its name or position."""
    keys = list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
    positions = [_find_column(schema, key) for key in keys[:3]]
    if len(positions) not in (1, 2) or len(set(positions)) < len(positions):
        raise InputError(f"columns must name one column or two different ones, not {columns!r}.")
    return positions


def _find_column(schema: Schema, key: Any) -> int:
    names, position = [column.name for column in schema.columns], None
    if isinstance(key, numbers.Integral) and -len(names) <= int(key) < len(names):
        position = int(key) % len(names)
    elif isinstance(key, str):
        position = NameMatcher(names).find_index(key)
    if position is None:
        raise InputError(
            f"The model has no column {key!r}.{format_suggestion(str(key), names)} "
            f"Pass a column's name, or its position from 0 to {len(names) - 1}."
        )
    if not (column := schema.columns[position]).is_used:
        raise InputError(
            f'The model does not use the column "{column.name}" ({column.role}: '
            f"{column.reason}), so it changes no prediction. Choose another."
        )
    if column.extractor:
        raise InputError(
            f'The column "{column.name}" has the role "{column.role}", so it cannot be an axis. '
            "Choose another, or pass columns=None."
        )
    return position


def format_parsed_value(column: ColumnSpec, value: float) -> str:
    """Format a parsed value as the column's level, date, time or number."""
    if np.isnan(value):
        return "empty"
    if column.levels:
        return column.levels[int(value)]
    if column.role == "datetime":
        return str(np.datetime64(int(value), "s").astype("M8[D]"))
    if column.role == "time":
        return "{}:{:02}".format(*divmod(int(value // 60), 60))
    return format_value(float(value))


def format_assignment(column: ColumnSpec, value: float) -> str:
    """Return "name = value"."""
    texts = column.name, format_parsed_value(column, value)
    return " = ".join(truncate_label(text, 24) for text in texts)


def get_values_by_column(schema: Schema, table: ParsedTable) -> dict[int, Floats]:
    """Map the position of each used column to its parsed values, with NaN if missing."""
    values = {}
    for is_categorical, sources in (False, schema.numeric_sources), (True, schema.category_sources):
        for index, source in enumerate(sources):
            if source not in values:  # A date precedes its calendar features.
                values[source] = _get_column_values(table, is_categorical, index)
    return values


def compute_median_row(schema: Schema, table: ParsedTable) -> ParsedTable:
    """Return a row of medians and modes. A value is missing if it is in most rows."""
    sorted_numbers = np.sort(table.numbers, axis=0)  # NaN sorts last.
    valid_counts = np.count_nonzero(~np.isnan(sorted_numbers), axis=0)
    ranks = np.where(2 * valid_counts >= len(sorted_numbers), (valid_counts - 1) // 2, -1)
    medians = np.take_along_axis(sorted_numbers, ranks[None], axis=0)
    for index, source in enumerate(schema.numeric_sources):
        features = schema.columns[source].calendar_features
        if features and schema.numeric_sources.index(source) == index:
            for feature_index, feature in enumerate(features, index + 1):
                medians[:, feature_index] = compute_calendar_feature(medians[:, index], feature)
    histograms = (np.unique(codes, return_counts=True) for codes in table.codes.T)
    modes = np.array([[codes[counts.argmax()] for codes, counts in histograms]], np.int32)
    return ParsedTable(medians, modes)

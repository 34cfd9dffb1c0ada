"""Selects the stored rows that are older than a date, for `forget` and `--forget-before`."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import is_stored
from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.parameter_names import format_parameter
from nearkin.tables import datetimes
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.conversion import encode_numbers, to_wall_clock
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.numpy_adapter import read_array
from nearkin.tables.type_inference import infer_column


class ExpiredRows(NamedTuple):
    """The ids of the rows before the cutoff, and the count of rows without a date, which stay."""

    column_name: str
    row_ids: Ints
    undated_count: int


def find_expired_rows(model: AutoModel, before: Any, column_name: str | None) -> ExpiredRows:
    """Compare `before` with the named column, or else the time column or the only date column."""
    position = _find_date_column(model, column_name)
    column, values = model.schema.columns[position], model.dataset.table.get_column(position)
    if column.role == "constant":  # Such as a monthly snapshot's date, which updates have extended.
        column = infer_column(values, True, False)[0]
    if column.role not in ("datetime", "number") or not is_stored(model.dataset.table, position):
        raise InputError(
            f'The model stores no varying dates or numbers of "{column.name}", whose role is '
            f"{column.role}. Name another column with {format_parameter('column')}."
        )
    cutoff = (
        _parse_date(before, column) if column.role == "datetime" else _parse_number(before, column)
    )
    times = encode_numbers(column, values, "float64")[0]
    return ExpiredRows(
        column.name, model.dataset.row_ids[times < cutoff], int(np.isnan(times).sum())
    )


def _find_date_column(model: AutoModel, name: str | None) -> int:
    names = [column.name for column in model.schema.columns]
    if name:
        if (position := NameMatcher(names).find_index(str(name))) is None:
            hint = format_suggestion(str(name), names) or f" Its columns are {format_names(names)}."
            raise InputError(f'The model has no column "{name}".{hint}')
        return position
    if model.time_order:
        return model.time_order.column_index
    date_names = [column.name for column in model.schema.columns if column.role == "datetime"]
    if len(date_names) == 1:
        return names.index(date_names[0])
    problem = (
        f"several date columns, {format_names(date_names)}" if date_names else "no date column"
    )
    raise InputError(
        f"The model has {problem}. Name the column to compare {format_parameter('before')} with, "
        f"by {format_parameter('column')}."
    )


def _parse_date(value: Any, column: ColumnSpec) -> float:
    """Return wall-clock seconds in the zone of `column`.

    The column's order of day and month is not assumed, since a wrong guess would delete rows.
    """
    data = read_array(
        column.name, np.array([value], None if isinstance(value, np.generic) else object)
    )
    if data.kind == "datetime":
        seconds = to_wall_clock(column, data).values
    else:
        dates = datetimes.parse_dates(labels := data.to_labels(), None, column.first_year)
        # 01.02.2025 is day-first by convention, which a month-first column contradicts.
        is_conflict = column.day_first is False and datetimes.find_ambiguous_dotted(labels).any()
        if dates.is_ambiguous.any() or is_conflict:
            raise InputError(
                f'{format_parameter("before")} is "{value}", which could have the day or the month '
                "first. Write it as 2025-12-31."
            )
        seconds = datetimes.dates_to_wall_clock(dates, column.zone)[~dates.has_unknown_zone]
    if len(seconds) != 1 or np.isnan(seconds[0]):
        raise InputError(
            f'{format_parameter("before")} must be a date such as 2025-12-31, not "{value}".'
        )
    return float(seconds[0])


def _parse_number(value: Any, column: ColumnSpec) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError:
        pass
    raise InputError(
        f'"{column.name}" holds numbers, so {format_parameter("before")} must be one, '
        f'not "{value}".'
    )

"""Converts a `ColumnData` of any kind as its `ColumnSpec` prescribes, in training and after it."""

from dataclasses import replace

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.parameter_names import format_parameter
from nearkin.tables import datetimes, time_zones
from nearkin.tables.calendar_features import compute_calendar_feature
from nearkin.tables.column_data import ColumnData, ParseResult, ValueKind, format_role, quote_text
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.invalid_cells import collect_invalid_cells, report_invalid_cells
from nearkin.tables.matching import MISSING, UNSEEN, parse_boolean
from nearkin.tables.number_parsing import (
    OTHER_SEPARATOR,
    find_missing_markers,
    find_other_separator,
    is_missing_marker,
    parse_numbers,
    parse_with_either_separator,
)
from nearkin.tables.sentinels import mask_missing_values
from nearkin.tables.units import TIME_UNITS, Quantities, strip_unit

_KIND_DESCRIPTIONS = {"number": "a number", "datetime": "a date", "time": "a time of day"}
_SEPARATOR_NAMES = {".": "point", ",": "comma"}


def encode_codes(spec: ColumnSpec, data: ColumnData) -> AnyArray:
    """Return each row's level code. A marker such as NA is `MISSING` unless it is a level."""
    labels = mask_missing_values(data, spec.missing_values).to_labels()
    codes = spec.level_matcher.find_codes(labels.texts)
    for index in np.flatnonzero(codes == UNSEEN):
        codes[index] = MISSING if is_missing_marker(labels.texts[index]) else UNSEEN
    return labels.expand_to_rows(codes, MISSING)


def encode_numbers(spec: ColumnSpec, data: ColumnData, dtype: str) -> list[AnyArray]:
    """Return one array per entry of `spec.numeric_names`, within the range of `dtype`."""
    if spec.role == "datetime":
        data = to_wall_clock(spec, data)
        features = [compute_calendar_feature(data.values, name) for name in spec.calendar_features]
        return [data.expand_to_rows(values, np.nan) for values in (data.values, *features)]
    data = mask_missing_values(data, spec.missing_values)
    if spec.role == "number":
        data = mask_infinite(_to_numbers(spec, data), dtype)
    elif spec.role != "time":
        data = _to_ranks(spec, data)
    elif data.kind not in ("time", "duration"):
        labels = data.to_labels()
        data = apply_parsed(labels, datetimes.parse_times(labels), "time")
    if data.codes is None:
        return [data.values]
    return [data.expand_to_rows(data.values.astype(dtype, copy=False), np.nan)]


def find_unranked_rows(spec: ColumnSpec, data: ColumnData) -> AnyArray:
    """Mark the rows of a boolean or ordered column that are neither a level nor missing."""
    labels = mask_missing_values(data, spec.missing_values).to_labels()
    is_unranked = np.isnan(_to_ranks(spec, labels).values) & ~find_missing_markers(labels.texts)
    return labels.expand_to_rows(is_unranked, False)


def apply_parsed(
    labels: ColumnData, parsed: ParseResult, kind: ValueKind, advice: str = ""
) -> ColumnData:
    """Replace `labels` by `parsed.numbers`, and report the invalid ones."""
    report_invalid_cells(labels, parsed.is_invalid, f"is not {_KIND_DESCRIPTIONS[kind]}.", advice)
    return replace(labels, kind=kind, values=parsed.numbers)


def apply_dates(
    labels: ColumnData, dates: datetimes.DateParseResult, zone: str | None, advice: str = ""
) -> ColumnData:
    """Replace `labels` by wall-clock timestamps in `zone`, and report the invalid ones."""
    if dates.day_first is not None:
        order = f" In this column the {'day' if dates.day_first else 'month'} comes first"
        option = f"; {format_parameter('dates')} sets the order." if labels.origin else "."
        advice = order + option + advice
    problem = "has an unknown or ambiguous time zone. Replace it with an offset such as +09:00."
    labels.raise_if_any(dates.has_unknown_zone, problem)
    remedy = f'fit with {format_role(labels.name, "day-first")} or "month-first"'
    if labels.origin:
        options = (format_parameter("dates", name) for name in datetimes.DATE_ORDERS)
        remedy = f"pass {' or '.join(options)}"
    problem = f"could have the day or the month first. Write dates as 2025-12-31, or {remedy}."
    labels.raise_if_any(dates.is_ambiguous, problem)
    data = apply_parsed(labels, dates.parsed, "datetime", advice)
    return replace(data, values=datetimes.dates_to_wall_clock(dates, zone), zone=None)


def to_wall_clock(spec: ColumnSpec, data: ColumnData) -> ColumnData:
    """Return wall-clock timestamps in `spec.zone`, or in `data.zone` if that is None."""
    if data.kind == "datetime":
        return time_zones.remove_zone(data, spec.zone)
    labels = mask_missing_values(data, spec.missing_values).to_labels()
    file_order = datetimes.get_file_date_order(labels)
    day_first = spec.day_first if file_order is None else file_order
    dates = datetimes.parse_dates(labels, day_first, spec.first_year)
    if data.origin and file_order is None and spec.day_first is False:
        dates = dates._replace(is_ambiguous=datetimes.find_ambiguous_dotted(labels))
    return apply_dates(labels, dates, spec.zone)


def check_finite_values(data: ColumnData) -> None:
    """Raise `InputError` if a value is infinite in float64."""
    if data.values.dtype.kind == "f":
        problem = "is infinity, or too large for float64. Correct the cell, or leave it empty."
        data.raise_if_any(np.abs(data.values) > np.finfo(np.float64).max, problem)


def mask_infinite(data: ColumnData, dtype: str = "float64") -> ColumnData:
    """Report values that are infinite in `dtype` as invalid, and replace them with NaN."""
    if data.values.dtype.kind != "f":
        return data
    is_infinite = np.abs(data.values) > np.finfo(dtype).max
    if not is_infinite.any():
        return data
    report_invalid_cells(data, is_infinite, f"is infinity, or too large for {dtype}.")
    return replace(data, values=np.where(is_infinite, np.nan, data.values))


def _to_numbers(spec: ColumnSpec, data: ColumnData) -> ColumnData:
    if data.kind == "duration" and spec.unit not in (None, *TIME_UNITS):
        problem = f'is a duration in seconds, but this column is in "{spec.unit}".'
        report_invalid_cells(data, ~np.isnan(data.values), problem)
        return replace(data, values=np.full(len(data.values), np.nan))
    if data.kind in ("number", "boolean", "duration"):
        return data
    labels = data.to_labels()
    quantities, separator = strip_unit(labels, spec.unit), spec.decimal_separator
    if origin := data.origin:
        parsed = origin.locale.parse_numbers(origin.column_index, quantities.data, separator)
        spec = replace(spec, decimal_separator=data.decimal_separator or separator)
    else:  # 12,5 is unambiguous, whatever the training separator was.
        parsed = parse_with_either_separator(quantities.data.values, separator)
    return apply_numbers(spec, labels, quantities, parsed)


def apply_numbers(
    spec: ColumnSpec, data: ColumnData, quantities: Quantities, parsed: ParseResult, hint: str = ""
) -> ColumnData:
    """Replace `data` by `parsed.numbers`, and report each invalid one with its cause."""
    separator, has_other_unit = spec.decimal_separator, quantities.has_other_unit
    is_invalid = parsed.is_invalid & ~has_other_unit
    has_other_separator = find_other_separator(quantities.data.values, is_invalid, separator)
    numbers = np.where(has_other_unit, np.nan, parsed.numbers * quantities.factors)
    with collect_invalid_cells():
        unit = "a duration" if spec.unit in TIME_UNITS else f'in "{spec.unit}"'
        problem = f"has another unit: each cell of this column is {unit}."
        report_invalid_cells(data, has_other_unit, problem, hint)
        if has_other_separator.any():
            problem = f"is not a number with a decimal {_SEPARATOR_NAMES[separator]}."
            remedy = _format_separator_advice(quantities.data, parsed, separator)
            report_invalid_cells(data, has_other_separator, problem, remedy + hint)
        result = ParseResult(numbers, is_invalid & ~has_other_separator)
        return apply_parsed(data, result, "number", hint)


def _format_separator_advice(labels: ColumnData, parsed: ParseResult, separator: str) -> str:
    """Advise on a column with the other decimal separator. No option fits a column with both."""
    other = parse_numbers(labels.values, OTHER_SEPARATOR[separator])
    examples = np.flatnonzero(~parsed.is_invalid & other.is_invalid)
    if not len(examples) and labels.origin and labels.origin.locale.has_decimal_option:
        return f" Omit {format_parameter('decimal')}, so that each column shows its own."
    example = f" as in {quote_text(labels.texts[examples[0]])}" if len(examples) else ""
    return f" Write all numbers of this column with a {_SEPARATOR_NAMES[separator]}{example}."


def _to_ranks(spec: ColumnSpec, data: ColumnData) -> ColumnData:
    """Map levels to their ranks. An unseen level has no rank, so it becomes NaN."""
    if spec.role == data.kind == "boolean":
        return data
    labels = data.to_labels()
    ranks = spec.level_matcher.find_codes(labels.texts)
    if spec.role == "boolean":
        for index in np.flatnonzero(ranks == UNSEEN):
            ranks[index] = parse_boolean(labels.texts[index])
    return replace(labels, kind="number", values=np.where(ranks == UNSEEN, np.nan, ranks))


def normalize_values(
    spec: ColumnSpec, data: ColumnData, kind: ValueKind, zone: str | None
) -> ColumnData:
    """Rewrite `data` for storage in a column of `kind` and `zone`, preserving how `spec` parses it.

    Stored values lose their file's locale, which may differ from that of `spec`.
    """
    is_same_type = (data.kind, data.zone) == (kind, zone)
    if spec.role == "number" and not (is_same_type and _is_locale_independent(spec, data)):
        values = encode_numbers(spec, data, "float64")[0].astype(np.float64)
        numbers = ColumnData(data.name, "duration" if kind == "duration" else "number", values)
        if kind != "label":
            return numbers
        labels = numbers.to_labels()
        texts = [text.replace(".", spec.decimal_separator) for text in labels.texts]
        return replace(labels, values=np.array(texts, object))
    if spec.role == "datetime":
        order = datetimes.get_file_date_order(data) if data.kind == "label" else None
        if not is_same_type or order not in (None, spec.day_first):
            return to_wall_clock(spec, data)
    if spec.role == "time" and not is_same_type:
        seconds = encode_numbers(spec, data, "float64")[0]
        return ColumnData(data.name, "time" if kind == "label" else kind, seconds)
    if spec.role == "boolean" and not is_same_type:
        labels = data.to_labels()
        distinct = replace(labels, codes=np.arange(len(labels.values)))
        pairs = zip(labels.texts, encode_numbers(spec, distinct, "float64")[0], strict=True)
        texts = [text if np.isnan(rank) else spec.levels[int(rank)] for text, rank in pairs]
        return replace(labels, values=np.array(texts, object))
    return data


def _is_locale_independent(spec: ColumnSpec, data: ColumnData) -> bool:
    """Return whether `data` parses to the same numbers as text without an origin."""
    if data.kind != "label":
        return data.kind != "boolean"
    has_same_separator = data.decimal_separator in (None, spec.decimal_separator)
    return has_same_separator and set(map(type, data.values)) <= {str}

"""Infers a column's `ColumnSpec` from its training values, including numbers and dates in text."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables import conversion, datetimes, id_detection, units
from nearkin.tables.block_detection import (
    detect_block,
    detect_undeclared_paths,
    get_role_from_suffix,
)
from nearkin.tables.calendar_features import select_calendar_features
from nearkin.tables.column_data import (
    ColumnData,
    ParseResult,
    ValueKind,
    format_role,
    quote_text,
    to_text,
)
from nearkin.tables.column_spec import ColumnSpec, Role
from nearkin.tables.id_detection import has_id_name, sample_values
from nearkin.tables.matching import BOOLEAN_LITERALS, find_typos
from nearkin.tables.number_parsing import (
    find_other_separator,
    infer_numbers,
    is_missing_marker,
    parse_numbers,
)
from nearkin.tables.two_digit_years import POSIX_FIRST_YEAR, choose_first_year

# Words in up to this fraction of the rows are typos. More often, as in 0, 1, 3+, they are levels.
_MAX_INVALID_FRACTION = 0.01
# With this many distinct numbers, and ten for each distinct word, a column is no category
# however often its words occur.
_HIGH_CARDINALITY = 30
# Nor is it one if numbers fill this fraction of its rows, however many distinct words it has.
_MIN_NUMERIC_FRACTION = 0.8
# In a small table, this many distinct numbers are enough if they rarely repeat.
_MIN_DISTINCT_NUMBERS = 8
_FILE_NAME_SAMPLE_SIZE = 20
# More distinct values than this cannot all be two boolean literals and missing markers.
_MAX_BOOLEAN_SPELLINGS = 30
# Words such as 12A and C8 in this fraction of the rows suggest that the numbers are labels too.
_MIN_LABEL_FRACTION = 0.05
_UPPERCASE_LABEL = re.compile(r"[A-Z][A-Z/. -]*\d+[A-Z]*|\d+[A-Z]{1,2}")
_NUMERIC_RANGE = re.compile(r"[<>~≤≥]=? ?\d.*|[\d.,]+ ?(?:[-\N{EN DASH}]|to) ?[\d.,]+.*")
_DOTTED_MONTH = re.compile(r"(?:0\d|1[0-2])\.(?:19|20)\d\d")
_ROLES_BY_KIND: dict[ValueKind, tuple[Role, str]] = {
    "number": ("number", "numbers"),
    "duration": ("number", "durations, in seconds"),
    "boolean": ("boolean", "true or false"),
    "datetime": ("datetime", "dates"),
    "time": ("time", "times of day"),
}


class ParseCandidate(NamedTuple):
    """The result of parsing a column of labels in one role. Nothing is reported until applied."""

    spec: ColumnSpec
    parsed: ParseResult
    apply_result: Callable[[str], ColumnData]  # Takes advice for the error about invalid cells.
    # Marks the invalid values that are numbers with another unit or decimal separator.
    is_numeric: AnyArray | None = None


def try_parse_times(labels: ColumnData) -> ParseCandidate:
    spec, parsed = create_typed_spec(labels.name, "time"), datetimes.parse_times(labels)
    return ParseCandidate(spec, parsed, partial(conversion.apply_parsed, labels, parsed, "time"))


def try_parse_numbers(labels: ColumnData, unit: str | None = None) -> ParseCandidate:
    """Parse `labels` as numbers in `unit`, which defaults to their most frequent unit."""
    unit, origin = unit or units.infer_unit(_sample_texts(labels)), labels.origin
    quantities = units.strip_unit(labels, unit)
    values, has_other_unit = quantities.data.values, quantities.has_other_unit
    parsed, separator = infer_numbers(values)
    has_other_separator = find_other_separator(values, parsed.is_invalid, separator)
    if (file_separator := labels.decimal_separator) and file_separator != separator:
        parsed, separator = parse_numbers(values, file_separator), file_separator
    reason = _format_number_reason(labels, unit, separator)
    spec = ColumnSpec(labels.name, "number", reason, decimal_separator=separator, unit=unit)

    def apply_result(advice: str) -> ColumnData:
        result = parsed
        if origin and not file_separator and not has_other_separator.any():
            # This raises for a value that the file's locale leaves ambiguous.
            result = origin.locale.parse_numbers(origin.column_index, quantities.data, separator)
        return conversion.apply_numbers(spec, labels, quantities, result, advice)

    numbers = np.where(has_other_unit, np.nan, parsed.numbers)
    in_unit = ParseResult(numbers, parsed.is_invalid | has_other_unit)
    return ParseCandidate(spec, in_unit, apply_result, has_other_separator | has_other_unit)


def _format_number_reason(labels: ColumnData, unit: str | None, separator: str) -> str:
    if unit in units.TIME_UNITS:
        return "durations, in seconds"
    reason = "numbers" if labels.origin else "numbers typed as text"
    if unit == units.MAGNITUDE_UNIT:
        reason += ", with k for thousand and M for million"
    elif unit and unit[-1].isalnum():
        reason += f", in {unit}"
    return reason + (", with a decimal comma" if separator == "," and not labels.origin else "")


def try_parse_dates(labels: ColumnData, day_first: bool | None = None) -> ParseCandidate:
    """Parse `labels` as dates. `day_first` defaults to the file's order, or else is inferred."""
    if day_first is None and (day_first := datetimes.get_file_date_order(labels)) is None:
        dates = datetimes.infer_dates(labels)
    else:
        dates = datetimes.parse_dates(labels, day_first)
    reason = {None: "dates", True: "dates, day first", False: "dates, month first"}[dates.day_first]
    spec = ColumnSpec(labels.name, "datetime", reason, day_first=dates.day_first)
    if dates.is_short_year.any():
        first_year = choose_first_year(labels.name, dates.parsed.numbers, dates.is_short_year)
        reason += f", in {first_year} to {first_year + 99} if the year has two digits"
        spec = replace(spec, reason=reason, first_year=first_year, has_short_years=True)
        if first_year != POSIX_FIRST_YEAR:
            dates = datetimes.parse_dates(labels, dates.day_first, first_year)
    zone = datetimes.find_modal_zone(dates)
    apply_result = partial(conversion.apply_dates, labels, dates, zone)
    return ParseCandidate(replace(spec, zone=zone), dates.parsed, apply_result)


# In order of precedence: 10:30 is also a duration, and 20251231 also a date.
PARSERS_BY_ROLE: dict[str, Callable[[ColumnData], ParseCandidate]] = {
    "time": try_parse_times,
    "number": try_parse_numbers,
    "datetime": try_parse_dates,
}


def infer_text_type(
    labels: ColumnData, category_option: str = ""
) -> tuple[ColumnSpec, ColumnData] | None:
    """Return the spec and the parsed data if `labels` are times, numbers or dates, or else None.

    An error advises `category_option` to keep them as labels. It defaults to the role "category".
    """
    fallback = None
    for role, parse in PARSERS_BY_ROLE.items():
        if not len(labels.values) or not _is_sample_parsable(labels, parse):
            continue
        if role == "number" and id_detection.are_zero_padded_codes(labels):
            return None
        if role == "number" and all(map(_DOTTED_MONTH.fullmatch, _sample_texts(labels))):
            continue
        if role == "datetime" and datetimes.are_month_days(labels):
            continue
        candidate = parse(labels)
        if candidate.spec.unit is not None and labels.name and has_id_name(labels.name):
            return None  # The unit is the suffix of an id.
        numbers, is_invalid = candidate.parsed
        if not is_invalid.any():
            return candidate.spec, candidate.apply_result("")
        is_unitless_number = role == "number" and candidate.spec.unit is None
        if is_unitless_number and id_detection.are_alphanumeric_codes(
            labels, ~np.isnan(numbers), is_invalid
        ):
            return None
        without_locale = parse(replace(labels, origin=None)) if labels.origin else candidate
        if _has_only_typos(labels, without_locale):
            fallback = fallback or candidate
    if fallback is None:
        return None
    option = category_option or format_role(labels.name, "category")
    advice = f" If the column holds categories, fit with {option}."
    return fallback.spec, fallback.apply_result(advice)


def _sample_rows(data: ColumnData) -> AnyArray:
    """Return the values of a sample of non-missing rows, with repetitions."""
    if data.codes is None:
        return sample_values(data.values)
    return data.values[sample_values(data.codes[data.codes >= 0])]


def _sample_texts(data: ColumnData) -> list[str]:
    return [text for text in map(to_text, _sample_rows(data)) if not is_missing_marker(text)]


def _is_sample_parsable(labels: ColumnData, parse: Callable[[ColumnData], ParseCandidate]) -> bool:
    """Return whether enough distinct values, or enough rows, are valid to parse the column."""
    distinct = sample_values(labels.values)
    is_complete = len(distinct) == len(labels.values)
    for values in [distinct] if is_complete else [distinct, _sample_rows(labels)]:
        # Without the locale, so that a wrong option causes an error and not a category column.
        candidate = parse(replace(labels, values=values, codes=None, origin=None))
        is_valid = np.isfinite(candidate.parsed.numbers)
        if candidate.is_numeric is not None and is_valid.any():
            is_valid |= candidate.is_numeric
        if is_valid.sum() > (0 if is_complete else len(values) / 2):
            return True
    return False


def _has_only_typos(labels: ColumnData, candidate: ParseCandidate) -> bool:
    """Return whether the values that do not parse are invalid cells, and not category levels."""
    is_valid, is_invalid = ~np.isnan(candidate.parsed.numbers), candidate.parsed.is_invalid
    counts = labels.count_values()
    valid_rows, invalid_rows = counts[is_valid].sum(), counts[is_invalid].sum()
    if is_valid.sum() >= max(_HIGH_CARDINALITY, 10 * is_invalid.sum()):
        return True
    if invalid_rows <= min(valid_rows / 4, max(1, _MAX_INVALID_FRACTION * valid_rows)):
        return True
    if candidate.is_numeric is not None:
        is_valid, is_invalid = is_valid | candidate.is_numeric, is_invalid & ~candidate.is_numeric
        if candidate.spec.unit is None and not is_invalid.any():
            return True  # Both decimal separators occur.
        valid_rows, invalid_rows = counts[is_valid].sum(), counts[is_invalid].sum()
    if is_valid.sum() < min(_HIGH_CARDINALITY, max(_MIN_DISTINCT_NUMBERS, valid_rows / 2)):
        return False
    words = [to_text(value) for value in sample_values(labels.values[is_invalid])]
    codes = list(filter(_UPPERCASE_LABEL.fullmatch, words))
    has_codes = 2 * len(codes) > len(words) and not id_detection.are_measurements(codes)
    if has_id_name(labels.name) or (has_codes and invalid_rows >= _MIN_LABEL_FRACTION * valid_rows):
        return False
    numeric_words = [w for w in words if _NUMERIC_RANGE.fullmatch(w) or units.split_quantity(w)[1]]
    min_fraction = 0.5 if 2 * len(numeric_words) > len(words) else _MIN_NUMERIC_FRACTION
    return bool(valid_rows >= min_fraction * (valid_rows + invalid_rows))


def infer_column(
    data: ColumnData, has_name: bool, is_only_column: bool
) -> tuple[ColumnSpec, ColumnData]:
    """Return the column's spec, and `data` with any text parsed."""
    if block_spec := detect_block(data):
        return block_spec, data
    data.check_scalar_cells()
    if data.kind != "label":
        spec = create_typed_spec(data.name, data.kind, data.zone)
    elif not (data.is_categorical or _has_media_names(data)) and (
        inferred := infer_text_type(data)
    ):
        spec, data = inferred
    else:
        return _infer_from_labels(data, has_name), data
    data = conversion.mask_infinite(data)
    is_varying = len(data.values) and np.fmin.reduce(data.values) < np.fmax.reduce(data.values)
    if not is_varying and (constant := detect_constant(data.name, data.get_present_mask().mean())):
        return constant, data
    may_be_id = data.kind == "number" and has_name and not is_only_column
    if may_be_id and id_detection.is_numeric_id(data):
        return ColumnSpec(data.name, "id", "named like an id, and its numbers do not repeat"), data
    return add_calendar_features(spec, data)


def _has_media_names(labels: ColumnData) -> bool:
    """Return whether most labels are named like "17.png", which is no number with a unit."""
    sample = labels.values[:_FILE_NAME_SAMPLE_SIZE]
    return 2 * sum(bool(get_role_from_suffix(str(name).strip())) for name in sample) > len(sample)


def create_typed_spec(name: str, kind: ValueKind, zone: str | None = None) -> ColumnSpec:
    """Return the spec that the value kind `kind` implies."""
    levels = ("False", "True") if kind == "boolean" else ()
    return ColumnSpec(name, *_ROLES_BY_KIND[kind], levels=levels, zone=zone)


def detect_constant(name: str, present_fraction: float) -> ColumnSpec | None:
    """Return the spec of a column with at most one value, or None if its missingness varies."""
    if 0 < present_fraction < 1:
        return None
    reason = "the same in every row" if present_fraction else "always empty"
    return ColumnSpec(name, "constant", reason)


def add_calendar_features(spec: ColumnSpec, data: ColumnData) -> tuple[ColumnSpec, ColumnData]:
    """Complete the spec of a datetime column, and return any other unchanged."""
    if spec.role != "datetime":
        return spec, data
    data = conversion.to_wall_clock(spec, data)
    features = select_calendar_features(data.values)
    reason = f"{spec.reason}, with their {', '.join(features)}" if features else spec.reason
    first_year = spec.first_year or choose_first_year(spec.name, data.values)
    return replace(spec, calendar_features=features, reason=reason, first_year=first_year), data


def find_boolean_levels(labels: ColumnData) -> tuple[str, str] | None:
    """Return the original spellings of false and true, if `labels` are one pair of literals."""
    if len(labels.values) > _MAX_BOOLEAN_SPELLINGS:
        return None
    spellings = {text.lower(): text for text in sorted(labels.texts) if not is_missing_marker(text)}
    for false, true in BOOLEAN_LITERALS:
        if spellings.keys() == {false, true}:
            return spellings[false], spellings[true]
    return None


def create_category_spec(labels: ColumnData) -> ColumnSpec:
    levels = tuple(sorted(set(labels.texts)))
    reason = f"{len(levels):,} categories" if len(levels) != 1 else "one value, or a missing value"
    return ColumnSpec(labels.name, "category", reason, levels)


def _infer_from_labels(labels: ColumnData, has_name: bool) -> ColumnSpec:
    name = labels.name
    if not labels.is_categorical:
        role = None if labels.is_stored else detect_undeclared_paths(labels)
        if detected := id_detection.detect_id_or_text(labels, has_name):
            return ColumnSpec(name, "id", f"paths of {role} files") if role else detected
    spec = create_category_spec(labels)
    is_varying = len(spec.levels) > 1
    if not is_varying and (constant := detect_constant(name, labels.get_present_mask().mean())):
        return constant
    if order := labels.ordered_levels:
        return ColumnSpec(name, "ordered", f"{len(order):,} ordered levels", order)
    if levels := find_boolean_levels(labels):
        return ColumnSpec(name, "boolean", f"{levels[1]} or {levels[0]}", levels)
    if typos := find_typos(labels.texts, labels.count_values()):
        # `LevelMatcher` maps a typo to the only level with the same normalized key.
        remaining = np.array([level for level in spec.levels if level not in typos], object)
        spec = create_category_spec(ColumnData(name, "label", remaining))
        typo, level = map(quote_text, min(typos.items()))
        return replace(spec, reason=f"{spec.reason}; {typo} counts as {level}")
    return spec

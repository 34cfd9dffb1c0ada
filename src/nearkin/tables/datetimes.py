"""Parses dates and times of day.

dateutil guesses the order of day and month per value. Here one order applies to a whole column.
"""

import math
import re
from datetime import date, datetime, timedelta, timezone
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.calendar_features import SECONDS_PER_DAY
from nearkin.tables.column_data import EPOCH, ColumnData, ParseResult
from nearkin.tables.number_parsing import is_missing_marker, parse_values
from nearkin.tables.time_zones import resolve_zone, utc_to_wall_clock
from nearkin.tables.two_digit_years import POSIX_FIRST_YEAR, expand_year

# The standard library's month names depend on the process locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTHS |= {name[:3]: number for name, number in _MONTHS.items()} | {"sept": 9}

# Maps the name of a date order to `day_first`.
DATE_ORDERS = {"day-first": True, "month-first": False}
_EPOCH_ORDINAL = EPOCH.toordinal()
# The same few months over this many years are less likely than this many days of those months.
_MIN_DISTINCT_DAYS = 15

_MERIDIEM = r"\s*(?:(?P<meridiem>[ap])\.?m\.?)?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?=:|\s*[ap]\.?m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?"
    + _MERIDIEM
)
# After a date, 235959 (ISO 8601 basic format) and 11.59.59 (Oracle) are times too.
_CLOCK_AFTER_DATE = (
    r"(?P<hour>\d\d?)(?=:|\s*[ap]\.?m|\.\d\d\.\d\d|(?:\d\d){1,2}(?!\d))"
    r"(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?)?" + _MERIDIEM
)
# An offset, which overrides any name after it; or an IANA name or an abbreviation.
_ZONE = (
    r"\s*(?:(?P<offset>(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?)(?: ?[(\[][^()\[\]]+[)\]]| [a-z]{2,5})?"
    r"|(?P<zone>[a-z]+(?:/[-+\w]+)+|z|[a-z]{2,4}t|utc?|msk|wib|[a-z]t))?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_RECENT_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE_PATTERNS = (
    r"(?P<year>\d{4})(?P<sep>[-/. ])(?P<month>\d\d?|[a-z]{3,9})(?P=sep)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<sep>[-/.])(?P<next>\d\d?)(?P=sep)(?P<year>\d{4})",
    # With a short year, 1.2.10 is more likely a version than a date.
    r"(?P<first>\d\d?)/(?P<next>\d\d?)/(?P<year>\d\d)",
    r"(?P<first>\d\d)(?P<sep>[-.])(?P<next>\d\d)(?P=sep)(?P<year>\d\d)",
    rf"{_DAY}\.?(?:[-/ ]| of )?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_MONTH}(?:[-/]| +){_DAY}(?:,?[-/ ]|,){_YEAR}",
    rf"{_RECENT_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
)
# A month, a quarter or an ISO week stands for its first day.
_PERIOD_PATTERNS = (
    rf"{_MONTH},?[-/ ]?'?{_YEAR}",
    rf"{_RECENT_YEAR}(?:[-/](?=\d\d|[a-z])|/|m| (?=[a-z]))(?P<month>\d\d?|[a-z]{{3,9}})",
    rf"(?P<month>\d\d?)(?:[-/]|(?<=\d\d)\.){_RECENT_YEAR}",
    rf"{_RECENT_YEAR}[-/ ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]?{_RECENT_YEAR}",
    rf"{_RECENT_YEAR}-?w(?P<week>\d\d)(?:-?(?P<day>[1-7]))?",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME_SUFFIX = rf"(?:(?:[t:_]|,?\s+(?:at )?){_CLOCK_AFTER_DATE}{_ZONE})?"
_DATETIME_PATTERNS = (
    *(rf"{_WEEKDAY}{pattern}{_TIME_SUFFIX}" for pattern in _DATE_PATTERNS),
    *(rf"{pattern}{_TIME_SUFFIX}" for pattern in _PERIOD_PATTERNS[:3]),
    *_PERIOD_PATTERNS[3:],
    # C's ctime, and the output of date(1).
    rf"{_WEEKDAY}{_MONTH} +{_DAY},? {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    rf"{_WEEKDAY}{_DAY} {_MONTH} {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
)
_MONTH_AND_NUMBER = re.compile(rf"{_MONTH}(?P<sep>[-/ ]?)(?P<number>\d\d?)", re.IGNORECASE)
_ISO_DATETIMES = re.compile(
    r"(?:[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?\0)++", re.ASCII
)
_DOTTED_DATE = re.compile(r"(\d\d?)\.(\d\d?)\.")
_TIME = re.compile(rf"{_CLOCK}\s*(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?")
_DAY_AND_MONTH = re.compile(rf"{_WEEKDAY}\d\d?([-/.])\d", re.IGNORECASE)


class DateParseResult(NamedTuple):
    """A column's values as seconds since the epoch, each in the zone that it was written in."""

    parsed: ParseResult
    utc_offsets: AnyArray  # Seconds ahead of UTC, or NaN if the text has no zone.
    is_ambiguous: AnyArray  # Whether swapping day and month gives another valid date.
    day_first: bool | None
    is_short_year: AnyArray  # Whether the year has two digits.
    has_unknown_zone: AnyArray


class _ParsedDate(NamedTuple):
    seconds: float
    utc_offset: float = math.nan
    is_short_year: bool = False
    has_unknown_zone: bool = False


def parse_times(labels: ColumnData) -> ParseResult:
    """Parse `labels` as seconds since midnight."""
    return parse_values(labels.texts, _parse_time)


def parse_dates(
    labels: ColumnData, day_first: bool | None, first_year: int | None = None
) -> DateParseResult:
    """Parse `labels`. If `day_first` is None, each takes whichever order makes it a valid date."""
    dates = _parse_with_order(labels.texts, day_first is not False, first_year)
    if day_first is not None or not _has_day_and_month(labels):
        return dates._replace(day_first=day_first)
    return _merge_date_orders(labels, dates, _parse_with_order(labels.texts, False, first_year))


def infer_dates(labels: ColumnData) -> DateParseResult:
    """Parse `labels` in the order of day and month that leaves fewer of them invalid."""
    dates = _parse_with_order(labels.texts, True)
    if not _has_day_and_month(labels):
        return dates._replace(day_first=None)
    swapped = _parse_with_order(labels.texts, False)
    if margin := swapped.parsed.is_invalid.sum() - dates.parsed.is_invalid.sum():
        return dates if margin > 0 else swapped
    return _merge_date_orders(labels, dates, swapped)


def get_file_date_order(labels: ColumnData) -> bool | None:
    """Return `day_first`, if `labels` depend on it and their file determines it."""
    if (origin := labels.origin) and _has_day_and_month(labels):
        return origin.locale.get_day_first(origin.column_index)
    return None


def _has_day_and_month(labels: ColumnData) -> bool:
    """Return whether some label begins with two numbers, of which either could be the day."""
    return any(map(_DAY_AND_MONTH.match, labels.texts))


def find_ambiguous_dotted(labels: ColumnData) -> AnyArray:
    """Mark labels like 01.02.2025, which are day-first by convention but valid in both orders."""
    matches = map(_DOTTED_DATE.match, labels.texts)
    return np.array([bool(m and int(m[1]) != int(m[2]) <= 12) for m in matches], dtype=bool)


def are_month_days(labels: ColumnData) -> bool:
    """Return whether labels such as `Jun-23` are days without a year, rather than months."""
    texts = labels.texts
    if not any(map(_MONTH_AND_NUMBER.fullmatch, texts[:: len(texts) // 8 + 1])):
        return False
    matches = [match for match in map(_MONTH_AND_NUMBER.fullmatch, texts) if match]
    numbers = {int(match["number"]) for match in matches}
    if 2 * len(matches) < len(texts) or min(numbers) < 1 or max(numbers) > 31:
        return False
    if any(len(match["number"]) == 1 for match in matches) or min(numbers) < 5 < 29 < max(numbers):
        return True
    months = {_MONTHS.get(match["month"].lower(), 0) for match in matches}
    if all(match["sep"] == " " for match in matches):  # `Jun 23` is the usual format of a day.
        return len(numbers) > len(months)
    # A monthly or quarterly series over many years is not confined to one run of months.
    run_count = sum(month % 12 + 1 not in months for month in months)
    return run_count == 1 and len(numbers) >= _MIN_DISTINCT_DAYS


def _merge_date_orders(
    labels: ColumnData, dates: DateParseResult, swapped: DateParseResult
) -> DateParseResult:
    # Dotted dates are day-first by convention, so they are never ambiguous.
    matches = map(_DAY_AND_MONTH.match, labels.texts)
    is_undotted = np.array([match is not None and match[1] != "." for match in matches], dtype=bool)
    return DateParseResult(
        dates.parsed.with_fallback(swapped.parsed),
        np.where(dates.parsed.is_invalid, swapped.utc_offsets, dates.utc_offsets),
        is_undotted & (np.abs(dates.parsed.numbers - swapped.parsed.numbers) > 0),
        None,
        dates.is_short_year | swapped.is_short_year,
        dates.has_unknown_zone | swapped.has_unknown_zone,
    )


def _parse_with_order(
    texts: list[str], day_first: bool, first_year: int | None = None
) -> DateParseResult:
    no_flags = np.zeros(len(texts), dtype=bool)
    if (seconds := _parse_iso_dates(texts)) is not None:
        parsed, offsets = ParseResult(seconds, no_flags), np.full(len(texts), np.nan)
        return DateParseResult(parsed, offsets, no_flags, day_first, no_flags, no_flags)
    results, is_invalid = [], no_flags.copy()
    for index, text in enumerate(texts):
        if (result := _parse_date(text, day_first, first_year or POSIX_FIRST_YEAR)) is None:
            is_invalid[index] = not is_missing_marker(text)
        results.append(result or _ParsedDate(math.nan))
    fields = np.fromiter(chain.from_iterable(results), np.float64).reshape(-1, 4)
    seconds, offsets, short_years, unknown_zones = fields.T
    parsed = ParseResult(seconds.copy(), is_invalid)
    return DateParseResult(parsed, offsets, no_flags, day_first, short_years > 0, unknown_zones > 0)


def _parse_iso_dates(texts: list[str]) -> AnyArray | None:
    """Parse `texts` in one NumPy call, if all are like 2025-12-31 or 2025-12-31 23:59:59."""
    if not _ISO_DATETIMES.fullmatch("\0".join(texts) + "\0"):
        return None
    try:
        return np.array(texts, "M8[us]").view(np.int64) / 1e6
    except ValueError:
        return None


@cache
def _compile_date_patterns() -> list[re.Pattern[str]]:
    """Compile on first use, to keep imports fast."""
    return [re.compile(pattern, re.IGNORECASE) for pattern in _DATETIME_PATTERNS]


def _parse_date(text: str, day_first: bool, first_year: int) -> _ParsedDate | None:
    if text[4:5] == text[7:8] == "-" and text[10:11] in ("", "T", " "):
        try:
            timestamp = datetime.fromisoformat(text)
        except ValueError:
            pass
        else:
            seconds = (timestamp.replace(tzinfo=None) - EPOCH).total_seconds()
            offset = timestamp.utcoffset()
            return _ParsedDate(seconds, math.nan if offset is None else offset.total_seconds())
    if text.isalpha():
        return None
    for pattern in _compile_date_patterns():
        if match := pattern.fullmatch(text):
            try:
                return _build_date(match.groupdict(), day_first, first_year)
            except ValueError, OverflowError:
                return None
    return None


def _build_date(fields: dict[str, str], day_first: bool, first_year: int) -> _ParsedDate | None:
    day, month = fields.get("day") or "1", fields.get("month", "").lower()
    if "first" in fields:
        day, month = (fields["first"], fields["next"])[:: 1 if day_first else -1]
    year, is_short_year = int(fields["year"]), len(fields["year"]) == 2
    if is_short_year:
        year = expand_year(year, first_year)
    if "week" in fields:
        calendar_date = date.fromisocalendar(year, int(fields["week"]), int(day))
    elif "quarter" in fields:
        calendar_date = date(year, 3 * int(fields["quarter"]) - 2, 1)
    else:
        calendar_date = date(year, _MONTHS.get(month) or int(month), int(day))
    seconds = _to_seconds_of_day(fields) if fields.get("hour") else 0
    if seconds is None:
        return None
    seconds += (calendar_date.toordinal() - _EPOCH_ORDINAL) * SECONDS_PER_DAY
    parsed = _ParsedDate(seconds, math.nan, is_short_year, False)
    if not (zone_name := fields.get("offset") or fields.get("zone")):
        return parsed
    zone = resolve_zone(zone_name, prefer_abbreviation=True)
    if zone is None or (offset := zone.utcoffset(EPOCH + timedelta(seconds=seconds))) is None:
        return parsed._replace(has_unknown_zone=True)
    return parsed._replace(utc_offset=offset.total_seconds())


def _parse_time(text: str) -> float | None:
    if match := _TIME.fullmatch(text.lower()):
        return _to_seconds_of_day(match.groupdict())
    return math.nan if is_missing_marker(text) else None


def _to_seconds_of_day(fields: dict[str, str]) -> float | None:
    hour, minute = int(fields["hour"]), int(fields["minute"] or 0)
    second = float((fields["second"] or "0").replace(",", "."))
    if hour > (12 if fields["meridiem"] else 23) or minute > 59 or second >= 61:
        return None
    if fields["meridiem"]:
        hour = hour % 12 + (12 if fields["meridiem"] in "pP" else 0)
    return hour * 3600 + minute * 60 + second


def find_modal_zone(dates: DateParseResult) -> str | None:
    """Return the most frequent UTC offset of the distinct dates, or None if none has one."""
    offsets, counts = np.unique(dates.utc_offsets[~np.isnan(dates.utc_offsets)], return_counts=True)
    return str(timezone(timedelta(seconds=offsets[counts.argmax()]))) if len(offsets) else None


def dates_to_wall_clock(dates: DateParseResult, zone: str | None) -> AnyArray:
    """Convert the dates that have a UTC offset to `zone`, and leave the others unchanged."""
    if zone is None:
        return dates.parsed.numbers
    converted = utc_to_wall_clock(dates.parsed.numbers - dates.utc_offsets, zone)
    return np.where(np.isnan(dates.utc_offsets), dates.parsed.numbers, converted)

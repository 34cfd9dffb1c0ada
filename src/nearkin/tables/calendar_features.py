"""Periodic features of a timestamp: time of day, weekday and day of year."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray

SECONDS_PER_DAY = 86400
# Counted as in a leap year, so that a date has the same day of year in every year.
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
# This prefix is tested first. In most columns it already shows that a feature varies.
_SAMPLE_ROWS = 1000


def _to_days(seconds: AnyArray) -> AnyArray:
    return np.floor(seconds / SECONDS_PER_DAY).astype(np.int64)


def _get_month_and_day(days: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the zero-based month of the year and day of the month."""
    months = days.view("M8[D]").astype("M8[M]")
    return months.view(np.int64) % 12, days - months.astype("M8[D]").view(np.int64)


def _get_day_of_year(seconds: AnyArray) -> AnyArray:
    month, day = _get_month_and_day(_to_days(seconds))
    return _DAYS_BEFORE_MONTH[month] + day + 1


class _CalendarFeature(NamedTuple):
    period_days: int
    compute_values: Callable[[AnyArray], AnyArray]


_FEATURES = {
    "time of day": _CalendarFeature(1, lambda times: times - _to_days(times) * SECONDS_PER_DAY),
    "weekday": _CalendarFeature(7, lambda times: (_to_days(times) + 3) % 7),  # Day 0 is a Thursday.
    "day of year": _CalendarFeature(366, _get_day_of_year),
}


def select_calendar_features(seconds: AnyArray) -> tuple[str, ...]:
    """Return the features that vary and recur. Within one period, the timestamp is sufficient."""
    present = seconds[~np.isnan(seconds)]
    if not len(present):
        return ()
    span, samples = np.ptp(present), (present[:_SAMPLE_ROWS], present)
    return tuple(
        name
        for name, feature in _FEATURES.items()
        if span > feature.period_days * SECONDS_PER_DAY
        and any(np.ptp(feature.compute_values(sample)) > 0 for sample in samples)
        and not (name == "weekday" and all(map(_is_monthly, samples)))
    )


def compute_calendar_feature(seconds: AnyArray, name: str) -> AnyArray:
    """Return the feature `name` of each wall-clock timestamp. NaN propagates."""
    is_missing = np.isnan(seconds)
    values = _FEATURES[name].compute_values(np.where(is_missing, 0, seconds))
    return np.where(is_missing, np.nan, values)


def _is_monthly(seconds: AnyArray) -> bool:
    """Return whether all dates have one day of the month, or the last. The weekday is noise."""
    days = _to_days(seconds)
    return any(np.ptp(_get_month_and_day(days + shift)[1]) == 0 for shift in (0, 1))

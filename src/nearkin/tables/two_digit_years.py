"""Chooses the 100-year window in which a column's two-digit years lie."""

import re
from datetime import date

import numpy as np

from nearkin.array_types import AnyArray

# POSIX maps two-digit years to 1969 through 2068.
POSIX_FIRST_YEAR = 1969
# A column is placed in the latest century in which it starts and ends at most this many years
# from now. Larger values favor maturity dates over historical dates.
_MAX_FUTURE_START_YEARS, _MAX_FUTURE_END_YEARS = 2, 50
# The window extends at least this far past a recent column's last year.
_MIN_MARGIN_YEARS = 10
_BIRTH_DATE_NAME = re.compile(r"birth|(?<![a-z])(born|dob)(?![a-z])", re.IGNORECASE)


def expand_year[Year: (int, AnyArray)](short_year: Year, first_year: int) -> Year:
    """Return the year in `[first_year, first_year + 99]` that ends in the digits `short_year`."""
    return first_year + (short_year - first_year) % 100


def choose_first_year(name: str, seconds: AnyArray, is_short_year: AnyArray | None = None) -> int:
    """Return the first year of the window for the column `name`, given its training timestamps.

    The century of the timestamps marked in `is_short_year` is disregarded.
    """
    is_present = np.isfinite(seconds)
    if not is_present.any():
        return POSIX_FIRST_YEAR
    is_all_short = is_short_year is not None and is_short_year[is_present].all()
    if is_all_short and _BIRTH_DATE_NAME.search(name):
        return date.today().year - 99
    if is_short_year is None or not is_short_year.any():
        return _center_window(_get_years(seconds[is_present][:: max(1, len(seconds) // 10_000)]))
    years = _get_years(seconds[is_present])
    full_years = years[~is_short_year[is_present]]
    start_digits = _find_contiguous_start(np.unique(years % 100))
    offsets = (years - start_digits) % 100
    if len(full_years):
        # The century that agrees with the four-digit years.
        starts = np.sort(full_years - (full_years - start_digits) % 100)
        start = int(starts[len(starts) // 2])
    else:
        years_ahead = min(_MAX_FUTURE_START_YEARS, _MAX_FUTURE_END_YEARS - int(offsets.max()))
        start = expand_year(start_digits, date.today().year + years_ahead - 99)
    return _center_window(start + offsets)


def _get_years(seconds: AnyArray) -> AnyArray:
    return np.floor(seconds).astype(np.int64).astype("M8[s]").astype("M8[Y]").view(np.int64) + 1970


def _find_contiguous_start(short_years: AnyArray) -> int:
    """Return the year after the widest circular interval in the sorted `short_years`.

    Among equally wide intervals, take the one that keeps the column in the past.
    """
    widths = np.diff(short_years, prepend=short_years[-1] - 100)
    candidates = short_years[widths == widths.max()]
    return int(candidates[((candidates - date.today().year - 1) % 100).argmin()])


def _center_window(years: AnyArray) -> int:
    start, end = int(years.min()), int(years.max())
    if end - start > 99:  # Placeholders such as 1900 and 9999 must not shift the window.
        start = end = int(np.median(years))
    centered = start - (99 - (end - start)) // 2
    return min(centered, max(POSIX_FIRST_YEAR, end + _MIN_MARGIN_YEARS - 99))

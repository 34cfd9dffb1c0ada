"""Resolves the names of time zones, and converts UTC timestamps to wall-clock time."""

import re
from dataclasses import replace
from datetime import UTC, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.tables.calendar_features import SECONDS_PER_DAY
from nearkin.tables.column_data import EPOCH, ColumnData

# Hours ahead of UTC. Abbreviations with several common meanings (AST, CST, IST) are omitted.
_ZONE_ABBREVIATIONS = {
    **{"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6},
    **{"CDT": -5, "EST": -5, "EDT": -4, "BRT": -3, "WET": 0, "WEST": 1, "BST": 1, "WAT": 1},
    **{"CET": 1, "CEST": 2, "EET": 2, "SAST": 2, "EEST": 3, "EAT": 3, "MSK": 3, "PKT": 5},
    **{"WIB": 7, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10},
    **{"ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_UTC_OFFSET = re.compile(
    r"(?:z|utc?|gmt)? ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d)(?::\d\d)?)?)?",
    re.IGNORECASE,
)
# Python's datetime ends with the years 1 and 9999, which tables use for "always" and "never".
_TIMESTAMP_RANGE = -719_000 * SECONDS_PER_DAY, 2_932_000 * SECONDS_PER_DAY


@lru_cache(maxsize=1024)
def resolve_zone(name: str, prefer_abbreviation: bool = False) -> tzinfo | None:
    """Return the zone with an offset, an IANA name or an abbreviation; None if it is unknown.

    `CET` is both. As an IANA name it has summer time, and as an abbreviation it is +01:00.
    """
    if offset := _UTC_OFFSET.fullmatch(name):
        duration = timedelta(hours=int(offset["hours"] or 0), minutes=int(offset["minutes"] or 0))
        return None if duration.days else timezone(-duration if offset["sign"] == "-" else duration)
    hours = _ZONE_ABBREVIATIONS.get(name.upper())
    if hours is None or not prefer_abbreviation:
        try:
            # dateutil names a zone by the path of its file.
            return ZoneInfo(name.rpartition("zoneinfo/")[2].rstrip("')"))
        except ZoneInfoNotFoundError, ValueError, OSError:
            pass
    return None if hours is None else timezone(timedelta(hours=hours))


def get_tzinfo(zone: str) -> tzinfo:
    """Return the zone with a name or an offset. Raises `InputError` if it is unknown."""
    if (zone_info := resolve_zone(zone)) is None:
        raise InputError(
            f'The time zone "{zone}" is unknown. Convert the column to an IANA zone such as '
            "Asia/Tokyo, or to an offset such as +09:00."
        )
    return zone_info


def remove_zone(data: ColumnData, zone: str | None = None) -> ColumnData:
    """Convert zone-aware timestamps to wall-clock time in `zone`, which defaults to `data.zone`."""
    if data.zone is None:
        return data
    return replace(data, values=utc_to_wall_clock(data.values, zone or data.zone), zone=None)


def utc_to_wall_clock(seconds: AnyArray, zone: str) -> AnyArray:
    """Convert UTC timestamps to wall-clock time in `zone`."""
    zone_info, epoch = get_tzinfo(zone), EPOCH.replace(tzinfo=UTC)

    def get_offsets(timestamps: AnyArray) -> AnyArray:
        clipped = np.clip(np.nan_to_num(timestamps), *_TIMESTAMP_RANGE).tolist()
        times = ((epoch + timedelta(seconds=value)).astimezone(zone_info) for value in clipped)
        return np.array([(time.utcoffset() or timedelta()).total_seconds() for time in times])

    # Two lookups per distinct day, and one per row only on days with a transition.
    days, day_indices = np.unique(np.floor(seconds / SECONDS_PER_DAY), return_inverse=True)
    start_offsets = get_offsets(days * SECONDS_PER_DAY)
    has_transition = (start_offsets != get_offsets((days + 1) * SECONDS_PER_DAY))[day_indices]
    offsets = start_offsets[day_indices]
    offsets[has_transition] = get_offsets(seconds[has_transition])
    return seconds + offsets

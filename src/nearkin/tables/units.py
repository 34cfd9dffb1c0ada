"""Parses quantities with a unit, such as `85 kg`, `kr 120`, `$1.2M` and `2h 50m`."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ColumnData

# Values of `ColumnSpec.unit` for columns that are converted to seconds or to unitless numbers.
DURATION_UNIT, STOPWATCH_UNIT, MAGNITUDE_UNIT = "<duration>", "<stopwatch>", "<magnitude>"
TIME_UNITS = DURATION_UNIT, STOPWATCH_UNIT

_CURRENCY_WORDS = (
    "kr|rs|rp|zł|zl|kč|ft|lei|fr|sek|nok|dkk|isk|pln|czk|huf|ron|rub|uah|brl|mxn|zar|krw|sgd|hkd"
    "|nzd|aed|sar|idr|myr|thb|pkr|ngn|rmb|usd|eur|gbp|chf|jpy|cny|inr|cad|aud"
)
_CURRENCY_SIGN = r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0]"
_CURRENCY_ALIASES = {"usd": "$", "us$": "$", "eur": "€", "euro": "€", "gbp": "£", "inr": "₹"}
_CURRENCY_ALIASES |= {"rs": "₹", "jpy": "¥", "cny": "¥", "cad": "$", "aud": "$"}
# Other words count as units only if nearly the whole column shares one: see `infer_unit`.
_KNOWN_UNITS = re.compile(
    rf"{_CURRENCY_WORDS}|{_CURRENCY_SIGN.lower()}|%|°[cf]?|[µμnmck]?m[23]?|[µμmk]?g|[mcd]?l|cc"
    r"|lb|oz|ton(ne)?|gram|kilo|lit(er|re)|met(er|re)|mi(le)?|in(ch(es?)?)?|ft[23]?|feet|yd|ha|acre"
    r"|sq ?(ft|m|yd)|b?hp|ps|[kmMg]?(w|wh|v|hz|pa|j)|m?ah|ma|[kmgt]i?b|[kmg]bp|k?cal|rpm|psi|bar"
    r"|mmhg|bpm|db|ppm|mp[gh]|km?ph|kmpl|px|[^/]*/\w+|ms|s|sec(ond)?|min(ute)?|hr?|hour|d|day"
    r"|week|month|year|yr|lakh|lac|cr(ore)?"
)
_SECONDS_PER_UNIT = {
    **{"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60},
    **{"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400, "w": 604800, "week": 604800},
}
_MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "mn": 1e6, "bn": 1e9}
_MAGNITUDES |= {" thousand": 1e3, " million": 1e6, " billion": 1e9, " mn": 1e6, " bn": 1e9}
_MAGNITUDE_SUFFIX = re.compile(rf"(.*\d)({'|'.join(_MAGNITUDES)})")

_NUMBER = r"[-+\N{MINUS SIGN}]?[.,]?\d(?:[\d.,'\u2019]|\s(?=\d))*+"
_WORD = r"(?:[^\W\d_]|°)++"
_QUANTITY = re.compile(
    rf"(?P<sign>-?)(?:(?P<prefix>{_CURRENCY_SIGN}|(?i:{_CURRENCY_WORDS})\.?)\s*)?"
    rf"(?P<number>{_NUMBER})(?P<space>\s*)"
    rf"(?P<suffix>%|{_CURRENCY_SIGN}|/?{_WORD}(?:(?:\.? ?|/\d*){_WORD}){{0,2}}[23]?\.?)?"
)
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)\.?(?:,?\s*(?:and )?)", re.IGNORECASE)
_COMPOUND_DURATION = re.compile(rf"(-?)((?:{_DURATION_PART.pattern}){{1,5}})", re.IGNORECASE)
_STOPWATCH_TIME = re.compile(r"(?:(\d+):)?([0-5]?\d):([0-5]\d(?:\.\d+)?)")
_ISO_DURATION = re.compile(r"P(\d+[WD])?(?:T((?:[\d.]+[HMS]){1,3}))?")
# An unknown word is a unit if it follows the number in at least this fraction of the rows.
_MIN_UNKNOWN_UNIT_FRACTION = 0.8
_NOT_UNITS = re.compile(r"st|nd|rd|th|[ap]m|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")


class Quantities(NamedTuple):
    """A column's values without their unit. Each field has one entry per distinct value."""

    data: ColumnData
    factors: AnyArray
    has_other_unit: AnyArray


def split_quantity(text: str) -> tuple[str, str]:
    """Return the numeric string and the normalized unit, or `text` and "" if it has no unit."""
    match = _QUANTITY.fullmatch(text)
    if not match or not (unit := match["suffix"] or match["prefix"]):
        return text, ""
    if match["prefix"] and match["suffix"] and not _KNOWN_UNITS.fullmatch(_normalize_unit(unit)):
        return text, ""
    currency = match["prefix"] if match["prefix"] and unit.startswith("/") else ""
    return match["sign"] + match["number"], _normalize_unit(currency + unit)


def strip_known_unit(text: str) -> str:
    """Return the numeric string of a quantity in a known unit, and any other text unchanged."""
    number, unit = split_quantity(text)
    return number if _KNOWN_UNITS.fullmatch(unit) else text


def has_known_unit(text: str) -> bool:
    """Return whether `text` is a number with a known unit or a magnitude suffix."""
    return strip_known_unit(text) != text or bool(_MAGNITUDE_SUFFIX.fullmatch(text))


def infer_unit(texts: list[str]) -> str | None:
    """Return the unit of a column, given a sample of its non-missing rows."""
    pairs = [split_quantity(text) for text in texts]
    units = Counter(unit for _, unit in pairs if unit)
    if _are_durations(texts, set(units)):
        return DURATION_UNIT
    if _are_minutes_and_seconds(texts):
        return STOPWATCH_UNIT
    if _are_magnitudes(texts):
        return MAGNITUDE_UNIT
    if not units:
        return None
    unit, count = units.most_common(1)[0]
    quantities = [text for text, pair in zip(texts, pairs, strict=True) if pair[1] == unit]
    if unit == "%" or _are_codes(quantities, unit):
        return None
    if _KNOWN_UNITS.fullmatch(unit):
        known_count = sum(n for other, n in units.items() if _KNOWN_UNITS.fullmatch(other))
        return unit if 2 * known_count >= len(texts) else None
    return unit if count >= _MIN_UNKNOWN_UNIT_FRACTION * len(texts) else None


def strip_unit(labels: ColumnData, unit: str | None) -> Quantities:
    """Remove `unit` from `labels`. A number without a unit is taken to be in that unit."""
    values = labels.values.copy()
    factors, has_other_unit = np.ones(len(values)), np.zeros(len(values), bool)
    if unit is None or _has_only_currency_sign(values, unit):
        return Quantities(labels, factors, has_other_unit)
    for index, value in enumerate(labels.values):
        if not isinstance(value, str):
            continue
        text = value.strip()
        if unit == DURATION_UNIT and (seconds := _parse_duration(text)) is not None:
            values[index] = seconds
        elif unit == STOPWATCH_UNIT and (match := _STOPWATCH_TIME.fullmatch(text)):
            values[index] = int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(match[3])
        elif unit == MAGNITUDE_UNIT:
            if match := _MAGNITUDE_SUFFIX.fullmatch(text):
                values[index], factors[index] = match[1], _MAGNITUDES[match[2]]
        else:
            number, value_unit = split_quantity(text)
            has_other_unit[index] = value_unit not in ("", unit)
            # A currency sign stays: it is evidence for the decimal separator.
            is_price = "/" not in value_unit and re.search(_CURRENCY_SIGN, text)
            values[index] = text if has_other_unit[index] or is_price else number
    return Quantities(replace(labels, values=values), factors, has_other_unit)


def _has_only_currency_sign(values: AnyArray, unit: str) -> bool:
    """Return whether `unit` is a currency sign and the only unit, in one pass over `values`."""
    if not re.fullmatch(_CURRENCY_SIGN, unit):
        return False
    characters = set("".join([value for value in values.tolist() if isinstance(value, str)]))
    return characters <= set(f"0123456789.,-() {unit}")


def _normalize_unit(unit: str) -> str:
    """Drop case, periods and plural. Case is kept where it distinguishes mega from milli."""
    if re.fullmatch(r"M(W|Wh|V|J|Pa)", unit):
        return "M" + unit[1:].lower()
    unit = " ".join(unit.lower().replace(".", " ").replace("²", "2").replace("³", "3").split())
    if len(unit) > 2 and "/" not in unit:
        unit = "inch" if unit == "inches" else unit.removesuffix("s")
    return _CURRENCY_ALIASES.get(unit, unit.replace("sq ", "sq"))


def _are_codes(quantities: list[str], unit: str) -> bool:
    """Return whether the texts, which share the suffix `unit`, are like `12A`, `3rd` or `007 X`."""
    matches = [match for text in quantities if (match := _QUANTITY.fullmatch(text))]
    if any(re.match(r"0\d", match["number"]) for match in matches) or _NOT_UNITS.fullmatch(unit):
        return True
    if any(match["prefix"] or not match["number"].isdecimal() for match in matches):
        return False
    suffix, has_space = matches[0]["suffix"], bool(matches[0]["space"])
    if _KNOWN_UNITS.fullmatch(unit):
        return not has_space and suffix in ("D", "G", "H", "J", "S")
    return not has_space or (suffix.isupper() and len(suffix) < 3)


def _are_magnitudes(texts: list[str]) -> bool:
    suffixes = [match[2] for text in texts if (match := _MAGNITUDE_SUFFIX.fullmatch(text))]
    # `12B` is more often a code than 12 billion.
    return 2 * len(suffixes) >= len(texts) and 2 * suffixes.count("B") < len(suffixes)


def _are_minutes_and_seconds(texts: list[str]) -> bool:
    """Return whether `59:30` means minutes and seconds, as it does beside `1:02:03` or `3:45.2`."""
    matches = [match for text in texts if (match := _STOPWATCH_TIME.fullmatch(text))]
    hours = [int(match[1]) for match in matches if match[1]]
    short_times = [match for match in matches if not match[1]]
    if not short_times or 2 * len(matches) < len(texts):
        return False
    has_fraction = any("." in match[3] for match in short_times)
    has_minutes = any(int(match[2]) > 24 for match in short_times)
    return has_fraction or (has_minutes and bool(hours) and max(hours) < 24)


def _are_durations(texts: list[str], units: set[str]) -> bool:
    """Return whether most texts are durations that need conversion to a common unit."""
    durations = [text for text in texts if _parse_duration(text) is not None]
    if 2 * len(durations) < max(1, len(texts)):
        return False
    if any(not split_quantity(text)[1] for text in durations):
        return True
    # Without an hour or a second beside it, `m` may be a meter or a month.
    time_units = units & _SECONDS_PER_UNIT.keys()
    is_code = all(re.fullmatch(r"\d+[A-Z]", text) for text in durations)
    is_ambiguous = "m" in time_units and time_units <= {"m", "d", "w"}
    return len(time_units) > 1 and not is_code and not is_ambiguous


def _parse_duration(text: str) -> float | None:
    if iso := _ISO_DURATION.fullmatch(text):
        text = (iso[1] or "") + (iso[2] or "")
    if not (match := _COMPOUND_DURATION.fullmatch(text)):
        return None
    seconds = 0.0
    for number, unit in _DURATION_PART.findall(match[2]):
        if (factor := _SECONDS_PER_UNIT.get(_normalize_unit(unit))) is None:
            return None
        seconds += float(number) * factor
    return -seconds if match[1] else seconds

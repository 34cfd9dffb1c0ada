"""Sentinel values, such as -999, that stand for a missing value."""

import re
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.number_parsing import parse_numbers, parse_with_either_separator
from nearkin.tables.units import strip_known_unit

# Rows that are searched for sentinels. More rows would find no sentinel above the minimum fraction.
_MAX_SAMPLE_ROWS = 5000
# A sentinel fills at least this many rows and this fraction. Rarer values are outliers.
MIN_SENTINEL_ROWS, _MIN_SENTINEL_FRACTION = 3, 0.01
# The order statistics that describe a column's tail, and the fewest distinct measurements.
_TAIL_SIZE = 10
_MIN_SPIKE_RATIO = 20
_MAX_NEGATIVE_SENTINELS = 3
_NINES = re.compile(r"-?9{2,}(\.9+|\.25)?|-9\.9+")


def normalize_missing_values(missing_values: Any) -> tuple[str, ...]:
    """Validate the parameter `missing_values`, and return its entries as text."""
    if missing_values is None:
        return ()
    is_sequence = isinstance(missing_values, list | tuple | np.ndarray)
    values = list(missing_values) if is_sequence else [missing_values]
    if not all(isinstance(value, str | Real) for value in values):
        raise InputError(
            "missing_values must be a number, a string or a list of them, such as [-999], "
            f"not {missing_values!r}."
        )
    return tuple(dict.fromkeys(map(to_text, values)))


def mask_missing_values(data: ColumnData, missing_values: tuple[str, ...]) -> ColumnData:
    """Mark as missing the cells that equal an entry of `missing_values`, as text or as a number."""
    if not missing_values or data.kind not in ("number", "label"):
        return data
    numbers = parse_with_either_separator(missing_values, ".").numbers
    sentinels = numbers[~np.isnan(numbers)].tolist()
    if data.kind == "number":
        is_missing = np.zeros(len(data.values), bool)
        with np.errstate(over="ignore"):
            for sentinel in sentinels:
                is_missing |= data.values == sentinel  # A float is rounded to the array's dtype.
        if not is_missing.any():
            return data
        is_missing |= np.isnan(data.values)
    else:
        keys = {value.casefold() for value in missing_values}
        is_missing = np.array([text.casefold() in keys for text in data.texts], bool)
        if sentinels:
            # A zero-padded code such as 0099 is not the number 99.
            texts = ["" if re.match(r"0\d", t) else strip_known_unit(t) for t in data.texts]
            parsed = parse_numbers(texts, data.decimal_separator or ".")
            parsed = parsed.with_fallback(parse_numbers(texts, ","))
            is_missing |= np.isin(parsed.numbers, sentinels)
    codes = np.arange(len(data)) if data.codes is None else data.codes
    levels = tuple(level for level in data.ordered_levels if level not in missing_values)
    return replace(data, codes=codes, ordered_levels=levels).drop_unused_values(is_missing)


def find_sentinels(numbers: AnyArray) -> list[Any]:
    """Return the extreme values that are round, repeated, and separated from all others.

    Zero is never one. Neither is a cap, because other values lie just beside a cap.
    """
    sample = numbers[:: max(1, len(numbers) // _MAX_SAMPLE_ROWS) | 1]
    if not has_sentinel_candidate(sample):
        return []
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    is_repeated = counts >= max(MIN_SENTINEL_ROWS, _MIN_SENTINEL_FRACTION * counts.sum())
    sentinels = []
    if len(values) > 3 and values[-1] > 0 and is_repeated[-1] and _is_candidate(values[-1]):
        others = values[values >= 0][:-1] if values[-4] >= 0 else values[:-1]
        # A cap would have many rows in the upper half of the range below it.
        upper_count = counts[:-1][values[:-1] > (others[0] + values[-1]) / 2].sum()
        is_spike = counts[-1] >= _MIN_SPIKE_RATIO * max(upper_count, 1)
        # Among list prices such as 199 and 499, 999 is one more price.
        is_price = 3 * np.count_nonzero(others % 10 == 9) > len(others)
        if not is_price and (is_spike or _is_isolated(values[-1], others, 0.25)):
            sentinels.append(values[-1])
            values = values[:-1]
    for count in range(min(_MAX_NEGATIVE_SENTINELS, len(values) - 3), 0, -1):
        candidates, others = values[:count], values[count:]
        if candidates[-1] >= 0 or not all(map(_is_candidate, candidates)):
            continue
        if not is_repeated[:count].all():
            continue
        is_distant = others[0] - candidates[-1] > 3 * np.median(np.diff(others))
        is_only_negative = (
            others[0] >= 0 and len(others) >= _TAIL_SIZE and (is_distant or candidates[-1] <= -99)
        )
        min_fraction = 0.25 if _NINES.fullmatch(to_text(candidates[-1])) else 1
        if is_only_negative or _is_isolated(-candidates[-1], -others[::-1], min_fraction):
            return [*candidates, *sentinels]
    return sentinels


def has_sentinel_candidate(numbers: AnyArray) -> bool:
    """Return whether the minimum or the maximum is a negative integer or a run of nines."""
    return len(numbers) > 0 and any(_is_candidate(f.reduce(numbers)) for f in (np.fmin, np.fmax))


def _is_candidate(value: Any) -> bool:
    return bool(value < 0 and value == np.floor(value)) or bool(_NINES.fullmatch(to_text(value)))


def _is_isolated(value: float, others: AnyArray, min_fraction: float) -> bool:
    """Return whether `value` is far above the sorted `others`, given their range and their tail."""
    distance, tail = value - others[-1], others[-_TAIL_SIZE:]
    return bool(distance > max(min_fraction * np.ptp(others), 2 * np.ptp(tail)))

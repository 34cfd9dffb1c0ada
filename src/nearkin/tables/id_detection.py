"""Distinguishes row ids, codes and free text from features.

Dropping a feature costs far more than keeping an id, so every rule here is biased towards keeping.
"""

import re
from collections import Counter

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.scripts import estimate_word_count
from nearkin.tables.units import has_known_unit

# In fewer rows than this, a real category may have no repeated value.
_MIN_ROW_COUNT = 20
# Distinct values per non-missing row. The limit for ids is below 1 because of duplicate rows.
_MIN_ID_UNIQUE_FRACTION = 0.98
# Mean words per value of free text. Names of cities, firms and products mostly have fewer.
_MIN_TEXT_WORDS = 4
# Shorter values are text if the alternative is to leave them out. People's names have fewer words.
_MIN_TITLE_WORDS = 2.5
# Phrases are text, although some repeat, if this fraction of the rows has one that occurs once.
# It estimates how often a category would meet an unseen level (Good, 1953).
_MIN_TEXT_SINGLETON_FRACTION = 0.25
# The least number of distinct phrases that are text.
_MIN_TEXT_COUNT = 6
# Rarer alphanumeric values are typos among measurements, unless the column's name implies codes.
_MIN_CODE_FRACTION = 0.005
_SAMPLE_SIZE = 200
_GOLDEN_RATIO = (1 + 5**0.5) / 2

# pandas writes an unnamed index under these names. It has duplicates after `pd.concat`.
_PANDAS_INDEX_NAMES = ("Unnamed: 0", "__index_level_0__")
_ENTITY_NAMES = (
    "row|record|line|case|serial|ref|reference|account|customer|client|member|patient|employee"
    "|student|order|invoice|ticket|loan|policy|application|transaction|sr|sl|s"
)
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid|pk|identifier)( (no|nr|num|number))?|id .*"
    r"|index|idx|key|row|rownames|record|serial|ref|no|nr|unnamed 0|index level 0|#|"
    rf"|({_ENTITY_NAMES}|user) ?(id|no|nr|num|number|key|index|ref|code)"
)
_CODE_NAME = re.compile(r"(code|zip|sku)$", re.IGNORECASE)
_NUMERIC_CODE = re.compile(r"(\d+)(\.\d\d?)?")
# C536415, PC 11332, c168, V45.81, 21730A.
_ALPHANUMERIC_CODE = re.compile(
    r"(?P<prefix>[A-Z][A-Z/.]*(?:\d\.? |[ -])?|[a-z])?"
    r"(?P<digits>\d{2,})(?P<decimals>\.\d\d?)?(?P<suffix>[A-Z]{1,2})?"
)
# A bound, a year with "circa", or a number with the letter O or I for a digit.
_ANNOTATED_NUMBER = re.compile(r"(OVER|UNDER|ABOUT|APPROX|CA|MIN|MAX|[LG]T)\b.*|c1\d{3}|\d+[OI]")
_ZIP_PLUS_4 = re.compile(r"\d{5}-\d{4}")


def sample_values(values: AnyArray) -> AnyArray:
    """Return a deterministic sample that covers all of `values`."""
    if len(values) < 2 * _SAMPLE_SIZE:
        return values
    # A low-discrepancy sequence: a fixed stride could coincide with a period of the rows.
    fractions = np.sort(np.arange(_SAMPLE_SIZE) * _GOLDEN_RATIO % 1)
    return values[(fractions * len(values)).astype(np.intp)]


def is_numeric_id(data: ColumnData) -> bool:
    """Return whether numbers are row ids. Days and ranks are unique too, so the name must match."""
    if not has_id_name(data.name):
        return False
    values = data.expand_to_rows(data.values, 0)[data.get_present_mask()]
    if not (values == np.floor(values)).all():
        return False
    return data.name in _PANDAS_INDEX_NAMES or (
        len(values) > 2 and len(np.unique(values)) >= _MIN_ID_UNIQUE_FRACTION * len(values)
    )


def are_zero_padded_codes(labels: ColumnData) -> bool:
    """Return whether `labels` are digit strings with significant leading zeros, such as 00037."""
    texts = [text.strip() for text in labels.values if isinstance(text, str)]
    texts = list(filter(str.isdecimal, texts))
    if 2 * len(texts) <= len(labels.values):
        return False
    padded_count = sum(text[0] == "0" and len(text) > 1 for text in texts)
    # One 007 among a thousand amounts of all lengths is a typo.
    return padded_count > 0 and (len(set(map(len, texts))) == 1 or 20 * padded_count >= len(texts))


def are_alphanumeric_codes(labels: ColumnData, is_number: AnyArray, is_invalid: AnyArray) -> bool:
    """Return whether the invalid values, such as C536415, show that the numbers are codes too.

    Unlike typos and units, codes share a prefix, or have the fixed width of the numbers.
    """
    number_texts = list(map(to_text, sample_values(labels.values[is_number])))
    numbers = [match for match in map(_NUMERIC_CODE.fullmatch, number_texts) if match]
    if not numbers or len(numbers) < len(number_texts):
        return False
    texts = list(map(to_text, sample_values(labels.values[is_invalid])))
    width, width_count = Counter(len(match[1]) for match in numbers).most_common(1)[0]
    if width == 5 and 2 * len(list(filter(_ZIP_PLUS_4.fullmatch, texts))) > len(texts):
        return True
    matches = (_ALPHANUMERIC_CODE.fullmatch(text) for text in texts)
    codes = [match for match in matches if match and (match["prefix"] or match["suffix"])]
    if 2 * len(codes) <= len(texts):
        return False
    if has_id_name(labels.name) or _CODE_NAME.search(labels.name):
        return True
    counts = labels.count_values()
    has_decimals = 2 * sum(bool(match[2]) for match in numbers) > len(numbers)
    if (
        counts[is_invalid].sum() < _MIN_CODE_FRACTION * counts.sum()
        or are_measurements([code[0] for code in codes])
        or (has_decimals and not any(code["decimals"] or code["prefix"] == "V" for code in codes))
    ):
        return False
    prefix_counts = Counter(code["prefix"] for code in codes if code["prefix"])
    shared_count = sum(count for _, count in prefix_counts.most_common(5) if count > 1)
    is_fixed_width = width >= 5 and width_count >= _MIN_ID_UNIQUE_FRACTION * len(numbers)
    aligned_count = sum(len(code["digits"]) == width and code[0].isupper() for code in codes)
    return width >= 3 and 2 * max(shared_count, is_fixed_width * aligned_count) > len(codes)


def are_measurements(texts: list[str]) -> bool:
    """Return whether nearly all `texts`, though they resemble codes, are like 85KG or OVER 100."""
    count = sum(has_known_unit(text) or bool(_ANNOTATED_NUMBER.fullmatch(text)) for text in texts)
    return count > 0.8 * len(texts)


def detect_id_or_text(labels: ColumnData, has_name: bool) -> ColumnSpec | None:
    """Return an "id" or "text" spec if `labels` repeat too rarely to be a category."""
    counts, distinct_count = labels.count_values(), len(labels.values)
    row_count = int(counts.sum())
    if np.count_nonzero(counts == 1) < max(3, _MIN_TEXT_SINGLETON_FRACTION * row_count):
        return None
    is_unique = distinct_count >= _MIN_ID_UNIQUE_FRACTION * row_count
    if is_unique and has_name and has_id_name(labels.name):
        return ColumnSpec(labels.name, "id", "named like an id, and its values do not repeat")
    is_id = is_unique and row_count >= _MIN_ROW_COUNT
    word_counts = [estimate_word_count(to_text(value)) for value in sample_values(labels.values)]
    min_words = _MIN_TITLE_WORDS if is_id else _MIN_TEXT_WORDS
    if distinct_count >= _MIN_TEXT_COUNT and np.mean(word_counts) >= min_words:
        return ColumnSpec(labels.name, "text", "free text: phrases that rarely repeat")
    reason = f"{distinct_count:,} different values in {row_count:,} rows"
    return ColumnSpec(labels.name, "id", reason) if is_id else None


def has_id_name(name: str) -> bool:
    """Return whether a column name is typical of row ids, such as `loan_no`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return _ID_NAME.fullmatch(re.sub(r"[\s_.:-]+", " ", words).strip()) is not None

"""Infers from a target column whether the task is classification or regression."""

import re
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.tables.column_data import ColumnData
from nearkin.tables.id_detection import are_zero_padded_codes
from nearkin.tables.type_inference import infer_text_type

CLASSIFICATION, REGRESSION = "classification", "regression"

# Up to this many distinct integers are a rating scale or a set of codes: 0 to 10 has eleven.
_MAX_RATING_LEVELS = 11
# Up to this many may be codes, given a matching column name or near-uniform frequencies.
_MAX_CODE_COUNT = 100
# Frequencies are near-uniform up to this ratio of the highest to the lowest.
_MAX_FREQUENCY_RATIO = 3
# The two largest values of a count distribution have at most this fraction of the mode's rows.
_MAX_TAIL_FRACTION = 0.1

_UNIT_PATTERN = re.compile(r"[%$¢£¥\u20a0-\u20c0]")
_AMOUNT_NAME_PATTERN = re.compile(
    r"\b(counts?|num|n|number of|qty|quantity|total|amount|price|cost|age|visits|claims|units"
    r"|children|(bed)?rooms|years|months|weeks|days|hours|minutes)\b"
)
_CODE_NAME_PATTERN = re.compile(
    r"\b(class|label|category|type|code|id|group|segment|cluster|status)$"
)


class DetectedTask(NamedTuple):
    """The task, and a reason that completes the phrase "because the target"."""

    name: str
    reason: str


def detect_task(target: ColumnData) -> DetectedTask:
    """Apply the rules that docs/cli.md lists to the values and the name of `target`."""
    if target.kind == "label":
        if are_zero_padded_codes(target):
            return DetectedTask(CLASSIFICATION, "holds codes")
        if not (inferred := infer_text_type(target, category_option="--task classification")):
            return DetectedTask(CLASSIFICATION, "holds text")
        if inferred[1].kind == "number" and any(map(_UNIT_PATTERN.search, target.texts[:20])):
            return DetectedTask(REGRESSION, "holds amounts")
        target = inferred[1]
    if target.kind in ("datetime", "time"):
        raise InputError(
            f'The target "{target.name}" holds dates or times. Predict a number instead, such as '
            "the days until then, or pass --task classification to treat each one as a class."
        )
    if target.kind == "boolean":
        return DetectedTask(CLASSIFICATION, "has two values")
    numbers = target.expand_to_rows(target.values.astype(np.float64), np.nan)
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    return _detect_numeric_task(target.name, values, counts)


def _detect_numeric_task(name: str, values: AnyArray, counts: AnyArray) -> DetectedTask:
    if len(values) <= 2:
        return DetectedTask(CLASSIFICATION, "has two values")
    if (values != np.floor(values)).any():
        return DetectedTask(REGRESSION, "holds numbers with fractions")
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()
    cardinality_reason = f"has {len(values):,} different numbers"
    if len(values) > _MAX_CODE_COUNT or 2 * len(values) > counts.sum():
        return DetectedTask(REGRESSION, cardinality_reason)
    if _CODE_NAME_PATTERN.search(words):
        return DetectedTask(CLASSIFICATION, "is named like a code")
    if _AMOUNT_NAME_PATTERN.search(words):
        return DetectedTask(REGRESSION, "is named like an amount")
    if _is_count_distribution(values, counts):
        return DetectedTask(REGRESSION, "looks like a count")
    if len(values) <= _MAX_RATING_LEVELS:
        return DetectedTask(CLASSIFICATION, f"has only {len(values)} whole numbers")
    is_contiguous = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_near_uniform = counts.max() <= _MAX_FREQUENCY_RATIO * counts.min()
    if is_contiguous and is_near_uniform and 2 * len(values) <= _MAX_CODE_COUNT:
        return DetectedTask(CLASSIFICATION, "looks like numbered classes")
    return DetectedTask(REGRESSION, cardinality_reason)


def _is_count_distribution(values: AnyArray, counts: AnyArray) -> bool:
    """Test for a distribution that starts at 0 or 1, has an early mode and then decreases."""
    mode_index = int(counts.argmax())
    if len(values) < 5 or values[0] not in (0, 1) or 2 * mode_index >= len(values):
        return False
    is_decreasing = (
        np.diff(counts[mode_index:]) <= _MAX_TAIL_FRACTION * counts[mode_index] / 2
    ).all()
    return bool(is_decreasing and counts[-2:].max() <= _MAX_TAIL_FRACTION * counts[mode_index])

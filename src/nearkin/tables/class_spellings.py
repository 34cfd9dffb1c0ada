"""Maps variant spellings of a class, such as Yes and Y, to one label."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError, warn_user
from nearkin.tables.column_data import ColumnData, quote_text, to_text
from nearkin.tables.matching import UNSEEN, find_typos, parse_boolean
from nearkin.tables.number_parsing import is_missing_marker

# A label of at most this length is a code, beside which N may mean north.
_MAX_CODE_LENGTH = 2
_MAX_LISTED_SPELLINGS = 8
# A spelling in more than one row, and in more than this fraction of the mode's, may be a class.
_MAX_TYPO_FRACTION = 0.02


def find_label_typos(labels: ColumnData) -> dict[str, str]:
    """Map each rare spelling, and each variant of yes or no, to its class."""
    counts = labels.count_values()
    row_counts = _sum_counts(labels.texts, counts.tolist())
    booleans = find_boolean_spellings(labels.texts, counts.tolist())
    return {
        typo: label
        for typo, label in find_typos(labels.texts, counts).items()
        if row_counts[typo] <= max(1, _MAX_TYPO_FRACTION * row_counts[label])
        and label not in booleans
    } | booleans


def _sum_counts(texts: Sequence[str], counts: Sequence[int]) -> Counter[str]:
    totals = Counter[str]()
    for text, count in zip(texts, counts, strict=True):
        totals[text] += count
    return totals


def find_boolean_spellings(texts: Sequence[str], counts: Sequence[int]) -> dict[str, str]:
    """Map each further spelling of false or true to the spelling that names its class.

    >>> find_boolean_spellings(["Y", "Yes", "yes", "No", "n"], [9, 5, 1, 5, 1])
    {'n': 'No', 'Y': 'Yes', 'yes': 'Yes'}
    """
    groups = _group_boolean_spellings(texts)
    initials = {text.strip()[0].lower() for group in groups for text in group}
    if len(initials) == 3:  # The letter in True, False, N or in 0, 1, N has no opposite.
        pair = next(filter(initials.issuperset, ("ny", "ft", "01")), "")
        groups = [
            [text for text in group if _is_word(text) or text.strip()[0].lower() in pair + "01"]
            for group in groups
        ]
        groups = groups if all(groups) else []
    row_counts, style_counts = _sum_counts(texts, counts), Counter[tuple[bool, bool]]()
    for text in (text for group in groups for text in group):
        style_counts[_get_case_style(text)] += row_counts[text]

    def rank_spelling(text: str) -> tuple[bool, int, tuple[bool, bool], int]:
        """Prefer a whole word, in the letter case that is most common in both classes."""
        style = _get_case_style(text)
        return _is_word(text) and text.isalpha(), style_counts[style], style, row_counts[text]

    classes = [max(group, key=rank_spelling) for group in groups]
    pairs = zip(groups, classes, strict=True)
    return {text: label for group, label in pairs for text in group if text != label}


def match_boolean_class(label: Any, classes: Sequence[Any]) -> Any:
    """Return the one class that means the same as the yes/no `label`, or else `label`."""
    text = label if isinstance(label, str) else to_text(label)
    if (value := parse_boolean(text)) == UNSEEN or label in classes:
        return label
    class_by_text = {c if isinstance(c, str) else to_text(c): c for c in classes}
    groups = _group_boolean_spellings([*class_by_text, text])
    matches = class_by_text.keys() & (groups[value] if groups else ())
    return class_by_text[matches.pop()] if len(matches) == 1 else label


def match_boolean_classes(labels: AnyArray, classes: AnyArray) -> AnyArray:
    """Replace each text label by `match_boolean_class`, and warn of the replacements."""
    texts, class_list = labels.tolist(), classes.tolist()
    if not isinstance(texts[0], str):
        return labels
    matched = [match_boolean_class(text, class_list) for text in texts]
    if matched == texts:
        return labels
    warn_about_spellings({old: new for old, new in zip(texts, matched, strict=True) if old != new})
    # The caller converts text to the type of the classes.
    return np.array([new if isinstance(new, str) else to_text(new) for new in matched], object)


def match_class_weights(class_weight: Any, classes: AnyArray) -> Any:
    """Key a `class_weight` dict by `classes`, whichever spelling of yes or no its keys have."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    class_list, weights = classes.tolist(), dict[Any, Any]()
    for key, weight in class_weight.items():
        label = match_boolean_class(key, class_list) if isinstance(key, str) else key
        if label in weights and weights[label] != weight:
            raise InputError(
                f"The class {label!r} has the weights {weights[label]} and {weight}, under two "
                "spellings. Give it one weight."
            )
        weights[label] = weight
    return weights


def warn_about_spellings(class_by_spelling: Mapping[str, Any]) -> None:
    """Emit one warning for each class, with the spellings that were read as it."""
    spellings = defaultdict(list)
    for text, label in sorted(class_by_spelling.items()):
        spellings[label].append(quote_text(text))
    for label, texts in spellings.items():
        verb = "counts" if len(texts) == 1 else "count"
        listing = ", ".join(texts[:_MAX_LISTED_SPELLINGS])
        warn_user(f"{listing} {verb} as the class {quote_text(to_text(label))}.")


def _group_boolean_spellings(texts: Sequence[str]) -> list[list[str]]:
    """Return the spellings of false and of true, or no groups if the labels may be codes."""
    values = {text: parse_boolean(text) for text in sorted(set(texts))}
    if not {0, 1} <= set(values.values()):
        return []
    others = [text for text in values if values[text] == UNSEEN and not is_missing_marker(text)]
    candidates = [text for text in values if values[text] != UNSEEN]
    letters = {text.strip(" .").lower() for text in candidates if not _is_word(text)}
    words = [text for text in candidates if _is_word(text)]
    if not words and not letters & set("ynft"):
        return []  # Only numeric strings.
    # F, N, T and Y together are codes, such as those of amino acids.
    if letters & set("yn") and letters & set("ft"):
        return []
    if others:
        has_codes = any(len(text.strip()) <= _MAX_CODE_LENGTH for text in others)
        candidates = words if has_codes else candidates
        if {values[text] for text in words} != {0, 1}:
            return []
    return [[text for text in candidates if values[text] == value] for value in (0, 1)]


def _is_word(text: str) -> bool:
    return sum(map(str.isalpha, text)) > 1


def _get_case_style(text: str) -> tuple[bool, bool]:
    return text.istitle(), text.islower()

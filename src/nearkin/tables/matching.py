"""Tolerant matching of category levels and column names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError

MISSING = -1
UNSEEN = -2

# The words for false and true that make a column boolean.
BOOLEAN_LITERALS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))

# With fewer different letters, case may carry meaning: Co is not CO, nor Aaa AAA, nor aabb AABB.
_MIN_DISTINCT_LETTERS = 3
# The most frequent spelling has at least this many rows per row of a typo.
_MIN_ROWS_PER_TYPO = 4

_NUMERIC_STRING = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_BOOLEAN_VALUES = {word: value for pair in BOOLEAN_LITERALS for value, word in enumerate(pair)}


def _normalize_level(text: str) -> str | Decimal:
    """Return a key that ignores case, spacing, a final period, Unicode form and number format."""
    folded = " ".join(unicodedata.normalize("NFKC", text.casefold()).split())
    if folded in BOOLEAN_LITERALS[0]:
        return Decimal(_BOOLEAN_VALUES[folded])
    if _NUMERIC_STRING.fullmatch(folded):
        return Decimal(folded)
    return folded[:-1] if folded[-2:-1].isalpha() and folded.endswith(".") else folded


def find_typos(texts: Sequence[str], counts: AnyArray) -> dict[str, str]:
    """Map each rare spelling, such as one PAID among many paid, to the most frequent one."""
    spellings: dict[str | Decimal, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts, counts.tolist(), strict=True):
        spellings[_normalize_level(text)][text] += count
    typos: dict[str, str] = {}
    for key, variants in spellings.items():
        if len(variants) > 1 and _is_word(key) and all(map(_has_regular_case, variants)):
            (mode, mode_count), *others = variants.most_common()
            if all(_MIN_ROWS_PER_TYPO * count <= mode_count for _, count in others):
                typos |= {text: mode for text, _ in others}
    return typos


def _is_word(text: str | Decimal) -> bool:
    """Return whether `text` is a word or phrase, which is case-insensitive, and not a code."""
    if not isinstance(text, str) or any(map(str.isdigit, text)):
        return False
    return len(set(filter(str.isalpha, text.casefold()))) >= _MIN_DISTINCT_LETTERS


def _has_regular_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def are_distinct_codes(text: str, level: str) -> bool:
    """Return whether two spellings in one column are different codes, such as a and A."""
    key = _normalize_level(text)
    return text != level and isinstance(key, str) and not _is_word(key)


def parse_boolean(text: str) -> int:
    """Return 0 or 1 for any usual spelling of false or true, and UNSEEN for other text."""
    key = _normalize_level(text)
    if isinstance(key, str):
        return _BOOLEAN_VALUES.get(key, UNSEEN)
    return int(key) if key in (0, 1) else UNSEEN


def sort_naturally(levels: Iterable[str]) -> tuple[str, ...]:
    """Sort numbers by value, and then other text in natural order: A2 comes before A10."""

    def get_sort_key(text: str) -> tuple[bool, Decimal | list[str], str]:
        key = _normalize_level(text)
        if isinstance(key, Decimal):
            return False, key, text
        runs = re.split(r"(\d+)", key)
        return True, [run.zfill(30) if run.isdigit() else run for run in runs], text

    return tuple(sorted(levels, key=get_sort_key))


class LevelMatcher:
    """Looks up a level exactly, or else by its normalized key if that is unique."""

    def __init__(self, levels: Sequence[str]) -> None:
        self._exact_codes = {level: code for code, level in enumerate(levels)}

    @cached_property
    def _normalized_codes(self) -> dict[str | Decimal, int]:
        codes: dict[str | Decimal, int] = {}
        for level, code in self._exact_codes.items():
            key = _normalize_level(level)
            codes[key] = UNSEEN if key in codes else code
        code_keys = [key for key in codes if isinstance(key, str) and not _is_word(key)]
        if any(codes[key] == UNSEEN for key in code_keys):  # If a and A differ, so do b and B.
            codes |= dict.fromkeys(code_keys, UNSEEN)
        return codes

    def find_codes(self, texts: Sequence[str]) -> AnyArray:
        """Return each text's level code, or `UNSEEN`."""
        exact = self._exact_codes
        codes = [
            exact[text]
            if text in exact
            else self._normalized_codes.get(_normalize_level(text), UNSEEN)
            for text in texts
        ]
        return np.array(codes, dtype=np.int32)


def _normalize_name(name: str) -> str:
    return name.strip().casefold()


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `name`, or "" if none is close."""
    choices_by_key = {_normalize_name(choice): choice for choice in choices}
    closest = get_close_matches(_normalize_name(name), choices_by_key, n=1)
    return f' Did you mean "{choices_by_key[closest[0]]}"?' if closest else ""


class NameMatcher:
    """Looks up a name exactly, or else ignoring case and surrounding whitespace."""

    def __init__(self, names: Sequence[str], exact_only: Collection[str] = ()) -> None:
        """A name in `exact_only` matches only itself: "A" is not "a" if both are columns."""
        self._indices_by_name = {name: index for index, name in enumerate(names)}
        self._names_by_key: dict[str, list[str]] = {}
        for name in names:
            if name not in exact_only:
                self._names_by_key.setdefault(_normalize_name(name), []).append(name)

    def find_index(self, name: str) -> int | None:
        """Return the index of `name`, or None. Raises `InputError` if several names match."""
        if name in self._indices_by_name:
            return self._indices_by_name[name]
        matches = self._names_by_key.get(_normalize_name(name), [])
        if len(matches) > 1:
            raise InputError(
                f'Both "{matches[0]}" and "{matches[1]}" could be column "{name}". '
                "Give the right one that exact name."
            )
        return self._indices_by_name[matches[0]] if matches else None

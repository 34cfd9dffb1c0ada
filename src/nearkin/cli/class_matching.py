"""Matches a file's labels to a model's classes. Spreadsheets write 1 as 1.0, true as TRUE."""

from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.class_spellings import match_boolean_class, warn_about_spellings
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.matching import MISSING, UNSEEN, LevelMatcher, are_distinct_codes, parse_boolean
from nearkin.tables.number_parsing import is_missing_marker
from nearkin.tables.target import CANONICAL_INTEGER


class ClassMatcher:
    """Encodes labels as class indices. Unseen labels are appended to `labels`."""

    def __init__(self, classes: AnyArray) -> None:
        self.labels: list[Any] = classes.tolist()
        self._level_matcher = LevelMatcher([to_text(label) for label in self.labels])
        self._is_numeric = classes.dtype.kind in "iuf"
        self._new_codes: dict[str, int] = {}
        self._class_count = len(self.labels)
        self._reported_spellings: set[str] = set()

    def encode_labels(self, column: ColumnData) -> AnyArray:
        """Return each row's index in `labels`, or MISSING."""
        column = column.to_labels()
        codes = self._level_matcher.find_codes(column.texts).astype(np.int64)
        distinct_texts = set(column.texts)
        for index in np.flatnonzero(codes != UNSEEN):
            level = to_text(self.labels[codes[index]])
            if level in distinct_texts and are_distinct_codes(column.texts[index], level):
                codes[index] = UNSEEN
        for index in np.flatnonzero(codes == UNSEEN):
            text = column.texts[index]
            codes[index] = MISSING if is_missing_marker(text) else self._assign_code(text)
        self._report_spellings(column.texts, codes)
        return column.expand_to_rows(codes, MISSING)

    def find_class(self, text: str) -> Any:
        """Return the model's class that matches `text`, or None."""
        (code,) = self._level_matcher.find_codes([text])
        return None if code == UNSEEN else self.labels[code]

    def _report_spellings(self, texts: list[str], codes: AnyArray) -> None:
        """Warn once for each text that matches a class with a different spelling."""
        spellings = {
            text: self.labels[code]
            for text, code in zip(texts, codes.tolist(), strict=True)
            if code >= 0
            and isinstance(self.labels[code], str)
            and text != to_text(self.labels[code])
            and text not in self._reported_spellings
        }
        warn_about_spellings(spellings)
        self._reported_spellings.update(spellings)

    def _assign_code(self, text: str) -> int:
        if parse_boolean(text) != UNSEEN:
            classes = self.labels[: self._class_count]
            if (label := match_boolean_class(text, classes)) in classes:
                return classes.index(label)
        if text not in self._new_codes:
            self._new_codes[text] = len(self.labels)
            is_integer = self._is_numeric and CANONICAL_INTEGER.fullmatch(text)
            self.labels.append(int(text) if is_integer else text)
        return self._new_codes[text]

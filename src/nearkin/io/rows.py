"""A row of unparsed cells, and the predicates that locate a table within a file."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nearkin.tables.column_data import quote_text, to_text
from nearkin.tables.number_parsing import parse_numbers

_NUMERIC_SAMPLE_SIZE = 50


class FileRow(NamedTuple):
    """A row with at least one non-blank cell."""

    line_number: int
    cells: Sequence[Any]


def drop_blanks(cells: Iterable[Any]) -> list[Any]:
    return [cell for cell in cells if cell is not None and cell != ""]


def is_word(cell: Any) -> bool:
    """Return whether `cell` has a letter, and is neither a number nor a missing marker."""
    if not isinstance(cell, str) or not any(map(str.isalpha, cell)):
        return False
    return all(parse_numbers([cell], separator).is_invalid[0] for separator in ".,")


def is_number(cell: Any) -> bool:
    """Return whether `cell` is a finite number with either decimal separator."""
    return any(np.isfinite(parse_numbers([cell], separator).numbers[0]) for separator in ".,")


def get_column(rows: Iterable[FileRow], index: int) -> list[Any]:
    """Return the non-blank cells of column `index`."""
    return drop_blanks([row.cells[index] for row in rows if index < len(row.cells)])


def is_numeric_column(values: Sequence[Any]) -> bool:
    """Return whether the first `values` include a number and no word."""
    sample = values[:_NUMERIC_SAMPLE_SIZE]
    return not any(map(is_word, sample)) and any(map(is_number, sample))


def has_word_above_numbers(cells: Sequence[Any], body: Sequence[FileRow]) -> bool:
    """Return whether one of `cells` cannot be data, because its column of `body` is numeric."""
    return any(is_word(c) and is_numeric_column(get_column(body, i)) for i, c in enumerate(cells))


def are_years(cells: Sequence[Any]) -> bool:
    """Return whether `cells` is a non-empty sequence of distinct years."""
    texts = list(map(to_text, cells))
    is_year = (len(text) == 4 and text.isdecimal() and "1800" <= text < "2200" for text in texts)
    return 0 < len(texts) == len(set(texts)) and all(is_year)


def format_excerpt(cells: Sequence[Any]) -> str:
    """Quote the start of a row."""
    return quote_text(" ".join(map(to_text, drop_blanks(cells))))


def find_used_columns(header: FileRow | None, body: Iterable[FileRow]) -> range:
    """Return the indices from the first non-empty column to the last."""
    rows = body if header is None else chain([header], body)
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell not in (None, "")}
    return range(min(used, default=0), max(used, default=0) + 1)

"""Finds the header of a CSV file or a sheet, below any titles, and rejects one that is data.

Two layouts need repair. R's `write.table` writes no field above the row names. For a MultiIndex,
pandas writes one row for each column level, and then a row with only the index's names:

    ,price,price,area       In xlsx, a repeated name is one merged cell, and the row of index
    ,mean,max,mean          names is blank if the index has none.
    city,,,
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.io.read_log import ReadLog
from nearkin.io.rows import (
    FileRow,
    are_years,
    drop_blanks,
    find_used_columns,
    format_excerpt,
    get_column,
    has_word_above_numbers,
    is_number,
    is_numeric_column,
    is_word,
)
from nearkin.tables.column_data import to_text
from nearkin.tables.number_parsing import is_missing_marker, parse_numbers

# The rows that detection inspects, and how many of them may precede the header.
SAMPLE_ROWS, _MAX_TITLE_ROWS = 200, 50
_MAX_CHECKED_COLUMNS = 100
_MAX_LEVEL_COUNT = 4
# A monotonic row of at least this many numbers is an axis, such as wavelengths, and not data.
_MIN_AXIS_LENGTH = 8
# Evidence for a header, in units of one matching cell: a cell of the wrong type for its column, and
# at most for a value that a categorical column lacks.
_TYPE_MISMATCH_WEIGHT, _MAX_UNSEEN_CATEGORY_WEIGHT = 2, 3
# A column is categorical if it has at least this many rows for each distinct value.
_MIN_ROWS_PER_CATEGORY = 3
_DIGITS = re.compile(r"\d+")
# The two fields into which an unquoted comma splits a number such as 1,200 or $3,5.
_NUMBER_START, _NUMBER_END = re.compile(r"\D{0,3}\d+"), re.compile(r"\d[\d.]*\D{0,4}")

Rows = Sequence[FileRow]


def split_header(rows: Rows, header_row: int | None, log: ReadLog) -> tuple[FileRow | None, Rows]:
    """Return the header, or None if `header_row` is 0, and the rows below it."""
    if header_row == 0:
        return None, rows
    if header_row is not None:
        if not rows or rows[0].line_number != header_row:
            line = f"{log.line_label} {header_row}"
            raise InputError(f"{log.source_name} has no names in {line}. Correct --header-row.")
        return rows[0], rows[1:]
    start = find_header_index(rows)
    if merged := _merge_header_levels(rows, start):
        start, end, header = merged
        lines = log.format_lines(rows[start].line_number, header.line_number)
        log.notes.append(f"Combined {lines} into column names: {format_excerpt(header.cells)}.")
    else:
        end, header = start + 1, rows[start]
        _check_header(header, rows[end:], log)
    if title_lines := [row.line_number for row in rows[:start]]:
        advice = "--header-row sets where the names are."
        log.note_skipped(title_lines, "above the column names", rows[0].cells, advice)
    return header, rows[end:]


def get_header_names(header: FileRow | None, columns: range) -> list[str]:
    """Return the names of `columns`, or x0, x1, ... as for an array if there is no header."""
    if header is None:
        return [f"x{index}" for index in range(len(columns))]
    cells = [*header.cells, *[None] * columns.stop]
    return ["" if cells[index] is None else to_text(cells[index]) for index in columns]


def find_header_index(rows: Rows) -> int:
    """Return the index of the first row with about as many non-blank cells as the table's rows."""
    counts = [len(drop_blanks(row.cells)) for row in rows]
    full_count = sorted(counts)[-2:][0]  # The second largest: one row may have an extra field.
    for index, count in enumerate(counts[:_MAX_TITLE_ROWS]):
        wider_row_index = next((i for i in range(index, len(rows)) if counts[i] > count), None)
        if wider_row_index is None or _is_header_with_unnamed_index(rows, index):
            return index
        wider_row_count = sum(later > count for later in counts[index:])
        if 2 * count <= full_count and 2 * wider_row_count > len(counts) - wider_row_index:
            continue
        if wider_row_index > _MAX_TITLE_ROWS or not _is_table_header(rows, wider_row_index):
            return index
    return 0


def _is_header_with_unnamed_index(rows: Rows, index: int) -> bool:
    """Return whether `rows[index]` names all but the first columns, directly above the data."""
    cells, body = rows[index].cells, rows[index + 1 :]
    columns, name_count = find_used_columns(None, body), len(drop_blanks(cells))
    last_cells = cells[max(0, columns.stop - name_count) : columns.stop]
    if len(drop_blanks(last_cells)) < name_count or name_count >= len(columns):
        return False
    next_cells = drop_blanks(body[0].cells)
    if has_word_above_numbers(body[0].cells, body[1:]) or are_years(next_cells[1:]):
        return False
    return name_count + 1 == len(columns) or not all(map(is_word, next_cells))


def _is_table_header(rows: Rows, index: int) -> bool:
    names = drop_blanks(rows[index].cells)
    if index + 1 == len(rows) or len(set(names)) < len(names) or not all(map(is_word, names)):
        return False
    follows_blank_line = rows[index].line_number > rows[index - 1].line_number + 1
    return follows_blank_line or not all(map(is_word, drop_blanks(rows[index + 1].cells)))


def _check_header(header: FileRow, body: Rows, log: ReadLog) -> None:
    """Raise `InputError` if `header` looks like a row of data."""
    names = drop_blanks(header.cells)
    numbers = np.fmin(*(parse_numbers(names, separator).numbers for separator in ".,"))
    numbers = numbers[np.isfinite(numbers)]
    is_mostly_numeric, is_axis = 2 * len(numbers) >= len(names), _is_numeric_axis(numbers)
    # Any one or two integers are equally spaced, so they must also be years or count from 0 or 1.
    is_counter = numbers.tolist() in ([0, 1], [1, 2]) or list(map(to_text, names)) == ["0"]
    numbers_are_names = is_axis and (len(numbers) > 2 or are_years(numbers.tolist()) or is_counter)
    if (is_mostly_numeric and not is_axis) or _is_data_row(header, body, numbers_are_names):
        raise log.create_error(
            header.line_number,
            "this looks like data, not like the names of the columns. Add the names, or pass "
            f"--header-row with their {log.line_label}, or 0 for none.",
        )
    if is_mostly_numeric:
        line = log.format_lines(header.line_number)
        log.notes.append(f"Took the numbers in {line} for column names.")


def _is_numeric_axis(numbers: AnyArray) -> bool:
    steps = {later - earlier for earlier, later in pairwise(numbers.tolist())}
    if len(numbers) >= _MIN_AXIS_LENGTH:
        return min(steps) > 0 or max(steps) < 0
    return len(steps) <= 1 and 0 not in steps and bool((numbers % 1 == 0).all())


def _is_data_row(row: FileRow, body: Rows, numbers_are_names: bool = False) -> bool:
    """Return whether the columns of `body` give more evidence that `row` is data than names."""
    is_copy = [other.cells == row.cells for other in body]
    # Concatenated files repeat the header, but never in consecutive rows.
    if len(drop_blanks(row.cells)) > 1 and not any(map(all, pairwise(is_copy))):
        body = [other for other in body if other.cells != row.cells]
    data_score = name_score = 0
    for index in range(0, len(row.cells), 1 + len(row.cells) // _MAX_CHECKED_COLUMNS):
        cell = row.cells[index]
        if not (values := get_column(body, index)):
            continue
        if cell in (None, ""):
            name_score += _TYPE_MISMATCH_WEIGHT * (index == 0)  # An unnamed index.
        elif is_number(cell):
            data_score += not numbers_are_names and (cell in values or is_numeric_column(values))
        elif _matches_values(cell, values, len(body)):
            data_score += 1
        elif not is_missing_marker(to_text(cell)):
            name_score += _score_mismatch(cell, values)
    return data_score > name_score


def _matches_values(cell: Any, values: list[Any], row_count: int) -> bool:
    """Return whether `cell` recurs in `values`, or differs from most only in its digits."""
    if cell in values:
        # Survey exports mark a selected option by repeating its name, and leave the rest blank.
        return len(set(values)) > 1 or len(values) == row_count
    text = to_text(cell)
    if "@" in text:
        return all("@" in to_text(value) for value in values)
    if "0" not in (pattern := _DIGITS.sub("0", text)):
        return False
    return 2 * sum(_DIGITS.sub("0", to_text(value)) == pattern for value in values) > len(values)


def _score_mismatch(cell: Any, values: list[Any]) -> int:
    """Return the evidence that `cell`, which matches none of `values`, is their column's name."""
    if is_numeric_column(values):
        return _TYPE_MISMATCH_WEIGHT
    if not _DIGITS.search(to_text(cell)) and all(_DIGITS.search(str(value)) for value in values):
        return _TYPE_MISMATCH_WEIGHT
    counts = Counter(values).values()
    is_categorical = _MIN_ROWS_PER_CATEGORY * len(counts) <= len(values)
    # Good-Turing: a column with no rare value is unlikely to have an unseen one. That outweighs a
    # few columns that are named after one of their values, such as smoker or spam.
    return is_categorical * max(1, min(min(counts) // 2, _MAX_UNSEEN_CATEGORY_WEIGHT))


def _merge_header_levels(rows: Rows, header_index: int) -> tuple[int, int, FileRow] | None:
    """Return `start`, `end` and the merged header, if `rows[start:end]` are a pandas header.

    Those rows include or adjoin `rows[header_index]`. The header has the last one's line number.
    """
    columns = find_used_columns(None, rows[header_index:])
    for start in range(max(0, header_index - _MAX_LEVEL_COUNT - 1), header_index + 1):
        for end in range(min(start + _MAX_LEVEL_COUNT + 1, len(rows) - 1), start + 1, -1):
            last_line = rows[end - 1].line_number
            if end < header_index or last_line - rows[start].line_number >= end - start:
                continue
            if names := _merge_names(rows[start:end], rows[end:], columns):
                return start, end, FileRow(last_line, [""] * columns.start + names)
    return None


def _merge_names(header_rows: Rows, body: Rows, columns: range) -> list[str]:
    """Return a name for each of `columns`, or none if pandas would not write `header_rows`."""
    start, stop = columns.start, columns.stop
    if any(len(row.cells) < stop or drop_blanks(row.cells[stop:]) for row in header_rows):
        return []
    top_cells = drop_blanks(header_rows[0].cells[start:stop])
    if len(set(top_cells)) == len(columns):
        return []  # A single-level header.
    has_repeated_name = len(set(top_cells)) < len(top_cells)
    levels = [get_header_names(row, columns) for row in header_rows]
    index_names = drop_blanks(header_rows[-1].cells)
    index_count = len(index_names)
    has_index_row = (
        index_count < len(columns)
        and all(levels[-1][:index_count])
        and all(map(is_word, index_names))
        and all(drop_blanks(row.cells[start + index_count :]) for row in body)
    )
    if has_index_row:
        levels.pop()
    else:
        index_names, index_count = [], 0
    # The names of the column levels, if any, are above the index.
    is_index_unlabeled = not any(cell for level in levels for cell in level[: max(1, index_count)])
    if len(levels) == 1:
        return [*index_names, *levels[0][index_count:]] if is_index_unlabeled else []
    levels = [level[index_count:] for level in levels]
    if has_index_row or body[0].line_number > header_rows[-1].line_number + 1:
        has_repeated_name |= _fill_merged_cells(levels)
    # Each lower level must be impossible as a row of data.
    are_levels = (
        (has_index_row and has_repeated_name)
        or (is_index_unlabeled and len(get_column(body, start)) == len(body))
        or all(has_word_above_numbers(row.cells, body) for row in header_rows[1 : len(levels)])
    )
    is_pandas = has_index_row or (has_repeated_name and (is_index_unlabeled or all(levels[0])))
    names = ["_".join(filter(None, labels)) for labels in zip(*levels, strict=True)]
    is_complete = all(top or not name for top, name in zip(levels[0], names, strict=True))
    is_unique = len(set(drop_blanks(names))) == len(drop_blanks(names))
    return [*index_names, *names] if are_levels and is_pandas and is_complete and is_unique else []


def _fill_merged_cells(levels: list[list[str]]) -> bool:
    """Copy each upper name into the blank cells to its right. Return whether there were any."""
    is_changed = False
    for level in levels[:-1]:
        for left, right in pairwise(range(len(level))):
            if level[left] and not level[right] and levels[-1][right]:
                level[right], is_changed = level[left], True
    return is_changed


def pad_short_header(
    rows: Rows, lines: dict[int, str], separator: str, log: ReadLog
) -> list[FileRow] | None:
    """Return `rows` with a blank name for R's row names, or None if the header needs none.

    `lines` maps line numbers to the text of `rows`, with its quotes.
    """
    field_count = len(rows[-1].cells)
    # The last row that is not as long as the body is the header, or else the name of the index.
    end = max((i + 1 for i, row in enumerate(rows) if len(row.cells) != field_count), default=0)
    has_index_row = separator == " " and end > 1 and len(rows[end - 1].cells) == 1 < field_count - 1
    start = end - 1 - has_index_row
    if start < 0 or len(rows[start].cells) != field_count - 1 or not all(rows[start].cells):
        return None
    header, body = rows[start], rows[end:]
    if start and len(rows[start - 1].cells) >= field_count - 1:
        return None
    row_names = [row.cells[0] for row in body]
    if not all(row_names) or not any(row.cells[-1] for row in body):
        return None
    if has_word_above_numbers(body[0].cells, body[1:]) or are_years(body[0].cells[1:]):
        return None  # A title above the real header.
    is_quoted = all(lines[row.line_number].lstrip().startswith('"') for row in [header, *body])
    counter = list(map(str, range(len(body) + 1)))
    is_counter = len(body) > 1 and row_names in (counter[:-1], counter[1:])
    is_unique = len(set(row_names)) == len(body)
    is_plausible = len(body) > 1 and field_count > 2 and is_unique
    if is_plausible:  # Otherwise the first row may be the header, below a title.
        is_plausible = any(map(is_number, body[0].cells)) or _is_data_row(body[0], body[1:])
    if separator == "," and is_plausible:
        is_plausible = not _may_have_unquoted_comma(body, lines)
    if not ((is_quoted and is_unique) or is_counter or is_plausible):
        return None
    log.notes.append(
        f"Took the first column of {log.source_name} for row names, because the header has one "
        "field fewer than the rows."
    )
    padding = [""] * (field_count - 1)
    index_rows = [row._replace(cells=[*row.cells, *padding]) for row in rows[start + 1 : end]]
    return [*rows[:start], header._replace(cells=["", *header.cells]), *index_rows, *body]


def _may_have_unquoted_comma(body: Rows, lines: dict[int, str]) -> bool:
    """Return whether the extra field may come from a cell such as `1,200` or `Smith, Ann`."""
    if all(", " in lines[row.line_number] for row in body):
        return True
    return any(
        all(map(_NUMBER_START.fullmatch, left)) and all(map(_NUMBER_END.fullmatch, right))
        for left, right in pairwise(zip(*(row.cells for row in body), strict=True))
    )

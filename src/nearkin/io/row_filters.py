"""Drops the rows that are not data: units, repeated headers, subtotals, totals and footnotes.

A company may be named Total, and a data row may be nearly empty. So a label alone never drops a
row: its numbers must equal the aggregates of the rows above, or it must violate the table's types.
"""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.io.chunks import RowChunk, concatenate_chunks
from nearkin.io.read_log import ReadLog
from nearkin.io.rows import drop_blanks, format_excerpt, is_number, is_numeric_column, is_word
from nearkin.tables.column_data import to_text
from nearkin.tables.number_parsing import is_missing_marker, parse_numbers
from nearkin.tables.record_batch import FileColumn, to_list
from nearkin.tables.string_view import StringViewArray

_MAX_FOOTER_ROWS = 25
_CONTEXT_ROWS = 50  # The data rows with which a candidate row is compared.
_SUM_TOLERANCE = 0.005  # Relative. Totals are often rounded, or computed before their terms were.
_ALL_ROWS_ADVICE = "--all-rows keeps every row."

_MEAN_LABELS = ("average", "mean")
_TOTAL_LABEL = re.compile(
    r"((grand|sub|overall) ?)?(totals?|sum|totale|totaal|summe|gesamt\w*|somme|suma|average|mean"
    r"|итого|合計|合计)( (general|général|result))? ?:?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"(sources?|notes?|quelle|legend) ?:|(generated|exported|created|printed) (on|by|at)\b"
    r"|end of (report|file|data)|copyright\b|[©†]|(\*+ ?|#+ )[^\W\d]|```|\(\d+ rows?( affected)?\)",
    re.IGNORECASE,
)
# The labels of Excel's Subtotal command and of pivot tables: "North Total", "Total North".
_SUBTOTAL_LABEL = re.compile(r"(?:sub[ -]?)?total\b.*|.*\b(?:sub)?total", re.IGNORECASE)
_LABEL_COLUMN_COUNT = 3
_LOWERCASE_BIT = 0x20

# Dashes, also those of a Markdown table, text in brackets, or thousands as in $000.
_PLACEHOLDER = re.compile(r":?[-\u2013\u2014]+:?|\(.*\)|\[.*\]|[$£€¥']+000s?")
_MAX_LONE_UNIT_LENGTH = 4
_QUANTITY = re.compile(r"[<>~]?\d[\d.,]*+ ?[^\W\d]")
_UNITS_LABEL = re.compile(r"units?:?", re.IGNORECASE)
_UNIT_SYMBOL = re.compile(r"[%‰°$£€¥µμ²³]")  # No missing marker or comment has one of these.


def filter_data_rows(
    chunks: Iterable[RowChunk], headers: list[str], log: ReadLog, short_lines: Container[int] = ()
) -> Iterator[RowChunk]:
    """Yield the data rows, and log the others. `short_lines` end before the last column."""
    previous = None
    for chunk in _drop_footer(_drop_headers(chunks, headers, log), log, short_lines):
        subtotals, previous = _find_subtotals(chunk, previous), chunk
        if subtotals:
            lines, cells = chunk.line_numbers[subtotals[:1]], chunk.get_row(subtotals[0])
            log.note_skipped(lines, "and any other subtotals", cells, _ALL_ROWS_ADVICE)
        yield chunk.drop_rows(subtotals)


def _drop_headers(
    chunks: Iterable[RowChunk], headers: list[str], log: ReadLog
) -> Iterator[RowChunk]:
    """Drop the rows that repeat the header, and a first row of units."""
    for index, chunk in enumerate(chunks):
        if repeats := _find_repeated_headers(chunk, headers):
            reason = "and any others that repeat the column names"
            log.note_skipped(chunk.line_numbers[repeats[:1]], reason)
            chunk = chunk.drop_rows(repeats)
        if index == 0 and _starts_with_units(chunk):
            lines = chunk.line_numbers[:1]
            log.note_skipped(lines, "as a row of units", chunk.get_row(0), _ALL_ROWS_ADVICE)
            chunk = chunk.drop_rows([0])
        yield chunk


def _drop_footer(
    chunks: Iterator[RowChunk], log: ReadLog, short_lines: Container[int]
) -> Iterator[RowChunk]:
    """Drop the footer. One chunk is buffered, so that the last has the footer and its context."""
    if (last := next(chunks, None)) is None:
        return
    is_entire_table = True
    for chunk in chunks:
        if len(chunk) >= _MAX_FOOTER_ROWS:
            yield last
            last, is_entire_table = chunk, False
            continue
        if len(last) >= 2 * _CONTEXT_ROWS:
            rows = np.arange(len(last))
            yield last.take(rows[:-_CONTEXT_ROWS])
            last, is_entire_table = last.take(rows[-_CONTEXT_ROWS:]), False
        last = concatenate_chunks([last, chunk])
    if not len(last):
        return
    start, suspect = _find_footer(last, is_entire_table, short_lines)
    if suspect is not None:
        log.notes.append(
            f"Kept {log.format_lines(last.line_numbers[suspect])} as a row of the table: "
            f"{format_excerpt(last.get_row(suspect))}. If it holds totals or a remark, remove it."
        )
    if start < len(last):
        reason = "as totals or remarks below the table"
        log.note_skipped(last.line_numbers[start:], reason, last.get_row(start), _ALL_ROWS_ADVICE)
    yield last.drop_rows(list(range(start, len(last))))


def _find_footer(
    chunk: RowChunk, is_entire_table: bool, short_lines: Container[int]
) -> tuple[int, int | None]:
    """Return the index at which the footer starts, and of an earlier row that only resembles it."""
    suspect = None
    for index in range(_find_first_candidate(chunk), len(chunk)):
        cells, context = chunk.get_row(index), range(max(0, index - _CONTEXT_ROWS), index)
        label, rows_above = drop_blanks(cells)[0], list(map(chunk.get_row, context))
        if not isinstance(label, str) or any(label in row for row in rows_above):
            continue
        column = drop_blanks(row[cells.index(label)] for row in rows_above)
        is_mismatch = bool(column) and is_word(label) and all(map(is_number, column))
        if chunk.line_numbers[index] in short_lines:
            is_mismatch |= not any(chunk.line_numbers[row] in short_lines for row in context)
        if is_suspect := _has_total_label(cells):
            is_mean = label.lower() in _MEAN_LABELS
            is_footer = is_mismatch or _matches_aggregates(chunk, index, is_mean, is_entire_table)
        else:
            steps = np.diff(chunk.line_numbers[max(0, index - 2) : index + 1])
            is_mismatch |= steps[-1] > 1 and (len(steps) == 1 or steps[0] == 1)  # A blank line.
            is_suspect, is_footer = _classify_footnote(drop_blanks(cells), column, is_mismatch)
        rows_below = map(chunk.get_row, range(index + 1, len(chunk)))
        if is_footer and not any(map(_may_be_data, rows_below)):
            return index, suspect
        suspect = index if is_suspect and suspect is None else suspect
    return len(chunk), suspect


def _find_first_candidate(chunk: RowChunk) -> int:
    """Return the index at which the last run of sparse rows and totals starts."""
    start = len(chunk)
    while start > max(1, len(chunk) - _MAX_FOOTER_ROWS) and len(chunk.columns) > 1:
        cells = chunk.get_row(start - 1)
        is_sparse = len(drop_blanks(cells)) <= len(cells) // 2 and drop_blanks(cells[:1])
        if not (is_sparse or _has_total_label(cells)):
            break
        start -= 1
    return start


def _has_total_label(cells: list[Any]) -> bool:
    label, *others = drop_blanks(cells)
    return is_word(label) and bool(_TOTAL_LABEL.fullmatch(label)) and not any(map(is_word, others))


def _may_be_data(cells: list[Any]) -> bool:
    label, *others = drop_blanks(cells)
    if not is_word(label):
        return not _FOOTNOTE.match(str(label))
    return bool(others) and not (_has_total_label(cells) or _FOOTNOTE.match(label))


def _parse_column(values: list[Any]) -> AnyArray:
    """Parse the non-blank `values` with the decimal separator that leaves the fewest invalid."""
    results = (parse_numbers(drop_blanks(values), separator) for separator in ".,")
    return min(results, key=lambda result: result.is_invalid.sum()).numbers


def _matches_aggregates(chunk: RowChunk, index: int, is_mean: bool, is_entire_table: bool) -> bool:
    """Return whether half of a row's numbers are sums or means, and one matches its label."""
    sum_matches, mean_matches = [], []
    for column in chunk.columns:
        if is_number(column[index]):
            numbers = _parse_column(to_list(column)[: index + 1])
            value, terms = numbers[-1], numbers[:-1][np.isfinite(numbers[:-1])]
            total = terms.sum() if len(terms) > 1 else np.nan
            # Subtotals among the terms double their sum.
            has_subtotal = np.isclose(terms[2:], terms.cumsum()[1:-1], _SUM_TOLERANCE).any()
            is_sum = np.isclose(value, [total, total / (1 + has_subtotal)], _SUM_TOLERANCE).any()
            # Without the earlier chunks, only the magnitude of a sum can be checked.
            is_plausible = not is_entire_table and abs(value) > abs(total) > abs(terms).max()
            sum_matches.append(is_sum or is_plausible)
            mean_matches.append(np.isclose(value, total / max(1, len(terms)), _SUM_TOLERANCE))
    match_count = sum(map(any, zip(sum_matches, mean_matches, strict=True)))
    return any(mean_matches if is_mean else sum_matches) and 2 * match_count >= len(sum_matches)


def _classify_footnote(cells: list[Any], column: list[Any], is_mismatch: bool) -> tuple[bool, bool]:
    """Return whether a sparse row resembles a footnote, and whether it certainly is one."""
    if any(isinstance(cell, str) and _FOOTNOTE.match(cell) for cell in column):
        return False, False
    if _FOOTNOTE.match(cells[0]):
        return True, is_mismatch or len(cells) == 1
    max_word_count = max((len(str(cell).split()) for cell in column), default=0)
    is_phrase = is_word(cells[0]) and len(cells[0].split()) > max_word_count + 1
    is_suspect = is_phrase and not any(map(is_number, cells))
    return is_suspect, is_suspect and is_mismatch


def _find_subtotals(chunk: RowChunk, previous: RowChunk | None) -> list[int]:
    """Return the indices of the subtotals in `chunk`. A group may begin in the `previous` chunk."""
    subtotals, start = [], 0
    for index in _find_labeled_rows(chunk):
        group = [chunk.take(np.arange(start, index))]
        if start == 0 and previous is not None:
            previous_start = max(_find_labeled_rows(previous), default=-1) + 1
            group.insert(0, previous.take(np.arange(previous_start, len(previous))))
        if _is_sum(chunk.get_row(index), group):
            subtotals.append(index)
        start = index + 1
    return subtotals


def _find_labeled_rows(chunk: RowChunk) -> list[int]:
    """Return the indices of the rows whose only word is the label of a subtotal."""
    label_columns, indices = chunk.columns[:_LABEL_COLUMN_COUNT], []
    for index in sorted({row for column in label_columns for row in _prefilter_labels(column)}):
        words = filter(is_word, chunk.get_row(index))
        if _SUBTOTAL_LABEL.fullmatch(next(words, "")) and next(words, None) is None:
            indices.append(index)
    return indices


def _prefilter_labels(column: FileColumn) -> list[int]:
    """Return a superset of the indices of the cells that match `_SUBTOTAL_LABEL`."""
    if not isinstance(column, StringViewArray):
        return [i for i, cell in enumerate(column) if type(cell) is str and "total" in cell.lower()]
    starts, ends = column.starts, column.ends
    first, last = (column.get_bytes(offsets) | _LOWERCASE_BIT for offsets in (starts, ends - 1))
    rows = np.flatnonzero((first == ord("t")) | (first == ord("s")) | (last == ord("l")))
    if not len(rows := rows[ends[rows] - starts[rows] >= len(b"total")]):
        return []
    searches = (starts, b"total"), (starts, b"sub"), (ends - len(b"total"), b"total")
    matches = [_match_bytes(column, rows, *search, _LOWERCASE_BIT) for search in searches]
    return np.concatenate(matches).tolist()


def _match_bytes(
    column: StringViewArray, rows: AnyArray, offsets: AnyArray, text: bytes, case_bit: int = 0
) -> AnyArray:
    """Return the `rows` that have `text` at their offset, once `case_bit` is set in each byte."""
    for position, byte in enumerate(text):
        rows = rows[column.get_bytes(offsets[rows] + position) | case_bit == byte]
    return rows


def _is_sum(cells: list[Any], group: list[RowChunk]) -> bool:
    """Return whether at least half of the numbers in `cells` are nonzero sums over `group`."""
    # Equality with one row is too little evidence, unless the label is more than the word Total.
    if sum(map(len, group)) < (2 if "total" in (str(cell).lower() for cell in cells) else 1):
        return False
    matches = []
    for index, cell in enumerate(cells):
        if is_number(cell):
            terms = [value for chunk in group for value in to_list(chunk.columns[index])]
            if (numbers := _parse_column([cell, *terms]))[0] != 0:
                matches.append(np.isclose(numbers[0], np.nansum(numbers[1:]), _SUM_TOLERANCE))
    return any(matches) and 2 * sum(matches) >= len(matches)


def _starts_with_units(chunk: RowChunk) -> bool:
    """Return whether the first row has only units above numbers or dates, and placeholders."""
    if len(chunk) < 2 or len(chunk.columns) < 2:
        return False
    first_cells, units, has_text = drop_blanks(chunk.get_row(0)), list[str](), False
    rows = range(1, min(len(chunk), _CONTEXT_ROWS))
    for index, column in enumerate(chunk.columns):
        if (cell := column[0]) in ("", None):
            continue
        if not isinstance(cell, str):
            return False
        values = drop_blanks(column[row] for row in rows)
        if _is_placeholder(cell, values):
            continue
        if cell in values or not _is_unit(cell):
            return False
        is_date_column = values and all(to_text(value)[:1].isdecimal() for value in values)
        if is_numeric_column(values):
            units.append(cell)
        elif not (is_date_column or (index == 0 and _UNITS_LABEL.fullmatch(cell))):
            has_text = True
    if has_text:
        return any(_UNIT_SYMBOL.search(unit) and not re.search(r"\d", unit) for unit in units)
    if units:
        # A single long word is as likely a comment in a data row.
        return len(first_cells) > 1 or len(units[0]) <= _MAX_LONE_UNIT_LENGTH
    if len(chunk) < 3 or not all(map(_PLACEHOLDER.fullmatch, first_cells)):
        return False
    if not all(map(is_missing_marker, first_cells)):
        return bool(first_cells)
    # Dashes may be the missing values of a data row.
    has_dash_below = any(column[row] in first_cells for column in chunk.columns for row in rows)
    return 1 < len(first_cells) < len(chunk.columns) and not has_dash_below


def _is_placeholder(text: str, values: list[Any]) -> bool:
    """Return whether `text` matches `_PLACEHOLDER`, and is unlike the `values` below it."""
    if not _PLACEHOLDER.fullmatch(text):
        return False
    if text[0] in "([":  # A negative number such as (5), or a list or an interval, is data.
        return not is_number(text) and not any(str(value)[0] in "([" for value in values)
    return True


def _is_unit(text: str) -> bool:
    """Return whether `text` is a word such as kg or m3/h, or a symbol such as %, ° or $."""
    is_symbol = not (is_missing_marker(text) or any(map(str.isdecimal, text)))
    # A number with a unit, such as 85 kg, is data. 1/s and 10^3/uL are units.
    return (is_word(text) or is_symbol) and not (is_number(text) or _QUANTITY.match(text))


def _find_repeated_headers(chunk: RowChunk, headers: list[str]) -> list[int]:
    if len(drop_blanks(headers)) < 2 or not any(map(is_word, headers)):
        return []
    rows = np.arange(len(chunk))
    for column, header in zip(chunk.columns, headers, strict=True):
        if isinstance(column, StringViewArray):
            rows = rows[column.lengths[rows] == len(header.encode())]
            rows = _match_bytes(column, rows, column.starts, header.encode())
        else:
            rows = np.array([row for row in rows.tolist() if (column[row] or "") == header], int)
        if not len(rows):
            break
    return rows.tolist()

"""Detects the separator of delimited text, and rejects other text formats that resemble it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from nearkin.errors import InputError
from nearkin.io.csv_tokenizer import split_rows
from nearkin.io.header_detection import SAMPLE_ROWS, find_header_index
from nearkin.io.rows import FileRow, has_word_above_numbers, is_number

_SEPARATORS = ("\t", ";", "|", ",")
# The fraction of rows that must have the same field count in a whitespace-separated table.
_MIN_UNIFORM_FRACTION = 0.75
# Rows at the start that may have another field count: comments, and a header without row names.
_MAX_PREAMBLE_ROWS = 50
_MAX_WORDS_IN_VALUE = 3
_QUOTED = re.compile(r'"[^"]*"')
_COMMA_IN_NUMBER = re.compile(r"(?<=\d),(?=\d)")
# Two numbers with only spaces between, unlike the groups of digits in 1 200.
_ADJACENT_NUMBERS = re.compile(r"\d(?:\.? {2,}|\.\d++ )[-+.]?\d")
_ARFF_START = re.compile(r"(?:\s*+%.*+\n)*+\s*+@relation\s", re.IGNORECASE)
_COMMENT_LINE = re.compile(r"[ \t]*+(?:#|$)")
# Labels, an optional query id, index:value pairs, and an optional comment.
_LIBSVM_LINE = re.compile(
    r"[\d.,eE+-]*+(?:[ \t]++qid:\d++)?(?:[ \t]++\d++:[\d.eE+-]++)*+[ \t]*+(?:#.*+)?"
)
_CLOCK_TIME = re.compile(r"(?<!\d)[0-2]?\d:[0-5]\d(?![\d.])")
_CHECKED_LINE_COUNT = 20


def detect_separator(sample: str, default: str, is_named_csv: bool) -> str:
    """Return the separator of `sample`, or `default` if it has one column."""
    candidates = [char for char in _SEPARATORS if char in sample or char == default]
    separator = max(candidates, key=lambda char: _score_separator(sample, char, default))
    return " " if _is_space_separated(sample, separator, is_named_csv) else separator


def _split_sample(sample: str, separator: str) -> list[FileRow]:
    return list(islice(split_rows(sample, separator), SAMPLE_ROWS))


def _score_separator(sample: str, separator: str, default: str) -> tuple[int, int, bool]:
    """Score a separator by the rows that it splits into no more fields than the header has."""
    rows = _split_sample(sample, separator)
    if not rows:
        return 0, 0, separator == default
    start = find_header_index(rows)
    name_count = len(rows[start].cells)
    if name_count == 1:
        return 0, 1, separator == default
    fits = (len(cells) > 1 and not any(cells[name_count + 1 :]) for _, cells in rows[start:])
    return sum(fits), name_count, separator != ","  # Commas also occur in cells, so lose a tie.


def _is_space_separated(sample: str, alternative: str, is_named_csv: bool) -> bool:
    """Return whether whitespace separates the fields of `sample`, rather than `alternative`."""
    lines = [line for line in sample.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    lines = [_QUOTED.sub('""', line) for line in lines if not line.startswith("#")]
    matches = [line for line in lines if alternative in line]
    if alternative == "," and lines and "," not in lines[0]:
        matches = [line for line in matches if "," in _COMMA_IN_NUMBER.sub("", line)]
    has_alternative = 2 * len(matches) >= len(lines)
    if not lines or (has_alternative and alternative != "\t"):
        return False
    rows = _split_sample(sample, " ")
    field_count = _get_modal_field_count(rows)
    body = rows[_find_body_start(rows, field_count) :]
    regular_rows = [row for row in body if len(row.cells) == field_count]
    min_fraction = 1 if has_alternative else _MIN_UNIFORM_FRACTION
    if field_count < 2 or len(regular_rows) < min_fraction * len(body):
        return False
    if has_alternative:
        return _are_tabs_padding(lines[-len(body) :], body)
    # One column of values such as "New York", "85 kg" or "1 200" also splits evenly.
    number_count = max(sum(map(is_number, row.cells)) for row in regular_rows[-2:])
    if lines[-1].startswith('"" ') or (number_count > 0 and "  " in lines[-1].strip()):
        return True
    is_short = field_count <= _MAX_WORDS_IN_VALUE
    if len(rows[0].cells) == 1:
        return not is_short and number_count > 1
    return number_count > 1 or not (is_named_csv and (is_short or len(body) < len(rows)))


def _are_tabs_padding(lines: list[str], rows: Sequence[FileRow]) -> bool:
    """Return whether `lines`, which split evenly into `rows` at whitespace, are not TSV."""
    later_lines = lines[1:] or lines
    if all(map(_ADJACENT_NUMBERS.search, later_lines)):
        return True
    if "\t" not in lines[0] and any(map(is_number, rows[:2][-1].cells)):
        return not has_word_above_numbers(rows[:2][-1].cells, rows[2:])  # Else a title comes first.
    # In a TSV file that omits empty last cells, words may also happen to split evenly.
    is_irregular = len({line.count("\t") for line in lines}) > 1
    return is_irregular and any("\t\t" in line or "  " in line for line in lines)


def _get_modal_field_count(rows: Sequence[FileRow]) -> int:
    counts = Counter(len(row.cells) for row in rows if not row.cells[0].startswith("#"))
    return max(counts, key=lambda count: (counts[count], count), default=0)


def _find_body_start(rows: Sequence[FileRow], field_count: int) -> int:
    """Return the index of the first row that is no comment and has `field_count` fields."""
    is_regular = (len(row.cells) == field_count and row.cells[0] != "#" for row in rows)
    return next((i for i, flag in enumerate(islice(is_regular, _MAX_PREAMBLE_ROWS)) if flag), 0)


def join_title_words(rows: Sequence[FileRow]) -> list[FileRow]:
    """Return space-separated `rows` with each comment or long title above the table as one cell.

    A last comment with one word for each column is the header, as `numpy.savetxt` writes it.
    """
    field_count = _get_modal_field_count(rows)
    start, result = _find_body_start(rows, field_count), [*rows]
    for index, (line, cells) in enumerate(rows[:start]):
        is_above_numbers = index == start - 1 and any(map(is_number, rows[start].cells))
        if is_above_numbers and cells[0] == "#" and len(cells) == field_count + 1:
            result[index] = FileRow(line, cells[1:])
        elif cells[0].startswith("#") or len(cells) > field_count:
            result[index] = FileRow(line, [" ".join(cells)])
    return result


def check_is_delimited(text: str, source_name: str) -> None:
    """Raise `InputError` if `text`, the start of a file, is in the ARFF or LIBSVM format."""
    if _ARFF_START.match(text):
        raise InputError(
            f"{source_name} is in Weka's ARFF format, which nearkin does not read. Save it as CSV "
            "from Weka, or load it in Python with scipy.io.arff.loadarff."
        )
    first_lines = text.split("\n", _CHECKED_LINE_COUNT)[:-1]
    lines = [line for line in first_lines if not _COMMENT_LINE.match(line)]
    has_pair = any(":" in _CLOCK_TIME.sub("", line.partition("#")[0]) for line in lines)
    if has_pair and all(map(_LIBSVM_LINE.fullmatch, lines)):
        raise InputError(
            f"{source_name} is in the LIBSVM (SVMlight) format, which nearkin does not read. Load "
            "it in Python with sklearn.datasets.load_svmlight_file, or convert it to CSV."
        )

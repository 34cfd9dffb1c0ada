"""Collects the cells that cannot be parsed, so that one error or one warning lists them all.

The log lives in a context variable, because one table is parsed in several steps: its target, its
features, and the copy that a model stores. A cell that two steps parse is listed once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError, warn_user
from nearkin.parameter_names import format_parameter
from nearkin.tables.column_data import ColumnData, ColumnOrigin, format_cell_location

INVALID_POLICIES = ("error", "missing")
# A message quotes this many cells per column and cause, and this many causes. It counts the rest.
_MAX_QUOTED_CELLS, _MAX_LISTED_CAUSES = 10, 30
# Unreadable files are listed one per line, up to this many per column.
_MAX_LISTED_FILES = 1000


class InvalidCellsError(InputError):
    """Cells that cannot be parsed. The message has one line per argument."""

    def __str__(self) -> str:
        return "\n".join(self.args)


@dataclass
class _LogEntry:
    """The cells of one column that are invalid for one cause."""

    origin: ColumnOrigin | None
    column_name: str
    problem: str
    advice: str
    # Line numbers in a file, and row indices otherwise. May contain duplicates.
    locations: list[AnyArray] = field(default_factory=list)
    quoted_values: dict[int, str] = field(default_factory=dict)

    def count_cells(self) -> int:
        return len(np.unique(np.concatenate(self.locations)))

    def format_cells(self) -> str:
        line_label, count = self.origin.line_label if self.origin else "row", self.count_cells()
        (location, text), *others = sorted(self.quoted_values.items())[:_MAX_QUOTED_CELLS]
        name = format_cell_location(self.origin, self.column_name, location)
        listed = [f"{other} ({line_label} {number})" for number, other in others]
        if count > len(others) + 1:
            listed.append(f"and {count - len(others) - 1:,} more")
        return f"{name}: {text} {self.problem}" + (f" Also {', '.join(listed)}." if listed else "")

    def format_lines(self, include_advice: bool) -> list[str]:
        return [self.format_cells() + (self.advice if include_advice else "")]


class _UnreadableEntry(_LogEntry):
    """The unreadable cells of one block column. Each of `quoted_values` states its own cause."""

    def format_lines(self, include_advice: bool) -> list[str]:
        lines = [
            f"{format_cell_location(self.origin, self.column_name, location)}: {text}."
            for location, text in sorted(self.quoted_values.items())[:_MAX_LISTED_FILES]
        ]
        if unlisted_count := self.count_cells() - len(lines):
            lines.append(f'Further unreadable cells in "{self.column_name}": {unlisted_count:,}.')
        return lines


class _UnreadableFileEntry(_LogEntry):
    """The unreadable files of a directory. Their paths identify them, so no cell is named."""

    def format_lines(self, include_advice: bool) -> list[str]:
        lines = [f"{text}." for _, text in sorted(self.quoted_values.items())[:_MAX_LISTED_FILES]]
        if unlisted_count := self.count_cells() - len(lines):
            lines.append(f"Further unreadable files: {unlisted_count:,}.")
        return lines


@dataclass
class InvalidCellLog:
    """The invalid cells found so far, and the policy for them."""

    on_invalid: str
    entries: dict[tuple[str, str, str], _LogEntry] = field(default_factory=dict)
    # The number of open `collect_invalid_cells` and `defer_invalid_cells` blocks.
    depth: int = 0
    is_incomplete: bool = False  # Whether a part of the table was not parsed.

    def count_cells(self) -> int:
        return sum(entry.count_cells() for entry in self.entries.values())

    def get_message_terms(self) -> tuple[str, str, str]:
        """Return what to call an entry's items, their state, and the verb for the remedy."""
        if all(isinstance(entry, _UnreadableFileEntry) for entry in self.entries.values()):
            return "file", "unreadable", "Replace or remove"
        return "cell", "invalid", "Correct"

    def get_locations(self, column_name: str) -> list[int]:
        """Return the line numbers or row indices of a column's invalid cells."""
        entries = [entry for entry in self.entries.values() if entry.column_name == column_name]
        return [int(value) for entry in entries for value in np.concatenate(entry.locations)]

    def raise_if_invalid(self) -> None:
        """Raise `InvalidCellsError` if the policy is "error" and a cell is invalid."""
        if self.on_invalid != "error" or not self.entries:
            return
        count, lines = self.count_cells(), self.format_lines(include_advice=True)
        option = format_parameter("on_invalid", "missing")
        noun, state, verb = self.get_message_terms()
        if count == 1:
            advice = f"{verb} the {noun}, or pass {option} to read it as a missing value."
            raise InvalidCellsError(f"{lines[0]} {advice}") from None
        raise InvalidCellsError(
            f"{'At least ' if self.is_incomplete else ''}{count:,} {noun}s are {state}:",
            *(f"  {line}" for line in lines),
            f"{verb} the {noun}s, or pass {option} to read them as missing values.",
        ) from None

    def format_lines(self, include_advice: bool) -> list[str]:
        """Return one line per column and cause."""
        entries = list(self.entries.values())
        lines = [
            line
            for entry in entries[:_MAX_LISTED_CAUSES]
            for line in entry.format_lines(include_advice)
        ]
        if unlisted := {entry.column_name for entry in entries[_MAX_LISTED_CAUSES:]}:
            lines.append(f"Further columns with invalid cells: {len(unlisted):,}.")
        return lines


_active_log: ContextVar[InvalidCellLog | None] = ContextVar("invalid_cell_log", default=None)


@contextmanager
def use_invalid_policy(on_invalid: str = "error") -> Iterator[InvalidCellLog]:
    """Apply `on_invalid` in the block, unless an outer block has set a policy.

    With "missing", the outermost block ends with one warning that lists the cells.
    """
    if (log := _active_log.get()) is not None:
        yield log
        return
    if on_invalid not in INVALID_POLICIES:
        raise InputError(f'on_invalid must be "error" or "missing", not {on_invalid!r}.')
    log = InvalidCellLog(on_invalid)
    with _active_log.set(log):
        yield log
    if on_invalid == "missing" and log.entries:
        count, (noun, state, _) = log.count_cells(), log.get_message_terms()
        summary = f"{count:,} {state} {noun}s were read as missing values."
        if count == 1:
            summary = f"1 {state} {noun} was read as a missing value."
        warn_user(" ".join([summary, *log.format_lines(include_advice=False)]))
    log.raise_if_invalid()


@contextmanager
def defer_invalid_cells(on_invalid: str = "error") -> Iterator[InvalidCellLog]:
    """Parse invalid cells as missing values, and leave the error to the next collecting block."""
    with use_invalid_policy(on_invalid) as log:
        log.depth += 1
        try:
            yield log
        except InputError:
            log.raise_if_invalid()  # The later error may be a consequence of the invalid cells.
            raise
        finally:
            log.depth -= 1


@contextmanager
def collect_invalid_cells(on_invalid: str = "error") -> Iterator[InvalidCellLog]:
    """Continue past invalid cells, and raise one error at the end of the outermost such block."""
    with defer_invalid_cells(on_invalid) as log:
        yield log
        if log.depth == 1:
            log.raise_if_invalid()


def report_invalid_cells(
    data: ColumnData, is_invalid: AnyArray, problem: str, advice: str = ""
) -> None:
    """Log the cells whose value is marked in `is_invalid`. The caller replaces them with NaN.

    Raises `InvalidCellsError` at once outside a collecting block, unless the policy is "missing".
    """
    if data.is_stored or not is_invalid.any():
        return
    rows = np.flatnonzero(data.expand_to_rows(is_invalid, False))
    locations = data.get_locations(rows)
    with collect_invalid_cells() as log:
        key = (data.origin.source_name if data.origin else "", data.name, problem)
        entry = log.entries.setdefault(key, _LogEntry(data.origin, data.name, problem, advice))
        entry.locations.append(locations)
        for row, location in zip(rows[:_MAX_QUOTED_CELLS], locations, strict=False):
            entry.quoted_values[int(location)] = data.quote_row(int(row))


def report_unreadable_cells(data: ColumnData, messages: dict[int, str], is_listing: bool) -> None:
    """Like `report_invalid_cells`, with a message for each unreadable value, by its index.

    `is_listing` says that the values are the files of a directory, and no cells of a table.
    """
    if data.is_stored or not messages:
        return
    assert data.codes is not None
    rows = np.flatnonzero(np.isin(data.codes, list(messages)))
    locations = data.get_locations(rows)
    with collect_invalid_cells() as log:
        key = (data.origin.source_name if data.origin else "", data.name, "")
        entry_type = _UnreadableFileEntry if is_listing else _UnreadableEntry
        entry = log.entries.setdefault(key, entry_type(data.origin, data.name, "", ""))
        entry.locations.append(locations)
        for code, location in zip(data.codes[rows[:_MAX_LISTED_FILES]], locations, strict=False):
            entry.quoted_values[int(location)] = messages[code].rstrip(".")

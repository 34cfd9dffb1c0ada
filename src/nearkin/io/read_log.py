"""Notes and errors that refer to the lines of an input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nearkin.errors import InputError
from nearkin.io.rows import format_excerpt

EMPTY_ROWS_REASON = "and any others in which every cell is empty"


@dataclass
class ReadLog:
    """Collects what a reader inferred or skipped, for display to the user."""

    source_name: str
    line_label: str = "line"  # The format's term for a line, such as "sheet row".
    notes: list[str] = field(default_factory=list)
    skip_reasons: set[str] = field(default_factory=set)

    def format_lines(self, first: int, last: int | None = None) -> str:
        """Return "line 3 of a.csv" or "lines 3 to 5 of a.csv"."""
        numbers = f" {first}" if last in (None, first) else f"s {first} to {last}"
        return f"{self.line_label}{numbers} of {self.source_name}"

    def note_skipped(
        self, lines: Any, reason: str, cells: Sequence[Any] = (), advice: str = ""
    ) -> None:
        """Note that the run of `lines` is skipped, unless `reason` has been noted before."""
        if reason not in self.skip_reasons:
            self.skip_reasons.add(reason)
            detail = f": {format_excerpt(cells)}. {advice}" if cells else "."
            self.notes.append(
                f"Left out {self.format_lines(lines[0], lines[-1])}, {reason}{detail}"
            )

    def create_error(self, line_number: int, message: str) -> InputError:
        """Return an error that starts with the source and the line."""
        return InputError(f"{self.source_name}, {self.line_label} {line_number}: {message}")

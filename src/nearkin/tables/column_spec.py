"""`ColumnSpec`: how one input column is parsed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from nearkin.tables.extraction import CellExtractor
from nearkin.tables.matching import LevelMatcher

_ExcludedRole = Literal["id", "constant", "ignored"]
_BlockRole = Literal["text", "image", "audio", "video", "series", "vector"]
_ScalarRole = Literal["number", "boolean", "category", "ordered", "datetime", "time"]
Role = Literal[_ScalarRole, _BlockRole, _ExcludedRole]
# An extractor turns a column of one of these roles into a block of features.
BLOCK_ROLES: tuple[Role, ...] = get_args(_BlockRole)
FILE_ROLES: tuple[Role, ...] = ("image", "audio", "video")
EXCLUDED_ROLES: tuple[Role, ...] = get_args(_ExcludedRole)


@dataclass(frozen=True, repr=False)
class ColumnSpec:
    """A column's role, the reason for it, and the parsing parameters inferred in training."""

    name: str
    role: Role
    reason: str
    levels: tuple[str, ...] = ()
    decimal_separator: str = "."
    day_first: bool | None = None  # None if no training date determined the order.
    zone: str | None = None  # Datetimes are converted to this zone's wall-clock time.
    calendar_features: tuple[str, ...] = ()  # They follow the timestamp in `numeric_names`.
    first_year: int | None = None  # Start of the window for two-digit years. None means 1969.
    has_short_years: bool = False  # Whether the training data had two-digit years.
    unit: str | None = None  # Of numbers typed as text: see `units.strip_unit`.
    missing_values: tuple[str, ...] = ()  # Sentinels that the user declared.
    # A block column without one is not used, like the text in a file of format version 1.
    extractor: CellExtractor | None = field(default=None, compare=False)

    @property
    def is_used(self) -> bool:
        if self.role in BLOCK_ROLES:
            return self.extractor is not None
        return self.role not in EXCLUDED_ROLES

    @property
    def numeric_names(self) -> tuple[str, ...]:
        """The names of the columns that this one contributes to `ParsedTable.numbers`."""
        if not self.is_used or self.role == "category" or self.extractor:
            return ()
        return (self.name, *(f"{self.name} ({feature})" for feature in self.calendar_features))

    @cached_property
    def level_matcher(self) -> LevelMatcher:
        """Cached, so that the cost of one query does not grow with the level count."""
        return LevelMatcher(self.levels)

    def __repr__(self) -> str:
        return f"<Column {self.name!r}: {self.role} ({self.reason})>"

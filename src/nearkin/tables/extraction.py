"""The protocol through which a schema turns the cells of a block column into features.

The package `features` implements it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from nearkin.array_types import AnyArray

# A text, a local file or a numeric array. It is never a missing value.
type Cell = str | Path | AnyArray


class Extraction(NamedTuple):
    """The features of a sequence of cells."""

    features: AnyArray  # A float32 row per cell. The built-in text features are a CSR array.
    previews: list[bytes]  # One per cell, or empty if none were requested or the role has none.
    # By cell index, why it is unreadable, as in "is not an image". Its features are ignored.
    errors: dict[int, str]


class CellExtractor(Protocol):
    @property
    def needs_scaling(self) -> bool:
        """Whether features have different units, so that each is divided by its deviation."""

    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        """Return the features of `cells`. Those of one cell do not depend on the other cells."""

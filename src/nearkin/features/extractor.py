"""The base class of the feature extractors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell, Extraction


class Extractor(ABC):
    """An immutable map from cells to features. It never depends on the target.

    A model stores the features of its training rows and not their files, so it keeps its
    extractors through updates and refits. An extractor must not hold a training row's values.
    """

    type_name: ClassVar[str]  # Identifies the subclass in a model file.
    # Whether features have different units, so that each is divided by its standard deviation.
    needs_scaling: ClassVar[bool] = False

    @abstractmethod
    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        """Return the features of `cells`. Those of one cell do not depend on the other cells."""

    @abstractmethod
    def serialize(self) -> dict[str, Any]:
        """Return the fields to save, as JSON values and arrays."""

    @classmethod
    @abstractmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        """Invert `serialize`."""

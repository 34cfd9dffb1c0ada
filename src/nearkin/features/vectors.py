"""Passes through vectors of equal length, such as embeddings that the user computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.features.extractor import Extractor
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell, Extraction

MAX_VECTOR_LENGTH = 100_000


@dataclass(frozen=True)
class VectorExtractor(Extractor):
    type_name = "vector"

    length: int

    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        features, errors = np.zeros((len(cells), self.length), np.float32), {}
        with np.errstate(over="ignore"):
            for index, cell in enumerate(map(np.asarray, cells)):
                if cell.size == self.length:
                    features[index] = cell.ravel()
                else:
                    errors[index] = f"does not have {self.length:,} numbers, as the others do"
        for index in np.flatnonzero(~np.isfinite(features).all(axis=1)).tolist():
            errors[index] = "holds a missing or infinite number"
        return Extraction(features, [], errors)

    def serialize(self) -> dict[str, Any]:
        return {"length": self.length}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        return cls(reader.read_int("length", 1, MAX_VECTOR_LENGTH))

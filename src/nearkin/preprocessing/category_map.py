"""Embeds the levels of categorical columns that were added after the encoder was fitted."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Words
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable
from nearkin.tables.matching import MISSING, UNSEEN
from nearkin.tables.schema import Schema

# Dimensions appended to the embeddings. Random sign vectors of this length are nearly orthogonal.
EXTRA_DIMENSIONS = 16


def _hash_new_level(column_name: str, level: str) -> int:
    """Return a code below UNSEEN that is independent of the order in which levels are added."""
    digest = zlib.crc32(f"{column_name}\n{level}".encode(errors="surrogatepass"))
    return UNSEEN - 1 - (digest * 0x9E3779B1 >> 16) % 2**30


@dataclass(frozen=True, eq=False)
class CategoryMap:
    """Maps the level codes of an updated schema to those of the encoder.

    The encoder treats a new level as unseen. Feature hashing then displaces its rows in the extra
    dimensions, which keeps them together and does not change the distance order of other rows.
    """

    # Per categorical column: the encoder's level count, and its code for each level of the schema.
    fitted_level_counts: tuple[int, ...]
    codes: tuple[Words, ...]
    # Per categorical column: a new level's displacement in each extra dimension, if those exist.
    offsets: Floats | None = None

    @classmethod
    def from_schema(cls, schema: Schema) -> Self:
        """Return the identity map for the schema that the encoder was fitted on."""
        counts = schema.level_counts
        return cls(counts, tuple(np.arange(count, dtype=np.int32) for count in counts))

    @property
    def has_new_levels(self) -> bool:
        return any((codes < UNSEEN).any() for codes in self.codes)

    def add_levels(self, schema: Schema) -> Self:
        """Return a map that includes the levels appended to `schema`."""
        extended = []
        for index, codes in zip(schema.category_sources, self.codes, strict=True):
            column = schema.columns[index]
            hashes = [_hash_new_level(column.name, level) for level in column.levels[len(codes) :]]
            extended.append(np.append(codes, np.array(hashes, np.int32)))
        return replace(self, codes=tuple(extended))

    def transform(self, features: FeatureTable) -> FeatureTable:
        codes = features.table.codes + CODE_OFFSET
        for index, mapping in enumerate(self.codes):
            codes[:, index] = np.append([UNSEEN, MISSING], mapping)[codes[:, index]]
        table = replace(features.table, codes=codes)
        return FeatureTable(table, self.fitted_level_counts, features.source_columns)

    def append_dimensions(self, embeddings: AnyArray, features: FeatureTable) -> AnyArray:
        """Append the extra dimensions, if any. `features` is a result of `transform`."""
        if self.offsets is None:
            return embeddings
        extra = np.zeros((len(embeddings), EXTRA_DIMENSIONS), embeddings.dtype)
        for codes, offset in zip(features.table.codes.T, self.offsets, strict=True):
            rows = np.flatnonzero(codes < UNSEEN)
            bits = codes[rows, None] >> np.arange(EXTRA_DIMENSIONS) & 1
            extra[rows] += np.where(bits, offset, -offset)
        return np.hstack([embeddings, extra])

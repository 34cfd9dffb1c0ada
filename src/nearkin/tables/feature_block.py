"""`FeatureBlock`: the features of one text, media or vector column."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ColumnData


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Row i has the features `features[codes[i]]`, or is missing if that code is -1.

    Selecting rows copies only `codes`, so `features` may hold those of other rows too.
    """

    source_column: int  # The index of the input column.
    features: Any  # A float32 matrix or CSR array.
    codes: AnyArray
    needs_scaling: bool = False  # See `CellExtractor`.
    # What a model stores of the cells, in the order of `features`. None unless it was requested.
    stored_cells: ColumnData | None = None

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.features, np.ndarray)

    @property
    def is_present(self) -> AnyArray:
        return self.codes >= 0

    def take_rows(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def append_rows(self, other: FeatureBlock) -> FeatureBlock:
        """Return these rows, followed by those of `other`, with only the features that they use."""
        from scipy.sparse import vstack

        matrices = [self.get_present_features(), other.get_present_features()]
        features = vstack(matrices, "csr") if self.is_sparse else np.concatenate(matrices)
        is_present = np.concatenate([self.is_present, other.is_present])
        codes = np.where(is_present, is_present.cumsum() - 1, -1)
        return replace(self, features=features, codes=codes, stored_cells=None)

    def get_present_features(self) -> Any:
        """Return the features of the rows that are not missing."""
        return self.features[self.codes[self.is_present]]

    def to_matrix(self) -> Any:
        """Return each row's features, which are zeros for a missing one."""
        present, shape = self.get_present_features(), (len(self.codes), self.features.shape[1])
        if self.is_sparse:
            indptr = present.indptr[np.append(0, self.is_present.cumsum())]
            return type(present)((present.data, present.indices, indptr), shape)
        matrix = np.zeros(shape, np.float32)
        matrix[self.is_present] = present
        return matrix

    def to_stored_column(self) -> ColumnData:
        assert self.stored_cells is not None
        return replace(self.stored_cells, codes=self.codes).drop_unused_values()

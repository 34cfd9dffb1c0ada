"""A step that removes single numeric features, such as one calendar feature of a date."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.array_types import Ints
from nearkin.preprocessing.feature_table import FeatureTable


@dataclass(frozen=True)
class NumericFilter:
    """Removes the numeric columns at `excluded_indices`, which ascend."""

    excluded_indices: Ints

    def transform(self, features: FeatureTable) -> FeatureTable:
        numbers = np.delete(features.table.numbers, self.excluded_indices, axis=1)
        sources = np.delete(features.source_columns, self.excluded_indices)
        table = replace(features.table, numbers=numbers)
        return replace(features, table=table, source_columns=sources)

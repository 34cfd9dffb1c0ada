"""Imputes missing values, with medians and modes or from nearest neighbors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, Words
from nearkin.neighbors.query import NeighborQuery
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.voting import MajorityVote, WeightedMean
from nearkin.preprocessing.feature_table import FeatureTable, sample_row_indices
from nearkin.preprocessing.transforms import OneHotEncoder, Scaler, fit_scaler
from nearkin.tables.matching import MISSING
from nearkin.tables.schema import ParsedTable

# The training rows that `NeighborImputer` stores, and how many of them impute one value.
_MAX_DONOR_COUNT, _NEIGHBOR_COUNT = 5000, 5


def mark_missing_values(table: ParsedTable) -> AnyArray:
    """Return a mask over the numeric columns, followed by the categorical ones."""
    return np.hstack([np.isnan(table.numbers), table.codes == MISSING])


def mark_complete_rows(table: ParsedTable) -> AnyArray:
    is_complete = ~mark_missing_values(table).any(axis=1)
    return np.logical_and.reduce([is_complete, *(block.is_present for block in table.blocks)])


def _compute_median(column: AnyArray) -> float:
    ordered = np.sort(column)  # Faster than np.nanmedian. NaN sorts last.
    count = np.searchsorted(ordered, np.nan)
    return float(ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2) if count else 0.0


def _compute_mode(codes: Words) -> int:
    return int(np.bincount(codes[codes >= 0], minlength=1).argmax())


@dataclass(frozen=True)
class MedianImputer:
    """Imputes `medians` in numeric columns and `modes` in categorical ones.

    Missingness is often informative, so each of the numeric `indicator_columns` gets a categorical
    missing indicator, and a mode can be MISSING itself.
    """

    medians: Floats
    modes: Words
    indicator_columns: Ints

    @classmethod
    def fit(cls, features: FeatureTable, add_indicators: bool) -> Self:
        numbers, codes = features.table.numbers, features.table.codes
        modes = [
            MISSING if add_indicators and (column == MISSING).any() else _compute_mode(column)
            for column in codes.T
        ]
        indicator_columns = np.flatnonzero(add_indicators & np.isnan(numbers).any(axis=0))
        medians = np.array([_compute_median(column) for column in numbers.T], numbers.dtype)
        return cls(medians, np.array(modes, np.int32), indicator_columns)

    def transform(self, features: FeatureTable) -> FeatureTable:
        numbers, codes = features.table.numbers, features.table.codes
        if np.count_nonzero(is_missing := np.isnan(numbers)):
            numbers = np.where(is_missing, self.medians, numbers)
        codes = np.where(codes == MISSING, self.modes, codes)
        if not len(self.indicator_columns):
            table = ParsedTable(numbers, codes, features.table.blocks)
            return FeatureTable(table, features.level_counts, features.source_columns)
        codes = np.concatenate([codes, is_missing[:, self.indicator_columns]], axis=1)
        return FeatureTable(
            ParsedTable(numbers, codes, features.table.blocks),
            features.level_counts + (2,) * len(self.indicator_columns),
            np.append(features.source_columns, features.source_columns[self.indicator_columns]),
        )


@dataclass(frozen=True)
class NeighborImputer:
    """Imputes the mean or the majority of the nearest `donors` under the nan-Euclidean distance."""

    median_imputer: MedianImputer  # For rows and columns without any observed value.
    scaler: Scaler
    one_hot: OneHotEncoder
    donors: FeatureTable

    @classmethod
    def fit(cls, features: FeatureTable, rng: np.random.Generator) -> Self:
        imputer = MedianImputer.fit(features, add_indicators=False)
        imputed = imputer.transform(features)
        donors = features.take_rows(sample_row_indices(len(features), _MAX_DONOR_COUNT, rng))
        donors = replace(donors, table=replace(donors.table, blocks=()))
        return cls(imputer, fit_scaler(imputed, "standard"), OneHotEncoder.fit(imputed), donors)

    def transform(self, features: FeatureTable) -> FeatureTable:
        is_missing = mark_missing_values(features.table)
        imputed = self.median_imputer.transform(features)
        rows = np.flatnonzero(is_missing.any(axis=1) & ~is_missing.all(axis=1))
        if not len(rows):
            return imputed
        numbers, codes = imputed.table.numbers.copy(), imputed.table.codes.copy()
        queries, donors = self._embed_rows(features.take_rows(rows)), self._embed_rows(self.donors)
        is_observed = ~mark_missing_values(self.donors.table)
        for column in np.flatnonzero(is_missing[rows].any(axis=0) & is_observed.any(axis=0)):
            is_query, is_donor = is_missing[rows, column], is_observed[:, column]
            query = _create_donor_query(donors[is_donor], queries[is_query])
            weights = np.ones(np.count_nonzero(is_donor))
            if (code_column := column - features.numeric_count) < 0:
                values = self.donors.table.numbers[is_donor, column, None].astype(np.float64)
                numbers[rows[is_query], column] = WeightedMean(values, weights).predict(query)[:, 0]
            else:
                labels = self.donors.table.codes[is_donor, code_column, None].astype(np.int64)
                vote = MajorityVote(labels, weights, [np.ones(features.level_counts[code_column])])
                codes[rows[is_query], code_column] = vote.predict(query, "nearest")[:, 0]
        return replace(imputed, table=ParsedTable(numbers, codes, features.table.blocks))

    def _embed_rows(self, features: FeatureTable) -> Floats:
        """Scale and one-hot encode `features`, with NaN for each missing value."""
        renumbered = replace(features, source_columns=np.arange(len(features.source_columns)))
        encoded = self.one_hot.transform(self.scaler.transform(renumbered))
        is_missing = mark_missing_values(features.table)[:, encoded.source_columns]
        return np.where(is_missing, np.nan, encoded.table.numbers)


type Imputer = MedianImputer | NeighborImputer


def _create_donor_query(donors: Floats, queries: Floats) -> NeighborQuery:
    from nearkin.search.searcher_factory import create_searcher  # Slow, and rarely needed.

    reference_set = ReferenceSet(
        donors, None, lambda rows, _: create_searcher(rows, "nan_euclidean", {}, None)
    )
    return NeighborQuery(reference_set, queries, min(_NEIGHBOR_COUNT, len(donors)), "uniform", None)


def fit_imputer(features: FeatureTable, missing: str, rng: np.random.Generator) -> Imputer:
    """Fit the imputer for a value of the `missing` parameter."""
    if missing == "neighbors":
        return NeighborImputer.fit(features, rng)
    return MedianImputer.fit(features, add_indicators=missing == "auto")

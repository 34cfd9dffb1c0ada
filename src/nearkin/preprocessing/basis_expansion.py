"""Expands each column into basis terms, so that a linear map of the terms can be nonlinear.

A numeric column gives its scaled value and cosine terms of decreasing amplitude, which favors
smooth functions. A categorical column gives an indicator for each frequent level and, if it has
more levels, a cross-fitted target encoding.

Every term is determined by its values at the column's knots or levels. A linear map of the terms
therefore compiles to a `LookupTable`, whose cost does not depend on the number of terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, as_readonly
from nearkin.kernels.lookup_table import KNOT_COUNT, add_table_rows
from nearkin.kernels.simd import pad_to_vector
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable, Targets
from nearkin.preprocessing.transforms import fit_piecewise_linear, rank_levels_by_count
from nearkin.tables.matching import UNSEEN
from nearkin.tables.schema import ParsedTable

# Fitting time is cubic in the number of terms, so it is limited in total and per column. Beyond
# `_MAX_TERM_COUNT`, only the most informative columns are used.
_TOTAL_COSINE_TERMS, _MAX_COSINE_TERMS = 400, 20
_TOTAL_INDICATORS, _MAX_INDICATORS = 1600, 56
_MAX_TERM_COUNT = 1200
# The principal axes on which a level's class frequencies are projected, and the folds.
_TARGET_ENCODING_RANK, _TARGET_ENCODING_FOLDS = 4, 5
# With more levels and more classes than this, subspace iteration replaces the dense SVD.
_MAX_DENSE_SVD_SIZE, _POWER_ITERATIONS = 200, 30


@dataclass(frozen=True)
class LookupTable:
    """A map from rows to embeddings, in the layout of `kernels.lookup_table`."""

    knots: Floats
    offsets: Ints
    vectors: Floats
    output_count: int

    def transform(self, table: ParsedTable) -> Floats:
        outputs = np.zeros((len(table), self.vectors.shape[1]))
        numbers = as_readonly(np.ascontiguousarray(table.numbers, np.float64))
        codes = np.maximum(table.codes, UNSEEN, order="C")  # See `CategoryMap` for lower codes.
        tables = as_readonly(self.knots), as_readonly(self.offsets), as_readonly(self.vectors)
        add_table_rows(numbers, as_readonly(codes), *tables, outputs)
        return outputs[:, : self.output_count]


class _ColumnBasis(NamedTuple):
    """The terms of one column."""

    knots: Floats  # Empty for a categorical column.
    basis: Floats  # Knots x terms, or offset codes x terms.
    values: AnyArray  # Terms x training rows.
    linear_term_count: int  # The linear terms precede the cosine terms.


def _expand_numeric_column(column: AnyArray, scale: str, cosine_count: int) -> _ColumnBasis:
    knots, scaled = fit_piecewise_linear(column, scale, KNOT_COUNT)
    knot_indices = np.arange(len(knots))
    terms = [scaled * (np.sqrt(12) if scale == "quantile" else 1)]
    if len(knots) > 2:
        phases = knot_indices / knot_indices[-1] + (scaled - scaled[0]) / (np.ptp(scaled) or 1)
        for frequency in range(1, min(cosine_count, len(knots) - 1) + 1):
            terms.append(np.cos(np.pi * frequency * phases / 2) * 1.4 / frequency)
    basis = np.array(terms, np.float32)
    positions = np.interp(column, knots, knot_indices)
    lower, slopes = positions.astype(np.int64), np.diff(basis, append=basis[:, -1:])
    values = basis.take(lower, 1) + slopes.take(lower, 1) * (positions - lower).astype(np.float32)
    return _ColumnBasis(knots, basis.T.astype(np.float64), values, 1)


def _compute_principal_axes(totals: Any, level_weights: Floats, mean: Floats) -> Floats:
    """Return the leading right singular vectors of the sparse per-level `totals`, centered."""
    if min(totals.shape) <= _MAX_DENSE_SVD_SIZE:
        centered = totals.toarray() - level_weights[:, None] * mean
        return np.linalg.svd(centered, full_matrices=False)[2][:_TARGET_ENCODING_RANK].T
    axes = np.random.default_rng(0).normal(size=(len(mean), _TARGET_ENCODING_RANK))
    for _ in range(_POWER_ITERATIONS):
        scores = totals @ axes - np.outer(level_weights, mean @ axes)
        axes = np.linalg.qr(totals.T @ scores - np.outer(mean, level_weights @ scores))[0]
    return axes


def compute_target_encoding(
    codes: Ints, code_count: int, targets: Targets, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the mean target for each of the offset `codes`, and each row's out-of-fold mean.

    A mean that included the row's own target would leak that target for a rare level.
    """
    from scipy.sparse import csr_array

    rows, weights = np.arange(len(codes)), targets.compute_effective_weights()
    matrix = targets.to_matrix()
    by_level = csr_array((weights, (codes, rows)), (code_count, len(rows)))
    mean, level_weights = weights @ matrix / weights.sum(), by_level.sum(axis=1)
    axes = _compute_principal_axes(by_level @ matrix, level_weights, mean)
    scores = matrix @ axes - mean @ axes
    scores /= np.sqrt(weights @ (scores**2).sum(axis=1) / weights.sum()) or 1
    # Empirical Bayes shrinkage: the prior weight is the within-level over between-level variance.
    squares = ((by_level @ scores) ** 2).sum(axis=1) @ (1 / np.maximum(level_weights, 1e-12))
    between_variance = (squares - np.count_nonzero(level_weights)) / weights.sum()
    prior_weight = np.clip((1 - between_variance) / max(between_variance, 1e-3), 0.5, 100)

    def compute_means(mask: Floats) -> Floats:
        return by_level @ (scores * mask[:, None]) / (by_level @ mask + prior_weight)[:, None]

    groups = rows if targets.groups is None else targets.groups
    folds = rng.integers(_TARGET_ENCODING_FOLDS, size=groups.max() + 1)[groups]
    fold_means = [compute_means((folds != fold) * 1.0) for fold in range(_TARGET_ENCODING_FOLDS)]
    return compute_means(np.ones(len(rows))), np.array(fold_means)[folds, codes]


def _expand_categorical_column(
    codes: Ints, level_count: int, max_indicators: int, targets: Targets, rng: np.random.Generator
) -> _ColumnBasis:
    offset_codes, seen = codes + CODE_OFFSET, rank_levels_by_count(codes, level_count)
    all_codes = np.arange(level_count + CODE_OFFSET)
    basis = (all_codes[:, None] == seen[:max_indicators]).astype(np.float64)
    values = basis.T.astype(np.float32).take(offset_codes, 1)
    if len(seen) > max_indicators:
        means, row_means = compute_target_encoding(offset_codes, len(basis), targets, rng)
        basis = np.hstack([basis, means])
        values = np.vstack([values, row_means.T], dtype=np.float32)
    basis[np.setdiff1d(all_codes, seen)] = values.mean(axis=1)  # Unseen levels get the mean.
    return _ColumnBasis(np.empty(0), basis, values, len(values))


def _iterate_column_bases(
    features: FeatureTable, targets: Targets, scale: str, rng: np.random.Generator
) -> Iterator[_ColumnBasis]:
    cosine_count = min(_MAX_COSINE_TERMS, _TOTAL_COSINE_TERMS // max(features.numeric_count, 1))
    max_indicators = min(_MAX_INDICATORS, _TOTAL_INDICATORS // max(len(features.level_counts), 1))
    for column in np.ascontiguousarray(features.table.numbers.T):
        yield _expand_numeric_column(column, scale, cosine_count)
    for codes, level_count in zip(features.table.codes.T, features.level_counts, strict=True):
        yield _expand_categorical_column(codes, level_count, max(4, max_indicators), targets, rng)


def _screen_columns(columns: list[_ColumnBasis], targets: Targets) -> None:
    """Remove the terms of the least correlated `columns`, down to `_MAX_TERM_COUNT` in total."""
    term_counts = np.array([len(column.values) for column in columns])
    if term_counts.sum() <= _MAX_TERM_COUNT:
        return
    weighted = targets.to_matrix() * targets.weights[:, None]
    scores = [((c.values @ weighted) ** 2).sum() / ((c.values**2).sum() + 1e-12) for c in columns]
    order = np.argsort(np.negative(scores), kind="stable")
    for index in order[np.cumsum(term_counts[order]) > _MAX_TERM_COUNT]:
        column = columns[index]
        columns[index] = _ColumnBasis(column.knots, column.basis[:, :0], column.values[:0], 0)


class BasisExpansion:
    """The centered design `matrix`, rows x terms, of training rows without missing values."""

    def __init__(
        self, features: FeatureTable, targets: Targets, scale: str, rng: np.random.Generator
    ) -> None:
        if not targets.class_count:  # Target encoding and screening square the targets.
            targets = replace(targets, values=targets.values / (np.abs(targets.values).max() or 1))
        columns, fractions = [], (targets.weights / targets.weights.sum()).astype(np.float32)
        for column in _iterate_column_bases(features, targets, scale, rng):
            mean = column.values @ fractions
            np.subtract(column.values, mean[:, None], out=column.values)
            columns.append(column._replace(basis=column.basis - mean))
        _screen_columns(columns, targets)
        self.matrix: AnyArray = np.ascontiguousarray(np.vstack([c.values for c in columns]).T)
        self.column_count = len(columns)
        # These two arrays have an element per term.
        self.column_indices = np.arange(len(columns)).repeat([len(c.values) for c in columns])
        self.is_linear_term = np.concatenate(
            [np.arange(len(column.values)) < column.linear_term_count for column in columns]
        )
        self._bases = [column.basis for column in columns]
        self._knots = np.full((features.numeric_count, KNOT_COUNT), np.inf)
        for padded_knots, column in zip(self._knots, columns, strict=False):
            padded_knots[: len(column.knots)] = column.knots
        weights = targets.compute_effective_weights()
        self.effective_sample_size = float(weights.sum())
        roots = np.sqrt(weights, dtype=np.float32)[:, None]
        scaled = self.matrix if np.ptp(roots) == 0 else self.matrix * roots
        self.covariance = (scaled.T @ scaled).astype(np.float64) / self.effective_sample_size

    def sum_by_column(self, term_values: AnyArray) -> AnyArray:
        """Sum `term_values` within each column."""
        return np.bincount(self.column_indices, term_values, self.column_count)

    def compute_variances(self, weights: AnyArray) -> Floats:
        """Return the variance that each column alone contributes to `matrix @ weights`."""
        block_diagonal = self.covariance * (self.column_indices[:, None] == self.column_indices)
        return self.sum_by_column((weights * (block_diagonal @ weights)).sum(axis=1)).clip(0)

    def build_lookup_table(self, weights: AnyArray) -> LookupTable:
        """Return the table that maps a row to its terms times `weights`."""
        starts, output_count = np.cumsum([0, *map(len, self._bases)]), weights.shape[1]
        vectors = np.zeros((starts[-1] + 1, pad_to_vector(output_count)))
        splits = np.searchsorted(self.column_indices, range(1, self.column_count))
        blocks = np.split(weights, splits)
        for start, basis, block in zip(starts, self._bases, blocks, strict=False):
            vectors[start : start + len(basis), :output_count] = basis @ block
        offsets = starts[:-1] + CODE_OFFSET * (np.arange(self.column_count) >= len(self._knots))
        return LookupTable(self._knots, offsets, vectors, output_count)

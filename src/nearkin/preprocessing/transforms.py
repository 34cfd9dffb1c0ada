"""The unsupervised steps: scaling, one-hot encoding and principal component analysis."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints, as_readonly
from nearkin.errors import InputError
from nearkin.kernels.lookup_table import add_matrix_product
from nearkin.kernels.simd import pad_to_vector
from nearkin.parameter_names import format_parameter
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable
from nearkin.tables.matching import UNSEEN
from nearkin.tables.schema import ParsedTable

_MAX_QUANTILE_KNOTS = 1000
# The levels that get a column each, and the columns that all rarer levels share.
_MAX_ONE_HOT_LEVELS, _RARE_DIMENSIONS = 64, 32


class PiecewiseLinear(NamedTuple):
    """A function that is linear between its knots and constant beyond them."""

    knots: Floats
    values: Floats


def compute_std(values: AnyArray) -> float:
    """Return the standard deviation without overflow, or 1 if it is 0."""
    magnitude = float(np.abs(values).max())
    return (magnitude and float(np.std(values / magnitude, dtype=np.float64)) * magnitude) or 1.0


def _select_quantiles(ordered: Floats, count: int) -> Floats:
    return np.unique(ordered[np.linspace(0, len(ordered) - 1, count).astype(int)])


def fit_piecewise_linear(column: AnyArray, scale: str, max_knots: int) -> PiecewiseLinear:
    """Fit the scaling function of `column`, with knots at its distinct values or quantiles.

    `scale="quantile"` gives ranks from 0 to 1. "auto" averages ranks and soft-clipped z-scores,
    which preserves the separation of clusters and bounds a long tail. Other values give z-scores.
    """
    ordered = np.sort(column).astype(np.float64)
    knots = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(knots) > max_knots:
        distinct, knots = knots, _select_quantiles(ordered, max_knots)
        if 2 * len(knots) <= max_knots:  # A few frequent values cover most of the quantiles.
            knots = np.union1d(knots, _select_quantiles(distinct, max_knots // 2))
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right") - 1) / 2
    ranks /= max(len(ordered) - 1, 1)
    if scale == "quantile":
        return PiecewiseLinear(knots, ranks)
    std = compute_std(ordered)
    scores = knots / std - ordered[len(ordered) // 2] / std
    if scale != "auto":
        return PiecewiseLinear(knots, scores)
    return PiecewiseLinear(knots, scores / np.sqrt(1 + (scores / 6) ** 2) / 2 + (ranks - 0.5) * 1.7)


def _build_numeric_table(features: FeatureTable, numbers: Floats, sources: Ints) -> FeatureTable:
    table = ParsedTable(numbers, np.empty((len(numbers), 0), np.int32), features.table.blocks)
    return FeatureTable(table, (), sources)


@dataclass(frozen=True)
class LinearScaler:
    """Centers and scales each numeric column."""

    centers: Floats
    scales: Floats

    def transform(self, features: FeatureTable) -> FeatureTable:
        numbers = (features.table.numbers - self.centers) / self.scales
        return replace(features, table=replace(features.table, numbers=numbers))


@dataclass(frozen=True)
class QuantileScaler:
    """Applies a piecewise linear function to each numeric column."""

    curves: list[PiecewiseLinear]

    def transform(self, features: FeatureTable) -> FeatureTable:
        numbers = np.empty(features.table.numbers.shape)
        for column, curve in enumerate(self.curves):
            numbers[:, column] = np.interp(features.table.numbers[:, column], *curve)
        return replace(features, table=replace(features.table, numbers=numbers))


Scaler = LinearScaler | QuantileScaler


def _compute_center_and_scale(column: Floats, scale: str) -> tuple[float, float]:
    if scale == "standard":
        return column.mean(), compute_std(column)
    if scale == "minmax":
        return column.min(), np.ptp(column) or 1.0
    if scale == "robust":
        low, median, high = np.percentile(column, [25, 50, 75])
        return median, (high - low) or compute_std(column)
    return 0.0, 1.0


def fit_scaler(features: FeatureTable, scale: str) -> Scaler:
    """Fit the scaler for a value of the `scale` parameter. `features` has no missing values."""
    columns = features.table.numbers.T
    if scale in ("auto", "quantile"):
        curves = [fit_piecewise_linear(column, scale, _MAX_QUANTILE_KNOTS) for column in columns]
        return QuantileScaler(curves)
    pairs = [_compute_center_and_scale(column.astype(np.float64), scale) for column in columns]
    return LinearScaler(*np.reshape(pairs, (-1, 2)).T)


def rank_levels_by_count(codes: Ints, level_count: int) -> Ints:
    """Return the offset codes that occur in `codes`, the most frequent first."""
    counts = np.bincount(codes + CODE_OFFSET, minlength=level_count + CODE_OFFSET)
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]


@dataclass(frozen=True)
class OneHotEncoder:
    """Maps each level to a unit vector, and an unseen level to zero.

    Thousands of columns would slow the search, so rare levels get random sign vectors in
    `_RARE_DIMENSIONS` shared columns. Those vectors are nearly orthogonal too.
    """

    vectors: list[Floats]  # Per categorical column: offset codes x output columns.

    @classmethod
    def fit(cls, features: FeatureTable) -> Self:
        vectors, rng = [], np.random.default_rng(0)
        for codes, level_count in zip(features.table.codes.T, features.level_counts, strict=True):
            common, rare = np.split(rank_levels_by_count(codes, level_count), [_MAX_ONE_HOT_LEVELS])
            column_count = len(common) + _RARE_DIMENSIONS * bool(len(rare))
            matrix = np.zeros((level_count + CODE_OFFSET, column_count))
            matrix[np.sort(common), np.arange(len(common))] = 1
            if len(rare):
                signs = rng.choice([-1, 1], (len(rare), _RARE_DIMENSIONS))
                matrix[rare, len(common) :] = signs / np.sqrt(_RARE_DIMENSIONS)
            vectors.append(matrix)
        return cls(vectors)

    def transform(self, features: FeatureTable) -> FeatureTable:
        # See `CategoryMap` for the codes below UNSEEN.
        columns = np.maximum(features.table.codes.T, UNSEEN) + CODE_OFFSET
        blocks = [matrix[codes] for matrix, codes in zip(self.vectors, columns, strict=True)]
        column_counts = [1] * features.numeric_count + [block.shape[1] for block in blocks]
        sources = np.repeat(features.source_columns, np.array(column_counts, np.int64))
        return _build_numeric_table(features, np.hstack([features.table.numbers, *blocks]), sources)


class Passthrough:
    """Concatenates the numbers and the level codes unchanged, for the Hamming distance."""

    def transform(self, features: FeatureTable) -> FeatureTable:
        numbers = np.hstack([features.table.numbers, features.table.codes], dtype=np.float64)
        return _build_numeric_table(features, numbers, features.source_columns)


@dataclass(frozen=True)
class PcaProjection:
    """Projects numeric columns on their leading principal components."""

    mean: Floats
    axes: Floats  # Columns x components, zero-padded to whole SIMD vectors.
    component_count: int
    source_columns: Ints

    @classmethod
    def fit(cls, features: FeatureTable, components: int | float) -> Self:
        """Fit to `features`. `components` is a count, or the fraction of the variance to keep."""
        numbers = features.table.numbers
        mean = numbers.mean(axis=0)
        centered = (numbers - mean) / compute_std(numbers)
        if len(centered) > len(mean):
            variances, axes = (array[..., ::-1] for array in np.linalg.eigh(centered.T @ centered))
        else:
            axes, singular_values, _ = np.linalg.svd(centered.T, full_matrices=False)
            variances = singular_values**2
        if isinstance(components, float):
            totals = np.cumsum(variances.clip(0))
            components = 1 + int(np.searchsorted(totals, components * totals[-1] * (1 - 1e-12)))
        elif components > len(mean):
            name = format_parameter("pca")
            raise InputError(
                f"{name} is {components}, but the table has only {len(mean)} columns once its "
                f"categories are one-hot encoded. Lower {name}."
            )
        count = min(components, axes.shape[1])
        padded_axes = np.zeros((len(mean), pad_to_vector(count)))
        padded_axes[:, :count] = axes[:, :count]
        return cls(mean, padded_axes, count, features.source_columns)

    def transform(self, features: FeatureTable) -> FeatureTable:
        scores, count = np.zeros((len(features), self.axes.shape[1])), self.component_count
        centered = np.ascontiguousarray(features.table.numbers - self.mean)
        add_matrix_product(centered, as_readonly(self.axes), scores)
        return _build_numeric_table(features, scores[:, :count], np.arange(count))

    def attribute_importance(self, importances: Floats, input_count: int) -> AnyArray:
        """Divide the components' `importances` among the input columns, by squared loading."""
        loadings = self.axes[:, : self.component_count]
        return np.bincount(self.source_columns, loadings**2 @ importances, input_count)

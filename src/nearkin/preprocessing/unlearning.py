"""Scrubs the values of removed rows from the fitted steps, with minimal change to those steps.

Knots, medians and range limits are values of training rows. One that only `removed` rows have is
replaced by the nearest value of a `remaining` row.
"""

from dataclasses import replace

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.preprocessing.basis_expansion import LookupTable
from nearkin.preprocessing.encoder import Encoder, TransformStep
from nearkin.preprocessing.feature_table import ColumnSelector, FeatureTable
from nearkin.preprocessing.imputers import Imputer, MedianImputer
from nearkin.preprocessing.numeric_filter import NumericFilter
from nearkin.preprocessing.transforms import LinearScaler, PiecewiseLinear, QuantileScaler
from nearkin.tables.matching import UNSEEN


def find_nearest_values(sorted_values: AnyArray, queries: AnyArray) -> AnyArray:
    """Return the nearest of `sorted_values` for each of `queries`."""
    return sorted_values[np.searchsorted(sorted_values[:-1] / 2 + sorted_values[1:] / 2, queries)]


def _scrub_column(
    values: AnyArray, column: int, removed: FeatureTable, remaining: FeatureTable
) -> AnyArray:
    """Return `values`, which belong to the numeric `column`, scrubbed."""
    candidates = remaining.table.numbers[:, column]
    if (mask := np.isin(values, removed.table.numbers[:, column])).any():
        mask[mask] = ~np.isin(values[mask], candidates, kind="sort")
    if not mask.any():
        return values
    candidates, values = np.unique(candidates[~np.isnan(candidates)]), values.copy()
    values[mask] = find_nearest_values(candidates, values[mask]) if len(candidates) else 0
    return values


def scrub_values(values: AnyArray, removed: FeatureTable, remaining: FeatureTable) -> AnyArray:
    """Scrub an array whose last axis runs over the numeric columns."""
    matrix = np.atleast_2d(values).copy()
    for column in range(matrix.shape[1]):
        matrix[:, column] = _scrub_column(matrix[:, column], column, removed, remaining)
    return matrix.reshape(values.shape)


def _compute_row_keys(features: FeatureTable) -> AnyArray:
    """Return each row's bytes as one scalar, with -0.0 and NaN normalized."""
    numbers = np.nan_to_num(features.table.numbers + 0.0, nan=np.inf)
    matrix = np.hstack([np.zeros((len(features), 1)), numbers, features.table.codes])
    return np.ascontiguousarray(matrix).view(f"V{8 * matrix.shape[1]}")[:, 0]


def scrub_imputer(imputer: Imputer, removed: FeatureTable, remaining: FeatureTable) -> Imputer:
    """Scrub the medians, and drop the `removed` rows from the donors."""
    if isinstance(imputer, MedianImputer):
        return replace(imputer, medians=scrub_values(imputer.medians, removed, remaining))
    medians = scrub_values(imputer.median_imputer.medians, removed, remaining)
    fallback = replace(imputer.median_imputer, medians=medians)
    is_removed = np.isin(_compute_row_keys(imputer.donors), _compute_row_keys(removed))
    donors = imputer.donors.take_rows(~is_removed)
    return replace(imputer, median_imputer=fallback, donors=donors) if len(donors) else fallback


def _scrub_steps(
    steps: list[TransformStep], removed: FeatureTable, remaining: FeatureTable
) -> list[TransformStep]:
    """Scrub the scaler: no other step stores row values, and only selectors precede it."""
    scrubbed = list(steps)
    for index, step in enumerate(steps):
        if isinstance(step, LinearScaler):
            scrubbed[index] = replace(step, centers=scrub_values(step.centers, removed, remaining))
        elif isinstance(step, QuantileScaler):
            curves = []
            for column, curve in enumerate(step.curves):
                knots = np.unique(_scrub_column(curve.knots, column, removed, remaining))
                curves.append(PiecewiseLinear(knots, np.interp(knots, *curve)))
            scrubbed[index] = QuantileScaler(curves)
        elif isinstance(step, ColumnSelector | NumericFilter):
            removed, remaining = step.transform(removed), step.transform(remaining)
    return scrubbed


def scrub_lookup_table(
    table: LookupTable, removed: FeatureTable, remaining: FeatureTable
) -> LookupTable:
    """Move the knots off removed values, and reset the vectors of removed levels."""
    knots, vectors = table.knots.copy(), table.vectors.copy()
    for column, offset in enumerate(table.offsets[: len(knots)]):
        old = table.knots[column, np.isfinite(table.knots[column])]
        new = np.unique(_scrub_column(old, column, removed, remaining))
        if not np.array_equal(old, new):
            block: Floats = vectors[offset : offset + len(old)]
            interpolated = np.column_stack([np.interp(new, old, values) for values in block.T])
            knots[column], block[:] = np.inf, 0
            knots[column, : len(new)], block[: len(new)] = new, interpolated
    for column, offset in enumerate(table.offsets[len(knots) :]):
        # A level's vector summarizes the targets of its rows.
        codes = np.setdiff1d(removed.table.codes[:, column], remaining.table.codes[:, column])
        vectors[offset + codes[codes >= 0]] = vectors[offset + UNSEEN]
    return replace(table, knots=knots, vectors=vectors)


def scrub_encoder(encoder: Encoder, removed: FeatureTable, remaining: FeatureTable) -> Encoder:
    """Scrub every step. `removed` and `remaining` must be imputed."""
    shared_steps = _scrub_steps(encoder.shared_steps, removed, remaining)
    for old_step, new_step in zip(encoder.shared_steps, shared_steps, strict=True):
        removed, remaining = old_step.transform(removed), new_step.transform(remaining)
    steps, table = encoder.unsupervised_steps, encoder.lookup_table
    blocks = [b._replace(scorer=b.scorer.scrub(removed, remaining)) for b in encoder.score_blocks]
    return replace(
        encoder,
        shared_steps=shared_steps,
        unsupervised_steps=steps and _scrub_steps(steps, removed, remaining),
        lookup_table=table and scrub_lookup_table(table, removed, remaining),
        score_blocks=tuple(blocks),
    )

"""Lines and planes through the feature space, on which a decision boundary is evaluated."""

from dataclasses import replace

import numpy as np

from nearkin.array_types import Floats
from nearkin.errors import InputError
from nearkin.formatting import format_list, format_percent, pluralize
from nearkin.inspection.model_view import ModelView
from nearkin.preprocessing.encoder import EncodedRows
from nearkin.report.axis_scale import (
    AxisScale,
    ColumnAxis,
    compute_median_row,
    find_columns,
    format_assignment,
    get_values_by_column,
)
from nearkin.tables.schema import ParsedTable

# A slice must have coordinates for this fraction of the rows. A projection is preferred if its
# loss (the error rate, or the MSE over the target's variance) is lower by this much.
_MIN_PLOTTED_FRACTION, _MIN_PROJECTION_GAIN = 0.6, 0.08

# Both have one or two `scales`, the `coordinates` of the view's sample on them (NaN if it has
# none), a short `note`, and `inverse_transform`, which maps coordinates to encoded rows.
type Plane = SlicePlane | PcaPlane


class SlicePlane:
    """One or two columns vary, and the others are fixed at their median or mode."""

    def __init__(self, view: ModelView, positions: list[int]) -> None:
        self._view, self._sample = view, view.get_features(view.sample_indices)
        schema, table, order = view.schema, self._sample.table, view.rank_columns()
        self._axes = [
            ColumnAxis.from_sample(schema, position, table, view.is_equality_metric)
            for position in positions
        ]
        self._median_row = compute_median_row(schema, table)
        self.scales = [axis.scale for axis in self._axes]
        self.coordinates = np.column_stack([axis.get_coordinates(table) for axis in self._axes])
        medians = get_values_by_column(schema, self._median_row)
        self.fixed_values = [
            format_assignment(schema.columns[position], medians.get(position, [np.nan])[0])
            for position in order
            if position not in positions
        ]
        self.note = ""
        if self.fixed_values:
            self.note = f"{len(positions)} of {len(order):,} columns; held at typical values are "
            self.note += format_list(self.fixed_values, 2)

    def inverse_transform(self, coordinates: Floats) -> EncodedRows:
        row, count = self._median_row, len(coordinates)
        # Texts and media have no median, so they are held empty.
        blocks = tuple(replace(b, codes=np.full(count, -1)) for b in self._sample.table.blocks)
        table = ParsedTable(row.numbers.repeat(count, 0), row.codes.repeat(count, 0), blocks)
        for axis, values in zip(self._axes, coordinates.T, strict=True):
            axis.set_coordinates(table, values)
        return self._view.encode_rows(replace(self._sample, table=table))


class PcaPlane:
    """The plane of the first two principal components of the embeddings."""

    def __init__(self, view: ModelView) -> None:
        if view.is_equality_metric:
            raise InputError(
                "This model's metric only tests values for equality, so it has no space to "
                "project. Pass two columns, as in columns=(0, 1)."
            )
        embeddings, trends = view.encode_training_rows(view.sample_indices)
        is_valid = ~np.isnan(embeddings)
        totals = np.where(is_valid, embeddings, 0).sum(0, np.float64)
        self._center = totals / is_valid.sum(axis=0).clip(1)
        centered = np.where(is_valid, embeddings - self._center, 0)
        self._components, variance_ratios = compute_principal_axes(centered)
        self.coordinates = centered @ self._components.T
        # The trend is not a function of the embedding, so it is regressed on the coordinates.
        self._trend_intercept = trends.mean()
        self._trend_slopes = np.linalg.lstsq(self.coordinates, trends - self._trend_intercept)[0]
        self.scales = []
        for index, ratio in enumerate(variance_ratios):
            name = f"projection axis {index + 1} ({format_percent(ratio)} of variance)"
            self.scales.append(AxisScale.from_values(name, self.coordinates[:, index]))
        prefix = "the features of " * bool(view.schema.block_sources)
        self.note = f"a projection of {prefix}{pluralize(len(view.used_columns), 'column')}"
        if variance_ratios.sum() < 0.995:
            self.note += ": rows lie above and below this plane"

    def inverse_transform(self, coordinates: Floats) -> EncodedRows:
        trends = self._trend_intercept + coordinates @ self._trend_slopes
        return EncodedRows(self._center + coordinates @ self._components, trends)


def compute_principal_axes(offsets: Floats) -> tuple[Floats, Floats]:
    """Return the first one or two right singular vectors, and their explained variance ratios."""
    _, singular_values, components = np.linalg.svd(offsets / (np.abs(offsets).max() or 1), False)
    ratios = singular_values**2 / (singular_values @ singular_values or 1)
    components = components[: 1 + (len(ratios) > 1 and ratios[1] > 1e-12)]
    # The signs are arbitrary, and would otherwise differ between machines.
    largest = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
    return components * np.sign(largest)[:, None], ratios[: len(components)]


def create_plane(view: ModelView, columns: object = None) -> Plane:
    """Slice along `columns`. If None, slice along all columns if at most two, and else project."""
    if columns is not None:
        return SlicePlane(view, find_columns(view.schema, columns))
    if not view.used_columns:
        raise InputError("The model uses none of its columns, so it has no boundary to draw.")
    if len(view.used_columns) > 2 or view.schema.block_sources:
        return PcaPlane(view)
    return SlicePlane(view, view.used_columns)


def choose_plane(view: ModelView) -> Plane:
    """Slice along the two most important columns, unless a projection fits clearly better.

    Columns in their own units are easier to read, but if others matter too, most rows would be
    drawn on the wrong region.
    """
    positions = view.rank_columns()[:2]
    if not set(positions).isdisjoint(view.schema.block_sources):
        return PcaPlane(view)
    column_slice = SlicePlane(view, positions)
    if not column_slice.fixed_values or view.is_equality_metric:
        return column_slice
    projection, y_true = PcaPlane(view), view.targets[view.sample_indices]
    is_plotted = np.isfinite(column_slice.coordinates).all(axis=1)
    if is_plotted.mean() < _MIN_PLOTTED_FRACTION:
        return projection

    def compute_loss(plane: Plane) -> float:
        y_pred = view.predict_encoded(plane.inverse_transform(plane.coordinates[is_plotted]))
        if view.classes is not None:
            return float(np.mean(y_pred != y_true[is_plotted]))
        return float(np.mean(((y_pred - y_true[is_plotted]) / (y_true.std() or 1)) ** 2))

    is_adequate = compute_loss(column_slice) <= compute_loss(projection) + _MIN_PROJECTION_GAIN
    return column_slice if is_adequate else projection

"""One query among its neighbors, each sized by its weight in the vote."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle

from nearkin import formatting
from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.formatting import format_number, format_percent, pluralize, truncate_label
from nearkin.inspection.model_view import ModelView, to_dense_floats
from nearkin.inspection.neighbor_recorder import WeightedNeighbors
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.report.axis_scale import AxisScale, ColumnAxis, find_columns
from nearkin.report.figures import style
from nearkin.report.figures.style import MUTED_COLOR, TEXT_COLOR
from nearkin.report.planes import compute_principal_axes

_MAX_DRAWN_NEIGHBORS = 300
# For context, the next nearest rows are drawn up to this multiple of the k-th distance.
_EXTRA_ROW_COUNT, _MAX_DISTANCE_RATIO = 30, 1.5
_MAX_LABELED_NEIGHBORS, _MIN_LABELED_WEIGHT = 8, 0.04


class Neighborhood(NamedTuple):
    """Rows around the query at `center`, by descending weight. Context rows have weight 0.

    If `scales` is None, each row lies at its true distance from `center`.
    """

    scales: tuple[AxisScale, AxisScale] | None
    center: Floats
    coordinates: Floats
    targets: AnyArray
    weights: Floats
    row_names: list[str]
    target_name: str
    class_names: list[str]
    class_sizes: Ints
    note: str

    def format_alt_text(self) -> str:
        targets = self.targets[self.weights > 0]
        opening = f"Map of the row and {pluralize(len(targets), 'neighbour')} with a vote."
        if not len(targets):
            return opening
        if not self.class_names:
            low, high = format_number(targets.min()), format_number(targets.max())
            return f"{opening} Their {self.target_name} runs from {low} to {high}."
        fractions = np.bincount(self.targets, self.weights)
        votes = [
            f"{truncate_label(self.class_names[code], 60)} {format_percent(fractions[code])}"
            for code in np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)]
        ]
        return f"{opening} Their shares: {formatting.format_list(votes)}."


def compute_neighborhood(
    view: ModelView,
    query: FeatureTable,
    neighbors: WeightedNeighbors,
    columns: Any = None,
    first_row: int = 0,
) -> Neighborhood:
    """Compute the coordinates of `query`, its `neighbors` and the next nearest rows."""
    embedding = view.encode_rows(query).embeddings[0]
    indices, distances, weights = _add_nearby_rows(view, embedding, neighbors)
    features, used_count = view.get_features(indices), len(view.used_columns)
    note = f"+ is the row, joined to its {pluralize(len(neighbors.indices), 'neighbour')}"
    positions = view.used_columns if columns is None else find_columns(view.schema, columns)
    has_axes = len(positions) <= 2 and set(positions).isdisjoint(view.schema.block_sources)
    axes = _project_on_columns(view, positions, query, features) if has_axes else []
    if len(axes) == 1:
        axes.append(_project_on_target(view, view.targets[indices], weights))
    if axes:
        (x_scale, x), (y_scale, y) = axes
        scales, center, points = (x_scale, y_scale), np.r_[x[0], y[0]], np.c_[x[1:], y[1:]]
        if used_count > len(positions):
            note += f"; showing {len(positions)} of the {used_count:,} columns in the distance"
    elif columns is None:
        offsets = to_dense_floats(view.get_embeddings(indices)) - embedding
        scales, center, points = None, np.zeros(2), _project_by_distance(offsets, distances)
        note += " at their true distances"
    else:
        raise InputError(
            f"columns={columns!r} includes a column in which this row's value is missing or "
            "unseen. Pass other columns, or columns=None to plot the neighbors by distance."
        )
    is_drawn = np.isfinite(points).all(axis=1)
    indices, points, weights = indices[is_drawn], points[is_drawn], weights[is_drawn]
    if omitted_count := np.count_nonzero(neighbors.weights) - np.count_nonzero(weights):
        note += f"; {omitted_count:,} not drawn"
    rows = points, view.targets[indices], weights, view.format_row_names(indices, first_row)
    labels = view.target_name, view.class_names, view.class_sizes
    return Neighborhood(scales, center, *rows, *labels, note)


def _add_nearby_rows(
    view: ModelView, embedding: AnyArray, neighbors: WeightedNeighbors
) -> tuple[Ints, Floats, Floats]:
    """Return the indices, distances and weights of the heaviest neighbors and the context rows."""
    order = np.argsort(-neighbors.weights, kind="stable")[:_MAX_DRAWN_NEIGHBORS]
    indices, distances = neighbors.indices[order], neighbors.distances[order]
    if len(order) == len(neighbors.indices):
        count, radius = min(len(view), len(order) + _EXTRA_ROW_COUNT), distances.max()
        next_distances, next_indices = view.find_nearest(embedding, count)
        is_extra = (radius < next_distances) & ~np.isin(next_indices, indices)
        is_extra &= next_distances <= (_MAX_DISTANCE_RATIO * radius or np.inf)
        indices = np.append(indices, next_indices[is_extra])
        distances = np.append(distances, next_distances[is_extra])
    return indices, distances, np.pad(neighbors.weights[order], (0, len(indices) - len(order)))


def _project_on_columns(
    view: ModelView, positions: list[int], query: FeatureTable, features: FeatureTable
) -> list[tuple[AxisScale, Floats]]:
    """Return each column's scale and coordinates, the query's first. Empty if it lacks one."""
    axes = []
    for position in positions:
        axis = ColumnAxis.from_sample(view.schema, position, features.table, query=query.table)
        values = np.append(axis.get_coordinates(query.table), axis.get_coordinates(features.table))
        axes.append((axis.scale, values))
    return [] if any(np.isnan(values[0]) for _, values in axes) else axes


def _project_on_target(
    view: ModelView, targets: AnyArray, weights: Floats
) -> tuple[AxisScale, Floats]:
    """Like `_project_on_columns`, with the query at the weighted mean or the top class."""
    if view.classes is None:
        values = np.append(np.average(targets, weights=weights), targets)
        return AxisScale.from_values(view.target_name, values, keep_outliers=True), values
    codes, levels = np.unique(targets, return_inverse=True)
    scale = AxisScale.from_levels(view.target_name, [view.class_names[code] for code in codes])
    return scale, np.append(np.bincount(levels, weights).argmax(), levels).astype(np.float64)


def _project_by_distance(offsets: Floats, distances: Floats) -> Floats:
    """Put each row at its distance, in the direction of its PCA projection."""
    offsets, projections = np.nan_to_num(offsets), np.zeros((len(offsets), 2))
    # Without centering, the common offset would push all rows to one side.
    components = compute_principal_axes(offsets - offsets.mean(axis=0) * (offsets.shape[1] > 2))[0]
    projections[:, : len(components)] = offsets @ components.T
    angles = np.arctan2(projections[:, 1], projections[:, 0])
    return distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def draw_neighbors(ax: Axes, data: Neighborhood, legend: bool = True) -> None:
    """Draw the neighbors large and linked to the query, and the context rows faintly."""
    points, targets, is_neighbor = data.coordinates, data.targets, data.weights > 0
    if data.scales:
        style.configure_axes(ax, *data.scales)
        points = style.add_jitter(points, *data.scales)
    else:
        limit = 1.12 * np.hypot(*points.T).max(initial=0) or 1
        # The limits adapt to keep the circle round. An adjustable box would break the layout.
        ax.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[], xmargin=0, ymargin=0)
        ax.update_datalim([(-limit, -limit), (limit, limit)])
        ax.spines[:].set_visible(False)
        radius, fill = np.hypot(*points[is_neighbor].T).max(initial=0), (0.5, 0.55, 0.6, 0.1)
        ax.add_patch(Circle((0, 0), radius, fc=fill, ec=MUTED_COLOR, ls="--", lw=0.8))
    weights = data.weights[is_neighbor] / data.weights.max(initial=1e-300)
    segments = [(data.center, point) for point in points[is_neighbor]]
    alpha = min(0.6, 2 / np.sqrt(len(segments) + 1))
    lines = LineCollection(segments, colors=MUTED_COLOR, lw=0.3 + weights, alpha=alpha)
    ax.add_collection(lines, autolim=False)
    sizes = np.full(len(points), 18.0)
    sizes[is_neighbor] = min(1, 40 / max(len(weights), 1)) * (22 + 100 * weights) + 14
    layers: list[tuple[Any, Any]] = [(~is_neighbor, {"alpha": 0.4}), (is_neighbor, {"zorder": 3})]
    if data.class_names:
        markers = style.ClassMarkers(data.class_names, data.class_sizes)
        for mask, options in layers:
            markers.draw_points(ax, points[mask], targets[mask], sizes[mask], **options)
        if legend and len(points):
            markers.add_legend(ax, targets, outside=not data.scales)
    elif len(points):
        color_scale = style.create_color_scale(targets.min(), targets.max())
        for mask, options in layers:
            (x, y), colors = points[mask].T, color_scale.to_rgba(targets[mask])
            ax.scatter(x, y, sizes[mask], colors, ec=TEXT_COLOR, lw=0.3, **options)
        if legend:
            style.add_colorbar(ax, color_scale, data.target_name)
    ax.plot(*data.center, "+", ms=13, mew=4.5, color="white", zorder=4)
    ax.plot(*data.center, "+", ms=11, mew=2, color=TEXT_COLOR, zorder=4)
    _label_neighbors(ax, data, points)


def _label_neighbors(ax: Axes, data: Neighborhood, points: Any) -> None:
    """Label the heaviest neighbors on their far sides, skipping labels that would overlap."""
    # In fractions of the axes' size.
    offsets = (points - data.center) / np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    label_count = min(_MAX_LABELED_NEIGHBORS, int(np.sum(data.weights >= _MIN_LABELED_WEIGHT)))
    label_offsets: list[Any] = []
    for index, name in enumerate(formatting.truncate_labels(data.row_names[:label_count], 16)):
        offset = offsets[index]
        direction = offset / (np.hypot(*offset) or 1) if offset.any() else np.array([0.7, 0.7])
        label_offset = offset + direction * (0.1, 0.045)
        if (np.abs(offsets[data.weights > 0] - label_offset) < (0.07, 0.028)).all(axis=1).any():
            continue
        if any((np.abs(label_offset - other) < (0.17, 0.05)).all() for other in label_offsets):
            continue
        label_offsets.append(label_offset)
        x_side, y_side = np.digitize(direction, (-0.35, 0.35))
        options = style.get_text_options(name)
        options["ha"] = ("right", "center", "left")[x_side]
        options["va"] = ("top", "center", "bottom")[y_side]
        options.update(textcoords="offset points", bbox=style.create_label_box(0.8), zorder=5)
        ax.annotate(name, points[index], 8 * direction, size="x-small", color=TEXT_COLOR, **options)

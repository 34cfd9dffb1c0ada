"""The model's prediction over a plane, at one or several k, under a sample of training rows."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from nearkin import formatting
from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.formatting import format_number, truncate_label
from nearkin.inspection.model_view import ModelView
from nearkin.neighbors.voting import mark_top_votes
from nearkin.report.axis_scale import AxisScale
from nearkin.report.figures import style
from nearkin.report.figures.style import BLUE, ORANGE, TEXT_COLOR
from nearkin.report.planes import Plane
from nearkin.validation import as_count

# The estimated single-core time for a panel's grid. Refining its borders may take as long again.
_MAX_PANEL_SECONDS, _SECONDS_PER_ELEMENT = 0.5, 2e-8
# Cells per side: the range for the initial grid, and the limit after refinement.
_MIN_GRID_SIZE, _MAX_GRID_SIZE, _MAX_REFINED_SIZE = 32, 192, 768
# A larger k is approximated on a sample of the rows, at the same ratio of k to the row count.
_MAX_EXACT_K = 2000
_MAX_BLOCK_ELEMENTS = 4_000_000
_MAX_PANELS = 12
# Cells per side of the region image, and of the grid on which region labels are positioned.
_IMAGE_PIXELS, _LABEL_GRID_SIZE = 768, 96
# On narrower axes, contour labels would overlap.
_MIN_LABELED_INCHES = 2.4
_BORDER_COLOR = (0.36, 0.4, 0.45)


class BoundaryPanel(NamedTuple):
    """The predicted class indices or values at one k. Row 0 of `grid` is at the bottom."""

    k: int
    title: str
    grid: AnyArray


class DecisionBoundary(NamedTuple):
    """Panels over one plane, and a sample of the training rows on it."""

    scales: tuple[AxisScale, AxisScale]
    # If true, the first scale is a column and the second is the target.
    is_1d: bool
    panels: list[BoundaryPanel]
    coordinates: Floats
    targets: AnyArray
    target_name: str
    target_range: tuple[float, float]
    class_names: list[str]
    class_sizes: Ints
    plane_note: str
    rows_note: str

    def format_alt_text(self, panel: BoundaryPanel) -> str:
        axis_names = " and ".join(scale.name for scale in self.scales[: 2 - self.is_1d])
        opening = f"Map of the predicted {self.target_name} over {axis_names}, with {panel.title}."
        if not self.class_names:
            low, high = format_number(panel.grid.min()), format_number(panel.grid.max())
            return f"{opening} It runs from {low} to {high}."
        areas = np.bincount(panel.grid.ravel())
        codes = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
        names = formatting.format_list([truncate_label(self.class_names[i], 60) for i in codes])
        return f"{opening} The classes that get a region, from the largest: {names}."


def resolve_k_values(view: ModelView, k: Any) -> list[int]:
    """Validate one k or several, where "n" is the row count and None is the model's k."""
    k_values = []
    for value in k if isinstance(k, Iterable) and not isinstance(k, str) else [k]:
        if isinstance(value, str) and value != "n":
            raise InputError(f'k must be an integer, "n" for all rows, or None, not {value!r}.')
        count = len(view) if value == "n" else view.k if value is None else as_count(value, "k")
        if count > len(view):
            raise InputError(
                f"k is {count:,}, but only {len(view):,} rows vote. "
                'Lower k, or pass "n" for all of them.'
            )
        k_values.append(count)
        if len(k_values) > _MAX_PANELS:
            raise InputError(f"k lists more than {_MAX_PANELS} values. Draw fewer at a time.")
    if not k_values:
        raise InputError("k is an empty list. Pass at least one value.")
    return k_values


def compute_boundary(
    view: ModelView, plane: Plane, k_values: list[int], max_points: int
) -> DecisionBoundary:
    """Predict a grid over `plane` at each k, and select at most `max_points` rows to draw."""
    panels = [_compute_panel(view, plane, k) for k in k_values]
    points, targets = plane.coordinates, view.targets[view.sample_indices]
    x_scale, y_scale = plane.scales[0], plane.scales[-1]
    if is_1d := len(plane.scales) == 1:
        points = np.column_stack([points, targets])
        if view.classes is None:
            y_scale = AxisScale.from_values(view.target_name, targets)
            low = min(y_scale.low, *(panel.grid.min() for panel in panels))
            high = max(y_scale.high, *(panel.grid.max() for panel in panels))
            y_scale = AxisScale(y_scale.name, low, high)
        else:
            y_scale = AxisScale.from_levels(f"true {view.target_name}", view.class_names)
    is_in_range = x_scale.is_in_range(points[:, 0]) & y_scale.is_in_range(points[:, 1])
    indices = np.flatnonzero(is_in_range)[:max_points]
    low, high = np.quantile(targets, [0.01, 0.99])
    rows_note = f"{len(indices):,} of {len(view):,} rows drawn" * (len(indices) < len(view))
    rows = points[indices], targets[indices], view.target_name, (low, high)
    labels = view.class_names, view.class_sizes, plane.note, rows_note
    return DecisionBoundary((x_scale, y_scale), is_1d, panels, *rows, *labels)


def _compute_panel(view: ModelView, plane: Plane, k: int) -> BoundaryPanel:
    row_count, column_count = len(view), len(view.schema.columns)
    predictor, constant = view.predictor._replace(k=k), None
    remarks = ["the model's"] * (k == view.k) + ["all rows"] * (k == row_count)
    # A weighting tuned to decay beyond the model's k would make every larger k look the same.
    if is_reweighted := view.is_weighting_tuned and k != view.k:
        remarks += ["equal votes"] * (1 < k < row_count and view.weighting != "uniform")
        predictor = predictor._replace(weighting="uniform")
    if k == row_count and predictor.weighting in (None, "uniform"):
        constant = _predict_from_all_rows(view, is_reweighted or predictor.tie_break == "first")
        remarks += ["plus the trend"] * view.has_trend
    if constant is None and k > _MAX_EXACT_K:
        sample = view.sample_rows(round(row_count * _MAX_EXACT_K / k))
        predictor = predictor.take_rows(sample)._replace(k=_MAX_EXACT_K)
        remarks.append(f"estimated from {len(sample):,}")

    def predict_points(points: Floats) -> AnyArray:
        block_count = min(len(points), 1 + len(points) * column_count // _MAX_BLOCK_ELEMENTS)
        blocks = map(plane.inverse_transform, np.array_split(points, block_count))
        if constant is None:
            return np.concatenate([view.predict_encoded(rows, predictor) for rows in blocks])
        trends = np.concatenate([rows.trends for rows in blocks])
        return view.add_trend(np.full(len(trends), constant), trends)

    encoding_budget = int(_MAX_PANEL_SECONDS / _SECONDS_PER_ELEMENT / column_count)
    budget = min(predictor.estimate_query_budget(_MAX_PANEL_SECONDS), encoding_budget)
    budget = max(budget, _MIN_GRID_SIZE**2)
    grid = _predict_grid(plane.scales, predict_points, budget, refine=view.classes is not None)
    return BoundaryPanel(k, f"k = {k:,}" + f" ({', '.join(remarks)})" * bool(remarks), grid)


def _predict_from_all_rows(view: ModelView, prefer_first_class: bool) -> Any:
    """Return the uniform vote of all rows, or None for a tie that depends on the distances."""
    targets = view.predictor.targets[:, view.output]
    if view.classes is None:
        return np.average(targets, weights=view.weights)
    votes = np.bincount(targets, view.weights, len(view.classes))
    top_classes = np.flatnonzero(mark_top_votes(votes))
    if len(top_classes) > 1 and not prefer_first_class:
        return None
    return view.decide_classes(votes[None] / votes.sum(), top_classes[:1])[0]


def _predict_grid(
    scales: list[AxisScale], predict: Callable[[Floats], AnyArray], query_budget: int, refine: bool
) -> AnyArray:
    """Predict the center of each cell. With `refine`, subdivide the cells along class borders."""
    is_continuous_2d = sum(not scale.levels for scale in scales) == 2
    cell_count = query_budget / math.prod(len(scale.levels) or 1 for scale in scales)
    size = int(min(cell_count, _MAX_REFINED_SIZE))
    if is_continuous_2d:
        size = int(np.clip(cell_count**0.5, _MIN_GRID_SIZE, _MAX_GRID_SIZE))

    def predict_cells(mask: AnyArray) -> AnyArray:
        axes = zip(scales, mask.shape, np.nonzero(mask), strict=True)
        centers = [scale.compute_bin_centers(count)[indices] for scale, count, indices in axes]
        return predict(np.column_stack(centers))

    shape = [len(scale.levels) or size for scale in scales]
    grid = predict_cells(np.ones(shape, bool)).reshape(shape)
    while refine and is_continuous_2d and 2 * len(grid) <= _MAX_REFINED_SIZE:
        refined = grid.repeat(2, axis=0).repeat(2, axis=1)
        is_border = _find_borders(refined)
        query_budget -= is_border.sum()
        if not is_border.any() or query_budget < -4 * _MIN_GRID_SIZE**2:
            break
        refined[is_border] = predict_cells(is_border)
        grid = refined
    return np.atleast_2d(grid.T)


def _find_borders(grid: AnyArray) -> AnyArray:
    """Return a mask of the cells that touch a cell of another class."""
    return ndimage.maximum_filter(grid, 3) != ndimage.minimum_filter(grid, 3)


def draw_boundary(
    ax: Axes,
    boundary: DecisionBoundary,
    panel: BoundaryPanel,
    legend: bool = True,
    max_points: int | None = None,
) -> None:
    """Draw one panel, with at most `max_points` training rows."""
    x_scale, y_scale = boundary.scales
    points = style.add_jitter(boundary.coordinates[:max_points], x_scale, y_scale)
    (x, y), targets = points.T, boundary.targets[:max_points]
    size = np.clip(460 / np.sqrt(len(points) + 1), 13, 34) * min(1, _get_width_inches(ax) / 3.2)
    extent = (x_scale.low, x_scale.high, y_scale.low, y_scale.high)
    image_options: style.Options = {"extent": extent, "origin": "lower", "aspect": "auto"}
    if boundary.class_names:
        markers = style.ClassMarkers(boundary.class_names, boundary.class_sizes)
        codes = _resample_grid(panel.grid, _IMAGE_PIXELS)
        image = markers.compute_region_colors()[codes]
        image[_find_borders(codes)] = _BORDER_COLOR
        ax.imshow((255 * image).astype(np.uint8), interpolation="antialiased", **image_options)
        markers.draw_points(ax, points, targets, size, zorder=3)
        _label_regions(ax, boundary, panel.grid, points)
        if legend:
            markers.add_legend(ax, outside=len(boundary.panels) > 1)
    elif boundary.is_1d:
        scatter = ax.scatter(x, y, size, BLUE, alpha=0.45, lw=0, zorder=3)
        line = _draw_line(ax, x_scale, panel.grid[0])
        if legend:
            style.add_legend(ax, [line, scatter], ["prediction", "training rows"], loc="best")
    else:
        color_scale = style.create_color_scale(*boundary.target_range)
        colors: style.Options = {"cmap": color_scale.cmap, "norm": color_scale.norm}
        ax.imshow(panel.grid, interpolation="nearest", **image_options, **colors)
        _draw_contours(ax, boundary, panel)
        ax.scatter(x, y, size, targets, **colors, ec="white", lw=0.4, zorder=3)
        if legend:
            style.add_colorbar(ax, color_scale, boundary.target_name)
    style.configure_axes(ax, x_scale, y_scale)


def _get_width_inches(ax: Axes) -> float:
    return float(ax.bbox.width / ax.figure.dpi)


def _resample_grid(grid: AnyArray, size: int) -> AnyArray:
    """Resample to `size` x `size` cells by nearest-neighbor interpolation."""
    return grid[np.ix_(*((2 * np.arange(size) + 1) * n // (2 * size) for n in grid.shape))]


def _label_regions(ax: Axes, boundary: DecisionBoundary, grid: AnyArray, points: Floats) -> None:
    """Put each class's name at the deepest position in its region that hides few points."""
    (x_scale, y_scale), size = boundary.scales, _LABEL_GRID_SIZE
    codes, names = _resample_grid(grid, size), formatting.truncate_labels(boundary.class_names, 16)
    limits = [(y_scale.low, y_scale.high), (x_scale.low, x_scale.high)]
    point_counts = np.histogram2d(points[:, 1], points[:, 0], size, limits)[0]
    for code in np.unique(codes):
        inches = np.array([0.24, 0.08 * formatting.get_display_width(names[code]) + 0.14])
        box = np.minimum(size * inches * ax.figure.dpi // ax.bbox.size[::-1], size - 8).astype(int)
        if not (fits := ndimage.minimum_filter(codes == code, box, mode="constant")).any():
            continue
        hidden_counts = ndimage.uniform_filter(point_counts, box) * box[0] * box[1]
        scores = np.where(fits, ndimage.distance_transform_edt(fits) - 15 * hidden_counts, -np.inf)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        x, y = x_scale.compute_bin_centers(size)[column], y_scale.compute_bin_centers(size)[row]
        options = style.get_text_options(names[code])
        options.update(size="small", bbox=style.create_label_box(0.2) | {"boxstyle": "round"})
        ax.text(x, y, names[code], ha="center", va="center", color=TEXT_COLOR, zorder=4, **options)


def _draw_line(ax: Axes, x_scale: AxisScale, values: Floats) -> Any:
    centers = x_scale.compute_bin_centers(len(values))
    if x_scale.levels:
        return ax.hlines(values, centers - 0.42, centers + 0.42, ORANGE, lw=2.5, zorder=4)
    return ax.plot(centers, values, color=ORANGE, lw=1.8, zorder=4)[0]


def _draw_contours(ax: Axes, boundary: DecisionBoundary, panel: BoundaryPanel) -> None:
    """Draw contour lines, unless the surface is nearly flat or too rough."""
    (x_scale, y_scale), grid = boundary.scales, panel.grid
    total_variation = sum(np.abs(np.diff(grid, axis=axis)).sum(axis).mean() for axis in (0, 1))
    is_flat = np.ptp(grid) <= 0.02 * np.ptp(boundary.target_range)
    is_rough = panel.k < 3 or total_variation > 4 * np.ptp(grid)
    if x_scale.levels or y_scale.levels or is_flat or is_rough:
        return
    x, y = x_scale.compute_bin_centers(grid.shape[1]), y_scale.compute_bin_centers(grid.shape[0])
    clipped = np.clip(grid, *boundary.target_range)
    levels = style.create_tick_locator(5).tick_values(clipped.min(), clipped.max())[1:-1]
    lines = ax.contour(x, y, grid, levels, colors="white", linewidths=0.7, linestyles="solid")
    if _get_width_inches(ax) >= _MIN_LABELED_INCHES:
        formatter = style.create_tick_formatter()
        for label in ax.clabel(lines, fmt=formatter, fontsize="small", colors=TEXT_COLOR, zorder=4):
            label.set(rotation=0, bbox=style.create_label_box(1, alpha=0.8))

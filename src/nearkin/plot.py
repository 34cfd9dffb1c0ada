"""Figures of a fitted model, drawn with Matplotlib.

Each function takes the model first, draws on `ax` or else on a new pyplot figure, and returns the
axes. The model is an `AutoKNNClassifier` or `AutoKNNRegressor` or, for all but `importances` and
`calibration`, a `KNeighborsClassifier` or `KNeighborsRegressor`.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nearkin.auto.evaluation import Evaluation
from nearkin.auto.model import AutoModel
from nearkin.errors import InputError
from nearkin.formatting import format_number, truncate_label
from nearkin.inspection.model_view import AutoModelView, ModelView
from nearkin.report.figures import decision_boundary as boundaries
from nearkin.report.figures import prediction_errors as errors
from nearkin.report.figures.calibration import compute_calibration_curve, draw_calibration_curve
from nearkin.report.figures.importances import draw_importances, rank_importances
from nearkin.report.figures.k_curve import compute_k_curve, draw_k_curve
from nearkin.report.figures.neighborhood import compute_neighborhood, draw_neighbors
from nearkin.report.figures.style import MUTED_COLOR, add_heading, get_text_options
from nearkin.report.planes import create_plane

__all__ = [
    "calibration",
    "confusion",
    "decision_boundary",
    "importances",
    "k_curve",
    "neighbors",
    "residuals",
]

_PANELS_PER_ROW = 4


def k_curve(model: Any, k: Iterable[int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw training and validation error against k, with the model's k marked.

    A self-tuning model shows the curve that it was tuned by. Any other is measured now, at the
    values in `k`, by leave-one-out or on held-out training rows.
    """
    curve = compute_k_curve(_create_model_view(model), k)
    ax = _resolve_axes(ax, (6.4, 4.2))
    draw_k_curve(ax, curve)
    add_heading(ax, "Error against k", curve.note)
    return ax


def decision_boundary(model: Any, columns: Any = None, *, k: Any = None, ax: Any = None) -> Any:
    """Draw the model's prediction over a plane, under a sample of its training rows.

    Parameters
    ----------
    model : a fitted model
    columns : one or two names or positions, or None
        These vary, and the other columns are fixed at their median or mode. With None, a model of
        more than two columns is drawn on a PCA projection. The heading says which.
    k : int, "n", None, or a list of these
        "n" is the number of training rows, and None the model's own k. A list gives a panel each.
    ax : axes, or for a list of k as many axes

    Returns
    -------
    The axes, or for a list of k an array of them.
    """
    view = _create_model_view(model)
    k_values = boundaries.resolve_k_values(view, k)
    panel_count, is_multi_panel = len(k_values), len(k_values) > 1
    axes = np.asarray(ax, object).ravel()
    if ax is not None and len(axes) != panel_count:
        raise InputError(
            f"k has {panel_count} value(s), but ax has {len(axes)} axes. Pass one for each k, as "
            f"plt.subplots(1, {panel_count}) creates them, or pass ax=None."
        )
    plane, max_points = create_plane(view, columns), 500 if is_multi_panel else 1200
    boundary = boundaries.compute_boundary(view, plane, k_values, max_points)
    note = "; ".join(filter(None, (boundary.plane_note, boundary.rows_note)))
    if ax is None:
        axes = _create_panel_axes(panel_count, len(boundary.class_names))
    # The panels of a new figure share one note, and one y label per row.
    is_shared = ax is None and is_multi_panel
    legend_index = (min(panel_count, _PANELS_PER_ROW) if is_shared else panel_count) - 1
    for index, (panel_ax, panel) in enumerate(zip(axes, boundary.panels, strict=True)):
        boundaries.draw_boundary(panel_ax, boundary, panel, legend=index == legend_index)
        is_long = is_multi_panel and len(panel.title) > 30
        title = panel.title.replace(" (", "\n(") if is_long else panel.title
        add_heading(panel_ax, title, "" if is_shared else note, small=is_multi_panel)
        if is_shared and index % _PANELS_PER_ROW:
            panel_ax.set_ylabel("")
            panel_ax.tick_params(labelleft=False)
    if is_shared and note:
        note = note[0].upper() + note[1:]
        axes[0].figure.supxlabel(note, size="small", color=MUTED_COLOR, **get_text_options(note))
    return axes if np.iterable(k) and not isinstance(k, str) else axes[0]


def neighbors(
    model: Any, X: Any, row: int = 0, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the row at position `row` of `X` among its neighbors, each sized by its vote.

    They are positioned by one or two `columns`, or else at their true distances from the row.
    """
    view = _create_model_view(model)
    query = view.parse_row(X, row)
    encoded = view.encode_rows(query)
    (prediction,), (_, recorder) = view.predict_encoded(encoded), view.record_neighbors(encoded)
    neighborhood = compute_neighborhood(view, query, recorder.get_neighbors(0), columns)
    ax = _resolve_axes(ax, (6.4, 5.0))
    draw_neighbors(ax, neighborhood)
    label = format_number(prediction) if view.classes is None else view.class_names[prediction]
    title = f"Predicted {truncate_label(view.target_name, 24)}: {truncate_label(label, 30)}"
    add_heading(ax, title, neighborhood.note)
    return ax


def importances(model: Any, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the importances of the `top` columns, and of all others together."""
    ranking = rank_importances(_create_model_view(model), top)
    ax = _resolve_axes(ax, (6.4, 0.6 + ranking.figsize[1]))
    draw_importances(ax, ranking)
    add_heading(ax, "Columns that count most")
    return ax


def confusion(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the confusion matrix: for `X` and `y`, or else for held-out training rows."""
    matrix = errors.compute_confusion_matrix(_create_model_view(model), X, y)
    width, height = matrix.figsize
    ax = _resolve_axes(ax, (width + 0.8, height + 1.0))
    errors.draw_confusion_matrix(ax, matrix)
    add_heading(ax, "True against predicted class", matrix.note)
    return ax


def calibration(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw observed frequencies against probabilities: for `X` and `y`, or for held-out rows."""
    if not isinstance(view := _create_model_view(model), AutoModelView):
        raise InputError(
            "This model has vote fractions, not calibrated probabilities. Fit an "
            "AutoKNNClassifier, or use scikit-learn's CalibrationDisplay."
        )
    curve = compute_calibration_curve(view, Evaluation.from_rows(view.model, X, y, view.threads))
    ax = _resolve_axes(ax, (5.6, 4.6))
    draw_calibration_curve(ax, curve)
    add_heading(ax, "Frequency against probability", curve.note)
    return ax


def residuals(model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the residuals against the predictions: for `X` and `y`, or else for held-out rows."""
    data = errors.compute_residuals(_create_model_view(model), X, y)
    ax = _resolve_axes(ax, (6.4, 4.4))
    errors.draw_residuals(ax, data)
    add_heading(ax, "Residuals against predictions", data.note)
    return ax


def _create_model_view(model: Any) -> ModelView:
    if isinstance(model, AutoModel):
        return AutoModelView(model)
    if not isinstance(model, type) and hasattr(model, "_create_view"):
        return model._create_view()
    advice = "Pass one of those, fitted."
    if hasattr(model, "steps"):
        advice = "Pass the pipeline's last step, model[-1], whose columns are the transformed ones."
    elif hasattr(model, "best_estimator_"):
        advice = "Pass the model that the search chose, model.best_estimator_."
    raise InputError(
        "nearkin.plot draws nearkin's AutoKNN and KNeighbors classifiers and regressors, not a "
        f"{type(model).__module__.partition('.')[0]} {type(model).__name__}. {advice}"
    )


def _resolve_axes(ax: Axes | None, figsize: tuple[float, float]) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # A caller who passes `ax` may not want its backend.

        return plt.subplots(figsize=figsize, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    return ax


def _create_panel_axes(panel_count: int, class_count: int) -> Any:
    import matplotlib.pyplot as plt

    legend_inches = 1.6 * (class_count > 4) + 1.0 * (class_count > 14)
    columns, rows = min(panel_count, _PANELS_PER_ROW), math.ceil(panel_count / _PANELS_PER_ROW)
    figsize = (6.4 + legend_inches, 5.0)
    if panel_count > 1:
        figsize = (3.3 * columns + 1.2 + legend_inches / 2, 3.4 * rows + 0.3)
    figure = plt.figure(figsize=figsize, layout="constrained")
    return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(panel_count)])

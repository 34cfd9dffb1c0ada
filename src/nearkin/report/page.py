"""Renders the assessment, the figures and the tables as one self-contained HTML page."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from nearkin import formatting
from nearkin.array_types import Ints
from nearkin.auto.evaluation import Evaluation
from nearkin.auto.model import AutoModel, ClassifierModel
from nearkin.inspection.html_rendering import render_block_cell
from nearkin.inspection.layout import has_mismatches
from nearkin.inspection.model_view import AutoModelView
from nearkin.report import model_tables
from nearkin.report.anonymization import mask_class_names
from nearkin.report.assessment import assess_model, choose_measure
from nearkin.report.decision_tables import summarize_decisions
from nearkin.report.figures import prediction_errors as errors
from nearkin.report.figures.calibration import compute_calibration_curve, draw_calibration_curve
from nearkin.report.figures.decision_boundary import BoundaryPanel, compute_boundary, draw_boundary
from nearkin.report.figures.importances import draw_importances, rank_importances
from nearkin.report.figures.k_curve import compute_k_curve, draw_k_curve
from nearkin.report.figures.neighborhood import draw_neighbors
from nearkin.report.figures.style import ClassMarkers
from nearkin.report.planes import SlicePlane, choose_plane
from nearkin.report.row_tables import explain_examples, summarize_audit
from nearkin.report.svg import render_inline_svg, render_swatch, use_report_style
from nearkin.storage.atomic_file import atomic_write, check_writable
from nearkin.version import get_version

# Training rows on the large decision boundary, and on each small panel.
_MAX_POINTS, _MAX_PANEL_POINTS = 900, 300
# In inches. It takes half the width of a desktop page, or all of a phone's.
_DEFAULT_FIGSIZE = (4.6, 3.3)
_RIGHT_TO_LEFT_PATTERN = re.compile("([\u0590-\u08ff]+(?:[ \u200c_-][\u0590-\u08ff]+)*)")


class RenderedFigure(NamedTuple):
    svg: Markup
    # What the figure shows, for its caption.
    data: Any
    width_inches: float


class _FigureRenderer:
    """Renders the figures of one page, each with its own prefix for SVG ids."""

    def __init__(self) -> None:
        self._figure_count = 0

    def render_figure(
        self,
        draw: Callable[[Axes, Any], None],
        data: Any,
        figsize: tuple[float, float] = _DEFAULT_FIGSIZE,
        alt_text: str | None = None,
    ) -> RenderedFigure:
        self._figure_count += 1
        id_prefix, alt_text = f"figure{self._figure_count}", alt_text or data.format_alt_text()
        svg = render_inline_svg(lambda ax: draw(ax, data), figsize, id_prefix, alt_text)
        return RenderedFigure(svg, data, figsize[0])


def write_report(
    model: AutoModel,
    path: str | os.PathLike[str],
    *,
    evaluation: Evaluation | None = None,
    title: str | None = None,
    rows: bool = True,
    first_row: int = 0,
    threads: int | None = None,
) -> None:
    """Write the report to `path`. With `rows=False`, it shows no training row.

    The scores are those of `evaluation`, or else of the validation rows. The page numbers the
    table's rows from `first_row`.
    """
    check_writable(path)
    evaluation = evaluation or Evaluation(model.validation)
    page = _render_page(AutoModelView(model, threads), evaluation, title, rows, first_row)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _render_page(
    view: AutoModelView, evaluation: Evaluation, title: str | None, show_rows: bool, first_row: int
) -> str:
    model, render = view.model, _FigureRenderer().render_figure
    if title is None:
        title = f"Predicting {formatting.truncate_label(model.target_name, 80)}"
    if not show_rows:
        view.class_names = list(map(formatting.sanitize_label, mask_class_names(model)))
    examples = explain_examples(view, first_row) if show_rows else []
    ranking, markers = rank_importances(view, 12), ClassMarkers(view.class_names, view.class_sizes)
    draw_example = partial(draw_neighbors, legend=model.classes is None)

    def get_legend_entries(codes: Ints | None = None) -> list[tuple[Markup, str]]:
        return [(render_swatch(marker), name) for marker, name in markers.get_legend_entries(codes)]

    with use_report_style():
        figures = {
            "k_curve": render(draw_k_curve, compute_k_curve(view)),
            "importances": render(draw_importances, ranking, ranking.figsize),
            "neighborhoods": [
                render(draw_example, row.neighborhood, (3.2, 2.7)) for row in examples
            ],
            "errors": _render_errors(render, view, evaluation, show_rows),
            "decisions": _render_decisions(render, view, evaluation),
            # A boundary discloses single rows: at a small k, each has a region of its target.
            "boundary": _render_boundary(render, view) if show_rows and view.used_columns else None,
        }
    return _load_template().render(
        title=title,
        model=model,
        target=formatting.quote_label(model.target_name),
        assessment=assess_model(model, not show_rows, evaluation),
        show_rows=show_rows,
        first_row=first_row,
        get_legend_entries=get_legend_entries,
        columns=model_tables.summarize_columns(view, anonymize=not show_rows),
        column_usage=model_tables.describe_column_usage(view),
        settings=model_tables.describe_settings(model),
        examples=examples,
        audit=summarize_audit(view, first_row) if show_rows else None,
        version=get_version(),
        **figures,
    )


def _render_errors(
    render: Callable[..., RenderedFigure],
    view: AutoModelView,
    evaluation: Evaluation,
    show_rows: bool,
) -> RenderedFigure | None:
    """Render the confusion matrix or the residuals, unless no validation row is left."""
    if not len(evaluation.results.row_ids):
        return None
    result = errors.convert_evaluation(view, evaluation)
    if view.classes is not None:
        matrix = errors.count_confusions(view, result)
        return render(errors.draw_confusion_matrix, matrix, matrix.figsize)
    residuals = errors.summarize_residuals(view, result)
    draw = partial(errors.draw_residuals, show_points=show_rows)
    return render(draw, residuals if show_rows else errors.anonymize_residuals(residuals))


def _render_decisions(
    render: Callable[..., RenderedFigure], view: AutoModelView, evaluation: Evaluation
) -> dict[str, Any] | None:
    """Render the calibration curve and its table, if there are probabilities to score."""
    model, results = view.model, evaluation.results
    if not isinstance(model, ClassifierModel) or results.probabilities is None:
        return None
    if not len(results.row_ids):
        return None
    return {
        "calibration": render(draw_calibration_curve, compute_calibration_curve(view, evaluation)),
        "summary": summarize_decisions(model, evaluation, view.class_names),
        "rows": evaluation.format_rows(),
        "is_leading": choose_measure(model, results) != "accuracy",
        "has_class_weights": bool(np.ptp(model.aggregator.class_weights[0])),
    }


def _render_boundary(render: Callable[..., RenderedFigure], view: AutoModelView) -> dict[str, Any]:
    """Render the model's decision boundary, and small panels from k = 1 to all rows."""
    plane = choose_plane(view)
    # The middle panel lies between the extremes, even if the model's k is one of them.
    middle_k = view.k if 1 < view.k < len(view) else round(len(view) ** 0.5)
    boundary = compute_boundary(view, plane, sorted({1, middle_k, len(view)}), _MAX_POINTS)
    panels = {panel.k: panel for panel in boundary.panels}

    def draw_small_panel(ax: Axes, panel: BoundaryPanel) -> None:
        draw_boundary(ax, boundary, panel, legend=False, max_points=_MAX_PANEL_POINTS)
        ax.set_axis_off()

    draw = partial(draw_boundary, panel=panels[view.k], legend=not boundary.class_names)
    return {
        "figure": render(draw, boundary, (5.4, 4.0), boundary.format_alt_text(panels[view.k])),
        "fixed_values": plane.fixed_values if isinstance(plane, SlicePlane) else None,
        "column_count": len(view.used_columns),
        "point_count": len(boundary.coordinates),
        "panels": [
            render(draw_small_panel, panel, (2.8, 2.2), boundary.format_alt_text(panel))
            for panel in boundary.panels
        ],
    }


def _insert_word_breaks(text: str) -> Markup:
    """Let a name like total_area_m2 wrap in a narrow cell."""
    return Markup("_<wbr>").join(text.split("_"))


def _isolate_bidi_text(sentence: str) -> Markup:
    """Keep Arabic or Hebrew words from being reordered with the numbers that follow them."""
    runs = enumerate(_RIGHT_TO_LEFT_PATTERN.split(formatting.sanitize_label(sentence)))
    isolate = Markup("<bdi>{}</bdi>").format
    return Markup().join(isolate(text) if index % 2 else text for index, text in runs)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # No output may contain a control character or a lone surrogate.
        finalize=lambda x: x if isinstance(x, Markup) else formatting.sanitize_label(x),
    )
    environment.filters.update(
        pluralize=formatting.pluralize,
        format_list=formatting.format_list,
        format_percent=formatting.format_percent,
        format_threshold=formatting.format_threshold,
        quote_label=formatting.quote_label,
        truncate_label=formatting.truncate_label,
        has_mismatches=has_mismatches,
        render_block_cell=lambda column, row: Markup(render_block_cell(column, row)),
        insert_word_breaks=_insert_word_breaks,
        isolate_bidi_text=_isolate_bidi_text,
    )
    return environment.get_template("report.html")

"""The confusion matrix and the residual plot, on test rows or held-out training rows."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from nearkin import formatting
from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.evaluation import Evaluation
from nearkin.errors import InputError
from nearkin.formatting import format_number, pluralize, quote_label, truncate_labels
from nearkin.inspection.model_view import AutoModelView, ModelView
from nearkin.report.anonymization import round_statistic
from nearkin.report.figures import style
from nearkin.report.figures.style import BLUE, MUTED_COLOR, ORANGE, TEXT_COLOR
from nearkin.report.holdout import HoldoutEvaluation
from nearkin.tables.column_data import to_text
from nearkin.tables.target import read_target

# A larger matrix is illegible, and more points only overlap.
_MAX_CLASSES, _MAX_POINTS = 30, 3000
# The residual quantiles are computed in equal-frequency bins of the predictions.
_MIN_BIN_ROWS, _MAX_BINS = 40, 10
_MAX_LABEL_WIDTH = 22


class EvaluationResult(NamedTuple):
    """Values, or indices into `class_names`, where unseen labels follow the model's classes."""

    y_true: AnyArray
    y_pred: AnyArray
    class_names: list[str]
    # Such as "300 held-out rows".
    rows_label: str
    # None if all rows have the same weight.
    weights: Floats | None = None


class ConfusionMatrix(NamedTuple):
    """True x predicted counts. An extra last column holds the omitted classes, if any."""

    counts: Ints
    class_names: list[str]
    target_name: str
    note: str
    # The most frequent errors: the true class, the predicted class and the count.
    top_errors: list[tuple[str, str, int]]

    @property
    def figsize(self) -> tuple[float, float]:
        labels = truncate_labels(self.class_names, _MAX_LABEL_WIDTH)
        matrix_inches = max(2.8, 0.22 * len(labels))
        label_inches = 0.07 * max(map(formatting.get_display_width, labels))
        width = max(4.6, matrix_inches + label_inches + 0.5)
        return width, matrix_inches + 0.65 * label_inches + 0.2

    def format_alt_text(self) -> str:
        return f"Table of true against predicted classes: {self.note}. {self.format_top_error()}"

    def format_top_error(self) -> str:
        if not self.top_errors:
            return "There are no errors."
        true_class, predicted_class, count = self.top_errors[0]
        error = f"{quote_label(true_class)} taken for {quote_label(predicted_class)}"
        return f"The most frequent error is {error}, in {pluralize(count, 'row')}."


class Residuals(NamedTuple):
    """For a sample of rows, the predictions and `values = y_true - y_pred`."""

    y_pred: Floats
    values: Floats
    # For each bin of all rows: the median prediction, and the residuals' percentiles 10, 50, 90.
    quantile_bands: Floats
    target_name: str
    note: str

    def format_alt_text(self) -> str:
        low, high = map(format_number, np.quantile(self.values, [0.1, 0.9]))
        return (
            f"Scatter chart of the errors against the predictions: {self.note}. "
            f"8 in 10 errors lie between {low} and {high}."
        )


def evaluate_model(view: ModelView, X: Any = None, y: Any = None) -> EvaluationResult:
    """Predict the rows of `X`, or if it is None, held-out training rows."""
    if (X is None) != (y is None):
        raise InputError("Pass both X and y, or neither to use held-out training rows.")
    if X is not None:
        return _evaluate_test_rows(view, X, y)
    if isinstance(view, AutoModelView):
        if not len(view.model.validation.y_true):
            raise InputError(
                "All validation rows of this model were removed by forget. "
                "Pass X and y, or call refit."
            )
        return convert_evaluation(view, Evaluation(view.model.validation))
    holdout = HoldoutEvaluation.from_view(view, [view.k])
    y_true, y_pred = view.targets[holdout.validation_indices], holdout.predict_held_out(view.k)
    rows_label = pluralize(len(y_true), "held-out row")
    return EvaluationResult(y_true, y_pred, view.class_names, rows_label)


def convert_evaluation(view: ModelView, evaluation: Evaluation) -> EvaluationResult:
    """Name the classes of a non-empty `evaluation`."""
    results, names = evaluation.results, view.class_names
    if names and results.y_true.max() >= len(names):
        names = [*names, "(new classes)"]
    weights = results.weights if np.ptp(results.weights) else None
    return EvaluationResult(
        results.y_true, results.y_pred, names, evaluation.format_rows(), weights
    )


def _evaluate_test_rows(view: ModelView, X: Any, y: Any) -> EvaluationResult:
    task = "regression" if view.classes is None else "classification"
    target = read_target(y, task, view.schema.missing_values, view.schema.target_unit)
    y_true, y_pred, names = target.values, view.predict(X), list(view.class_names)
    if len(y_pred) != len(target.keep_mask):
        raise InputError(
            f"X has {len(y_pred):,} rows, but y has {len(target.keep_mask):,}. "
            "Pass one target for each row."
        )
    if view.classes is not None and target.classes is not None:
        # Matched as text, so that 1, 1.0 and "1" are one label, as they look in the figure.
        codes = {to_text(label): code for code, label in enumerate(view.classes.tolist())}
        labels = map(to_text, target.classes.tolist())
        y_true = np.array([codes.setdefault(label, len(codes)) for label in labels])[y_true]
        names += map(formatting.sanitize_label, list(codes)[len(names) :])
    rows_label = pluralize(len(y_true), "given row")
    return EvaluationResult(y_true, y_pred[target.keep_mask], names, rows_label)


def compute_confusion_matrix(view: ModelView, X: Any = None, y: Any = None) -> ConfusionMatrix:
    if view.classes is None:
        raise InputError("This model predicts numbers, not classes. Draw its residuals instead.")
    return count_confusions(view, evaluate_model(view, X, y))


def count_confusions(view: ModelView, result: EvaluationResult) -> ConfusionMatrix:
    y_true, y_pred, names, rows_label, weights = result
    is_wrong, class_count = y_true != y_pred, len(names)
    accuracy = np.average(~is_wrong, weights=weights)
    note = f"{formatting.format_percent(accuracy)} right on {rows_label}"
    class_sizes = np.bincount(y_true, minlength=class_count)
    shown = np.sort(np.argsort(-class_sizes, kind="stable")[:_MAX_CLASSES])
    matrix_indices = np.full(class_count, len(shown))
    matrix_indices[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, np.int64)
    np.add.at(counts, (matrix_indices[y_true], matrix_indices[y_pred]), 1)
    labels = [names[code] for code in shown]
    if len(shown) < class_count:
        labels.append("(others)")
        note += f"; the {len(shown)} largest of {class_count:,} classes are shown"
    pairs, pair_counts = np.unique((y_true * class_count + y_pred)[is_wrong], return_counts=True)
    top_errors = [
        (names[pairs[i] // class_count], names[pairs[i] % class_count], int(pair_counts[i]))
        for i in np.argsort(-pair_counts, kind="stable")[:10]
    ]
    return ConfusionMatrix(counts[:-1, : len(labels)], labels, view.target_name, note, top_errors)


def draw_confusion_matrix(ax: Axes, matrix: ConfusionMatrix) -> None:
    """Draw the counts, each shaded by its fraction of the true class."""
    counts, (row_count, column_count) = matrix.counts, matrix.counts.shape
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    # The square root keeps a rare error visible.
    shades = np.where(counts > 0, 0.08 + 0.8 * np.sqrt(fractions), 0)
    is_diagonal = np.eye(row_count, column_count, dtype=bool)[..., None]
    colors = np.where(is_diagonal, colormaps["Blues"](shades), colormaps["Oranges"](0.6 * shades))
    colors[counts == 0] = (0.96, 0.965, 0.975, 1)
    ax.imshow(colors, aspect="auto", interpolation="none")
    ax.grid(False)
    line_width = 2.5 if row_count < 8 else 1
    ax.hlines(np.arange(1, row_count) - 0.5, -0.5, column_count - 0.5, "white", lw=line_width)
    ax.vlines(np.arange(1, column_count) - 0.5, -0.5, row_count - 0.5, "white", lw=line_width)
    cell_points = 0.8 * ax.bbox.width * 72 / ax.figure.dpi / column_count
    size = np.clip(1.35 * cell_points / len(f"{counts.max():,}"), 4, 10 if row_count < 13 else 7.5)
    for row, column in np.argwhere(counts >= (row_count > 6)):  # A large matrix omits zeros.
        count, is_dark = counts[row, column], row == column and shades[row, column] > 0.6
        color = "white" if is_dark else TEXT_COLOR if count else MUTED_COLOR
        ax.text(column, row, f"{count:,}", ha="center", va="center", size=size, color=color)
    labels = truncate_labels(matrix.class_names, _MAX_LABEL_WIDTH)
    style.set_tick_labels(ax.yaxis, labels[:row_count])
    style.set_tick_labels(ax.xaxis, labels, max_unrotated_width=36)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize="small" if row_count < 20 else "x-small")
    style.set_axis_labels(ax, f"predicted {matrix.target_name}", f"true {matrix.target_name}")


def compute_residuals(view: ModelView, X: Any = None, y: Any = None) -> Residuals:
    if view.classes is not None:
        raise InputError("This model predicts classes, not numbers. Draw its confusion instead.")
    return summarize_residuals(view, evaluate_model(view, X, y))


def summarize_residuals(view: ModelView, result: EvaluationResult) -> Residuals:
    y_true, y_pred, _, rows_label, weights = result
    residuals, bin_count = y_true - y_pred, np.clip(len(y_true) // _MIN_BIN_ROWS, 1, _MAX_BINS)
    bands = [
        (np.median(y_pred[indices]), *np.quantile(residuals[indices], [0.1, 0.5, 0.9]))
        for indices in np.array_split(np.argsort(y_pred, kind="stable"), bin_count)
    ]
    mean_error = format_number(np.average(np.abs(residuals), weights=weights))
    note = f"off by {mean_error} on average, on {rows_label}"
    sample = np.random.default_rng(0).permutation(len(residuals))[:_MAX_POINTS]
    if len(sample) < len(residuals):
        note += f"; {len(sample):,} are drawn"
    return Residuals(y_pred[sample], residuals[sample], np.array(bands), view.target_name, note)


def anonymize_residuals(residuals: Residuals) -> Residuals:
    """Round the residuals' statistics: a median of predictions can be one row's target."""
    round_all = np.vectorize(round_statistic, otypes=[float])
    centers, quantiles = residuals.quantile_bands[:, 0], residuals.quantile_bands[:, 1:]
    step = 10.0 ** np.floor(np.log10(np.ptp(centers) or 1) - 1)
    bands = np.column_stack([np.round(centers / step) * step, round_all(quantiles)])
    return residuals._replace(values=round_all(residuals.values), quantile_bands=bands)


def draw_residuals(ax: Axes, residuals: Residuals, show_points: bool = True) -> None:
    """Draw the residuals against the predictions, with their quantile bands."""
    style.style_axes(ax, "y")
    if show_points:
        size, alpha = (14, 0.6) if len(residuals.values) < 400 else (8, 0.4)
        ax.scatter(residuals.y_pred, residuals.values, size, BLUE, alpha=alpha, lw=0)
    ax.axhline(0, color=MUTED_COLOR, lw=1)
    if len(residuals.quantile_bands) > 1:
        centers, low, median, high = residuals.quantile_bands.T
        lines = ax.plot(centers, median, color=ORANGE, lw=2)
        lines += ax.plot(centers, low, centers, high, color=ORANGE, lw=1.1, ls="--")
        style.add_legend(ax, lines[:2], ["median", "8 in 10 rows lie between"], loc="best")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(style.create_tick_formatter())
    ax.xaxis.set_major_locator(style.create_tick_locator(5))
    style.set_axis_labels(ax, f"predicted {residuals.target_name}", "true value minus prediction")

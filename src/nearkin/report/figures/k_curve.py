"""The validation curve: training and validation error against k."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto.model import AutoModel
from nearkin.errors import InputError
from nearkin.formatting import format_number, format_percent, pluralize
from nearkin.inspection.model_view import AutoModelView, ModelView
from nearkin.report.figures import style
from nearkin.report.figures.style import BLUE, MUTED_COLOR, ORANGE
from nearkin.report.holdout import HoldoutEvaluation
from nearkin.tuning.losses import FoldPredictions, get_loss
from nearkin.tuning.settings import parse_k_values

# Odd, since two classes tie at an even k.
_DEFAULT_K_VALUES = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101)
# For each `Loss.error_key`, the axis label and whether the error is a fraction.
_ERROR_LABELS = {
    "error_rate": ("error rate", True),
    "balanced_error": ("balanced error rate", True),
    "f1_error": ("1 \N{MINUS SIGN} F1 score", False),
    "auc_error": ("1 \N{MINUS SIGN} area under the ROC curve", False),
    "log_loss": ("log loss", False),
    "rmse": ("root mean squared error", False),
    "mae": ("mean absolute error", False),
}


class KCurve(NamedTuple):
    """The errors at each of the ascending `k_values`, and the model's `k`."""

    k_values: Ints
    train_errors: Floats
    validation_errors: Floats
    k: int
    error_name: str
    is_fraction: bool
    note: str = ""

    def interpolate_error(self, k: int) -> float:
        return float(np.interp(k, self.k_values, self.validation_errors))

    def format_alt_text(self) -> str:
        format_error = format_percent if self.is_fraction else format_number
        k_values = sorted({int(self.k_values[0]), self.k, int(self.k_values[-1])})
        errors = (f"{format_error(self.interpolate_error(k))} at k = {k:,}" for k in k_values)
        return (
            f"Line chart of the {self.error_name} against k. On validation rows it is "
            f"{', '.join(errors)}. The model uses k = {self.k:,}."
        )


def compute_k_curve(view: ModelView, k_values: Iterable[int] | None = None) -> KCurve:
    """Return the curve that a self-tuning model recorded, or measure that of a drop-in model."""
    if isinstance(view, AutoModelView):
        if k_values is not None:
            raise InputError(
                "A self-tuning model's curve is measured while it is fitted. For other values "
                "of k, fit it with them, as in AutoKNNClassifier(k=range(1, 51))."
            )
        return _get_recorded_k_curve(view.model)
    if k_values is None:
        k_values = [k for k in (*_DEFAULT_K_VALUES, view.k, 2 * view.k + 1) if k < len(view)] or [1]
    return _measure_k_curve(view, parse_k_values(k_values))


def _get_recorded_k_curve(model: AutoModel) -> KCurve:
    loss = get_loss(model.settings.scoring, model.classes is not None)
    curve, labels = model.k_curve, _ERROR_LABELS[loss.error_key]
    return KCurve(curve["k"], curve["train_error"], curve["validation_error"], model.k, *labels)


def _measure_k_curve(view: ModelView, k_values: list[int]) -> KCurve:
    holdout = HoldoutEvaluation.from_view(view, k_values)
    indices = holdout.validation_indices
    embeddings, y_true = view.get_embeddings(indices), view.targets[indices]
    loss = get_loss("auto", view.classes is not None)
    weights = np.full((1, len(indices)), 1 / len(indices))

    def compute_error(y_pred: AnyArray) -> float:
        predictions = FoldPredictions(y_pred[:, None], y_pred)
        return float(loss.compute_error(predictions, y_true, weights)[0])

    train, validation = np.empty((2, len(k_values)))
    for index, k in enumerate(k_values):
        y_pred = view.predictor._replace(k=k).predict(embeddings, view.threads)[:, 0]
        train[index] = compute_error(y_pred)
        validation[index] = compute_error(holdout.predict_held_out(k))
    is_leave_one_out = holdout.embeddings is None
    method = "each predicted from all the others" if is_leave_one_out else "held out at random"
    note = f"validated on {pluralize(len(indices), 'row')}, {method}"
    labels = _ERROR_LABELS[loss.error_key]
    return KCurve(np.array(k_values), train, validation, view.k, *labels, note)


def draw_k_curve(ax: Axes, curve: KCurve) -> None:
    """Draw training and validation error, and mark the model's k."""
    style.style_axes(ax, "y")
    k_values, min_k, max_k = curve.k_values, curve.k_values[0], curve.k_values[-1]
    lines = ax.plot(k_values, curve.validation_errors, "o-", color=BLUE, lw=1.8)
    lines += ax.plot(k_values, curve.train_errors, "s--", color=ORANGE, mfc="white")
    labels = ["validation", "training"]
    for line, label in zip(lines, labels, strict=True):
        line.set(label=label, markersize=4, clip_on=False, zorder=3)
    ax.set_xscale("log")
    ax.set_xlim(min(min_k, curve.k) / 1.15, max(max_k, curve.k) * 1.15)
    if len(k_values) <= 3 or max_k < 4 * min_k:
        ax.set_xticks(k_values[:: math.ceil(len(k_values) / 8)])
    else:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max_k <= 1000 else (1,)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(style.create_tick_formatter())
    ax.yaxis.set_major_formatter(style.create_tick_formatter(as_percent=curve.is_fraction))
    ax.set_ylim(0, 1.3 * max(curve.train_errors.max(), curve.validation_errors.max()) or 1)
    style.set_axis_labels(ax, "k, the number of neighbours", curve.error_name)

    ax.axvline(curve.k, color=MUTED_COLOR, lw=1, ls=":")
    ax.plot(curve.k, curve.interpolate_error(curve.k), "o", ms=11, mfc="none", mec=BLUE)
    is_left = curve.k**2 <= min_k * max_k
    offset, alignment = (4, "left") if is_left else (-4, "right")
    options: style.Options = {"ha": alignment, "va": "top", "weight": "bold"}
    options.update(xycoords=("data", "axes fraction"), textcoords="offset points")
    ax.annotate(f"k = {curve.k:,}", (curve.k, 1), (offset, -4), **options)
    style.add_legend(ax, lines, labels, loc="upper right" if is_left else "upper left")

"""The reliability diagram: predicted probabilities against observed frequencies."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from nearkin.array_types import Floats
from nearkin.auto.evaluation import Evaluation, get_binary_positive_class
from nearkin.errors import InputError
from nearkin.formatting import format_percent, quote_label, truncate_label
from nearkin.inspection.model_view import AutoModelView
from nearkin.report.assessment import compute_wilson_interval
from nearkin.report.figures import style
from nearkin.report.figures.style import BLUE, MUTED_COLOR

_MIN_BIN_ROWS, _MAX_BINS = 40, 10
# A bin also ends at each of these, so that the few high probabilities of a rare class are shown.
_FIXED_EDGES = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


class CalibrationCurve(NamedTuple):
    """For each bin: the mean probability, the observed frequency, and its 95% interval."""

    probabilities: Floats
    frequencies: Floats
    intervals: Floats
    # None with more than two classes, where the probability is that of the most probable one.
    class_name: str | None
    note: str

    def format_alt_text(self) -> str:
        subject = quote_label(self.class_name) if self.class_name else "the likeliest class"
        probability, frequency = self.probabilities[-1], self.frequencies[-1]
        return (
            f"Chart of the observed frequency of {subject} against its predicted probability, "
            f"{self.note}. At the highest probabilities, {format_percent(probability)} on average, "
            f"the frequency is {format_percent(frequency)}."
        )


def compute_calibration_curve(view: AutoModelView, evaluation: Evaluation) -> CalibrationCurve:
    results = evaluation.results
    if view.classes is None:
        raise InputError("This model predicts numbers, not classes. Draw its residuals instead.")
    if results.probabilities is None or not len(results.y_true):
        raise InputError(
            "This model stores no held-out probabilities. Pass X and y, or call refit."
        )
    positive_class = get_binary_positive_class(view.model)
    columns = results.probabilities.argmax(axis=1) if positive_class is None else positive_class
    scores = results.probabilities[np.arange(len(results.y_true)), columns]
    bins, weights = np.searchsorted(_choose_bin_edges(scores), scores, "right"), results.weights
    totals = np.bincount(bins, weights)
    probabilities = np.bincount(bins, weights * scores) / totals
    frequencies = np.bincount(bins, weights * (results.y_true == columns)) / totals
    effective_sizes = 1 / np.bincount(bins, (weights / totals[bins]) ** 2)
    intervals = np.array(
        list(map(compute_wilson_interval, frequencies, effective_sizes, strict=True))
    )
    class_name = None if positive_class is None else view.class_names[positive_class]
    note = f"on {evaluation.format_rows()}"
    return CalibrationCurve(probabilities, frequencies, intervals, class_name, note)


def _choose_bin_edges(scores: Floats) -> list[float]:
    """Return ascending inner edges that leave at least `_MIN_BIN_ROWS` rows in each bin."""
    ordered = np.sort(scores)
    quantiles = ordered[np.arange(1, _MAX_BINS) * len(ordered) // _MAX_BINS]
    edges, start = [], 0
    for edge in np.union1d(quantiles, _FIXED_EDGES).tolist():
        stop = int(np.searchsorted(ordered, edge))
        if min(stop - start, len(ordered) - stop) >= _MIN_BIN_ROWS:
            edges.append(edge)
            start = stop
    return edges


def draw_calibration_curve(ax: Axes, curve: CalibrationCurve) -> None:
    """Draw the bins and the diagonal, over the range that they span."""
    style.style_axes(ax, "y")
    x_max = min(1.0, 1.15 * curve.probabilities.max())
    y_max = min(1.0, max(x_max, 1.05 * curve.intervals.max()))
    (diagonal,) = ax.plot([0, x_max], [0, x_max], color=MUTED_COLOR, lw=1, ls="--")
    ax.vlines(curve.probabilities, *curve.intervals.T, color=BLUE, lw=1.2, alpha=0.45)
    (line,) = ax.plot(curve.probabilities, curve.frequencies, "o-", color=BLUE, ms=4, clip_on=False)
    ax.set(xlim=(0, x_max), ylim=(0, y_max))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(style.create_tick_locator(5))
        axis.set_major_formatter(style.create_tick_formatter(as_percent=True))
    name = truncate_label(curve.class_name, 22) if curve.class_name else "the likeliest class"
    style.set_axis_labels(ax, f"predicted probability of {name}", "observed frequency")
    style.add_legend(ax, [line, diagonal], ["this model", "perfect"], loc="upper left")

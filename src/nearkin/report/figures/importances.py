"""The bar chart of feature importances."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from nearkin.array_types import Floats
from nearkin.formatting import (
    format_list,
    format_percent,
    pluralize,
    truncate_label,
    truncate_labels,
)
from nearkin.inspection.model_view import ModelView
from nearkin.report.figures import style
from nearkin.validation import as_count

_AXIS_LABELS = {
    "held_out_loss": "fraction of the effect on held-out error",
    "distance_share": "fraction of the distance",
}


class ImportanceRanking(NamedTuple):
    """The most important columns, and the count and total importance of the other used ones."""

    names: list[str]
    importances: Floats
    other_count: int
    other_importance: float
    axis_label: str

    @property
    def figsize(self) -> tuple[float, float]:
        return 4.6, max(1.6, 0.5 + 0.24 * (len(self.names) + bool(self.other_count)))

    def format_alt_text(self) -> str:
        pairs = zip(self.names, self.importances, strict=True)
        bars = [f"{truncate_label(name, 60)} {format_percent(value)}" for name, value in pairs]
        return f"Bar chart of each column's {self.axis_label}: {format_list(bars)}."


def rank_importances(view: ModelView, top: int = 15) -> ImportanceRanking:
    importances, order = view.get_importances(), view.rank_columns() or [0]
    top = as_count(top, "top")
    # A single remaining column gets its own bar.
    named, others = np.split(order, [top + (len(order) == top + 1)])
    names = [view.schema.columns[position].name for position in named]
    other_importance, label = importances[others].sum(), _AXIS_LABELS[view.importance_measure]
    return ImportanceRanking(names, importances[named], len(others), other_importance, label)


def draw_importances(ax: Axes, ranking: ImportanceRanking) -> None:
    """Draw a bar for each named column, and one for all others together."""
    style.style_axes(ax)
    names, widths = truncate_labels(ranking.names, 28), list(ranking.importances)
    if ranking.other_count:
        names.append(f"({pluralize(ranking.other_count, 'other')})")
        widths.append(ranking.other_importance)
    labels = list(map(format_percent, widths))
    if ranking.other_importance > 2 * widths[0]:  # Its bar would shrink the named ones too much.
        widths[-1], labels[-1] = 0, f"{labels[-1]} together"
    bars = ax.barh(range(len(widths)), widths, height=0.7, color=style.BLUE)
    if ranking.other_count:
        bars[-1].set(facecolor="#b8c0c9")
    ax.bar_label(bars, labels, padding=3, size="small", usetex=False)
    style.set_tick_labels(ax.yaxis, names)
    ax.set(xlim=(0, 1.2 * max(widths) or 1), ylim=(len(widths) - 0.4, -0.6), xticks=[])
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(length=0)
    style.set_axis_labels(ax, ranking.axis_label, "")

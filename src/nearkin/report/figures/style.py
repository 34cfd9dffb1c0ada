"""The text, colors, markers and axes that all figures share.

User text is drawn literally, never as mathtext, and in a font that has its glyphs. Color is never
the only encoding of a class.
"""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, FuncFormatter, MaxNLocator

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.formatting import truncate_label, truncate_labels
from nearkin.report.axis_scale import AxisScale

# Keyword arguments for Matplotlib.
type Options = dict[str, Any]

BLUE, ORANGE, TEXT_COLOR, MUTED_COLOR = "#0072b2", "#d55e00", "#1f2933", "#666f7a"
# These are safe for the common kinds of color blindness.
_OKABE_ITO_COLORS = (BLUE, "#e69f00", "#009e73", "#cc79a7", ORANGE, "#56b4e9")
_COLORS = (*_OKABE_ITO_COLORS, "#8c7a00", "#6a51a3", TEXT_COLOR, "#882255")
_MARKER_SHAPES = "o^sDvPX*<>pdh"
# Area factors that make the shapes look equally large. Pointed shapes need more.
_MARKER_SIZE_FACTORS = {"o": 1, "s": 0.85, "D": 0.7, "*": 2.2, "h": 1.1, ".": 1}
# A legend with more entries would hide too much, so it goes beside the axes.
_MAX_INSIDE_LEGEND_ENTRIES, _MAX_LEGEND_ROWS = 4, 14
_MEAN_GLYPH_WIDTH_EM = 0.56


def get_text_options(*texts: str) -> Options:
    """Return the `Text` properties that draw `texts` literally."""
    families = list(mpl.rcParams["font.family"])
    # In an SVG that keeps its text, the viewer finds the fonts.
    if mpl.rcParams["svg.fonttype"] != "none":
        families += _find_fallback_fonts("".join(texts))
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _find_fallback_fonts(text: str) -> list[str]:
    """Return installed font families that cover the glyphs which the default font lacks."""
    missing = {ord(character) for character in text if not character.isascii()}
    missing -= _get_font_codepoints(str(font_manager.findfont(font_manager.FontProperties())))
    families = []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: "Sans" not in font.name):
        if not missing:
            break
        # The Last Resort font has a placeholder for every code point.
        is_usable = font.weight in (400, "normal") and "Last Resort" not in font.name
        if is_usable and font.style == "normal" and missing & _get_font_codepoints(font.fname):
            missing -= _get_font_codepoints(font.fname)
            families.append(font.name)
    return families


@cache
def _get_font_codepoints(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError, RuntimeError:  # Removed since Matplotlib cached its font list.
        return frozenset()


def set_axis_labels(ax: Axes, x_label: str, y_label: str) -> None:
    x_label, y_label = truncate_label(x_label, 48), truncate_label(y_label, 40)
    ax.set_xlabel(x_label, **get_text_options(x_label))
    ax.set_ylabel(y_label, **get_text_options(y_label))


def set_tick_labels(axis: Any, labels: Sequence[str], max_unrotated_width: int = 1000) -> None:
    """Put `labels` at 0, 1, 2 and so on, rotated if their total width exceeds the maximum."""
    options, max_length = get_text_options(*labels), max(map(len, labels))
    if max_length * len(labels) > max_unrotated_width and max_length > 2:
        options.update(rotation=40, ha="right", va="top", rotation_mode="anchor")
    axis.set_ticks(range(len(labels)), labels, **options)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    defaults: Options = {"fontsize": "small", "edgecolor": "none", "handletextpad": 0.4}
    # The labels are set afterwards, because `legend` drops those that start with an underscore.
    legend = ax.legend(handles, ["x"] * len(handles), **defaults | options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **get_text_options(label))


def add_heading(ax: Axes, title: str, note: str = "", small: bool = False) -> None:
    """Set the title, and under it a smaller `note` that is wrapped to the width of `ax`."""
    font_size = 0.85 * mpl.rcParams["font.size"]
    width_points = ax.bbox.width * 72 / ax.figure.dpi
    lines = textwrap.wrap(note, max(24, int(width_points / (_MEAN_GLYPH_WIDTH_EM * font_size))))
    options = get_text_options(title)
    if small:
        options["size"] = "medium"
    ax.set_title(title, pad=7 + 1.25 * font_size * len(lines), **options)
    if lines:
        options = get_text_options(note)
        options.update(size=font_size, color=MUTED_COLOR, ha="center", va="bottom")
        ax.annotate("\n".join(lines), (0.5, 1), (0, 4), "axes fraction", "offset points", **options)


def create_label_box(padding: float, alpha: float = 0.75) -> Options:
    """Return the `bbox` that keeps a label legible on top of data."""
    return {"pad": padding, "fc": "white", "ec": "none", "alpha": alpha}


class Marker(NamedTuple):
    color: str
    shape: str
    is_filled: bool

    def get_scatter_options(self) -> Options:
        if self.is_filled:
            return {"marker": self.shape, "fc": self.color, "ec": "white", "lw": 0.4}
        return {"marker": self.shape, "fc": "white", "ec": self.color, "lw": 0.9}

    def create_legend_handle(self) -> Line2D:
        face_color = self.color if self.is_filled else "white"
        return Line2D([], [], ls="", marker=self.shape, mfc=face_color, mec=self.color, ms=5.5)


_MARKERS = [
    Marker(_COLORS[index % len(_COLORS)], shape, is_filled=index < len(_MARKER_SHAPES))
    for index, shape in enumerate(2 * _MARKER_SHAPES)
]
_OTHER_MARKER = Marker("#9aa3ad", ".", True)


class ClassMarkers:
    """Assigns each class a distinct shape, filled or hollow. Beyond 26, the rarest share one."""

    def __init__(self, class_names: Sequence[str], class_sizes: AnyArray) -> None:
        self.class_names = class_names
        frequent = np.sort(np.argsort(-class_sizes, kind="stable")[: len(_MARKERS)])
        self._markers = dict(zip(frequent.tolist(), _MARKERS, strict=False))

    def get_marker(self, code: int) -> Marker:
        return self._markers.get(code, _OTHER_MARKER)

    def compute_region_colors(self) -> Floats:
        """Return a pale RGB background color for each class."""
        colors = [to_rgb(self.get_marker(code).color) for code in range(len(self.class_names))]
        return 1 - 0.24 * (1 - np.array(colors))

    def get_legend_entries(self, codes: Ints | None = None) -> list[tuple[Marker, str]]:
        """List the markers and names of the classes in `codes`, or of all classes."""
        requested = set(range(len(self.class_names)) if codes is None else codes.tolist())
        named = [code for code in self._markers if code in requested]
        entries = [(self._markers[code], self.class_names[code]) for code in named]
        return entries + [(_OTHER_MARKER, "rarer classes")] * (len(entries) < len(requested))

    def draw_points(self, ax: Axes, points: Floats, codes: Ints, sizes: Any, **kwargs: Any) -> None:
        """Draw a scatter plot with the rarer classes on top."""
        sizes = np.broadcast_to(sizes, len(codes))
        codes = np.where(np.isin(codes, list(self._markers)), codes, -1)
        distinct, counts = np.unique(codes, return_counts=True)
        for code in distinct[np.lexsort((-counts, distinct >= 0))]:
            mask, marker = codes == code, self.get_marker(code)
            areas = sizes[mask] * _MARKER_SIZE_FACTORS.get(marker.shape, 1.35)
            x, y = points[mask].T
            ax.scatter(x, y, areas, **marker.get_scatter_options(), **kwargs)

    def add_legend(self, ax: Axes, codes: Ints | None = None, outside: bool = False) -> None:
        markers, names = zip(*self.get_legend_entries(codes), strict=True)
        options: Options = {"loc": "best", "handlelength": 1}
        if outside or len(markers) > _MAX_INSIDE_LEGEND_ENTRIES:
            options.update(loc="upper left", bbox_to_anchor=(1, 1), columnspacing=0.8)
            options.update(ncols=math.ceil(len(markers) / _MAX_LEGEND_ROWS), frameon=False)
        handles = [marker.create_legend_handle() for marker in markers]
        add_legend(ax, handles, truncate_labels(names, 20), **options)


def style_axes(ax: Axes, grid: Literal["x", "y"] | None = None) -> None:
    """Hide two spines and mute the others."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    ax.tick_params(labelsize="small", color=MUTED_COLOR, length=3)
    ax.grid(False)
    if grid:
        ax.grid(axis=grid, color=MUTED_COLOR, alpha=0.2, lw=0.6)
        ax.set_axisbelow(True)


def create_tick_locator(max_intervals: int) -> MaxNLocator:
    return MaxNLocator(max_intervals, steps=[1, 2, 5, 10])


def create_tick_formatter(as_percent: bool = False) -> Formatter:
    """Format ticks in full, as 250,000, with no separate offset or exponent."""
    factor, suffix = (100, "%") if as_percent else (1, "")
    return FuncFormatter(lambda x, _: f"{factor * x:z,.12g}{suffix}".replace("-", "\N{MINUS SIGN}"))


def configure_axes(ax: Axes, x_scale: AxisScale, y_scale: AxisScale) -> None:
    """Set the limits, ticks and labels of both axes."""
    style_axes(ax)
    ax.set(xlim=(x_scale.low, x_scale.high), ylim=(y_scale.low, y_scale.high))
    set_axis_labels(ax, x_scale.name, y_scale.name)
    for axis, scale, max_unrotated_width in ((ax.xaxis, x_scale, 36), (ax.yaxis, y_scale, 1000)):
        if scale.levels:
            set_tick_labels(axis, truncate_labels(scale.levels, 16), max_unrotated_width)
        elif scale.kind == "date":
            locator = dates.AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        else:
            axis.set_major_locator(create_tick_locator(6))
            is_time = scale.kind == "time"
            axis.set_major_formatter(_format_time_tick if is_time else create_tick_formatter())


def _format_time_tick(hours: float, _: Any) -> str:
    return "{}:{:02}".format(*divmod(round(hours * 60), 60))


def add_jitter(points: Floats, x_scale: AxisScale, y_scale: AxisScale) -> Floats:
    """Add noise along categorical axes, where points would otherwise overlap."""
    noise = np.random.default_rng(0).uniform(-0.33, 0.33, points.shape)
    return points + noise * [bool(x_scale.levels), bool(y_scale.levels)]


def create_color_scale(low: float, high: float) -> ScalarMappable:
    # Viridis is monotonic in lightness, so it also reads in grayscale.
    return ScalarMappable(Normalize(low, high if high > low else low + (abs(low) or 1)), "viridis")


def add_colorbar(ax: Axes, color_scale: ScalarMappable, name: str) -> None:
    """Add a colorbar as an inset, so that it takes no space from the caller's other axes."""
    inset = ax.inset_axes((1.03, 0, 0.035, 1))
    colorbar = ax.figure.colorbar(color_scale, inset, format=create_tick_formatter())
    colorbar.set_label(truncate_label(name, 40), **get_text_options(name))
    inset.tick_params(labelsize="small", length=2)
    inset.spines[:].set_visible(False)

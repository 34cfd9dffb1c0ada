"""Renders figures as SVG elements that can be inlined together in one HTML page."""

import base64
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D
from PIL import Image

from nearkin.report.figures.style import TEXT_COLOR, Marker

_RC_PARAMS: dict[str, Any] = {
    # Text stays text, so the reader's browser finds a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "nearkin",
    "font.size": 10.5,
    "axes.labelsize": 9.5,
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT_COLOR
    ),
}
# For the rasterized artists: regions, surfaces and large scatter plots.
_DOTS_PER_INCH = 190
# A scatter plot of more points than this is smaller when rasterized.
_MAX_VECTOR_POINTS = 100
_ID_REFERENCE_PATTERN = re.compile(r"(?<=^#)[\w-]+$|(?<=^url\(#)[\w-]+(?=\)$)")
# rcParams are global to the process.
_rc_params_lock = threading.Lock()


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's rcParams, and restore the caller's on exit."""
    with (
        _rc_params_lock,
        matplotlib.style.context(["default", _RC_PARAMS]),
        warnings.catch_warnings(),
    ):
        # Matplotlib's font only measures the text.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not")
        yield


def render_inline_svg(
    draw: Callable[[Axes], None], figsize: tuple[float, float], id_prefix: str, alt_text: str
) -> Markup:
    """Call within `use_report_style`. `id_prefix` must be unique in the page."""
    figure = Figure(figsize, layout="constrained")
    draw(ax := figure.add_subplot())
    scatters = [artist for artist in ax.collections if isinstance(artist, PathCollection)]
    if sum(np.shape(scatter.get_offsets())[0] for scatter in scatters) > _MAX_VECTOR_POINTS:
        for scatter in scatters:
            scatter.set_rasterized(True)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=_DOTS_PER_INCH)
    root = ElementTree.fromstring(buffer.getvalue())
    for element in root.iter():
        # Inline SVG needs no XML namespaces.
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
        element.tail = None
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    _prefix_ids(root, id_prefix)
    for image in root.iter("image"):
        image.set("href", _quantize_png(image.attrib["href"]))
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": alt_text}
    return Markup(ElementTree.tostring(root, "unicode"))


def _prefix_ids(root: ElementTree.Element, prefix: str) -> None:
    """Rename the ids that are referenced, and drop the others."""
    renamed: dict[str, str] = {}

    def rename_id(match: re.Match[str]) -> str:
        return renamed.setdefault(match[0], f"{prefix}-{len(renamed)}")

    for element in root.iter():
        for key in ("href", "clip-path"):
            if key in element.attrib:
                element.set(key, _ID_REFERENCE_PATTERN.sub(rename_id, element.attrib[key]))
    for element in root.iter():
        if (old_id := element.attrib.pop("id", None)) in renamed:
            element.set("id", renamed[old_id])


def _quantize_png(data_uri: str) -> str:
    """Reduce an embedded PNG to a palette of 256 colors, which makes it much smaller."""
    header, _, data = data_uri.partition(",")
    buffer = io.BytesIO()
    with Image.open(io.BytesIO(base64.b64decode(data))) as image:
        is_opaque = image.getchannel("A").getextrema()[0] == 255
        # Only for RGB is there a method that keeps a gradient smooth.
        image.convert("RGB" if is_opaque else "RGBA").quantize().save(buffer, "png")
    return f"{header},{base64.b64encode(buffer.getvalue()).decode()}"


def render_swatch(marker: Marker) -> Markup:
    """Render a class's marker for an HTML legend, which wraps on a narrow screen."""
    style = MarkerStyle(marker.shape)
    outline = style.get_path().transformed(style.get_transform() + Affine2D().scale(100, -100))
    points = " ".join(f"{x:.0f},{y:.0f}" for x, y in np.concatenate(outline.to_polygons()))
    return Markup(
        '<svg class="swatch" viewBox="-80 -80 160 160" aria-hidden="true">'
        '<polygon points="{}" fill="{}" stroke="{}" stroke-width="14"/></svg>'
    ).format(points, marker.color if marker.is_filled else "white", marker.color)

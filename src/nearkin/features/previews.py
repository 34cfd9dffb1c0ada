"""Encodes the small preview that a model stores for each cell, and renders it for a page.

A thumbnail, a spectrogram or a strip of key frames is a JPEG image. A curve is `_CURVE_PREFIX`, one
byte for the channel count, and one byte per point of each channel.
"""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from nearkin.array_types import AnyArray
from nearkin.features.decoding.images import fit_size

_THUMBNAIL_SIDE = 64
_JPEG_QUALITY = 70
_KEY_FRAME_COUNT = 4
_SPECTROGRAM_SIZE = (96, 48)
_CURVE_PREFIX = b"curve"
_CURVE_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MAX_CURVE_POINTS = 128


def encode_thumbnail(image: Image.Image) -> bytes:
    return _encode_jpeg(_shrink_image(image))


def encode_key_frames(images: Sequence[Image.Image]) -> bytes:
    """Encode evenly spaced frames side by side."""
    indices = np.unique(select_midpoints(len(images), _KEY_FRAME_COUNT))
    frames = [np.asarray(_shrink_image(images[index])) for index in indices]
    return _encode_jpeg(Image.fromarray(np.hstack(frames)))


def encode_spectrogram(levels: AnyArray) -> bytes:
    """Encode `levels[frame, band]`, from 0 (white) to 1 (black), with high bands at the top."""
    pixels = (255 * (1 - np.clip(levels.T[::-1], 0, 1))).astype(np.uint8)
    return _encode_jpeg(Image.fromarray(pixels).resize(_SPECTROGRAM_SIZE, Image.Resampling.BOX))


def encode_curve(series: AnyArray) -> bytes:
    """Encode the first channels of `series[channel, step]`, on one vertical scale."""
    points = series[: len(_CURVE_COLORS)]
    if points.shape[1] > _MAX_CURVE_POINTS:  # Alternate minima and maxima keep the peaks.
        starts = np.linspace(0, points.shape[1], _MAX_CURVE_POINTS // 2, False).astype(np.intp)
        extremes = [ufunc.reduceat(points, starts, axis=1) for ufunc in (np.minimum, np.maximum)]
        points = np.stack(extremes, axis=2).reshape(len(points), -1)
    low, high = points.min(), points.max()
    heights = (points - low) / (high - low) if high > low else np.full(points.shape, 0.5)
    return _CURVE_PREFIX + bytes([len(points)]) + np.rint(255 * heights).astype(np.uint8).tobytes()


def format_preview_uri(preview: bytes) -> str:
    """Return a `data:` URI for the `src` of an image element. Any bytes are safe to pass."""
    media_type = "jpeg"
    if preview.startswith(_CURVE_PREFIX):
        media_type, preview = "svg+xml", _render_curve(preview.removeprefix(_CURVE_PREFIX)).encode()
    return f"data:image/{media_type};base64,{base64.b64encode(preview).decode()}"


def select_midpoints(item_count: int, part_count: int) -> AnyArray:
    """Return the middle index of each of `part_count` equal parts of `range(item_count)`."""
    return (2 * np.arange(part_count) + 1) * item_count // (2 * part_count)


def _render_curve(data: bytes) -> str:
    channel_count = max(data[:1] or b"\1") or 1
    point_count = len(data[1:]) // channel_count
    polylines = []
    for channel, color in enumerate(_CURVE_COLORS[:channel_count]):
        heights = data[1 + channel * point_count :][:point_count] * (2 if point_count == 1 else 1)
        points = " ".join(
            f"{128 * step / (len(heights) - 1):.1f},{46 - 44 * height / 255:.1f}"
            for step, height in enumerate(heights)
        )
        polylines.append(f'<polyline stroke="{color}" points="{points}"/>')
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="128" height="48" viewBox="0 0 128 48" '
        f'fill="none" stroke-linejoin="round">{"".join(polylines)}</svg>'
    )


def _shrink_image(image: Image.Image) -> Image.Image:
    return image.resize(fit_size(*image.size, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR)


def _encode_jpeg(image: Image.Image) -> bytes:
    image.info.clear()  # Pillow would copy the original's comment.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return buffer.getvalue()

"""Decodes images with Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import BufferedReader

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nearkin.array_types import AnyArray
from nearkin.features.decoding.pixel_values import (
    ValueRange,
    convert_to_image,
    move_channels_last,
)
from nearkin.features.decoding.sources import Source, UnreadableCellError, check_finite
from nearkin.parallel import get_job_lock

# Below the count at which Pillow itself raises `DecompressionBombError`.
MAX_PIXELS = 175_000_000
# Larger images are decoded by one thread at a time, which bounds the memory.
_MAX_CONCURRENT_PIXELS = 16_000_000
# A very thin image is also reduced to about this length.
_MAX_REDUCED_SIDE = 16_384
# Pillow's other formats include EPS, for which it runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")
_PIXEL_LIMIT_MESSAGE = f"exceeds the limit of {MAX_PIXELS:,} pixels"
# A drawing whose visible pixels are all brighter than this is composited on black.
_MIN_WHITE_LEVEL = 224


def decode_image(source: Source, min_side: int, value_range: ValueRange | None) -> Image.Image:
    """Return an upright, opaque RGB image, reduced while its shorter side is at least `min_side`.

    `value_range` applies to arrays and to files with more than 8 bits. Of an animation or a
    multi-page file, the first frame is returned.
    """
    if isinstance(source, np.ndarray):
        height, width, _ = move_channels_last(source).shape
        _check_pixel_count(width, height)
        with get_job_lock() if width * height > _MAX_CONCURRENT_PIXELS else nullcontext():
            return _reduce_to_rgb(convert_to_image(source, value_range), min_side)
    with _open_image(source) as image:
        image.draft(None, (min_side, min_side))  # JPEG can decode at 1/2, 1/4 or 1/8 of its size.
        is_large = image.width * image.height > _MAX_CONCURRENT_PIXELS
        with get_job_lock() if is_large else nullcontext():
            ImageOps.exif_transpose(image, in_place=True)
            if _has_high_bit_depth(image):
                return _reduce_to_rgb(convert_to_image(np.asarray(image), value_range), min_side)
            return _reduce_to_rgb(image, min_side)


def inspect_image(source: Source) -> tuple[int, AnyArray | None]:
    """Return the longer side, and the extreme values if `decode_image` would scale them."""
    if isinstance(source, np.ndarray):
        pixels = move_channels_last(source)
    else:
        with _open_image(source) as image:
            if not _has_high_bit_depth(image):
                return max(image.size), None
            pixels = np.asarray(image)
    return max(pixels.shape[:2]), compute_extremes(pixels)


def compute_extremes(pixels: AnyArray) -> AnyArray:
    extremes = np.array([pixels.min(), pixels.max()])
    check_finite(extremes)
    return extremes


def fit_size(width: float, height: float, max_side: int) -> tuple[int, int]:
    """Return the size with the same aspect ratio, reduced if a side exceeds `max_side`."""
    scale = min(1, max_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


@contextmanager
def _open_image(file: BufferedReader) -> Iterator[Image.Image]:
    """Read the header. A decoding error inside the block becomes `UnreadableCellError`."""
    try:
        with Image.open(file, formats=_FORMATS) as image:
            _check_pixel_count(*image.size)
            yield image
    except UnidentifiedImageError:
        raise UnreadableCellError(
            "is not a JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF or PNM image"
        ) from None
    except Image.DecompressionBombError:
        raise UnreadableCellError(_PIXEL_LIMIT_MESSAGE) from None
    except UnreadableCellError, MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise many types on corrupt data.
        raise UnreadableCellError(f"is a corrupt image ({error})") from None


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableCellError(_PIXEL_LIMIT_MESSAGE)


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _reduce_to_rgb(image: Image.Image, min_side: int) -> Image.Image:
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    x_factor, y_factor = (
        max(min(image.size) // min_side, side // _MAX_REDUCED_SIDE, 1) for side in image.size
    )
    image = image.reduce((x_factor, y_factor))
    return _remove_alpha(image) if mode == "RGBA" else image.convert("RGB")


def _remove_alpha(image: Image.Image) -> Image.Image:
    """Composite on white, as a viewer does, unless that would hide a white drawing."""
    pixels = np.asarray(image)
    visible = pixels[pixels[:, :, 3] >= 128]
    is_white = visible.size and visible[:, :3].min() >= _MIN_WHITE_LEVEL
    background = Image.new("RGB", image.size, "black" if is_white else "white")
    background.paste(image, mask=image)
    return background

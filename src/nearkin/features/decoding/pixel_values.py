"""Converts arrays of pixels, of any numeric type and range, to 8-bit images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nearkin.array_types import AnyArray
from nearkin.features.decoding.sources import UnreadableCellError, check_finite
from nearkin.storage.field_reader import FieldReader

_MAX_CHANNELS = 4


class ValueRange(NamedTuple):
    """The pixel values that map to black and to white."""

    black: float
    white: float


def fit_value_range(arrays: Sequence[AnyArray]) -> ValueRange | None:
    """Return one range for all `arrays`, or None if they span a conventional range.

    The conventional ranges are 0 to 1 for floats, 8 bits and 16 bits. Other data, such as 12-bit
    X-rays or standardized tensors, would lose most of its contrast in them.
    """
    if not arrays:
        return None
    low = min(float(array.min()) for array in arrays)
    high = max(float(array.max()) for array in arrays)
    is_unit = high <= 1 and all(array.dtype.kind in "fb" for array in arrays)
    if low >= 0 and (high == 0 or is_unit or 2**7 <= high < 2**8 or 2**15 <= high < 2**16):
        return None
    return ValueRange(-_round_up_to_power_of_two(-low), _round_up_to_power_of_two(high))


def _round_up_to_power_of_two(value: float) -> float:
    return 2.0 ** min(math.ceil(math.log2(value)), 1000) if value > 0 else 0.0


def get_conventional_range(pixels: AnyArray) -> ValueRange:
    high = pixels.max()
    if pixels.dtype.kind in "fb" and high <= 1:
        return ValueRange(0, 1)
    is_16_bit = high >= 2**8 or (pixels.dtype.kind == "u" and pixels.itemsize == 2)
    return ValueRange(0, 2**16 - 1 if is_16_bit else 2**8 - 1)


def serialize_value_range(value_range: ValueRange | None) -> dict[str, float] | None:
    return value_range and {"black": value_range.black, "white": value_range.white}


def deserialize_value_range(reader: FieldReader) -> ValueRange | None:
    """Read the field `value_range` of `reader`."""
    if not reader.has_value("value_range"):
        return None
    fields = reader.read_object("value_range")
    black = fields.read_float("black")
    return ValueRange(black, fields.read_float("white", math.nextafter(black, math.inf)))


def move_channels_last(pixels: AnyArray) -> AnyArray:
    """Return a view of `pixels` with the shape (height, width, channels)."""
    if pixels.ndim == 2:
        return pixels[:, :, None]
    if pixels.ndim == 3 and pixels.shape[2] <= _MAX_CHANNELS:
        return pixels
    if pixels.ndim == 3 and pixels.shape[0] <= _MAX_CHANNELS:
        return np.moveaxis(pixels, 0, 2)
    raise UnreadableCellError(
        f"has shape {pixels.shape}, not (height, width) or (height, width, 1 to 4 channels)"
    )


def convert_to_image(pixels: AnyArray, value_range: ValueRange | None) -> Image.Image:
    """Return a grayscale or RGB image. A second or a fourth channel is alpha."""
    pixels = move_channels_last(pixels)
    check_finite(pixels)
    black, white = value_range or get_conventional_range(pixels)
    if pixels.dtype != np.uint8 or (black, white) != (0, 255):
        scaled = np.clip(pixels, black, white, dtype=np.float64)
        scaled -= black
        scaled *= 255 / (white - black)
        pixels = np.rint(scaled, out=scaled).astype(np.uint8)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)

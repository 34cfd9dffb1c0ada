"""The built-in extractor for images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from nearkin.array_types import AnyArray
from nearkin.features import image_descriptors
from nearkin.features.batch_extractor import BatchExtractor, inspect_sample
from nearkin.features.decoding.images import decode_image, inspect_image
from nearkin.features.decoding.pixel_values import (
    ValueRange,
    deserialize_value_range,
    fit_value_range,
    serialize_value_range,
)
from nearkin.features.decoding.sources import Source
from nearkin.features.previews import encode_thumbnail
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell

# Images are resized to a square with 4 or 8 pixels per grid cell.
_SMALL_SIDE = 4 * image_descriptors.GRID_SIDE
LARGE_SIDE = 8 * image_descriptors.GRID_SIDE


@dataclass(frozen=True)
class ImageExtractor(BatchExtractor):
    """Gradient, color and texture histograms, and a thumbnail."""

    side: int
    value_range: ValueRange | None

    type_name = "image"
    batch_size = 16
    seconds_per_cell = 3e-4

    @classmethod
    def fit(cls, cells: Sequence[Cell], rng: np.random.Generator) -> Self:
        sample = inspect_sample(cells, inspect_image, rng)
        is_small = sample and np.median([side for side, _ in sample]) < 1.5 * _SMALL_SIDE
        value_range = fit_value_range([extremes for _, extremes in sample if extremes is not None])
        return cls(_SMALL_SIDE if is_small else LARGE_SIDE, value_range)

    @property
    def feature_count(self) -> int:
        return image_descriptors.FEATURE_COUNT

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        # The first reduction is a box filter. Stopping at twice the size keeps its aliasing low.
        image = decode_image(source, 2 * LARGE_SIDE, self.value_range)
        return resize_to_square(image, self.side), encode_thumbnail(image) if with_preview else b""

    def compute_features(self, reduced_cells: list[AnyArray]) -> AnyArray:
        return image_descriptors.describe_images(np.stack(reduced_cells))

    def serialize(self) -> dict[str, Any]:
        return {"side": self.side, "value_range": serialize_value_range(self.value_range)}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        side = reader.read_int("side", _SMALL_SIDE, LARGE_SIDE)
        return cls(side, deserialize_value_range(reader))


def resize_to_square(image: Image.Image, side: int) -> AnyArray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))

"""The built-in extractor for videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.features import image_descriptors, motion_descriptors
from nearkin.features.batch_extractor import BatchExtractor, concatenate_blocks, inspect_sample
from nearkin.features.decoding.images import compute_extremes
from nearkin.features.decoding.pixel_values import (
    ValueRange,
    deserialize_value_range,
    fit_value_range,
    serialize_value_range,
)
from nearkin.features.decoding.sources import Source
from nearkin.features.decoding.video import decode_frames
from nearkin.features.image import LARGE_SIDE, resize_to_square
from nearkin.features.previews import encode_key_frames, select_midpoints
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell

_MAX_FRAME_SIDE = 128
_MAX_FRAME_RATE = 30
# A video with more frames than these clips hold is sampled in evenly spaced clips.
_CLIP_COUNT, _CLIP_LENGTH = 8, 20
_APPEARANCE_FRAME_COUNT = 8
# Low, because the scene usually varies within a class. A linear score can still rely on it.
_APPEARANCE_WEIGHT = 0.5


@dataclass(frozen=True)
class VideoExtractor(BatchExtractor):
    """The subject's motion, and the mean image features of a few frames."""

    value_range: ValueRange | None

    type_name = "video"
    seconds_per_cell = 2e-2

    @classmethod
    def fit(cls, cells: Sequence[Cell], rng: np.random.Generator) -> Self:
        return cls(fit_array_range(cells, rng))

    @property
    def feature_count(self) -> int:
        return motion_descriptors.FEATURE_COUNT + image_descriptors.FEATURE_COUNT

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        images, times = decode_frames(source, _select_frames, _MAX_FRAME_SIDE, self.value_range)
        size = max(images[0].width, 2), max(images[0].height, 2)  # A gradient needs two pixels.
        luma = np.array([image.convert("L").resize(size) for image in images], np.float32) / 255
        indices = select_midpoints(len(images), _APPEARANCE_FRAME_COUNT)
        squares = np.stack([resize_to_square(images[index], LARGE_SIDE) for index in indices])
        features = concatenate_blocks(
            (1, motion_descriptors.describe_motion(luma, times)),
            (_APPEARANCE_WEIGHT, image_descriptors.describe_images(squares).mean(axis=0)),
        )
        return features, encode_key_frames(images) if with_preview else b""

    def serialize(self) -> dict[str, Any]:
        return {"value_range": serialize_value_range(self.value_range)}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        return cls(deserialize_value_range(reader))


def fit_array_range(cells: Sequence[Cell], rng: np.random.Generator) -> ValueRange | None:
    """Return the range of the videos that are arrays. FFmpeg converts files to 8 bits."""
    arrays = [cell for cell in cells if isinstance(cell, np.ndarray)]
    return fit_value_range(
        inspect_sample(arrays, lambda source: compute_extremes(np.asarray(source)), rng)
    )


def _select_frames(frame_count: int, frame_rate: float) -> Ints:
    indices = np.arange(0, frame_count, max(1, round(frame_rate / _MAX_FRAME_RATE)))
    if len(indices) <= _CLIP_COUNT * _CLIP_LENGTH:
        return indices
    starts = select_midpoints(len(indices), _CLIP_COUNT) - _CLIP_LENGTH // 2
    return indices[(starts[:, None] + np.arange(_CLIP_LENGTH)).ravel()]

"""The extractors of the roles that can have a pretrained encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.errors import InputError
from nearkin.features.audio import analyze_source, encode_audio_preview
from nearkin.features.batch_extractor import BatchExtractor, run_batches
from nearkin.features.decoding.audio import iterate_sample_blocks
from nearkin.features.decoding.images import decode_image
from nearkin.features.decoding.pixel_values import (
    ValueRange,
    deserialize_value_range,
    serialize_value_range,
)
from nearkin.features.decoding.sources import Source
from nearkin.features.decoding.video import decode_frames
from nearkin.features.extractor import Extractor
from nearkin.features.image import ImageExtractor
from nearkin.features.pretrained.checkpoint import Checkpoint, summarize_error
from nearkin.features.previews import encode_key_frames, encode_thumbnail, select_midpoints
from nearkin.features.video import VideoExtractor
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell, Extraction

_MAX_FEATURE_COUNT = 1 << 16
_TEXT_BATCH_SIZE, _SECONDS_PER_TEXT = 512, 3e-3
# Images and frames are reduced to about this size. Most networks take 224 to 518 pixels.
_IMAGE_SIDE = 518
_FRAME_COUNT = 8
_AUDIO_WINDOW_SECONDS = 10
_PREVIEW_SAMPLE_RATE = 16_000


@lru_cache(maxsize=4)
def _load_network(checkpoint: Checkpoint, modality: str) -> Any:
    directory = checkpoint.fetch_directory()
    from nearkin.features.pretrained import networks

    network_types = {
        "text": networks.TextNetwork,
        "image": networks.ImageNetwork,
        "audio": networks.AudioNetwork,
    }
    try:
        with networks.silence_transformers(), networks.limit_torch_threads():
            return network_types[modality](directory)
    except MemoryError:
        raise
    except Exception as error:  # Transformers raises many types for a model that does not fit.
        raise InputError(
            f'"{checkpoint.name}" cannot be used as an encoder of {modality} data: '
            f"{summarize_error(error)}"
        ) from error


@dataclass(frozen=True)
class PretrainedExtractor(Extractor):
    """It holds no network: that is loaded when it is first needed, and cached for the process."""

    checkpoint: Checkpoint
    embedding_size: int
    value_range: ValueRange | None  # For images and videos.

    modality: ClassVar[str]
    # The built-in extractor that finds the range of pixel values, if the role has pixels.
    pixel_extractor_type: ClassVar[type[ImageExtractor | VideoExtractor] | None] = None

    @classmethod
    def fit(cls, cells: Sequence[Cell], name: str, rng: np.random.Generator) -> Self:
        checkpoint, pixel_type = Checkpoint.resolve(name), cls.pixel_extractor_type
        value_range = pixel_type.fit(cells, rng).value_range if pixel_type else None
        return cls(checkpoint, _load_network(checkpoint, cls.modality).feature_count, value_range)

    def extract(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        if not cells:
            return Extraction(np.zeros((0, self.embedding_size), np.float32), [], {})
        if (feature_count := self.get_network().feature_count) != self.embedding_size:
            raise InputError(
                f'encoder "{self.checkpoint.name}" gives {feature_count} features, but the model '
                f"was fitted with {self.embedding_size}. Fit the model again."
            )
        from nearkin.features.pretrained.networks import limit_torch_threads

        with limit_torch_threads():
            return self.encode_cells(cells, threads, with_previews)

    def get_network(self) -> Any:
        return _load_network(self.checkpoint, self.modality)

    @abstractmethod
    def encode_cells(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction: ...

    def serialize(self) -> dict[str, Any]:
        return {
            "checkpoint": self.checkpoint.serialize(),
            "embedding_size": self.embedding_size,
            "value_range": serialize_value_range(self.value_range),
        }

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        return cls(
            Checkpoint.deserialize(reader.read_object("checkpoint")),
            reader.read_int("embedding_size", 1, _MAX_FEATURE_COUNT),
            deserialize_value_range(reader),
        )


class PretrainedTextExtractor(PretrainedExtractor):
    type_name = "pretrained_text"
    modality = "text"

    def encode_cells(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        network = self.get_network()
        features = np.empty((len(cells), self.embedding_size), np.float32)
        # Texts of similar length fill the network's batches.
        order = sorted(range(len(cells)), key=lambda index: len(str(cells[index])))

        def encode_batch(positions: range) -> None:
            indices = [order[position] for position in positions]
            features[indices] = network.embed_texts([str(cells[index]) for index in indices])

        run_batches(encode_batch, len(cells), _TEXT_BATCH_SIZE, _SECONDS_PER_TEXT, threads)
        return Extraction(features, [], {})


class _PretrainedMediaExtractor(PretrainedExtractor, BatchExtractor):
    seconds_per_cell = 2e-2

    @property
    def feature_count(self) -> int:
        return self.embedding_size

    def encode_cells(
        self, cells: Sequence[Cell], threads: int | None, with_previews: bool
    ) -> Extraction:
        return BatchExtractor.extract(self, cells, threads, with_previews)


class PretrainedImageExtractor(_PretrainedMediaExtractor):
    type_name = "pretrained_image"
    modality = "image"
    pixel_extractor_type = ImageExtractor

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        image = decode_image(source, _IMAGE_SIDE, self.value_range)
        features = self.get_network().embed_image(image)
        return features, encode_thumbnail(image) if with_preview else b""


class PretrainedVideoExtractor(_PretrainedMediaExtractor):
    """The mean embedding of evenly spaced frames."""

    type_name = "pretrained_video"
    modality = "image"
    pixel_extractor_type = VideoExtractor

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        images, _ = decode_frames(source, _select_frames, _IMAGE_SIDE, self.value_range)
        features = np.mean(
            [self.get_network().embed_whole_image(image) for image in images], axis=0
        )
        return features, encode_key_frames(images) if with_preview else b""


class PretrainedAudioExtractor(_PretrainedMediaExtractor):
    """The mean embedding of consecutive windows, weighted by their duration."""

    type_name = "pretrained_audio"
    modality = "audio"

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        network = self.get_network()
        window_size = _AUDIO_WINDOW_SECONDS * network.sample_rate
        total, sample_count = np.zeros(self.embedding_size), 0
        for samples in iterate_sample_blocks(source, network.sample_rate, window_size):
            # Networks expect samples from -1 to 1. At full scale, the gain does not count.
            total += len(samples) * network.embed_samples(samples / (abs(samples).max() or 1))
            sample_count += len(samples)
        if not with_preview:
            return total / sample_count, b""
        preview = encode_audio_preview(analyze_source(source, _PREVIEW_SAMPLE_RATE))
        return total / sample_count, preview


def _select_frames(frame_count: int, frame_rate: float) -> Ints:
    return np.unique(select_midpoints(frame_count, _FRAME_COUNT))

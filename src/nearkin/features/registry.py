"""Creates the extractor of a role, and finds the class of a saved one.

Imports are deferred: each extractor needs its own heavy libraries.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.features.extractor import Extractor
from nearkin.parameter_names import format_parameter
from nearkin.tables.extraction import Cell

# Hugging Face models that are small enough for a CPU.
RECOMMENDED_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
    "audio": "openai/whisper-base",
    "video": "facebook/dinov2-small",
}

# By `type_name`, the module in this package and the class.
_EXTRACTOR_TYPES = {
    "image": ("image", "ImageExtractor"),
    "audio": ("audio", "AudioExtractor"),
    "video": ("video", "VideoExtractor"),
    "series": ("series", "SeriesExtractor"),
    "pretrained_text": ("pretrained.extractors", "PretrainedTextExtractor"),
    "pretrained_image": ("pretrained.extractors", "PretrainedImageExtractor"),
    "pretrained_audio": ("pretrained.extractors", "PretrainedAudioExtractor"),
    "pretrained_video": ("pretrained.extractors", "PretrainedVideoExtractor"),
}


def create_extractor(
    role: str, cells: Sequence[Cell], encoder: str | None, rng: np.random.Generator
) -> Extractor:
    """Fit an extractor to the training `cells`. `encoder` is a Hugging Face name or a directory."""
    if encoder is None:
        return _import_type(role).fit(cells, rng)
    if role not in RECOMMENDED_ENCODERS:
        raise InputError(
            f'{format_parameter("encoders")} names "{encoder}" for a {role} column, but only text, '
            "image, audio and video columns can have a pretrained encoder."
        )
    return _import_type(f"pretrained_{role}").fit(cells, encoder, rng)


def get_extractor_type(type_name: str) -> type[Extractor]:
    """Raise `KeyError` if `type_name` is unknown."""
    return _import_type(type_name)


def _import_type(type_name: str) -> Any:
    module_name, class_name = _EXTRACTOR_TYPES[type_name]
    return getattr(import_module(f"{__package__}.{module_name}"), class_name)

"""The built-in extractor for recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.batch_extractor import BatchExtractor, concatenate_blocks, inspect_sample
from nearkin.features.decoding.audio import (
    ARRAY_SAMPLE_RATE,
    iterate_sample_blocks,
    read_sample_rate,
)
from nearkin.features.decoding.sources import Source
from nearkin.features.image_descriptors import create_pooling_matrix
from nearkin.features.previews import encode_spectrogram
from nearkin.features.spectrogram import (
    BAND_COUNT,
    FRAME_RATE,
    PITCH_BAND_COUNT,
    Spectrogram,
    compute_levels,
    compute_spectrogram,
    convert_to_decibels,
)
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell

_MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE = 8_000, 22_050
_BLOCK_SIZE = 1 << 17
_CEPSTRUM_SIZE = 20
_SEGMENT_COUNT, _SEGMENT_CEPSTRUM_SIZE = 10, 13
# Leading and trailing frames below this fraction of the peak power (-30 dB) are silence.
_SILENCE_FRACTION = 1e-3
# Frame offsets, from 10 ms to 1.28 s, at which the change in level is measured.
_LAGS = tuple(FRAME_RATE * 2**octave // 100 for octave in range(8))
_BAND_GROUP_COUNT = 4
_BAND_GROUP_MATRIX = create_pooling_matrix(_BAND_GROUP_COUNT, BAND_COUNT)
# Power gains that offset the fall of natural sounds toward high frequencies.
_PRE_EMPHASIS = np.linspace(1, 7, BAND_COUNT, dtype=np.float32) ** 2


def _create_cepstrum_matrix() -> AnyArray:
    """Return a DCT-II with a lifter, which keeps the first coefficients from dominating."""
    orders = np.arange(_CEPSTRUM_SIZE)
    basis = np.cos(np.pi / BAND_COUNT * (np.arange(BAND_COUNT)[:, None] + 0.5) * orders)
    return (basis / np.linalg.norm(basis, axis=0) * np.sqrt(1 + orders)).astype(np.float32)


_CEPSTRUM_MATRIX = _create_cepstrum_matrix()


@dataclass(frozen=True)
class AudioExtractor(BatchExtractor):
    """Mel-frequency cepstral coefficients over time, with spectral and rhythm statistics."""

    sample_rate: int

    type_name = "audio"
    seconds_per_cell = 1e-3

    @classmethod
    def fit(cls, cells: Sequence[Cell], rng: np.random.Generator) -> Self:
        """Choose a rate that nearly all recordings reach, so that their own rate does not count."""
        rates = sorted(inspect_sample(cells, read_sample_rate, rng)) or [ARRAY_SAMPLE_RATE]
        return cls(min(max(rates[len(rates) // 10], _MIN_SAMPLE_RATE), _MAX_SAMPLE_RATE))

    @property
    def feature_count(self) -> int:
        segment_features = _SEGMENT_COUNT * _SEGMENT_CEPSTRUM_SIZE
        rhythm_features = len(_LAGS) * _BAND_GROUP_COUNT
        return segment_features + 3 * _CEPSTRUM_SIZE + PITCH_BAND_COUNT + rhythm_features + 2

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        spectrogram = analyze_source(source, self.sample_rate)
        preview = encode_audio_preview(spectrogram) if with_preview else b""
        return _describe_spectrogram(spectrogram), preview

    def serialize(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        return cls(reader.read_int("sample_rate", _MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE))


def analyze_source(source: Source, sample_rate: int) -> Spectrogram:
    return compute_spectrogram(iterate_sample_blocks(source, sample_rate, _BLOCK_SIZE), sample_rate)


def encode_audio_preview(spectrogram: Spectrogram) -> bytes:
    return encode_spectrogram(compute_levels(spectrogram.powers))


def _describe_spectrogram(spectrogram: Spectrogram) -> AnyArray:
    """Only the last feature depends on the gain."""
    frame_powers = spectrogram.powers @ _PRE_EMPHASIS
    audible = np.flatnonzero(frame_powers >= _SILENCE_FRACTION * frame_powers.max())
    levels = compute_levels(spectrogram.powers[audible[0] : audible[-1] + 1] * _PRE_EMPHASIS)
    cepstra = levels @ _CEPSTRUM_MATRIX
    weights = _compute_frame_weights(cepstra[:, 0])
    mean = weights @ cepstra
    cepstra -= mean  # Removes the response of the microphone and of the room.
    segments = _pool_segments(cepstra[:, :_SEGMENT_CEPSTRUM_SIZE], weights)
    return concatenate_blocks(
        (1 / np.sqrt(_SEGMENT_COUNT), segments),
        (0.5, mean),
        (0.5, np.sqrt(weights @ cepstra**2)),
        (0.5, np.sqrt(weights[1:] @ (cepstra[1:] - cepstra[:-1]) ** 2)),
        (0.2, compute_levels(spectrogram.mean_spectrum)),
        (0.3, _compute_variogram(levels)),
        (0.1, np.log(len(levels))),
        (0.01, convert_to_decibels(frame_powers.max(keepdims=True))),
    )


def _compute_frame_weights(loudness: AnyArray) -> AnyArray:
    """Weight frames by their loudness above the background, so that pauses hardly count."""
    weights = loudness - 0.9 * loudness.min() + np.float32(1e-6)
    return weights / weights.sum()


def _pool_segments(values: AnyArray, weights: AnyArray) -> AnyArray:
    """Average the frames in overlapping segments of equal weight: a linear-time alignment."""
    positions = (np.cumsum(weights) - weights / 2) * _SEGMENT_COUNT - 0.5
    distances = abs(positions - np.arange(_SEGMENT_COUNT, dtype=np.float32)[:, None])
    windows = np.maximum(1 - distances, 1e-6) * weights
    return windows @ values / windows.sum(axis=1, keepdims=True)


def _compute_variogram(levels: AnyArray) -> AnyArray:
    """Return the root mean square change in level over each lag, which reflects the rhythm."""
    envelopes = _BAND_GROUP_MATRIX @ levels.T
    envelopes -= envelopes.sum(axis=1, keepdims=True) / len(levels)
    variances = np.empty((len(_LAGS), _BAND_GROUP_COUNT), np.float32)
    # A lag that is too long to measure gets the expected value for unrelated frames.
    variances[:] = 2 / len(levels) * np.vecdot(envelopes, envelopes)
    for index, lag in enumerate(_LAGS):
        if 2 * lag <= len(levels):
            changes = envelopes[:, lag:] - envelopes[:, :-lag]
            variances[index] = np.vecdot(changes, changes) / changes.shape[1]
    return np.sqrt(variances)

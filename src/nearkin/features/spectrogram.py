"""Computes log-mel spectrograms of recordings, one block of samples at a time."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nearkin.array_types import AnyArray

BAND_COUNT = 40
PITCH_BAND_COUNT = 128
FRAME_RATE = 100
_WINDOW_SECONDS = 0.032
_MIN_FREQUENCY = 50
# Resamplers and lossy codecs attenuate the frequencies near the Nyquist limit.
_MAX_FREQUENCY_FRACTION = 0.47
_MIN_POWER = 1e-12
# Levels further than this below the peak are clipped: they are mostly background or codec noise.
_DYNAMIC_RANGE_DB = 50


class Spectrogram(NamedTuple):
    powers: AnyArray  # `[frame, band]`, with at least one frame.
    mean_spectrum: AnyArray  # The mean power in narrower bands, which resolve pitch.


def compute_spectrogram(blocks: Iterable[AnyArray], sample_rate: int) -> Spectrogram:
    """Analyze the concatenation of `blocks`, with half a window of silence at each end."""
    from scipy.fft import rfft  # In float32 it is up to four times as fast as NumPy's.

    window = _create_window(sample_rate)
    hop, filters = sample_rate // FRAME_RATE, _create_mel_filters(sample_rate, BAND_COUNT)
    padding = np.zeros(len(window) // 2, np.float32)
    pending, powers, spectrum_sum = padding, [], np.zeros(len(filters), np.float32)
    block_iterator = iter(blocks)
    block = next(block_iterator, None)
    while block is not None:
        next_block = next(block_iterator, None)
        pending = np.concatenate([pending, block, *([padding] if next_block is None else [])])
        frames = sliding_window_view(pending, len(window))[::hop]
        transform = rfft(frames * window)
        spectra = transform.real**2 + transform.imag**2
        powers.append(spectra @ filters)
        spectrum_sum += spectra.sum(axis=0)
        pending, block = pending[len(frames) * hop :], next_block
    all_powers = np.concatenate(powers)
    narrow_filters = _create_mel_filters(sample_rate, PITCH_BAND_COUNT)
    return Spectrogram(all_powers, spectrum_sum @ narrow_filters / len(all_powers))


def convert_to_decibels(powers: AnyArray) -> AnyArray:
    return 10 * np.log10(powers + np.float32(_MIN_POWER))


def compute_levels(powers: AnyArray) -> AnyArray:
    """Map powers to a logarithmic scale on which the peak is 1 and the floor is about 0."""
    floor = powers.max() * np.float32(10 ** (-_DYNAMIC_RANGE_DB / 10)) + np.float32(_MIN_POWER)
    return np.log10(1 + powers / floor) * np.float32(10 / _DYNAMIC_RANGE_DB)


@cache
def _create_window(sample_rate: int) -> AnyArray:
    # A multiple of 32 has small prime factors, for which the FFT is fast.
    window = np.hanning(32 * round(_WINDOW_SECONDS * sample_rate / 32))
    return (window / window.sum()).astype(np.float32)


@cache
def _create_mel_filters(sample_rate: int, band_count: int) -> AnyArray:
    """Return triangular filters, `[frequency, band]`, none narrower than the FFT's resolution."""
    frequencies = np.fft.rfftfreq(len(_create_window(sample_rate)), 1 / sample_rate)
    max_frequency = _MAX_FREQUENCY_FRACTION * sample_rate
    # The mel scale is linear in log(700 + frequency).
    edges = np.geomspace(700 + _MIN_FREQUENCY, 700 + max_frequency, band_count + 2) - 700
    half_widths = np.maximum((edges[2:] - edges[:-2]) / 2, frequencies[1])
    filters = np.maximum(1 - abs(frequencies[:, None] - edges[1:-1]) / half_widths, 0)
    return filters.astype(np.float32)

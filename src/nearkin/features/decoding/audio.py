"""Decodes recordings to mono samples at a given rate."""

import wave
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import chain, groupby
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.features.decoding.containers import check_duration, decode_packets, open_stream
from nearkin.features.decoding.sources import Source, UnreadableCellError, check_finite

# An array has no sample rate of its own.
ARRAY_SAMPLE_RATE = 16_000
_CHUNK_SIZE = 1 << 14
_MAX_SHORT_WAV_SAMPLES = 1 << 18  # Over all channels.
# Far above full scale, and low enough that powers do not overflow float32.
_MAX_SAMPLE_MAGNITUDE = 2.0**32


def read_sample_rate(source: Source) -> int:
    if isinstance(source, np.ndarray):
        return ARRAY_SAMPLE_RATE
    with open_stream(source, "audio") as (_, stream):
        return stream.codec_context.sample_rate


def iterate_sample_blocks(source: Source, sample_rate: int, block_size: int) -> Iterator[AnyArray]:
    """Yield one or more float32 blocks of `block_size` samples. The last may be shorter."""
    chunks = (
        _iterate_array_chunks(source, sample_rate)
        if isinstance(source, np.ndarray)
        else _iterate_file_chunks(source, sample_rate)
    )
    pending: list[AnyArray] = []
    pending_count = total_count = 0
    for chunk in chunks:
        pending.append(chunk)
        pending_count += len(chunk)
        total_count += len(chunk)
        check_duration(total_count / sample_rate)  # A header may lack or misstate the duration.
        if pending_count >= block_size:
            samples = np.concatenate(pending)
            block_count, pending_count = divmod(pending_count, block_size)
            yield from samples[: block_count * block_size].reshape(block_count, block_size)
            pending = [samples[block_count * block_size :]]
    if not total_count:
        raise UnreadableCellError("has no audio samples")
    if pending_count:
        yield np.concatenate(pending)


def _read_short_wav(file: BufferedReader, sample_rate: int) -> AnyArray | None:
    """Read a short, complete 16-bit WAV file at `sample_rate`, or return None.

    FFmpeg gives the same samples, but takes as long to open the file as its features take.
    """
    file.seek(0)
    with suppress(wave.Error, EOFError, OSError, RuntimeError), wave.open(file, "rb") as reader:
        channel_count, sample_width, rate, frame_count, *_ = reader.getparams()
        sample_count = frame_count * channel_count
        if (sample_width, rate) == (2, sample_rate) and 0 < sample_count <= _MAX_SHORT_WAV_SAMPLES:
            data = reader.readframes(frame_count)
            if len(data) == 2 * sample_count:
                return _mix_channels(np.frombuffer(data, np.int16).reshape(frame_count, -1)) / 2**15
    return None


def _iterate_file_chunks(file: BufferedReader, sample_rate: int) -> Iterator[AnyArray]:
    if (samples := _read_short_wav(file, sample_rate)) is not None:
        yield samples
        return
    with open_stream(file, "audio") as (container, stream):
        frames = decode_packets(stream, container.demux(stream))
        # A resampler accepts one input format, and concatenated files can have several.
        for (*_, input_rate), run in groupby(frames, _get_frame_format):
            chunks = map(_convert_frame, _resample_frames(run, input_rate, sample_rate))
            # A clip that is shorter than the resampler's filter has no output.
            yield next(chunks, np.zeros(1, np.float32))
            yield from chunks


def _get_frame_format(frame: Any) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _resample_frames(frames: Iterator[Any], input_rate: int, sample_rate: int) -> Iterator[Any]:
    """The channels are kept: FFmpeg's downmix would depend on the layout, and drop some."""
    import av

    if input_rate == sample_rate:  # Setting up a resampler costs as much as a short recording.
        yield from frames
        return
    resampler = av.AudioResampler("flt", rate=sample_rate, frame_size=_CHUNK_SIZE, threads=1)
    for frame in chain(frames, [None]):
        yield from resampler.resample(frame)


def _convert_frame(frame: Any) -> AnyArray:
    """Return mono samples with a full scale of 1."""
    values = frame.to_ndarray()
    mono = _mix_channels(values.T if frame.format.is_planar else values.reshape(frame.samples, -1))
    if values.dtype.kind == "f":
        return mono
    return mono / 2 ** (8 * values.itemsize - 1) - (values.dtype.kind == "u")


def _mix_channels(samples: AnyArray) -> AnyArray:
    if samples.dtype.kind == "f":
        check_finite(samples)
        samples = samples.clip(-_MAX_SAMPLE_MAGNITUDE, _MAX_SAMPLE_MAGNITUDE)
    channel_count = samples.shape[1]
    return np.dot(samples.astype(np.float32), np.full(channel_count, 1 / channel_count, np.float32))


def _iterate_array_chunks(samples: AnyArray, sample_rate: int) -> Iterator[AnyArray]:
    if samples.ndim not in (1, 2):
        raise UnreadableCellError(
            f"has shape {samples.shape}, not (samples,) or (samples, channels)"
        )
    check_duration(max(samples.shape) / ARRAY_SAMPLE_RATE)
    if samples.ndim == 1 or samples.shape[0] < samples.shape[1]:
        samples = np.atleast_2d(samples).T
    full_scale = 2**15 if samples.dtype.kind in "iu" else 1
    mono = _mix_channels(samples.astype(np.float64)) / full_scale
    if sample_rate != ARRAY_SAMPLE_RATE:
        from scipy.signal import resample_poly

        mono = resample_poly(mono, sample_rate, ARRAY_SAMPLE_RATE)
    yield mono

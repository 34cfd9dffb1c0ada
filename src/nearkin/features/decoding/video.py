"""Decodes a bounded sample of a video's frames.

A first pass reads the packets without decoding them, which gives the frame count and the key frames
even if the header has no duration or index. A second pass decodes only from the key frame before
each sampled frame.
"""

from collections.abc import Callable, Iterator
from io import BufferedReader
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from nearkin.array_types import AnyArray, Ints
from nearkin.features.decoding.containers import (
    MAX_FRAME_PIXELS,
    check_duration,
    decode_packets,
    open_stream,
)
from nearkin.features.decoding.images import decode_image, fit_size
from nearkin.features.decoding.pixel_values import ValueRange, get_conventional_range
from nearkin.features.decoding.sources import Source, UnreadableCellError

# An array has no frame rate of its own.
ARRAY_FRAME_RATE = 25.0
# A decoder outputs a frame up to this many packets after it has received it.
_MAX_REORDER_DELAY = 16

# From the frame count and the frame rate to increasing frame indices.
type FrameSelector = Callable[[int, float], Ints]


class SampledFrames(NamedTuple):
    images: list[Image.Image]  # Upright RGB images of one size. There is at least one.
    times: AnyArray  # In seconds.


def decode_frames(
    source: Source, select_frames: FrameSelector, max_side: int, value_range: ValueRange | None
) -> SampledFrames:
    """Return the selected frames, reduced so that their longer side is at most `max_side`."""
    if isinstance(source, np.ndarray):
        return _convert_array(source, select_frames, max_side, value_range)
    is_key_frame, frame_rate = _scan_packets(source)
    frame_indices = select_frames(len(is_key_frame), frame_rate)
    images = dict(_iterate_images(source, frame_indices, is_key_frame, max_side))
    if not images:
        raise UnreadableCellError("has no decodable video frames")
    return SampledFrames(list(images.values()), np.array(list(images)) / frame_rate)


def _convert_array(
    frames: AnyArray, select_frames: FrameSelector, max_side: int, value_range: ValueRange | None
) -> SampledFrames:
    if frames.ndim not in (3, 4):
        raise UnreadableCellError(
            f"has shape {frames.shape}, not (frames, height, width) or "
            "(frames, height, width, channels)"
        )
    frame_indices = select_frames(len(frames), ARRAY_FRAME_RATE)
    value_range = value_range or get_conventional_range(frames)
    images = [decode_image(frames[index], max_side, value_range) for index in frame_indices]
    size = fit_size(*images[0].size, max_side)
    images = [image.resize(size, Image.Resampling.BOX) for image in images]
    return SampledFrames(images, frame_indices / ARRAY_FRAME_RATE)


def _group_packets(packets: Iterator[Any]) -> Iterator[list[Any]]:
    """Yield each shown frame's packet, after the preceding ones that are decoded but not shown.

    A video that was trimmed without being encoded again has such packets.
    """
    group = []
    for packet in packets:
        if packet.size:
            group.append(packet)
            if not packet.is_discard:
                yield group
                group = []


def _scan_packets(file: BufferedReader) -> tuple[AnyArray, float]:
    """Return whether decoding can start at each frame, and the mean frame rate."""
    with open_stream(file, "video") as (container, stream):
        if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
            raise UnreadableCellError(f"exceeds the limit of {MAX_FRAME_PIXELS:,} pixels a frame")
        is_key_frame, start, end = bytearray(), np.inf, -np.inf
        for packets in _group_packets(container.demux(stream)):
            is_key_frame.append(any(packet.is_keyframe for packet in packets))
            if packets[-1].pts is not None:
                time = packets[-1].pts * float(packets[-1].time_base)
                start, end = min(start, time), max(end, time)
                check_duration(end - start)
    if not is_key_frame:
        raise UnreadableCellError("has no video frames")
    frame_rate = (len(is_key_frame) - 1) / (end - start) if end > start else ARRAY_FRAME_RATE
    return np.frombuffer(is_key_frame, np.bool_), frame_rate


def _iterate_images(
    file: BufferedReader, frame_indices: Ints, is_key_frame: AnyArray, max_side: int
) -> Iterator[tuple[int, Image.Image]]:
    from av.video.reformatter import VideoReformatter

    key_indices = np.maximum.accumulate(np.arange(len(is_key_frame)) * is_key_frame)
    is_needed = np.zeros(len(is_key_frame), np.bool_)
    for index in frame_indices:
        is_needed[key_indices[index] : index + _MAX_REORDER_DELAY + 1] = True
    selected, reformatter, size = set(frame_indices.tolist()), VideoReformatter(), None
    with open_stream(file, "video") as (container, stream):
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        packets = _group_packets(container.demux(stream))
        indexed_packets = zip(range(len(is_needed)), packets, strict=False)
        for should_decode, run in groupby(indexed_packets, lambda item: is_needed[item[0]]):
            if should_decode:
                for index, frame in _decode_run(stream, run):
                    if index in selected:
                        size = size or fit_size(frame.width * pixel_aspect, frame.height, max_side)
                        rgb = reformatter.reformat(
                            frame, *size, "rgb24", interpolation="AREA", threads=1
                        )
                        image = Image.fromarray(rgb.to_ndarray())
                        yield index, image.rotate(90 * round(frame.rotation / 90), expand=True)


def _decode_run(stream: Any, run: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Decode consecutive packets, the first a key frame, and number their frames."""
    first_index, first_group = next(run)
    packets = chain(first_group, (packet for _, group in run for packet in group), [None])
    yield from enumerate(decode_packets(stream, packets), first_index)
    stream.codec_context.flush_buffers()

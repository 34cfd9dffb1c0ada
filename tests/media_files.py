"""Generates small images, recordings and videos."""

import av
import numpy as np
from PIL import Image, ImageDraw


def draw_shape(shape, color, rng, size=(48, 40)):
    """Return an RGB image of an "ellipse" or a "rectangle" at a random position."""
    image = Image.new("RGB", size, "white")
    left, top = rng.uniform(0.1, 0.3, 2) * size
    box = (left, top, left + 0.55 * size[0], top + 0.55 * size[1])
    getattr(ImageDraw.Draw(image), shape)(box, fill=color)
    return image


def synthesize_chirp(start_hz, end_hz, seconds=0.4, sample_rate=16_000):
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    phases = start_hz * times + (end_hz - start_hz) * times**2 / (2 * seconds)
    return 0.5 * np.sin(2 * np.pi * phases) * np.sin(np.pi * times / seconds)


def write_audio(path, samples, codec="pcm_s16le", sample_rate=16_000, layout="mono", **options):
    """Write `samples` to every channel of `layout`."""
    interleaved = np.repeat(samples.astype(np.float32), av.AudioLayout(layout).nb_channels)
    frame = av.AudioFrame.from_ndarray(interleaved[None], "flt", layout)
    frame.sample_rate, frame.pts = sample_rate, 0
    with av.open(path, "w", **options) as container:
        stream = container.add_stream(codec, sample_rate, layout=layout)
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def animate_square(velocity, frame_count=12, start=(24, 32), color=(255, 255, 255)):
    """Return RGB frames of 64 x 48 pixels. `velocity` and `start` are (y, x) in pixels."""
    frames = np.zeros((frame_count, 48, 64, 3), np.uint8)
    for index, frame in enumerate(frames):
        y, x = np.add(start, np.multiply(velocity, index - frame_count / 2)).astype(int)
        frame[y - 5 : y + 5, x - 5 : x + 5] = color
    return frames


def write_video(path, frames, codec="libx264", frame_rate=25, rotation=0, options=None, **muxer):
    with av.open(path, "w", **muxer) as container:
        stream = container.add_stream(codec, frame_rate, options=options)
        context = stream.codec_context
        context.height, context.width = frames.shape[1:3]
        context.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        context.thread_count = 1
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode(None))
    return path

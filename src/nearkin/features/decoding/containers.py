"""Opens audio and video files with PyAV, so that FFmpeg reads no other input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import TYPE_CHECKING, Any, Literal

from nearkin.errors import InputError
from nearkin.features.decoding.sources import UnreadableCellError

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_DURATION_SECONDS = 3600
# 8K video has 35 million. A decoder holds up to 16 reference frames.
MAX_FRAME_PIXELS = 36_000_000

# Playlists, concat lists and image sequences name other inputs, so their demuxers are not listed.
# No protocol is named "none", so a listed demuxer cannot open a file or a URL either.
_CONTAINER_OPTIONS = {
    "format_whitelist": "aac,aiff,asf,au,avi,caf,flac,gif,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav",
    "protocol_whitelist": "none",
}
# Searching a WAV file's samples for another codec takes longer than decoding a short recording.
_AUDIO_OPTIONS = {"max_probe_packets": "1"}
_FORMAT_DESCRIPTIONS = {
    "audio": "a WAV, FLAC, MP3, OGG or M4A recording",
    "video": "an MP4, MOV, WebM or AVI video",
}
# Players skip a few invalid packets, such as a tag at the end of an MP3 file.
_MAX_INVALID_PACKETS = 2


@contextmanager
def open_stream(
    file: BufferedReader, kind: Literal["audio", "video"]
) -> Iterator[tuple[InputContainer, Any]]:
    """Yield the container and its main stream of `kind`, from the start of `file`.

    An FFmpeg error inside the block becomes `UnreadableCellError`.
    """
    try:
        import av
    except ImportError as error:
        raise InputError(
            f'reading {kind} files needs PyAV. Install it: pip install "nearkin[media]"'
        ) from error

    container_options: dict[str, Any] = _CONTAINER_OPTIONS | (
        _AUDIO_OPTIONS if kind == "audio" else {}
    )
    file.seek(0)
    try:
        container = av.open(
            file,
            "r",
            container_options=container_options,
            options={"max_pixels": str(MAX_FRAME_PIXELS)},
        )
    except av.FFmpegError, OSError:
        raise UnreadableCellError(f"is corrupt or is not {_FORMAT_DESCRIPTIONS[kind]}") from None
    with container:
        stream: Any = container.streams.best(kind)
        if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
            raise UnreadableCellError(f"has no {kind} stream")
        if stream.codec_context is None:
            raise UnreadableCellError(f"has an unsupported {kind} codec")
        if container.duration_estimation_method != "bitrate":  # That estimate can be far too long.
            check_duration((container.duration or 0) / av.time_base)
        stream.codec_context.thread_count = 1  # Files are decoded in parallel.
        try:
            yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise UnreadableCellError(f"has a corrupt {kind} stream ({error.strerror})") from None


def decode_packets(stream: Any, packets: Iterable[Any]) -> Iterator[Any]:
    """Yield the frames of `packets`. None or an empty packet drains the decoder."""
    import av

    invalid_count = 0
    for packet in packets:
        try:
            yield from stream.decode(packet)
        except av.InvalidDataError:
            invalid_count += 1
            if invalid_count > _MAX_INVALID_PACKETS:
                raise


def check_duration(seconds: float) -> None:
    if seconds > MAX_DURATION_SECONDS:
        raise UnreadableCellError(f"exceeds the limit of {MAX_DURATION_SECONDS // 60} minutes")

import sys
import wave

import av
import numpy as np
import pytest
from media_files import animate_square, synthesize_chirp, write_audio, write_video

from nearkin.errors import InputError
from nearkin.features.audio import AudioExtractor
from nearkin.features.decoding.audio import iterate_sample_blocks
from nearkin.features.decoding.video import decode_frames
from nearkin.features.spectrogram import compute_spectrogram
from nearkin.features.video import VideoExtractor

AUDIO, VIDEO = AudioExtractor(16_000), VideoExtractor(None)
FRAMES = animate_square((1, 2), color=(255, 200, 0))


def get_features(extractor, cell):
    extraction = extractor.extract([cell], 1, True)
    assert not extraction.errors
    assert np.isfinite(extraction.features).all()
    return extraction.features[0]


def get_error(extractor, cell):
    return extractor.extract([cell], 1, False).errors[0]


def decode_file(path, select_frames=lambda frame_count, _: np.arange(frame_count)):
    with path.open("rb") as file:
        images, times = decode_frames(file, select_frames, 64, None)
    return np.stack(images).astype(int), times


@pytest.mark.parametrize(
    ("suffix", "codec", "sample_rate", "layout"),
    [
        ("wav", "pcm_s16le", 16_000, "mono"),
        ("wav", "pcm_s24le", 96_000, "5.1"),
        ("wav", "pcm_f32le", 44_100, "hexadecagonal"),
        ("flac", "flac", 22_050, "stereo"),
        ("mp3", "libmp3lame", 44_100, "stereo"),
        ("ogg", "libopus", 48_000, "mono"),
        ("m4a", "aac", 44_100, "stereo"),
        ("webm", "libopus", 48_000, "stereo"),
        ("aiff", "pcm_s16be", 32_000, "mono"),
    ],
)
def test_audio_features_do_not_depend_on_encoding(tmp_path, suffix, codec, sample_rate, layout):
    samples = synthesize_chirp(300, 2000, sample_rate=sample_rate)
    path = write_audio(tmp_path / f"chirp.{suffix}", samples, codec, sample_rate, layout)
    expected = get_features(AUDIO, synthesize_chirp(300, 2000))
    other = get_features(AUDIO, synthesize_chirp(2000, 300))
    difference = get_features(AUDIO, path) - expected
    assert np.linalg.norm(difference) < 0.15 * np.linalg.norm(other - expected)


@pytest.mark.parametrize(
    ("suffix", "codec", "layout"),
    [
        ("wav", "pcm_u8", "stereo"),
        ("wav", "pcm_s24le", "mono"),
        ("wav", "pcm_f64le", "7.1"),
        ("m4a", "alac", "stereo"),
        ("m4a", "alac", "7.1(wide)"),
    ],
)
def test_iterate_sample_blocks_scales_each_sample_format(tmp_path, suffix, codec, layout):
    expected = synthesize_chirp(300, 2000)
    with write_audio(tmp_path / f"a.{suffix}", expected, codec, layout=layout).open("rb") as file:
        (samples,) = iterate_sample_blocks(file, 16_000, 10_000)
    np.testing.assert_allclose(samples, expected, atol=0.01)


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1"])
@pytest.mark.parametrize("end", [None, -240])
def test_short_wav_shortcut_equals_ffmpeg(tmp_path, monkeypatch, layout, end):
    path = write_audio(tmp_path / "a.wav", synthesize_chirp(300, 2000), layout=layout)
    path.write_bytes(path.read_bytes()[:end])
    actual = get_features(AUDIO, path)
    monkeypatch.setattr("nearkin.features.decoding.audio._MAX_SHORT_WAV_SAMPLES", 0)
    np.testing.assert_allclose(actual, get_features(AUDIO, path), atol=1e-4)


@pytest.mark.parametrize("samples", [np.zeros(8000), np.ones(1), np.ones(7), np.full(99, 1e30)])
@pytest.mark.parametrize("sample_rate", [8000, 16_000, 44_100])
def test_audio_features_are_finite_for_degenerate_clips(tmp_path, samples, sample_rate):
    get_features(AUDIO, samples)
    get_features(AUDIO, write_audio(tmp_path / "a.wav", samples, "pcm_f32le", sample_rate))


def test_audio_arrays_may_have_any_type_and_channel_axis():
    samples = synthesize_chirp(300, 2000)
    expected = get_features(AUDIO, samples)
    for array in np.stack([samples] * 2), np.c_[samples, samples], np.int16(samples * 2**15):
        np.testing.assert_allclose(get_features(AUDIO, array), expected, atol=1e-2)


def test_compute_spectrogram_is_invariant_to_block_size():
    samples = synthesize_chirp(300, 2000)
    whole, blocked = (
        compute_spectrogram(iterate_sample_blocks(samples, 16_000, block_size), 16_000)
        for block_size in (10_000, 1066)
    )
    np.testing.assert_allclose(blocked.powers, whole.powers, rtol=1e-4, atol=1e-12)


def test_audio_extractor_reads_concatenated_mp3_with_two_rates(tmp_path):
    paths = [
        write_audio(tmp_path / f"{rate}.mp3", synthesize_chirp(300, 900, 1, rate), "mp3", rate)
        for rate in (32_000, 44_100)
    ]
    (path := tmp_path / "both.mp3").write_bytes(b"".join(path.read_bytes() for path in paths))
    with path.open("rb") as file:
        assert sum(map(len, iterate_sample_blocks(file, 8000, 4096))) > 15_000


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mp4", "libx264"),
        ("mov", "libx264"),
        ("webm", "libvpx-vp9"),
        ("mkv", "libvpx"),
        ("avi", "mpeg4"),
        ("avi", "mjpeg"),
        ("ts", "libx264"),
        ("gif", "gif"),
    ],
)
def test_decode_frames_reads_format(tmp_path, suffix, codec):
    frames, times = decode_file(write_video(tmp_path / f"video.{suffix}", FRAMES, codec))
    assert abs(frames - FRAMES).mean() < 3
    np.testing.assert_allclose(times, np.arange(len(FRAMES)) / 25)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_decode_frames_applies_display_rotation(tmp_path, rotation):
    stored = np.rot90(FRAMES, -rotation // 90, axes=(1, 2))
    frames, _ = decode_file(write_video(tmp_path / "phone.mov", stored, rotation=rotation))
    assert abs(frames - FRAMES).mean() < 3


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.mp4", "libx264", {}), ("a.webm", "libvpx", {"container_options": {"live": "1"}})],
)
def test_decode_frames_skips_to_selected_frames(tmp_path, name, codec, muxer):
    frames = np.random.default_rng(0).integers(30, 220, (200, 1, 1, 1), np.uint8)
    frames = np.broadcast_to(frames, (200, 16, 16, 3))
    path = write_video(tmp_path / name, frames, codec, options={"g": "25"}, **muxer)
    indices = np.array([3, 4, 80, 81, 199])
    selected, times = decode_file(path, lambda *_: indices)
    np.testing.assert_array_equal(selected, decode_file(path)[0][indices])
    np.testing.assert_allclose(times, indices / 25)


def test_decode_frames_omits_frames_that_an_edit_list_hides(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES)
    with av.open(whole) as source, av.open(trimmed := tmp_path / "trimmed.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.pts -= 8 * packet.duration
                packet.dts -= 8 * packet.duration
                packet.stream = stream
                target.mux(packet)
    frames, _ = decode_file(trimmed, lambda frame_count, _: np.array([frame_count - 1]))
    np.testing.assert_array_equal(frames, decode_file(whole)[0][-1:])
    assert len(decode_file(trimmed)[0]) == len(FRAMES) - 8


@pytest.mark.parametrize("suffix", ["wav", "mp3", "flac", "ogg", "m4a", "aac", "mp4", "avi", "ts"])
def test_extract_refuses_random_bytes(tmp_path, suffix):
    (path := tmp_path / f"noise.{suffix}").write_bytes(np.random.default_rng(0).bytes(50_000))
    assert get_error(AUDIO, path)
    assert get_error(VIDEO, path)


@pytest.mark.parametrize("shape", [(1, 16, 16, 3), (5, 2, 2, 3), (400, 16, 16, 3)])
def test_video_features_are_finite_for_degenerate_clips(tmp_path, shape):
    frames = np.zeros(shape, np.uint8)
    get_features(VIDEO, frames[:, :1, :1, 0])
    get_features(VIDEO, write_video(tmp_path / "black.mp4", frames))


def test_extract_refuses_long_files(tmp_path):
    path = write_audio(tmp_path / "long.wav", np.zeros(36_010), sample_rate=10)
    assert get_error(AUDIO, path) == "exceeds the limit of 60 minutes"


def test_extract_refuses_long_files_without_duration_header(tmp_path, monkeypatch):
    monkeypatch.setattr("nearkin.features.decoding.containers.MAX_DURATION_SECONDS", 0.2)
    live = {"container_options": {"live": "1"}}
    audio = write_audio(tmp_path / "a.webm", np.zeros(16_000), "libopus", **live)
    assert get_error(AUDIO, audio).startswith("exceeds the limit")
    video = write_video(tmp_path / "v.webm", FRAMES, "libvpx", **live)
    assert get_error(VIDEO, video).startswith("exceeds the limit")


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx")])
def test_extract_refuses_large_frames(tmp_path, monkeypatch, name, codec):
    for module in "containers", "video":
        monkeypatch.setattr(f"nearkin.features.decoding.{module}.MAX_FRAME_PIXELS", 1000)
    path = write_video(tmp_path / name, FRAMES, codec)
    assert get_error(VIDEO, path) == "exceeds the limit of 1,000 pixels a frame"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile clip.ts\n"),
        ("list.mp4", "ffconcat version 1.0\nfile clip.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_extract_does_not_follow_playlists(tmp_path, name, content):
    get_features(VIDEO, write_video(tmp_path / "clip.ts", FRAMES))
    (path := tmp_path / name).write_text(content)
    assert get_error(VIDEO, path).startswith("is corrupt or is not an MP4")


def test_extract_treats_protocol_prefix_as_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "clip.mp4", FRAMES)
    assert get_error(VIDEO, type(tmp_path)("file:clip.mp4")) == "does not exist"


def test_extract_names_missing_stream_and_corruption(tmp_path):
    video = write_video(tmp_path / "video.mp4", FRAMES)
    audio = write_audio(tmp_path / "audio.wav", np.zeros(100))
    assert get_error(AUDIO, video) == "has no audio stream"
    assert get_error(VIDEO, audio) == "has no video stream"
    video.write_bytes(video.read_bytes()[:500])
    assert "corrupt" in get_error(VIDEO, video)
    with wave.open(str(audio), "w") as header_only:
        header_only.setparams((1, 2, 8000, 0, "NONE", ""))
    assert get_error(AUDIO, audio) == "has no audio samples"


def test_extract_names_extra_if_pyav_is_missing(tmp_path, monkeypatch):
    path = write_audio(tmp_path / "audio.flac", np.zeros(100), "flac")
    monkeypatch.setitem(sys.modules, "av", None)
    get_features(AUDIO, np.zeros(100))
    with pytest.raises(InputError, match=r"nearkin\[media\]"):
        AUDIO.extract([path], 1, False)

import os
import struct
import zlib

import numpy as np
import pytest
from media_files import draw_shape
from PIL import Image

from nearkin.features.decoding.images import decode_image
from nearkin.features.decoding.sources import open_source
from nearkin.features.image import ImageExtractor

IMAGE = draw_shape("rectangle", (200, 30, 30), np.random.default_rng(0))
PIXELS, GRAY = np.asarray(IMAGE), np.asarray(IMAGE.convert("L"))


def decode_cell(cell):
    extractor = ImageExtractor.fit([cell], np.random.default_rng(0))
    with open_source(cell) as source:
        return np.asarray(decode_image(source, 100, extractor.value_range))


def assert_similar(actual, expected, tolerance=5):
    expected = np.atleast_3d(expected)
    assert actual.shape == (*expected.shape[:2], 3)
    assert abs(actual.astype(int) - expected).mean() <= tolerance


def get_error(cell):
    return ImageExtractor(28, None).extract([cell], 1, True).errors[0]


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *(
            (suffix, "RGB")
            for suffix in ("jpg", "png", "webp", "tiff", "gif", "bmp", "avif", "ppm")
        ),
        *(("png", mode) for mode in ("P", "RGBA", "L", "LA")),
        ("jpg", "CMYK"),
        ("tiff", "CMYK"),
        ("tiff", "LAB"),
    ],
)
def test_decode_image_reads_format_and_mode(tmp_path, suffix, mode):
    path = tmp_path / f"image.{suffix}"
    IMAGE.convert(mode, palette=Image.Palette.ADAPTIVE).save(path)
    path = path.rename(tmp_path / "image.dat")
    assert_similar(decode_cell(path), GRAY if mode in ("L", "LA") else PIXELS)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_decode_image_applies_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGE.rotate(90, expand=True).save(path := tmp_path / f"image.{suffix}", exif=exif)
    assert_similar(decode_cell(path), PIXELS)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [("png", "u2", 65535), ("tiff", ">u2", 4095), ("tiff", "f4", 1), ("tiff", "i4", 65535)],
)
def test_decode_image_scales_high_bit_depth(tmp_path, suffix, dtype, white):
    Image.fromarray((GRAY / 255 * white).astype(dtype)).save(path := tmp_path / f"a.{suffix}")
    assert_similar(decode_cell(path), GRAY, 0.5)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_decode_image_keeps_transparent_drawing_visible(tmp_path, ink, background):
    pixels = np.full((*GRAY.shape, 4), ink, np.uint8)
    pixels[:, :, 3] = 255 * (GRAY < 255)
    Image.fromarray(pixels).save(path := tmp_path / "drawing.png")
    assert_similar(decode_cell(path), np.where(GRAY < 255, ink, background), 0)


@pytest.mark.parametrize(
    "array",
    [PIXELS, PIXELS / 255, PIXELS.astype(int), PIXELS.astype("f2"), np.moveaxis(PIXELS, 2, 0)],
)
def test_decode_image_converts_arrays(array):
    assert_similar(decode_cell(array), PIXELS, 0)


def test_decode_image_keeps_contrast_of_signed_arrays():
    assert np.ptp(decode_cell((GRAY - 170.0) / 50)) > 200


def test_decode_image_reduces_large_jpeg(tmp_path):
    IMAGE.resize((2400, 2000)).save(path := tmp_path / "large.jpg")
    assert 100 <= len(decode_cell(path)) < 200


@pytest.mark.parametrize("side", [13_300, 100_000])
def test_extract_refuses_too_many_pixels_from_header(tmp_path, side):
    IMAGE.save(path := tmp_path / "huge.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    assert get_error(path) == "exceeds the limit of 175,000,000 pixels"


def test_extract_names_the_cause_of_each_unreadable_cell(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("hello")
    IMAGE.save(tmp_path / "script.eps")
    IMAGE.save(truncated := tmp_path / "truncated.png")
    truncated.write_bytes(truncated.read_bytes()[:-60])
    expected_errors = [
        (tmp_path / "absent.png", "does not exist"),
        (tmp_path, "is a directory"),
        (tmp_path / "empty.png", "is empty"),
        (tmp_path / "text.png", "is not a JPEG"),
        (tmp_path / "script.eps", "is not a JPEG"),
        (truncated, "is a corrupt image"),
        (np.zeros(5), "has shape (5,)"),
        (np.zeros((0, 3)), "is an empty array"),
        (np.full((4, 4), np.nan), "holds NaN"),
    ]
    for cell, expected in expected_errors:
        assert get_error(cell).startswith(expected)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_extract_does_not_open_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe.png")
    assert get_error(path) == "is not a regular file"

import base64
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from media_files import animate_square, draw_shape, synthesize_chirp
from PIL import Image

import nearkin
from nearkin.errors import InputError
from nearkin.features.previews import format_preview_uri
from nearkin.features.progress import report_extraction_progress
from nearkin.features.registry import create_extractor


def generate_image(label, rng):
    """The colors have the same brightness."""
    shape, color = ("ellipse", "rectangle")[label % 2], ((200, 0, 0), (0, 102, 0))[label // 2]
    return np.asarray(draw_shape(shape, color, rng))


def generate_audio(label, rng):
    frequencies = np.array([(300, 1500), (1500, 300), (440, 440), (660, 660)][label])
    chirp = synthesize_chirp(*frequencies * rng.uniform(0.97, 1.03), rng.uniform(0.2, 0.4))
    samples = np.pad(chirp, rng.integers(2000, size=2))
    return rng.uniform(0.1, 1) * (samples + rng.normal(0, 0.005, len(samples)))


def generate_video(label, rng):
    velocity = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)][label]) * rng.uniform(1.5, 2.2)
    return animate_square(velocity, rng.integers(8, 12), rng.integers((20, 22), (28, 42)))


def generate_series(label, rng):
    """Two channels, of which the first gives the period and the second the level."""
    steps = np.arange(rng.integers(40, 70))
    wave = np.sin(steps * (0.3, 0.9)[label % 2] + rng.uniform(0, 6))
    series = np.c_[wave, np.full(len(steps), label // 2)] + rng.normal(0, 0.1, (len(steps), 2))
    return np.where(rng.random(series.shape) < 0.05, np.nan, series)


GENERATORS = {
    "image": generate_image,
    "audio": generate_audio,
    "video": generate_video,
    "series": generate_series,
}


def generate_cells(role, cell_count, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(cell_count) % 4
    return [GENERATORS[role](label, rng) for label in labels], labels


def fit_extractor(role, cells):
    return create_extractor(role, cells, None, np.random.default_rng(0))


def decode_uri(preview):
    return base64.b64decode(format_preview_uri(preview).partition(",")[2])


@pytest.mark.parametrize("role", GENERATORS)
def test_saved_classifier_recognizes_new_cells(tmp_path, role):
    model = nearkin.AutoKNNClassifier(roles={0: role}).fit(*generate_cells(role, 40))
    model.save(tmp_path / "model.knn")
    cells, labels = generate_cells(role, 12, seed=1)
    loaded = nearkin.load(tmp_path / "model.knn")
    np.testing.assert_array_equal(loaded.predict(cells), labels)
    np.testing.assert_array_equal(loaded.predict_proba(cells), model.predict_proba(cells))


@pytest.mark.parametrize("role", GENERATORS)
def test_extract_is_invariant_to_batch_and_threads(role):
    cells, _ = generate_cells(role, 6)
    extractor = fit_extractor(role, cells)
    together = extractor.extract(cells, 2, True)
    separate = [extractor.extract([cell], 1, False).features[0] for cell in cells]
    np.testing.assert_array_equal(together.features, separate)
    assert extractor.extract([], 1, True).features.shape == (0, len(separate[0]))


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("image", [0.409, -0.144]),
        ("audio", [-9.421, 0.364]),
        ("video", [-1.494, -1.597]),
        ("series", [0.854, 1.048]),
    ],
)
def test_features_match_those_of_saved_models(role, expected):
    """A model cannot extract its training rows again, so a new method needs a new `type_name`."""
    cells, _ = generate_cells(role, 4)
    features = fit_extractor(role, cells).extract(cells[:2], 1, False).features
    np.testing.assert_allclose(features @ np.cos(np.arange(features.shape[1])), expected, atol=0.05)


@pytest.mark.parametrize("role", GENERATORS)
def test_previews_are_small_images(role):
    cells, _ = generate_cells(role, 1)
    (preview,) = fit_extractor(role, cells).extract(cells, 1, True).previews
    assert len(preview) < 2500
    if role == "series":
        assert len(ElementTree.fromstring(decode_uri(preview))) == 2  # A line per channel.
    else:
        assert np.ptp(Image.open(io.BytesIO(decode_uri(preview)))) > 100


@pytest.mark.parametrize("preview", [b"curve", b"curve\0", b"curve\1\7", b"curve\xff<script>"])
def test_format_preview_uri_accepts_malformed_curve(preview):
    assert all(
        line.tag.endswith("polyline") for line in ElementTree.fromstring(decode_uri(preview))
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 40_000), (9000, 2)])
def test_image_features_are_finite_for_degenerate_sizes(shape):
    cells = [np.ones(shape)]
    extraction = fit_extractor("image", cells).extract(cells, 1, True)
    assert not extraction.errors
    assert np.isfinite(extraction.features).all()


def test_thumbnail_omits_metadata(tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.jpg", comment="private")
    assert b"private" not in fit_extractor("image", [path]).extract([path], 1, True).previews[0]


def test_extract_reports_progress():
    cells, calls = generate_cells("image", 40)[0], []
    with report_extraction_progress(lambda *counts: calls.append(counts)):
        fit_extractor("image", cells).extract(cells, 2, False)
    assert len(calls) > 1
    assert calls == sorted(calls)
    assert calls[-1] == (40, 40)


def test_fit_names_every_unreadable_file_unless_overridden(tmp_path):
    cells, labels = generate_cells("image", 12)
    paths = [tmp_path / f"{index}.png" for index in range(len(cells))]
    for cell, path in zip(cells[:-1], paths, strict=False):
        Image.fromarray(cell).save(path)
    paths[3].write_text("hello")
    with pytest.raises(InputError, match=r"(?s)3\.png.*is not a JPEG.*11\.png.*does not exist"):
        nearkin.AutoKNNClassifier(roles={0: "image"}).fit(paths, labels)
    model = nearkin.AutoKNNClassifier(roles={0: "image"}, on_invalid="missing")
    with pytest.warns(UserWarning, match="2 invalid cells"):
        model.fit(paths, labels)


def test_series_features_ignore_channel_axis_and_missing_ends():
    cells, _ = generate_cells("series", 8)
    padded = np.pad(cells[0], ((2, 5), (0, 0)), constant_values=np.nan)
    features = fit_extractor("series", cells).extract([cells[0], cells[0].T, padded], 1, False)[0]
    np.testing.assert_array_equal(features[1:], [features[0]] * 2)


def test_series_fractions_match_numpy():
    from nearkin.features.series import _TAPS

    cells = list(np.random.default_rng(0).normal(size=(4, 3, 50)))
    extractor = fit_extractor("series", cells)
    fractions = extractor.extract(cells[:1], 1, False).features[0, : extractor.thresholds.size]
    series = (cells[0] - extractor.means[:, None]) / extractor.scales[:, None]
    expected = []
    for index, dilation in enumerate(extractor.dilations):
        dilated = np.zeros(8 * dilation + 1)
        dilated[::dilation] = _TAPS[index]
        mixed = np.pad(extractor.mixtures[index] @ series, 0 if index % 2 else 4 * dilation)
        outputs = np.correlate(mixed, dilated)
        expected.extend((outputs > extractor.thresholds[index, :, None]).mean(axis=1))
    np.testing.assert_allclose(fractions, expected, atol=1e-6)


@pytest.mark.parametrize("series", [[5], [1, 1, 1], [1e308, -1e308, 0], [True, False], [1e-320, 0]])
def test_series_features_are_finite_for_degenerate_series(series):
    cells = [np.array(series)]
    extraction = fit_extractor("series", cells).extract(cells, 1, True)
    assert not extraction.errors
    assert np.isfinite(extraction.features).all()


def test_series_extractor_names_invalid_cells(monkeypatch):
    monkeypatch.setattr("nearkin.features.series.MAX_SERIES_VALUES", 1000)
    extractor = fit_extractor("series", generate_cells("series", 4)[0])
    cells = [np.ones(9), np.full((9, 2), np.nan), np.full((9, 2), np.inf), np.ones((501, 2))]
    assert list(extractor.extract(cells, 1, False).errors.values()) == [
        "has shape (9,), but the column's series have 2 channels",
        "holds only missing values",
        "holds infinity",
        "exceeds the limit of 1,000 values",
    ]


def test_create_extractor_names_extra_if_transformers_is_missing(monkeypatch):
    monkeypatch.setattr("nearkin.features.pretrained.checkpoint.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"nearkin\[pretrained\]"):
        create_extractor("text", ["text"], "facebook/dinov2-small", np.random.default_rng(0))

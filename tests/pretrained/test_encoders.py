"""These tests download three small models from Hugging Face, about 330 MB in all."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from media_files import animate_square, draw_shape, synthesize_chirp, write_audio, write_video
from PIL import Image
from safetensors.numpy import load_file, save_file

import nearkin
from nearkin.errors import InputError
from nearkin.features.pretrained import extractors
from nearkin.features.registry import RECOMMENDED_ENCODERS, create_extractor

WHISPER = "openai/whisper-tiny"
SMALL_TRANSFORMER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
IMAGES = list(np.random.default_rng(0).integers(256, size=(8, 20, 20, 3), dtype=np.uint8))


def fit_extractor(role, encoder, cells=()):
    return create_extractor(role, cells, str(encoder), np.random.default_rng(0))


def extract_features(role, encoder, cells, threads=1):
    extraction = fit_extractor(role, encoder, cells).extract(cells, threads, True)
    assert not extraction.errors
    assert role == "text" or all(extraction.previews)
    assert np.isfinite(extraction.features).all()
    return extraction.features


def assert_pairs_are_nearest(features):
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    np.fill_diagonal(distances, np.inf)
    np.testing.assert_array_equal(distances.argmin(axis=1), np.arange(len(features)) ^ 1)


def update_config(directory, **fields):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def local_encoder(tmp_path):
    """A classifier with random weights. Its checkpoint has no pooler."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, **SMALL_TRANSFORMER)
    transformers.ViTForImageClassification(config).save_pretrained(directory := tmp_path / "vit")
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(directory)
    return directory


@pytest.fixture
def model_path(local_encoder, tmp_path):
    model = nearkin.AutoKNNClassifier(1, roles={0: "image"}, encoders={0: str(local_encoder)})
    model.fit(IMAGES, np.arange(8) % 2).save(path := tmp_path / "model.knn")
    extractors._load_network.cache_clear()
    return path


def test_text_model_matches_meaning_and_reloads_from_cache(tmp_path, monkeypatch):
    animals = ["dog", "cat", "horse", "rabbit", "cow", "sheep", "goat", "pig"]
    vehicles = ["car", "bus", "truck", "train", "van", "tram", "taxi", "jeep"]
    model = nearkin.AutoKNNClassifier(roles={0: "text"}, encoders={0: RECOMMENDED_ENCODERS["text"]})
    model.fit(animals + vehicles, ["animal"] * 8 + ["vehicle"] * 8).save(tmp_path / "model.knn")
    extractors._load_network.cache_clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    loaded = nearkin.load(tmp_path / "model.knn")
    assert extractors._load_network.cache_info().misses == 0
    assert list(loaded.predict(["a kitten", "an automobile"])) == ["animal", "vehicle"]


def test_text_features_do_not_depend_on_batch():
    texts = ["one", "two", "a longer text", "word " * 5000, "\ud800 日本語", "\0"]
    together = extract_features("text", RECOMMENDED_ENCODERS["text"], texts, threads=2)
    extractor = fit_extractor("text", RECOMMENDED_ENCODERS["text"])
    separate = [extractor.extract([text], 1, False).features[0] for text in texts]
    np.testing.assert_allclose(together, separate, atol=1e-5)


def test_image_features_match_shapes_on_any_thread_count():
    rng, shapes = np.random.default_rng(0), ["ellipse"] * 2 + ["rectangle"] * 2
    images = [np.asarray(draw_shape(shape, "red", rng, (96, 96))) for shape in shapes]
    features = extract_features("image", RECOMMENDED_ENCODERS["image"], images, threads=2)
    assert_pairs_are_nearest(features)
    single = extract_features("image", RECOMMENDED_ENCODERS["image"], images[:1])
    np.testing.assert_array_equal(single, features[:1])


def test_image_features_see_the_edge_of_a_wide_image():
    images = np.zeros((2, 40, 120), np.uint8)
    images[1, :, :20] = 255
    plain, marked = extract_features("image", RECOMMENDED_ENCODERS["image"], list(images))
    assert np.linalg.norm(plain - marked) > 0.1


def test_video_features_are_the_mean_of_frame_features(tmp_path):
    frames, encoder = animate_square((2, 2), frame_count=2), RECOMMENDED_ENCODERS["video"]
    path = write_video(tmp_path / "video.mp4", frames, options={"qp": "0"})
    network = fit_extractor("image", encoder).get_network()
    expected = np.mean([network.embed_whole_image(Image.fromarray(frame)) for frame in frames], 0)
    np.testing.assert_allclose(extract_features("video", encoder, [path])[0], expected, atol=0.01)


def test_audio_features_match_sounds_across_formats(tmp_path):
    cells = []
    for start_hz, end_hz in (300, 2000), (800, 800):
        samples = synthesize_chirp(start_hz, end_hz, sample_rate=44_100)
        cells.append(write_audio(tmp_path / f"{start_hz}.flac", samples, "flac", 44_100, "stereo"))
        cells.append(0.1 * synthesize_chirp(start_hz, end_hz))
    assert_pairs_are_nearest(extract_features("audio", WHISPER, cells))
    extract_features("audio", WHISPER, [np.zeros(3), synthesize_chirp(100, 900, seconds=10.01)])


def test_whisper_shortcut_equals_its_forward_method():
    network = fit_extractor("audio", WHISPER).get_network()
    spectrogram = torch.rand(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        expected = network._model(spectrogram).last_hidden_state
        torch.testing.assert_close(network._run_whisper(spectrogram), expected)


def test_waveform_model_is_an_audio_encoder(tmp_path):
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, **SMALL_TRANSFORMER)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    assert extract_features("audio", tmp_path, [synthesize_chirp(300, 900)]).shape == (1, 16)


def test_two_tower_model_with_shards_is_an_image_encoder(tmp_path):
    towers = {"text_config": SMALL_TRANSFORMER, "vision_config": SMALL_TRANSFORMER}
    model = transformers.CLIPModel(transformers.CLIPConfig(**towers))
    model.save_pretrained(tmp_path, max_shard_size="1MB")
    transformers.CLIPImageProcessorPil().save_pretrained(tmp_path)
    assert not (tmp_path / "model.safetensors").exists()
    assert extract_features("image", tmp_path, [IMAGES[0], np.ones((1, 9000))]).shape == (2, 32)


def test_features_do_not_depend_on_randomly_initialized_pooler(local_encoder):
    expected = extract_features("image", local_encoder, IMAGES)
    extractors._load_network.cache_clear()
    np.testing.assert_array_equal(extract_features("image", local_encoder, IMAGES), expected)


def test_saved_and_pickled_models_predict_with_local_encoder(model_path):
    model = pickle.loads(pickle.dumps(nearkin.load(model_path)))
    np.testing.assert_array_equal(model.predict(IMAGES), np.arange(8) % 2)


def test_predict_refuses_changed_weights(model_path, local_encoder):
    weights = load_file(path := local_encoder / "model.safetensors")
    save_file({name: array + 1 for name, array in weights.items()}, path)
    model = nearkin.load(model_path)
    with pytest.raises(InputError, match="have changed since the model was fitted"):
        model.predict(IMAGES)


def test_model_loads_without_its_encoder(model_path, local_encoder):
    shutil.rmtree(local_encoder)
    model = nearkin.load(model_path)
    with pytest.raises(InputError, match="that directory does not exist"):
        model.predict(IMAGES)


def test_fit_does_not_run_code_of_encoder(local_encoder, tmp_path):
    (local_encoder / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    update_config(local_encoder, model_type="custom", auto_map=auto_map)
    with pytest.raises(InputError, match="custom code"):
        fit_extractor("image", local_encoder)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("field", ["attn_implementation", "_attn_implementation"])
def test_fit_ignores_configured_attention_kernel(local_encoder, field):
    update_config(local_encoder, **{field: "custom"})
    network = fit_extractor("image", local_encoder).get_network()
    assert network._model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("has_index", [False, True])
def test_fit_refuses_pickled_weights(local_encoder, has_index):
    (local_encoder / "model.safetensors").rename(local_encoder / "pytorch_model.bin")
    if has_index:
        index = {"weight_map": {"weight": "pytorch_model.bin"}}
        (local_encoder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        fit_extractor("image", local_encoder)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"transformers_weights": "other.safetensors"}, "not supported"),
        ({"quantization_config": {"quant_method": "custom"}}, "not supported"),
        ({"num_hidden_layers": 2}, "its weights lack"),
    ],
)
def test_fit_refuses_weights_outside_the_checksum(local_encoder, fields, message):
    update_config(local_encoder, **fields)
    with pytest.raises(InputError, match=message):
        fit_extractor("image", local_encoder)


def test_fit_names_wrong_modality_and_missing_directory(local_encoder, tmp_path):
    with pytest.raises(InputError, match="cannot be used as an encoder of audio data"):
        fit_extractor("audio", local_encoder)
    with pytest.raises(InputError, match="is not a directory"):
        fit_extractor("image", tmp_path / "absent")

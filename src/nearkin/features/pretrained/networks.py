"""Runs pretrained networks on the CPU. Each maps an input to a vector of about unit length."""

import inspect
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from nearkin.array_types import AnyArray

# A repository's own code is never run. Without this argument, Transformers would prompt for it.
_LOAD_OPTIONS = {"trust_remote_code": False, "local_files_only": True}
# Parameters that a checkpoint may lack, because they are not used here.
_UNUSED_PARAMETER_NAMES = ("pooler.", "mask_token", "masked_spec_embed")
_MAX_TOKENS = 512
# Bounds the time of tokenization. Tokens average fewer characters than 20.
_MAX_CHARACTERS = 20 * _MAX_TOKENS
_MAX_BATCH_TOKENS = 2048
# Longer images are squeezed before they reach a processor, which enlarges the shorter side.
_MAX_ASPECT_RATIO = 8
# Shorter clips are padded with silence, since convolutions need some samples.
_MIN_AUDIO_SECONDS = 1


class TextNetwork:
    def __init__(self, directory: Path) -> None:
        self._model, _ = _load_model(directory, "text_model", ["input_ids"])
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **_LOAD_OPTIONS)
        self._tokenizer_lock = threading.Lock()
        position_count = getattr(self._model.config, "max_position_embeddings", _MAX_TOKENS)
        self._max_tokens = min(_MAX_TOKENS, self._tokenizer.model_max_length, position_count)
        # Sentence Transformers records the pooling with which a model was trained.
        pooling_path = directory / "1_Pooling" / "config.json"
        pooling = json.loads(pooling_path.read_bytes()) if pooling_path.is_file() else {}
        modes = {"pooling_mode_cls_token": slice(1), "pooling_mode_lasttoken": slice(-1, None)}
        self._pooled_tokens = next((modes[key] for key in modes if pooling.get(key)), slice(None))
        self.feature_count = self.embed_texts(["text"]).shape[1]

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> AnyArray:
        """Texts with equal token counts share a batch, so none is padded."""
        # Tokenizers reject lone surrogates.
        texts = [text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
        with self._tokenizer_lock:
            tokens = self._tokenizer(texts, truncation=True, max_length=self._max_tokens).input_ids
        tokens = [token_ids or [0] for token_ids in tokens]
        indices_by_length = defaultdict(list)
        vectors: dict[int, AnyArray] = {}
        for index, token_ids in enumerate(tokens):
            indices_by_length[len(token_ids)].append(index)
        for length, indices in indices_by_length.items():
            for batch in batched(indices, _MAX_BATCH_TOKENS // length, strict=False):
                input_ids = torch.tensor([tokens[index] for index in batch])
                output = self._model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids))
                pooled = output.last_hidden_state[:, self._pooled_tokens].mean(dim=1)
                vectors.update(zip(batch, _normalize(pooled), strict=True))
        return np.stack([vectors[index] for index in range(len(texts))])


class ImageNetwork:
    def __init__(self, directory: Path) -> None:
        self._model, self._has_pooler = _load_model(directory, "vision_model", ["pixel_values"])
        # With a fixed backend, the features do not depend on whether torchvision is installed.
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            directory, backend="pil", **_LOAD_OPTIONS
        )
        self._uncropped_options: dict[str, Any] = {}
        if getattr(self._processor, "do_center_crop", False):
            size = {side: self._processor.crop_size[side] for side in ("height", "width")}
            self._uncropped_options = {"do_center_crop": False, "size": size}
        self.feature_count = len(self.embed_whole_image(Image.new("RGB", (32, 32))))

    def embed_image(self, image: Image.Image) -> AnyArray:
        """Average two views if the processor crops: the center, and the whole image."""
        whole = self.embed_whole_image(image)
        if not self._uncropped_options:
            return whole
        return (whole + self._embed_view(image, {})) / 2

    def embed_whole_image(self, image: Image.Image) -> AnyArray:
        return self._embed_view(image, self._uncropped_options)

    @torch.inference_mode()
    def _embed_view(self, image: Image.Image, options: dict[str, Any]) -> AnyArray:
        """For a transformer, concatenate the class token and the mean patch token."""
        max_side = _MAX_ASPECT_RATIO * min(image.size)
        image = image.resize((min(image.width, max_side), min(image.height, max_side)))
        inputs = self._processor(images=image, return_tensors="pt", **options)
        output = self._model(pixel_values=inputs["pixel_values"])
        states = output.last_hidden_state
        if states.ndim == 4:  # The feature maps of a convolutional network.
            return _normalize(states.mean(dim=(2, 3)))[0]
        pooled = output.get("pooler_output") if self._has_pooler else None
        parts = states[:, 0] if pooled is None else pooled, states[:, 1:].mean(dim=1)
        return np.concatenate([_normalize(part)[0] for part in parts]) / np.float32(2**0.5)


class AudioNetwork:
    def __init__(self, directory: Path) -> None:
        self._model, _ = _load_model(directory, "audio_model", ["input_values", "input_features"])
        self._processor = transformers.AutoFeatureExtractor.from_pretrained(
            directory, **_LOAD_OPTIONS
        )
        self.sample_rate: int = self._processor.sampling_rate
        self.feature_count = len(self.embed_samples(np.zeros(1, np.float32)))

    @torch.inference_mode()
    def embed_samples(self, samples: AnyArray) -> AnyArray:
        samples = np.pad(samples, (0, max(0, _MIN_AUDIO_SECONDS * self.sample_rate - len(samples))))
        options = {"sampling_rate": self.sample_rate, "return_tensors": "pt"}
        if self._model.config.model_type == "whisper":
            inputs = self._processor(samples, padding="longest", **options)
            return _normalize(self._run_whisper(inputs["input_features"]).mean(dim=1))[0]
        states = self._model(**self._processor(samples, **options)).last_hidden_state
        return _normalize(states.mean(dim=1 if states.ndim == 3 else (2, 3)))[0]

    def _run_whisper(self, spectrogram: Any) -> Any:
        """The encoder's `forward` demands padding to 30 seconds, which would dominate the time."""
        model, gelu = self._model, torch.nn.functional.gelu
        states = gelu(model.conv2(gelu(model.conv1(spectrogram)))).transpose(1, 2)
        states = states + model.embed_positions.weight[: states.shape[1]]
        for layer in model.layers:
            states = layer(states, None)
        return model.layer_norm(states)


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Cells are encoded in parallel, each on one thread, so results do not depend on `n_jobs`."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the progress bar of loading, and the report of a checkpoint's unused task head."""
    logging = transformers.utils.logging
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def _load_model(directory: Path, tower_name: str, input_names: list[str]) -> tuple[Any, bool]:
    """Return the part that encodes one of `input_names`, and whether its pooler is trained.

    `tower_name` is its attribute in a model with several inputs, such as CLIP.
    """
    fields, _ = transformers.PreTrainedConfig.get_config_dict(directory, local_files_only=True)
    config = transformers.AutoConfig.from_pretrained(directory, **_LOAD_OPTIONS)
    # These would load weights that the checksum does not cover, or compute kernels from the Hub.
    is_adapter = (directory / "adapter_config.json").exists()
    is_quantized = "quantization_config" in json.dumps(fields)
    if is_adapter or is_quantized or "transformers_weights" in fields:
        raise ValueError("adapters, quantized models and renamed weight files are not supported")
    model, report = transformers.AutoModel.from_pretrained(
        directory,
        config=config,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation=None,  # A configuration could name a kernel on the Hub.
        experts_implementation=None,
        output_loading_info=True,
        **_LOAD_OPTIONS,
    )
    missing_names = sorted(report["missing_keys"])
    for name in missing_names:  # Transformers has initialized them at random.
        if not any(part in name for part in _UNUSED_PARAMETER_NAMES):
            raise ValueError(f'its weights lack "{name}"')
    model = model.get_encoder() if config.is_encoder_decoder else getattr(model, tower_name, model)
    if set(input_names).isdisjoint(inspect.signature(model.forward).parameters):
        raise ValueError(f'a "{config.model_type}" model takes another kind of input')
    return model.eval(), not any("pooler." in name for name in missing_names)


def _normalize(vectors: Any) -> AnyArray:
    return torch.nn.functional.normalize(vectors, dim=1).numpy()

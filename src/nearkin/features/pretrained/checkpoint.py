"""Identifies the files of a pretrained encoder, on the Hugging Face Hub or in a directory."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from nearkin.errors import InputError
from nearkin.storage.field_reader import FieldReader

_WEIGHTS_NAME = "model.safetensors"
_INDEX_NAME = "model.safetensors.index.json"
# Configuration, vocabularies and weights. No code and no pickle is downloaded.
_DOWNLOAD_PATTERNS = ["*.json", "*.txt", "*.model", _WEIGHTS_NAME, "model-*.safetensors"]


@dataclass(frozen=True)
class Checkpoint:
    name: str  # A Hugging Face name, or the absolute path of a directory.
    revision: str | None  # The commit on the Hub, or None for a directory.
    checksum: str  # The SHA-256 of the weight files, concatenated in the order of their names.

    @classmethod
    def resolve(cls, name: str) -> Self:
        """Record the current weights of `name`, which are downloaded if it is not a directory."""
        _check_libraries(name)
        if (directory := Path(name).expanduser()).is_dir():
            return cls(str(directory.absolute()), None, _compute_checksum(name, directory))
        directory = _download_snapshot(name, None)
        return cls(name, directory.name, _compute_checksum(name, directory))

    def fetch_directory(self) -> Path:
        """Return a directory with the recorded weights. Download them if they are not cached."""
        _check_libraries(self.name)
        if self.revision is not None:
            directory = _download_snapshot(self.name, self.revision)
        elif not (directory := Path(self.name)).is_dir():
            raise InputError(
                f'the model needs the encoder in "{self.name}", but that directory does not exist. '
                "Copy or link the encoder to that path."
            )
        if (checksum := _compute_checksum(self.name, directory)) != self.checksum:
            raise InputError(
                f'the weights of encoder "{self.name}" have changed since the model was fitted: '
                f"their checksum is {checksum[:12]}, not {self.checksum[:12]}. Restore them in "
                f'"{directory}", or fit the model again.'
            )
        return directory

    def serialize(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "checksum": self.checksum}

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        revision = reader.read_value("revision", str | None)
        checksum = reader.read_value("checksum", str)
        reader.check_field(revision is None or re.fullmatch("[0-9a-f]{40}", revision), "revision")
        reader.check_field(re.fullmatch("[0-9a-f]{64}", checksum), "checksum")
        return cls(reader.read_value("name", str), revision, checksum)


def _check_libraries(name: str) -> None:
    if not all(map(find_spec, ("huggingface_hub", "torch", "transformers"))):
        raise InputError(
            f'encoder "{name}" needs PyTorch and Transformers. Install them: '
            'pip install "nearkin[pretrained]"'
        )


def _download_snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    options = {"revision": revision, "allow_patterns": _DOWNLOAD_PATTERNS}
    if revision is not None:
        with suppress(OSError, ValueError):
            return Path(snapshot_download(name, local_files_only=True, **options))
    try:
        return Path(snapshot_download(name, **options))
    except Exception as error:  # The HTTP client's errors share no base class with the Hub's.
        raise InputError(
            f'encoder "{name}" is not a directory, and cannot be downloaded from Hugging Face: '
            f"{summarize_error(error)}"
        ) from error


def summarize_error(error: Exception) -> str:
    """Return the first line of a library's message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _compute_checksum(name: str, directory: Path) -> str:
    digest = hashlib.sha256()
    try:
        for file_name in _list_weight_files(name, directory):
            with (directory / file_name).open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise InputError(f'cannot read the weights of encoder "{name}": {error}') from error
    return digest.hexdigest()


def _list_weight_files(name: str, directory: Path) -> list[str]:
    """Return the files that Transformers loads: one file, or else the shards of an index."""
    if (directory / _WEIGHTS_NAME).is_file():
        return [_WEIGHTS_NAME]
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        shards = set(json.loads((directory / _INDEX_NAME).read_bytes())["weight_map"].values())
        if all(re.fullmatch(r"[\w.-]+\.safetensors", shard) for shard in shards):
            return sorted(shards)
    raise InputError(
        f'encoder "{name}" has no {_WEIGHTS_NAME}. Weights in other formats are not loaded, '
        "because they can contain code."
    )

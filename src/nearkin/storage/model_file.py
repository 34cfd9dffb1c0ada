"""The model file: safetensors, with a kind, a version and a checksum in its JSON metadata."""

import hashlib
import json
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from nearkin.errors import ModelFileError
from nearkin.storage import migrations
from nearkin.storage.atomic_file import StrPath, atomic_write
from nearkin.storage.codec import NamedArrays, serialize_value, to_json
from nearkin.storage.field_reader import NUMERIC_DTYPES, FieldReader
from nearkin.version import get_version

# The metadata is one entry, because safetensors writes several in a random order. The checksum
# follows this key, and is the SHA-256 of the file with the placeholder substituted for it.
_CHECKSUM_KEY = rb'"nearkin":"{\"sha256\":\"'
_CHECKSUM_PLACEHOLDER = "0" * 64
# The size of the header's length prefix, and safetensors' limit on the header.
_LENGTH_BYTES, _MAX_HEADER_BYTES = 8, 100_000_000
_DTYPES = {
    f"{t.kind.upper()}{8 * t.itemsize}": t for t in map(np.dtype, NUMERIC_DTYPES) if t.kind != "b"
}
_DTYPES["BOOL"] = np.dtype(bool)
# Magic bytes of files that are commonly mistaken for a model file.
_MAGIC_HINTS = {
    rb"\x80[\x02-\x05][^\0]": "It looks like a pickle, which could run code if it were opened.",
    b"version https://git-lfs": "It is a Git LFS pointer. Fetch the file with git lfs pull.",
    rb"\x1f\x8b\x08": "It is compressed. Decompress it first.",
}
_INVALID_DATA_ERRORS = ValueError, TypeError, LookupError, AttributeError, ArithmeticError
_RECOVERY_ADVICE = "Get another copy, or fit and save the model again."


class FileMetadata(NamedTuple):
    """The header fields that every kind of model shares."""

    kind: str  # The public name of the class that `nearkin.load` returns.
    version: int
    written_by: str  # The release of nearkin.


def write_model(path: StrPath, kind: str, fields: dict[str, Any]) -> None:
    """Save `fields` atomically. If a value cannot be serialized, nothing is written."""
    arrays: NamedArrays = {}
    metadata = {
        "sha256": _CHECKSUM_PLACEHOLDER,
        "kind": kind,
        "version": migrations.FORMAT_VERSION,
        "written_by": get_version(),
        "model": serialize_value(fields, "", arrays),
    }
    with atomic_write(path) as temporary_path:
        write_with_checksum(temporary_path, metadata, arrays)


def write_with_checksum(path: Path, metadata: dict[str, Any], arrays: NamedArrays) -> None:
    """Write `metadata` and `arrays` without validation, and fill in the checksum."""
    path.touch()
    mode = path.stat().st_mode  # From the umask, which safetensors ignores.
    try:
        save_file(arrays, path, {"nearkin": to_json(metadata)})
    except SafetensorError as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    if path.stat().st_mode != mode:
        path.chmod(stat.S_IMODE(mode))
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            checksum_offset, checksum = _compute_checksum(data)
        file.seek(checksum_offset)
        file.write(checksum)


def read_metadata(path: StrPath) -> FileMetadata:
    """Read the header, without verifying the checksum."""
    with _open_mapped(path) as data:
        return _parse_header(data).metadata


def read_model[Model](path: StrPath, build: Callable[[str, FieldReader], Model]) -> Model:
    """Verify a file, migrate its fields to the newest version, and pass them to `build`."""
    with _open_mapped(path) as data:
        metadata, fields, layout, data_offset = _parse_header(data)
        ends = [data_offset + tensor_info["data_offsets"][1] for tensor_info in layout.values()]
        if len(data) < max(ends, default=0):
            raise _create_truncation_error(len(data))
        checksum_offset, checksum = _compute_checksum(data)
        if data[checksum_offset : checksum_offset + len(checksum)] != checksum:
            raise ModelFileError(f"is damaged: its checksum does not match. {_RECOVERY_ADVICE}")
        if sum(map(_get_byte_count, layout.values())) != len(data) - data_offset:
            raise ValueError("its arrays are not contiguous")
        arrays = {name: _view_array(data, data_offset, info) for name, info in layout.items()}
        return build(metadata.kind, migrate_fields(metadata.kind, metadata.version, fields, arrays))


def migrate_fields(
    kind: str, version: int, fields: dict[str, Any], arrays: NamedArrays
) -> FieldReader:
    """Migrate `fields` and `arrays` in place from `version` to the newest, and return a reader."""
    for migrate in migrations.MIGRATIONS[version - 1 :]:
        migrate(kind, fields, arrays)
    return FieldReader(fields, arrays)


@contextmanager
def _open_mapped(path: StrPath) -> Iterator[mmap.mmap]:
    """Memory-map a file, and convert parsing errors to a `ModelFileError` that names it.

    The map is closed when the last array that views it is freed.
    """
    name = f'"{os.fspath(path)}"'
    try:
        yield _map_file(path)
    except ModelFileError as error:
        raise ModelFileError(f"{name} {error}") from None
    except (*_INVALID_DATA_ERRORS, RecursionError) as error:
        # The message may quote the file, so it is truncated and escaped.
        cause = repr(str(error).rstrip(".")[:200])[1:-1]
        raise ModelFileError(f"{name} is damaged: {cause}. {_RECOVERY_ADVICE}") from error


def _map_file(path: StrPath) -> mmap.mmap:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        file_type = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise ModelFileError(f"is {file_type}. Give the path of a model file.")
    if not status.st_size:
        raise ModelFileError(f"is empty. {_RECOVERY_ADVICE}")
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class _ModelHeader(NamedTuple):
    metadata: FileMetadata
    fields: dict[str, Any]
    layout: dict[str, Any]  # Each tensor's dtype, shape, and offsets from `data_offset`.
    data_offset: int


def _parse_header(data: mmap.mmap) -> _ModelHeader:
    header_size = int.from_bytes(data[:_LENGTH_BYTES], "little")
    data_offset = _LENGTH_BYTES + header_size
    if header_size > _MAX_HEADER_BYTES or data.find(_CHECKSUM_KEY, _LENGTH_BYTES, data_offset) < 0:
        hints = (hint for magic, hint in _MAGIC_HINTS.items() if re.match(magic, data))
        advice = next(hints, "Give a file from nearkin fit or from model.save().")
        raise ModelFileError(f"is not a nearkin model file, or its start is damaged. {advice}")
    if len(data) < data_offset:
        raise _create_truncation_error(len(data))
    layout = json.loads(data[_LENGTH_BYTES:data_offset])
    entry = json.loads(layout.pop("__metadata__")["nearkin"])
    reader = FieldReader(entry, {})
    metadata = FileMetadata(
        _read_identifier(reader, "kind"),
        reader.read_int("version", 1),
        _read_identifier(reader, "written_by"),
    )
    if metadata.version > migrations.FORMAT_VERSION:
        raise ModelFileError(
            f"was saved by the newer nearkin {metadata.written_by}, in format {metadata.version}. "
            f"This release reads formats up to {migrations.FORMAT_VERSION}. Upgrade nearkin."
        )
    return _ModelHeader(metadata, entry["model"], layout, data_offset)


def _read_identifier(reader: FieldReader, name: str) -> str:
    identifier = reader.read_value(name, str)
    reader.check_field(re.fullmatch(r"[\w.+!-]{1,100}", identifier), name, "is not an identifier")
    return identifier


def _create_truncation_error(size: int) -> ModelFileError:
    return ModelFileError(f"is truncated after {size:,} bytes. {_RECOVERY_ADVICE}")


def _compute_checksum(data: mmap.mmap) -> tuple[int, bytes]:
    """Return the offset of the checksum in `data`, and its expected value."""
    offset = data.find(_CHECKSUM_KEY, _LENGTH_BYTES) + len(_CHECKSUM_KEY)
    digest = hashlib.sha256(data[:offset] + _CHECKSUM_PLACEHOLDER.encode())
    with memoryview(data) as view:
        digest.update(view[offset + len(_CHECKSUM_PLACEHOLDER) :])
    return offset, digest.hexdigest().encode()


def _get_byte_count(tensor_info: dict[str, Any]) -> int:
    start, end = tensor_info["data_offsets"]
    if not 0 <= start <= end:
        raise ValueError("an array ends before it starts")
    return end - start


def _view_array(data: mmap.mmap, data_offset: int, tensor_info: dict[str, Any]) -> Any:
    dtype = _DTYPES[tensor_info["dtype"]]
    offset = data_offset + tensor_info["data_offsets"][0]
    raw = np.frombuffer(data, np.uint8, _get_byte_count(tensor_info), offset)
    if dtype.kind == "b" and raw.max(initial=0) > 1:
        raise ValueError("a boolean array holds a value other than 0 and 1")
    array = raw.view(dtype.newbyteorder("<")).reshape(tensor_info["shape"])
    return np.require(array, dtype, "A")

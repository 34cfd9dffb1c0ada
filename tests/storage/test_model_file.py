"""Reading anything but an intact model file raises an error that names the cause."""

import hashlib
import json
import os
import pickle
import stat

import numpy as np
import pytest
from fresh_process import TESTS, start_process, wait_for_output
from safetensors import safe_open
from safetensors.numpy import save_file

import nearkin
from nearkin import ModelFileError
from nearkin.storage import migrations, model_file

ROWS = np.arange(24.0).reshape(8, 3)


def read_rows(path):
    return model_file.read_model(path, lambda _, reader: reader.read_value("rows"))


@pytest.fixture
def path(tmp_path):
    model_file.write_model(tmp_path / "model.knn", "Test", {"rows": ROWS})
    return tmp_path / "model.knn"


def test_file_is_valid_safetensors_with_documented_checksum(path):
    with safe_open(path, "numpy") as file:
        assert np.array_equal(file.get_tensor("rows"), ROWS)
        metadata = json.loads(file.metadata()["nearkin"])
    with_placeholder = path.read_bytes().replace(metadata["sha256"].encode(), b"0" * 64)
    assert hashlib.sha256(with_placeholder).hexdigest() == metadata["sha256"]
    assert model_file.read_metadata(path) == (
        "Test",
        migrations.FORMAT_VERSION,
        nearkin.__version__,
    )


def test_read_model_detects_any_flipped_byte(path):
    content = path.read_bytes()
    for offset in range(len(content)):
        path.write_bytes(
            content[:offset] + bytes([content[offset] ^ (1 << offset % 8)]) + content[offset + 1 :]
        )
        with pytest.raises(ModelFileError, match=r"damaged|truncated|newer"):
            read_rows(path)
    path.write_bytes(content + b"\n")
    with pytest.raises(ModelFileError, match="checksum"):
        read_rows(path)


def test_read_model_rejects_any_truncation(path):
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ModelFileError, match="truncated" if size > 60 else r"model\.knn"):
            read_rows(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"income,status\n10,good\n", "not a nearkin model"),
        (b"\xff" * 100, "not a nearkin model"),
        (pickle.dumps(ROWS), "looks like a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["empty", "table", "noise", "pickle", "pointer"],
)
def test_load_identifies_other_file_types(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=message):
        nearkin.load(path)


@pytest.mark.parametrize("name_length", [1, 75])
def test_load_rejects_foreign_safetensors_file(path, name_length):
    save_file({"w" * name_length: ROWS}, path)
    with pytest.raises(ModelFileError, match="not a nearkin model") as caught:
        nearkin.load(path)
    assert "pickle" not in str(caught.value)


def test_load_rejects_fifo_and_directory_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelFileError, match="a pipe"):
        nearkin.load(tmp_path / "pipe")
    with pytest.raises(ModelFileError, match="a directory"):
        nearkin.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        nearkin.load(tmp_path / "nothing")


def test_newer_version_or_unknown_kind_advises_upgrade(path, monkeypatch):
    with pytest.raises(ModelFileError, match=r"kind Test.*Upgrade"):
        nearkin.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", 99)
        model_file.write_model(path, "Index", {})
    with pytest.raises(ModelFileError, match=r"format 99.*Upgrade"):
        nearkin.load(path)


def test_migration_applies_only_to_older_files(path, monkeypatch):
    def rename_rows(kind, fields, arrays):
        fields["table"] = fields.pop("rows")

    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, rename_rows])
    monkeypatch.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + 1)
    for _ in ("old", "new"):
        assert np.array_equal(
            model_file.read_model(path, lambda _, reader: reader.read_value("table")), ROWS
        )
        model_file.write_model(path, "Test", {"table": ROWS})


def test_new_model_file_follows_umask(path):
    reference_path = path.with_name("plain")
    reference_path.touch()
    assert stat.S_IMODE(path.stat().st_mode) == stat.S_IMODE(reference_path.stat().st_mode)


def test_file_size_limit_raises_os_error_and_keeps_old_model(path):
    script = """
        import os, resource, numpy
        from nearkin.storage import model_file
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            model_file.write_model(os.environ["MODEL"], "Test", {"rows": numpy.ones(100_000)})
        except OSError as error:
            print(error.strerror, error.filename)
    """
    output = wait_for_output(start_process(script, sys_path=[TESTS.parent / "src"], MODEL=path))
    assert output == f"File too large {path}"
    assert np.array_equal(read_rows(path), ROWS)
    assert list(path.parent.iterdir()) == [path]

"""A replaced file grants the same access as before."""

import os
import stat
import struct
import sys
from pathlib import Path

import pytest

from nearkin import Index
from nearkin.storage.atomic_file import atomic_write
from nearkin.storage.file_lock import lock_file

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
OWNER, USER, GROUP, NAMED_GROUP, MASK, OTHER = 1, 2, 4, 8, 16, 32
# chmod 600, then setfacl -m u:1234:rw
ONE_USER_ACL = [(OWNER, 6, -1), (USER, 6, 1234), (GROUP, 0, -1), (MASK, 6, -1), (OTHER, 0, -1)]
DIRECTORY_ACL = [(OWNER, 7, -1), (USER, 7, 4321), (GROUP, 5, -1), (MASK, 7, -1), (OTHER, 0, -1)]


def set_acl(path, entries, attribute=ACCESS):
    data = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, data)
    except AttributeError, OSError:
        pytest.skip("the file system has no POSIX ACLs")


def get_acl(path):
    if ACCESS not in os.listxattr(path):
        return None
    return list(struct.iter_unpack("<HHi", os.getxattr(path, ACCESS)[4:]))


def write_text(path):
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")


def save_model(path):
    Index([[0.0], [1.0]]).save(path)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.knn"
    path.write_text("old")
    return path


@pytest.mark.parametrize("overwrite", [write_text, save_model])
@pytest.mark.parametrize("has_default_acl", [False, True])
def test_overwrite_keeps_acl(path, overwrite, has_default_acl):
    set_acl(path, ONE_USER_ACL)
    if has_default_acl:
        set_acl(path.parent, DIRECTORY_ACL, DEFAULT)
    overwrite(path)
    assert get_acl(path) == ONE_USER_ACL


@pytest.mark.parametrize("overwrite", [write_text, save_model])
def test_default_acl_applies_to_new_file_only(path, overwrite):
    path.chmod(0o640)
    set_acl(path.parent, DIRECTORY_ACL, DEFAULT)
    new_path, reference_path = path.with_name("new"), path.with_name("reference")
    overwrite(path)
    overwrite(new_path)
    reference_path.touch()
    assert (get_acl(path), stat.S_IMODE(path.stat().st_mode)) == (None, 0o640)
    assert get_acl(new_path) == get_acl(reference_path)


def test_failed_acl_copy_does_not_grant_mask_to_group(path, monkeypatch):
    def deny(*_):
        raise PermissionError

    set_acl(path, ONE_USER_ACL)
    monkeypatch.setattr(os, "setxattr", deny)
    write_text(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="chown needs root")
def test_overwrite_by_another_user_keeps_access_of_owner_and_group(path, monkeypatch):
    os.chown(path, 1000, 2000)
    set_acl(path, [*ONE_USER_ACL[:2], (GROUP, 4, -1), *ONE_USER_ACL[3:]])
    monkeypatch.setattr(os, "chown", lambda *_: None)
    write_text(path)
    assert get_acl(path) == [
        (OWNER, 6, -1),
        (USER, 6, 1000),
        (USER, 6, 1234),
        (GROUP, 0, -1),
        (NAMED_GROUP, 4, 2000),
        (MASK, 6, -1),
        (OTHER, 0, -1),
    ]


def test_lock_file_has_acl_of_locked_file(path):
    set_acl(path, ONE_USER_ACL)
    with lock_file(path):
        assert get_acl(path.with_name(".model.knn.lock")) == ONE_USER_ACL


@pytest.mark.parametrize(("platform", "expected_mode"), [("linux", 0o700), ("win32", 0o777)])
def test_temporary_directory_inherits_acl_on_windows(path, monkeypatch, platform, expected_mode):
    """On Windows, mode 0o700 sets an owner-only ACL, which the output would keep."""
    modes, make_directory = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda *args: (modes.append(args[1]), make_directory(*args)))
    monkeypatch.setattr(sys, "platform", platform)
    write_text(path)
    assert modes == [expected_mode]
    assert list(Path(path.parent).iterdir()) == [path]

import os

import pytest

from nearkin import InputError, read_directory
from nearkin.io.media_directory import list_media_files


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_paths(files, root):
    return [os.path.relpath(file, root).replace(os.sep, "/") for file in files]


def test_read_directory_labels_files_by_top_level_subdirectory(tmp_path):
    create_files(tmp_path, "dog/b.JPG", "cat/2024/may/a.png", "cat/z.webp", "loose.gif")
    X, y = read_directory(tmp_path)
    expected = ["cat/2024/may/a.png", "cat/z.webp", "dog/b.JPG", "loose.gif"]
    assert list_relative_paths(X, tmp_path) == expected
    assert y.tolist() == ["cat", "cat", "dog", None]
    assert {file.role for file in X} == {"image"}


def test_read_directory_warns_about_skipped_files(tmp_path):
    system_files = ".DS_Store", "a/._1.wav", "a/Thumbs.db", "__MACOSX/a/1.wav", ".git/2.wav"
    create_files(tmp_path, "a/1.wav", "b/2.mp3", "a/notes.txt", "b/cover.jpg", *system_files)
    with pytest.warns(UserWarning, match="Skipped") as warnings:
        X, _ = read_directory(tmp_path)
    assert list_relative_paths(X, tmp_path) == ["a/1.wav", "b/2.mp3"]
    hidden_note, other_note = (str(warning.message) for warning in warnings)
    assert "5 hidden or system files" in hidden_note
    assert ".DS_Store" in hidden_note
    assert "notes.txt" in other_note
    assert "cover.jpg" in other_note


def test_links_add_no_file_twice_and_none_from_a_parent(tmp_path):
    create_files(tmp_path, "train/a/1.png", "train/b/2.png", "test/a/3.png", "extra/c/4.png")
    root = tmp_path / "train"
    links = {"a/loop": ".", "a/up": "../..", "a/other": "../b", "a/self": "self", "c": "../extra/c"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    listing = list_media_files(str(root))
    assert list_relative_paths(listing.files, root) == ["a/1.png", "b/2.png", "c/4.png"]
    assert listing.labels == ["a", "b", "c"]
    assert "Skipped 3 links" in listing.notes[0]


def test_audio_role_reads_videos_only_without_recordings(tmp_path):
    create_files(tmp_path, "a/1.webm", "b/2.mp4")
    assert [file.role for file in read_directory(tmp_path, role="audio")[0]] == ["audio"] * 2
    create_files(tmp_path, "a/3.wav")
    files = list_media_files(str(tmp_path), "audio").files
    assert list_relative_paths(files, tmp_path) == ["a/3.wav"]


def test_decomposed_directory_name_gives_composed_label(tmp_path):
    create_files(tmp_path, "cafe\u0301/1.png")
    assert read_directory(tmp_path)[1].tolist() == ["caf\xe9"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "holds no image, audio or video files"),
        (("a/1.heic",), r"only .*1\.heic"),
        (("train/a/1.png", "val/a/2.png"), "parts of a data set and not classes"),
    ],
)
def test_read_directory_rejects_layout(tmp_path, names, message):
    create_files(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        read_directory(tmp_path)


def test_read_directory_rejects_invalid_arguments(tmp_path):
    with pytest.raises(InputError, match="is not a directory"):
        read_directory(tmp_path / "absent")
    with pytest.raises(InputError, match="role must be"):
        read_directory(tmp_path, role="text")

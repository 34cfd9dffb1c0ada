"""Lists the media files below a directory, in which each subdirectory is a class."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError, warn_user
from nearkin.formatting import format_list, format_names, pluralize
from nearkin.tables.block_cells import MediaFile
from nearkin.tables.block_detection import SUFFIXES_BY_ROLE, get_role_from_suffix
from nearkin.tables.column_data import to_text
from nearkin.tables.column_spec import FILE_ROLES

# Operating systems and archivers create these, like the names that start with a dot.
_METADATA_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"})
_SPLIT_NAMES = frozenset(
    {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
)
# Without files of its own, a role reads the sound of videos, or the frames of animations.
_FALLBACK_SUFFIXES = {"image": (), "audio": SUFFIXES_BY_ROLE["video"], "video": (".gif",)}
_MAX_NAMED_PATHS = 3


class MediaListing(NamedTuple):
    """Files of one role, sorted by path."""

    files: list[MediaFile]
    labels: list[str | None]  # The name of each file's top-level subdirectory, if it is in one.
    notes: list[str]  # What was skipped, for display to the user.


def read_directory(
    path: str | os.PathLike[str], role: str | None = None
) -> tuple[AnyArray, AnyArray]:
    """List the images, recordings or videos below `path` as `(X, y)` for the Auto estimators.

    `X` holds paths that carry their role. `y` holds the name of each file's top-level
    subdirectory, or None for a file directly in `path`. No file is opened. `role` is "image",
    "audio" or "video", by default that of most files. Other files are skipped, with a warning.
    """
    if role is not None and role not in FILE_ROLES:
        raise InputError(f'role must be "image", "audio" or "video", not {role!r}.')
    if not os.path.isdir(path := os.fspath(path)):
        raise InputError(f'"{path}" is not a directory. Pass one with a subdirectory per class.')
    listing = list_media_files(path, role)
    check_not_split(path, listing)
    for note in listing.notes:
        warn_user(note)
    return np.fromiter(listing.files, object), np.array(listing.labels, object)


def is_media_path(path: str) -> bool:
    """Return whether `path` is a directory, or is named like an image, a recording or a video."""
    return path != "-" and (os.path.isdir(path) or get_role_from_suffix(path) is not None)


def list_media_files(path: str, role: str | None = None) -> MediaListing:
    """List the files of `role` below `path`, or `path` itself if it is no directory."""
    if not os.path.isdir(path):
        return MediaListing([MediaFile(path, role or str(get_role_from_suffix(path)))], [None], [])
    walker = _DirectoryWalker(path)
    entries = sorted(walker.iterate_files(), key=lambda entry: entry[0].split(os.sep))
    roles = [get_role_from_suffix(file) for file, _ in entries]
    role_counts = Counter[str](filter(None, roles))
    role = role or max(role_counts, key=role_counts.__getitem__, default=None)
    is_selected = [role is not None and other == role for other in roles]
    if role and not role_counts[role]:
        is_selected = [file.lower().endswith(_FALLBACK_SUFFIXES[role]) for file, _ in entries]
    selected = [entry for entry, keep in zip(entries, is_selected, strict=True) if keep]
    others = [file for (file, _), keep in zip(entries, is_selected, strict=True) if not keep]
    if not role or not selected:
        raise _create_empty_error(path, role, others)
    skipped_paths = {
        ("hidden or system file", ""): walker.hidden_paths,
        ("link", " to a parent or to a directory that is already listed"): walker.repeated_paths,
        ("file", f" whose suffix is not that of {role} files"): others,
    }
    notes = [
        f"Skipped {pluralize(len(paths), noun)}{reason}: {_format_paths(paths)}."
        for (noun, reason), paths in skipped_paths.items()
        if paths
    ]
    files = [MediaFile(file, role) for file, _ in selected]
    return MediaListing(files, [label for _, label in selected], notes)


def check_not_split(path: str, listing: MediaListing) -> None:
    """Raise `InputError` if the labels are names like train and test, with the classes below."""
    labels = sorted(set(filter(None, listing.labels)))
    if len(labels) < 2 or not _SPLIT_NAMES.issuperset(map(str.casefold, labels)):
        return
    depth = len(PurePath(path).parts) + 2
    if any(len(PurePath(file).parts) > depth for file in listing.files):
        example = next((label for label in labels if "train" in label.casefold()), labels[0])
        raise InputError(
            f'the subdirectories of "{path}" are {format_names(labels)}, which are parts of a data '
            f'set and not classes. Pass one of them, such as "{os.path.join(path, example)}".'
        )


class _DirectoryWalker:
    """Visits each directory once, and by its real path if that is below the root."""

    def __init__(self, root: str) -> None:
        self.hidden_paths, self.repeated_paths = list[str](), list[str]()
        self._root = root

    def iterate_files(self) -> Iterator[tuple[str, str | None]]:
        """Yield the path and the label of each file."""
        queue = deque[tuple[str, str | None]]([(self._root, None)])
        visited_paths = set(map(str, PurePath(os.path.realpath(self._root)).parents))
        while queue:
            directory, label = queue.popleft()
            if (real_path := os.path.realpath(directory)) in visited_paths:
                self.repeated_paths.append(directory)
                continue
            # A link to a parent of a linked directory would add the siblings of that directory.
            visited_paths.update([real_path, *map(str, PurePath(real_path).parents)])
            for entry in _scan_directory(directory):
                if entry.name.startswith(".") or entry.name.casefold() in _METADATA_NAMES:
                    self.hidden_paths.append(entry.path)
                elif not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                    yield entry.path, label
                else:  # Links wait until all real directories are done.
                    enqueue = queue.append if entry.is_symlink() else queue.appendleft
                    enqueue((entry.path, label or to_text(to_text(os.fsencode(entry.name)))))


def _scan_directory(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f'cannot list the directory "{path}": {error.strerror}.') from None


def _format_paths(paths: list[str]) -> str:
    return format_list([f'"{path}"' for path in sorted(paths)], _MAX_NAMED_PATHS)


def _create_empty_error(path: str, role: str | None, other_paths: list[str]) -> InputError:
    suffixes = [
        suffix
        for name, role_suffixes in SUFFIXES_BY_ROLE.items()
        for suffix in role_suffixes
        if role in (None, name)
    ]
    others = f", only {_format_paths(other_paths)}" if other_paths else ""
    return InputError(
        f'the directory "{path}" holds no {role or "image, audio or video"} files{others}. Their '
        f"names must end in one of {' '.join(suffixes)}. To read a table, name its file."
    )

"""Infers the roles of columns that hold arrays or paths. No file is opened."""

import os
from collections import Counter

import numpy as np

from nearkin.errors import warn_user
from nearkin.tables.block_cells import MediaFile, parse_array
from nearkin.tables.column_data import ColumnData, format_role
from nearkin.tables.column_spec import ColumnSpec, Role
from nearkin.tables.id_detection import sample_values
from nearkin.tables.number_parsing import is_missing_marker

SUFFIXES_BY_ROLE: dict[Role, tuple[str, ...]] = {
    "image": (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif",
              ".pbm", ".pgm", ".ppm"),
    "audio": (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff",
              ".au", ".caf", ".wma"),
    "video": (".mp4", ".m4v", ".mov", ".webm", ".avi", ".mkv", ".mpg", ".mpeg", ".wmv"),
}  # fmt: skip
_ROLES_BY_SUFFIX = {
    suffix: role for role, suffixes in SUFFIXES_BY_ROLE.items() for suffix in suffixes
}
# The fraction of a column's values that must agree. The others are invalid cells.
_MIN_MATCH_FRACTION = 0.9
# Texts such as "[0, 10]" that repeat more often than this are the levels of a category.
_MIN_UNIQUE_FRACTION = 0.5
# Lists of at least this many numbers are no levels, however often they repeat.
_MIN_NON_LEVEL_SIZE = 8


def get_role_from_suffix(path: str) -> Role | None:
    return _ROLES_BY_SUFFIX.get(os.path.splitext(path)[1].lower())


def detect_block(data: ColumnData) -> ColumnSpec | None:
    """Return the spec of a column of arrays or of `MediaFile`s, still without an extractor."""
    if data.kind not in ("label", "object") or data.is_categorical or not len(data.values):
        return None
    sample = sample_values(data.values)
    if files := [value for value in sample if isinstance(value, MediaFile)]:
        role = next(role for role in SUFFIXES_BY_ROLE if role == files[0].role)
        return ColumnSpec(data.name, role, f"{role} files")
    arrays = [array for array in map(parse_array, sample) if array is not None]
    if not arrays:
        return None
    if data.kind == "label":
        marker_count = sum(isinstance(value, str) and is_missing_marker(value) for value in sample)
        is_repeated = len(data.values) < _MIN_UNIQUE_FRACTION * data.count_values().sum()
        if len(arrays) < _MIN_MATCH_FRACTION * (len(sample) - marker_count) or (
            is_repeated and max(array.size for array in arrays) < _MIN_NON_LEVEL_SIZE
        ):
            return None
    shape, count = Counter(array.shape for array in arrays).most_common(1)[0]
    if len(shape) > 3:
        return ColumnSpec(data.name, "video", "arrays of frames")
    if len(shape) == 3 or (len(shape) == 2 and arrays[0].dtype == np.uint8):
        return ColumnSpec(data.name, "image", "arrays of pixels")
    if len(shape) == 2:
        return ColumnSpec(data.name, "series", "arrays with several channels")
    if count < _MIN_MATCH_FRACTION * len(arrays) or not shape[0]:
        return ColumnSpec(data.name, "series", "lists of numbers that differ in length")
    return ColumnSpec(data.name, "vector", f"vectors of {shape[0]:,} numbers")


def detect_undeclared_paths(labels: ColumnData) -> Role | None:
    """Return the role of a column whose values are named like media files, and advise it."""
    paths = [str(value).strip() for value in sample_values(labels.values)]
    roles = Counter(get_role_from_suffix(path) for path in paths if not is_missing_marker(path))
    role, count = roles.most_common(1)[0] if roles else (None, 0)
    if role is None or count < _MIN_MATCH_FRACTION * roles.total() or "://" in paths[0]:
        return None
    warn_user(
        f'Column "{labels.name}" holds paths of {role} files, which were not opened. To learn from '
        f"their content, fit with {format_role(labels.name, role)}."
    )
    return role

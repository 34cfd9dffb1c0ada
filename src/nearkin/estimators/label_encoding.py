"""Encodes class labels. Each output has sorted labels, and a column of codes that index them."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from nearkin.array_types import AnyArray, Ints
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked


def encode_labels(y: AnyArray) -> tuple[list[AnyArray], Ints]:
    """Validate `y`. Return each output's sorted labels, and codes of shape (rows, outputs)."""
    is_discrete = y.dtype.kind in "biuU"
    if not is_discrete:
        _check_labels(y)
    labels, codes = zip(*map(_encode_column, y.reshape(len(y), -1).T), strict=True)
    if is_discrete and 2 * len(labels[0]) > len(y):
        _check_labels(y)  # It can only warn that `y` looks like a regression target.
    return list(labels), np.column_stack(codes)


def _check_labels(y: AnyArray) -> None:
    try:
        check_classification_targets(y)
    except TypeError:  # Labels that cannot be sorted.
        for index, label in np.ndenumerate(y):
            if y.dtype == object and not isinstance(label, str):
                raise InputError(
                    f"The labels y must be all text or all numbers, but row {index[0]} has "
                    f"{label!r}. Correct the label, or leave the row out."
                ) from None
        raise


def _encode_column(column: AnyArray) -> tuple[AnyArray, Ints]:
    """Return the sorted labels and the codes, without sorting every row."""
    if column.dtype.kind in "iu" and 0 <= column.min() <= column.max() < len(column):
        used = np.bincount(column.astype(np.int64, copy=False)) > 0  # Much faster than hashing.
        return np.flatnonzero(used).astype(column.dtype), (np.cumsum(used) - 1)[column]
    is_object = column.dtype == object
    labels = np.array(sorted(set(column)), object) if is_object else np.unique(column)
    return labels, np.searchsorted(labels, column)


def _is_text(labels: AnyArray) -> bool:
    return labels.dtype.kind in "OSU"


def encode_known_labels(labels: list[AnyArray], y: AnyArray) -> Ints | None:
    """Return the codes of `y`, of shape (rows, outputs), or None if it has an unseen label."""
    codes = np.empty(y.shape, np.int64)
    for output, classes in enumerate(labels):
        column = y[:, output]
        if _is_text(classes) != _is_text(column):
            return None
        try:
            codes[:, output] = indices = classes.searchsorted(column)
        except TypeError:  # Objects that are not text.
            return None
        if classes.take(indices, mode="clip").tolist() != column.tolist():
            return None
    return codes


def parse_declared_classes(classes: Any, output_count: int) -> list[AnyArray]:
    """Parse the `classes` argument of `partial_fit`."""
    check_not_masked(classes, "classes")
    try:
        lists = [classes] if output_count == 1 else list(classes)
        arrays = [np.asarray(list(labels)) for labels in lists]
    except TypeError, ValueError:
        arrays = []
    if len(arrays) != output_count or not all(map(_are_valid_labels, arrays)):
        scope = "" if output_count == 1 else f" for each of the {output_count} outputs"
        raise InputError(f"classes must list labels{scope}, all text or all whole numbers.")
    return arrays


def _are_valid_labels(values: AnyArray) -> bool:
    if values.ndim != 1:
        return False
    if values.dtype.kind == "f":
        return bool(np.isfinite(values).all() and (values == values.round()).all())
    return values.dtype.kind in "biuU" and len(values) > 0


def merge_classes(old: list[AnyArray], new: list[AnyArray]) -> tuple[list[AnyArray], list[Ints]]:
    """Return, for each output, the union of the labels and a map from old codes to new ones."""
    labels = []
    for classes, added in zip(old, new, strict=True):
        if len(added) and _is_text(classes) != _is_text(added):
            raise InputError(
                f"The labels must be all text or all numbers, but {added[:1].tolist()[0]!r} would "
                f"join {classes[:1].tolist()[0]!r}. Give the new labels as the others were given."
            )
        labels.append(np.union1d(classes, added) if len(added) else classes)
    return labels, list(map(np.searchsorted, labels, old, strict=True))


def remap_codes(codes: Ints, code_maps: list[Ints]) -> Ints:
    """Translate each output's column of `codes` through its map."""
    return np.column_stack(list(map(np.take, code_maps, codes.T, strict=True)))


def add_outlier_label(classes: AnyArray, label: Any) -> tuple[AnyArray, int]:
    """Return `classes`, with `label` appended if it is not among them, and the index of `label`."""
    is_text = isinstance(label, str | bytes)
    if not np.isscalar(label) or (classes.dtype != object and is_text != _is_text(classes)):
        raise TypeError(
            f"outlier_label must be one label of the same kind as {classes[:1].tolist()[0]!r}, "
            f"not {label!r}."
        )
    if label in (labels := classes.tolist()):
        return classes, labels.index(label)
    promoted = np.append(classes, np.asarray(label))
    with np.errstate(invalid="ignore"):
        downcast = promoted.astype(classes.dtype)
    return downcast if (downcast == promoted).all() else promoted, len(classes)

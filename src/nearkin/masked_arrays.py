"""NumPy masked arrays as input. `np.asarray` drops a mask, and exposes the values under it."""

import sys
from typing import Any

import numpy as np

from nearkin.errors import InputError


def has_masked_values(values: Any) -> bool:
    """Say whether `values`, or an element of it if it is a list or tuple, has a masked value."""
    # No masked array exists until its module is imported, which NumPy defers.
    if type(values) is np.ndarray or "numpy.ma" not in sys.modules:
        return False
    if isinstance(values, list | tuple):
        is_nested = any(issubclass(cls, np.ma.MaskedArray) for cls in set(map(type, values)))
        return is_nested and any(map(has_masked_values, values))
    # `count_nonzero`, unlike `np.ma.is_masked`, accepts the mask of a structured array.
    return isinstance(values, np.ma.MaskedArray) and bool(np.count_nonzero(np.ma.getmask(values)))


def check_not_masked(values: Any, name: str) -> None:
    """Raise `InputError` if `values` has a masked value."""
    if has_masked_values(values):
        raise InputError(
            f"{name} has masked values, but does not allow missing values. "
            "Replace them with .filled(value), or leave their rows out."
        )


def fill_masked_values(values: Any, fill_value: Any = np.nan) -> Any:
    """Return `values` with `fill_value` for each masked value, in a dtype that holds both.

    Input without masked values is returned unchanged. A fill value of NaN becomes NaT among
    datetimes and durations, and None among values that are not floats.
    """
    if not has_masked_values(values):
        return values
    if isinstance(values, list | tuple):
        return [fill_masked_values(element, fill_value) for element in values]
    if names := values.dtype.names:
        columns = [np.asarray(fill_masked_values(values[name], fill_value)) for name in names]
        return np.asarray(np.rec.fromarrays(columns, names=names))
    data, mask = np.asarray(values), np.ma.getmaskarray(values)
    if fill_value == fill_value:
        return np.where(mask, np.float64(fill_value), data)[()]
    if data.dtype.kind in "fMm":
        return np.where(
            mask, np.array("nan" if data.dtype.kind == "f" else "NaT", data.dtype), data
        )[()]
    return np.where(mask, np.array(None), data.astype(object))[()]

"""Validation and scaling of `sample_weight` and `class_weight`."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.masked_arrays import check_not_masked
from nearkin.validation import check_choice, check_finite_array


def rescale_weights(weights: Floats) -> Floats:
    """Scale by a power of two, which keeps the ratios exact and prevents overflow of sums."""
    return np.ldexp(weights, -np.frexp(weights.max())[1])


def check_nonzero_weights(weights: Floats) -> None:
    """Raise `InputError` if all sample weights are 0."""
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least one row must have a weight.")


def validate_sample_weights(sample_weight: Any, row_count: int) -> Floats:
    """Return one validated weight per row, unscaled."""
    if sample_weight is None:
        return np.ones(row_count)
    check_not_masked(sample_weight, "sample_weight")
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weights.shape != (row_count,):
        raise InputError(
            f"sample_weight must hold one number for each of the {row_count} rows, "
            f"but its shape is {weights.shape}."
        )
    check_finite_array(weights[:, None], "sample_weight")
    if (weights < 0).any():
        raise InputError(
            f"sample_weight is negative at row {weights.argmin()}. Use 0 to leave a row out."
        )
    return weights


def compute_balanced_weights(totals: AnyArray) -> Floats:
    """Return the class weights that equalize all positive `totals`."""
    return np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)


def compute_class_weights(
    class_weight: Any, classes: AnyArray, class_indices: Ints, sample_weights: Floats
) -> Floats:
    """Return one validated weight per class, from a dict, "balanced" or None."""
    weights = validate_class_weight(class_weight, classes)
    if isinstance(class_weight, str):
        return compute_balanced_weights(np.bincount(class_indices, sample_weights, len(classes)))
    return weights


def validate_class_weight(class_weight: Any, classes: AnyArray) -> Floats:
    """Return the weights that `class_weight` specifies: all ones, unless it is a dict."""
    if not isinstance(class_weight, Mapping):
        if class_weight is not None:
            check_choice(class_weight, "class_weight", ["balanced"], "a dict, None or ")
        return np.ones(len(classes))
    labels = classes.tolist()
    # A fold may lack a class. But an unknown key together with a class that has no key is a typo.
    unknown, unweighted = class_weight.keys() - set(labels), set(labels) - class_weight.keys()
    if unknown and unweighted:
        raise InputError(
            f"class_weight names {sorted(unknown, key=str)}, which y does not hold, and leaves out "
            f"{sorted(unweighted)}. Use the labels of y as its keys."
        )
    weights = [class_weight.get(label, 1) for label in labels]
    if not all(isinstance(value, numbers.Real) and 0 <= float(value) < np.inf for value in weights):
        raise InputError(
            f"class_weight must hold finite numbers of 0 or more, not {class_weight!r}."
        )
    return np.array(weights, np.float64)

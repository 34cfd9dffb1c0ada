"""Interprets `class_weight`. A spec is its value for one output: a dict, "balanced" or None."""

from typing import Any

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.neighbors.sample_weights import rescale_weights, validate_class_weight


def expand_class_weight(class_weight: Any, output_count: int) -> list[Any]:
    """Return one spec per output."""
    if not isinstance(class_weight, list | tuple):
        return [class_weight] * output_count
    if len(class_weight) != output_count:
        raise InputError(
            f"class_weight is a list of {len(class_weight)}, but y has {output_count} "
            "output(s). Give one dict for each output."
        )
    return list(class_weight)


def is_balanced(spec: Any) -> bool:
    """Return whether the class weights depend on the class totals."""
    return isinstance(spec, str) and spec == "balanced"


def compute_fixed_class_weights(specs: list[Any], labels: list[AnyArray]) -> list[Floats]:
    """Return each output's class weights. They are uniform for a "balanced" spec."""
    return list(map(rescale_weights, map(validate_class_weight, specs, labels, strict=True)))


def compute_class_mask(specs: list[Any], weights: list[Floats], codes: Ints) -> AnyArray | bool:
    """Mark the rows of `codes` whose fixed class weights are all positive."""
    mask: AnyArray | bool = True
    for spec, class_weights, column in zip(specs, weights, codes.T, strict=True):
        if not is_balanced(spec) and not class_weights.all():
            mask = mask & (class_weights > 0)[column]
    return mask

"""Turns calibrated probabilities into predicted classes, by a threshold or by costs."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.parameter_names import format_parameter, is_command_line
from nearkin.tables.class_spellings import match_boolean_class
from nearkin.tables.column_data import to_text
from nearkin.tables.matching import UNSEEN, LevelMatcher

RULE_PARAMETERS = ("threshold", "costs")


class ThresholdRule(NamedTuple):
    """Predicts `class_index` if its probability is at least `threshold`."""

    class_index: int
    threshold: float

    def decide_classes(self, probabilities: Floats) -> Ints:
        """Below the threshold, return the most probable other class: an update can add some."""
        scores = probabilities.copy()
        is_flagged = probabilities[:, self.class_index] >= self.threshold
        scores[:, self.class_index] = np.where(is_flagged, np.inf, -np.inf)
        return scores.argmax(axis=1)


class CostRule(NamedTuple):
    """The Bayes decision, where `costs[i]` is the cost of misclassifying a row of class i."""

    costs: Floats

    def decide_classes(self, probabilities: Floats) -> Ints:
        """Maximize cost x probability, which minimizes the expected cost. Ties go to the first."""
        return (probabilities * self.costs).argmax(axis=1)


type DecisionRule = ThresholdRule | CostRule


def check_rule_parameters(threshold: Any, costs: Any) -> None:
    """Validate what does not depend on the classes."""
    if threshold is not None and costs is not None:
        remedy = "Omit one" if is_command_line() else "Set one of them to None"
        raise InputError(
            f"{format_parameter('threshold')} and {format_parameter('costs')} cannot be combined, "
            f"because each determines the predicted class. {remedy}."
        )
    if threshold is not None and not (_has_values_below(threshold, 1) and len(threshold) == 1):
        raise InputError(
            "threshold must map one class to a probability between 0 and 1, as in "
            f'threshold={{"bad": 0.1}}, not {threshold!r}.'
        )
    if costs is not None and not _has_values_below(costs, math.inf):
        raise InputError(
            f'costs must map classes to finite numbers above 0, as in costs={{"bad": 8}}, '
            f"not {costs!r}."
        )


def _has_values_below(mapping: Any, limit: float) -> bool:
    return isinstance(mapping, Mapping) and all(
        isinstance(value, numbers.Real) and 0 < float(value) < limit for value in mapping.values()
    )


def check_rule_classes(threshold: Any, costs: Any, classes: AnyArray) -> None:
    """Raise `InputError` unless each key names another one of `classes`."""
    name, keys = format_parameter("threshold" if threshold else "costs"), threshold or costs or {}
    indices = _find_class_indices(list(keys), classes)
    if unknown := [key for key, index in zip(keys, indices, strict=True) if index is None]:
        raise InputError(
            f"{name} names {format_names(unknown)}, but the classes are "
            f"{format_names(classes.tolist())}. Use one of those."
        )
    if repeated := [key for key, i in zip(keys, indices, strict=True) if indices.count(i) > 1]:
        raise InputError(f"{name} names one class as {format_names(repeated)}. Keep one entry.")
    if threshold and len(classes) > 2:
        raise InputError(
            f"{name} needs two classes, but there are {len(classes):,}. "
            f"Use {format_parameter('costs')} instead."
        )


def create_decision_rule(threshold: Any, costs: Any, classes: AnyArray) -> DecisionRule | None:
    """Return None if the most probable class is predicted.

    A key that is not in `classes` is skipped, since an update can remove a class.
    """
    if not (entries := threshold or costs):
        return None
    pairs = zip(_find_class_indices(list(entries), classes), entries.values(), strict=True)
    if not (values := {index: float(value) for index, value in pairs if index is not None}):
        return None
    if threshold:
        return ThresholdRule(*values.popitem())
    return CostRule(np.array([values.get(index, 1.0) for index in range(len(classes))]))


def _find_class_indices(keys: list[Any], classes: AnyArray) -> list[int | None]:
    """Match `keys` by value or else as a file's labels are matched, so that "1" finds 1."""
    labels = classes.tolist()
    indices = {label: index for index, label in enumerate(labels)}
    if not (inexact_keys := [key for key in keys if key not in indices]):
        return [indices[key] for key in keys]
    codes = LevelMatcher(list(map(to_text, labels))).find_codes(list(map(to_text, inexact_keys)))
    matches = {
        key: indices.get(match_boolean_class(key, labels)) if code == UNSEEN else code
        for key, code in zip(inexact_keys, codes.tolist(), strict=True)
    }
    return [matches[key] if key in matches else indices[key] for key in keys]

"""Compares two models attribute by attribute, to detect state that a model file omits."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric

import nearkin
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.state import FittedState


def get_members(value):
    """Return the members of `value` by name, or None if it is a leaf."""
    if isinstance(value, nearkin.Index):
        return value.__getstate__()
    if isinstance(value, Mapping):
        return value
    if isinstance(value, FittedState):  # These two are rebuilt from the snapshot.
        return vars(value) | {"reference_set": None, "aggregator": None}
    if isinstance(value, NeighborsBase):
        return vars(value) | {"snapshot": value._create_snapshot()}
    if isinstance(value, DistanceMetric):
        return dict(enumerate(value.__getstate__()))
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if issparse(value):
        return {name: getattr(value, name) for name in ("shape", "data", "indices", "indptr")}
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if not type(value).__module__.startswith(("nearkin", "sklearn.impute")):
        return None
    return {
        name: member
        for name, member in vars(value).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def assert_deep_equal(left, right, location="model"):
    members = get_members(left)
    if members is not None:
        assert issparse(left) or isinstance(left, Mapping) or type(left) is type(right), location
        right_members = get_members(right)
        assert members.keys() == right_members.keys(), (
            f"{location}: {members.keys() ^ right_members.keys()}"
        )
        for name, member in members.items():
            assert_deep_equal(member, right_members[name], f"{location}.{name}")
    elif isinstance(left, np.ndarray) and left.dtype == object:
        assert (right.dtype, right.shape) == (left.dtype, left.shape), location
        assert_deep_equal(list(left.flat), list(right.flat), location)
    elif isinstance(left, np.ndarray):
        np.testing.assert_array_equal(right, left, location, strict=True)
    else:
        assert left == right or (left != left and right != right), location


def iterate_optional_fields(value):
    """Yield each dataclass field within `value` that has a default, and whether it differs."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            default = field.default
            if field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            if default is not dataclasses.MISSING:
                yield field, repr(getattr(value, field.name)) != repr(default)
    for member in (get_members(value) or {}).values():
        yield from iterate_optional_fields(member)

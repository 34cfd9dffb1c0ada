"""Validates and applies the parameter `roles`, which overrides type inference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter
from nearkin.tables import matching, type_inference
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.column_spec import BLOCK_ROLES, ColumnSpec, Role
from nearkin.tables.datetimes import DATE_ORDERS
from nearkin.tables.invalid_cells import report_invalid_cells
from nearkin.tables.matching import UNSEEN, format_suggestion, sort_naturally
from nearkin.tables.number_parsing import find_missing_markers, is_missing_marker
from nearkin.tables.type_inference import add_calendar_features, create_typed_spec

# The name of a role, or the levels of an ordered category from lowest to highest.
RoleOverride = str | tuple[str, ...]

# The `ColumnSpec.reason` of a role from `roles`. It is part of the model file format: saved models
# are compared with it, so a new value needs a migration.
SET_BY_USER = "set by hand"

_ROLE_CHOICES = (*get_args(Role), *DATE_ORDERS)


def resolve_overrides(
    roles: Mapping[Any, Any] | None, names: Sequence[str]
) -> dict[int, RoleOverride]:
    """Validate `roles`, and key it by column index."""
    if roles is None:
        return {}
    if not isinstance(roles, Mapping):
        raise InputError(f'roles must be a dict such as {{"zip": "category"}}, not {roles!r}.')
    entries = resolve_column_keys(roles, names, "roles")
    return {index: _validate_role(role, names[index]) for index, role in entries.items()}


def resolve_column_keys(
    mapping: Mapping[Any, Any], names: Sequence[str], parameter: str
) -> dict[int, Any]:
    """Key `mapping`, the value of `parameter`, by column index in place of name or position."""
    matcher = matching.NameMatcher(names)
    entries: dict[int, Any] = {}
    for key, value in mapping.items():
        index = matcher.find_index(str(key))
        if isinstance(key, int | np.integer) and (index is None or 0 <= key < len(names)):
            if index not in (None, key):
                raise InputError(
                    f"{parameter} key {key} is both a column position and the label of the column "
                    f"at position {index}. Pass the label as text, as in {str(key)!r}."
                )
            if not 0 <= key < len(names):
                raise InputError(
                    f"{parameter} names column {key}, but X's columns run from 0 to "
                    f"{len(names) - 1}."
                )
            index = int(key)
        elif index is None:
            hint = format_suggestion(str(key), names) or " Correct the name, or remove the entry."
            raise InputError(f'{parameter} names "{key}", but X has no such column.{hint}')
        if index in entries:
            raise InputError(f'{parameter} names column "{names[index]}" twice. Keep one entry.')
        entries[index] = value
    return entries


def _validate_role(role: Any, name: str) -> RoleOverride:
    parameter = format_parameter("roles")
    if isinstance(role, list | tuple):
        levels = tuple(map(to_text, role))
        if not levels or len(set(levels)) < len(levels):
            raise InputError(f'{parameter} must list each level of "{name}" once, lowest first.')
        return levels
    if not isinstance(role, str) or role not in _ROLE_CHOICES:
        raise InputError(
            f'{parameter} gives "{name}" the unknown role {role!r}.'
            f"{format_suggestion(str(role), _ROLE_CHOICES)} "
            f"Choose from {', '.join(_ROLE_CHOICES)}, or list the column's levels in order."
        )
    return role


def apply_override(data: ColumnData, override: RoleOverride) -> tuple[ColumnSpec, ColumnData]:
    """Return the spec for the role `override`, and `data` with any text parsed."""
    if override in BLOCK_ROLES:
        return ColumnSpec(data.name, override, SET_BY_USER), data
    data.check_scalar_cells()
    if isinstance(override, str) and override not in ("category", "ordered", "boolean"):
        spec, data = add_calendar_features(*_parse_as_role(data, override))
        return replace(spec, reason=SET_BY_USER), data
    labels = data.to_labels()
    if override == "category":
        return replace(type_inference.create_category_spec(labels), reason=SET_BY_USER), labels
    if override == "boolean":
        return ColumnSpec(labels.name, "boolean", SET_BY_USER, _get_boolean_levels(labels)), labels
    if isinstance(override, str):
        override = labels.ordered_levels or sort_naturally(set(labels.texts))
    spec = ColumnSpec(labels.name, "ordered", SET_BY_USER, override)
    is_unseen = spec.level_matcher.find_codes(labels.texts) == UNSEEN
    is_invalid = is_unseen & ~find_missing_markers(labels.texts)
    problem = f"is not among the levels listed in {format_parameter('roles')}."
    report_invalid_cells(labels, is_invalid, problem, " A new level must be added there.")
    return spec, labels


def _parse_as_role(data: ColumnData, role: str) -> tuple[ColumnSpec, ColumnData]:
    if role == "number" and data.kind not in ("label", "datetime"):
        return create_typed_spec(data.name, "number"), data
    if role == "time" and data.kind == "duration":
        return create_typed_spec(data.name, "time"), data
    day_first = DATE_ORDERS.get(role)
    if data.kind == "datetime" and role not in ("number", "time"):
        spec = create_typed_spec(data.name, "datetime", data.zone)
        return replace(spec, day_first=day_first), data
    if day_first is None:
        candidate = type_inference.PARSERS_BY_ROLE[role](data.to_labels())
    else:
        candidate = type_inference.try_parse_dates(data.to_labels(), day_first)
    return candidate.spec, candidate.apply_result("")


def _get_boolean_levels(labels: ColumnData) -> tuple[str, ...]:
    levels = sort_naturally({text for text in labels.texts if not is_missing_marker(text)})
    if all(matching.parse_boolean(text) != UNSEEN for text in levels):
        return type_inference.find_boolean_levels(labels) or ("False", "True")
    if len(levels) != 2:
        raise InputError(
            f'column "{labels.name}" cannot be boolean: it needs two different values, '
            f'and has {len(levels):,}. Give it the role "category".'
        )
    return levels

"""Chooses the extractor of each block column from its role and `encoders`, and serializes it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.features.extractor import Extractor
from nearkin.features.text import TextExtractor
from nearkin.features.vectors import MAX_VECTOR_LENGTH, VectorExtractor
from nearkin.parameter_names import format_parameter
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.block_cells import resolve_cells
from nearkin.tables.column_data import ColumnData, format_role
from nearkin.tables.column_spec import BLOCK_ROLES, FILE_ROLES, ColumnSpec
from nearkin.tables.extraction import Cell, CellExtractor
from nearkin.tables.role_overrides import resolve_column_keys
from nearkin.tables.schema import Schema
from nearkin.tables.table_source import TableSource, open_single_column, open_source
from nearkin.tuning.settings import Settings

_ENCODER_ROLES = ("text", *FILE_ROLES)
_BUILT_IN_TYPES: dict[str, type[Extractor]] = {"text": TextExtractor, "vector": VectorExtractor}


def open_training_source(X: Any, settings: Settings) -> TableSource:
    """Wrap `X`, which may be a bare sequence of texts, or of cells whose role is declared."""
    roles = settings.roles if isinstance(settings.roles, Mapping) else {}
    is_declared = list(roles) == [0] and roles[0] in BLOCK_ROLES
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    has_strings = is_flat and any(isinstance(cell, str | os.PathLike) for cell in X)
    return open_single_column(X) if is_declared or has_strings else open_source(X)


def get_encoder_name(settings: Settings, names: Sequence[str], index: int, role: str) -> str | None:
    """Return the pretrained encoder of the column at `index`, if it has one."""
    if isinstance(encoders := settings.encoders, Mapping):
        encoders = resolve_column_keys(encoders, names, "encoders").get(index)
    return os.fspath(encoders) if encoders and role in _ENCODER_ROLES else None


def attach_extractor(
    settings: Settings, names: Sequence[str], index: int, spec: ColumnSpec, data: ColumnData
) -> ColumnSpec:
    """Return `spec` with an extractor that suits the training cells in `data`."""
    if not data.get_present_mask().any():
        return ColumnSpec(spec.name, "constant", "always empty")
    encoder = get_encoder_name(settings, names, index, spec.role)
    if spec.role == "text" and encoder is None:
        return replace(spec, extractor=TextExtractor())
    cells = [cell for cell in resolve_cells(spec.role, data)[1] if cell is not None]
    if not cells:
        expected = "paths or arrays" if spec.role in FILE_ROLES else "lists of numbers"
        raise InputError(
            f'column "{spec.name}" has the role "{spec.role}", but holds no {expected}. '
            "Give it another role."
        )
    if spec.role == "vector":
        return replace(spec, extractor=_create_vector_extractor(spec.name, cells))
    from nearkin.features.registry import create_extractor

    extractor = create_extractor(spec.role, cells, encoder, settings.create_rng())
    return replace(spec, extractor=extractor)


def _create_vector_extractor(name: str, cells: Sequence[Cell]) -> VectorExtractor:
    length = Counter(np.asarray(cell).size for cell in cells).most_common(1)[0][0]
    if not 0 < length <= MAX_VECTOR_LENGTH:
        raise InputError(
            f'column "{name}" holds vectors of {length:,} numbers, but their length must be from 1 '
            f"to {MAX_VECTOR_LENGTH:,}. Pass {format_role(name, 'series')} or leave it out."
        )
    return VectorExtractor(length)


def check_encoders_used(settings: Settings, schema: Schema) -> None:
    """Raise `InputError` for an entry of `encoders` that applies to no column."""
    parameter, columns = format_parameter("encoders"), schema.columns
    if isinstance(settings.encoders, Mapping):
        names = [column.name for column in columns]
        for index in resolve_column_keys(settings.encoders, names, "encoders"):
            if (column := columns[index]).role not in _ENCODER_ROLES:
                raise InputError(
                    f'{parameter} names column "{column.name}", whose role is "{column.role}". An '
                    f"encoder needs one of the roles {', '.join(_ENCODER_ROLES)}: pass, for "
                    f"example, {format_role(column.name, 'image')}."
                )
    elif settings.encoders and not any(column.role in _ENCODER_ROLES for column in columns):
        raise InputError(
            f"{parameter} is given, but no column has one of the roles "
            f"{', '.join(_ENCODER_ROLES)}. Declare one with {format_parameter('roles')}."
        )


def serialize_extractor(extractor: CellExtractor) -> dict[str, Any]:
    assert isinstance(extractor, Extractor)
    return {"type": extractor.type_name, "parameters": extractor.serialize()}


def deserialize_extractor(reader: FieldReader) -> Extractor:
    type_name = reader.read_value("type", str)
    if (extractor_type := _BUILT_IN_TYPES.get(type_name)) is None:
        from nearkin.features.registry import get_extractor_type

        try:
            extractor_type = get_extractor_type(type_name)
        except KeyError:
            reader.check_field(False, "type", "has an unknown value")
            raise
    return extractor_type.deserialize(reader.read_object("parameters"))

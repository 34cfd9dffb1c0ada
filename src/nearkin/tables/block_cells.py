"""Reads the cells of a block column, which are texts, paths or arrays, into a `FeatureBlock`."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.tables.column_data import ColumnData, to_text
from nearkin.tables.column_spec import FILE_ROLES, ColumnSpec
from nearkin.tables.extraction import Cell, Extraction
from nearkin.tables.feature_block import FeatureBlock
from nearkin.tables.invalid_cells import report_unreadable_cells
from nearkin.tables.number_parsing import is_missing_marker
from nearkin.tables.sentinels import mask_missing_values


@dataclass(frozen=True)
class MediaFile:
    """A path that declares its column's role. Unlike a string, it keeps it in any container."""

    path: str
    role: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, eq=False, slots=True)
class ExtractedCell:
    """What a model stores in place of a file or an array."""

    name: str  # The path as it was given, the text, or the shape of the array.
    features: AnyArray
    preview: bytes

    def __str__(self) -> str:
        return self.name


def parse_array(value: Any) -> AnyArray | None:
    """Return a numeric array, also from its JSON text, or None if `value` is neither."""
    if isinstance(value, np.ndarray):
        return value
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return None
    try:
        items = json.loads(value)
        # A string would be converted too, and `null` becomes NaN.
        return None if '"' in value else np.array(items, np.float64)
    except ValueError, TypeError, OverflowError, RecursionError:
        return None


def format_cell(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array of {' x '.join(map(str, value.shape))}"
    return os.fsdecode(value) if isinstance(value, os.PathLike) else to_text(value)


def resolve_cells(role: str, data: ColumnData) -> tuple[ColumnData, list[Cell | None]]:
    """Return `data` with codes, and each of its values as an extractor takes it, or else None."""
    data = data if data.kind == "object" and role != "text" else data.to_labels()
    if role == "text":
        return data, list(data.texts)
    is_missing = [isinstance(value, str) and is_missing_marker(value) for value in data.values]
    data = data.drop_unused_values(np.array(is_missing, bool))
    directory = Path(data.origin.directory if data.origin else "")

    def resolve_cell(value: Any) -> Cell | None:
        if (array := parse_array(value)) is not None:
            return array
        if role not in FILE_ROLES or not isinstance(value, str | os.PathLike):
            return None
        # The file system may distinguish forms that `to_text` would normalize.
        return directory / (value.strip() if isinstance(value, str) else os.fsdecode(value))

    return data, list(map(resolve_cell, data.values))


def read_block(
    spec: ColumnSpec, column_index: int, data: ColumnData, threads: int | None, is_for_storage: bool
) -> FeatureBlock:
    """Extract the features of `data`. An unreadable cell is reported, and becomes missing."""
    assert spec.extractor is not None
    needs_scaling = spec.extractor.needs_scaling
    if data.kind == "object" and len(data.values) and isinstance(data.values[0], ExtractedCell):
        assert data.codes is not None
        features = np.stack([cell.features for cell in data.values])
        stored_cells = data if is_for_storage else None
        return FeatureBlock(column_index, features, data.codes, needs_scaling, stored_cells)
    data, cells = resolve_cells(spec.role, mask_missing_values(data, spec.missing_values))
    indices = [index for index, cell in enumerate(cells) if cell is not None]
    valid_cells = [cell for cell in cells if cell is not None]
    extraction = spec.extractor.extract(valid_cells, threads, is_for_storage)
    expected = "a path or an array" if spec.role in FILE_ROLES else "a list of numbers"
    errors = {index: f"is not {expected}" for index, cell in enumerate(cells) if cell is None}
    errors |= {indices[index]: reason for index, reason in extraction.errors.items()}
    messages = {i: f'"{format_cell(data.values[i])}" {reason}' for i, reason in errors.items()}
    report_unreadable_cells(data, messages, all(type(data.values[i]) is MediaFile for i in errors))
    codes = np.full(len(cells), -1)
    codes[indices] = np.arange(len(indices))
    codes[list(errors)] = -1
    codes = data.expand_to_rows(codes, -1)
    block = FeatureBlock(column_index, extraction.features, codes, needs_scaling)
    if not is_for_storage:
        return block
    if block.is_sparse:  # A text takes less space than its n-grams.
        return replace(block, stored_cells=ColumnData(data.name, "label", data.values[indices]))
    originals = zip(data.values[indices], valid_cells, strict=True)
    names = [
        format_cell(cell if isinstance(cell, np.ndarray) else value) for value, cell in originals
    ]
    return replace(block, stored_cells=_build_stored_cells(data.name, names, extraction))


def _build_stored_cells(column_name: str, names: list[str], extraction: Extraction) -> ColumnData:
    previews = extraction.previews or [b""] * len(names)
    cells = map(ExtractedCell, names, extraction.features, previews, strict=True)
    return ColumnData(column_name, "object", np.fromiter(cells, object, len(names)))

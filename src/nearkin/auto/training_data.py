"""Stores the training rows in their original values.

Ids are not features and are often personal data, so they are not stored. The exception is the one
id column that identifies the rows in explanations, audits and `--forget`. Of a file or an array,
only the name, the features and a preview are stored.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.block_detection import get_role_from_suffix
from nearkin.tables.column_data import ColumnData
from nearkin.tables.column_spec import FILE_ROLES, ColumnSpec
from nearkin.tables.conversion import encode_numbers, normalize_values
from nearkin.tables.id_detection import has_id_name
from nearkin.tables.matching import NameMatcher
from nearkin.tables.raw_table import RawBlock, RawTable
from nearkin.tables.role_overrides import SET_BY_USER
from nearkin.tables.schema import Schema
from nearkin.tables.table_source import TableSource, open_source
from nearkin.tables.type_inference import infer_column

_NAME_SAMPLE_SIZE = 100


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The training rows. A row's index is its position here, and its id never changes."""

    table: RawTable  # Has every input column. Those that are not stored are all missing.
    targets: AnyArray  # Class indices, or numeric targets.
    weights: Floats  # As given, without class weights.
    group_labels: RawTable | None  # Has one column.
    row_ids: Ints  # Ascending. The public API calls them row numbers.
    next_row_id: int
    has_custom_index: bool = False  # Whether some rows had a pandas index other than their ids.

    def __len__(self) -> int:
        return len(self.row_ids)

    @cached_property
    def groups(self) -> Ints | None:
        """Each row's group index. A row without a label is a group of its own."""
        if self.group_labels is None:
            return None
        labels = self.group_labels.get_column(0).to_labels()
        levels, level_indices = np.unique(np.array(labels.texts, object), return_inverse=True)
        codes = labels.expand_to_rows(level_indices, -1)
        codes = np.where(codes < 0, len(levels) + np.arange(len(codes)), codes)
        return np.unique(codes, return_inverse=True)[1]

    def ids_to_indices(self, row_ids: Ints) -> Ints:
        """Return the indices of `row_ids`, all of which must exist."""
        return np.searchsorted(self.row_ids, row_ids)

    def take_rows(self, indices: Ints) -> Self:
        """Copy the rows at the ascending `indices`, and no value of any other row."""
        return replace(
            self,
            table=self.table.take(indices),
            targets=self.targets[indices],
            weights=self.weights[indices],
            group_labels=None if self.group_labels is None else self.group_labels.take(indices),
            row_ids=self.row_ids[indices],
        )


def _is_pandas_index(value: Any) -> bool:
    """Test the type of `value` without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Index)


def check_not_pandas_index(rows: Any) -> None:
    """Reject index labels, which could select other rows if they were read as row ids."""
    if _is_pandas_index(rows):
        raise InputError(
            "forget takes row numbers, but rows is a pandas index, whose labels the model does not "
            "store. Pass X.index.get_indexer(labels), where X has all the rows that the model was "
            "given, in that order. Nothing was forgotten."
        )


def has_custom_index(X: Any, first_id: int) -> bool:
    """Return whether `X` has a pandas index that differs from the ids that its rows get."""
    index: Any = getattr(X, "index", None)
    return _is_pandas_index(index) and not np.array_equal(index, first_id + np.arange(len(index)))


def is_stored(table: RawTable, position: int) -> bool:
    """Return whether `table` has values of the column at `position`."""
    return any(block.matrix is not None or block.columns[position] for block in table.blocks)


def get_id_position(schema: Schema, table: RawTable) -> int | None:
    """Return the position of the column that identifies a fitted model's rows, if any."""
    id_positions = (index for index, column in enumerate(schema.columns) if column.role == "id")
    return next((index for index in id_positions if is_stored(table, index)), None)


def get_name_position(schema: Schema, table: RawTable) -> int | None:
    """Like `get_id_position`, but the rows of a model of files alone are named by their paths."""
    if (position := get_id_position(schema, table)) is not None:
        return position
    positions = [index for index, column in enumerate(schema.columns) if column.is_used]
    if len(positions) != 1 or schema.columns[positions[0]].role not in FILE_ROLES:
        return None
    sample = table.get_texts(positions[0], np.arange(min(len(table), _NAME_SAMPLE_SIZE)))
    return positions[0] if any(map(get_role_from_suffix, sample)) else None  # Else, arrays.


def choose_id_position(schema: Schema, positions: Iterable[int]) -> int | None:
    """Return the first of `positions` that was given the role "id", or else is named like an id."""
    id_positions = [index for index in positions if schema.columns[index].role == "id"]
    by_role = [index for index in id_positions if schema.columns[index].reason == SET_BY_USER]
    by_name = [index for index in id_positions if has_id_name(schema.columns[index].name)]
    return next(iter(by_role or by_name), None)


def get_unstored_positions(schema: Schema, id_position: int | None) -> set[int]:
    """Return the positions of the columns of which only the name is stored."""
    return {index for index, spec in enumerate(schema.columns) if _is_unstored(spec)} - {
        id_position
    }


def _is_unstored(column: ColumnSpec) -> bool:
    return not column.is_used and column.role != "constant"


class _CachedSource(TableSource):
    @cached_property
    def read_numeric(self) -> Callable[[int, str], ColumnData]:
        return self.read_column if self.records is None else cache(self.records.read_numeric)


def open_cached_source(X: Any) -> TableSource:
    """Open a table whose columns are read twice: to be parsed, and to be stored."""
    source = open_source(X)
    return _CachedSource(*source._replace(read_column=cache(source.read_column)))


def _read_column(source: TableSource, position: int, column: ColumnSpec) -> ColumnData:
    """Read a file's numeric strings as numbers, which take less memory, unless an id changes."""
    if column.role in ("number", "id"):
        data = source.read_numeric(position, column.name)
        if column.role == "number" or data.kind != "number":
            return data
        if not ((data.values > np.floor(data.values)) | (np.abs(data.values) > 2**53)).any():
            return data
    return source.read_column(position, column.name)


def _is_id_or_block(data: ColumnData) -> bool:
    try:
        return data.kind == "label" and _is_unstored(infer_column(data, False, False)[0])
    except InputError:  # Numbers or dates with an invalid value.
        return False


def _mask_invalid_values(column: ColumnSpec, data: ColumnData, numbers: AnyArray) -> ColumnData:
    """Mask the values that are NaN in `numbers`, but would parse as numbers once they are stored.

    An example is "1,5" among decimal points, which is invalid in training but valid in a query.
    """
    if not len(rows := np.flatnonzero(np.isnan(numbers) & data.get_present_mask())):
        return data
    stored = replace(data.take(rows), origin=None, is_stored=True)
    if not len(rows := rows[~np.isnan(encode_numbers(column, stored, "float64")[0])]):
        return data
    codes = data.expand_to_rows(np.arange(len(data.values)), -1)
    codes[rows] = -1
    return replace(data, codes=codes).drop_unused_values()


def build_raw_block(
    source: TableSource,
    schema: Schema,
    rows: Ints | None,
    features: FeatureTable | None,
    destination: RawTable | None,
    id_position: int | None = None,
) -> RawBlock:
    """Copy the ascending `rows` of `source`, or all, with the columns in the order of `schema`.

    The copy parses to `features`, and can be appended to `destination`. Unused columns may be
    absent. One id column is stored: that of `destination`, `id_position`, or else the default.
    Block columns are copied from `features`, which must have been parsed for storage.
    """
    columns, row_count = schema.columns, source.shape[0] if rows is None else len(rows)
    rows = None if row_count == source.shape[0] else rows
    positions: list[int | None] = list(range(len(columns)))
    if (names := schema.match_names(source)) is not None:
        matcher = NameMatcher(names, exact_only={column.name for column in columns})
        positions = [matcher.find_index(column.name) for column in columns]
    if destination is not None:
        id_position = get_id_position(schema, destination)
    elif id_position is None:
        id_position = choose_id_position(schema, range(len(columns)))
    for index in get_unstored_positions(schema, id_position):
        positions[index] = None
    accepts_matrix = destination is None or destination.blocks[0].matrix is not None
    accepts_matrix &= not schema.block_sources
    if source.matrix is not None and accepts_matrix and None not in positions:
        return RawBlock.from_matrix(source.matrix, rows)
    numeric_indices = {position: index for index, position in enumerate(schema.numeric_sources)}

    def copy_column(index: int, position: int | None) -> ColumnData | None:
        if position is None:
            return None
        if columns[index].extractor:
            return None if features is None else features.get_block(index).to_stored_column()
        data = _read_column(source, position, column := columns[index])
        data = data if rows is None else data.take(rows)
        if data.kind == "object":  # Arrays in a column that is not used.
            return None
        if features is not None and column.role == "number":
            numbers = features.table.numbers[:, numeric_indices[index]]
            data = _mask_invalid_values(column, data, numbers)
        if destination is None:
            return normalize_values(column, data, data.kind, data.zone)
        # A column that was constant or empty in training is stored for a refit to use.
        if column.role == "constant" and _is_id_or_block(data):
            return None
        return normalize_values(column, data, *destination.get_kind_and_zone(index))

    return RawBlock.from_columns([copy_column(*pair) for pair in enumerate(positions)], row_count)


def build_raw_table(
    source: TableSource,
    schema: Schema,
    rows: Ints | None = None,
    features: FeatureTable | None = None,
    id_position: int | None = None,
) -> RawTable:
    """Return a table of one block. See `build_raw_block` for the parameters."""
    block = build_raw_block(source, schema, rows, features, None, id_position)
    return RawTable(tuple(column.name for column in schema.columns), schema.has_names, (block,))

"""`Schema`: the column specs that are inferred from training rows, and applied to any rows."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.tables.block_cells import read_block
from nearkin.tables.column_data import ColumnData
from nearkin.tables.column_spec import BLOCK_ROLES, EXCLUDED_ROLES, ColumnSpec
from nearkin.tables.conversion import encode_codes, encode_numbers
from nearkin.tables.feature_block import FeatureBlock
from nearkin.tables.invalid_cells import collect_invalid_cells
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.role_overrides import SET_BY_USER, apply_override, resolve_overrides
from nearkin.tables.row_encoder import SCALAR_ROLES, RowEncoder
from nearkin.tables.sentinels import mask_missing_values
from nearkin.tables.table_source import TableSource, open_single_column, open_source
from nearkin.tables.type_inference import create_typed_spec, detect_constant, infer_column


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """Parsed rows. `numbers` may be the caller's own array, so it must never be written to."""

    numbers: AnyArray  # A float matrix, with NaN for a missing value.
    codes: AnyArray  # An int32 matrix of level codes, `MISSING` and `UNSEEN`.
    blocks: tuple[FeatureBlock, ...] = ()  # One per used text, media or vector column.

    def __len__(self) -> int:
        return len(self.numbers)

    def take_rows(self, rows: Any) -> ParsedTable:
        """Select `rows`: indices, a mask or a slice."""
        blocks = tuple(block.take_rows(rows) for block in self.blocks)
        return ParsedTable(self.numbers[rows], self.codes[rows], blocks)

    def list_matrices(self) -> list[Any]:
        """Return dense or sparse matrices whose rows are all equal only for duplicate rows."""
        return [self.numbers, self.codes, *(block.to_matrix() for block in self.blocks)]


@dataclass(frozen=True, repr=False)
class Schema:
    """How each input column is parsed."""

    columns: tuple[ColumnSpec, ...]
    has_names: bool
    dtype: str = "float64"  # Of `ParsedTable.numbers`, whatever the dtype of a query.
    target_unit: str | None = None  # Of a regression target typed as text: see `ColumnSpec.unit`.
    # Whether the training frame had the default column labels 0, 1, ..., here named x0, x1, ...
    has_range_labels: bool = False

    @cached_property
    def numeric_sources(self) -> tuple[int, ...]:
        """For each column of `ParsedTable.numbers`, the index of its input column."""
        return tuple(index for index, spec in enumerate(self.columns) for _ in spec.numeric_names)

    @cached_property
    def category_sources(self) -> tuple[int, ...]:
        """For each column of `ParsedTable.codes`, the index of its input column."""
        return tuple(index for index, spec in enumerate(self.columns) if spec.role == "category")

    @cached_property
    def block_sources(self) -> tuple[int, ...]:
        """For each of `ParsedTable.blocks`, the index of its input column."""
        return tuple(index for index, spec in enumerate(self.columns) if spec.extractor)

    @property
    def level_counts(self) -> tuple[int, ...]:
        """For each column of `ParsedTable.codes`, the number of levels."""
        return tuple(len(self.columns[index].levels) for index in self.category_sources)

    @cached_property
    def missing_values(self) -> tuple[str, ...]:
        """The sentinels that the user declared. They are the same in all used columns."""
        return next((spec.missing_values for spec in self._used_specs), ())

    @cached_property
    def _used_indices(self) -> AnyArray:
        return np.flatnonzero([spec.is_used for spec in self.columns])

    @cached_property
    def _used_specs(self) -> list[ColumnSpec]:
        return [spec for spec in self.columns if spec.is_used]

    @cached_property
    def _used_roles(self) -> set[str]:
        return {spec.role for spec in self._used_specs}

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self._used_specs, self.dtype)

    def open_source(self, X: Any) -> TableSource:
        """Wrap `X`. If the only column is a block, `X` may be a bare sequence of its cells."""
        is_single_block = self.block_sources and len(self.columns) == 1
        return open_single_column(X) if is_single_block else open_source(X)

    def parse_table(
        self,
        X: Any,
        on_invalid: str = "error",
        threads: int | None = None,
        is_for_storage: bool = False,
    ) -> ParsedTable:
        """Parse `X` as the training rows were parsed. `is_for_storage` adds the blocks' cells."""
        source = self.open_source(X)
        indices = self.find_column_indices(source)
        if source.matrix is not None and (table := self.encode_matrix(source.matrix)) is not None:
            return table
        columns = (
            (source.read_numeric if spec.role == "number" else source.read_column)(index, spec.name)
            for index, spec in zip(indices, self._used_specs, strict=True)
        )
        with collect_invalid_cells(on_invalid):
            if source.cells is not None and self._used_roles <= SCALAR_ROLES:
                return ParsedTable(*self._row_encoder.encode_row(source.cells, indices))
            return self.encode_columns(columns, source.shape[0], threads, is_for_storage)

    def encode_columns(
        self,
        used_columns: Iterable[ColumnData],
        row_count: int,
        threads: int | None = None,
        is_for_storage: bool = False,
    ) -> ParsedTable:
        """Encode the used columns, consuming one at a time."""
        numbers = np.empty((row_count, len(self.numeric_sources)), self.dtype, order="F")
        codes = np.empty((row_count, len(self.category_sources)), np.int32, order="F")
        number_outputs, code_outputs = iter(numbers.T), iter(codes.T)
        blocks, block_sources = [], iter(self.block_sources)
        for spec, data in zip(self._used_specs, used_columns, strict=True):
            if spec.extractor:
                blocks.append(read_block(spec, next(block_sources), data, threads, is_for_storage))
                continue
            data.check_scalar_cells()
            if spec.role == "category":
                next(code_outputs)[:] = encode_codes(spec, data)
            else:
                for values in encode_numbers(spec, data, self.dtype):
                    next(number_outputs)[:] = values
        return ParsedTable(numbers, codes, tuple(blocks))

    def encode_matrix(self, matrix: AnyArray) -> ParsedTable | None:
        """Encode a numeric array at once, or return None if it must be encoded by column."""
        supported_roles = {"number", "boolean"} if matrix.dtype == bool else {"number"}
        if self.missing_values or not self._used_roles <= supported_roles:
            return None
        if len(self._used_indices) < len(self.columns):
            matrix = matrix.take(self._used_indices, axis=1)
        with np.errstate(over="ignore"):
            numbers = matrix.astype(self.dtype, copy=False)
        if matrix.dtype.kind == "f" and np.isinf(numbers).any():
            return None
        return ParsedTable(numbers, np.empty((len(numbers), 0), np.int32))

    def match_names(self, source: TableSource) -> list[str] | None:
        """Return the source's column names as this schema has them, or None to match by position.

        Default labels count as names where the other frame's labels are integers too.
        """
        if self.has_names and source.has_range_labels:
            labels = list(map(str, range(source.shape[1])))
            return labels if {spec.name for spec in self._used_specs} <= set(labels) else None
        if self.has_names:
            return source.names
        names = source.names or []
        if self.has_range_labels and source.is_frame and any(map(str.isdecimal, names)):
            return [f"x{name}" for name in names]
        return None

    def find_column_indices(self, source: TableSource) -> Iterable[int]:
        """Return the index in `source` of each used column."""
        if (names := self.match_names(source)) is None:
            actual, expected = source.shape[1], len(self.columns)
            if actual == expected:
                return self._used_indices
            if source.records is not None:
                raise InputError(
                    f"{source.source_name} has {actual} columns, but the model was fitted on "
                    f"{expected} without names. Give the file just those, in their order."
                )
            raise InputError(
                f"X has {actual} features, but nearkin is expecting {expected} features as input. "
                "Without names, columns match by position: pass all of the training columns, in "
                "their order."
            )
        indices_by_name = {name: index for index, name in enumerate(names)}
        with suppress(KeyError):  # Exact matches need no `NameMatcher`.
            return [indices_by_name[spec.name] for spec in self._used_specs]
        known_names = {spec.name for spec in self.columns}
        matcher = NameMatcher(names, exact_only=known_names)
        matches = {spec.name: matcher.find_index(spec.name) for spec in self._used_specs}
        indices = [index for index in matches.values() if index is not None]
        if len(set(indices)) == len(matches):
            return indices
        # One column must not match two names that differ only in case.
        missing = [name for name, i in matches.items() if i is None or indices.count(i) > 1]
        suggestion = format_suggestion(missing[0], (n for n in names if n not in known_names))
        noun, pronoun = ("column", "it") if len(missing) == 1 else ("columns", "them")
        listing = format_list([f'"{name}"' for name in missing])
        raise InputError(
            f"{source.source_name} lacks the {noun} {listing}, which the model was fitted on."
            f"{suggestion} Add {pronoun}, with empty cells where a value is unknown."
        )

    def __repr__(self) -> str:
        width = max(len(spec.name) for spec in self.columns)
        lines = (f"  {spec.name:<{width}}  {spec.role:<8}  {spec.reason}" for spec in self.columns)
        return "\n".join(("Schema", *lines))


@collect_invalid_cells()
def infer_schema(
    X: Any,
    roles: Mapping[Any, Any] | None = None,
    keep_mask: AnyArray | None = None,
    missing_values: tuple[str, ...] = (),
    attach_extractor: Callable[[int, ColumnSpec, ColumnData], ColumnSpec] | None = None,
    threads: int | None = None,
    fixed_specs: Mapping[int, ColumnSpec] | None = None,
) -> tuple[Schema, ParsedTable]:
    """Infer the schema of `X`, and return it with the parsed rows.

    `roles` overrides the inference for some columns. Only the rows in `keep_mask` are used. A cell
    that equals one of `missing_values` is a missing value. `attach_extractor` completes the spec of
    the block column at an index. Without it, block columns are not used. `fixed_specs` are the
    complete specs of some block columns.

    >>> schema, table = infer_schema([["$1,200", "rent"], ["$950", "own"], ["N/A", "rent"]])
    >>> schema
    Schema
      x0  number    numbers typed as text
      x1  category  2 categories
    >>> table.numbers.tolist(), table.codes.tolist()
    ([[1200.0], [950.0], [nan]], [[1], [0], [1]])
    """
    source, rows = open_source(X), None
    if keep_mask is not None:
        source.check_row_count(len(keep_mask))
        if not keep_mask.any():
            raise InputError("No row of X is left to learn from. Pass rows that have a target.")
        rows = None if keep_mask.all() else np.flatnonzero(keep_mask)
    has_names = source.names is not None
    names = source.names or [f"x{index}" for index in range(source.shape[1])]
    overrides = resolve_overrides(roles, names)
    if source.matrix is not None and not overrides and not missing_values:
        matrix = source.matrix if rows is None else source.matrix[rows]
        if result := _infer_matrix_schema(matrix, names):
            return result

    specs, used_columns, numeric_dtypes = [], [], []
    for index, name in enumerate(names):
        if fixed_specs and index in fixed_specs:
            data = source.read_column(index, name)
            specs.append(replace(fixed_specs[index], missing_values=missing_values))
            used_columns.append(data if rows is None else data.take(rows))
            continue
        override = overrides.get(index)
        if override in EXCLUDED_ROLES:
            specs.append(ColumnSpec(name, override, SET_BY_USER))
            continue
        if override is None and source.records and source.records.get_metadata(index).is_index:
            specs.append(ColumnSpec(name, "id", "the index of the saved data frame"))
            continue
        read = source.read_numeric if override in (None, "number") else source.read_column
        data = read(index, name)
        data = mask_missing_values(data if rows is None else data.take(rows), missing_values)
        if override is None:
            spec, data = infer_column(data, has_names, is_only_column=len(names) == 1)
        else:
            spec, data = apply_override(data, override)
        if spec.role == "number" and data.decimal_separator == ",":
            spec = replace(spec, decimal_separator=",")
        if spec.role in BLOCK_ROLES and attach_extractor:
            spec = attach_extractor(index, spec, data)
        specs.append(replace(spec, missing_values=missing_values) if missing_values else spec)
        if spec.is_used:
            used_columns.append(data)
        if spec.role in ("number", "datetime", "time"):
            numeric_dtypes.append(data.values.dtype)
    dtype = _choose_float_dtype(numeric_dtypes)
    schema = Schema(tuple(specs), has_names, dtype, has_range_labels=source.has_range_labels)
    row_count = source.shape[0] if rows is None else len(rows)
    return schema, schema.encode_columns(used_columns, row_count, threads, is_for_storage=True)


def _infer_matrix_schema(matrix: AnyArray, names: list[str]) -> tuple[Schema, ParsedTable] | None:
    """Infer all specs in two passes, because reading a row-major array by column is slow."""
    minima, maxima = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    if np.isinf(minima).any() or np.isinf(maxima).any():
        return None
    is_boolean = matrix.dtype == bool
    specs = [create_typed_spec(name, "boolean" if is_boolean else "number") for name in names]
    constant_indices = np.flatnonzero(~(minima < maxima))
    present_fractions = 1 - np.isnan(matrix.take(constant_indices, axis=1)).mean(axis=0)
    for index, fraction in zip(constant_indices, present_fractions, strict=True):
        specs[index] = detect_constant(names[index], fraction) or specs[index]
    schema = Schema(tuple(specs), False, _choose_float_dtype([matrix.dtype]))
    table = schema.encode_matrix(matrix)
    return None if table is None else (schema, table)


def _choose_float_dtype(dtypes: list[np.dtype[Any]]) -> str:
    """Choose float32 if all `dtypes` convert to it without loss."""
    return "float32" if dtypes and all(np.can_cast(d, np.float32) for d in dtypes) else "float64"

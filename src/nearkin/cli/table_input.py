"""Opens a command's input table, and finds and parses its target column."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click
import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.model import AutoModel
from nearkin.cli.console import print_message
from nearkin.cli.media_input import LABEL_COLUMN, MediaReader, get_file_column
from nearkin.cli.model_loading import PredictingModel
from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.io.media_directory import is_media_path
from nearkin.io.read_options import ReadOptions
from nearkin.io.table_reader import TableReader, open_table
from nearkin.tables.invalid_cells import defer_invalid_cells
from nearkin.tables.matching import NameMatcher, format_suggestion
from nearkin.tables.record_batch import FileColumn, RecordBatch
from nearkin.tables.sentinels import mask_missing_values
from nearkin.tables.target import parse_regression_target


@contextlib.contextmanager
def open_input_table(
    file: str,
    read_options: ReadOptions,
    model: PredictingModel | None = None,
    *,
    role: str | None = None,
    has_target: bool = True,
    is_read_whole: bool = False,
) -> Iterator[TableReader]:
    """Open a table, a directory or a media file, and print the reader's notes on exit.

    Media files are read in the role that `model` has for them, or else in `role`.
    """
    with contextlib.ExitStack() as exit_stack:
        table: TableReader
        if is_media_path(file):
            role = get_file_column(model.schema, file).role if model else role
            table = MediaReader(file, role, has_target)
        else:
            table = exit_stack.enter_context(open_table(file, read_options, is_read_whole))
        try:
            yield table
        finally:
            for note in table.notes:
                print_message(f"Note: {note}")


def find_column(names: Sequence[str], argument: str, option: str) -> str:
    """Return the one of `names` that matches `argument`, the value of `option`."""
    if (index := NameMatcher(names).find_index(argument)) is not None:
        return names[index]
    hint = format_suggestion(argument, names) or f" Its columns are {format_names(names)}."
    raise click.BadParameter(f'The table has no column "{argument}".{hint}', param_hint=option)


def find_target_column(table: TableReader, argument: str | None, model: PredictingModel) -> str:
    """Return the column that `argument` of --target names, or by default the model's target."""
    if argument:
        return find_column(table.names, argument, "--target")
    if isinstance(table, MediaReader):
        return LABEL_COLUMN
    # An unnamed target is called "y", which may also be the name of a feature.
    name, features = model.target_name, {column.name.casefold() for column in model.schema.columns}
    if not name or name.casefold() in features:
        cause = "This model does not know the name of its target."
    elif (index := NameMatcher(table.names).find_index(name)) is not None:
        return table.names[index]
    else:
        cause = f'{table.source_name} has no column "{name}".{format_suggestion(name, table.names)}'
    raise InputError(f"{cause} Name the target column with --target.")


def parse_target(batch: RecordBatch, name: str, model: PredictingModel) -> RecordBatch:
    """Mask the model's missing-value sentinels in column `name`, and parse it for regression.

    Invalid targets are reported later, together with the invalid features.
    """
    sentinels = model.settings.sentinels if isinstance(model, AutoModel) else ()
    if model.classes is not None:
        if not sentinels:
            return batch
        column = mask_missing_values(batch.read_named_column(name), sentinels)
        return clear_target_cells(batch, name, ~column.get_present_mask())
    column = mask_missing_values(batch.select_column(name).read_numeric(0, name), sentinels)
    with defer_invalid_cells():
        column, _ = parse_regression_target(column, model.schema.target_unit)
    targets = column.expand_to_rows(column.values.astype(np.float64), np.nan)
    return _replace_column(batch, name, targets)


def clear_target_cells(batch: RecordBatch, name: str, is_missing: AnyArray) -> RecordBatch:
    """Return `batch` with the column `name` empty where `is_missing` is true."""
    if not is_missing.any():
        return batch
    pairs = zip(batch.get_values(name), is_missing.tolist(), strict=True)
    return _replace_column(batch, name, [None if clear else value for value, clear in pairs])


def _replace_column(batch: RecordBatch, name: str, column: FileColumn) -> RecordBatch:
    columns = list(batch.columns)
    columns[batch.names.index(name)] = column
    return replace(batch, columns=columns)

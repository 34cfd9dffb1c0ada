"""Presents a directory, or one media file, as a table of paths and labels."""

import os
from collections.abc import Iterable
from dataclasses import replace

import click
import numpy as np

from nearkin.errors import InputError
from nearkin.formatting import format_names
from nearkin.io.chunks import FileContent, RowChunk
from nearkin.io.media_directory import MediaListing, check_not_split, list_media_files
from nearkin.io.read_log import ReadLog
from nearkin.io.read_options import ReadOptions
from nearkin.io.table_reader import TableReader
from nearkin.tables.block_cells import MediaFile
from nearkin.tables.column_spec import FILE_ROLES, ColumnSpec
from nearkin.tables.record_batch import FileColumn, RecordBatch
from nearkin.tables.schema import Schema

PATH_COLUMN, LABEL_COLUMN = "path", "label"


class MediaReader(TableReader):
    """Has the column `PATH_COLUMN` and, with `has_labels`, `LABEL_COLUMN`."""

    def __init__(self, path: str, role: str | None, has_labels: bool) -> None:
        self.listing = listing = list_media_files(path, role)
        self.row_count = row_count = len(listing.files)
        columns: dict[str, FileColumn] = {PATH_COLUMN: listing.files}
        if has_labels:
            _check_labels(path, listing)
            columns[LABEL_COLUMN] = listing.labels
        chunk = RowChunk(list(columns.values()), np.arange(1, row_count + 1))
        content = FileContent(list(columns), iter([chunk]), lambda: None)
        super().__init__(ReadLog(path, "file", listing.notes), content, ReadOptions())

    def check_class_count(self) -> None:
        """Raise `InputError` if there is only one class to learn."""
        if len(labels := set(filter(None, self.listing.labels))) == 1:
            subdirectory = os.path.join(self.source_name, labels.pop())
            raise InputError(
                f'"{subdirectory}" is the only class in "{self.source_name}". Add a subdirectory '
                "for each other class or, if that one holds the classes, pass it instead."
            )


def _check_labels(path: str, listing: MediaListing) -> None:
    if not any(listing.labels):
        raise InputError(
            f'"{path}" has no subdirectories of {listing.files[0].role} files, so the classes are '
            "unknown. Pass a directory with one subdirectory per class, or a table of paths."
        )
    check_not_split(path, listing)


def parse_directory_role(assignments: Iterable[str]) -> str | None:
    """Return the role that --role gives to the files of a directory: `audio` or `path=audio`."""
    roles = {text.lower().removeprefix(f"{PATH_COLUMN}=") for text in assignments}
    if len(roles) > 1 or not roles.issubset(FILE_ROLES):
        message = "For a directory, pass one of image, audio and video."
        raise click.BadParameter(message, param_hint="--role")
    return next(iter(roles), None)


def get_file_column(schema: Schema, path: str) -> ColumnSpec:
    """Return the column that the files at `path` fill. It must be the only one that is used."""
    used_columns = [column for column in schema.columns if column.is_used]
    if len(used_columns) != 1 or used_columns[0].role not in FILE_ROLES:
        kind = "a directory" if os.path.isdir(path) else "a media file"
        names = format_names([column.name for column in used_columns])
        raise InputError(f'"{path}" is {kind}, but this model needs a table with {names}.')
    return used_columns[0]


def is_media_batch(batch: RecordBatch) -> bool:
    """Return whether `batch` comes from a `MediaReader`."""
    column = batch.columns[0]
    return isinstance(column, list) and bool(column) and isinstance(column[0], MediaFile)


def select_media_features(schema: Schema, batch: RecordBatch) -> RecordBatch:
    """Return the paths under the name of the model's column."""
    name = get_file_column(schema, batch.source_name).name
    return replace(batch.select_column(PATH_COLUMN), names=[name])

"""Predicts a table in batches, and collects its invalid cells, unseen levels and outliers."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.model import AutoModel, ClassifierModel, Prediction
from nearkin.auto.sentinel_warnings import SentinelCounter
from nearkin.cli.console import print_message
from nearkin.cli.media_input import is_media_batch, select_media_features
from nearkin.cli.model_loading import PredictingModel
from nearkin.cli.table_input import parse_target
from nearkin.errors import InputError
from nearkin.features.text import TextExtractor
from nearkin.formatting import format_names, pluralize, truncate_label
from nearkin.inspection.range_check import RangeChecker
from nearkin.io.limits import MAX_MEDIA_BATCH_ROWS
from nearkin.io.table_reader import TableReader
from nearkin.tables.conversion import find_unranked_rows
from nearkin.tables.invalid_cells import (
    InvalidCellsError,
    collect_invalid_cells,
    use_invalid_policy,
)
from nearkin.tables.matching import UNSEEN
from nearkin.tables.record_batch import RecordBatch
from nearkin.tables.schema import ParsedTable, Schema
from nearkin.tables.table_source import open_source

# After this many invalid cells, the rest of the file is not read.
_MAX_INVALID_CELLS = 1000
# Further columns with unseen levels are combined in one note.
_MAX_UNSEEN_NOTES = 3


def select_features(model: PredictingModel, batch: RecordBatch, *excluded: str) -> RecordBatch:
    """Name a directory's paths. Without column names, drop the `excluded` and index columns."""
    if is_media_batch(batch):
        return select_media_features(model.schema, batch)
    if model.schema.has_names:
        return batch
    index_names = [name for i, name in enumerate(batch.names) if batch.get_metadata(i).is_index]
    batch = batch.drop_columns(*excluded, *index_names)
    expected, actual = len(model.schema.columns), len(batch.names)
    if expected != actual:
        raise InputError(
            f"This model was fitted on {pluralize(expected, 'column')} without names, so it takes "
            f"them by position, but the table has {actual:,}. Give it just those, in their order."
        )
    return batch


@contextmanager
def open_batches(
    table: TableReader, model: PredictingModel, target_name: str | None = None
) -> Iterator[Iterator[RecordBatch]]:
    """Yield the batches, with the target parsed.

    After an invalid cell, parse the remaining batches, so that one error lists all such cells.
    """
    batches = table.iterate_batches(MAX_MEDIA_BATCH_ROWS if _has_wide_features(model) else None)
    excluded = [target_name] if target_name else []
    if target_name:
        batches = (parse_target(batch, target_name, model) for batch in batches)
    with use_invalid_policy() as log:
        try:
            yield batches
        except InvalidCellsError:
            with collect_invalid_cells():
                for batch in batches:
                    if log.count_cells() > _MAX_INVALID_CELLS:
                        log.is_incomplete = True
                        break
                    model.schema.parse_table(select_features(model, batch, *excluded))
        log.raise_if_invalid()


def _has_wide_features(model: PredictingModel) -> bool:
    """Return whether a row's features are far larger than its cells. N-grams are sparse."""
    extractors = (column.extractor for column in model.schema.columns)
    return any(extractor and not isinstance(extractor, TextExtractor) for extractor in extractors)


class OutlierCounter:
    """Counts the rows that hold a value far outside a model's training range."""

    def __init__(self, model: AutoModel) -> None:
        self._checker = RangeChecker(model)
        self._row_count, self._first_location = 0, ""

    def add_batch(self, table: ParsedTable, batch: RecordBatch) -> None:
        """Check `table`, which is `batch` as the model parses it."""
        row_indices, column_name = self._checker.find_outliers(table.numbers)
        if len(row_indices) and not self._row_count:
            location = batch.format_location(int(row_indices[0]))
            self._first_location = f'{location}, column "{truncate_label(column_name)}"'
        self._row_count += len(row_indices)

    def print_note(self) -> None:
        """Print the count and the first such row, if there is any."""
        if self._row_count:
            print_message(
                f"Note: in {pluralize(self._row_count, 'row')}, a value is far outside the "
                f"training range. Check it for a typing error. The first is {self._first_location}."
            )


class BatchPredictor:
    """Predicts batches. For a self-tuning model, also counts unseen levels and outliers."""

    def __init__(
        self,
        model: PredictingModel,
        coverage: float | None,
        threads: int | None,
        per_class: bool = False,
    ) -> None:
        self._per_class = per_class
        self._model, self._coverage, self._threads = model, coverage, threads
        self._unseen_counts: Counter[str] = Counter()
        self._unseen_locations: dict[str, str] = {}
        self._outlier_counter = OutlierCounter(model) if isinstance(model, AutoModel) else None
        self._sentinel_counter = SentinelCounter(model) if isinstance(model, AutoModel) else None

    def parse_batch(self, batch: RecordBatch, y_true: AnyArray | None = None) -> Any:
        """Return a self-tuning model's `FeatureTable`, or for any other model `batch` itself.

        Rows that are scored against `y_true` are also checked for sentinels.
        """
        model = self._model
        if not isinstance(model, AutoModel):
            return batch
        features = model.parse_features(batch)
        if self._outlier_counter:
            self._outlier_counter.add_batch(features.table, batch)
        if self._sentinel_counter and y_true is not None:
            self._sentinel_counter.add_batch(features.table, y_true)
        for name, mask in _iterate_unseen_masks(model.schema, features.table, batch):
            if mask.any():
                self._unseen_counts[name] += int(mask.sum())
                self._unseen_locations.setdefault(name, batch.format_location(int(mask.argmax())))
        return features

    def predict_features(self, features: Any) -> Prediction:
        """Predict for the result of `parse_batch`, with intervals or sets, in one search."""
        model = self._model
        if self._per_class and self._coverage and isinstance(model, ClassifierModel):
            return model.predict_per_class(features, self._coverage, self._threads)
        return model.predict_all(features, self._coverage, self._threads)

    def print_input_notes(self) -> None:
        """Report the unseen levels and the outliers, both of which are often typos."""
        ranked_counts = self._unseen_counts.most_common()
        for name, count in ranked_counts[:_MAX_UNSEEN_NOTES]:
            print_message(
                f'Note: in {pluralize(count, "row")}, "{truncate_label(name)}" holds a category '
                "that the model has not seen, and counts as average. "
                f"The first is {self._unseen_locations[name]}."
            )
        if other_names := [name for name, _ in ranked_counts[_MAX_UNSEEN_NOTES:]]:
            print_message(f"Note: there are new categories in {format_names(other_names)} too.")
        if self._outlier_counter:
            self._outlier_counter.print_note()
        if self._sentinel_counter:
            self._sentinel_counter.emit_warnings("read")

    def print_class_weight_note(self) -> None:
        """Report that the probabilities are not frequencies, if classes are weighted."""
        model = self._model
        if isinstance(model, ClassifierModel) and np.ptp(model.aggregator.class_weights[0]):
            print_message(
                "Note: classes are weighted, so the probabilities are not frequencies. "
                "nearkin explain gives both."
            )


def _iterate_unseen_masks(
    schema: Schema, table: ParsedTable, batch: RecordBatch
) -> Iterator[tuple[str, AnyArray]]:
    """Yield the name of each column that has levels, and a mask of its unseen values."""
    for index, codes in zip(schema.category_sources, table.codes.T, strict=True):
        yield schema.columns[index].name, codes == UNSEEN
    used_names = (column.name for column in schema.columns if column.is_used)
    indices = dict(zip(used_names, schema.find_column_indices(open_source(batch)), strict=True))
    for index, numbers in zip(schema.numeric_sources, table.numbers.T, strict=True):
        column = schema.columns[index]
        if column.role in ("boolean", "ordered") and np.isnan(numbers).any():
            values = batch.read_column(indices[column.name], column.name)
            yield column.name, find_unranked_rows(column, values)

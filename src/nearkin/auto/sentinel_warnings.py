"""Warns of undeclared sentinels, such as -999, in number columns and in a regression target."""

from collections import Counter
from functools import cached_property

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.model import AutoModel
from nearkin.errors import warn_user
from nearkin.formatting import format_list, pluralize
from nearkin.parameter_names import format_parameter, is_command_line
from nearkin.tables.column_data import to_text
from nearkin.tables.schema import ParsedTable, Schema
from nearkin.tables.sentinels import MIN_SENTINEL_ROWS, find_sentinels, has_sentinel_candidate

# New rows are tested together with this many training rows, which supply the ordinary values.
# With more, the sentinels of a small batch would be too small a fraction to be detected.
_TRAINING_SAMPLE_SIZE = 200


def warn_about_training_sentinels(
    schema: Schema, table: ParsedTable, target_name: str, targets: AnyArray | None
) -> None:
    """`targets` is None for classification. It omits outliers, which have their own warning."""
    row_counts = Counter[tuple[str, str]]()
    for name, values in _list_number_columns(schema, table, target_name, targets):
        for sentinel in find_sentinels(values):
            row_counts[to_text(sentinel), name] = int((values == sentinel).sum())
    _emit_warnings(row_counts, "learned", "fit")


def warn_about_new_sentinels(
    model: AutoModel, table: ParsedTable, targets: AnyArray, participle: str
) -> None:
    """Run a `SentinelCounter` on one batch."""
    counter = SentinelCounter(model)
    counter.add_batch(table, targets)
    counter.emit_warnings(participle)


class SentinelCounter:
    """Counts the sentinels in batches of rows that are added to `model`, or scored by it."""

    def __init__(self, model: AutoModel) -> None:
        self._model, self._batch_count = model, 0
        self._row_counts = Counter[tuple[str, str]]()

    def add_batch(self, table: ParsedTable, targets: AnyArray) -> None:
        self._batch_count += 1
        # One vectorized pass rules out most batches.
        if not (_has_repeated_extreme(table.numbers) or _has_repeated_extreme(targets)):
            return
        for index, (name, values) in enumerate(self._list_columns(table, targets)):
            if has_sentinel_candidate(values):
                for sentinel in find_sentinels(np.append(self._training_columns[index][1], values)):
                    self._row_counts[to_text(sentinel), name] += int((values == sentinel).sum())

    def emit_warnings(self, participle: str) -> None:
        """Warn once per sentinel that it is "learned" or "read" as a number."""
        remedy = "leave those cells empty, or fit again"
        # A batch in which the sentinel is too rare to be detected is not counted.
        prefix = "at least " if self._batch_count > 1 else ""
        _emit_warnings(+self._row_counts, participle, remedy, prefix)

    @cached_property
    def _training_columns(self) -> list[tuple[str, AnyArray]]:
        dataset, rows = self._model.dataset, self._model.reference_indices
        rows = rows[:: len(rows) // _TRAINING_SAMPLE_SIZE + 1]
        table = self._model.schema.parse_table(dataset.table.to_source(rows))
        return self._list_columns(table, dataset.targets[rows])

    def _list_columns(self, table: ParsedTable, targets: AnyArray) -> list[tuple[str, AnyArray]]:
        model = self._model
        regression_targets = targets if model.classes is None else None
        return _list_number_columns(model.schema, table, model.target_name, regression_targets)


def _has_repeated_extreme(numbers: AnyArray) -> bool:
    """Return whether a column repeats a negative minimum, or a maximum of 99 or more."""
    if len(numbers) < MIN_SENTINEL_ROWS:
        return False
    minima, maxima = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    is_extreme = ((numbers == minima) & (minima < 0)) | ((numbers == maxima) & (maxima >= 99))
    return bool((is_extreme.sum(axis=0) >= MIN_SENTINEL_ROWS).any())


def _list_number_columns(
    schema: Schema, table: ParsedTable, target_name: str, targets: AnyArray | None
) -> list[tuple[str, AnyArray]]:
    specs = (schema.columns[index] for index in schema.numeric_sources)
    pairs = zip(specs, table.numbers.T, strict=True)
    columns = [(spec.name, values) for spec, values in pairs if spec.role == "number"]
    return columns if targets is None else [(target_name, targets), *columns]


def _emit_warnings(
    row_counts: Counter[tuple[str, str]], participle: str, remedy: str, count_prefix: str = ""
) -> None:
    """Warn once per sentinel. `row_counts` is keyed by sentinel and column name."""
    columns: dict[str, list[str]] = {}
    for (sentinel, name), count in row_counts.items():
        rows = count_prefix + pluralize(count, "row")
        columns.setdefault(sentinel, []).append(f'"{name}" ({rows})')
    for sentinel, names in columns.items():
        number = float(sentinel) if "." in sentinel else int(sentinel)
        option = format_parameter("missing_values", sentinel if is_command_line() else [number])
        warn_user(
            f"{sentinel} is repeated far from the other values of {format_list(names)}, and is "
            f"{participle} as a number. If it stands for a missing value, {remedy} with {option}."
        )

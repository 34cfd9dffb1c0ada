"""Builds the table of `explain -o`: one row for each query and neighbor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import time
from typing import Any

import numpy as np

from nearkin.array_types import Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import get_id_position, is_stored
from nearkin.cli.prediction_columns import round_significant
from nearkin.inspection.explanation import Explanation
from nearkin.io.limits import MAX_BATCH_CELLS
from nearkin.tables.conversion import to_wall_clock

# Appended to the name of an input column that equals one of the table's own.
_INPUT_SUFFIX = "_input"


def iterate_comparables(
    model: AutoModel, explanations: Iterable[tuple[int, Explanation]], max_neighbors: int | None
) -> Iterator[dict[str, Any]]:
    """Yield batches of columns, given each query's row number and explanation."""
    chunks: defaultdict[str, list[Any]] = defaultdict(list)
    cell_count = 0
    for row_number, explanation in explanations:
        columns = _list_neighbors(model, row_number, explanation, max_neighbors)
        for name, values in columns.items():
            chunks[name].append(values)
        cell_count += len(columns["rank"]) * (len(columns) + len(model.schema.columns))
        if cell_count >= MAX_BATCH_CELLS:
            yield _build_batch(model, chunks)
            chunks, cell_count = defaultdict(list), 0
    if chunks:
        yield _build_batch(model, chunks)


def _list_neighbors(
    model: AutoModel, row_number: int, explanation: Explanation, max_neighbors: int | None
) -> dict[str, Any]:
    row_ids, targets = explanation.rows[:max_neighbors], explanation.targets[:max_neighbors]
    count = len(row_ids)
    columns = {
        "query_row": np.full(count, row_number),
        "query_id": np.full(count, explanation.query_id, object),
        "prediction": np.full(count, explanation.prediction, targets.dtype),
        "rank": np.arange(1, count + 1),
        "row": row_ids + 1,
        "id": row_ids + 1,  # `_build_batch` replaces these if the model has an id column.
        "distance": explanation.distances[:count],
        "weight": explanation.weights[:count],
        "target": targets,
    }
    if model.classes is None:
        adjusted = explanation.adjusted_targets
        columns["adjusted_target"] = targets if adjusted is None else adjusted[:count]
    return columns


def _build_batch(model: AutoModel, chunks: dict[str, list[Any]]) -> dict[str, Any]:
    columns: dict[str, Any] = {name: np.concatenate(arrays) for name, arrays in chunks.items()}
    rounded_names = ["distance", "weight"]
    if model.classes is None:
        rounded_names += ["prediction", "adjusted_target"]
        columns["target"] = _convert_whole_floats(columns["target"].tolist())
    columns |= {name: round_significant(columns[name]) for name in rounded_names}
    table, indices = model.dataset.table, model.dataset.ids_to_indices(columns["row"] - 1)
    if (id_position := get_id_position(model.schema, table)) is None:
        del columns["query_id"]
    else:
        columns["id"] = _read_cells(model, id_position, indices)
        columns["query_id"] = _convert_whole_floats(columns["query_id"].tolist())
    own_names, input_names = set(columns), {spec.name for spec in model.schema.columns}
    for position, spec in enumerate(model.schema.columns):
        if position != id_position and is_stored(table, position):
            name = spec.name
            if name.casefold() in own_names:
                while name in input_names or name in columns:
                    name += _INPUT_SUFFIX
            columns[name] = _read_cells(model, position, indices)
    return columns


def _read_cells(model: AutoModel, position: int, indices: Ints) -> list[Any]:
    distinct, inverse = np.unique(indices, return_inverse=True)
    table, spec = model.dataset.table, model.schema.columns[position]
    if spec.role == "datetime":  # A file's dates are stored as text, also those of a workbook.
        dates = to_wall_clock(spec, table.get_column(position, distinct)).to_labels()
        values = [value if value.time() != time.min else value.date() for value in dates.values]
        cells = dates.expand_to_rows(np.array(values, object), None).tolist()
    else:
        cells = _convert_whole_floats(table.get_values(position, distinct))
    return [cells[index] for index in inverse.tolist()]


def _convert_whole_floats(cells: list[Any]) -> list[Any]:
    """A model stores a file's integers as floats, so a year would be written as 1960.0."""
    return [
        int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell
        for cell in cells
    ]

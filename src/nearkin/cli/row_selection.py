"""Resolves 1-based row numbers and values of the id column to a model's 0-based row ids."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import click
import numpy as np

from nearkin.array_types import Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import get_name_position
from nearkin.cli.options import ROW_NUMBERING_NOTE, parse_row_range
from nearkin.errors import InputError
from nearkin.formatting import format_names

_ID_HINT = "To name rows by a column, fit with --role COLUMN=id."


class IdColumn(NamedTuple):
    """The name of the id column, and its values in the selected rows."""

    name: str
    values: list[str]


def get_id_column(model: AutoModel, row_indices: Ints) -> IdColumn | None:
    """Return the ids or the paths of the rows at `row_indices`, or None if `model` has neither."""
    table = model.dataset.table
    if (index := get_name_position(model.schema, table)) is None:
        return None
    return IdColumn(model.schema.columns[index].name, table.get_texts(index, row_indices))


def resolve_row_ids(model: AutoModel, arguments: Iterable[str], by: str | None) -> Ints:
    """Return the row ids that the `arguments` of --forget select.

    Raise `UsageError` if they are valid both as ids and as row numbers, and `by` is None.
    """
    row_ids = model.dataset.row_ids
    id_column = get_id_column(model, np.arange(len(row_ids))) if by != "row" else None
    if by == "id" and not id_column:
        raise click.UsageError(f"--by id needs an id column, and this model has none. {_ID_HINT}")
    rows_by_id = defaultdict(list)
    for value, row_id in zip(id_column.values if id_column else (), row_ids.tolist(), strict=False):
        if value:
            rows_by_id[value].append(row_id)
    tokens = [
        token.strip()
        for text in arguments
        for token in ([text] if text.strip() in rows_by_id else text.split(","))
    ]
    id_matches = {token: rows_by_id.get(token, []) for token in tokens}
    row_matches = {token: [] if by == "id" else _select_range(row_ids, token) for token in tokens}
    # One interpretation must match all tokens, or a mistyped id could be taken as a row number.
    selections = [
        sorted(set().union(*matches.values()))
        for matches in (id_matches, row_matches)
        if all(matches.values())
    ]
    if id_column and len(selections) == 2 and selections[0] != selections[1]:
        raise click.UsageError(
            f'{format_names(tokens)} could be row numbers, or values of "{id_column.name}". '
            "Add --by row or --by id."
        )
    if selections:
        return np.array(selections[0], np.int64)

    unknown_ids = [token for token in id_matches if not id_matches[token]]
    unknown_rows = [token for token in row_matches if not row_matches[token]]
    if id_column and (by == "id" or len(unknown_ids) <= len(unknown_rows)):
        message = f'No row of the model has {format_names(unknown_ids)} in "{id_column.name}".'
        hint = "" if by else " Give ids only, or row numbers only."
    else:
        message = f"The model has no row {format_names(unknown_rows)}. {ROW_NUMBERING_NOTE}"
        hint = "" if id_column or by or all(map(parse_row_range, unknown_rows)) else f" {_ID_HINT}"
    raise InputError(f"{message}{hint} The model is unchanged.")


def _select_range(row_ids: Ints, text: str) -> list[int]:
    """Return the sorted `row_ids` in the range `text`; none if it is invalid or ends past them."""
    requested = parse_row_range(text)
    if requested is None or requested.stop > row_ids[-1] + 1:
        return []
    start, stop = np.searchsorted(row_ids, [requested.start, requested.stop])
    return row_ids[start:stop].tolist()

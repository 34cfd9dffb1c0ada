"""Selects the stored rows that newly added rows supersede, by the id column."""

from collections import defaultdict

import numpy as np

from nearkin.array_types import Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import get_name_position
from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter, is_command_line


def find_replaced_rows(model: AutoModel, old_row_count: int) -> Ints:
    """Return the ids of those first `old_row_count` rows whose id value a later row has."""
    table, parameter = model.dataset.table, format_parameter("replace", True)
    if (position := get_name_position(model.schema, table)) is None:
        remedy = "--role COLUMN=id" if is_command_line() else 'roles={name: "id"}'
        raise InputError(
            f"{parameter} needs an id column, and this model has none. Fit with {remedy}."
        )
    values = table.get_texts(position, np.arange(len(table)))
    new_values = set(values[old_row_count:]) - {""}
    if not new_values and len(table) > old_row_count:
        raise InputError(
            f'{parameter} matches rows by "{table.names[position]}", but no new row has a value in '
            "such a column. The model is unchanged."
        )
    new_values |= _match_zero_padded_ids(set(values[:old_row_count]), new_values)
    is_replaced = np.array([value in new_values for value in values[:old_row_count]])
    return model.dataset.row_ids[:old_row_count][is_replaced]


def _match_zero_padded_ids(old_values: set[str], new_values: set[str]) -> set[str]:
    """Return the old ids that differ from an unmatched new one only in leading zeros.

    A spreadsheet saves 004950 as 4950. If two old ids differ only so, the zeros are significant.
    """
    new_numbers = {value.lstrip("0") for value in new_values - old_values if value.isdecimal()}
    spellings = defaultdict(list)
    for value in old_values if new_numbers else ():
        if value.isdecimal():
            spellings[value.lstrip("0")].append(value)
    if any(len(values) > 1 for values in spellings.values()):
        return set()
    return {spellings[number][0] for number in new_numbers & spellings.keys()}

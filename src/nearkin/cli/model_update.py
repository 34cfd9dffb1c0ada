"""The steps of `nearkin update`. Each returns a new model and a JSON-ready summary."""

from dataclasses import replace

import numpy as np

from nearkin.auto.add_rows import add_rows
from nearkin.auto.model import AutoModel
from nearkin.auto.remove_rows import remove_rows
from nearkin.auto.row_expiry import find_expired_rows
from nearkin.auto.row_replacement import find_replaced_rows
from nearkin.cli.batch_prediction import OutlierCounter, select_features
from nearkin.cli.class_matching import ClassMatcher
from nearkin.cli.console import print_message, print_result
from nearkin.cli.duplicate_batches import BATCH_STARTS_KEY, count_copied_rows
from nearkin.cli.model_summary import Summary, format_target_outliers
from nearkin.cli.row_selection import get_id_column, resolve_row_ids
from nearkin.cli.table_input import find_target_column, open_input_table, parse_target
from nearkin.cli.training import SpecialColumns
from nearkin.errors import InputError
from nearkin.formatting import format_names, pluralize
from nearkin.io.read_options import ReadOptions


def remove_selected_rows(
    model: AutoModel, arguments: tuple[str, ...], by: str | None
) -> tuple[AutoModel, Summary]:
    """Remove the rows that the `arguments` of --forget select."""
    row_ids = resolve_row_ids(model, arguments, by)
    id_column = get_id_column(model, model.dataset.ids_to_indices(row_ids))
    summary = {"rows": (row_ids + 1).tolist(), "ids": id_column.values if id_column else []}
    return remove_rows(model, row_ids), summary


def remove_expired_rows(
    model: AutoModel, before: str, column_name: str | None
) -> tuple[AutoModel, Summary]:
    """Remove the rows that --forget-before selects."""
    expired = find_expired_rows(model, before, column_name)
    return remove_rows(model, expired.row_ids), {
        "date": before,
        "column": expired.column_name,
        "rows": (expired.row_ids + 1).tolist(),
        "rows_without_date": expired.undated_count,
    }


def add_file_rows(
    model: AutoModel,
    file: str,
    target: str | None,
    read_options: ReadOptions,
    allow_copy: bool,
    replace_by_id: bool,
) -> tuple[AutoModel, Summary]:
    """Add the rows of `file`. Unless `allow_copy`, raise if they copy rows of the model.

    With `replace_by_id`, the earlier rows that have one of their ids are removed.
    """
    with open_input_table(file, read_options, model, is_read_whole=True) as table:
        name = find_target_column(table, target, model)
        batch = table.read_all()
    batch = parse_target(batch, name, model)
    weight_name = model.weight_name and batch.resolve_name(model.weight_name)
    group_name = model.group_name and batch.resolve_name(model.group_name)
    columns, new_classes = SpecialColumns(name, weight_name, group_name), []
    if model.classes is None:
        y = batch.read_numbers(name)
        has_target = ~np.isnan(y)
    else:
        matcher = ClassMatcher(model.classes)
        codes = matcher.encode_labels(batch.read_named_column(name))
        y, has_target = np.array([*matcher.labels, None], object)[codes], codes >= 0
        new_classes = matcher.labels[len(model.classes) :]
    file = table.source_name
    if not has_target.any():
        raise InputError(f'"{name}" is empty in every row of {file}, so there is nothing to add.')
    features = select_features(model, batch, *columns.names)
    updated = add_rows(model, features, y, *columns.read_weights_and_groups(batch))

    dataset, old_count, first_id = updated.dataset, len(model.dataset), model.dataset.next_row_id
    added_indices, outlier_counter = np.arange(old_count, len(dataset)), OutlierCounter(model)
    added_table = updated.parse_features(dataset.table.to_source(added_indices)).table
    added_batch = batch.take_rows(dataset.row_ids[added_indices] - first_id)
    outlier_counter.add_batch(added_table, added_batch)
    outlier_counter.print_note()
    outlier_row_ids = updated.outlier_row_ids[updated.outlier_row_ids >= first_id]
    replaced_ids = (
        find_replaced_rows(updated, old_count) if replace_by_id else np.empty(0, np.int64)
    )
    updated, old_count = remove_rows(updated, replaced_ids), old_count - len(replaced_ids)
    if old_count and not allow_copy and (copied_count := count_copied_rows(updated, old_count)):
        can_replace = not replace_by_id and get_id_column(updated, np.arange(1))
        options = "--replace or --allow-duplicates" if can_replace else "--allow-duplicates"
        raise InputError(
            f"The model already holds {copied_count:,} of the "
            f"{pluralize(len(added_indices), 'row')} of {file}, which would then vote twice. The "
            f"model is unchanged. Remove those rows from the table, or pass {options}."
        )
    id_column = get_id_column(updated, np.arange(len(updated.dataset)))
    ids = id_column.values if id_column else []
    batch_starts = [*updated.metadata.get(BATCH_STARTS_KEY, []), int(first_id)]
    return replace(updated, metadata=updated.metadata | {BATCH_STARTS_KEY: batch_starts}), {
        "file": file,
        "rows": len(added_indices),
        "first_row": first_id + 1,
        "last_row": dataset.next_row_id,
        "rows_left_out": len(batch) - len(added_indices),
        "outlier_rows": (outlier_row_ids + 1).tolist(),
        "replaced_rows": (replaced_ids + 1).tolist() if replace_by_id else None,
        "new_classes": new_classes,
        "repeated_ids": sorted(set(ids[:old_count]) & set(ids[old_count:]) - {""}),
    }


def print_update_warnings(model: AutoModel, changes: Summary) -> None:
    """Warn about the outlying targets and repeated ids of each added table."""
    for added in changes["added"]:
        # A later step may have removed them, and a refit's summary names them.
        row_ids = np.intersect1d(
            np.array(added["outlier_rows"], np.int64) - 1, model.dataset.row_ids
        )
        if len(row_ids) and not changes["refitted"]:
            print_message(f"Warning: {format_target_outliers(model, row_ids)}")
        if repeated_ids := added["repeated_ids"]:
            print_message(
                f"Warning: The model already held {format_names(repeated_ids, 3)}, and now has "
                "several rows with such an id. To undo, use --forget "
                f"{added['first_row']}-{added['last_row']} --by row. To replace rows by id, add "
                "--replace."
            )


def print_changes(model: AutoModel, changes: Summary) -> None:
    """Print the removed and the added rows."""
    if removed_rows := changes["forgotten"]["rows"]:
        ids = changes["forgotten"]["ids"]
        numbers = format_names(removed_rows).replace('"', "")
        id_note = f" ({format_names(ids)})" if ids else ""
        print_result(f"Forgot {pluralize(len(removed_rows), 'row')}: {numbers}{id_note}.")
    for added in changes["added"]:
        print_result(
            f"Added {pluralize(added['rows'], 'row')} from {added['file']}, whose rows are now "
            f"numbers {added['first_row']} to {added['last_row']}."
        )
        if added["replaced_rows"] is not None:
            rows = pluralize(len(added["replaced_rows"]), "earlier row")
            print_result(f"They replace {rows} with the same id.")
        if added["rows_left_out"]:
            rows = pluralize(added["rows_left_out"], "row")
            print_result(f"Left out {rows} that lacked a target, a weight or a needed cell.")
        if added["new_classes"]:
            print_result(f"New classes: {format_names(added['new_classes'])}.")
    if expired := changes["forgotten_before"]:
        rows, name = pluralize(len(expired["rows"]), "row"), format_names([expired["column"]])
        print_result(f"Forgot {rows} whose {name} is before {expired['date']}.")
        if expired["rows_without_date"]:
            print_result(
                f"Kept {pluralize(expired['rows_without_date'], 'row')} in which it is empty."
            )
    print_result(f"The model holds {pluralize(len(model.dataset), 'row')}.")
    is_replaced = any(added["replaced_rows"] for added in changes["added"])
    if (removed_rows or is_replaced or (expired and expired["rows"])) and not changes["refitted"]:
        print_message("Note: until --refit, the distance and k still reflect the forgotten rows.")

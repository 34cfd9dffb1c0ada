"""Converts a model's audit to the table, the JSON and the text of `nearkin audit`."""

from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.auto.model import AutoModel
from nearkin.cli.console import print_result, print_table
from nearkin.cli.options import ROW_NUMBERING_NOTE
from nearkin.cli.prediction_columns import round_significant
from nearkin.cli.row_selection import get_id_column
from nearkin.formatting import format_number, format_percent, pluralize, truncate_label
from nearkin.inspection.audit_results import OUTLIER_SCORE_THRESHOLD, audit_model

type _Columns = dict[str, AnyArray]

# For each list of the summary: its title, the key of its total count, and its extra headers.
_SECTIONS = {
    "doubtful": (
        "Suspected label errors",
        "doubtful_rows",
        {"suggested": "Suggested", "label_doubt": "Doubt"},
    ),
    "outliers": ("Unusual rows", "outlier_rows", {"outlier_score": "Score (usual: 1)"}),
    "duplicates": ("Repeats", "duplicate_rows", {"duplicate_of": "Repeats row"}),
}


def compute_audit(model: AutoModel, threads: int | None) -> tuple[_Columns, str | None]:
    """Return the audit's columns, with 1-based row numbers, and the name of the id column."""
    audit = audit_model(model, threads)
    id_column = get_id_column(model, model.dataset.ids_to_indices(audit["row"]))
    suggested, original_ids = audit["suggested"], audit["duplicate_of"]
    return {
        "row": audit["row"] + 1,
        **({"id": np.array(id_column.values, object)} if id_column else {}),
        "target": audit["target"],
        "suggested": round_significant(suggested) if model.classes is None else suggested,
        "label_doubt": audit["label_doubt"].round(6),
        "doubtful": audit["doubtful"],
        "outlier_score": audit["outlier_score"].round(6),
        "duplicate_of": np.where(original_ids < 0, None, original_ids + 1),  # type: ignore[call-overload]
    }, id_column.name if id_column else None


def summarize_audit(columns: _Columns, id_name: str | None, max_count: int) -> dict[str, Any]:
    """Count the flagged rows of each kind, and list the `max_count` highest-scoring ones."""

    def list_rows(row_indices: Ints) -> list[dict[str, Any]]:
        values = [column[row_indices[:max_count]].tolist() for column in columns.values()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]

    label_order = np.argsort(-columns["label_doubt"], kind="stable")
    suspects = label_order[columns["doubtful"][label_order]]
    outlier_order = np.argsort(-columns["outlier_score"], kind="stable")
    outliers = outlier_order[columns["outlier_score"][outlier_order] > OUTLIER_SCORE_THRESHOLD]
    duplicates = np.flatnonzero(columns["duplicate_of"])
    return {
        "rows": len(label_order),
        "doubtful_rows": len(suspects),
        "outlier_rows": len(outliers),
        "duplicate_rows": len(duplicates),
        "doubtful": list_rows(suspects),
        "outliers": list_rows(outliers),
        "duplicates": list_rows(duplicates),
        "id_column": id_name,
    }


def print_audit(summary: dict[str, Any], columns: _Columns) -> None:
    """Print a table for each kind of flagged row of the audit's `columns`."""

    def format_cell(key: str, value: Any) -> str:
        if key == "duplicate_of" and "id" in columns:
            name = columns["id"][np.searchsorted(columns["row"], value)]
            return f"{value} ({name})" if name else str(value)
        return _format_cell(key, value)

    id_header = {"id": truncate_label(summary["id_column"])} if summary["id_column"] else {}
    for kind, (title, count_key, extra_headers) in _SECTIONS.items():
        count, entries = summary[count_key], summary[kind]
        note = f", of which {len(entries):,} follow" if count > len(entries) else ""
        print_result(f"{title}: {count:,} of {pluralize(summary['rows'], 'row')}{note}", bold=True)
        if entries:
            headers = {"row": "Row", **id_header, "target": "Target", **extra_headers}
            rows = [[format_cell(key, entry[key]) for key in headers] for entry in entries]
            last_alignment = "<" if kind == "duplicates" and id_header else ">"
            print_table(
                list(headers.values()), rows, f">{'<' * (len(headers) - 2)}{last_alignment}"
            )
        print_result()
    print_result(ROW_NUMBERING_NOTE)


def _format_cell(key: str, value: Any) -> str:
    if key == "label_doubt":
        return format_percent(value, 0)
    if key == "outlier_score":
        return f"{value:.1f}"
    return format_number(value) if isinstance(value, float) else str(value)

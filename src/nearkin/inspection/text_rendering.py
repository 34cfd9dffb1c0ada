"""Renders explanations as plain text. Widths are in terminal cells."""

import shutil

from rich.cells import cell_len, set_cell_size

from nearkin.formatting import escape_control_characters
from nearkin.inspection import layout
from nearkin.inspection.layout import DisplayColumn, ExplanationDict, LabeledText
from nearkin.validation import as_count

_MIN_WIDTH, _MAX_CELL_LENGTH = 20, 1000
# Cells are truncated to the first of these widths at which `_MIN_INPUT_COLUMNS` input columns fit.
_MAX_CELL_WIDTHS, _MIN_INPUT_COLUMNS = (24, 16, 10), 3
_SEPARATOR, _INDENT = "  ", "  "


def render_text(data: ExplanationDict, title: str | None, width: int | None) -> str:
    width = _resolve_width(width)
    table, has_mismatches, listings = _render_rows(layout.build_neighbor_table(data), width)
    paragraphs = [
        _wrap_text(layout.format_headline(data, title), width)
        + _render_sentences(layout.format_notes(data) + layout.format_vote_steps(data), width),
        _render_sentences(layout.format_reasons(data), width),
        table
        + _render_sentences(layout.format_remainder(data), width)
        + (_wrap_text("* unlike this row's value", width) if has_mismatches else []),
        *listings,
        _render_sentences(layout.format_comparisons(data), width),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def render_text_overview(preview: list[ExplanationDict], total_count: int) -> str:
    """Render one line for each of `preview`, the first few of `total_count` explanations."""
    width = _resolve_width(None)
    table = _render_table(layout.build_overview_table(preview), width)[0] if preview else []
    caption = layout.format_overview_caption(len(preview), total_count)
    return "\n".join(table + _wrap_text(caption, width))


def _resolve_width(width: int | None) -> int:
    requested = shutil.get_terminal_size((100, 24)).columns if width is None else width
    return max(as_count(requested, "width"), _MIN_WIDTH)


def _render_sentences(sentences: list[LabeledText], width: int) -> list[str]:
    return [line for label, text in sentences for line in _wrap_text(f"{label}: {text}", width)]


def _wrap_text(text: str, width: int) -> list[str]:
    """Wrap with a hanging indent. `textwrap` would count a wide character as one cell."""
    from rich.console import Console  # Slow to import, and every estimator imports this module.
    from rich.text import Text

    lines = Text(escape_control_characters(text)).wrap(Console(), width - len(_INDENT))
    return [_INDENT * (index > 0) + line.plain.strip() for index, line in enumerate(lines)]


def _render_rows(table: list[DisplayColumn], width: int) -> tuple[list[str], bool, list[list[str]]]:
    """Return what `_render_table` does, and a listing of each text or path that is not in it."""
    scalar_columns = [column for column in table if not column.role]
    lines, has_mismatches = _render_table(scalar_columns, width)
    block_columns = [column for column in table if column.role not in ("", "series")]
    cells_by_column = [_list_whole_cells(column) for column in block_columns]
    if len(block_columns) == 1:
        used_width = max(map(cell_len, lines)) + len(_SEPARATOR)
        if used_width + max(map(cell_len, cells_by_column[0])) <= width:
            pairs = zip(lines, cells_by_column[0], strict=True)
            return (
                [set_cell_size(line, used_width) + cell for line, cell in pairs],
                has_mismatches,
                [],
            )
    row_names = _pad_column(table[0], width)
    listings = [
        _render_listing(row_names, cells, width if column.role == "text" else None)
        for column, cells in zip(block_columns, cells_by_column, strict=True)
    ]
    return lines, has_mismatches, listings


def _list_whole_cells(column: DisplayColumn) -> list[str]:
    runs_by_row = map(column.split_cell, range(len(column.cells)))
    cells = ["".join(run.text for run in runs) for runs in runs_by_row]
    return list(map(escape_control_characters, [column.heading, *cells]))


def _render_listing(row_names: list[str], cells: list[str], width: int | None) -> list[str]:
    """Put each cell beside its row name. Without `width` none is wrapped, so it can be copied."""
    lines, indent = [], " " * cell_len(row_names[0] + _SEPARATOR)
    for name, cell in zip(row_names, cells, strict=True):
        first, *others = _wrap_text(cell, width - len(indent)) if width else [cell]
        lines += [name + _SEPARATOR + first, *(indent + line.lstrip() for line in others)]
    return lines


def _render_table(table: list[DisplayColumn], width: int) -> tuple[list[str], bool]:
    """Return the lines of as many columns as fit, and whether any of their cells is a mismatch."""
    min_count = min(len(table), sum(not column.mismatches for column in table) + _MIN_INPUT_COLUMNS)
    for max_cell_width in _MAX_CELL_WIDTHS:
        columns, used_width = [], -len(_SEPARATOR)
        for column in table:
            cells = _pad_column(column, max_cell_width)
            used_width += len(_SEPARATOR) + cell_len(cells[0])
            if used_width > width:
                break
            columns.append(cells)
        if len(columns) >= min_count:
            break
    lines = [_SEPARATOR.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return lines, layout.has_mismatches(table[: len(columns)])


def _pad_column(column: DisplayColumn, max_width: int) -> list[str]:
    """Pad the heading and the cells to one width. Numbers are never truncated."""
    cells = [escape_control_characters(cell[:_MAX_CELL_LENGTH]) for cell in column.cells]
    if not column.is_numeric:
        cells = [_truncate_cell(cell, max_width) for cell in cells]
    cells = [_truncate_cell(escape_control_characters(column.heading), max_width), *cells]
    suffixes = ["*" if is_mismatch else " " for is_mismatch in (False, *column.mismatches)]
    if not any(column.mismatches):
        suffixes = [""] * len(cells)
    width = max(map(cell_len, cells))
    paddings = [" " * (width - cell_len(cell)) for cell in cells]
    return [
        padding + cell + suffix if column.is_numeric else cell + suffix + padding
        for padding, cell, suffix in zip(paddings, cells, suffixes, strict=True)
    ]


def _truncate_cell(text: str, max_width: int) -> str:
    return text if cell_len(text) <= max_width else set_cell_size(text, max_width - 2) + ".."

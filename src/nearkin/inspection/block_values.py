"""Reads what a model stores to show of its texts, media files and series."""

from nearkin.array_types import Ints
from nearkin.auto.model import AutoModel
from nearkin.tables.block_cells import ExtractedCell
from nearkin.tables.raw_table import RawTable


def list_displayed_blocks(model: AutoModel) -> list[int]:
    """Return the positions of the blocks in the distance that can be shown, by importance."""
    positions = [
        position
        for position in model.schema.block_sources
        if model.schema.columns[position].role != "vector"
        and (model.variance_fractions[position] > 0 or model.importances[position] > 0)
    ]
    return sorted(positions, key=lambda position: -model.importances[position])


def read_preview_uris(table: RawTable, position: int, rows: Ints) -> list[str | None]:
    """Return the `data:` URI of each row's preview, or None if it has none."""
    from nearkin.features.previews import format_preview_uri  # Pillow is slow to import.

    data = table.get_column(position, rows)
    assert data.codes is not None
    cells = [None if code < 0 else data.values[code] for code in data.codes.tolist()]
    previews = [cell.preview if isinstance(cell, ExtractedCell) else b"" for cell in cells]
    return [format_preview_uri(preview) if preview else None for preview in previews]

"""Migrates the fields of an older model file to the newest format version.

A file that any release has saved must load in every later one. To change what is saved:

1. Append a function to `MIGRATIONS` that rewrites the last version's fields as the new ones. That
   increments `FORMAT_VERSION`. Deserializers handle only the newest version.
2. Run tests/storage/write_fixtures.py, which adds files of the new version beside the old ones.
3. Describe the change in docs/model-file.md.
"""

import re
from collections.abc import Callable
from typing import Any

from nearkin.storage.codec import NamedArrays


def _migrate_to_version_2(kind: str, fields: dict[str, Any], arrays: NamedArrays) -> None:
    """Add the fields of version 2, with the values that keep a version 1 model's predictions."""
    if kind not in ("AutoKNNClassifier", "AutoKNNRegressor"):
        return
    # Only a fit can compute these.
    fields["permutation_importances"] = fields["held_out"]["placements"] = None
    fields["outlier_rows"] = fields["held_out"]["probabilities"] = None
    fields["encoding"]["score_blocks"], fields["training_scores"] = [], None
    _keep_symmetric_intervals(fields)
    fields.update(time_order=None, allows_time_order=True, near_duplicate_groups=0)
    fields["held_out"]["periods"] = None
    # Version 1 matched unnamed columns by position, and parsed with POSIX centuries, no units,
    # and UTC for an unknown time zone.
    schema = fields["schema"]
    schema.update(range_labels=False, target_unit=None)
    for column in schema["columns"]:
        column.update(first_year=None, has_short_years=False, unit=None, missing_values=[])
        column["extractor"] = None  # A text column stays unused.
    stored = [column for batch in fields["cases"]["batches"] for column in batch["columns"]]
    for column in filter(None, schema["columns"] + stored):
        if column["zone"] and not _is_version_1_zone(column["zone"]):
            column["zone"] = "UTC"


def _keep_symmetric_intervals(fields: dict[str, Any]) -> None:
    if fields["scatter"] is not None:
        fields["scatter"]["symmetric"] = True


def _is_version_1_zone(name: str) -> bool:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        ZoneInfo(name.rpartition("zoneinfo/")[2].rstrip("')"))
    except ZoneInfoNotFoundError, ValueError:
        return re.fullmatch(r"(UTC)?([+-]\d\d:?\d\d)?", name) is not None
    return True


# Entry i takes the kind, the JSON and the arrays of version i + 1, and changes them in place.
MIGRATIONS: list[Callable[[str, dict[str, Any], NamedArrays], None]] = [_migrate_to_version_2]

FORMAT_VERSION = 1 + len(MIGRATIONS)

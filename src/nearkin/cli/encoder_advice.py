"""Suggests a pretrained encoder where the built-in features of a column do poorly."""

import shlex
from collections.abc import Iterator

from nearkin.auto.block_extractors import get_encoder_name
from nearkin.auto.model import AutoModel
from nearkin.features.registry import RECOMMENDED_ENCODERS
from nearkin.formatting import truncate_label

# A model does poorly if it removes less than this fraction of the baseline's validation error.
_MIN_ERROR_REDUCTION = 0.75
# Among other columns, a text below this importance is more likely a remark than the signal.
_MIN_TEXT_IMPORTANCE = 0.2


def iterate_encoder_advice(model: AutoModel) -> Iterator[str]:
    """Yield a sentence for each column that an encoder may improve."""
    gain, baseline_error = model.validation_score - model.baseline_score, 1 - model.baseline_score
    if not gain < _MIN_ERROR_REDUCTION * baseline_error:  # Also true for NaN.
        return
    columns = model.schema.columns
    names = [column.name for column in columns]
    is_only_column = sum(column.is_used for column in columns) == 1
    for index in model.schema.block_sources:
        name, role = names[index], columns[index].role
        if role not in RECOMMENDED_ENCODERS or get_encoder_name(model.settings, names, index, role):
            continue
        is_minor = not is_only_column and model.importances[index] < _MIN_TEXT_IMPORTANCE
        if role == "text" and is_minor:
            continue
        argument = RECOMMENDED_ENCODERS[role]
        argument = argument if is_only_column else shlex.quote(f"{name}={argument}")
        subject = "" if is_only_column else f' of "{truncate_label(name)}"'
        yield (
            f"A pretrained encoder may do better than the built-in {role} features{subject}. "
            f'Run pip install "nearkin[pretrained]", and fit with --encoder {argument}'
        )

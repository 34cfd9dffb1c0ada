"""Describes how a model was validated, and what forward validation selected."""

from typing import Any

from nearkin.auto.model import AutoModel
from nearkin.formatting import format_number
from nearkin.preprocessing.numeric_filter import NumericFilter
from nearkin.tables.calendar_features import SECONDS_PER_DAY

# The seconds in each unit, and the count from which that unit is used. Descending.
_DURATION_UNITS = (
    ("years", 365.25 * SECONDS_PER_DAY, 3),
    ("days", SECONDS_PER_DAY, 2),
    ("hours", 3600, 2),
    ("minutes", 60, 2),
    ("seconds", 1, 0),
)


def _is_time_a_date(model: AutoModel) -> bool:
    order = model.time_order
    return order is not None and model.schema.columns[order.column_index].role == "datetime"


def get_half_life(model: AutoModel) -> float | None:
    """Return the half-life of the recency weights, in days for a date column, or None."""
    half_life = model.time_order.half_life if model.time_order else None
    return half_life / SECONDS_PER_DAY if half_life and _is_time_a_date(model) else half_life


def format_half_life(model: AutoModel) -> str | None:
    """Return the half-life with its unit, as in "45 days" or "1.5 units of year", or None."""
    if not (half_life := model.time_order and model.time_order.half_life):
        return None
    unit = f"units of {model.time_name}"
    if _is_time_a_date(model):
        unit, seconds, _ = next(u for u in _DURATION_UNITS if half_life >= u[1] * u[2])
        half_life /= seconds
    return f"{format_number(half_life, 2)} {unit}"


def list_excluded_features(model: AutoModel) -> list[str]:
    """List the numeric features that forward validation rejected, as in "sold (weekday)"."""
    names = [
        f"{name} (absolute time)" if column.role == "datetime" and name == column.name else name
        for column in model.schema.columns
        for name in column.numeric_names
    ]
    filters = [step for step in model.encoder.shared_steps if isinstance(step, NumericFilter)]
    return [names[index] for step in filters[:1] for index in step.excluded_indices]


def summarize_time_order(model: AutoModel) -> dict[str, Any] | None:
    """Return the JSON-ready description in docs/json.md, or None without a time order."""
    if model.time_order is None:
        return None
    return {
        "column": model.time_name,
        "detected": model.time_order.is_detected,
        "half_life": get_half_life(model),
        "half_life_text": format_half_life(model),
        "excluded_features": list_excluded_features(model),
    }

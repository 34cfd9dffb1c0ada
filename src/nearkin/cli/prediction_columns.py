"""Converts a prediction to the columns that `predict` appends."""

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.model import AutoModel, Prediction, RegressorModel
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.column_data import to_text

_PROBABILITY_DECIMALS = 6
# Enough for any measurement, while 15.000000000000002 becomes 15.
_SIGNIFICANT_DIGITS = 12
_SET_SEPARATOR = " | "


def build_output_columns(prediction: Prediction, classes: AnyArray | None) -> dict[str, AnyArray]:
    """Return the rounded columns by name. `classes` is None for regression."""
    if classes is None:
        columns = {"prediction": round_significant(prediction.values)}
        if prediction.intervals is not None:
            bounds = round_significant(prediction.intervals).T
            columns["prediction_low"], columns["prediction_high"] = bounds
        return columns
    assert prediction.probabilities is not None
    names = [to_text(label) for label in classes.tolist()]
    if len(set(names)) < len(names):  # Some differ only in leading or trailing whitespace.
        names = [str(label) for label in classes.tolist()]
    columns = {"prediction": classes[prediction.values]}
    if prediction.sets is not None:
        columns["prediction_set"] = _format_prediction_sets(prediction.sets, names)
    pairs = zip(names, prediction.probabilities.T.round(_PROBABILITY_DECIMALS), strict=True)
    return columns | {f"probability_{name}": probabilities for name, probabilities in pairs}


def build_quantile_columns(
    model: RegressorModel, features: FeatureTable, levels: list[float], threads: int | None
) -> dict[str, AnyArray]:
    """Return a column for each of `levels`, named like quantile_0.9."""
    quantiles = round_significant(model.predict_quantiles(features, np.array(levels), threads))
    return {f"quantile_{level:.12g}": row for level, row in zip(levels, quantiles.T, strict=True)}


def build_reason_columns(
    model: AutoModel,
    features: FeatureTable,
    prediction: Prediction,
    count: int,
    threads: int | None,
) -> dict[str, AnyArray]:
    """Return the reference, and the name and effect of the `count` strongest contributions."""
    from nearkin.inspection.contributions import create_auto_contributions

    def round_outputs(values: Floats) -> Floats:
        is_regression = model.classes is None
        return round_significant(values) if is_regression else values.round(_PROBABILITY_DECIMALS)

    contributions = create_auto_contributions(model, threads)
    effects, references = contributions.estimate_effects(features, prediction.values)
    names = np.array([spec.name for spec in model.schema.columns], object)
    count = min(count, sum(spec.is_used for spec in model.schema.columns))
    columns = {"reference": round_outputs(references)}
    ranked = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    for rank, positions in enumerate(ranked.T, 1):
        values = effects[np.arange(len(effects)), positions]
        columns[f"reason_{rank}"] = np.where(values != 0, names[positions], np.array(None))
        columns[f"reason_{rank}_effect"] = round_outputs(values)
    return columns


def round_significant(values: Floats) -> Floats:
    """Round to `_SIGNIFICANT_DIGITS` digits, but never within the integer part."""
    with np.errstate(all="ignore"):
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scale = 10.0**decimals
        # Powers of ten are exact up to 1e22.
        return np.where((decimals >= 0) & (decimals <= 22), np.rint(values * scale) / scale, values)


def _format_prediction_sets(sets: AnyArray, names: list[str]) -> AnyArray:
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    name_array = np.array(names, object)
    texts = [_SET_SEPARATOR.join(name_array[sets[row]]) for row in first_rows]
    return np.array(texts, object)[inverse]

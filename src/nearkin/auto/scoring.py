"""Pairs a model's predictions with true targets, which are read as `fit` reads them."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.fit_inputs import parse_targets
from nearkin.auto.label_updates import cast_labels
from nearkin.auto.model import AutoModel
from nearkin.auto.sentinel_warnings import warn_about_new_sentinels
from nearkin.neighbors.sample_weights import check_nonzero_weights
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.invalid_cells import collect_invalid_cells


class ScoredRows(NamedTuple):
    """An entry for each row that has a target. Classes are indices, with -1 for an unknown one."""

    y_true: AnyArray
    y_pred: AnyArray
    sample_weight: Floats
    probabilities: Floats | None
    features: FeatureTable


def predict_scored_rows(
    model: AutoModel, X: Any, y: Any, sample_weight: Any, threads: int | None
) -> ScoredRows:
    """Predict for the rows that have a target. The other rows are not parsed."""
    with collect_invalid_cells(model.settings.on_invalid):
        unit = model.schema.target_unit
        target, row_indices, weights = parse_targets(y, sample_weight, model.settings, unit)
        check_nonzero_weights(weights)
        source = model.schema.open_source(X)
        source.check_row_count(len(target.keep_mask))
        features = model.parse_features(source.take_rows(row_indices))
    y_true = target.values
    warn_about_new_sentinels(model, features.table, y_true, "read")
    if model.classes is not None and target.classes is not None:
        y_true = _find_class_indices(target.classes, model.classes)[y_true]
    prediction = model.predict_all(features, None, threads)
    return ScoredRows(y_true, prediction.values, weights, prediction.probabilities, features)


def _find_class_indices(labels: AnyArray, classes: AnyArray) -> AnyArray:
    if not {labels.dtype.kind, classes.dtype.kind} <= set("biuf"):  # 1, 1.0 and True are equal.
        labels = cast_labels(labels, classes)
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in labels.tolist()])

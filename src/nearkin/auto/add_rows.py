"""Adds rows to a model, without changing its distance or its k."""

from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.auto import fit_inputs, training_data
from nearkin.auto.block_updates import update_block_scorers
from nearkin.auto.label_updates import add_classes, cast_labels, replace_levels
from nearkin.auto.model import AutoModel, ClassifierModel, RegressorModel
from nearkin.auto.sentinel_warnings import warn_about_new_sentinels
from nearkin.cleaning.target_outliers import (
    compute_influential_z_score,
    find_target_outliers,
    warn_of_outliers,
)
from nearkin.errors import InputError
from nearkin.neighbors.predictor import Aggregator
from nearkin.neighbors.sample_weights import compute_class_weights, rescale_weights
from nearkin.parallel import limit_blas_threads
from nearkin.preprocessing.category_map import EXTRA_DIMENSIONS, CategoryMap
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.imputers import MedianImputer, mark_complete_rows
from nearkin.tables.invalid_cells import defer_invalid_cells, use_invalid_policy
from nearkin.tables.matching import UNSEEN
from nearkin.tables.raw_table import RawBlock, RawTable
from nearkin.tables.schema import Schema
from nearkin.tables.table_source import TableSource
from nearkin.tables.target import read_target

# The embeddings that estimate the total variance.
_VARIANCE_SAMPLE_SIZE = 2000


def add_rows[Model: AutoModel](
    model: Model, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, classes: Any = None
) -> Model:
    """Return a model in which these rows vote too. `classes` may declare future labels.

    As in a fit, a row without a target or with zero weight is only counted, and consumes an id.
    """
    settings, dataset, old_model = model.settings, model.dataset, model
    with use_invalid_policy(settings.on_invalid):
        with defer_invalid_cells():  # One error lists those of `y` and those of `X`.
            target, rows, weights = fit_inputs.parse_targets(
                y, sample_weight, settings, model.schema.target_unit
            )
        source = training_data.open_cached_source(model.schema.open_source(X))
        targets = target.values
        keep_mask = _mark_nonzero_weights(weights, dataset.weights)
        source.check_row_count(row_count := len(target.keep_mask))
        if model.classes is not None and target.classes is not None:
            labels = cast_labels(target.classes, model.classes)
            model = model if classes is None else declare_classes(model, classes)
            model = add_classes(model, labels)
            assert model.classes is not None
            targets = np.searchsorted(model.classes, labels)[targets]
            rule = fit_inputs.filter_class_weight(model.classes, settings.class_weight)
            keep_mask &= compute_class_weights(rule, model.classes, targets, weights)[targets] > 0
        counts = {"no target": row_count - len(rows), "zero weight": int((~keep_mask).sum())}
        features = model.parse_features(source.take_rows(rows[keep_mask]), is_for_storage=True)
        if settings.missing == "drop":
            is_complete = mark_complete_rows(features.table)
            features, keep_mask[keep_mask] = features.take_rows(is_complete), is_complete
            counts["gaps"] = int((~is_complete).sum())
        counts = {key: count + counts.get(key, 0) for key, count in model.excluded_counts.items()}
        next_row_id = dataset.next_row_id + row_count
        if not len(rows := rows[keep_mask]):
            dataset = replace(model.dataset, next_row_id=next_row_id)
            return replace(model, dataset=dataset, excluded_counts=counts)
        if (features.table.codes == UNSEEN).any():
            selected = source.take_rows(rows)
            model = _extend_category_map(model, _add_levels(model.schema, selected, features))
            features = model.parse_features(selected, is_for_storage=True)
        group_labels = _append_groups(dataset, groups, row_count, rows)
        block = training_data.build_raw_block(source, model.schema, rows, features, dataset.table)
    has_custom_index = training_data.has_custom_index(X, dataset.next_row_id)
    dataset = training_data.TrainingData(
        table=dataset.table.append_block(block),
        targets=np.append(model.dataset.targets, targets[keep_mask]),  # New classes renumber them.
        weights=np.append(dataset.weights, weights[keep_mask]),
        group_labels=group_labels,
        row_ids=np.append(dataset.row_ids, dataset.next_row_id + rows),
        next_row_id=next_row_id,
        has_custom_index=dataset.has_custom_index or has_custom_index,
    )
    added_count = model.added_count + len(rows)
    model = replace(model, dataset=dataset, excluded_counts=counts, added_count=added_count)
    if model.time_order:
        model = replace(model, time_order=model.time_order.append_rows(model.schema, features))
    model = update_block_scorers(_index_added_rows(old_model, model, features))
    is_inlier = ~np.isin(dataset.row_ids[-len(rows) :], model.outlier_row_ids)
    warn_about_new_sentinels(old_model, features.table, targets[keep_mask][is_inlier], "learned")
    return model


def declare_classes[Model: AutoModel](model: Model, classes: Any) -> Model:
    """Add `classes` that have no rows yet."""
    labels = read_target(classes, "classification").classes
    assert labels is not None
    assert model.classes is not None
    return add_classes(model, cast_labels(labels, model.classes))


def _mark_nonzero_weights(weights: Floats, old_weights: Floats) -> AnyArray:
    """Mark the `weights` that do not underflow relative to the maximum. No old weight may."""
    scaled = rescale_weights(np.append([old_weights.min(), old_weights.max()], weights))
    if not scaled[0]:
        raise InputError(
            f"sample_weight holds {weights.max():g}, relative to which an earlier row's "
            f"{old_weights.min():g} would round to 0. Give all weights in the same units."
        )
    return scaled[2:] > 0


def _add_levels(schema: Schema, source: TableSource, features: FeatureTable) -> Schema:
    """Append the levels of `source` that are UNSEEN in `features`."""
    columns = list(schema.columns)
    used_indices = [index for index, column in enumerate(columns) if column.is_used]
    positions = dict(zip(used_indices, schema.find_column_indices(source), strict=True))
    for index, codes in zip(schema.category_sources, features.table.codes.T, strict=True):
        if len(rows := np.flatnonzero(codes == UNSEEN)):
            column = columns[index]
            labels = source.read_column(positions[index], column.name).take(rows).to_labels()
            columns[index] = replace_levels(column, (*column.levels, *sorted(set(labels.texts))))
    return replace(schema, columns=tuple(columns))


def _extend_category_map[Model: AutoModel](model: Model, schema: Schema) -> Model:
    """Map the new levels of `schema`. The first one adds the extra dimensions to the index."""
    category_map = (model.category_map or CategoryMap.from_schema(model.schema)).add_levels(schema)
    if category_map.offsets is not None or model.metric == "hamming":  # Hamming compares codes.
        return replace(model, schema=schema, category_map=category_map)
    embeddings = model.get_embeddings()
    # A new level is as far from the mean as the other levels of its column are.
    sample = embeddings[:: max(1, len(embeddings) // _VARIANCE_SAMPLE_SIZE)].astype(np.float64)
    fractions = model.encoder.distance_fractions[list(schema.category_sources)]
    radii = np.sqrt(fractions * sample.var(axis=0).sum())
    exponent = np.inf if model.metric == "chebyshev" else model.p
    category_map = replace(category_map, offsets=radii / EXTRA_DIMENSIONS ** (1 / exponent))
    index = model.build_index(np.pad(embeddings, ((0, 0), (0, EXTRA_DIMENSIONS))))
    return replace(model, schema=schema, category_map=category_map, index=index)


def _append_groups(
    dataset: training_data.TrainingData, groups: Any, row_count: int, rows: Ints
) -> RawTable | None:
    """Return the old and the added rows' group labels. Those that were not given are missing."""
    table = dataset.group_labels
    if groups is None:
        return None if table is None else table.append_block(RawBlock(len(rows), None, (None,)))
    if table is None:
        table = fit_inputs.build_group_table(RawBlock(len(dataset), None, (None,)))
    return table.append_block(fit_inputs.read_groups(groups, row_count, rows))


def _index_added_rows[Model: AutoModel](old: Model, model: Model, features: FeatureTable) -> Model:
    """Index the rows that `model` stores beyond those of `old`, except for target outliers."""
    dataset, start = model.dataset, len(old.dataset)
    indices = np.arange(start, len(dataset))
    if isinstance(old, RegressorModel) and _may_have_outliers(old, dataset.targets[start:]):
        # The latest outliers are tested again, since they may be the first rows of a level shift.
        old_outliers = dataset.ids_to_indices(old.outlier_row_ids)
        retested = old_outliers[old_outliers > old.reference_indices[-1]]
        outliers = _find_outliers(model)
        indices = np.setdiff1d(np.append(retested, indices), outliers)
        added_outliers = outliers[outliers >= start]
        warn_of_outliers(dataset.row_ids[added_outliers], dataset.targets[added_outliers])
        outliers = np.append(np.setdiff1d(old_outliers, indices), added_outliers)
        model = replace(model, outlier_row_ids=dataset.row_ids[outliers])
        if not len(indices):
            return model
        features = model.parse_features(dataset.table.to_source(indices))
    embeddings, trends = model.encode_rows(features, model.settings.threads)
    index, encoder = copy(model.index), model.encoder
    index.add(embeddings)
    targets, weights = dataset.targets[indices], dataset.weights[indices]
    if trend := encoder.trend:  # Predictions are clipped to this range.
        low, high = min(trend.min_target, targets.min()), max(trend.max_target, targets.max())
        if (low, high) != (trend.min_target, trend.max_target):
            encoder = replace(encoder, trend=replace(trend, min_target=low, max_target=high))
    # If the old rows' entries are still valid, appending avoids a pass over all rows.
    aggregator: Aggregator | None = None
    if old.recency_weights is not None:
        pass  # Later rows change the age of all others.
    elif isinstance(old, ClassifierModel) and model.classes is old.classes:
        factors = fit_inputs.get_class_weights(dataset, old.classes, old.settings.class_weight)
        aggregator = old.aggregator.append_rows(targets[:, None], weights, [factors])
    elif isinstance(old, RegressorModel) and (encoder is old.encoder or not old.trend):
        aggregator = old.aggregator.append_rows(old.compute_moments(targets, trends), weights)
    return replace(
        model,
        encoder=encoder,
        reference_indices=np.append(model.reference_indices, indices),
        index=index,
        trends=np.append(model.trends, trends),
        prebuilt_aggregator=aggregator,
    )


def _may_have_outliers(model: RegressorModel, targets: Floats) -> bool:
    """Return whether a target is a new extreme or influential. The full test reads all rows."""
    (center, std), inliers = model.scale_model.target_scaler, model.inlier_targets
    deviation = np.abs(targets / 2 - center / 2).max()
    is_in_range = inliers.min() <= targets.min() and targets.max() <= inliers.max()
    return not (is_in_range and deviation / compute_influential_z_score(len(inliers)) < std / 2)


def _find_outliers(model: AutoModel) -> Ints:
    @cache
    def get_features() -> FeatureTable:
        features = model.parse_features(model.dataset.table.to_source())
        return MedianImputer.fit(features, add_indicators=False).transform(features)

    with limit_blas_threads():
        return find_target_outliers(model.dataset.targets, get_features)

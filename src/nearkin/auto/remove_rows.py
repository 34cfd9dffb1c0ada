"""Removes rows from a model, and their values from all of its fitted state."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.auto.block_updates import refit_block_scorers
from nearkin.auto.label_updates import replace_levels
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import check_not_pandas_index
from nearkin.engines.row_ids import RowIdMap, check_ids_known, parse_row_ids
from nearkin.errors import InputError
from nearkin.preprocessing.category_map import CategoryMap
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.unlearning import (
    find_nearest_values,
    scrub_encoder,
    scrub_imputer,
    scrub_values,
)
from nearkin.tuning.validation_results import ValidationResults

# A prediction from a single neighbor equals that neighbor's target to this relative tolerance.
_MATCH_TOLERANCE = 1e-9


def remove_rows[Model: AutoModel](model: Model, rows: Any) -> Model:
    """Return a model that stores no value of the rows whose ids are `rows`."""
    if not len(indices := _find_row_indices(model, rows)):
        return model
    if model.permutation_importances:  # Until they are computed, they hold every training row.
        model.permutation_importances.get_values()
    dataset, keep_mask = model.dataset, np.ones(len(model.dataset), bool)
    keep_mask[indices] = False
    remaining = dataset.take_rows(np.flatnonzero(keep_mask))
    if len(remaining) < 2 or (model.classes is not None and np.ptp(remaining.targets) == 0):
        noun = "rows" if len(remaining) < 2 else "classes"
        raise InputError(
            f"That would leave the model fewer than two {noun}. Add other rows first, or discard "
            "the model. Nothing was forgotten."
        )
    features = model.parse_features(remaining.table.to_source())
    removed_features = model.parse_features(dataset.table.to_source(indices))
    reference_indices = _remap_reference_indices(model, keep_mask)
    is_outlier = np.isin(remaining.row_ids, model.outlier_row_ids)
    is_outlier[reference_indices] = False  # Outliers vote if no other row remains.
    validation, score = _filter_validation(model, keep_mask), model.validation_score
    if validation.weights.any():  # The score must describe the same rows as the baseline.
        score = validation.compute_score(model.classes is not None)
    scores = model.training_scores
    model = replace(
        _scrub_model(model, removed_features, features, remaining.targets[~is_outlier]),
        dataset=remaining,
        time_order=model.time_order and model.time_order.take_rows(keep_mask),
        validation=validation,
        validation_score=score,
        outlier_row_ids=remaining.row_ids[is_outlier],
        training_scores=None if scores is None else scores[keep_mask[: len(scores)]],
        reference_indices=reference_indices,
        k=min(model.k, len(reference_indices)),
        removed_count=model.removed_count + len(indices),
    )
    model = _drop_empty_classes(model, dataset.targets[indices])
    # `features` has the codes of the old schema, so it is encoded with the old category map.
    pruned = _drop_unused_levels(model, features)
    if pruned.category_map and model.category_map:
        category_map = replace(model.category_map, offsets=pruned.category_map.offsets)
        model = replace(model, category_map=category_map)
    references, threads = features.take_rows(reference_indices), model.settings.threads
    encoded = model.encode_training_rows(references, reference_indices, threads)
    index = model.build_index(encoded.embeddings)
    return refit_block_scorers(replace(pruned, index=index, trends=np.array(encoded.trends)))


def _find_row_indices(model: AutoModel, rows: Any) -> Ints:
    dataset = model.dataset
    if dataset.has_custom_index:
        check_not_pandas_index(rows)
    indices, unknown = RowIdMap.from_ids(dataset.row_ids).find_indices(parse_row_ids(rows, "rows"))
    has_excluded_rows = any(model.excluded_counts.values())
    if len(unknown) and 0 <= unknown[0] < dataset.next_row_id and has_excluded_rows:
        raise InputError(
            f"The model does not hold row {unknown[0]}: it was forgotten before, or left out for "
            "a missing target or a zero weight. Nothing was forgotten."
        )
    check_ids_known(unknown, dataset.next_row_id, "row", "forgotten")
    return indices


def _filter_validation(model: AutoModel, keep_mask: AnyArray) -> ValidationResults:
    """Drop the removed rows' results, and predictions that equal a target unique to those rows."""
    results, targets = model.validation, model.dataset.targets
    results = results.take_rows(keep_mask[model.dataset.ids_to_indices(results.row_ids)])
    if not len(removed_targets := np.setdiff1d(targets[~keep_mask], targets[keep_mask])):
        return results
    nearest = find_nearest_values(removed_targets, results.y_pred)
    return results.take_rows(~np.isclose(results.y_pred, nearest, rtol=_MATCH_TOLERANCE, atol=0))


def _remap_reference_indices(model: AutoModel, keep_mask: AnyArray) -> Ints:
    """Return the new reference indices. A class that has none left contributes all its rows."""
    is_reference = np.isin(np.flatnonzero(keep_mask), model.reference_indices)
    strata = model.dataset.targets[keep_mask] * (model.classes is not None)
    return np.flatnonzero(is_reference | ~np.isin(strata, strata[is_reference]))


def _scrub_model[Model: AutoModel](
    model: Model, removed: FeatureTable, remaining: FeatureTable, targets: AnyArray
) -> Model:
    if category_map := model.category_map:
        removed, remaining = category_map.transform(removed), category_map.transform(remaining)
    imputer = scrub_imputer(model.imputer, removed, remaining)
    # Neighbor imputation is slow, and yields no value that is unique to the imputed row.
    old, new = (getattr(step, "median_imputer", step) for step in (model.imputer, imputer))
    encoder = scrub_encoder(model.encoder, old.transform(removed), new.transform(remaining))
    if encoder.trend:
        trend = replace(encoder.trend, min_target=targets.min(), max_target=targets.max())
        encoder = replace(encoder, trend=trend)
    if (ranges := model.feature_ranges) is not None:
        ranges = scrub_values(ranges, removed, remaining)
    return replace(model, imputer=imputer, encoder=encoder, feature_ranges=ranges)


def _drop_empty_classes[Model: AutoModel](model: Model, removed: AnyArray) -> Model:
    if model.classes is None or not len(empty := np.setdiff1d(removed, model.dataset.targets)):
        return model
    keep_mask = ~np.isin(np.arange(len(model.classes)), empty)
    codes = np.where(keep_mask, np.cumsum(keep_mask) - 1, -1)
    return model.remap_classes(model.classes[keep_mask], codes)


def _drop_unused_levels[Model: AutoModel](model: Model, features: FeatureTable) -> Model:
    schema, columns = model.schema, list(model.schema.columns)
    used_codes = [np.unique(codes[codes >= 0]) for codes in features.table.codes.T]
    if tuple(map(len, used_codes)) == schema.level_counts:
        return model
    for index, codes in zip(schema.category_sources, used_codes, strict=True):
        levels = tuple(columns[index].levels[code] for code in codes)
        columns[index] = replace_levels(columns[index], levels)
    category_map = model.category_map or CategoryMap.from_schema(schema)
    pairs = zip(category_map.codes, used_codes, strict=True)
    category_map = replace(category_map, codes=tuple(mapping[codes] for mapping, codes in pairs))
    if not category_map.has_new_levels:
        category_map = replace(category_map, offsets=None)
    return replace(model, schema=replace(schema, columns=tuple(columns)), category_map=category_map)

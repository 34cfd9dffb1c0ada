"""Tunes a model, on a raw table or on the rows that another model stores."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.auto.decisions import decide_validation_rows
from nearkin.auto.fit_inputs import ParsedTrainingData, build_targets, read_training_data
from nearkin.auto.model import AutoModel, ClassifierModel, RegressorModel
from nearkin.auto.refitting import reparse_training_data
from nearkin.auto.sentinel_warnings import warn_about_training_sentinels
from nearkin.auto.target_leakage import find_leaking_columns
from nearkin.auto.time_order import TimeOrder, resolve_time_order, restore_time_order
from nearkin.cleaning.target_outliers import find_target_outliers, warn_of_outliers
from nearkin.engines.device import validate_device
from nearkin.errors import LeakWarning, warn_user
from nearkin.formatting import format_names
from nearkin.neighbors.sample_weights import rescale_weights
from nearkin.parallel import limit_blas_threads
from nearkin.preprocessing.imputers import fit_imputer
from nearkin.tuning.conformal import compute_feature_ranges
from nearkin.tuning.decision_rule import check_rule_classes
from nearkin.tuning.settings import Settings
from nearkin.tuning.time_selection import find_time_features, tune_forward
from nearkin.tuning.tuner import Tuner


def fit_model(
    X: Any,
    y: Any,
    settings: Settings,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    time: Any = "auto",
    target_name: str | None = None,
    weight_name: str | None = None,
    group_name: str | None = None,
) -> AutoModel:
    """Tune and fit a model. A column name that is not given defaults to that of the series."""
    data = read_training_data(X, y, sample_weight, groups, settings)
    if data.classes is not None:
        check_rule_classes(settings.threshold, settings.costs, data.classes)
    model = _tune_model(
        data,
        settings,
        resolve_time_order(data.schema, data.features, time),
        target_name or _get_series_name(y) or "y",
        weight_name or _get_series_name(sample_weight),
        group_name or _get_series_name(groups),
    )
    return replace(model, allows_time_order=time is not None)


def refit_model(model: AutoModel, settings: Settings) -> AutoModel:
    """Tune and fit a new model on the rows that `model` stores."""
    data, metadata = reparse_training_data(model, settings), model.metadata
    if model.added_count or model.removed_count:
        # The refit resets both counts, and `nearkin fit` must still detect that the rows changed.
        metadata = metadata | {"updated": True}
    time_order = model.time_order and restore_time_order(
        model.time_order, data.schema, data.features
    )
    if time_order is None and model.allows_time_order:
        time_order = resolve_time_order(data.schema, data.features, "auto")
    names = model.target_name, model.weight_name, model.group_name
    refitted = _tune_model(data, settings, time_order, *names)
    return replace(refitted, metadata=metadata, allows_time_order=model.allows_time_order)


def _get_series_name(column: Any) -> str | None:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def _tune_model(
    data: ParsedTrainingData,
    settings: Settings,
    time_order: TimeOrder | None,
    target_name: str,
    weight_name: str | None,
    group_name: str | None,
) -> AutoModel:
    validate_device(settings.device)
    schema, dataset, is_regression = data.schema, data.dataset, data.classes is None
    targets = build_targets(dataset, data.classes, settings.class_weight)
    imputer = fit_imputer(data.features, settings.missing, settings.create_rng())
    time_features, monotonic_indices = None, np.empty(0, np.int64)
    if time_order:
        targets = replace(targets, times=time_order.times)
        time_features = find_time_features(
            schema, data.features, time_order.times, time_order.column_index
        )
        monotonic_indices = time_features.monotonic_indices
    with limit_blas_threads():
        leak_indices = find_leaking_columns(data.features, targets, settings.create_rng())
        # A target that changes slowly is determined by the time only within the training period.
        leak_indices = np.setdiff1d(leak_indices, data.features.source_columns[monotonic_indices])
        if leaking_columns := tuple(schema.columns[index].name for index in leak_indices):
            warn_user(
                f"The target is almost determined by {format_names(leaking_columns, 5)}. If such a "
                'column is not known at prediction time, exclude it with roles={name: "ignored"}.',
                LeakWarning,
            )
        features, outliers = imputer.transform(data.features), np.empty(0, np.int64)
        if is_regression:
            outliers = find_target_outliers(targets.values, lambda: features)
        inliers = np.delete(np.arange(len(dataset)), outliers)
        learned_targets = dataset.targets[inliers] if is_regression else None
        warn_about_training_sentinels(schema, data.features.table, target_name, learned_targets)
        if len(outliers):
            warn_of_outliers(dataset.row_ids[outliers], dataset.targets[outliers])
            features, targets = features.take_rows(inliers), targets.take_rows(inliers)
            if targets.groups is not None:  # The tuner needs consecutive group indices.
                targets = replace(targets, groups=np.unique_inverse(targets.groups).inverse_indices)
        weights = rescale_weights(dataset.weights)[inliers]
        arguments = features, targets, weights, len(schema.columns), settings
        if time_order and time_features:
            tuned, half_life = tune_forward(time_features, *arguments)
            time_order = replace(time_order, half_life=half_life)
        else:
            tuned = Tuner(*arguments).tune()
    feature_ranges = None
    if is_regression:
        feature_ranges = compute_feature_ranges(data.features)
        # An empty range adds no extrapolation margin. Forward residuals already include that error.
        feature_ranges[:, monotonic_indices] = 0
    embeddings, validation = tuned.encoded.embeddings, tuned.validation
    if (scores := tuned.scores) is not None and len(outliers):
        # No scorer was fitted on the outliers, so they are scored as queries.
        outlier_features = imputer.transform(data.features.take_rows(outliers))
        outlier_scores = tuned.encoder.compute_scores(outlier_features)
        scores = np.insert(scores, np.searchsorted(inliers, outliers), outlier_scores, axis=0)
    if settings.selects_instances:
        embeddings = embeddings[tuned.reference_indices]
    model = (RegressorModel if is_regression else ClassifierModel)(
        settings=settings,
        schema=schema,
        dataset=dataset,
        classes=data.classes,
        target_name=target_name,
        weight_name=weight_name,
        group_name=group_name,
        excluded_counts=data.excluded_counts | tuned.excluded_counts,
        leaking_columns=leaking_columns,
        imputer=imputer,
        encoder=tuned.encoder,
        trend_weight=tuned.parameters.trend_weight,
        weighting=tuned.parameters.weighting,
        k=min(tuned.parameters.k, len(embeddings)),
        calibration=tuned.calibration,
        scale_model=tuned.scale_model,
        feature_ranges=feature_ranges,
        k_curve=tuned.k_curve,
        validation_score=validation.compute_score(not is_regression),
        validation=validation._replace(row_ids=dataset.row_ids[inliers[validation.row_ids]]),
        permutation_importances=tuned.importances,
        outlier_row_ids=dataset.row_ids[outliers],
        training_scores=scores,
        time_order=time_order,
        near_duplicate_group_count=tuned.near_duplicate_group_count,
        reference_indices=inliers[tuned.reference_indices],
        index=settings.build_index(embeddings, tuned.metric),
        trends=tuned.encoded.trends[tuned.reference_indices],
    )
    return decide_validation_rows(model) if settings.threshold or settings.costs else model

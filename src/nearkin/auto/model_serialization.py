"""Saves and loads a self-tuning model. The keys are part of the file format."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto import data_serialization as data
from nearkin.auto import encoder_serialization as steps
from nearkin.auto.model import AutoModel, ClassifierModel, RegressorModel
from nearkin.auto.time_order import TimeOrder
from nearkin.errors import ModelFileError
from nearkin.neighbors.distance_weights import WEIGHTINGS, ExponentialDecay, PowerDecay
from nearkin.preprocessing.category_map import EXTRA_DIMENSIONS
from nearkin.search.index import Index
from nearkin.storage import model_file
from nearkin.storage.atomic_file import StrPath
from nearkin.storage.field_reader import FLOAT_DTYPES, FieldReader
from nearkin.tuning.calibration import Calibration
from nearkin.tuning.conformal import SCALE_FEATURE_COUNT, ResidualScaleModel
from nearkin.tuning.permutation_importance import DeferredImportances
from nearkin.tuning.settings import Settings
from nearkin.tuning.validation_results import ValidationResults

_CLASSIFIER, _REGRESSOR = AUTO_MODEL_KINDS = ("AutoKNNClassifier", "AutoKNNRegressor")
_ERROR_CURVES = ("train_error", "validation_error")
# These describe the machine, not the model, and are not saved.
_RUNTIME_PARAMETERS = ("device", "threads")
# The limit on validation rows x classes, which is several times what a fit can produce.
_MAX_PROBABILITY_COUNT = 100_000_000


def serialize_weighting(weighting: Any) -> Any:
    """Serialize a decay function that the tuner can choose. Return any other value unchanged."""
    if isinstance(weighting, ExponentialDecay):
        return {"decay": "exponential", "length": float(weighting.length_scale)}
    if isinstance(weighting, PowerDecay):
        exponent, offset = float(weighting.exponent), float(weighting.offset)
        return {"decay": "power", "exponent": exponent, "offset": offset}
    return weighting


def deserialize_weighting(reader: FieldReader, name: str) -> Any:
    if callable(weighting := reader.read_value(name)):  # Only a pickle can hold a function.
        return weighting
    if not isinstance(weighting, dict):
        return reader.read_choice(name, (None, *WEIGHTINGS))
    decay = reader.read_object(name)
    if decay.read_choice("decay", ("exponential", "power")) == "exponential":
        return ExponentialDecay(decay.read_positive("length"))
    return PowerDecay(decay.read_positive("exponent"), decay.read_positive("offset"))


def _serialize_calibration(calibration: Calibration) -> dict[str, Any]:
    return {
        "cushion": float(calibration.smoothing),
        "power": float(calibration.inverse_temperature),
        "doubt": float(calibration.uniform_weight),
    }


def _deserialize_calibration(reader: FieldReader) -> Calibration:
    smoothing, inverse_temperature = reader.read_positive("cushion"), reader.read_positive("power")
    return Calibration(smoothing, inverse_temperature, reader.read_float("doubt", 0, 1))


def _serialize_scale_model(model: ResidualScaleModel) -> dict[str, Any]:
    return {
        "centre": model.center,
        "size": model.scale,
        "weights": model.weights,
        "symmetric": model.is_symmetric,
    }


def _deserialize_scale_model(reader: FieldReader) -> ResidualScaleModel:
    weights = reader.read_floats("weights", SCALE_FEATURE_COUNT, low=0)
    center, scale = reader.read_float("centre"), reader.read_positive("size")
    return ResidualScaleModel(center, scale, weights, reader.read_value("symmetric", bool))


def _deserialize_k_curve(reader: FieldReader) -> dict[str, AnyArray]:
    curve: dict[str, AnyArray] = {"k": reader.read_ints("k", None, low=1, below=np.inf)}
    reader.check_field(len(curve["k"]), "k", "is empty")
    for name in _ERROR_CURVES:
        curve[name] = reader.read_array_view(name, ["float64"], curve["k"].shape).copy()
    return curve


def _serialize_probabilities(probabilities: Floats | None) -> dict[str, Any] | None:
    """Store each row's minimum once, since all classes without a vote have that probability."""
    if probabilities is None:
        return None
    minima = probabilities.min(axis=1)
    indices = np.flatnonzero(probabilities > minima[:, None])
    return {"minima": minima, "indices": indices, "values": probabilities.ravel()[indices]}


def _deserialize_probabilities(reader: FieldReader, row_count: int, class_count: int) -> Floats:
    reader.check_field(row_count * class_count <= _MAX_PROBABILITY_COUNT, "minima", "is too long")
    probabilities = np.repeat(reader.read_floats("minima", row_count, low=0), class_count)
    indices = reader.read_ints("indices", None, below=len(probabilities))
    probabilities[indices] = reader.read_floats("values", len(indices), low=0)
    reader.check_field((probabilities <= 1).all(), "values", "is out of range")
    return probabilities.reshape(row_count, class_count)


def _serialize_validation(results: ValidationResults) -> dict[str, Any]:
    return {
        "row_numbers": results.row_ids,
        "targets": results.y_true,
        "predictions": results.y_pred,
        "weights": results.weights,
        "scores": results.nonconformity_scores,
        "placements": results.placements,
        "periods": results.periods,
        "probabilities": _serialize_probabilities(results.probabilities),
    }


def _deserialize_validation(
    reader: FieldReader, row_ids: AnyArray, classes: AnyArray | None
) -> ValidationResults:
    rows = reader.read_ints("row_numbers", None, below=row_ids[-1] + 1)
    reader.check_field((row_ids[np.searchsorted(row_ids, rows)] == rows).all(), "row_numbers")
    has_placements, probabilities = reader.has_value("placements"), None
    if classes is not None and reader.has_value("probabilities"):
        shape = len(rows), len(classes)
        probabilities = _deserialize_probabilities(reader.read_object("probabilities"), *shape)
    return ValidationResults(
        row_ids=rows,
        y_true=data.deserialize_targets(reader, "targets", len(rows), classes),
        y_pred=data.deserialize_targets(reader, "predictions", len(rows), classes),
        weights=reader.read_floats("weights", len(rows), low=0),
        nonconformity_scores=reader.read_floats("scores", len(rows)),
        placements=reader.read_floats("placements", len(rows), low=0) if has_placements else None,
        probabilities=probabilities,
        periods=reader.read_ints("periods", len(rows), below=np.inf)
        if reader.has_value("periods")
        else None,
    )


def _serialize_encoders(encoders: Any) -> Any:
    """Convert each directory to a string."""
    if isinstance(encoders, Mapping):
        return {key: _serialize_encoders(name) for key, name in encoders.items()}
    return os.fspath(encoders) if isinstance(encoders, os.PathLike) else encoders


def serialize_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    serializers = {"weights": serialize_weighting, "encoders": _serialize_encoders}
    return {
        name: serializers[name](value) if name in serializers else value
        for name, value in parameters.items()
        if name not in _RUNTIME_PARAMETERS
    }


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return the `parameters` field."""
    return {
        "k": settings.k,
        "metric": settings.metric,
        "p": settings.p,
        "weights": serialize_weighting(settings.weights),
        "scale": settings.scale,
        "missing": settings.missing,
        "select": settings.select,
        "pca": settings.pca,
        "learn_distance": settings.learn_distance,
        "trend": settings.trend,
        "effort": settings.effort,
        "scoring": settings.scoring,
        "class_weight": settings.class_weight,
        "threshold": settings.threshold,
        "costs": settings.costs,
        "clean": settings.clean,
        "condense": settings.condense,
        "roles": settings.roles,
        "encoders": _serialize_encoders(settings.encoders),
        "missing_values": settings.missing_values,
        "on_invalid": settings.on_invalid,
        "random_state": settings.random_state,
    }


def deserialize_parameters(reader: FieldReader) -> dict[str, Any]:
    """Read parameters without validation, which is left to `Settings` or the estimator."""
    parameters = {
        name: reader.read_value(name)
        for name in reader.list_fields()
        if name not in _RUNTIME_PARAMETERS
    }
    if isinstance(parameters.get("weights"), dict):
        parameters["weights"] = deserialize_weighting(reader, "weights")
    return parameters


def save_model(model: AutoModel, path: StrPath) -> None:
    """Write a file that `load_model` opens as this model, and `nearkin.load` as an estimator."""
    kind = _REGRESSOR if model.classes is None else _CLASSIFIER
    model_file.write_model(path, kind, serialize_model(model, {}))


def serialize_model(model: AutoModel, changed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields. `changed` has the estimator's parameters that differ from `settings`."""
    return {
        "parameters": serialize_settings(model.settings),
        "changed_parameters": serialize_parameters(changed),
        "notes": model.metadata,
        "schema": data.serialize_schema(model.schema),
        "target_name": model.target_name,
        "weight_name": model.weight_name,
        "group_name": model.group_name,
        "time_order": model.time_order and model.time_order.serialize(),
        "allows_time_order": model.allows_time_order,
        "near_duplicate_groups": model.near_duplicate_group_count,
        "classes": model.classes,
        "cases": data.serialize_dataset(model.dataset),
        "rows_left_out": {reason: int(count) for reason, count in model.excluded_counts.items()},
        "rows_added_since_fit": model.added_count,
        "rows_forgotten_since_fit": model.removed_count,
        "leaking_columns": list(model.leaking_columns),
        "level_map": model.category_map and steps.serialize_category_map(model.category_map),
        "fill": steps.serialize_imputer(model.imputer),
        "encoding": steps.serialize_encoder(model.encoder),
        "training_scores": model.training_scores,
        "voters": {
            "places": model.reference_indices,
            "points": model.get_embeddings(),
            "trends": model.trends,
        },
        "metric": model.metric,
        "p": model.p,
        "k": int(model.k),
        "weights": serialize_weighting(model.weighting),
        "trend_share": float(model.trend_weight),
        "calibration": model.calibration and _serialize_calibration(model.calibration),
        "scatter": model.scale_model and _serialize_scale_model(model.scale_model),
        "column_ranges": model.feature_ranges,
        "k_curve": {name: model.k_curve[name] for name in ("k", *_ERROR_CURVES)},
        "validation_score": float(model.validation_score),
        "permutation_importances": model.permutation_importances and model.importances,
        "outlier_rows": model.outlier_row_ids if len(model.outlier_row_ids) else None,
        "held_out": _serialize_validation(model.validation),
    }


def load_model(path: StrPath, threads: int | None = None) -> AutoModel:
    """Open a self-tuning model, without importing scikit-learn."""
    return model_file.read_model(path, partial(deserialize_model, threads=threads))


def deserialize_model(kind: str, reader: FieldReader, threads: int | None) -> AutoModel:
    """Validate the fields of one of `AUTO_MODEL_KINDS`, and build the model."""
    if kind not in AUTO_MODEL_KINDS:
        raise ModelFileError(
            f"holds a model of the kind {kind}, not a self-tuning one. "
            "Open it in Python, with nearkin.load."
        )
    is_classifier = kind == _CLASSIFIER
    task = "classification" if is_classifier else "regression"
    parameters = deserialize_parameters(reader.read_object("parameters"))
    settings = Settings(task, threads=threads, **parameters)
    schema = data.deserialize_schema(reader.read_object("schema"))
    classes = reader.read_labels("classes") if is_classifier else None
    dataset = data.deserialize_dataset(reader.read_object("cases"), schema, classes)

    category_map = data.read_optional(reader, "level_map", steps.deserialize_category_map, schema)
    with np.errstate(all="ignore"):
        row = steps.create_dummy_row(schema)
        row = category_map.transform(row) if category_map else row
        imputer = steps.deserialize_imputer(reader.read_object("fill"), row)
        row, input_count = imputer.transform(row), len(schema.columns)
        encoder = steps.deserialize_encoder(reader.read_object("encoding"), row, input_count)
        dimension_count = encoder.transform(row, 1).embeddings.shape[1]
    dimension_count += EXTRA_DIMENSIONS * bool(category_map and category_map.offsets is not None)

    calibration = scale_model = feature_ranges = importances = None
    if is_classifier:
        calibration = _deserialize_calibration(reader.read_object("calibration"))
    else:
        scale_model = _deserialize_scale_model(reader.read_object("scatter"))
        feature_ranges = reader.read_floats("column_ranges", 2, len(schema.numeric_sources))
    if reader.has_value("permutation_importances"):
        values = reader.read_floats("permutation_importances", len(schema.columns), low=0)
        importances = DeferredImportances(values)
    outlier_row_ids = np.empty(0, np.int64)
    if reader.has_value("outlier_rows"):
        outlier_row_ids = reader.read_row_ids("outlier_rows", None, dataset.next_row_id)
        reader.check_field(np.isin(outlier_row_ids, dataset.row_ids).all(), "outlier_rows")
    training_scores = None
    if score_count := sum(block.score_count for block in encoder.score_blocks):
        shape = None, score_count
        training_scores = reader.read_floats("training_scores", *shape, dtypes=["float32"])
        reader.check_field(len(training_scores) <= len(dataset), "training_scores", "is too long")
    references, counts = reader.read_object("voters"), reader.read_object("rows_left_out")
    indices = references.read_row_ids("places", None, len(dataset))
    embeddings = references.read_array_view("points", FLOAT_DTYPES, (len(indices), dimension_count))
    metric, p = reader.read_value("metric", str), reader.read_value("p")
    validation = _deserialize_validation(reader.read_object("held_out"), dataset.row_ids, classes)
    model = (ClassifierModel if is_classifier else RegressorModel)(
        settings=settings,
        schema=schema,
        dataset=dataset,
        classes=classes,
        target_name=reader.read_value("target_name", str),
        weight_name=reader.read_value("weight_name", str | None),
        group_name=reader.read_value("group_name", str | None),
        time_order=data.read_optional(
            reader, "time_order", TimeOrder.deserialize, schema, len(dataset)
        ),
        allows_time_order=reader.read_value("allows_time_order", bool),
        near_duplicate_group_count=reader.read_int("near_duplicate_groups"),
        excluded_counts={reason: counts.read_int(reason) for reason in counts.list_fields()},
        leaking_columns=reader.read_strings("leaking_columns"),
        imputer=imputer,
        encoder=encoder,
        trend_weight=reader.read_float("trend_share", 0, 1),
        weighting=deserialize_weighting(reader, "weights"),
        k=reader.read_int("k", 1, len(indices)),
        calibration=calibration,
        scale_model=scale_model,
        feature_ranges=feature_ranges,
        k_curve=_deserialize_k_curve(reader.read_object("k_curve")),
        validation_score=reader.read_value("validation_score", float),
        validation=validation,
        permutation_importances=importances,
        outlier_row_ids=outlier_row_ids,
        training_scores=training_scores,
        reference_indices=indices,
        index=Index(embeddings, metric, p, threads=threads),
        trends=references.read_floats("trends", len(indices)),
        added_count=reader.read_int("rows_added_since_fit"),
        removed_count=reader.read_int("rows_forgotten_since_fit"),
        category_map=category_map,
        metadata=reader.read_value("notes", dict),
    )
    has_weight = model.targets.weights[indices] > 0
    references.check_field(has_weight.all(), "places", "holds a row of zero weight")
    return model

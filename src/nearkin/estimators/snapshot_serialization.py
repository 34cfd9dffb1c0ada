"""Converts a `Snapshot` to and from the fields of a model file."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.metrics import DistanceMetric

from nearkin.array_types import AnyArray
from nearkin.estimators.metric_resolution import inspect_distance_metric, resolve_metric
from nearkin.estimators.state import Snapshot
from nearkin.search.index import deserialize_row_ids, serialize_row_ids
from nearkin.storage.field_reader import NUMERIC_DTYPES, FieldReader

_INDEX_DTYPES = ("int32", "int64")
# An empty sparse column takes no space in a file, but 8 bytes in the inverted index.
_MAX_SPARSE_FEATURES = 2**32


def serialize_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    """Return the fields that docs/model-file.md describes."""
    rows, names, classes = snapshot.rows, snapshot.feature_names, None
    if rows.dtype.itemsize > 8:  # Searches round extended precision to float64 too.
        rows = rows.astype(np.float64)
    if snapshot.labels is not None:
        outputs = zip(snapshot.labels, snapshot.class_weights or (), strict=True)
        classes = [{"labels": labels, "weights": weights} for labels, weights in outputs]
    return {
        "rows": None if issparse(rows) else rows,
        "sparse_rows": _serialize_sparse(rows) if issparse(rows) else None,
        **serialize_row_ids(snapshot.row_ids, snapshot.next_row_id),
        "feature_names": None if names is None else list(names),
        "metric": serialize_metric(snapshot.metric),
        "metric_params": snapshot.metric_params,
        "targets": snapshot.targets,
        "flat_targets": snapshot.is_1d_target,
        "classes": classes,
        "weights": snapshot.sample_weights,
        "extras": snapshot.extras,
    }


def deserialize_snapshot(reader: FieldReader, is_classifier: bool, is_regressor: bool) -> Snapshot:
    """Validate the fields. `_load_snapshot` validates the rows' values, as it does in a fit."""
    metric = deserialize_metric(reader.read_value("metric"))
    params = reader.read_value("metric_params", dict)
    resolve_metric(metric, None, params)
    if reader.has_value("sparse_rows"):
        rows = _deserialize_sparse(reader.read_object("sparse_rows"))
    else:
        rows = reader.read_array_view("rows", NUMERIC_DTYPES, (None, None))
        if metric == "precomputed":  # Only this engine does not copy the rows.
            rows = rows.copy()
    row_count, column_count = rows.shape
    reader.check_field(row_count and column_count, "rows", "is empty")
    names = None
    if reader.has_value("feature_names"):
        names = np.array(reader.read_strings("feature_names"), object)
        reader.check_field(len(names) == column_count, "feature_names")
    row_ids, next_row_id = deserialize_row_ids(reader, row_count)
    extras = reader.read_value("extras", dict)
    snapshot = Snapshot(rows, row_ids, next_row_id, metric, params, names, extras=extras)
    has_targets = is_classifier or is_regressor
    return _deserialize_targets(snapshot, reader, is_classifier) if has_targets else snapshot


def _deserialize_targets(snapshot: Snapshot, reader: FieldReader, is_classifier: bool) -> Snapshot:
    row_count, is_1d = len(snapshot.row_ids), reader.read_value("flat_targets", bool)
    targets: AnyArray
    if is_classifier:
        labels, class_weights = [], []
        for output in reader.read_objects("classes"):
            labels.append(output.read_labels("labels"))
            class_weights.append(output.read_floats("weights", len(labels[-1]), low=0))
            reader.check_field(class_weights[-1].max() <= 1, "classes", "has a weight above 1")
        targets = reader.read_ints("targets", row_count, len(labels), below=list(map(len, labels)))
        snapshot = snapshot._replace(labels=labels, class_weights=class_weights)
    else:
        targets = reader.read_floats("targets", row_count, None)
    reader.check_field(targets.shape[1] == 1 if is_1d else targets.shape[1] > 0, "targets")
    weights = reader.read_floats("weights", row_count, low=0)
    return snapshot._replace(targets=targets, is_1d_target=is_1d, sample_weights=weights)


def _serialize_sparse(rows: Any) -> dict[str, Any]:
    # The arrays may extend past the last row, with values of removed rows.
    used = slice(rows.indptr[-1])
    arrays = {"values": rows.data[used], "columns": rows.indices[used], "offsets": rows.indptr}
    return {"width": int(rows.shape[1]), **arrays}


def _deserialize_sparse(reader: FieldReader) -> Any:
    column_count = reader.read_int("width", 1, _MAX_SPARSE_FEATURES)
    values = reader.read_array_view("values", NUMERIC_DTYPES, (None,)).copy()
    columns = reader.read_ints("columns", len(values), below=column_count, dtypes=_INDEX_DTYPES)
    offsets = reader.read_offsets("offsets", len(values), _INDEX_DTYPES)
    return csr_array((values, columns, offsets), (len(offsets) - 1, column_count))


def serialize_metric(metric: Any) -> Any:
    """Describe a known `DistanceMetric` independently of scikit-learn's version. Keep others."""
    if not isinstance(metric, DistanceMetric):
        return metric
    name, parameters = inspect_distance_metric(metric)
    bits = type(metric).__name__.rpartition("Distance")[2]
    return {"name": name, "dtype": f"float{bits}", "parameters": parameters} if name else metric


def deserialize_metric(value: Any) -> Any:
    """Invert `serialize_metric`."""
    if not isinstance(value, dict):
        return value
    dtype = {"float32": np.float32, "float64": np.float64}[value["dtype"]]
    return DistanceMetric.get_metric(value["name"], dtype, **value["parameters"])

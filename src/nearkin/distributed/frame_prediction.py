"""Runs a single-machine model over the partitions of a Dask data frame."""

import warnings
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.dataframe.utils import meta_nonempty
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.errors import InputError
from nearkin.validation import check_choice

_PREDICTION_NAME = "prediction"


def predict(model: Any, frame: dd.DataFrame, method: str = "predict") -> dd.Series | dd.DataFrame:
    """Return a fitted model's predictions for the rows of `frame`, lazily and with its index.

    A snapshot of the model is sent to each worker once. The result is a series, or a data frame
    with a column for each output or, if `method` is "predict_proba", for each class.
    """
    check_choice(method, "method", ("predict", "predict_proba"))
    if not isinstance(frame, dd.DataFrame):
        raise InputError(
            f"frame must be a Dask data frame, not {type(frame).__name__}. "
            "Create one with dask.dataframe.from_pandas or from_dask_array."
        )
    if not hasattr(model, method):
        raise InputError(f"model must have a {method} method, which {type(model).__name__} lacks.")
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    meta = _infer_meta(model, method, frame)
    # As bytes, or the scheduler would build the model's index too when it reads the tasks.
    task = dask.delayed(cloudpickle.loads)(dask.delayed(cloudpickle.dumps(model)))
    return frame.map_partitions(
        _predict_partition, task, method, meta=meta, enforce_metadata=False, template=meta
    )


def _predict_partition(rows: pd.DataFrame, model: Any, method: str, template: Any) -> Any:
    if not len(rows):
        return template
    predictions = getattr(model, method)(rows)
    if template.ndim == 1:
        return pd.Series(predictions, rows.index, template.dtype, _PREDICTION_NAME)
    return pd.DataFrame(predictions, rows.index, template.columns).astype(template.dtypes)


def _infer_meta(model: Any, method: str, frame: dd.DataFrame) -> Any:
    """Return an empty result with the right columns and dtypes, without computing `frame`."""
    classes, index = getattr(model, "classes_", None), frame._meta.index
    if method == "predict_proba":
        if isinstance(classes, list):
            raise InputError("predict_proba over a frame needs a model with a single output.")
        return pd.DataFrame(index=index, columns=classes, dtype=float)
    if isinstance(classes, list):
        return pd.DataFrame(dict(enumerate(labels[:0] for labels in classes))).set_axis(index)
    if classes is not None:
        return pd.Series(index=index, dtype=pd.Series(classes).dtype, name=_PREDICTION_NAME)
    if row_shape := _infer_output_shape(model, frame):
        return pd.DataFrame(index=index, columns=range(row_shape[0]), dtype=float)
    return pd.Series(index=index, dtype=float, name=_PREDICTION_NAME)


def _infer_output_shape(model: Any, frame: dd.DataFrame) -> tuple[int, ...]:
    """Return the shape of a regressor's output for one row, by predicting dummy rows."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.shape(model.predict(meta_nonempty(frame._meta)))[1:]
        except TypeError, ValueError:  # The model may reject the dummy values.
            return ()

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin.errors import InputError
from nearkin.tables.target import read_target

CONTAINER_FACTORIES = [
    list,
    pl.Series,
    pa.array,
    pd.Categorical,
    lambda values: pd.Series(pd.array(values)),
    lambda values: pd.Series(values, dtype="category"),
    lambda values: pa.chunked_array([values]),
    lambda values: pl.DataFrame({"y": values}),
    lambda values: np.array(values, dtype=object)[:, None],
]


@pytest.mark.parametrize("make_container", CONTAINER_FACTORIES)
@pytest.mark.parametrize(("low", "high"), [(2, 10), (False, True), ("007", "NA"), ("no", "yes")])
def test_read_target_returns_sorted_classes_of_the_original_type(make_container, low, high):
    target = read_target(make_container([high, None, low, high]), "classification")
    assert target.keep_mask.tolist() == [True, False, True, True]
    assert (target.values.tolist(), target.values.dtype) == ([1, 0, 1], np.int64)
    assert [(label, type(label)) for label in target.classes.tolist()] == [
        (low, type(low)),
        (high, type(high)),
    ]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "U3", "bool"])
def test_read_target_preserves_label_dtype(dtype):
    assert read_target(np.array([1, 0], dtype=dtype), "classification").classes.dtype == dtype


def test_read_target_treats_nan_and_blank_text_as_missing():
    assert read_target(np.array([2, np.nan, 1]), "classification").classes.tolist() == [1, 2]
    assert read_target(["a", " ", "b"], "classification").keep_mask.tolist() == [True, False, True]


@pytest.mark.parametrize("make_container", CONTAINER_FACTORIES)
@pytest.mark.parametrize("values", [[1200, None, 3], [1200.0, None, 3.0], ["$1,200", "N/A", "3"]])
def test_read_target_returns_float64_for_regression(make_container, values):
    target = read_target(make_container(values), "regression")
    assert (target.values.tolist(), target.values.dtype) == ([1200, 3], np.float64)
    assert target.keep_mask.tolist() == [True, False, True]
    assert target.classes is None


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        (None, "regression", "requires y to be passed, but the target y is None"),
        ([], "regression", "no values"),
        ([np.nan, None], "classification", "no values"),
        ([1, np.inf], "classification", "row 1.*infinity"),
        (["1", "inf"], "regression", "row 1.*infinity"),
        (pd.Series(["1", "low"], name="price"), "regression", '"price", row 1: "low" is not a'),
        ([1, 2.5], "classification", "continuous"),
        ([1, "a"], "classification", "mixes int and str"),
        ([1j, 2], "classification", "Complex data not supported"),
        (np.eye(2), "regression", "y should be a 1d array"),
        (pd.DataFrame(np.eye(2)), "regression", "y should be a 1d array"),
        ([1], "ranking", "task must be"),
    ],
)
def test_read_target_raises_on_invalid_target(y, task, message):
    with pytest.raises(InputError, match=message):
        read_target(y, task)

"""Prediction over a Dask data frame with a single-machine model."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin.distributed import predict


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=90), "n": np.arange(90), "color": rng.choice(["r", "g"], 90)}
    return pd.DataFrame(columns, index=np.arange(90) * 3)


def test_predict_preserves_frame_index(client, table):
    table.loc[3, "x"], table.loc[6, "color"] = np.nan, None
    labels = np.where((table.x > 0) ^ (table.color == "r"), "yes", "no")
    model = nearkin.AutoKNNClassifier(3, learn_distance=False).fit(table, labels)
    frame = dd.from_pandas(table, npartitions=3)
    frame, table = frame[frame.n // 30 != 1], table[table.n // 30 != 1]
    expected = pd.Series(model.predict(table), table.index, name="prediction")
    pd.testing.assert_series_equal(predict(model, frame).compute(), expected)
    expected_probabilities = pd.DataFrame(model.predict_proba(table), table.index, model.classes_)
    actual = predict(model, frame, "predict_proba").compute()
    pd.testing.assert_frame_equal(actual, expected_probabilities, check_exact=True)


@pytest.mark.parametrize(
    "estimator_type", [nearkin.KNeighborsRegressor, nearkin.KNeighborsClassifier]
)
def test_predict_returns_one_column_per_output(estimator_type, client, table):
    X = table[["x", "n"]]
    model = estimator_type(3).fit(X, np.column_stack([X.n % 2, X.n % 3]))
    actual = predict(model, dd.from_pandas(X, npartitions=2)).compute()
    pd.testing.assert_frame_equal(actual, pd.DataFrame(model.predict(X), X.index))


def test_predict_is_lazy_and_sends_model_once_per_worker(client, table, tmp_path):
    log_path = tmp_path / "pids.log"

    class Model:
        def __getstate__(self):
            return "sent"

        def __setstate__(self, state):
            with log_path.open("a") as file:
                print(os.getpid(), file=file)

        def predict(self, rows):
            return np.full(len(rows), os.getpid())

    predictions = predict(Model(), dd.from_pandas(table, npartitions=30))
    assert not log_path.exists()
    predicting_pids = set(predictions.compute())
    loading_pids = list(map(int, log_path.read_text().split()))
    assert len(loading_pids) == len(set(loading_pids))
    assert predicting_pids <= set(loading_pids) <= set(client.run(os.getpid).values())


def test_predict_rejects_invalid_input_eagerly(table):
    frame = dd.from_pandas(table, npartitions=2)
    with pytest.raises(NotFittedError):
        predict(nearkin.AutoKNNRegressor(), frame)
    with pytest.raises(nearkin.InputError, match="Dask data frame"):
        predict(nearkin.AutoKNNRegressor(), table)
    with pytest.raises(nearkin.InputError, match="predict_proba method"):
        predict(nearkin.AutoKNNRegressor(), frame, "predict_proba")

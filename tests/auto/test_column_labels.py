"""Auto models match a frame's columns by label, whatever the labels' type."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import AutoKNNRegressor, InputError

VALUES = np.random.default_rng(0).normal(size=(60, 2))
TARGETS = VALUES[:, 0] + 0.3 * np.random.default_rng(1).normal(size=60)
LABELS = {
    "years": [2023, 2024],
    "default": None,
    "reversed default": [1, 0],
    "shifted default": [1, 2],
    "floats": [0.5, 1.5],
    "booleans": [False, True],
    "tuples": pd.MultiIndex.from_tuples([("sales", 2023), ("sales", 2024)]),
    "timestamps": pd.to_datetime(["2023-01-01", "2024-01-01"]),
    "mixed": ["sales", 0],
}


def fit_regressor(X, **parameters):
    return AutoKNNRegressor(3, learn_distance=False, trend=False, **parameters).fit(X, TARGETS)


@pytest.mark.parametrize("kind", LABELS)
def test_swapped_columns_give_same_results(tmp_path, kind):
    frame = pd.DataFrame(VALUES, columns=LABELS[kind])
    swapped = frame.iloc[:, ::-1]
    fit_regressor(frame).refit().save(tmp_path / "model.knn")
    model = nearkin.load(tmp_path / "model.knn")
    expected = model.predict(frame)
    assert_array_equal(model.predict(swapped), expected)
    assert_array_equal(model.predict(VALUES), expected)
    assert str(model.explain(swapped[:1])[0]) == str(model.explain(frame[:1])[0])
    targets = [None, *TARGETS[1:]]
    assert model.score(swapped, targets) == model.score(frame, targets)
    expected = fit_regressor(frame).partial_fit(frame + 0.1, targets).refit().predict(frame)
    assert_array_equal(model.partial_fit(swapped + 0.1, targets).refit().predict(frame), expected)


@pytest.mark.parametrize("labels", [[2023, 2024], None])
def test_missing_integer_label_raises(labels):
    model = fit_regressor(pd.DataFrame(VALUES, columns=labels))
    with pytest.raises(InputError, match="lacks the column"):
        model.predict(pd.DataFrame(VALUES, columns=[2024, 2025]))


def test_array_and_default_labels_match_by_position():
    model = fit_regressor(VALUES)
    assert_array_equal(model.predict(pd.DataFrame(VALUES, columns=[1, 0])), model.predict(VALUES))
    model = fit_regressor(pd.DataFrame(VALUES, columns=["a", "b"]))
    assert_array_equal(model.predict(pd.DataFrame(VALUES)), model.predict(VALUES))


def test_roles_accept_integer_label_unless_it_is_also_a_position():
    model = fit_regressor(pd.DataFrame(VALUES, columns=[2023, 2024]), roles={2024: "ignored"})
    assert model.columns_["2024"].role == "ignored"
    with pytest.raises(InputError, match="both a column position and the label"):
        fit_regressor(pd.DataFrame(VALUES, columns=[1, 2]), roles={1: "ignored"})


def test_labels_with_equal_text_raise():
    with pytest.raises(InputError, match='several columns named "1"'):
        fit_regressor(pd.DataFrame(VALUES, columns=[1, "1"]))

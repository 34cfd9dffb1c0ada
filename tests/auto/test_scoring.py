"""Auto estimators score every target that they can be fitted on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 2))
AMOUNTS = (1500 + 300 * X[:, 0] + 200 * RANDOM.normal(size=80)).round()
FLAGS = AMOUNTS > 1500
WEIGHTS = RANDOM.random(80)
PARAMETERS = {"k": 5, "learn_distance": False}


@pytest.mark.parametrize(
    "y",
    [
        np.append(np.nan, AMOUNTS[1:]),
        ["N/A", *(f"${amount:,.0f}" for amount in AMOUNTS[1:])],
        pd.Series([None, *AMOUNTS[1:]], dtype="Int64"),
        np.ma.masked_array(AMOUNTS, np.arange(80) == 0),
    ],
)
def test_regressor_scores_rows_that_have_a_target(y):
    model = AutoKNNRegressor(**PARAMETERS).fit(X, y)
    expected = r2_score(AMOUNTS[1:], model.predict(X[1:]), sample_weight=WEIGHTS[1:])
    assert model.score(X, y, WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize(
    "y",
    [
        np.array([None, *FLAGS[1:].tolist()], object),
        pd.Series([None, *FLAGS[1:]], dtype="boolean"),
        np.append(np.nan, FLAGS[1:]),
        [None, *np.where(FLAGS[1:], "yes", "no")],
    ],
)
def test_classifier_scores_rows_that_have_a_target(y):
    model = AutoKNNClassifier(**PARAMETERS).fit(X, y)
    predicted = model.predict(X[1:]) == model.classes_[1]
    expected = accuracy_score(FLAGS[1:], predicted, sample_weight=WEIGHTS[1:])
    assert model.score(X, y, WEIGHTS) == pytest.approx(expected)


def test_unknown_class_counts_as_an_error():
    model = AutoKNNClassifier(**PARAMETERS).fit(X, np.where(FLAGS, "high", "low"))
    assert model.score(X[:4], [*model.predict(X[:3]), "other"]) == 0.75
    with pytest.raises(InputError, match="inconsistent numbers of samples"):
        model.score(X, ["high"])


def test_spellings_of_yes_and_no_are_two_classes_in_every_method():
    y = np.where(FLAGS, np.resize(["Yes", "Y", "yes", "Yes"], 80), np.resize(["No", "N", "No"], 80))
    clean_y = np.where(FLAGS, "Yes", "No")
    reference = AutoKNNClassifier(**PARAMETERS, class_weight={"Yes": 3}).fit(X, clean_y)
    with pytest.warns(UserWarning, match="as the class"):
        model = AutoKNNClassifier(**PARAMETERS, class_weight={"Y": 3}).fit(X, y)
    assert (model.predict_proba(X) == reference.predict_proba(X)).all()
    with pytest.warns(UserWarning, match="as the class"):
        assert model.score(X, y) == reference.score(X, clean_y)
    with pytest.warns(UserWarning, match="as the class"):
        model.partial_fit(X[:2], ["YES", "n"], classes=np.unique(y))
    assert model.classes_.tolist() == ["No", "Yes"]

"""With every setting given explicitly, the model equals the textbook pipeline."""

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors, preprocessing
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")

TEXTBOOK_SETTINGS = {
    "k": 5,
    "metric": "euclidean",
    "weights": "uniform",
    "scale": "standard",
    "learn_distance": False,
}
X, Y = make_regression(260, 6, n_informative=3, noise=10, random_state=0)
X *= np.logspace(0, 2, 6)
LABELS = (Y > 0).astype(int)


def create_classifier(**settings):
    return AutoKNNClassifier(**TEXTBOOK_SETTINGS | settings)


def create_regressor(**settings):
    return AutoKNNRegressor(**TEXTBOOK_SETTINGS | {"trend": False} | settings)


def assert_same_predictions(model, *steps, rows=X, rtol=1e-9, **parameters):
    textbook = make_pipeline(*steps, neighbors.KNeighborsRegressor(**parameters)).fit(
        rows[:200], Y[:200]
    )
    actual = model.fit(rows[:200], Y[:200]).predict(rows[200:])
    np.testing.assert_allclose(actual, textbook.predict(rows[200:]), rtol=rtol)


@pytest.mark.parametrize(
    ("scale", "step"),
    [
        ("standard", preprocessing.StandardScaler()),
        ("minmax", preprocessing.MinMaxScaler()),
        ("robust", preprocessing.RobustScaler()),
        ("quantile", preprocessing.QuantileTransformer(n_quantiles=200)),
        ("none", "passthrough"),
    ],
)
def test_scale_matches_scikit_learn(scale, step):
    assert_same_predictions(create_regressor(scale=scale), step)


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "manhattan", "weights": "distance"},
        {"metric": "minkowski", "p": 3},
        {"metric": "chebyshev"},
        {"metric": "cosine", "weights": lambda distances: np.exp(-distances)},
    ],
)
def test_metric_and_weights_match_scikit_learn(settings):
    assert_same_predictions(
        create_regressor(**settings), preprocessing.StandardScaler(), **settings
    )


@pytest.mark.parametrize("pca", [2, 0.8])
def test_pca_matches_scikit_learn(pca):
    assert_same_predictions(create_regressor(pca=pca), preprocessing.StandardScaler(), PCA(pca))


def insert_missing_values(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


def test_missing_median_matches_simple_imputer():
    steps = SimpleImputer(strategy="median"), preprocessing.StandardScaler()
    assert_same_predictions(
        create_regressor(missing="median"), *steps, rows=insert_missing_values(X)
    )


def test_missing_drop_excludes_training_rows_only():
    rows = insert_missing_values(X)
    is_complete = ~np.isnan(rows).any(axis=1)
    model = create_regressor(missing="drop").fit(rows, Y)
    assert model.rows_left_out_["gaps"] == (~is_complete).sum()
    np.testing.assert_array_equal(
        model.predict(rows), create_regressor().fit(X[is_complete], Y[is_complete]).predict(rows)
    )


def test_missing_neighbors_imputes_from_other_columns():
    size = np.linspace(0, 10, 200)
    table = pd.DataFrame({"a": size, "b": 2 * size, "kind": np.where(size > 8, "big", "small")})
    query = pd.DataFrame({"a": [9.0], "b": [np.nan], "kind": [None]})
    assert create_regressor(missing="neighbors").fit(table, size).predict(query) == pytest.approx(
        9, abs=0.5
    )
    assert create_regressor(missing="median").fit(table, size).predict(query) < 8


def test_categorical_columns_are_one_hot_encoded():
    levels = np.random.default_rng(0).choice(["a", "b", "c"], len(X))
    table = pd.DataFrame({"x": X[:, 0], "kind": levels})
    one_hot = pd.get_dummies(table).to_numpy(float)
    expected = neighbors.KNeighborsRegressor().fit(one_hot[:200], Y[:200]).predict(one_hot[200:])
    actual = create_regressor(scale="none").fit(table[:200], Y[:200]).predict(table[200:])
    np.testing.assert_allclose(actual, expected)


def test_hamming_compares_raw_values():
    table = pd.DataFrame({"size": [1, 2, 900, 900], "a": list("xyxy"), "b": list("ppqq")})
    model = create_regressor(metric="hamming", k=1).fit(table, [10, 20, 30, 40])
    # 899 is no nearer to 900 than to 1.
    queries = pd.DataFrame({"size": [899, 900], "a": ["y", "x"], "b": ["p", "new"]})
    assert model.predict(queries).tolist() == [20, 30]


def test_select_keeps_interacting_columns():
    rows = np.random.default_rng(0).normal(size=(500, 7))
    model = create_classifier(select=2).fit(rows, rows[:, 2] * rows[:, 5] > 0)
    assert np.flatnonzero(model.feature_importances_).tolist() == [2, 5]


@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular"])
@pytest.mark.parametrize("level_count", [1000, 3])
def test_k_curve_matches_drop_in_regressor_with_ties(weights, level_count):
    rows = np.random.default_rng(0).integers(level_count, size=(40, 3)).astype(float)
    values, k_values = rows[:, 0] / level_count + np.sin(np.arange(40)), [1, 2, 3, 8, 32]
    curve = create_regressor(k=k_values, weights=weights, scale="none").fit(rows, values).k_curve_
    assert curve["k"].tolist() == k_values
    for name, queries in ("validation_error", None), ("train_error", rows):
        models = [
            nearkin.KNeighborsRegressor(k, weights=weights).fit(rows, values) for k in k_values
        ]
        errors = [np.sqrt(np.mean((model.predict(queries) - values) ** 2)) for model in models]
        np.testing.assert_allclose(curve[name], errors, atol=1e-12)


@pytest.mark.parametrize(
    ("scoring", "score"),
    [
        ("accuracy", lambda y, labels, _: np.mean(y == labels)),
        ("balanced accuracy", lambda y, labels, _: balanced_accuracy_score(y, labels)),
        ("F1", lambda y, labels, _: f1_score(y, labels, average="macro")),
        ("roc_auc", lambda y, _, fractions: roc_auc_score(y, fractions, multi_class="ovr")),
    ],
)
def test_k_curve_uses_scoring(scoring, score):
    rows, y = make_classification(
        150, 5, n_informative=3, n_classes=3, weights=[0.6, 0.2], random_state=0
    )
    curve = create_classifier(k=[4, 9], scale="none", scoring=scoring).fit(rows, y).k_curve_
    for k, error in zip([4, 9], curve["validation_error"], strict=True):
        reference = nearkin.KNeighborsClassifier(k, tie_break="nearest").fit(rows, y)
        assert error == pytest.approx(
            1 - score(y, reference.predict(None), reference.predict_proba(None))
        )


def test_tied_vote_goes_to_nearest_member_in_predict_and_predict_proba():
    model = create_classifier(k=2).fit([[1.0], [3.0]], ["z", "b"])
    assert model.predict([[0], [4]]).tolist() == ["z", "b"]
    assert model.predict_proba([[0], [4]]).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("row_count", "class_count", "k"), [(100, 2, 11), (100, 3, 10), (50, 2, 7)]
)
def test_k_sqrt_is_odd_for_two_classes(row_count, class_count, k):
    assert (
        create_classifier(k="sqrt").fit(X[:row_count], np.arange(row_count) % class_count).k_ == k
    )


def test_k_auto_extends_grid_while_largest_k_is_best():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 2))
    model = create_regressor(k="auto").fit(rows, rows[:, 0] / 8 + rng.normal(size=3000))
    assert 80 < model.k_ <= model.k_curve_["k"].max()


def test_metric_auto_chooses_manhattan_for_heavy_tails():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    rows = labels[:, None] * 0.3 + rng.laplace(size=(400, 40)) ** 3 / 10
    assert create_classifier(metric="auto", scale="none").fit(rows, labels).metric_ == "manhattan"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must be a whole number"),
        ({"k": []}, "empty"),
        ({"k": "root"}, "'sqrt'"),
        ({"k": 261}, "k is 261, but there are only 260"),
        ({"metric": "taxi"}, "Unknown metric"),
        ({"metric": "minkowski", "p": -1}, "above 0"),
        ({"metric": "hamming", "pca": 2}, "hamming"),
        ({"weights": "inverse"}, "weights must be"),
        ({"weights": lambda distances: 0 * distances}, "zero weights"),
        ({"scale": "z"}, "scale must be"),
        ({"missing": "mean"}, "missing must be"),
        ({"select": 0.5}, "select must be"),
        ({"pca": 1.5}, "pca must be"),
        ({"pca": 7}, "only 6 columns"),
        ({"learn_distance": "yes"}, "learn_distance must be"),
        ({"scoring": "rmse"}, "scoring must be"),
        ({"class_weight": "equal"}, "class_weight must be"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_fit_raises_for_invalid_setting(settings, message):
    with pytest.raises(InputError, match=message):
        create_classifier(**settings).fit(X, LABELS)

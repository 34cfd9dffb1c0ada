"""How each method is fitted to a raw table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from sklearn import ensemble, neighbors
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks.datasets import Array
from nearkin import AutoKNNClassifier, AutoKNNRegressor

NEARKIN, FAST, GRID, FOREST, BOOSTING = "nearkin", "fast", "grid", "forest", "boosting"

_CANDIDATES = {
    "knn__n_neighbors": [1, 3, 5, 7, 11, 15, 21, 31, 51],
    "knn__weights": ["uniform", "distance"],
    "knn__p": [1, 2],
}
# The search's time grows with the square of the rows. The winner is refitted on all of them.
_MAX_ROWS_SEARCHED = 8_000

_select_numeric = make_column_selector(dtype_include="number")
_select_text = make_column_selector(dtype_exclude="number")


def _fit_nearkin(rows: pd.DataFrame, labels: Array, classify: bool, effort: str = "auto") -> Any:
    estimator_class = AutoKNNClassifier if classify else AutoKNNRegressor
    return estimator_class(effort=effort, n_jobs=1).fit(rows, labels)


def _fit_grid(rows: pd.DataFrame, labels: Array, classify: bool) -> Any:
    knn = neighbors.KNeighborsClassifier() if classify else neighbors.KNeighborsRegressor()
    model = Pipeline([("encode", _build_encoder(StandardScaler())), ("knn", knn)])
    search = GridSearchCV(model, _CANDIDATES, cv=5, refit=False, error_score="raise")
    search.fit(rows[:_MAX_ROWS_SEARCHED], labels[:_MAX_ROWS_SEARCHED])
    return model.set_params(**search.best_params_).fit(rows, labels)


def _fit_forest(rows: pd.DataFrame, labels: Array, classify: bool) -> Any:
    estimator_class = (
        ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor
    )
    return make_pipeline(_build_encoder("passthrough"), estimator_class(random_state=0)).fit(
        rows, labels
    )


def fit_forest_with_residuals(rows: pd.DataFrame, labels: Array) -> tuple[Any, Array]:
    """Fit the regression forest, and return it with its absolute out-of-bag residuals."""
    forest = ensemble.RandomForestRegressor(random_state=0, oob_score=True)
    model = make_pipeline(_build_encoder("passthrough"), forest).fit(rows, labels)
    return model, abs(forest.oob_prediction_ - labels)


def _fit_boosting(rows: pd.DataFrame, labels: Array, classify: bool) -> Any:
    estimator_class = (
        ensemble.HistGradientBoostingClassifier
        if classify
        else ensemble.HistGradientBoostingRegressor
    )
    categories = dict.fromkeys(_select_text(rows), "category")
    to_categorical = FunctionTransformer(lambda frame: frame.astype(categories))
    return make_pipeline(to_categorical, estimator_class(random_state=0)).fit(rows, labels)


def _build_encoder(scaler: Any) -> Any:
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), scaler), _select_numeric),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot), _select_text),
    )


# Each takes rows, labels and whether to classify, and returns a fitted estimator.
METHODS: dict[str, Callable[[pd.DataFrame, Array, bool], Any]] = {
    NEARKIN: _fit_nearkin,
    FAST: partial(_fit_nearkin, effort="fast"),
    GRID: _fit_grid,
    FOREST: _fit_forest,
    BOOSTING: _fit_boosting,
}

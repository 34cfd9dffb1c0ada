"""The radius, graph, outlier and imputation estimators conform to scikit-learn's API."""

import inspect

import numpy as np
import pytest
from sklearn import impute, neighbors
from sklearn.utils import estimator_checks

import nearkin

MODELS = [
    nearkin.RadiusNeighborsClassifier(),
    nearkin.RadiusNeighborsRegressor(),
    nearkin.KNeighborsTransformer(),
    nearkin.RadiusNeighborsTransformer(),
    nearkin.LocalOutlierFactor(),
    nearkin.LocalOutlierFactor(novelty=True),
    nearkin.KNNImputer(),
]


def get_scikit_learn_member(name):
    return getattr(impute if name == "KNNImputer" else neighbors, name)


@pytest.mark.filterwarnings("ignore:n_neighbors", "ignore:One or more samples")
@estimator_checks.parametrize_with_checks(MODELS)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_estimator_checks_column_names(model):
    name = type(model).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, model)
    if hasattr(model, "transform"):
        estimator_checks.check_transformer_get_feature_names_out_pandas(name, model)


@pytest.mark.parametrize("name", sorted({type(model).__name__ for model in MODELS}))
def test_estimator_has_scikit_learn_public_api(name):
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2
    actual, expected = getattr(nearkin, name)().fit(X, y), get_scikit_learn_member(name)().fit(X, y)
    assert expected.get_params().items() <= actual.get_params().items()
    # Each scikit-learn estimator has both `radius` and `n_neighbors`, even if one is None.
    public_names = {key for key in dir(expected) if key[0] != "_"} - {"radius", "n_neighbors"}
    assert public_names <= set(dir(actual))


@pytest.mark.parametrize("name", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graph_function_has_scikit_learn_signature(name):
    actual, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(nearkin, name), get_scikit_learn_member(name))
    )
    assert actual[: len(expected)] == expected

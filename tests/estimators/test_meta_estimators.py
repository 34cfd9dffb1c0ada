"""Code that inspects an estimator treats a drop-in as it treats scikit-learn's class."""

import inspect
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, impute, neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

import nearkin
import nearkin.estimators

# scikit-learn's RadiusNeighborsRegressor.predict calls np.full_like(y, nan), even for integer y.
pytestmark = pytest.mark.filterwarnings(
    "ignore:invalid value encountered in cast:RuntimeWarning:numpy._core.numeric"
)

_RNG = np.random.default_rng(0)
X, QUERIES, WEIGHTS = _RNG.normal(size=(90, 3)), _RNG.normal(size=(60, 3)), _RNG.lognormal(size=90)
LABELS = (X[:, 0] + _RNG.normal(size=90) > 0).astype(int)
DROP_INS = {
    name: getattr(package, name)
    for package in (neighbors, impute)
    for name in sorted(set(package.__all__) & set(nearkin.estimators.__all__))
    if inspect.isclass(getattr(package, name))
}
CLASSIFIER_WRAPPERS = {
    "bagging": lambda model: ensemble.BaggingClassifier(model, 5, random_state=0),
    "boosting": lambda model: ensemble.AdaBoostClassifier(model, n_estimators=2),
    "voting": lambda model: ensemble.VotingClassifier([("model", model)], voting="soft"),
    "stacking": lambda model: ensemble.StackingClassifier([("model", model)], cv=2),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
    "multioutput": MultiOutputClassifier,
}
REGRESSOR_WRAPPERS = {
    "bagging": lambda model: ensemble.BaggingRegressor(model, 5, random_state=0),
    "boosting": lambda model: ensemble.AdaBoostRegressor(model, n_estimators=2, random_state=0),
    "ransac": lambda model: RANSACRegressor(model, min_samples=40, max_trials=3, random_state=0),
    "multioutput": MultiOutputRegressor,
}


def create_model(library, name):
    return getattr(library, name)(4.0 if name.startswith("Radius") else 5)


def run_wrapper(model, sample_weight):
    """Return the predictions, or the type of the error."""
    y = LABELS[:, None] if type(model).__name__.startswith("MultiOutput") else LABELS
    try:
        with warnings.catch_warnings(action="ignore"):
            model.fit(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
    except (NotImplementedError, TypeError, ValueError) as error:
        return type(error)
    return getattr(model, "predict_proba", model.predict)(QUERIES)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        *(("KNeighborsClassifier", wrapper) for wrapper in CLASSIFIER_WRAPPERS),
        *(("KNeighborsRegressor", wrapper) for wrapper in REGRESSOR_WRAPPERS),
        ("RadiusNeighborsClassifier", "bagging"),
        ("RadiusNeighborsRegressor", "bagging"),
    ],
)
def test_meta_estimator_gives_scikit_learn_result(name, wrapper, sample_weight, routing):
    wrap = (CLASSIFIER_WRAPPERS if name.endswith("Classifier") else REGRESSOR_WRAPPERS)[wrapper]
    with sklearn.config_context(enable_metadata_routing=routing):
        actual, expected = (
            run_wrapper(wrap(create_model(library, name)), sample_weight)
            for library in (nearkin, neighbors)
        )
    if not isinstance(expected, type):
        assert_allclose(actual, expected, atol=1e-7)
    elif wrapper in ("voting", "stacking") and not routing:
        assert not isinstance(actual, type)  # They forward the caller's weights unconditionally.
    else:
        assert actual is expected


@pytest.mark.skipif(
    "enable_metadata_auto_requests" not in sklearn.get_config(), reason="needs scikit-learn 1.10"
)
@pytest.mark.parametrize("scoring", [None, "r2"])
@pytest.mark.parametrize(
    "name", [name for name in DROP_INS if name.endswith(("Classifier", "Regressor"))]
)
def test_weights_are_routed_to_score_but_not_fit(name, scoring):
    results = []
    with sklearn.config_context(enable_metadata_routing=True):
        for library in nearkin, neighbors:
            model = make_pipeline(StandardScaler(), create_model(library, name))
            params = {"sample_weight": WEIGHTS}
            scores = cross_validate(model, X, LABELS, cv=2, scoring=scoring, params=params)
            search = GridSearchCV(model[-1], {"p": [1]}, cv=2, scoring=scoring)
            results.append([*scores["test_score"], search.fit(X, LABELS, **params).best_score_])
    assert_allclose(*results)


@pytest.mark.parametrize("cls", [nearkin.KNeighborsClassifier, nearkin.KNeighborsRegressor])
def test_explicit_weights_are_passed_to_fit(cls):
    expected = cls().fit(X, LABELS, sample_weight=WEIGHTS).predict(QUERIES)
    assert (expected != cls().fit(X, LABELS).predict(QUERIES)).any()
    params = {f"{cls.__name__.lower()}__sample_weight": WEIGHTS}
    assert_array_equal(make_pipeline(cls()).fit(X, LABELS, **params).predict(QUERIES), expected)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(cls().set_fit_request(sample_weight=True))
        pipeline.fit(X, LABELS, sample_weight=WEIGHTS)
        assert_array_equal(pipeline.predict(QUERIES), expected)


@pytest.mark.parametrize("name", DROP_INS)
def test_drop_in_is_instance_and_inherits_no_method_that_reads_fitted_state(name):
    cls, base = getattr(nearkin, name), DROP_INS[name]
    assert isinstance(cls(), base)
    assert get_tags(cls()).input_tags == get_tags(base()).input_tags
    inherited_names = {
        member
        for member in dir(cls)
        for owner in [next(owner for owner in cls.__mro__ if member in vars(owner))]
        if owner.__module__.startswith(("sklearn.neighbors", "sklearn.impute"))
        and (not member.startswith("_") or member == "__init__")
    }
    assert inherited_names <= {"fit_transform"}  # It calls only `fit` and `transform`.


def test_scikit_learn_accepts_fitted_drop_in_for_its_rows():
    model, expected = nearkin.NearestNeighbors().fit(X), neighbors.NearestNeighbors().fit(X)
    actual = neighbors.NearestNeighbors().fit(model)
    assert_array_equal(actual.kneighbors(QUERIES)[1], expected.kneighbors(QUERIES)[1])
    for build_graph in neighbors.kneighbors_graph, neighbors.radius_neighbors_graph:
        assert_array_equal(build_graph(model, 2).toarray(), build_graph(expected, 2).toarray())


@pytest.mark.parametrize("name", ["CondensedNearestNeighbour", "OneSidedSelection"])
def test_imbalanced_learn_sampler_accepts_drop_in(name):
    sampler_class = getattr(pytest.importorskip("imblearn.under_sampling"), name)
    actual, expected = (
        sampler_class(n_neighbors=library.KNeighborsClassifier(1), random_state=0).fit_resample(
            X, LABELS
        )[0]
        for library in (nearkin, neighbors)
    )
    assert_array_equal(actual, expected)

"""A masked value is a missing value where those are allowed, and an error elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import InputError

X = np.random.default_rng(0).integers(1, 100, (40, 3)).astype(float)
LABELS, WEIGHTS = (X[:, 0] > 50).astype(int), np.arange(1.0, 41)
MASK = np.zeros(X.shape, bool)
MASK[[3, 17], [1, 0]] = True
ROW_MASK = MASK.any(axis=1)
MASKED_X, NAN_X = np.ma.array(X, mask=MASK), np.where(MASK, np.nan, X)
MASKED_FORMS = {
    "float": MASKED_X,
    "integer": MASKED_X.astype(int),
    "object": MASKED_X.astype(object),
    "list of rows": list(MASKED_X),
}
PREDICTORS = [
    nearkin.KNeighborsClassifier(),
    nearkin.KNeighborsRegressor(),
    nearkin.RadiusNeighborsClassifier(200),
    nearkin.RadiusNeighborsRegressor(200),
]


def create_auto_model(cls=nearkin.AutoKNNClassifier):
    return cls(3, learn_distance=False)


@pytest.mark.parametrize("form", MASKED_FORMS)
@pytest.mark.parametrize(
    "call",
    [
        nearkin.Index,
        lambda rows: nearkin.Index(X).query(rows, 1),
        lambda rows: nearkin.Index(X).add(rows),
        lambda rows: nearkin.kneighbors_graph(rows, 2),
        lambda rows: nearkin.radius_neighbors_graph(rows, 2),
        lambda rows: nearkin.NearestNeighbors().fit(X).partial_fit(rows),
        lambda rows: nearkin.KNeighborsTransformer().fit(X).transform(rows),
        lambda rows: nearkin.LocalOutlierFactor(5).fit_predict(rows),
        lambda rows: nearkin.KNeighborsClassifier().fit(rows, LABELS),
        lambda rows: nearkin.KNeighborsRegressor().fit(X, LABELS).predict(rows),
    ],
)
def test_masked_rows_raise(call, form):
    with pytest.raises(InputError, match="has masked values"):
        call(MASKED_FORMS[form])


@pytest.mark.parametrize("model", PREDICTORS, ids=str)
def test_masked_targets_and_weights_raise(model):
    masked_labels = np.ma.array(LABELS, mask=ROW_MASK)
    for method in model.fit, model.partial_fit, model.score:
        model.fit(X, LABELS)
        for labels in masked_labels, list(masked_labels):
            with pytest.raises(InputError, match="y has masked values"):
                method(X, labels)
    with pytest.raises(InputError, match="sample_weight has masked values"):
        model.score(X, LABELS, np.ma.array(WEIGHTS, mask=ROW_MASK))


@pytest.mark.parametrize(
    "call",
    [
        lambda values: nearkin.KNeighborsClassifier().fit(X, LABELS, values),
        lambda values: nearkin.KNeighborsRegressor().fit(X, LABELS).partial_fit(X, LABELS, values),
        lambda values: create_auto_model().fit(X, LABELS, values),
        lambda values: nearkin.KNeighborsClassifier().partial_fit(X, LABELS, classes=values),
        lambda values: nearkin.Index(X).query_radius(X, values),
        lambda values: nearkin.Index(X).remove(values),
        lambda values: nearkin.NearestNeighbors().fit(X).forget(values[:5]),
        lambda values: nearkin.NearestNeighbors(metric_params={"w": values[1:4]}).fit(X),
    ],
)
def test_other_masked_arguments_raise(call):
    with pytest.raises(InputError, match="has masked values"):
        call(np.ma.array(np.arange(40), mask=ROW_MASK))


def test_masked_array_without_masked_values_is_accepted():
    model = nearkin.KNeighborsClassifier().fit(*map(np.ma.masked_invalid, (X, LABELS, WEIGHTS)))
    expected = nearkin.KNeighborsClassifier().fit(X, LABELS, WEIGHTS).predict_proba(X)
    assert_array_equal(model.predict_proba(np.ma.masked_invalid(X)), expected, strict=True)


@pytest.mark.parametrize("form", MASKED_FORMS)
def test_masked_values_are_missing_where_allowed(form):
    rows, expected = MASKED_FORMS[form], nearkin.KNNImputer().fit_transform(NAN_X)
    for marker in np.nan, -1:
        imputer = nearkin.KNNImputer(missing_values=marker, copy=False)
        assert_array_equal(imputer.fit_transform(rows), expected)
    for model in create_auto_model(), nearkin.KNeighborsClassifier(metric="nan_euclidean"):
        expected = model.fit(NAN_X, LABELS).predict_proba(NAN_X)
        assert_array_equal(model.fit(rows, LABELS).predict_proba(rows), expected)
    assert_array_equal(np.ma.getdata(MASKED_X), X)


@pytest.mark.parametrize("dtype", ["f8", "i8", "U3", "M8[ns]", "m8[ns]"])
def test_auto_model_never_reads_value_under_mask(dtype):
    probabilities = []
    for hidden_value in 1, 99:
        column = np.where(ROW_MASK, hidden_value, X[:, 0]).astype(int)
        column = (column if dtype == "U3" else column * 10**15).astype(dtype)
        table = np.ma.array(np.rec.fromarrays([column, X[:, 1]], names="a,b"))
        table["a"][ROW_MASK] = np.ma.masked
        for rows in table, table["a"][:, None], [[value] for value in table["a"]]:
            probabilities.append(create_auto_model().fit(rows, LABELS).predict_proba(rows))
    assert_array_equal(probabilities[:3], probabilities[3:])


@pytest.mark.parametrize("convert", [np.ma.asarray, list])
@pytest.mark.parametrize("cls", [nearkin.AutoKNNClassifier, nearkin.AutoKNNRegressor])
def test_auto_model_excludes_rows_with_masked_target(cls, convert):
    model = create_auto_model(cls).fit(X, convert(np.ma.array(LABELS, mask=ROW_MASK)))
    assert model.rows_left_out_["no target"] == 2
    labels = np.ma.array(np.where(ROW_MASK, 1 - LABELS, LABELS), mask=ROW_MASK)
    expected = model.score(X[~ROW_MASK], LABELS[~ROW_MASK])
    assert model.score(X, convert(labels)) == pytest.approx(expected)


def test_masked_result_of_weights_function_raises():
    model = nearkin.KNeighborsRegressor(weights=lambda distances: np.ma.divide(1, distances))
    with pytest.raises(InputError, match="weights function has masked values"):
        model.fit(X, LABELS).predict(X)

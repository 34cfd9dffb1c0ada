"""RadiusNeighborsClassifier and RadiusNeighborsRegressor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from nearkin import InputError, RadiusNeighborsClassifier, RadiusNeighborsRegressor
from nearkin.engines import engine

_RNG = np.random.default_rng(0)
DISTINCT, DUPLICATES = _RNG.normal(size=(260, 3)), _RNG.normal(size=(260, 3)).round()
Y, WEIGHTS = _RNG.integers(3, size=200), _RNG.integers(4, size=200) / 2
WEIGHT_FUNCTIONS = {
    "uniform": np.ones_like,
    "distance": lambda d: 1 / d if d.all() else 1.0 * (d == 0),
    "function": lambda d: d.mean(axis=-1, keepdims=True) + np.exp(-d),
}


def compute_reference_fractions(rows, queries, weight_function, row_weights):
    """NaN for a query without neighbors."""
    distances = cdist(rows if queries is None else queries, rows)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    fractions = np.full((len(distances), 3), np.nan)
    for index, row_distances in enumerate(distances):
        if (is_neighbor := (row_distances <= 1) & (row_weights > 0)).any():
            votes = np.bincount(
                Y[is_neighbor],
                weight_function(row_distances[is_neighbor]) * row_weights[is_neighbor],
                3,
            )
            fractions[index] = votes / votes.sum()
    return fractions


@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize("is_self_query", [False, True])
@pytest.mark.parametrize("name", WEIGHT_FUNCTIONS)
@pytest.mark.parametrize("table", [DISTINCT, DUPLICATES], ids=["distinct", "duplicates"])
def test_predictions_match_reference(monkeypatch, table, name, is_self_query):
    monkeypatch.setattr(engine, "_MAX_EXPANDED_ROWS", 300)
    rows, queries = table[:200], None if is_self_query else np.vstack([[50] * 3, table[190:]])
    weights = WEIGHT_FUNCTIONS[name] if name == "function" else name
    regressor = RadiusNeighborsRegressor(weights=weights).fit(rows, Y, WEIGHTS)
    expected = compute_reference_fractions(rows, queries, WEIGHT_FUNCTIONS[name], WEIGHTS)
    assert_allclose(regressor.predict(queries), expected @ np.arange(3))
    classifier = RadiusNeighborsClassifier(weights=weights, outlier_label=1).fit(rows, Y)
    expected = compute_reference_fractions(rows, queries, WEIGHT_FUNCTIONS[name], np.ones(200))
    is_empty = np.isnan(expected[:, 0])
    assert 0 < is_empty.mean() < 0.5
    expected[is_empty] = [0, 1, 0]
    assert_allclose(classifier.predict_proba(queries), expected)
    assert_array_equal(classifier.predict(queries), expected.round(9).argmax(axis=1))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_empty_neighborhood_warns_and_predicts_nan_for_integer_targets(weights):
    model = RadiusNeighborsRegressor(1, weights=weights).fit([[0], [2]], [1, 2])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnan(model.predict([[30]])).all()


def test_empty_neighborhood_raises_unless_outlier_label_is_set():
    model = RadiusNeighborsClassifier().fit([[0], [2], [3]], ["a", "b", "b"])
    with pytest.raises(InputError, match=r"first at row 1.*outlier_label"):
        model.predict([[0], [30]])
    assert model.set_params(outlier_label="most_frequent").predict([[30]]) == ["b"]
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.set_params(outlier_label="unknown").predict([[30]]) == ["unknown"]
    with pytest.warns(UserWarning, match="not in training classes"):
        assert not model.predict_proba([[30]]).any()


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize(("dtype", "expected_dtype"), [(np.uint8, np.int64), (np.int8, np.int8)])
def test_outlier_label_promotes_dtype_to_keep_its_value(dtype, expected_dtype):
    model = RadiusNeighborsClassifier(outlier_label=-1).fit([[0], [2]], np.array([0, 1], dtype))
    assert_array_equal(model.predict([[2], [30]]), np.array([1, -1], expected_dtype), strict=True)


def test_predict_is_bitwise_invariant_to_row_order():
    rows, targets = DUPLICATES[:200], DISTINCT[:200, 0]
    forward, backward = (
        RadiusNeighborsRegressor(2).fit(rows[::step], targets[::step]) for step in (1, -1)
    )
    assert_array_equal(forward.predict(rows), backward.predict(rows))


def test_updated_model_matches_fresh_fit():
    params = {"radius": 0.7, "outlier_label": "most_frequent"}
    model = RadiusNeighborsClassifier(**params).fit(DISTINCT[:150], Y[:150])
    model.partial_fit(DISTINCT[150:200], Y[150:]).forget(range(30))
    fresh = RadiusNeighborsClassifier(**params).fit(DISTINCT[30:200], Y[30:])
    assert_allclose(model.predict_proba(DISTINCT), fresh.predict_proba(DISTINCT))

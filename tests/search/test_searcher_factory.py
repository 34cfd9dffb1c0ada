"""The searchers beyond `Index`: other metrics, sparse rows, callables and precomputed input."""

import pickle
import re
import tracemalloc

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric, pairwise_distances

from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.engines import sparse as sparse_engine

BOOLEAN_METRICS = ["dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]


def make_metric_cases(column_count):
    """Return a metric and its parameters for each case name."""
    rng = np.random.default_rng(column_count)
    factor, w = (
        rng.normal(size=(column_count, column_count)),
        np.append(0, rng.uniform(0.1, 9, column_count - 1)),
    )
    parameterless = [
        "braycurtis",
        "canberra",
        "correlation",
        "nan_euclidean",
        "sqeuclidean",
        *BOOLEAN_METRICS,
    ]
    return {
        **{name: (name, {}) for name in [*parameterless, "l1", "l2", "cityblock", "haversine"]},
        **{f"weighted {p}": ("minkowski", {"p": p, "w": w}) for p in (0.3, 1, 2, 3, np.inf)},
        "seuclidean": ("seuclidean", {"V": w + 0.5}),
        "mahalanobis": ("mahalanobis", {"VI": factor @ factor.T}),
        "singular": ("mahalanobis", {"VI": np.diag(w)}),
        "weighted hamming": ("hamming", {"w": w}),
        "function": (lambda a, b, scale: scale * np.abs(a - b).max(), {"scale": 2}),
    }


def make_table(metric, column_count, row_count=330):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2 if metric == "haversine" else column_count))
    if metric in [*BOOLEAN_METRICS, "hamming"]:
        X = X > 0
        X[~X.any(axis=1), 0] = True
    if metric == "nan_euclidean":
        X[:, 1:][rng.random((row_count, column_count - 1)) < 0.2] = np.nan
    return X[30:], X[:30]


def compute_reference(Q, X, metric, params):
    if metric == "braycurtis":  # SciPy's differs from scikit-learn's for negative values.
        return DistanceMetric.get_metric(metric).pairwise(Q, X)
    if metric in ("nan_euclidean", "haversine", "l1", "l2"):
        return pairwise_distances(Q, X, metric, ensure_all_finite="allow-nan")
    return cdist(Q, X, metric, **params)


def fit_model(X, metric, params=None, **settings):
    return NearestNeighbors(metric=metric, p=None, metric_params=params, **settings).fit(X)


def assert_neighbors_match(model, Q, matrix, k=6, atol=1e-9):
    distances, ids = model.kneighbors(Q, k)
    assert_allclose(distances, np.sort(matrix)[:, :k], rtol=1e-10, atol=atol)
    assert_allclose(distances, np.take_along_axis(matrix, ids, 1), rtol=1e-10, atol=atol)
    assert (np.diff(np.sort(ids)) > 0).all()
    radius_distances, radius_ids = model.radius_neighbors(Q, distances[:, -1], sort_results=True)
    assert_array_equal([row[:k] for row in radius_ids], ids)
    assert_array_equal([row[:k] for row in radius_distances], distances)


@pytest.mark.parametrize("column_count", [4, 70])
@pytest.mark.parametrize("case_name", make_metric_cases(2))
def test_kneighbors_matches_metric_definition(case_name, column_count):
    metric, params = make_metric_cases(column_count)[case_name]
    X, Q = make_table(metric, column_count, row_count=130 if callable(metric) else 330)
    model = fit_model(X, metric, params)
    assert_neighbors_match(model, Q, compute_reference(Q, X, metric, params))
    self_distances = compute_reference(X, X, metric, params)
    np.fill_diagonal(self_distances, np.inf)
    assert_neighbors_match(model, None, self_distances)


@pytest.mark.parametrize("column_count", [3, 11])
@pytest.mark.parametrize("case_name", make_metric_cases(2))
def test_distances_are_invariant_to_batch_and_row_order(case_name, column_count):
    metric, params = make_metric_cases(column_count)[case_name]
    X, Q = make_table(metric, column_count)
    distances = fit_model(X, metric, params).kneighbors(Q[:8])[0]
    model = fit_model(X[::-1], metric, params, n_jobs=3)
    if not callable(metric):
        model = pickle.loads(pickle.dumps(model))
    assert_array_equal([model.kneighbors([query])[0][0] for query in Q[:8]], distances)


@pytest.mark.parametrize("case_name", make_metric_cases(2))
def test_every_metric_shares_ties_and_returns_string_labels(case_name):
    metric, params = make_metric_cases(4)[case_name]
    X = np.repeat(make_table(metric, 4)[0][:1], 80, axis=0)
    model = KNeighborsClassifier(metric=metric, p=None, metric_params=params)
    model.fit(X, np.repeat(["rare", "typical"], [20, 60]))
    assert model.predict(X[:1]).tolist() == ["typical"]
    assert_allclose(model.predict_proba(None)[[0, -1], 0], [19 / 79, 20 / 79])


@pytest.mark.parametrize(
    "case_name",
    ["seuclidean", "mahalanobis", "singular", "sqeuclidean", "weighted 0.3", "weighted 3"],
)
def test_embedded_metrics_are_exact_for_distant_clusters(case_name):
    metric, params = make_metric_cases(3)[case_name]
    rng = np.random.default_rng(1)
    X = rng.integers(9, size=(530, 3)) + rng.choice([-3e14, 1.7e9, 2e15], size=(530, 1))
    X[-1, 1] = 1e30
    model = fit_model(X[30:], metric, params)
    assert_neighbors_match(model, X[:30], compute_reference(X[:30], X[30:], metric, params), atol=0)


def test_correlation_is_shift_invariant_and_one_for_constant_row():
    X = np.random.default_rng(2).integers(99, size=(60, 7)).astype(float)
    assert_neighbors_match(
        fit_model(X + 1e15, "correlation"), X * 1e300, cdist(X, X, "correlation")
    )
    assert fit_model(X, "correlation").kneighbors([[0.1] * 7])[0].tolist() == [[1] * 5]


def test_haversine_resolves_millimeters_and_wraps_around():
    X = [0.9, np.pi] + np.random.default_rng(3).normal(size=(200, 2)) * 1e-9
    assert_neighbors_match(
        fit_model(X, "haversine"), X, pairwise_distances(X, metric="haversine"), atol=0
    )
    assert fit_model([[0, 3.1], [0, -2]], "haversine").kneighbors([[0, -3.1]], 1)[1] == 0


def test_indefinite_mahalanobis_matrix_sorts_undefined_distances_last():
    model = fit_model([[0, 3], [5, 3], [2, 0]], "mahalanobis", {"VI": np.diag([1, -1])})
    assert_array_equal(model.kneighbors([[0, 0]], 3), [[[2, 4, np.inf]], [[2, 1, 0]]])


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_variances_default_to_those_of_training_rows(metric):
    X = make_table(metric, 4)[0]
    assert_neighbors_match(fit_model(X, metric), X, pairwise_distances(X, metric=metric))


def test_nan_euclidean_accepts_custom_marker_and_rejects_infinity():
    model = fit_model([[3, 10], [-1, 50]], "nan_euclidean", {"missing_values": -1})
    assert_allclose(model.kneighbors([[4, -1]], 2)[0], [[2**0.5, np.inf]])
    with pytest.raises(InputError, match="infinity"):
        fit_model([[np.nan, -np.inf]], "nan_euclidean")


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("euclidean", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 3, "w": [1, 2, 3]}),
        ("seuclidean", {"V": np.array([1.0, 2, 3])}),
        ("mahalanobis", {"V": np.diag([1.0, 2, 3])}),
        ("canberra", {}),
        ("hamming", {}),
    ],
)
def test_kneighbors_matches_distance_metric_object(name, params, convert):
    metric, (X, Q) = DistanceMetric.get_metric(name, **params), make_table(name, 3)
    assert_neighbors_match(fit_model(convert(X), metric), convert(Q), metric.pairwise(Q, X))


def test_ball_tree_prunes_calls_to_callable_metric():
    calls = []

    def metric(a, b):
        calls.append(1)
        return abs(a[0] - b[0]) + abs(a[1] - b[1])

    X, Q = make_table("", 2, row_count=3000)
    model = fit_model(X, metric, algorithm="ball_tree")
    calls.clear()
    model.kneighbors(Q)
    assert len(calls) < len(X) * len(Q) / 15
    assert_neighbors_match(model, Q, cdist(Q, X, "cityblock"))


@pytest.mark.parametrize("metric", [lambda a, b: (a - b) @ (a - b), lambda a, b: -(a @ b)])
def test_non_metric_callable_is_searched_exactly(metric):
    X, Q = make_table("", 2)
    assert_array_equal(fit_model(X, metric).kneighbors(Q)[1], cdist(Q, X, metric).argsort()[:, :5])


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree", "brute"])
def test_callable_with_one_triangle_violation_is_searched_exactly(algorithm):
    def compute_non_metric(a, b):
        return 0.0 if {a[0], b[0]} == {2.5, 901} else abs(a[0] - b[0])

    model = fit_model(np.arange(1000.0)[:, None], compute_non_metric, algorithm=algorithm)
    assert model.kneighbors([[2.5]], 3)[1].tolist() == [[901, 2, 3]]


def test_callable_receives_low_dimensional_uint8_rows_as_floats():
    model = fit_model(np.array([[250], [20]], np.uint8), lambda a, b: abs(a - b).sum())
    assert model.kneighbors(np.array([[3]], np.uint8), 2)[0].tolist() == [[17, 247]]


def test_canberra_is_exact_near_max_float():
    X = np.random.default_rng(8).uniform(0, 1.7e308, size=(900, 2))
    assert_neighbors_match(fit_model(X[20:], "canberra"), X[:20], cdist(X[:20], X[20:], "canberra"))


@pytest.mark.parametrize("result", [None, "far", [1, 2]])
def test_kneighbors_rejects_non_numeric_callable_result(result):
    with pytest.raises(InputError, match=f"one number .* not {re.escape(repr(result))}"):
        fit_model(np.eye(6), lambda a, b: result if b[3] else 1).kneighbors()


def test_callable_receives_sparse_rows():
    X = sparse.csr_matrix(np.tri(4))
    model = fit_model(X, lambda a, b: abs(a - b).sum() if sparse.issparse(a) else None)
    assert model.kneighbors(X[[3]], 3)[1].tolist() == [[3, 2, 1]]


def make_sparse_table(column_count):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(230, column_count)) * (rng.random((230, column_count)) < 8 / column_count)
    X[[3, 50]], X[60:70] = 0, X[4]
    return X[30:], X[:30]


@pytest.mark.parametrize("column_count", [20, 400])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_sparse_search_matches_dense_search(metric, column_count, monkeypatch):
    monkeypatch.setattr(sparse_engine, "_PANEL_ROWS", 64)
    X, Q = make_sparse_table(column_count)
    matrix = np.nan_to_num(cdist(Q, X, metric), nan=1)
    model = pickle.loads(pickle.dumps(fit_model(sparse.csc_matrix(X), metric)))
    assert_neighbors_match(model, sparse.coo_array(Q), matrix)
    assert_neighbors_match(model, Q, matrix)
    assert_neighbors_match(fit_model(X, metric), sparse.csr_array(Q), matrix)
    assert model.kneighbors(Q[[4]], 10)[0].max() == 0
    assert_allclose(model.kneighbors()[0], fit_model(X, metric).kneighbors()[0], atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("offset", [1.7e9, 1e15])
def test_sparse_search_is_exact_at_large_offset(metric, offset):
    X = np.zeros((4, 1000))
    X[:, :16] = offset
    X[:3, 0] += [9, 4, 1]
    actual = fit_model(sparse.csr_array(X[:3]), metric).kneighbors(sparse.csr_array(X[3:]), 2)
    assert_array_equal(actual, [[[1, 4]], [[2, 1]]])


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e-160, 1e160, 1e300])
def test_sparse_search_is_exact_when_squares_overflow_or_underflow(scale):
    X, Q = make_sparse_table(400)
    model = fit_model(sparse.csr_array(X * scale), "euclidean")
    assert_neighbors_match(model, Q * scale, cdist(Q, X) * scale, atol=0)


def test_sparse_search_sums_duplicate_entries_without_modifying_input():
    X = sparse.csr_array(([1.0, 3, 3], [900, 2, 900], [0, 3, 3]), shape=(2, 1000))
    assert fit_model(X, "euclidean").kneighbors(X, 2)[0].tolist() == [[0, 5], [0, 5]]
    assert X.indices.tolist() == [900, 2, 900]


def test_kneighbors_rejects_out_of_range_sparse_index():
    X = sparse.csr_array(np.eye(100))
    model = fit_model(X, "euclidean")
    X.indices[0] = 10**6
    with pytest.raises(InputError, match="damaged"):
        model.kneighbors(X)


@pytest.mark.parametrize("as_graph", [False, True])
def test_precomputed_predictions_match_euclidean_predictions(as_graph):
    rng = np.random.default_rng(6)
    X, Q = rng.integers(9, size=(400, 2)), rng.integers(9, size=(300, 2))
    y, sample_weights = rng.normal(size=400), rng.integers(3, size=400)
    precomputed = [cdist(X, X), cdist(Q, X)]
    if as_graph:
        precomputed = [
            fit_model(X, "l2").radius_neighbors_graph(rows, 3, "distance") for rows in (X, Q)
        ]
    model = KNeighborsRegressor(metric="precomputed").fit(precomputed[0], y, sample_weights)
    euclidean_model = KNeighborsRegressor().fit(X, y, sample_weights)
    assert_allclose(model.predict(precomputed[1]), euclidean_model.predict(Q), atol=1e-13)
    assert_allclose(model.predict(None), euclidean_model.predict(None), atol=1e-13)
    assert_array_equal(model.kneighbors(precomputed[1]), euclidean_model.kneighbors(Q))


@pytest.mark.parametrize("modify", [lambda D: D.sort(axis=0), np.ndarray.sort, lambda D: D.fill(1)])
def test_self_query_rejects_precomputed_matrix_modified_after_fit(modify):
    X = make_table("", 2)[1]
    precomputed = cdist(X, X)
    model = fit_model(precomputed, "precomputed")
    expected, copy = model.kneighbors(precomputed), pickle.loads(pickle.dumps(model))
    modify(precomputed)
    assert_array_equal(model.kneighbors(cdist(X, X)), expected)
    assert_array_equal(copy.kneighbors()[1], fit_model(X, "l2").kneighbors()[1])
    with pytest.raises(InputError, match="changed since fit"):
        model.kneighbors()


def test_precomputed_graph_needs_only_k_neighbors_per_query():
    graph = fit_model([[0], [1], [3], [7]], "l1").kneighbors_graph(None, 2, "distance")
    model = KNeighborsRegressor(2, metric="precomputed").fit(graph, [0, 10, 20, 30])
    assert model.predict(None).tolist() == model.predict(graph).tolist() == [15, 10, 5, 15]
    with pytest.raises(InputError, match=r"3 neighbors are needed.*only 2"):
        model.kneighbors(graph, 3)
    with pytest.raises(TypeError, match="explicit zeros"):
        model.predict(graph.todok())


@pytest.mark.parametrize(
    ("X", "metric", "params", "message"),
    [
        (np.ones((2, 3)), "precomputed", None, "square"),
        (-np.ones((2, 2)), "precomputed", None, "Negative"),
        (np.eye(3), "haversine", None, "latitude and longitude"),
        (np.eye(3), "minkowski", {"p": 2, "w": [1, 2]}, r"w must have the shape \(3,\)"),
        (np.eye(3), "minkowski", {"p": 2, "w": [1, -2, 1]}, "negative for column 1"),
        (np.ones((3, 2)), "seuclidean", None, "column 0 is 0"),
        (np.ones((3, 2)), "mahalanobis", None, "no inverse"),
        (np.ones((1, 2)), "mahalanobis", None, "from one row"),
        (np.eye(3), "seuclidean", {"V": "wide"}, "V in metric_params must hold numbers"),
        (np.eye(3), "nan_euclidean", {"missing_values": "?"}, "must be a number"),
        (np.eye(3), "canberra", {"unknown_key": 1}, "unknown_key"),
        (np.eye(3), "pyfunc", None, "needs a function"),
        ([[np.nan, 1]], "jaccard", None, "NaN"),
        (sparse.eye_array(3), "chebyshev", None, "not valid for sparse input"),
        (sparse.eye_array(300) * np.inf, "cosine", None, "infinity"),
    ],
)
def test_fit_rejects_invalid_metric_input(X, metric, params, message):
    with pytest.raises(InputError, match=message):
        fit_model(X, metric, params)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "canberra"])
def test_kneighbors_bounds_memory_for_wide_rows_on_many_threads(metric):
    X = np.random.default_rng(9).integers(9, size=(50, 200_000), dtype=np.uint8)
    model = fit_model(X if metric == "euclidean" else X[:4], metric, n_neighbors=1, n_jobs=64)
    model.kneighbors(X[:1])
    tracemalloc.start()
    try:
        model.kneighbors(X)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", ["jaccard", "canberra", "cosine"])
def test_kneighbors_allocates_no_full_distance_matrix(metric):
    X = np.random.default_rng(7).integers(2, size=(6000, 24))
    model = fit_model(sparse.random_array((6000, 900), rng=0) if metric == "cosine" else X, metric)
    model.kneighbors()
    tracemalloc.start()
    try:
        model.kneighbors()
        assert tracemalloc.get_traced_memory()[1] < 100e6 < 8 * len(X) ** 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_search_supports_billions_of_empty_columns(metric):
    dense = np.random.default_rng(0).normal(size=(12, 5))
    dense[:10, 2] = 0
    columns = np.tile([3, 2**20, 2**31, 2**35, 2**40], 12)
    wide = sparse.csr_array((dense.ravel(), columns, np.arange(0, 61, 5)), (12, 2**41))
    actual = NearestNeighbors(metric=metric).fit(wide[:10]).kneighbors(wide[10:])
    expected = naive.find_nearest(dense[:10], dense[10:], 5, metric)
    np.testing.assert_allclose(actual[0], expected[0])
    np.testing.assert_array_equal(actual[1], expected[1])

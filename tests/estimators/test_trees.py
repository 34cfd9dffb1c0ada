"""`KDTree` and `BallTree` return what scikit-learn's return, and no import from it is missing."""

import copy
import pickle

import cases
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import neighbors
from sklearn.metrics import DistanceMetric

import nearkin
from nearkin import BallTree, InputError, KDTree
from nearkin.search import range_search

ROWS, QUERIES = np.split(np.random.default_rng(0).uniform(-1, 1, (320, 2)), [300])
BOOLEAN_METRICS = (
    "jaccard",
    "dice",
    "rogerstanimoto",
    "russellrao",
    "sokalmichener",
    "sokalsneath",
)


def compute_scaled_manhattan(left, right, scale):
    return scale * np.abs(left - right).sum()


METRIC_PARAMS = {
    "minkowski": {"p": 3, "w": [1, 2]},
    "p": {"p": 1},
    "seuclidean": {"V": [1, 4]},
    "mahalanobis": {"V": np.array([[2, 1], [1, 3]])},
    "pyfunc": {"func": compute_scaled_manhattan, "scale": 2},
}


def make_tables(metric):
    if metric in (*BOOLEAN_METRICS, "hamming"):
        return np.split(np.random.default_rng(0).random((320, 12)) < 0.6, [300])
    return ROWS, QUERIES


@pytest.mark.parametrize("metric", neighbors.BallTree.valid_metrics)
def test_queries_match_pairwise_distances(metric):
    (X, Q), params = make_tables(metric), METRIC_PARAMS.get(metric, {})
    expected = DistanceMetric.get_metric(metric, **params).pairwise(Q, X)
    tree = (KDTree if metric in KDTree.valid_metrics else BallTree)(X, metric=metric, **params)
    distances, indices = tree.query(Q, 4)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :4], rtol=1e-9, strict=True)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, indices, 1), rtol=1e-9)

    radii = distances[:, -1] + 1e-8
    is_within = expected <= radii[:, None]
    counts = tree.query_radius(Q, radii, count_only=True)
    np.testing.assert_array_equal(counts, is_within.sum(1), strict=True)
    for query, (indices, distances) in enumerate(
        zip(*tree.query_radius(Q, radii, True), strict=True)
    ):
        assert sorted(indices) == np.flatnonzero(is_within[query]).tolist()
        np.testing.assert_allclose(distances, expected[query, indices], rtol=1e-9)
    np.testing.assert_array_equal(tree.data, X.astype(float), strict=True)


@pytest.mark.parametrize("r", [0.3, [0.3], 0, np.inf, np.linspace(0, 1, 20)])
@pytest.mark.parametrize("convert", [np.float32, pd.DataFrame, np.ndarray.tolist])
def test_query_radius_matches_sklearn(r, convert):
    tree, reference = KDTree(convert(ROWS)), neighbors.KDTree(convert(ROWS))
    arguments = convert(QUERIES), r
    actual = tree.query_radius(*arguments, True, sort_results=True)
    expected = reference.query_radius(*arguments, True, sort_results=True)
    for actual_list, expected_list in zip(tree.query_radius(*arguments), expected[0], strict=True):
        np.testing.assert_array_equal(np.sort(actual_list), np.sort(expected_list), strict=True)
    for actual_lists, expected_lists in zip(actual, expected, strict=True):
        assert (actual_lists.dtype, actual_lists.shape) == (object, (20,))
        for actual_list, expected_list in zip(actual_lists, expected_lists, strict=True):
            np.testing.assert_allclose(actual_list, expected_list, rtol=1e-12, strict=True)


def assert_radius_results_match_full_lists(tree, Q, ranks):
    """Each radius is the distance of a row, which must therefore match."""
    all_distances, all_indices = tree.query(Q, len(tree.data))
    radii = all_distances[np.arange(len(Q)), ranks]
    counts = (all_distances <= radii[:, None]).sum(axis=1)
    np.testing.assert_array_equal(tree.query_radius(Q, radii, count_only=True), counts)
    indices, distances = tree.query_radius(Q, radii, True, sort_results=True)
    for query, unordered in enumerate(tree.query_radius(Q, radii)):
        assert indices[query].tolist() == all_indices[query, : counts[query]].tolist()
        assert distances[query].tolist() == all_distances[query, : counts[query]].tolist()
        assert sorted(unordered) == sorted(indices[query])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("table", cases.TABLES)
def test_query_radius_accepts_whole_nodes_exactly(table, metric):
    X, Q = cases.make_table(table, 900, 3)
    ranks = np.geomspace(1, len(X), len(Q)).astype(int) - 1
    assert_radius_results_match_full_lists(KDTree(X, metric=metric), Q, ranks)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160, 1e300])
def test_query_radius_is_exact_where_squares_are_out_of_range(scale):
    tree = KDTree(ROWS * scale)
    assert_radius_results_match_full_lists(tree, QUERIES * scale, np.arange(20) * 15)


@pytest.mark.parametrize("scale", [1e-7, 0.01, 1.5, 9])
def test_haversine_query_radius_accepts_whole_nodes_exactly(scale):
    tree = BallTree(0.5 + ROWS * scale, metric="haversine")
    assert_radius_results_match_full_lists(tree, 0.5 + QUERIES * scale, np.arange(20) * 15)


def test_query_radius_lists_rows_in_several_batches(monkeypatch):
    monkeypatch.setattr(range_search, "_CHUNK_SIZE", 170)
    X = np.random.default_rng(0).integers(70, size=(2000, 2))
    assert_radius_results_match_full_lists(KDTree(X), X[:300], np.arange(300) * 6)


def test_query_radius_accepts_no_queries():
    tree = KDTree(ROWS)
    assert tree.query_radius(QUERIES[:0], 1).shape == (0,)
    assert tree.query_radius(QUERIES[:0], 1, count_only=True).shape == (0,)


def test_query_without_distances_returns_indices():
    expected = neighbors.KDTree(ROWS).query(QUERIES, return_distance=False)
    actual = KDTree(ROWS, 1).query(QUERIES, 1, False, True, True, False)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_duplicate_rows_are_counted_and_ordered_by_index():
    tree = KDTree(np.arange(900)[:, None] % 3)
    assert tree.query_radius([[0], [1], [9]], 1, count_only=True).tolist() == [600, 900, 0]
    assert tree.query([[1]], 3, return_distance=False).tolist() == [[1, 4, 7]]


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_delegated_members_match_sklearn(name):
    arguments = ROWS, 5, "manhattan", np.arange(1.0, 301)
    tree, reference = (getattr(library, name)(*arguments) for library in (nearkin, neighbors))
    tree.query(QUERIES)
    assert "_sklearn_tree" not in vars(tree)
    assert {name for name in dir(reference) if name[0] != "_"} <= set(dir(tree))
    for attribute in ("sample_weight", "sum_weight", "idx_array", "node_bounds", "valid_metrics"):
        np.testing.assert_array_equal(getattr(tree, attribute), getattr(reference, attribute))
    for method in ("kernel_density", "two_point_correlation"):
        actual, expected = (getattr(t, method)(QUERIES, 0.4) for t in (tree, reference))
        np.testing.assert_array_equal(actual, expected)


class NamedTree(BallTree):
    def __init__(self, name, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.name = name


@pytest.mark.parametrize("metric", ["p", "haversine", "mahalanobis", "jaccard", "pyfunc"])
def test_pickle_keeps_results_and_names_no_internal_module(metric):
    (X, Q), params = make_tables(metric), METRIC_PARAMS.get(metric, {})
    tree = BallTree(X, metric=metric, sample_weight=np.arange(1, 301), **params)
    expected_density, pickled = tree.kernel_density(Q, 1), pickle.dumps(tree)
    assert b"nearkin." not in pickled
    loaded = pickle.loads(pickled)
    np.testing.assert_array_equal(loaded.query(Q, 3), tree.query(Q, 3))
    np.testing.assert_array_equal(loaded.kernel_density(Q, 1), expected_density)


def test_deepcopy_keeps_subclass_attributes():
    tree = copy.deepcopy(NamedTree("stores", ROWS))
    assert (tree.name, tree.query(ROWS[7:8])[1].item()) == ("stores", 7)


@pytest.mark.parametrize("metric", ["euclidean", "haversine", "canberra", "jaccard"])
def test_tree_copies_rows(metric):
    X = ROWS.copy()
    tree = BallTree(X, metric=metric)
    X[:] = 0
    np.testing.assert_array_equal(tree.data, ROWS)
    assert tree.query(ROWS[:1])[0].item() == 0


def test_estimator_fits_on_tree():
    model = nearkin.NearestNeighbors(n_neighbors=2).fit(KDTree(ROWS))
    np.testing.assert_array_equal(model.kneighbors(QUERIES), KDTree(ROWS).query(QUERIES, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KDTree(np.empty((0, 2))), r"shape is \(0, 2\)"),
        (lambda: KDTree([1, 2]), "two dimensions"),
        (lambda: KDTree([[1, np.nan]]), "NaN at row 0, column 1"),
        (lambda: KDTree(csr_array(ROWS)), "sparse"),
        (lambda: KDTree(ROWS, leaf_size=0), "leaf_size"),
        (lambda: KDTree(ROWS, sample_weight=[1]), "each of the 300 rows"),
        (lambda: KDTree(ROWS, metric="haversine"), "not valid for KDTree"),
        (lambda: KDTree(ROWS, metric=max), "not valid for KDTree"),
        (lambda: KDTree(ROWS, p=-1), "p must be"),
        (lambda: BallTree(ROWS, metric="cosine"), "NearestNeighbors"),
        (lambda: BallTree(np.eye(3), metric="haversine"), "not 3 columns"),
        (lambda: KDTree(ROWS).query(QUERIES, 301), r"k=301 exceeds the row count \(300\)"),
        (lambda: KDTree(ROWS).query(QUERIES, 0), "k must be"),
        (lambda: KDTree(ROWS).query(np.eye(3)), "3 columns, but the tree has 2"),
        (lambda: KDTree(ROWS).query([[0, np.inf]]), "infinity"),
        (lambda: KDTree(ROWS).query_radius(QUERIES, [1, 2]), "each of the 20 queries"),
        (lambda: KDTree(ROWS).query_radius(QUERIES, 1, True, True), "cannot both be True"),
        (lambda: KDTree(ROWS).query_radius(QUERIES, 1, sort_results=True), "return_distance"),
    ],
)
def test_invalid_argument_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_every_public_name_of_sklearn_neighbors_is_exported():
    assert set(neighbors.__all__) <= set(nearkin.__all__)
    for name in nearkin._REEXPORTED_NAMES:
        assert getattr(nearkin, name) is getattr(neighbors, name)

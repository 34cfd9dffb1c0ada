"""Voting and the tie rule, tested through the estimators."""

import math
import pickle
import tracemalloc

import naive
import naive_vote
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nearkin import Index, InputError, KNeighborsClassifier, KNeighborsRegressor, parallel
from nearkin.neighbors import query as neighbor_query
from nearkin.neighbors.distance_weights import WEIGHTINGS
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.voting import MajorityVote, mark_top_votes
from nearkin.search.searcher import IndexSearcher


def make_column(*points):
    return np.array(points, float)[:, None]


def make_tied_table(level_count, row_count=300, seed=0):
    """Few levels give duplicate rows; more levels give ties between distinct rows."""
    rng = np.random.default_rng(seed)
    X, Q = (
        rng.integers(level_count, size=(row_count, 3)),
        rng.integers(level_count + 1, size=(60, 3)),
    )
    return X, rng.integers(4, size=row_count), Q, rng.choice([0, 0.1, 1, 3], row_count)


@pytest.mark.parametrize("step", [1, -1])
def test_predict_proba_shares_ranks_among_duplicates_in_any_row_order(step):
    y = np.repeat([0, 1], [10, 30])[::step]
    model = KNeighborsClassifier(5).fit(np.ones((40, 2)), y)
    assert_allclose(model.predict_proba([[1, 1], [0, 5]]), [[0.25, 0.75]] * 2)


@pytest.mark.parametrize("name", ["a", "z"])
def test_tie_break_nearest_is_independent_of_class_names(name):
    model = KNeighborsClassifier(2, tie_break="nearest").fit(make_column(1, 3), [name, "b"])
    assert model.predict([[0]]) == name
    assert model.set_params(tie_break="first").predict([[0]]) == min(name, "b")


def test_distance_weights_give_exact_matches_the_whole_vote():
    model = KNeighborsRegressor(3, weights="distance").fit(make_column(2, 2, 5), [10, 20, 90])
    assert model.predict([[2]]) == 15


@pytest.mark.parametrize("has_sample_weights", [False, True])
@pytest.mark.parametrize("is_self_query", [False, True])
@pytest.mark.parametrize("weights", [*WEIGHTINGS, lambda d: 1 / (1 + d)])
@pytest.mark.parametrize(("level_count", "k"), [(2, 5), (4, 1), (4, 40), (12, 6)])
def test_predictions_match_naive_vote(level_count, k, weights, is_self_query, has_sample_weights):
    X, y, Q, sample_weights = make_tied_table(level_count)
    Q, sample_weights = None if is_self_query else Q, sample_weights if has_sample_weights else None
    matrix = naive.compute_distances(X, Q)
    fractions = naive_vote.compute_vote_weights(matrix, k, weights, sample_weights)
    model = KNeighborsClassifier(k, weights=weights).fit(X, y, sample_weights)
    assert_allclose(
        model.predict_proba(Q), naive_vote.compute_probabilities(fractions, y), atol=1e-13
    )
    for tie_break in ("first", "nearest"):
        expected = naive_vote.predict_classes(fractions, matrix, y, tie_break)
        assert_array_equal(model.set_params(tie_break=tie_break).predict(Q), expected)
    targets = np.random.default_rng(1).normal(size=(len(X), 2))
    regressor = KNeighborsRegressor(k, weights=weights).fit(X, targets, sample_weights)
    assert_allclose(regressor.predict(Q), fractions @ targets, atol=1e-13)


@pytest.mark.parametrize("tie_break", ["first", "nearest"])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 0 * d + [4, 3, 2, 1]])
@pytest.mark.parametrize("level_count", [3, 9])
def test_predictions_are_invariant_to_row_order(level_count, weights, tie_break):
    X, y, Q, sample_weights = make_tied_table(level_count)
    X, Q, order = X / 10, Q / 10, np.random.default_rng(2).permutation(len(X))
    model = KNeighborsClassifier(4, weights=weights, tie_break=tie_break).fit(X, y, sample_weights)
    labels, self_labels, fractions = model.predict(Q), model.predict(None), model.predict_proba(Q)
    model.fit(X[order], y[order], sample_weights[order])
    assert_array_equal(model.predict(Q), labels)
    assert_array_equal(model.predict(None), self_labels[order])
    assert_allclose(model.predict_proba(Q), fractions, atol=1e-14)


def test_tied_vote_is_independent_of_summation_order():
    y, sample_weights = [0, 0, 0, 1, 1, 1], [0.3, 0.2, 0.1, 0.1, 0.2, 0.3]
    model = KNeighborsClassifier(6).fit(make_column(*range(6)), y, sample_weights)
    assert_array_equal(model.predict(make_column(-1, 9)), [0, 0])
    assert_array_equal(model.predict_proba(make_column(-1, 9)).argmax(axis=1), [0, 0])


def test_distances_are_tied_within_relative_tolerance():
    model = KNeighborsClassifier(1).fit(make_column(1, -1 - 5e-13, 1 + 5e-12), [0, 1, 2])
    assert_allclose(model.predict_proba([[0]]), [[0.5, 0.5, 0]])


@pytest.mark.parametrize("level_count", [4, 12])
def test_predict_is_invariant_to_batches_and_threads(level_count, monkeypatch):
    X, _, Q, sample_weights = make_tied_table(level_count, row_count=2000)
    targets = np.random.default_rng(3).normal(size=len(X))
    model = KNeighborsRegressor(7, weights="gaussian", n_jobs=1).fit(X, targets, sample_weights)
    batch_predictions, self_predictions = model.predict(Q), model.predict(None)
    assert_array_equal([model.predict([query])[0] for query in Q], batch_predictions)
    monkeypatch.setattr(neighbor_query, "_MAX_CHUNK_NEIGHBORS", 999)
    monkeypatch.setattr(parallel, "_STEP_ELEMENTS", 200)
    assert_array_equal(model.set_params(n_jobs=3).predict(None), self_predictions)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(Q), batch_predictions)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "canberra"])
def test_predict_restores_order_of_sorted_queries(metric, monkeypatch):
    rng = np.random.default_rng(0)
    X, Q = rng.integers(400, size=(30_000, 2)), rng.integers(400, size=(700, 2))
    model = KNeighborsRegressor(3, metric=metric).fit(X, rng.normal(size=len(X)))
    expected = model.predict(Q)
    monkeypatch.setattr(neighbor_query, "_MAX_CHUNK_NEIGHBORS", 500)
    monkeypatch.setattr(neighbor_query, "QUERY_CHUNK_SIZE", 300)
    assert_array_equal(model.predict(Q), expected)


@pytest.mark.parametrize("is_self_query", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "hamming", "canberra", "sqeuclidean", "jaccard"])
@pytest.mark.parametrize("level_count", [5, 30])
def test_tie_sum_is_bit_identical_for_any_list_length(
    level_count, metric, is_self_query, monkeypatch
):
    X, y, Q, sample_weights = make_tied_table(level_count, row_count=900)
    Q, targets = None if is_self_query else Q, np.random.default_rng(5).normal(size=len(X))
    regressor = KNeighborsRegressor(metric=metric).fit(X, targets, sample_weights)
    classifier = KNeighborsClassifier(metric=metric).fit(X, y, sample_weights)
    results = []
    for extra_count in 1, 9, len(X):
        monkeypatch.setattr(neighbor_query, "_EXTRA_NEIGHBORS", extra_count)
        results.append(np.c_[regressor.predict(Q), classifier.predict_proba(Q)])
    assert_array_equal(results[1:], results[:-1])


def test_short_tie_adds_no_metric_calls():
    X, y, Q, _ = make_tied_table(12)
    calls = []
    model = KNeighborsClassifier(metric=lambda a, b: calls.append(1) or np.abs(a - b).sum())
    model.fit(X, y).predict(Q)
    assert len(calls) == len(X) * len(Q)


@pytest.mark.parametrize("is_self_query", [False, True])
@pytest.mark.parametrize("min_value", [0, -1])
def test_sparse_rows_without_common_columns_share_the_vote(min_value, is_self_query):
    rng = np.random.default_rng(6)
    samples = rng.uniform(min_value, 1, (260, 900)) * (rng.random((260, 900)) < 0.003)
    X, Q, y = samples[60:], None if is_self_query else samples[:60], rng.integers(4, size=200)
    # A rounded sum by subtraction would be wrong for a one-row class and a huge target.
    y[0], targets, sample_weights = 4, np.append(1e20, y[1:] + 1), rng.choice([0.1, 1, 3], 200)
    fractions = naive_vote.compute_vote_weights(
        naive.compute_distances(X, Q, "cosine"), 5, "distance", sample_weights
    )
    settings, X = {"weights": "distance", "metric": "cosine"}, sparse.csr_array(X)
    classifier = KNeighborsClassifier(**settings).fit(X, y, sample_weights)
    assert_allclose(
        classifier.predict_proba(Q), naive_vote.compute_probabilities(fractions, y), rtol=1e-10
    )
    regressor = KNeighborsRegressor(**settings).fit(X, targets, sample_weights)
    assert_allclose(regressor.predict(Q), fractions @ targets, rtol=1e-10)
    if not is_self_query:
        assert_array_equal([regressor.predict([query])[0] for query in Q], regressor.predict(Q))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_predict_proba_bounds_memory_for_large_ties_on_many_threads(metric):
    # The corners of a cube are all equidistant from its center.
    X = (np.arange(1 << 16)[:, None] >> np.arange(16) & 1).astype(np.uint8)
    model = KNeighborsClassifier(metric=metric, n_jobs=64).fit(X, X[:, 0])
    Q = np.full((1300, 16), 0.5)
    Q[np.arange(len(Q)) % 16 > 0] = X[7]
    model.predict(Q[:2])
    tracemalloc.start()
    try:
        assert model.predict_proba(Q)[0].tolist() == pytest.approx([0.5, 0.5])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_self_query_excludes_row_exactly_from_its_duplicate_group():
    targets = np.append(1e20, np.ones(99))
    assert KNeighborsRegressor().fit(np.zeros((100, 1)), targets).predict(None)[0] == 1
    y, sample_weights = np.arange(100) % 2, np.append(1e20, np.ones(99))
    model = KNeighborsClassifier().fit(np.zeros((100, 1)), y, sample_weights)
    assert_allclose(model.predict_proba(None)[0], [49 / 99, 50 / 99])


def test_multi_output_predictions_match_single_outputs():
    X, y, Q, sample_weights = make_tied_table(4)
    Y = np.column_stack([y, X.sum(axis=1) % 3])
    model = KNeighborsClassifier(4, tie_break="nearest", class_weight="balanced")
    labels, fractions = model.fit(X, Y, sample_weights).predict(Q), model.predict_proba(Q)
    for output in range(2):
        model.fit(X, Y[:, output], sample_weights)
        assert_array_equal(model.predict(Q), labels[:, output])
        assert_allclose(model.predict_proba(Q), fractions[output])


@pytest.mark.parametrize("weights", WEIGHTINGS)
def test_weightings_handle_one_neighbor_equal_and_zero_distances(weights):
    model = KNeighborsRegressor(1, weights=weights).fit(make_column(-1, 1, 7, 7), [10, 20, 30, 50])
    assert_allclose(model.predict(make_column(-3, 0, 7)), [10, 15, 40])
    assert_allclose(model.set_params(n_neighbors=2).predict(make_column(0, 7, 8)), [15, 40, 40])


@pytest.mark.parametrize("weights", WEIGHTINGS)
def test_predict_handles_undefined_distances(weights):
    model = KNeighborsRegressor(2, weights=weights, metric="nan_euclidean")
    model.fit([[1, np.nan], [2, np.nan], [9, np.nan]], [10, 20, 60])
    assert_allclose(model.predict([[np.nan, 4]]), [30])


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros_like, "zero weights"),
        (lambda d: d * np.nan, "NaN"),
        (lambda d: np.ones(7), "one number for each distance"),
    ],
)
def test_predict_rejects_invalid_weight_function_results(estimator_class, weights, message):
    with pytest.raises(InputError, match=message):
        estimator_class(2, weights=weights).fit(make_column(1, 2, 3), [0, 1, 1]).predict([[0]])


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(("level_count", "class_count"), [(50, 3), (50, 2000), (100_000, 20_000)])
def test_predict_bounds_memory_for_many_duplicates_and_classes(level_count, class_count):
    rng = np.random.default_rng(4)
    X, y = rng.integers(level_count, size=(100_000, 1)), rng.integers(class_count, size=100_000)
    model = KNeighborsClassifier().fit(X, y)
    model.predict(X[:10])
    tracemalloc.start()
    try:
        model.predict(None if class_count == 3 else X[:10_000])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1e300 / (1 + d)])
@pytest.mark.parametrize("duplicate_count", [1, 2, 100])
def test_predict_neither_overflows_nor_underflows_extreme_targets(weights, duplicate_count):
    max_float = np.finfo(float).max
    X = make_column(-1, 1, 1, 49, 51, 51, 99, 101, 101).repeat(duplicate_count, axis=0)
    targets = np.repeat(
        [max_float] * 3 + [1.5e308, 1.5e308, -1.2e308] + [3e-300] * 3, duplicate_count
    )
    model = KNeighborsRegressor(2, weights=weights).fit(X, targets)
    assert_allclose(
        model.predict(make_column(0, 50, 100)), [max_float, 0.6e308, 3e-300], rtol=1e-14
    )


@pytest.mark.parametrize("scale", [1e-310, 1e-300, 1e300])
@pytest.mark.parametrize("target_scale", [1e-100, 1e100])
def test_distance_weights_are_scale_invariant(scale, target_scale):
    model = KNeighborsRegressor(2, weights="distance")
    model.fit(make_column(1, 3, 9) * scale, np.array([10, 50, 90]) * target_scale)
    assert_allclose(model.predict([[0]]), [20 * target_scale], rtol=1e-12)


@pytest.mark.parametrize("row_count", [9, 500])
def test_tied_targets_sum_is_bit_identical_in_any_order(row_count):
    rng = np.random.default_rng(7)
    X = rng.choice([-1, 1], (row_count, 3))
    targets = rng.normal(size=row_count) * 10.0 ** rng.integers(-9, 9, row_count)
    models = [
        KNeighborsRegressor().fit(X[order], targets[order])
        for order in (rng.permutation(row_count) for _ in range(8))
    ]
    (mean,) = {model.predict([[0, 0, 0]])[0] for model in models}
    assert mean == pytest.approx(math.fsum(targets) / row_count, rel=1e-14)


@pytest.mark.parametrize("queries", [None, make_tied_table(4)[2]])
def test_sparse_fractions_equal_dense_fractions(queries):
    X, y, _, sample_weights = make_tied_table(3, row_count=1500)
    active = sample_weights > 0
    reference_set = ReferenceSet(X, active, lambda data, _: IndexSearcher(Index(data)))
    vote = MajorityVote(np.c_[y, X[:, 0]][active], sample_weights[active], [np.ones(4), np.ones(3)])
    query = neighbor_query.NeighborQuery(reference_set, queries, 5, "uniform", None)
    outputs = zip(vote.compute_sparse_fractions(query), vote.compute_fractions(query), strict=True)
    for actual, expected in outputs:
        assert_array_equal(actual.toarray(), expected)


def test_mark_top_votes_uses_a_relative_tolerance():
    votes = np.array([1, 1 - 1e-11, 1 - 1e-9]) * [[1], [1e-30]]
    assert mark_top_votes(votes).tolist() == [[True, True, False]] * 2

"""Adding and removing rows."""

import copy
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import naive
import numpy as np
import pytest
from cases import OPTIMIZED_METRICS, assert_results_equal, make_table
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import Index, InputError
from nearkin.engines import segmented

X, Q = make_table("normal", 400, 13)


@seed(0)
class IndexUpdateMachine(RuleBasedStateMachine):
    """Small integers and quarters give many ties and duplicates, and exact distances."""

    @initialize(
        metric=st.sampled_from(["euclidean", "manhattan", "chebyshev", "hamming"]),
        level_count=st.sampled_from([2, 5, 100]),
        row_count=st.sampled_from([1, 60, 700]),
        buffer_rows=st.sampled_from([4, 128]),
    )
    def build_index(self, metric, level_count, row_count, buffer_rows):
        self.patch = mock.patch.multiple(
            segmented, _MIN_BUFFER_ROWS=buffer_rows, _MAX_BUFFER_PAIRS=2000
        )
        self.patch.start()
        self.metric, self.level_count, self.rng = (
            metric,
            level_count,
            np.random.default_rng(row_count),
        )
        self.rows, self.ids, self.next_id = (
            self.draw_rows(row_count, np.uint8),
            np.arange(row_count),
            row_count,
        )
        self.index = Index(self.rows, metric)

    def teardown(self):
        mock.patch.stopall()

    def draw_rows(self, row_count, dtype):
        rows = self.rng.integers(self.level_count, size=(row_count, 3))
        return (rows / 4 if np.dtype(dtype).kind == "f" else rows).astype(dtype)

    @rule(row_count=st.sampled_from([0, 1, 1, 3, 9, 55, 200]), dtype=st.sampled_from("BBBlfd"))
    def add_rows(self, row_count, dtype):
        rows, ids = self.draw_rows(row_count, dtype), self.next_id + np.arange(row_count)
        assert_array_equal(self.index.add(rows), ids, strict=True)
        self.rows, self.ids = np.vstack([self.rows, rows]), np.append(self.ids, ids)
        self.next_id += row_count

    @rule(fraction=st.sampled_from([0, 0.01, 0.1, 0.2, 0.6, 1]), remove_last=st.booleans())
    def remove_rows(self, fraction, remove_last):
        removed_mask = self.rng.random(len(self.ids)) < fraction
        removed_mask[-1:] |= remove_last
        self.index.remove(self.rng.permutation(self.ids[removed_mask]))
        self.rows, self.ids = self.rows[~removed_mask], self.ids[~removed_mask]

    @rule()
    def reject_invalid_updates(self):
        with pytest.raises(InputError):
            self.index.add([[1, 1, 1], [1, np.nan, 1]])
        with pytest.raises(InputError):
            self.index.remove([*self.ids[:2], self.next_id])

    @rule()
    def round_trip_pickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule()
    def update_copy(self):
        duplicate = copy.copy(self.index)
        duplicate.remove(duplicate.add(np.ones((2, 3)))[:1])

    @rule(k=st.sampled_from([1, 4, 40]))
    def query_indexed_rows(self, k):
        self.assert_exact(None, k)

    @invariant()
    def assert_matches_naive_search(self):
        assert_array_equal(self.index.ids, self.ids)
        assert self.index.shape == self.rows.shape
        self.assert_exact(self.draw_rows(4, np.uint8), 5)

    def assert_exact(self, queries, k):
        if k := min(k, max(len(self.ids) - (queries is None), 0)):
            distances, indices = naive.find_nearest(self.rows, queries, k, self.metric)
            assert_results_equal(self.index.query(queries, k), (distances, self.ids[indices]))
        radius = 0.5 if self.metric == "hamming" else self.level_count / 4
        expected = naive.find_in_radius(self.rows, queries, radius, self.metric)
        actual = self.index.query_radius(queries, radius)
        for distances, ids, (expected_distances, indices) in zip(*actual, expected, strict=True):
            assert distances.tolist() == expected_distances.tolist()
            assert ids.tolist() == self.ids[indices].tolist()


TestUpdatedIndexMatchesNaiveSearch = IndexUpdateMachine.TestCase
TestUpdatedIndexMatchesNaiveSearch.settings = settings(
    max_examples=25, stateful_step_count=25, deadline=None, database=None
)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
@pytest.mark.parametrize("k", [5, 300])
def test_updated_index_is_bit_identical_to_rebuilt_index(metric, k):
    rows, queries = make_table("normal", 9000, 20)
    index = Index(rows[:8000], *metric)
    for start in range(8000, 9000, 50):
        index.add(rows[start : start + 50])
    # Remove all the nearest rows of the first query.
    index.remove(index.query(queries[:1], 1500)[1])
    distances, indices = Index(rows[index.ids], *metric).query(queries, k)
    assert_array_equal(index.query(queries, k), (distances, index.ids[indices]))
    assert_array_equal(index.query(queries[:1], k), (distances[:1], index.ids[indices[:1]]))


@pytest.mark.parametrize(
    ("dtype", "value", "expected_dtype"),
    [("u1", 7.0, "u1"), ("u1", -1, "i8"), ("u1", 256, "i8"), ("f4", 0.1, "f8"), ("f2", 1e9, "f8")],
)
@pytest.mark.parametrize("row_count", [1, 300])
def test_add_promotes_dtype_without_rounding(dtype, value, expected_dtype, row_count):
    index = Index(np.zeros((60, 1), dtype))
    index.add([[value]] * row_count)
    assert index.dtype == expected_dtype
    for instance in index, pickle.loads(pickle.dumps(index)):
        assert_array_equal(instance.query([[value]], 1), [[[0]], [[60]]])


def test_add_copies_its_input():
    index, rows = Index(X), np.asfortranarray(np.tile(Q, (10, 1)))
    index.add(rows)
    index.add(rows[:3])
    expected = index.query(Q, 12)
    rows[:] = 0
    assert_results_equal(index.query(Q, 12), expected)


def test_pickle_omits_removed_rows():
    index = Index(X)
    index.remove([3, *index.add(Q[:1])])
    saved = pickle.dumps(index)
    assert [row.tobytes() in saved for row in (X[2], X[3], Q[0])] == [True, False, False]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda index: index.remove([5]), "no id 5: it was removed before"),
        (lambda index: index.remove([-1, 400]), r"no id -1 \(and 1 more\): they run from 0 to 399"),
        (lambda index: index.remove([1.5]), "integers"),
        (lambda index: index.remove(X[:, 0] > 0), "mask"),
        (lambda index: index.remove([[1], [2, 3]]), "integers"),
        (lambda index: index.add(Q[0]), "reshape"),
        (lambda index: index.add(Q[:, :2]), "rows has 2 columns, but the index has 13"),
        (lambda index: index.add(Q * np.inf), "rows contains infinity"),
    ],
)
def test_invalid_update_names_cause_and_leaves_index_unchanged(update, message):
    index = Index(X)
    index.remove(5)
    with pytest.raises(InputError, match=message):
        update(index)
    assert (len(index), index.add(Q[:1])) == (399, 400)


def test_query_of_emptied_index_names_row_count():
    index = Index(X)
    index.remove({*range(400)})
    with pytest.raises(InputError, match="only 0 rows"):
        index.query(Q, 1)


def test_updates_are_atomic_for_concurrent_queries():
    index, origin, done = Index(X + 50), np.zeros((1, 13)), threading.Event()

    def update_index(_):
        added_ids = []
        for _ in range(150):
            added_ids.append(index.add(np.zeros((3, 13))))
            if len(added_ids) % 3 == 0:
                index.remove(added_ids[-2])
        return added_ids

    def query_index():
        while not done.is_set():
            (distances,), (ids,) = index.query_radius(origin, 1)
            assert_allclose(distances, 0)
            assert (np.bincount((ids - 400) // 3) % 3 == 0).all()

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(query_index) for _ in range(2)]
        try:
            added_ids = np.ravel(list(pool.map(update_index, range(2))))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert_array_equal(np.sort(added_ids), np.arange(400, 1300))
    assert len(index) == 1000


def test_sliding_window_uses_constant_memory():
    rng, retained_bytes = np.random.default_rng(0), []
    index = Index(rng.random((2000, 8)))
    index.query(None, 1)
    tracemalloc.start()
    try:
        for _ in range(200):
            index.add(rng.random((300, 8)))
            index.remove(index.ids[:300])
            retained_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(retained_bytes[150:]) < 1.2 * max(retained_bytes[:50])

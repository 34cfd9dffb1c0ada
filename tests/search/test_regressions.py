"""Small inputs on which other k-NN libraries have returned wrong results."""

import numpy as np
import pytest
from cases import OPTIMIZED_METRICS, assert_exact, make_table

from nearkin import Index, InputError


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (1e5, np.float32)])
@pytest.mark.parametrize("query_count", [1, 10_000])
@pytest.mark.parametrize("extra_row_count", [0, 300])
def test_query_is_exact_at_large_offset(offset, dtype, query_count, extra_row_count):
    X = np.full((3 + extra_row_count, 16), offset, dtype)
    X[:, 0] += [9, 4, 1, *range(10, 10 + extra_row_count)]
    distances, ids = Index(X).query(np.full((query_count, 16), offset, dtype), 3)
    assert (ids == [2, 1, 0]).all()
    assert (distances == [1, 4, 9]).all()


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
def test_copy_of_row_is_at_distance_zero(metric):
    X = np.random.default_rng(0).normal(size=(200, 20))
    distances, ids = Index(X, *metric).query(X.copy(), 1)
    assert (distances == 0).all()
    assert (ids[:, 0] == np.arange(200)).all()


def test_shorter_list_is_prefix_of_longer_list():
    X = np.random.default_rng(0).integers(3, size=(300, 4))
    index = Index(X)
    np.testing.assert_array_equal(index.query(X, 5)[1], index.query(X, 6)[1][:, :5])


def test_self_query_excludes_row_among_its_duplicates():
    distances, ids = Index([[7], [7], [7], [7], [9]]).query(None, 2)
    assert ids.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert distances.tolist() == [[0, 0]] * 4 + [[2, 2]]


def test_uint8_differences_do_not_wrap_around():
    distances, ids = Index(np.uint8([[250], [20]])).query(np.uint8([[3]]), 2)
    assert (ids.tolist(), distances.tolist()) == ([[1, 0]], [[17, 247]])


@pytest.mark.parametrize("row_count", [1, 60])
@pytest.mark.parametrize("column_count", [40_000, 160_000])
def test_sums_over_wide_rows_do_not_overflow(row_count, column_count):
    X = np.full((row_count, column_count), 255, np.uint8)
    X[1::2] = 0
    X[range(1, row_count), range(1, row_count)] ^= 1
    Q = np.uint8([[0], [255]]) * np.ones(column_count, np.uint8)
    assert Index(X).query(Q, row_count)[0][0, -1] == 255 * column_count**0.5
    for metric in OPTIMIZED_METRICS:
        assert_exact(X, Q, min(row_count, 3), *metric)


@pytest.mark.parametrize("metric", OPTIMIZED_METRICS)
def test_query_is_exact_with_one_huge_value(metric):
    X, Q = make_table("normal", 5000, 16)
    X[1234, 5] = 1e30
    assert_exact(X, np.vstack([Q, X[1234]]), 10, *metric)


def test_excessive_k_error_names_k_and_row_count():
    with pytest.raises(InputError, match=r"k is 6.* only 4 rows"):
        Index(np.eye(4)).query(np.eye(4), 6)

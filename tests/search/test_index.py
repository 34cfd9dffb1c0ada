import pickle
import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from cases import OPTIMIZED_METRICS, assert_results_equal, make_table

from nearkin import Index, InputError
from nearkin.kernels.rows import DTYPES

X, Q = make_table("normal", 400, 13)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row_count", [20, 400])
def test_index_preserves_dtype_and_values(dtype, row_count):
    raw = np.random.default_rng(0).bytes(row_count * 15 * dtype.itemsize)
    table = np.nan_to_num(np.frombuffer(raw, dtype).reshape(row_count, 15), posinf=1, neginf=-1)
    table = table.clip(-1e300, 1e300) if dtype == np.float64 else table
    index = Index(table, "chebyshev")
    assert index.dtype == dtype
    assert_results_equal(
        index.query(table[:9], 4), naive.find_nearest(table, table[:9], 4, "chebyshev")
    )


def test_index_reads_every_float16_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)][:, None]
    distances, _ = Index(values).query(values.astype(np.float64), 1)
    assert (distances == 0).all()


def _make_unaligned(table):
    return np.frombuffer(b"\0" + table.tobytes(), table.dtype, offset=1).reshape(table.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda table: np.repeat(table, 2, axis=1)[:, ::2],
        lambda table: table[::-1].copy()[::-1],
        lambda table: table.astype(">f8"),
        lambda table: table.astype(np.longdouble),
        lambda table: table.astype(object),
        _make_unaligned,
        np.ndarray.tolist,
        pd.DataFrame,
    ],
)
def test_query_is_invariant_to_input_layout(convert):
    assert_results_equal(Index(convert(X)).query(convert(Q), 5), Index(X).query(Q, 5))


def test_booleans_are_read_as_zero_and_one():
    actual = Index(X > 0, "manhattan").query(Q > 0, 5)
    assert_results_equal(actual, naive.find_nearest(X > 0, Q > 0, 5, "manhattan"))


def test_index_accepts_read_only_memory_map(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert_results_equal(Index(mapped).query(mapped, 3), Index(X).query(X, 3))


@pytest.mark.parametrize("row_count", [10, 400])
def test_index_copies_its_input(row_count):
    rows = X[:row_count].copy()
    index = Index(rows)
    before = index.query(Q, 5)
    rows[:] = np.nan
    assert_results_equal(index.query(Q, 5), before)


@pytest.mark.parametrize("table", ["normal", "duplicates"])
def test_pickled_index_returns_same_results(table):
    index = Index(make_table(table, 400, 13)[0].astype(np.float32), "minkowski", 3, threads=2)
    copy = pickle.loads(pickle.dumps(index))
    assert repr(copy) == "<Index of 400 x 13 float32, minkowski, p=3>"
    assert copy.threads == 2
    assert_results_equal(copy.query(None, 5), index.query(None, 5))


def test_empty_queries_return_empty_results():
    distances, ids = Index(X).query(np.empty((0, 13)), 3)
    assert (distances.shape, ids.shape, ids.dtype) == ((0, 3), (0, 3), np.int64)
    assert [len(lists) for lists in Index(X).query_radius(np.empty((0, 13)), 1)] == [0, 0]


def test_query_radius_is_inclusive_and_may_match_no_or_all_rows():
    distances, ids = Index([[0], [1], [3]]).query_radius([[1], [9], [9], [0]], [1, 1, np.inf, 0])
    assert [row.tolist() for row in ids] == [[1, 0], [], [2, 1, 0], [0]]
    assert [row.tolist() for row in distances] == [[0, 1], [], [6, 8, 9], [0]]


def _replace_element(value, table=X):
    table = table.copy()
    table[7, 2] = value
    return table


@pytest.mark.parametrize("metric", [*OPTIMIZED_METRICS, ("hamming", 2)])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
def test_non_finite_error_names_row_and_column(metric, value, name):
    with pytest.raises(InputError, match=f"X contains {name}.* row 7, column 2"):
        Index(_replace_element(value), *metric)
    with pytest.raises(InputError, match=f"X contains {name}.* row 0, column 0"):
        Index(np.full((20_000, 3), value) + np.arange(3), *metric)
    with pytest.raises(InputError, match=f"Q contains {name}.* row 7, column 2"):
        Index(X, *metric).query(_replace_element(value, Q), 1)


def test_index_rejects_many_nans():
    table = make_table("normal", 30_000, 4)[0]
    table[np.random.default_rng(0).random(table.shape) < 0.3] = np.nan
    with pytest.raises(InputError, match="NaN"):
        Index(table)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Index(np.empty((0, 3))), "no rows"),
        (lambda: Index(np.empty((3, 0))), "no columns"),
        (lambda: Index([1, 2, 3]), "two dimensions"),
        (lambda: Index([[1, 2], [3]]), "not a table of numbers"),
        (lambda: Index([["a"]]), "real numbers"),
        (lambda: Index([[1j]]), "real numbers"),
        (lambda: Index([[10**400]]), "not a table of numbers"),
        (lambda: Index(scipy.sparse.eye(3).tocsr()), "sparse"),
        (lambda: Index(np.ma.masked_greater(X, 2)), "masked"),
        (lambda: Index(X, "euclid"), "Unknown metric 'euclid'.*euclidean"),
        (lambda: Index(X, "minkowski", 0), "above 0"),
        (lambda: Index(X, "minkowski", np.nan), "above 0"),
        (lambda: Index(X, threads=0), "threads must be"),
        (lambda: Index(X).query(Q[:, :5], 1), "5 columns, but the index has 13"),
        (lambda: Index(X).query(Q[0], 1), "reshape"),
        (lambda: Index(X).query(Q, 0), "k must be"),
        (lambda: Index(X).query(Q, 2.5), "k must be"),
        (lambda: Index(X).query(Q, True), "k must be"),
        (lambda: Index(X).query(None, 400), "only 399 others"),
        (lambda: Index(X).query_radius(Q, -1), "0 or more"),
        (lambda: Index(X).query_radius(Q, np.nan), "0 or more"),
        (lambda: Index(X).query_radius(Q, [1, 2]), "one for each of the 22 queries"),
    ],
)
def test_invalid_input_error_names_cause(action, message):
    with pytest.raises(InputError, match=message):
        action()


def _trace_memory(action):
    """Return the result, the bytes that it retains, and the peak of temporary bytes."""
    action()  # Compiling allocates too.
    tracemalloc.start()
    result = action()
    retained, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return result, retained, peak - retained


def test_uint8_index_uses_about_two_bytes_per_element():
    table = np.random.default_rng(0).integers(256, size=(20_000, 256), dtype=np.uint8)
    assert _trace_memory(lambda: Index(table))[1] < 2.2 * table.nbytes


@pytest.mark.parametrize(
    ("row_count", "query_count", "column_count", "search"),
    [
        (50_000, 600_000, 2, lambda index, Q: index.query(Q, 1)),
        (100, 30_000, 600, lambda index, Q: index.query(Q, 1)),
        (3000, 2500, 2, lambda index, Q: index.query(Q, 3000)),
        (3000, 2000, 2, lambda index, Q: index.query_radius(Q, np.inf)),
    ],
)
def test_search_uses_under_100_mb_of_temporary_memory(row_count, query_count, column_count, search):
    rng = np.random.default_rng(0)
    index = Index(rng.random((row_count, column_count)), threads=8)
    queries = rng.random((query_count, column_count), np.float32)
    assert _trace_memory(lambda: search(index, queries))[2] < 100e6


def test_inner_product_distance_is_negated_product():
    index = Index([[1, 0], [3, 1], [-2, 0], [0, 5]], "inner_product")
    distances, ids = index.query([[2, 0]], 4)
    assert (distances.tolist(), ids.tolist()) == ([[-6, -2, 0, 4]], [[1, 0, 3, 2]])
    assert index.query_radius([[2, 0]], -2)[1][0].tolist() == [1, 0]

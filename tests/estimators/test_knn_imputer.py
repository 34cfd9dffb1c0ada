"""KNNImputer, against a reference implementation and against scikit-learn."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute

from nearkin import InputError, KNNImputer
from nearkin.neighbors import knn_imputation


def create_incomplete_rows(row_count, column_count, missing_rate, seed=0, levels=None):
    rng = np.random.default_rng(seed)
    shape = row_count, column_count
    rows = rng.integers(levels, size=shape) / 10 if levels else rng.normal(size=shape)
    return np.where(rng.random(rows.shape) < missing_rate, np.nan, rows)


def impute_reference(rows, queries, k, weights):
    imputed = queries.copy()
    for row, column in np.argwhere(np.isnan(queries)):
        squares = (rows - queries[row]) ** 2
        is_donor = ~np.isnan(rows[:, column]) & ~np.isnan(squares).all(axis=1)
        if not is_donor.any():
            imputed[row, column] = np.nanmean(rows[:, column])
            continue
        distances, values = np.sqrt(np.nanmean(squares[is_donor], axis=1)), rows[is_donor, column]
        rank_count = min(k, len(values))
        is_tied = np.isclose(distances, np.sort(distances)[rank_count - 1], 1e-12, 0)
        row_weights = 1.0 * (~is_tied & (distances < distances[is_tied].min()))
        row_weights[is_tied] = (rank_count - row_weights.sum()) / is_tied.sum()
        if weights == "distance":
            row_weights *= 1 / distances if distances.all() else distances == 0
        imputed[row, column] = np.average(values, weights=row_weights)
    return imputed


@pytest.fixture(params=["scan", "k-d tree"])
def search_method(request, monkeypatch):
    if request.param == "k-d tree":
        monkeypatch.setattr(knn_imputation, "_MIN_TREE_ROWS", 0)
        monkeypatch.setattr(knn_imputation, "_MIN_TREE_QUERIES", 0)


@pytest.mark.usefixtures("search_method")
@pytest.mark.parametrize(("k", "weights"), [(1, "uniform"), (5, "distance"), (70, "uniform")])
@pytest.mark.parametrize(
    ("row_count", "column_count", "missing_rate", "levels"),
    [
        (2000, 3, 0.2, None),
        (2000, 4, 0.2, 7),
        (900, 8, 0.05, 3),
        (40, 5, 0.7, None),
        (70, 130, 0.02, None),
    ],
)
def test_transform_matches_reference(row_count, column_count, missing_rate, levels, k, weights):
    rows, queries = (
        create_incomplete_rows(n, column_count, missing_rate, n, levels) for n in (row_count, 60)
    )
    actual = KNNImputer(n_neighbors=k, weights=weights).fit(rows).transform(queries)
    assert_allclose(actual, impute_reference(rows, queries, k, weights), atol=1e-12)


@pytest.mark.parametrize("marker", [np.nan, -9])
@pytest.mark.parametrize("keep_empty", [False, True])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
def test_transform_matches_scikit_learn_without_ties(weights, keep_empty, marker):
    rows = create_incomplete_rows(150, 7, 0.2)
    rows[:, 2] = np.nan
    frame = pd.DataFrame(rows, columns=list("abcdefg")).fillna(marker)
    params = {"weights": weights, "keep_empty_features": keep_empty, "missing_values": marker}
    actual, expected = (
        cls(add_indicator=True, **params).fit(frame[:100])
        for cls in (KNNImputer, impute.KNNImputer)
    )
    assert_allclose(actual.transform(frame[100:]), expected.transform(frame[100:]), atol=1e-7)
    names = actual.get_feature_names_out().tolist()
    assert ("c" in names) == keep_empty
    assert names[-7:] == expected.get_feature_names_out()[-7:].tolist()
    assert actual.set_output(transform="pandas").transform(frame).columns.tolist() == names


def test_row_without_common_column_is_no_donor():
    imputer = KNNImputer(n_neighbors=2).fit([[3, 10], [np.nan, 50]])
    assert imputer.transform([[4, np.nan], [np.nan, np.nan]]).tolist() == [[4, 10], [3, 30]]


@pytest.mark.usefixtures("search_method")
def test_transform_is_invariant_to_row_order_batches_and_threads():
    rows = create_incomplete_rows(1500, 4, 0.2, levels=5)
    expected = KNNImputer(n_jobs=1).fit_transform(rows)
    assert_allclose(KNNImputer(n_jobs=3).fit_transform(rows[::-1])[::-1], expected, rtol=1e-14)
    assert_array_equal(KNNImputer().fit(rows).transform(rows[:9]), expected[:9])


@pytest.mark.usefixtures("search_method")
@pytest.mark.parametrize("factor", [2.0**-900, 2.0**900])
def test_transform_is_invariant_to_scale(factor):
    rows, imputer = create_incomplete_rows(300, 3, 0.2), KNNImputer(weights="distance")
    assert_array_equal(imputer.fit_transform(rows * factor), imputer.fit_transform(rows) * factor)


def test_transform_separates_close_rows_far_from_origin():
    rows = [[1.7e9 + 9, 1], [1.7e9 + 4, 2], [1.7e9 + 1, 3]]
    assert KNNImputer(n_neighbors=1).fit(rows).transform([[1.7e9, np.nan]])[0, 1] == 3


def test_transform_memory_is_linear_in_row_count():
    rows = create_incomplete_rows(40_000, 6, 0.2)
    KNNImputer().fit_transform(rows[:9000])  # Compiling takes memory too.
    tracemalloc.start()
    imputed = KNNImputer(n_jobs=2).fit_transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * rows.nbytes
    assert_allclose(imputed[:20], impute_reference(rows, rows[:20], 5, "uniform"), atol=1e-12)


def test_only_copy_false_modifies_input_and_model_keeps_copy():
    rows = create_incomplete_rows(50, 3, 0.2)
    argument, expected = rows.copy(), KNNImputer().fit_transform(rows)
    assert_array_equal(rows, argument)
    imputer = KNNImputer(copy=False).fit(argument)
    assert imputer.transform(argument) is argument
    assert_array_equal(imputer.transform(rows), expected)


@pytest.mark.parametrize("marker", [np.nan, None, pd.NA])
def test_nullable_columns_accept_any_nan_marker(marker):
    frame = pd.DataFrame({"a": [1, 2, 9], "b": [10, None, 90]}, dtype="Int64")
    assert KNNImputer(n_neighbors=1, missing_values=marker).fit_transform(frame)[1, 1] == 10


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 0},
        {"metric": "cosine"},
        {"weights": "x"},
        {"missing_values": "?"},
        {"copy": 2},
    ],
)
def test_fit_error_names_invalid_parameter(params):
    with pytest.raises(InputError, match=next(iter(params))):
        KNNImputer(**params).fit([[1.0]])

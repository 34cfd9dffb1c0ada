"""From NumPy arrays, the GPU's results are bitwise equal to the CPU's."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cases
import naive
import numpy as np
import pytest

from nearkin import Index, InputError

METRICS = [*cases.METRICS, ("minkowski", 40)]


def assert_matches_cpu(X, Q, k, metric="euclidean", p=2, radius=True):
    gpu_index, reference = (
        Index(X, metric, p, device="cuda"),
        cases.build_brute_force_engine(X, metric, p),
    )
    expected = reference.find_nearest(Q, k, 1)
    cases.assert_results_equal(gpu_index.query(Q, k), expected)
    if radius:
        radii = expected[0][:, -1]
        cases.assert_results_equal(
            gpu_index.query_radius(Q, radii), reference.find_in_radius(Q, radii, 1)
        )


@pytest.mark.parametrize(("metric", "p"), cases.METRICS)
def test_query_matches_naive_reference(metric, p, production_block_sizes):
    X, Q = cases.make_table("ties" if metric == "hamming" else "normal", 300, 5)
    distances, ids = Index(X, metric, p, device="cuda").query(Q[:6], 2)
    expected = naive.find_nearest(X, Q[:6], 2, metric, p)
    np.testing.assert_allclose(distances, expected[0], rtol=1e-12, atol=1e-15)
    np.testing.assert_array_equal(ids, expected[1])


@pytest.mark.parametrize("table", cases.TABLES)
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_query_matches_cpu_on_adversarial_tables(table, metric, p):
    assert_matches_cpu(*cases.make_table(table, 700, 7), 3, metric, p, radius=p in (1, 2))


@pytest.mark.parametrize("magnitude", [1e-320, 1e-160, 1e160, 4e307])
@pytest.mark.parametrize(
    ("metric", "p"),
    [*cases.OPTIMIZED_METRICS, ("inner_product", 2), ("minkowski", 0.5), ("minkowski", 3)],
)
def test_query_matches_cpu_at_extreme_magnitudes(magnitude, metric, p):
    rng = np.random.default_rng(0)
    X, Q = magnitude * rng.uniform(-4, 4, (400, 3)), magnitude * rng.uniform(-4, 4, (8, 3))
    X[0], X[1], Q[0], Q[1] = 0, 1, 0, -1.7e308
    assert_matches_cpu(X, Q, 3, metric, p, radius=False)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "query_count", "k"),
    [
        (1, 1, 1, 1),
        (65, 16, 3, 65),
        (257, 33, 130, 2),
        (600, 128, 5, 4),
        (600, 129, 70, 1),
        (300, 1025, 2, 3),
        (17_000, 2, 2, 1024),
        (33_000, 3, 2, 5),
    ],
)
def test_query_matches_cpu_for_any_shape(row_count, feature_count, query_count, k):
    rng = np.random.default_rng(0)
    assert_matches_cpu(
        rng.normal(size=(row_count, feature_count)),
        rng.normal(size=(query_count, feature_count)),
        k,
        radius=row_count < 300,
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u8", "f2", "f4", ">f8", "g"])
def test_query_matches_cpu_for_any_dtype(dtype):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2 if dtype == "?" else 127, (300, 12)).round().astype(dtype)
    Q = X[:20:2]
    Q.flags.writeable = False
    assert_matches_cpu(X, Q, 3, radius=False)


def test_self_query_matches_cpu():
    assert_matches_cpu(cases.make_table("ties", 200, 4)[0], None, 3)


def test_query_accepts_negative_strides():
    assert_matches_cpu(np.arange(9.0)[:, None], np.ones((1, 1))[::-1, ::-1], 2)


def test_empty_query_returns_empty_arrays():
    distances, ids = Index(np.eye(3), device="cuda").query(np.empty((0, 3)), 2)
    assert distances.shape == ids.shape == (0, 2)


@pytest.mark.parametrize(
    ("metric", "p"), [*cases.OPTIMIZED_METRICS, ("chebyshev", 2), ("minkowski", 3)]
)
@pytest.mark.parametrize("table", ["normal", "shifted", "outliers"])
def test_multi_pass_visits_few_panels_and_refines_k_rows(
    table, metric, p, pair_counts, monkeypatch
):
    monkeypatch.setattr("nearkin.gpu.gpu_engine.MAX_K", 0)
    if (table, metric) == ("shifted", "cosine"):
        table = "sorted"  # Shifted rows all are parallel, within float64 rounding.
    X, Q = cases.make_table(table, 4000, 6)
    Index(X, metric, p, device="cuda").query(Q[:8], 3)
    assert pair_counts["gpu"] <= 8 * 6 * 64
    assert pair_counts["cpu"] == 8 * 3


@pytest.mark.parametrize(("table", "metric"), [("sorted", "euclidean"), ("corners", "hamming")])
@pytest.mark.parametrize("byte_count", [40_000, 200_000])
def test_query_streams_rows_that_exceed_device_memory(table, metric, byte_count, set_free_bytes):
    X, Q = cases.make_table(table, 1500, 20)
    set_free_bytes(byte_count)
    assert Index(X, metric, device="cuda").engine._resident_count < len(X) / 2
    assert_matches_cpu(X, Q[:2], 3, metric)


def test_query_refines_excess_ties_in_batches(set_free_bytes):
    X = np.vstack([np.eye(100), -np.eye(100), 2 * np.eye(100)])[::-1]
    set_free_bytes(1 << 16)
    assert_matches_cpu(X, np.zeros((2, 100)), 3)


def test_removed_rows_do_not_shrink_search_radius():
    X, Q = cases.make_table("normal", 2000, 4)
    gpu_index, cpu_index = Index(X, device="cuda"), Index(X)
    nearest = np.unique(cpu_index.query(Q, 12)[1])
    for index in (gpu_index, cpu_index):
        index.remove(nearest)
        index.add(X[:200] + 3)
    cases.assert_results_equal(gpu_index.query(Q, 3), cpu_index.query(Q, 3))
    cases.assert_results_equal(gpu_index.query_radius(Q, 1), cpu_index.query_radius(Q, 1))


@pytest.mark.parametrize("table", ["normal", "duplicates"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product"])
@pytest.mark.parametrize("allowed_count", [3, 400])
def test_masked_query_matches_cpu_before_and_after_updates(table, metric, allowed_count):
    X, Q = cases.make_table(table, 700, 4)
    gpu_index, cpu_index = Index(X, metric, device="cuda"), Index(X, metric)
    mask = np.random.default_rng(0).permutation(len(X)) < allowed_count
    for _ in range(2):
        cases.assert_results_equal(
            *(index.query(Q[:6], 3, mask=mask) for index in (gpu_index, cpu_index))
        )
        for index in (gpu_index, cpu_index):
            index.remove(index.ids[100:110])
            index.add(Q[:10])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_masked_rows_are_not_refined(metric, pair_counts, set_free_bytes):
    X, Q = cases.make_table("normal", 2000, 20)
    mask = np.arange(len(X)) >= 1900
    set_free_bytes(200_000)
    result = Index(X, metric, device="cuda").query(Q[:2], 3, mask=mask)
    cases.assert_results_equal(result, Index(X, metric).query(Q[:2], 3, mask=mask))
    assert pair_counts["cpu"] == 2 * 3


def test_inner_product_matches_cpu_for_zero_tiny_and_huge_queries():
    X, Q = np.split(np.random.default_rng(0).normal(size=(308, 5)), [300])
    scales = np.array([0, 1e-320, 1e-150, 1e-130, 1, 1e130, 1e150, 1e300])[:, None]
    assert_matches_cpu(X, Q * scales, 3, "inner_product")


def test_concurrent_queries_match_cpu():
    X, Q = cases.make_table("normal", 300, 4)
    index = Index(X, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: index.query(Q, 2), range(4)):
            cases.assert_results_equal(result, Index(X).query(Q, 2))


def test_pickle_keeps_device_and_to_changes_it():
    X, Q = cases.make_table("normal", 300, 4)
    index = pickle.loads(pickle.dumps(Index(X).to("cuda")))
    assert (index.device, index.to("cpu").device) == ("cuda", "cpu")
    cases.assert_results_equal(index.query(Q, 2), index.to("cpu").query(Q, 2))


def test_nan_error_names_row_and_column():
    with pytest.raises(InputError, match="NaN at row 1, column 0"):
        Index([[1.0], [np.nan]], device="cuda")

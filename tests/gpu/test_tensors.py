"""PyTorch and CuPy arrays stay on their device, and results use the same library."""

import sys
import types

import cases
import numpy as np
import pytest
import torch

from nearkin import Index, InputError


def assert_close(result, expected, device):
    distances, ids = result
    assert (distances.device.type, ids.device.type) == (device, device)
    np.testing.assert_array_equal(ids.cpu().numpy(), expected[1], strict=True)
    np.testing.assert_allclose(distances.cpu().numpy(), expected[0], rtol=1e-12, strict=True)


@pytest.mark.parametrize("table", ["normal", "shifted", "outliers", "ties", "duplicates"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "hamming", "inner_product"])
def test_tensor_query_matches_cpu(table, metric, device):
    X, Q = cases.make_table(table, 500, 9)
    index = Index(torch.tensor(X, device=device), metric, device="cuda")
    result = index.query(torch.tensor(Q, device=device), 4)
    assert_close(result, Index(X, metric).query(Q, 4), device)


def test_near_ties_are_ordered_as_on_cpu(device):
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile(rng.normal(size=40), (300, 1)), axis=1)
    result = Index(torch.tensor(X, device=device), device="cuda").query(torch.zeros(2, 40), 5)
    assert_close(result, Index(X).query(np.zeros((2, 40)), 5), "cpu")


@pytest.mark.parametrize("byte_count", [1 << 30, 1 << 18])
def test_queries_without_ties_stay_on_device(byte_count, device, pair_counts, set_free_bytes):
    X, Q = (table.astype(np.float32) for table in cases.make_table("normal", 600, 9))
    set_free_bytes(byte_count)
    index = Index(torch.tensor(X, device=device), device="cuda")
    result = index.query(torch.tensor(Q[12:16], device=device), 3)
    assert pair_counts["cpu"] == 0
    assert "data" not in vars(index.engine)
    assert_close(result, Index(X).query(Q[12:16], 3), device)


def test_masked_tensor_query_stays_on_device(device, pair_counts):
    X, Q = np.split(np.random.default_rng(0).normal(size=(604, 9)), [600])
    mask = X[:, 0] > 1
    rows, queries, device_mask = (torch.tensor(array, device=device) for array in (X, Q, mask))
    result = Index(rows, device="cuda").query(queries, 3, mask=device_mask)
    assert pair_counts["cpu"] == 0
    assert_close(result, Index(X).query(Q, 3, mask=mask), device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int64, torch.bool])
def test_tensor_query_accepts_any_dtype_and_strides(dtype, device):
    X = (torch.randn(20, 300, generator=torch.Generator().manual_seed(0)) * 9).round().relu()
    X = X.to(device, dtype).T
    rows = X.double().cpu().numpy()
    assert_close(
        Index(X, device="cuda").query(X[:9:2], 3), Index(rows).query(rows[:9:2], 3), device
    )


def test_index_copies_and_detaches_rows(device):
    X = torch.eye(4, device=device, requires_grad=True)
    index = Index(X, device="cuda")
    X.detach().zero_()
    distances, ids = index.query(torch.eye(4, device=device, requires_grad=True), 1)
    assert (ids.ravel().tolist(), distances.requires_grad) == ([0, 1, 2, 3], False)


def test_all_index_methods_accept_tensors(device):
    X, Q = cases.make_table("normal", 100, 3)
    gpu_index, cpu_index = Index(torch.tensor(X, device=device), device="cuda"), Index(X)
    assert isinstance(gpu_index.query(Q, 1)[0], np.ndarray)
    assert_close(gpu_index.query(None, 2), cpu_index.query(None, 2), device)
    gpu_index.remove(gpu_index.query(torch.tensor(Q[:1], device=device), 2)[1][0])
    cpu_index.remove(cpu_index.query(Q[:1], 2)[1][0])
    assert gpu_index.add(torch.tensor(Q, device=device)).tolist() == cpu_index.add(Q).tolist()
    queries = torch.tensor(Q, device=device)
    assert_close(gpu_index.query(queries, 2), cpu_index.query(Q, 2), device)
    assert_close(cpu_index.to("cuda").query(queries, 2), cpu_index.query(Q, 2), device)
    result = gpu_index.query_radius(queries, torch.ones(len(Q), device=device))
    cases.assert_results_equal(
        [[t.cpu().numpy() for t in array] for array in result], cpu_index.query_radius(Q, 1)
    )


def test_cupy_arrays_are_exchanged_through_dlpack(device, monkeypatch):
    try:
        import cupy
    except ImportError:  # A stand-in, which offers nothing but the exchange protocol.

        class ndarray:
            __module__ = "cupy"

            def __init__(self, tensor):
                self.__dlpack__ = tensor.__dlpack__
                self.__dlpack_device__ = tensor.__dlpack_device__

        cupy = types.SimpleNamespace(ndarray=ndarray, from_dlpack=ndarray)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
    X, Q = cases.make_table("normal", 100, 3)
    rows, queries = (cupy.from_dlpack(torch.tensor(table, device=device)) for table in (X, Q))
    result = Index(rows, device="cuda").query(queries, 2)
    assert all(isinstance(array, cupy.ndarray) for array in result)
    assert_close(map(torch.from_dlpack, result), Index(X).query(Q, 2), device)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.tensor([[1.0, 2], [3, torch.nan]]), "NaN at row 1, column 1"),
        (torch.tensor([[-torch.inf, 2]], dtype=torch.bfloat16), "infinity"),
        (torch.ones(2), "two dimensions"),
        (torch.ones(2, 2, dtype=torch.complex64), "real numbers"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.ones(2, 0), "columns"),
    ],
)
def test_invalid_tensor_raises_input_error(values, message, device):
    with pytest.raises(InputError, match=message):
        Index(values.to(device), device="cuda")
    with pytest.raises(InputError, match=message):
        Index(np.eye(2), device="cuda").query(values.to(device), 1)

"""Validation of `device` without a GPU. The GPU engine is tested in tests/gpu."""

import sys
import types

import numpy as np
import pytest

from nearkin import Index, InputError
from nearkin.engines import device as devices


@pytest.fixture
def hide_torch(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", 0, None])
def test_index_rejects_unknown_device(device):
    with pytest.raises(InputError, match="device must be 'cpu', 'cuda'"):
        Index(np.eye(2), device=device)


def test_index_names_missing_gpu_libraries(hide_torch):
    with pytest.raises(InputError, match="needs PyTorch and Triton"):
        Index(np.eye(2), device="cuda")


@pytest.mark.parametrize(
    ("cuda_version", "capabilities", "name", "message"),
    [
        (None, [], "cuda", "built without CUDA"),
        ("13.0", [], "cuda", "no NVIDIA GPU"),
        ("13.0", [(9, 0), (9, 0)], "cuda:2", "numbered from 0 to 1"),
        ("13.0", [(7, 5)], "cuda", "capability is 7.5"),
    ],
)
def test_index_reports_why_gpu_is_unavailable(
    cuda_version, capabilities, name, message, monkeypatch
):
    cuda = types.SimpleNamespace(
        is_available=lambda: bool(capabilities),
        device_count=lambda: len(capabilities),
        get_device_capability=lambda name: capabilities[0],
    )
    version = types.SimpleNamespace(cuda=cuda_version)
    torch = types.SimpleNamespace(cuda=cuda, version=version, __version__="2.13")
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(devices, "is_interpreted", lambda: False)
    with pytest.raises(InputError, match=message):
        Index(np.eye(2), device=name)


def test_gpu_index_unpickles_on_cpu(hide_torch):
    index = Index.__new__(Index)
    state = Index(np.eye(3)).__getstate__()
    state["_nearkin_state"]["device"] = "cuda:1"
    index.__setstate__(state)
    assert index.device == "cpu"
    assert index.query([[0, 1, 0]], 1)[1].tolist() == [[1]]

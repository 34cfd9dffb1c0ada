"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import os
import warnings

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_report_header():
    return f"kernels run on: {torch.cuda.get_device_name() if HAS_GPU else 'the interpreter'}"


@pytest.fixture(autouse=True)
def _enlarge_blocks(request, monkeypatch):
    """The interpreter takes as long for a small program as for a large one, so make them large."""
    if HAS_GPU:
        return
    warnings.simplefilter(
        "ignore", RuntimeWarning
    )  # It computes with NumPy, which warns on overflow.
    if "production_block_sizes" not in request.fixturenames:
        monkeypatch.setattr("nearkin.gpu.panel_distances._BLOCK_ELEMENTS", 1 << 17)
        monkeypatch.setattr("nearkin.gpu.top_k._BLOCK_ELEMENTS", 1 << 17)
        monkeypatch.setattr("nearkin.gpu.encoding._BLOCK_ELEMENTS", 1 << 16)


@pytest.fixture
def production_block_sizes():
    """Keeps the block sizes that a GPU uses."""


@pytest.fixture
def device():
    """The PyTorch device that serves as the GPU."""
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture
def set_free_bytes(monkeypatch):
    """A function that sets the free memory that the device reports."""

    def patch_free_bytes(byte_count):
        monkeypatch.setattr("nearkin.gpu.context.GpuContext.get_free_bytes", lambda _: byte_count)

    return patch_free_bytes


@pytest.fixture
def pair_counts(monkeypatch):
    """Counts the pairs whose distance the multi-pass selector computes, and those of the CPU."""
    from nearkin.gpu import gpu_engine, multi_pass

    counts = {"gpu": 0, "cpu": 0}
    compute_distances, refine_pairs = multi_pass.compute_panel_distances, gpu_engine._refine_pairs

    def count_gpu_pairs(*arguments):
        distances = compute_distances(*arguments)
        counts["gpu"] += distances.numel()
        return distances

    def count_cpu_pairs(rows, metric, queries, pairs, *rest):
        counts["cpu"] += len(pairs)
        refine_pairs(rows, metric, queries, pairs, *rest)

    monkeypatch.setattr(multi_pass, "compute_panel_distances", count_gpu_pairs)
    monkeypatch.setattr(gpu_engine, "_refine_pairs", count_cpu_pairs)
    return counts

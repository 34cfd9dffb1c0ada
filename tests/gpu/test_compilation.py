"""The kernels compile for real GPUs, use their tensor cores, and fit their limits."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

# Compute capability and shared memory per block: an H100, and the smallest of supported GPUs.
H100, SMALL = (90, 227 << 10), (86, 99 << 10)
# Metric, p, columns, dtype, queries and rows per panel of the multi-pass selector.
BENCHMARK_SEARCHES = [
    ("euclidean", 2, 32, "float32", 256, 64),
    ("euclidean", 2, 128, "float32", 256, 64),
    ("euclidean", 2, 1024, "float32", 256, 16),
]
OTHER_SEARCHES = [
    ("euclidean", 2, 3, "float64", 1, 16),
    ("cosine", 2, 200, "float64", 1, 16),
    ("cosine", 2, 64, "float16", 256, 64),
    ("inner_product", 2, 96, "float32", 256, 16),
    ("manhattan", 1, 100, "uint8", 256, 64),
    ("chebyshev", 1, 20, "float32", 1, 16),
    ("hamming", 1, 1, "float64", 256, 64),
    ("minkowski", 3, 48, "float64", 256, 16),
]


@pytest.fixture(
    scope="module",
    params=[(*H100, BENCHMARK_SEARCHES + OTHER_SEARCHES), (*SMALL, BENCHMARK_SEARCHES[1:])],
    ids=["h100", "small"],
)
def compiled(request):
    """Return a GPU's capability and shared memory, and a report on each kernel."""
    script = Path(__file__).with_name("cross_compile.py")
    command = [sys.executable, script, json.dumps(request.param)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return *request.param[:2], json.loads(process.stdout)


def test_scan_accumulates_float16_in_float32_on_tensor_cores(compiled):
    capability, _, kernels = compiled
    name = "wgmma.mma_async" if capability == 90 else "mma.sync"
    scans = [kernel for kernel in kernels if kernel["name"] == "_scan_products"]
    assert scans
    for kernel in scans:
        products = [
            instruction for instruction in kernel["instructions"] if instruction.startswith(name)
        ]
        assert products
        assert all(".f32.f16.f16" in product for product in products)


def test_kernels_fit_device_limits_without_spills(compiled):
    _, shared_bytes, kernels = compiled
    for kernel in kernels:
        assert kernel["shared"] <= shared_bytes, kernel
        assert kernel["registers"] * kernel["threads"] <= 1 << 16, kernel
        assert kernel["spilled"] == 0, kernel
        assert len(kernel["grid"]) == 1


def test_instructions_round_to_nearest_and_keep_subnormals(compiled):
    used = {
        instruction
        for kernel in compiled[2]
        if kernel["search"][0] != "minkowski"  # Its logarithms have a margin of their own.
        for instruction in kernel["instructions"]
    }
    assert {"cvt.rn.f32.f64", "sqrt.rn.f64"} <= used
    inexact_modifiers = {"approx", "full", "ftz", "rz", "rm", "rp"}
    assert not [
        instruction for instruction in used if inexact_modifiers & set(instruction.split("."))
    ]


def test_top_k_error_factor_is_float64(compiled):
    """In single precision the factor would be 1."""
    top_k_kernels = [kernel for kernel in compiled[2] if kernel["name"] == "_select_top_k"]
    assert top_k_kernels
    for kernel in top_k_kernels:
        factor = 1 + (kernel["search"][2] + 1000) * 2.0**-48
        assert struct.pack(">d", factor).hex().upper() in kernel["doubles"]

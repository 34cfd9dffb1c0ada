"""The decorators that compile kernels and their helpers."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba

from nearkin.kernels import cpu
from nearkin.kernels.compiler import TARGET, create_dispatcher, register_helper


def _compute_fingerprint() -> str:
    """Hash the compiler, its target and every kernel source, since kernels inline other files."""
    versions = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), llvmlite.__version__
    settings = numba.__version__, numba.config.BOUNDSCHECK, TARGET, cpu.PATH
    digest = hashlib.sha256(repr((versions, settings)).encode())
    for source_path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source_path.read_bytes())
    return digest.hexdigest()


_FINGERPRINT = _compute_fingerprint()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache its machine code on disk."""
    return create_dispatcher(function, _FINGERPRINT)


def fix_signature[Function: Callable[..., Any]](dispatcher: Function) -> Function:
    """Skip Numba's type dispatch after a kernel's first call: it takes longer than a small search.

    The argument types must never change, and arrays must be C-contiguous.
    """
    entry_points: list[Any] = []

    def call_kernel(*arguments: Any) -> Any:
        if not entry_points:
            entry_points.append(cast(Any, dispatcher).compile(tuple(map(numba.typeof, arguments))))
        return entry_points[0](*arguments)

    return cast(Function, call_kernel)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is inlined into each kernel that calls it."""
    register_helper(function, forceinline=True)
    return function


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that only kernels call, and that is too long to inline."""
    register_helper(function, forceinline=False)
    return function

"""How many byte products a second this CPU can add up, with nothing else to do."""

from time import perf_counter
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils

from nearkin.kernels import microkernel
from nearkin.kernels.cpu import PATH
from nearkin.kernels.simd import I8, I64, emit_address, emit_loop, llvm_intrinsic
from nearkin.parallel import ParallelJob

_ACCUMULATOR_COUNT, _STEP_COUNT = 12, 1 << 22


@llvm_intrinsic(types.none)
def _emit_products(builder: Any, data: Any) -> None:
    """Repeat the scan's own instructions on as many sums as it keeps, all in registers."""
    vector_type = microkernel._INT16S if PATH.has_int16_sums else microkernel._INT32S
    addresses = [
        emit_address(builder, data, I64(64 * index), I8) for index in range(_ACCUMULATOR_COUNT)
    ]
    sums = [
        cgutils.alloca_once_value(builder, builder.load(address, align=1, typ=vector_type))
        for address in addresses
    ]
    query = builder.load(
        emit_address(builder, data, I64(64 * _ACCUMULATOR_COUNT), I8),
        align=1,
        typ=microkernel._BYTES,
    )
    with emit_loop(builder, I64(0), I64(_STEP_COUNT)):
        # Each product is of another sum, so that LLVM can neither share nor hoist it.
        old = [builder.load(address) for address in sums]
        for index, address in enumerate(sums):
            row = builder.bitcast(
                old[(index + _ACCUMULATOR_COUNT // 2) % _ACCUMULATOR_COUNT], microkernel._BYTES
            )
            builder.store(microkernel._dot_bytes(builder, old[index], row, query), address)
    for address, total in zip(addresses, sums, strict=True):
        builder.store(builder.load(total), address, align=1)


@njit(nogil=True)
def _run_products(data: Any) -> None:
    _emit_products(data)


def measure_products_per_second(threads: int) -> float:
    """Return the best of a few runs on all threads."""
    tasks, best = np.ones((threads, 64 * (_ACCUMULATOR_COUNT + 1)), np.uint8), np.inf
    for _ in range(8):
        start = perf_counter()
        ParallelJob(1, threads).run(_run_products, list(tasks))
        best = min(best, perf_counter() - start)
    return threads * _STEP_COUNT * _ACCUMULATOR_COUNT * PATH.register_bytes / best

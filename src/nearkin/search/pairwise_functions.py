"""Distance functions for the engines outside `Index`.

A *paired* function returns the distance between `left[i]` and `right[i]` for each i. A *pairwise*
function returns the matrix of distances from every query to every row.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, as_readonly
from nearkin.engines.brute_force import PairedFunction, as_kernel_floats
from nearkin.errors import InputError
from nearkin.kernels import pairwise
from nearkin.kernels.pairwise import Bits


def compute_formula_paired(formula: int, left: AnyArray, right: AnyArray) -> Floats:
    """Evaluate a formula of `kernels.pairwise` on corresponding rows."""
    out = np.empty(len(left))
    pairwise.compute_paired(formula, as_kernel_floats(left), as_kernel_floats(right), out)
    return out


def compute_formula_pairwise(formula: int, queries: AnyArray, rows: AnyArray) -> Floats:
    """Evaluate a formula of `kernels.pairwise` on every query and row."""
    out = np.empty((len(queries), len(rows)))
    pairwise.compute_pairwise(
        formula, as_kernel_floats(queries), as_kernel_floats(rows.T), out, np.empty(len(rows))
    )
    return out


def pack_bits(rows: AnyArray) -> Bits:
    """Pack `rows != 0` into 64-bit words."""
    bit_count = rows.shape[1]
    packed = np.zeros((len(rows), -(-bit_count // 64) * 8), np.uint8)
    packed[:, : -(-bit_count // 8)] = np.packbits(rows != 0, axis=1)
    return packed.view(np.uint64)


def compute_bits_pairwise(formula: int, bit_count: int, queries: Bits, rows: Bits) -> Floats:
    """Evaluate a Boolean formula on every query and row, packed from `bit_count` columns."""
    out = np.empty((len(queries), len(rows)))
    set_bit_counts = np.bitwise_count(rows).sum(axis=1, dtype=np.float64)
    pairwise.compute_pairwise_bits(
        formula, bit_count, as_readonly(queries), as_readonly(rows.T.copy()), set_bit_counts, out
    )
    return out


def broadcast_paired(function: PairedFunction, queries: AnyArray, rows: AnyArray) -> Floats:
    """Evaluate a paired function on every query and row."""
    rows = as_kernel_floats(rows)
    return np.stack([function(np.broadcast_to(query, rows.shape), rows) for query in queries])


def compute_callable_paired(metric: Callable[..., Any], left: AnyArray, right: AnyArray) -> Floats:
    """Call a user's metric on corresponding rows."""
    return _as_distances(list(map(metric, left, right, strict=True)))


def compute_callable_pairwise(metric: Callable[..., Any], queries: Any, rows: Any) -> Floats:
    """Call a user's metric on every query and row."""
    left, right = _split_rows(queries), _split_rows(rows)
    distances = _as_distances([metric(query, row) for query in left for row in right])
    return distances.reshape(len(left), len(right))


def _split_rows(rows: Any) -> list[Any]:
    if isinstance(rows, np.ndarray):
        return list(rows.copy())  # The metric may modify its arguments.
    return [rows[index : index + 1] for index in range(rows.shape[0])]


def _as_distances(results: list[Any]) -> Floats:
    with contextlib.suppress(TypeError, ValueError):
        distances = np.array(results, np.float64).reshape(len(results))
        if not np.isnan(distances).any():  # NumPy converts None to NaN.
            return distances
    return np.array([_as_distance(result) for result in results])


def _as_distance(result: Any) -> float:
    try:
        return float(np.asarray(result).item())
    except TypeError, ValueError:
        raise InputError(
            f"The metric function must return one number for two rows, not {result!r}."
        ) from None

"""PyTorch and CuPy arrays as rows and queries, and results in the caller's array library."""

import math
from typing import Any

import numpy as np
import torch

from nearkin.array_types import AnyArray
from nearkin.engines.device import get_array_library
from nearkin.engines.engine import Engine
from nearkin.engines.row_ids import RowIdMap
from nearkin.errors import InputError
from nearkin.gpu.context import GpuContext, Tensor, get_storage_dtype
from nearkin.gpu.gpu_engine import GpuEngine, get_resident_capacity
from nearkin.gpu.top_k import SORTED
from nearkin.kernels.distance import Metric
from nearkin.validation import as_matrix, check_finite_array


def _as_dense_tensor(values: Any) -> Tensor:
    tensor = values.detach() if get_array_library(values) == "torch" else torch.from_dlpack(values)
    if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_quantized:
        raise InputError(
            f"Tensors must be dense and hold real numbers, but got layout={tensor.layout} "
            f"and dtype={tensor.dtype}."
        )
    return tensor


def as_tensor(values: Any, name: str, feature_count: int | None = None) -> Tensor:
    """Validate `values` as a matrix of finite numbers, and return a tensor on the same device."""
    tensor = _as_dense_tensor(values)
    if tensor.ndim != 2:
        as_matrix(to_numpy(tensor), name)  # Raises the error.
    if feature_count not in (None, tensor.shape[1]):
        raise InputError(
            f"{name} has {tensor.shape[1]} columns, but the index has {feature_count}."
        )
    tensor = tensor.to(get_storage_dtype(tensor.dtype))
    # NaN propagates to the minimum and the maximum, so no mask of the matrix's size is needed.
    if tensor.numel() and not torch.stack(torch.aminmax(tensor)).isfinite().all():
        check_finite_array(to_numpy(tensor), name)
    return tensor


def to_numpy(values: Any) -> AnyArray:
    """Return `values` as a NumPy array, in a wider dtype if NumPy lacks theirs."""
    tensor = _as_dense_tensor(values).cpu()
    if tensor.is_floating_point():
        tensor = tensor.to(get_storage_dtype(tensor.dtype))
    return tensor.numpy()


def convert_like(values: AnyArray | Tensor, template: Any) -> Any:
    """Convert an array, or each array of an object array, to `template`'s library and device."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        # One transfer, and a view of it for each query.
        joined: Any = convert_like(np.concatenate([*values]), template) if len(values) else None
        views, stop = np.empty(len(values), object), 0
        for index, array in enumerate(values):
            views[index], stop = joined[stop : stop + len(array)], stop + len(array)
        return views
    if get_array_library(template) == "torch":
        return torch.as_tensor(values).to(template.device)
    import cupy

    return cupy.from_dlpack(torch.as_tensor(values).to(torch.from_dlpack(template).device))


def build_resident_engine(
    rows: Tensor, metric: Metric, threads: int | None, device: str
) -> GpuEngine | None:
    """Index `rows` without a copy to the host. Return None if they should be indexed there."""
    context = GpuContext(device)
    if not rows.numel() or len(rows) > get_resident_capacity(context, metric, rows):
        return None
    if _has_many_duplicates(rows):
        return None
    with context.lock_device():
        return GpuEngine(context.to_device(rows, copy=True), None, metric, threads, context)


def _has_many_duplicates(rows: Tensor) -> bool:
    """Estimate from a sample whether deduplication on the host would pay."""
    rng, (row_count, feature_count) = np.random.default_rng(0), rows.shape
    sample_indices = np.unique(rng.integers(row_count, size=4 * math.isqrt(row_count)))
    projection = torch.from_numpy(rng.normal(size=feature_count)).to(rows.device)
    hashes = (rows[torch.from_numpy(sample_indices).to(rows.device)] * projection).sum(1)
    return len(sample_indices) - len(hashes.unique()) >= 8


def query_nearest(
    engine: Engine,
    ids: RowIdMap,
    queries: Tensor | None,
    k: int,
    threads: int | None,
    row_mask: AnyArray | None,
    like: Any,
) -> tuple[Any, Any]:
    """Return the distances and ids of the `k` nearest rows, as arrays like `like`."""
    if (
        isinstance(engine, GpuEngine)
        and queries is not None
        and len(queries)
        and ids.explicit_ids is None
        and engine.is_in_input_order
        and engine.supports_top_k(k)
    ):
        distances, row_ids = _query_on_device(engine, queries, k, threads, row_mask)
    else:
        host_queries = None if queries is None else to_numpy(queries)
        distances, row_indices = engine.find_nearest(host_queries, k, threads, None, row_mask)
        row_ids = ids.indices_to_ids(row_indices)
    return convert_like(distances, like), convert_like(row_ids, like)


def _query_on_device(
    engine: GpuEngine, queries: Tensor, k: int, threads: int | None, row_mask: AnyArray | None
) -> tuple[Tensor, Tensor]:
    """Use the fused kernel's results, and repeat on the host the queries that it left unsorted."""
    with engine.context.lock_device():
        active_mask = None if row_mask is None else engine.context.to_device(row_mask).bool()
        distances, row_indices, status = engine.select_top_k(queries, k, active_mask)
        (pending,) = (status.cpu().numpy() != SORTED).nonzero()
    if len(pending):
        results = engine.find_nearest(to_numpy(queries[pending]), k, threads, None, row_mask)
        distances[pending], row_indices[pending] = (
            torch.from_numpy(array).to(distances.device) for array in results
        )
    return distances, row_indices

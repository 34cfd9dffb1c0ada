"""Builds the engine of an `Index` for its device."""

from nearkin.array_types import AnyArray
from nearkin.engines.cost_model import MAX_BRUTE_FORCE_ROWS
from nearkin.engines.dense import DenseEngine
from nearkin.engines.duplicate_groups import find_duplicates
from nearkin.engines.planned_engine import PlannedEngine
from nearkin.kernels.distance import Metric
from nearkin.kernels.rows import as_rows


def build_engine(metric: Metric, device: str, source: AnyArray, threads: int | None) -> DenseEngine:
    """Build an engine over a validated copy of `source`."""
    if device != "cpu":
        from nearkin.gpu.gpu_engine import build_gpu_engine  # Imports PyTorch and Triton.

        return build_gpu_engine(source, metric, threads, device)
    is_large = len(source) > MAX_BRUTE_FORCE_ROWS
    first_rows = find_duplicates(as_rows(source).data) if is_large else None
    return PlannedEngine(source, first_rows, metric, threads)

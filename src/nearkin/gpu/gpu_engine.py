"""The engine that selects candidates on a GPU and refines them on the CPU."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch

from nearkin.array_types import AnyArray, Floats, Ints, Records
from nearkin.engines.brute_force import BruteForceEngine, is_stopped
from nearkin.engines.dense import DenseEngine
from nearkin.engines.duplicate_groups import DuplicateGroups, find_duplicates
from nearkin.gpu import encoding
from nearkin.gpu.bounds import ErrorBounds
from nearkin.gpu.context import GpuContext, Tensor
from nearkin.gpu.encoding import TILE_ROWS, EncodedBatch, Quantizer
from nearkin.gpu.inner_product import InnerProductQuantizer
from nearkin.gpu.multi_pass import MemoryPlan, MultiPassSelector, SearchRequest
from nearkin.gpu.scan import MAX_BLOCKS, compute_minimum_scores
from nearkin.gpu.top_k import MAX_K, MAX_PANELS, UNRESOLVED, TopK, choose_panel_size, select_top_k
from nearkin.kernels.collector import PAIR_DTYPE, Collector
from nearkin.kernels.distance import INNER_PRODUCT, Metric, refine_pairs
from nearkin.kernels.jit import kernel
from nearkin.kernels.rows import Rows, as_rows
from nearkin.kernels.simd import pad_to_vector
from nearkin.parallel import ParallelJob

# The fraction of free device memory that resident rows may use.
_MAX_RESIDENT_FRACTION = 0.5
# The rows from which the quantizer takes its center and scale.
_SAMPLE_SIZE = 256
# Rows that are not resident cross the bus once per batch, so batches are large.
_MAX_BATCH_ELEMENTS, _MAX_BATCH_SIZE = 1 << 25, 1 << 15
# The scores of this many queries are smaller than the codes, so they need no memory check.
_MIN_BATCH_SIZE = 64


@kernel
def _refine_pairs(
    rows: Rows, metric: Metric, queries: Floats, pairs: Records, scratch: Floats, output: Collector
) -> None:
    refine_pairs(rows, metric, queries, pairs, scratch, output)


def _count_row_bytes(metric: Metric, rows: Tensor) -> int:
    """Return the device memory for one of `rows`, its code and its squared norm."""
    code_length, code_dtype = encoding.get_code_layout(metric, rows.shape[-1])
    return rows.shape[-1] * rows.dtype.itemsize + code_length * code_dtype.itemsize + 4


def get_resident_capacity(context: GpuContext, metric: Metric, sample: Tensor) -> int:
    """Return how many rows like those of `sample` may stay on the device."""
    available_bytes = int(context.get_free_bytes() * _MAX_RESIDENT_FRACTION)
    return available_bytes // _count_row_bytes(metric, sample) // TILE_ROWS * TILE_ROWS


def _create_quantizer(rows: AnyArray | Tensor, sample: Tensor, metric: Metric) -> Quantizer:
    if metric.kind != INNER_PRODUCT:
        return Quantizer(sample, metric)
    return InnerProductQuantizer(sample, metric, max(float(rows.max()), -float(rows.min())))


def _mark_active_groups(collector: Collector) -> AnyArray:
    """Return for each group whether it has a row that is neither removed nor masked."""
    starts, members, is_allowed = collector.starts, collector.members, collector.row_mask.view(bool)
    if not len(is_allowed):
        return starts[1:] > starts[:-1]
    is_allowed = is_allowed[members] if len(members) else is_allowed
    return np.diff(np.append(0, is_allowed.cumsum())[starts]) > 0 if len(starts) else is_allowed


class GpuEngine(DenseEngine):
    """Keeps the first rows resident on the device, and streams the others for every batch.

    The engine owns `rows`, which are validated: an array, or a tensor that fits on the device.
    If `groups` is None, each row is its own group.
    """

    def __init__(
        self,
        rows: AnyArray | Tensor,
        groups: DuplicateGroups | None,
        metric: Metric,
        threads: int | None,
        context: GpuContext,
    ) -> None:
        self.metric, self.context, self._threads = metric, context, threads
        if groups is not None:
            self.groups = groups
        self.is_in_input_order = groups is None or not len(groups.starts)
        self._row_count, self._feature_count = rows.shape
        with context.lock_device():
            sample = context.to_device(rows[:: -(-self._row_count // _SAMPLE_SIZE)])
            self._quantizer = _create_quantizer(rows, sample, metric)
            self._row_bytes, resident_count = _count_row_bytes(metric, sample), self._row_count
            if isinstance(rows, np.ndarray):
                self.data, resident_count = rows, get_resident_capacity(context, metric, sample)
            self._resident = [self._encode_rows(rows[:resident_count])] if resident_count else []
        self._resident_count = resident_count
        self._bounds = ErrorBounds(metric, self._feature_count, self._quantizer.scale)

    @cached_property
    def data(self) -> AnyArray:  # type: ignore[override]
        """Rows that were passed as a tensor are copied to the host on first use."""
        return self._resident[0].rows.cpu().numpy()

    @cached_property
    def groups(self) -> DuplicateGroups:  # type: ignore[override]
        return DuplicateGroups.from_singletons(np.arange(self._row_count))

    def estimate_query_seconds(self, k: int) -> float:
        # High enough to run a batch on a worker thread, so that the main thread sees Ctrl-C.
        return 1e-6 + self._row_count * (self._feature_count + 64) * 1e-14 + k * 2e-7

    def get_batch_size(self, workspace: int) -> int:
        return max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_ELEMENTS // self._feature_count))

    def get_min_workspace(self) -> int:
        return 1 << 40  # Exceeds any workspace, so that one thread submits whole batches.

    def search_block(self, block: AnyArray, collector: Collector) -> None:
        k, is_active, pending = collector.k, _mark_active_groups(collector), np.arange(len(block))
        with self.context.lock_device():
            active_mask = None if is_active.all() else self.context.to_device(is_active).bool()
            if self.supports_top_k(k):
                top_k = self.select_top_k(block, k, active_mask)
                is_resolved = top_k.status.cpu().numpy() != UNRESOLVED
                groups = top_k.row_indices.cpu().numpy()[is_resolved].ravel()
                self._refine_candidates(block, pending[is_resolved].repeat(k), groups, collector)
                pending = pending[~is_resolved]
            if len(pending):
                self._collect_multi_pass(block, pending, active_mask, collector)

    def supports_top_k(self, k: int) -> bool:
        """Return whether `select_top_k` can be called with `k`."""
        max_rows = MAX_PANELS * choose_panel_size(self._feature_count, k)
        return (
            encoding.uses_tensor_cores(self.metric)
            and 0 < k <= min(MAX_K, self._row_count)
            and self._row_count <= min(self._resident_count, max_rows)
        )

    def select_top_k(
        self, queries: AnyArray | Tensor, k: int, active_mask: Tensor | None = None
    ) -> TopK:
        """Run the fused kernel, in batches whose scores fit. The device must be locked."""
        rows, batch_size = self._resident[0].apply_mask(active_mask), _MIN_BATCH_SIZE
        panel_size = choose_panel_size(self._feature_count, k)
        if len(queries) > batch_size:  # Asking for the free memory is slow.
            score_count = len(rows.codes) // panel_size + MAX_BLOCKS
            query_bytes = 4 * score_count + 16 * (self._feature_count + k)
            capacity = self.context.get_workspace_bytes() // query_bytes
            batch_size = max(batch_size, capacity // TILE_ROWS * TILE_ROWS)
        results, shared_bytes = [], self.context.shared_bytes
        for start in range(0, len(queries), batch_size):
            query_rows = self.context.to_device(queries[start : start + batch_size])
            batch = self._quantizer.encode_queries(query_rows)
            scores = compute_minimum_scores(batch, rows, self.metric, panel_size, shared_bytes)
            top_k = select_top_k(batch, rows, scores, self.metric, self._bounds, k)
            distances = self._quantizer.from_device_distances(query_rows, top_k.distances)
            results.append(top_k._replace(distances=distances))
            del scores
        return TopK(*map(torch.cat, zip(*results, strict=True))) if results[1:] else results[0]

    def _encode_rows(self, rows: AnyArray | Tensor) -> EncodedBatch:
        return self._quantizer.encode_rows(self.context.to_device(rows))

    def _collect_multi_pass(
        self, queries: AnyArray, pending: Ints, active_mask: Tensor | None, collector: Collector
    ) -> None:
        k, to_device = collector.k, self.context.to_device
        workspace_bytes, shared_bytes = (
            self.context.get_workspace_bytes(),
            self.context.shared_bytes,
        )
        plan = MemoryPlan.from_workspace(workspace_bytes, shared_bytes, self._feature_count, k)
        for start in range(0, len(pending), plan.max_queries):
            batch = pending[start : start + plan.max_queries]
            query_rows = to_device(queries[batch])
            convert = partial(self._quantizer.to_device_distances, query_rows)
            radii = convert(to_device(collector.search_radius[batch]), math.inf)
            min_distances = (
                None if k else convert(to_device(collector.min_distance[batch]), -math.inf)
            )
            request = SearchRequest(k, radii, min_distances, active_mask)
            encoded = self._quantizer.encode_queries(query_rows)
            selector = MultiPassSelector(encoded, request, self.metric, self._bounds, plan)
            segments = self._iterate_segments(workspace_bytes // 8)
            for candidates in selector.select_candidates(segments, lambda: is_stopped(collector)):
                pairs = torch.stack([candidates.query_indices, candidates.row_indices])
                batch_indices, groups = pairs.cpu().numpy()
                self._refine_candidates(queries, batch[batch_indices], groups, collector)

    def _iterate_segments(self, buffer_bytes: int) -> Iterator[EncodedBatch]:
        yield from self._resident
        segment_size = max(1, buffer_bytes // self._row_bytes // TILE_ROWS) * TILE_ROWS
        for start in range(self._resident_count, self._row_count, segment_size):
            yield self._encode_rows(self.data[start : start + segment_size])

    def _refine_candidates(
        self, queries: AnyArray, query_indices: Ints, groups: Ints, collector: Collector
    ) -> None:
        """Push pairs into `collector` with their CPU distances. `query_indices` is sorted."""
        if not len(query_indices):
            return
        rows = as_rows(self.data)
        # Top-k lists are per query, but all radius matches go to one shared list.
        threads = self._threads if collector.k else 1
        job = ParallelJob(len(query_indices) * (self.estimate_pair_seconds() + 1e-7), threads)
        first_query = int(query_indices[0])
        padded_queries = np.zeros((int(query_indices[-1]) + 1, pad_to_vector(self._feature_count)))

        def refine_slice(offsets: slice) -> None:
            batch = slice(first_query + offsets.start, first_query + offsets.stop)
            start, stop = query_indices.searchsorted([batch.start, batch.stop])
            pairs, scratch = np.empty(stop - start, PAIR_DTYPE), np.zeros(padded_queries.shape[1])
            pairs["query"], pairs["group"] = query_indices[start:stop], groups[start:stop]
            padded_queries[batch, : self._feature_count] = queries[batch]
            _refine_pairs(rows, self.metric, padded_queries, pairs, scratch, collector)

        job.run_slices(refine_slice, len(padded_queries) - first_query)


def build_gpu_engine(
    source: AnyArray, metric: Metric, threads: int | None, device: str
) -> GpuEngine:
    """Build an engine over a validated, deduplicated copy of the host array `source`."""
    host_engine = BruteForceEngine(source, find_duplicates(as_rows(source).data), metric, threads)
    return GpuEngine(host_engine.data, host_engine.groups, metric, threads, GpuContext(device))

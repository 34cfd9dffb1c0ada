"""Candidate selection for any request, in several passes of PyTorch operations."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch

from nearkin.gpu.bounds import ErrorBounds
from nearkin.gpu.context import Tensor
from nearkin.gpu.encoding import TILE_ROWS, EncodedBatch
from nearkin.gpu.panel_distances import compute_panel_distances
from nearkin.gpu.scan import compute_minimum_scores
from nearkin.kernels.distance import Metric

# The seed panels are the best of this many buckets of panels. With fewer buckets, two neighbors
# would often share one. With more, the selection would take longer.
_BUCKETS_PER_NEIGHBOR, _MIN_BUCKETS = 16, 256


class MemoryPlan(NamedTuple):
    """Sizes that keep a search within its workspace, and every array below 2^31 elements."""

    # Larger panels leave fewer scores to read, but more distances to compute.
    panel_size: int
    max_queries: int
    max_scores: int
    max_distances: int
    max_candidates: int
    shared_bytes: int

    @classmethod
    def from_workspace(
        cls, workspace_bytes: int, shared_bytes: int, feature_count: int, k: int
    ) -> MemoryPlan:
        panel_size = 64 if k * feature_count <= 2048 else 16
        max_distances = max(panel_size, workspace_bytes // 256)
        elements_per_query = max(panel_size * k, feature_count // 4, 1024)
        max_queries = max(1, min(max_distances // elements_per_query, 1 << 15))
        max_scores, max_candidates = workspace_bytes // 32, max_distances // 8
        return cls(panel_size, max_queries, max_scores, max_distances, max_candidates, shared_bytes)


class Candidates(NamedTuple):
    """Pairs of a query and a row, sorted by query and then by GPU distance."""

    query_indices: Tensor
    row_indices: Tensor
    distances: Tensor


class SearchRequest(NamedTuple):
    """The `k` nearest rows within `search_radii`, or all of them if `k` is 0."""

    k: int
    search_radii: Tensor
    min_distances: Tensor | None = None
    # False for removed and masked rows. None if there are none.
    active_mask: Tensor | None = None


class MultiPassSelector:
    """Selects every row whose CPU distance may satisfy the request."""

    def __init__(
        self,
        queries: EncodedBatch,
        request: SearchRequest,
        metric: Metric,
        bounds: ErrorBounds,
        plan: MemoryPlan,
    ) -> None:
        self._k, self._radii, self._request = request.k, request.search_radii, request
        self._queries, self._metric, self._bounds, self._plan = queries, metric, bounds, plan
        no_indices = self._radii.new_empty(0, dtype=torch.int64)
        self._candidates = self._empty = Candidates(no_indices, no_indices, self._radii[:0])

    def select_candidates(
        self, segments: Iterable[EncodedBatch], is_cancelled: Callable[[], bool]
    ) -> Iterator[Candidates]:
        """Yield all candidates at the end, or earlier whenever they exceed `max_candidates`."""
        plan, segment_start = self._plan, 0
        panel_count = plan.max_scores // max(64, len(self._radii))
        chunk_size = max(1, panel_count * plan.panel_size // TILE_ROWS) * TILE_ROWS
        for segment in segments:
            for start in range(0, len(segment.rows), chunk_size):
                if is_cancelled():
                    return
                chunk = EncodedBatch(*(array[start : start + chunk_size] for array in segment))
                yield from self._search_chunk(chunk, segment_start + start)
            segment_start += len(segment.rows)
        yield self._candidates

    def _search_chunk(self, chunk: EncodedBatch, first_row: int) -> Iterator[Candidates]:
        plan, active_mask = self._plan, self._request.active_mask
        if active_mask is not None:
            chunk = chunk.apply_mask(active_mask[first_row : first_row + len(chunk.rows)])
        scores = compute_minimum_scores(
            self._queries, chunk, self._metric, plan.panel_size, plan.shared_bytes
        ).by_panel
        if self._k:
            self._visit_seed_panels(scores, chunk, first_row)
        for query_indices, panels in self._iterate_passing_panels(scores, 0):
            panel_starts, distances = self._compute_distances(
                chunk, first_row, query_indices, panels
            )
            self._merge_candidates(query_indices, panel_starts, distances)
            if len(self._candidates.distances) > plan.max_candidates:
                yield self._candidates
                self._candidates = self._empty

    def _visit_seed_panels(self, scores: Tensor, chunk: EncodedBatch, first_row: int) -> None:
        """Shrink each search radius to nearly its final value, from `k` low-scoring panels."""
        bucket_size = max(1, len(scores) // max(_MIN_BUCKETS, _BUCKETS_PER_NEIGHBOR * self._k))
        bucket_count = len(scores) // bucket_size
        # Adjacent panels go to different buckets, because rows are often sorted.
        buckets = scores[: bucket_size * bucket_count].unflatten(0, (bucket_size, bucket_count))
        minima, offsets = buckets.min(0)
        selected = minima.topk(min(self._k, bucket_count), 0, largest=False, sorted=False).indices
        # In panel order, a panel is still in the cache when the next query needs it.
        panels, order = (offsets.gather(0, selected) * bucket_count + selected).flatten().sort()
        query_indices = order % scores.shape[1]
        scores[panels, query_indices] = math.nan  # NaN passes no threshold: no second visit.
        panel_starts, distances = self._compute_distances(chunk, first_row, query_indices, panels)
        if len(selected) == self._k:  # The nearest rows of k panels are k distinct rows.
            nearest = distances.nan_to_num(math.inf, math.inf).amin(1)
            kth = torch.zeros_like(self._radii).scatter_reduce(0, query_indices, nearest, "amax")
            self._radii = torch.minimum(self._radii, self._bounds.inflate_distances(kth))
        self._merge_candidates(query_indices, panel_starts, distances)

    def _iterate_passing_panels(
        self, scores: Tensor, first_panel: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of query indices and panels whose scores are within the thresholds."""
        pass_mask = scores <= self._bounds.compute_thresholds(self._queries, self._radii)
        batch_size = self._plan.max_distances // self._plan.panel_size
        if len(scores) == 1 or int(pass_mask.count_nonzero()) <= batch_size:
            panels, query_indices = pass_mask.nonzero(as_tuple=True)
            for start in range(0, len(panels), batch_size):
                batch = slice(start, start + batch_size)
                yield query_indices[batch], panels[batch] + first_panel
            return
        del pass_mask
        middle = len(scores) // 2
        yield from self._iterate_passing_panels(scores[:middle], first_panel)
        yield from self._iterate_passing_panels(scores[middle:], first_panel + middle)

    def _compute_distances(
        self, chunk: EncodedBatch, first_row: int, query_indices: Tensor, panels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each panel's first row index and its distances, with NaN for inactive rows."""
        panel_size, active_mask = self._plan.panel_size, self._request.active_mask
        distances = compute_panel_distances(
            self._queries.rows, chunk.rows, query_indices, panels, panel_size, self._metric
        )
        panel_starts = first_row + panels * panel_size
        if active_mask is not None:
            rows = panel_starts[:, None] + torch.arange(panel_size, device=panels.device)
            distances.masked_fill_(~active_mask[rows.clamp(max=len(active_mask) - 1)], math.nan)
        return panel_starts, distances

    def _merge_candidates(
        self, query_indices: Tensor, panel_starts: Tensor, distances: Tensor
    ) -> None:
        inflate = self._bounds.inflate_distances
        keep_mask = distances <= inflate(self._radii)[query_indices, None]
        if self._request.min_distances is not None:
            keep_mask &= inflate(distances) >= self._request.min_distances[query_indices, None]
        pairs, offsets = keep_mask.nonzero(as_tuple=True)
        added = query_indices[pairs], panel_starts[pairs] + offsets, distances[pairs, offsets]
        merged = Candidates(*map(torch.cat, zip(self._candidates, added, strict=True)))
        order = merged.distances.argsort()
        query_indices, query_order = merged.query_indices[order].sort(stable=True)
        order = order[query_order]
        self._candidates = Candidates(
            query_indices, merged.row_indices[order], merged.distances[order]
        )
        if self._k and len(order):
            self._shrink_radii()

    def _shrink_radii(self) -> None:
        """Lower each search radius to the k-th distance, and drop the candidates beyond it."""
        query_indices, distances = self._candidates.query_indices, self._candidates.distances
        inflate = self._bounds.inflate_distances
        all_queries = torch.arange(len(self._radii), device=distances.device)
        kth_indices = torch.searchsorted(query_indices, all_queries) + self._k - 1
        clamped = kth_indices.clamp(max=len(distances) - 1)
        has_k = (kth_indices == clamped) & (query_indices[clamped] == all_queries)
        kth_bounds = torch.where(has_k, inflate(distances[clamped]), math.inf)
        self._radii = torch.minimum(self._radii, kth_bounds)
        (keep_indices,) = (distances <= inflate(self._radii)[query_indices]).nonzero(as_tuple=True)
        self._candidates = Candidates(*(array[keep_indices] for array in self._candidates))

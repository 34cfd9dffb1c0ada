"""k-NN imputation: a missing value is the mean over the k nearest rows that have its column."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.errors import InputError
from nearkin.kernels.donor_search import (
    BLOCK_ROWS,
    DonorBlocks,
    DonorForest,
    DonorLists,
    average_tied_donors,
    push_donor_keys,
    scan_donors,
    search_donor_forest,
)
from nearkin.kernels.vote_accumulation import TIE_TOLERANCE
from nearkin.neighbors import donor_index
from nearkin.neighbors.distance_weights import Weighting, compute_weights
from nearkin.neighbors.query import check_vote_totals
from nearkin.parallel import ParallelJob

# Takes a block of queries, and returns their distances to all rows.
DistanceFunction = Callable[[AnyArray], Floats]

# The largest value is scaled to about 2 to this power, so squares do not overflow or underflow.
_TARGET_EXPONENT = 400
# k-d trees are faster than a scan within these limits.
_MIN_TREE_ROWS, _MIN_TREE_QUERIES, _MAX_TREE_COLUMNS = 8000, 2000, 10
_SECONDS_PER_ELEMENT = 2e-10
# A batch cannot be cancelled, but each one reads all the rows.
_MAX_BATCH_SECONDS, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 0.1, 32, 2048
_MAX_BATCH_ELEMENTS = 1 << 19


def _search_by_metric(
    blocks: DonorBlocks, metric: DistanceFunction, queries: AnyArray, donors: DonorLists
) -> None:
    if ((distances := metric(queries)) < 0).any():
        raise InputError("The metric function gave a distance below 0. It must not.")
    push_donor_keys(blocks, distances, donors)


class DonorIndex:
    """The rows that donate values. `rows` has NaN for each missing value, and is not copied."""

    def __init__(self, rows: AnyArray) -> None:
        self.rows = rows
        max_magnitude = np.fmax.reduce(np.abs(rows), axis=None, initial=0)
        self._scale_exponent = _TARGET_EXPONENT - math.frexp(max_magnitude)[1]
        self._observed_counts = len(rows) - np.isnan(rows).sum(axis=0)
        # Whether each column has any value.
        self.is_observed_column: AnyArray = self._observed_counts > 0

    def __reduce__(self) -> tuple[Any, ...]:
        return DonorIndex, (self.rows,)

    def impute(
        self,
        queries: AnyArray,
        k: int,
        weighting: Weighting,
        threads: int | None,
        metric: DistanceFunction | None = None,
    ) -> None:
        """Impute the NaNs of `queries` in place, in observed columns."""
        missing_mask = np.isnan(queries) & self.is_observed_column
        missing_counts, k = missing_mask.sum(axis=1), min(k, len(self.rows))
        if not len(incomplete := np.flatnonzero(missing_counts)):
            return
        search, seconds = self._select_search(len(incomplete), metric)
        job = ParallelJob(len(incomplete) * seconds, threads)
        row_length = len(self.rows) if metric else queries.shape[1]
        max_size = _MAX_BATCH_ELEMENTS // max(k * int(missing_counts.max()), row_length)
        size = min(max(_MIN_BATCH_SIZE, int(_MAX_BATCH_SECONDS / seconds)), _MAX_BATCH_SIZE)
        size = max(1, min(size, max_size, -(-len(incomplete) // job.threads)))
        # Without `metric`, the keys are squared distances.
        tie_ratio = 1 + (TIE_TOLERANCE if metric else 2 * TIE_TOLERANCE)

        def impute_batch(batch: AnyArray) -> None:
            block, mask = queries[batch], missing_mask[batch]
            donors = donor_index.allocate_donor_lists(mask, k, tie_ratio)
            search(block, donors)
            average_tied_donors(donors)
            distances = donors.keys if metric else self._keys_to_distances(donors.keys)
            means = self._average_donors(donors, distances, weighting)
            block[mask] = np.ldexp(means, -self._scale_exponent)
            queries[batch] = block

        job.run(impute_batch, [incomplete[i : i + size] for i in range(0, len(incomplete), size)])

    def _select_search(
        self, query_count: int, metric: DistanceFunction | None
    ) -> tuple[Callable[[AnyArray, DonorLists], None], float]:
        """Return the fastest search function, and its estimated seconds per query."""
        row_count, column_count = self.rows.shape
        if metric:
            return partial(_search_by_metric, self._blocks, metric), 1e-5 * row_count
        if (
            row_count >= _MIN_TREE_ROWS
            and query_count >= _MIN_TREE_QUERIES
            and column_count <= _MAX_TREE_COLUMNS
        ):
            return partial(self._search_forest, *self._trees), 2e-5
        seconds = 2e-6 + row_count * (column_count + 2) * _SECONDS_PER_ELEMENT
        return partial(self._scan_blocks, self._blocks), seconds

    def _search_forest(
        self, blocks: DonorBlocks, forest: DonorForest, queries: AnyArray, donors: DonorLists
    ) -> None:
        observed = donor_index.list_observed_values(self._scale_rows(queries))
        search_donor_forest(blocks, forest, observed, donors, np.empty(BLOCK_ROWS))

    def _scan_blocks(self, blocks: DonorBlocks, queries: AnyArray, donors: DonorLists) -> None:
        observed = donor_index.list_observed_values(self._scale_rows(queries))
        box = donor_index.create_unbounded_box(queries.shape[1])
        radii = np.full(len(queries), np.inf)
        scan_donors(blocks, box, observed, donors, radii, np.empty(BLOCK_ROWS))

    def _average_donors(
        self, donors: DonorLists, distances: Floats, weighting: Weighting
    ) -> Floats:
        """Return the weighted mean of each donor list, or the column mean if it is empty."""
        lengths, means = np.isfinite(donors.keys).sum(axis=1), np.empty(len(donors.keys))
        for length in np.unique(lengths).tolist():
            mask = lengths == length
            if length:
                weights = compute_weights(distances[mask, :length], weighting)
                check_vote_totals(totals := weights.sum(axis=1))
                means[mask] = (weights * donors.values[mask, :length]).sum(axis=1) / totals
            else:
                means[mask] = self._column_means[donors.columns[mask]]
        return means

    def _scale_rows(self, rows: AnyArray) -> Floats:
        with np.errstate(over="ignore"):
            return np.ldexp(rows, self._scale_exponent, dtype=np.float64)

    def _keys_to_distances(self, keys: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.ldexp(np.sqrt(keys * self.rows.shape[1]), -self._scale_exponent)

    @cached_property
    def _column_means(self) -> Floats:
        return np.nansum(self._scale_rows(self.rows), axis=0) / np.maximum(self._observed_counts, 1)

    @cached_property
    def _blocks(self) -> DonorBlocks:
        return donor_index.build_donor_blocks(self._scale_rows(self.rows))

    @cached_property
    def _trees(self) -> tuple[DonorBlocks, DonorForest]:
        return donor_index.build_donor_forest(self._scale_rows(self.rows))

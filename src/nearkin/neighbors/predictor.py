"""The k-NN predictor behind both the drop-in estimators and the self-tuning model."""

from typing import Any, NamedTuple

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.duplicate_groups import find_distinct_queries
from nearkin.neighbors.distance_weights import Weighting
from nearkin.neighbors.query import NeighborQuery
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.ties import BatchCallback
from nearkin.neighbors.voting import MajorityVote, WeightedMean

type Aggregator = MajorityVote | WeightedMean


def get_targets(aggregator: Aggregator) -> AnyArray:
    """Return the class indices or values that are aggregated, of shape (active rows, outputs)."""
    return aggregator.class_indices if isinstance(aggregator, MajorityVote) else aggregator.targets


class Predictor(NamedTuple):
    """A reference set, its rows' targets, and the rule that aggregates the k nearest of them."""

    reference_set: ReferenceSet
    aggregator: Aggregator
    k: int
    weighting: Weighting
    tie_break: str

    @property
    def targets(self) -> AnyArray:
        """See `get_targets`."""
        return get_targets(self.aggregator)

    def create_query(
        self, matrix: Any, threads: int | None, on_batch: BatchCallback | None = None
    ) -> NeighborQuery:
        """Prepare the search for `matrix`, or with None a leave-one-out search for every row."""
        return NeighborQuery(self.reference_set, matrix, self.k, self.weighting, threads, on_batch)

    def aggregate(self, query: NeighborQuery) -> AnyArray:
        """Run `query`, and return class indices or means of shape (queries, outputs)."""
        if isinstance(self.aggregator, MajorityVote):
            return self.aggregator.predict(query, self.tie_break)
        return self.aggregator.predict(query)

    def predict(self, matrix: Any, threads: int | None) -> AnyArray:
        """Return class indices or means of shape (queries, outputs)."""
        matrix, inverse = self._deduplicate_queries(matrix)
        return self.aggregate(self.create_query(matrix, threads))[inverse]

    def predict_with_fractions(
        self, matrix: Any, threads: int | None, on_batch: BatchCallback | None = None
    ) -> tuple[list[Floats], Ints]:
        """Return each output's vote fractions and the result of `predict`, from one search."""
        assert isinstance(self.aggregator, MajorityVote)
        inverse: Ints | slice = slice(None)
        if on_batch is None:
            class_count = sum(targets.sum_count for targets in self.aggregator.weighted_targets)
            matrix, inverse = self._deduplicate_queries(matrix, class_count)
        query = self.create_query(matrix, threads, on_batch)
        fractions, classes = self.aggregator.predict_with_fractions(query, self.tie_break)
        return [values[inverse] for values in fractions], classes[inverse]

    def _deduplicate_queries(self, matrix: Any, result_count: int = 1) -> tuple[Any, Ints | slice]:
        """Return the queries to answer, and the index that expands their results to all."""
        is_known = not callable(self.weighting)  # A function may depend on its whole batch.
        distinct = find_distinct_queries(matrix, 8 * result_count) if is_known else None
        if distinct is None:
            return matrix, slice(None)
        self.reference_set.partition_queries(matrix)  # An error must name the caller's row.
        return matrix[distinct[0]], distinct[1]

    def take_rows(self, indices: Ints) -> Predictor:
        """Return a predictor that searches only the active rows at `indices`."""
        rows = self.reference_set.get_active_rows(indices)
        targets, weights = self.targets[indices], self.aggregator.sample_weights[indices]
        return self._replace(
            reference_set=ReferenceSet(rows, None, self.reference_set.build_searcher),
            aggregator=MajorityVote(targets, weights, self.aggregator.class_weights)
            if isinstance(self.aggregator, MajorityVote)
            else WeightedMean(targets, weights),
        )

    def estimate_query_budget(self, seconds: float) -> int:
        """Return the number of queries that one core answers in `seconds`, by the cost model."""
        search_seconds = self.reference_set.estimate_query_seconds(self.k)
        return int(seconds / (search_seconds + 1e-7 * (self.k + 10)))

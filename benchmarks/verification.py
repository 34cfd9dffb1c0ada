"""Checks results against direct float64 distances, on a sample of the queries."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from benchmarks.contenders import Problem
from benchmarks.datasets import Array, Data, make_mask

MAX_SAMPLE_SIZE = 200
# Fewer are sampled from a table of over this many cells.
_MAX_ELEMENTS = 5_000_000
# Rows that stay in the cache while the whole sample passes over them.
_BLOCK_ELEMENTS = 1 << 16


class WrongResultError(Exception):
    """nearkin's result is not that of the direct computation."""


class GroundTruth:
    """The distances from evenly spaced queries to every row."""

    def __init__(
        self, problem: Problem, data: Data, max_sample_size: int = MAX_SAMPLE_SIZE
    ) -> None:
        self.problem, self.k, self.labels = problem, problem.k, data.labels
        query_count, (rows, columns) = data.queries.shape[0], data.rows.shape
        sample_size = max(
            20, min(max_sample_size, max_sample_size * _MAX_ELEMENTS // (rows * (columns + 20)))
        )
        self.sample = np.linspace(0, query_count - 1, min(sample_size, query_count)).astype(
            np.int64
        )
        queries = data.queries[self.sample].astype(np.float64)
        metric = {"manhattan": "cityblock"}.get(problem.metric, problem.metric)
        options, block_size = (
            {"p": problem.p} if metric == "minkowski" else {},
            _BLOCK_ELEMENTS // columns,
        )

        def compute_block(start: int) -> Array:
            block_rows = data.rows[start : start + block_size].astype(np.float64)
            if metric == "inner_product":
                return -np.einsum("ik,jk->ij", queries, block_rows)
            return cdist(queries, block_rows, metric, **options)

        if problem.form == "sparse":
            self.distances = pairwise_distances(queries, data.rows.astype(np.float64), metric)
        else:
            with ThreadPoolExecutor(problem.threads) as pool:
                self.distances = np.hstack(
                    list(pool.map(compute_block, range(0, rows, block_size)))
                )
        if problem.is_self_join:
            self.distances[np.arange(len(self.sample)), self.sample] = np.inf
        if problem.selectivity < 1:
            self.distances[:, ~make_mask(rows, problem.selectivity)] = np.inf
        self.nearest = np.sort(np.partition(self.distances, self.k - 1)[:, : self.k])

    def compute_agreement(self, ids: Array) -> float:
        """Return the fraction of lists that hold k nearest rows in order, with any tied rows."""
        return float(np.mean(self._find_correct_lists(ids)))

    def check_neighbors(self, distances: Array, ids: Array) -> None:
        """Raise unless every sampled list has the right rows and the right distances."""
        is_correct = self._find_correct_lists(ids) & _is_close(
            distances[self.sample], self.nearest
        ).all(axis=1)
        self._check_all(is_correct, "neighbours")

    def check_radius_results(self, distances: Array, ids: Array) -> None:
        """Raise unless every sampled query has just the rows within the radius, in order."""
        is_correct = []
        for query, direct in zip(self.sample, self.distances, strict=True):
            matches = np.flatnonzero(direct <= self.problem.radius)
            same_rows = np.array_equal(np.sort(ids[query]), matches)
            is_correct.append(
                same_rows and _is_close(distances[query], np.sort(direct[matches])).all()
            )
        self._check_all(np.array(is_correct), "neighbours")

    def check_predictions(self, predicted: Array) -> None:
        """Raise unless each sampled prediction matches the vote, with equal weights for ties."""
        classes, codes = np.unique(self.labels, return_inverse=True)
        is_correct = []
        for actual, distances, kth_distance in zip(
            predicted[self.sample], self.distances, self.nearest[:, -1], strict=True
        ):
            tied = np.abs(distances - kth_distance) <= 1e-12 * kth_distance
            closer = (distances < kth_distance) & ~tied
            # In whole units of 1 / (number of tied rows), so that equal votes compare equal.
            votes = closer * tied.sum() + tied * (self.k - closer.sum())
            if self._has_ambiguous_tie(distances, kth_distance):
                is_correct.append(True)
            elif self.problem.is_regression:
                is_correct.append(bool(np.isclose(actual, np.average(self.labels, weights=votes))))
            else:
                is_correct.append(actual == classes[np.bincount(codes, votes).argmax()])
        self._check_all(np.array(is_correct), "predictions")

    def _has_ambiguous_tie(self, distances: Array, kth_distance: float) -> bool:
        """Return whether the reference's rounding decides which rows tie for the k-th distance.

        SciPy's cosine distance has an absolute error, which separates parallel rows.
        """
        if self.problem.metric != "cosine" or self.problem.form == "sparse":
            return False
        is_candidate = (distances < kth_distance) | _is_close(distances, np.array(kth_distance))
        return bool(is_candidate.sum() > self.k)

    def _find_correct_lists(self, ids: Array) -> Array:
        ids = ids.reshape(-1, self.k)[self.sample].astype(np.int64)
        ordered = np.sort(ids)
        valid = (np.diff(ordered) > 0).all(axis=1) & (ordered[:, 0] >= 0)
        valid &= ordered[:, -1] < len(self.labels)
        actual = np.take_along_axis(self.distances, ids * valid[:, None], axis=1)
        return valid & _is_close(actual, self.nearest).all(axis=1)

    def _check_all(self, is_correct: Array, subject: str) -> None:
        if not is_correct.all():
            wrong = self.sample[~is_correct]
            raise WrongResultError(
                f"nearkin's {subject} are wrong for {len(wrong)} of {len(is_correct)} sampled "
                f"queries, first for query {wrong[0]}"
            )


def _is_close(actual: Array, expected: Array) -> Array:
    # Allows another float64 summation order, but not float32 arithmetic.
    return np.isclose(actual, expected, rtol=1e-11, atol=1e-13)

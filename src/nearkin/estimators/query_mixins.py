"""The methods that return neighbors, as arrays or as graphs."""

import numbers
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config

from nearkin.array_types import Floats, Ints
from nearkin.engines.engine import split_runs
from nearkin.errors import InputError
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.state import FittedState
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.search.metric_registry import get_min_distance
from nearkin.validation import as_count, as_radii, check_choice

GRAPH_MODES = ("connectivity", "distance")


def _build_graph(
    indptr: Ints, ids: Ints, distances: Floats, mode: str, rows: ReferenceSet, is_self_query: bool
) -> Any:
    """Return a CSR matrix whose column indices, and row indices in a self-query, are row ids."""
    if is_self_query and rows.row_count < rows.next_row_id:
        indptr = indptr[rows.row_ids.searchsorted(np.arange(rows.next_row_id + 1))]
    csr_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
    edges = distances if mode == "distance" else np.ones(len(ids))
    return csr_class((edges, ids, indptr), shape=(len(indptr) - 1, rows.next_row_id))


def resolve_neighbor_count(reference_set: ReferenceSet, k: Any, is_self_query: bool) -> int:
    """Validate `n_neighbors`. Raise if it exceeds the number of candidate rows."""
    if type(k) is not int or k < 1:
        if not isinstance(k, numbers.Integral):
            raise TypeError(f"n_neighbors must be a whole number, not {k!r}.")
        k = as_count(k, "n_neighbors")
    row_count = reference_set.active_count
    if k > row_count - is_self_query:
        weight_clause = "" if row_count == reference_set.row_count else " of weight above 0"
        self_clause = ", and none is its own neighbor" if is_self_query else ""
        raise InputError(
            f"n_neighbors = {k} is too many: the model was fitted on n_samples = {row_count} "
            f"rows{weight_clause}{self_clause}. Lower n_neighbors, or fit on more rows."
        )
    return k


class KNeighborsQueryMixin(NeighborsBase):
    """Queries for a fixed number of neighbors."""

    n_neighbors: int | None

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, ordered by (distance, row id).

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (queries, columns), or None
            With None, each training row is a query, and is excluded from its own neighbors.
        n_neighbors : int, default: the estimator's
        return_distance : bool

        Returns
        -------
        distances : array of shape (queries, n_neighbors), only if `return_distance`
        ids : array of shape (queries, n_neighbors)
        """
        distances, ids = self._find_nearest(self._state, X, n_neighbors)
        return (distances, ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the result of `kneighbors` as a CSR matrix of shape (queries, training rows).

        Its values are ones if `mode` is "connectivity", and distances if it is "distance".
        """
        check_choice(mode, "mode", GRAPH_MODES)
        distances, ids = self._find_nearest(state := self._state, X, n_neighbors)
        indptr, rows = np.arange(0, ids.size + 1, ids.shape[1]), state.reference_set
        return _build_graph(indptr, ids.ravel(), distances.ravel(), mode, rows, X is None)

    def _find_nearest(self, state: FittedState, X: Any, k: int | None) -> tuple[Floats, Ints]:
        matrix, k = self._validate_queries(X), self._resolve_k(state.reference_set, k, X is None)
        return state.reference_set.query_nearest(matrix, k, self._get_thread_count(state.metric))

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.n_neighbors is not None:
            as_count(self.n_neighbors, "n_neighbors")

    def _resolve_k(self, reference_set: ReferenceSet, k: int | None, is_self_query: bool) -> int:
        k = self.n_neighbors if k is None else k
        return resolve_neighbor_count(reference_set, k, is_self_query)


class RadiusQueryMixin(NeighborsBase):
    """Queries for all neighbors within a radius."""

    radius: float | None

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows at most `radius` from each query.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (queries, columns), or None
            With None, each training row is a query, and is excluded from its own neighbors.
        radius : float or array of shape (queries,), default: the estimator's
        return_distance : bool
        sort_results : bool
            Whether to order each result by (distance, row id), and not by row id alone.

        Returns
        -------
        distances : object array with one array per query, only if `return_distance`
        ids : object array with one array per query
        """
        state = self._state
        if sort_results and not return_distance:
            raise InputError("return_distance must be True to ask for sort_results.")
        offsets, distances, ids = self._find_in_radius(state, X, radius, sort_results)
        ids = split_runs(ids, offsets)
        return (split_runs(distances, offsets), ids) if return_distance else ids

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the result of `radius_neighbors` as a CSR matrix: see `kneighbors_graph`.

        Each row is ordered by (distance, row id), whatever `sort_results` says.
        """
        check_choice(mode, "mode", GRAPH_MODES)
        indptr, distances, ids = self._find_in_radius(state := self._state, X, radius, True)
        return _build_graph(indptr, ids, distances, mode, state.reference_set, X is None)

    def _find_in_radius(
        self, state: FittedState, X: Any, radius: Any, sort_by_distance: bool
    ) -> tuple[Ints, Floats, Ints]:
        matrix, reference_set = self._validate_queries(X), state.reference_set
        radius = self.radius if radius is None else radius
        radii = as_radii(
            radius, "radius", reference_set.count_queries(matrix), get_min_distance(self.metric)
        )
        threads = self._get_thread_count(state.metric)
        return reference_set.query_radius(matrix, radii, threads, sort_by_distance)

    def _check_settings(self) -> None:
        super()._check_settings()
        radius = self.radius
        if radius is not None and not (isinstance(radius, numbers.Real) and radius >= 0):
            raise InputError(f"radius must be a distance of 0 or more, not {radius!r}.")

"""`KDTree` and `BallTree`: the API of scikit-learn's trees over a `Searcher`.

The searcher answers `query` and `query_radius`. The members that sum over tree nodes, or expose
them, delegate to scikit-learn's tree, which is built on first use.
"""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.metrics import DistanceMetric

from nearkin.array_types import AnyArray, Floats, Ints, as_readonly
from nearkin.engines.engine import Queries, RadiusMatches
from nearkin.errors import InputError
from nearkin.estimators.metric_resolution import (
    build_searcher,
    inspect_distance_metric,
    is_python_metric,
)
from nearkin.masked_arrays import check_not_masked
from nearkin.search.range_search import RangeSearch, build_range_search
from nearkin.validation import as_count, as_matrix, as_radii

# A pickle holds the constructor's arguments under this key, in place of the attributes below.
_ARGUMENTS_KEY = "_nearkin_arguments"
_DERIVED_ATTRIBUTES = frozenset(
    {
        "_leaf_size",
        "_metric",
        "_range_search",
        "_searcher",
        "_shape",
        "_sklearn_tree",
        "_threads",
        "data",
    }
)


def _delegate_attribute(name: str) -> Any:
    return property(
        lambda tree: getattr(tree._sklearn_tree, name),
        doc=f"`{name}` of scikit-learn's tree over the same rows.",
    )


class BinaryTree:
    """The implementation of both trees, which differ only in the metrics that they accept."""

    valid_metrics: ClassVar[list[str]]
    _sklearn_class: ClassVar[Any]

    def __init__(
        self,
        data: ArrayLike,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        rows = as_matrix(data, "data")
        if not rows.size:
            raise InputError(f"data must have rows and columns, but its shape is {rows.shape}.")
        self._shape, self._leaf_size = rows.shape, as_count(leaf_size, "leaf_size")
        self._metric = self._parse_metric(metric, kwargs)
        self._threads = 1 if is_python_metric(self._metric) else None
        self.sample_weight = _parse_sample_weight(sample_weight, len(rows))
        searcher = build_searcher(self._metric, {}, "ball_tree", self._threads, "cpu", rows, None)
        self._searcher = searcher.retain_original_rows(rows)

    def _parse_metric(self, metric: Any, params: dict[str, Any]) -> DistanceMetric:
        if not isinstance(metric, str) or metric in self.valid_metrics:
            try:
                distance_metric = DistanceMetric.get_metric(metric, **params)
            except ValueError as error:
                raise InputError(f"Invalid metric={metric!r} or parameters: {error}") from None
            if inspect_distance_metric(distance_metric)[0] in self.valid_metrics:
                return distance_metric
        raise InputError(
            f"metric={metric!r} is not valid for {type(self).__name__}. Choose from "
            f"{', '.join(self.valid_metrics)}, or use nearkin.NearestNeighbors."
        )

    @cached_property
    def data(self) -> Floats:
        """A read-only float64 copy of the rows."""
        return as_readonly(np.ascontiguousarray(self._searcher.get_original_rows(), np.float64))

    @property
    def sum_weight(self) -> float:
        """The sum of `sample_weight`, or the row count."""
        return float(self._shape[0] if self.sample_weight is None else self.sample_weight.sum())

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return `(distances, indices)` of the k rows nearest to each row of `X`, or `indices`.

        Both have the shape (queries, k), and are always ordered by (distance, index). `dualtree`,
        `breadth_first` and `sort_results` have no effect.
        """
        queries, k = self._prepare_queries(X), as_count(k, "k")
        if k > self._shape[0]:
            row_count = self._shape[0]
            raise InputError(f"k={k} exceeds the row count ({row_count}). Pass k <= {row_count}.")
        distances, indices = self._searcher.engine.find_nearest(queries, k, self._threads)
        return (distances, indices) if return_distance else indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return the `indices` of the rows at most `r` from each row of `X`.

        With `return_distance`, return `(indices, distances)`. Both hold one array per query, which
        `sort_results` orders by (distance, index). With `count_only`, return the number of rows per
        query. `r` is one number, or one per query.
        """
        if count_only and return_distance:
            raise InputError("count_only and return_distance cannot both be True.")
        if sort_results and not return_distance:
            raise InputError("sort_results=True requires return_distance=True.")
        queries = self._prepare_queries(X)
        check_not_masked(r, "r")
        radii = as_radii(np.squeeze(r) if np.shape(r) == (1,) else r, "r", queries.shape[0])
        search = self._range_search
        if count_only:
            return (search.count_rows if search else self._count_in_radius)(queries, radii)
        if search:
            distances, indices = search.list_rows(queries, radii, return_distance, sort_results)
        else:
            distances, indices = self._searcher.engine.find_in_radius(queries, radii, self._threads)
        return (indices, distances) if return_distance else indices

    @cached_property
    def _range_search(self) -> RangeSearch | None:
        return build_range_search(self._searcher, self._shape, self._threads)

    def _count_in_radius(self, queries: Queries, radii: Floats) -> Ints:
        engine, counts = self._searcher.engine, np.zeros(len(radii), np.int64)

        def store_counts(matches: RadiusMatches) -> None:
            counts[matches.queries] = engine.groups.count_rows(matches.offsets, matches.groups)

        interval = np.full(len(radii), -np.inf), radii
        engine.visit_matches(
            queries, range(len(radii)), interval, self._threads, store_counts, by_group=False
        )
        return counts

    def _prepare_queries(self, X: ArrayLike) -> Queries:
        matrix = as_matrix(X, "X")
        if matrix.shape[1] != self._shape[1]:
            raise InputError(f"X has {matrix.shape[1]} columns, but the tree has {self._shape[1]}.")
        return self._searcher.prepare_queries(matrix, "X")

    @cached_property
    def _sklearn_tree(self) -> Any:
        return self._sklearn_class(self.data, self._leaf_size, self._metric, self.sample_weight)

    kernel_density = _delegate_attribute("kernel_density")
    two_point_correlation = _delegate_attribute("two_point_correlation")
    get_arrays = _delegate_attribute("get_arrays")
    idx_array = _delegate_attribute("idx_array")
    node_data = _delegate_attribute("node_data")
    node_bounds = _delegate_attribute("node_bounds")
    get_tree_stats = _delegate_attribute("get_tree_stats")
    get_n_calls = _delegate_attribute("get_n_calls")
    reset_n_calls = _delegate_attribute("reset_n_calls")

    def __getstate__(self) -> dict[str, Any]:
        arguments = {
            "data": self._searcher.get_original_rows(),
            "leaf_size": self._leaf_size,
            "metric": self._metric,
        }
        attributes = {
            name: value for name, value in vars(self).items() if name not in _DERIVED_ATTRIBUTES
        }
        return attributes | {_ARGUMENTS_KEY: arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        BinaryTree.__init__(self, **attributes.pop(_ARGUMENTS_KEY))
        vars(self).update(attributes)


def _parse_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> AnyArray | None:
    if sample_weight is None:
        return None
    check_not_masked(sample_weight, "sample_weight")
    weights = np.array(sample_weight, np.float64)
    if weights.shape != (row_count,):
        raise InputError(
            f"sample_weight must have one value for each of the {row_count} rows, "
            f"but its shape is {weights.shape}."
        )
    return weights


class KDTree(BinaryTree):
    """Exact neighbor search under a Minkowski metric, with the API of scikit-learn's `KDTree`.

    Parameters
    ----------
    data : array of shape (rows, columns)
        Finite real numbers. The tree keeps its own copy.
    leaf_size : int
        No effect on `query` and `query_radius`, which select their engine from the data.
    metric : str or DistanceMetric
        One of `valid_metrics`. Further keyword arguments, such as `p`, are its parameters.
    sample_weight : array of shape (rows,) or None
        The weights of the rows in `kernel_density`.

    Examples
    --------
    >>> tree = KDTree([[0, 0], [3, 4], [6, 8]])
    >>> tree.query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    >>> tree.query_radius([[3, 4]], r=5, count_only=True)
    array([3])
    """

    __module__ = "nearkin"  # Pickles refer to the class by its public name.
    _sklearn_class = neighbors.KDTree
    valid_metrics: ClassVar[list[str]] = list(_sklearn_class.valid_metrics)


class BallTree(BinaryTree):
    """Exact neighbor search under a metric, with the API of scikit-learn's `BallTree`.

    The parameters are those of `KDTree`. `valid_metrics` has more names, and `metric` may be a
    function of two rows that satisfies the triangle inequality.

    Examples
    --------
    >>> import numpy as np
    >>> london, paris, rome = np.radians([[51.51, -0.13], [48.86, 2.35], [41.90, 12.50]])
    >>> distances, indices = BallTree([paris, rome], metric="haversine").query([london])
    >>> indices.item(), round(6371 * distances.item())
    (0, 343)
    """

    __module__ = "nearkin"  # Pickles refer to the class by its public name.
    _sklearn_class = neighbors.BallTree
    valid_metrics: ClassVar[list[str]] = list(_sklearn_class.valid_metrics)

"""Creates the fastest exact searcher for a dense or CSR matrix under a metric.

Every searcher owns a copy of the rows, unless they are a dense matrix of distances.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.engines.brute_force import PairwiseEngine, PairwiseFunction, as_kernel_floats
from nearkin.engines.dense import as_kernel_matrix
from nearkin.engines.duplicate_groups import (
    DuplicateGroups,
    find_duplicates,
    group_rows,
    list_distinct_rows,
)
from nearkin.engines.precomputed import PrecomputedEngine
from nearkin.engines.sparse import (
    SPARSE_METRICS,
    SparseEngine,
    normalize_sparse_rows,
    to_canonical_csr,
)
from nearkin.engines.vp_tree import VPTreeEngine
from nearkin.errors import InputError
from nearkin.kernels import pairwise
from nearkin.kernels.rows import as_rows
from nearkin.search import filter_refine, pairwise_functions
from nearkin.search.filter_refine import FilterRefineEngine, MinkowskiEmbedding
from nearkin.search.index import Index
from nearkin.search.metric_registry import INDEX_METRICS, METRICS
from nearkin.search.searcher import IndexSearcher, PrecomputedSearcher, Searcher, SparseSearcher
from nearkin.validation import (
    MatrixCheck,
    check_distances,
    check_finite,
    check_no_infinity,
    is_sparse,
)

# Per metric: its formula, and the column count above which brute force beats its loose bounds.
_RATIO_METRICS = {"braycurtis": (pairwise.BRAY_CURTIS, 9), "canberra": (pairwise.CANBERRA, 4)}
# Sparse rows are made dense if that takes at most this many elements per row, or per stored value.
_MAX_DENSE_COLUMNS, _MAX_ELEMENTS_PER_VALUE = 64, 10
# With fewer rows, a vantage-point tree prunes too little.
_MIN_VP_TREE_ROWS = 256
# The approximate time of a short Python function.
_SECONDS_PER_CALL = 1e-5


def create_searcher(
    rows: Any, name: str, params: Mapping[str, Any], threads: int | None, device: str = "cpu"
) -> Searcher:
    """Search under one of `metrics.METRICS`. Only an `IndexSearcher` uses `device`."""
    create_index = partial(Index, threads=threads, device=device)
    if is_sparse(rows):
        return _create_sparse_searcher(rows, name, create_index)
    if name in INDEX_METRICS and params.get("w") is None:
        return IndexSearcher(create_index(rows, name, params.get("p", 2)))
    if name == "nan_euclidean":
        return _create_nan_searcher(rows, params.get("missing_values", np.nan))
    check_finite(rows, "X")
    column_count = rows.shape[1]
    if name == "correlation":
        index = create_index(_center_rows(rows), "cosine")
        return IndexSearcher(index, _center_rows, is_lossy=True)
    if (formula := METRICS[name].boolean_formula) is not None:
        function = partial(pairwise_functions.compute_bits_pairwise, formula, column_count)
        distinct = _deduplicate_rows(pairwise_functions.pack_bits(rows))
        engine = PairwiseEngine(*distinct, function, 2e-9 + column_count * 5e-12)
        return Searcher(engine, pairwise_functions.pack_bits, is_lossy=True)
    if name in _RATIO_METRICS:
        formula, max_columns = _RATIO_METRICS[name]
        if column_count > max_columns or _may_overflow(rows):
            return Searcher(_build_formula_engine(rows, formula))
    if name == "canberra":
        function = partial(pairwise_functions.compute_formula_paired, pairwise.CANBERRA)
        return Searcher(VPTreeEngine(*_deduplicate_rows(rows), function, 3e-8))
    if name == "minkowski" and params["p"] == np.inf:
        # In the limit, a weight determines only whether its column is included.
        convert = partial(np.multiply, _parse_column_weights(params["w"], "w", column_count) > 0)
        return IndexSearcher(create_index(convert(rows), "chebyshev"), convert, is_lossy=True)
    embedding = _create_embedding(rows, name, params)
    if isinstance(embedding, filter_refine.Mahalanobis) and not embedding.has_embedding:
        function = partial(pairwise_functions.broadcast_paired, embedding.compute_distances)
        seconds = 2e-8 + 2e-10 * column_count**2
        return Searcher(PairwiseEngine(*_deduplicate_rows(rows), function, seconds))
    return Searcher(FilterRefineEngine(*_deduplicate_rows(rows), embedding, threads))


def create_callable_searcher(
    rows: Any, metric: Callable[..., Any], as_float64: bool, is_true_metric: bool
) -> Searcher:
    """Search under a function of two rows. With `as_float64`, dense rows are cast for it.

    With `is_true_metric`, the caller guarantees the triangle inequality.
    """
    check_finite(rows, "X")
    function = partial(pairwise_functions.compute_callable_pairwise, metric)
    if is_sparse(rows):
        return Searcher(PairwiseEngine(rows.copy(), None, function, 2e-4), accepts_sparse=True)
    convert = partial(np.asarray, dtype=np.float64) if as_float64 else None
    rows = np.array(rows, np.float64 if as_float64 else None, order="C")
    if is_true_metric and len(rows) >= _MIN_VP_TREE_ROWS:
        function = partial(pairwise_functions.compute_callable_paired, metric)
        return Searcher(VPTreeEngine(rows, None, function, _SECONDS_PER_CALL), convert)
    return Searcher(PairwiseEngine(rows, None, function, _SECONDS_PER_CALL), convert)


def create_pairwise_searcher(rows: Any, function: PairwiseFunction, check: MatrixCheck) -> Searcher:
    """Search under a function that returns the distances between two blocks of rows."""
    check(rows, "X")
    function(rows[:1], rows[:1])  # Invalid parameters must fail now, not at the first query.
    if is_sparse(rows):
        engine = PairwiseEngine(rows.copy(), None, function, 2e-8 + 1e-8 * rows.nnz / rows.shape[0])
    else:
        engine = PairwiseEngine(*_deduplicate_rows(rows), function, 1e-8 + 2e-9 * rows.shape[1])
    return Searcher(engine, check=check, accepts_sparse=is_sparse(rows))


def create_precomputed_searcher(rows: Any, columns: Ints | None, threads: int | None) -> Searcher:
    """Search a distance matrix. If `columns` is given, only those can be neighbors."""
    check_distances(rows, "X")
    return PrecomputedSearcher(PrecomputedEngine(rows, columns, threads), check=check_distances)


def _create_sparse_searcher(rows: Any, name: str, create_index: Callable[..., Index]) -> Searcher:
    if name not in SPARSE_METRICS:
        raise InputError(
            f"Metric {name!r} not valid for sparse input. Call .toarray() on the rows, "
            f"or choose from {', '.join(SPARSE_METRICS)}."
        )
    check_finite(rows, "X")
    if rows.shape[1] <= max(_MAX_DENSE_COLUMNS, _MAX_ELEMENTS_PER_VALUE * rows.nnz / rows.shape[0]):
        return IndexSearcher(create_index(rows.toarray(), name))
    convert = normalize_sparse_rows if name == "cosine" else to_canonical_csr
    return SparseSearcher(SparseEngine(convert(rows), name), convert, is_lossy=name == "cosine")


def _create_nan_searcher(rows: AnyArray, missing_value: Any) -> Searcher:
    if not isinstance(missing_value, int | float | np.number):
        message = f"missing_values in metric_params must be a number, not {missing_value!r}."
        raise InputError(message)
    check = check_no_infinity if np.isnan(missing_value) else check_finite
    check(rows, "X")
    convert = partial(_replace_with_nan, missing_value)
    engine = _build_formula_engine(convert(rows), pairwise.NAN_EUCLIDEAN)
    return Searcher(engine, convert, check, is_lossy=not np.isnan(missing_value))


def _replace_with_nan(missing_value: Any, rows: AnyArray) -> AnyArray:
    return rows if np.isnan(missing_value) else np.where(rows == missing_value, np.nan, rows)


def _may_overflow(rows: AnyArray) -> bool:
    """Return whether the denominator of a ratio may be infinite, which invalidates its bounds."""
    return max(float(rows.max()), -float(rows.min())) > 1e290


def _build_formula_engine(rows: AnyArray, formula: int) -> PairwiseEngine:
    function = partial(pairwise_functions.compute_formula_pairwise, formula)
    return PairwiseEngine(*_deduplicate_rows(rows), function, 2e-9 + 3e-10 * rows.shape[1])


def _deduplicate_rows(rows: AnyArray) -> tuple[AnyArray, DuplicateGroups]:
    """Return a copy of the distinct rows, and their groups."""
    rows = as_kernel_matrix(rows, 1)
    first_rows = find_duplicates(as_rows(rows).data)
    order = list_distinct_rows(first_rows, len(rows))
    return rows.take(order, axis=0), group_rows(first_rows, order)


def _center_rows(rows: AnyArray) -> Floats:
    """Subtract each row's mean. Correlation is the cosine between the results."""
    values = as_kernel_floats(rows)
    # Scaling by a power of two is exact, and prevents overflow of the sums.
    magnitudes = np.maximum(values.max(axis=1), -values.min(axis=1))
    centered = np.ldexp(values, -np.frexp(magnitudes)[1][:, None])
    # Subtracting an element first makes a constant row exactly 0, and keeps a shifted row precise.
    centered -= centered[:, :1].copy()
    centered -= centered.mean(axis=1, keepdims=True)
    return centered


def estimate_covariance(rows: AnyArray, name: str) -> Floats:
    """Estimate the parameter V of seuclidean or mahalanobis."""
    check_finite(rows, "X")
    if len(rows) < 2:
        raise InputError(f"{name} cannot estimate V from one row. Give V in metric_params.")
    if name == "seuclidean":
        return rows.var(axis=0, ddof=1, dtype=np.float64)
    return np.atleast_2d(np.cov(rows, rowvar=False))


def _create_embedding(rows: AnyArray, name: str, params: Mapping[str, Any]) -> MinkowskiEmbedding:
    column_count = rows.shape[1]
    if "V" in METRICS[name].parameters and not params:
        params = {"V": estimate_covariance(rows, name)}
    if name == "minkowski":
        weights = _parse_column_weights(params["w"], "w", column_count)
        return filter_refine.WeightedMinkowski(rows, float(params["p"]), weights)
    if name == "seuclidean":
        variances = _parse_column_weights(params["V"], "V", column_count)
        if not (variances >= np.finfo(np.float64).tiny).all():
            raise InputError(
                f"seuclidean divides by the variances V, but that of column {variances.argmin()} "
                "is 0. Leave the column out, or give it a variance in metric_params."
            )
        return filter_refine.WeightedMinkowski(rows, 2, 1 / variances)
    if name == "mahalanobis":
        return filter_refine.Mahalanobis(rows, _parse_inverse_covariance(params, column_count))
    if name == "haversine":
        if column_count != 2:
            raise InputError(
                "Haversine distance only valid in 2 dimensions: give latitude and longitude in "
                f"radians, not {column_count} columns."
            )
        return filter_refine.Haversine()
    return filter_refine.BrayCurtis() if name == "braycurtis" else filter_refine.SquaredEuclidean()


def _parse_array(value: Any, name: str, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} in metric_params must hold numbers: {error}") from None
    if array.shape != shape:
        raise InputError(
            f"{name} must have the shape {shape} to match the columns of X, not {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity. Give finite numbers in metric_params.")
    return array


def _parse_column_weights(value: Any, name: str, column_count: int) -> Floats:
    weights = _parse_array(value, name, (column_count,))
    if (weights < 0).any():
        raise InputError(f"{name} is negative for column {weights.argmin()}. It must be 0 or more.")
    return weights


def _parse_inverse_covariance(params: Mapping[str, Any], column_count: int) -> Floats:
    shape = column_count, column_count
    if "VI" in params:
        return _parse_array(params["VI"], "VI", shape)
    try:
        return _parse_array(np.linalg.inv(_parse_array(params["V"], "V", shape)), "VI", shape)
    except np.linalg.LinAlgError:
        raise InputError(
            "The covariance matrix V has no inverse. Leave out constant or dependent columns, or "
            'pass metric_params={"VI": numpy.linalg.pinv(V)}.'
        ) from None

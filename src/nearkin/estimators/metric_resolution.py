"""Resolves scikit-learn's metric parameters, and builds the `Searcher` for them."""

import copy
import numbers
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric, pairwise_distances

from nearkin.array_types import AnyArray, Ints
from nearkin.engines.sparse import SPARSE_METRICS
from nearkin.errors import InputError, warn_user
from nearkin.masked_arrays import check_not_masked
from nearkin.search import metric_registry as registry
from nearkin.search import searcher_factory
from nearkin.search.searcher import IndexSearcher, Searcher
from nearkin.validation import MatrixCheck, check_distances, check_finite, check_no_infinity

_METRIC_NAMES = sorted({*registry.METRICS, *registry.METRIC_ALIASES, "precomputed", "pyfunc"})
# Up to this many columns scikit-learn would build a tree, and so pass a function rows of float64.
_MAX_TREE_FEATURES = 15


def resolve_metric(metric: Any, p: Any, metric_params: Any) -> tuple[Any, dict[str, Any]]:
    """Validate the parameters, and return `effective_metric_` and `effective_metric_params_`."""
    is_named = isinstance(metric, str) and metric in _METRIC_NAMES
    if not (is_named or callable(metric) or isinstance(metric, DistanceMetric)):
        raise InputError(
            f"metric must be a function, a DistanceMetric or one of {', '.join(_METRIC_NAMES)}, "
            f"not {metric!r}."
        )
    if not isinstance(metric_params, dict | None):
        raise InputError(f"metric_params must be a dict or None, not {metric_params!r}.")
    params = dict(metric_params or {})
    if isinstance(metric, str) and metric != "pyfunc":
        for name, value in params.items():
            check_not_masked(value, f"metric_params[{name!r}]")
    if "p" in params and p is not None:
        warn_user(
            "metric_params has its own p, so the estimator's p is ignored. "
            "Pass p=None to silence this.",
            SyntaxWarning,
        )
    if p is not None:
        _check_exponent(p)
    if metric not in ("minkowski", "p"):
        return metric, params
    p, w = _check_exponent(params.pop("p", p)), params.pop("w", None)
    if w is None and p in registry.METRIC_BY_EXPONENT:
        return registry.METRIC_BY_EXPONENT[p], params
    return "minkowski", {**params, "p": p, "w": w}


def is_python_metric(metric: Any) -> bool:
    """Return whether every distance is a Python call, which holds the GIL."""
    if isinstance(metric, str):
        return metric == "pyfunc"
    return callable(metric) or type(metric).__name__.startswith("PyFunc")


def get_value_check(metric: Any) -> MatrixCheck:
    """Return the check that rejects the values that are invalid under `metric`."""
    if metric == "precomputed":
        return check_distances
    return check_no_infinity if metric == "nan_euclidean" else check_finite


def fit_metric_params(
    metric: Any, params: dict[str, Any], rows: Any, active_mask: AnyArray | None
) -> dict[str, Any]:
    """Add the covariance that `metric` estimates from the rows, so that updates keep it."""
    has_params = any(value is not None for name, value in params.items() if name != "p")
    if has_params or metric not in ("seuclidean", "mahalanobis") or issparse(rows):
        return copy.deepcopy(params) if isinstance(metric, str) and metric != "pyfunc" else params
    active_rows = rows if active_mask is None else rows[active_mask]
    return {**params, "V": searcher_factory.estimate_covariance(active_rows, metric)}


def build_searcher(
    metric: Any,
    params: dict[str, Any],
    algorithm: str,
    threads: int | None,
    device: str,
    rows: Any,
    active_indices: Ints | None,
) -> Searcher:
    """Index `rows` under an effective metric. `ReferenceSet` supplies the last two arguments."""
    if isinstance(metric, DistanceMetric):
        name, params = inspect_distance_metric(metric)
        metric = name if name in (SPARSE_METRICS if issparse(rows) else _METRIC_NAMES) else metric
    if metric == "pyfunc":
        params = dict(params)
        if not callable(metric := params.pop("func", None)):
            raise InputError('metric="pyfunc" needs a function, as metric_params={"func": ...}.')
    if isinstance(metric, DistanceMetric):
        pairwise = partial(_compute_object_distances, metric)
        searcher = searcher_factory.create_pairwise_searcher(rows, pairwise, check_finite)
    elif callable(metric):
        is_narrow = rows.shape[1] <= _MAX_TREE_FEATURES
        as_float64 = is_narrow if algorithm == "auto" else algorithm != "brute"
        function = partial(metric, **params) if params else metric
        is_tree = algorithm == "ball_tree"
        searcher = searcher_factory.create_callable_searcher(rows, function, as_float64, is_tree)
    elif metric == "precomputed":
        searcher = searcher_factory.create_precomputed_searcher(rows, active_indices, threads)
    else:
        searcher = _build_named_searcher(metric, params, threads, device, rows)
    if device != "cpu" and not isinstance(searcher, IndexSearcher):
        raise InputError(
            f"The GPU searches dense rows under {', '.join(registry.INDEX_METRICS)} or "
            "correlation. Use device='cpu' for this metric."
        )
    return searcher


def _build_named_searcher(
    metric: str, params: dict[str, Any], threads: int | None, device: str, rows: Any
) -> Searcher:
    """Use a native searcher if it supports `params`, and otherwise `pairwise_distances`."""
    name = registry.METRIC_ALIASES.get(metric, metric)
    params = {key: value for key, value in params.items() if value is not None}
    if name != "minkowski":
        params.pop("p", None)
    if params.keys() <= set(registry.METRICS[name].parameters):
        return searcher_factory.create_searcher(rows, name, params, threads, device)
    pairwise = partial(_compute_named_distances, name, params)
    try:
        return searcher_factory.create_pairwise_searcher(rows, pairwise, get_value_check(name))
    except TypeError as error:
        raise InputError(
            f"Metric {metric!r} cannot measure these rows with the metric_params {sorted(params)}. "
            "Check their names, and that the rows are dense."
        ) from error


def _check_exponent(p: Any) -> Any:
    if not (isinstance(p, numbers.Real) and float(p) > 0):
        raise InputError(f"p must be a number above 0, not {p!r}.")
    return p


def inspect_distance_metric(metric: Any) -> tuple[str, dict[str, Any]]:
    """Return a `DistanceMetric`'s name and parameters, which only its pickled state exposes."""
    name = type(metric).__name__.lower().rpartition("distance")[0]
    if not type(metric).__module__.startswith("sklearn.") or name not in _METRIC_NAMES:
        return "", {}
    p, vector, matrix, *function = metric.__getstate__()
    if name == "pyfunc":
        return name, {"func": function[0], **function[1]}
    params_by_name = {
        "mahalanobis": {"VI": matrix},
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
    }
    return name, params_by_name.get(name, {})


def _compute_object_distances(metric: Any, queries: Any, rows: Any) -> AnyArray:
    dtype = np.float32 if type(metric).__name__.endswith("32") else np.float64
    return metric.pairwise(queries.astype(dtype), rows.astype(dtype))


def _compute_named_distances(
    name: str, params: dict[str, Any], queries: Any, rows: Any
) -> AnyArray:
    nan_policy = "allow-nan" if name == "nan_euclidean" else True
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    return pairwise_distances(queries, rows, name, ensure_all_finite=nan_policy, **params)

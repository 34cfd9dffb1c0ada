"""The registry of named metrics."""

import math
import numbers
from typing import Any, NamedTuple

from nearkin.errors import InputError
from nearkin.kernels import distance, pairwise
from nearkin.kernels.distance import Metric


class MetricSpec(NamedTuple):
    """The properties of a named metric."""

    # The keys of `metric_params` that `searcher_factory.create_searcher` supports.
    parameters: tuple[str, ...] = ()
    # Its representation in `kernels.distance`, if `Index` supports it.
    index_metric: Metric | None = None
    # Its formula in `kernels.pairwise`, if it tests only whether each value is 0.
    boolean_formula: int | None = None
    # Whether a column's influence on the distance grows with its variance.
    is_scale_sensitive: bool = False


def _create_norm_spec(kind: int, p: float, parameters: tuple[str, ...] = ()) -> MetricSpec:
    return MetricSpec(parameters, Metric(kind, p), is_scale_sensitive=True)


METRICS = {
    "euclidean": _create_norm_spec(distance.EUCLIDEAN, 2.0),
    "manhattan": _create_norm_spec(distance.MANHATTAN, 1.0),
    "minkowski": _create_norm_spec(distance.MINKOWSKI, 2.0, ("p", "w")),
    "chebyshev": _create_norm_spec(distance.CHEBYSHEV, math.inf),
    "cosine": _create_norm_spec(distance.COSINE, 2.0),
    "hamming": MetricSpec(index_metric=Metric(distance.HAMMING, 1.0)),
    "inner_product": MetricSpec(index_metric=Metric(distance.INNER_PRODUCT, 2.0)),
    "braycurtis": MetricSpec(),
    "canberra": MetricSpec(),
    "correlation": MetricSpec(is_scale_sensitive=True),
    "haversine": MetricSpec(),
    "mahalanobis": MetricSpec(("V", "VI")),
    "nan_euclidean": MetricSpec(("missing_values",), is_scale_sensitive=True),
    "seuclidean": MetricSpec(("V",), is_scale_sensitive=True),
    "sqeuclidean": MetricSpec(is_scale_sensitive=True),
    "dice": MetricSpec(boolean_formula=pairwise.DICE),
    "jaccard": MetricSpec(boolean_formula=pairwise.JACCARD),
    "rogerstanimoto": MetricSpec(boolean_formula=pairwise.ROGERS_TANIMOTO),
    "russellrao": MetricSpec(boolean_formula=pairwise.RUSSELL_RAO),
    "sokalmichener": MetricSpec(boolean_formula=pairwise.ROGERS_TANIMOTO),
    "sokalsneath": MetricSpec(boolean_formula=pairwise.SOKAL_SNEATH),
    "yule": MetricSpec(boolean_formula=pairwise.YULE),
}
# The other names that scikit-learn accepts. `Index` does not.
METRIC_ALIASES = {
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "l1": "manhattan",
    "l2": "euclidean",
    "p": "minkowski",
}
METRIC_BY_EXPONENT = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}

INDEX_METRICS = {name: spec.index_metric for name, spec in METRICS.items() if spec.index_metric}
# The metrics that test only whether values are equal, or whether they are 0.
EQUALITY_METRICS = (
    "hamming",
    *(name for name, spec in METRICS.items() if spec.boolean_formula is not None),
)
SCALE_SENSITIVE_METRICS = tuple(
    name
    for name in (*METRICS, *METRIC_ALIASES)
    if METRICS[METRIC_ALIASES.get(name, name)].is_scale_sensitive
)


def get_min_distance(name: Any) -> float:
    """Return the lowest distance that a metric can give."""
    return -math.inf if isinstance(name, str) and name == "inner_product" else 0.0


def parse_metric(name: Any, p: Any) -> Metric:
    """Return the kernels' representation of a metric of `Index`. Only "minkowski" reads `p`."""
    if not isinstance(name, str) or name not in INDEX_METRICS:
        raise InputError(
            f"Unknown metric {name!r}. Index has {', '.join(sorted(INDEX_METRICS))}; "
            "nearkin.NearestNeighbors has more."
        )
    if name != "minkowski":
        return INDEX_METRICS[name]
    if not isinstance(p, numbers.Real) or not float(p) > 0:
        raise InputError(f"The Minkowski exponent p must be a number above 0, not {p!r}.")
    if float(p) in METRIC_BY_EXPONENT:
        return INDEX_METRICS[METRIC_BY_EXPONENT[float(p)]]
    return Metric(distance.MINKOWSKI, float(p))

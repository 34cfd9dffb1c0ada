"""Fast, exact k-nearest-neighbor search, classification and regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nearkin.errors import InputError, LeakWarning, ModelFileError, OutlierWarning
from nearkin.version import get_version

if TYPE_CHECKING:
    from sklearn.neighbors import (
        VALID_METRICS,
        VALID_METRICS_SPARSE,
        KernelDensity,
        NearestCentroid,
        NeighborhoodComponentsAnalysis,
        sort_graph_by_row_values,
    )

    from nearkin.estimators.auto_knn import AutoKNNClassifier, AutoKNNRegressor
    from nearkin.estimators.classification import KNeighborsClassifier
    from nearkin.estimators.graphs import (
        KNeighborsTransformer,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from nearkin.estimators.knn_imputer import KNNImputer
    from nearkin.estimators.outlier_detection import LocalOutlierFactor
    from nearkin.estimators.radius_neighbors import (
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
    )
    from nearkin.estimators.regression import KNeighborsRegressor
    from nearkin.estimators.trees import BallTree, KDTree
    from nearkin.estimators.unsupervised import NearestNeighbors
    from nearkin.io.media_directory import read_directory
    from nearkin.loading import load
    from nearkin.search.index import Index

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "AutoKNNClassifier",
    "AutoKNNRegressor",
    "BallTree",
    "Index",
    "InputError",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KernelDensity",
    "LeakWarning",
    "LocalOutlierFactor",
    "ModelFileError",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "OutlierWarning",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "load",
    "radius_neighbors_graph",
    "read_directory",
    "sort_graph_by_row_values",
]

# The public names of `sklearn.neighbors` that nearkin does not replace.
_REEXPORTED_NAMES = (
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "KernelDensity",
    "NearestCentroid",
    "NeighborhoodComponentsAnalysis",
    "sort_graph_by_row_values",
)
# These and the estimators are imported on first use: Numba and scikit-learn are slow to load.
_MODULE_BY_NAME = {
    "BallTree": "nearkin.estimators.trees",
    "Index": "nearkin.search.index",
    "KDTree": "nearkin.estimators.trees",
    "load": "nearkin.loading",
    "read_directory": "nearkin.io.media_directory",
    **dict.fromkeys(_REEXPORTED_NAMES, "sklearn.neighbors"),
}
_LAZY_SUBMODULES = ("distributed", "plot")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return get_version()
    if name in _LAZY_SUBMODULES:
        return import_module(f"nearkin.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_MODULE_BY_NAME.get(name, "nearkin.estimators")), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

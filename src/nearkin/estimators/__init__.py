"""The estimators: scikit-learn's API over `neighbors` and `auto`.

A drop-in estimator holds one immutable `FittedState`, which an update replaces. Fitting, loading
and `refit` all build it from a `Snapshot` (see `base`). A self-tuning estimator holds an
`AutoModel`. Both kinds predict through a `neighbors.predictor.Predictor`, and are explained and
plotted through an `inspection.model_view.ModelView`.
"""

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
from nearkin.estimators.radius_neighbors import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from nearkin.estimators.regression import KNeighborsRegressor
from nearkin.estimators.unsupervised import NearestNeighbors

__all__ = [
    "AutoKNNClassifier",
    "AutoKNNRegressor",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

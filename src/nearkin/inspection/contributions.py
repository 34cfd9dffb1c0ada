"""Each input column's contribution to a prediction, for either kind of model."""

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.model import AutoModel
from nearkin.inspection.model_view import DropInModelView
from nearkin.inspection.shapley_estimator import (
    OutputFunction,
    ShapleyEstimator,
    fit_estimator,
    select_pool_indices,
)
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.transforms import compute_std

# Divided among the columns and added to their importances. A column of importance 0 may still
# matter for a rare value, and its effect would otherwise go to the other columns of its step.
_UNIFORM_PRIOR = 1e-3

# Models are immutable, so an entry is never stale.
_ESTIMATOR_CACHE: WeakKeyDictionary[AutoModel, ShapleyEstimator] = WeakKeyDictionary()


class ContributionModel:
    """A model's outputs, with their estimator. An output is a class probability, or the value."""

    def __init__(self, predict: OutputFunction, estimator: ShapleyEstimator) -> None:
        self._predict, self._estimator = predict, estimator

    def estimate_effects(
        self, features: FeatureTable, predicted: AnyArray
    ) -> tuple[Floats, Floats]:
        """Return the effects, rows x input columns, and each row's reference.

        `predicted` holds class indices, whose probabilities are explained, or values.
        """
        references = self._estimator.references
        indices = predicted if len(references) > 1 else np.zeros(len(predicted), np.int64)
        effects = self._estimator.estimate_effects(self._predict, features, indices)
        return effects, references[indices]


def _predict_auto(model: AutoModel, threads: int | None, features: FeatureTable) -> Floats:
    prediction = model.predict_all(features, None, threads)
    probabilities = prediction.probabilities
    return prediction.values[:, None] if probabilities is None else probabilities


def create_auto_contributions(model: AutoModel, threads: int | None) -> ContributionModel:
    """The first call for a model runs a few thousand predictions."""
    predict = partial(_predict_auto, model, threads)
    if (estimator := _ESTIMATOR_CACHE.get(model)) is None:
        source = model.dataset.table.to_source(select_pool_indices(model.dataset.targets))
        is_used = np.array([spec.is_used for spec in model.schema.columns])
        importances = (model.importances + model.variance_fractions) / 2
        priors = is_used * (importances + _UNIFORM_PRIOR / len(is_used))
        estimator = fit_estimator(predict, model.parse_features(source), priors)
        _ESTIMATOR_CACHE[model] = estimator
    return ContributionModel(predict, estimator)


def _predict_drop_in(view: DropInModelView, features: FeatureTable) -> Floats:
    matrix = features.table.numbers
    if view.classes is None:
        return view.predictor.predict(matrix, view.threads)[:, [view.output]]
    return view.predictor.predict_with_fractions(matrix, view.threads)[0][view.output]


def create_drop_in_contributions(view: DropInModelView) -> ContributionModel:
    """The rows of `view` must be dense, and not precomputed distances."""
    pool = view.get_features(select_pool_indices(view.targets))
    predict, numbers = partial(_predict_drop_in, view), np.nan_to_num(pool.table.numbers)
    variances = (numbers / compute_std(numbers)).var(axis=0)
    priors = variances / (variances.sum() or 1) + _UNIFORM_PRIOR / len(variances)
    return ContributionModel(predict, fit_estimator(predict, pool, priors))

"""Changes a fitted classifier's threshold or costs."""

from dataclasses import replace
from typing import Any

from nearkin.auto.model import AutoModel, ClassifierModel
from nearkin.tuning.decision_rule import check_rule_classes


def replace_decision_rule(model: ClassifierModel, threshold: Any, costs: Any) -> ClassifierModel:
    """Return a model that decides by `threshold` or `costs`, without a new search or fit."""
    settings = replace(model.settings, threshold=threshold, costs=costs)
    check_rule_classes(threshold, costs, model.classes)
    return decide_validation_rows(replace(model, settings=settings))


def decide_validation_rows[Model: AutoModel](model: Model) -> Model:
    """Recompute the validation predictions and score under the model's decision rule."""
    probabilities = model.validation.probabilities
    if not isinstance(model, ClassifierModel) or probabilities is None or not len(probabilities):
        return model
    y_pred = model.decide_classes(probabilities, probabilities.argmax(axis=1))
    validation = model.validation._replace(y_pred=y_pred)
    return replace(model, validation=validation, validation_score=validation.compute_score(True))

"""The report's tables of what a classifier decides: by threshold, or by class."""

from typing import NamedTuple

import numpy as np

from nearkin.auto.evaluation import Evaluation, get_binary_positive_class, list_thresholds
from nearkin.auto.model import ClassifierModel
from nearkin.formatting import format_list, format_threshold, quote_label
from nearkin.tuning.decision_rule import CostRule, ThresholdRule
from nearkin.tuning.metrics import DetectionRates, ThresholdRow, compute_class_rates

_MAX_CLASS_ROWS = 12


class DecisionSummary(NamedTuple):
    """`thresholds` is filled in for two classes, and `class_rates` for more."""

    rule_text: str
    positive_name: str | None
    thresholds: list[ThresholdRow]
    class_rates: list[tuple[str, DetectionRates]]


def summarize_decisions(
    model: ClassifierModel, evaluation: Evaluation, class_names: list[str]
) -> DecisionSummary:
    results, rule_text = evaluation.results, describe_decision_rule(model, class_names)
    if (positive_class := get_binary_positive_class(model)) is not None:
        thresholds = list_thresholds(model, results)
        return DecisionSummary(rule_text, class_names[positive_class], thresholds, [])
    sizes = np.bincount(results.y_true, minlength=len(class_names))[: len(class_names)]
    rule = model.decision_rule
    has_cost = rule.costs != 1 if isinstance(rule, CostRule) else np.zeros(len(sizes), bool)
    listed = np.sort(np.lexsort((-sizes, ~has_cost))[:_MAX_CLASS_ROWS])
    class_rates = [(class_names[index], compute_class_rates(results, index)) for index in listed]
    return DecisionSummary(rule_text, None, [], class_rates)


def describe_decision_rule(model: ClassifierModel, class_names: list[str]) -> str:
    """Return what the model predicts, as the object of a sentence."""
    if (rule := model.decision_rule) is None:
        return "the most probable class"
    if isinstance(rule, ThresholdRule):
        name, threshold = quote_label(class_names[rule.class_index]), rule.threshold
        return f"{name} from a probability of {format_threshold(threshold)}"
    costs = [
        f"{rule.costs[index]:g} for {quote_label(class_names[index])}"
        for index in np.flatnonzero(rule.costs != 1)
    ]
    if (rule.costs == 1).any():
        costs.append("1 for any other class" if costs else "1")
    return f"the class of the lowest expected cost, where a miss costs {format_list(costs)}"

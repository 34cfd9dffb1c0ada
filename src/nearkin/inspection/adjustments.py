"""The steps from the neighbors' targets to the prediction.

`indices` are reference row indices in the engine, and `query` is a query index.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.formatting import format_fractions, format_list, format_value, to_json_value
from nearkin.inspection.neighbor_recorder import WeightedNeighbors
from nearkin.neighbors.voting import mark_top_votes
from nearkin.preprocessing.additive_model import Trend
from nearkin.tuning.calibration import Calibration
from nearkin.tuning.decision_rule import DecisionRule, ThresholdRule

_TIE_RULES = {
    "nearest": "the class with the nearest member wins, or else the first in order",
    "first": "the first class in order wins",
}


class Adjustment(NamedTuple):
    """A step between the neighbors' vote and the prediction."""

    # "trend", "range", "tie break", "calibration", "threshold" or "costs".
    name: str
    # A number, or a dict from each label to its fraction.
    before: Any
    after: Any
    # The step as a sentence.
    text: str
    # The values needed to reproduce the step.
    parameters: dict[str, Any]


class Decisions(NamedTuple):
    """A decision rule, and its input and output for each query, exactly as `predict` has them."""

    rule: DecisionRule
    probabilities: Floats
    class_indices: Ints

    def create_adjustment(self, query: int, classes: AnyArray) -> Adjustment:
        rule, probabilities = self.rule, self.probabilities[query]
        winner = to_json_value(classes[self.class_indices[query]])
        before = _to_label_dict(classes, probabilities)
        if isinstance(rule, ThresholdRule):
            label, probability = (
                to_json_value(classes[rule.class_index]),
                probabilities[rule.class_index],
            )
            text = (
                f"the probability of {format_value(label)}, "
                f"{_format_beside(probability, rule.threshold)}, "
                f"{'reaches' if probability >= rule.threshold else 'is below'} the threshold of "
                f"{100 * rule.threshold:.12g}%, so {format_value(winner)} is predicted."
            )
            parameters = {"class": label, "threshold": rule.threshold, "winner": winner}
            return Adjustment("threshold", before, before, text, parameters)
        products = probabilities * rule.costs
        terms = [
            f"{format_value(to_json_value(classes[index]))} "
            f"{probabilities[index]:.4g} x {rule.costs[index]:g} = {products[index]:.4g}"
            for index in np.argsort(-products, kind="stable")
        ]
        text = (
            f"probability times the cost of missing the class is {format_list(terms, 3)}. "
            f"The highest wins, so {format_value(winner)} is predicted."
        )
        parameters = {"costs": _to_label_dict(classes, rule.costs), "winner": winner}
        return Adjustment("costs", before, _to_label_dict(classes, products), text, parameters)


def _format_beside(probability: float, threshold: float) -> str:
    """Format a percentage with enough decimals that it compares with `threshold` as it should."""
    for decimals in range(1, 16):
        rounded = round(float(probability), decimals + 2)
        if rounded > 0 and (rounded >= threshold) == (probability >= threshold):
            break
    return f"{probability:.{decimals}%}"


@dataclass(frozen=True)
class ClassificationOutcomes:
    """A classifier's class index for each reference row, and the winner of each query's vote."""

    classes: AnyArray
    class_indices: Ints
    predicted_classes: Ints
    tie_break: str
    calibration: Calibration | None = None
    # Maps rows of vote fractions, and their predicted classes, to probabilities.
    calibrate_votes: Callable[[Floats, Ints], Floats] | None = None
    class_weights: Floats | None = None
    # If given, these replace `predicted_classes` as the predictions.
    decisions: Decisions | None = None

    def describe_class_weighting(
        self, query: int, neighbors: WeightedNeighbors
    ) -> dict[str, Any] | None:
        """Return the class weights, and the vote and probabilities with those divided out.

        Return None if all classes have the same weight.
        """
        if (class_weights := self.class_weights) is None or not np.ptp(class_weights):
            return None
        probabilities = np.array(list(self.compute_probabilities(query, neighbors).values()))
        weights = neighbors.weights / class_weights[self.class_indices[neighbors.indices]]
        # Bayes' rule: the weights acted as a change of the class priors.
        frequencies = probabilities / np.where(class_weights > 0, class_weights, np.inf)
        frequencies /= frequencies.sum()
        return {
            "class_weights": _to_label_dict(self.classes, class_weights),
            "unweighted_vote": self.compute_vote(neighbors.indices, weights / weights.sum()),
            "unweighted_probabilities": _to_label_dict(self.classes, frequencies),
        }

    def get_prediction(self, query: int) -> Any:
        indices = self.decisions.class_indices if self.decisions else self.predicted_classes
        return self.classes[indices[query]]

    def get_targets(self, indices: Ints) -> AnyArray:
        return self.classes[self.class_indices[indices]]

    def adjust_targets(self, query: int, indices: Ints) -> None:
        return None

    def compute_vote(self, indices: Ints, weights: Floats) -> dict[Any, float]:
        """Sum the weights by class, for the classes that occur at `indices`."""
        class_indices, codes = np.unique(self.class_indices[indices], return_inverse=True)
        return _to_label_dict(self.classes[class_indices], np.bincount(codes, weights))

    def compute_probabilities(self, query: int, neighbors: WeightedNeighbors) -> dict[Any, float]:
        if self.decisions:  # Summing the weights again could round across a threshold.
            return _to_label_dict(self.classes, self.decisions.probabilities[query])
        votes = self._compute_fractions(neighbors)
        if self.calibrate_votes:
            votes = self.calibrate_votes(votes[None], self.predicted_classes[query, None])[0]
        return _to_label_dict(self.classes, votes)

    def list_adjustments(self, query: int, neighbors: WeightedNeighbors) -> list[Adjustment]:
        steps, vote = [], self.compute_vote(neighbors.indices, neighbors.weights)
        tied = self.classes[mark_top_votes(self._compute_fractions(neighbors))]
        if len(tied) > 1:
            label = to_json_value(self.classes[self.predicted_classes[query]])
            rule = _TIE_RULES[self.tie_break]
            text = f"{len(tied)} classes are tied, and {rule}: {format_value(label)}."
            labels = list(map(to_json_value, tied))
            parameters = {"rule": self.tie_break, "tied": labels, "winner": label}
            steps.append(Adjustment("tie break", vote, vote, text, parameters))
        if self.calibration:
            after = self.compute_probabilities(query, neighbors)
            text = f"on held-out rows, a vote like this meant {format_fractions(after)}."
            if weighting := self.describe_class_weighting(query, neighbors):
                text = (
                    f"with the class weights, the probabilities are {format_fractions(after)}. "
                    "Without them, the frequencies to expect after a vote like this are "
                    f"{format_fractions(weighting['unweighted_probabilities'])}."
                )
            parameters = {
                "cushion": self.calibration.smoothing,
                "power": self.calibration.inverse_temperature,
                "doubt": self.calibration.uniform_weight,
            }
            steps.append(Adjustment("calibration", vote, after, text, parameters))
        if self.decisions:
            steps.append(self.decisions.create_adjustment(query, self.classes))
        return steps

    def _compute_fractions(self, neighbors: WeightedNeighbors) -> AnyArray:
        class_indices = self.class_indices[neighbors.indices]
        return np.bincount(class_indices, neighbors.weights, len(self.classes))


def _to_label_dict(labels: AnyArray, values: AnyArray) -> dict[Any, float]:
    return dict(zip(map(to_json_value, labels), values.tolist(), strict=True))


class TrendCorrection(NamedTuple):
    """A trend, its weight, and its value at each reference row and each query."""

    trend: Trend
    weight: float
    reference_trends: Floats
    query_trends: Floats

    def adjust_targets(self, targets: Floats, indices: Ints, query: int) -> Floats:
        """Shift `targets` along the trend to the query. Unlike `add_trend`, this does not clip."""
        trend, query_trend = self.trend, self.query_trends[query, None]
        detrended = trend.remove_trend(targets, self.reference_trends[indices], self.weight)
        # A target that is detrended at the query's own trend value is restored to itself.
        differences = detrended - trend.remove_trend(targets, query_trend, self.weight)
        return targets + trend.scale_differences(differences, query_trend, self.weight)


@dataclass(frozen=True)
class RegressionOutcomes:
    """A regressor's targets by reference row index, and its prediction for each query."""

    get_targets: Callable[[Ints], Floats]
    predictions: Floats
    trend_correction: TrendCorrection | None = None

    def get_prediction(self, query: int) -> float:
        return float(self.predictions[query])

    def adjust_targets(self, query: int, indices: Ints) -> Floats | None:
        if self.trend_correction is None:
            return None
        return self.trend_correction.adjust_targets(self.get_targets(indices), indices, query)

    def compute_vote(self, indices: Ints, weights: Floats) -> float:
        """Return the weighted mean target, or the unweighted one if `weights` sum to 0."""
        targets = self.get_targets(indices)
        return float(np.average(targets, weights=weights if weights.sum() else None))

    def compute_probabilities(self, query: int, neighbors: WeightedNeighbors) -> None:
        return None

    def describe_class_weighting(self, query: int, neighbors: WeightedNeighbors) -> None:
        return None

    def list_adjustments(self, query: int, neighbors: WeightedNeighbors) -> list[Adjustment]:
        if (correction := self.trend_correction) is None:
            return []
        indices, weights = neighbors.indices, neighbors.weights
        low, high = float(correction.trend.min_target), float(correction.trend.max_target)
        before, prediction = self.compute_vote(indices, weights), self.get_prediction(query)
        adjusted_targets = correction.adjust_targets(self.get_targets(indices), indices, query)
        after = float(weights @ adjusted_targets)
        if is_in_range := low <= after <= high:
            after = prediction  # They differ only by rounding.
        text = (
            "each neighbour's target is adjusted for how its row differs from this one. That "
            f"{'adds' if after >= before else 'takes off'} {format_value(abs(after - before))}, "
            f"which gives {format_value(after)}."
        )
        steps = [Adjustment("trend", before, after, text, {})]
        if not is_in_range:
            bounds = f"{format_value(low)} to {format_value(high)}"
            text = f"a prediction stays among the training targets, {bounds}."
            steps.append(Adjustment("range", after, prediction, text, {"low": low, "high": high}))
        return steps


Outcomes = ClassificationOutcomes | RegressionOutcomes

"""Declares --threshold and --cost, which change how a classifier decides, without a new fit."""

import functools
import math
from typing import TYPE_CHECKING, Any, cast

import click

from nearkin.cli.options import CommandFunction, compose_decorators, create_option_group
from nearkin.cli.settings_options import parse_decimal
from nearkin.errors import InputError

if TYPE_CHECKING:
    from nearkin.cli.model_loading import PredictingModel

# The values of the settings `threshold` and `costs`. It is empty if neither option is given.
type DecisionOptions = dict[str, Any]


def _parse_assignments(
    option: str, texts: tuple[str, ...], limit: float, expected: str
) -> dict[str, float] | None:
    """Parse CLASS=NUMBER arguments, with numbers in (0, `limit`). "none" gives None."""
    if [text.lower() for text in texts] in ([], ["none"]):
        return None
    values: dict[str, float] = {}
    for text in texts:
        label, _, number = (part.strip() for part in text.rpartition("="))
        if not label or not 0 < parse_decimal(number) < limit:
            raise click.BadParameter(f'"{text}" is not {expected}.', param_hint=option)
        if label in values:
            raise click.BadParameter(f'"{label}" is given twice.', param_hint=option)
        values[label] = parse_decimal(number)
    return values


def _parse_options(thresholds: tuple[str, ...], costs: tuple[str, ...]) -> DecisionOptions:
    if len(thresholds) > 1:
        raise click.UsageError("Give --threshold once. For more than two classes, use --cost.")
    expected_threshold = "a class and a probability between 0 and 1, such as bad=0.1 or bad=10%"
    expected_cost = "a class and a cost above 0, such as bad=8"
    values = {
        "threshold": _parse_assignments("--threshold", thresholds, 1, expected_threshold),
        "costs": _parse_assignments("--cost", costs, math.inf, expected_cost),
    }
    if all(values.values()):
        raise click.UsageError("--threshold and --cost each determine the class. Omit one.")
    return values if thresholds or costs else {}


def decision_options(command: CommandFunction) -> CommandFunction:
    """Add --threshold and --cost. The command receives them as `decision`."""

    @functools.wraps(command)
    def wrapper(threshold: tuple[str, ...], cost: tuple[str, ...], **kwargs: Any) -> None:
        command(decision=_parse_options(threshold, cost), **kwargs)

    option = create_option_group("Decisions (fit and update save them; none removes a saved one)")
    threshold_help = "For two classes: predict CLASS from this probability on, as in bad=0.1."
    cost_help = "The cost of missing a class, as in bad=8. Others cost 1. May be repeated."
    return compose_decorators(
        option("--threshold", multiple=True, metavar="CLASS=P", help=threshold_help),
        option("--cost", multiple=True, metavar="CLASS=COST", help=cost_help),
    )(wrapper)


def apply_decision_options[Model: PredictingModel](
    model: Model, decision: DecisionOptions
) -> Model:
    """Replace the saved threshold or costs of `model`, if either option was given."""
    if not decision:
        return model
    from nearkin.auto.decisions import replace_decision_rule
    from nearkin.auto.model import ClassifierModel

    option = "--cost" if decision["costs"] else "--threshold"
    if model.classes is None:
        raise click.UsageError(f"{option} does not apply: this model predicts numbers. Drop it.")
    if not isinstance(model, ClassifierModel):
        raise InputError(
            f"{option} needs calibrated probabilities, which a KNeighborsClassifier does not have. "
            "Make a model with nearkin fit."
        )
    try:
        return cast(Model, replace_decision_rule(model, **decision))
    except InputError as error:
        raise click.UsageError(str(error)) from None

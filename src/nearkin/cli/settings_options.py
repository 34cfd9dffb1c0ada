"""Declares the hyperparameters of the self-tuning model as options of `fit`.

The choices repeat those of the library, whose modules are too slow to import for --help.
"""

import functools
import math
import re
from typing import Any

import click

from nearkin.cli.options import compose_decorators, create_option_group

METRICS = ("euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "hamming")
WEIGHTS = ("uniform", "distance", "gaussian", "triangular", "epanechnikov", "biweight", "tricube")
SCALES = ("standard", "minmax", "robust", "quantile", "none")
MISSING_STRATEGIES = ("median", "neighbors", "drop")
SCORINGS = ("accuracy", "balanced_accuracy", "f1", "roc_auc", "log_loss", "rmse", "mae")

# Each value costs a pass over the validation rows.
_MAX_K_COUNT = 1000

_create_option = create_option_group("Settings (chosen by validation, unless given)")
_create_auto_option = functools.partial(_create_option, default="auto")


class _PositiveNumber(click.ParamType):  # type: ignore[type-arg]
    """A positive number, "auto", or one of `keywords`."""

    name = "number"

    def __init__(self, expected: str, is_integer: bool = False, **keywords: Any) -> None:
        self._expected, self._is_integer = expected, is_integer
        self._keywords = {"auto": "auto", **keywords}

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        text = str(value).strip().lower()
        if text in self._keywords:
            return self._keywords[text]
        number = int(text) if text.isdecimal() else parse_decimal(text)
        if number > 0 and (text.isdecimal() or not self._is_integer):
            return number
        self.fail(f'"{value}" is not {self._expected}.', param)


def parse_decimal(text: str) -> float:
    """Parse a number with either decimal separator, or a percentage. Other text gives NaN."""
    try:
        return float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def parse_coverage(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """Parse the value of --coverage."""
    if text is not None and not 0 < parse_decimal(text) < 1:
        raise click.BadParameter(f'"{text}" is not a fraction between 0 and 1, such as 0.9 or 90%.')
    return None if text is None else parse_decimal(text)


def parse_quantiles(context: click.Context, option: click.Parameter, text: str | None) -> list[Any]:
    """Parse the value of --quantiles. Duplicates are dropped."""
    tokens = [] if text is None else text.split(",")
    return list(dict.fromkeys(parse_coverage(context, option, token) for token in tokens))


def _parse_k_values(_: click.Context, __: click.Parameter, text: str) -> Any:
    if text.lower() in ("auto", "sqrt"):
        return text.lower()
    k_values: list[int] = []
    for token in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})(?:(?:-|\.\.)([0-9]{1,9}))?\s*", token)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise click.BadParameter(
                f'"{text}" is not a number such as 5, a list such as 3,5,9, a range such as 1-50, '
                "sqrt or auto."
            )
        k_values += range(int(match[1]), int(match[2] or match[1]) + 1)[: _MAX_K_COUNT + 1]
    if len(k_values) > _MAX_K_COUNT:
        raise click.BadParameter(f"Give at most {_MAX_K_COUNT:,} values to choose from.")
    return k_values if len(k_values) > 1 else k_values[0]


def _parse_class_weights(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    if texts in ((), ("balanced",)):
        return texts[0] if texts else None
    weights = {}
    for text in texts:
        label, _equals, weight = text.rpartition("=")
        if not label or not 0 <= parse_decimal(weight) < math.inf:
            raise click.BadParameter(f'"{text}" is not like default=5, or balanced alone.')
        weights[label.strip()] = parse_decimal(weight)
    return weights


def _create_choice_option(name: str, choices: tuple[str, ...], description: str) -> Any:
    choice = click.Choice(["auto", *choices], case_sensitive=False)
    text = f"{description}: {', '.join(choices[:-1])} or {choices[-1]}."
    return _create_auto_option(name, type=choice, metavar="NAME", help=text)


def _create_flag_option(name: str, description: str) -> Any:
    def convert_flag(_: click.Context, __: click.Parameter, value: bool | None) -> bool | str:
        return "auto" if value is None else value

    flags = f"--{name}/--no-{name}"
    return _create_option(flags, default=None, callback=convert_flag, help=description)


# Each option's name is that of a field of `Settings`.
settings_options = compose_decorators(
    _create_auto_option(
        "-k",
        "--k",
        callback=_parse_k_values,
        metavar="K",
        help="Neighbours that vote: 5; some to choose from, as 3,5,9 or 1-50; or sqrt.",
    ),
    _create_choice_option("--metric", METRICS, "The distance"),
    _create_auto_option(
        "--p", type=_PositiveNumber("a number above 0"), help="The exponent of minkowski."
    ),
    _create_choice_option("--weights", WEIGHTS, "How votes fall with distance"),
    _create_choice_option("--scale", SCALES, "How columns are scaled"),
    _create_choice_option("--missing", MISSING_STRATEGIES, "What to do about missing values"),
    _create_option(
        "--missing-value",
        "missing_values",
        multiple=True,
        callback=lambda _context, _parameter, values: list(values) or None,
        metavar="VALUE",
        help="A code for a missing value, such as -999. May be repeated. The model keeps it.",
    ),
    _create_auto_option(
        "--select",
        type=_PositiveNumber("a number of columns", is_integer=True, none=None),
        metavar="N",
        help="Keep only the N most useful columns.",
    ),
    _create_auto_option(
        "--pca",
        type=_PositiveNumber("a number of components, or a fraction such as 0.95", none=None),
        metavar="N",
        help="Keep N principal components, or a fraction of the variance such as 0.95.",
    ),
    _create_flag_option("learn-distance", "Learn the distance from the target."),
    _create_flag_option(
        "trend", "For numbers: correct each neighbour for how it differs from the new row."
    ),
    _create_auto_option(
        "--effort",
        type=click.Choice(["auto", "fast"], case_sensitive=False),
        metavar="NAME",
        help="fast: fit in about half the time, without boosted trees, and lose some accuracy.",
    ),
    _create_choice_option("--scoring", SCORINGS, "What the choices aim at"),
    _create_option(
        "--class-weight",
        multiple=True,
        callback=_parse_class_weights,
        metavar="CLASS=WEIGHT",
        help="Make a class count more. May be repeated. Or: balanced.",
    ),
    _create_option("--clean", is_flag=True, help="Exclude suspected label errors from the vote."),
    _create_option("--condense", is_flag=True, help="Let only a representative subset vote."),
    _create_option(
        "--random-state",
        "--seed",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Seeds the random choices.  [default: 0]",
    ),
)

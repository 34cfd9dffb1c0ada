"""The validated parameters of a self-tuning model, and the candidates that they allow."""

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.engines.device import parse_device
from nearkin.errors import InputError
from nearkin.neighbors.distance_weights import WEIGHTINGS
from nearkin.parameter_names import format_parameter
from nearkin.search.index import Index
from nearkin.search.metric_registry import get_min_distance, parse_metric
from nearkin.tables.invalid_cells import INVALID_POLICIES
from nearkin.tables.sentinels import normalize_missing_values
from nearkin.tuning.decision_rule import check_rule_parameters
from nearkin.tuning.losses import get_loss
from nearkin.validation import as_count, check_choice

SCALING_METHODS = ("auto", "standard", "minmax", "robust", "quantile", "none")
EFFORT_LEVELS = ("auto", "fast")
IMPUTATION_METHODS = ("auto", "median", "neighbors", "drop")


def is_auto(value: Any) -> bool:
    """Return whether `value`, which may be an array, is the string "auto"."""
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class Settings:
    """See `AutoKNNClassifier` for the parameters. The constructor validates them."""

    task: str
    k: Any = "auto"
    metric: str = "auto"
    p: Any = "auto"
    weights: Any = "auto"
    scale: str = "auto"
    missing: str = "auto"
    select: Any = "auto"
    pca: Any = "auto"
    learn_distance: Any = "auto"
    trend: Any = "auto"
    effort: str = "auto"
    scoring: str = "auto"
    class_weight: Any = None
    threshold: Mapping[Any, float] | None = None
    costs: Mapping[Any, float] | None = None
    clean: bool = False
    condense: bool = False
    roles: Mapping[Any, str] | None = None
    encoders: Any = None
    missing_values: Any = None
    on_invalid: str = "error"
    random_state: Any = 0
    threads: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        parse_device(self.device)
        check_choice(self.scale, "scale", SCALING_METHODS)
        check_choice(self.missing, "missing", IMPUTATION_METHODS)
        check_choice(self.effort, "effort", EFFORT_LEVELS)
        check_choice(self.on_invalid, "on_invalid", INVALID_POLICIES)
        _check_encoders(self.encoders)
        normalize_missing_values(self.missing_values)
        check_rule_parameters(self.threshold, self.costs)
        if self.weights is not None and not callable(self.weights):
            check_choice(self.weights, "weights", ("auto", *WEIGHTINGS), "a function or ")
        for name in ("learn_distance", "trend"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                check_choice(getattr(self, name), name, ["auto"], "True, False or ")
        for name in ("clean", "condense"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        get_loss(self.scoring, self.task == "classification")
        for metric in self.list_metrics():
            parse_metric(*metric)
        if get_min_distance(self.metric) < 0:
            raise InputError(
                "The self-tuning model needs distances of 0 or more, but those of "
                f"{format_parameter('metric', self.metric)} can be negative. Choose another metric."
            )
        self._parse_k_values(), self.get_select_count(), self.get_pca_components()
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            self.create_rng()  # Drawing from a generator would advance its state.
        is_projected = self.get_pca_components() or _is_enabled(self.learn_distance)
        if self.metric == "hamming" and is_projected:
            raise InputError(
                f"{format_parameter('metric', 'hamming')} compares untransformed values, so it "
                f"cannot be combined with {format_parameter('pca')} or "
                f"{format_parameter('learn_distance', True)}. Remove one of them."
            )

    @property
    def sentinels(self) -> tuple[str, ...]:
        """The entries of `missing_values`, as text."""
        return normalize_missing_values(self.missing_values)

    @property
    def selects_instances(self) -> bool:
        """Whether `clean` or `condense` excludes rows from the index."""
        return bool(self.clean or self.condense)

    @property
    def is_thorough(self) -> bool:
        """Whether to boost trees and extend NCA. That needs a learned distance on all columns."""
        is_reduced = self.get_select_count() or self.get_pca_components()
        return self.effort != "fast" and self.list_learn_options()[0] and not is_reduced

    def build_index(self, embeddings: AnyArray, metric: tuple[str, float]) -> Index:
        return Index(embeddings, *metric, threads=self.threads, device=self.device)

    def list_metrics(self) -> list[tuple[str, float]]:
        """List the candidate (name, p) pairs, the preferred one first."""
        if not is_auto(self.metric) and self.metric != "minkowski":
            return [(self.metric, 1 if self.metric == "manhattan" else 2)]
        return [("euclidean", 2), ("manhattan", 1)] if is_auto(self.p) else [("minkowski", self.p)]

    def list_learn_options(self) -> list[bool]:
        """List the candidate values of `learn_distance`, the preferred one first."""
        if self.metric == "hamming":
            return [False]
        return [True, False] if is_auto(self.learn_distance) else [bool(self.learn_distance)]

    def list_trend_weights(self) -> list[float]:
        if self.task == "classification" or not self.trend:
            return [0.0]
        return [0.5, 1.0] if _is_enabled(self.trend) else [0.0, 0.5, 1.0]

    def list_k_values(self, row_count: int, class_count: int) -> list[int] | None:
        """List the candidate values of k, or return None for `k="auto"`."""
        if isinstance(self.k, str) and self.k == "sqrt":
            root = round(math.sqrt(row_count))
            if class_count == 2 and root % 2 == 0:
                root += 1 if root * root <= row_count else -1
            return [root]
        k_values = self._parse_k_values()
        if k_values and k_values[0] > row_count:
            name, k = format_parameter("k"), k_values[0]
            raise InputError(
                f"{name} is {k}, but there are only {row_count} training rows. Lower {name}."
            )
        return k_values and [k for k in k_values if k <= row_count]

    def get_select_count(self) -> int | None:
        """Return the number of columns to select, or None if it is not fixed."""
        is_unset = self.select is None or is_auto(self.select)
        return None if is_unset else as_count(self.select, "select")

    def get_pca_components(self) -> int | float | None:
        """Return a number of principal components, a fraction of the variance, or None."""
        if self.pca is None or is_auto(self.pca):
            return None
        if isinstance(self.pca, numbers.Integral):
            return as_count(self.pca, "pca")
        if not (isinstance(self.pca, numbers.Real) and 0 < float(self.pca) <= 1):
            raise InputError(
                f"{format_parameter('pca')} must be a number of components or a fraction of the "
                f"variance such as 0.95, not {self.pca!r}. To disable it, pass "
                f"{format_parameter('pca', None)}."
            )
        return float(self.pca)

    def create_rng(self) -> np.random.Generator:
        state = self.random_state
        try:
            seed = state.randint(2**31) if isinstance(state, np.random.RandomState) else state
            # A child stream, or data generated from the same seed would correlate with the folds.
            return np.random.default_rng(seed).spawn(1)[0]
        except TypeError, ValueError:
            raise InputError(
                f"random_state must be a non-negative integer or None, not {state!r}."
            ) from None

    def _parse_k_values(self) -> list[int] | None:
        if isinstance(self.k, str):
            check_choice(self.k, "k", ("auto", "sqrt"), "an integer, a list of integers or ")
            return None
        return parse_k_values(self.k)


def parse_k_values(values: Any) -> list[int]:
    """Return an integer or an iterable of integers as a sorted list of distinct values."""
    k_values = {as_count(k, "k") for k in (values if isinstance(values, Iterable) else [values])}
    if not k_values:
        raise InputError("k is an empty list. Pass at least one value.")
    return sorted(k_values)


def _check_encoders(encoders: Any) -> None:
    names = encoders.values() if isinstance(encoders, Mapping) else [encoders]
    if not all(name is None or isinstance(name, str | os.PathLike) for name in names):
        raise InputError(
            "encoders must be the name or the directory of a pretrained model, or a dict such as "
            f'{{"photo": "facebook/dinov2-small"}}, not {encoders!r}.'
        )


def _is_enabled(value: Any) -> bool:
    return not is_auto(value) and bool(value)

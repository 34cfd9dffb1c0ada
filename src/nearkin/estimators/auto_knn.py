"""The self-tuning classifier and regressor, with scikit-learn's API."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from nearkin.array_types import AnyArray, Floats
from nearkin.auto.decisions import replace_decision_rule
from nearkin.auto.model import ClassifierModel, RegressorModel
from nearkin.engines.row_ids import get_write_lock
from nearkin.estimators.auto_base import AutoKNNBase, create_model_property
from nearkin.estimators.input_validation import resolve_n_jobs
from nearkin.estimators.persistence import (
    register_estimator,
)
from nearkin.storage.atomic_file import StrPath
from nearkin.tuning.conformal import check_coverage
from nearkin.tuning.decision_rule import RULE_PARAMETERS
from nearkin.tuning.quantiles import parse_quantile_levels


@register_estimator("AutoKNNClassifier")
class AutoKNNClassifier(ClassifierMixin, AutoKNNBase):
    """A k-NN classifier that takes a raw table and tunes itself.

    Every setting that is "auto" is chosen by validation on the training rows.

    Parameters
    ----------
    k : "auto", int, list or range, or "sqrt"
        The number of neighbors, values to choose from, or the square root of the number of rows.
    metric, p
        Any metric of `Index`. "hamming" compares the columns' own values.
    weights : "auto", or as in `KNeighborsClassifier`
    scale : "auto", "standard", "minmax", "robust", "quantile" or "none"
    missing : "auto", "median", "neighbors" or "drop"
    select : "auto", int or None
        The number of most informative columns to keep.
    pca : "auto", int, float or None
        The number of principal components to keep, or the fraction of the variance.
    learn_distance : "auto" or bool
        Whether column weights and mixing are learned, so that irrelevant columns stop counting.
    effort : "auto" or "fast"
        "fast" fits in about half the time: it boosts no trees, and learns the distance briefly.
    scoring : "auto", "accuracy", "balanced_accuracy", "f1", "roc_auc" or "log_loss"
        The validation score that tuning optimizes.
    class_weight : dict, "balanced" or None
    threshold : dict or None
        For two classes. With {"bad": 0.1}, "bad" is predicted if its probability is at least 0.1.
    costs : dict or None
        The cost of missing each class, 1 by default, as in {"bad": 8}. The class with the lowest
        expected cost is predicted. Neither `threshold` nor `costs` changes `predict_proba`, and
        `set_params` changes either without a new fit.
    clean : bool
        Whether rows with a suspected label error are excluded from the vote.
    condense : bool
        Whether only prototypes vote: at most a quarter of the rows.
    roles : dict or None
        Overrides the inferred role of some columns, as in {"zip": "category"} or
        {"photo": "image"}. A path is opened only in a column of a declared role.
    encoders : dict, str or None
        The Hugging Face name or the directory of a pretrained model, by column, as in
        {"photo": "facebook/dinov2-small"}. One name applies to all text and media columns.
    missing_values : number, str, list or None
        Values that stand for a missing value in any column or in the target, such as -999.
    on_invalid : "error" or "missing"
        Whether cells that cannot be parsed raise an error, or are missing values with a warning.
    random_state : int or None
    n_jobs : int or None
        The threads to use. None means all allowed cores.
    device : "cpu", "cuda" or "cuda:N"
        Where neighbors are searched.

    Attributes
    ----------
    classes_ : array
    k_, metric_, p_, weights_, learn_distance_
        What was chosen.
    columns_ : dict
        For each column's name, its `role` and the `reason` for it.
    feature_importances_ : array
        Each input column's fraction of the increase in held-out loss when its values are shuffled.
    k_curve_ : dict of arrays
        "k", "train_error" and "validation_error".
    validation_score_, baseline_score_ : float
        The accuracy to expect on new rows, and that of always predicting the majority class.
    validation_metrics_ : dict
        More metrics of the validation rows, such as "roc_auc", "log_loss" and "recall".
    time_column_ : str or None
        The column by which validation ran forward.
    half_life_ : float or None
        The age that halves a row's vote: in days for dates, or else in the unit of that column.
    near_duplicate_groups_ : int
        The number of groups, if validation detected near-duplicates and held them out together.
    rows_left_out_ : dict
        How many rows were not used, by reason.

    Examples
    --------
    >>> rows = [[1.0, "red"], [1.2, "red"], [None, "red"], [5.0, "blue"], [5.5, "blue"], [6, None]]
    >>> model = AutoKNNClassifier().fit(rows, ["small"] * 3 + ["large"] * 3)
    >>> model.predict([[1.1, "red"], [5.2, "blue"]]).tolist()
    ['small', 'large']
    """

    _task = "classification"
    _model: ClassifierModel
    classes_ = create_model_property(lambda model: model.classes)

    def __init__(
        self,
        k: Any = "auto",
        *,
        metric: str = "auto",
        p: float | str = "auto",
        weights: Any = "auto",
        scale: str = "auto",
        missing: str = "auto",
        select: int | str | None = "auto",
        pca: float | str | None = "auto",
        learn_distance: bool | str = "auto",
        effort: str = "auto",
        scoring: str = "auto",
        class_weight: Any = None,
        threshold: Mapping[Any, float] | None = None,
        costs: Mapping[Any, float] | None = None,
        clean: bool = False,
        condense: bool = False,
        roles: Mapping[Any, str] | None = None,
        encoders: Mapping[Any, StrPath] | StrPath | None = None,
        missing_values: Any = None,
        on_invalid: str = "error",
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        _store_parameters(self, locals())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in RULE_PARAMETERS:
            self._set_rule_parameters({name: value})
        else:
            super().__setattr__(name, value)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `threshold`, `costs` and `on_invalid` take effect without a new fit."""
        rule_parameters = {name: params.pop(name) for name in RULE_PARAMETERS if name in params}
        super().set_params(**params)
        if rule_parameters:  # Together, so that one can replace the other.
            self._set_rule_parameters(rule_parameters)
        return self

    def _set_rule_parameters(self, parameters: dict[str, Any]) -> None:
        with get_write_lock(self):
            if self.__sklearn_is_fitted__():
                current = {name: getattr(self, name) for name in RULE_PARAMETERS}
                self._model = replace_decision_rule(self._model, **current | parameters)
            self.__dict__.update(parameters)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a target. `y` is read as in `fit`."""
        rows = self._predict_scored_rows(X, y, sample_weight)
        return float(np.average(rows.y_true == rows.y_pred, weights=rows.sample_weight))

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities, with a column for each of `classes_`."""
        return self._compute_prediction(X).probabilities

    def predict_set(self, X: Any, coverage: float = 0.9, *, per_class: bool = False) -> AnyArray:
        """Mark, in a column for each of `classes_`, the classes that cannot be ruled out.

        The true class is marked for at least that fraction of new rows, on average. The predicted
        class is always marked.

        With `per_class`, that fraction holds among the rows of each true class, however rare. The
        predicted class may then be ruled out, but no set is empty.
        """
        check_coverage(coverage)
        if per_class:
            sets = self._model.predict_per_class(X, coverage, resolve_n_jobs(self.n_jobs)).sets
            assert sets is not None
            return sets
        return self._compute_prediction(X, coverage).sets

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        replace: bool = False,
    ) -> Self:
        """Add rows, under the distance and k that were learned. An unfitted model is fitted.

        New classes and categories are accepted, so `classes` is needed only to list labels early.
        With `replace`, earlier rows that have a new row's value in the id column are forgotten.
        """
        return self._add_rows(X, y, sample_weight, groups, classes, replace)


@register_estimator("AutoKNNRegressor")
class AutoKNNRegressor(RegressorMixin, AutoKNNBase):
    """A k-NN regressor that takes a raw table and tunes itself.

    It has the parameters and attributes of `AutoKNNClassifier`, apart from those about classes.
    Its scores are R².

    Parameters
    ----------
    trend : "auto" or bool
        Whether each neighbor's target is corrected for how its row differs from the query.
    scoring : "auto", "rmse" or "mae"

    Attributes
    ----------
    trend_ : bool
        Whether the correction is in use.
    outlier_rows_ : array
        The numbers of the rows that do not vote because their target looks like a gross error.
    """

    _task = "regression"
    trend_ = create_model_property(lambda model: model.trend_weight > 0)
    outlier_rows_ = create_model_property(lambda model: model.outlier_row_ids.copy())

    def __init__(
        self,
        k: Any = "auto",
        *,
        metric: str = "auto",
        p: float | str = "auto",
        weights: Any = "auto",
        scale: str = "auto",
        missing: str = "auto",
        select: int | str | None = "auto",
        pca: float | str | None = "auto",
        learn_distance: bool | str = "auto",
        trend: bool | str = "auto",
        effort: str = "auto",
        scoring: str = "auto",
        clean: bool = False,
        condense: bool = False,
        roles: Mapping[Any, str] | None = None,
        encoders: Mapping[Any, StrPath] | StrPath | None = None,
        missing_values: Any = None,
        on_invalid: str = "error",
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        _store_parameters(self, locals())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a target. `y` is read as in `fit`."""
        rows = self._predict_scored_rows(X, y, sample_weight)
        return float(r2_score(rows.y_true, rows.y_pred, sample_weight=rows.sample_weight))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return (low, high) per row, which covers about that fraction of new targets.

        Targets fall below and above it equally often, so it is asymmetric if they are skewed.
        """
        check_coverage(coverage)
        return self._compute_prediction(X, coverage).intervals

    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9)) -> Floats:
        """Return a column for each of `quantiles`. About that fraction of targets lies below it."""
        levels, model = parse_quantile_levels(quantiles), self._model
        assert isinstance(model, RegressorModel)
        return model.predict_quantiles(X, levels, resolve_n_jobs(self.n_jobs))

    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        replace: bool = False,
    ) -> Self:
        """Add rows, under the distance and k that were learned. An unfitted model is fitted.

        With `replace`, earlier rows that have a new row's value in the id column are forgotten.
        """
        return self._add_rows(X, y, sample_weight, groups, None, replace)


def _store_parameters(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """Store each argument of the constructor unchanged, under its own name."""
    vars(estimator).update((name, value) for name, value in arguments.items() if name != "self")

"""What the self-tuning classifier and regressor share: fitting, updates, reports and saving."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.auto.add_rows import add_rows, declare_classes
from nearkin.auto.evaluation import Evaluation, compute_metrics
from nearkin.auto.fitting import fit_model, refit_model
from nearkin.auto.model import AutoModel
from nearkin.auto.model_serialization import (
    deserialize_model,
    deserialize_parameters,
    serialize_model,
)
from nearkin.auto.remove_rows import remove_rows
from nearkin.auto.row_expiry import find_expired_rows
from nearkin.auto.row_replacement import find_replaced_rows
from nearkin.auto.scoring import ScoredRows, predict_scored_rows
from nearkin.auto.validation_summary import get_half_life
from nearkin.engines.device import get_device_or_cpu
from nearkin.engines.row_ids import get_write_lock
from nearkin.errors import InputError, warn_user
from nearkin.estimators.auto_embedding import AutoEmbeddingMixin
from nearkin.estimators.input_validation import resolve_n_jobs, warn_if_column_vector
from nearkin.estimators.persistence import (
    SerializableEstimator,
    declare_fitted_attribute,
)
from nearkin.inspection.audit_results import AuditResult, audit_model
from nearkin.inspection.explain_auto import explain_predictions
from nearkin.inspection.explanation import ExplanationList
from nearkin.inspection.model_view import AutoModelView
from nearkin.storage.atomic_file import StrPath
from nearkin.storage.field_reader import FieldReader
from nearkin.tuning.settings import Settings


def create_model_property(getter: Callable[[Any], Any]) -> Any:
    """Return a property of `_model`, so that all fitted attributes change together."""
    return property(lambda estimator: getter(estimator._model))


def _get_feature_names(model: AutoModel) -> AnyArray:
    if not model.schema.has_names:
        raise AttributeError("The model was fitted on columns without names.")
    return np.array([column.name for column in model.schema.columns], object)


def _get_importances(model: AutoModel) -> AnyArray:
    if model.importance_measure == "distance_share":
        warn_user(
            "This model was saved in format version 1, so feature_importances_ holds each column's "
            "fraction of the distance, not its effect on held-out loss. refit() measures that."
        )
    return model.importances


class AutoKNNBase(AutoEmbeddingMixin, SerializableEstimator):
    _INTERNAL_ATTRIBUTES = ("_model",)
    _model: AutoModel = declare_fitted_attribute()
    _task: ClassVar[str]
    # With metadata routing, `fit` and `score` receive weights as scikit-learn's estimators do.
    _auto_request_sample_weight = True

    columns_ = create_model_property(
        lambda model: {column.name: column for column in model.schema.columns}
    )
    n_features_in_ = create_model_property(lambda model: len(model.schema.columns))
    feature_names_in_ = create_model_property(_get_feature_names)
    k_ = create_model_property(lambda model: model.k)
    weights_ = create_model_property(lambda model: model.weighting)
    k_curve_ = create_model_property(lambda model: model.k_curve)
    metric_ = create_model_property(lambda model: model.metric)
    p_ = create_model_property(lambda model: model.p)
    learn_distance_ = create_model_property(lambda model: model.is_distance_learned)
    feature_importances_ = create_model_property(_get_importances)
    rows_left_out_ = create_model_property(lambda model: model.excluded_counts)
    row_numbers_ = create_model_property(lambda model: model.dataset.row_ids.copy())
    time_column_ = create_model_property(lambda model: model.time_name)
    half_life_ = create_model_property(get_half_life)
    near_duplicate_groups_ = create_model_property(lambda model: model.near_duplicate_group_count)
    validation_score_ = create_model_property(lambda model: model.validation_score)
    validation_metrics_ = create_model_property(
        lambda model: compute_metrics(model, model.validation)
    )
    baseline_score_ = create_model_property(lambda model: model.baseline_score)

    def __setattr__(self, name: str, value: Any) -> None:
        # An error at prediction suggests `on_invalid`, so it must take effect without a refit.
        if name == "on_invalid" and self.__sklearn_is_fitted__():
            with get_write_lock(self):
                settings = replace(self._model.settings, on_invalid=value)
                self._model = replace(self._model, settings=settings)
        super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _create_settings(self) -> Settings:
        parameters = self._get_public_parameters()
        return Settings(self._task, threads=resolve_n_jobs(parameters.pop("n_jobs")), **parameters)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = "auto"
    ) -> Self:
        """Learn from a table `X` and its targets `y`.

        `sample_weight` multiplies each row's vote. Rows with the same label in `groups`, such as
        those of one customer, do not validate each other. `time` is the name or position of a
        column by which validation runs forward, so that rows are predicted from earlier ones only.
        "auto" takes a date column that the rows are sorted by, if any. None ignores time order.
        """
        settings = self._create_settings()
        warn_if_column_vector(y)
        with get_write_lock(self):
            self._model = fit_model(X, y, settings, sample_weight, groups, time=time)
        return self

    def predict(self, X: Any) -> AnyArray:
        """Predict for each row of `X`, whose columns match the training ones by name."""
        return self._model.predict(X, resolve_n_jobs(self.n_jobs))

    def _predict_scored_rows(self, X: Any, y: Any, sample_weight: Any) -> ScoredRows:
        return predict_scored_rows(self._model, X, y, sample_weight, resolve_n_jobs(self.n_jobs))

    def _add_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, classes: Any, replace_by_id: bool
    ) -> Self:
        warn_if_column_vector(y)
        with get_write_lock(self):
            if self.__sklearn_is_fitted__():
                model = add_rows(self._model, X, y, sample_weight, groups, classes)
                if replace_by_id:
                    model = remove_rows(model, find_replaced_rows(model, len(self._model.dataset)))
                self._model = model
            else:
                model = fit_model(X, y, self._create_settings(), sample_weight, groups)
                self._model = model if classes is None else declare_classes(model, classes)
        return self

    def forget(self, rows: Any = None, *, before: Any = None, column: str | None = None) -> Self:
        """Remove the training rows with these numbers. The other rows keep theirs.

        They are positions in the table given to `fit`, counting on through `partial_fit`, and not
        the labels of its index. The distance and k stay as they were learned, until `refit`.

        With a date as `before`, remove the rows whose `column` is earlier. That is by default the
        time column, or the only date column. Rows without a date stay.
        """
        if (rows is None) == (before is None) or (column is not None and before is None):
            raise InputError("forget takes either rows or before, and column only with before.")
        with get_write_lock(self):
            if before is not None:
                rows = find_expired_rows(self._model, before, column).row_ids
            self._model = remove_rows(self._model, rows)
        return self

    def refit(self) -> Self:
        """Tune again, with the present parameters, on the rows that the model holds."""
        with get_write_lock(self):
            self._model = refit_model(self._model, self._create_settings())
        return self

    def explain(self, X: Any) -> ExplanationList:
        """Return a list with an explanation for each row of `X`: the rows behind its prediction.

        Each has `prediction`, `rows`, `distances` and `weights`, and prints as a small report.
        """
        return explain_predictions(self._model, X, resolve_n_jobs(self.n_jobs))

    def audit(self) -> AuditResult:
        """Check each training row against the others. Return a dict of arrays with an entry each.

        "row" is its number, "target" its target, and "suggested" its neighbors' prediction.
        "label_doubt" and "outlier_score" are higher for worse rows, and "doubtful" marks the rows
        to check. "duplicate_of" is the first row with the same values, or -1.
        """
        return audit_model(self._model, resolve_n_jobs(self.n_jobs))

    def report(
        self,
        path: StrPath,
        X: Any = None,
        y: Any = None,
        *,
        title: str | None = None,
        rows: bool = True,
    ) -> None:
        """Write one self-contained HTML page about the model, to send to a colleague.

        Its scores are those of the test rows `X` and `y`, or else of held-out training rows.
        The page shows some training rows. With `rows=False` it shows no value that fewer than five
        rows share.
        """
        from nearkin.report.page import write_report  # Imports Matplotlib.

        model, threads = self._model, resolve_n_jobs(self.n_jobs)
        evaluation = Evaluation.from_rows(model, X, y, threads)
        write_report(model, path, evaluation=evaluation, title=title, rows=rows, threads=threads)

    def _create_view(self) -> AutoModelView:
        return AutoModelView(self._model, resolve_n_jobs(self.n_jobs))

    def _compute_prediction(self, X: Any, coverage: float | None = None) -> Any:
        return self._model.predict_all(X, coverage, resolve_n_jobs(self.n_jobs))

    def _serialize_for_file(self) -> dict[str, Any]:
        model, parameters = self._model, self._get_public_parameters()
        fitted = {**vars(model.settings), "n_jobs": None}
        changed = {k: v for k, v in parameters.items() if v is not fitted.get(k)}
        return serialize_model(model, changed)

    @classmethod
    def _from_fields(cls, reader: FieldReader) -> Self:
        changed = deserialize_parameters(reader.read_object("changed_parameters"))
        threads = resolve_n_jobs(changed.get("n_jobs"))
        model = deserialize_model(cls._model_file_kind, reader, threads)
        fitted = {**vars(model.settings), "n_jobs": model.settings.threads}
        estimator = cls(**{name: fitted[name] for name in cls._get_param_names()})
        estimator._model = model
        return estimator.set_params(**changed)

    def _restore_from_pickle(self, reader: FieldReader) -> None:
        model = deserialize_model(self._model_file_kind, reader, resolve_n_jobs(self.n_jobs))
        # `_serialize_for_file` detects changed parameters by identity, so restore the sharing.
        changed_names = reader.read_object("changed_parameters").list_fields()
        shared_names = vars(model.settings).keys() - changed_names
        shared = {name: value for name, value in vars(self).items() if name in shared_names}
        self._model = replace(model, settings=replace(model.settings, **shared))
        if self.device != "cpu":
            self._model = self._model.to_device(get_device_or_cpu(self.device))

    def _move_to_device(self) -> None:
        self._model = self._model.to_device(self.device)

"""Serializes estimators, to a model file or to a pickle, through the same versioned fields."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from nearkin.auto.model_serialization import (
    deserialize_parameters,
    deserialize_weighting,
    serialize_parameters,
    serialize_weighting,
)
from nearkin.engines.device import get_device_or_cpu, validate_device
from nearkin.errors import InputError, ModelFileError
from nearkin.estimators.input_validation import resolve_n_jobs
from nearkin.estimators.snapshot_serialization import (
    deserialize_metric,
    deserialize_snapshot,
    serialize_metric,
    serialize_snapshot,
)
from nearkin.estimators.state import Snapshot
from nearkin.storage import model_file
from nearkin.storage.atomic_file import StrPath
from nearkin.storage.field_reader import FieldReader
from nearkin.storage.pickling import STATE_KEY, deserialize_state, serialize_state

_CLASSES_BY_KIND: dict[str, Any] = {}
# The entry of a pickled state that replaces a `weights` function of nearkin's own.
_WEIGHTS_KEY = "_nearkin_weights"


def register_estimator[T: SerializableEstimator](kind: str) -> Callable[[type[T]], type[T]]:
    """Declare a public class, which model files identify by `kind` and pickles as `nearkin.X`."""

    def register_class(cls: type[T]) -> type[T]:
        cls._model_file_kind, cls.__module__ = kind, "nearkin"
        _CLASSES_BY_KIND[kind] = cls
        return cls

    return register_class


def deserialize_estimator(kind: str, reader: FieldReader) -> Any:
    """Check the fields of a model file, and build a fitted estimator."""
    if kind not in _CLASSES_BY_KIND:
        raise ModelFileError(
            f"holds a model of the kind {kind}, which this release does not have. Upgrade nearkin."
        )
    return _CLASSES_BY_KIND[kind]._from_fields(reader)


def _raise_not_fitted(estimator: object) -> NoReturn:
    raise NotFittedError(
        f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' with appropriate "
        "arguments before using this estimator."
    )


def declare_fitted_attribute() -> Any:
    """Return a descriptor that raises `NotFittedError` until an instance attribute shadows it."""
    return cached_property(_raise_not_fitted)


class SerializableEstimator(BaseEstimator):
    """Provides `save`, pickling and copying.

    A pickle holds the fields in place of `_INTERNAL_ATTRIBUTES`. All other attributes, which
    include the parameters and those of a subclass, are pickled unconverted. A subclass implements
    `_serialize_for_file`, `_from_fields`, `_restore_from_pickle` and `_move_to_device`.
    """

    _model_file_kind: ClassVar[str]
    _INTERNAL_ATTRIBUTES: ClassVar[tuple[str, ...]]

    def save(self, path: StrPath) -> None:
        """Write the fitted model to one file, which `nearkin.load` opens.

        The file holds the training rows. An existing file at `path` is replaced atomically.
        """
        check_is_fitted(self)
        if type(self) is not self._get_public_class():
            raise InputError(
                f"{type(self).__name__} is a subclass, whose code a model file cannot hold. "
                "Pickle it instead."
            )
        resolve_n_jobs(self.n_jobs)  # Fail now on a value that loading would reject.
        model_file.write_model(path, self._model_file_kind, self._serialize_for_file())

    @classmethod
    def _get_public_class(cls) -> Any:
        """Return the registered class that this one is, or derives from."""
        return _CLASSES_BY_KIND[cls._model_file_kind]

    def _get_public_parameters(self) -> dict[str, Any]:
        """Return the registered class's parameters. A subclass's `get_params` may list others."""
        return {name: getattr(self, name) for name in self._get_public_class()._get_param_names()}

    def __copy__(self) -> Self:
        # The fitted state is immutable, so a shallow copy can share it.
        estimator = object.__new__(type(self))
        estimator.__dict__.update(vars(self))
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        estimator = SerializableEstimator.__copy__(self)  # Another thread may update `self`.
        state = {k: v for k, v in vars(estimator).items() if k not in self._INTERNAL_ATTRIBUTES}
        if (weights := serialize_weighting(state.get("weights"))) is not state.get("weights"):
            state["weights"], state[_WEIGHTS_KEY] = None, weights
        is_fitted = self._get_public_class().__sklearn_is_fitted__(estimator)
        fields = estimator._serialize_for_pickle() if is_fitted else {}
        # A metric function must receive its parameters with their original types.
        raw_fields = ("metric", "metric_params")
        return state | {STATE_KEY: serialize_state(self._model_file_kind, fields, raw_fields)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, public_class = dict(state), self._get_public_class()
        if STATE_KEY not in attributes and type(self) is not public_class:
            self.__dict__.update(attributes)  # The subclass replaced `__getstate__`.
            return
        reader = deserialize_state(attributes.pop(STATE_KEY, None))
        if _WEIGHTS_KEY in attributes:
            weights_reader = FieldReader({"weights": attributes.pop(_WEIGHTS_KEY)}, {})
            attributes["weights"] = deserialize_weighting(weights_reader, "weights")
        self.__dict__.update(attributes)
        defaults = vars(public_class())
        for name, default in defaults.items():
            if not hasattr(self, name):  # The parameter is newer than the pickle.
                setattr(self, name, default)
        if reader is not None:
            # An instance of the public class runs no method of a subclass on a partial object.
            estimator = public_class(**self._get_public_parameters())
            estimator._restore_from_pickle(reader)
            fitted_names = [name for name in vars(estimator) if name not in defaults]
            self.__dict__.update(
                {name: vars(estimator)[name] for name in fitted_names} | attributes
            )

    def _switch_device(self, device: str) -> Self:
        """Move an estimator that was just loaded to `device`."""
        if "device" not in self.get_params():
            raise InputError(f"A {type(self).__name__} runs only on the CPU. Leave device out.")
        self.set_params(device=validate_device(device))._move_to_device()
        return self

    def _serialize_for_file(self) -> dict[str, Any]:
        raise NotImplementedError

    def _serialize_for_pickle(self) -> dict[str, Any]:
        return self._serialize_for_file()


class DropInEstimator(SerializableEstimator):
    """An estimator whose fitted state converts to and from a `Snapshot`."""

    def _check_settings(self) -> None:
        """Raise if a parameter is invalid."""
        raise NotImplementedError

    def _create_snapshot(self) -> Snapshot:
        raise NotImplementedError

    def _load_snapshot(self, snapshot: Snapshot) -> None:
        """Replace the fitted state with a copy of the one that `snapshot` describes."""
        raise NotImplementedError

    def _set_input_features(self, snapshot: Snapshot) -> None:
        self.n_features_in_: int = snapshot.rows.shape[1]
        if snapshot.feature_names is not None:
            self.feature_names_in_ = np.array(snapshot.feature_names, object)

    def _serialize_for_file(self) -> dict[str, Any]:
        self._check_settings()
        parameters = self._get_public_parameters() | {"metric": serialize_metric(self.metric)}
        return {
            "parameters": serialize_parameters(parameters),
            "output": getattr(self, "_sklearn_output_config", {}).get("transform"),
            **serialize_snapshot(self._create_snapshot()),
        }

    def _serialize_for_pickle(self) -> dict[str, Any]:
        # The pickled attributes hold the parameters, the output format and the feature names.
        fields = serialize_snapshot(self._create_snapshot()._replace(feature_names=None))
        return {"parameters": {}, "output": None, **fields}

    @classmethod
    def _from_fields(cls, reader: FieldReader) -> Self:
        parameters = deserialize_parameters(reader.read_object("parameters"))
        estimator = cls(**parameters | {"metric": deserialize_metric(parameters["metric"])})
        estimator._check_settings()
        if output := reader.read_value("output", str | None):
            estimator.set_output(transform=output)
        estimator._load_fields(reader)
        return estimator

    def _restore_from_pickle(self, reader: FieldReader) -> None:
        if "device" in vars(self):
            self.device: str = get_device_or_cpu(self.device)
        self._load_fields(reader)

    def _load_fields(self, reader: FieldReader) -> None:
        self._load_snapshot(deserialize_snapshot(reader, is_classifier(self), is_regressor(self)))

    def _move_to_device(self) -> None:
        self._load_snapshot(self._create_snapshot())

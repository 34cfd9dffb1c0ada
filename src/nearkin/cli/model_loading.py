"""Loads a model file for a command. Only a drop-in estimator imports scikit-learn."""

from nearkin.auto.model import AutoModel
from nearkin.auto.model_serialization import load_model
from nearkin.cli.drop_in_model import DropInModel
from nearkin.cli.options import HardwareOptions
from nearkin.errors import InputError
from nearkin.loading import load
from nearkin.storage.model_file import read_metadata

type PredictingModel = AutoModel | DropInModel

AUTO_KINDS = ("AutoKNNClassifier", "AutoKNNRegressor")
_DROP_IN_KINDS = ("KNeighborsClassifier", "KNeighborsRegressor")


def load_auto_model(path: str, command: str, hardware: HardwareOptions) -> AutoModel:
    """Load a self-tuning model, the only kind that stores the original values of its rows."""
    if (kind := read_metadata(path).kind) not in AUTO_KINDS:
        supported = "info, predict and evaluate work" if kind in _DROP_IN_KINDS else "info works"
        raise InputError(
            f"{path} was saved from Python's {kind}, on which only nearkin {supported}. "
            f"For {command}, make a model with nearkin fit."
        )
    model = load_model(path, hardware.threads)
    return model if hardware.device == "cpu" else model.to_device(hardware.device)


def load_predicting_model(path: str, command: str, hardware: HardwareOptions) -> PredictingModel:
    """Load a self-tuning model, a `KNeighborsClassifier` or a `KNeighborsRegressor`."""
    if read_metadata(path).kind in _DROP_IN_KINDS:
        return DropInModel(load(path, device=hardware.device), path)
    return load_auto_model(path, command, hardware)

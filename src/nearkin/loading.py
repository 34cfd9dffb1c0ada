"""Opens a model file of any kind. scikit-learn is imported only if the file holds an estimator."""

from typing import Any

from nearkin.search.index import Index, deserialize_index
from nearkin.storage import model_file
from nearkin.storage.atomic_file import StrPath
from nearkin.storage.field_reader import FieldReader


def load(path: StrPath, device: str = "cpu") -> Any:
    """Open a file from `save` or from `nearkin fit`, as an `Index` or a fitted estimator.

    Opening a file runs no code from it. One that is damaged, foreign or from a newer format raises
    `ModelFileError`. The model searches on `device`, wherever it did when it was saved.
    """
    # The move follows the read, so that a missing GPU is not reported as a ModelFileError.
    model = model_file.read_model(path, _deserialize_model)
    if device == "cpu":
        return model
    return model.to(device) if isinstance(model, Index) else model._switch_device(device)


def _deserialize_model(kind: str, reader: FieldReader) -> Any:
    if kind == "Index":
        return deserialize_index(reader)
    from nearkin.estimators.persistence import deserialize_estimator

    return deserialize_estimator(kind, reader)

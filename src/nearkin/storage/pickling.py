"""The pickled state of a public class: its attributes, and the versioned fields of a model file.

A pickle therefore names no internal module, and an older one passes through the same migrations as
a model file. Values that a model file cannot hold, such as functions, are left to pickle.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.storage import migrations
from nearkin.storage.codec import PickleArrays, serialize_value, to_json
from nearkin.storage.field_reader import FieldReader
from nearkin.storage.model_file import migrate_fields

# The entry of the state that is not an instance attribute. The state stays a flat dict, so that a
# subclass can edit its own attributes in the result of `super().__getstate__()`.
STATE_KEY = "_nearkin_state"


def serialize_state(
    kind: str, fields: Mapping[str, Any], raw_fields: Collection[str] = ()
) -> dict[str, Any]:
    """Return the value for `STATE_KEY`. The values of `raw_fields` are pickled unconverted."""
    arrays = PickleArrays({}, [])
    serialized = {
        name: arrays.add_object(value)
        if name in raw_fields
        else serialize_value(value, name, arrays)
        for name, value in fields.items()
    }
    return {
        "kind": kind,
        "version": migrations.FORMAT_VERSION,
        "fields": to_json(serialized),
        "arrays": dict(arrays),
        "objects": arrays.objects,
    }


def deserialize_state(state: Mapping[str, Any] | None) -> FieldReader | None:
    """Return the fields as of the newest version, or None if `serialize_state` was given none."""
    if state is None:
        raise InputError(
            "This pickle was written by a release of nearkin that did not version its pickles. "
            "Load it with that release and call model.save(path), or fit the model again."
        )
    if state["version"] > migrations.FORMAT_VERSION:
        raise InputError(
            f"This pickle has format version {state['version']}, but this release reads versions "
            f"up to {migrations.FORMAT_VERSION}. Upgrade nearkin."
        )
    if not (fields := json.loads(state["fields"])):
        return None
    # joblib may supply memory maps, which must not become the type of a model's arrays.
    plain_arrays = {name: np.asarray(array) for name, array in state["arrays"].items()}
    arrays = PickleArrays(plain_arrays, state["objects"])
    return migrate_fields(state["kind"], state["version"], fields, arrays)

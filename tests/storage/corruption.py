"""Writes model files with a valid checksum and invalid contents."""

import json
import re
import warnings

import numpy as np
from safetensors import safe_open

import nearkin
from nearkin.storage import model_file

# Errors for a query or a parameter that keep scikit-learn's exception type and message.
_SKLEARN_MESSAGES = re.compile("features as input|feature names|n_neighbors|radius")
_EDGE_VALUES = [
    None, True, 0, -1, 1, 2, 33, 10**6, 2**31, 2**63 - 1, 10**30, 0.5, -1e308, 1e308, "", "x",
    "category", "number", "label", "cosine", "precomputed", [], [None], ["x"], [[]], {}, {"$x": 1},
    {"$float": "nan"}, {"$float": "inf"}, {"$range": [0, 10**15, 1]}, {"$array": "none"},
    {"$objects": [[10**12], []]}, {"$tuple": [1]},
]  # fmt: skip


def read_raw_file(path):
    """Return a file's metadata and arrays."""
    with safe_open(path, "numpy") as file:
        names = sorted(file.keys())
        return json.loads(file.metadata()["nearkin"]), {n: file.get_tensor(n) for n in names}


def write_raw_file(path, metadata, arrays):
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    model_file.write_with_checksum(path, metadata | {"sha256": "0" * 64}, arrays)


def _iterate_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _iterate_entries(node[key])


def _choose_random_item(items, rng):
    return items[rng.integers(len(items))]


def _mutate_field(model, rng):
    entries = list(_iterate_entries(model))
    node, key = _choose_random_item(entries, rng)
    match rng.integers(6):
        case 0:
            del node[key]
        case 1:
            other, other_key = _choose_random_item(entries, rng)
            node[key] = json.loads(json.dumps(other[other_key]))
        case 2 if isinstance(node[key], list):
            node[key] = node[key] + node[key][-1:]
        case 2 if isinstance(node[key], int):
            node[key] += _choose_random_item([-1, 1], rng)
        case _:
            node[key] = json.loads(json.dumps(_choose_random_item(_EDGE_VALUES, rng)))


def _mutate_array(array, rng):
    array, axis = np.atleast_1d(array), rng.integers(max(array.ndim, 1))
    match rng.integers(8):
        case 0:
            return array.take(np.arange(rng.integers(max(array.shape[axis], 1))), axis)
        case 1:
            return np.concatenate([array, array], axis)
        case 2:
            return _choose_random_item(
                [array.T, array.ravel(), array[None], array[::-1], array * 0], rng
            )
        case 3:
            return array.astype(
                _choose_random_item(["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"], rng)
            )
    edge_values = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, 0, -1]
    if array.dtype.kind != "f":
        edge_values = [-3, -2, -1, 0, 200, 2**31 - 1, 2**62, int(array.max(initial=0)) % 2**62 + 1]
    array = array.copy()
    if array.size:
        array.flat[rng.integers(array.size)] = np.array(
            _choose_random_item(edge_values, rng)
        ).astype(array.dtype)
    return array


def fuzz_model_file(path, use_model, round_count, seed):
    """Load `round_count` mutations of a file, and return how many `load` rejected.

    The others go to `use_model`. Any error other than a validation error propagates.
    """
    original, arrays = read_raw_file(path)
    rejected_count = 0
    for round_index in range(round_count):
        rng = np.random.default_rng([seed, round_index])
        metadata, mutated_arrays = json.loads(json.dumps(original)), dict(arrays)
        with warnings.catch_warnings(action="ignore"):
            if rng.random() < 0.5:
                _mutate_field(metadata["model"], rng)
            else:
                name = _choose_random_item(list(arrays), rng)
                mutated_arrays[name] = _mutate_array(arrays[name], rng)
            write_raw_file(path, metadata, mutated_arrays)
            try:
                model = nearkin.load(path)
            except nearkin.ModelFileError:
                rejected_count += 1
                continue
            try:
                use_model(model)
            except (ValueError, TypeError) as error:
                if not (
                    isinstance(error, nearkin.InputError) or _SKLEARN_MESSAGES.search(str(error))
                ):
                    raise
    return rejected_count

"""Invalid contents behind a valid checksum never reach a kernel."""

from functools import partial

import numpy as np
import pytest
from storage.corruption import fuzz_model_file, read_raw_file, write_raw_file
from storage.samples import NAMES, exercise_model, get_sample

import nearkin
from nearkin import ModelFileError
from nearkin.storage import model_file

LEARNED_MAP = "encoding.learned_map"


@pytest.mark.parametrize("name", NAMES)
def test_randomly_mutated_file_is_rejected_or_usable(path, name):
    model, queries = get_sample(name)
    model.save(path)
    use_model = partial(exercise_model, queries=queries)
    assert fuzz_model_file(path, use_model, round_count=40, seed=0) >= 10


@pytest.mark.parametrize(
    ("name", "array", "mutate"),
    [
        ("index", "rows", lambda rows: rows * np.nan),
        ("index-changed", "row_numbers", np.flip),
        ("auto-classifier", f"{LEARNED_MAP}.starts", lambda starts: starts + 1),
        ("auto-classifier", f"{LEARNED_MAP}.starts", lambda starts: starts - 1),
        ("auto-classifier", f"{LEARNED_MAP}.lines", lambda rows: rows[:-1]),
        ("auto-classifier", f"{LEARNED_MAP}.knots", np.flip),
        ("auto-classifier", "fill.modes", lambda modes: modes + 50),
        ("auto-classifier", "cases.targets", lambda targets: targets + 1),
        ("auto-classifier", "voters.places", lambda indices: indices + 1),
        ("auto-classifier", "voters.points", lambda points: points[:, 1:]),
        ("auto-updated", "level_map.columns.0.codes", lambda codes: codes + 1),
        ("neighbors-sparse", "sparse_rows.columns", lambda columns: columns + 90),
        (
            "neighbors-sparse",
            "sparse_rows.offsets",
            lambda offsets: offsets[[0, *range(len(offsets))[-2:0:-1], -1]],
        ),
        ("classifier", "targets", lambda targets: targets + 1),
        ("auto-by-hand", "fill.donors.codes", lambda codes: codes + 1),
        ("auto-by-hand", "encoding.first_steps.2.axes", lambda axes: axes[1:]),
    ],
)
def test_load_rejects_array_that_violates_kernel_precondition(path, name, array, mutate):
    get_sample(name)[0].save(path)
    metadata, arrays = read_raw_file(path)
    write_raw_file(path, metadata, arrays | {array: mutate(arrays[array])})
    with pytest.raises(ModelFileError, match="is damaged"):
        nearkin.load(path)


@pytest.mark.parametrize(
    "value",
    [
        {"$view": ["O", [1], "bits"]},
        {"$view": ["U1", [2], "letters"]},
        {"$view": ["U1000000000", [1], "letters"]},
        {"$objects": [[10**12], []]},
        {"$range": [0, 10**15, 1]},
        {"$scalar": ["V1000000000", 0]},
        [{"$array": "bits"}, {"$array": "bits"}],
        {"$list": "loop"},
        {"$decimal": "many"},
        {"$pickle": "bits"},
        {
            "$random": {
                "type": "RandomState",
                "state": {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**9}},
            }
        },
    ],
    ids=lambda value: str(value)[:30],
)
def test_read_value_rejects_pointer_views_and_unbounded_expansion(path, value):
    arrays = {
        "bits": np.ones(1, np.int64),
        "letters": np.full(2, 2**31, np.uint32),
        "loop": np.frombuffer(b'[{"$list":"loop"}]', np.uint8),
    }
    metadata = {"sha256": "", "kind": "Test", "version": 1, "written_by": "0"}
    write_raw_file(path, metadata | {"model": {"value": value}}, arrays)
    with pytest.raises(ModelFileError, match="is damaged"):
        model_file.read_model(path, lambda _, reader: reader.read_value("value"))


def test_error_message_escapes_and_truncates_text_from_file(path):
    get_sample("auto-on-matrix")[0].save(path)
    metadata, arrays = read_raw_file(path)
    metadata["model"]["parameters"]["\x1b[2J" * 1000] = 1
    write_raw_file(path, metadata, arrays)
    with pytest.raises(ModelFileError) as caught:
        nearkin.load(path)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 1000

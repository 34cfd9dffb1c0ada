"""A loaded model equals the model that was saved."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from fresh_process import TESTS, start_process, wait_for_output
from sklearn.exceptions import NotFittedError
from storage.equality import assert_deep_equal, iterate_optional_fields
from storage.samples import NAMES, NEW_ROWS, ROWS, VALUES, collect_outputs, get_sample, update_model

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, Index, InputError
from nearkin.auto.model_serialization import load_model, save_model


@pytest.mark.parametrize("name", NAMES)
def test_load_restores_attributes_and_outputs_exactly(save_and_load, name):
    model, queries = get_sample(name)
    loaded = save_and_load(model)
    assert_deep_equal(model, loaded)
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))


@pytest.mark.parametrize("name", NAMES)
def test_loaded_model_updates_and_refits_like_original(save_and_load, name):
    model, queries = get_sample(name)
    loaded, model = (
        save_and_load(update_model(save_and_load(model), queries)),
        update_model(copy.deepcopy(model), queries),
    )
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))
    if hasattr(model, "refit"):
        assert_deep_equal(
            collect_outputs(model.refit(), queries), collect_outputs(loaded.refit(), queries)
        )


def test_samples_set_every_field_that_has_default():
    fields = [field for name in NAMES for field in iterate_optional_fields(get_sample(name)[0])]
    unset = {field for field, _ in fields} - {field for field, differs in fields if differs}
    assert not {field.name for field in unset} - {"device"}


@pytest.mark.parametrize("name", NAMES)
def test_loaded_model_is_independent_of_file_and_saves_same_bytes(path, save_and_load, name):
    model, queries = get_sample(name)
    loaded, saved = save_and_load(model), path.read_bytes()
    with path.open("r+b") as file:  # In place, as cp would.
        file.write(b"\x7f" * len(saved))
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))
    loaded.save(path)
    assert path.read_bytes() == saved
    assert_deep_equal(
        collect_outputs(model, queries),
        collect_outputs(pickle.loads(pickle.dumps(loaded)), queries),
    )


@pytest.mark.parametrize("dtype", ["f8", ">f4", "f2", "i1", "u8", "?"])
def test_index_keeps_dtype(save_and_load, dtype):
    index = Index(np.abs(ROWS * 3).astype(int).astype(dtype))
    assert_deep_equal(index, save_and_load(index))


def test_empty_index_keeps_next_row_id(save_and_load):
    index = Index(ROWS)
    index.remove(index.ids)
    loaded = save_and_load(index)
    assert loaded.add(NEW_ROWS[:2]).tolist() == [60, 61]
    assert loaded.query(NEW_ROWS[1:2], 1)[1].tolist() == [[61]]


def test_save_omits_removed_rows(path):
    index = Index(ROWS)
    index.remove([5, index.add(NEW_ROWS)[0]])
    index.save(path)
    is_stored = [row.tobytes() in path.read_bytes() for row in (ROWS[5], NEW_ROWS[0], NEW_ROWS[1])]
    assert is_stored == [False, False, True]


def test_save_omits_ignored_column(path):
    get_sample("auto-classifier")[0].save(path)
    assert b"L0-0001" in path.read_bytes()
    assert b"hush" not in path.read_bytes()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([b"a", b"b"]),
        np.array([1.0, 2.0], np.float32),
        np.array(["1", "=1+1"], object),
        pd.to_datetime(["2024-01-01", "2025-01-01"]).astype(str).to_numpy("U"),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_keep_dtype(save_and_load, labels):
    model = AutoKNNClassifier(3, learn_distance=False).fit(ROWS, labels[(VALUES > 0) * 1])
    assert_deep_equal(model.predict(NEW_ROWS), save_and_load(model).predict(NEW_ROWS))


def test_parameters_set_after_fit_are_saved_but_change_no_output(save_and_load):
    model, queries = get_sample("auto-regressor")
    loaded = save_and_load(copy.copy(model).set_params(k=[1, 2], weights=model.weights_, n_jobs=1))
    assert (loaded.k, loaded.weights, loaded.n_jobs) == ([1, 2], model.weights_, 1)
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))


def test_auto_model_and_estimator_share_file_format(path):
    model, queries = get_sample("auto-classifier")
    model.save(path)
    save_model(load_model(path), path)
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(nearkin.load(path), queries))
    Index(ROWS).save(path)
    with pytest.raises(InputError, match="kind Index, not a self-tuning"):
        load_model(path)


def test_index_and_auto_model_load_without_sklearn(tmp_path):
    for name in ("index", "auto-on-matrix"):
        get_sample(name)[0].save(tmp_path / name)
    script = """
        import os, sys, nearkin
        from nearkin.auto.model_serialization import load_model
        os.chdir(os.environ["DIRECTORY"])
        print(len(nearkin.load("index")), load_model("auto-on-matrix").k > 0)
        print("sklearn" in sys.modules)
    """
    assert (
        wait_for_output(start_process(script, sys_path=[TESTS.parent / "src"], DIRECTORY=tmp_path))
        == "60 True\nFalse"
    )


@pytest.mark.parametrize("name", ["index", "classifier", "auto-on-matrix"])
def test_missing_gpu_does_not_raise_model_file_error(path, name):
    get_sample(name)[0].save(path)
    with pytest.raises(InputError) as caught:
        nearkin.load(path, device="cuda:99")
    assert not isinstance(caught.value, nearkin.ModelFileError)


def test_failed_save_keeps_old_file(path):
    path.write_text("old")
    with pytest.raises(NotFittedError):
        AutoKNNRegressor().save(path)
    model = AutoKNNRegressor(3, weights=np.ones_like, learn_distance=False, trend=False)
    with pytest.raises(InputError, match="weights is a function"):
        model.fit(ROWS, VALUES).save(path)
    assert path.read_text() == "old"

"""A pickle holds a public class and versioned state, and loads as the same model."""

import collections
import copy
import enum
import io
import pickle
import threading

import cloudpickle
import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from storage.equality import assert_deep_equal
from storage.samples import NAMES, NEW_ROWS, ROWS, VALUES, collect_outputs, get_sample

import nearkin
import nearkin.estimators
from nearkin import AutoKNNClassifier, AutoKNNRegressor, Index, InputError, KNeighborsClassifier
from nearkin.neighbors.distance_weights import PowerDecay
from nearkin.storage import migrations
from nearkin.storage.pickling import STATE_KEY

LABELS = (VALUES > 0).astype(int)
ESTIMATOR_NAMES = [
    name for name in nearkin.estimators.__all__ if hasattr(getattr(nearkin, name), "fit")
]
Scales = collections.namedtuple("Scales", "first rest")


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("nearkin."), f"the pickle names {module}.{name}"
        return super().find_class(module, name)


def reload_pickle(value, dumps=pickle.dumps):
    return PublicUnpickler(io.BytesIO(dumps(value))).load()


def compute_scaled_distance(left, right, scales):
    differences = np.abs(left - right)
    return scales.first * differences[0] + scales.rest * differences[1:].sum()


class Size(enum.StrEnum):
    LARGE = "large"
    SMALL = "small"


class RelabelingClassifier(KNeighborsClassifier):
    """Has other parameters than its base, a bound method as its metric, and its own state hooks."""

    def __init__(self, scale=2.0):
        self.scale, self.lock = scale, threading.Lock()
        super().__init__(3, metric=self.compute_distance)

    def compute_distance(self, left, right):
        return self.scale * np.abs(left - right).sum()

    def fit(self, X, y):
        super().fit(X, y)
        self.classes_ = np.array(["no", "yes"])
        return self

    def __getstate__(self):
        state = super().__getstate__()
        del state["lock"]
        return state


class NamedRegressor(AutoKNNRegressor):
    def __init__(self, name="unnamed"):
        super().__init__(3, learn_distance=False, trend=False)
        self.name = name


class NamedIndex(Index):
    def __init__(self, X, name):
        super().__init__(X)
        self.name = name


@pytest.mark.parametrize("name", NAMES)
def test_pickle_names_no_internal_module_and_restores_model(name, tmp_path):
    model, queries = get_sample(name)
    loaded = reload_pickle(model)
    assert_deep_equal(model, loaded)
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))
    model.save(tmp_path / "original")
    loaded.save(tmp_path / "loaded")
    assert (tmp_path / "loaded").read_bytes() == (tmp_path / "original").read_bytes()


@pytest.mark.parametrize("name", ["auto-classifier", "regressor-precomputed", "imputer", "index"])
def test_deepcopy_and_joblib_memory_map_restore_model(name, tmp_path):
    model, queries = get_sample(name)
    joblib.dump(model, tmp_path / "model")
    for loaded in copy.deepcopy(model), joblib.load(tmp_path / "model", mmap_mode="r"):
        assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_unfitted_estimator_keeps_even_invalid_parameters(name):
    model = getattr(nearkin, name)(metric={"not": "valid"}, n_jobs=0)
    assert repr(reload_pickle(model)) == repr(model)


def test_graph_functions_pickle_by_public_name():
    functions = [nearkin.kneighbors_graph, nearkin.radius_neighbors_graph]
    assert reload_pickle(functions) == functions


@pytest.mark.parametrize("weights", [np.exp, PowerDecay(2.0, 0.5), lambda distances: distances])
def test_weights_function_survives_pickling(weights):
    for model in (
        KNeighborsClassifier(weights=weights),
        AutoKNNClassifier(3, weights=weights, learn_distance=False),
    ):
        loaded = reload_pickle(model.fit(ROWS, LABELS), cloudpickle.dumps)
        assert_array_equal(loaded.predict_proba(NEW_ROWS), model.predict_proba(NEW_ROWS))
        assert_array_equal(clone(loaded).weights(ROWS**2), weights(ROWS**2))


def test_metric_function_receives_parameters_with_original_types():
    model = nearkin.NearestNeighbors(
        metric=compute_scaled_distance, metric_params={"scales": Scales(5.0, 1.0)}
    ).fit(ROWS)
    assert_array_equal(reload_pickle(model).kneighbors(NEW_ROWS), model.kneighbors(NEW_ROWS))


def test_labels_keep_a_type_that_a_model_file_lacks():
    labels = np.array(list(Size), object)[LABELS]
    for model in KNeighborsClassifier(), AutoKNNClassifier(3, learn_distance=False):
        predictions = reload_pickle(model.fit(ROWS, labels)).predict(NEW_ROWS)
        assert set(map(type, predictions)) == {Size}


@pytest.mark.parametrize("metric", ["euclidean", "jaccard", "correlation", "canberra"])
@pytest.mark.parametrize("dtype", [np.longdouble, ">f4", bool])
def test_rows_of_any_dtype_survive_pickling(dtype, metric):
    model = nearkin.NearestNeighbors(metric=metric).fit(ROWS.round().astype(dtype))
    assert_array_equal(reload_pickle(model).kneighbors(NEW_ROWS), model.kneighbors(NEW_ROWS))


def test_subclass_keeps_its_attributes():
    classifier = RelabelingClassifier(7.0).fit(ROWS, LABELS)
    loaded = reload_pickle(classifier)
    assert loaded.classes_.tolist() == ["no", "yes"]
    assert loaded.metric.__self__ is loaded
    assert_array_equal(loaded.kneighbors(NEW_ROWS), classifier.kneighbors(NEW_ROWS))
    index = reload_pickle(NamedIndex(ROWS, "rows"))
    assert (type(index), index.name, len(index)) == (NamedIndex, "rows", len(ROWS))


def test_auto_subclass_with_other_parameters_fits_and_pickles():
    regressor = NamedRegressor("prices").fit(ROWS, VALUES)
    loaded = reload_pickle(regressor)
    assert (type(loaded), loaded.name) == (NamedRegressor, "prices")
    assert_array_equal(loaded.predict(NEW_ROWS), regressor.predict(NEW_ROWS))


def test_metadata_request_survives_pickling():
    with sklearn.config_context(enable_metadata_routing=True):
        model = KNeighborsClassifier().set_fit_request(sample_weight=True).fit(ROWS, LABELS)
        assert reload_pickle(model).get_metadata_routing().fit.requests == {"sample_weight": True}


def test_class_weight_set_after_fit_changes_no_reloaded_prediction(save_and_load):
    model = KNeighborsClassifier(class_weight={0: 0, 1: 1}).fit(ROWS, LABELS)
    model.set_params(class_weight="balanced")
    for loaded in reload_pickle(model), save_and_load(model):
        assert_array_equal(loaded.kneighbors(NEW_ROWS), model.kneighbors(NEW_ROWS))
        assert set(loaded.refit().predict(ROWS)) == {0, 1}


def test_older_state_is_migrated_and_gets_new_parameters(monkeypatch):
    model = KNeighborsClassifier().fit(ROWS, LABELS)
    state = model.__getstate__()
    del state["tie_break"]
    state[STATE_KEY]["fields"] = state[STATE_KEY]["fields"].replace('"targets":', '"old_targets":')

    def rename_targets(kind, fields, arrays):
        assert kind == "KNeighborsClassifier"
        fields["targets"] = fields.pop("old_targets")

    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, rename_targets])
    loaded = object.__new__(KNeighborsClassifier)
    loaded.__setstate__(state)
    assert_array_equal(loaded.predict(NEW_ROWS), model.predict(NEW_ROWS))


@pytest.mark.parametrize("name", ["classifier", "index"])
def test_newer_or_unversioned_state_raises(name):
    model = get_sample(name)[0]
    state = model.__getstate__()
    state[STATE_KEY]["version"] += 1
    with pytest.raises(InputError, match="Upgrade nearkin"):
        object.__new__(type(model)).__setstate__(state)
    with pytest.raises(InputError, match=r"model\.save"):
        object.__new__(type(model)).__setstate__(vars(model))

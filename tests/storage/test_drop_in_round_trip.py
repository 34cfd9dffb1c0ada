"""Every configuration of a drop-in estimator survives `save` and `load`."""

import copy

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import kneighbors_graph
from storage.equality import assert_deep_equal
from storage.samples import NAMES, NEW_ROWS, ROWS, VALUES, WEIGHTS, collect_outputs, get_sample

import nearkin
from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.search.metric_registry import METRICS

WITH_ZEROS = np.where(ROWS < -0.5, 0, ROWS)
WIDE_SPARSE = csr_array(np.kron(WITH_ZEROS, np.eye(1, 50)))


def test_every_public_model_has_sample():
    public = {name for name in nearkin.__all__ if hasattr(getattr(nearkin, name), "save")}
    assert public == {type(get_sample(name)[0]).__name__ for name in NAMES}
    assert public == {"Index", *filter(lambda name: name[0].isupper(), nearkin.estimators.__all__)}


@pytest.mark.parametrize(
    ("metric", "params", "rows"),
    [
        *(
            (name, None, WITH_ZEROS[:, :2] if name == "haversine" else WITH_ZEROS)
            for name in METRICS
        ),
        ("minkowski", {"p": np.inf, "w": [1, 0, 2, 1]}, WITH_ZEROS),
        ("minkowski", {"p": 0.5}, WITH_ZEROS.astype(np.float32)),
        ("mahalanobis", {"VI": np.diag([1.0, 2, 3, 4])}, WITH_ZEROS),
        ("nan_euclidean", {"missing_values": 0}, WITH_ZEROS),
        ("nan_euclidean", {"squared": True}, np.where(ROWS < -1.5, np.nan, ROWS)),
        ("jaccard", None, WITH_ZEROS > 0),
        (DistanceMetric.get_metric("russellrao"), None, WITH_ZEROS > 0),
        (DistanceMetric.get_metric("canberra", np.float32), None, csr_array(WITH_ZEROS)),
        ("euclidean", None, csr_array(WITH_ZEROS)),
        ("l1", None, WIDE_SPARSE),
        ("cosine", None, WIDE_SPARSE.astype(np.float32)),
        ("precomputed", None, kneighbors_graph(ROWS, 20, mode="distance")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_metric_gives_identical_outputs_after_file_is_overwritten(
    path, save_and_load, metric, params, rows
):
    weights = "uniform" if metric == "inner_product" else "distance"
    model = KNeighborsRegressor(weights=weights, metric=metric, metric_params=params)
    model.set_params(p=None if "p" in (params or {}) else 2).fit(rows, VALUES, WEIGHTS)
    loaded = save_and_load(model)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_deep_equal(model, loaded)
    for queries in (rows[:9], None):
        assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "é"],
        [False, True],
        np.array([3, 9], np.uint8),
        [1.0, 2.0],
        np.array(["a", ""], object),
    ],
    ids=lambda labels: np.asarray(labels).dtype.name,
)
def test_labels_and_class_weights_keep_dtype(save_and_load, labels):
    model = KNeighborsClassifier(class_weight={labels[0]: 2, labels[1]: 1})
    model.fit(ROWS, np.asarray(labels)[(VALUES > 0) * 1])
    assert_deep_equal(model, save_and_load(model))


def test_metric_set_after_fit_does_not_change_saved_model(save_and_load):
    model, queries = get_sample("regressor")
    loaded = save_and_load(copy.copy(model).set_params(metric="chebyshev"))
    assert loaded.metric == "chebyshev"
    assert_deep_equal(collect_outputs(model, queries), collect_outputs(loaded, queries))


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "canberra"])
def test_save_omits_forgotten_rows(path, metric):
    model = KNeighborsRegressor(metric=metric).fit(ROWS, VALUES, WEIGHTS).forget([59])
    model.partial_fit(NEW_ROWS[:3], [1, 2, 3]).forget([0, 2, 61]).save(path)
    saved = path.read_bytes()
    assert [ROWS[row].tobytes() in saved for row in (0, 1, 2, 59)] == [False, True, False, False]
    assert [VALUES[row].tobytes() in saved for row in (0, 1, 2)] == [False, True, False]


def test_save_rejects_model_that_load_could_not_rebuild(path):
    class Subclass(NearestNeighbors):
        pass

    with pytest.raises(InputError, match="Subclass is a subclass"):
        Subclass().fit(ROWS).save(path)
    with pytest.raises(InputError, match="metric is a function"):
        NearestNeighbors(metric=np.dot).fit(ROWS).save(path)
    with pytest.raises(InputError, match="algorithm must be"):
        NearestNeighbors().fit(ROWS).set_params(algorithm="best").save(path)
    assert not path.exists()

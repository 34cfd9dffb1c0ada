"""Sample and class weights, `n_jobs`, and the errors for invalid parameters and data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.engines import engine
from nearkin.estimators import input_validation

X, LABELS = np.arange(6.0)[:, None], np.array(list("aaaabb"))


def test_zero_weight_row_is_no_neighbor_and_row_ids_are_kept():
    model = KNeighborsRegressor(2).fit(X, 10 * X[:, 0], [0, 1, 0, 1, 1, 3])
    assert model.kneighbors([[0]])[1].tolist() == [[1, 3]]
    assert model.kneighbors()[1].tolist() == [[1, 3], [3, 4], [1, 3], [4, 1], [3, 5], [4, 3]]
    assert model.kneighbors_graph().shape == (6, 6)
    assert_allclose(model.predict([[0], [9]]), [20, 47.5])
    with pytest.raises(InputError, match="4 rows of weight above 0"):
        model.kneighbors([[0]], 5)


@pytest.mark.parametrize(
    ("class_weight", "row_weights", "fraction_of_b"),
    [
        (None, 1e308, 1 / 3),
        ({"a": 1e308, "b": 1e308}, None, 1 / 3),
        ("balanced", None, 1 / 2),
        ("balanced", [1, 1, 1, 1, 9, 9], 1 / 2),
        ({"b": 6}, None, 3 / 4),
        ({"a": 1, "b": 3, "unseen": 5}, [1, 1, 1, 1, 2, 2], 3 / 4),
    ],
)
def test_class_weights_multiply_votes(class_weight, row_weights, fraction_of_b):
    model = KNeighborsClassifier(6, class_weight=class_weight).fit(X, LABELS, row_weights)
    assert_allclose(model.predict_proba([[0]]), [[1 - fraction_of_b, fraction_of_b]])


def test_zero_weight_class_is_inactive_but_keeps_its_column():
    model = KNeighborsClassifier(1, class_weight={"a": 0}).fit(X, LABELS)
    assert model.predict_proba([[0]]).tolist() == [[0, 1]]


def test_class_weight_list_applies_per_output():
    model = KNeighborsClassifier(6, class_weight=[{"b": 9}, None])
    assert model.fit(X, np.c_[LABELS, LABELS]).predict([[0]]).tolist() == [["b", "a"]]


def test_uint8_rows_keep_dtype_and_do_not_overflow():
    model = NearestNeighbors(n_neighbors=2).fit(np.array([[250], [20]], np.uint8))
    assert_array_equal(model.kneighbors(np.array([[3]], np.uint8)), [[[17, 247]], [[1, 0]]])
    assert model._fit_X.dtype == np.uint8


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, None), (3, 3), (-1, 8), (-3, 6), (-99, 1)])
def test_n_jobs_follows_joblib_and_may_change_after_fit(n_jobs, threads, monkeypatch):
    model = KNeighborsClassifier(n_jobs=1).fit(X, LABELS)
    thread_counts, job_class = set(), engine.ParallelJob

    def create_job(seconds, thread_count, *args):
        thread_counts.add(thread_count)
        return job_class(seconds, thread_count, *args)

    monkeypatch.setattr(input_validation, "count_allowed_cores", lambda: 8)
    monkeypatch.setattr(engine, "ParallelJob", create_job)
    model.set_params(n_jobs=n_jobs).predict(
        np.repeat(X, 50, axis=0) + np.arange(50 * len(X))[:, None]
    )
    assert thread_counts == {threads}


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree", "kd_tree", "brute"])
def test_any_algorithm_accepts_p_below_one(algorithm):
    model = NearestNeighbors(algorithm=algorithm, p=0.5).fit([[0, 0], [1, 4]])
    assert_allclose(model.kneighbors(None, 1)[0], 9)


def test_p_in_metric_params_overrides_p_with_warning():
    with pytest.warns(SyntaxWarning, match="p is ignored"):
        model = NearestNeighbors(metric_params={"p": 1}).fit(X)
    assert (model.effective_metric_, model.effective_metric_params_) == ("manhattan", {})


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"weights": "heavy"},
        {"algorithm": "magic"},
        {"leaf_size": 0},
        {"p": 0},
        {"p": None},
        {"metric": "taxi"},
        {"metric_params": 3},
        {"n_jobs": 0},
        {"tie_break": "last"},
        {"class_weight": "even"},
        {"class_weight": {"a": -1}},
        {"class_weight": {"a": "much"}},
        {"class_weight": {"a": 0, "b": 0}},
        {"class_weight": {"A": 2}},
        {"class_weight": [None, None]},
    ],
    ids=str,
)
def test_fit_error_names_invalid_parameter(params):
    with pytest.raises(InputError, match=f"^{next(iter(params))} "):
        KNeighborsClassifier(**params).fit(X, LABELS)


@pytest.mark.parametrize("weights", [[1, 2], [1, 1, 1, 1, 1, -1], [0] * 6, [np.nan] * 6])
def test_fit_error_names_invalid_sample_weight(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        KNeighborsClassifier().fit(X, LABELS, weights)


def test_kneighbors_error_names_k_and_row_count():
    model = NearestNeighbors(n_neighbors=6).fit(X[:4])
    with pytest.raises(InputError, match=r"n_neighbors = 6 .* 4 rows"):
        model.kneighbors(X)
    with pytest.raises(InputError, match="none is its own neighbor"):
        model.kneighbors(None, 4)


@pytest.mark.parametrize("label", [None, 1])
def test_fit_error_names_non_string_label_among_strings(label):
    with pytest.raises(InputError, match=f"row 2 has {label}"):
        KNeighborsClassifier(1).fit(X[:3], np.array(["a", "b", label], object))


@pytest.mark.parametrize("radius", [-1, None, [1, [2]], [1, 2, 3]])
def test_radius_neighbors_error_names_invalid_radius(radius):
    with pytest.raises(InputError, match=r"^radius must"):
        NearestNeighbors(radius=None).fit(X).radius_neighbors(X[:2], radius)


def test_regressor_error_for_string_targets_suggests_classifier():
    with pytest.raises(InputError, match="KNeighborsClassifier"):
        KNeighborsRegressor().fit(X, LABELS)


def test_nan_error_names_original_row_despite_inactive_rows():
    with pytest.raises(InputError, match="NaN at row 2"):
        KNeighborsRegressor(1).fit([[0], [1], [np.nan]], [1, 2, 3], [0, 1, 1])


def test_failed_fit_leaves_estimator_unfitted():
    model = KNeighborsClassifier().fit(X, LABELS)
    with pytest.raises(InputError, match="infinity"):
        model.fit([[np.inf]], ["c"])
    with pytest.raises(NotFittedError):
        model.predict(X)

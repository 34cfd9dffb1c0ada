"""Leave-one-out detection of label errors, outliers and duplicates, and instance selection."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import kneighbors_graph

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    InputError,
    KNeighborsClassifier,
    KNeighborsRegressor,
)
from nearkin.cleaning import instance_selection
from nearkin.cleaning.instance_selection import select_clean_rows, select_prototypes
from nearkin.inspection.audit_results import audit_model
from nearkin.preprocessing.feature_table import Targets

EUCLIDEAN = ("euclidean", 2)


def generate_blobs(row_count, seed=0):
    y = np.arange(row_count) % 3
    return np.random.default_rng(seed).normal(size=(row_count, 4)) + 6 * np.eye(4)[y], y


def generate_surface(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, np.sin(4 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, row_count)


def get_top_indices(scores, row_count):
    return set(np.argsort(-scores)[:row_count].tolist())


def build_targets(y, class_count=0):
    return Targets(y, class_count, np.ones(len(y)), None)


@pytest.mark.parametrize("estimator_type", [AutoKNNClassifier, KNeighborsClassifier])
def test_audit_ranks_flipped_labels_first(estimator_type):
    (X, y_true), rng = load_digits(return_X_y=True), np.random.default_rng(0)
    flipped, y = rng.choice(len(X), 90, replace=False), y_true.copy()
    y[flipped] = (y[flipped] + rng.integers(1, 10, 90)) % 10
    result = estimator_type().fit(X, y).audit()
    assert {len(values) for values in result.values()} == {len(X)}
    assert len(get_top_indices(result["label_doubt"], 90) & set(flipped)) >= 81
    assert np.mean(result["suggested"][flipped] == y_true[flipped]) > 0.9
    assert np.isin(np.flatnonzero(result["doubtful"]), flipped).mean() > 0.85


@pytest.mark.parametrize("estimator_type", [AutoKNNRegressor, KNeighborsRegressor])
@pytest.mark.filterwarnings("ignore::nearkin.OutlierWarning")
def test_audit_flags_wrong_values_but_not_their_neighbors(estimator_type):
    X, y_true = generate_surface(600)
    y = y_true.copy()
    y[:5] += [3, -3, 3, -3, 12]
    result = estimator_type().fit(X, y).audit()
    assert set(np.flatnonzero(result["doubtful"])) == set(range(5))
    assert get_top_indices(result["label_doubt"], 5) == set(range(5))
    np.testing.assert_allclose(result["suggested"][:5], y_true[:5], atol=0.6)


def test_audit_flags_error_despite_larger_outlier():
    X, y = generate_surface(600)
    y[:2] += [1e12, 3]
    assert np.flatnonzero(KNeighborsRegressor().fit(X, y).audit()["doubtful"]).tolist() == [0, 1]


@pytest.mark.parametrize("estimator_type", [AutoKNNClassifier, KNeighborsClassifier])
@pytest.mark.parametrize("duplicate_count", [2, 40])
def test_audit_counts_duplicates_as_one_record(estimator_type, duplicate_count):
    X, y = generate_blobs(300)
    y[0] = 1
    rows = np.r_[np.arange(300), np.zeros(duplicate_count, int)]
    result = estimator_type().fit(X[rows], y[rows]).audit()
    assert result["doubtful"].tolist() == (rows == 0).tolist()
    assert result["duplicate_of"].tolist() == [-1] * 300 + [0] * duplicate_count


def test_audit_is_invariant_to_repeating_the_table():
    X, y = generate_blobs(150)
    y[0] = 1
    expected = KNeighborsClassifier().fit(X, y).audit()
    repeated = KNeighborsClassifier().fit(np.tile(X, (12, 1)), np.tile(y, 12)).audit()
    np.testing.assert_allclose(repeated["label_doubt"], np.tile(expected["label_doubt"], 12))


def test_audit_counts_repeats_separately_in_low_cardinality_table():
    X = np.random.default_rng(0).integers(2, size=(2000, 5))
    y = X.sum(axis=1) % 2
    y[:3] ^= 1
    result = KNeighborsClassifier().fit(X, y).audit()
    assert np.flatnonzero(result["doubtful"]).tolist() == [0, 1, 2]


def test_audit_leaves_out_whole_groups():
    centers, labels = generate_blobs(60)
    labels[0], groups = 1, np.arange(1500) // 25
    X = centers[groups] + np.random.default_rng(1).normal(0, 0.01, (1500, 4))
    model = AutoKNNClassifier(learn_distance=False)
    assert not model.fit(X, labels[groups]).audit()["doubtful"].any()
    result = model.fit(X, labels[groups], groups=groups).audit()
    assert result["doubtful"][:25].all()
    assert result["doubtful"][25:].mean() < 0.05


@pytest.mark.parametrize(
    "model",
    [KNeighborsClassifier(4), KNeighborsRegressor(4), AutoKNNClassifier(4), AutoKNNRegressor(4)],
)
def test_outlier_score_ranks_outlier_above_duplicates(model):
    X = np.r_[np.full(12, 5), np.linspace(5.01, 5.2, 20), 40][:, None]
    scores = model.fit(X, np.arange(33) % 2).audit()["outlier_score"]
    assert np.isfinite(scores).all()
    assert scores[-1] > 4 * scores[:-1].max()


def test_outlier_score_detects_outlier_in_uninformative_column():
    X, y = generate_blobs(400)
    X[17, 3] = 300
    assert AutoKNNClassifier().fit(X, y).audit()["outlier_score"].argmax() == 17


def test_audit_returns_original_row_ids():
    X, y = generate_blobs(60)
    X[9], X[30] = X[6], X[6]
    labels, weights = np.array(["a", "b", "c"], object)[y], np.ones(60)
    labels[2], weights[6] = None, 0
    table = pd.DataFrame(X, columns=list("pqrs")).assign(id=[f"N{row}" for row in range(60)])
    model = AutoKNNClassifier().fit(table, labels, weights)
    result = pd.DataFrame(model.audit()).set_index("row")
    assert result.index.tolist() == sorted(set(range(60)) - {2, 6})
    assert (
        result["target"].tolist() == result["suggested"].tolist() == labels[result.index].tolist()
    )
    assert result["duplicate_of"][result["duplicate_of"] >= 0].to_dict() == {30: 9}
    result = KNeighborsClassifier().fit(X, y, weights).audit()
    assert result["duplicate_of"][result["row"] == 30] == 9


def test_duplicate_of_ignores_sign_of_zero_and_nan():
    X = np.array([[0.0, np.nan], [1, 2], [-0.0, -np.nan], [0, 2], [3, 1]])
    result = KNeighborsRegressor(1, metric="nan_euclidean").fit(X, np.arange(5)).audit()
    assert result["duplicate_of"].tolist() == [-1, -1, 0, -1, -1]


def test_audit_is_invariant_to_row_order_with_ties():
    rng = np.random.default_rng(0)
    X, y, order = rng.integers(9, size=(300, 3)), rng.integers(3, size=300), rng.permutation(300)
    result = KNeighborsClassifier().fit(X, y).audit()
    permuted = KNeighborsClassifier().fit(X[order], y[order]).audit()
    for name in ("label_doubt", "outlier_score", "suggested"):
        np.testing.assert_allclose(permuted[name], result[name][order], atol=1e-12)


@pytest.mark.parametrize("input_format", ["sparse", "precomputed", "graph", "function"])
def test_audit_is_invariant_to_input_format(input_format):
    X, y = generate_blobs(90)
    y[0], X[50], weights = 1, X[47], np.r_[np.ones(89), 0]
    expected = KNeighborsClassifier().fit(X, y, weights).audit()
    rows, metric = {
        "sparse": (csr_array(np.pad(X, ((0, 0), (0, 500)))), "euclidean"),
        "precomputed": (cdist(X, X), "precomputed"),
        "graph": (kneighbors_graph(X, 30, mode="distance"), "precomputed"),
        "function": (X, lambda a, b: np.linalg.norm(a - b)),
    }[input_format]
    result = KNeighborsClassifier(metric=metric).fit(rows, y, weights).audit()
    assert result["doubtful"].tolist() == expected["doubtful"].tolist()
    if input_format != "graph":
        for name, values in expected.items():
            np.testing.assert_allclose(result[name], values, atol=1e-9)


def test_audit_scores_selected_output():
    X, y = generate_blobs(90)
    Y = np.column_stack([y, y])
    Y[0, 1] = 1
    model = KNeighborsClassifier().fit(X, Y)
    assert [model.audit(output)["doubtful"].sum() for output in (0, 1)] == [0, 1]
    with pytest.raises(InputError, match="output"):
        model.audit()
    with pytest.raises(NotFittedError):
        KNeighborsClassifier().audit()


@pytest.mark.parametrize("X", [[[1]], [[1], [1]], [[1], [2]], [[1e300], [-1e300], [0]]])
def test_audit_of_tiny_table_is_finite_and_flags_no_row(X):
    for model in (KNeighborsClassifier(1), KNeighborsRegressor(1)):
        result = model.fit(X, np.arange(len(X)) % 2).audit()
        assert np.isfinite(result["label_doubt"]).all()
        assert not np.isnan(result["outlier_score"]).any()
        assert not result["doubtful"].any()


def test_audit_model_scores_only_requested_rows():
    X, y = generate_blobs(600)
    y[300] = 1
    model = AutoKNNClassifier().fit(X, y)._model
    row_indices = np.array([500, 300, 7, 3, 9, 4, 5, 6, 1])
    result = audit_model(model, row_indices=row_indices)
    assert result["row"].tolist() == row_indices.tolist()
    assert result["row"][result["label_doubt"] > 0.5].tolist() == [300]


def test_select_clean_rows_drops_only_wrong_labels():
    X, y = generate_blobs(600)
    assert select_clean_rows(X, build_targets(y, 3), EUCLIDEAN, None).all()
    y[:12] = (y[:12] + 1) % 3
    keep_mask = select_clean_rows(X, build_targets(y, 3), EUCLIDEAN, None)
    assert np.flatnonzero(~keep_mask).tolist() == list(range(12))


def test_select_clean_rows_keeps_overlapping_classes():
    y = np.arange(2000) % 2
    X = np.random.default_rng(0).normal(size=(2000, 2)) + y[:, None]
    assert select_clean_rows(X, build_targets(y, 2), EUCLIDEAN, None).mean() > 0.99


def test_select_clean_rows_keeps_rare_class_and_rare_values():
    X, y = generate_blobs(600)
    y[:6] = 3
    assert select_clean_rows(X, build_targets(y, 4), EUCLIDEAN, None).all()
    assert select_clean_rows(X, build_targets((y == 3) * 1000.0), EUCLIDEAN, None).all()


def test_select_clean_rows_keeps_unpredictable_heavy_tail():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 2)), rng.gamma(0.7, size=1000)
    y[0] = 1000
    assert np.flatnonzero(~select_clean_rows(X, build_targets(y), EUCLIDEAN, None)).tolist() == [0]


@pytest.mark.parametrize("max_region_rows", [3000, 400])
def test_select_prototypes_keeps_all_classes_and_accuracy_with_few_rows(
    max_region_rows, monkeypatch
):
    monkeypatch.setattr(instance_selection, "_MAX_REGION_ROWS", max_region_rows)
    (X, y), (X_test, y_test) = generate_blobs(3000), generate_blobs(1000, 1)
    y[5] = 3
    keep_mask = select_prototypes(X, build_targets(y, 4), EUCLIDEAN, None)
    assert keep_mask.mean() < 0.15
    assert set(y[keep_mask]) == {0, 1, 2, 3}
    assert KNeighborsClassifier(3).fit(X[keep_mask], y[keep_mask]).score(X_test, y_test) > 0.995


def test_select_prototypes_outperforms_random_sample_in_regression():
    (X, y), (X_test, y_test) = generate_surface(1200), generate_surface(2000, 1)
    keep_mask = select_prototypes(X, build_targets(y), EUCLIDEAN, None)
    assert keep_mask.mean() <= 0.25
    model, sample = KNeighborsRegressor(5, weights="triangular"), slice(keep_mask.sum())
    sample_score = model.fit(X[sample], y[sample]).score(X_test, y_test)
    assert model.fit(X[keep_mask], y[keep_mask]).score(X_test, y_test) > sample_score

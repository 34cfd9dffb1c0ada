import numpy as np
import pytest
from scipy.sparse import random_array
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from nearkin.preprocessing import linear_scores
from nearkin.preprocessing.feature_table import Targets


@pytest.mark.parametrize("feature_count", [4, 50])
@pytest.mark.parametrize("groups", [None, np.arange(30) % 5])
def test_dense_scores_equal_ridge_without_the_row_or_its_group(monkeypatch, feature_count, groups):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(30, feature_count)), rng.normal(size=30), rng.uniform(1, 2, 30)
    targets = Targets(y, 0, weights, groups)
    weights = targets.compute_effective_weights()
    X -= np.average(X, axis=0, weights=weights)
    monkeypatch.setattr(linear_scores, "_DENSE_PENALTIES", np.array([2 / weights.sum()]))
    fit = linear_scores.fit_dense_scores(X, y[:, None], targets, rng)
    np.testing.assert_allclose(fit.coefficients[:, 0], Ridge(2).fit(X, y, weights).coef_, atol=1e-8)
    units = np.arange(30) if groups is None else groups
    for is_held_out in np.unique(units)[:, None] == units:
        ridge = Ridge(2).fit(X[~is_held_out], y[~is_held_out], weights[~is_held_out])
        expected = ridge.predict(X[is_held_out])
        np.testing.assert_allclose(fit.scores[is_held_out, 0], expected, atol=1e-5)


def test_sparse_scores_equal_linear_svm_without_the_fold(monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(100) % 5
    X = random_array((100, 40), density=0.2, format="csr", dtype=np.float32, rng=rng)
    targets = Targets(rng.integers(3, size=100), 3, np.ones(100), groups)
    monkeypatch.setattr(linear_scores, "_HINGE_PENALTIES", (0.5,))
    monkeypatch.setattr(linear_scores, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(linear_scores, "_MAX_EPOCHS", 500)
    signs = linear_scores.encode_targets(targets, rng)
    scores = linear_scores.fit_sparse_scores(X, signs, targets, rng, 1).scores
    svm = LinearSVC(C=1, tol=1e-8).fit(X.toarray()[groups > 0], targets.values[groups > 0])
    expected = svm.decision_function(X.toarray()[groups == 0])
    np.testing.assert_allclose(scores[groups == 0], expected, atol=1e-3)

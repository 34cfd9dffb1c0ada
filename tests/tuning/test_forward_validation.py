from types import SimpleNamespace

import numpy as np
import pytest

from nearkin import AutoKNNRegressor
from nearkin.tuning.forward_distances import rescale_forward_distances
from nearkin.tuning.forward_selection import is_gain_significant
from nearkin.tuning.grid_search import ALL_ROWS
from nearkin.tuning.quantiles import compute_residual_quantiles
from nearkin.tuning.settings import Settings
from nearkin.tuning.validation_results import ValidationResults

TIMES = np.arange(600.0)


def create_grid(row_losses):
    return SimpleNamespace(
        run=SimpleNamespace(y_true=row_losses, validation_indices=np.arange(len(row_losses))),
        select_best=lambda split: (row_losses.mean(), None),
        compute_subset_losses=lambda _, masks: masks @ row_losses / masks.sum(axis=1),
    )


@pytest.mark.parametrize(
    ("block_losses", "expected"),
    [([0.97, 0.98, 0.97, 0.99, 0.98, 0.97], True), ([0.5, 1.1, 1.0, 1.1, 0.8, 1.0], False)],
    ids=["small-and-consistent", "large-in-one-period"],
)
def test_is_gain_significant_counts_time_blocks(block_losses, expected):
    candidate, default = create_grid(np.repeat(block_losses, 100)), create_grid(np.ones(600))
    assert is_gain_significant(candidate, default, ALL_ROWS, TIMES) is expected


def test_rescale_forward_distances_converts_each_fold_unit():
    embeddings = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    folds = [
        SimpleNamespace(
            encoded=SimpleNamespace(embeddings=unit * embeddings),
            train_indices=np.arange(50),
            validation_indices=np.arange(2),
        )
        for unit in (2, 8)
    ]
    distances = np.array([[2.0], [4.0], [8.0], [24.0]])
    run = SimpleNamespace(folds=folds, distances=distances, metric=("euclidean", 2))
    rescaled = rescale_forward_distances(run, 1, embeddings, Settings("regression"))
    assert rescaled[:, 0] == pytest.approx([1, 2, 1, 3])


def test_residual_quantiles_cover_drift_in_both_directions():
    residuals, periods = np.random.default_rng(0).normal(3, 1, 600), np.arange(3).repeat(200)
    results = ValidationResults(TIMES, residuals, np.zeros(600), np.ones(600), np.abs(residuals))
    levels = np.array([0.05, 0.95])
    assert compute_residual_quantiles(results, levels, False)[0] > 1
    forward = compute_residual_quantiles(results._replace(periods=periods), levels, False)
    assert forward == pytest.approx([-4.3, 4.3], abs=0.3)


def test_noisy_early_period_does_not_saturate_nonconformity_scores():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=600), TIMES // 50])
    y = X[:, 0] + rng.normal(size=600) * np.where((TIMES >= 150) & (TIMES < 250), 3, 0.2)
    model = AutoKNNRegressor(learn_distance=False, random_state=0).fit(X, y, time=1)
    scores = model._model.validation.nonconformity_scores
    assert np.count_nonzero(scores == scores.max()) == 1

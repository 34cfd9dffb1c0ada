import numpy as np
import pytest

from nearkin.errors import InputError
from nearkin.preprocessing.feature_table import Targets
from nearkin.tuning.folds import select_forecast_origins, split_folds
from nearkin.tuning.recency import assign_time_blocks, compute_recency_weights
from nearkin.tuning.validation_results import ValidationResults


def split_forward(times, groups=None):
    targets = Targets(np.zeros(len(times)), 0, np.ones(len(times)), groups, times)
    return split_folds(targets, np.random.default_rng(0))


def test_forward_folds_fit_on_strictly_earlier_rows():
    times = np.random.default_rng(0).integers(40, size=400).astype(float)
    times[::30] = np.nan
    splits = split_forward(times)
    assert len(splits) == 3
    for fit_indices, validation_indices in splits:
        start = times[validation_indices].min()
        assert np.array_equal(fit_indices, np.flatnonzero(times < start))
    validated = np.concatenate([split.validation_indices for split in splits])
    assert np.array_equal(np.sort(validated), np.flatnonzero(times >= times[validated].min()))


@pytest.mark.parametrize("groups", [np.arange(600) % 20, np.arange(600) // 7, np.arange(600) % 2])
def test_forward_folds_keep_groups_on_one_side(groups):
    for fit_indices, validation_indices in split_forward(np.arange(600.0), groups):
        assert fit_indices.max() < validation_indices.min()
        assert not set(groups[fit_indices]) & set(groups[validation_indices])


def test_forward_folds_reject_groups_without_earlier_rows_of_another():
    with pytest.raises(InputError, match="time=None"):
        split_forward(np.array([0, 1, np.nan]), np.array([0, 0, 1]))


def test_select_forecast_origins_needs_two_distinct_times():
    assert not len(select_forecast_origins(np.array([3, 3, np.nan])))
    assert select_forecast_origins(np.array([3.0] * 99 + [4.0])).tolist() == [4]


def test_recency_weights_halve_per_half_life():
    weights = compute_recency_weights(np.array([0, 10, 20, np.nan, -1e300]), 10)
    assert weights.tolist() == [0.25, 0.5, 1, 0.5, 2.0**-40]


def test_recency_weights_ignore_one_mistyped_date():
    weights = compute_recency_weights(np.append(np.arange(500.0), 1e9), 100)
    assert weights[-1] == weights[-2] == 1
    assert weights[200] == pytest.approx(weights[300] / 2)


def test_assign_time_blocks_gives_consecutive_runs():
    times = np.random.default_rng(0).permutation(240).astype(float)
    assert np.array_equal(assign_time_blocks(times), times // 10)


def test_r2_excludes_variance_between_periods():
    y_true, y_pred = np.array([0.0, 2, 100, 102]), np.array([1.0, 1, 101, 101])
    results = ValidationResults(np.arange(4), y_true, y_pred, np.ones(4), np.ones(4))
    assert results.compute_score(False) > 0.99
    assert results._replace(periods=np.array([0, 0, 1, 1])).compute_score(False) == 0

import numpy as np
import pytest

from nearkin.boosting import tree_growth
from nearkin.boosting.ensemble import EDGE_COUNT, TreeEnsemble, bin_numbers, compute_bin_edges
from nearkin.boosting.training import fit_ensemble


def predict_naively(ensemble, bins):
    bits = bins[ensemble.features] > ensemble.thresholds[:, :, None]
    leaves = np.einsum("tdr,d->tr", bits, 2 ** np.arange(bits.shape[1])[::-1])
    values = np.take_along_axis(ensemble.leaf_values, leaves[:, None, :], axis=2)
    return values.sum(axis=0, dtype=np.float64).T


@pytest.mark.parametrize("output_count", [1, 3, 11])
def test_predict_matches_naive_sum_in_any_batch(output_count):
    rng = np.random.default_rng(0)
    bins = rng.integers(252, size=(7, 1100), dtype=np.uint8)
    ensemble = TreeEnsemble(
        rng.integers(7, size=(20, 5), dtype=np.int32),
        rng.integers(256, size=(20, 5), dtype=np.uint8),
        rng.standard_normal((20, output_count, 32), np.float32),
    )
    sums = ensemble.predict(bins)
    np.testing.assert_allclose(sums, predict_naively(ensemble, bins), rtol=1e-12)
    np.testing.assert_array_equal(ensemble.predict(bins[:, -1:]), sums[-1:])


def test_bin_numbers_counts_lower_edges_and_frequent_value_takes_one_bin():
    values = np.append(np.zeros(9000), np.random.default_rng(0).normal(size=1000))
    edges = compute_bin_edges(values)
    assert 240 < len(edges) < 252
    padded = np.pad(edges, (0, EDGE_COUNT - len(edges)), constant_values=np.inf)
    queries = np.append(values, [-np.inf, np.inf])
    bins = bin_numbers(queries[:, None], padded[None])
    np.testing.assert_array_equal(bins[0], np.searchsorted(edges, queries))


@pytest.mark.parametrize("loss", range(4))
def test_fit_ensemble_learns_interaction_and_attributes_its_gain(loss):
    rng = np.random.default_rng(0)
    bins = rng.integers(252, size=(5, 2000), dtype=np.uint8)
    is_inside = (bins[1] > 100) & (bins[3] <= 170)
    labels = np.where(is_inside, 0, 1 + bins[1] // 64)
    targets = labels == np.arange(5 if loss == tree_growth.SOFTMAX_LOSS else 1)[:, None]
    ensemble, gains = fit_ensemble(
        bins, targets, np.ones(2000), np.zeros(2000), 1500, loss, rng, bool
    )
    scores = ensemble.predict(bins)[1500:, 0]
    assert np.quantile(scores[is_inside[1500:]], 0.03) > np.quantile(
        scores[~is_inside[1500:]], 0.97
    )
    assert gains[[1, 3]].sum() > 0.95 * gains.sum()


def test_fit_ensemble_stops_early_on_noise():
    rng = np.random.default_rng(0)
    bins, targets = rng.integers(252, size=(5, 2000), dtype=np.uint8), rng.normal(size=(1, 2000))
    fit = fit_ensemble(
        bins, targets, np.ones(2000), np.zeros(2000), 1500, tree_growth.SQUARED_LOSS, rng, bool
    )
    assert len(fit.ensemble.features) <= 20


@pytest.mark.parametrize("loss", [tree_growth.SQUARED_LOSS, tree_growth.POISSON_LOSS])
def test_fit_ensemble_fits_only_what_offsets_leave(loss):
    rng = np.random.default_rng(0)
    bins = rng.integers(252, size=(3, 2000), dtype=np.uint8)
    offsets, steps = bins[0] / 126 - 1, 0.5 * (bins[1] > 100) - 0.2
    targets = offsets + steps if loss == tree_growth.SQUARED_LOSS else np.exp(offsets + steps)
    fit = fit_ensemble(bins, targets[None], np.ones(2000), offsets, 1500, loss, rng, bool)
    assert np.abs(fit.ensemble.predict(bins)[:, 0] - steps).mean() < 0.01

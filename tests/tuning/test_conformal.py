"""Coverage and adaptivity of conformal prediction sets and intervals."""

import numpy as np
import pytest

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError
from nearkin.tuning.conformal import compute_conformal_threshold

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")

# Without metric learning, a fit is fast.
UNSUPERVISED = {"learn_distance": False, "metric": "euclidean"}


def generate_heteroscedastic(row_count, seed):
    """The noise's standard deviation grows tenfold with the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, 3 * X[:, 1] + rng.normal(size=row_count) * (0.1 + 0.9 * X[:, 0] ** 2)


def generate_blobs(row_count, seed, separation):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=row_count)
    return rng.normal(size=(row_count, 3)) + separation * np.eye(3)[y], y


def is_covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.fixture(scope="module")
def regressor():
    return AutoKNNRegressor().fit(*generate_heteroscedastic(2000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9, 0.99])
def test_predict_interval_reaches_coverage(regressor, coverage):
    X, y = generate_heteroscedastic(4000, 1)
    intervals = regressor.predict_interval(X, coverage)
    assert intervals.shape == (4000, 2)
    assert is_covered(intervals, regressor.predict(X)).all()
    assert is_covered(intervals, y).mean() == pytest.approx(
        coverage, abs=0.06 * (1 - coverage) + 0.01
    )


def test_predict_interval_widens_with_noise(regressor):
    X, y = generate_heteroscedastic(4000, 1)
    intervals = regressor.predict_interval(X)
    widths, is_low_noise, is_high_noise = np.ptp(intervals, axis=1), X[:, 0] < 0.3, X[:, 0] > 0.7
    assert widths[is_high_noise].mean() > 2.5 * widths[is_low_noise].mean()
    assert is_covered(intervals, y)[is_high_noise].mean() > 0.78


@pytest.mark.parametrize("settings", [{}, UNSUPERVISED])
def test_predict_interval_widens_with_distance_from_training_rows(settings):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2500, 2))
    X = X[np.hypot(*X.T) > 0.6]
    y = np.sin(3 * X[:, 0] * X[:, 1]) + 0.1 * rng.normal(size=len(X))
    model = AutoKNNRegressor(**settings).fit(X, y)
    median_width = np.median(np.ptp(model.predict_interval(X), axis=1))
    intervals = model.predict_interval([[0, 0], [2, 0.8], [20, 0.8]])
    center_width, near_width, far_width = np.ptp(intervals, axis=1)
    assert median_width < center_width
    assert 2 * median_width < near_width < far_width


def test_predict_interval_is_batch_invariant_and_widens_with_coverage(regressor):
    X = generate_heteroscedastic(50, 1)[0]
    narrow, wide = regressor.predict_interval(X), regressor.predict_interval(X, 0.97)
    np.testing.assert_array_equal(regressor.predict_interval(X[7:8]), narrow[7:8])
    assert ((wide[:, 0] < narrow[:, 0]) & (narrow[:, 1] < wide[:, 1])).all()


@pytest.mark.parametrize("separation", [1.5, 12])
@pytest.mark.parametrize("settings", [{}, {"k": 5, "weights": "uniform", **UNSUPERVISED}])
def test_predict_set_reaches_coverage_despite_unanimous_votes(separation, settings):
    model = AutoKNNClassifier(**settings).fit(*generate_blobs(1500, 0, separation))
    X, y = generate_blobs(4000, 1, separation)
    for coverage in (0.7, 0.9):
        sets = model.predict_set(X, coverage)
        assert (sets.shape, sets.dtype) == ((4000, 3), bool)
        expected = max(coverage, model.score(X, y))
        assert sets[np.arange(4000), y].mean() == pytest.approx(expected, abs=0.04)
        assert sets[np.arange(4000), model.predict(X)].all()


def test_predict_interval_is_clipped_to_target_bounds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1))
    counts = rng.poisson(np.exp(X[:, 0]))
    for y, high in ((counts, np.inf), (counts.clip(0, 3), 3)):
        model = AutoKNNRegressor(**UNSUPERVISED).fit(X[:1000], y[:1000])
        intervals = model.predict_interval(X[1000:])
        assert 0 == intervals.min() < intervals.max() <= high
        assert is_covered(intervals, y[1000:]).mean() == pytest.approx(0.9, abs=0.035)


def test_predict_interval_covers_exactly_predicted_targets():
    X = np.arange(200)[:, None] % 7
    model = AutoKNNRegressor().fit(X, X[:, 0] / 10)
    intervals = model.predict_interval(X)
    assert is_covered(intervals, X[:, 0] / 10).all()
    assert np.ptp(intervals, axis=1).max() < 0.01


@pytest.mark.parametrize(("scale", "offset"), [(1e-150, 0), (1e150, 0), (1, 1e9)])
def test_predict_interval_is_invariant_to_target_scale_and_offset(scale, offset):
    X, y = generate_heteroscedastic(600, 0)
    X_test, y_test = generate_heteroscedastic(2000, 1)
    model = AutoKNNRegressor(trend=False, **UNSUPERVISED).fit(X, y * scale + offset)
    intervals = (model.predict_interval(X_test) - offset) / scale
    widths = np.ptp(intervals, axis=1)
    assert is_covered(intervals, y_test).mean() == pytest.approx(0.9, abs=0.04)
    assert widths[X_test[:, 0] > 0.7].mean() > 1.7 * widths[X_test[:, 0] < 0.3].mean()


def test_predict_interval_reaches_coverage_with_grouped_duplicates():
    X, y = generate_heteroscedastic(400, 0)
    X_test, y_test = generate_heteroscedastic(2000, 1)
    groups = np.arange(400).repeat(3)
    model = AutoKNNRegressor(**UNSUPERVISED).fit(X[groups], y[groups], groups=groups)
    assert is_covered(model.predict_interval(X_test), y_test).mean() == pytest.approx(0.9, abs=0.04)


def test_predict_set_weights_coverage_by_sample_weight_not_class_weight():
    (X, y), (X_test, y_test) = generate_blobs(3000, 0, 1.5), generate_blobs(4000, 1, 1.5)
    weights = np.array([10, 1, 1])
    model = AutoKNNClassifier(class_weight={0: 0.02, 1: 1, 2: 1}, **UNSUPERVISED).fit(
        X, y, weights[y]
    )
    is_label_covered = model.predict_set(X_test, 0.8)[np.arange(4000), y_test]
    assert np.average(is_label_covered, weights=weights[y_test]) == pytest.approx(0.8, abs=0.04)


def test_predict_interval_reaches_mean_coverage_on_small_tables():
    X_test, y_test = generate_heteroscedastic(500, 100)
    models = (
        AutoKNNRegressor(**UNSUPERVISED).fit(*generate_heteroscedastic(24, seed))
        for seed in range(25)
    )
    assert (
        0.77 < np.mean([is_covered(m.predict_interval(X_test, 0.8), y_test) for m in models]) < 0.9
    )


def test_unreachable_coverage_warns_and_includes_every_target():
    X, y = np.arange(8.0)[:, None], np.arange(8) % 2
    with pytest.warns(UserWarning, match=r"8 held-out rows, no coverage above 0\.8888"):
        assert AutoKNNClassifier().fit(X, y).predict_set(X).all()
    model = AutoKNNRegressor().fit(X, y)
    with pytest.warns(UserWarning, match="held-out rows") as records:
        assert (model.predict_interval(X) == [-np.inf, np.inf]).all()
    assert records[0].filename == __file__


def test_compute_conformal_threshold_returns_order_statistic():
    scores = np.random.default_rng(0).permutation(99) + 1.0
    thresholds = [
        compute_conformal_threshold(scores, np.full(99, 0.3), c) for c in (0.5, 0.9, 0.901, 0.99)
    ]
    assert thresholds == [50, 90, 91, 99]


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.1, np.nan, "0.9", None])
def test_predict_interval_rejects_invalid_coverage(regressor, coverage):
    with pytest.raises(InputError, match="coverage must lie between 0 and 1"):
        regressor.predict_interval([[0.5, 0.5]], coverage)

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

from nearkin import AutoKNNRegressor, InputError, KNeighborsClassifier, KNeighborsRegressor, plot
from nearkin.report.figures.decision_boundary import compute_boundary, resolve_k_values
from nearkin.report.planes import create_plane

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 2)) * [1, 3] + [10, -20]
LABELS = (X[:, 0] + RNG.normal(size=150) > 9.7).astype(int)


def compute_model_boundary(model, columns=None, k=None):
    view = model._create_view()
    return compute_boundary(
        view, create_plane(view, columns), resolve_k_values(view, k), max_points=1000
    )


def sample_grid(boundary, panel=0, step=1):
    """Return the center of every `step`-th cell, and the panel's prediction there."""
    grid = boundary.panels[panel].grid
    x_scale, y_scale = boundary.scales
    x, y = np.meshgrid(
        x_scale.compute_bin_centers(grid.shape[1]), y_scale.compute_bin_centers(grid.shape[0])
    )
    return np.column_stack([x.ravel(), y.ravel()])[::step], grid.ravel()[::step]


def test_each_panel_matches_model_fitted_with_its_k():
    boundary = compute_model_boundary(KNeighborsClassifier().fit(X, LABELS), k=[1, 20, "n"])
    for panel, k in enumerate([1, 20, 150]):
        points, predictions = sample_grid(boundary, panel, step=53)
        # A region narrower than a cell of the initial grid may be missed.
        assert (
            np.mean(KNeighborsClassifier(k).fit(X, LABELS).predict(points) == predictions) > 0.999
        )
    assert not boundary.plane_note


def test_slice_matches_predict_with_other_columns_at_medians(classifier, plants):
    boundary, table = compute_model_boundary(classifier, ("height", "soil")), plants[0]
    points, predictions = sample_grid(boundary)
    medians = {name: np.sort(table[name])[149] for name in ("width", "noise")}
    soil = np.array(boundary.scales[1].levels)[points[:, 1].astype(int)]
    rows = pd.DataFrame({"height": points[:, 0], "soil": soil, **medians})
    np.testing.assert_array_equal(classifier.classes_[predictions], classifier.predict(rows))
    assert boundary.plane_note.startswith("2 of 4 columns; held at typical values are width = 0.")


def test_regression_curve_matches_predict_including_trend(regressor, plants):
    table = plants[0]
    x, y = plot.decision_boundary(regressor, "height").lines[0].get_data()
    medians = {name: np.sort(table[name])[149] for name in ("width", "noise")}
    rows = pd.DataFrame({"height": x, "soil": "loam", **medians})
    assert regressor.trend_
    np.testing.assert_allclose(y, regressor.predict(rows))


def test_regression_surface_matches_predict():
    model = KNeighborsRegressor(weights="distance").fit(X, X[:, 0] * X[:, 1])
    points, predictions = sample_grid(compute_model_boundary(model), step=11)
    np.testing.assert_allclose(predictions, model.predict(points))


@pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")
def test_date_axis_updates_calendar_features():
    days = pd.date_range("2024-01-01", periods=200)
    model = AutoKNNRegressor().fit(pd.DataFrame({"day": days}), 10.0 * (days.day_of_week >= 5))
    x, y = plot.decision_boundary(model).lines[0].get_data()
    rows = pd.DataFrame({"day": pd.to_datetime(dates.num2date(x)).tz_localize(None)})
    np.testing.assert_allclose(y, model.predict(rows), atol=1e-3)
    assert np.ptp(y) > 9


def test_projection_of_coplanar_rows_is_lossless():
    rotated = X @ np.linalg.qr(RNG.normal(size=(5, 2)))[0].T
    boundary = compute_model_boundary(KNeighborsClassifier(1).fit(rotated, LABELS))
    points, predictions = sample_grid(boundary, step=53)
    planar_model = KNeighborsClassifier(1).fit(boundary.coordinates, boundary.targets)
    assert np.mean(planar_model.predict(points) == predictions) > 0.999
    assert boundary.plane_note == "a projection of 5 columns"


def test_heading_distinguishes_projection_from_slice(classifier):
    projected, sliced = (
        plot.decision_boundary(classifier, columns) for columns in (None, ("Height", 3))
    )
    assert projected.get_xlabel().startswith("projection axis 1")
    assert "a projection of 4 columns" in projected.texts[-1].get_text()
    assert (sliced.get_xlabel(), sliced.get_ylabel()) == ("height", "soil")
    assert [tick.get_text() for tick in sliced.get_yticklabels()] == ["clay", "loam", "sand"]
    assert "2 of 4 columns" in sliced.texts[-1].get_text()


def test_all_rows_panel_ignores_tuned_weighting(classifier, plants):
    (panel,) = compute_model_boundary(classifier, k="n").panels
    assert classifier.classes_[np.unique(panel.grid)].tolist() == [plants[1].mode()[0]]


def test_large_k_is_estimated_from_a_sample():
    rng = np.random.default_rng(1)
    rows = rng.uniform(size=(40_000, 1))
    model = KNeighborsRegressor().fit(rows, rows[:, 0])
    half_panel, all_rows_panel = compute_model_boundary(model, k=[20_000, "n"]).panels
    assert half_panel.title == "k = 20,000 (estimated from 4,000)"
    np.testing.assert_allclose(half_panel.grid[0, [0, -1]], [0.25, 0.75], atol=0.02)
    assert all_rows_panel.title == "k = 40,000 (all rows)"
    np.testing.assert_allclose(all_rows_panel.grid, rows.mean())


def test_outlier_is_omitted_and_counted_in_note():
    boundary = compute_model_boundary(
        KNeighborsClassifier().fit(np.vstack([X, [1e9, 0]]), [*LABELS, 0])
    )
    assert boundary.scales[0].high < 20
    assert boundary.rows_note == "150 of 151 rows drawn"


def test_k_list_draws_on_new_or_given_axes():
    model, axes = KNeighborsClassifier().fit(X, LABELS), Figure().subplots(1, 2)
    titles = [ax.get_title() for ax in plot.decision_boundary(model, k=[None, "n"])]
    assert titles == ["k = 5 (the model's)", "k = 150 (all rows)"]
    assert list(plot.decision_boundary(model, k=[3, 150], ax=axes)) == list(axes)
    assert model.n_neighbors == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ("hieght", "width")}, 'Did you mean "height"'),
        ({"columns": ("plant_id", "width")}, "does not use"),
        ({"columns": (1, 2, 3)}, "one column or two"),
        ({"columns": ("width", 2)}, "two different"),
        ({"columns": 9}, "from 0 to 4"),
        ({"k": 301}, "only 300 rows"),
        ({"k": 0}, "k must"),
        ({"k": "many"}, '"n" for all rows'),
        ({"k": range(1, 200)}, "more than 12"),
        ({"k": [1, 2], "ax": Figure().add_subplot()}, "one for each k"),
    ],
)
def test_decision_boundary_rejects_invalid_arguments(classifier, arguments, message):
    with pytest.raises(InputError, match=message):
        plot.decision_boundary(classifier, **arguments)

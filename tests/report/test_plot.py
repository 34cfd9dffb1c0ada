import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import (
    AutoKNNClassifier,
    InputError,
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    plot,
)
from nearkin.report import holdout
from nearkin.report.figures.style import ClassMarkers, get_text_options

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
LABELS = np.where(X[:, 0] + RNG.normal(size=120) > 0, "up", "down")
VALUES = X[:, 0] + 0.3 * RNG.normal(size=120)


def list_texts(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.figure.findobj(Text) if text.get_visible()]


def join_texts(ax):
    return " ".join(" ".join(list_texts(ax)).split())


def get_line_data(ax, label):
    return next(artist for artist in ax.lines if artist.get_label() == label).get_xydata().T


def get_cell_counts(ax):
    cells = [text for text in ax.texts if text.get_text().isdigit()]
    return {cell.get_position()[::-1]: int(cell.get_text()) for cell in cells}


@pytest.mark.parametrize("name", plot.__all__)
def test_plot_draws_on_given_axes_and_opens_no_figure(name, classifier, regressor, plants):
    ax, extra_arguments = Figure().add_subplot(), [plants[0]] * (name == "neighbors")
    model = regressor if name == "residuals" else classifier
    assert getattr(plot, name)(model, *extra_arguments, ax=ax) is ax
    assert ax.has_data()
    assert not plt.get_fignums()


def test_k_curve_shows_recorded_curve(classifier):
    ax, curve = plot.k_curve(classifier), classifier.k_curve_
    np.testing.assert_array_equal(
        get_line_data(ax, "validation"), [curve["k"], curve["validation_error"]]
    )
    np.testing.assert_array_equal(get_line_data(ax, "training")[1], curve["train_error"])
    assert f"k = {classifier.k_}" in list_texts(ax)


@pytest.mark.parametrize(
    ("scoring", "name"),
    [("balanced_accuracy", "balanced"), ("f1", "F1"), ("roc_auc", "ROC"), ("log_loss", "log")],
)
def test_k_curve_labels_axis_with_scoring(scoring, name):
    model = AutoKNNClassifier(scoring=scoring, learn_distance=False).fit(X, LABELS)
    assert name in plot.k_curve(model).get_ylabel()


def test_drop_in_k_curve_equals_refitting_at_each_k():
    ax = plot.k_curve(KNeighborsClassifier(4).fit(X, LABELS), [1, 4, 30])
    for index, k in enumerate([1, 4, 30]):
        model = KNeighborsClassifier(k).fit(X, LABELS)
        assert get_line_data(ax, "training")[1, index] == pytest.approx(
            np.mean(model.predict(X) != LABELS)
        )
        error_rate = np.mean(model.predict(None) != LABELS)
        assert get_line_data(ax, "validation")[1, index] == pytest.approx(error_rate)


def test_plots_omit_zero_weight_and_forgotten_rows():
    weights = np.arange(120) >= 10
    model = KNeighborsRegressor(3).fit(X, VALUES, weights)
    model.forget(range(100, 120))
    fresh = KNeighborsRegressor(3).fit(X[10:100], VALUES[10:100])
    curves = [get_line_data(plot.k_curve(estimator), "validation") for estimator in (model, fresh)]
    np.testing.assert_allclose(*curves)
    assert "row 50" in list_texts(plot.neighbors(model, X + 1e-3, 50))


def test_large_drop_in_model_is_validated_on_holdout(monkeypatch):
    monkeypatch.setattr(holdout, "_MAX_EVALUATION_SECONDS", 0)
    rng = np.random.default_rng(1)
    model = KNeighborsClassifier(1).fit(rng.normal(size=(6000, 2)), rng.integers(0, 2, 6000))
    ax = plot.k_curve(model, [1])
    assert "600 rows, held out at random" in join_texts(ax)
    assert get_line_data(ax, "training")[1] == 0
    assert 0.4 < get_line_data(ax, "validation")[1] < 0.6


def test_confusion_without_rows_uses_held_out_predictions(classifier):
    model = KNeighborsClassifier(1).fit(X, LABELS)
    cells = get_cell_counts(plot.confusion(model))
    assert cells[0, 0] + cells[1, 1] == np.sum(model.predict(None) == LABELS) < 100
    cells = get_cell_counts(plot.confusion(classifier))
    correct_count = sum(cells[index, index] for index in range(3))
    assert correct_count / sum(cells.values()) == pytest.approx(classifier.validation_score_)


def test_confusion_shows_unseen_label_and_skips_missing_label():
    model = KNeighborsClassifier(1).fit([[0], [9]], [1, 2])
    ax = plot.confusion(model, [[0], [9], [9], [9], [0]], [1.0, 1.0, 2.0, 7.0, np.nan])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1", "2", "7"]
    nonzero_counts = {cell: count for cell, count in get_cell_counts(ax).items() if count}
    assert nonzero_counts == {(0, 0): 1, (0, 1): 1, (1, 1): 1, (2, 1): 1}


def test_confusion_notes_omitted_classes():
    codes = np.arange(200) % 50
    ax = plot.confusion(KNeighborsClassifier(1).fit(codes[:, None], codes))
    assert "30 largest of 50 classes" in join_texts(ax)


def test_residuals_are_y_true_minus_y_pred(regressor, plants):
    table, _, crop = plants
    points = plot.residuals(regressor, table, crop + 5).collections[0].get_offsets()
    predicted = regressor.predict(table)
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(predicted))
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(crop + 5 - predicted))
    assert "300 held-out rows" in join_texts(plot.residuals(regressor))


def test_importances_sum_the_unnamed_columns(classifier):
    ax = plot.importances(classifier, top=2)
    importances = np.sort(classifier.feature_importances_)[::-1]
    widths = [bar.get_width() for bar in ax.patches]
    np.testing.assert_allclose(widths, [*importances[:2], importances[2:].sum()])
    assert ax.get_yticklabels()[-1].get_text() == "(2 others)"


def test_neighbors_are_drawn_at_true_distances():
    model, query = KNeighborsClassifier(7, p=1).fit(X, LABELS), np.array([[0.1, 0.2, 0.3]])
    segments = plot.neighbors(model, query).collections[0].get_segments()
    lengths = sorted(np.hypot(*segment[1]) for segment in segments)
    np.testing.assert_allclose(lengths, model.kneighbors(query)[0][0])


def test_neighbors_match_explanation_and_are_labeled_by_id(classifier, plants):
    table = plants[0]
    ax = plot.neighbors(classifier, table, 5, columns=("height", "width"))
    explanation = classifier.explain(table[5:6])[0]
    points = {tuple(segment[1]) for segment in ax.collections[0].get_segments()}
    assert points == set(map(tuple, table[["height", "width"]].values[explanation.rows]))
    assert ax.get_title() == f"Predicted kind: {explanation.prediction}"
    assert "P0005" in list_texts(ax)


def test_neighbors_draws_large_tie_partially_and_notes_it():
    model = KNeighborsClassifier(3).fit(np.zeros((1000, 3)), np.arange(1000) % 2)
    assert "1,000 neighbours at their true distances; 700 not drawn" in join_texts(
        plot.neighbors(model, [[0, 0, 0]])
    )


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis", "hamming"])
def test_plots_support_other_metrics_and_sparse_rows(metric):
    rows = csr_array(X) if metric == "cosine" else X.round()
    model = KNeighborsClassifier(metric=metric).fit(rows, LABELS)
    assert plot.decision_boundary(model, (0, 1)).get_xlabel() == "x0"
    assert (
        plot.neighbors(model, rows, -1).get_title() == f"Predicted class: {model.predict(rows)[-1]}"
    )


@pytest.mark.filterwarnings("ignore:Glyph")
def test_labels_are_not_parsed_as_mathtext_or_dropped_from_legend(wide_model):
    model, table, _ = wide_model
    with plt.rc_context({"svg.fonttype": "none"}):
        axes = [plot.confusion(model), plot.importances(model), plot.decision_boundary(model)]
        for ax in axes:
            ax.figure.savefig(buffer := io.StringIO(), format="svg")
            for label in ("$5 to $10", r"$\notacommand{$", "_hidden", "東京都"):
                assert f">{label}</text>" in buffer.getvalue()
        assert "$x$" in join_texts(plot.neighbors(model, table[:3], 2))
    assert len({text.get_text() for text in axes[2].get_legend().get_texts()}) == 26


def test_get_text_options_adds_fallback_font_for_missing_glyph():
    # Matplotlib ships STIX, which has this letter. DejaVu Sans does not.
    assert len(get_text_options("\N{MATHEMATICAL FRAKTUR CAPITAL A}")["fontfamily"]) == 2
    assert len(get_text_options("café")["fontfamily"]) == 1


def test_26_classes_have_distinct_markers_without_color():
    markers = ClassMarkers([str(index) for index in range(28)], np.arange(28))
    assert (
        len(
            {
                (markers.get_marker(code).shape, markers.get_marker(code).is_filled)
                for code in range(2, 28)
            }
        )
        == 26
    )
    assert markers.get_legend_entries()[-1][1] == "rarer classes"


def fit_drop_in_classifier():
    return KNeighborsClassifier().fit(X, LABELS)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.importances(fit_drop_in_classifier()), "no importances"),
        (lambda: plot.residuals(fit_drop_in_classifier()), "Draw its confusion"),
        (lambda: plot.confusion(KNeighborsRegressor().fit(X, VALUES)), "Draw its residuals"),
        (lambda: plot.confusion(fit_drop_in_classifier(), X), "both X and y"),
        (lambda: plot.confusion(fit_drop_in_classifier(), X, LABELS[:5]), "120 rows, but y has 5"),
        (lambda: plot.neighbors(fit_drop_in_classifier(), X, 120), "from 0 to 119"),
        (lambda: plot.neighbors(fit_drop_in_classifier(), None), "X is None"),
        (lambda: plot.k_curve(fit_drop_in_classifier(), [120]), "only 119 others"),
        (lambda: plot.k_curve(fit_drop_in_classifier(), ax="left"), "Matplotlib Axes"),
        (lambda: plot.k_curve(NearestNeighbors().fit(X)), "not a nearkin NearestNeighbors"),
        (
            lambda: plot.k_curve(make_pipeline(StandardScaler(), fit_drop_in_classifier())),
            r"model\[-1\]",
        ),
        (lambda: plot.k_curve(KNeighborsRegressor().fit(X, X)), "this model has 3"),
        (
            lambda: plot.k_curve(
                KNeighborsClassifier(metric="precomputed").fit(np.eye(9), [1] * 9)
            ),
            "precomputed",
        ),
    ],
)
def test_invalid_plot_raises_before_opening_a_figure(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
    assert not plt.get_fignums()


@pytest.mark.parametrize("model", [KNeighborsClassifier(), AutoKNNClassifier()])
def test_plot_rejects_unfitted_model(model):
    with pytest.raises(NotFittedError):
        plot.k_curve(model)

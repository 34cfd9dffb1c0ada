"""The report's calibration curve and decision tables, and its scores on test rows."""

from copy import copy

import numpy as np
import pytest

from nearkin import InputError, KNeighborsClassifier, plot
from nearkin.auto.evaluation import Evaluation, create_test_results
from nearkin.report.figures.calibration import compute_calibration_curve


def test_calibration_curve_of_true_probabilities_follows_the_diagonal(classifier):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 1], 20_000)
    y_true = rng.multinomial(1, probabilities).argmax(axis=1)
    results = create_test_results(y_true, probabilities.argmax(axis=1), probabilities)
    curve = compute_calibration_curve(classifier._create_view(), Evaluation(results, True))
    assert len(curve.probabilities) >= 10
    np.testing.assert_allclose(curve.frequencies, curve.probabilities, atol=0.04)


def test_plot_calibration_needs_a_self_tuning_classifier(classifier, regressor, plants):
    ax = plot.calibration(classifier, plants[0][:5], plants[1][:5])
    assert ax.get_xlabel() == "predicted probability of the likeliest class"
    with pytest.raises(InputError, match="predicts numbers"):
        plot.calibration(regressor)
    with pytest.raises(InputError, match="vote fractions"):
        plot.calibration(KNeighborsClassifier(1).fit([[0], [1]], [0, 1]))


def test_decisions_lead_the_report_only_if_accuracy_would_mislead(classifier, tmp_path):
    for costs in (None, {"tall": 5}):
        copy(classifier).set_params(costs=costs).report(tmp_path / "page.html", rows=False)
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert (page.index('id="decisions"') < page.index('id="performance"')) == bool(costs)
    assert "a miss costs 5 for “tall” and 1 for any other class" in page


def test_report_scores_regression_test_rows(regressor, plants, tmp_path):
    X, y = plants[0][:51], 1.1 * plants[2][:51]
    regressor.report(tmp_path / "page.html", X, y, rows=False)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"<b>{regressor.score(X, y):.3f}</b>" in page
    assert f"<b>{np.median(abs(regressor.predict(X) / y - 1)):.1%}</b> median percentage" in page
    assert "Most test rows equal a training row" in page


def test_decision_boundary_follows_the_costs(classifier):
    view = copy(classifier).set_params(costs={"tall": 1e9})._create_view()
    predictions = view.predict_encoded(view.encode_rows(view.get_features(np.arange(20))))
    assert set(view.classes[predictions]) == {"tall"}

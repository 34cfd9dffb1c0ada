import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nearkin
from nearkin.auto.model import Prediction
from nearkin.cli.streaming_scores import RegressionScores


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_classification_scores_match_sklearn_with_unseen_and_missing_labels(
    run_cli, write_csv, generate_loans
):
    rows = generate_loans(60, 2)
    rows[0]["status"], rows[1]["status"], rows[2]["status"] = "", "NA", "late"
    expected = pd.DataFrame(rows[2:])
    rows[3]["status"] = rows[3]["status"].upper()
    result = run_cli("evaluate", "status.knn", write_csv("in.csv", rows), "--json")
    scores = json.loads(result.stdout)
    y_pair = expected["status"], nearkin.load("status.knn").predict(expected)
    labels = [entry["class"] for entry in scores["classes"]]
    assert labels == ["default", "repaid", "late"]
    assert (scores["rows"], scores["rows_without_target"]) == (58, 2)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(*y_pair))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*y_pair))
    assert scores["confusion_matrix"] == metrics.confusion_matrix(*y_pair, labels=labels).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        *y_pair, labels=labels, average=None
    )
    assert [entry["precision"] for entry in scores["classes"]] == [*precision[:2], None]
    assert [entry["recall"] for entry in scores["classes"]] == recall.tolist()
    assert re.search(r'left out 2 rows.*never seen "late"', result.stderr, re.S)
    assert re.search(
        rf"Accuracy +{scores['accuracy']:.1%}.*Confusion",
        run_cli("evaluate", "status.knn", "in.csv").stdout,
        re.S,
    )


def test_regression_scores_match_sklearn(run_cli):
    table = pd.read_csv("new.csv")
    y_pair = table["price"], nearkin.load("price.knn").predict(table)
    scores = json.loads(run_cli("evaluate", "price.knn", "new.csv", "--json").stdout)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(*y_pair))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(*y_pair))
    assert scores["r2"] == pytest.approx(metrics.r2_score(*y_pair))
    assert re.search(rf"R² +{scores['r2']:.3f}", run_cli("evaluate", "price.knn", "new.csv").stdout)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1), (0, 1e200)])
def test_regression_scores_are_invariant_to_batching_shift_and_scale(shift, scale):
    y_true, noise = np.random.default_rng(0).normal(size=(2, 100))
    y_true.sort()
    scores = RegressionScores()
    for indices in np.split(np.arange(100), [1, 30]):
        scores.add_batch(
            shift + scale * y_true[indices], Prediction(shift + scale * (y_true + noise)[indices])
        )
    assert scores.compute_scores()["r2"] == pytest.approx(
        metrics.r2_score(y_true, y_true + noise), abs=1e-6
    )


def test_evaluate_gives_null_r2_for_constant_target_and_rejects_empty_target(
    run_cli, write_csv, generate_loans
):
    write_csv("same.csv", [row | {"price": 0.1, "status": ""} for row in generate_loans(7, 1)])
    assert json.loads(run_cli("evaluate", "price.knn", "same.csv", "--json").stdout)["r2"] is None
    assert "nothing to score" in run_cli("evaluate", "status.knn", "same.csv", status=1).stderr


def test_evaluate_lists_top_confusions_if_matrix_exceeds_screen_width(run_cli, write_csv):
    write_csv("t.csv", [{"x": index, "y": f"class {index // 3}"} for index in range(78)])
    run_cli("fit", "t.csv", "-t", "y", "-k", "1", "--no-learn-distance")
    write_csv("u.csv", [{"x": index, "y": f"class {max(index, 3) // 3}"} for index in range(78)])
    assert re.search(r"class 1 +class 0 +3", run_cli("evaluate", "t.knn", "u.csv").stdout)


def test_evaluate_warns_on_training_rows(run_cli):
    assert "too optimistic" in run_cli("evaluate", "status.knn", "past.csv").stderr
    assert "too optimistic" not in run_cli("evaluate", "status.knn", "new.csv").stderr

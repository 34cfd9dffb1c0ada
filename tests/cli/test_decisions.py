"""--threshold, --cost, --per-class, the probability metrics, and a report on a test file."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nearkin

FIT_ARGUMENTS = "fit", "past.csv", "-t", "status", "--ignore", "price", "-k", "25"


def read_output(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_fit_saves_threshold_and_summary_describes_its_decisions(run_cli):
    output = run_cli(*FIT_ARGUMENTS, "--threshold", "DEFAULT=2%").stdout
    assert "default from a probability of 2%; flags" in " ".join(output.split())
    summary = json.loads(run_cli("info", "past.knn", "--json").stdout)
    results = nearkin.load("past.knn")._model.validation
    is_default, is_flagged = results.y_true == 0, results.probabilities[:, 0] >= 0.02
    assert (summary["positive_class"], summary["threshold"]) == ("default", 0.02)
    assert summary["validation_score"] == pytest.approx(np.mean(is_default == is_flagged))
    expected = {
        "flagged": is_flagged.mean(),
        "precision": metrics.precision_score(is_default, is_flagged),
        "recall": metrics.recall_score(is_default, is_flagged),
        "log_loss": metrics.log_loss(results.y_true, results.probabilities),
    }
    assert {key: summary["validation_metrics"][key] for key in expected} == pytest.approx(expected)


def test_predict_options_override_the_saved_rule_without_saving(run_cli):
    run_cli(*FIT_ARGUMENTS, "--cost", "default=99")
    for options, threshold in [
        (("--threshold", "default=0,9"), 0.9),
        (("--cost", "none"), 0.5),
        ((), 0.01),
    ]:
        table = read_output(run_cli("predict", "past.knn", "new.csv", *options))
        is_flagged = table["probability_default"] >= threshold
        assert is_flagged.equals(table["prediction"] == "default")
        explained = json.loads(run_cli("explain", "past.knn", "new.csv", "--json", *options).stdout)
        assert [entry["prediction"] for entry in explained] == table["prediction"].tolist()


def test_evaluate_matches_sklearn_under_costs(run_cli):
    table, model = pd.read_csv("new.csv"), nearkin.load("status.knn")
    y_true, probabilities = table["status"], model.predict_proba(table)
    is_default, y_pred = y_true == "default", model.set_params(costs={"default": 8}).predict(table)
    result = run_cli("evaluate", "status.knn", "new.csv", "--cost", "default=8", "--json")
    scores = json.loads(result.stdout)
    expected = {
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "roc_auc": metrics.roc_auc_score(is_default, probabilities[:, 0]),
        "average_precision": metrics.average_precision_score(is_default, probabilities[:, 0]),
        "log_loss": metrics.log_loss(y_true, probabilities),
        "mean_cost": np.mean((y_true != y_pred) * np.where(is_default, 8, 1)),
        "baseline_mean_cost": min(8 * is_default.mean(), 1 - is_default.mean()),
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    for row in scores["thresholds"]:
        is_flagged = probabilities[:, 0] >= row["threshold"]
        assert row["flagged"] == pytest.approx(is_flagged.mean())
        assert row["precision"] == pytest.approx(metrics.precision_score(is_default, is_flagged))
        assert row["recall"] == pytest.approx(metrics.recall_score(is_default, is_flagged))
        assert row["is_current"] == (row["threshold"] == 1 / 9)


def test_evaluate_gives_percentage_error_only_for_targets_of_one_sign(run_cli):
    table = pd.read_csv("new.csv")
    assert json.loads(run_cli("evaluate", "price.knn", "new.csv", "--json").stdout)["mape"] is None
    table = table[table["price"] > 0]
    pd.concat([table, table[:1].assign(price=0)]).to_csv("positive.csv", index=False)
    y_pred = nearkin.load("price.knn").predict(table)
    expected = metrics.mean_absolute_percentage_error(table["price"], y_pred)
    assert re.search(
        rf"MAPE +{expected:.1%}", run_cli("evaluate", "price.knn", "positive.csv").stdout
    )


def test_predict_per_class_matches_python(run_cli):
    options = "--coverage", "0.6", "--per-class"
    table = read_output(run_cli("predict", "status.knn", "new.csv", *options))
    model = nearkin.load("status.knn")
    sets = model.predict_set(pd.read_csv("new.csv"), 0.6, per_class=True)
    assert table["prediction_set"].tolist() == [" | ".join(model.classes_[row]) for row in sets]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("predict status.knn new.csv --threshold 0.1", "such as bad=0.1"),
        ("predict status.knn new.csv --threshold default=10", "between 0 and 1"),
        ("predict status.knn new.csv --cost late=2", '--cost names "late", but the classes are'),
        ("predict status.knn new.csv --cost default=2 --threshold default=0.1", "Omit one"),
        ("predict status.knn new.csv --per-class", "needs a coverage"),
        ("predict price.knn new.csv --per-class --coverage 0.9", "predicts numbers"),
        ("evaluate price.knn new.csv --cost default=2", "predicts numbers"),
        ("fit past.csv -t price --threshold default=0.1", "--threshold does not apply"),
        ("report status.knn --target status", "Add the table of test rows"),
    ],
)
def test_invalid_options_are_usage_errors(run_cli, command_line, message):
    assert message in run_cli(*command_line.split(), status=2).stderr


def test_report_scores_a_test_file_like_evaluate(run_cli):
    table = pd.read_csv("new.csv")
    table.loc[0, "status"] = "<late>"
    table.to_csv("test.csv", index=False)
    arguments = "status.knn", "test.csv", "--threshold", "default=0.25"
    scores = json.loads(run_cli("evaluate", *arguments, "--json").stdout)
    run_cli("report", *arguments, "--no-rows")
    page = Path("status.html").read_text(encoding="utf-8")
    assert "Tested on 40 rows of “test.csv”" in page
    for key in ("roc_auc", "average_precision", "log_loss"):
        assert f"<b>{scores[key]:.3f}</b>" in page
    assert f"{scores['accuracy']:.1%} right on 40 test rows" in page
    assert "25% (in use)" in page
    assert page.index('id="decisions"') < page.index('id="performance"')
    assert "(new classes)" in page

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from generated_tables import generate_imbalanced_classes
from sklearn.metrics import roc_auc_score

import nearkin
from nearkin import AutoKNNClassifier
from nearkin.auto.model_serialization import load_model, save_model
from nearkin.cli import streaming_scores
from nearkin.report.assessment import assess_model, measure_model

FAST_OPTIONS = ("-k", "3", "--no-learn-distance", "--no-trend")
SETTINGS = {"learn_distance": False, "metric": "euclidean", "k": 60}


def test_summary_lists_column_roles_hyperparameters_and_scores(run_cli):
    result = run_cli("fit", "past.csv", "--target", "STATUS", "--ignore", "price")
    model, text = load_model("past.knn"), " ".join(result.stdout.split())
    assert "status: classification, as it holds text" in text
    assert "Numbers income, debt Categories home (2), agent (3)" in text
    assert "loan_id (an id, stored to name the rows), price (ignored)" in text
    assert f"k = {model.k} neighbour" in text
    assert re.search(r"Matter most (income|debt) \d+%", text)
    assert f"{model.validation_score:.1%} accuracy" in text
    assert f"gets {model.baseline_score:.1%}" in text
    assert model.validation_score > 0.85
    assert "past.knn" in result.stderr
    assert run_cli("info", "past.knn").stdout == result.stdout


def test_fit_and_info_print_equal_json(run_cli):
    summary = json.loads(run_cli("fit", "past.csv", "-t", "price", "--json", *FAST_OPTIONS).stdout)
    assert (summary["task"], summary["k"], summary["rows"]) == ("regression", 3, 150)
    assert sum(column["importance"] for column in summary["columns"]) == pytest.approx(1)
    assert json.loads(run_cli("info", "past.knn", "--json").stdout) == summary


def test_summary_of_800_columns_and_26_classes_fits_one_screen(run_cli):
    generator = np.random.default_rng(0)
    generators = [
        lambda: generator.normal(size=78).round(2),
        lambda: generator.choice(["a", "b", "c"], 78),
        lambda: generator.choice(["yes", "no"], 78),
        lambda: generator.choice(["2024-01-01", "2024-01-02"], 78),
        lambda: generator.choice(["10:30", "11:45"], 78),
        lambda: ["same"] * 78,
    ]
    table = {f"{'測定' * 20} {index}": generators[index % 6]() for index in range(800)}
    labels = [f"the class of the letter {chr(65 + index % 26)}" for index in range(78)]
    pd.DataFrame(table | {"y": labels}).to_csv("wide.csv", index=False)
    lines = run_cli("fit", "wide.csv", "-t", "y", *FAST_OPTIONS).output.splitlines()
    assert sum(-(-sum(1 + (c > "\u2e80") for c in line) // 80) for line in lines) <= 22
    assert re.search(r"and 13\d more", "".join(lines))
    assert len(run_cli("info", "wide.knn", "--columns", COLUMNS="200").stdout.splitlines()) > 800


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_imbalanced_model_is_scored_by_roc_auc_in_info_and_evaluate(
    run_cli, class_weight, monkeypatch
):
    model = AutoKNNClassifier(class_weight=class_weight, **SETTINGS)
    model.fit(*generate_imbalanced_classes(1500, 0)).save("rare.knn")
    features, labels = generate_imbalanced_classes(3000, 1)
    features.assign(y=labels).to_csv("rare.csv", index=False)
    expected = roc_auc_score(labels, model.predict_proba(features)[:, 1])

    summary = json.loads(run_cli("info", "rare.knn", "--json").stdout)
    assert (summary["verdict_measure"], summary["verdict_baseline"]) == (
        "roc_auc",
        pytest.approx(0.5),
    )
    assert summary["verdict_score"] == pytest.approx(expected, abs=0.07)
    assert "clearly better" in summary["verdict"]
    formatted_score = f"{summary['verdict_score']:.3f}"
    assert f"ROC AUC {formatted_score}" in run_cli("info", "rare.knn").stdout
    assert [number.value for number in assess_model(model._model).statistics[:2]] == [
        formatted_score,
        "0.500",
    ]
    assert re.search(
        rf"ROC AUC +{expected:.3f}", run_cli("evaluate", "rare.knn", "rare.csv").stdout
    )
    monkeypatch.setattr(streaming_scores, "_MAX_PROBABILITY_COUNT", 4000)
    sampled = json.loads(run_cli("evaluate", "rare.knn", "rare.csv", "--json").stdout)
    assert sampled["roc_auc"] == pytest.approx(expected, abs=0.05)

    # Files of format version 1 have no placements.
    old_model = replace(model._model, validation=model._model.validation._replace(placements=None))
    assert measure_model(old_model).score == pytest.approx(summary["verdict_score"], abs=0.02)


def test_info_labels_distance_fractions_without_permutation_importances(run_cli):
    save_model(replace(load_model("status.knn"), permutation_importances=None), "old.knn")
    output = run_cli("info", "old.knn", "--columns").stdout
    assert "not measured in this older model" in output
    assert "In distance" in output
    model = nearkin.load("old.knn")
    with pytest.warns(UserWarning, match="fraction of the distance"):
        assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.refit()._model.importance_measure == "held_out_loss"


def test_fit_and_info_name_target_outlier(run_cli, write_csv, generate_loans):
    rows = generate_loans(150, seed=0)
    rows[41]["price"] = 999_999
    arguments = "--target", "price", "--ignore", "agent,status", "-o", "typo.knn"
    messages = run_cli("fit", write_csv("typo.csv", rows), *arguments).stderr
    assert messages.count("999999") == messages.count("Warning: The target of row 42 (999999)") == 1
    summary = json.loads(run_cli("info", "typo.knn", "--json").stdout)
    assert summary["outlier_rows"] == [42]
    assert summary["validation_score"] > 0.9

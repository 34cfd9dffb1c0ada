import json
import re

import numpy as np
import pandas as pd
import pytest
from generated_tables import generate_imbalanced_classes

import nearkin
from nearkin import AutoKNNClassifier

SETTINGS = {"learn_distance": False, "metric": "euclidean", "k": 60}


def test_explain_uses_1_based_rows_and_names_neighbors_by_id(run_cli):
    (summary,) = json.loads(
        run_cli("explain", "status.knn", "new.csv", "--row", "3", "--json").stdout
    )
    expected = nearkin.load("status.knn").explain(pd.read_csv("new.csv"))[2]
    nearest = summary["neighbors"][0]
    assert (summary["row"], summary["prediction"]) == (3, expected.prediction)
    assert (nearest["row"], nearest["id"]) == (expected.rows[0] + 1, f"L0-{nearest['row']}")
    text = run_cli("explain", "status.knn", "new.csv", "--row", "3").stdout
    assert re.search(r"Row 3\b.*line 4", text)
    assert re.search(rf"{nearest['id']}\b", text)


def test_explain_accepts_ranges_and_rejects_out_of_range_rows(run_cli):
    def get_rows(*options):
        explanations = json.loads(
            run_cli("explain", "price.knn", "new.csv", "--json", *options).stdout
        )
        return [summary["row"] for summary in explanations]

    assert get_rows("--row", "1,39-40", "--row", "5") == [1, 5, 39, 40]
    assert get_rows() == list(range(1, 41))
    assert (
        "only 40 rows" in run_cli("explain", "price.knn", "new.csv", "--row", "41", status=2).stderr
    )
    assert "Row 1 is" in run_cli("explain", "price.knn", "new.csv", "--row", "0", status=2).stderr


def test_explain_with_class_weights_gives_unweighted_frequency_and_nearest_rows(run_cli):
    model = AutoKNNClassifier(class_weight="balanced", **SETTINGS)
    model.fit(*generate_imbalanced_classes(2000, 0)).save("rare.knn")
    features, labels = generate_imbalanced_classes(1500, 1)
    is_flagged = model.predict(features) == "yes"
    explanations = model.explain(features[is_flagged])
    results = [explanation.to_dict(3) for explanation in explanations]
    frequencies = [r["class_weighting"]["unweighted_probabilities"]["yes"] for r in results]
    assert np.mean(frequencies) == pytest.approx(np.mean(labels[is_flagged] == "yes"), abs=0.05)
    assert [row["row"] for row in results[0]["neighbors"]] == explanations[0].rows[:3].tolist()
    text = explanations[0].to_text(width=400)
    assert "class-weighted probability" in text
    assert "Classes are weighted" in text
    features[:3].to_csv("rare.csv", index=False)
    assert "classes are weighted" in run_cli("predict", "rare.knn", "rare.csv").stderr

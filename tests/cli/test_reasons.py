"""`--reasons` of `predict` and `explain`."""

import numpy as np
import pandas as pd
import pytest

import nearkin


@pytest.mark.parametrize("path", ["status.knn", "price.knn"])
def test_predict_reasons_match_strongest_contributions(run_cli, path):
    run_cli("predict", path, "new.csv", "--reasons", 2, "-o", "out.csv")
    table, explanations = pd.read_csv("out.csv"), nearkin.load(path).explain(pd.read_csv("new.csv"))
    assert " ".join(table.columns[-5:]) == (
        "reference reason_1 reason_1_effect reason_2 reason_2_effect"
    )
    for (_, row), item in zip(table.iterrows(), explanations, strict=True):
        assert [row["reason_1"], row["reason_2"]] == list(item.contributions)[:2]
        actual = row["reference"], row["reason_1_effect"], row["reason_2_effect"]
        expected = item.reference, *list(item.contributions.values())[:2]
        assert actual == pytest.approx(expected, abs=1e-6)


def test_predict_reasons_are_limited_to_used_columns_and_sum_to_prediction(run_cli):
    run_cli("predict", "price.knn", "new.csv", "--reasons", 99, "-o", "out.csv")
    table = pd.read_csv("out.csv")
    effects = table.filter(like="_effect")
    assert effects.shape == (40, 3)
    np.testing.assert_allclose(table["reference"] + effects.sum(axis=1), table["prediction"])


def test_explain_prints_reasons_unless_disabled(run_cli):
    arguments = "explain", "status.knn", "new.csv", "--row", 1
    text = " ".join(run_cli(*arguments, "--reasons", 1).stdout.split())
    assert "Reasons: in points, from the average of" in text
    assert "all others" in text
    assert "Reasons" not in run_cli(*arguments, "--reasons", 0).stdout

import re

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNClassifier

SETTINGS = {"learn_distance": False, "metric": "euclidean", "k": 60}


def test_predict_reports_unseen_category_with_its_line(run_cli, write_csv, generate_loans):
    rows = generate_loans(5, 1)
    rows[2]["home"] = "boat"
    notes = run_cli("predict", "status.knn", write_csv("in.csv", rows)).stderr
    assert re.search(r'1 row, "home".*line 4', notes)


def test_predict_reports_unseen_value_in_boolean_column(run_cli, write_csv):
    rows = [
        {"x": index, "ok": ["no", "yes"][index % 2], "y": "ab"[index % 2]} for index in range(12)
    ]
    run_cli("fit", write_csv("t.csv", rows), "-t", "y", "-k", "3", "--no-learn-distance")
    write_csv("n.csv", [{"x": 1, "ok": word} for word in ("NA", "", "TRUE", "maybe")])
    assert re.search(r'in 1 row, "ok".*line 5', run_cli("predict", "t.knn", "n.csv").stderr)


@pytest.mark.parametrize("command", [["predict"], ["evaluate"], ["update", "--add"]])
@pytest.mark.parametrize("model_path", ["status.knn", "price.knn"])
def test_values_far_outside_training_range_are_counted(run_cli, command, model_path):
    table = pd.read_csv("new.csv")
    table[:20].to_csv("ordinary.csv", index=False)
    table.loc[[23, 30], "income"] *= 10
    table[20:].to_csv("mistyped.csv", index=False)
    arguments = command[0], model_path, *command[1:]
    assert "far outside" not in run_cli(*arguments, "ordinary.csv").stderr
    note = " ".join(run_cli(*arguments, "mistyped.csv").stderr.split())
    assert "in 2 rows, a value is far outside the training range" in note
    assert 'The first is line 5, column "income"' in note


def test_predict_prints_no_note_for_heavy_tail_or_later_dates(run_cli):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "arrears": np.where(np.arange(600) % 150, 0, np.arange(600) * 20),
            "opened": pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(600), "D"),
            "score": generator.normal(size=600),
        }
    )
    AutoKNNClassifier(**SETTINGS).fit(table[:400], generator.random(400) < 0.5).save("dated.knn")
    table.loc[599, "arrears"] = 25_000
    table[400:].to_csv("later.csv", index=False)
    assert "far outside" not in run_cli("predict", "dated.knn", "later.csv").stderr

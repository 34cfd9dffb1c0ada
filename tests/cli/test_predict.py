import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

import nearkin
from nearkin.cli.prediction_columns import round_significant
from nearkin.neighbors.query import NeighborQuery


def parse_output(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_predict_preserves_input_rows_and_matches_estimator(run_cli):
    result = run_cli("predict", "status.knn", "new.csv")
    input_lines, output_lines = Path("new.csv").read_text().splitlines(), result.stdout.splitlines()
    assert output_lines[0] == f"{input_lines[0]},prediction,probability_default,probability_repaid"
    assert all(
        line.startswith(f"{input_line},")
        for input_line, line in zip(input_lines, output_lines, strict=True)
    )
    model, table, output = nearkin.load("status.knn"), pd.read_csv("new.csv"), parse_output(result)
    assert output["prediction"].tolist() == model.predict(table).tolist()
    assert np.allclose(output.iloc[:, -2:], model.predict_proba(table), rtol=0, atol=1e-6)


def test_predict_gives_equal_values_for_stdin_and_xlsx(run_cli):
    piped = parse_output(run_cli("predict", "price.knn", "-", stdin=Path("new.csv").read_text()))
    result = run_cli("predict", "price.knn", "new.csv", "-o", "out.xlsx")
    assert (result.stdout, result.stderr) == ("", "Wrote 40 rows to out.xlsx.\n")
    expected = nearkin.load("price.knn").predict(pd.read_csv("new.csv"))
    assert np.allclose(piped["prediction"], expected, rtol=1e-11, atol=0)
    assert (
        pd.read_excel("out.xlsx", engine="openpyxl")["prediction"].tolist()
        == piped["prediction"].tolist()
    )


def test_predict_adds_suffix_if_column_names_collide(run_cli, write_csv, generate_loans):
    write_csv(
        "in.csv",
        [row | {"Prediction": "first", "prediction_2": "second"} for row in generate_loans(3, 1)],
    )
    result = run_cli("predict", "status.knn", "in.csv")
    output = parse_output(result)
    assert output["Prediction"].tolist() == ["first"] * 3
    assert list(output)[-3:] == ["prediction_3", "probability_default_3", "probability_repaid_3"]
    assert "prediction_3" in result.stderr


def test_predict_searches_each_row_once(run_cli, monkeypatch):
    query_counts, original = [], NeighborQuery.run

    def count_queries(query, *arguments):
        query_counts.append(len(query))
        return original(query, *arguments)

    monkeypatch.setattr(NeighborQuery, "run", count_queries)
    run_cli("predict", "status.knn", "new.csv", "--coverage", "0.9")
    assert sum(query_counts) == 40


def test_coverage_adds_intervals_and_sets_that_match_estimator(run_cli):
    table = pd.read_csv("new.csv")
    output = parse_output(run_cli("predict", "price.knn", "new.csv", "--coverage", "90%"))
    intervals = nearkin.load("price.knn").predict_interval(table, 0.9)
    assert np.allclose(output[["prediction_low", "prediction_high"]], intervals)
    output = parse_output(run_cli("predict", "status.knn", "new.csv", "--coverage", "0.98"))
    model = nearkin.load("status.knn")
    sets = [" | ".join(model.classes_[row]) for row in model.predict_set(table, 0.98)]
    assert output["prediction_set"].fillna("").tolist() == sets
    assert (
        "0.9 or 90%"
        in run_cli("predict", "price.knn", "new.csv", "--coverage", "90", status=2).stderr
    )


def test_predict_names_invalid_cell_or_missing_column_and_writes_nothing(
    run_cli, write_csv, generate_loans
):
    rows = generate_loans(5, 1)
    write_csv("narrow.csv", rows, ["income", "home"])
    rows[3]["income"] = "12,5oo"
    message = run_cli(
        "predict", "status.knn", write_csv("in.csv", rows), "-o", "out.csv", status=1
    ).stderr
    assert re.search(r'line 5.*"income".*12,5oo', message)
    message = run_cli("predict", "status.knn", "narrow.csv", "-o", "out.csv", status=1).stderr
    assert re.search(r'narrow.csv.*"debt"', message)
    assert not Path("out.csv").exists()


def test_predict_escapes_formula_label(run_cli, write_csv):
    write_csv("t.csv", [{"x": index, "y": "=1+1" if index < 6 else "b"} for index in range(12)])
    run_cli("fit", "t.csv", "-t", "y", "-k", "1")
    first = next(iter(csv.DictReader(io.StringIO(run_cli("predict", "t.knn", "t.csv").stdout))))
    assert first["prediction"] == "'=1+1"


def test_round_significant_removes_only_rounding_errors():
    values = np.array([15.000000000000002, 0, -1.25e-7, 1e300, 123456789012345.6, np.inf, 5e-324])
    assert round_significant(values).tolist() == [15, *values[1:]]

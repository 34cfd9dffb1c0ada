"""`explain -o` and `predict --quantiles`."""

import io

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.cli import comparables

READERS = {
    "csv": pd.read_csv,
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    "parquet": pd.read_parquet,
    "json": pd.read_json,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.mark.parametrize("suffix", READERS)
def test_comparables_reproduce_predictions_and_training_rows(run_cli, monkeypatch, suffix):
    monkeypatch.setattr(comparables, "MAX_BATCH_CELLS", 500)
    run_cli("explain", "price.knn", "new.csv", "--row", "3-9", "-o", f"comps.{suffix}")
    table, past = READERS[suffix](f"comps.{suffix}"), pd.read_csv("past.csv")
    assert " ".join(table.columns) == (
        "query_row query_id prediction rank row id distance weight target adjusted_target "
        "income debt home"
    )
    expected = past.iloc[table["row"] - 1][["loan_id", "price", "income", "home"]]
    assert table[["id", "target", "income", "home"]].values.tolist() == expected.values.tolist()
    assert table["income"].dtype.kind == "i"
    assert (table["query_id"] == "L1-" + table["query_row"].astype(str)).all()
    assert (table["rank"] == table.groupby("query_row").cumcount() + 1).all()
    sums = (table["weight"] * table["adjusted_target"]).groupby(table["query_row"]).sum()
    predictions = nearkin.load("price.knn").predict(pd.read_csv("new.csv")[2:9])
    np.testing.assert_allclose(sums.clip(past["price"].min(), past["price"].max()), predictions)


def test_comparables_of_classifier_are_limited_by_neighbors_option(run_cli):
    result = run_cli("explain", "status.knn", "new.csv", "--neighbors", 1, "-o", "-")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["query_row"].tolist() == list(range(1, 41))
    assert set(table["target"]) == set(table["prediction"]) == {"default", "repaid"}
    assert "adjusted_target" not in table


def test_comparables_rename_conflicting_columns_and_escape_formulas(run_cli, write_csv):
    rows = [{"Weight": i, "rank": f"=A{i % 2}", "rank_input": i % 3, "y": i / 7} for i in range(30)]
    run_cli("fit", write_csv("parcels.csv", rows), "--target", "y")
    run_cli("explain", "parcels.knn", "parcels.csv", "-o", "comps.csv")
    table = pd.read_csv("comps.csv")
    assert list(table.columns[-3:]) == ["Weight_input", "rank_input_input", "rank_input"]
    assert set(table["rank_input_input"]) == {"'=A0", "'=A1"}
    assert table["id"].equals(table["row"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "price.knn", "new.csv", "-o", "new.csv"], "also an input"),
        (["explain", "price.knn", "new.csv", "-o", "a.csv", "--json"], "Drop one"),
        (["predict", "price.knn", "new.csv", "--quantiles", "0.5,90"], '"90" is not a fraction'),
        (["predict", "status.knn", "new.csv", "--quantiles", "0.5"], "predicts numbers"),
    ],
)
def test_invalid_options_are_usage_errors(run_cli, arguments, message):
    assert message in " ".join(run_cli(*arguments, status=2).stderr.split())


def test_quantiles_option_matches_estimator(run_cli):
    run_cli("predict", "price.knn", "new.csv", "--quantiles", "0.1,50%", "-o", "out.csv")
    expected = nearkin.load("price.knn").predict_quantiles(pd.read_csv("new.csv"), [0.1, 0.5])
    np.testing.assert_allclose(pd.read_csv("out.csv")[["quantile_0.1", "quantile_0.5"]], expected)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_comparables_have_typed_dates(run_cli, write_csv, suffix):
    days = [f"{5 * i % 28 + 1}/03/2024" if i % 5 else "" for i in range(40)]
    rows = [{"sold": day, "area": i, "y": i / 7} for i, day in enumerate(days)]
    run_cli("fit", write_csv("sales.csv", rows), "--target", "y")
    run_cli("explain", "sales.knn", "sales.csv", "-o", f"comps.{suffix}")
    table = READERS[suffix](f"comps.{suffix}")
    assert not any(isinstance(cell, str) for cell in table["sold"])
    expected = pd.to_datetime(days, format="%d/%m/%Y")[table["row"] - 1]
    np.testing.assert_array_equal(pd.to_datetime(table["sold"]), expected)

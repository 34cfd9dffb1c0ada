"""`update --replace`, `--forget-before`, and saving a decision rule."""

import json
from pathlib import Path

import pandas as pd
import pytest

import nearkin

FAST_OPTIONS = "-t", "status", "-k", "5", "--no-learn-distance", "--ignore", "price"


@pytest.fixture
def dated_table(run_cli):
    """Fit dated.knn on rows of which the first 30 are before 2024-01-31, and one has no date."""
    table = pd.read_csv("past.csv")
    table["opened"] = pd.date_range("2024-01-01", periods=len(table)).strftime("%d/%m/%Y")
    table.loc[100, "opened"] = ""
    table.to_csv("dated.csv", index=False)
    run_cli("fit", "dated.csv", *FAST_OPTIONS)
    return table


def test_replace_swaps_rows_by_id_and_is_idempotent(run_cli):
    changed = pd.read_csv("past.csv")[4:7].assign(status=["default", "default", ""], income=500)
    pd.concat([changed, pd.read_csv("new.csv")]).to_csv("march.csv", index=False)
    arguments = "update", "status.knn", "--add", "march.csv", "--replace"
    result = json.loads(run_cli(*arguments, "--json").stdout)
    # The row whose new version has no target stays.
    assert (result["added"][0]["replaced_rows"], result["rows"]) == ([5, 6], 190)
    assert result["added"][0]["repeated_ids"] == []
    output = run_cli(*arguments).stdout
    assert "They replace 42 earlier rows" in output
    assert "The model holds 190 rows" in output


def test_replace_accepts_a_full_snapshot(run_cli):
    assert "--replace" in run_cli("update", "status.knn", "--add", "past.csv", status=1).stderr
    run_cli("update", "status.knn", "--add", "past.csv", "--replace")
    assert nearkin.load("status.knn").row_numbers_.tolist() == list(range(150, 300))
    run_cli("info", "status.knn")


def test_replace_requires_ids_in_the_model_and_the_table(run_cli):
    pd.read_csv("new.csv").drop(columns="loan_id").to_csv("anonymous.csv", index=False)
    run_cli("fit", "anonymous.csv", *FAST_OPTIONS)
    for path, message in (
        ("status.knn", "no new row has"),
        ("anonymous.knn", "needs an id column"),
    ):
        content = Path(path).read_bytes()
        arguments = "update", path, "--add", "anonymous.csv", "--replace"
        assert message in run_cli(*arguments, status=1).stderr
        assert Path(path).read_bytes() == content


@pytest.mark.parametrize("date", ["2024-01-31", "31.01.2024", "31 Jan 2024"])
def test_forget_before_keeps_the_date_itself_and_undated_rows(run_cli, dated_table, date):
    output = run_cli("update", "dated.knn", "--forget-before", date).stdout
    assert f'Forgot 30 rows whose "opened" is before {date}.\nKept 1 row' in output
    assert nearkin.load("dated.knn").row_numbers_.tolist() == list(range(30, 150))


def test_forget_before_follows_add_so_that_all_old_rows_can_go(run_cli, dated_table):
    pd.read_csv("new.csv").assign(opened="2025-03-01").to_csv("march.csv", index=False)
    run_cli("update", "dated.knn", "--add", "march.csv", "--forget-before", "2025-01", "--refit")
    assert nearkin.load("dated.knn").row_numbers_.tolist() == [100, *range(150, 190)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("01/02/2024",), "day or the month first"),
        (("last year",), "--forget-before must be a date"),
        (("",), "--forget-before must be a date"),
        (("2030-01-01",), "Nothing was forgotten"),
        (("2024-02-01", "--date-column", "opend"), '"opened"'),
        (("2024-02-01", "--date-column", "price"), "stores no"),
        (("2024-02-01", "--date-column", "income"), "holds numbers"),
    ],
)
def test_invalid_forget_before_leaves_the_model_unchanged(run_cli, dated_table, options, message):
    content = Path("dated.knn").read_bytes()
    assert message in run_cli("update", "dated.knn", "--forget-before", *options, status=1).stderr
    assert Path("dated.knn").read_bytes() == content


def test_update_saves_and_removes_a_threshold(run_cli):
    assert "Decides" in run_cli("update", "status.knn", "--threshold", "default=0.1").stdout
    assert nearkin.load("status.knn").threshold == {"default": 0.1}
    run_cli("update", "status.knn", "--threshold", "none")
    assert nearkin.load("status.knn").threshold is None

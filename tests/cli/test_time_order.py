import json
from datetime import date, timedelta
from pathlib import Path

import pytest

FIT = ("fit", "sales.csv", "-t", "status", "--ignore", "price,agent", "--no-learn-distance")


@pytest.fixture(autouse=True)
def _write_sales(write_csv, generate_loans):
    """Write the newest row first, with a day-first date that is missing in two rows."""
    rows = generate_loans(120, seed=0)
    for index, row in enumerate(rows):
        sold = date(2025, 6, 30) - timedelta(index // 2)
        row["sold"] = "" if index in (5, 70) else f"{sold:%d/%m/%Y}"
    write_csv("sales.csv", rows)


def test_fit_states_detected_time_order_in_summary_and_report(run_cli):
    result = run_cli(*FIT, "--report", "sales.html")
    assert "sorted by sold (--time none turns that off)" in " ".join(result.stdout.split())
    assert "all periods" not in result.stderr
    assert "only from rows with an earlier “sold”" in Path("sales.html").read_text("utf-8")


def test_time_none_disables_detection(run_cli):
    result = run_cli(*FIT, "--time", "None", "--json")
    assert json.loads(result.stdout)["time_order"] is None
    assert "--time COLUMN" in result.stderr


def test_time_names_column_and_survives_refit(run_cli):
    run_cli(*FIT, "--time", "INCOME")
    run_cli("update", "sales.knn", "--refit")
    time_order = json.loads(run_cli("info", "sales.knn", "--json").stdout)["time_order"]
    assert (time_order["column"], time_order["detected"]) == ("income", False)


@pytest.mark.parametrize(
    ("column", "message"), [("sould", 'Did you mean "sold"'), ("status", "Another option")]
)
def test_invalid_time_is_usage_error(run_cli, column, message):
    assert message in run_cli(*FIT, "--time", column, status=2).stderr

"""`--on-invalid`, `--missing-value` and units, in each command that reads rows."""

import json
from pathlib import Path

import pytest

from nearkin.io import limits

INVALID_CELLS = [(2, "income", "n/k"), (9, "debt", "high"), (30, "income", "40 - 50")]
INVALID_TARGET = (38, "price", "ask")
FIT_PRICE = ("fit", "table.csv", "-t", "price", "--ignore", "agent,status", "-k", "3")
COMMANDS = {
    "fit": FIT_PRICE,
    "predict": ("predict", "price.knn", "table.csv", "-o", "out.csv"),
    "evaluate": ("evaluate", "price.knn", "table.csv"),
    "explain": ("explain", "price.knn", "table.csv", "--json"),
    "update": ("update", "price.knn", "--add", "table.csv", "--refit"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_lists_all_invalid_cells(run_cli, write_csv, generate_loans, monkeypatch, command):
    if command != "explain":
        monkeypatch.setattr(limits, "MAX_BATCH_ROWS", 8)
    rows, cells = generate_loans(40, seed=5), [*INVALID_CELLS, INVALID_TARGET]
    for row, name, text in cells:
        rows[row][name] = text
    write_csv("table.csv", rows)
    expected = INVALID_CELLS if command in ("predict", "explain") else cells
    error = run_cli(*COMMANDS[command], status=1).stderr
    assert f"{len(expected)} cells are invalid:\n" in error
    assert "--on-invalid missing" in error
    assert not Path("out.csv").exists()
    note = run_cli(*COMMANDS[command], "--on-invalid", "missing").stderr
    assert note.count(f"Note: {len(expected)} invalid cells were read as missing values") == 1
    for row, _, text in expected:
        for message in (error, note):
            assert f'"{text}"' in message
            assert f"line {row + 2}" in message


def test_invalid_class_among_numbered_classes_is_excluded(run_cli, write_csv, generate_loans):
    rows = [row | {"status": int(row["status"] == "repaid")} for row in generate_loans(60, seed=5)]
    rows[7]["status"] = "tbd"
    arguments = ("fit", write_csv("table.csv", rows), "-t", "status", "-k", "3", "--json")
    assert '"tbd"' in run_cli(*arguments, status=1).stderr
    assert "tbd" not in run_cli(*arguments, "--on-invalid", "missing").stdout


def test_missing_value_is_suggested_and_saved(run_cli, write_csv, generate_loans):
    rows = [row | {"price": row["price"] + 200} for row in generate_loans(100, seed=5)]
    for row in rows[::5]:
        row["price"] = -200
    write_csv("table.csv", rows)
    assert "--missing-value -200" in run_cli(*FIT_PRICE).stderr
    result = run_cli(*FIT_PRICE, "--missing-value", "-200", "--missing-value", "unknown")
    assert "-200" not in result.stderr
    rows[1]["income"] = "unknown"
    write_csv("table.csv", rows)
    scores = json.loads(run_cli("evaluate", "table.knn", "table.csv", "--json").stdout)
    assert scores["rows_without_target"] == 20
    run_cli("predict", "table.knn", "table.csv")
    run_cli("explain", "table.knn", "table.csv", "--row", "2")
    result = run_cli("update", "table.knn", "--add", "table.csv", "--allow-duplicates", "--json")
    assert json.loads(result.stdout)["added"][0]["rows"] == 80


def test_target_in_another_unit_is_an_error(run_cli, write_csv, generate_loans):
    rows = generate_loans(60, seed=5)
    write_csv("table.csv", [row | {"price": f"{row['price']} kr"} for row in rows])
    run_cli(*FIT_PRICE)
    run_cli("evaluate", "table.knn", "table.csv")
    write_csv("table.csv", [row | {"price": f"{row['price']} EUR"} for row in rows])
    assert "has another unit" in run_cli("evaluate", "table.knn", "table.csv", status=1).stderr


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("options", [(), ("--decimal", "."), ("--decimal", ",")])
def test_mixed_decimal_separators_error_gives_valid_remedies(run_cli, separator, options):
    lines = [f"{row}{'.,'[row % 2]}5{separator}{'ab'[row > 9]}" for row in range(20)]
    Path("table.csv").write_text("\n".join([f"x{separator}y", *lines]))
    arguments = ("fit", "table.csv", "-t", "y", "-k", "1", *options)
    error = run_cli(*arguments, status=1).stderr
    assert "Write all numbers of this column with a" in error
    assert "--decimal" not in error
    run_cli(*arguments, "--on-invalid", "missing")
    run_cli(*arguments, "--role", "x=category")


def test_fit_summary_names_the_unit_and_the_century(run_cli, write_csv):
    rows = [
        {"weight": f"{50 + year % 7} kg", "hired": f"20/06/{year % 100:02}", "y": "ab"[year % 2]}
        for year in range(1940, 2002)
    ]
    summary = run_cli("fit", write_csv("table.csv", rows), "-t", "y", "-k", "1").stdout
    assert "weight (kg)" in summary
    assert "hired (day first, years 1921 to 2020)" in summary

import json
import re
from pathlib import Path

import pytest

from nearkin.auto.model_serialization import load_model

FAST_OPTIONS = ("-k", "3", "--no-learn-distance", "--no-trend")


def load_ids(path):
    model = load_model(path)
    return model.dataset.table.get_texts(0, model.dataset.ids_to_indices(model.dataset.row_ids))


def test_add_appends_rows_with_consecutive_numbers_and_keeps_k(run_cli, write_csv, generate_loans):
    rows = [
        row | {"income": 500, "home": "boat", "status": "late"} for row in generate_loans(30, 3)
    ]
    rows[0]["status"], rows[1]["status"] = "", "REPAID"
    k = load_model("status.knn").k
    output = run_cli("update", "status.knn", "--add", write_csv("more.csv", rows)).stdout
    assert re.search(r'29 rows.*151 to 180.*Left out 1 row.*New classes: "late".*179', output, re.S)
    model = load_model("status.knn")
    assert (model.k, sorted(model.classes)) == (k, ["default", "late", "repaid"])
    assert run_cli("predict", "status.knn", "more.csv").stdout.count(",late,late,") > 20
    assert b"secret" not in Path("status.knn").read_bytes()


def test_forget_removes_rows_from_file_without_renumbering(run_cli):
    run_cli("update", "price.knn", "--forget", "1-3,150")
    summary = json.loads(run_cli("update", "price.knn", "--forget", "L0-149", "--json").stdout)
    assert summary["forgotten"] == {"rows": [149], "ids": ["L0-149"]}
    assert load_ids("price.knn") == [f"L0-{number}" for number in range(4, 149)]
    assert b"L0-149" not in Path("price.knn").read_bytes()


@pytest.mark.parametrize("rows", ["151", "0", "5,L0-999", "5,L0-6", "140-999999999999"])
def test_forget_unknown_row_leaves_model_unchanged(run_cli, rows):
    content = Path("price.knn").read_bytes()
    result = run_cli("update", "price.knn", "--add", "new.csv", "--forget", rows, status=1)
    assert "unchanged" in result.stderr
    assert Path("price.knn").read_bytes() == content


def test_forget_requires_by_for_ambiguous_value(run_cli, write_csv, generate_loans):
    write_csv(
        "t.csv", [row | {"loan_id": 30 - index} for index, row in enumerate(generate_loans(30, 0))]
    )
    run_cli("fit", "t.csv", "-t", "status", "-k", "3")
    assert "--by" in run_cli("update", "t.knn", "--forget", "5", status=2).stderr
    run_cli("update", "t.knn", "--forget", "5", "--by", "id")
    run_cli("update", "t.knn", "--forget", "1", "--by", "row")
    assert set(map(str, range(1, 31))) - set(load_ids("t.knn")) == {"5", "30"}


def test_refit_retunes_k_and_add_reads_weight_column(run_cli):
    run_cli("fit", "past.csv", "-t", "price", "-k", "sqrt", "--sample-weight", "income")
    output = run_cli("update", "past.knn", "--add", "new.csv", "--refit").stdout
    assert "k = 14 " in output
    assert load_model("past.knn").dataset.weights[150:].min() >= 20


def test_concurrent_updates_are_both_saved(start_cli, write_csv, generate_loans):
    files = [write_csv(f"{seed}.csv", generate_loans(5, seed)) for seed in (4, 5)]
    # Each process sleeps between loading and saving the model, to force an overlap.
    delay_script = (
        "import time, nearkin.auto.model_serialization as module\n"
        "save = module.save_model\n"
        "module.save_model = lambda *arguments: (time.sleep(1), save(*arguments))"
    )
    processes = [
        start_cli("update", "price.knn", "--add", file, setup=delay_script) for file in files
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert {"L4-5", "L5-5"} <= set(load_ids("price.knn"))


def test_repeated_ids_warning_says_how_to_undo_the_update(run_cli):
    assert not run_cli("update", "price.knn", "--add", "new.csv").stderr.count("Warning")
    warning = run_cli("update", "price.knn", "--add", "new.csv", "--allow-duplicates").stderr
    run_cli("update", "price.knn", *re.search(r"--forget \S+ --by row", warning)[0].split())
    assert "190, from past.csv and later updates" in run_cli("info", "price.knn").stdout


def test_update_adds_case_variant_of_code_as_new_class(run_cli, write_csv):
    write_csv("t.csv", [{"x": index, "y": y} for index, y in enumerate("ab" * 6)])
    write_csv("more.csv", [{"x": index, "y": y} for index, y in enumerate("aAB")])
    run_cli("fit", "t.csv", "-t", "y", *FAST_OPTIONS)
    assert 'New classes: "A".' in run_cli("update", "t.knn", "--add", "more.csv").stdout


def test_update_names_added_target_outlier(run_cli, write_csv, generate_loans):
    rows = generate_loans(10, seed=3)
    rows[2]["price"] = -12_345
    result = run_cli("update", "price.knn", "--add", write_csv("more.csv", rows), "--json")
    assert "Warning: The target of row 153 (-12345)" in result.stderr
    summary = json.loads(result.stdout)
    assert summary["added"][0]["outlier_rows"] == summary["outlier_rows"] == [153]
    assert summary["voting_rows"] == 159

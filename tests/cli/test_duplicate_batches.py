"""`update --add` rejects a copy of rows that the model holds, and accepts chance repeats."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearkin

WRITERS = {
    "copy.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "copy.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "copy.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def assert_rejected(run_cli, model_path, *arguments):
    content = Path(model_path).read_bytes()
    assert "--allow-duplicates" in run_cli("update", model_path, *arguments, status=1).stderr
    assert Path(model_path).read_bytes() == content


def write_categorical_table(path, row_count, seed, level_count=2):
    generator = np.random.default_rng(seed)
    levels = [f"level {index}" for index in range(level_count)]
    columns = {name: generator.choice(levels, row_count) for name in ("first", "second", "y")}
    pd.DataFrame(columns).to_csv(path, index=False)


@pytest.mark.parametrize("source", ["past.csv", "new.csv"])
@pytest.mark.parametrize("path", WRITERS)
def test_reordered_copy_in_another_format_is_rejected(run_cli, source, path):
    run_cli("update", "price.knn", "--add", "new.csv")
    WRITERS[path](pd.read_csv(source).iloc[::-1, ::-1], path)
    assert_rejected(run_cli, "price.knn", "--add", path)


def test_overlapping_table_is_rejected_with_or_without_ids(run_cli):
    frame = pd.concat([pd.read_csv("past.csv")[:20], pd.read_csv("new.csv")])
    for table in (frame, frame.drop(columns="loan_id")):
        table.to_csv("overlap.csv", index=False)
        assert_rejected(run_cli, "price.knn", "--add", "overlap.csv")


def test_file_given_twice_is_rejected_unless_allowed(run_cli):
    arguments = ("--add", "new.csv", "--add", "new.csv")
    assert_rejected(run_cli, "price.knn", *arguments)
    run_cli("update", "price.knn", *arguments, "--allow-duplicates")
    assert len(nearkin.load("price.knn").row_numbers_) == 230


def test_rows_with_new_ids_and_forgotten_rows_are_accepted(run_cli):
    frame = pd.read_csv("past.csv")
    frame.assign(loan_id="new-" + frame["loan_id"]).to_csv("other.csv", index=False)
    run_cli("update", "price.knn", "--add", "other.csv")
    run_cli("update", "price.knn", "--forget", "1-150", "--add", "past.csv")
    assert len(nearkin.load("price.knn").row_numbers_) == 300


@pytest.mark.parametrize("level_count", [2, 6])
def test_low_cardinality_table_accepts_new_samples_and_rejects_copies(run_cli, level_count):
    write_categorical_table("t.csv", 200, 0, level_count)
    run_cli("fit", "t.csv", "-t", "y", "-k", "3", "--no-learn-distance")
    for seed, row_count in enumerate([1, 1, 2, 5, 40, 40, 200], start=1):
        write_categorical_table(f"{seed}.csv", row_count, seed, level_count)
        run_cli("update", "t.knn", "--add", f"{seed}.csv")
    run_cli("update", "t.knn", "--forget", "7", "--refit")
    for path in ("t.csv", "5.csv", "7.csv"):
        assert_rejected(run_cli, "t.knn", "--add", path)


def test_restarted_row_counter_is_accepted_and_copied_subset_is_rejected(run_cli):
    for seed, (path, row_count) in enumerate([("t.csv", 100), ("next.csv", 300)]):
        write_categorical_table(path, row_count, seed)
        pd.read_csv(path).to_csv(path, index_label="id")
    run_cli("fit", "t.csv", "-t", "y", "-k", "3", "--no-learn-distance")
    pd.read_csv("t.csv")[10:30].to_csv("subset.csv", index=False)
    assert_rejected(run_cli, "t.knn", "--add", "subset.csv")
    run_cli("update", "t.knn", "--add", "next.csv")


def test_single_row_added_twice_to_small_model_is_rejected(run_cli, write_csv, generate_loans):
    columns = ["income", "debt", "status"]
    run_cli("fit", write_csv("t.csv", generate_loans(30, 0), columns), "-t", "status", "-k", "3")
    run_cli("update", "t.knn", "--add", write_csv("one.csv", generate_loans(1, 1), columns))
    assert_rejected(run_cli, "t.knn", "--add", "one.csv")

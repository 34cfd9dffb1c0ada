import re
from importlib import metadata
from pathlib import Path

import pytest

import nearkin
from nearkin.auto.model_serialization import load_model

FAST_OPTIONS = ("-k", "3", "--no-learn-distance", "--no-trend")


def test_ignored_columns_are_not_stored(run_cli):
    run_cli("fit", "past.csv", "-t", "status", *FAST_OPTIONS)
    assert b"secret" in Path("past.knn").read_bytes()
    assert b"secret" not in Path("status.knn").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("-t staus", 2, 'Did you mean "status"?'),
        ("-t zzz", 2, 'Its columns are "loan_id"'),
        ("-t status --ignore agnet", 2, 'Did you mean "agent"?'),
        ("-t status --ignore status", 2, "Another option"),
        ("-t status --groups agent --ignore agent", 2, "Another option"),
        ("-t status --role home", 2, "zip=category"),
        ("-t status --role home=categry", 1, 'Did you mean "category"?'),
        ("-t status --role home=own,hire", 1, "line "),
        ("-t status --role home=number", 1, "line 2"),
        ("-t status --class-weight paid=2", 2, 'no class "paid"'),
        ("-t price --class-weight balanced", 2, "--task"),
        ("-t status --scoring mae", 2, "--task"),
        ("-t status --task regression", 1, "--task"),
        ("-t status -k 0", 2, "1-50"),
        ("-t status -k 500", 1, "-k is 500"),
        ("-t status --pca 2.5", 2, "--pca"),
        ("-t status --metric hamming --learn-distance", 2, "--learn-distance"),
        ("-t status --sample-weight price", 1, "line "),
        ("-t status --ignore loan_id,income,debt,home,agent,price", 1, "column"),
        ("-t status --pca 90", 1, "--pca is 90"),
        ("-t status --device gpu", 1, "--device must be"),
        ("-t status --device cuda:99", 1, "cannot be used"),
        ("-t status --encoding latin-99", 2, "--encoding"),
        ("-t loan_id", 1, "--task classification"),
        ("-t status -o new.csv", 2, "model.knn"),
        ("-t status -o nowhere/m.knn", 1, "does not exist"),
    ],
)
def test_fit_error_names_options_and_lines(run_cli, arguments, status, expected):
    message = run_cli("fit", "past.csv", *arguments.split(), status=status).stderr
    assert expected in message
    assert not re.search(r"\broles\b|\bX\b|\by\b|None|True|\w=\"|sample_weight|row \d", message)
    assert not Path("past.knn").exists()


def test_fit_reports_missing_targets_and_leaking_column(run_cli, write_csv, generate_loans):
    rows = generate_loans(120, 0)
    rows[0]["status"] = rows[5]["status"] = ""
    result = run_cli("fit", write_csv("missing.csv", rows), "-t", "status", *FAST_OPTIONS)
    assert "left out 2 with no target" in result.stdout
    assert re.search(r'determined by "price".*--ignore', result.stderr)
    assert "roles" not in result.stderr


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1", "1", "1.0", "NA", "0"], [0, 1]),
        (["2", "10"], [2, 10]),
        (["007", "010"], ["007", "010"]),
        (["yes", "no", "yes", "N/A"], ["no", "yes"]),
        (["NA", "FR", " FR "], ["FR", "NA"]),
    ],
)
def test_fit_keeps_most_frequent_class_spelling(run_cli, write_csv, labels, classes):
    write_csv("t.csv", [{"x": index, "y": label} for index, label in enumerate(labels * 4)])
    run_cli("fit", "t.csv", "-t", "y", *FAST_OPTIONS)
    assert nearkin.load("t.knn").classes_.tolist() == classes


def test_fit_reads_standard_input(run_cli):
    text = Path("past.csv").read_text()
    assert "-o" in run_cli("fit", "-", "-t", "status", stdin=text, status=2).stderr
    run_cli("fit", "-", "-t", "status", "-o", "m.knn", *FAST_OPTIONS, stdin=text)
    assert len(load_model("m.knn").dataset) == 150


def test_fit_corrects_and_reports_label_typo(run_cli, write_csv):
    write_csv(
        "t.csv", [{"x": index, "y": y} for index, y in enumerate(["paid", "late"] * 6 + ["PAID"])]
    )
    assert (
        '"PAID" counts as the class "paid"'
        in run_cli("fit", "t.csv", "-t", "y", *FAST_OPTIONS).stderr
    )


def test_fit_warns_about_suspicious_class_labels(run_cli, write_csv):
    write_csv(
        "t.csv",
        [{"x": index, "y": y} for index, y in enumerate(["AA", "Aa", "bad", "NA"] * 4 + ["bda"])],
    )
    warnings = run_cli("fit", "t.csv", "-t", "y", *FAST_OPTIONS).stderr
    assert '"AA", "Aa" are different classes' in warnings
    assert 'one row is of the class "bda"' in warnings
    assert '"NA" counts as a class' in warnings


def test_commands_work_without_package_metadata(run_cli, monkeypatch):
    def get_version(name, original=metadata.version):
        return original("no such package" if name == "nearkin" else name)

    monkeypatch.setattr(metadata, "version", get_version)
    assert run_cli("--version").stdout == "nearkin unknown\n"
    run_cli("fit", "past.csv", "-t", "status", "--report", "r.html", *FAST_OPTIONS)
    assert Path("r.html").exists()


def test_fit_rejects_too_many_classes(run_cli, write_csv):
    write_csv("t.csv", [{"x": index, "y": f"c{index // 2}"} for index in range(20_002)])
    assert "the limit is 10,000" in run_cli("fit", "t.csv", "-t", "y", status=1).stderr


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (["1,,a", ",2,b", "3,,a", ",4,b"], "--missing drop", "so --missing drop leaves"),
        (["1,7,a", "2,7,b", "3,7,a", "4,7,b"], "--groups z", "Omit --groups."),
        (["1,2,5", "2,3,"], "--task regression", "There is only one row"),
        (["1,2,a", "1,2,b", "1,2,a"], "", "pass --role COLUMN=category."),
        (
            [f"{index},1,c{index}" for index in range(1100)],
            "--task classification",
            "if it is an amount, fit with --task regression.",
        ),
    ],
)
def test_unusable_table_error_names_option(run_cli, tmp_path, rows, options, expected):
    (tmp_path / "t.csv").write_text("\n".join(["x,z,y", *rows]))
    assert expected in run_cli("fit", "t.csv", "-t", "y", *options.split(), status=1).stderr

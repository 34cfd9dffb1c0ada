"""The spellings of a yes/no target are two classes in every command."""

import json

import pytest

import nearkin
from nearkin.tables.class_spellings import find_boolean_spellings

SPELLINGS = {True: ["Yes", "yes", "Y", "YES", "Yes"], False: ["No", "no", "N", "No"]}
FIT_ARGUMENTS = ("fit", "t.csv", "-t", "y", "-k", "3", "--no-learn-distance")


def create_rows(values):
    labels = (SPELLINGS[value >= 100] for value in values)
    return [
        {"x": value, "y": options[index % len(options)]}
        for index, (value, options) in enumerate(zip(values, labels, strict=True))
    ]


@pytest.fixture(autouse=True)
def _write_training_table(_use_temporary_directory, write_csv):
    write_csv("t.csv", [*create_rows([*range(20), *range(100, 120)]), {"x": 50, "y": "NA"}])


def test_fit_evaluate_and_update_read_two_classes(run_cli, write_csv):
    assert '"Y", "YES", "yes" count as the class "Yes"' in run_cli(*FIT_ARGUMENTS).stderr
    write_csv("more.csv", create_rows([*range(20, 30), *range(120, 130)]))
    result = run_cli("evaluate", "t.knn", "more.csv", "--json")
    assert json.loads(result.stdout)["accuracy"] == 1
    assert '"N", "no" count as the class "No"' in result.stderr
    assert 'count as the class "Yes"' in run_cli("update", "t.knn", "--add", "more.csv").stderr
    assert nearkin.load("t.knn").classes_.tolist() == ["No", "Yes"]


def test_class_weight_accepts_any_spelling_once(run_cli):
    run_cli(*FIT_ARGUMENTS, "--class-weight", "Y=3")
    assert nearkin.load("t.knn").class_weight == {"Yes": 3}
    conflict = ("--class-weight", "Y=3", "--class-weight", "yes=2")
    assert "two spellings" in run_cli(*FIT_ARGUMENTS, *conflict, status=1).stderr


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("Y y N n", {"y": "Y", "n": "N"}),
        ("TRUE true FALSE F 1", {"true": "TRUE", "1": "TRUE", "F": "FALSE"}),
        ("Yes Y No N Maybe", {"Y": "Yes", "N": "No"}),
        ("Yes YES No N S", {"YES": "Yes"}),
        ("F N T Y", {}),
        ("N n S s Y", {}),
        ("NO No SE", {}),
        ("T t", {}),
        ("0 1 N", {}),
        ("True False N", {}),
        ("0 1 01", {}),
    ],
)
def test_find_boolean_spellings_keeps_codes_distinct(labels, expected):
    assert find_boolean_spellings(labels.split(), [5] * len(labels.split())) == expected

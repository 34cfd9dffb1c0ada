"""docs/json.md lists exactly the keys that the commands print with --json."""

import json
import re

import pandas as pd
import pytest
from docs.pages import read_page
from sklearn.metrics import DistanceMetric

import nearkin


def list_documented_keys(heading):
    """Return the key paths in the first column of the table under `heading`."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", read_page("docs/json.md"), re.M | re.S)
    cells = re.findall(r"^\| (`.*?) \|", section[1], re.M)
    return set(re.findall(r"`(.*?)`", " ".join(cells)))


def list_key_paths(value, path=""):
    """Return the path of every key in `value`, such as "a", "a.b" and "a[].b"."""
    if isinstance(value, list):
        return {key for item in value for key in list_key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    children = {f"{path}.{key}" if path else key: item for key, item in value.items()}
    return set(children).union(*(list_key_paths(item, key) for key, item in children.items()))


@pytest.fixture
def run_json(run_cli):
    return lambda command_line: json.loads(run_cli(*command_line.split(), "--json").stdout)


def test_fit_and_info_print_documented_keys(run_json):
    classifier = run_json(
        "fit past.csv -t status -k 3 --no-learn-distance --clean --condense --cost default=2"
    )
    keys = list_key_paths(classifier) | list_key_paths(run_json("info price.knn"))
    assert keys == list_documented_keys("Model summary")


def test_info_prints_documented_keys_for_other_kinds(run_json):
    table = pd.read_csv("past.csv")
    features = table[["income", "debt"]]
    nearkin.Index(features.to_numpy()).save("index.knn")
    model = nearkin.KNeighborsClassifier(metric=DistanceMetric.get_metric("manhattan"))
    model.fit(features, table["status"]).save("model.knn")
    keys = list_key_paths(run_json("info model.knn"))
    assert keys >= set(model.get_params())
    keys = keys - set(model.get_params()) | list_key_paths(run_json("info index.knn"))
    assert keys == list_documented_keys("Other saved kinds")


def test_evaluate_prints_documented_keys(run_json):
    results = (run_json(f"evaluate {target}.knn new.csv") for target in ("status", "price"))
    assert set().union(*map(list_key_paths, results)) == list_documented_keys("evaluate")


@pytest.mark.parametrize("path", ["status.knn", "price.knn"])
def test_explain_prints_to_dict_keys_and_documented_keys(run_json, path):
    (result,) = run_json(f"explain {path} new.csv --row 1")
    (explanation,) = nearkin.load(path).explain(pd.read_csv("new.csv")[:1])
    expected = list_key_paths(explanation.to_dict()) | list_documented_keys("explain")
    assert list_key_paths(result) == expected


def test_audit_prints_documented_keys(run_cli, run_json, write_csv, generate_loans):
    rows = generate_loans(150, 0)
    rows[16] |= {"income": 99, "debt": 0.01, "home": "own", "status": "default"}
    rows[30]["income"] = 5000
    rows[49] = rows[8] | {"loan_id": "copy"}
    run_cli("fit", write_csv("t.csv", rows), "-t", "status", "--ignore", "agent,price")
    result = run_json("audit t.knn")
    assert set(result) == list_documented_keys("audit")
    for kind in ("doubtful", "outliers", "duplicates"):
        assert list_key_paths(result[kind][0]) == list_documented_keys("Audit rows")


def test_update_prints_summary_keys_and_documented_keys(run_json):
    options = "--add new.csv --forget 1 --forget-before 25 --date-column income"
    keys = list_key_paths(run_json(f"update status.knn {options}"))
    assert keys == list_key_paths(run_json("info status.knn")) | list_documented_keys("update")

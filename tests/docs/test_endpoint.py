"""Sends requests to the web endpoint of docs/applications.md, through Flask's test client."""

import contextlib
import csv

import pytest
from docs.pages import list_code_blocks

from nearkin.cli import main


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The page's variables, and the demo's new rows as `rows`."""
    block = next(b for b in list_code_blocks("docs/applications.md") if "Flask(" in b.code)
    with contextlib.chdir(tmp_path_factory.mktemp("endpoint")):
        main(["demo", "penguins"], standalone_mode=False)
        with open("penguins/new_penguins.csv", encoding="utf-8") as file:
            namespace = {"__name__": "__main__", "rows": list(csv.DictReader(file))}
        exec(block.code, namespace)
    return namespace


def test_endpoint_returns_predictions_of_model(service):
    client, rows = service["app"].test_client(), service["rows"][:5]
    results = client.post("/predict", json=rows).json
    assert [result["prediction"] for result in results] == service["model"].predict(rows).tolist()
    assert all(len(result["reasons"]) == 3 for result in results)
    assert client.post("/predict", json=rows[2]).json[0]["reasons"] == results[2]["reasons"]


@pytest.mark.parametrize("cell", ["long", [1], {"a": 1}, 10**400])
def test_endpoint_names_invalid_cell(service, cell):
    row = service["rows"][0] | {"bill_length_mm": cell}
    response = service["app"].test_client().post("/predict", json=row)
    assert response.status_code == 400
    assert "bill_length_mm" in response.json["error"]


@pytest.mark.parametrize(
    "body", ["{}", "[]", "[{}]", '[{"a": 1}, 2]', "[[1], 2]", "null", '"x"', "{"]
)
def test_endpoint_rejects_malformed_body(service, body):
    client = service["app"].test_client()
    assert client.post("/predict", data=body, mimetype="application/json").status_code == 400

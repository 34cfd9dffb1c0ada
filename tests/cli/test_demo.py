import json
import os
import re
import shlex


def test_demo_writes_outputs_and_suggests_valid_commands(run_cli):
    os.mkdir("nearkin-demo")
    output = run_cli("demo").stdout
    assert "Gorman" in output
    columns = json.loads(run_cli("info", "nearkin-demo-2/penguins.knn", "--json").stdout)["columns"]
    importances = {column["name"]: column["importance"] for column in columns}
    assert importances["year"] < 0.02
    assert importances["bill_length_mm"] > 0.3
    assert float(re.search(r"Accuracy +([\d.]+)%", output)[1]) > 95
    assert {"penguins.knn", "predictions.csv", "report.html"} <= set(os.listdir("nearkin-demo-2"))
    assert not os.listdir("nearkin-demo")
    suggested = re.findall(r"^  nearkin (.*)$", output, re.M)
    assert len(suggested) >= 3
    for line in suggested:
        assert run_cli(*shlex.split(line)).stdout


def test_demo_rejects_non_empty_directory(run_cli):
    assert "already holds files" in run_cli("demo", ".", status=2).stderr

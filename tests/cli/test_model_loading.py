"""Every command gives a result or an error message for every kind of model file."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from storage.samples import NAMES, get_sample

import nearkin
from nearkin.cli import main

COMMAND_LINES = [
    "info m.knn",
    "info m.knn --columns",
    "predict m.knn rows.csv",
    "predict m.knn rows.csv --coverage 0.9",
    "evaluate m.knn known.csv -t y",
    "explain m.knn rows.csv",
    "audit m.knn",
    "report m.knn -o report.html",
    "update m.knn --forget 1",
]


def write_tables(model):
    column_count = model.shape[1] if isinstance(model, nearkin.Index) else model.n_features_in_
    names = getattr(model, "feature_names_in_", [f"x{index}" for index in range(column_count)])
    rows = pd.DataFrame(np.random.default_rng(0).uniform(size=(4, column_count)), columns=names)
    rows.to_csv("rows.csv", index=False)
    rows.assign(y=[0, 1, 0, 1]).to_csv("known.csv", index=False)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("auto")])
def test_commands_raise_no_unexpected_error(name, run_cli):
    model = get_sample(name)[0]
    model.save("m.knn")
    write_tables(model)
    for line in COMMAND_LINES:
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code in ((0,) if line.startswith("info") else (0, 1)), line
        assert not re.search(r"Traceback|\w+Error\b|object at 0x", result.output), line
    description = json.loads(run_cli("info", "m.knn", "--json").stdout)
    assert description["kind"] == type(model).__name__
    row_count = len(model) if isinstance(model, nearkin.Index) else model.n_samples_fit_
    assert description["rows"] == row_count

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import nearkin

FEATURES = ["income", "debt"]


def parse_predictions(result):
    return pd.read_csv(io.StringIO(result.stdout))["prediction"].tolist()


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (nearkin.KNeighborsClassifier(2), "status"),
        (nearkin.KNeighborsClassifier(2, tie_break="nearest"), "status"),
        (nearkin.KNeighborsRegressor(3), "price"),
        (nearkin.AutoKNNClassifier(3, learn_distance=False), "status"),
    ],
)
def test_predict_and_evaluate_match_saved_estimator(run_cli, model, target, has_names):
    train, test = pd.read_csv("past.csv"), pd.read_csv("new.csv")
    get_features = (
        (lambda table: table[FEATURES]) if has_names else (lambda table: table[FEATURES].to_numpy())
    )
    model.fit(get_features(train), train[target].to_numpy()).save("m.knn")
    test[FEATURES].to_csv("inputs.csv", index=False)
    test[[target, *FEATURES]].to_csv("known.csv", index=False)
    predictions = parse_predictions(
        run_cli("predict", "m.knn", "new.csv" if has_names else "inputs.csv")
    )
    assert predictions == pytest.approx(model.predict(get_features(test)).tolist())
    assert "--target" in run_cli("evaluate", "m.knn", "known.csv", status=1).stderr
    scores = json.loads(run_cli("evaluate", "m.knn", "known.csv", "-t", target, "--json").stdout)
    assert scores.get("r2", scores.get("accuracy")) == pytest.approx(
        model.score(get_features(test), test[target])
    )
    assert json.loads(run_cli("info", "m.knn", "--json").stdout)["rows"] == 150
    if not has_names:
        assert "by position" in run_cli("predict", "m.knn", "new.csv", status=1).stderr


def test_drop_in_model_rejects_unsupported_commands_and_missing_values(run_cli, write_csv):
    train = pd.read_csv("past.csv")
    nearkin.KNeighborsRegressor().fit(train[FEATURES], train["price"]).save("m.knn")
    for line in ("audit m.knn", "explain m.knn new.csv", "predict m.knn new.csv --coverage 0.9"):
        assert re.search(
            "KNeighborsRegressor.*nearkin fit", run_cli(*line.split(), status=1).stderr
        )
    write_csv("missing.csv", [{"income": 1, "debt": 2}, {"income": 1, "debt": ""}])
    assert 'line 3, column "debt"' in run_cli("predict", "m.knn", "missing.csv", status=1).stderr


def test_info_describes_index_and_predict_rejects_it(run_cli):
    nearkin.Index(np.eye(4)[:3], "manhattan").save("i.knn")
    assert re.search(r"Index.*rows +3.*width +4.*manhattan", run_cli("info", "i.knn").stdout, re.S)
    assert re.search("Index.*nearkin fit", run_cli("predict", "i.knn", "new.csv", status=1).stderr)

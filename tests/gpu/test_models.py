"""Models on the GPU give predictions that are bitwise equal to those on the CPU."""

from pathlib import Path

import cases
import numpy as np
import pytest
from click.testing import CliRunner

import nearkin
from benchmarks import gpu
from nearkin.cli import main


@pytest.mark.parametrize("table", ["ties", "duplicates"])
def test_tied_neighbors_are_weighted_as_on_cpu(table, pair_counts):
    X, Q = cases.make_table(table, 1200, 3)
    y = np.random.default_rng(0).normal(size=len(X))
    gpu_model, cpu_model = (
        nearkin.KNeighborsRegressor(3, device=d).fit(X, y) for d in ("cuda", "cpu")
    )
    np.testing.assert_array_equal(gpu_model.predict(Q), cpu_model.predict(Q))
    assert pair_counts["gpu"]


def test_saved_model_loads_on_either_device(tmp_path, pair_counts):
    X, Q = cases.make_table("ties", 100, 3)
    model = nearkin.KNeighborsClassifier(device="cuda").fit(X, np.arange(100) % 3)
    model.save(tmp_path / "model")
    expected = nearkin.load(tmp_path / "model").predict_proba(Q)
    assert not pair_counts["gpu"]
    actual = nearkin.load(tmp_path / "model", device="cuda").predict_proba(Q)
    np.testing.assert_array_equal(actual, expected)
    assert pair_counts["gpu"]


def test_auto_model_predicts_as_on_cpu(pair_counts, monkeypatch):
    # The interpreter runs one program per query, so the permutation importances get few queries.
    monkeypatch.setattr("nearkin.tuning.permutation_importance._MAX_SAMPLE_SIZE", 4)
    X, Q = cases.make_table("normal", 40, 2)
    settings = {"k": [1, 3], "metric": "euclidean", "scale": "none", "learn_distance": False}
    gpu_model, cpu_model = (
        nearkin.AutoKNNClassifier(**settings, device=device).fit(X, X[:, 0] * X[:, 1] > 0)
        for device in ("cuda", "cpu")
    )
    pair_counts["gpu"] = 0
    np.testing.assert_array_equal(gpu_model.predict_proba(Q), cpu_model.predict_proba(Q))
    assert pair_counts["gpu"]


def test_benchmark_prints_both_tables(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "WORKLOADS", [(200_000, 8, 25)])
    monkeypatch.setattr("sys.argv", ["gpu", "--shrink", "1000"])
    gpu.main()
    assert capsys.readouterr().out.count("| 200 x 8 |") == 2


def test_predict_command_uses_gpu(tmp_path, monkeypatch, pair_counts):
    monkeypatch.chdir(tmp_path)
    X = cases.make_table("normal", 40, 2)[0]
    lines = [f"{a},{b},{'up' if a * b > 0 else 'down'}" for a, b in X]
    Path("rows.csv").write_text("\n".join(["a,b,way", *lines]))
    for command in [
        "fit rows.csv --target way -o model.knn",
        "predict model.knn rows.csv -o cpu.csv",
        "predict model.knn rows.csv -o gpu.csv --device cuda",
    ]:
        assert not pair_counts["cpu"]
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    assert pair_counts["cpu"]
    assert Path("gpu.csv").read_text() == Path("cpu.csv").read_text()

import pytest

from benchmarks.accuracy.time_order import FitResult, format_results, measure_time_table
from benchmarks.datasets import MissingDataError


def test_format_results_marks_targets_of_time_tables_only():
    pair = FitResult(0.8, 0.7, 0.9, 2), FitResult(0.95, 0.69, 0.8, 1)
    text = format_results({"electricity": pair, "vowel": pair})
    assert "| Error of the estimate, electricity | 0.100 | ≤ 0.06, **missed** |" in text
    assert "| Gain from timestamps, electricity | +0.010 | ≥ 0, met |" in text
    assert "| vowel, no detection | 0.950 | 0.690 | 0.800 | 1.0 |" in text
    assert "estimate, vowel" not in text


def test_missing_electricity_file_names_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("ELECTRICITY_CSV", str(tmp_path / "absent.csv"))
    with pytest.raises(MissingDataError, match="streaming-datasets"):
        measure_time_table("electricity", [0])

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from benchmarks import report
from benchmarks.accuracy import catboost_comparison, result_tables, synthetic, uncertainty
from benchmarks.accuracy.__main__ import main
from benchmarks.accuracy.methods import BOOSTING, FAST, FOREST, GRID, NEARKIN
from benchmarks.accuracy.scoring import Outcome, measure_method
from benchmarks.accuracy.tables import TABLES, Table, split_table

PAGE = Path(__file__).parents[2] / "docs" / "accuracy.md"


def make_outcomes(tables):
    return {
        NEARKIN: {t: Outcome(0.8 if t == "vowel" else 0.9, 0.50001, 0.777, 1) for t in tables},
        FAST: dict.fromkeys(tables, Outcome(0.9, 0.6, 0.777, 0.5)),
        GRID: dict.fromkeys(tables, Outcome(0.7, 1, np.nan, 25)),
        FOREST: dict.fromkeys(tables, Outcome(0.85, 0.6, np.nan, 5)),
    }


def test_split_trains_on_first_three_quarters_of_permutation():
    data = split_table(TABLES["digits"].load(), "digit", seed=1)
    order = np.random.default_rng(1).permutation(1797)
    assert list(data.rows.index) == list(order[:1347])
    assert list(data.queries.index) == list(order[1347:])
    assert "digit" not in data.rows


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.parametrize("method", [FOREST, BOOSTING])
def test_peers_accept_text_and_missing_values(method, classify):
    rows, _ = synthetic.make_mixed_table(120)
    frame = rows[["number_0", "number_10", "category_3"]].assign(y=(rows.number_0 > 0) * 1)
    frame.loc[::7, "category_3"] = np.nan
    outcome = measure_method(Table("small", lambda: frame, "y", classify), method, [0])
    assert outcome.score > 0.5
    assert np.isfinite(outcome.log_loss) == classify


def test_scoreboard_compares_unrounded_values_and_names_worst_table():
    text = result_tables.format_results(make_outcomes(TABLES), full_grid=False)
    assert "| Mean log loss | 0.5000 | 0.6000 | 1.0000 | 0.6000 | ≤ 0.5, **missed** |" in text
    assert "| 25.0 | 50.0 | 1.0 | 5.0 | fast: ≥ 20, met |" in text
    assert "-0.0500 (vowel)" in text
    assert "grid (first split only)" in text


def test_scoreboard_omits_targets_for_partial_run():
    text = result_tables.format_results(make_outcomes(["vowel"]), full_grid=True)
    assert "≥" not in text
    assert "first split" not in text


def test_catboost_comparison_reads_directory_and_divides_by_recorded_loss(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "zone": rng.integers(3, size=200)})
    frame.assign(y=frame["x"] + frame["zone"]).to_csv(tmp_path / "sums.csv.gz", index=False)
    entry = {"name": "sums", "target": "y", "task": "regression", "categorical": ["zone"]}
    entry |= {"loss": {"catboost": 2.0}, "cpu_seconds": {"catboost": 1e6}}
    results = catboost_comparison.measure_table(tmp_path, entry, 0, is_peer_recorded=True)
    assert results[NEARKIN].neighbor_difference < 0.5
    text = catboost_comparison.format_results({"sums": results})
    assert f"| sums | 2 | {results[NEARKIN].loss / 2:.3f} |" in text
    assert "| Tables won, of 1 | 1 | 1 | ≥ 1, met |" in text


def test_uncertainty_reports_worst_coverage_and_relative_width():
    text = uncertainty.format_results(
        dict.fromkeys(TABLES, uncertainty.CoverageResult((0.8, 0.9, 0.92), 3, 0.9, 4))
    )
    assert "| 0.800, 0.900, 0.920 | off by ≤ 0.02, **missed** |" in text
    assert "| 0.750 | ≤ 1, met |" in text


def test_write_section_replaces_one_section(tmp_path):
    page = tmp_path / "page.md"
    page.write_bytes(PAGE.read_bytes())
    report.write_section(page, "FIRST", "tables")
    report.write_section(page, "SECOND", "challenges")
    report.write_section(page, "THIRD", "tables")
    text = page.read_text(encoding="utf-8")
    assert "FIRST" not in text
    assert text.index("THIRD") < text.index("SECOND")


def test_missing_table_prints_advice_and_keeps_page(tmp_path, monkeypatch):
    monkeypatch.setenv("VOWEL_RDA", str(tmp_path / "absent"))
    # Later tests start processes that must inherit the environment unchanged.
    monkeypatch.setattr("benchmarks.accuracy.__main__.drop_blas_overrides", lambda: None)
    before = PAGE.read_bytes()
    result = CliRunner().invoke(main, ["--table", "vowel"])
    assert result.exit_code == 0
    assert "r-cran-mlbench" in result.stderr
    assert PAGE.read_bytes() == before

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_missing_data_prints_advice_and_keeps_page(tmp_path):
    page = ROOT / "docs" / "benchmarks.md"
    before = page.read_bytes()
    options = ["--workload", "fashion-cosine", "--fashion-mnist", tmp_path]
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "dataset-fashion-mnist" in process.stderr
    assert page.read_bytes() == before

from pathlib import Path


def test_report_includes_training_rows_unless_no_rows(run_cli):
    assert "price.html" in run_cli("report", "price.knn", "--title", "Fair <prices>").stderr
    page = Path("price.html").read_text(encoding="utf-8")
    assert "Fair &lt;prices&gt;" in page
    assert "L0-" in page
    run_cli("report", "price.knn", "--no-rows", "-o", "anonymous.html")
    assert "L0-" not in Path("anonymous.html").read_text(encoding="utf-8")

import pytest

from benchmarks import report
from benchmarks.comparison import Comparison, Result
from benchmarks.contenders import CONTENDERS
from benchmarks.worker import Pilot
from benchmarks.workloads import Workload


def make_comparison(target=4):
    contender = {contender.name: contender for contender in CONTENDERS}
    pilot = Pilot("some setting", queries=16, seconds=0.7, estimated_seconds=437)
    results = [
        Result(contender["Index"], pilot=pilot, times=[2, 1], agreement=1),
        Result(contender["FAISS"], pilot=pilot, times=[3.99], agreement=1),
        Result(contender["cKDTree"], pilot=pilot),
        Result(contender["pykdtree"], skip_reason="not installed"),
    ]
    return Comparison(Workload("row", None, target), (100, 8), 10_000, results)


def test_format_summary_rounds_speedup_down():
    assert "| 1 s, 3.9x | 4x |" in report.format_summary([make_comparison(4)])
    assert "| 1 s, **3.9x** | 3x |" in report.format_summary([make_comparison(3)])


def test_format_details_omits_estimated_time():
    table = report.format_details([make_comparison()])
    assert "pilot only" in table
    assert "not installed" in table
    assert "437" not in table


def test_write_section_keeps_surrounding_text(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"above\n{report.START}\nold\n{report.END}\nbelow\n")
    report.write_section(page, "newer")
    report.write_section(page, "newest")
    assert page.read_text() == f"above\n{report.START}\n\nnewest\n\n{report.END}\nbelow\n"


def test_write_section_rejects_page_without_markers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("prose")
    with pytest.raises(ValueError, match="needs the lines"):
        report.write_section(page, "results")
    assert page.read_text() == "prose"

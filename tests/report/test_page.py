import re
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from fresh_process import start_process, wait_for_output

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError
from nearkin.inspection.model_view import AutoModelView
from nearkin.report import row_tables
from nearkin.report.page import write_report

FAST_SETTINGS = {"learn_distance": False, "metric": "euclidean"}


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._texts.append(data)

    def list_attribute_values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]


@pytest.mark.parametrize("name", ["classification", "regression", "wide"])
def test_page_is_small_and_self_contained(report_paths, name):
    page = ParsedPage(report_paths[name])
    ids, links = (
        page.list_attribute_values("id"),
        page.list_attribute_values("href") + page.list_attribute_values("clip-path"),
    )
    referenced_ids = {
        re.search(r"#([\w-]+)", link)[1] for link in links if not link.startswith("data:")
    }
    assert len(ids) == len(set(ids))
    assert referenced_ids <= set(ids)
    assert not page.list_attribute_values("src")
    assert not {"script", "iframe", "img", "object"} & {tag for tag, _ in page.elements}
    assert not re.search("https?://", report_paths[name].read_text(encoding="utf-8"))
    assert report_paths[name].stat().st_size < 1_000_000


@pytest.mark.parametrize("name", ["classification", "regression"])
def test_assessment_comes_first_and_figures_have_alt_text(report_paths, name):
    page = ParsedPage(report_paths[name])
    sections = [attrs["id"] for tag, attrs in page.elements if tag == "section"]
    assert sections == [
        "assessment",
        "performance",
        *["decisions"] * (name == "classification"),
        "decision-boundary",
        "k-selection",
        "columns",
        "examples",
        "audit",
    ]
    figures = [attrs for tag, attrs in page.elements if tag == "svg" and "aria-hidden" not in attrs]
    assert len(figures) == (11 if name == "classification" else 10)
    assert all(figure["role"] == "img" and len(figure["aria-label"]) > 40 for figure in figures)
    assert "This page shows real rows" in page.text
    assert "+ is the row, joined to its" in page.text  # A caption from the figure's data.


def test_labels_are_escaped(report_paths):
    page = ParsedPage(report_paths["wide"])
    for label in ("<script>alert(1)</script>", "$5 to $10", "_hidden", "القاهرة", "</title><b>$x$"):
        assert label in page.text
    assert not page.list_attribute_values("onerror")
    assert not set("\x07\u202e") & set(page.text)
    assert "gene_787" in page.text


@pytest.mark.parametrize("grouped", [False, True])
def test_examples_exclude_their_own_row_and_group(plants, grouped):
    groups = np.arange(300) // 10 if grouped else np.arange(300)
    model = AutoKNNClassifier(**FAST_SETTINGS).fit(*plants[:2], groups=groups if grouped else None)
    examples = row_tables.explain_examples(AutoModelView(model._model), first_row=1)
    assert len(examples) == 3
    for example in examples:
        row = int(example.name.split()[1]) - 1
        neighbors = np.array(example.table[0].cells[1:], int) - 1
        assert f"(P{row:04})" in example.name
        assert groups[row] not in groups[neighbors]
        assert f"P{row:04}" not in example.neighborhood.row_names


def test_mislabeled_row_is_first_suspect(plants):
    table, kind = plants[0], plants[1].copy()
    row = int(table.height.where(table.soil == "loam").idxmax())
    kind[row] = "dune"
    audit = row_tables.summarize_audit(
        AutoModelView(AutoKNNClassifier().fit(table, kind)._model), 0
    )
    assert [column.cells[0] for column in audit.suspect_table[:4]] == [
        str(row),
        f"P{row:04}",
        "dune",
        "tall",
    ]


def test_large_table_is_audited_on_a_sample(classifier, monkeypatch):
    monkeypatch.setattr(row_tables, "_MAX_AUDIT_SECONDS", 0)
    monkeypatch.setattr(row_tables, "_MIN_AUDITED_ROWS", 100)
    assert row_tables.summarize_audit(AutoModelView(classifier._model), 0).audited_count == 100


def test_report_without_rows_lists_and_draws_no_row(regressor, tmp_path):
    regressor.report(tmp_path / "bare.html", title="Plants & <soil>", rows=False)
    page = ParsedPage(tmp_path / "bare.html")
    assert not re.search(r"P\d{4}|real rows|The marks", page.text)
    assert page.text.startswith("Plants & <soil>")
    assert not {"examples", "audit"} & set(page.list_attribute_values("id"))


def test_report_neither_uses_nor_changes_callers_rc_params(classifier, report_paths, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        before = matplotlib.rcParams.copy()
        classifier.report(tmp_path / "again.html")
        assert matplotlib.rcParams.copy() == before
    assert (tmp_path / "again.html").read_bytes() == report_paths["classification"].read_bytes()


def test_write_report_imports_neither_pyplot_nor_sklearn_nor_pandas(classifier, tmp_path):
    classifier.save(tmp_path / "model.nearkin")
    script = f"""
        import os, sys
        from nearkin.auto.model_serialization import load_model
        from nearkin.report import assessment
        os.chdir({str(tmp_path)!r})
        assert "matplotlib" not in sys.modules
        from nearkin.report.page import write_report
        write_report(load_model("model.nearkin"), "page.html")
        import nearkin.plot
        print(sorted({{"matplotlib.pyplot", "sklearn", "pandas"}} & set(sys.modules)))
    """
    assert wait_for_output(start_process(script, sys_path=sys.path)) == "[]"


def test_estimators_import_neither_matplotlib_nor_jinja():
    script = """
        import sys
        from nearkin import AutoKNNClassifier, KNeighborsClassifier
        print(sorted({"matplotlib", "jinja2"} & set(sys.modules)))
    """
    assert wait_for_output(start_process(script, sys_path=sys.path)) == "[]"


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nearkin.LeakWarning")
@pytest.mark.parametrize(
    ("estimator_type", "table", "target"),
    [
        (AutoKNNClassifier, {"a": [0, 1]}, ["x", "y"]),
        (
            AutoKNNClassifier,
            {"c": list("ab") * 6, "sparse": [None] * 11 + [1.0]},
            [True, False] * 6,
        ),
        (AutoKNNRegressor, {"a": range(9), "b": [0, 1, 5] * 3, "c": list("xyz") * 3}, [7.0] * 9),
        (AutoKNNRegressor, {"end": ["2024-01-05", "9999-12-31", "2025-03-01"] * 3}, range(9)),
        (AutoKNNRegressor, {"t": ["09:30", "17:00", "12:15"] * 4}, np.arange(12) * 1e20),
    ],
)
def test_report_handles_degenerate_table(estimator_type, table, target, tmp_path):
    write_report(
        estimator_type(**FAST_SETTINGS).fit(pd.DataFrame(table), target)._model,
        tmp_path / "odd.html",
    )
    text = ParsedPage(tmp_path / "odd.html").text
    assert "the score is rough" in text
    assert not re.search(r"\b(nan|inf)\b", text)


def test_report_names_unwritable_path(classifier, tmp_path):
    with pytest.raises(InputError, match="nowhere"):
        classifier.report(tmp_path / "nowhere" / "page.html")


def test_report_follows_updates_and_omits_forgotten_rows(plants, tmp_path):
    table, kind, _ = plants
    model = AutoKNNClassifier(condense=True, **FAST_SETTINGS).fit(table[:200], kind[:200])
    model.partial_fit(table[200:].assign(soil="peat"), ["bog", "fen"] * 50).forget(range(200))
    model.report(tmp_path / "updated.html")
    text = ParsedPage(tmp_path / "updated.html").text
    assert "is untested" in text
    assert "peat" in text
    assert re.search(r"P02\d\d", text)
    assert not re.search(r"P0[01]\d\d|loam", text)

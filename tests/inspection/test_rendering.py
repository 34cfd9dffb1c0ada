"""Explanations fit the terminal, and user text is escaped."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    KNeighborsClassifier,
    KNeighborsRegressor,
    LeakWarning,
)
from nearkin.formatting import escape_control_characters, format_percent, format_value

UNSAFE_TEXT = '\x1b[2J<script>alert("$1$")</script>\r\n\u202e\x9b\ud800'


@pytest.fixture(scope="module")
def unsafe_explanations():
    rng = np.random.default_rng(0)
    kinds = rng.choice([UNSAFE_TEXT, "東京都" * 12, "x" * 500], 90).tolist()
    table = pd.DataFrame(
        {
            "id": pd.Series([f"<b>\a{row}" for row in range(90)], dtype=object),
            "kind <i>\x1b": pd.Series(kinds, dtype=object),
            "幅" * 30: rng.normal(size=90),
        }
    )
    labels = [UNSAFE_TEXT if kind == UNSAFE_TEXT else "晴れ" for kind in kinds]
    with pytest.warns(LeakWarning):
        model = AutoKNNClassifier(roles={"id": "id"}).fit(table, np.array(labels, object))
    queries = table[:30].copy()
    queries.iloc[0, 1] = "<img src=x>\x1b]0;title\a"
    return model.explain(queries)


class ParsedHtml(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_to_text_matches_expected_layout():
    X = pd.DataFrame({"length": [1.0, 2, 3, 9, 12], "width": [5, 5, 7, 5, 9]})
    model = KNeighborsClassifier(3).fit(X, ["short", "short", "long", "long", "long"])
    assert model.explain(pd.DataFrame({"length": [2.0], "width": [7]}))[0].to_text(60) == (
        "Prediction: y = short (probability 66.7%)\n"
        "Vote: short (66.7%), long (33.3%), from 3 neighbours.\n"
        "\n"
        " row  weight  y      distance  length  width\n"
        "this          ?                     2      7\n"
        "   2   33.3%  long       1.00       3      7\n"
        "   1   33.3%  short      2.00       2      5*\n"
        "   0   33.3%  short      2.24       1      5*\n"
        "* unlike this row's value\n"
        "\n"
        "Alike in: length (2).\n"
        "Differs in: width (7; theirs typically 5)."
    )


@pytest.mark.parametrize("width", [20, 40, 80, 200])
def test_text_fits_width_and_has_no_control_characters(unsafe_explanations, width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    for text in [
        *map(str, unsafe_explanations[:6]),
        str(unsafe_explanations),
        str(unsafe_explanations[:2]),
    ]:
        text.encode()
        for line in text.split("\n"):
            assert line.isprintable()
            assert cell_len(line) <= width


def test_html_escapes_user_text(unsafe_explanations):
    allowed_tags = {"div", "p", "b", "small", "table", "thead", "tbody", "tr", "th", "td"}
    for result in (unsafe_explanations[0], unsafe_explanations[:3], unsafe_explanations):
        page = result._repr_html_()
        assert ParsedHtml(page).tags <= allowed_tags
        assert page.isprintable() or page.replace("\n", "").isprintable()
    assert "<img src=x>" in ParsedHtml(unsafe_explanations[0]._repr_html_()).text
    assert "<script>" in ParsedHtml(unsafe_explanations._repr_html_()).text


def test_large_explanations_print_briefly():
    X = np.random.default_rng(0).normal(size=(1000, 800))
    explanations = KNeighborsRegressor(200).fit(X[:300], X[:300, 0]).explain(X)
    text = explanations[0].to_text(80)
    assert len(text.splitlines()) < 30
    assert "190 neighbours with 95.0% of the vote" in text
    assert len(str(explanations).splitlines()) < 25
    assert "1,000 explanations" in str(explanations)
    assert len(explanations._repr_html_()) < 20_000
    assert str(explanations[:0]) == "No explanations."


def test_to_dict_lists_nearest_neighbors_regardless_of_weight():
    X, weights = np.arange(30.0)[:, None], np.r_[np.ones(29), 100]
    data = KNeighborsRegressor(30).fit(X, X[:, 0], weights).explain([[0]])[0].to_dict(neighbors=2)
    assert [neighbor["row"] for neighbor in data["neighbors"]] == [0, 1]
    assert data["others"] == pytest.approx({"count": 28, "weight": 127 / 129, "vote": 3305 / 127})


def test_to_text_lists_minor_differences_separately():
    X = pd.DataFrame({"big": np.arange(100.0), "small": np.arange(100) % 2})
    (explanation,) = KNeighborsRegressor().fit(X, X["big"]).explain(X[50:51].assign(small=0.5))
    assert explanation.to_text(80).endswith(
        "Alike in: big (50).\nDiffers in unimportant columns: small."
    )


def test_formatters_are_short_but_not_misleading():
    assert [format_value(x) for x in (1234567.0, 0.1 + 0.2, 1e300, None)] == [
        *("1234567", "0.3", "1e+300", "(empty)")
    ]
    assert [format_percent(x) for x in (0, 1e-6, 0.5, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100%",
    ]
    assert escape_control_characters("a\tb\u202e می\u200cروم") == "a\\tb\\u202e می\u200cروم"


def test_weight_heading_is_renamed_if_target_is_named_weight():
    rows = pd.DataFrame({"height": np.arange(20.0) % 7, "weight": np.arange(20.0)})
    model = AutoKNNRegressor(k=2, trend=False).fit(rows[["height"]], rows.weight)
    assert "row vote weight distance" in " ".join(str(model.explain(rows[:1])[0]).split())

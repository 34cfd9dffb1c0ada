"""Explanations, reports and plots of models with text, media, series and vector columns."""

import base64
import json
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from media_files import animate_square, draw_shape, synthesize_chirp

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError, plot
from nearkin.inspection.shared_words import list_words, split_excerpt

MARKUP = "<script>alert(1)</script> & \x1b[2J"
TOPICS = {"card": "card pin chip blocked stolen", "loan": "loan rate term interest repay"}
LABELS = np.tile([0, 1], 12)


@pytest.fixture(scope="module")
def tickets():
    rng, y = np.random.default_rng(0), list(TOPICS) * 30
    X = [
        {
            "body": f"{MARKUP} about my {' '.join(rng.choice(TOPICS[label].split(), 4))} {index}",
            "amount": rng.normal(label == "loan"),
            "embedding": rng.normal(size=8),
        }
        for index, label in enumerate(y)
    ]
    return AutoKNNClassifier(roles={"body": "text"}).fit(X, y), X


def generate_cell(role, label, rng):
    if role == "image":
        return np.asarray(draw_shape(("ellipse", "rectangle")[label], "navy", rng))
    if role == "audio":
        return synthesize_chirp(rng.uniform(300, 400), (2000, 100)[label])
    if role == "video":
        return animate_square((label, 1 - label), start=rng.integers(20, 28, 2))
    return np.sin(np.arange(40) * (0.3 + label)) + rng.normal(0, 0.1, 40)


def list_marked_words(text, other):
    return [run.text for run in split_excerpt(text, list_words(other)) if run.is_shared]


@pytest.mark.parametrize(
    ("text", "other", "expected"),
    [
        ("Cards? My CARD, again", "card lost", ["CARD"]),
        ("Die Straße", "STRASSE", ["Straße"]),
        ("我的卡丢了", "新卡", ["卡"]),
        ("मेरा कार्ड खो गया", "कार्ड", ["कार्ड"]),
        ("", "card", []),
    ],
)
def test_shared_words_match_as_the_model_reads_them(text, other, expected):
    assert list_marked_words(text, other) == expected


def test_excerpt_of_long_text_holds_the_shared_words():
    text = "a " + "filler " * 500 + "the refund is overdue " + "filler " * 500
    assert list_marked_words(text, "a refund overdue") == ["refund", "overdue"]
    assert sum(len(run.text) for run in split_excerpt(text, {"refund"})) < 300


def test_html_marks_shared_words_and_escapes_text(tickets):
    model, X = tickets
    (explanation,) = model.explain([X[0] | {"body": "MY stolen card <b>xylophone</b>"}])
    html = explanation.to_html()
    marked_words = set(re.findall("<mark[^>]*>(.*?)</mark>", html))
    assert {"MY", "my"} <= marked_words <= {"MY", "my", "stolen", "card"}
    assert "&lt;script&gt;" in html
    assert not re.search("<script|<b>xylo|\x1b", html)


def test_text_and_dict_show_neighbor_texts(tickets):
    model, X = tickets
    (explanation,) = model.explain([X[1]])
    data = json.loads(json.dumps(explanation.to_dict()))
    (block,) = data["blocks"]
    assert block["values"] == [X[neighbor["row"]]["body"] for neighbor in data["neighbors"]]
    text = explanation.to_text(width=60)
    assert block["values"][0].split("about")[1].strip() in " ".join(text.split())
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 60


def test_report_shows_texts_unless_rows_are_hidden(tickets, tmp_path):
    tickets[0].report(tmp_path / "rows.html")
    tickets[0].report(tmp_path / "private.html", rows=False)
    page = (tmp_path / "rows.html").read_text()
    assert "<mark" in page
    assert "<script" not in page
    assert not re.search("<mark|alert|stolen|interest", (tmp_path / "private.html").read_text())


def test_plots_slice_along_scalar_columns_only(tickets):
    model, X = tickets
    for columns in None, ["amount"]:
        assert plot.decision_boundary(model, columns, ax=Figure().subplots()).has_data()
    assert plot.neighbors(model, X[:1], ax=Figure().subplots()).has_data()
    with pytest.raises(InputError, match="cannot be an axis"):
        plot.decision_boundary(model, ["body"])


@pytest.mark.parametrize(
    ("role", "name", "signature"),
    [
        ("image", "Thumbnail", b"\xff\xd8"),
        ("audio", "Spectrogram", b"\xff\xd8"),
        ("video", "Key frames", b"\xff\xd8"),
        ("series", "Curve", b"<svg"),
    ],
)
def test_html_shows_preview_of_query_and_each_neighbor(role, name, signature):
    rng = np.random.default_rng(0)
    cells = [generate_cell(role, label, rng) for label in LABELS]
    model = AutoKNNRegressor(k=3, roles={0: role}).fit(cells, LABELS)
    explanations = model.explain(cells[:5])
    pattern = f'<img src="data:image/[^"]+;base64,([^"]+)" alt="{name}"'
    previews = re.findall(pattern, explanations[0]._repr_html_())
    assert len(previews) == 1 + len(explanations[0].rows)
    assert all(base64.b64decode(preview).startswith(signature) for preview in previews)
    assert len(re.findall(pattern, explanations._repr_html_())) == 5
    assert "data:" not in repr(explanations[0]) + repr(explanations)

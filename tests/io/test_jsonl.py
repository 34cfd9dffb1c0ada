import json

import pytest

from nearkin.errors import InputError
from nearkin.io import limits


def test_absent_and_late_keys_are_missing_values(files, small_batches):
    content = '{"a": 1}\n\n' * 200 + '{"b": "x\u2028y", "a": null}\n'
    records = files.read(content)
    assert (records.get_values("a")[-2:], records.get_values("b")[-2:]) == (
        [1, None],
        [None, "x\u2028y"],
    )
    assert records.format_location(200) == "line 401"


def test_json_values_round_trip(files):
    row = {"n": 2**70, "f": 1.0, "code": "37", "on": True, "%s": None, "deep": {"a": [1, "é"]}}
    assert json.loads(files.convert(json.dumps(row), "out.jsonl").read_bytes()) == row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2,}\n', "line 2: this is not valid JSON"),
        ('{"a": 1}\n7\n', "line 2: this is not a JSON object"),
        ('{"a": 0}\n[{"a": 1}, {"a": 2}]', "line 2: a JSON array"),
        ('{"a": ' + "[" * 9999, "line 1: this is not valid JSON"),
    ],
    ids=range(4),
)
def test_line_that_is_not_object_raises_with_line_number(files, content, message):
    with pytest.raises(InputError, match=message):
        files.read(content)


def test_nul_padding_does_not_create_category(files):
    content = "".join(json.dumps({"a": text}) + "\n" for text in ["x", "x\0\0", "\0", None, "y"])
    assert files.read(content).read_labels("a").tolist() == ["x", "x", None, None, "y"]


ROWS = [{"n": index, "text": 'é}], "' * (index % 90), "f": index / 8} for index in range(200)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS, separators=(",", ":")),
        json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        ("\n" + json.dumps(ROWS, ensure_ascii=False)).encode("utf-16"),
        json.dumps(ROWS).encode("utf-8-sig"),
        json.dumps(ROWS[:70]) + "\n[ ]\n" + json.dumps(ROWS[70:]),
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
    ],
    ids=["compact", "indented", "utf-16", "byte order mark", "concatenated", "bare objects"],
)
def test_json_array_gives_same_rows_as_json_lines(files, small_batches, content):
    assert files.read_rows(content) == files.read_rows("\n".join(map(json.dumps, ROWS)))
    assert files.read(content).format_location(199) == "row 200"


def test_json_array_on_one_line_may_exceed_line_limit(files, small_batches, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_LENGTH", 2000)
    assert len(files.read(json.dumps(ROWS))) == len(ROWS)
    with pytest.raises(InputError, match=r"row 2: .* exceeds 2,000 characters"):
        files.read(json.dumps([{"a": 1}, {"a": "x" * 5000}]))


def test_json_array_round_trips_through_several_batches(files, small_batches):
    assert json.loads(files.convert(json.dumps(ROWS), "out.json").read_bytes()) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "is empty"),
        ("[[1, 2]]", "line 1, row 1: a JSON object is expected"),
        ('[{"a": 1},\n{"a": 2},\n]', "line 3, row 3: a JSON object is expected"),
        ('[{"a": 1}\n{"a": 2}]', 'line 2, row 2: "," or "]" is expected'),
        ("[" + '{"a": 1},\n' * 99 + '{"a": }]', "line 100, row 100: this is not valid JSON"),
        ('[{"a": 1}, {"a": 2}', "truncated"),
        ('[{"a": 1}, {"a":', "truncated"),
        ('[{"a": 1}] x', "a JSON object is expected"),
        ('[{"a": ' + "9" * 9999 + "}]", "too deep or too long"),
    ],
    ids=range(9),
)
def test_malformed_json_array_raises_with_location(files, small_batches, content, message):
    with pytest.raises(InputError, match=message):
        files.read(files.write(content, "in.json"))

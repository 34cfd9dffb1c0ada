"""Builds sentences and tables from `Explanation.to_dict()`, independent of the output format.

The strings contain unescaped user text. The renderer must escape them.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from nearkin.formatting import format_fractions, format_percent, format_value, pluralize
from nearkin.inspection.shared_words import TextRun, list_words, split_excerpt

ExplanationDict = dict[str, Any]
# A label such as "Vote", and its sentence.
LabeledText = tuple[str, str]

_MAX_NOTE_COUNT = 5
# A column is minor if its importance is below both this value and this fraction of the largest.
_MIN_IMPORTANCE, _MIN_RELATIVE_IMPORTANCE = 0.01, 0.05


class DisplayColumn(NamedTuple):
    """One formatted column of a table."""

    heading: str
    cells: list[str]
    is_numeric: bool
    # For each cell, whether it differs from the query's. Empty unless this is an input column.
    mismatches: tuple[bool, ...] = ()
    # Set for a text, media or series column, whose `cells` are not truncated.
    role: str = ""
    # For each cell of such a column: a `data:` URI or None, and the words to mark.
    previews: Sequence[str | None] = ()
    shared_words: Sequence[Collection[str]] = ()

    def split_cell(self, row: int) -> list[TextRun]:
        """Return an excerpt of a text, split at its shared words. A path is one whole run."""
        if self.role != "text":
            return [TextRun(self.cells[row], False)]
        return split_excerpt(self.cells[row], self.shared_words[row] if self.shared_words else ())


def create_block_column(
    heading: str, role: str, values: list[str | None], previews: Sequence[str | None]
) -> DisplayColumn:
    cells = [format_value(None) if value is None else str(value) for value in values]
    return DisplayColumn(heading, cells, False, role=role, previews=previews)


def _create_compared_block_column(block: ExplanationDict) -> DisplayColumn:
    """Put the query first. Its words are marked if any of the neighbors has them."""
    values = [block["query"], *block["values"]]
    previews = [block["query_preview"], *block["previews"]] if "previews" in block else []
    column = create_block_column(block["name"], block["role"], values, previews)
    if column.role != "text":
        return column
    query_words, *neighbor_words = (list_words(str(value or "")) for value in values)
    shared_words = [words & query_words for words in neighbor_words]
    return column._replace(shared_words=[set[str]().union(*shared_words), *shared_words])


def create_column(
    heading: str, values: list[Any], mismatches: tuple[bool, ...] = ()
) -> DisplayColumn:
    return DisplayColumn(heading, list(map(format_value, values)), _are_numeric(values), mismatches)


def has_mismatches(table: list[DisplayColumn]) -> bool:
    return any(any(column.mismatches) for column in table)


def _are_numeric(values: list[Any]) -> bool:
    return not any(isinstance(value, str | bool) for value in values)


def _get_probability_label(data: ExplanationDict) -> str:
    return "class-weighted probability" if data["class_weighting"] else "probability"


def format_probability(data: ExplanationDict) -> str:
    """Format the probability of the predicted class."""
    return format_percent(data["probabilities"][data["prediction"]])


def format_headline(data: ExplanationDict, title: str | None) -> str:
    text = f"{format_value(data['target_name'])} = {format_value(data['prediction'])}"
    if data["probabilities"]:
        text += f" ({_get_probability_label(data)} {format_probability(data)})"
    names = [title] if title else []
    if data["query_id"] is not None:
        names.append(f"{format_value(data['id_name'])} {format_value(data['query_id'])}")
    return f"{', '.join(names) or 'Prediction'}: {text}"


def format_notes(data: ExplanationDict) -> list[LabeledText]:
    notes = data["notes"][:_MAX_NOTE_COUNT]
    if omitted_count := len(data["notes"]) - len(notes):
        notes = [*notes, f"And {omitted_count:,} more."]
    if data["unusual"]:
        return [("Unusual", " ".join(["this row is unlike any training row.", *notes]))]
    return [("Note", " ".join(notes))] if notes else []


def format_vote_steps(data: ExplanationDict) -> list[LabeledText]:
    """Describe the vote, and each adjustment that leads from it to the prediction."""
    neighbor_count = len(data["neighbors"]) + (data["others"]["count"] if data["others"] else 0)
    text = f"{_format_vote(data['vote'])}, from {pluralize(neighbor_count, 'neighbour')}."
    if data["tied"]:
        tied = "All" if data["tied"] == neighbor_count else f"The farthest {data['tied']:,}"
        text += f" {tied} are equally far, and share their part of the vote."
    if weighting := data["class_weighting"]:
        vote = format_fractions(weighting["unweighted_vote"])
        text += f" Classes are weighted; without their weights, the vote is {vote}."
    if half_life := data["half_life_text"]:
        text += f" Weights include recency, which halves with every {half_life} of age."
    adjustments = [(step["name"].capitalize(), step["text"]) for step in data["adjustments"]]
    return [("Vote", text), *adjustments]


def format_reasons(data: ExplanationDict) -> list[LabeledText]:
    """List the strongest contributions, after the reference that they are relative to."""
    if not data["reasons"]:
        return []
    effects = [
        (f"{format_value(item['name'])} ({format_value(item['value'])})", item["effect"])
        for item in data["reasons"]
    ]
    if data["other_effect"]:
        effects.append(("all others", data["other_effect"]))
    if data["probabilities"]:
        label, average = format_value(data["prediction"]), format_percent(data["reference"])
        text = f"in points, from the average of {average} for {label}"
        entries = [f"{name} {100 * effect:+.1f}" for name, effect in effects]
    else:
        text = f"from the average prediction of {format_value(data['reference'])}"
        entries = [
            f"{name} {'+' * (x >= 0)}{format_value(_round_effect(x))}" for name, x in effects
        ]
    return [("Reasons", f"{text}: {', '.join(entries)}.")]


def _round_effect(effect: float) -> float:
    """Keep three significant digits, since an effect is an estimate."""
    return float(f"{effect:.3g}")


def _format_vote(vote: Any) -> str:
    if isinstance(vote, dict):
        return format_fractions(vote)
    return f"a weighted mean of {format_value(vote)}"


def build_neighbor_table(data: ExplanationDict) -> list[DisplayColumn]:
    """Build a table whose first row is the query, followed by the neighbors."""
    neighbors, table = data["neighbors"], []

    def add_column(heading: str, query_cell: str, key: str, formatter: Any = format_value) -> None:
        values = [neighbor[key] for neighbor in neighbors]
        cells = [query_cell, *map(formatter, values)]
        table.append(DisplayColumn(heading, cells, _are_numeric(values)))

    add_column("row", "this", "row")
    if data["id_name"] is not None:
        query_id = data["query_id"]
        add_column(data["id_name"], "" if query_id is None else format_value(query_id), "id")
    has_conflict = "weight" in (name.lower() for name in (data["target_name"], *data["columns"]))
    add_column("vote" if has_conflict else "weight", "", "weight", format_percent)
    if data["half_life_text"]:
        add_column("recency", "", "recency", "{:.2g}".format)
    add_column(data["target_name"], "?", "target")
    if neighbors[0]["adjusted"] is not None:
        add_column("adjusted", "", "adjusted")
    add_column("distance", "", "distance", _create_distance_formatter(neighbors))
    table += map(_create_compared_block_column, data["blocks"])
    for index, (name, value) in enumerate(zip(data["columns"], data["query"], strict=True)):
        values = [value, *(neighbor["values"][index] for neighbor in neighbors)]
        mismatches = (False, *(not neighbor["matches"][index] for neighbor in neighbors))
        table.append(create_column(name, values, mismatches))
    return table


def _create_distance_formatter(neighbors: list[ExplanationDict]) -> Callable[[float | None], str]:
    """Give all distances the same number of decimals. None stands for infinity."""
    largest = max(abs(neighbor["distance"] or 0) for neighbor in neighbors) or 1
    spec = f".{max(0, 2 - math.floor(math.log10(largest)))}f" if 1e-3 < largest < 1e9 else ".2e"
    return lambda distance: "inf" if distance is None else format(distance, spec)


def format_remainder(data: ExplanationDict) -> list[LabeledText]:
    """Summarize the neighbors that the table omits."""
    if not (others := data["others"]):
        return []
    count, weight = pluralize(others["count"], "neighbour"), format_percent(others["weight"])
    vote = f": {_format_vote(others['vote'])}" if others["weight"] else ""
    return [("Not listed", f"{count} with {weight} of the vote{vote}.")]


def format_comparisons(data: ExplanationDict) -> list[LabeledText]:
    """List the columns in which the query matches its neighbors, and those in which it differs."""
    agree, differ = data["agree"], data["differ"]
    max_importance = max((column["importance"] for column in agree + differ), default=0)
    threshold = min(_MIN_IMPORTANCE, _MIN_RELATIVE_IMPORTANCE * max_importance)
    matching = [f"{format_value(item['name'])} ({format_value(item['value'])})" for item in agree]
    major = [_format_difference(column) for column in differ if column["importance"] >= threshold]
    minor = [format_value(column["name"]) for column in differ[len(major) :]]
    sentences = (
        ("Alike in", matching, data["agree_count"] - len(agree)),
        ("Differs in", major, 0 if minor else data["differ_count"] - len(differ)),
        ("Differs in unimportant columns", minor, data["differ_count"] - len(differ)),
    )
    return [
        (label, ", ".join(items) + (f" and {omitted_count:,} more." if omitted_count else "."))
        for label, items, omitted_count in sentences
        if items
    ]


def _format_difference(comparison: ExplanationDict) -> str:
    name, value, typical = (format_value(comparison[key]) for key in ("name", "value", "typical"))
    summary = "vary" if comparison["typical_alike"] else f"typically {typical}"
    return f"{name} ({value}; theirs {summary})"


def build_overview_table(preview: list[ExplanationDict]) -> list[DisplayColumn]:
    """Build a table with one row for each explanation."""
    table = [
        DisplayColumn("", [f"[{index}]" for index in range(len(preview))], True),
        create_column(preview[0]["target_name"], [data["prediction"] for data in preview]),
    ]
    if all(data["probabilities"] for data in preview):
        probabilities = list(map(format_probability, preview))
        table.append(DisplayColumn(_get_probability_label(preview[0]), probabilities, True))
    table.append(DisplayColumn("unusual", ["yes" * data["unusual"] for data in preview], False))
    rows = [", ".join(str(neighbor["row"]) for neighbor in data["neighbors"]) for data in preview]
    table.append(DisplayColumn("nearest rows", rows, False))
    if blocks := [block for data in preview for block in data["blocks"][:1]]:
        values = [block["query"] for block in blocks]
        previews = [block.get("query_preview") for block in blocks]
        table.append(create_block_column(blocks[0]["name"], blocks[0]["role"], values, previews))
    return table


def format_overview_caption(shown_count: int, total_count: int) -> str:
    if not total_count:
        return "No explanations."
    text = pluralize(total_count, "explanation")
    if shown_count < total_count:
        text += f"; these are the first {shown_count}"
    return f"{text}. Pick one by its index to see it in full."

"""The objects that `explain` returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, SupportsIndex

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.formatting import to_json_value
from nearkin.inspection.adjustments import Adjustment, Outcomes
from nearkin.inspection.column_comparison import ColumnComparer, ComparedColumns, Comparison
from nearkin.inspection.html_rendering import render_html, render_html_overview
from nearkin.inspection.neighbor_recorder import NeighborRecorder, WeightedNeighbors
from nearkin.inspection.novelty import NoveltyNote
from nearkin.inspection.text_rendering import render_text, render_text_overview
from nearkin.validation import as_count

_DEFAULT_NEIGHBORS, _DEFAULT_COLUMNS, _DEFAULT_REASONS = 10, 8, 5
# A list of up to `_MAX_FULL_COUNT` is printed in full. A longer one prints one line per query.
_MAX_FULL_COUNT, _MAX_PREVIEW_COUNT = 3, 20
# The keys of `to_dict` are public, so they are listed instead of following attribute names.
_ADJUSTMENT_KEYS = ("name", "before", "after", "text", "parameters")
_COMPARISON_KEYS = ("name", "value", "typical", "agreement", "importance", "typical_alike")


class Contributions(NamedTuple):
    """The effect of each input column on one query, and the value that they are relative to."""

    names: list[str]
    effects: Floats
    reference: float

    def rank_columns(self) -> list[int]:
        """Return the column indices by descending absolute effect."""
        return np.argsort(-np.abs(self.effects), kind="stable").tolist()


class RowProvider(Protocol):
    """The original values of reference rows, by index in the engine, and of queries."""

    target_name: str
    id_name: str | None
    # The half-life of the recency weights, with its unit.
    half_life_text: str | None
    # Whether contributions are cheap enough to be part of every printed explanation.
    has_fast_contributions: bool

    @property
    def importance_measure(self) -> str:
        """What the importances measure: "held_out_loss" or "distance_share"."""

    def get_row_ids(self, indices: Ints, /) -> Ints: ...

    def get_id_values(self, indices: Ints, /) -> list[Any] | None:
        """Return the reference rows' values in the id column, or None without one."""

    def get_recency_weights(self, indices: Ints, /) -> Floats | None:
        """Return the factor that each reference row's age puts on its vote, or None."""

    def get_query_id(self, query: int, /) -> Any:
        """Return the query's value in the id column, or None without one."""

    def get_columns(self, query: int, indices: Ints, /) -> ComparedColumns:
        """Return the columns in which to compare the query with its neighbors."""

    def serialize_blocks(
        self, query: int, indices: Ints, with_previews: bool, /
    ) -> list[dict[str, Any]]:
        """Return the texts, paths or arrays of the query and its neighbors, by column."""

    def get_input_value(self, query: int, position: int, /) -> Any:
        """Return the query's value in the input column at `position`."""

    def compute_contributions(self, query: int, /) -> Contributions | None:
        """Explain the query's prediction, or return None if rows have no columns to mix."""

    def get_notes(self, query: int, min_distance: float, /) -> list[NoveltyNote]:
        """Run the novelty tests on a query whose nearest neighbor is at `min_distance`."""


@dataclass(frozen=True)
class ExplanationContext:
    """The state that the explanations of one `explain` call share."""

    recorder: NeighborRecorder
    outcomes: Outcomes
    rows: RowProvider


class Explanation:
    """The training rows behind one prediction. Print it, or see docs/explain.md.

    Attributes are computed on access, from the model as it was when `explain` was called.
    """

    __slots__ = ("_context", "_query_index")

    def __init__(self, context: ExplanationContext, query_index: int) -> None:
        self._context, self._query_index = context, query_index

    @property
    def _neighbors(self) -> WeightedNeighbors:
        return self._context.recorder.get_neighbors(self._query_index)

    @property
    def prediction(self) -> Any:
        """What `predict` returns for this row."""
        return self._context.outcomes.get_prediction(self._query_index)

    @property
    def rows(self) -> Ints:
        """The neighbors' row ids, nearest first: k of them, or more if the last are tied."""
        return self._context.rows.get_row_ids(self._neighbors.indices)

    @property
    def distances(self) -> Floats:
        """The neighbors' distances under the model's metric."""
        return self._neighbors.distances

    @property
    def weights(self) -> Floats:
        """Each neighbor's fraction of the vote, with sample, class and recency weights."""
        return self._neighbors.weights

    @property
    def recency_weights(self) -> Floats | None:
        """The factor for each neighbor's age that `weights` includes. None without a half-life."""
        return self._context.rows.get_recency_weights(self._neighbors.indices)

    @property
    def targets(self) -> AnyArray:
        """The neighbors' labels or values."""
        return self._context.outcomes.get_targets(self._neighbors.indices)

    @property
    def adjusted_targets(self) -> Floats | None:
        """The neighbors' targets corrected by the trend to this row, or None without a trend."""
        return self._context.outcomes.adjust_targets(self._query_index, self._neighbors.indices)

    @property
    def ids(self) -> list[Any] | None:
        """The neighbors' values in the table's id column, or None if it has none."""
        return self._context.rows.get_id_values(self._neighbors.indices)

    @property
    def query_id(self) -> Any:
        """This row's value in the id column, or None."""
        return self._context.rows.get_query_id(self._query_index)

    @property
    def vote(self) -> Any:
        """The sum of the weights for each label, or the weighted mean of the targets."""
        neighbors = self._neighbors
        return self._context.outcomes.compute_vote(neighbors.indices, neighbors.weights)

    @property
    def adjustments(self) -> list[Adjustment]:
        """The steps from `vote` to `prediction` and `probabilities`, in order."""
        return self._context.outcomes.list_adjustments(self._query_index, self._neighbors)

    @property
    def probabilities(self) -> dict[Any, float] | None:
        """For each label, what `predict_proba` returns. None for regression."""
        return self._context.outcomes.compute_probabilities(self._query_index, self._neighbors)

    @property
    def _contributions(self) -> Contributions | None:
        return self._context.rows.compute_contributions(self._query_index)

    @property
    def contributions(self) -> dict[str, float] | None:
        """Each input column's signed effect, the strongest first. None for sparse storage.

        They sum to the prediction, or the predicted class's probability, minus `reference`.
        """
        if (result := self._contributions) is None:
            return None
        return {result.names[i]: float(result.effects[i]) for i in result.rank_columns()}

    @property
    def reference(self) -> float | None:
        """The mean prediction, or probability of this row's predicted class, on training rows."""
        return None if (result := self._contributions) is None else result.reference

    @property
    def agree(self) -> list[Comparison]:
        """The columns in which most of the vote matches this row, the most important first."""
        comparer = self._create_comparer(self._neighbors)
        return comparer.compare_columns(comparer.matching_columns)

    @property
    def differ(self) -> list[Comparison]:
        """The other columns that the model uses, the most important first."""
        comparer = self._create_comparer(self._neighbors)
        return comparer.compare_columns(comparer.differing_columns)

    @property
    def unusual(self) -> bool:
        """Whether this row is unlike any training row, so that the prediction is unreliable."""
        return any(note.is_novel for note in self._notes)

    @property
    def notes(self) -> list[str]:
        """Why this row is unusual, and what else is new about it."""
        return [note.text for note in self._notes]

    @property
    def _notes(self) -> list[NoveltyNote]:
        min_distance = self._context.recorder.min_distances[self._query_index]
        notes = self._context.rows.get_notes(self._query_index, min_distance)
        return sorted(notes, key=lambda note: not note.is_novel)

    def _create_comparer(self, neighbors: WeightedNeighbors) -> ColumnComparer:
        columns = self._context.rows.get_columns(self._query_index, neighbors.indices)
        return ColumnComparer(columns, neighbors.indices, neighbors.weights)

    def to_dict(
        self,
        neighbors: int | None = _DEFAULT_NEIGHBORS,
        columns: int | None = _DEFAULT_COLUMNS,
        first_row: int = 0,
        reasons: int | None = _DEFAULT_REASONS,
        previews: bool = False,
    ) -> dict[str, Any]:
        """Return JSON-serializable data, with training rows numbered from `first_row`.

        It lists the nearest `neighbors`, the most important `columns`, and the strongest
        contributions as `reasons`. None lists all, and `reasons=0` skips their computation.
        `previews` adds thumbnails, spectrograms, key frames and curves, as `data:` URIs.
        """
        record, query = self._neighbors, self._query_index
        count = len(record.indices) if neighbors is None else as_count(neighbors, "neighbors")
        max_columns = None if columns is None else as_count(columns, "columns")
        outcomes, rows = self._context.outcomes, self._context.rows
        comparer, notes = self._create_comparer(record), self._notes
        selected = comparer.ranked_columns[:max_columns]
        others = None
        if len(weights := record.weights[count:]):
            vote = outcomes.compute_vote(record.indices[count:], weights)
            others = {"count": len(weights), "weight": float(weights.sum()), "vote": vote}
        return {
            "prediction": to_json_value(self.prediction),
            "target_name": rows.target_name,
            "probabilities": outcomes.compute_probabilities(query, record),
            "vote": outcomes.compute_vote(record.indices, record.weights),
            "class_weighting": outcomes.describe_class_weighting(query, record),
            "half_life_text": rows.half_life_text,
            "adjustments": [
                {key: getattr(step, key) for key in _ADJUSTMENT_KEYS}
                for step in outcomes.list_adjustments(query, record)
            ],
            **self._serialize_reasons(reasons),
            "unusual": any(note.is_novel for note in notes),
            "notes": [note.text for note in notes],
            "id_name": rows.id_name,
            "query_id": to_json_value(self.query_id),
            "columns": [comparer.columns.names[index] for index in selected],
            "query": [to_json_value(comparer.columns.get_query_value(index)) for index in selected],
            "neighbors": self._serialize_neighbors(record, count, comparer, selected, first_row),
            "blocks": rows.serialize_blocks(query, record.indices[:count], previews)[:max_columns],
            "others": others,
            "tied": record.tie_count,
            "agree": _serialize_comparisons(comparer, comparer.matching_columns[:max_columns]),
            "differ": _serialize_comparisons(comparer, comparer.differing_columns[:max_columns]),
            "importance_measure": rows.importance_measure,
            "agree_count": len(comparer.matching_columns),
            "differ_count": len(comparer.differing_columns),
        }

    def _serialize_reasons(self, max_count: int | None) -> dict[str, Any]:
        rows = self._context.rows
        if max_count not in (None, 0):
            as_count(max_count, "reasons")
        result = self._contributions if max_count != 0 and rows.has_fast_contributions else None
        if result is None:
            return {"reference": None, "reasons": [], "other_effect": None}
        positions = [i for i in result.rank_columns()[:max_count] if result.effects[i]]
        reasons = [
            {
                "name": result.names[position],
                "value": to_json_value(rows.get_input_value(self._query_index, position)),
                "effect": float(result.effects[position]),
            }
            for position in positions
        ]
        other_effect = float(np.delete(result.effects, positions).sum())
        return {"reference": result.reference, "reasons": reasons, "other_effect": other_effect}

    def _serialize_neighbors(
        self,
        neighbors: WeightedNeighbors,
        max_count: int,
        comparer: ColumnComparer,
        column_indices: list[int],
        first_row: int,
    ) -> list[dict[str, Any]]:
        outcomes, rows = self._context.outcomes, self._context.rows
        indices = neighbors.indices[:max_count]
        adjusted, nulls = outcomes.adjust_targets(self._query_index, indices), [None] * len(indices)
        recency_weights = rows.get_recency_weights(indices)
        fields: dict[str, Any] = {
            "row": rows.get_row_ids(indices) + first_row,
            "id": rows.get_id_values(indices) or nulls,
            "distance": neighbors.distances,
            "weight": neighbors.weights,
            "recency": nulls if recency_weights is None else recency_weights,
            "target": outcomes.get_targets(indices),
            "adjusted": nulls if adjusted is None else adjusted,
        }
        columns = [comparer.columns.get_values(index, indices) for index in column_indices]
        return [
            {
                **{key: to_json_value(field[rank]) for key, field in fields.items()},
                "values": [to_json_value(column[rank]) for column in columns],
                "matches": matches,
            }
            for rank, matches in enumerate(comparer.match_rows(indices)[:, column_indices].tolist())
        ]

    def to_text(
        self,
        width: int | None = None,
        neighbors: int | None = _DEFAULT_NEIGHBORS,
        columns: int | None = _DEFAULT_COLUMNS,
        title: str | None = None,
        first_row: int = 0,
        reasons: int | None = _DEFAULT_REASONS,
    ) -> str:
        """Render `to_dict` as plain text. `width` defaults to that of the terminal."""
        return render_text(self.to_dict(neighbors, columns, first_row, reasons), title, width)

    def to_html(
        self,
        neighbors: int | None = _DEFAULT_NEIGHBORS,
        columns: int | None = _DEFAULT_COLUMNS,
        title: str | None = None,
        first_row: int = 0,
        reasons: int | None = _DEFAULT_REASONS,
    ) -> str:
        """Render `to_dict` as a self-contained HTML fragment."""
        return render_html(self.to_dict(neighbors, columns, first_row, reasons, True), title)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise TypeError("An Explanation references the whole model. Pickle its to_dict() instead.")


def _serialize_comparisons(comparer: ColumnComparer, indices: list[int]) -> list[dict[str, Any]]:
    return [
        {key: to_json_value(getattr(comparison, key)) for key in _COMPARISON_KEYS}
        for comparison in comparer.compare_columns(indices)
    ]


class ExplanationList(list[Explanation]):
    """A list of explanations that prints as an overview if it is long."""

    @classmethod
    def from_context(cls, context: ExplanationContext) -> ExplanationList:
        query_count = len(context.recorder.min_distances)
        return cls(Explanation(context, index) for index in range(query_count))

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        return ExplanationList(result) if isinstance(key, slice) else result

    def __repr__(self) -> str:
        if 0 < len(self) <= _MAX_FULL_COUNT:
            return "\n\n".join(item.to_text(title=f"[{index}]") for index, item in enumerate(self))
        return render_text_overview(self._serialize_preview(False), len(self))

    def _repr_html_(self) -> str:
        if 0 < len(self) <= _MAX_FULL_COUNT:
            return "\n".join(item.to_html(title=f"[{index}]") for index, item in enumerate(self))
        return render_html_overview(self._serialize_preview(True), len(self))

    def _serialize_preview(self, with_images: bool) -> list[dict[str, Any]]:
        return [
            item.to_dict(neighbors=3, columns=1, reasons=0, previews=with_images)
            for item in self[:_MAX_PREVIEW_COUNT]
        ]

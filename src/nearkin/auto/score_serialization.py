"""Serializes the score blocks of an encoder. The keys are part of the file format."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nearkin.auto import block_serialization as blocks
from nearkin.auto.tree_serialization import deserialize_boosted_scorer, serialize_boosted_scorer
from nearkin.preprocessing.block_scorers import DenseScorer
from nearkin.preprocessing.boosted_scorer import BoostedScorer
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.score_coordinates import ScoreBlock, Scorer
from nearkin.preprocessing.text_scorers import TextScorer, TextSketch
from nearkin.storage.field_reader import FieldReader


class _ScorerFormat(NamedTuple):
    scorer_class: type
    serialize: Callable[[Any], dict[str, Any]]
    # Also takes a dummy row, which has the columns that the scorer will receive.
    deserialize: Callable[[FieldReader, FeatureTable], Scorer]


# By the value of the field `type`.
_SCORER_FORMATS: dict[str, _ScorerFormat] = {
    "trees": _ScorerFormat(BoostedScorer, serialize_boosted_scorer, deserialize_boosted_scorer),
    "dense": _ScorerFormat(
        DenseScorer, blocks.serialize_dense_scorer, blocks.deserialize_dense_scorer
    ),
    "text": _ScorerFormat(TextScorer, blocks.serialize_text_scorer, blocks.deserialize_text_scorer),
    "sketch": _ScorerFormat(
        TextSketch, blocks.serialize_text_sketch, blocks.deserialize_text_sketch
    ),
}


def serialize_score_block(block: ScoreBlock) -> dict[str, Any]:
    for name, scorer_format in _SCORER_FORMATS.items():
        if isinstance(block.scorer, scorer_format.scorer_class):
            fields = {"type": name, "scale": float(block.scale), "is_trend": block.is_trend}
            return fields | {"scorer": scorer_format.serialize(block.scorer)}
    raise TypeError(f"The model file format cannot represent {block.scorer!r}.")


def deserialize_score_block(reader: FieldReader, dummy_row: FeatureTable) -> ScoreBlock:
    scorer_format = _SCORER_FORMATS[reader.read_choice("type", _SCORER_FORMATS)]
    scorer = scorer_format.deserialize(reader.read_object("scorer"), dummy_row)
    score_count = scorer.transform(dummy_row).shape[1]
    reader.check_field(score_count, "scorer", "has no scores")
    scale, is_trend = reader.read_float("scale", 0), reader.read_value("is_trend", bool)
    return ScoreBlock(scorer, score_count, scale, is_trend)

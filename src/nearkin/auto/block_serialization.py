"""Serializes the scorers of block columns. The keys are part of the file format."""

from typing import Any

import numpy as np

from nearkin.features.text import FEATURE_COUNT
from nearkin.preprocessing.block_scorers import DenseScorer
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.preprocessing.text_scorers import TextScorer, TextSketch, TfidfWeighting
from nearkin.storage.field_reader import FieldReader

_FLOAT32 = ("float32",)


def _read_source_column(reader: FieldReader, dummy_row: FeatureTable) -> int:
    column = reader.read_int("column")
    reader.check_field(any(b.source_column == column for b in dummy_row.table.blocks), "column")
    return column


def serialize_dense_scorer(scorer: DenseScorer) -> dict[str, Any]:
    return {
        "column": scorer.source_column,
        "center": scorer.center,
        "coefficients": scorer.coefficients,
        "intercepts": scorer.intercepts,
        "is_supervised": scorer.is_supervised,
    }


def deserialize_dense_scorer(reader: FieldReader, dummy_row: FeatureTable) -> DenseScorer:
    center = reader.read_floats("center", None, dtypes=_FLOAT32)
    reader.check_field(len(center), "center", "is empty")
    intercepts = reader.read_floats("intercepts", None, dtypes=_FLOAT32)
    return DenseScorer(
        _read_source_column(reader, dummy_row),
        center,
        reader.read_floats("coefficients", len(center), len(intercepts), dtypes=_FLOAT32),
        intercepts,
        reader.read_value("is_supervised", bool),
    )


def serialize_text_sketch(scorer: TextSketch | TextScorer) -> dict[str, Any]:
    vocabulary, weights = scorer.weighting.vocabulary, scorer.weighting.weights
    return {"column": scorer.source_column, "vocabulary": vocabulary, "idf": weights}


def deserialize_text_sketch(reader: FieldReader, dummy_row: FeatureTable) -> TextSketch:
    vocabulary = reader.read_ints("vocabulary", None, below=FEATURE_COUNT, dtypes=["int32"])
    reader.check_field((np.diff(vocabulary) > 0).all(), "vocabulary", "is not sorted")
    weights = reader.read_floats("idf", len(vocabulary) + 1, dtypes=_FLOAT32, low=0.5)
    return TextSketch(_read_source_column(reader, dummy_row), TfidfWeighting(vocabulary, weights))


def serialize_text_scorer(scorer: TextScorer) -> dict[str, Any]:
    return serialize_text_sketch(scorer) | {
        "coefficients": scorer.coefficients.astype(np.float16),
        "intercepts": scorer.intercepts,
        "missing_scores": scorer.missing_scores,
    }


def deserialize_text_scorer(reader: FieldReader, dummy_row: FeatureTable) -> TextScorer:
    sketch = deserialize_text_sketch(reader, dummy_row)
    intercepts = reader.read_floats("intercepts", None, dtypes=_FLOAT32)
    shape = len(sketch.weighting.vocabulary), len(intercepts)
    return TextScorer(
        sketch.source_column,
        sketch.weighting,
        reader.read_floats("coefficients", *shape, dtypes=["float16"]).astype(np.float32),
        intercepts,
        reader.read_floats("missing_scores", len(intercepts), dtypes=_FLOAT32),
    )

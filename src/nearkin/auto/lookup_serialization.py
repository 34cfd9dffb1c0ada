"""Serializes lookup tables and knots. The keys are part of the file format."""

from typing import Any

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.kernels.lookup_table import KNOT_COUNT
from nearkin.kernels.simd import pad_to_vector
from nearkin.preprocessing.basis_expansion import LookupTable
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable
from nearkin.storage.field_reader import FieldReader


def serialize_knots(knots: list[Floats]) -> dict[str, Any]:
    counts = np.array(list(map(len, knots)), np.int64)
    return {"knots": np.concatenate([[], *knots]), "knot_counts": counts}


def deserialize_knots(
    reader: FieldReader, column_count: int, max_count: int
) -> tuple[Floats, Ints]:
    """Return the concatenated knots of all columns, and the knot count of each."""
    counts = reader.read_ints("knot_counts", column_count, low=1, below=max_count + 1)
    knots = reader.read_floats("knots", counts.sum())
    restarts = 1 + np.flatnonzero(knots[1:] <= knots[:-1])
    reader.check_field(np.isin(restarts, counts.cumsum()).all(), "knots", "is out of order")
    return knots, counts


def pad_matrix(vectors: Floats, extra_rows: int = 0) -> Floats:
    """Restore the zero padding that the kernels need and the file omits."""
    padding = pad_to_vector(vectors.shape[1]) - vectors.shape[1]
    return np.pad(vectors, ((0, extra_rows), (0, padding)))


def serialize_lookup_table(table: LookupTable) -> dict[str, Any]:
    return {
        **serialize_knots([knots[np.isfinite(knots)] for knots in table.knots]),
        "starts": table.offsets,
        "lines": table.vectors[:-1, : table.output_count],
    }


def deserialize_lookup_table(reader: FieldReader, dummy_row: FeatureTable) -> LookupTable:
    flat_knots, counts = deserialize_knots(reader, dummy_row.numeric_count, KNOT_COUNT)
    knots = np.full((len(counts), KNOT_COUNT), np.inf)
    knots[np.arange(KNOT_COUNT) < counts[:, None]] = flat_knots
    vectors = reader.read_floats("lines", None, None)
    reader.check_field(vectors.size, "lines", "is empty")
    # The kernel reads a vector for each knot of a numeric column, and for each offset code.
    min_offsets = np.repeat([0, CODE_OFFSET], [len(counts), len(dummy_row.level_counts)])
    vector_counts = np.array([*counts, *dummy_row.level_counts], np.int64)
    limits = len(vectors) - vector_counts + 1
    offsets = reader.read_ints("starts", len(vector_counts), low=min_offsets, below=limits)
    return LookupTable(knots, offsets, pad_matrix(vectors, extra_rows=1), vectors.shape[1])

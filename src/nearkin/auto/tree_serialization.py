"""Serializes a boosted scorer. The keys are part of the file format."""

from typing import Any

import numpy as np

from nearkin.auto.data_serialization import read_optional
from nearkin.auto.lookup_serialization import deserialize_lookup_table, serialize_lookup_table
from nearkin.boosting.ensemble import EDGE_COUNT, TreeEnsemble
from nearkin.preprocessing.boosted_scorer import BoostedScorer
from nearkin.preprocessing.category_statistics import CategoryKeys
from nearkin.preprocessing.feature_table import CODE_OFFSET, FeatureTable
from nearkin.preprocessing.value_levels import ValueLevels, append_value_levels
from nearkin.storage.field_reader import FieldReader

# A leaf index is one byte.
_MAX_DEPTH = 8
_MAX_TABLE_SIZE = 2**31


def serialize_boosted_scorer(scorer: BoostedScorer) -> dict[str, Any]:
    keys, is_edge = scorer.category_keys, np.isfinite(scorer.bin_edges)
    return {
        "bin_edges": scorer.bin_edges[is_edge],
        "edge_counts": is_edge.sum(axis=1, dtype=np.int64),
        "first_columns": keys.first,
        "second_columns": keys.second,
        "multipliers": keys.multiplier,
        "table_sizes": keys.size,
        "category_tables": scorer.category_tables,
        "ensembles": [
            {"features": e.features, "thresholds": e.thresholds, "leaf_values": e.leaf_values}
            for e in scorer.ensembles
        ],
        "baseline": scorer.baseline and serialize_lookup_table(scorer.baseline),
        "value_levels": [levels._asdict() for levels in scorer.value_levels],
    }


def deserialize_boosted_scorer(reader: FieldReader, dummy_row: FeatureTable) -> BoostedScorer:
    edge_counts = reader.read_ints("edge_counts", dummy_row.numeric_count, below=EDGE_COUNT)
    edges = np.full((len(edge_counts), EDGE_COUNT), np.inf)
    is_edge = np.arange(EDGE_COUNT) < edge_counts[:, None]
    edges[is_edge] = reader.read_floats("bin_edges", edge_counts.sum())
    reader.check_field((edges[:, 1:] >= edges[:, :-1]).all(), "bin_edges", "is out of order")
    value_levels = tuple(
        _deserialize_levels(r, dummy_row) for r in reader.read_objects("value_levels")
    )
    keys = _deserialize_keys(reader, append_value_levels(dummy_row, value_levels))
    feature_count = len(edges) + len(keys.size)
    ensembles = [_deserialize_ensemble(r, feature_count) for r in reader.read_objects("ensembles")]
    reader.check_field(len({e.leaf_values.shape[1] for e in ensembles}) == 1, "ensembles")
    shape = len(ensembles), keys.compute_offsets()[-1]
    tables = reader.read_array_view("category_tables", ["uint8"], shape).copy()
    baseline = read_optional(reader, "baseline", deserialize_lookup_table, dummy_row)
    output_count = ensembles[0].leaf_values.shape[1]
    reader.check_field(not baseline or baseline.output_count == output_count, "baseline")
    return BoostedScorer(edges, keys, tables, tuple(ensembles), baseline, value_levels)


def _deserialize_levels(reader: FieldReader, dummy_row: FeatureTable) -> ValueLevels:
    column = reader.read_int("column", 0, dummy_row.numeric_count - 1)
    level_count, values = (
        reader.read_int("level_count", 1, _MAX_TABLE_SIZE),
        reader.read_floats("values", None),
    )
    reader.check_field((values[1:] > values[:-1]).all(), "values", "is out of order")
    codes = reader.read_ints("codes", len(values), below=level_count)
    return ValueLevels(column, values, codes, level_count)


def _deserialize_keys(reader: FieldReader, dummy_row: FeatureTable) -> CategoryKeys:
    code_counts = np.array(dummy_row.level_counts, np.int64) + CODE_OFFSET
    first = reader.read_ints("first_columns", None, below=len(code_counts))
    second = reader.read_ints("second_columns", len(first), below=len(code_counts))
    multipliers = reader.read_ints("multipliers", len(first), below=_MAX_TABLE_SIZE)
    min_sizes = np.where(multipliers, 1, code_counts[second])  # Only a pair's key is reduced.
    sizes = reader.read_ints("table_sizes", len(first), low=min_sizes, below=_MAX_TABLE_SIZE)
    return CategoryKeys(first, second, multipliers, sizes)


def _deserialize_ensemble(reader: FieldReader, feature_count: int) -> TreeEnsemble:
    features = reader.read_ints("features", None, None, below=feature_count, dtypes=["int32"])
    tree_count, depth = features.shape
    reader.check_field(tree_count and depth <= _MAX_DEPTH, "features", "is out of range")
    thresholds = reader.read_array_view("thresholds", ["uint8"], features.shape).copy()
    values = reader.read_floats("leaf_values", tree_count, None, 1 << depth, dtypes=["float32"])
    return TreeEnsemble(features, thresholds, values)

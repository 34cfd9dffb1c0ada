"""Measures what bounding boxes prune, by searching a partition of a sample.

Indicator columns, columns of unequal variance and rows of unequal density all let boxes prune more
than the intrinsic dimension suggests.
"""

import math
from bisect import bisect
from functools import partial

import numpy as np

from nearkin.array_types import AnyArray
from nearkin.engines.cost_model import CostModel, count_visited_rows
from nearkin.engines.dense import sample_indices
from nearkin.engines.duplicate_groups import IDENTITY_GROUPS
from nearkin.engines.engine import Queries, create_top_k_collector, take_rows
from nearkin.engines.quantized_search import QuantizedSearch
from nearkin.kernels.scan_state import ScanBudget

MIN_TRIAL_ROWS = 4096
_SAMPLE_SIZE, _QUERY_COUNT, _LEAF_SIZE, _K = 1536, 24, 96, 2
_DIMENSIONS = [quarters / 4 for quarters in range(2, 120)]
# A deeper tree, over all rows, prunes as in a higher dimension.
_DIMENSION_GROWTH = 0.011
# With this budget, the credit counts the visits to leaves after the query's own.
_VISIT_BUDGET = ScanBudget(0.0, 0.0, 0.0, 1.0)


def measure_partition_dimension(model: CostModel, rows: AnyArray, queries: Queries) -> float:
    """Return the dimension for which `count_visited_rows` explains the trial."""
    sample = rows.take(sample_indices(len(rows), _SAMPLE_SIZE), 0)
    block = take_rows(queries, sample_indices(queries.shape[0], _QUERY_COUNT))
    sample_model = CostModel(model.metric, len(sample), sample.shape[1], sample.itemsize)
    plan = sample_model.plan_scan(_K, model.assume_profile(), _LEAF_SIZE, 8)
    search = QuantizedSearch(sample, sample_model, plan, 1)
    collector = create_top_k_collector(len(block), _K, IDENTITY_GROUPS)
    credit, scan_queries = float(len(block) * len(sample)), search.prepare_queries(block)
    visit_count = credit - search.scanner.run_scan(scan_queries, collector, _VISIT_BUDGET, credit)
    leaf_size = len(sample) / int(np.count_nonzero(search.scanner.layout.nodes["left"] == 0))
    visited_rows = (1 + visit_count / len(block)) * leaf_size
    count_rows = partial(count_visited_rows, leaf_size, len(sample), _K)
    dimension = _DIMENSIONS[
        bisect(_DIMENSIONS, visited_rows, hi=len(_DIMENSIONS) - 1, key=count_rows)
    ]
    growth = 1 + _DIMENSION_GROWTH * dimension * math.log(len(rows) / len(sample))
    return min(dimension * growth, rows.shape[1])

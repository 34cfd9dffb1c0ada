"""The arrays that the parts of the quantized scan share."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import Floats, Ints, Records, Singles, Words
from nearkin.kernels.bounding_norm import BoundingNorm
from nearkin.kernels.distance import Metric
from nearkin.kernels.product_codes import GroupWorkspace
from nearkin.kernels.refinement_codes import RefinementCodes
from nearkin.kernels.rows import Rows
from nearkin.kernels.scalar_quantizer import QuantizedRows

# Per query: the range of rows that gave its initial search radius, its slot among the quantized
# queries, and its last known search radius, also as a distance between points.
PROGRESS_DTYPE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "slot")]
    + [(name, np.float64) for name in ("search_radius", "radius")]
)
# The lengths of the two queues, the number of exact distances, the credit of `ScanBudget`, and the
# initial radius of the previous query.
COUNTERS_DTYPE = np.dtype(
    [(name, np.int64) for name in ("prompt", "deferred", "exact")]
    + [(name, np.float64) for name in ("credit", "last_radius")]
)


class ScanLayout(NamedTuple):
    """The search structures that are built from the rows."""

    rows: Rows
    # The index in `rows` of each row of the tree order. Empty if they are stored in that order.
    order: Ints
    metric: Metric
    norm: BoundingNorm
    # A second filter for the scan's candidates. Empty unless the scan is over projections.
    refinement: RefinementCodes
    nodes: Records
    # Per node, its bounding box and its quantizer's origin.
    bounds: Floats
    quantizers: Records
    codes: QuantizedRows


class ScanBudget(NamedTuple):
    """The time that a scan may spend beside the microkernel. It stops once its credit is spent."""

    # The credit that each query adds.
    query_seconds: float
    # The time of a candidate, of its exact distance, and of a query's visit to a leaf.
    candidate_seconds: float
    exact_seconds: float
    visit_seconds: float


class ScanQueries(NamedTuple):
    """A block of queries, in the forms that the scan needs."""

    rows: Floats
    points: Floats
    # Per query, the error margin that is added to the radius because the points are inexact.
    margins: Floats
    refinement: RefinementCodes
    # Each query's own leaf. Empty if the splits of the tree determine it.
    leaves: Ints
    # The collector's index of the first query.
    first: int
    # In a self-join, a buffer for each row's `compute_row_limit`. The collector then has a query
    # for each row, and a pair is pushed to both. Otherwise empty.
    row_limits: Singles


class ScanWorkspace(NamedTuple):
    """The buffers of one batch."""

    # One element.
    counters: Records
    progress: Records
    # By slot: the queries that visit the current leaf, encoded with its quantizer.
    tiles: Words
    terms: Singles
    bounds: Records
    # By depth: the queries that reached the current node's ancestors.
    active: Ints
    # Nodes still to visit, each with its depth and the number of its parent's queries.
    stack: Ints
    # A row for each query whose initial range is scored at once.
    scores: Singles
    summary: Singles
    minima: Singles
    hits: Ints
    # Candidates that are refined at once, and those that wait with their lower bounds. Each has
    # space for the candidates of one call of the microkernel beyond its capacity.
    prompt: Records
    deferred: Records
    deferred_capacity: int
    tile_scratch: Words
    group: GroupWorkspace
    scratch: Floats

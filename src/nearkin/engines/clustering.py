"""Finds well-separated clusters, each of which becomes a leaf of the quantized scan.

In many dimensions, splits on single columns cut through clusters, and the bounding boxes of the
resulting leaves prune nothing. The box of one cluster prunes the queries of all the others. The
choice of clusters affects only speed.
"""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Ints, Records
from nearkin.engines.cost_model import PRODUCT_SECONDS, CostModel, DataProfile, Plan
from nearkin.engines.dense import sample_indices, to_points
from nearkin.kernels.bounding_norm import BoundingNorm
from nearkin.kernels.partition_tree import NODE_DTYPE
from nearkin.parallel import ParallelJob, limit_blas_threads

_SAMPLE_SIZE, _MAX_CLUSTERS = 512, 100
# Once every cluster has a center, the distance to the farthest row falls by at least this factor.
_MIN_RADIUS_DROP = 1.5
_CHUNK_ELEMENTS = 1 << 16
# If this many columns separate the clusters, the others need not be read to assign a row.
_PREFIX_COLUMNS = 64


class Clustering(NamedTuple):
    """A point belongs to the cluster whose entry of `point @ weights - biases` is largest.

    The point may be that of only the first columns of a row.
    """

    norm: BoundingNorm
    weights: AnyArray
    biases: AnyArray
    # The expected fraction of the rows that are in a query's cluster.
    own_fraction: float

    def create_nodes(self) -> Records:
        """Return a binary heap whose leaves are the clusters. Its other nodes have no split."""
        parent_count = len(self.biases) - 1
        nodes = np.zeros(2 * parent_count + 1, NODE_DTYPE)
        nodes["left"][:parent_count] = 2 * np.arange(parent_count) + 1
        nodes["split_value"][:parent_count] = np.nan
        return nodes

    def find_leaves(self, rows: AnyArray, threads: int | None) -> Ints:
        """Return the node of each row's cluster."""
        leaves, size = np.empty(len(rows), np.int64), max(64, _CHUNK_ELEMENTS // len(self.weights))

        def assign_slice(part: slice) -> None:
            for start in range(part.start, part.stop, size):
                chunk = slice(start, min(start + size, part.stop))
                with np.errstate(all="ignore"):
                    scores = to_points(self.norm, rows[chunk, : len(self.weights)]) @ self.weights
                    scores -= self.biases
                leaves[chunk] = scores.argmax(axis=1) + (len(self.biases) - 1)

        with limit_blas_threads():
            job = ParallelJob(len(rows) * self._estimate_row_seconds(), threads)
            job.run_slices(assign_slice, len(rows))
        return leaves

    def plan_scan(self, model: CostModel, k: int, profile: DataProfile) -> Plan:
        """Predict the cost of a scan in which a query visits little more than its own cluster."""
        row_count = max(int(1.3 * self.own_fraction * model.row_count), 2 * k)
        cluster_model = CostModel(model.metric, row_count, model.column_count, 4)
        plans = (
            cluster_model.plan_scan(k, cluster_model.assume_profile(), row_count, bits)
            for bits in model.code_bit_counts
        )
        plan = min(plans, key=lambda plan: plan.query_seconds)
        row_seconds = self._estimate_row_seconds()
        build_seconds = model.plan_scan(
            k, profile, model.row_count // 2, plan.code_bits
        ).build_seconds
        return plan._replace(
            build_seconds=build_seconds + model.row_count * row_seconds,
            query_seconds=plan.query_seconds
            + 2 * row_seconds
            + len(self.biases) * 1e-8
            + self.weights.size * 1.5e-10,
            leaf_size=min(row_count, model.row_count - 1),
            cluster_count=len(self.biases),
            join_seconds=0.0,
        )

    def _estimate_row_seconds(self) -> float:
        return self.weights.size * PRODUCT_SECONDS + 2e-8 + len(self.biases) * 1e-9


def estimate_clustering_seconds(model: CostModel) -> float:
    """Estimate the time of `find_clusters`."""
    return _MAX_CLUSTERS * (1.5e-5 + _SAMPLE_SIZE * model.column_count * 4e-11)


def find_clusters(rows: AnyArray, norm: BoundingNorm) -> Clustering | None:
    """Return None if a sample shows no clusters. Its first columns are tried before all."""
    indices = sample_indices(len(rows), _SAMPLE_SIZE)
    has_prefix = rows.shape[1] > 2 * _PREFIX_COLUMNS
    clustering = _cluster_sample(rows[indices, :_PREFIX_COLUMNS], norm) if has_prefix else None
    return clustering or _cluster_sample(rows.take(indices, 0), norm)


def _cluster_sample(rows: AnyArray, norm: BoundingNorm) -> Clustering | None:
    """Select centers by farthest-first traversal. Return None if no gap shows."""
    sample = to_points(norm, rows)
    with limit_blas_threads(), np.errstate(all="ignore"):
        mean = sample.mean(axis=0, dtype=np.float64)
        offsets = (sample - mean).astype(np.float32)
        squares = np.einsum("ij,ij->i", offsets, offsets)
        nearest, labels = np.full(len(offsets), np.inf), np.zeros(len(offsets), np.int64)
        center, radius = 0, np.nan
        for count in range(min(_MAX_CLUSTERS, len(offsets) // 4)):
            distances = squares + squares[center] - 2 * (offsets @ offsets[center])
            labels[distances < nearest] = count
            center = int(np.minimum(nearest, distances, out=nearest).argmax())
            # A drop that leaves most rows in one cluster has only passed the last outlier.
            if nearest[center] * _MIN_RADIUS_DROP**2 < radius and np.bincount(
                labels
            ).max() < 0.6 * len(labels):
                break
            radius = nearest[center]
        else:
            return None
        members = (labels == np.unique(labels)[:, None]).astype(np.float32)
        sizes = members.sum(axis=1)
        centers = members @ offsets / sizes[:, None]
        biases = np.einsum("ij,ij->i", centers, centers) / 2 + centers @ mean
        dtype = np.result_type(sample, np.float32)
        weights, biases = centers.T.astype(dtype), biases.astype(dtype)
    own_fraction = float(np.square(sizes / len(labels)).sum())
    return Clustering(norm, weights, biases, own_fraction) if np.isfinite(biases).all() else None

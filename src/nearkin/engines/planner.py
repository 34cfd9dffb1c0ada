"""Selects the search structure that answers the expected queries soonest, with its build."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nearkin.array_types import AnyArray
from nearkin.engines.clustering import Clustering, estimate_clustering_seconds, find_clusters
from nearkin.engines.cost_model import KD_TREE, CostModel, DataProfile, Plan
from nearkin.engines.data_profile import QUERY_SAMPLE_SIZE, measure_profile
from nearkin.engines.dense import sample_indices
from nearkin.engines.engine import Queries, take_rows
from nearkin.engines.partition_trial import MIN_TRIAL_ROWS, measure_partition_dimension
from nearkin.engines.projection import Projection, estimate_fit_seconds, fit_projection

# A structure is replaced only if the new one, with its build, is predicted to take this fraction.
_MAX_COST_RATIO = 0.8
# The fractions of a search's predicted time that a profile, a clustering and a projection may take.
_PROFILE_FRACTION, _MAX_CLUSTERING_FRACTION, _MAX_PROJECTION_FRACTION = 0.01, 0.25, 0.1
# For a shorter search by brute force, planning would take longer than it could save.
_MIN_PLANNED_SECONDS = 1e-4
# A shorter search is planned without a profile.
_MIN_PROFILED_SECONDS = 5e-3
# The searches, and the rows, for which a partition is tried on a sample.
_MIN_TRIAL_SECONDS, _MIN_TRIAL_DIMENSION, _MAX_TRIAL_DIMENSION = 0.012, 5.5, 14
_MAX_TRIAL_COLUMNS = 256
# With at most this many columns, a profile would not change the plan.
_MAX_UNPROFILED_COLUMNS = 4
# Clusters are looked for only if the profile shows them, in too many columns for a tree.
_MIN_SEPARATION, _MIN_CLUSTERED_COLUMNS = 1.25, 12

# What a scan may apply to the rows before it quantizes them.
type Transform = Clustering | Projection


class Workload(NamedTuple):
    """The searches to plan for."""

    # Like the queries that are expected.
    queries: Queries
    k: int
    query_count: int
    batch_size: int
    # Whether a scan without a partition can use the symmetric self-join.
    is_join: bool

    def estimate_total_seconds(self, plan: Plan) -> float:
        """Estimate the time of `plan`'s build and queries."""
        saved_seconds = self.batch_size * plan.join_seconds if self.is_join else 0.0
        query_seconds = plan.estimate_seconds(self.query_count, self.batch_size)
        return plan.build_seconds + query_seconds - saved_seconds


def iterate_better_plans(
    model: CostModel, rows: AnyArray, workload: Workload, current: Plan | None
) -> Iterator[tuple[Plan, Transform | None]]:
    """Yield the plans that should replace `current`, in the order in which to try to build them."""
    k, estimate = workload.k, workload.estimate_total_seconds
    if estimate(model.plan_brute_force(k, workload.batch_size)) < _MIN_PLANNED_SECONDS:
        return

    def select_plan(profile: DataProfile) -> Plan:
        plans = model.iterate_plans(k, profile, workload.batch_size, workload.query_count)
        return min(plans, key=estimate)

    best = select_plan(profile := model.assume_profile())
    if estimate(best) > _MIN_PROFILED_SECONDS and model.column_count > _MAX_UNPROFILED_COLUMNS:
        indices = sample_indices(workload.queries.shape[0], QUERY_SAMPLE_SIZE)
        sample, seconds = take_rows(workload.queries, indices), _PROFILE_FRACTION * estimate(best)
        best = select_plan(profile := measure_profile(model, rows, sample, k, seconds))
        if estimate(best) > _MIN_TRIAL_SECONDS and _is_trial_useful(model, profile):
            dimension = measure_partition_dimension(model, rows, workload.queries)
            best = select_plan(profile := profile._replace(partition_dimension=dimension))
    max_seconds = math.inf
    if current:
        updated = _update_plan(model, current, k, profile)._replace(build_seconds=0.0)
        max_seconds = _MAX_COST_RATIO * estimate(updated)
    seconds = min(estimate(best), max_seconds)
    if not (current and current.has_transform):
        for transform in _iterate_transforms(model, rows, profile, seconds, workload.query_count):
            if estimate(plan := transform.plan_scan(model, k, profile)) < seconds:
                yield plan, transform
    if estimate(best) < max_seconds:
        yield best, None


def _is_trial_useful(model: CostModel, profile: DataProfile) -> bool:
    """Return whether the rows have structure, yet too many dimensions for a clear prediction."""
    max_dimension = min(_MAX_TRIAL_DIMENSION, 0.8 * model.assume_profile().intrinsic_dimension)
    return (
        _MIN_TRIAL_DIMENSION < profile.intrinsic_dimension < max_dimension
        and model.row_count >= MIN_TRIAL_ROWS
        and model.column_count <= _MAX_TRIAL_COLUMNS
    )


def _update_plan(model: CostModel, plan: Plan, k: int, profile: DataProfile) -> Plan:
    """Return `plan` with the costs that `profile` predicts for k neighbors."""
    if plan.has_transform:
        return plan
    if plan.method == KD_TREE:
        return model.plan_kd_tree(k, profile)
    return model.plan_scan(k, profile, plan.leaf_size, plan.code_bits)


def _iterate_transforms(
    model: CostModel, rows: AnyArray, profile: DataProfile, seconds: float, query_count: int
) -> Iterator[Transform]:
    """Fit the transforms whose fit takes a small part of `seconds`."""
    if (
        profile.separation > _MIN_SEPARATION
        and model.column_count >= _MIN_CLUSTERED_COLUMNS
        and estimate_clustering_seconds(model) < _MAX_CLUSTERING_FRACTION * seconds
        and (clustering := find_clusters(rows, model.norm))
    ):
        yield clustering
    can_project = estimate_fit_seconds(model) < _MAX_PROJECTION_FRACTION * seconds
    if can_project and (projection := fit_projection(rows, model, query_count)):
        yield projection

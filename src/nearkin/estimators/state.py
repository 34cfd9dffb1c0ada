"""The fitted state of a drop-in estimator: indexed for queries, or as a plain `Snapshot`."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.errors import InputError
from nearkin.neighbors.predictor import Aggregator, get_targets
from nearkin.neighbors.reference_set import ReferenceSet
from nearkin.neighbors.sample_weights import check_nonzero_weights


class Snapshot(NamedTuple):
    """All that an estimator with the same parameters needs to give the same results."""

    # Dense or CSR, with the original values. It includes the inactive rows.
    rows: Any
    # Ascending, one per row.
    row_ids: Ints
    next_row_id: int
    # The effective metric. Its parameters include those that were estimated from the rows.
    metric: Any
    metric_params: dict[str, Any]
    feature_names: AnyArray | None = None
    # Of shape (rows, outputs): floats, or indices into `labels`.
    targets: AnyArray | None = None
    # For each output, the sorted classes.
    labels: list[AnyArray] | None = None
    is_1d_target: bool = True
    sample_weights: Floats | None = None
    # One array per output, or None to compute them from `class_weight`.
    class_weights: list[Floats] | None = None
    # Any other values that a subclass cannot recompute.
    extras: Mapping[str, Any] = MappingProxyType({})

    def compute_active_mask(self, class_mask: AnyArray | bool = True) -> AnyArray | None:
        """Mark the rows in `class_mask` that have a positive weight. None means all rows."""
        assert self.sample_weights is not None
        check_nonzero_weights(self.sample_weights)
        mask = (self.sample_weights > 0) & class_mask
        if not mask.any():
            raise InputError("class_weight leaves every row with zero weight. Raise one of them.")
        return None if mask.all() else mask


@dataclass(frozen=True, eq=False)
class FittedState:
    """Immutable, so a query that reads it once sees a concurrent update entirely or not at all."""

    reference_set: ReferenceSet
    metric: Any
    metric_params: dict[str, Any]

    def replace(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, which would add a tenth to a one-row `partial_fit`."""
        state = object.__new__(type(self))
        state.__dict__.update(self.__dict__, **changes)
        return state

    def remove_rows(self, row_ids: Ints) -> Self:
        """Return the state without the rows that have these ascending ids."""
        return self.replace(reference_set=self.reference_set.remove_rows(row_ids)[0])

    def to_snapshot(self) -> Snapshot:
        """Return the state as plain data, without feature names."""
        rows, metric, params = self.reference_set, self.metric, self.metric_params
        return Snapshot(rows.get_original_rows(), rows.row_ids, rows.next_row_id, metric, params)


class TargetRows(NamedTuple):
    """The targets, of shape (rows, outputs), and the sample weights of some rows."""

    values: AnyArray
    weights: Floats

    def split(self, active_mask: AnyArray | None) -> tuple[TargetRows, TargetRows]:
        """Return the active rows and the inactive ones."""
        if active_mask is None:
            return self, self.take_rows(np.arange(0))
        return self.take_rows(active_mask), self.take_rows(~active_mask)

    def take_rows(self, selection: AnyArray) -> TargetRows:
        """Select rows by indices or by a mask."""
        return TargetRows(self.values[selection], self.weights[selection])


@dataclass(frozen=True, eq=False)
class SupervisedState(FittedState):
    """Adds the targets. Those of the active rows are in `aggregator`."""

    aggregator: Aggregator
    inactive: TargetRows
    is_1d_target: bool

    def append_rows(self, X: Any, targets: TargetRows, active_mask: AnyArray | None) -> Self:
        """Append validated rows. Those outside `active_mask` will never be neighbors."""
        reference_set, inactive = self.reference_set.append_rows(X, active_mask), self.inactive
        if active_mask is not None and not active_mask.all():
            targets, added = targets.split(active_mask)
            inactive = TargetRows(*map(np.concatenate, zip(inactive, added, strict=True)))
        aggregator = self.aggregator.append_rows(targets.values, targets.weights)
        return self.replace(reference_set=reference_set, aggregator=aggregator, inactive=inactive)

    def remove_rows(self, row_ids: Ints) -> Self:
        reference_set, active_indices, inactive_indices = self.reference_set.remove_rows(row_ids)
        remaining = np.delete(np.arange(len(self.inactive.weights)), inactive_indices)
        aggregator = self.aggregator.remove_rows(active_indices)
        inactive = self.inactive.take_rows(remaining)
        return self.replace(reference_set=reference_set, aggregator=aggregator, inactive=inactive)

    def to_snapshot(self) -> Snapshot:
        aggregator, merge_by_id = self.aggregator, self.reference_set.merge_by_id
        snapshot = super().to_snapshot()
        return snapshot._replace(
            targets=merge_by_id(get_targets(aggregator), self.inactive.values),
            is_1d_target=self.is_1d_target,
            sample_weights=merge_by_id(aggregator.sample_weights, self.inactive.weights),
        )


def check_output_count(y: AnyArray, expected_count: int) -> None:
    """Raise unless new targets, of shape (rows, outputs), have the fitted number of outputs."""
    if y.shape[1] != expected_count:
        raise InputError(
            f"y has {y.shape[1]} output(s), but the model was fitted on {expected_count}. "
            "Give the same outputs, or fit again."
        )

"""The fitted state of a drop-in classifier, whose classes change as rows are added and removed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.estimators.class_weights import compute_fixed_class_weights, is_balanced
from nearkin.estimators.label_encoding import (
    encode_known_labels,
    encode_labels,
    merge_classes,
    parse_declared_classes,
    remap_codes,
)
from nearkin.estimators.state import Snapshot, SupervisedState, check_output_count
from nearkin.neighbors.sample_weights import compute_balanced_weights, rescale_weights
from nearkin.neighbors.voting import MajorityVote


@dataclass(frozen=True, eq=False)
class ClassifierState(SupervisedState):
    """Each list has one entry per output."""

    aggregator: MajorityVote
    labels: list[AnyArray]
    # `class_weight` as it was at the fit.
    class_weight_specs: list[Any]
    # Whether `partial_fit` was given `classes`. Then `remove_rows` removes no class.
    has_declared_classes: bool

    def encode_new_labels(self, y: AnyArray, classes: Any) -> tuple[Self, Ints]:
        """Add the unseen labels of `y` and of `classes`. Also return the class indices of `y`."""
        check_output_count(y, len(self.labels))
        state = self
        if classes is not None:
            state = self._add_classes(parse_declared_classes(classes, y.shape[1]))
            state = state.replace(has_declared_classes=True)
        if (codes := encode_known_labels(state.labels, y)) is not None:
            return state, codes
        labels, codes = encode_labels(y)
        state = state._add_classes(labels)
        code_maps = list(map(np.searchsorted, state.labels, labels, strict=True))
        return state, remap_codes(codes, code_maps)

    def rebalance_classes(self) -> Self:
        """Recompute the "balanced" class weights from the present class totals."""
        if "balanced" not in self.class_weight_specs:
            return self
        weights = list(self.aggregator.class_weights)
        for output, targets in enumerate(self.aggregator.weighted_targets):
            if is_balanced(self.class_weight_specs[output]):
                totals = targets.get_class_totals()
                weights[output] = rescale_weights(compute_balanced_weights(totals))
        return self.replace(aggregator=self.aggregator.remap_classes(weights))

    def remove_rows(self, row_ids: Ints) -> Self:
        state = super().remove_rows(row_ids)
        state = state if self.has_declared_classes else state._remove_empty_classes()
        return state.rebalance_classes()

    def to_snapshot(self) -> Snapshot:
        extras = {"declared_classes": True} if self.has_declared_classes else {}
        snapshot = super().to_snapshot()
        return snapshot._replace(
            labels=self.labels,
            class_weights=self.aggregator.class_weights,
            extras={**extras, "class_weight": self.class_weight_specs},
        )

    def _add_classes(self, new_labels: list[AnyArray]) -> Self:
        labels, code_maps = merge_classes(self.labels, new_labels)
        if list(map(len, labels)) == list(map(len, self.labels)):
            return self
        weights = compute_fixed_class_weights(self.class_weight_specs, labels)
        return self._remap_classes(labels, weights, code_maps)

    def _remove_empty_classes(self) -> Self:
        """Remove the classes that have no row, so that a removed row's label is not saved."""
        keep_masks = [np.zeros(len(labels), bool) for labels in self.labels]
        for output, keep_mask in enumerate(keep_masks):
            keep_mask[self.aggregator.weighted_targets[output].values] = True
            keep_mask[self.inactive.values[:, output]] = True
            # A dict `class_weight` holds its labels in any case.
            if isinstance(spec := self.class_weight_specs[output], Mapping):
                keep_mask |= [label in spec for label in self.labels[output].tolist()]
        if all(keep_mask.all() for keep_mask in keep_masks):
            return self
        return self._remap_classes(
            list(map(np.compress, keep_masks, self.labels, strict=True)),
            list(map(np.compress, keep_masks, self.aggregator.class_weights, strict=True)),
            [np.cumsum(keep_mask) - 1 for keep_mask in keep_masks],
        )

    def _remap_classes(
        self, labels: list[AnyArray], class_weights: list[Floats], code_maps: list[Ints]
    ) -> Self:
        aggregator = self.aggregator.remap_classes(class_weights, code_maps)
        inactive = self.inactive._replace(values=remap_codes(self.inactive.values, code_maps))
        return self.replace(aggregator=aggregator, labels=labels, inactive=inactive)

"""Out-of-sample predictions of training rows, for a model that kept none from its fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.errors import InputError
from nearkin.inspection.model_view import ModelView
from nearkin.neighbors.predictor import Predictor

# The estimated single-core time for all values of k together.
_MAX_EVALUATION_SECONDS = 3.0
_MIN_HOLDOUT_ROWS, _MAX_HOLDOUT_ROWS = 1000, 5000


class HoldoutEvaluation(NamedTuple):
    """Validation rows, and a predictor that excludes them."""

    view: ModelView
    validation_indices: Ints
    predictor: Predictor
    # None for leave-one-out.
    embeddings: Any

    @classmethod
    def from_view(cls, view: ModelView, k_values: Sequence[int]) -> HoldoutEvaluation:
        """Use leave-one-out if it fits the time budget, and otherwise a random hold-out set."""
        row_count, max_k = len(view), max(k_values)
        if max_k >= row_count:
            raise InputError(
                f"k is {max_k}, but each of the {row_count} training rows has only "
                f"{row_count - 1} others to be predicted from. Lower k."
            )
        mean_predictor = view.predictor._replace(k=sum(k_values) // len(k_values))
        budget = mean_predictor.estimate_query_budget(_MAX_EVALUATION_SECONDS / len(k_values))
        holdout_size = min(max(budget, _MIN_HOLDOUT_ROWS), _MAX_HOLDOUT_ROWS, row_count // 10)
        if row_count <= max(budget, _MAX_HOLDOUT_ROWS) or max_k > row_count - holdout_size:
            return cls(view, np.arange(row_count), view.predictor, None)
        indices = view.sample_rows(holdout_size)
        predictor = view.predictor.take_rows(np.delete(np.arange(row_count), indices))
        return cls(view, indices, predictor, view.get_embeddings(indices))

    def predict_held_out(self, k: int) -> AnyArray:
        """Predict the validation rows from their `k` nearest other rows."""
        outputs = self.predictor._replace(k=k).predict(self.embeddings, self.view.threads)[:, 0]
        if len(outputs) == len(self.validation_indices):
            return outputs
        # Leave-one-out also predicts the rows of weight 0, which the view omits.
        return outputs[np.isin(self.predictor.reference_set.row_ids, self.view.row_ids)]

"""Out-of-sample predictions for the validation rows, and their scores."""

from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.tuning.losses import FoldPredictions, compute_rmse


def compute_placements(class_scores: Floats, y_true: Ints, weights: Floats) -> Floats:
    """Return each row's DeLong placement value, from a matrix of rows x classes.

    It is the weighted fraction of other classes' rows that score lower for this row's class, with
    ties as halves. Its mean within a class is that class's one-vs-rest ROC AUC.
    """
    placements = np.full(len(y_true), 0.5)
    for class_index in np.unique(y_true):
        is_member = y_true == class_index
        # Rounding keeps equal votes tied, whatever the order of their summation.
        scores = class_scores[:, class_index].round(12)
        order = np.argsort(other_scores := scores[~is_member])
        cumulative = np.append(0, np.cumsum(weights[~is_member][order]))
        if cumulative[-1]:
            lower, upper = (
                cumulative[np.searchsorted(other_scores[order], scores[is_member], side)]
                for side in ("left", "right")
            )
            placements[is_member] = (lower + upper) / (2 * cumulative[-1])
    return placements


def balance_class_weights(y_true: Ints, weights: Floats) -> Floats:
    """Scale `weights` so that they sum to 1 within each class."""
    totals = np.bincount(y_true, weights)[y_true]
    return weights / np.where(totals > 0, totals, 1)


class ValidationResults(NamedTuple):
    """One entry per validation row, in random order. Classes are given as indices."""

    row_ids: Ints
    y_true: AnyArray
    y_pred: AnyArray
    # Proportional to the sample weights.
    weights: Floats
    nonconformity_scores: Floats
    # See `compute_placements`. None for regression, and in files of format version 1.
    placements: Floats | None = None
    # Rows x classes, from which a decision rule derives `y_pred`. None where `placements` is.
    probabilities: Floats | None = None
    # The index of each row's fold under forward validation, where the rows are in fold order.
    periods: Ints | None = None

    def take_rows(self, selection: AnyArray) -> ValidationResults:
        columns = [None if column is None else column[selection] for column in self]
        return ValidationResults._make(columns)

    def remap_classes(self, codes: Ints, class_count: int) -> ValidationResults:
        """Give the old class i the index `codes[i]`. A code of -1 removes a class without rows."""
        probabilities = None
        if self.probabilities is not None:
            probabilities = np.zeros((len(self.row_ids), class_count))
            probabilities[:, codes[codes >= 0]] = self.probabilities[:, codes >= 0]
            if (codes < 0).any():
                probabilities /= probabilities.sum(axis=1, keepdims=True).clip(1e-300)
        y_true, y_pred = codes[self.y_true], codes[self.y_pred]
        return self._replace(y_true=y_true, y_pred=y_pred, probabilities=probabilities)

    def compute_score(self, is_classification: bool) -> float:
        """Return the accuracy, or R².

        With `periods`, R² is relative to each period's own mean, as it is on one test period. The
        variance between periods would inflate it.
        """
        if is_classification:
            return float(np.average(self.y_pred == self.y_true, weights=self.weights))
        periods = np.zeros(len(self.y_true), np.int64) if self.periods is None else self.periods
        baseline, is_constant = np.empty(len(self.y_true)), True
        for period in np.unique(periods):
            results = self.take_rows(mask := periods == period)
            baseline[mask] = results._normalized_weights @ results.y_true
            is_constant &= not np.ptp(results.y_true)
        if is_constant:
            return 0.0
        return 1 - (self.rmse / self._compute_rmse(baseline)) ** 2

    @property
    def rmse(self) -> float:
        return self._compute_rmse(self.y_pred)

    @property
    def mae(self) -> float:
        return float(self._normalized_weights @ np.abs(self.y_pred - self.y_true))

    @property
    def _normalized_weights(self) -> Floats:
        return self.weights / self.weights.sum()

    def _compute_rmse(self, y_pred: Floats) -> float:
        predictions = FoldPredictions(y_pred[:, None], self.row_ids)  # The classes are unused.
        return float(compute_rmse(predictions, self.y_true, self._normalized_weights[None])[0])

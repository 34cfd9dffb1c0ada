"""Grid search over k, the weighting and the trend weight, within one cross-validation run."""

from collections.abc import Callable

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.neighbors.distance_weights import Weighting, list_candidate_weightings
from nearkin.parallel import ParallelJob
from nearkin.preprocessing.boosted_scorer import BoostedScorer
from nearkin.preprocessing.feature_table import Targets
from nearkin.tuning.cross_validation import CrossValidationRun, VoteParameters
from nearkin.tuning.losses import get_loss
from nearkin.tuning.settings import Settings, is_auto
from nearkin.tuning.weak_signal import compute_min_k

# The next grid is added while the best k is the largest one tried. Beyond the last grid,
# predictions would be slow and explanations too long to read.
_K_GRIDS = ((1, 2, 3, 5, 7, 10, 14, 20, 28, 40, 56, 80), (112, 160, 225, 320), (450, 640, 900))
# The number of best weightings that are scored beyond the first grid or trend weight, and in a
# similar run.
_MAX_EXTENDED_WEIGHTINGS, _MAX_SIMILAR_WEIGHTINGS = 3, 4
# Losses are smoothed over log k by a Gaussian kernel, so that a chance minimum is not selected.
_LOG_K_BANDWIDTH, _THOROUGH_LOG_K_BANDWIDTH = 0.2, 0.4
# Margins for `list_candidate_weightings`, over the root of the validation row count. A steep
# weighting has rare large errors, so a sample of rows usually underestimates its loss.
_WEIGHTING_MARGINS = (0.25, 0, 0, 0.06, 0.25, 0.4, 0.5, 0.6, 0.2, 0.12, 0.4, 0.6)
# The smallest k whose loss is within this fraction of the minimum is selected, unless each
# neighbor has a cost.
_LOSS_TOLERANCE = 0.001
# The log loss keeps falling with k while predictions get slower. So k is limited to this multiple
# of the best k for the Brier score, or to a k that is cheap anyway.
_MAX_K_RATIO, _MIN_K_LIMIT = 3, 28
# The same with boosted scores. They resolve probabilities that a shorter vote rounds to 0.
_MIN_BOOSTED_K_LIMIT = 160
# The fraction by which each further neighbor must lower the loss, with scores or this many rows.
# Both flatten the loss curve, whose minimum is then at a k that predicts several times as slowly.
_COST_PER_NEIGHBOR, _MIN_COSTED_ROWS = 1.2e-5, 10_000
# From this many rows on, a search visits more candidates per neighbor, and its time depends on the
# dimension too. The cost per neighbor then grows with the rows, up to this factor.
LARGE_ROW_COUNT, _MAX_COST_FACTOR = 25_000, 10
# The trend is used only if it lowers the loss by this fraction.
_MIN_TREND_GAIN = 0.003
# The same for each weight of a scorer's trend. A partial weight averages the errors of the scorer
# and of the neighbors, which usually gains more than a few validation rows can show.
_SCORE_TREND_MARGINS = {0.6: 0.01, 0.85: 0.002, 1.0: 0.007}
# A fraction of the real cost, so that threads start only if NumPy's calls are long.
_SECONDS_PER_VOTE = 1e-10

# The subsets of the validation rows on which each loss is computed.
ALL_ROWS, FIRST_HALF, SECOND_HALF = range(3)


def build_split_masks(row_count: int) -> AnyArray:
    """Return the row masks of `ALL_ROWS`, `FIRST_HALF` and `SECOND_HALF`."""
    is_first_half = np.arange(row_count) < (row_count + 1) // 2
    return np.array([np.ones(row_count, bool), is_first_half, ~is_first_half])


class LossGrid:
    """A run's losses, indexed by trend weight, weighting, k and split.

    If the fast effort has another loss, its value for each split follows.
    """

    def __init__(
        self,
        run: CrossValidationRun,
        targets: Targets,
        settings: Settings,
        list_weightings: Callable[[Floats], list[Weighting]] = list_candidate_weightings,
        similar_grid: LossGrid | None = None,
    ) -> None:
        """Unless the effort is fast, only the best weightings of `similar_grid` are scored."""
        self.run, self._threads = run, settings.threads
        # The fraction by which this grid must lower the loss, to be preferred to the first one.
        self.min_gain = 0.0
        self._validation_targets = targets.take_rows(run.validation_indices)
        self._weights = self._normalize_weights(build_split_masks(len(run.y_true)))
        self._scoring = get_loss(settings.scoring, bool(targets.class_count), settings.is_thorough)
        self._scorings = [self._scoring]
        if targets.class_count and (fast := get_loss(settings.scoring, True)) != self._scoring:
            self._scorings.append(fast)
        blocks = run.folds[0].encoder.score_blocks
        is_boosted = any(isinstance(block.scorer, BoostedScorer) for block in blocks)
        self._min_k_limit = _MIN_BOOSTED_K_LIMIT if is_boosted else _MIN_K_LIMIT
        is_costed = bool(blocks) or len(targets) >= _MIN_COSTED_ROWS
        cost_factor = min(max(len(targets) / LARGE_ROW_COUNT, 1) ** 1.4, _MAX_COST_FACTOR)
        self._neighbor_cost = _COST_PER_NEIGHBOR * cost_factor * is_costed * settings.is_thorough
        has_trend = all(fold.encoder.trend for fold in run.folds)
        self._trend_weights = settings.list_trend_weights() if has_trend else [0.0]
        self._trend_margins = [_MIN_TREND_GAIN * (weight > 0) for weight in self._trend_weights]
        self.has_score_trend = any(block.is_trend for block in blocks)
        if self.has_score_trend:
            self._trend_weights = list(_SCORE_TREND_MARGINS)
            self._trend_margins = list(_SCORE_TREND_MARGINS.values())
        requested = settings.list_k_values(len(targets), targets.class_count)
        default_grids = [[k for k in grid if k <= run.max_k] for grid in _K_GRIDS]
        self._k_values, *self._k_grids = [requested] if requested else filter(None, default_grids)
        run.search_neighbors(self._k_values[-1])
        self._weightings = [settings.weights]
        if is_auto(settings.weights):
            self._weightings = list_weightings(run.distances)
        self._weighting_margins = np.zeros(len(self._weightings))
        is_default_list = is_auto(settings.weights) and list_weightings is list_candidate_weightings
        if is_pruned := is_default_list and settings.is_thorough:
            self._weighting_margins += _WEIGHTING_MARGINS / np.sqrt(len(run.y_true))
        self._bandwidth = _THOROUGH_LOG_K_BANDWIDTH if settings.is_thorough else _LOG_K_BANDWIDTH
        # Both are set by `extend_k_grid`.
        self.is_signal_weak = False
        self._weak_signal_choices: dict[int, tuple[float, VoteParameters]] = {}
        shape = len(self._trend_weights), len(self._weightings), len(self._k_values)
        self._losses = np.full((*shape, len(self._weights) * len(self._scorings)), np.inf)
        indices = np.arange(len(self._weightings))
        if is_pruned and similar_grid:
            indices = similar_grid._rank_weightings()[:_MAX_SIMILAR_WEIGHTINGS]
        # The middle trend weight comes first, because its best weightings suit the others.
        for trend_index in np.roll(np.arange(shape[0]), -(shape[0] // 2)):
            weightings, weight = (
                [self._weightings[i] for i in indices],
                self._trend_weights[trend_index],
            )
            self._losses[trend_index, indices] = self._compute_losses(
                weight, weightings, self._k_values
            )
            if is_pruned:
                indices = self._rank_weightings()[:_MAX_EXTENDED_WEIGHTINGS]

    def _rank_weightings(self) -> Ints:
        """Return the indices of the weightings, from the best on."""
        return np.argsort(
            self._losses[..., ALL_ROWS].min(axis=(0, 2)) * (1 + self._weighting_margins)
        )

    def extend_k_grid(self) -> None:
        """Score larger values of k while the largest one is the best.

        If the best parameters then show only a weak signal, they may be best by chance. A uniform
        vote with a k that averages out the noise replaces them.
        """
        # The cost per neighbor flattens the curve, so noise easily moves its minimum by one step.
        edge_length = 2 if self._neighbor_cost else 1
        while self._k_grids and (best := self.select_best()[1]).k in self._k_values[-edge_length:]:
            self._score_next_k_grid(best.trend_weight)
        self.is_signal_weak = self._replace_weak_choice(ALL_ROWS)
        if self.is_signal_weak:
            # Each half decides alone, so that the other half can validate its choice.
            self._replace_weak_choice(FIRST_HALF)
            self._replace_weak_choice(SECOND_HALF)

    def _replace_weak_choice(self, split: int) -> bool:
        """Override `select_best(split)` if its signal is weak on `split`. Return whether it is."""
        best, indices = self.select_best(split)[1], np.flatnonzero(self._weights[split])
        predictions = self.run.predict(best).means[indices]
        min_k = compute_min_k(predictions, self._validation_targets.take_rows(indices))
        if min_k is None:
            return False
        if self._k_grids and self._k_values[-1] < min_k:
            while self._k_grids and self._k_values[-1] < min_k:
                self._score_next_k_grid(None)
            self.run.search_neighbors(self._k_values[-1])
        k = next((k for k in self._k_values if k >= max(min_k, best.k)), self._k_values[-1])
        trend_weight, weighting = self._trend_weights[0], self._weightings[0]
        loss = self._compute_losses(trend_weight, [weighting], [k])[0, 0, split]
        self._weak_signal_choices[split] = loss, VoteParameters(trend_weight, weighting, k)
        return True

    def _score_next_k_grid(self, trend_weight: float | None) -> None:
        """Append the next grid, and score the best weightings of `trend_weight`, if given."""
        k_values = self._k_grids.pop(0)
        # The other curves repeat their last loss, so none of their new k can be selected.
        losses = np.repeat(self._losses[:, :, -1:], len(k_values), axis=2)
        if trend_weight is not None:
            self.run.search_neighbors(k_values[-1])
            curves = losses[self._trend_weights.index(trend_weight)]
            last_losses = curves[:, 0, ALL_ROWS] * (1 + self._weighting_margins)
            best_indices = np.argsort(last_losses)[:_MAX_EXTENDED_WEIGHTINGS]
            weightings = [self._weightings[index] for index in best_indices]
            curves[best_indices] = self._compute_losses(trend_weight, weightings, k_values)
        self._losses = np.concatenate([self._losses, losses], axis=2)
        self._k_values = self._k_values + k_values

    def select_best(self, split: int = ALL_ROWS) -> tuple[float, VoteParameters]:
        """Return the smoothed loss and the parameters that are best on `split`."""
        if split in self._weak_signal_choices:
            return self._weak_signal_choices[split]
        max_k = np.inf
        if len(self._scorings) > 1:
            fast_k = self._minimize_loss(split + len(self._weights), max_k)[1].k
            max_k = max(_MAX_K_RATIO * fast_k, self._min_k_limit)
        return self._minimize_loss(split, max_k)

    def _minimize_loss(self, loss_index: int, max_k: float) -> tuple[float, VoteParameters]:
        log_k = np.log(self._k_values)
        kernel = np.exp(-0.5 * ((log_k[:, None] - log_k) / self._bandwidth) ** 2)
        kernel += np.finfo(float).tiny  # A zero would turn an unscored curve's infinity into NaN.
        losses = self._losses[..., loss_index] @ (kernel / kernel.sum(axis=0))
        losses *= 1 + np.array(self._trend_margins)[:, None, None]
        losses *= 1 + self._weighting_margins[:, None]
        losses *= 1 + self._neighbor_cost * np.array(self._k_values)
        losses[..., np.greater(self._k_values, max_k)] = np.inf
        trend_index, weighting_index, _ = np.unravel_index(losses.argmin(), losses.shape)
        trend_weight, weighting = (
            self._trend_weights[trend_index],
            self._weightings[weighting_index],
        )
        curve = losses[trend_index, weighting_index]
        tolerance = 0 if self._neighbor_cost else _LOSS_TOLERANCE
        k_index = int(np.argmax(curve <= curve.min() + tolerance * abs(curve.min())))
        return curve[k_index], VoteParameters(trend_weight, weighting, self._k_values[k_index])

    def compute_k_curve(self, parameters: VoteParameters) -> dict[str, AnyArray]:
        """Return the errors at each k, with the weighting and trend weight of `parameters`."""
        trend_weight, weighting, _ = parameters
        curve = {"k": np.array(self._k_values)}
        for name, include_self in (("train_error", True), ("validation_error", False)):
            grid = self.run.predict_grid(trend_weight, [weighting], self._k_values, include_self)
            curve[name] = np.concatenate(
                [self._scoring.compute_error(y, self.run.y_true, self._weights[:1]) for y in grid]
            )
        return curve

    def compute_subset_losses(self, parameters: VoteParameters, masks: AnyArray) -> Floats:
        """Return the loss of `parameters` on the validation rows in each of `masks`."""
        weights = self._normalize_weights(masks)
        return self._scoring.compute_loss(self.run.predict(parameters), self.run.y_true, weights)

    def _normalize_weights(self, masks: AnyArray) -> Floats:
        weights = self._validation_targets.weights * masks
        return weights / np.where(weights.any(axis=1), weights.sum(axis=1), 1)[:, None]

    def _compute_losses(
        self, trend_weight: float, weightings: list[Weighting], k_values: list[int]
    ) -> Floats:
        def compute_part(indices: Ints) -> list[Floats]:
            grid = self.run.predict_grid(trend_weight, [weightings[i] for i in indices], k_values)
            arguments = self.run.y_true, self._weights
            return [
                np.hstack([s.compute_loss(y, *arguments) for s in self._scorings]) for y in grid
            ]

        vote_count = len(self.run.y_true) * sum(k_values) * len(weightings)
        job = ParallelJob(vote_count * _SECONDS_PER_VOTE, self._threads, len(weightings))
        parts = job.map_tasks(compute_part, np.array_split(np.arange(len(weightings)), job.threads))
        return np.concatenate(parts).reshape(len(weightings), len(k_values), -1)

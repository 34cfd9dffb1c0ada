"""Cross-validates each encoder config and metric, and fits the final encoder and calibration."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.cleaning.instance_selection import select_clean_rows, select_prototypes
from nearkin.parallel import ParallelJob
from nearkin.preprocessing.encoder import (
    EncodedRows,
    Encoder,
    EncoderConfig,
    EncoderOptions,
    fit_encoder,
)
from nearkin.preprocessing.feature_table import FeatureTable, Targets
from nearkin.preprocessing.score_coordinates import ScoreContext
from nearkin.tuning.calibration import Calibration
from nearkin.tuning.conformal import (
    MEAN_DISTANCE_K,
    NeighborStatistics,
    ResidualScaleModel,
    TargetScaler,
    compute_mean_distances,
    compute_nonconformity,
    map_score_quantiles,
)
from nearkin.tuning.cross_validation import CrossValidationRun, Fold, VoteParameters
from nearkin.tuning.folds import split_folds, split_leave_one_out
from nearkin.tuning.forward_distances import rescale_forward_distances
from nearkin.tuning.forward_selection import is_gain_significant
from nearkin.tuning.grid_search import (
    ALL_ROWS,
    FIRST_HALF,
    LARGE_ROW_COUNT,
    SECOND_HALF,
    LossGrid,
    build_split_masks,
)
from nearkin.tuning.near_duplicates import list_interpolating_weightings
from nearkin.tuning.permutation_importance import DeferredImportances, defer_permutation_importances
from nearkin.tuning.score_inflation import estimate_score_inflation
from nearkin.tuning.score_selection import (
    ScoreChoice,
    ScoredEncoding,
    compute_min_gain,
    search_score_choices,
)
from nearkin.tuning.score_sources import list_score_sources
from nearkin.tuning.settings import Settings, is_auto
from nearkin.tuning.tuning_targets import derive_tuning_targets
from nearkin.tuning.validation_results import ValidationResults, compute_placements

# With more rows, metric learning is reliable, and the unsupervised distance is not tried.
_MAX_UNSUPERVISED_ROWS = 1000
# A run must lower the loss by this fraction to replace the first, which is the best a priori.
_MIN_RELATIVE_GAIN = 0.02
# An encoder is fitted again on all rows if its fold held out more than this fraction of them.
_MIN_REFIT_FRACTION = 0.1
# With fewer rows, validation cannot tell whether trees help.
_MIN_THOROUGH_ROWS = 300
_ENCODER_SECONDS = 0.1


class TuningResult(NamedTuple):
    """The selected model, the encoded training rows, and the validation results."""

    encoder: Encoder
    encoded: EncodedRows
    # The rows that instance selection retains, and the number that it excludes per reason.
    reference_indices: Ints
    excluded_counts: dict[str, int]
    metric: tuple[str, float]
    parameters: VoteParameters
    calibration: Calibration | None
    scale_model: ResidualScaleModel | None
    k_curve: dict[str, AnyArray]
    # Its `row_ids` are indices into the tuner's `features`.
    validation: ValidationResults
    importances: DeferredImportances
    scores: AnyArray | None  # Out-of-fold, in the layout of `Encoder.compute_scores`.
    near_duplicate_group_count: int


class Tuner:
    """Selects a model. Unlike `targets.weights`, `sample_weights` excludes the class weights.

    With a `half_life`, rows are weighted by recency in fitting and in the vote, but not in a loss.
    """

    def __init__(
        self,
        features: FeatureTable,
        targets: Targets,
        sample_weights: Floats,
        input_count: int,
        settings: Settings,
        half_life: float | None = None,
    ) -> None:
        targets, self._training_targets, self._vote_targets, self._near_duplicate_group_count = (
            derive_tuning_targets(features, targets, half_life, settings.threads)
        )
        # A detected entity may recur in a query, whose scores would differ from its own rows'.
        if len(features) < _MIN_THOROUGH_ROWS or self._near_duplicate_group_count:
            settings = replace(settings, effort="fast")
        self._features, self._targets, self._sample_weights = features, targets, sample_weights
        self._input_count, self._settings, self._rng = input_count, settings, settings.create_rng()
        learn_options, has_trend = settings.list_learn_options(), any(settings.list_trend_weights())
        self._is_learning_optional = len(learn_options) > 1
        self._unsupervised_config = EncoderConfig(False, has_trend and not is_auto(settings.trend))
        self._configs = [EncoderConfig(learn_options[0], has_trend)]
        if self._is_learning_optional and len(features) <= _MAX_UNSUPERVISED_ROWS:
            self._configs.append(self._unsupervised_config)
        if not len(features.source_columns):  # Scorers give all coordinates of a table of blocks.
            self._configs = [EncoderConfig(False, has_trend)]
        self._score_sources = list_score_sources(features, targets, settings)
        self._fitted_folds: dict[EncoderConfig, list[Fold]] = {}
        self._final_encodings: dict[EncoderConfig, tuple[Encoder, EncodedRows]] = {}
        self._score_choices: dict[CrossValidationRun, tuple[ScoreChoice, ScoredEncoding]] = {}
        # Validation rows never fit a supervised encoder. With this flag, they are not indexed.
        self._exclude_validation_rows = (
            targets.groups is not None or targets.times is not None or settings.selects_instances
        )
        if any(map(self._is_fitted_per_fold, self._configs)):
            self._splits = split_folds(targets, self._rng)
        else:
            self._splits = [split_leave_one_out(targets, self._rng)]

    def compute_validation_loss(self, fold_count: int) -> float:
        """Instead of `tune`, return the preferred config's loss on the last `fold_count` folds."""
        self._splits = self._splits[-fold_count:]
        self._settings = replace(self._settings, effort="fast")
        return next(self._iterate_loss_grids(self._configs[0])).select_best()[0]

    def tune(self) -> TuningResult:
        features, targets = self._features, self._targets
        configs = self._configs if len(features.source_columns) else []
        grids = [grid for config in configs for grid in self._iterate_loss_grids(config)]
        for grid in grids[1:]:
            grid.min_gain = _MIN_RELATIVE_GAIN
        unscored_grids, grids = grids, grids + self._search_score_weights(self._configs[0])
        grid = self._select_grid(grids, ALL_ROWS)
        grid.extend_k_grid()
        if grid.is_signal_weak:
            grids = [grid]
            if grid.run.config.learn_distance and self._is_learning_optional:
                grids.insert(0, self._extend_unsupervised_grid(unscored_grids))
            grid = self._select_grid(grids, ALL_ROWS)
        run, parameters, calibration = grid.run, grid.select_best()[1], None
        if targets.class_count:
            calibration = self._fit_calibration(run, run.predict(parameters).means, slice(None))
        encoder, encoded = run.folds[0].encoder, run.folds[0].encoded
        choice, scored = self._score_choices.get(run, (None, None))
        distances = run.distances[:, : parameters.k]
        if is_refitted := self._needs_refit(run.config):
            prefitted = self._final_encodings.get(run.config)
            encoder, encoded = prefitted or self._fit_encoder(run.config)
            if choice:
                scored = self._fit_scores((encoder, encoded), None, choice)
                encoder, encoded = scored.apply_choice(choice)
            # Each encoder has its own unit of distance, and queries are measured in this one's.
            k = min(parameters.k, MEAN_DISTANCE_K)
            if targets.times is None:
                distances = run.compute_neighbor_distances(encoded, k)
            else:
                distances = rescale_forward_distances(run, k, encoded.embeddings, self._settings)
        _, scores, scale_model = self._score_validation_rows(run, parameters, ALL_ROWS, distances)
        # Forward folds have less data than the final encoder, so their scores are conservative.
        if scale_model and is_refitted and targets.times is None:
            scores *= estimate_score_inflation(run, parameters, scale_model, encoder, encoded)
        priors = encoder.distance_fractions + parameters.trend_weight * encoder.trend_fractions
        return TuningResult(
            encoder,
            encoded,
            *self._select_instances(np.arange(len(features)), encoder, encoded, run.metric),
            run.metric,
            parameters,
            calibration,
            scale_model,
            grid.compute_k_curve(parameters),
            self._cross_fit_halves(grids, scores),
            defer_permutation_importances(run, parameters, features, targets, priors),
            scored.get_scores(choice) if scored and choice else None,
            self._near_duplicate_group_count,
        )

    def _select_grid(self, grids: list[LossGrid], split: int) -> LossGrid:
        """Return the best grid. Forward validation needs significant evidence against a scorer's
        trend, which is the better one on most tables."""
        best, defaults = _select_best_grid(grids, split), [g for g in grids if g.has_score_trend]
        if (times := self._targets.times) is None or best.has_score_trend or not defaults:
            return best
        default = _select_best_grid(defaults, split)
        return best if is_gain_significant(best, default, split, times) else default

    def _iterate_loss_grids(self, config: EncoderConfig) -> Iterator[LossGrid]:
        """Cross-validate `config` with each metric."""
        fitted_folds, metrics = self._fit_folds(config), self._settings.list_metrics()
        self._fitted_folds[config] = fitted_folds
        # Metric learning optimizes the Euclidean distance.
        for metric in metrics[:1] if config.learn_distance else metrics:
            yield self._create_loss_grid(config, metric, fitted_folds)

    def _create_loss_grid(
        self,
        config: EncoderConfig,
        metric: tuple[str, float],
        fitted_folds: list[Fold],
        similar_grid: LossGrid | None = None,
    ) -> LossGrid:
        settings, targets, folds = self._settings, self._targets, []
        for fold in fitted_folds:
            selected = self._select_instances(fold.train_indices, *fold[:2], metric)[0]
            folds.append(fold._replace(train_indices=selected))
        exclude_self = not self._exclude_validation_rows
        run = CrossValidationRun(config, metric, folds, self._vote_targets, exclude_self, settings)
        if self._near_duplicate_group_count:
            return LossGrid(run, targets, settings, list_interpolating_weightings)
        return LossGrid(run, targets, settings, similar_grid=similar_grid)

    def _fit_scores(
        self,
        base: tuple[Encoder, EncodedRows],
        row_indices: Ints | None,
        choice: ScoreChoice | None = None,
    ) -> ScoredEncoding:
        """Fit the sources that `choice` uses, or all, on `row_indices` or on all rows."""
        sources = [
            source if choice is None or choice.is_used(index) else None
            for index, source in enumerate(self._score_sources)
        ]
        is_provisional = choice is None and self._needs_refit(self._configs[0])
        rng, threads = self._rng.spawn(1)[0], self._settings.threads
        context = ScoreContext(self._input_count, rng, threads, is_provisional)
        # A query's trend is fitted on the last time block. If that block's residuals were from a
        # trend without it, the neighbors would add its level shift a second time.
        is_forward_regression = self._targets.times is not None and not self._targets.class_count
        targets = self._vote_targets if is_forward_regression else self._training_targets
        rows = self._features, targets, row_indices
        return ScoredEncoding.fit_sources(base, sources, *rows, context)

    def _search_score_weights(self, config: EncoderConfig) -> list[LossGrid]:
        """Return the grids of `config` with scores added, under each choice that was tried."""
        if not self._score_sources:
            return []
        folds = self._fitted_folds.get(config) or self._fit_folds(config)
        grids: list[LossGrid] = []
        metric = self._settings.list_metrics()[0]
        encodings = [
            self._fit_scores(fold[:2], split.fit_indices)
            for fold, split in zip(folds, self._splits, strict=True)
        ]

        def compute_loss(choice: ScoreChoice) -> float:
            if not any(map(choice.is_used, range(len(choice.weights)))):
                return np.inf  # That is the run without scores.
            pairs = zip(folds, encodings, strict=True)
            scored = [Fold(*encoding.apply_choice(choice), *fold[2:]) for fold, encoding in pairs]
            # Trees of another weight change the distance little, unlike a block.
            is_similar = bool(grids) and not self._features.table.blocks
            grid = self._create_loss_grid(config, metric, scored, grids[0] if is_similar else None)
            grids.append(grid)
            grid.min_gain = compute_min_gain(choice, self._score_sources, len(grid.run.y_true))
            self._score_choices[grid.run] = choice, encodings[0]
            return grid.select_best()[0] * (1 + grid.min_gain)

        trend_sources = [
            index
            for index, fits in enumerate(zip(*(e.fits for e in encodings), strict=True))
            if config.use_trend and all(fit and fit.trend for fit in fits)
        ]
        best = search_score_choices(self._score_sources, trend_sources, compute_loss)
        is_large = len(self._features) >= LARGE_ROW_COUNT
        if is_large and config.learn_distance and self._settings.is_thorough:
            compute_loss(best._replace(is_truncated=True))
        return grids

    def _extend_unsupervised_grid(self, grids: list[LossGrid]) -> LossGrid:
        """Return the extended grid of the unsupervised distance, for a table with a weak signal.

        A metric learned from noise sorts the training rows by target, which biases even a large k.
        """
        grid = grids[1] if grids[1:] else next(self._iterate_loss_grids(self._unsupervised_config))
        grid.extend_k_grid()
        return grid

    def _select_instances(
        self, indices: Ints, encoder: Encoder, encoded: EncodedRows, metric: tuple[str, float]
    ) -> tuple[Ints, dict[str, int]]:
        """Apply `clean` and `condense`. Return the retained `indices` and the excluded counts."""
        settings, targets = self._settings, self._targets
        steps = [("doubtful", select_clean_rows)] * bool(settings.clean)
        steps += [("condensed", select_prototypes)] * bool(settings.condense)
        if steps and encoder.trend:
            detrended = encoder.trend.remove_trend(targets.values, encoded.trends)
            targets = replace(targets, values=detrended)
        excluded_counts = {}
        for reason, select_rows in steps:
            if (row_count := len(indices)) > 1:
                candidates = encoded.embeddings[indices], targets.take_rows(indices)
                indices = indices[select_rows(*candidates, metric, settings.threads)]
            excluded_counts[reason] = row_count - len(indices)
        return indices, excluded_counts

    def _is_fitted_per_fold(self, config: EncoderConfig) -> bool:
        is_supervised = any(config) or self._settings.get_select_count() is not None
        has_scores = bool(self._score_sources) and config == self._configs[0]
        return is_supervised or has_scores or self._exclude_validation_rows

    def _needs_refit(self, config: EncoderConfig) -> bool:
        withheld_fraction = 1 - len(self._splits[0].fit_indices) / len(self._features)
        is_fold_large = self._targets.times is not None or withheld_fraction > _MIN_REFIT_FRACTION
        return is_fold_large and self._is_fitted_per_fold(config)

    def _fit_encoder(
        self,
        config: EncoderConfig,
        row_indices: Ints | None = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Encoder, EncodedRows]:
        """Fit an encoder on `row_indices` or on all rows, and encode all rows."""
        features, targets, settings = self._features, self._training_targets, self._settings
        if row_indices is not None:
            features, targets = features.take_rows(row_indices), targets.take_rows(row_indices)
        select_count, components = settings.get_select_count(), settings.get_pca_components()
        options = EncoderOptions(
            settings.scale, settings.metric, select_count, components, settings.is_thorough
        )
        rng = rng or self._rng
        encoder = fit_encoder(features, targets, self._input_count, config, options, rng)
        return encoder, encoder.transform(self._features, settings.threads)

    def _fit_folds(self, config: EncoderConfig) -> list[Fold]:
        row_count, rng = len(self._features), self._rng
        if not self._is_fitted_per_fold(config):
            encoder, encoded = self._fit_encoder(config)
            predicted = np.concatenate([split.validation_indices for split in self._splits])
            return [Fold(encoder, encoded, predicted, rng.permutation(row_count))]
        is_parallel = self._settings.is_thorough and config.learn_distance
        encodings, folds = self._fit_encoders_in_parallel(config) if is_parallel else [], []
        for index, (fit_indices, validation_indices) in enumerate(self._splits):
            indexed = rng.permutation(fit_indices if self._exclude_validation_rows else row_count)
            encoding = encodings[index] if encodings else self._fit_encoder(config, fit_indices)
            folds.append(Fold(*encoding, validation_indices, indexed))
        return folds

    def _fit_encoders_in_parallel(self, config: EncoderConfig) -> list[tuple[Encoder, EncodedRows]]:
        """Return each fold's encoding. The final one is nearly always used, so fit it too."""
        row_sets: list[Ints | None] = [split.fit_indices for split in self._splits]
        row_sets += [None] * self._needs_refit(config)
        tasks = list(zip(row_sets, self._rng.spawn(len(row_sets)), strict=True))
        job = ParallelJob(len(tasks) * _ENCODER_SECONDS, self._settings.threads)
        encodings = job.map_tasks(lambda task: self._fit_encoder(config, *task), tasks)
        if row_sets[-1] is None:
            self._final_encodings[config] = encodings.pop()
        return encodings

    def _cross_fit_halves(self, grids: list[LossGrid], final_scores: Floats) -> ValidationResults:
        """Predict and score each half of the validation rows with the other half's parameters.

        The best of hundreds of candidates has an optimistic bias on the rows that selected it.
        """
        row_indices, y_true = grids[0].run.validation_indices, grids[0].run.y_true
        y_pred, scores = np.empty_like(y_true), np.empty(len(y_true))
        weights = self._sample_weights[row_indices]
        placements = probabilities = None
        if class_count := self._targets.class_count:
            placements, probabilities = np.empty(len(y_true)), np.empty((len(y_true), class_count))
        for half in (FIRST_HALF, SECOND_HALF):
            grid, is_test = self._select_grid(grids, half), ~build_split_masks(len(y_true))[half]
            run, parameters = grid.run, grid.select_best(half)[1]
            distances = run.distances[:, : parameters.k]
            predictions, raw, _ = self._score_validation_rows(run, parameters, half, distances)
            if placements is not None and probabilities is not None:
                vote_fractions = run.predict(parameters).means
                placements[is_test] = compute_placements(vote_fractions, y_true, weights)[is_test]
                calibration = self._fit_calibration(run, vote_fractions, ~is_test)
                test_votes = vote_fractions[is_test], predictions[is_test]
                probabilities[is_test] = calibration.transform_votes(*test_votes)
            y_pred[is_test] = predictions[is_test]
            scores[is_test] = map_score_quantiles(raw[is_test], raw[~is_test], final_scores)
        if self._targets.times is not None:
            # The halves are different periods, so they are not exchangeable. The mapping would give
            # the maximum score to every row that exceeds the range of the other half.
            scores = final_scores
        return ValidationResults(
            row_indices, y_true, y_pred, weights, scores, placements, probabilities
        )

    def _fit_calibration(
        self, run: CrossValidationRun, vote_fractions: Floats, selection: AnyArray | slice
    ) -> Calibration:
        """Fit on the validation rows in `selection`."""
        weights = self._targets.weights[run.validation_indices[selection]]
        y_true = run.y_true[selection]
        return Calibration.fit(vote_fractions[selection], y_true, weights / weights.sum())

    def _score_validation_rows(
        self, run: CrossValidationRun, parameters: VoteParameters, split: int, distances: Floats
    ) -> tuple[AnyArray, Floats, ResidualScaleModel | None]:
        """Return predictions, nonconformity scores and a scale model that is fitted on `split`."""
        y_true, mean_distances = run.y_true, compute_mean_distances(distances)
        if self._targets.class_count:
            vote_fractions, y_pred = run.predict(parameters)
            true_fractions = vote_fractions[np.arange(len(y_true)), y_true, None]
            return y_pred, compute_nonconformity(true_fractions, mean_distances)[:, 0], None
        scaler, mask = TargetScaler.from_targets(y_true), build_split_masks(len(y_true))[split]
        statistics = run.compute_statistics(parameters, scaler)
        statistics = statistics._replace(mean_distances=mean_distances)
        split_statistics = NeighborStatistics(*(column[mask] for column in statistics))
        weights = self._sample_weights[run.validation_indices[mask]]
        scale_model = ResidualScaleModel.fit(split_statistics, y_true[mask], weights, scaler)
        residuals = np.abs(y_true - statistics.predictions)
        return statistics.predictions, residuals / scale_model.predict(statistics), scale_model


def _select_best_grid(grids: list[LossGrid], split: int) -> LossGrid:
    # With a weak signal all losses are close to the baseline's, and no run is preferred a priori.
    has_prior = not any(grid.is_signal_weak for grid in grids)
    losses = [grid.select_best(split)[0] * (1 + has_prior * grid.min_gain) for grid in grids]
    return grids[int(np.argmin(losses))]

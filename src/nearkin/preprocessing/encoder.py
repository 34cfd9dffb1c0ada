"""Composes the preprocessing steps into one map from imputed rows to embeddings and trends."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.kernels.simd import pad_to_vector
from nearkin.parallel import ParallelJob
from nearkin.preprocessing.additive_model import Trend, fit_additive_model, fit_trend
from nearkin.preprocessing.basis_expansion import BasisExpansion, LookupTable
from nearkin.preprocessing.feature_table import (
    ColumnSelector,
    FeatureTable,
    Targets,
    sample_row_indices,
)
from nearkin.preprocessing.nca import fit_nca
from nearkin.preprocessing.score_coordinates import ScoreBlock, append_scores, compute_scores
from nearkin.preprocessing.transforms import (
    OneHotEncoder,
    Passthrough,
    PcaProjection,
    compute_std,
    fit_scaler,
)

# Limits on the row sample of the supervised fit, which is smaller for a wide table.
_MAX_FIT_ROWS, _MAX_FIT_ELEMENTS, _MIN_FIT_ROWS = 100_000, 50_000_000, 2000
# The rows that estimate each column's fraction of an unsupervised distance.
_VARIANCE_SAMPLE_SIZE = 5000
_SECONDS_PER_ELEMENT, _MAX_BLOCK_ELEMENTS = 3e-8, 1 << 20


class TransformStep(Protocol):
    def transform(self, features: FeatureTable) -> FeatureTable: ...


class EncoderConfig(NamedTuple):
    """What the encoder learns from the target. The tuner chooses it."""

    learn_distance: bool
    use_trend: bool


class EncoderOptions(NamedTuple):
    """The user's settings that affect the encoder."""

    scale: str
    metric: str
    select_count: int | None
    pca_components: int | float | None
    is_thorough: bool = False


class EncodedRows(NamedTuple):
    embeddings: AnyArray
    trends: Floats  # Zeros if the encoder has no trend.


def apply_steps(steps: list[TransformStep], features: FeatureTable) -> FeatureTable:
    for step in steps:
        features = step.transform(features)
    return features


@dataclass(frozen=True)
class Encoder:
    """Applies `shared_steps`, then `unsupervised_steps` or, if that is None, `lookup_table`.

    `score_blocks` append coordinates to the result, and one of them may replace the trends.
    """

    shared_steps: list[TransformStep]
    unsupervised_steps: list[TransformStep] | None
    lookup_table: LookupTable | None  # Its first output is the trend.
    trend: Trend | None
    # Each input column's fraction of the variance of the embeddings, and of the trends.
    distance_fractions: Floats
    trend_fractions: Floats
    score_blocks: tuple[ScoreBlock, ...] = ()

    def compute_scores(self, features: FeatureTable) -> AnyArray:
        """Return the scores that imputed `features` have as queries."""
        return compute_scores(self.score_blocks, apply_steps(self.shared_steps, features))

    def transform(
        self, features: FeatureTable, threads: int | None, scores: AnyArray | None = None
    ) -> EncodedRows:
        """Encode imputed `features`, in parallel blocks. `scores` replaces `compute_scores`."""

        row_count = len(features)

        def transform_rows(rows: slice) -> EncodedRows:
            block = features.take_rows(rows) if row_count > 1 else features
            block = apply_steps(self.shared_steps, block)
            encoded, blocks = self._transform_block(block), self.score_blocks
            if not blocks:
                return encoded
            block_scores = compute_scores(blocks, block) if scores is None else scores[rows]
            return EncodedRows(*append_scores(blocks, block_scores, *encoded))

        first_row = transform_rows(slice(1))
        if row_count == 1:
            return first_row
        embeddings, trends = (np.empty((row_count, *a.shape[1:]), a.dtype) for a in first_row)
        row_size = len(features.source_columns) + embeddings.shape[1]
        job = ParallelJob(row_count * row_size * _SECONDS_PER_ELEMENT, threads)
        block_size = max(1, min(_MAX_BLOCK_ELEMENTS // row_size, -(-row_count // job.threads)))

        def encode_block(start: int) -> None:
            rows = slice(start, start + block_size)
            embeddings[rows], trends[rows] = transform_rows(rows)

        job.run(encode_block, range(0, row_count, block_size))
        return EncodedRows(embeddings, trends)

    def truncate_embedding(self, embeddings: AnyArray, variance_fraction: float) -> Encoder:
        """Keep the principal components of a learned map that have `variance_fraction`.

        `embeddings` is a sample of its output.
        """
        if not self.lookup_table or self.unsupervised_steps is not None:
            return self
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(embeddings.T)))
        count = np.count_nonzero(variances.cumsum() >= (1 - variance_fraction) * variances.sum())
        table, leading_axes = self.lookup_table, axes[:, ::-1][:, : max(count, 1)]
        output_count = 1 + leading_axes.shape[1]
        vectors = np.zeros((len(table.vectors), pad_to_vector(output_count)))
        vectors[:, 0] = table.vectors[:, 0]
        vectors[:, 1:output_count] = table.vectors[:, 1 : table.output_count] @ leading_axes
        table = replace(table, vectors=vectors, output_count=output_count)
        return replace(self, lookup_table=table)

    def _transform_block(self, features: FeatureTable) -> EncodedRows:
        zeros = np.zeros((len(features), 1))
        outputs = self.lookup_table.transform(features.table) if self.lookup_table else zeros
        if self.unsupervised_steps is None:
            return EncodedRows(outputs[:, 1:].astype(np.float32), outputs[:, 0])
        embeddings = apply_steps(self.unsupervised_steps, features).table.numbers
        # Without any column, all rows are equidistant.
        return EncodedRows(embeddings if embeddings.shape[1] else zeros, outputs[:, 0])


class _SupervisedFit(NamedTuple):
    lookup_table: LookupTable
    trend: Trend | None
    # Per column of the feature table.
    distance_variances: Floats
    trend_variances: Floats


def _fit_supervised(
    features: FeatureTable,
    targets: Targets,
    config: EncoderConfig,
    scale: str,
    rng: np.random.Generator,
    is_thorough: bool = False,
) -> _SupervisedFit:
    max_rows = max(_MIN_FIT_ROWS, _MAX_FIT_ELEMENTS // len(features.source_columns))
    if len(features) > (max_rows := min(_MAX_FIT_ROWS, max_rows)):
        rows = sample_row_indices(len(features), max_rows, rng)
        features, targets = features.take_rows(rows), targets.take_rows(rows)
    expansion, trend = BasisExpansion(features, targets, scale, rng), None
    if targets.class_count:
        additive = fit_additive_model(expansion, targets)
    else:
        trend, additive = fit_trend(expansion, targets, allow_log_link=config.use_trend)
        targets = replace(targets, values=trend.standardize_targets(targets.values))
    matrix, slopes = additive.slopes[:, :0], additive.slopes[:, 0]
    if config.learn_distance:
        matrix, slopes = fit_nca(expansion, targets, additive, config.use_trend, rng, is_thorough)
    slopes = slopes[:, None] * config.use_trend
    table = expansion.build_lookup_table(np.hstack([slopes, matrix]))
    variances = expansion.compute_variances(matrix), expansion.compute_variances(slopes)
    if not (trend and config.use_trend):
        return _SupervisedFit(table, None, *variances)
    trends = expansion.matrix @ slopes.astype(np.float32)
    return _SupervisedFit(table, trend.fit_clip_range(trends), *variances)


def fit_encoder(
    features: FeatureTable,
    targets: Targets,
    input_count: int,
    config: EncoderConfig,
    options: EncoderOptions,
    rng: np.random.Generator,
) -> Encoder:
    """Fit every step to imputed `features`, which derive from `input_count` input columns."""
    shared_steps: list[TransformStep] = []
    steps: list[TransformStep] = [Passthrough()]
    table, trend, trend_fractions, pca = None, None, np.zeros(input_count), None
    if not len(sources := np.unique(features.source_columns)):
        return Encoder(shared_steps, steps, table, trend, np.zeros(input_count), trend_fractions)
    if options.select_count and options.select_count < len(sources):
        pilot_config = EncoderConfig(learn_distance=True, use_trend=False)
        pilot = _fit_supervised(features, targets, pilot_config, "auto", rng)
        importances = np.bincount(features.source_columns, pilot.distance_variances)[sources]
        order = np.argsort(-importances, kind="stable")
        shared_steps.append(ColumnSelector(sources[order[: options.select_count]]))
        features = apply_steps(shared_steps, features)
    if options.metric != "hamming" and (options.pca_components or not config.learn_distance):
        steps = [fit_scaler(features, options.scale), OneHotEncoder.fit(features)]
    if options.pca_components:
        features = apply_steps(steps, features)
        pca = PcaProjection.fit(features, options.pca_components)
        features, shared_steps, steps = pca.transform(features), [*shared_steps, *steps, pca], []

    def attribute_variances(source_columns: Ints, variances: Floats) -> Floats:
        if pca is None:
            totals = np.bincount(source_columns, variances, input_count)
        else:
            totals = pca.attribute_importance(variances, input_count)
        return totals / (totals.sum() or 1)

    if config.learn_distance or config.use_trend:
        fit = _fit_supervised(features, targets, config, options.scale, rng, options.is_thorough)
        table, trend = fit.lookup_table, fit.trend
        trend_fractions = attribute_variances(features.source_columns, fit.trend_variances)
        if config.learn_distance:
            fractions = attribute_variances(features.source_columns, fit.distance_variances)
            return Encoder(shared_steps, None, table, trend, fractions, trend_fractions)
    rows = sample_row_indices(len(features), _VARIANCE_SAMPLE_SIZE, rng)
    sample = apply_steps(steps, features.take_rows(rows))
    numbers = sample.table.numbers
    if options.metric == "hamming":
        variances = (numbers != rng.permutation(numbers)).mean(axis=0)
    else:
        variances = (numbers / compute_std(numbers)).var(axis=0)
    fractions = attribute_variances(sample.source_columns, variances)
    return Encoder(shared_steps, steps, table, trend, fractions, trend_fractions)

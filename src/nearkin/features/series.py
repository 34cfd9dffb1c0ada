"""The built-in extractor for series, after MiniROCKET (Dempster, Schmidt and Webb, 2021).

Most features are the fraction of a dilated convolution's outputs that exceed a threshold. Such a
fraction needs no common length, so series are neither padded nor resampled.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.features.batch_extractor import BatchExtractor, inspect_sample
from nearkin.features.decoding.sources import Source, UnreadableCellError
from nearkin.features.previews import encode_curve
from nearkin.features.series_kernels import (
    FILTER_LENGTH,
    THRESHOLD_COUNT,
    compute_exceedance_fractions,
)
from nearkin.formatting import pluralize
from nearkin.storage.field_reader import FieldReader
from nearkin.tables.extraction import Cell

MAX_SERIES_VALUES = 10_000_000
_DILATIONS_PER_PATTERN = 9
_MAX_DILATION = 4096
_MAX_MIXED_CHANNELS = 9
# Each threshold is a quantile of the pooled outputs for this many series, cut to this length.
_THRESHOLD_SAMPLE_SIZE, _THRESHOLD_SAMPLE_LENGTH = 4, 1 << 16
# Channels share this many segment means, which record the level over time.
_SEGMENT_COUNT, _MIN_SEGMENTS_PER_CHANNEL = 32, 4
# Standardized values are clipped, so that no convolution overflows float32.
_MAX_MAGNITUDE = 1e6
_GOLDEN_RATIO = (1 + 5**0.5) / 2

# The 84 zero-sum filters with three taps of 2 and six of -1, each used with several dilations.
_TAPS = np.tile(
    np.array(
        [
            [2 if tap in positive_taps else -1 for tap in range(FILTER_LENGTH)]
            for positive_taps in combinations(range(FILTER_LENGTH), 3)
        ],
        np.float32,
    ),
    (_DILATIONS_PER_PATTERN, 1),
)
_FILTER_COUNT = len(_TAPS)


@dataclass(frozen=True, eq=False)
class SeriesExtractor(BatchExtractor):
    channel_axis: int  # Of a 2-D cell. The other axis is used if only it fits the channel count.
    means: Floats  # Per channel, like `scales`.
    scales: Floats
    dilations: Ints  # Per filter.
    mixtures: AnyArray  # `[filter, channel]`: the weights of the channels that a filter sums.
    thresholds: AnyArray  # `[filter, threshold]`

    type_name = "series"
    needs_scaling = True
    batch_size = 8
    seconds_per_cell = 2e-4

    @classmethod
    def fit(cls, cells: Sequence[Cell], rng: np.random.Generator) -> Self:
        channel_axis, channel_count = _infer_channels(cells)
        sample = inspect_sample(
            cells,
            lambda source: _read_series(source, channel_axis, channel_count)[
                :, :_THRESHOLD_SAMPLE_LENGTH
            ].copy(),
            rng,
        ) or [np.zeros((channel_count, 1))]
        means, scales = _compute_channel_statistics(np.hstack(sample))
        sample = [_standardize(series, means, scales) for series in sample]
        dilations = _choose_dilations(np.median([series.shape[1] for series in sample]), rng)
        mixtures = _draw_mixtures(channel_count, rng)
        thresholds = _fit_thresholds(sample, mixtures, dilations, rng)
        return cls(channel_axis, means, scales, dilations, mixtures, thresholds)

    @property
    def feature_count(self) -> int:
        return self.thresholds.size + len(self.means) * (self._segment_count + 3) + 1

    @property
    def _segment_count(self) -> int:
        return max(_SEGMENT_COUNT // len(self.means), _MIN_SEGMENTS_PER_CHANNEL)

    def reduce_source(self, source: Source, with_preview: bool) -> tuple[AnyArray, bytes]:
        series = _read_series(source, self.channel_axis, len(self.means))
        series = _standardize(series, self.means, self.scales)
        fractions, _ = _apply_filters(series, self.mixtures, _TAPS, self.dilations, self.thresholds)
        # The filters sum to zero, so they ignore the level. arcsinh limits the effect of outliers.
        summary = np.arcsinh(_summarize_channels(series, self._segment_count))
        features = np.concatenate([fractions.ravel(), summary.ravel(), [np.log(series.shape[1])]])
        return features, encode_curve(series) if with_preview else b""

    def serialize(self) -> dict[str, Any]:
        return {
            "channel_axis": self.channel_axis,
            "means": self.means,
            "scales": self.scales,
            "dilations": self.dilations,
            "mixtures": self.mixtures,
            "thresholds": self.thresholds,
        }

    @classmethod
    def deserialize(cls, reader: FieldReader) -> Self:
        means = reader.read_floats("means", None)
        reader.check_field(len(means), "means", "is empty")
        return cls(
            reader.read_int("channel_axis", 0, 1),
            means,
            reader.read_floats("scales", len(means), low=np.nextafter(0, 1)),
            reader.read_ints("dilations", _FILTER_COUNT, low=1, below=_MAX_DILATION + 1),
            reader.read_floats("mixtures", _FILTER_COUNT, len(means), dtypes=["float32"]),
            reader.read_floats("thresholds", _FILTER_COUNT, THRESHOLD_COUNT, dtypes=["float32"]),
        )


def _infer_channels(cells: Sequence[Cell]) -> tuple[int, int]:
    """Return the axis whose size varies least between cells, else the shorter, and its size."""
    arrays = [cell for cell in cells if isinstance(cell, np.ndarray) and cell.size]
    shapes = [array.shape for array in arrays if array.ndim == 2]
    if 2 * len(shapes) <= len(arrays):
        return 0, 1
    modes = [Counter(sizes).most_common(1)[0] for sizes in zip(*shapes, strict=True)]
    # A few cells with a wrong channel count must not make the time axis look more constant.
    is_constant = [count >= 0.75 * max(modes[0][1], modes[1][1]) for _, count in modes]
    axis = min((0, 1), key=lambda axis: (not is_constant[axis], modes[axis][0]))
    return axis, modes[axis][0]


def _read_series(source: Source, channel_axis: int, channel_count: int) -> Floats:
    """Return `[channel, step]`. Missing values are interpolated, and dropped at both ends."""
    if not isinstance(source, np.ndarray):
        raise UnreadableCellError("is a file, not a list or an array")
    if source.size > MAX_SERIES_VALUES:
        raise UnreadableCellError(f"exceeds the limit of {MAX_SERIES_VALUES:,} values")
    series = source.T if source.ndim == 2 and channel_axis else np.atleast_2d(source)
    if source.ndim == 2 and len(series) != channel_count:
        series = series.T
    if series.ndim != 2 or len(series) != channel_count:
        raise UnreadableCellError(
            f"has shape {source.shape}, but the column's series have "
            f"{pluralize(channel_count, 'channel')}"
        )
    series = series.astype(np.float64)
    return series if np.isfinite(series).all() else _interpolate_missing(series)


def _interpolate_missing(series: Floats) -> Floats:
    """A channel without any value stays NaN."""
    if np.isinf(series).any():
        raise UnreadableCellError("holds infinity")
    known_steps = np.flatnonzero(~np.isnan(series).all(axis=0))
    if not len(known_steps):
        raise UnreadableCellError("holds only missing values")
    series = series[:, known_steps[0] : known_steps[-1] + 1]
    for channel in series:
        is_missing = np.isnan(channel)
        if not is_missing.all():
            channel[is_missing] = np.interp(
                np.flatnonzero(is_missing), np.flatnonzero(~is_missing), channel[~is_missing]
            )
    return series


def _compute_channel_statistics(values: Floats) -> tuple[Floats, Floats]:
    """Return each channel's mean and standard deviation, without its extreme percentiles."""
    means, scales = np.zeros(len(values)), np.ones(len(values))
    for index, channel in enumerate(values):
        if len(known := channel[~np.isnan(channel)]):
            clipped = np.clip(known, *np.quantile(known, [0.01, 0.99], method="nearest"))
            known = clipped if clipped.min() < clipped.max() else known
            magnitude = abs(known).max() or 1.0  # Squares of the raw values could overflow.
            means[index] = (known / magnitude).mean() * magnitude
            scales[index] = (known / magnitude).std() * magnitude or magnitude
    return means, scales


def _standardize(series: Floats, means: Floats, scales: Floats) -> AnyArray:
    with np.errstate(over="ignore"):
        values = (series - means[:, None]) / scales[:, None]
    values[np.isnan(values)] = 0
    return values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).astype(np.float32, order="C")


def _choose_dilations(length: float, rng: np.random.Generator) -> Ints:
    """Return log-uniform dilations, the largest of which spans a series of `length`."""
    max_dilation = np.clip((length - 1) / (FILTER_LENGTH - 1), 1, _MAX_DILATION)
    return (max_dilation ** rng.random(_FILTER_COUNT)).astype(np.int64)


def _draw_mixtures(channel_count: int, rng: np.random.Generator) -> AnyArray:
    """Give each filter a log-uniform number of channels, with random signs."""
    if channel_count == 1:
        return np.ones((_FILTER_COUNT, 1), np.float32)
    counts = (min(channel_count, _MAX_MIXED_CHANNELS) + 1) ** rng.random((_FILTER_COUNT, 1))
    ranks = rng.random((_FILTER_COUNT, channel_count)).argsort(axis=1)
    return ((ranks + 1 <= counts) * rng.choice([-1, 1], ranks.shape)).astype(np.float32)


def _fit_thresholds(
    sample: list[AnyArray], mixtures: AnyArray, dilations: Ints, rng: np.random.Generator
) -> AnyArray:
    thresholds = np.zeros((_FILTER_COUNT, THRESHOLD_COUNT), np.float32)
    # A low-discrepancy sequence spreads the quantiles of each filter, and of all filters, evenly.
    quantiles = (np.arange(1, thresholds.size + 1) * _GOLDEN_RATIO % 1).reshape(thresholds.shape)
    for index in range(_FILTER_COUNT):
        parameters: list[AnyArray] = [
            array[index : index + 1] for array in (mixtures, _TAPS, dilations, thresholds)
        ]
        sample_indices = rng.integers(len(sample), size=_THRESHOLD_SAMPLE_SIZE)
        outputs = [_apply_filters(sample[i], *parameters)[1] for i in sample_indices]
        pooled = np.sort(np.concatenate(outputs))
        thresholds[index] = pooled[(quantiles[index] * len(pooled)).astype(np.intp)]
    # With the offset, no threshold is a training series' output, and rounding cannot decide a tie.
    return thresholds + rng.normal(0, 1e-3, thresholds.shape).astype(np.float32)


def _apply_filters(
    series: AnyArray, mixtures: AnyArray, taps: AnyArray, dilations: Ints, thresholds: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Return the exceedance fractions, and the outputs of the last filter."""
    padded = np.zeros(series.shape[1] + (FILTER_LENGTH - 1) * int(dilations.max()), np.float32)
    outputs, fractions = np.empty(series.shape[1], np.float32), np.empty_like(thresholds)
    compute_exceedance_fractions(
        series, mixtures, taps, dilations, thresholds, padded, outputs, fractions
    )
    return fractions, outputs


def _summarize_channels(series: AnyArray, segment_count: int) -> AnyArray:
    """Return each channel's segment means, minimum, maximum and standard deviation."""
    bounds = np.arange(segment_count + 1) * series.shape[1] // segment_count
    # For an empty segment, `reduceat` returns the value at its start.
    means = np.add.reduceat(series, bounds[:-1], axis=1) / np.maximum(bounds[1:] - bounds[:-1], 1)
    return np.column_stack([means, series.min(axis=1), series.max(axis=1), series.std(axis=1)])

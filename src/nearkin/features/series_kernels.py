"""The dilated convolutions of the series extractor. All float arrays are float32."""

import numpy as np

from nearkin.array_types import AnyArray, Ints
from nearkin.kernels.jit import jit_inline, kernel

FILTER_LENGTH = 9
THRESHOLD_COUNT = 4


@jit_inline
def _mix_channels(series: AnyArray, weights: AnyArray, mixed: AnyArray) -> None:
    for step in range(len(mixed)):
        mixed[step] = 0
    for channel in range(len(series)):
        weight, values = weights[channel], series[channel]
        if weight != 0:
            for step in range(len(mixed)):
                mixed[step] += weight * values[step]


@jit_inline
def _convolve(values: AnyArray, taps: AnyArray, dilation: int, outputs: AnyArray) -> None:
    for step in range(len(outputs)):
        total = np.float32(0)
        for tap in range(FILTER_LENGTH):
            total += taps[tap] * values[step + tap * dilation]
        outputs[step] = total


@jit_inline
def _count_exceedances(outputs: AnyArray, thresholds: AnyArray, fractions: AnyArray) -> None:
    """One pass with `THRESHOLD_COUNT` 32-bit counters, which LLVM vectorizes."""
    first = second = third = fourth = np.int32(0)
    for step in range(len(outputs)):
        first = np.int32(first + (outputs[step] > thresholds[0]))
        second = np.int32(second + (outputs[step] > thresholds[1]))
        third = np.int32(third + (outputs[step] > thresholds[2]))
        fourth = np.int32(fourth + (outputs[step] > thresholds[3]))
    fractions[0], fractions[1] = first / len(outputs), second / len(outputs)
    fractions[2], fractions[3] = third / len(outputs), fourth / len(outputs)


@kernel
def compute_exceedance_fractions(
    series: AnyArray,
    mixtures: AnyArray,
    taps: AnyArray,
    dilations: Ints,
    thresholds: AnyArray,
    padded: AnyArray,
    outputs: AnyArray,
    fractions: AnyArray,
) -> None:
    """Set `fractions[f, t]` to the fraction of filter `f`'s outputs above `thresholds[f, t]`.

    A filter convolves a weighted sum of the channels of `series[channel, step]`. With one channel,
    all filters use the first weight. Odd filters skip the outputs that depend on the zero padding,
    unless all do. `padded` holds zeros: one per step, and the padding of the largest dilation on
    both sides. `outputs` has one element per step, and receives those of the last filter.
    """
    length = series.shape[1]
    start = (len(padded) - length) // 2
    for index in range(len(dilations)):
        if index == 0 or len(series) > 1:
            _mix_channels(series, mixtures[index], padded[start : start + length])
        padding = FILTER_LENGTH // 2 * dilations[index]
        _convolve(padded[start - padding :], taps[index], dilations[index], outputs)
        margin = padding if index % 2 and length > 2 * padding else 0
        _count_exceedances(outputs[margin : length - margin], thresholds[index], fractions[index])

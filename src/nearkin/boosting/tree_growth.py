"""The kernels of one boosting round: gradients, row sampling, split search and leaf values.

Splits are searched on a sample of the rows that favors large gradients (minimal variance sampling),
and on a random projection of the classes' gradients (SketchBoost). Statistics are quantized, and
two share one int64, so a histogram update is one integer addition and subtraction is exact. Plane
0 holds the hessian in its low half and a gradient in its high half. Plane 1 holds two gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Bytes, Floats, Ints, Words
from nearkin.boosting.ensemble import find_leaves
from nearkin.kernels.jit import jit_helper, jit_inline, kernel

SQUARED_LOSS, POISSON_LOSS, LOGISTIC_LOSS, SOFTMAX_LOSS = range(4)
# Each tree merges adjacent bins, at a random offset, to at most this many. The search is then
# faster, and the ensemble smoother.
HISTOGRAM_SIZE = 64
# No bin exceeds this threshold, so it disables a split.
_NO_SPLIT = 255
# The sampling probability is proportional to a row's gradient plus this fraction of the mean one.
_SAMPLING_FLOOR = 0.3
# The limit on a Newton step, which can be huge where the hessian vanishes.
_MAX_STEP = 4.0
_QUANTIZED_TOTAL = 2.0**29


class Problem(NamedTuple):
    """The training rows are the first `len(weights)` rows of `bins`. The others are held out."""

    bins: Bytes  # Features x rows.
    bin_counts: Ints
    bin_shifts: Ints  # Per feature, the log2 of the number of bins that a histogram merges.
    targets: AnyArray  # Outputs x rows.
    weights: AnyArray
    uniforms: AnyArray  # Random numbers in [0, 1), twice as many as training rows.
    loss: int
    learning_rate: float
    l2_penalty: float
    sample_fraction: float


class Workspace(NamedTuple):
    # Outputs x rows: the sum of the trees for `SQUARED_LOSS`, and otherwise its exponential.
    predictions: AnyArray
    gradients: AnyArray  # Outputs x training rows, weighted and negated.
    hessians: AnyArray
    magnitudes: AnyArray  # Per training row.
    sample_rows: Words
    sample_leaves: Words  # The leaf of each sampled row, times `HISTOGRAM_SIZE`.
    updated_samples: Words  # The samples that moved to a new leaf at the last split.
    statistics: AnyArray  # (2 x planes) x samples.
    packed: Ints  # Planes x samples.
    histograms: Ints  # Candidate features x planes x (leaves x `HISTOGRAM_SIZE`), cumulative.
    gains: AnyArray  # 3 x `HISTOGRAM_SIZE`: the gains, and the squares left and right.
    leaves: Bytes  # Per row.
    leaf_sums: Floats  # 2 x leaves.


class Rounds(NamedTuple):
    """The random draws and the results of consecutive rounds. Each array has a row per round."""

    candidates: Ints  # The features that the tree may split on.
    bin_offsets: Ints  # Per candidate.
    uniform_offsets: Ints
    sketches: AnyArray  # Projected gradients x outputs.
    features: Words
    thresholds: Bytes
    leaf_values: AnyArray
    split_gains: Floats


@jit_helper
def _compute_gradients(problem: Problem, workspace: Workspace, max_residual: float) -> None:
    """Residuals of a regression are clipped to `max_residual` standard deviations (Huber)."""
    weights, totals, loss = problem.weights, workspace.magnitudes, problem.loss
    one, limit = np.float32(1), np.float32(max_residual)
    for row in range(len(weights)):
        totals[row] = loss != SOFTMAX_LOSS
    for output in range(len(problem.targets) * (loss >= LOGISTIC_LOSS)):
        predictions = workspace.predictions[output]
        for row in range(len(weights)):
            totals[row] += predictions[row]
    for output in range(len(problem.targets)):
        predictions, targets = workspace.predictions[output], problem.targets[output]
        gradients, hessians = workspace.gradients[output], workspace.hessians[output]
        for row in range(len(weights)):
            mean = predictions[row] / totals[row]
            variance = mean * (one - mean) if loss >= LOGISTIC_LOSS else mean if loss else one
            bound = one if loss >= LOGISTIC_LOSS else limit * np.sqrt(variance)
            gradients[row] = weights[row] * min(max(targets[row] - mean, -bound), bound)
            hessians[row] = weights[row] * variance


@jit_helper
def _sample_rows(problem: Problem, workspace: Workspace, uniform_offset: int) -> int:
    """Fill `sample_rows`, and return their count. `magnitudes` gets the sampling probabilities."""
    magnitudes, uniforms = workspace.magnitudes, problem.uniforms[uniform_offset:]
    for row in range(len(magnitudes)):
        magnitudes[row] = 0
    for output in range(len(workspace.gradients)):
        gradients = workspace.gradients[output]
        for row in range(len(magnitudes)):
            magnitudes[row] += abs(gradients[row])
    total, count = 1e-20, 0
    for row in range(len(magnitudes)):
        total += magnitudes[row]
    floor = np.float32(_SAMPLING_FLOOR * total / len(magnitudes))
    factor = np.float32(problem.sample_fraction * len(magnitudes) / total / (1 + _SAMPLING_FLOOR))
    for row in range(len(magnitudes)):
        magnitudes[row] = (magnitudes[row] + floor) * factor
        workspace.sample_rows[count] = row
        count += uniforms[row] < magnitudes[row]
    return count


@jit_helper
def _pack_statistics(workspace: Workspace, count: int, sketch: AnyArray) -> tuple[float, float]:
    """Fill `packed`. Return the values of one unit of a quantized hessian and gradient."""
    statistics, output_count = workspace.statistics, len(workspace.gradients)
    hessian_total = gradient_total = 1e-20
    for sample in range(count):
        row, hessian = workspace.sample_rows[sample], np.float32(0)
        weight = np.float32(1) / min(workspace.magnitudes[row], np.float32(1))
        for output in range(output_count):
            hessian += workspace.hessians[output, row]
        statistics[0, sample] = hessian * weight
        hessian_total += hessian * weight
        for axis in range(len(sketch)):
            gradient = np.float32(0)
            for output in range(output_count):
                gradient += sketch[axis, output] * workspace.gradients[output, row]
            statistics[axis + 1, sample] = gradient * weight
            gradient_total += abs(gradient * weight)
    hessian_factor = _QUANTIZED_TOTAL / hessian_total
    gradient_factor = _QUANTIZED_TOTAL / gradient_total
    for plane in range(len(workspace.packed)):
        low, high, packed = (
            statistics[2 * plane],
            statistics[2 * plane + 1],
            workspace.packed[plane],
        )
        low_factor = gradient_factor if plane else hessian_factor
        for sample in range(count):
            packed[sample] = np.int32(low[sample] * low_factor) + (
                np.int64(np.int32(high[sample] * gradient_factor)) << 32
            )
    return 1 / (hessian_factor * output_count), 1 / gradient_factor


@jit_inline
def _unpack(packed: int) -> tuple[np.float32, np.float32]:
    """Return both halves. A negative low half lowers the high one by 1, which is negligible."""
    return np.float32(np.int32(packed)), np.float32(np.int32(packed >> 32))


@jit_helper
def _update_histograms(
    workspace: Workspace,
    histograms: Ints,
    bins: Bytes,
    binning: tuple[int, int, int],
    count: int,
    leaf_count: int,
) -> None:
    """Build the histograms of the new leaves, the upper half, and subtract them from the rest."""
    offset, shift, bin_count = binning
    rows, leaves, samples = (
        workspace.sample_rows,
        workspace.sample_leaves,
        workspace.updated_samples,
    )
    for plane in range(len(histograms)):
        histogram, packed = histograms[plane], workspace.packed[plane]
        half = leaf_count // 2 * HISTOGRAM_SIZE
        for index in range(half, leaf_count * HISTOGRAM_SIZE):
            histogram[index] = 0
        for index in range(count):
            sample = samples[index]
            histogram[leaves[sample] + ((bins[rows[sample]] + offset) >> shift)] += packed[sample]
        for start in range(half, leaf_count * HISTOGRAM_SIZE, HISTOGRAM_SIZE):
            total = 0
            for index in range(start, start + bin_count):
                total += histogram[index]
                histogram[index] = total
                if half:
                    histogram[index - half] -= total


@jit_helper
def _compute_gains(
    workspace: Workspace, histograms: Ints, bin_count: int, leaf_count: int, penalty: float
) -> None:
    """Set `gains[0, i]` to the gain of splitting every leaf after bin i, in quantized units."""
    gains, left, right = workspace.gains[0], workspace.gains[1], workspace.gains[2]
    l2_penalty = np.float32(penalty)
    for index in range(bin_count):
        gains[index] = left[index] = right[index] = 0
    for start in range(0, leaf_count * HISTOGRAM_SIZE, HISTOGRAM_SIZE):
        histogram = histograms[0, start:]
        hessian_total, gradient_total = _unpack(histogram[bin_count - 1])
        if hessian_total <= 0:
            continue
        if len(histograms) > 1:
            second = histograms[1, start:]
            low_total, high_total = _unpack(second[bin_count - 1])
            for index in range(bin_count):
                low, high = _unpack(second[index])
                left[index] = low * low + high * high
                low, high = low_total - low, high_total - high
                right[index] = low * low + high * high
        parent = (gradient_total**2 + left[bin_count - 1]) / (hessian_total + l2_penalty)
        for index in range(bin_count):
            hessian, gradient = _unpack(histogram[index])
            remainder = gradient_total - gradient
            gains[index] += (
                (gradient * gradient + left[index]) / (hessian + l2_penalty)
                + (remainder * remainder + right[index]) / (hessian_total - hessian + l2_penalty)
                - parent
            )


@jit_helper
def _grow_tree(problem: Problem, workspace: Workspace, rounds: Rounds, tree: int) -> None:
    sample_count = _sample_rows(problem, workspace, rounds.uniform_offsets[tree])
    hessian_unit, gradient_unit = _pack_statistics(workspace, sample_count, rounds.sketches[tree])
    penalty, updated_count = problem.l2_penalty / hessian_unit, sample_count
    for sample in range(sample_count):
        workspace.sample_leaves[sample], workspace.updated_samples[sample] = 0, sample
    for depth in range(rounds.features.shape[1]):
        best_gain, best_feature, best_threshold, is_left_smaller = 0.0, 0, _NO_SPLIT, False
        for candidate in range(rounds.candidates.shape[1]):
            feature, histograms = (
                rounds.candidates[tree, candidate],
                workspace.histograms[candidate],
            )
            shift = problem.bin_shifts[feature]
            offset = rounds.bin_offsets[tree, candidate] & ((1 << shift) - 1)
            bin_count = ((problem.bin_counts[feature] - 1 + offset) >> shift) + 1
            bins, binning = problem.bins[feature], (offset, shift, bin_count)
            _update_histograms(workspace, histograms, bins, binning, updated_count, 1 << depth)
            _compute_gains(workspace, histograms, bin_count, 1 << depth, penalty)
            best_index = -1
            for index in range(bin_count - 1):
                if workspace.gains[0, index] > best_gain:
                    best_gain, best_index = workspace.gains[0, index], index
            if best_index >= 0:
                best_feature, best_threshold = feature, ((best_index + 1) << shift) - offset - 1
                balance = 0
                for start in range(0, HISTOGRAM_SIZE << depth, HISTOGRAM_SIZE):
                    balance += 2 * int(np.int32(histograms[0, start + best_index]))
                    balance -= int(np.int32(histograms[0, start + bin_count - 1]))
                is_left_smaller = balance < 0
        rounds.features[tree, depth], rounds.thresholds[tree, depth] = best_feature, best_threshold
        rounds.split_gains[tree, depth] = best_gain * gradient_unit**2 / hessian_unit
        # The smaller side moves to the new leaves, so that fewer histogram entries are rebuilt.
        bins, updated_count = problem.bins[best_feature], 0
        for sample in range(sample_count * (depth + 1 < rounds.features.shape[1])):
            is_moved = (bins[workspace.sample_rows[sample]] > best_threshold) != is_left_smaller
            workspace.sample_leaves[sample] += is_moved * (HISTOGRAM_SIZE << depth)
            workspace.updated_samples[updated_count] = sample
            updated_count += is_moved


@jit_helper
def _fit_leaves(problem: Problem, workspace: Workspace, output: int, values: AnyArray) -> None:
    """Set `values` to a Newton step on all training rows, and apply it to `predictions`."""
    leaves, sums, predictions = workspace.leaves, workspace.leaf_sums, workspace.predictions[output]
    gradients, hessians = workspace.gradients[output], workspace.hessians[output]
    for leaf in range(len(values)):
        sums[0, leaf], sums[1, leaf] = 0, problem.l2_penalty
    for row in range(len(gradients)):
        sums[0, leaves[row]] += gradients[row]
        sums[1, leaves[row]] += hessians[row]
    factors = workspace.gains[0]
    for leaf in range(len(values)):
        step = min(max(sums[0, leaf] / sums[1, leaf], -_MAX_STEP), _MAX_STEP)
        values[leaf] = problem.learning_rate * step
        factors[leaf] = math.exp(values[leaf])
    if problem.loss == SQUARED_LOSS:
        for row in range(len(leaves)):
            predictions[row] += values[leaves[row]]
    else:
        for row in range(len(leaves)):
            predictions[row] *= factors[leaves[row]]


@kernel
def run_rounds(problem: Problem, workspace: Workspace, rounds: Rounds, max_residual: float) -> None:
    """Fit one tree per row of `rounds`. A tree has at most `HISTOGRAM_SIZE` leaves."""
    for tree in range(len(rounds.features)):
        _compute_gradients(problem, workspace, max_residual)
        _grow_tree(problem, workspace, rounds, tree)
        features, thresholds = rounds.features[tree], rounds.thresholds[tree]
        find_leaves(problem.bins, 0, features, thresholds, workspace.leaves)
        for output in range(len(problem.targets)):
            _fit_leaves(problem, workspace, output, rounds.leaf_values[tree, output])

"""Metrics that are not a norm of the difference between two rows."""

import numpy as np
from numpy.typing import NDArray

from nearkin.array_types import Floats
from nearkin.kernels.jit import jit_inline, kernel
from nearkin.kernels.simd import count_bits

Bits = NDArray[np.uint64]

# Each of these sums one numerator and one denominator over the columns.
CANBERRA, BRAY_CURTIS, NAN_EUCLIDEAN = range(3)
# Each of these depends only on how many bits two rows set, and how many they share.
JACCARD, DICE, ROGERS_TANIMOTO, RUSSELL_RAO, SOKAL_SNEATH, YULE = range(6)


@jit_inline
def _divide_or_zero(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator != 0 else 0.0


@jit_inline
def _compute_terms(formula: int, a: float, b: float) -> tuple[float, float]:
    difference = abs(a - b)
    if formula == CANBERRA:
        return _divide_or_zero(difference, abs(a) + abs(b)), 0.0
    if formula == BRAY_CURTIS:
        return difference, abs(a) + abs(b)
    return (0.0, 0.0) if np.isnan(difference) else (difference * difference, 1.0)


@jit_inline
def _reduce_sums(formula: int, numerator: float, denominator: float, column_count: int) -> float:
    if formula == CANBERRA:
        return numerator
    if formula == BRAY_CURTIS:
        return _divide_or_zero(numerator, denominator)
    return np.sqrt(numerator / denominator * column_count)


@kernel
def compute_paired(formula: int, left: Floats, right: Floats, out: Floats) -> None:
    """Write the distance between `left[i]` and `right[i]` to `out[i]`."""
    for pair in range(len(out)):
        numerator, denominator = 0.0, 0.0
        for column in range(left.shape[1]):
            upper, lower = _compute_terms(formula, left[pair, column], right[pair, column])
            numerator, denominator = numerator + upper, denominator + lower
        out[pair] = _reduce_sums(formula, numerator, denominator, left.shape[1])


@jit_inline
def _compute_row(
    formula: int, query: Floats, columns: Floats, numerators: Floats, denominators: Floats
) -> None:
    for row in range(len(numerators)):
        numerators[row], denominators[row] = 0.0, 0.0
    for column in range(len(query)):
        value, values = query[column], columns[column]
        for row in range(len(numerators)):
            upper, lower = _compute_terms(formula, value, values[row])
            numerators[row] += upper
            if formula != CANBERRA:
                denominators[row] += lower
    for row in range(len(numerators)):
        numerators[row] = _reduce_sums(formula, numerators[row], denominators[row], len(query))


@kernel
def compute_pairwise(
    formula: int, queries: Floats, columns: Floats, out: Floats, scratch: Floats
) -> None:
    """Write the distance from every query to every row. `columns` is the rows, transposed.

    The vector lanes run across rows, so each sum has the same order as in `compute_paired`.
    """
    for query in range(len(queries)):
        # A constant formula in each call lets the compiler vectorize each loop separately.
        if formula == CANBERRA:
            _compute_row(CANBERRA, queries[query], columns, out[query], scratch)
        elif formula == BRAY_CURTIS:
            _compute_row(BRAY_CURTIS, queries[query], columns, out[query], scratch)
        else:
            _compute_row(NAN_EUCLIDEAN, queries[query], columns, out[query], scratch)


@kernel
def compute_quadratic_forms(vectors: Floats, matrix: Floats, out: Floats, scratch: Floats) -> None:
    """Compute v M v for each row v of `vectors`. BLAS's rounding would depend on the batch."""
    for pair in range(len(out)):
        vector = vectors[pair]
        for column in range(len(vector)):
            scratch[column] = 0.0
        for row in range(len(vector)):
            factor, values = vector[row], matrix[row]
            for column in range(len(vector)):
                scratch[column] += factor * values[column]
        total = 0.0
        for column in range(len(vector)):
            total += scratch[column] * vector[column]
        out[pair] = total


@jit_inline
def _reduce_counts(formula: int, both: float, left: float, right: float, bit_count: int) -> float:
    """`left` and `right` count the bits that only one of the two rows sets."""
    differing = left + right
    if formula == JACCARD:
        upper, lower = differing, both + differing
    elif formula == DICE:
        upper, lower = differing, 2 * both + differing
    elif formula == ROGERS_TANIMOTO:
        upper, lower = 2 * differing, bit_count + differing
    elif formula == RUSSELL_RAO:
        upper, lower = bit_count - both, float(bit_count)
    elif formula == SOKAL_SNEATH:
        upper, lower = 2 * differing, both + 2 * differing
    else:
        upper, lower = 2 * left * right, both * (bit_count - both - differing) + left * right
    return _divide_or_zero(upper, lower)


@kernel
def compute_pairwise_bits(
    formula: int, bit_count: int, queries: Bits, words: Bits, row_counts: Floats, out: Floats
) -> None:
    """Write the distances between bit-packed queries and rows. `words` is the rows, transposed."""
    for query in range(len(queries)):
        out_row, count = out[query], 0.0
        for row in range(len(out_row)):
            out_row[row] = 0.0
        for index in range(len(words)):
            word, values = queries[query, index], words[index]
            count += count_bits(word)
            for row in range(len(out_row)):
                out_row[row] += count_bits(word & values[row])
        for row in range(len(out_row)):
            both = out_row[row]
            out_row[row] = _reduce_counts(
                formula, both, count - both, row_counts[row] - both, bit_count
            )

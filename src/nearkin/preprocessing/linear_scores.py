"""Linear models whose outputs are the score coordinates of a block.

Each fit returns out-of-fold scores for its training rows, so that they are distributed like those
of queries. Dense blocks use ridge regression, whose leave-one-out scores have a closed form. Sparse
blocks use dual coordinate descent (Hsieh et al., 2008) in folds.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.kernels.jit import kernel
from nearkin.parallel import ParallelJob
from nearkin.preprocessing.feature_table import Targets

# With more classes, each is represented by a random code of this length.
MAX_SCORE_COUNT = 128
_FOLD_COUNT = 5
# Candidate penalties of a sparse block, whose rows have unit norm. The strongest comes first.
_SQUARED_PENALTIES, _HINGE_PENALTIES = (32.0, 8.0, 2.0, 0.5, 0.125), (2.0, 0.5, 0.125)
# Those of a dense block, relative to the row count. Its rows have a mean squared norm of 1.
_DENSE_PENALTIES = 10 ** np.arange(1, -7, -0.5)
# Folds choose the penalty of a sparse block until they have held out this many rows.
_MIN_PILOT_ROWS = 1500
# The descent ends when the root mean square step of an epoch is this fraction of the first one's.
_TOLERANCE, _MAX_EPOCHS = 0.02, 30
_SECONDS_PER_PRODUCT = 1e-9


class LinearFit(NamedTuple):
    coefficients: AnyArray  # A row per feature, and a column per score.
    intercepts: AnyArray
    scores: AnyArray  # Of the training rows, out of fold.


def encode_targets(targets: Targets, rng: np.random.Generator) -> AnyArray:
    """Return the float32 matrix to predict: signs for classes, or else the target itself."""
    if not targets.class_count:
        return targets.values[:, None].astype(np.float32)
    codes: AnyArray
    if targets.class_count > MAX_SCORE_COUNT:
        codes = rng.choice([-1.0, 1.0], (targets.class_count, MAX_SCORE_COUNT))
    else:
        codes = (2 * np.eye(targets.class_count) - 1)[:, int(targets.class_count == 2) :]
    return codes.astype(np.float32)[targets.values]


@kernel
def _run_epoch(
    indptr: AnyArray,
    indices: AnyArray,
    data: AnyArray,
    rows: Ints,
    expected: AnyArray,
    penalties: AnyArray,
    is_hinge: bool,
    duals: AnyArray,
    coefficients: AnyArray,
    steps: AnyArray,
) -> float:
    """Minimize over each dual variable of `rows` in turn. Return the sum of squared steps."""
    total, score_count = 0.0, len(steps)
    for row in rows:
        curvature = penalties[row]
        for score in range(score_count):
            steps[score] = expected[row, score] - penalties[row] * duals[row, score]
        for offset in range(indptr[row], indptr[row + 1]):
            value, feature = data[offset], indices[offset]
            curvature += value * value
            for score in range(score_count):
                steps[score] -= value * coefficients[feature, score]
        for score in range(score_count):
            dual = duals[row, score] + steps[score] / curvature
            if is_hinge and dual * expected[row, score] < 0:
                dual = 0
            steps[score] = dual - duals[row, score]
            duals[row, score] = dual
            total += steps[score] * steps[score]
        for score in range(score_count):
            if steps[score] != 0:  # Most are 0 under the hinge loss.
                for offset in range(indptr[row], indptr[row + 1]):
                    coefficients[indices[offset], score] += data[offset] * steps[score]
    return total


class _DualSolver:
    """The squared hinge or squared loss of some rows. Each solution starts from the last."""

    def __init__(
        self,
        matrix: Any,
        expected: AnyArray,
        targets: Targets,
        rows: Ints,
        rng: np.random.Generator,
    ) -> None:
        self._matrix, self._expected, self._rows = matrix, expected, rows
        self._weights, self._is_hinge = targets.compute_effective_weights(), targets.class_count > 0
        self._rng, self._duals = rng, np.zeros_like(expected)
        self._first_total = 0.0
        self.coefficients = np.zeros((matrix.shape[1], expected.shape[1]), np.float32)

    def solve(self, penalty: float) -> None:
        matrix, steps = self._matrix, np.empty(self._expected.shape[1], np.float32)
        penalties = (penalty / self._weights).clip(max=1e30).astype(np.float32)
        for _ in range(_MAX_EPOCHS):
            total = _run_epoch(
                matrix.indptr,
                matrix.indices,
                matrix.data,
                self._rng.permutation(self._rows),
                self._expected,
                penalties,
                self._is_hinge,
                self._duals,
                self.coefficients,
                steps,
            )
            self._first_total = max(self._first_total, total)
            if total <= _TOLERANCE**2 * self._first_total:
                break

    def compute_loss(self, rows: Ints) -> float:
        residuals = self._expected[rows] - self._matrix[rows] @ self.coefficients
        if self._is_hinge:
            residuals = (residuals * self._expected[rows]).clip(0)
        return float(self._weights[rows] @ (residuals**2).sum(axis=1))


def _list_folds(targets: Targets, rng: np.random.Generator) -> list[Ints]:
    folds = targets.assign_folds(_FOLD_COUNT, rng)
    return [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]


def fit_sparse_scores(
    matrix: Any, expected: AnyArray, targets: Targets, rng: np.random.Generator, threads: int | None
) -> LinearFit:
    """Fit a linear SVM or ridge regression in folds, and average their coefficients."""
    from scipy.sparse import csr_array, hstack

    matrix = hstack([matrix, csr_array(np.ones((len(targets), 1), np.float32))], "csr")
    # One index type needs one compilation.
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
    folds, all_rows = _list_folds(targets, rng), np.arange(len(targets))
    solvers = [
        _DualSolver(matrix, expected, targets, np.delete(all_rows, rows), rng.spawn(1)[0])
        for rows in folds
    ]
    job = ParallelJob(matrix.nnz * expected.shape[1] * 20 * _SECONDS_PER_PRODUCT, threads)

    def solve_folds(selected: list[_DualSolver], penalty: float) -> None:
        job.run(lambda solver: solver.solve(penalty), selected)

    pilots = solvers[: 1 + np.searchsorted(np.cumsum(list(map(len, folds))), _MIN_PILOT_ROWS)]
    penalties = _HINGE_PENALTIES if targets.class_count else _SQUARED_PENALTIES
    losses: list[float] = []
    for penalty in penalties:
        solve_folds(pilots, penalty)
        losses.append(sum(map(_DualSolver.compute_loss, pilots, folds, strict=False)))
        if losses[-1] > min(losses):
            break
    solve_folds(solvers, penalties[np.argmin(losses)])
    scores = np.empty_like(expected)
    for solver, rows in zip(solvers, folds, strict=True):
        scores[rows] = matrix[rows] @ solver.coefficients
    coefficients = np.mean([solver.coefficients for solver in solvers], axis=0)
    return LinearFit(coefficients[:-1], coefficients[-1], scores)


def _decompose_gram(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the nonzero eigenvalues of `matrix @ matrix.T`, and their eigenvectors."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    values, vectors = np.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
    is_nonzero = values > 1e-10 * max(values[-1], 1)
    values, vectors = values[is_nonzero], vectors[:, is_nonzero]
    return values, matrix @ (vectors / np.sqrt(values)) if is_tall else vectors


def _hold_out_fold(factor: Floats, residuals: Floats) -> Floats:
    """Return a fold's residuals under a fit without it. Its hat matrix is `factor @ factor.T`."""
    row_count, rank = factor.shape
    if row_count <= rank:
        return np.linalg.solve(np.eye(row_count) * (1 + 1e-9) - factor @ factor.T, residuals)
    system = np.eye(rank) * (1 + 1e-9) - factor.T @ factor  # By the Woodbury identity.
    return residuals + factor @ np.linalg.solve(system, factor.T @ residuals)


def fit_dense_scores(
    matrix: Floats, expected: AnyArray, targets: Targets, rng: np.random.Generator
) -> LinearFit:
    """Fit ridge regression to a centered `matrix`, with the penalty of least held-out error.

    Each row is left out in turn or, if there are groups, each fold of them.
    """
    weights = targets.compute_effective_weights().clip(1e-12)
    roots, intercepts = np.sqrt(weights)[:, None], np.average(expected, axis=0, weights=weights)
    matrix, centered = matrix * roots, (expected - intercepts) * roots
    values, vectors = _decompose_gram(matrix)
    projections, squares = vectors.T @ centered, vectors**2
    folds = None if targets.groups is None else _list_folds(targets, rng)
    intercept_factor = roots / np.sqrt(weights.sum())

    def compute_residuals(penalty: float) -> Floats:
        shrinkage = values / (values + penalty)
        residuals = centered - vectors @ (shrinkage[:, None] * projections)
        if folds is None:
            leverages = (squares @ shrinkage)[:, None] + intercept_factor**2
            return residuals / (1 - leverages).clip(1e-9)
        for rows in folds:
            factor = np.hstack([intercept_factor[rows], vectors[rows] * np.sqrt(shrinkage)])
            residuals[rows] = _hold_out_fold(factor, residuals[rows])
        return residuals

    best_loss, best_penalty, best_residuals = np.inf, np.inf, centered
    for penalty in _DENSE_PENALTIES * weights.sum():
        residuals = compute_residuals(penalty)
        if (loss := (residuals**2).sum()) < best_loss:
            best_loss, best_penalty, best_residuals = loss, penalty, residuals
        elif penalty < best_penalty / 20:
            break
    coefficients = matrix.T @ (vectors @ (projections / (values + best_penalty)[:, None]))
    return LinearFit(coefficients, intercepts, expected - best_residuals / roots)

"""Estimates interventional Shapley values of the input columns, by permutation sampling.

It only calls the model on rows that mix the columns of two others, so it holds for any encoder.

Few background rows are affordable per query, and they would bias each column by a constant. The
same estimate, averaged over many reference rows, measures those constants. Subtracting it (a
control variate) leaves effects that are relative to the reference rows, and exact for an additive
model.

A model with sharp class boundaries credits a whole path to one step, so it needs more paths. A
pilot run measures that variance once, which keeps a row's effects independent of other queries.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.array_types import AnyArray, Floats, Ints
from nearkin.inspection.shapley_paths import PathDesign
from nearkin.preprocessing.feature_table import FeatureTable

# The pilot's queries, and the relative standard error above which the costlier plan is used.
_PILOT_ROW_COUNT, _MAX_RELATIVE_ERROR = 16, 0.4
# The training rows from which the reference and background rows are drawn.
_POOL_SIZE = 512
# The elements of the mixed rows, or of their class probabilities, that are held at once. A row
# counts as at least `_MIN_ROW_SIZE`, for its embedding.
_MAX_BLOCK_ELEMENTS, _MIN_ROW_SIZE = 1 << 21, 32

# Maps parsed rows to a matrix with one column of values, or one of probabilities per class.
type OutputFunction = Callable[[FeatureTable], Floats]


class SamplingPlan(NamedTuple):
    """A query costs two predictions per background row and step. A reference row costs one path."""

    background_count: int
    references_per_background: int
    # A few synthetic rows represent each column better, but they ignore correlations.
    is_synthetic: bool


def _list_plans(column_count: int) -> tuple[SamplingPlan, SamplingPlan]:
    """Return the default plan and the costlier one, for about 250 and 1,000 predictions at most."""
    return (
        SamplingPlan(8 if column_count <= 9 else 4, 32, is_synthetic=True),
        SamplingPlan(32 if column_count <= 16 else 16, 8, is_synthetic=False),
    )


def _sample_systematic(order: Ints, count: int) -> Ints:
    """Return the middle element of each of `count` equal parts of `order`."""
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(np.int64)]


def select_pool_indices(targets: AnyArray) -> Ints:
    """Return ascending row indices that are stratified by `targets`."""
    shuffled = np.random.default_rng(0).permutation(len(targets))  # Rows may be periodic.
    order = shuffled[np.argsort(targets[shuffled], kind="stable")]
    return np.sort(_sample_systematic(order, min(_POOL_SIZE, len(targets))))


def _draw_latin_hypercube(
    pool: FeatureTable, shape: tuple[int, int], rng: np.random.Generator
) -> FeatureTable:
    """Return synthetic rows whose values are stratified within each input column."""
    donors = rng.integers(len(pool), size=shape)
    columns = [*pool.table.numbers.T, *pool.table.codes.T]
    # A date's first number is its timestamp. A block has no order, so its donors stay random.
    for source, index in zip(*np.unique(pool.source_columns, return_index=True), strict=True):
        order = np.argsort(columns[index], kind="stable")
        donors[:, source] = rng.permutation(_sample_systematic(order, len(donors)))
    return pool.mix_rows(donors)


class ShapleyEstimator:
    """Holds what is computed once per model. It keeps no reference to the model."""

    def __init__(
        self, predict: OutputFunction, pool: FeatureTable, priors: Floats, plan: SamplingPlan
    ) -> None:
        """`pool` represents the training rows. `priors` is 0 for a column that is not read."""
        rng, self._input_count = np.random.default_rng(0), len(priors)
        self._columns = np.flatnonzero(priors)
        design = PathDesign.from_priors(priors[self._columns], plan.background_count, rng)
        self._design, masks = design, design.build_switch_masks()
        self._masks = np.zeros((*masks.shape[:-1], len(priors)), bool)
        self._masks[..., self._columns] = masks
        outputs = predict(pool)
        order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
        if plan.is_synthetic:
            shape = plan.background_count, len(priors)
            self._background = _draw_latin_hypercube(pool, shape, rng)
        else:
            self._background = pool.take_rows(_sample_systematic(order, plan.background_count))
        self._starts = predict(self._background).T

        rows = _sample_systematic(order, plan.background_count * plan.references_per_background)
        self.references: Floats = outputs[rows].mean(axis=0)
        rows = rng.permuted(rows.reshape(-1, plan.background_count), axis=1)
        # Outputs x background rows x steps.
        self._offsets = np.zeros((*self._starts.shape, design.step_count))
        for block in self._split_blocks(len(rows)):
            inner = np.moveaxis(self._predict_paths(predict, pool, rows[block]), -1, 1)
            ends = np.moveaxis(outputs[rows[block]], -1, 1)
            self._offsets += design.compute_step_effects(self._starts, inner, ends).sum(axis=0)
        self._offsets /= len(rows)

    def estimate_effects(
        self, predict: OutputFunction, queries: FeatureTable, output_indices: Ints
    ) -> Floats:
        """Explain, for each query, the column of `predict` at `output_indices`."""
        effects = np.zeros((len(queries), self._input_count))
        for block in self._split_blocks(len(queries)):
            terms = self._estimate_terms(predict, queries.take_rows(block), output_indices[block])
            effects[block, self._columns] = terms.sum(axis=2)
        return effects

    def estimate_relative_error(self, predict: OutputFunction, queries: FeatureTable) -> float:
        """Return the standard error of the effects on the top outputs, over their magnitude."""
        indices = predict(queries).argmax(axis=1)
        terms = np.concatenate(
            [
                self._estimate_terms(predict, queries.take_rows(block), indices[block])
                for block in self._split_blocks(len(queries))
            ]
        )
        terms /= np.abs(terms).max() or 1  # The squares of large targets would overflow.
        variance = terms.var(axis=2, ddof=1).sum() * terms.shape[2]
        return float(np.sqrt(variance / (np.square(terms.sum(axis=2)).sum() or 1)))

    def _estimate_terms(
        self, predict: OutputFunction, queries: FeatureTable, output_indices: Ints
    ) -> Floats:
        """Return queries x columns x background rows. The last axis sums to the effects."""
        rows, solver = np.arange(len(queries)), self._design.solver
        inner = self._predict_paths(predict, queries, rows[:, None])[rows, ..., output_indices]
        ends = predict(queries)[rows, output_indices, None]
        steps = self._design.compute_step_effects(self._starts[output_indices], inner, ends)
        steps -= self._offsets[output_indices]
        # A matrix product would round differently for each number of queries.
        return (steps[:, None] * solver.reshape(len(solver), *steps.shape[1:])).sum(axis=3)

    def _split_blocks(self, query_count: int) -> list[slice]:
        row_size = max(self._input_count, len(self._starts), _MIN_ROW_SIZE)
        block_size = max(1, _MAX_BLOCK_ELEMENTS // (row_size * (self._masks[..., 0].size + 1)))
        return [slice(start, start + block_size) for start in range(0, query_count, block_size)]

    def _predict_paths(self, predict: OutputFunction, table: FeatureTable, rows: Ints) -> Floats:
        """Return queries x background rows x 2 x (steps - 1) x outputs.

        `rows` has the index in `table` of each query, or of each query and background row.
        """
        shape = len(rows), *self._masks.shape[:-1], len(self._starts)
        if not self._masks.size:
            return np.empty(shape)
        background_rows = np.arange(len(self._background))[:, None, None, None]
        query_rows = len(self._background) + rows[..., None, None, None]
        donors = np.where(self._masks, query_rows, background_rows).reshape(-1, self._input_count)
        return predict(self._background.append_rows(table).mix_rows(donors)).reshape(shape)


def fit_estimator(predict: OutputFunction, pool: FeatureTable, priors: Floats) -> ShapleyEstimator:
    """Return an estimator with the default plan, unless that is too noisy for this model."""
    default_plan, costly_plan = _list_plans(int(np.count_nonzero(priors)))
    estimator = ShapleyEstimator(predict, pool, priors, default_plan)
    pilot_rows = pool.take_rows(_sample_systematic(np.arange(len(pool)), _PILOT_ROW_COUNT))
    if estimator.estimate_relative_error(predict, pilot_rows) <= _MAX_RELATIVE_ERROR:
        return estimator
    return ShapleyEstimator(predict, pool, priors, costly_plan)

"""Selects among runs whose forward losses are autocorrelated.

Errors of one period share a level shift, so thousands of rows are only a few independent
observations, and a loss that is lower by several percent can be chance.
"""

import numpy as np

from nearkin.array_types import Floats
from nearkin.tuning.grid_search import LossGrid, build_split_masks
from nearkin.tuning.recency import assign_time_blocks

# The validation rows form this many consecutive blocks, which count as independent.
_BLOCK_COUNT = 6
# The 95% quantile of Student's t distribution with `_BLOCK_COUNT - 1` degrees of freedom.
_MIN_T_STATISTIC = 2.0


def is_gain_significant(candidate: LossGrid, default: LossGrid, split: int, times: Floats) -> bool:
    """Test by a paired t-test over time blocks whether `candidate` has a lower loss on `split`.

    `times` has an entry for each of the tuner's rows.
    """
    indices = np.flatnonzero(build_split_masks(len(default.run.y_true))[split])
    if len(indices) < _BLOCK_COUNT:
        return True
    blocks = np.full(len(default.run.y_true), -1)
    row_times = times[default.run.validation_indices[indices]]
    blocks[indices] = assign_time_blocks(row_times, _BLOCK_COUNT)
    masks = blocks == np.arange(_BLOCK_COUNT)[:, None]
    candidate_losses, default_losses = (
        grid.compute_subset_losses(grid.select_best(split)[1], masks)
        for grid in (candidate, default)
    )
    scale = np.maximum(candidate_losses, default_losses).clip(np.finfo(float).tiny)
    gains = (default_losses - candidate_losses) / scale
    return bool(gains.mean() >= _MIN_T_STATISTIC * gains.std(ddof=1) / np.sqrt(len(gains)))

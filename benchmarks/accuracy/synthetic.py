"""Generated columns and tables."""

import numpy as np
import pandas as pd

from benchmarks.datasets import Array

# Far from the splits' seeds, so that the values owe nothing to the order of the rows.
_SEED = 1_000
_LEVELS = (2, 3, 5, 8, 12, 20, 50, 200)


def add_noise_columns(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    """Append standard normal columns."""
    noise = np.random.default_rng(_SEED).standard_normal((len(frame), count))
    return frame.join(pd.DataFrame(noise, frame.index).add_prefix("noise_"))


def make_shuffled_labels(rows: int, columns: int, draw: int) -> tuple[Array, Array]:
    """Draw normal rows, and two equally common labels that have nothing to do with them."""
    random = np.random.default_rng([_SEED, draw])
    return random.standard_normal((rows, columns)), random.permutation(rows) % 2


def make_mixed_table(rows: int) -> tuple[pd.DataFrame, Array]:
    """Draw 20 numbers, 8 categories and 2 booleans, and a noisy label that 8 of them decide."""
    random = np.random.default_rng(_SEED)
    effects = random.standard_normal(max(_LEVELS))
    x = random.standard_normal((20, rows))
    codes = [random.integers(levels, size=rows) for levels in _LEVELS]
    flags = random.random((2, rows)) < 0.3
    signal = x[0] + x[1] * x[2] + np.sin(2 * x[5]) + x[10] / 2 + flags[0]
    signal += effects[codes[2]] + effects[codes[6]] / 2
    labels = signal + random.standard_normal(rows) > np.median(signal)

    x[5:10] = np.exp(x[5:10])
    x[10:15][random.random((5, rows)) < 0.1] = np.nan
    columns = {f"number_{index}": values for index, values in enumerate(x)}
    columns |= {f"flag_{index}": values for index, values in enumerate(flags)}
    for levels, values in zip(_LEVELS, codes, strict=True):
        names = [f"level_{level}" for level in range(levels)]
        columns[f"category_{levels}"] = pd.Categorical.from_codes(values, names)
    return pd.DataFrame(columns), labels.astype(np.int64)

import numpy as np
import pytest

from nearkin.kernels.collector import sort_lists

KEYS = {
    "uniform": lambda rng, size: rng.uniform(-1, 1, size),
    "skewed": lambda rng, size: rng.lognormal(0, 6, size),
    "tied": lambda rng, size: rng.integers(3, size=size) / 7,
    "equal": lambda rng, size: np.ones(size),
    "adjacent floats": lambda rng, size: 1 + rng.integers(40, size=size) * 2.0**-52,
    "subnormal": lambda rng, size: rng.integers(40, size=size) * 5e-324,
    "extreme": lambda rng, size: rng.choice([-1e308, 0, 1, 1e308, np.inf], size),
}


@pytest.mark.parametrize("distribution", KEYS)
def test_sort_lists_orders_by_distance_and_id(distribution):
    rng, sizes = np.random.default_rng(0), [0, 1, 12, 13, 25, 300, 2047, 2048, 2049]
    keys, ids = KEYS[distribution](rng, sum(sizes)), rng.permutation(sum(sizes))
    order = np.lexsort((ids, keys, np.repeat(sizes, sizes)))
    expected = keys[order], ids[order]
    sort_lists(np.cumsum([0, *sizes]), keys, ids)
    np.testing.assert_array_equal((keys, ids), expected)

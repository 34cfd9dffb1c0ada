import numpy as np
import pytest

from benchmarks.reasons import compare_effects


def test_compare_effects_ranks_by_magnitude_and_correlates_by_sign():
    expected = np.array([[4.0, -3, 2, 1], [1, 2, -3, 4]])
    assert compare_effects(-expected, expected) == pytest.approx((-1, 1))
    assert compare_effects(expected[:, ::-1], expected)[1] == pytest.approx(2 / 3)

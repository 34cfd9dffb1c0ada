import numpy as np
import pytest

from benchmarks import sweep
from benchmarks.contenders import Problem
from benchmarks.datasets import Data, make_mask
from benchmarks.verification import GroundTruth, WrongResultError

SPECIFICATION = sweep.Specification("normal", 300, 4, 20, 5, "cosine", "Index", "float32", 0)
ROWS = np.array([[0.0], [1], [3], [7], [15]])
DATA = Data(ROWS, np.array([0, 2, 4, 6, 8]), ROWS, np.zeros(5))


def test_draw_specifications_covers_each_distribution_and_column_range():
    specifications = sweep.draw_specifications(1, sweep.WORKLOAD_COUNT)
    pairs = {
        (s.distribution, np.searchsorted([8, 64, 512], s.column_count)) for s in specifications
    }
    assert len(pairs) == sweep.WORKLOAD_COUNT
    assert specifications[:3] == sweep.draw_specifications(1, 3) != sweep.draw_specifications(2, 3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("distribution", sweep.DISTRIBUTIONS)
def test_generate_data_matches_specification(distribution, dtype):
    data = sweep.generate_data(SPECIFICATION._replace(distribution=distribution, dtype=dtype))
    assert (data.rows.shape, data.queries.shape, data.rows.dtype) == ((300, 4), (20, 4), dtype)
    assert data.rows.any(axis=1).all()


def test_format_report_summarizes_speedups():
    measurements = [sweep.Measurement(SPECIFICATION, 1, "FAISS", seconds) for seconds in (0.5, 9)]
    table = sweep.format_report(measurements)
    assert "| All | 2 | 2.12x | 0.50x | 1 | 1 |" in table
    assert "manhattan" not in table


def test_ground_truth_excludes_self_match():
    truth = GroundTruth(Problem("euclidean", 1, 1, 1, is_self_join=True), DATA)
    assert truth.compute_agreement(np.array([1, 0, 1, 2, 3])) == 1
    assert truth.compute_agreement(np.arange(5)) == 0


def test_ground_truth_excludes_masked_rows():
    truth = GroundTruth(Problem("euclidean", 1, 1, 1, selectivity=0.5), DATA)
    assert truth.compute_agreement(np.arange(5)) == make_mask(5, 0.5).mean() < 1


def test_check_predictions_compares_regression_mean():
    truth = GroundTruth(Problem("euclidean", 2, 1, 1, is_regression=True), DATA)
    truth.check_predictions(np.array([1, 1, 3, 5, 7]))
    with pytest.raises(WrongResultError, match="first for query 4"):
        truth.check_predictions(np.array([1, 1, 3, 5, 7.1]))

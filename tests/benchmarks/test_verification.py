import numpy as np
import pytest

from benchmarks.contenders import Problem
from benchmarks.datasets import Data
from benchmarks.verification import GroundTruth, WrongResultError

# Seen from the first query, rows 1 and 2 tie for second place.
ROWS = np.array([[0], [2], [-2], [7], [9]], np.float32)
QUERIES = np.array([[0], [8.5]], np.float32)
DISTANCES = np.array([[0, 2], [0.5, 1.5]])
IDS = np.array([[0, 1], [4, 3]])


@pytest.fixture
def truth():
    data = Data(ROWS, np.array([6, 5, 7, 8, 9]), QUERIES, np.zeros(2))
    return GroundTruth(Problem("manhattan", k=2, columns=1, threads=1), data)


def test_check_neighbors_accepts_any_tied_row(truth):
    truth.check_neighbors(DISTANCES, IDS)
    assert truth.compute_agreement(np.array([[0, 2], [4, 3]])) == 1


@pytest.mark.parametrize("second_list", [[4, 1], [3, 4], [4, 4], [-1, 3], [4, 5]])
def test_check_neighbors_rejects_wrong_ids(truth, second_list):
    ids = np.array([IDS[0], second_list])
    assert truth.compute_agreement(ids) == 0.5
    with pytest.raises(WrongResultError, match="first for query 1"):
        truth.check_neighbors(DISTANCES, ids)


def test_check_neighbors_rejects_float32_distances(truth):
    with pytest.raises(WrongResultError):
        truth.check_neighbors(DISTANCES * (1 + 1e-7), IDS)


def test_check_predictions_applies_tie_rule(truth):
    truth.check_predictions(np.array([6, 8]))
    with pytest.raises(WrongResultError, match="first for query 0"):
        truth.check_predictions(np.array([5, 8]))


def test_check_radius_results_rejects_missing_row():
    data = Data(ROWS, np.zeros(5), QUERIES, np.zeros(2))
    truth = GroundTruth(Problem("manhattan", k=2, columns=1, threads=1, radius=2), data)
    truth.check_radius_results([np.array([0, 2, 2]), DISTANCES[1]], [np.array([0, 1, 2]), IDS[1]])
    with pytest.raises(WrongResultError, match="first for query 0"):
        truth.check_radius_results(DISTANCES, IDS)

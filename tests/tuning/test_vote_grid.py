import numpy as np
import pytest

from nearkin.tuning.vote_grid import RunningVote, VoteLists


@pytest.mark.parametrize("k_values", [(1, 2, 5, 12), (9, 3, 3, 12, 1)])
def test_running_vote_matches_direct_vote_with_shared_ties(k_values):
    rng = np.random.default_rng(0)
    distances = np.sort(rng.integers(8, size=(40, 12))).astype(float)
    columns, sample_weights = rng.integers(3, size=(40, 12)), rng.uniform(1, 2, (40, 12))
    weights = np.exp(-distances)
    vote = RunningVote(VoteLists(distances, columns, sample_weights, np.ones((40, 12))), weights, 3)
    for k in k_values:
        is_near, is_tied = distances < distances[:, [k - 1]], distances == distances[:, [k - 1]]
        fractions = (k - is_near.sum(axis=1)) / is_tied.sum(axis=1)
        votes = weights * sample_weights * (is_near + is_tied * fractions[:, None])
        expected = np.einsum("ij,ijc->ic", votes, np.eye(3)[columns]) / votes.sum(axis=1)[:, None]
        result = vote.predict(k)
        np.testing.assert_allclose(result.means, expected)
        np.testing.assert_array_equal(result.predicted_classes, expected.argmax(axis=1))

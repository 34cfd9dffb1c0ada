import numpy as np
import pytest

from nearkin.preprocessing.feature_table import Targets
from nearkin.preprocessing.nca import _RAW_TARGET_WEIGHT, _compute_nca_gradient

QUERY_COUNT = 6


def compute_loss(embeddings, values, targets):
    queries = slice(QUERY_COUNT)
    distances = np.sqrt(((embeddings[queries, None] - embeddings) ** 2).sum(axis=2) + 0.01)
    is_other_group = targets.groups[queries, None] != targets.groups
    kernel = np.exp(-4 * distances) * targets.weights * is_other_group
    kernel /= kernel.sum(axis=1, keepdims=True)
    weights = targets.weights[queries] / targets.weights.mean()
    if targets.class_count:
        fractions = (kernel * (values[queries] == values.T)).sum(axis=1)
        return np.mean(-weights * np.log(fractions + 0.01))
    return np.log(weights @ (kernel @ values - values[queries]) ** 2) @ [1, _RAW_TARGET_WEIGHT] / 2


def compute_numerical_gradient(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("class_count", [0, 3])
def test_nca_gradient_matches_finite_differences(class_count):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(15, 3)) / 3
    values = rng.integers(3, size=(15, 1 if class_count else 2)) * 1.0
    targets = Targets(values, class_count, rng.uniform(1, 3, 15), np.arange(15) % 7)
    embedding_gradient, value_gradient, _ = _compute_nca_gradient(
        np.float32(embeddings), targets, np.float32(values), QUERY_COUNT
    )
    expected = compute_numerical_gradient(lambda x: compute_loss(x, values, targets), embeddings)
    np.testing.assert_allclose(embedding_gradient, expected, atol=1e-4)
    if not class_count:
        expected = compute_numerical_gradient(
            lambda x: compute_loss(embeddings, x, targets), values
        )
        np.testing.assert_allclose(value_gradient, expected[:, 0], atol=1e-4)

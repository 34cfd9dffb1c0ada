"""The reference vote, from a full matrix of distances, without nearkin."""

import numpy as np


def _compute_rank_weights(nearest, weights):
    if callable(weights):
        return np.asarray(weights(nearest[None, :]), float)[0]
    if weights == "uniform":
        return np.ones(len(nearest))
    if weights == "distance":
        return (nearest == 0).astype(float) if nearest[0] == 0 else 1 / nearest
    bandwidth = nearest[-1] * (len(nearest) + 1) / len(nearest) or 1
    u = nearest / bandwidth
    return {
        "gaussian": np.exp(-0.5 * (2 * u) ** 2),
        "triangular": 1 - u,
        "epanechnikov": 1 - u**2,
        "biweight": (1 - u**2) ** 2,
        "tricube": (1 - u**3) ** 3,
    }[weights]


def compute_vote_weights(matrix, k, weights="uniform", sample_weights=None):
    """Return each row's fraction of each query's vote. An infinite distance excludes a row."""
    sample_weights = (
        np.ones(matrix.shape[1]) if sample_weights is None else np.asarray(sample_weights)
    )
    results = np.zeros(matrix.shape)
    for votes, distances in zip(results, np.where(sample_weights > 0, matrix, np.inf), strict=True):
        nearest = np.argsort(distances)[:k]
        votes[nearest] = _compute_rank_weights(distances[nearest], weights)
        tied = np.abs(distances - distances[nearest[-1]]) <= 1e-12 * distances[nearest[-1]]
        votes[tied] = votes[tied].mean()
    results *= sample_weights
    return results / results.sum(axis=1, keepdims=True)


def compute_probabilities(fractions, y):
    """Sum the vote fractions by class, in the order of the sorted labels."""
    return np.column_stack([fractions[:, y == label].sum(axis=1) for label in np.unique(y)])


def predict_classes(fractions, matrix, y, tie_break="first"):
    """Return each query's predicted label."""
    results = []
    for votes, is_neighbor, distances in zip(
        compute_probabilities(fractions, y), fractions > 0, matrix, strict=True
    ):
        top_classes = np.unique(y)[votes >= votes.max() * (1 - 1e-10)]
        if tie_break == "nearest":
            min_distances = np.array(
                [distances[is_neighbor & (y == label)].min() for label in top_classes]
            )
            top_classes = top_classes[min_distances <= min_distances.min() * (1 + 1e-12)]
        results.append(top_classes[0])
    return np.array(results)

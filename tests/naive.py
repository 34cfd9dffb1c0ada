"""The reference search: every distance in float64, one query at a time, without nearkin."""

import numpy as np


def _compute_query_distances(X, q, metric, p):
    differences = np.abs(X - q)
    if metric == "euclidean":
        return np.sqrt((differences * differences).sum(axis=1))
    if metric == "manhattan":
        return differences.sum(axis=1)
    if metric == "chebyshev":
        return differences.max(axis=1)
    if metric == "minkowski":
        return (differences**p).sum(axis=1) ** (1 / p)
    if metric == "inner_product":
        return -(X * q).sum(axis=1)
    if metric == "hamming":
        return (q != X).mean(axis=1)
    assert metric == "cosine"
    norm_products = np.sqrt((X * X).sum(axis=1) * (q * q).sum())
    cosines = np.divide(
        (X * q).sum(axis=1), norm_products, out=np.zeros(len(X)), where=norm_products > 0
    )
    return np.clip(1 - cosines, 0, 2)


def compute_distances(X, Q, metric="euclidean", p=2):
    """Return the queries x rows matrix. With Q None, a row is infinitely far from itself."""
    X = np.ascontiguousarray(X, np.float64)
    queries = X if Q is None else np.asarray(Q, np.float64)
    matrix = np.array([_compute_query_distances(X, q, metric, p) for q in queries]).reshape(
        len(queries), len(X)
    )
    if Q is None:
        np.fill_diagonal(matrix, np.inf)
    return matrix


def find_nearest(X, Q, k, metric="euclidean", p=2):
    """Return the distances and indices of the k nearest rows, by (distance, index)."""
    matrix = compute_distances(X, Q, metric, p)
    ids = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, ids, axis=1), ids


def find_in_radius(X, Q, radius, metric="euclidean", p=2):
    """Return, per query, the distances and indices of the rows at most `radius` away."""
    results = []
    for row in compute_distances(X, Q, metric, p):
        ids = np.argsort(row, kind="stable")[: np.count_nonzero(row <= radius)]
        results.append((row[ids], ids))
    return results

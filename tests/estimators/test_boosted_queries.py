"""Single rows, contributions and embeddings of a model with boosted score coordinates."""

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNRegressor


def generate_rows(row_count, seed):
    """Return rows whose target has a step and two interactions, and its exact Shapley values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (row_count, 4)), columns=["step", "a", "b", "noise"])
    X["left"], X["right"] = rng.choice(list("pqrs"), (2, row_count))
    product, match = np.sign(X["a"] * X["b"]) / 2, (X["left"] == X["right"]) - 0.25
    effects = np.column_stack([np.sign(X["step"]), product, product, 0 * product, match, match])
    return X, effects.sum(axis=1) + rng.normal(0, 0.3, row_count), effects


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = generate_rows(3000, 0)
    embeddings = (model := AutoKNNRegressor()).fit_transform(X, y)
    assert model._model.encoder.score_blocks
    return model, X, embeddings


def test_single_dict_gives_results_of_batch_exactly(fitted):
    model, (X, _, _) = fitted[0], generate_rows(40, 1)
    for method in model.predict, model.transform, model.predict_interval:
        results = np.concatenate([method(row) for row in X.to_dict("records")])
        np.testing.assert_array_equal(results, method(X), strict=True)


def test_contributions_recover_steps_and_interactions(fitted):
    model, (X, _, expected) = fitted[0], generate_rows(60, 1)
    effects = np.array([[item.contributions[name] for name in X] for item in model.explain(X)])
    assert np.linalg.norm(effects - expected) < 0.3 * np.linalg.norm(expected)
    assert np.abs(effects[:, 3]).mean() < 0.05


def test_fit_transform_returns_searched_embeddings_with_out_of_fold_scores(fitted):
    model, X, embeddings = fitted
    np.testing.assert_array_equal(embeddings, model._model.get_embeddings())
    assert not np.array_equal(embeddings, model.transform(X))

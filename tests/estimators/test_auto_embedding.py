"""`kneighbors` and `transform` of the self-tuning estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"size": RNG.normal(size=160), "kind": RNG.choice(["a", "b"], 160)})
TARGETS = TABLE["size"] + (TABLE["kind"] == "a") + RNG.normal(size=160) / 3
X, QUERIES = TABLE[:150], TABLE[150:]
# A row without a target is not stored, so row numbers differ from indices in the model.
Y = TARGETS[:150].mask(np.arange(150) == 3)


def test_kneighbors_gives_distances_between_embeddings_and_row_numbers():
    model = AutoKNNRegressor()
    embeddings = model.fit_transform(X, Y)
    expected = cdist(model.forget([7]).transform(QUERIES), embeddings, "minkowski", p=model.p_)
    expected[:, [3, 7]] = np.inf
    distances, row_ids = model.kneighbors(QUERIES, 20)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :20])
    np.testing.assert_allclose(distances, np.take_along_axis(expected, row_ids, 1))
    explanation = model.explain(QUERIES)[0]
    default_ids = model.kneighbors(QUERIES, return_distance=False)
    np.testing.assert_array_equal(default_ids[0], explanation.rows[: model.k_])


def test_kneighbors_without_queries_covers_rows_that_do_not_vote_and_excludes_self():
    model = AutoKNNClassifier(condense=True).fit(X, TARGETS[:150] > 0.5)
    distances, row_ids = model.kneighbors(n_neighbors=2)
    assert distances.shape == (150, 2)
    assert (row_ids != model.row_numbers_[:, None]).all()
    assert len(np.unique(row_ids)) < 50


def test_kneighbors_rejects_unfitted_model_and_too_many_neighbors():
    with pytest.raises(NotFittedError):
        AutoKNNRegressor().kneighbors(QUERIES)
    with pytest.raises(InputError, match="n_neighbors = 150 is too many"):
        AutoKNNRegressor(learn_distance=False).fit(X, Y).kneighbors(QUERIES, 150)


def test_estimator_is_intermediate_pipeline_step_with_named_outputs():
    pipeline = make_pipeline(AutoKNNRegressor(), Ridge()).set_output(transform="pandas")
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(X, TARGETS[:150])))
    assert pipeline.score(QUERIES, TARGETS[150:]) > 0.6
    embeddings = pipeline[0].transform(QUERIES)
    assert embeddings.columns[0] == "autoknnregressor0"
    assert embeddings.index.equals(QUERIES.index)


def test_estimator_is_final_step_of_pipeline_with_set_output():
    pipeline = make_pipeline(StandardScaler(), AutoKNNRegressor()).set_output(transform="pandas")
    assert pipeline.fit(X[["size"]], Y).predict(QUERIES[["size"]]).shape == (10,)

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import AutoKNNClassifier, AutoKNNRegressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")


def get_expected_failures(_):
    reason = "a weight multiplies a vote, whereas a repeated row takes several of the k ranks"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [AutoKNNClassifier(), AutoKNNRegressor()], expected_failed_checks=get_expected_failures
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_fits_and_pickles():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=90), "kind": rng.choice(["a", "b", None], 90)})
    y = X["size"] + (X["kind"] == "a") + rng.normal(size=90) / 3
    pipeline = make_pipeline(AutoKNNRegressor(learn_distance=False))
    search = GridSearchCV(pipeline, {"autoknnregressor__k": [1, 7]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.7
    unpickled = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(unpickled.predict(X), search.predict(X))
    assert not hasattr(clone(search.best_estimator_[0]), "k_")

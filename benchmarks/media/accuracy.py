"""Scores the self-tuning model, with default settings, and the usual recipes."""

import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.media.sources import Split
from nearkin import AutoKNNClassifier


class Score(NamedTuple):
    """The accuracy over all test cells, and the mean CPU time of a fit."""

    accuracy: float
    fit_seconds: float
    test_count: int


def score_model(create_model: Callable[[], Any], splits: Iterable[Split]) -> Score:
    """Fit a new model to each of `splits`, and pool the predictions."""
    is_correct, durations = [], []
    for split in splits:
        model, start = create_model(), time.process_time()
        model.fit(split.X_train, split.y_train)
        durations.append(time.process_time() - start)
        is_correct += (model.predict(split.X_test) == split.y_test).tolist()
    return Score(float(np.mean(is_correct)), float(np.mean(durations)), len(is_correct))


def score_nearkin(splits: Iterable[Split], **settings: Any) -> Score:
    """Score `AutoKNNClassifier` on one thread."""
    return score_model(lambda: AutoKNNClassifier(n_jobs=1, **settings), splits)


def create_ngram_vectorizer() -> Any:
    """Return sublinear TF-IDF of the n-grams that nearkin uses."""
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True),
    )


def create_text_peer() -> Any:
    """Return a linear SVM on TF-IDF."""
    return make_pipeline(create_ngram_vectorizer(), LinearSVC(random_state=0))


def create_minirocket() -> Any:
    """Return aeon's transformer with its default 10,000 features."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    return MiniRocket(random_state=0)


def create_series_peer() -> Any:
    """Return MiniROCKET with the ridge classifier of aeon's `MiniRocketClassifier`."""
    ridge = RidgeClassifierCV(alphas=np.logspace(-3, 3, 10))
    return make_pipeline(create_minirocket(), StandardScaler(with_mean=False), ridge)

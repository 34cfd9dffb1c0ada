"""The targets that the tables' means do not cover. Each function returns rows of one table."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import memory
from benchmarks.accuracy import synthetic
from benchmarks.accuracy.tables import SEEDS, TABLES, Table, split_table
from benchmarks.accuracy.targets import Target
from benchmarks.datasets import load_fashion_mnist
from nearkin import AutoKNNClassifier, AutoKNNRegressor


class Measurement(NamedTuple):
    """One figure of nearkin's, with what it is made from or compared with."""

    measure: str
    value: float
    target: Target | None = None
    details: str = ""

    def format_cells(self) -> list[str]:
        status = self.target.format_status(self.value) if self.target else ""
        return [self.measure, f"{self.value:.4g}", status, self.details]


def measure_noise() -> list[Measurement]:
    table_rows = []
    for table in (TABLES["credit_data"], TABLES["concrete"]):
        frame = table.load()
        clean, noisy = (
            _compute_mean_score(table, frame),
            _compute_mean_score(table, synthetic.add_noise_columns(frame, 50)),
        )
        measure = f"Score lost to 50 noise columns, {table.name}"
        details = f"{clean:.3f} without them, {noisy:.3f} with them"
        table_rows.append(Measurement(measure, clean - noisy, Target(0.03, at_most=True), details))
    return table_rows


def measure_balanced() -> list[Measurement]:
    table, scores = TABLES["lending_club"], []
    for data in map(partial(split_table, table.load(), table.target), SEEDS):
        model = AutoKNNClassifier(class_weight="balanced").fit(data.rows, data.labels)
        scores.append(balanced_accuracy_score(data.query_labels, model.predict(data.queries)))
    measure = f"Balanced accuracy, {table.name}"
    return [Measurement(measure, fmean(scores), Target(0.66), '`class_weight="balanced"`')]


def measure_fashion(directory: Path) -> list[Measurement]:
    data = load_fashion_mnist(directory)
    model = AutoKNNClassifier().fit(data.rows[:5_000], data.labels[:5_000])
    seconds = _time_fit(model, data.rows, data.labels)
    score = model.score(data.queries, data.query_labels)
    details = f"`validation_score_` {model.validation_score_:.4f}"
    return [
        Measurement("Accuracy, Fashion-MNIST", score, Target(0.89), details),
        Measurement("Seconds to fit, Fashion-MNIST", seconds, Target(60, at_most=True)),
    ]


def measure_plain(count: int = 20_000) -> list[Measurement]:
    rows, labels = make_classification(count, 20, random_state=0)
    ks = range(1, 51)
    model = AutoKNNClassifier(
        ks, metric="euclidean", weights="uniform", scale="standard", learn_distance=False
    )
    nearkin_result = _time_fit(model.fit(rows, labels), rows, labels)
    pipeline = Pipeline([("scale", StandardScaler()), ("knn", KNeighborsClassifier())])
    search = GridSearchCV(pipeline, {"knn__n_neighbors": ks}, cv=5)
    peer_result = _time_fit(search, rows, labels)
    peer_k = search.best_params_["knn__n_neighbors"]
    details = f"{nearkin_result:.3g} s (k={model.k_}) against {peer_result:.3g} s (k={peer_k})"
    measure = "Times faster than `GridSearchCV`, plain settings"
    return [Measurement(measure, peer_result / nearkin_result, Target(100), details)]


def measure_million(count: int = 1_000_000) -> list[Measurement]:
    rows, labels = synthetic.make_mixed_table(count + count // 100)
    queries, query_labels = rows[count:], labels[count:]

    def fit(model: Any, size: int) -> tuple[float, float, float]:
        memory.reset_peak()
        idle_bytes = memory.get_peak_bytes()
        seconds = _time_fit(model, rows[:size], labels[:size])
        return (
            seconds,
            (memory.get_peak_bytes() - idle_bytes) / 1e6,
            model.score(queries, query_labels),
        )

    boosting = partial(HistGradientBoostingClassifier, random_state=0)
    fit(AutoKNNClassifier(), count // 20)
    fit(boosting(), count // 20)
    table_rows, peaks = [], []
    for size, target in ((count // 4, None), (count, Target(2, at_most=True))):
        nearkin_result, peer_result = fit(AutoKNNClassifier(), size), fit(boosting(), size)
        details = " against ".join(
            f"{seconds:.3g} s ({megabytes:,.0f} MB, accuracy {score:.3f})"
            for seconds, megabytes, score in (nearkin_result, peer_result)
        )
        measure = f"Fit time over boosting's, {size:,} rows"
        table_rows.append(Measurement(measure, nearkin_result[0] / peer_result[0], target, details))
        peaks.append(nearkin_result[1])
    # A floor of 1 MB, since a small fit may need no new memory at all.
    growth = peaks[1] / max(peaks[0], 1)
    return [
        *table_rows,
        Measurement("Peak memory's growth for 4 times the rows", growth, Target(4.4, True)),
    ]


def measure_threads(count: int = 20_000) -> list[Measurement]:
    rows, labels = synthetic.make_mixed_table(count)
    models = [AutoKNNClassifier(n_jobs=threads) for threads in (1, 2)]
    models[0].fit(rows[: count // 10], labels[: count // 10])
    serial, parallel = (_time_fit(model, rows, labels) for model in models)
    is_same = np.array_equal(*(model.predict_proba(rows[:1000]) for model in models))
    details = f"{parallel:.3g} s against {serial:.3g} s; {'same' if is_same else 'different'} model"
    return [Measurement("Times as fast on two threads", serial / parallel, Target(1.6), details)]


def measure_predict(count: int = 1_000_000) -> list[Measurement]:
    train_count = count // 50
    rows, labels = synthetic.make_mixed_table(train_count + count)
    seconds, details = [], []
    for effort in "auto", "fast":
        model = AutoKNNClassifier(effort=effort).fit(rows[:train_count], labels[:train_count])
        model.predict(rows[:train_count])
        start = perf_counter()
        model.predict(rows[train_count:])
        seconds.append(perf_counter() - start)
        details.append(f"{seconds[-1]:.3g} s (k={model.k_})")
    measure, target = f'Time to predict {count:,} rows, over `effort="fast"`', Target(2, True)
    return [Measurement(measure, seconds[0] / seconds[1], target, " against ".join(details))]


def measure_shuffled() -> list[Measurement]:
    draws = [synthetic.make_shuffled_labels(200, 500, draw) for draw in range(5)]
    scores = [AutoKNNClassifier().fit(*draw).validation_score_ for draw in draws]
    details = f"Chance is 0.5; five draws give {min(scores):.3f} to {max(scores):.3f}"
    # Three standard errors above chance, for 1,000 labels.
    target = Target(0.55, at_most=True)
    return [Measurement("`validation_score_`, shuffled labels", fmean(scores), target, details)]


def _compute_mean_score(table: Table, frame: pd.DataFrame) -> float:
    model = AutoKNNClassifier() if table.classify else AutoKNNRegressor()
    splits = [split_table(frame, table.target, seed) for seed in SEEDS]
    return fmean(model.fit(s.rows, s.labels).score(s.queries, s.query_labels) for s in splits)


def _time_fit(model: Any, rows: Any, labels: Any) -> float:
    start = perf_counter()
    model.fit(rows, labels)
    return perf_counter() - start


CHALLENGES: dict[str, Callable[..., list[Measurement]]] = {
    challenge.__name__.removeprefix("measure_"): challenge
    for challenge in (
        measure_noise,
        measure_balanced,
        measure_fashion,
        measure_plain,
        measure_million,
        measure_threads,
        measure_predict,
        measure_shuffled,
    )
}

"""Scores and times one method on one table."""

import math
from collections.abc import Sequence
from time import process_time
from typing import NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, log_loss, r2_score
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.methods import FAST, METHODS, NEARKIN
from benchmarks.accuracy.tables import Split, Table, split_table


class Outcome(NamedTuple):
    """Means over the splits. `score` is accuracy or R². What does not apply is NaN."""

    score: float
    log_loss: float
    validation_score: float
    cpu_seconds: float


def measure_method(table: Table, method: str, seeds: Sequence[int]) -> Outcome:
    """Run the method on one thread, on the split of each seed."""
    frame = table.load()
    splits = [split_table(frame, table.target, seed) for seed in seeds]
    with threadpool_limits(1):
        # Which kernels nearkin compiles depends on the table, so it warms up on a whole split.
        if method in (NEARKIN, FAST):
            _run_method(method, splits[0], table.classify)
        outcomes = [_run_method(method, data, table.classify) for data in splits]
    return Outcome(*np.mean(outcomes, axis=0).tolist())


def _run_method(method: str, data: Split, classify: bool) -> Outcome:
    start = process_time()
    model = METHODS[method](data.rows, data.labels, classify)
    predicted = model.predict(data.queries)
    seconds = process_time() - start
    if classify:
        score = accuracy_score(data.query_labels, predicted)
        loss = log_loss(data.query_labels, model.predict_proba(data.queries), labels=model.classes_)
    else:
        score, loss = r2_score(data.query_labels, predicted), math.nan
    return Outcome(score, loss, getattr(model, "validation_score_", math.nan), seconds)

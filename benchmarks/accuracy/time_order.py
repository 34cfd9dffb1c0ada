"""How well `validation_score_` predicts the score on later rows, and on new entities."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.accuracy.tables import TABLES, Split, Table
from benchmarks.accuracy.targets import Target
from benchmarks.datasets import MissingDataError
from nearkin import AutoKNNClassifier, AutoKNNRegressor

_TIME_COLUMN = "timestamp"
_TRAINING_FRACTION = 0.8
_SCORE_ERROR, _SCORE_GAIN = Target(0.06, at_most=True), Target(0)
# The vowel table has 66 consecutive rows of each of 15 speakers.
_SPEAKER_ROWS, _SPEAKER_FOLD_COUNT = 66, 3


class FitResult(NamedTuple):
    """Means over the seeds."""

    validation_score: float
    test_score: float
    coverage: float  # Of the sets or intervals at 0.9.
    cpu_seconds: float  # Of the fit.


def _load_electricity() -> pd.DataFrame:
    if not (path := Path(os.environ.get("ELECTRICITY_CSV", "elec.csv"))).is_file():
        raise MissingDataError(
            f"{path} is missing. Set ELECTRICITY_CSV to the path of elec.csv from "
            "https://github.com/scikit-multiflow/streaming-datasets."
        )
    return pd.read_csv(path)


def _create_half_hourly_times(frame: pd.DataFrame) -> Any:
    return pd.date_range("1996-05-07", periods=len(frame), freq="30min")


def _create_bikeshare_times(frame: pd.DataFrame) -> Any:
    hours = 24 * (frame["day"] - 1) + frame["hr"]
    return pd.Timestamp("2011-01-01") + pd.to_timedelta(hours, "h")


# Each table, and the function that creates its timestamps.
TIME_TABLES: dict[str, tuple[Table, Callable[[pd.DataFrame], Any]]] = {
    "electricity": (
        Table("electricity", _load_electricity, "class", True),
        _create_half_hourly_times,
    ),
    "bikeshare": (TABLES["bikeshare"], _create_bikeshare_times),
}


def _split_rows(frame: pd.DataFrame, target: str, is_test: Any) -> Split:
    columns, labels = frame.drop(columns=target), frame[target].to_numpy()
    return Split(columns[~is_test], labels[~is_test], columns[is_test], labels[is_test])


def _measure_fit(data: Split, classify: bool, seed: int, groups: Any = None) -> FitResult:
    model = (AutoKNNClassifier if classify else AutoKNNRegressor)(random_state=seed, n_jobs=1)
    with threadpool_limits(1):
        start = process_time()
        model.fit(data.rows, data.labels, groups=groups)
        seconds = process_time() - start
    y_true = data.query_labels
    if classify:
        is_covered = model.predict_set(data.queries)[y_true[:, None] == model.classes_]
    else:
        low, high = model.predict_interval(data.queries).T
        is_covered = (low <= y_true) & (y_true <= high)
    score = model.score(data.queries, y_true)
    return FitResult(model.validation_score_, score, is_covered.sum() / len(y_true), seconds)


def _average_results(results: list[FitResult]) -> FitResult:
    return FitResult(*np.mean(results, axis=0).tolist())


def measure_time_table(name: str, seeds: Sequence[int]) -> tuple[FitResult, FitResult]:
    """Hold out the last rows. Return the results with timestamps, and without them."""
    table, create_times = TIME_TABLES[name]
    frame = table.load()
    is_test = np.arange(len(frame)) >= int(_TRAINING_FRACTION * len(frame))
    results = []
    for variant in (frame.assign(**{_TIME_COLUMN: create_times(frame)}), frame):
        data = _split_rows(variant, table.target, is_test)
        results.append(_average_results([_measure_fit(data, table.classify, s) for s in seeds]))
    return results[0], results[1]


def measure_new_speakers() -> tuple[FitResult, FitResult]:
    """Hold out each third of the speakers. Return the results with detection, and without it."""
    table = TABLES["vowel"]
    frame, detected, undetected = table.load(), [], []
    for fold in range(_SPEAKER_FOLD_COUNT):
        is_test = np.arange(len(frame)) // _SPEAKER_ROWS % _SPEAKER_FOLD_COUNT == fold
        data = _split_rows(frame, table.target, is_test)
        detected.append(_measure_fit(data, True, 0))
        undetected.append(_measure_fit(data, True, 0, groups=np.arange(len(data.rows))))
    return _average_results(detected), _average_results(undetected)


def format_results(results: Mapping[str, tuple[FitResult, FitResult]]) -> str:
    """Give two rows for each table, and the targets of the tables in `TIME_TABLES`."""
    rows, target_rows = [], []
    for name, pair in results.items():
        labels = ("detection", "no detection")
        if name in TIME_TABLES:
            labels, (forward, plain) = ("timestamps", "no timestamps"), pair
            error = abs(forward.validation_score - forward.test_score)
            gain = forward.test_score - plain.test_score
            target_rows += [
                [
                    f"Error of the estimate, {name}",
                    f"{error:.3f}",
                    _SCORE_ERROR.format_status(error),
                ],
                [f"Gain from timestamps, {name}", f"{gain:+.3f}", _SCORE_GAIN.format_status(gain)],
            ]
        for label, result in zip(labels, pair, strict=True):
            scores = (f"{value:.3f}" for value in result[:3])
            rows.append([f"{name}, {label}", *scores, f"{result.cpu_seconds:.1f}"])
    blocks = [
        (["Measure", "nearkin", "Target"], target_rows),
        (["Table", "`validation_score_`", "Test score", "Covered at 0.9", "CPU seconds"], rows),
    ]
    return "\n\n".join(report.format_table(header, body) for header, body in blocks if body)

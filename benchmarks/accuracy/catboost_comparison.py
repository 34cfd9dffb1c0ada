"""Compares test loss and CPU time with default CatBoost, on a directory of tables."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.accuracy.methods import FAST, METHODS, NEARKIN
from benchmarks.accuracy.tables import Split, import_package, split_table
from benchmarks.accuracy.targets import Target

CATBOOST = "catboost"
_MAX_ROWS, _WARM_UP_ROWS = 30_000, 1000
_RESEMBLANCE_QUERIES, _RESEMBLANCE_NEIGHBORS = 500, 10

type ManifestEntry = Mapping[str, Any]


class Result(NamedTuple):
    """`loss` is the log loss or the RMSE. What was not measured is NaN."""

    loss: float
    cpu_seconds: float  # Fit plus predict.
    neighbor_difference: float = math.nan  # See `compute_neighbor_difference`.


def read_manifest(directory: Path) -> list[ManifestEntry]:
    return json.loads((directory / "manifest.json").read_text(encoding="utf-8"))


def load_split(directory: Path, entry: ManifestEntry, seed: int) -> Split:
    frame = pd.read_csv(directory / f"{entry['name']}.csv.gz").dropna(subset=entry["target"])
    for name in entry.get("categorical", ()):  # The prefix keeps numeric codes from being parsed.
        frame[name] = frame[name].map("level {}".format, na_action="ignore")
    return split_table(frame, entry["target"], seed, _MAX_ROWS)


def compute_neighbor_difference(model: Any, data: Split) -> float:
    """Return how much test rows differ from their nearest neighbors, relative to random rows.

    A column's difference is that of the percentile ranks, or 1 for another category. Columns are
    weighted by importance. Neighbors that shared only the query's score would give about 1.
    """
    queries = data.queries[:_RESEMBLANCE_QUERIES]
    neighbors = model.kneighbors(queries, _RESEMBLANCE_NEIGHBORS, return_distance=False)
    random_rows = np.random.default_rng(0).integers(len(data.rows), size=neighbors.shape)
    ratios = []
    for _, column in pd.concat([data.rows, queries]).items():
        is_numeric = pd.api.types.is_numeric_dtype(column)
        values = column.rank(pct=True).fillna(0.5) if is_numeric else column.factorize()[0]
        values = np.asarray(values, np.float64)
        differences = np.abs(
            values[np.stack([neighbors, random_rows])] - values[-len(queries) :, None]
        )
        near, far = differences.clip(max=1).mean(axis=(1, 2))
        ratios.append(near / far if far else 0.0)
    return float(model.feature_importances_ @ ratios)


def _fit_catboost(rows: pd.DataFrame, labels: Any, classify: bool) -> Any:
    catboost = import_package("catboost")
    estimator_class = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
    categories = list(rows.select_dtypes(exclude=["number", "bool"]))
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    return estimator_class(cat_features=categories, **options).fit(rows, labels)


def _fill_categories(rows: pd.DataFrame) -> pd.DataFrame:
    """CatBoost rejects a missing category."""
    return rows.fillna(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "missing"))


def _run_method(method: str, data: Split, classify: bool) -> tuple[Any, Result]:
    fit, rows, queries = METHODS.get(method, _fit_catboost), data.rows, data.queries
    if method == CATBOOST:
        rows, queries = _fill_categories(rows), _fill_categories(queries)
    start = process_time()
    model = fit(rows, data.labels, classify)
    predicted = model.predict_proba(queries) if classify else model.predict(queries)
    end = process_time()
    if classify:
        loss = log_loss(data.query_labels, predicted, labels=model.classes_)
    else:
        loss = root_mean_squared_error(data.query_labels, predicted)
    return model, Result(loss, end - start)


def measure_table(
    directory: Path, entry: ManifestEntry, seed: int, is_peer_recorded: bool
) -> dict[str, Result]:
    """Return each method's result. With `is_peer_recorded`, CatBoost's is the manifest's."""
    data, classify = load_split(directory, entry, seed), entry["task"] == "classification"
    results = {}
    with threadpool_limits(1):
        # Loads the kernels, or compiles them.
        sample = data.rows[:_WARM_UP_ROWS], data.labels[:_WARM_UP_ROWS]
        METHODS[NEARKIN](*sample, classify).predict(data.queries[:_WARM_UP_ROWS])
        for method in NEARKIN, FAST:
            model, result = _run_method(method, data, classify)
            difference = compute_neighbor_difference(model, data)
            results[method] = result._replace(neighbor_difference=difference)
        if is_peer_recorded:
            results[CATBOOST] = Result(entry["loss"][CATBOOST], entry["cpu_seconds"][CATBOOST])
        else:
            results[CATBOOST] = _run_method(CATBOOST, data, classify)[1]
    return results


def format_results(tables: Mapping[str, Mapping[str, Result]]) -> str:
    """Give the summary beside the targets, then each table."""
    summaries = []
    for method in NEARKIN, FAST:
        ratios = [results[method].loss / results[CATBOOST].loss for results in tables.values()]
        own, peer = (sum(r[m].cpu_seconds for r in tables.values()) for m in (method, CATBOOST))
        summaries.append(
            (geometric_mean(ratios), sum(r < 1 for r in ratios), max(ratios), own / peer)
        )
    measures = (
        ("Loss over CatBoost's, geometric mean", ".3f", Target(0.94, at_most=True)),
        (f"Tables won, of {len(tables)}", "d", Target(math.ceil(0.9 * len(tables)))),
        ("The worst table", ".3f", Target(1.02, at_most=True)),
        ("Total CPU time over CatBoost's", ".2f", Target(0.33, at_most=True)),
    )
    summary = [
        [title, f"{value:{spec}}", f"{fast_value:{spec}}", target.format_status(value)]
        for (title, spec, target), value, fast_value in zip(measures, *summaries, strict=True)
    ]
    header = ["Table", "CatBoost's loss", "nearkin over it", "fast over it"]
    header += ["CPU seconds: nearkin, fast, CatBoost"]
    header += ["Neighbour difference: nearkin, fast"]
    details = [_format_table_row(name, results) for name, results in tables.items()]
    blocks = (["Measure", NEARKIN, FAST, "Target"], summary), (header, details)
    return "\n\n".join(report.format_table(*block) for block in blocks)


def _format_table_row(name: str, results: Mapping[str, Result]) -> list[str]:
    own, fast, peer = results[NEARKIN], results[FAST], results[CATBOOST]
    return [
        name,
        f"{peer.loss:,.0f}" if peer.loss >= 1000 else f"{peer.loss:.4g}",
        *(f"{result.loss / peer.loss:.3f}" for result in (own, fast)),
        ", ".join(f"{result.cpu_seconds:.1f}" for result in (own, fast, peer)),
        f"{own.neighbor_difference:.2f}, {fast.neighbor_difference:.2f}",
    ]

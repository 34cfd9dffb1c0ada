"""Small fitted models that together cover every field of the file format."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric

import nearkin

ROLES = {"secret": "ignored", "size": ["S", "M", "L"]}


def create_table(row_count, seed):
    """Return a frame with a column of every role, and a target that depends on it."""
    rng = np.random.default_rng(seed)
    income, home = rng.lognormal(3, 0.5, row_count), rng.choice(["own", "rent", "été"], row_count)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900 * 24, size=row_count), "h")
    frame = pd.DataFrame(
        {
            "loan_id": [f"L{seed}-{row:04}" for row in range(row_count)],
            "income": np.where(rng.random(row_count) < 0.1, np.nan, income),
            "debt": [f"{value:.2f}".replace(".", ",") for value in rng.uniform(size=row_count)],
            "home": np.where(rng.random(row_count) < 0.1, None, home),
            "size": rng.choice(["S", "M", "L"], row_count),
            "grade": pd.Categorical(
                rng.choice(["B", "A"], row_count), ["C", "B", "A"], ordered=True
            ),
            "insured": rng.random(row_count) < 0.5,
            "opened": days.tz_localize("UTC").tz_convert("Europe/Paris"),
            "due": days.strftime("%d/%m/%Y"),
            "branch": "main",
            "secret": [f"hush-{row}" for row in range(row_count)],
        }
    )
    return frame, income * (1 + (home == "rent")) + rng.uniform(size=row_count) * 8


def create_matrix(row_count, seed, feature_count=4):
    """Return a feature matrix, and a target that depends on it."""
    rows = np.random.default_rng(seed).normal(size=(row_count, feature_count))
    return rows, rows[:, 0] - rows[:, 1] ** 2


def binarize_labels(values):
    return np.where(values > np.median(values), "high", "lów")


TABLE, AMOUNTS = create_table(60, 0)
NEW_TABLE, NEW_AMOUNTS = create_table(8, 1)
ROWS, VALUES = create_matrix(60, 2)
NEW_ROWS, NEW_VALUES = create_matrix(8, 3)
WEIGHTS = np.resize([1, 2, 0, 0.5, 1], 60)


def _build_auto_classifier():
    model = nearkin.AutoKNNClassifier(
        range(3, 9), learn_distance=True, class_weight={"high": 2}, roles=ROLES, n_jobs=-1
    )
    groups = pd.Series([f"g{row // 2}" for row in range(60)], name="client")
    model.fit(
        TABLE,
        pd.Series(binarize_labels(AMOUNTS), name="risk"),
        pd.Series(WEIGHTS, name="w"),
        groups,
    )
    model._model = replace(model._model, metadata={"file": "loans.csv"})
    return model, NEW_TABLE


def _build_auto_regressor():
    model = nearkin.AutoKNNRegressor(trend=True, select=3, scoring="mae", roles=ROLES)
    return model.fit(TABLE, AMOUNTS), NEW_TABLE


def _build_auto_with_units():
    """Covers units, the two-digit year window and a declared missing value."""
    rows = [[f"{50 + row} kg", f"20/06/{40 + row}"] for row in range(60)]
    rows[3][0] = "-200"
    model = nearkin.AutoKNNRegressor(3, missing_values=[-200], on_invalid="missing")
    model.fit(rows, [f"{amount:.2f} kr" for amount in AMOUNTS])
    return model, np.array(rows[:8], dtype=object)


def _build_auto_with_time_order():
    """Covers excluded time features, validation periods and recency weights."""
    model = nearkin.AutoKNNRegressor(5, roles=ROLES, effort="fast").fit(
        TABLE, AMOUNTS, time="opened"
    )
    time_order = replace(model._model.time_order, half_life=200 * 86400.0)
    model._model = replace(model._model, time_order=time_order)
    return model, NEW_TABLE


def _build_auto_with_near_duplicates():
    rows = ROWS[:30].repeat(3, axis=0) + create_matrix(90, 4)[0] / 100
    model = nearkin.AutoKNNRegressor(5, learn_distance=False, effort="fast")
    return model.fit(rows, AMOUNTS[:30].repeat(3), time=None), NEW_ROWS


def _build_auto_with_explicit_settings():
    model = nearkin.AutoKNNRegressor(
        5, metric="minkowski", p=3, weights="gaussian", scale="robust", missing="neighbors", pca=4,
        learn_distance=False, trend=False, roles=ROLES, random_state=np.random.RandomState(0),
    )  # fmt: skip
    return model.fit(TABLE, AMOUNTS), NEW_TABLE


def _build_auto_on_matrix():
    model = nearkin.AutoKNNClassifier(learn_distance=False, class_weight={0: 1, 1: 3})
    model.set_params(threshold={0: 0.3})
    return model.fit(ROWS.astype(np.float32), (VALUES > -1).astype(np.int8)), NEW_ROWS


def _build_auto_hamming():
    model = nearkin.AutoKNNClassifier(3, metric="hamming", missing="drop", roles=ROLES)
    return model.fit(TABLE, AMOUNTS > 30), NEW_TABLE


def _build_auto_updated():
    """Covers a class and a level added after the fit, removed rows and the batch metadata."""
    model = nearkin.AutoKNNClassifier(5, clean=True, condense=True, costs={"high": 2}, roles=ROLES)
    model.fit(TABLE, binarize_labels(AMOUNTS))
    model.forget([3, 4]).partial_fit(NEW_TABLE[:3].assign(home="boat"), ["new", "new", "high"])
    model._model = replace(model._model, metadata={"updated": True, "batch_starts": [60]})
    return model, NEW_TABLE.replace({"rent": "boat"})


def _build_auto_with_outlier():
    targets = np.where(np.arange(len(VALUES)) == 5, 999_999, VALUES)
    with warnings.catch_warnings(action="ignore", category=nearkin.OutlierWarning):
        return nearkin.AutoKNNRegressor().fit(ROWS, targets), NEW_ROWS


def _build_auto_with_range_labels():
    model = nearkin.AutoKNNRegressor(3, learn_distance=False, trend=False)
    return model.fit(pd.DataFrame(ROWS), VALUES), NEW_ROWS


def _build_auto_with_blocks():
    """Covers extractors, the scorers of blocks, and stored features."""
    words = binarize_labels(VALUES)
    frame = pd.DataFrame(
        {
            "remark": [f"it was {word} on day{row}" for row, word in enumerate(words[:16])],
            "embedding": ROWS[:16].round(2).tolist(),
        }
    )
    frame.loc[1, "remark"], frame.at[2, "embedding"] = None, None
    model = nearkin.AutoKNNClassifier(3, encoders={"remark": None})
    return model.fit(frame, words[:16]), frame[:4]


def _build_auto_with_trees():
    """Covers boosted scores, with the statistics of categories, a pair of them and a number."""
    rng = np.random.default_rng(0)
    codes, numbers = rng.integers(6, size=(2, 320)), rng.normal(size=320).round(1)
    levels = np.array(list("abcdef"))
    frame = pd.DataFrame({"shop": levels[codes[0]], "item": levels[codes[1]], "age": numbers})
    values = 3 * rng.normal(size=(6, 6))[*codes] * (numbers > -0.5) + rng.normal(size=320)
    model = nearkin.AutoKNNRegressor(20).fit(frame, values + 4 * (numbers * 10 % 2).round())
    assert model._model.encoder.score_blocks[0].scorer.value_levels
    return model, frame[:8]


def _build_index():
    return nearkin.Index(ROWS.astype(np.float32), "minkowski", 3, threads=1), NEW_ROWS


def _build_updated_index():
    index = nearkin.Index((np.abs(ROWS) * 50).astype(np.uint8), "cosine")
    index.remove([*index.add(index.get_state().rows[:3] // 2)[1:], 0, 7])
    return index, np.abs(NEW_ROWS)


def _build_classifier():
    model = nearkin.KNeighborsClassifier(4, weights="distance", class_weight={1: 2, 2: 0.5})
    model.fit(pd.DataFrame(ROWS, columns=list("abcé")), np.digitize(VALUES, [-2, 0]), WEIGHTS)
    queries = pd.DataFrame(NEW_ROWS, columns=list("abcé"))
    return model.partial_fit(queries[:2] + 0.1, [7, 1]).forget([1, 2]), queries


def _build_multi_output_classifier():
    labels = np.column_stack([binarize_labels(VALUES), binarize_labels(ROWS[:, 2])])
    model = nearkin.KNeighborsClassifier(metric="correlation", class_weight="balanced")
    return model.fit(ROWS, labels), NEW_ROWS


def _build_classifier_with_declared_classes():
    model = nearkin.KNeighborsClassifier(3)
    return model.partial_fit(ROWS, (VALUES > -1) * 1, classes=[0, 1, 2]), NEW_ROWS


def _build_regressor():
    model = nearkin.KNeighborsRegressor(metric="mahalanobis", weights="tricube")
    return model.fit(ROWS, np.column_stack([VALUES, -VALUES]), WEIGHTS).forget([0]), NEW_ROWS


def _build_precomputed_regressor():
    model = nearkin.KNeighborsRegressor(2, metric="precomputed")
    return model.fit(cdist(ROWS[:12], ROWS[:12]), VALUES[:12]), cdist(NEW_ROWS, ROWS[:12])


def _build_sparse_neighbors():
    rows = csr_array(create_matrix(38, 4, feature_count=90)[0].clip(1.4) - 1.4)
    return nearkin.NearestNeighbors(metric="cosine").fit(rows[:30]), rows[30:]


def _build_neighbors_with_metric_object():
    metric = DistanceMetric.get_metric("minkowski", p=3, w=np.arange(1.0, 5))
    return nearkin.NearestNeighbors(metric=metric, radius=2).fit(ROWS), NEW_ROWS


def _build_radius_classifier():
    model = nearkin.RadiusNeighborsClassifier(1.2, outlier_label="most_frequent")
    return model.fit(ROWS, binarize_labels(VALUES)).forget([1]), NEW_ROWS


def _build_radius_regressor():
    return nearkin.RadiusNeighborsRegressor(4, weights="distance").fit(ROWS, VALUES), NEW_ROWS


def _build_transformer():
    return nearkin.KNeighborsTransformer(n_neighbors=2, p=1).fit(ROWS[:20]), NEW_ROWS


def _build_radius_transformer():
    model = nearkin.RadiusNeighborsTransformer(radius=2, mode="connectivity")
    return model.fit(ROWS[:20]), NEW_ROWS


def _build_outlier_detector():
    return nearkin.LocalOutlierFactor(5, contamination=0.2, novelty=True).fit(ROWS), NEW_ROWS


def _build_imputer():
    rows, queries = (np.where(values < -1, -9, values) for values in (ROWS, NEW_ROWS))
    return nearkin.KNNImputer(missing_values=-9, add_indicator=True).fit(rows), queries


_BUILDERS = {
    "radius-classifier": _build_radius_classifier,
    "radius-regressor": _build_radius_regressor,
    "transformer": _build_transformer,
    "radius-transformer": _build_radius_transformer,
    "outliers": _build_outlier_detector,
    "imputer": _build_imputer,
    "classifier": _build_classifier,
    "classifier-two-outputs": _build_multi_output_classifier,
    "classifier-declared-classes": _build_classifier_with_declared_classes,
    "regressor": _build_regressor,
    "regressor-precomputed": _build_precomputed_regressor,
    "neighbors-sparse": _build_sparse_neighbors,
    "neighbors-metric-object": _build_neighbors_with_metric_object,
    "index": _build_index,
    "index-changed": _build_updated_index,
    "auto-classifier": _build_auto_classifier,
    "auto-regressor": _build_auto_regressor,
    "auto-by-hand": _build_auto_with_explicit_settings,
    "auto-with-units": _build_auto_with_units,
    "auto-time-order": _build_auto_with_time_order,
    "auto-near-duplicates": _build_auto_with_near_duplicates,
    "auto-on-matrix": _build_auto_on_matrix,
    "auto-range-labels": _build_auto_with_range_labels,
    "auto-hamming": _build_auto_hamming,
    "auto-updated": _build_auto_updated,
    "auto-outlier": _build_auto_with_outlier,
    "auto-trees": _build_auto_with_trees,
    "auto-blocks": _build_auto_with_blocks,
}
NAMES = list(_BUILDERS)


@cache
def get_sample(name):
    """Return a cached model, which must not be mutated, and queries for it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nearkin.LeakWarning)
        return _BUILDERS[name]()


def collect_outputs(model, queries):
    """Return the result of every prediction method of `model`, by method name."""
    if isinstance(model, nearkin.Index):
        return {"query": model.query(queries, 3)}
    methods = ("kneighbors", "predict", "predict_proba", "predict_set", "predict_interval")
    outputs = {name: getattr(model, name)(queries) for name in methods if hasattr(model, name)}
    for name in ("transform", "decision_function"):
        if hasattr(model, name):
            result = getattr(model, name)(queries)
            outputs[name] = result.toarray() if issparse(result) else result
    if hasattr(model, "explain") and queries is not None:
        output = {} if hasattr(model, "columns_") else {"output": 0}
        explanation = model.explain(queries, **output)[0]
        outputs["explain"] = (
            explanation.rows,
            explanation.weights,
            explanation.targets,
            explanation.ids,
        )
    return outputs


def update_model(model, queries):
    """Add `queries` to `model` as training rows, and remove the first of them."""
    if isinstance(model, nearkin.Index):
        model.remove(model.add(queries)[0])
    elif hasattr(model, "forget") and model.metric != "precomputed":
        model.partial_fit(queries, model.predict(queries) if hasattr(model, "predict") else None)
        row_ids = getattr(model, "row_numbers_", None)
        model.forget(
            (model._create_snapshot().row_ids if row_ids is None else row_ids)[-queries.shape[0]]
        )
    return model


def exercise_model(model, queries):
    """Call methods that together read all the state of `model`."""
    collect_outputs(model, queries)
    if auto_model := getattr(model, "_model", None):
        for column in range(len(auto_model.schema.columns)):
            auto_model.dataset.table.get_texts(column, np.arange(len(auto_model.dataset)))
    collect_outputs(update_model(model, queries), queries)

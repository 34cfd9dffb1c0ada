"""An explanation is faithful: its neighbors and adjustments reproduce the prediction."""

import json
import re
import tracemalloc

import naive_vote
import numpy as np
import pandas as pd
import pytest
from docs.pages import read_page
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    InputError,
    KNeighborsClassifier,
    KNeighborsRegressor,
)
from nearkin.inspection import neighbor_recorder
from nearkin.inspection.explain_auto import explain_training_rows


def generate_homes(count, seed):
    """Return a raw table, and each row's price."""
    rng = np.random.default_rng(seed)
    area, town = rng.lognormal(4.5, 0.4, count).round(), rng.choice(["Ayr", "Bath", "Ely"], count)
    table = pd.DataFrame(
        {
            "home_id": [f"H{seed}-{row:04}" for row in range(count)],
            "noise": rng.normal(size=count).round(2),
            "area": area,
            "town": town,
            "garden": rng.choice(["yes", "no"], count),
            "floor": np.where(rng.random(count) < 0.1, np.nan, rng.integers(9, size=count)),
            "sold": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(700, size=count), "D"),
        }
    )
    return table, area * np.where(town == "Bath", 4000, 2500) * rng.lognormal(0, 0.1, count)


TRAIN, PRICES = generate_homes(500, 0)
QUERIES = generate_homes(600, 1)[0]
BANDS = pd.Series(np.array(["low", "mid", "top"])[np.digitize(PRICES, [2e5, 3.3e5])], name="band")


@pytest.fixture(scope="module")
def classifier():
    return AutoKNNClassifier().fit(TRAIN, BANDS)


@pytest.fixture(scope="module")
def regressor():
    return AutoKNNRegressor(trend=True).fit(TRAIN, PRICES)


def to_dense_weights(explanation, count):
    return np.bincount(explanation.rows, explanation.weights, count)


def calibrate_votes(fractions, cushion, power, doubt):
    probabilities = (fractions + cushion) ** power
    return (1 - doubt) * probabilities / probabilities.sum() + doubt / len(fractions)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32 - 1),
    row_count=st.sampled_from([8, 40, 200]),
    level_count=st.sampled_from([2, 4, 1000]),
    k=st.integers(1, 4),
    metric=st.sampled_from(["euclidean", "cityblock", "chebyshev", "hamming", "precomputed"]),
    weights=st.sampled_from(["uniform", "distance", "tricube"]),
    tie_break=st.sampled_from(["first", "nearest"]),
    weighted=st.booleans(),
)
def test_explain_matches_reference_weights_and_prediction(
    seed, row_count, level_count, k, metric, weights, tie_break, weighted
):
    rng = np.random.default_rng(seed)
    X, queries = (
        rng.integers(level_count, size=(row_count, 3)),
        rng.integers(level_count, size=(12, 3)),
    )
    y, values = np.arange(row_count) % 3, rng.normal(size=row_count)
    sample_weights, class_weights = np.ones(row_count), np.ones(3)
    if weighted:
        sample_weights, class_weights = (
            rng.uniform(0.1, 5, row_count) * (np.arange(row_count) % 4 < 3),
            np.r_[1, 2.5, 7],
        )
    matrix = cdist(queries, X, "euclidean" if metric == "precomputed" else metric)
    if metric == "precomputed":
        X, queries = cdist(X, X), matrix
    options = {"n_neighbors": k, "metric": metric, "weights": weights}

    model = KNeighborsClassifier(
        **options, tie_break=tie_break, class_weight=dict(enumerate(class_weights))
    ).fit(X, y, sample_weights)
    expected_weights = naive_vote.compute_vote_weights(
        matrix, k, weights, sample_weights * class_weights[y]
    )
    results = model.predict(queries), model.predict_proba(queries), expected_weights, matrix
    for explanation, label, probabilities, expected, distances in zip(
        model.explain(queries), *results, strict=True
    ):
        np.testing.assert_allclose(to_dense_weights(explanation, row_count), expected, atol=1e-12)
        np.testing.assert_allclose(explanation.distances, distances[explanation.rows], rtol=1e-12)
        vote = np.bincount(y[explanation.rows], explanation.weights, 3)
        np.testing.assert_allclose(vote, probabilities, atol=1e-12)
        assert explanation.prediction == label
        is_tied = np.sum(vote > vote.max() - 1e-12) > 1
        assert [step.name for step in explanation.adjustments] == ["tie break"] * int(is_tied)
        assert label == (
            explanation.adjustments[0].parameters["winner"] if is_tied else vote.argmax()
        )

    model = KNeighborsRegressor(**options).fit(X, values, sample_weights)
    for explanation, value in zip(model.explain(queries), model.predict(queries), strict=True):
        assert (
            explanation.prediction
            == value
            == pytest.approx(explanation.weights @ values[explanation.rows], abs=1e-12)
        )
        assert not explanation.adjustments
    assert "weight" in str(explanation)


@pytest.mark.parametrize(
    "options", [{}, {"k": 2, "weights": "uniform", "class_weight": "balanced"}]
)
def test_vote_and_calibration_reproduce_predict_proba(options):
    labels = BANDS.mask(np.arange(500) % 7 == 0)
    model = AutoKNNClassifier(**options).fit(TRAIN, labels, 1 + np.arange(500) % 2)
    results = (
        model.explain(QUERIES[:150]),
        model.predict(QUERIES[:150]),
        model.predict_proba(QUERIES[:150]),
    )
    for explanation, label, probabilities in zip(*results, strict=True):
        assert explanation.weights.sum() == pytest.approx(1, abs=1e-12)
        assert explanation.targets.tolist() == labels[explanation.rows].tolist()
        vote = np.array(
            [explanation.weights[explanation.targets == name].sum() for name in model.classes_]
        )
        *ties, calibration = explanation.adjustments
        assert explanation.prediction == label
        assert label == (ties[0].parameters["winner"] if ties else model.classes_[vote.argmax()])
        reproduced = calibrate_votes(vote, **calibration.parameters)
        np.testing.assert_allclose(reproduced, probabilities, atol=1e-7 if ties else 1e-12)
        np.testing.assert_allclose(
            list(explanation.probabilities.values()), probabilities, atol=1e-12
        )


@pytest.mark.parametrize("offset", [0, -1e6], ids=["multiplicative", "additive"])
def test_mean_and_trend_reproduce_predict(offset):
    prices = PRICES + offset
    model = AutoKNNRegressor(trend=True).fit(TRAIN, prices)
    queries = pd.concat([QUERIES[:80], TRAIN.iloc[[prices.argmin(), prices.argmax()]]])
    for explanation, value in zip(model.explain(queries), model.predict(queries), strict=True):
        steps = explanation.adjustments
        assert steps[0].name == "trend"
        assert steps[0].before == pytest.approx(
            explanation.weights @ prices[explanation.rows], rel=1e-12
        )
        assert steps[0].after == pytest.approx(
            explanation.weights @ explanation.adjusted_targets, rel=1e-12
        )
        assert steps[-1].after == explanation.prediction == value


def explain_saturating_target():
    """Return the explanations in which the trend leaves the targets' range, and the targets."""
    X = np.random.default_rng(0).uniform(size=(300, 2))
    y = np.minimum(X.sum(axis=1), 1.3) - 5
    model = AutoKNNRegressor(k=60, trend=True, weights="uniform").fit(X, y)
    return [explanation for explanation in model.explain(X) if len(explanation.adjustments) == 2], y


def test_clipped_prediction_has_range_adjustment():
    clipped, y = explain_saturating_target()
    assert clipped
    for explanation in clipped:
        trend, clipping = explanation.adjustments
        assert clipping.name == "range"
        assert clipping.after == explanation.prediction == np.clip(trend.after, y.min(), y.max())


def test_unstored_neighbors_are_fetched_in_any_order(monkeypatch):
    rng = np.random.default_rng(0)
    X, queries = rng.integers(9, size=(400, 3)), rng.integers(9, size=(90, 3))
    monkeypatch.setattr(neighbor_recorder, "_MAX_STORED_NEIGHBORS", 50)
    monkeypatch.setattr(neighbor_recorder, "_MAX_PAGE_NEIGHBORS", 100)
    explanations = KNeighborsRegressor(5, weights="gaussian").fit(X, X[:, 0]).explain(queries)
    expected = naive_vote.compute_vote_weights(cdist(queries, X), 5, "gaussian")
    for index in [*range(90), *rng.permutation(90)]:
        np.testing.assert_allclose(
            to_dense_weights(explanations[index], 400), expected[index], atol=1e-12
        )


def test_explain_records_weights_of_batch_dependent_function():
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = KNeighborsRegressor(weights=lambda d: np.exp(-d / d.mean())).fit(X[:80], X[:80, 0])
    means = [explanation.weights @ explanation.targets for explanation in model.explain(X[80:])]
    np.testing.assert_allclose(means, model.predict(X[80:]), atol=1e-12)


def test_tied_rows_take_memory_only_on_access():
    X, y = np.arange(40_000)[:, None] % 2, np.arange(40_000) % 8 < 2
    model = KNeighborsClassifier().fit(X, y)
    model.predict(X[:2])
    tracemalloc.start()
    explanations = model.explain(X[:3000])
    sizes = {len(explanation.rows) for explanation in explanations[:50]}
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == {20_000}
    assert peak_bytes < 50e6
    assert explanations[0].vote == pytest.approx({False: 0.75, True: 0.25})
    assert len(str(explanations[0]).splitlines()) < 25
    assert "19,990 neighbours" in str(explanations[0])


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_sparse_rows_are_compared_in_nonzero_columns(metric):
    rng = np.random.default_rng(0)
    dense = rng.random((150, 3000)) * (rng.random((150, 3000)) < 0.002)
    dense[:, 7], y = 5.0 * (np.arange(150) % 2 == 0), rng.normal(size=150)
    model = KNeighborsRegressor(3, metric=metric).fit(csr_array(dense[1:]), y[1:])
    (explanation,) = model.explain(csr_array(dense[:1]))
    assert explanation.weights @ y[1:][explanation.rows] == pytest.approx(
        model.predict(dense[:1])[0]
    )
    assert [column.name for column in explanation.agree] == ["x7"]
    assert {f"x{index}" for index in dense[0].nonzero()[0]} - {"x7"} <= {
        column.name for column in explanation.differ
    }


@pytest.mark.parametrize(
    "metric", ["correlation", "jaccard", "canberra", lambda a, b: abs(a - b).sum()]
)
def test_to_dict_returns_original_values_under_any_metric(metric):
    X = np.random.default_rng(0).integers(0, 4, size=(60, 6)) * 10 + np.eye(60, 6)
    data = KNeighborsClassifier(metric=metric).fit(X, np.arange(60) % 2).explain(X[:1])[0].to_dict()
    columns = [int(name[1:]) for name in data["columns"]]
    assert len(columns) == 6
    for neighbor in data["neighbors"]:
        assert neighbor["values"] == X[neighbor["row"], columns].tolist()


def test_explain_selects_one_of_several_outputs():
    X = np.random.default_rng(0).normal(size=(50, 2))
    Y = (X > 0).astype(int)
    model = KNeighborsClassifier(class_weight=[{0: 1, 1: 1}, {0: 1, 1: 9}]).fit(X, Y)
    for output in (0, 1):
        fractions = [
            explanation.weights @ Y[explanation.rows, output]
            for explanation in model.explain(X, output)
        ]
        np.testing.assert_allclose(fractions, model.predict_proba(X)[output][:, 1], atol=1e-12)
    with pytest.raises(InputError, match="output=0"):
        model.explain(X)


def test_to_dict_includes_ids_and_original_values(classifier):
    (explanation,) = classifier.explain(QUERIES[:1])
    assert explanation.ids == TRAIN["home_id"][explanation.rows].tolist()
    data = json.loads(json.dumps(explanation.to_dict(None, None, first_row=1), allow_nan=False))
    assert (data["id_name"], data["query_id"], data["target_name"]) == (
        "home_id",
        "H1-0000",
        "band",
    )
    assert [neighbor["row"] - 1 for neighbor in data["neighbors"]] == explanation.rows.tolist()
    for neighbor in data["neighbors"]:
        values = dict(zip(data["columns"], neighbor["values"], strict=True))
        row = TRAIN.iloc[neighbor["row"] - 1]
        assert (values["area"], values["town"]) == (row["area"], row["town"])
    assert classifier.explain(QUERIES[:1].drop(columns="home_id"))[0].to_dict()["query_id"] is None


def read_documented_keys():
    """Return the key paths in the tables of the docs' section on `to_dict`."""
    section = read_page("docs/explain.md").partition("\n## The keys of `to_dict`\n")[2]
    cells = re.findall(r"^\| (`.*?) \|", section.partition("\n## ")[0], re.MULTILINE)
    return {key for cell in cells for key in re.findall(r"`(.+?)`", cell)}


def list_key_paths(value, prefix=""):
    """Yield paths like `neighbors.row`. The class labels 0 to 2 are data, so they are skipped."""
    if isinstance(value, list):
        for item in value:
            yield from list_key_paths(item, prefix)
    elif isinstance(value, dict):
        for key in value.keys() - {0, 1, 2}:
            yield prefix + key
            yield from list_key_paths(value[key], f"{prefix}{key}.")


def test_to_dict_keys_match_the_docs():
    labels = np.unique(BANDS, return_inverse=True)[1]
    model = AutoKNNClassifier(k=2, weights="uniform", class_weight={2: 2}).fit(TRAIN, labels)
    explanations = [*model.explain(QUERIES[:50]), *explain_saturating_target()[0]]
    explanations += model.set_params(costs={2: 3}).explain(QUERIES[:1])
    binary_model = AutoKNNClassifier(k=2, learn_distance=False, threshold={True: 0.1})
    explanations += binary_model.fit(TRAIN, labels == 2).explain(QUERIES[:1])
    texts = [
        f"the {word} one of this long and dull list, number {i}" for i, word in enumerate(BANDS)
    ]
    explanations += AutoKNNClassifier(roles={0: "text"}).fit(texts, labels).explain(texts[:1])
    keys = set(list_key_paths([explanation.to_dict(neighbors=1) for explanation in explanations]))
    # The page describes the entries of `differ` together with those of `agree`.
    assert {key.replace("differ.", "agree.") for key in keys} == read_documented_keys()


def test_columns_are_ranked_by_importance_and_split_by_agreement():
    X = pd.DataFrame({"big": np.arange(100.0), "odd": np.arange(100) % 2 / 10, "same": 1.0})
    model = KNeighborsRegressor(3).fit(X, X["big"])
    (explanation,) = model.explain(X[50:51].assign(odd=0.05))
    assert [(c.name, c.value, c.typical, c.agreement) for c in explanation.agree] == [
        ("big", 50, 50, 1)
    ]
    assert [(c.name, c.value, c.agreement) for c in explanation.differ] == [("odd", 0.05, 0)]
    assert explanation.agree[0].importance > 0.99


def test_learned_distance_agrees_in_informative_columns(classifier):
    explanations = classifier.explain(QUERIES[:60])
    assert (
        np.mean(
            [{c.name for c in explanation.agree[:2]} >= {"area"} for explanation in explanations]
        )
        > 0.9
    )
    assert (
        np.mean(["noise" in {c.name for c in explanation.differ} for explanation in explanations])
        > 0.7
    )


def test_in_distribution_rows_are_rarely_unusual(classifier, regressor):
    numeric_columns = ["noise", "area"]
    drop_in = KNeighborsRegressor().fit(TRAIN[numeric_columns], PRICES)
    for model, rows in (
        (classifier, QUERIES),
        (regressor, QUERIES),
        (drop_in, QUERIES[numeric_columns]),
    ):
        assert np.mean([explanation.unusual for explanation in model.explain(rows)]) < 0.02


@pytest.mark.parametrize(
    ("change", "expected_note"),
    [
        ({"area": 5000}, "area is 5000, far outside the training range"),
        ({"area": -300}, "area is -300"),
        ({"noise": 12.0}, "noise is 12"),
        ({"sold": pd.Timestamp("1999-01-01")}, "sold is 1999-01-01"),
        ({"town": "Hull"}, 'town is "Hull", which no training row has'),
        ({"garden": "shared"}, 'garden is "shared"'),
        ({"area": np.nan, "town": None}, "and 1 other column are empty"),
    ],
)
def test_novel_value_is_unusual_and_named_in_notes(classifier, regressor, change, expected_note):
    for model in (classifier, regressor):
        for explanation in model.explain(QUERIES[:10].assign(**change)):
            assert explanation.unusual
            assert expected_note in " ".join(explanation.notes)


def test_novel_combination_is_unusual_despite_duplicate_rows():
    values = np.random.default_rng(0).uniform(size=200).repeat(30)
    model = KNeighborsRegressor().fit(np.column_stack([values, values]), values)
    assert [explanation.unusual for explanation in model.explain([[0.5, 0.5], [0.1, 0.9]])] == [
        False,
        True,
    ]


def test_unseen_level_is_only_noted_if_singleton_levels_are_common():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "zip": rng.zipf(1.5, 300).astype(str)})
    model = AutoKNNRegressor(roles={"zip": "category"}).fit(
        table, table["x"] + rng.normal(size=300)
    )
    (explanation,) = model.explain(pd.DataFrame({"x": [0.0], "zip": ["new"]}))
    assert not explanation.unusual
    assert 'zip is "new"' in explanation.notes[0]


def test_wide_table_with_few_rows_is_rarely_unusual():
    X = np.random.default_rng(0).standard_t(5, size=(400, 300))
    model = KNeighborsClassifier().fit(X[:100], np.arange(100) % 2)
    assert np.mean([explanation.unusual for explanation in model.explain(X[100:])]) < 0.06


def test_explanation_is_unaffected_by_later_changes_to_query_and_model():
    X = np.arange(40.0).reshape(20, 2) // 8
    for model in (KNeighborsRegressor(2), AutoKNNRegressor(k=2)):
        queries = X[:1].copy()
        expected = str(model.fit(X, np.arange(20) % 5).explain(queries)[0])
        (explanation,) = model.explain(queries)
        queries[:] = 99
        model.fit(X[::-1], np.arange(20))
        assert str(explanation) == expected


def test_explain_follows_partial_fit_and_forget():
    model = AutoKNNRegressor(k=3).fit(TRAIN[:300], PRICES[:300])
    hull = TRAIN[300:303].assign(town="Hull")
    before = model.partial_fit(hull, PRICES[300:303]).forget([0, 1]).explain(hull)
    assert [(explanation.rows[0], explanation.unusual) for explanation in before] == [
        (300, 0),
        (301, 0),
        (302, 0),
    ]
    assert before[0].ids[0] == "H0-0300"
    after = model.forget([300, 301, 302]).explain(hull)
    assert all(explanation.unusual and explanation.rows.max() < 300 for explanation in after)
    assert before[1].rows[0] == 301

    drop_in = KNeighborsRegressor(1).fit([[0], [1]], [0, 1]).partial_fit([[2]], [2]).forget([0])
    assert [explanation.rows.tolist() for explanation in drop_in.explain([[0], [2]])] == [[1], [2]]


def test_condensed_model_reports_original_row_numbers():
    model = AutoKNNRegressor(condense=True, k=5).fit(TRAIN, PRICES)
    for explanation in model.explain(QUERIES[:20]):
        assert explanation.targets.tolist() == PRICES[explanation.rows].tolist()
        assert explanation.ids == TRAIN["home_id"][explanation.rows].tolist()
    assert model.audit()["row"].tolist() == list(range(500))


def test_explain_handles_extreme_weights_and_distances():
    X = np.random.default_rng(0).normal(size=(60, 2))
    heavy = KNeighborsRegressor().fit(X * 1e-300, X[:, 0], np.full(60, 1e308))
    (explanation,) = heavy.explain(X[:1] * 1e300)
    assert explanation.unusual
    assert explanation.weights.sum() == pytest.approx(1)
    negative = KNeighborsRegressor(metric=lambda a, b: np.abs(a - b).sum() - 9).fit(X, X[:, 0])
    assert [explanation.unusual for explanation in negative.explain([[0, 0], [30, 0]])] == [
        False,
        True,
    ]
    assert negative.audit()["outlier_score"].min() >= 0


def test_explain_training_rows_excludes_the_rows_group():
    groups = np.arange(500) % 5
    model = AutoKNNRegressor(k=7).fit(TRAIN, PRICES, groups=groups)
    indices = np.array([9, 3, 4])
    for index, explanation in zip(
        indices, explain_training_rows(model._model, indices), strict=True
    ):
        assert explanation.to_dict()["query_id"] == TRAIN["home_id"][index]
        assert groups[index] not in groups[explanation.rows]


def test_explain_rejects_invalid_input(classifier):
    with pytest.raises(NotFittedError):
        AutoKNNRegressor().explain(QUERIES)
    with pytest.raises(InputError, match="area"):
        classifier.explain(QUERIES.drop(columns="area"))
    with pytest.raises(InputError, match="audit"):
        KNeighborsClassifier(1).fit([[0], [1]], [0, 1]).explain(None)
    with pytest.raises(InputError, match="neighbors"):
        classifier.explain(QUERIES[:1])[0].to_text(neighbors=0)

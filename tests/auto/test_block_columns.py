"""Text and vector columns through the whole model."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError
from nearkin.features.text import TextExtractor

TOPIC_WORDS = {
    "billing": ["invoice", "refund", "charge", "payment", "receipt", "overcharged"],
    "login": ["password", "locked", "account", "reset", "username", "token"],
    "shipping": ["parcel", "courier", "delayed", "tracking", "address", "delivery"],
}
FILLER_WORDS = ["please", "help", "today", "my", "the", "again", "with", "about", "urgent", "hello"]


def generate_texts(words, row_count, rng):
    return [
        " ".join(rng.permutation([*rng.choice(words, 3), *rng.choice(FILLER_WORDS, 4)]))
        for _ in range(row_count)
    ]


def generate_tickets(rows_per_class=30, seed=0):
    rng = np.random.default_rng(seed)
    texts = [
        t for words in TOPIC_WORDS.values() for t in generate_texts(words, rows_per_class, rng)
    ]
    X = pd.DataFrame({"age": rng.normal(size=len(texts)), "description": texts})
    return X, np.repeat(list(TOPIC_WORDS), rows_per_class)


def generate_vectors(row_count=120, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 3
    vectors = rng.normal(size=(row_count, 40)) + 5 * np.eye(40)[y]
    return pd.DataFrame({"embedding": list(vectors)}), y


@pytest.fixture(scope="module")
def text_model():
    return AutoKNNClassifier().fit(*generate_tickets())


def copy_model(model):
    return pickle.loads(pickle.dumps(model))


def test_fit_infers_and_uses_text_column(text_model):
    assert text_model.columns_["description"].role == "text"
    assert text_model.score(*generate_tickets(seed=1)) > 0.95
    assert text_model.feature_importances_[1] > 0.9


def test_fit_accepts_bare_list_of_texts():
    X, y = generate_tickets()
    model = AutoKNNClassifier().fit(list(X["description"]), y)
    assert model.predict(["the courier lost my parcel"]).tolist() == ["shipping"]
    assert model.score(X["description"], y) > 0.95


def test_fit_learns_from_script_without_spaces():
    rng = np.random.default_rng(0)
    vocabularies = [["发票", "退款", "付款", "收据"], ["密码", "账户", "登录", "重置"]]
    texts = [
        "".join(rng.permutation([*rng.choice(words, 2), *rng.choice(list("请帮我的今天你好"), 6)]))
        for words in vocabularies
        for _ in range(30)
    ]
    model = AutoKNNClassifier().fit(pd.DataFrame({"note": texts}), np.repeat([0, 1], 30))
    assert model.predict(pd.DataFrame({"note": ["我要退款", "忘了密码"]})).tolist() == [0, 1]


def test_useless_text_costs_no_accuracy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(700, 2)), columns=["a", "b"])
    X["note"], y = generate_texts(TOPIC_WORDS["login"], 700, rng), X["a"] * X["b"] > 0
    scores = [
        AutoKNNClassifier(roles=roles).fit(X[:300], y[:300]).score(X[300:], y[300:])
        for roles in (None, {"note": "ignored"})
    ]
    assert scores[0] >= scores[1] - 0.015


def test_predict_is_invariant_to_batch_and_accepts_missing_text(text_model):
    X = generate_tickets(3, seed=2)[0]
    X.loc[0, "description"], X.loc[1, "description"] = None, "?!"
    expected = text_model.predict_proba(X)
    actual = np.vstack([text_model.predict_proba(X[index : index + 1]) for index in range(len(X))])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("generate_table", [generate_tickets, generate_vectors])
def test_saved_model_predicts_updates_and_refits(generate_table, tmp_path):
    (X, y), (queries, expected) = generate_table(), generate_table(seed=1)
    model = AutoKNNClassifier().fit(X, y)
    model.save(tmp_path / "model.knn")
    loaded = nearkin.load(tmp_path / "model.knn")
    np.testing.assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    loaded.partial_fit(queries[::9], expected[::9]).forget([0, 5])
    assert loaded.score(queries, expected) > 0.95
    assert loaded.refit().score(queries, expected) > 0.95
    assert loaded.predict_set(queries).any(axis=1).all()
    assert loaded.explain(queries[:1])[0].prediction == loaded.predict(queries[:1])[0]


def test_partial_fit_learns_new_class_from_few_texts(text_model):
    rng, words = np.random.default_rng(3), ["crash", "freeze", "screen", "error"]
    X = pd.DataFrame({"age": 0.0, "description": generate_texts(words, 45, rng)})
    model = copy_model(text_model).partial_fit(X[:5], ["bug"] * 5)
    assert np.mean(model.predict(X[5:]) == "bug") > 0.85
    assert model.score(*generate_tickets(seed=1)) > 0.93


def test_forget_removes_text_and_its_ngrams(tmp_path):
    X, y = generate_tickets()
    X.loc[7, "description"] = "refund for Zyxwv Qkjhg please"
    model = AutoKNNClassifier().fit(X, y)
    secret = TextExtractor().extract(["Zyxwv Qkjhg"], 1, False).features

    def count_secret_ngrams():
        scorers = [block.scorer for block in model._model.encoder.score_blocks]
        return sum(np.isin(secret.indices, s.weighting.vocabulary).sum() for s in scorers)

    assert count_secret_ngrams() > 0
    model.forget([7]).save(tmp_path / "model.knn")
    assert count_secret_ngrams() == 0
    assert b"Zyxwv" not in (tmp_path / "model.knn").read_bytes()


@pytest.mark.parametrize("estimator_class", [AutoKNNClassifier, AutoKNNRegressor])
def test_forget_leaves_no_sum_that_reveals_removed_vector(estimator_class):
    X, y = generate_vectors()
    model = estimator_class().fit(X, y).forget([0])
    for block in model._model.encoder.score_blocks:
        expected = np.mean(X["embedding"][1:].tolist(), axis=0)
        np.testing.assert_allclose(block.scorer.center, expected, atol=1e-5)
    assert model.score(*generate_vectors(seed=1)) > 0.85


def test_audit_finds_wrong_label_and_duplicate_vector():
    X, y = generate_vectors()
    X.at[9, "embedding"], y[4] = X.at[3, "embedding"].copy(), 0
    audit = AutoKNNClassifier().fit(X, y).audit()
    assert audit["label_doubt"].argmax() == 4
    assert {row: first for row, first in enumerate(audit["duplicate_of"]) if first >= 0} == {9: 3}


def test_regressor_combines_vector_and_numeric_columns():
    rng = np.random.default_rng(0)
    vectors, amounts = rng.normal(size=(500, 20)), rng.normal(size=500)
    X = pd.DataFrame({"embedding": vectors.tolist(), "amount": amounts})
    y = vectors.sum(axis=1) / 4 + amounts + rng.normal(0, 0.1, 500)
    model = AutoKNNRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9
    low, high = model.predict_interval(X[300:]).T
    assert np.mean((low <= y[300:]) & (y[300:] <= high)) > 0.8


def test_vector_of_other_length_is_invalid_cell():
    X, y = generate_vectors()
    model = AutoKNNClassifier().fit(X, y)
    queries = pd.DataFrame({"embedding": [X["embedding"][0], np.zeros(3), None]})
    with pytest.raises(InputError, match='row 1: "array of 3" does not have 40 numbers'):
        model.predict(queries)
    with pytest.warns(UserWarning, match="1 invalid cell"):
        assert len(model.set_params(on_invalid="missing").predict(queries)) == 3


def test_predict_reads_dict_of_one_vector_as_one_row():
    X, y = generate_vectors()
    assert AutoKNNClassifier().fit(X, y).predict({"embedding": X["embedding"][1]}).tolist() == [1]


def test_refit_rejects_new_role_of_vector_column():
    model = AutoKNNClassifier().fit(*generate_vectors())
    with pytest.raises(InputError, match="stores only the features"):
        model.set_params(roles={"embedding": "series"}).refit()


def test_encoder_of_numeric_column_is_rejected():
    with pytest.raises(InputError, match='column "age", whose role is "number"'):
        AutoKNNClassifier(encoders={"age": "some/model"}).fit(*generate_tickets())

"""`partial_fit`, `forget` and `refit` of the self-tuning model."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError, OutlierWarning

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")

UNSUPERVISED = {"learn_distance": False, "metric": "euclidean"}


def generate_people(row_count, seed):
    rng = np.random.default_rng(seed)
    pay, town = rng.lognormal(3, 0.4, row_count), rng.choice(["Ash", "Bray", "Cork"], row_count)
    table = pd.DataFrame(
        {
            "id": [f"P{seed}-{row}" for row in range(row_count)],
            "pay": pay,
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.uniform(20, 60, row_count)),
            "town": town,
        }
    )
    return table, pay / 4 + 4 * (town == "Ash") + 8 * (town == "Bray") + rng.normal(size=row_count)


def to_classes(values):
    return np.where(values > 9, "high", "low")


(X, Y), (ADDED_X, ADDED_Y), (TEST_X, TEST_Y) = (
    generate_people(120, 0),
    generate_people(40, 1),
    generate_people(200, 2),
)


@pytest.fixture(scope="module")
def fitted_models():
    return {
        "classifier": AutoKNNClassifier().fit(X, to_classes(Y)),
        "regressor": AutoKNNRegressor().fit(X, Y),
    }


@pytest.fixture
def classifier(fitted_models):
    return copy.copy(fitted_models["classifier"])


@pytest.fixture
def regressor(fitted_models):
    return copy.copy(fitted_models["regressor"])


def save_and_load(model, directory):
    model.save(directory / "model.knn")
    return nearkin.load(directory / "model.knn")


def test_partial_fit_adds_neighbors_without_changing_distance():
    model = AutoKNNRegressor(k=3, weights="uniform", trend=False).fit(X, Y)
    before = model._model.encode_rows(TEST_X).embeddings
    model.partial_fit(ADDED_X, ADDED_Y)
    np.testing.assert_array_equal(model._model.encode_rows(TEST_X).embeddings, before)
    embeddings = model._model.encode_rows(pd.concat([X, ADDED_X])).embeddings.astype(float)
    nearest = np.linalg.norm(before[:, None] - embeddings, axis=2).argsort(axis=1)[:, :3]
    np.testing.assert_allclose(model.predict(TEST_X), np.append(Y, ADDED_Y)[nearest].mean(axis=1))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"high": 3}])
def test_partial_fit_row_by_row_equals_batch_and_survives_saving(class_weight, tmp_path):
    batch_model = AutoKNNClassifier(class_weight=class_weight, **UNSUPERVISED).fit(X, to_classes(Y))
    row_model, weights = copy.copy(batch_model), np.linspace(0.1, 30, 40)
    added = ADDED_X.assign(town=["York", *ADDED_X.town[:36], "Derry", "York", "Ayr"])
    labels = np.array([*to_classes(ADDED_Y)[:38], "middling", "above"])
    batch_model.partial_fit(added, labels, sample_weight=weights)
    for row in range(40):
        row_model.partial_fit(
            added[row : row + 1], labels[row : row + 1], sample_weight=weights[row]
        )
    for model in (
        row_model,
        save_and_load(row_model, tmp_path),
        pickle.loads(pickle.dumps(row_model)),
    ):
        np.testing.assert_allclose(model.predict_proba(added), batch_model.predict_proba(added))
    assert row_model.classes_.tolist() == ["above", "high", "low", "middling"]


@pytest.mark.parametrize("settings", [{}, UNSUPERVISED, {"pca": 2}, {"metric": "hamming"}])
def test_partial_fit_separates_new_levels_from_each_other_and_old_ones(settings):
    model = AutoKNNClassifier(k=3, **settings).fit(X[["pay", "town"]], X.town)
    before = model.predict(TEST_X)
    for town in ("York", "Derry"):
        model.partial_fit(X.assign(town=town), [town] * 120)
    for town in ("York", "Derry"):
        assert (model.predict(TEST_X.assign(town=town)) == town).mean() > 0.95
    assert (model.predict(TEST_X) == before).mean() > 0.95
    assert model.columns_["town"].reason == "5 categories"


def test_partial_fit_extends_range_of_predictions():
    target = Y.max() + Y.std()
    model = AutoKNNRegressor(k=1, trend=True).fit(X, Y).partial_fit(TEST_X[:1], [target])
    assert model.predict(TEST_X[:1]) == pytest.approx(target)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_partial_fit_keeps_level_shift_and_excludes_gross_error(batch_size, tmp_path):
    model = AutoKNNRegressor(k=1, trend=False, **UNSUPERVISED).fit(X, Y)
    added, targets = ADDED_X[:4], ADDED_Y[:4] + 1000
    with warnings.catch_warnings(action="ignore" if batch_size == 1 else "error"):
        for start in range(0, 4, batch_size):  # The first two rows alone look like errors.
            model.partial_fit(added[start:][:batch_size], targets[start:][:batch_size])
    assert model.outlier_rows_.tolist() == []
    with pytest.warns(OutlierWarning, match=r"row 124 \(999999\)"):
        model.partial_fit(ADDED_X[4:5], [999_999])
    np.testing.assert_allclose(model.predict(added), targets)
    with pytest.warns(OutlierWarning):
        refitted = save_and_load(model, tmp_path).refit()
    assert refitted.outlier_rows_.tolist() == model.outlier_rows_.tolist() == [124]
    np.testing.assert_allclose(refitted.predict(added), targets)


def test_partial_fit_fits_unfitted_model_and_declares_classes(classifier):
    model = AutoKNNClassifier().partial_fit(X, to_classes(Y), classes=["low", "high", "absent"])
    np.testing.assert_array_equal(model.predict(TEST_X), classifier.predict(TEST_X))
    assert model.predict_proba(TEST_X).shape == (200, 3)
    for call in (lambda model: model.forget([0]), lambda model: model.refit()):
        with pytest.raises(NotFittedError):
            call(AutoKNNClassifier())


def test_row_numbers_are_stable_and_never_reused(regressor):
    regressor.forget([0, 5]).partial_fit(ADDED_X[:4], [1, None, 3, 4], sample_weight=[1, 1, 0, 1])
    regressor.partial_fit(ADDED_X[:1], [1], sample_weight=0).partial_fit(ADDED_X[:1], [1]).forget(
        120
    )
    expected = [*np.delete(np.arange(120), [0, 5]), 123, 125]
    assert regressor.row_numbers_.tolist() == regressor.refit().row_numbers_.tolist() == expected
    assert regressor.rows_left_out_ == {"no target": 1, "zero weight": 2, "gaps": 0}


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (
            lambda model: model.partial_fit(ADDED_X.assign(town="York", pay="lots"), ["new"] * 40),
            "not a num",
        ),
        (
            lambda model: model.partial_fit(ADDED_X.drop(columns="pay"), to_classes(ADDED_Y)),
            "lacks the column",
        ),
        (lambda model: model.partial_fit(ADDED_X, ["new"]), "inconsistent numbers"),
        (
            lambda model: model.partial_fit(ADDED_X, to_classes(ADDED_Y), groups=[1]),
            "one label for each",
        ),
        (lambda model: model.forget([3, 120]), "no row 120"),
        (lambda model: model.forget([0.5]), "integers"),
        (lambda model: model.forget(range(119)), "fewer than two rows"),
        (lambda model: model.forget(np.flatnonzero(Y > 9)), "fewer than two classes"),
        (lambda model: model.set_params(k=500).refit(), "Lower k"),
    ],
)
def test_failed_update_raises_and_changes_nothing(classifier, update, message):
    before = classifier.predict_proba(TEST_X)
    with pytest.raises(InputError, match=message):
        update(classifier)
    np.testing.assert_array_equal(classifier.predict_proba(TEST_X), before)
    assert classifier.partial_fit(ADDED_X[:1], ["low"]).row_numbers_.tolist() == list(range(121))


def test_partial_fit_casts_labels_to_type_of_classes():
    model = (
        AutoKNNClassifier(**UNSUPERVISED).fit(X, (Y > 9) * 1).partial_fit(ADDED_X[:2], ["1", "7"])
    )
    assert model.classes_.tolist() == [0, 1, 7]
    with pytest.raises(InputError, match="one type"):
        model.partial_fit(ADDED_X[:1], ["seven"])


def test_forget_reverts_partial_fit(classifier, regressor):
    added = ADDED_X.assign(town="York")
    before = classifier.predict_proba(TEST_X), regressor.predict_interval(TEST_X)
    classifier.partial_fit(added, ["a"] * 40).forget(range(120, 160))
    regressor.partial_fit(added, ADDED_Y * 9).forget(range(120, 160))
    np.testing.assert_allclose(classifier.predict_proba(TEST_X), before[0])
    np.testing.assert_allclose(regressor.predict_interval(TEST_X), before[1])


@pytest.mark.parametrize("is_classifier", [True, False])
@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        UNSUPERVISED,
        {"missing": "neighbors"},
        {"select": 2, **UNSUPERVISED},
        {"pca": 2, "scale": "quantile"},
    ],
)
def test_forget_removes_values_from_file_and_pickle(is_classifier, is_added, settings, tmp_path):
    secret = pd.DataFrame({"id": ["Zebedee"], "pay": 987.654321, "age": 1.234567, "town": "Qwerty"})
    (table, y), target = generate_people(25, 0), "Unique" if is_classifier else 76.54321
    y, groups = list(to_classes(y) if is_classifier else y), [*"abcde" * 5, "Family"]
    model = (AutoKNNClassifier if is_classifier else AutoKNNRegressor)(**settings)
    if is_added:
        model.fit(table, y, groups=groups[:-1])
        model.partial_fit(secret, [target], sample_weight=[1.0203], groups=groups[-1:])
    else:
        model.fit(pd.concat([table, secret]), [*y, target], [1] * 25 + [1.0203], groups)
    numbers = [987.654321, 1.234567, 1.0203] + [76.54321] * (not is_classifier)
    markers = [b"Zebedee", b"Qwerty", b"Family", *(np.float64(n).tobytes() for n in numbers)]
    assert all(marker in pickle.dumps(model) for marker in markers)
    loaded = save_and_load(model.forget([25]), tmp_path)
    saved = (tmp_path / "model.knn").read_bytes() + pickle.dumps(model)
    markers += [b"Unique", *(repr(number).encode() for number in numbers)]
    assert [marker for marker in markers if marker in saved] == []
    np.testing.assert_array_equal(loaded.predict(TEST_X), model.predict(TEST_X))


@pytest.mark.parametrize("settings", [{}, UNSUPERVISED])
def test_forget_barely_moves_other_embeddings(settings):
    model = AutoKNNRegressor(**settings).fit(X, Y)
    before, removed = model._model.get_embeddings(), [X.pay.argmax(), X.pay.argmin(), *range(10)]
    after = model.forget(removed)._model.get_embeddings()
    assert np.abs(after - np.delete(before, removed, 0)).max() < 0.1 * np.ptp(before, axis=0).max()


def test_forget_reduces_k_to_remaining_rows():
    model = AutoKNNRegressor(k=50, weights="uniform", trend=False, **UNSUPERVISED).fit(X, Y)
    assert model.forget(range(4, 120)).k_ == 4
    np.testing.assert_allclose(model.predict(TEST_X), Y[:4].mean())


def test_refit_equals_fresh_fit_on_same_rows(tmp_path):
    added, groups = ADDED_X.assign(town="York"), np.arange(160) // 2
    model = AutoKNNRegressor().fit(X, Y, groups=groups[:120])
    model.partial_fit(added, ADDED_Y, sample_weight=3, groups=groups[120:]).forget(range(10))
    weights, table, y = np.repeat([1, 3], [120, 40]), pd.concat([X, added]), np.append(Y, ADDED_Y)
    fresh = AutoKNNRegressor().fit(table[10:], y[10:], weights[10:], groups[10:])
    model = save_and_load(model, tmp_path).refit()
    np.testing.assert_array_equal(model.predict_interval(TEST_X), fresh.predict_interval(TEST_X))


def test_refit_keeps_role_of_duplicated_ids():
    model = AutoKNNRegressor(**UNSUPERVISED).fit(X, Y).partial_fit(X, Y).refit()
    assert (model.columns_["id"].role, model.feature_importances_[0]) == ("id", 0)
    assert model._model.dataset.table.get_texts(0, np.array([121])) == ["P0-1"]


def test_refit_can_ignore_column_but_not_restore_it(regressor):
    regressor.set_params(roles={"id": "ignored"}, **UNSUPERVISED).refit()
    assert b"P0-1" not in pickle.dumps(regressor)
    with pytest.raises(InputError, match='"id" was ignored'):
        regressor.set_params(roles=None).refit()


def test_refit_preserves_values_added_in_other_format():
    days = pd.date_range("2024-01-01", periods=120)
    text_table = pd.DataFrame(
        {
            "pay": [f"{pay:.2f}".replace(".", ",") for pay in X.pay],
            "day": days.strftime("%d/%m/%Y"),
            "insured": np.where(Y > 9, "yes", "no"),
        }
    )
    other = pd.DataFrame({"pay": [1.234], "day": [pd.Timestamp("2024-03-04")], "insured": [True]})
    model = AutoKNNRegressor(**UNSUPERVISED).fit(text_table, Y)
    expected = model._model.schema.parse_table(other).numbers
    auto_model = model.partial_fit(other, [5.0]).forget(range(12, 120)).refit()._model
    assert [column.role for column in auto_model.schema.columns] == [
        "number",
        "datetime",
        "boolean",
    ]
    assert auto_model.schema.columns[1].day_first
    stored = auto_model.schema.parse_table(auto_model.dataset.table.to_source()).numbers[-1]
    np.testing.assert_array_equal(stored[[0, 1, -1]], expected[0, [0, 1, -1]])


def test_concurrent_partial_fit_is_atomic():
    model = AutoKNNClassifier(k=1, **UNSUPERVISED).fit(X, to_classes(Y))
    before = model.predict(X)

    def add_rows(start):
        for row in range(start, 40, 2):
            model.partial_fit(ADDED_X[row : row + 1].assign(town=f"T{row}"), [f"class {row}"])

    writers = [threading.Thread(target=add_rows, args=(start,)) for start in (0, 1)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        np.testing.assert_array_equal(model.predict(X), before)
    assert (len(model.row_numbers_), len(model.classes_)) == (160, 42)


def test_forget_removes_validation_predictions_equal_to_target(tmp_path):
    model = AutoKNNRegressor(k=1, trend=False, **UNSUPERVISED).fit(X, Y)
    row = np.abs(Y - model._model.validation.y_pred[0]).argmin()
    model.save(tmp_path / "before.knn")
    model.forget([row]).save(tmp_path / "after.knn")
    assert (tmp_path / "before.knn").read_bytes().count(Y[row].tobytes()) > 2
    assert Y[row].tobytes() not in (tmp_path / "after.knn").read_bytes()


def test_forget_rejects_labels_of_custom_index(regressor, tmp_path):
    shuffled = X.sample(frac=1, random_state=0)
    labels = shuffled.index[shuffled.id == "P0-7"]
    model = AutoKNNRegressor(**UNSUPERVISED).fit(shuffled, Y[shuffled.index])
    restarted = copy.copy(regressor).partial_fit(ADDED_X, ADDED_Y)
    for custom_model in (model, save_and_load(model, tmp_path).refit(), restarted):
        with pytest.raises(InputError, match="get_indexer"):
            custom_model.forget(labels)
    model.forget(shuffled.index.get_indexer(labels))
    assert shuffled.id.iloc[model.row_numbers_].tolist().count("P0-7") == 0
    continued = regressor.partial_fit(ADDED_X.set_axis(range(120, 160)), ADDED_Y)
    assert 7 not in continued.forget(labels).row_numbers_


def test_partial_fit_handles_weight_underflow(regressor, tmp_path):
    regressor.partial_fit(ADDED_X[:2], ADDED_Y[:2], sample_weight=[1e300, 1e-300])
    assert regressor.rows_left_out_["zero weight"] == 1
    assert np.isfinite(save_and_load(regressor, tmp_path).refit().predict(TEST_X)).all()
    underweighted = AutoKNNRegressor(**UNSUPERVISED).fit(X, Y, sample_weight=1e-300)
    with pytest.raises(InputError, match="same units"):
        underweighted.partial_fit(ADDED_X, ADDED_Y, sample_weight=1e300)


def test_refit_validates_duplicated_rows_as_groups():
    noise = np.random.default_rng(9).normal(size=len(X))
    model = AutoKNNRegressor().fit(X, noise).partial_fit(X[:60], noise[:60]).refit()
    assert model.validation_score_ < 0.1
    low, high = model.predict_interval(TEST_X, 0.8).T
    assert np.mean(high - low) > 2


def test_fit_does_not_group_equal_rows_of_few_levels():
    grid = np.tile(np.indices((4, 4)).reshape(2, -1).T, (10, 1))
    assert AutoKNNClassifier().fit(grid, grid.sum(axis=1) % 2).validation_score_ > 0.95

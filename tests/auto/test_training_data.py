"""A model stores its training rows in their original values."""

import pickle
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNClassifier, InputError
from nearkin.auto.add_rows import add_rows
from nearkin.auto.fit_inputs import MAX_CLASS_COUNT
from nearkin.auto.fitting import fit_model, refit_model
from nearkin.auto.remove_rows import remove_rows
from nearkin.io.table_reader import open_table
from nearkin.tuning.settings import Settings

SETTINGS = Settings("regression", learn_distance=False, trend=False)
IGNORE_NOTES = replace(SETTINGS, roles={"notes": "ignored"})
TABLE = pd.DataFrame(
    {
        "id": [11, 12, 13, 14],
        "price": ["$1,200", None, "$950", "$80"],
        "town": ["Łódź", "東京", "Cork", None],
        "day": pd.to_datetime(["2025-01-02", "2025-03-04", "2025-05-06", None]),
        "notes": ["private"] * 4,
    }
)


def test_fit_stores_original_values_except_ignored_columns():
    model = fit_model(TABLE, pd.Series([1, 2, None, 4], name="rent"), IGNORE_NOTES)
    table, indices = model.dataset.table, np.array([2, 0, 1, 0])
    assert (model.target_name, model.dataset.row_ids.tolist()) == ("rent", [0, 1, 3])
    assert table.get_values(0, indices) == [14, 11, 12, 11]
    assert table.get_values(1, indices) == ["$80", "$1,200", None, "$1,200"]
    assert table.get_texts(2, indices) == ["", "Łódź", "東京", "Łódź"]
    assert table.get_values(3, indices[:2]) == [None, datetime(2025, 1, 2)]
    assert b"private" not in pickle.dumps(model)
    assert b"Cork" not in pickle.dumps(model)


def test_add_rows_appends_to_stored_table():
    model = fit_model(TABLE, [1, 2, 3, 4], IGNORE_NOTES)
    for number in range(9):
        row = TABLE[:1].assign(town=f"T{number}", price=number + 0.5)
        model = add_rows(model, row.drop(columns=["id", "notes"]), [5])
    table, indices = model.dataset.table, np.array([12, 0, 4, 12])
    assert len(table.blocks) <= 3
    assert table.get_texts(2, indices) == ["T8", "Łódź", "T0", "T8"]
    assert table.get_texts(1, indices) == ["8.5", "$1,200", "0.5", "8.5"]
    assert table.get_values(0, indices) == [None, 11, None, None]


def test_stored_rows_from_file_of_other_locale_parse_unchanged(tmp_path):
    def read_csv(text):
        (tmp_path / "rows.csv").write_text(text, encoding="utf-8")
        with open_table(tmp_path / "rows.csv") as table:
            rows = table.read_all()
        return rows.drop_columns("y"), rows.select_column("y")

    us_text = 'price,day,y\n"$1,200.50",12/31/2024,1\n$3.25,01/02/2024,2\n$7,03/04/2024,3\n'
    german_text = "price;day;y\n$1.234;05/06/2024;4\n$2,50;30/06/2024;5\n"
    model = add_rows(fit_model(*read_csv(us_text), SETTINGS), *read_csv(german_text))
    for updated in (model, refit_model(remove_rows(model, [0, 4]), SETTINGS)):
        indices = updated.dataset.ids_to_indices(np.array([1, 3]))
        stored = updated.parse_features(updated.dataset.table.to_source(indices)).table
        assert stored.numbers[:, 0].tolist() == [3.25, 1234]
        days = stored.numbers[:, 1].astype("M8[s]").astype("M8[D]").astype(str)
        assert days.tolist() == ["2024-01-02", "2024-06-05"]


@pytest.mark.parametrize("source", ["strings", "objects", "file"])
def test_invalid_value_stays_missing_in_stored_rows(source, tmp_path):
    values = [row + 0.25 if source == "objects" and row % 2 else f"{row}.25" for row in range(40)]
    values[3] = "1,5"
    X = pd.DataFrame({"price": values})
    if source == "file":
        X.to_csv(tmp_path / "rows.csv", index=False)
        with open_table(tmp_path / "rows.csv") as table:
            X = table.read_all()
    settings = replace(SETTINGS, on_invalid="missing")
    with pytest.warns(UserWarning, match="1 invalid"):
        model = fit_model(X, np.arange(40) % 7, settings)
    expected = np.where(np.arange(40) == 3, np.nan, np.arange(40) + 0.25)
    for updated in (model, refit_model(model, settings)):
        stored = updated.parse_features(updated.dataset.table.to_source()).table
        np.testing.assert_array_equal(stored.numbers[:, 0], expected)


def test_fit_copies_matrix_in_its_dtype():
    X = np.random.default_rng(0).integers(256, size=(30, 4), dtype=np.uint8)
    y, weights = np.arange(30.0), np.ones(30)
    original = X.copy()
    dataset = fit_model(X, y, SETTINGS, weights).dataset
    X[:], y[:], weights[:] = 0, 0, 0
    np.testing.assert_array_equal(dataset.table.to_source().matrix, original, strict=True)
    assert (dataset.targets.sum(), dataset.weights.sum()) == (435, 30)


@pytest.mark.parametrize("ids", [np.arange(MAX_CLASS_COUNT + 1).repeat(2), np.arange(1020) % 1001])
def test_fit_rejects_id_as_target(ids):
    with pytest.raises(InputError, match=r",001 different values.*If it is an id"):
        AutoKNNClassifier().fit(ids[:, None], ids)

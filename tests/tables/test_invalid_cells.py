import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.errors import InputError

INVALID_CELLS = [
    ("area", 3, "big"),
    ("area", 7, "1133 - 1384"),
    ("sold", 5, "2025-02-30"),
    ("opens", 9, "noonish"),
    ("ratio", 11, np.inf),
    ("price", 13, "ask"),
]


def make_table(replacement=None):
    """Return features and a target with `INVALID_CELLS`, each passed through `replacement`."""
    rng = np.random.default_rng(0)
    area = rng.integers(500, 2000, 60)
    table = pd.DataFrame(
        {
            "area": area.astype(str),
            "sold": pd.date_range("2025-01-01", periods=60).astype(str),
            "opens": [f"08:{minute:02}" for minute in range(60)],
            "ratio": rng.random(60),
            "price": (area * 3 + rng.integers(2000, size=60)).astype(str),
        }
    )
    for name, row, value in INVALID_CELLS:
        table.loc[row, name] = replacement(value) if replacement else value
    return table.drop(columns="price"), table["price"]


def make_model(**parameters):
    return nearkin.AutoKNNRegressor(3, learn_distance=False, trend=False, **parameters)


def assert_lists_cells(message, cells):
    for name, row, value in cells:
        line = next(line for line in message.splitlines() if f'column "{name}"' in line)
        assert f'"{value}"' in line
        assert f"row {row}" in line


def test_fit_predict_and_partial_fit_list_all_invalid_cells():
    X, y = make_table()
    model = make_model().fit(*make_table(lambda _: None))
    for call in (make_model().fit, model.partial_fit):
        with pytest.raises(InputError, match=r'(?s)^6 cells.*on_invalid="missing"') as raised:
            call(X, y)
        assert_lists_cells(str(raised.value), INVALID_CELLS)
    with pytest.raises(InputError, match=r"^5 cells") as raised:
        model.predict(X)
    assert_lists_cells(str(raised.value), INVALID_CELLS[:-1])


def test_on_invalid_missing_equals_empty_cells(tmp_path):
    (X, y), (clean_X, clean_y) = make_table(), make_table(lambda _: None)
    expected = make_model().fit(clean_X, clean_y)
    with pytest.warns(UserWarning, match="^6 invalid cells") as records:
        model = make_model(on_invalid="missing").fit(X, y)
    assert [record.filename for record in records] == [__file__]
    with pytest.warns(UserWarning, match="^5 invalid cells"):
        assert_array_equal(model.predict(X), expected.predict(clean_X))
    with pytest.warns(UserWarning, match="^6 invalid cells"):
        model.partial_fit(X, y).save(tmp_path / "model.knn")
    # The stored rows are parsed again here, without an error or a warning.
    model = nearkin.load(tmp_path / "model.knn").set_params(on_invalid="error").forget([0]).refit()
    expected.partial_fit(clean_X, clean_y).forget([0]).refit()
    assert_array_equal(model.predict(clean_X), expected.predict(clean_X))


@pytest.mark.parametrize("method", ["predict", "predict_interval", "explain"])
def test_on_invalid_takes_effect_without_a_refit(method):
    model = make_model().fit(*make_table(lambda _: None)).set_params(on_invalid="missing")
    with pytest.warns(UserWarning, match="^5 invalid cells") as records:
        getattr(model, method)(make_table()[0])
    assert len(records) == 1


def test_unknown_on_invalid_raises():
    with pytest.raises(InputError, match="on_invalid"):
        make_model(on_invalid="skip").fit([[1], [2], [3]], [1, 2, 3])


@pytest.mark.parametrize("row_count", [25, 100, 8000, 60_000])
@pytest.mark.parametrize("fraction", [0.02, 0.3])
def test_ranges_among_numbers_are_invalid_at_any_size(infer_single_column, row_count, fraction):
    rng = np.random.default_rng(0)
    areas = rng.integers(600, 1800, row_count)
    texts = areas.astype(str).astype(object)
    for row in range(0, row_count, round(1 / fraction)):
        texts[row] = f"{areas[row]} - {areas[row] + rng.integers(50, 400)}"
    with pytest.raises(InputError, match=f'row 0: "{texts[0]}" is not a number'):
        infer_single_column(texts)


def test_numbers_among_codes_stay_a_category(infer_single_column):
    tickets = [f"PC {row // 2}" if row % 8 < 2 else str(row // 2) for row in range(400)]
    assert infer_single_column(tickets)[0].columns[0].role == "category"


@pytest.mark.parametrize("texts", [["5.5", "1,5"], ["5.5", "1,5", "2.5", "2,5", "3"] * 20])
def test_both_decimal_separators_raise(infer_single_column, texts):
    with pytest.raises(InputError, match=r'"1,5".*with a point as in "5.5"'):
        infer_single_column(texts)

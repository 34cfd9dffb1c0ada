"""Dicts and labeled Series as input, and the equivalence of the single-row path."""

import pickle
import warnings
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fresh_process import start_process, wait_for_output

from nearkin import AutoKNNRegressor, InputError
from nearkin.tables.schema import infer_schema

COLUMNS = {
    "area": [50.5, 80, None, 120] * 5,
    "price": ["$1,200", "$950", "$700", "$80"] * 5,
    "kind": ["flat", "house", None, "barn"] * 5,
    "garden": ["yes", "no", "no", "yes"] * 5,
    "size": ["small", "medium", "large", "small"] * 5,
    "sold": ["2024-01-05", "2024-03-09", "2025-07-21", "2023-11-30"] * 5,
    "hour": ["08:30", "12:00", "17:45", "09:10"] * 5,
}
ROWS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
CELLS = [
    *(None, np.nan, pd.NA, "", " ", "N/A", True, False, 0, 1, 1.0, -0.0, -999, 2.5, 2**24 + 1),
    *(2**53 + 1, 10**400, 1e39, np.inf, np.float32(0.1), np.int8(3), Decimal("1.5"), "12,5", "$3"),
    *("flat", " FLAT ", "Y", "large", "x" * 300, "2024-02-03", "10:15", [1], {"a": 1}, b"flat"),
    *(date(2024, 2, 3), datetime(2024, 2, 3, 4), time(4, 5), timedelta(hours=1)),
]


@pytest.fixture(scope="module")
def schema():
    return infer_schema(pd.DataFrame(COLUMNS))[0]


def assert_tables_equal(actual, expected):
    np.testing.assert_array_equal(actual.numbers, expected.numbers, strict=True)
    np.testing.assert_array_equal(actual.codes, expected.codes, strict=True)


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        tuple({key: value for key, value in row.items() if value is not None} for row in ROWS),
        COLUMNS,
        {key: np.array(values) for key, values in COLUMNS.items()},
        {key: pd.Series(values) for key, values in COLUMNS.items()},
        {key: pl.Series(values, strict=False) for key, values in COLUMNS.items()},
    ],
    ids=["rows", "absent keys", "lists", "arrays", "pandas columns", "polars columns"],
)
def test_dict_tables_give_schema_and_values_of_data_frame(schema, table):
    assert infer_schema(table)[0] == schema
    assert_tables_equal(schema.parse_table(table), schema.parse_table(pd.DataFrame(COLUMNS)))


@pytest.mark.parametrize(
    "row",
    [
        ROWS[2],
        [ROWS[2]],
        pd.DataFrame(COLUMNS).iloc[2],
        {f" {key.upper()}": value for key, value in reversed(ROWS[2].items())},
        ROWS[2] | {"tags": ["new", "urgent"], "address": {"city": "Ames"}},
    ],
    ids=["dict", "list", "series", "other spelling", "unused containers"],
)
def test_single_row_gives_values_of_data_frame(schema, row):
    assert_tables_equal(schema.parse_table(row), schema.parse_table(pd.DataFrame(COLUMNS)[2:3]))


def parse_with_outcome(schema, table, on_invalid):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            parsed = schema.parse_table(table, on_invalid)
        except InputError as error:
            return str(error)
    arrays = [(array.dtype, str(array.tolist())) for array in (parsed.numbers, parsed.codes)]
    return arrays, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("on_invalid", ["error", "missing"])
@pytest.mark.parametrize(("dtype", "sentinels"), [("float32", ()), ("float64", ("-999",))])
def test_single_row_path_matches_column_path_for_any_cell(dtype, sentinels, on_invalid):
    schema = infer_schema(COLUMNS, missing_values=sentinels)[0]
    schema = type(schema)(schema.columns, True, dtype)
    for name in COLUMNS:
        for cell in CELLS:
            row = ROWS[0] | {name: cell}
            expected = parse_with_outcome(schema, {k: [v] for k, v in row.items()}, on_invalid)
            for _ in range(2):  # The second call may be memoized.
                assert parse_with_outcome(schema, row, on_invalid) == expected, (name, cell)


def test_schema_pickles_after_parsing_single_row(schema):
    expected = schema.parse_table(ROWS[0])
    assert_tables_equal(pickle.loads(pickle.dumps(schema)).parse_table(ROWS[0]), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "0 feature"),
        ({"area": []}, "no rows"),
        ({"area": 1}, 'lacks the columns "price"'),
        (COLUMNS | {"kind": ["flat"]}, 'column "kind" of X has length 1, but "area" has length 20'),
        (COLUMNS | {"kind": "flat"}, 'column "area", row 0: .* not a list'),
        ({key: {0: value} for key, value in ROWS[0].items()}, "dict of dicts"),
        ([ROWS[0], [1, 2]], "row 1 of X is a list"),
        ({key: {value} for key, value in ROWS[0].items()}, "is a set"),
        ({1: 0, "1": 0}, 'several columns named "1"'),
        (pd.Series([1.0, 2.0]), "Reshape your data"),
    ],
)
def test_malformed_dict_table_raises_with_cause(schema, table, message):
    with pytest.raises(InputError, match=message):
        schema.parse_table(table)


def test_estimator_methods_accept_dicts():
    y = np.arange(20.0)
    model, expected = AutoKNNRegressor().fit(ROWS, y), AutoKNNRegressor().fit(COLUMNS, y)
    assert model.predict(ROWS[1]) == expected.predict(pd.DataFrame(COLUMNS))[1:2]
    assert model.explain(ROWS[1])[0].to_dict() == expected.explain(COLUMNS)[1].to_dict()
    assert model.score(ROWS, y) == expected.score(COLUMNS, y)
    assert len(model.partial_fit(ROWS[1], [3.0]).row_numbers_) == 21


def test_prediction_from_dict_does_not_need_pandas(tmp_path):
    AutoKNNRegressor().fit(ROWS, np.arange(20.0)).save(path := tmp_path / "model.knn")
    code = f"""
import sys
sys.modules["pandas"] = None
import nearkin
print(nearkin.load({str(path)!r}).predict({ROWS[0]!r}).shape)
"""
    assert wait_for_output(start_process(code)) == "(1,)"

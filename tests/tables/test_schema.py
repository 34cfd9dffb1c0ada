import dataclasses
import json
import pickle
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nearkin.errors import InputError
from nearkin.tables.column_spec import ColumnSpec
from nearkin.tables.matching import MISSING, UNSEEN
from nearkin.tables.schema import Schema, infer_schema

nan = np.nan
MIXED = {
    "count": [3, None, 1, 2],
    "size": [0.5, 1.5, None, 2.5],
    "owns": [True, False, None, True],
    "home": ["rent", None, "own", "rent"],
    "price": ["$1,200", "N/A", "$7.50", None],
    "day": [date(1970, 1, 2), None, date(1970, 1, 3), date(1970, 1, 2)],
    "seen": [datetime(1970, 1, 1, 1), datetime(1970, 1, 1, 2), None, datetime(1970, 1, 1, 3)],
    "opens": [time(0, 1), time(0, 2), time(0, 0, 1), None],
    "wait": [None, timedelta(minutes=1), timedelta(days=1), timedelta(0)],
    "fee": [Decimal("1.50"), Decimal("2.00"), None, Decimal("0.25")],
    "void": [None] * 4,
}
NUMBERS = [
    [3, 0.5, 1, 1200, 86400, 3600, 60, nan, 1.5],
    [nan, 1.5, 0, nan, nan, 7200, 120, 60, 2],
    [1, nan, nan, 7.5, 172800, nan, 1, 86400, nan],
    [2, 2.5, 1, nan, 86400, 10800, nan, 0, 0.25],
]
CODES = [[1], [MISSING], [0], [1]]
ROWS = [list(row) for row in zip(*MIXED.values(), strict=True)]


def assert_expected_rows(table, rows=slice(None)):
    assert_array_equal(table.numbers, NUMBERS[rows])
    assert_array_equal(table.codes, CODES[rows])
    assert table.codes.dtype == np.int32


@pytest.fixture(scope="module")
def schema():
    return infer_schema(pl.DataFrame(MIXED))[0]


def test_infer_schema_is_invariant_to_frame_library(make_frame, schema):
    inferred, table = infer_schema(make_frame(MIXED))
    assert inferred == schema
    assert_expected_rows(table)
    assert_expected_rows(schema.parse_table(make_frame(MIXED)))


@pytest.mark.parametrize("rows", [ROWS, np.array(ROWS, dtype=object), pd.DataFrame(ROWS)])
def test_unnamed_columns_match_by_position(rows, schema):
    inferred, table = infer_schema(rows)
    assert not inferred.has_names
    assert inferred.columns[1].name == "x1"
    assert_expected_rows(table)
    assert_expected_rows(schema.parse_table(rows))
    assert_expected_rows(inferred.parse_table(pa.table(MIXED)))


def test_schema_maps_output_columns_to_input_columns(schema):
    assert schema.numeric_sources == (0, 1, 2, 4, 5, 6, 7, 8, 9)
    assert schema.columns[schema.numeric_sources[3]].numeric_names == ("price",)
    assert (schema.category_sources, schema.level_counts) == ((3,), (2,))
    assert "void   constant  always empty" in repr(schema)


def test_parse_table_is_invariant_to_batching(make_frame, schema):
    for row in range(4):
        single_row = make_frame({name: values[row : row + 1] for name, values in MIXED.items()})
        assert_expected_rows(schema.parse_table(single_row), slice(row, row + 1))


def test_table_of_strings_parses_like_typed_table(schema):
    text = [["" if cell is None else str(cell) for cell in row] for row in ROWS]
    assert_expected_rows(schema.parse_table(np.array(text)))
    assert_expected_rows(infer_schema(np.array(text))[1])


def test_columns_match_by_name_in_any_order_and_case(make_frame, schema):
    query = {f" {name.upper()}": MIXED[name] for name in reversed(MIXED) if name != "void"}
    assert_expected_rows(schema.parse_table(make_frame({"extra": [[1], [2], [], None], **query})))


def test_missing_column_raises_with_a_suggestion(schema):
    with pytest.raises(InputError, match=r'lacks the column "home".*Did you mean "hone"'):
        schema.parse_table(pd.DataFrame(MIXED).rename(columns={"home": "hone"}))


def test_names_that_differ_only_in_case_never_match_each_other():
    schema, _ = infer_schema(pd.DataFrame({"ab": [1, 2], "AB": [3, 4]}))
    assert schema.parse_table(pd.DataFrame({"AB": [7], "ab": [8]})).numbers.tolist() == [[8, 7]]
    for columns in (["ab"], ["Ab"], ["ab", "Ab", "aB"]):
        with pytest.raises(InputError, match='"AB"'):
            schema.parse_table(pd.DataFrame(1, index=[0], columns=columns))


def test_schema_round_trips_through_pickle_and_json(schema):
    fields = json.loads(json.dumps(dataclasses.asdict(schema)))
    columns = tuple(ColumnSpec(**column) for column in fields.pop("columns"))
    assert_expected_rows(Schema(columns, **fields).parse_table(ROWS))
    assert pickle.loads(pickle.dumps(schema)) == schema


def test_infer_schema_ignores_rows_outside_keep_mask(make_frame):
    X = make_frame({"a": ["1", "oops", "2"], "b": ["u", "v", "w"], "c": [1, 2, 1]})
    schema, table = infer_schema(X, keep_mask=np.array([True, False, True]))
    assert [column.role for column in schema.columns] == ["number", "category", "constant"]
    assert (table.numbers.tolist(), table.codes.tolist()) == ([[1], [2]], [[0], [1]])


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_infinity_raises_and_names_the_input_cell(wrap):
    X = np.arange(8.0).reshape(4, 2)
    schema, _ = infer_schema(X)
    X[2, 1] = -np.inf
    with pytest.raises(InputError, match=r'column "x1", row 2: "-inf" is infinity'):
        infer_schema(wrap(X), keep_mask=np.array([False, True, True, True]))
    with pytest.raises(InputError, match='column "x1", row 2'):
        schema.parse_table(wrap(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_array_is_not_copied(dtype):
    X = np.random.default_rng(0).normal(size=(20, 3)).astype(dtype)
    X[3, 1] = nan
    X.flags.writeable = False
    schema, table = infer_schema(X)
    assert table.numbers is X
    assert schema.parse_table(X).numbers is X


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame])
@pytest.mark.parametrize(
    ("dtype", "expected"), [("uint8", "f4"), ("float16", "f4"), ("int32", "f8"), ("int64", "f8")]
)
def test_narrow_dtypes_become_float32_and_constant_columns_are_dropped(wrap, dtype, expected):
    schema, table = infer_schema(wrap(np.array([[1, 7, 0], [2, 7, 9]], dtype=dtype)))
    assert table.numbers.dtype == schema.parse_table([[0.5, 0, 1]]).numbers.dtype == expected
    assert table.numbers.tolist() == [[1, 0], [2, 9]]


def test_parse_table_raises_on_float32_overflow():
    schema, _ = infer_schema(np.eye(2, dtype=np.float32))
    with pytest.raises(InputError, match="too large for float32"):
        schema.parse_table(np.array([[0, 1e300]]))


def test_infer_schema_accepts_masked_structured_and_boolean_arrays():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    assert_array_equal(infer_schema(masked)[1].numbers, [[1, nan], [3, 4]])
    records = np.array([(1, "u"), (2, "v")], dtype=[("a", "i4"), ("b", "U1")])
    assert infer_schema(records)[0].columns[1].name == "b"
    assert infer_schema(np.eye(2, dtype=bool))[0].columns[0].role == "boolean"


def test_excluding_every_column_gives_an_empty_table():
    schema, table = infer_schema(np.ones((3, 2)))
    assert table.numbers.shape == table.codes.shape == (3, 0)
    assert schema.parse_table([[1, 2]]).numbers.shape == (1, 0)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (["a", "b"], "Reshape your data"),
        (None, "two dimensions"),
        ([], "no rows"),
        (pl.DataFrame({"a": []}), "no rows"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (np.eye(2) * 1j, "Complex data not supported"),
        (pd.DataFrame({"a": [1j, 2]}), "Complex data not supported"),
        (sparse.eye_array(3), "sparse"),
        ([[1, 2], [3]], "row 1 of X has 1 cells"),
        (np.array([{"a": 1}]), "array of dicts"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'several columns named "a"'),
        (pa.table([[1], [2]], names=["a", "a"]), 'several columns named "a"'),
        (pl.LazyFrame({"a": [1]}), "lazy"),
    ],
)
def test_infer_schema_raises_on_non_tabular_input(X, message):
    with pytest.raises(InputError, match=message):
        infer_schema(X)


def test_wrong_column_count_or_mask_length_raises(schema):
    with pytest.raises(InputError, match=r"X has 1 features, but \w+ is expecting 11 features"):
        schema.parse_table([[1]])
    with pytest.raises(InputError, match="4 rows and 3 values"):
        infer_schema(ROWS, keep_mask=np.ones(3, dtype=bool))


def test_container_value_raises_type_error_unless_ignored():
    X = np.array([[1, 2], [3, {"a": 1}]], dtype=object)
    with pytest.raises(TypeError, match=r"row 1: .*argument must be .* string.* number"):
        infer_schema(X)
    assert infer_schema(X, {1: "ignored"})[1].numbers.shape == (2, 1)


def test_parse_table_distinguishes_unseen_from_missing(make_frame):
    schema, _ = infer_schema(make_frame({"a": ["own", "rent"]}))
    codes = schema.parse_table(make_frame({"a": ["boat", None, " ", " Rent"]})).codes
    assert codes.ravel().tolist() == [UNSEEN, MISSING, MISSING, 1]


def test_lists_parse_without_frame_libraries_numba_or_scikit_learn():
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['pandas', 'polars', 'pyarrow', 'numba', 'sklearn']))\n"
        "from nearkin.tables.schema import infer_schema\n"
        "from nearkin.tables.target import read_target\n"
        "infer_schema([[1, 'a', '2020-01-01'], [2, 'b', None]])[0].parse_table([[1, 'c', '']])\n"
        "read_target(['a', 'b'], 'classification')\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

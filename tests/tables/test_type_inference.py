import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from nearkin.errors import InputError
from nearkin.tables.matching import MISSING, UNSEEN
from nearkin.tables.schema import infer_schema

ROW_COUNT = 200
ROW_NUMBERS = list(range(ROW_COUNT))


def infer_role(name, values, make_frame=pd.DataFrame):
    X = make_frame({name: values, "other": [row % 3 for row in range(len(values))]})
    return infer_schema(X)[0].columns[0].role


@pytest.mark.parametrize("name", ["id", "PassengerId", "loan_no", "Unnamed: 0", "", "Row ID"])
def test_unique_integers_with_an_id_name_get_id_role(name):
    assert infer_role(name, ROW_NUMBERS) == "id"
    assert infer_role(name, list(map(str, ROW_NUMBERS))) == "id"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", ROW_NUMBERS),
        ("paid", ROW_NUMBERS),
        ("atomic_number", ROW_NUMBERS),
        ("price_index", ROW_NUMBERS),
        ("%", ROW_NUMBERS),
        ("year", [1800 + row for row in ROW_NUMBERS]),
        ("index", [row / 7 for row in ROW_NUMBERS]),
        ("store_id", [row % 50 for row in ROW_NUMBERS]),
    ],
)
def test_sorted_unique_measurements_get_number_role(name, values):
    assert infer_role(name, values) == "number"


def test_single_or_unnamed_numeric_column_never_gets_id_role():
    assert infer_schema(pd.DataFrame({"id": ROW_NUMBERS}))[0].columns[0].role == "number"
    assert infer_schema(np.c_[ROW_NUMBERS, ROW_NUMBERS])[1].numbers.shape == (ROW_COUNT, 2)


def test_unique_text_is_excluded_unless_row_count_is_small(make_frame):
    assert infer_role("a", [f"K-{row}" for row in ROW_NUMBERS], make_frame) == "id"
    notes = [f"called back about order {row % 180}" for row in ROW_NUMBERS]
    assert infer_role("a", notes, make_frame) == "text"
    assert infer_role("a", list("pqrstuvw"), make_frame) == "category"


def test_high_cardinality_and_long_labels_get_category_role():
    levels = np.random.default_rng(0).integers(5000, size=4000)
    assert infer_role("a", [f"shop {level}" for level in levels]) == "category"
    answers = [f"neither agree nor disagree with {row % 5}" for row in ROW_NUMBERS]
    assert infer_role("a", answers) == "category"


@pytest.mark.parametrize(("value", "role"), [(7, "number"), ("u", "category"), (True, "boolean")])
def test_constant_column_is_used_only_if_it_has_missing_values(make_frame, value, role):
    assert infer_role("a", [value] * 3, make_frame) == "constant"
    assert infer_role("a", [value, None, value], make_frame) == role


def test_constant_matrix_column_with_missing_values_is_used():
    schema, _ = infer_schema(np.array([[1, np.nan, 1], [np.nan, np.nan, 1]]))
    assert [column.role for column in schema.columns] == ["number", "constant", "constant"]


def make_categoricals(values, levels, ordered):
    series = pd.DataFrame({"a": pd.Categorical(values, levels, ordered=ordered)})
    dtype = pl.Enum(levels) if ordered else pl.Categorical
    arrow = pa.Table.from_pandas(series)
    chunked = pa.concat_tables([arrow.slice(0, 1), arrow.slice(1)])
    return series, pl.DataFrame({"a": values}, schema={"a": dtype}), chunked


def test_levels_are_invariant_to_row_order_and_declared_order():
    for values in (["v", None, "u"], ["u", None, "v"]):
        for X in make_categoricals(values, ["w", "v", "u"], ordered=False):
            schema, table = infer_schema(X)
            assert schema.columns[0].levels == ("u", "v")
            assert table.codes[:, 0].tolist() == [{"u": 0, "v": 1}.get(v, MISSING) for v in values]


def test_ordered_categorical_encodes_to_training_ranks():
    for X in make_categoricals(["high", "low", None], ["low", "mid", "high"], ordered=True):
        schema, table = infer_schema(X)
        assert_array_equal(table.numbers[:, 0], [2, 0, np.nan])
        for query in make_categoricals(["mid", "top", "low"], ["top", "mid", "low"], ordered=True):
            assert_array_equal(schema.parse_table(query).numbers[:, 0], [1, np.nan, 0])


def test_categorical_of_numbers_or_intervals_keeps_its_levels(infer_single_column):
    assert infer_single_column(pd.Categorical([10, 20, 10]))[0].columns[0].role == "category"
    assert infer_single_column(pd.cut([9, 1, 5], 3))[1].numbers[:, 0].tolist() == [2, 0, 1]


@pytest.mark.parametrize("values", [[1, 2], [1.0, 2.0], ["1", "2"], ["01", "02"]])
def test_parse_table_matches_numeric_level_in_any_dtype(infer_single_column, values):
    schema, _ = infer_single_column(values, "category")
    for query in ([2, 3], [2.0, 3.0], ["2", "3"], ["2.0", "3"], np.float32([2, 3])):
        assert schema.parse_table(pd.DataFrame({"a": query})).codes[:, 0].tolist() == [1, UNSEEN]


def test_large_integer_levels_stay_distinct_with_missing_values():
    values = [2**60, 2**60 + 1, None]
    for X in (pl.DataFrame({"x0": values}), [[value] for value in values]):
        assert infer_schema(X, {0: "category"})[1].codes[:, 0].tolist() == [0, 1, MISSING]


def test_infer_schema_merges_rare_spelling_into_its_level(infer_single_column):
    values = ["owner"] * 8 + ["OWNER", "Owner.", "\uff4fwner"] + ["CO"] * 8 + ["Co"]
    schema, table = infer_single_column(values)
    assert schema.columns[0].levels == ("CO", "Co", "owner")
    assert table.codes[:11, 0].tolist() == [2] * 11
    assert '"OWNER" counts as "owner"' in schema.columns[0].reason
    assert len(infer_single_column(values, "category")[0].columns[0].levels) == 6


@pytest.mark.parametrize(
    ("frequent", "rare"),
    [
        ("a", "A"),
        ("B", "b."),
        ("AAA", "Aaa"),
        ("AaBb", "AABB"),
        ("AaBbCc", "aabbcc"),
        ("x7kq", "X7KQ"),
    ],
)
def test_codes_that_differ_only_in_case_are_never_merged(infer_single_column, frequent, rare):
    assert set(infer_single_column([frequent] * 40 + [rare, "z"])[0].columns[0].levels) == {
        frequent,
        rare,
        "z",
    }


def test_parse_table_is_case_sensitive_if_training_codes_are(infer_single_column):
    assert infer_single_column(["a", "A", "b"])[0].parse_table([["B"]]).codes.tolist() == [[UNSEEN]]
    assert infer_single_column(["a", "b"])[0].parse_table([["B"]]).codes.tolist() == [[1]]


def test_missing_marker_that_is_not_a_level_encodes_as_missing(infer_single_column):
    codes = (
        infer_single_column(["own", "rent", "None", None])[0]
        .parse_table([["NA"], ["None"], [None]])
        .codes
    )
    assert codes[:, 0].tolist() == [MISSING, 0, MISSING]


def test_levels_that_differ_only_in_case_stay_distinct(infer_single_column):
    schema, _ = infer_single_column(["hid", "hId", "owner"])
    codes = schema.parse_table([["hid"], ["hId"], ["HID"], ["Owner"]]).codes
    assert codes[:, 0].tolist() == [1, 0, UNSEEN, 2]


@pytest.mark.parametrize(
    ("values", "role", "numbers"),
    [
        (["A10", "A2", "A1"], "ordered", [2, 1, 0]),
        ([10, -1, 2.5], "ordered", [2, 0, 1]),
        (["L", "S", "?"], ["S", "M", "L"], [2, 0, np.nan]),
        (["m", "f", "m"], "boolean", [1, 0, 1]),
        ([1, 1, 1], "boolean", [1, 1, 1]),
        ([5, 5, 5], "number", [5, 5, 5]),
        (["007", "010", "011"], "number", [7, 10, 11]),
        (pd.Categorical([30, 10, 20]), "number", [30, 10, 20]),
        ([19700102, 19700103], "datetime", [86400, 172800]),
        (["00:01", "00:01"], "time", [60, 60]),
    ],
)
def test_roles_override_type_inference(infer_single_column, values, role, numbers):
    schema, table = infer_single_column(values, role)
    assert_array_equal(table.numbers[:, 0], numbers)
    assert_array_equal(schema.parse_table(pd.DataFrame({"a": values})).numbers, table.numbers)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"zipp": "category"}, 'Did you mean "zip"'),
        ({"zip": "categorical"}, 'unknown role.*Did you mean "category"'),
        ({3: "id"}, "from 0 to 0"),
        ({0: "id", "ZIP": "text"}, "twice"),
        ({"zip": "boolean"}, "needs two different values"),
        ({"zip": "number"}, 'row 0: "u" is not a number'),
        ({"zip": ["u", "v"]}, 'row 2: "w" is not among the levels'),
        ({"zip": ["u", "u"]}, "each level"),
        (["zip"], "must be a dict"),
    ],
)
def test_invalid_roles_raise(roles, message):
    with pytest.raises(InputError, match=message):
        infer_schema(pd.DataFrame({"zip": ["u", "v", "w"]}), roles)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.errors import InputError
from nearkin.tables.schema import infer_schema


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234.5", " 2 ", "-1e3"], [1234.5, 2, -1000]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1,234", "950"], [1234, 950]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["12%", "1.1 %"], [0.12, 0.011]),
        (["$1,200", "-$5", "$-6", "($7.50)"], [1200, -5, -6, -7.5]),
        (["1 200,50 €", "\N{MINUS SIGN}3 €"], [1200.5, -3]),
        (["1'200.5", "12,34,567"], [1200.5, 1234567]),
        (["25:30", "1 days 00:00:01", "-1 days +23:00:00"], [91800, 86401, -3600]),
        (["-1:30:00", "24:00:00"], [-5400, 86400]),
    ],
)
def test_infer_schema_parses_formatted_numbers(infer_single_column, texts, numbers):
    schema, table = infer_single_column(texts)
    assert table.numbers[:, 0].tolist() == numbers
    assert [schema.parse_table([[text]]).numbers.item() for text in texts] == numbers


@pytest.mark.parametrize("marker", ["", "NA", "N/A", "?", "null", "nan", "None", "-"])
@pytest.mark.parametrize("texts", [["1", "2"], ["2020-01-01", "2020-01-02"], ["yes", "no"]])
def test_missing_marker_parses_as_nan_outside_categories(infer_single_column, marker, texts):
    schema, table = infer_single_column([*texts, marker])
    assert np.isnan(table.numbers[:, 0]).tolist() == [False, False, True]
    assert np.isnan(schema.parse_table([[marker]]).numbers).all()


@pytest.mark.parametrize(
    "levels",
    [
        ["DE", "NA", "US"],
        ["Attached", "None"],
        ["00037", "10001"],
        ["0", "1", "2", "3+"],
        ["1.2.10", "1.3.11"],
        ["1_000", "2_000"],
        ["N", "S"],
        ["Jan", "May"],
    ],
)
def test_labels_that_resemble_other_types_stay_levels(infer_single_column, levels):
    schema, table = infer_single_column(levels * 10)
    assert schema.columns[0].levels == tuple(levels)
    assert table.codes[: len(levels), 0].tolist() == list(range(len(levels)))


@pytest.mark.parametrize("words", [("no", "yes"), ("F", "T"), ("FALSE", "TRUE")])
def test_boolean_column_accepts_any_boolean_literal(infer_single_column, words):
    schema, _ = infer_single_column(list(words))
    assert (schema.columns[0].role, schema.columns[0].levels) == ("boolean", words)
    parsed = schema.parse_table([["Yes"], [False], [1.0], ["n"], ["maybe"]])
    assert_array_equal(parsed.numbers[:, 0], [1, 0, 1, 0, np.nan])


@pytest.mark.parametrize("distinct", [5, 1500])
def test_one_typo_among_numbers_raises_and_names_the_cell(make_frame, distinct):
    texts = [str(row % distinct) for row in range(1500)]
    texts[1400] = "12,5oo"
    with pytest.raises(InputError, match=r'column "income", row 1400: "12,5oo" is not a number'):
        infer_schema(make_frame({"income": texts}))


def test_frequent_word_among_many_numbers_raises(infer_single_column):
    with pytest.raises(InputError, match=r'"refused" is not a number.*"category"'):
        infer_single_column([str(row) if row % 3 else "refused" for row in range(300)])


def test_parse_table_raises_on_word_in_number_column(infer_single_column):
    with pytest.raises(InputError, match='column "a", row 1: "many" is not a number'):
        infer_single_column([1, 2])[0].parse_table([["3"], ["many"]])


def test_training_decimal_separator_applies_only_to_ambiguous_values(infer_single_column):
    query = [["1,234"], ["12,5"], ["12.5"], [1.234]]
    for values, first in (("0.5", 1234), ("0,5", 1.234)):
        parsed = infer_single_column([values, "1"])[0].parse_table(query)
        assert parsed.numbers[:, 0].tolist() == [first, 12.5, 12.5, 1.234]

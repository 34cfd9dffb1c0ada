"""Ambiguous and invalid numbers and dates, read from a file."""

import numpy as np
import pytest

from nearkin.errors import InputError
from nearkin.parameter_names import use_option_names
from nearkin.tables.schema import infer_schema
from nearkin.tables.target import read_target

POINT_CSV = "x,note\n1.5,a\n2.5,b\n"
COMMA_CSV = "x;note\n1,5;a\n2,5;b\n"


@pytest.fixture(autouse=True)
def use_command_line_names():
    with use_option_names({"roles": "--role"}):
        yield


def build_csv(*cells, separator=",", other="a"):
    return f"x{separator}note\n" + "".join(f'"{cell}"{separator}"{other}"\n' for cell in cells)


def to_seconds(*dates):
    return (np.array(dates, "M8[D]").astype(np.int64) * 86400).tolist()


def infer_column(files, content, **options):
    return infer_schema(files.read(content, **options).select_column("x"))


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        (build_csv("1,234.5", "12"), [1234.5, 12]),
        (build_csv("1.234,5", "12", separator=";"), [1234.5, 12]),
        (build_csv("12%", "7.5%"), [0.12, 0.075]),
        (build_csv("$1,200", "$950"), [1200, 950]),
        (build_csv("$1,200", "$950", separator="\t"), [1200, 950]),
        (build_csv("1,234", "950"), [1234, 950]),
        (build_csv("1,234", "950", separator=";", other="0,5"), [1.234, 950]),
        (build_csv("1.234", "950", separator=";", other="0,5"), [1234, 950]),
        (build_csv("1.234", "950", separator="\t"), [1.234, 950]),
        (
            build_csv("1", "2", "3", "4", "5", "6", "NA", "?", "null", ""),
            [*range(1, 7), *[np.nan] * 4],
        ),
        (build_csv("1.5", "2", "3", "1e-05", "40-", "\uff12\uff0e5"), [1.5, 2, 3, 1e-5, -40, 2.5]),
    ],
)
def test_numbers_parse_with_file_locale(files, content, numbers):
    schema, table = infer_column(files, content)
    np.testing.assert_array_equal(table.numbers[:, 0], numbers)
    np.testing.assert_array_equal(files.read_numbers(schema, content)[:, 0], numbers)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_ambiguous_decimal_separator_raises_and_names_option(files, separator):
    content = build_csv("950", "1,234", separator=separator)
    with pytest.raises(InputError, match=r'line 3, column "x": "1,234".*--decimal'):
        infer_column(files, content)
    assert infer_column(files, content, decimal=",")[1].numbers[1, 0] == 1.234
    assert infer_column(files, content, decimal=".")[1].numbers[1, 0] == 1234


def test_wrong_locale_option_raises_instead_of_inferring_categories(files):
    with pytest.raises(InputError, match=r'"1,5" is not a number with a decimal point'):
        infer_column(files, COMMA_CSV, decimal=".")
    with pytest.raises(InputError, match="month comes first; --dates"):
        infer_column(files, build_csv("31/12/2025", "30/12/2025"), dates="month-first")


@pytest.mark.parametrize(
    ("training", "content", "number"),
    [
        (POINT_CSV, build_csv("1,234", "0,5", separator=";"), 1.234),
        (POINT_CSV, build_csv("1,234", separator=";", other="0,5"), 1.234),
        (COMMA_CSV, build_csv("1,234", "0.5"), 1234),
        (COMMA_CSV, build_csv("1.234"), 1.234),
        (COMMA_CSV, build_csv("1,234", separator=";"), 1.234),
        (POINT_CSV, build_csv("1,234"), 1234),
        (POINT_CSV, build_csv("1,234", separator=";"), None),
        (POINT_CSV, build_csv("1,234", separator="\t"), None),
        (POINT_CSV, build_csv("1.234", other="1,2"), None),
        (COMMA_CSV, build_csv("1,234"), None),
    ],
)
def test_prediction_file_has_independent_decimal_separator(files, training, content, number):
    schema, _ = infer_column(files, training)
    if number is None:
        with pytest.raises(InputError, match="--decimal"):
            files.read_numbers(schema, content)
    else:
        assert files.read_numbers(schema, content)[0, 0] == number


def test_later_batch_uses_locale_of_first(files, small_batches):
    schema, _ = infer_column(files, POINT_CSV)
    content = build_csv("0,5", *["7"] * 300, "1,234", separator=";")
    assert files.read_numbers(schema, content)[-1, 0] == 1.234


@pytest.mark.parametrize("cells", [("1,234", "0,5"), ("0,5", "1,234")])
def test_cell_that_contradicts_inferred_separator_raises(files, small_batches, cells):
    schema, _ = infer_column(files, POINT_CSV)
    filler = ["7"] * 200
    with pytest.raises(InputError, match="--decimal"):
        files.read_numbers(schema, build_csv(*filler, cells[0], *filler, cells[1]))


def test_prediction_file_has_independent_date_order(files):
    schema, _ = infer_column(files, build_csv("31/12/2025", "30/12/2025"))

    def parse_first(*cells, other="a", **options):
        return files.read_numbers(schema, build_csv(*cells, other=other), **options)[:1, 0].tolist()

    assert parse_first("01/02/2025") == to_seconds("2025-02-01")
    assert parse_first("01/02/2025", "12/31/2025") == to_seconds("2025-01-02")
    assert parse_first("01/02/2025", other="12/31/2025") == to_seconds("2025-01-02")
    assert parse_first("01/02/2025", dates="month-first") == to_seconds("2025-01-02")
    schema, _ = infer_column(files, build_csv("12/31/2025", "12/30/2025"))
    assert parse_first("01.02.2025", "31.12.2025") == to_seconds("2025-02-01")
    with pytest.raises(InputError, match="--dates"):
        parse_first("01.02.2025")


def test_ambiguous_date_order_raises_and_names_option(files):
    content = build_csv("01/02/2025", "03/04/2025")
    with pytest.raises(InputError, match=r"line 2, .* --dates day-first"):
        infer_column(files, content)
    timestamps = infer_column(files, content, dates="day-first")[1].numbers[:, 0]
    assert timestamps.tolist() == to_seconds("2025-02-01", "2025-04-03")


def test_invalid_number_raises_with_line_number(files, small_batches):
    content = "Title\n" + build_csv(*range(1399), "12,5oo", 7, 8)
    message = r'in.csv, line 1402, column "x": "12,5oo" is not a number'
    with pytest.raises(InputError, match=message + ".*--role x=category"):
        infer_column(files, content)
    with pytest.raises(InputError, match=message):
        files.read_numbers(infer_column(files, POINT_CSV)[0], content)


def test_codes_and_words_that_resemble_missing_markers_are_kept(files):
    content = "zip,land,garage\n00037,NA,None\n10115,DE,Attached\n00037,NA,None\n"
    schema, _ = infer_schema(files.read(content))
    assert [spec.levels for spec in schema.columns] == [
        ("00037", "10115"),
        ("DE", "NA"),
        ("Attached", "None"),
    ]


@pytest.mark.parametrize(
    ("cells", "classes", "row_count"),
    [
        (("yes", "no", "NA"), ["no", "yes"], 2),
        (("DE", "FR", "NA"), ["DE", "FR", "NA"], 3),
        (("10", "2", "2.0", "NA"), [2, 10], 3),
        (("007", "7", "1.10", "1.1"), ["007", "1.1", "1.10", "7"], 4),
        (("paid",) * 4 + ("PAID", "late"), ["late", "paid"], 6),
        (("turkey",) * 20 + ("Turkey",) * 2, ["Turkey", "turkey"], 22),
        (("AAA",) * 9 + ("Aaa",), ["AAA", "Aaa"], 10),
        (("é", "e\u0301", "T"), ["T", "é"], 3),
    ],
)
def test_class_labels_keep_original_text(files, cells, classes, row_count):
    target = read_target(files.read(build_csv(*cells)).select_column("x"), "classification")
    assert (target.classes.tolist(), target.keep_mask.sum()) == (classes, row_count)


def test_unknown_column_raises_with_suggestion(files):
    records = files.read(POINT_CSV)
    assert records.resolve_name(" NOTE") == "note"
    with pytest.raises(InputError, match=r'no column "notes"\. Did you mean "note"'):
        records.select_column("notes")

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from nearkin.errors import InputError
from nearkin.tables.schema import infer_schema


def to_timestamp(text):
    return np.datetime64(text, "ms").astype(np.int64) / 1000


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("2025-12-31", "2025-12-31"),
        ("2025/12/31", "2025-12-31"),
        ("31/12/2025", "2025-12-31"),
        ("12/31/25", "2025-12-31"),
        ("01.02.2025", "2025-02-01"),
        ("31 Dec 2025", "2025-12-31"),
        ("31-DEC-99", "1999-12-31"),
        ("Wednesday, December 31st, 2025", "2025-12-31"),
        ("Mar-2018", "2018-03-01"),
        ("2018-03", "2018-03-01"),
        ("2025-12-31T13:05:01.5Z", "2025-12-31T13:05:01.5"),
        ("12/31/2025 12:05 AM", "2025-12-31T00:05"),
        ("31/12/2025 1:05:09 pm", "2025-12-31T13:05:09"),
    ],
)
def test_infer_schema_parses_common_date_format(infer_single_column, text, iso):
    schema, table = infer_single_column([text, None])
    assert schema.columns[0].role == "datetime"
    assert table.numbers[0, 0] == schema.parse_table([[text]]).numbers[0, 0] == to_timestamp(iso)


def test_ambiguous_date_order_raises_and_names_the_role(infer_single_column):
    texts = ["01/02/2025", "03/04/2025"]
    with pytest.raises(InputError, match=r'roles=."a": "day-first"'):
        infer_single_column(texts)
    assert infer_single_column(texts, "day-first")[1].numbers[0, 0] == to_timestamp("2025-02-01")
    assert infer_single_column(texts, "month-first")[1].numbers[0, 0] == to_timestamp("2025-01-02")


def test_parse_table_uses_the_training_date_order(infer_single_column):
    schema, _ = infer_single_column(["12/31/2025", "12/30/2025"])
    assert schema.parse_table([["01/02/2025"]]).numbers[0, 0] == to_timestamp("2025-01-02")
    with pytest.raises(InputError, match="the month comes first"):
        schema.parse_table([["31/12/2025"]])
    schema, _ = infer_single_column(["2025-12-31", "2025-12-30"])
    assert schema.parse_table([["31/12/2025"]]).numbers[0, 0] == to_timestamp("2025-12-31")
    with pytest.raises(InputError, match=r"row 1: .* day or the month first"):
        schema.parse_table([["31/12/2025"], ["01/02/2025"]])


def test_invalid_date_raises_and_names_the_cell(infer_single_column):
    with pytest.raises(InputError, match='row 9: "2025-02-30" is not a date'):
        infer_single_column([f"2025-02-0{day}" for day in range(1, 10)] + ["2025-02-30"])


@pytest.mark.parametrize(
    ("step", "count", "features"),
    [
        ("h", 20, ()),
        ("h", 100, ("time of day",)),
        ("D", 100, ("weekday",)),
        ("7D", 100, ("day of year",)),
        ("MS", 40, ("day of year",)),
        ("ME", 40, ("day of year",)),
        ("YS-JUL", 10, ()),
        ("7h", 2000, ("time of day", "weekday", "day of year")),
    ],
)
def test_infer_schema_adds_calendar_features_that_vary_and_recur(
    infer_single_column, step, count, features
):
    schema, _ = infer_single_column(pd.date_range("2020-01-01", periods=count, freq=step))
    assert schema.columns[0].numeric_names == ("a", *(f"a ({name})" for name in features))


@pytest.mark.parametrize("unit", ["m", "s", "ns"])
def test_calendar_features_are_independent_of_datetime_unit(unit):
    X = np.array([["1969-12-31T06:00"], ["2024-03-01T00:30"], ["NaT"]], dtype=f"M8[{unit}]")
    features = infer_schema(X)[1].numbers[:, 1:]
    assert_array_equal(features, [[21600, 2, 366], [1800, 4, 61], [np.nan] * 3])


def test_parse_table_is_invariant_to_time_zone_and_library():
    paris = pd.Series(pd.date_range("2024-03-29", periods=200, freq="37min", tz="Europe/Paris"))
    paris[5] = pd.NaT
    schema, table = infer_schema(paris.to_frame("a"))
    assert_array_equal(table.numbers[:, 1], paris.dt.hour * 3600 + paris.dt.minute * 60)
    tokyo = paris.dt.tz_convert("Asia/Tokyo").to_frame("a")
    naive = paris.dt.tz_localize(None).to_frame("a")
    for X in (pl.from_pandas(tokyo), pa.table(tokyo), tokyo.astype(str), tokyo.to_numpy(), naive):
        assert_array_equal(schema.parse_table(X).numbers, table.numbers)


def test_infer_schema_converts_mixed_offsets_to_the_modal_zone(infer_single_column):
    texts = ["2025-01-01 12:00+02:00", "2025-01-01 13:00+02:00", "2025-01-01 04:30-05:30"]
    assert (
        infer_single_column(texts)[1].numbers[:, 0] - to_timestamp("2025-01-01T12")
    ).tolist() == [0, 3600, 0]


def test_infer_schema_parses_times_as_seconds_since_midnight(infer_single_column):
    schema, table = infer_single_column(["00:01", "1:00 PM", "23:59:59.5", "9am"])
    assert schema.columns[0].role == "time"
    assert table.numbers[:, 0].tolist() == [60, 46800, 86399.5, 32400]


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        *((text, "2023-06-01") for text in ("Jun-23", "Jun 23", "June '23", "JUN2023", "06/2023")),
        *((text, "2023-06-01") for text in ("6/2023", "06-2023", "06.2023", "2023/06", "2023M06")),
        *((text, "2023-04-01") for text in ("2023-Apr", "April, 2023", "2023Q2", "Q2 2023")),
        ("2023-W26", "2023-06-26"),
        ("2023-W26-4", "2023-06-29"),
        ("Jun/29/2023", "2023-06-29"),
        ("20230629T000000", "2023-06-29"),
        ("20230629T1305Z", "2023-06-29T13:05"),
        ("20230629 130501", "2023-06-29T13:05:01"),
        ("20230629T130501+0200", "2023-06-29T13:05:01"),
        ("Thu Jun 29 00:00:00 2023", "2023-06-29"),
        ("Thu Jun  1 13:05:01 2023", "2023-06-01T13:05:01"),
        ("Thu Jun 29 13:05:01 UTC 2023", "2023-06-29T13:05:01"),
        ("Thu Jun 29 01:05:01 PM PDT 2023", "2023-06-29T13:05:01"),
        ("Thu Jun 29 13:05:01 +0000 2023", "2023-06-29T13:05:01"),
        ("Thu, 29 Jun 2023 13:05:01 GMT", "2023-06-29T13:05:01"),
        ("Thu Jun 29 2023 13:05:01 GMT+0200 (Central European Summer Time)", "2023-06-29T13:05:01"),
        ("29/Jun/2023:13:05:01 +0000", "2023-06-29T13:05:01"),
        ("29JUN2023:13:05:01", "2023-06-29T13:05:01"),
        ("29-JUN-23 01.05.01.000000 PM", "2023-06-29T13:05:01"),
        ("June 29, 2023 at 1:05 PM", "2023-06-29T13:05"),
        ("2023-06-29T13:05:01+02:00[Europe/Paris]", "2023-06-29T13:05:01"),
    ],
)
def test_infer_schema_parses_date_format(infer_single_column, text, iso):
    schema, table = infer_single_column([text, None])
    assert schema.columns[0].role == "datetime"
    assert table.numbers[0, 0] == schema.parse_table([[text]]).numbers[0, 0] == to_timestamp(iso)


@pytest.mark.parametrize("template", ["Jun-{:02}", "Jun {}"])
def test_days_without_a_year_are_not_parsed_as_years(infer_single_column, template):
    schema, _ = infer_single_column([template.format(day) for day in range(1, 31)] * 2)
    assert schema.columns[0].role == "category"


def format_dates(start, end, frequency, date_format):
    return pd.date_range(start, end, freq=frequency).strftime(date_format).tolist()


@pytest.mark.parametrize(
    ("date_format", "end"),
    [
        *((date_format, "2024-04-30") for date_format in ("%b %d", "%B %d", "%b-%d", "%b/%d")),
        ("%b %d", "2024-01-14"),
        ("%b %d", "2024-12-31"),
    ],
)
def test_days_10_to_28_are_not_parsed_as_years(infer_single_column, date_format, end):
    texts = format_dates("2024-01-01", end, "D", date_format)
    texts = [text for text in texts if 10 <= int(text[-2:]) <= 28]
    assert infer_single_column([*texts, "NA"] * 2)[0].columns[0].role == "category"


@pytest.mark.parametrize(
    ("date_format", "start", "frequency"),
    [
        ("%b %y", "2021-01-01", "MS"),
        ("%b %y", "2024-03-01", "MS"),
        ("%b-%y", "2006-01-01", "MS"),
        ("%b-%y", "2006-01-01", "QS"),
        ("%b-%y", "2015-01-01", "YS"),
    ],
)
def test_series_of_months_is_parsed_as_dates(infer_single_column, date_format, start, frequency):
    _, table = infer_single_column(format_dates(start, "2024-12-31", frequency, date_format))
    assert table.numbers[0, 0] == to_timestamp(start)


@pytest.mark.parametrize("template", ["20/06/{:02}", "20-Jun-{:02}"])
@pytest.mark.parametrize(
    "years", [range(1940, 2002), range(1945, 1961), range(1995, 2025), range(2020, 2056)]
)
def test_two_digit_years_stay_contiguous(infer_single_column, template, years):
    texts = [template.format(year % 100) for year in years]
    schema, table = infer_single_column(texts)
    expected = [to_timestamp(f"{year}-06-20") for year in years]
    assert table.numbers[:, 0].tolist() == expected
    assert schema.parse_table([texts[:1]]).numbers[0, 0] == expected[0]
    assert "if the year has two digits" in schema.columns[0].reason


@pytest.mark.parametrize("convert", [list, pd.to_datetime, lambda texts: [*texts, "21/06/41"]])
def test_two_digit_year_at_prediction_follows_training_range(infer_single_column, convert):
    schema, _ = infer_single_column(convert([f"{year}-06-20" for year in range(1940, 2002)]))
    parsed = schema.parse_table([["20/06/45"], ["20/06/05"]]).numbers[:, 0]
    assert parsed.tolist() == [to_timestamp("1945-06-20"), to_timestamp("2005-06-20")]


def test_birth_dates_are_never_in_the_future():
    frame = pd.DataFrame({"birth_date": ["20/06/05", "20/06/58", "20/06/60", "20/06/99"]})
    assert infer_schema(frame)[1].numbers[1, 0] == to_timestamp("1958-06-20")


@pytest.mark.parametrize("zone", ["JST", "Asia/Tokyo", "UTC+9", "+0900 JST"])
def test_named_zone_in_text_is_resolved(infer_single_column, zone):
    schema, _ = infer_single_column(["2025-01-01 12:00Z", "2025-01-01 13:00Z"])
    assert schema.parse_table([[f"2025-01-01 21:00 {zone}"]]).numbers[0, 0] == to_timestamp(
        "2025-01-01T12"
    )


@pytest.mark.parametrize("zone", ["IST", "XYZT", "Mars/Olympus"])
def test_unknown_zone_in_text_raises(infer_single_column, zone):
    with pytest.raises(InputError, match="unknown or ambiguous time zone"):
        infer_single_column([f"2025-01-01 1{hour}:00 {zone}" for hour in range(5)])


@pytest.mark.parametrize("name", ["JST", "local", "Europe/Paris"])
def test_fixed_offset_is_read_by_its_value(infer_single_column, name):
    zone = timezone(timedelta(hours=9), name)
    schema, table = infer_single_column(
        pd.date_range("2025-01-01 21:00", periods=2, freq="h", tz=zone)
    )
    assert schema.columns[0].zone == "UTC+09:00"
    expected = to_timestamp("2025-01-01T21")
    assert (
        table.numbers[0, 0] == schema.parse_table([["2025-01-01 12:00Z"]]).numbers[0, 0] == expected
    )


def test_unknown_zone_of_a_dtype_raises():
    with pytest.raises(InputError, match='"Mars/Olympus" is unknown'):
        infer_schema(pa.table({"a": pa.array([0, 1], pa.timestamp("s", "Mars/Olympus"))}))

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nearkin.errors import InputError
from nearkin.tables.schema import infer_schema
from nearkin.tables.target import read_target


@pytest.mark.parametrize(
    "template",
    [
        *("{:.2f} bhp", "{:.2f} kr", "kr {:.2f}", "Rs. {:,.2f}", "{:.0f} kg", "{:.0f}kg"),
        *("{:.0f} CC", "{:.1f} °C", "{:.0f} m²", "{:,.0f} sq. ft.", "{:.1f} km/h", "{:.0f}GB"),
        *("{:.1f} l/100km", "{:.0f} months", "{:.0f} widgets", "{:.1f}A", "{:.0f} SEK"),
        *("{:.0f} m", "{:.0f} min", "{:.0f}\N{NO-BREAK SPACE}zł", "{:.0f} Nm", "${:.0f}/mo"),
    ],
)
@pytest.mark.parametrize("row_count", [5, 600])
def test_infer_schema_parses_quantities_as_numbers(infer_single_column, template, row_count):
    numbers = np.arange(row_count) * 7.0 + 3
    schema, table = infer_single_column([*map(template.format, numbers), None, "N/A"])
    assert schema.columns[0].role == "number"
    assert_allclose(table.numbers[:, 0], [*numbers, np.nan, np.nan])
    assert schema.parse_table([[template.format(1234)], [85]]).numbers[:, 0].tolist() == [1234, 85]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2h 50m", "19h", "5m", "1d 2h"], [10200, 68400, 300, 93600]),
        (["1 hr 5 mins", "45 mins", "2 hours, 1 minute"], [3900, 2700, 7260]),
        (["PT2H50M", "PT30S", "P1DT1H"], [10200, 30, 90000]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["3:45.2", "4:01"], [225.2, 241]),
        (["45 min", "2 h"], [2700, 7200]),
        (["1 year", "2 years", "3 Years"], [1, 2, 3]),
        (["120,50 kr", "1.200,00 kr."], [120.5, 1200]),
        (["-3.5 °C", "4 °C"], [-3.5, 4]),
        (["$1.2M", "$500K", "$900"], [1.2e6, 5e5, 900]),
        (["1.200 €", "950 €"], [1200, 950]),
        (["$3.459", "$3.199"], [3.459, 3.199]),
    ],
)
def test_infer_schema_converts_units(infer_single_column, texts, expected):
    schema, table = infer_single_column(texts)
    assert_allclose(table.numbers[:, 0], expected)
    assert_allclose([schema.parse_table([[text]]).numbers.item() for text in texts], expected)


@pytest.mark.parametrize(
    "make_text",
    [
        "{}A".format,
        "{}B".format,
        "A-{}".format,
        "{:05} kg".format,
        "{}th".format,
        "{}XYZ".format,
        lambda row: f"{row}{'ABCDEFGHKM'[row % 10]}",
        lambda row: f"{1000 + row} {('AB', 'KG', 'XZ', 'PQ')[row % 4]}",
        lambda row: f"{row} {('Main St', 'Oak Ave', 'Broadway')[row % 3]}",
    ],
)
def test_infer_schema_treats_unique_codes_as_ids(infer_single_column, make_text):
    assert infer_single_column([make_text(row) for row in range(1, 101)])[0].columns[0].role == "id"


@pytest.mark.parametrize("other_count", [1, 40])
@pytest.mark.parametrize(
    ("template", "other"),
    [("{} kg", "{} lb"), ("{} mW", "{} MW"), ("${}", "€{}"), ("{} kr", "${}"), ("{} kg", "{}%")],
)
def test_other_unit_raises_and_names_the_cell(infer_single_column, template, other, other_count):
    texts = [template.format(row) for row in range(1, 61)]
    others = [other.format(7 + row) for row in range(other_count)]
    with pytest.raises(InputError, match=r"row 60: .*7.* has another unit"):
        infer_single_column(texts + others)
    with pytest.raises(InputError, match=r"row 0: .*7.* has another unit"):
        infer_single_column(texts)[0].parse_table([others[:1]])


def test_column_without_unit_rejects_a_quantity(infer_single_column):
    with pytest.raises(InputError, match='"85 kg" is not a number'):
        infer_single_column([1, 2])[0].parse_table([["85 kg"]])


def test_read_target_parses_and_checks_units():
    target = read_target(["85 kg", "70.5 kg"], "regression")
    assert (target.values.tolist(), target.unit) == ([85, 70.5], "kg")
    with pytest.raises(InputError, match='"150 lb" has another unit'):
        read_target(["150 lb"], "regression", unit=target.unit)


def test_id_name_overrides_a_unit_suffix():
    frame = pd.DataFrame({"serial_no": [f"{row}W" for row in range(1, 40)]})
    assert infer_schema(frame)[0].columns[0].role == "id"


def test_timedelta_is_not_read_as_a_number_of_minutes(infer_single_column):
    schema, _ = infer_single_column(["45 min", "50 min"])
    with pytest.raises(InputError, match='this column is in "min"'):
        schema.parse_table(pd.DataFrame({"a": pd.to_timedelta([45], "min")}))

import numpy as np
import pytest

from nearkin.errors import InputError


def mix_values(numbers, format_other, period=50):
    """Return `numbers` as strings, with every `period`-th one passed through `format_other`."""
    return [str(n) if row % period else format_other(n) for row, n in enumerate(numbers)]


@pytest.mark.parametrize("row_count", [100, 3000])
@pytest.mark.parametrize(("repeat_count", "expected_role"), [(1, "id"), (3, "category")])
@pytest.mark.parametrize(
    ("first_number", "format_code", "period"),
    [
        (536365, "C{}".format, 50),
        (21730, lambda number: f"{number}{'ABCGL'[number % 7 % 5]}", 10),
        (38860, "{}-1234".format, 50),
        (11332, "PC {}".format, 20),
        (100, lambda number: f"V{number - 65}", 50),
        (117, "c{}".format, 25),
    ],
)
def test_mostly_numeric_codes_get_id_or_category_role(
    infer_single_column, first_number, format_code, period, repeat_count, expected_role, row_count
):
    texts = mix_values(range(first_number, first_number + row_count), format_code, period)
    assert infer_single_column(texts * repeat_count)[0].columns[0].role == expected_role


def test_diagnosis_codes_with_decimals_get_category_role(infer_single_column):
    numbers = [f"{250 + row}.{row % 90:02}" for row in range(300)]
    texts = mix_values(numbers, lambda number: f"V{number[1:]}")
    assert infer_single_column(texts * 3)[0].columns[0].role == "category"


@pytest.mark.parametrize(
    ("bounds", "row_count"), [((600, 1800), 100), ((600, 1800), 20_000), ((10_000, 90_000), 500)]
)
@pytest.mark.parametrize(
    "template", ["{0}-{0}0", "{}O", "{}a", "{}K", "{}KG", "OVER {}", "about {}", "RS {}", ">{}"]
)
def test_measurements_with_typos_raise(infer_single_column, template, bounds, row_count):
    numbers = np.random.default_rng(0).integers(*bounds, row_count)
    texts = mix_values(numbers, template.format)
    with pytest.raises(InputError, match=f'row 0: "{texts[0]}" is not a number'):
        infer_single_column(texts)


def test_rare_code_like_typos_among_measurements_raise(infer_single_column):
    texts = mix_values(range(10_000, 12_000), "A{}".format, period=1000)
    with pytest.raises(InputError, match='row 0: "A10000" is not a number'):
        infer_single_column(texts)

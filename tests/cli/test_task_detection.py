import numpy as np
import pytest

from nearkin import InputError
from nearkin.cli.task_detection import detect_task
from nearkin.tables.numpy_adapter import read_objects

GENERATOR = np.random.default_rng(0)


def get_task(values, name="y"):
    return detect_task(read_objects(name, [str(value) for value in values])).name


@pytest.mark.parametrize(
    "values",
    [
        ["good", "bad", "good"],
        [0, 1, 1, 0, "NA"],
        [-1.5, 1.5, 1.5],
        [1, 2, 3] * 5,
        ["01", "02", "17"] * 2,
        ["0", "1", "2", "3+"] * 9,
        GENERATOR.integers(10, size=300),
        GENERATOR.integers(1, 27, size=3000),
        GENERATOR.choice([1, 2, 3, 4, 5], 500, p=[0.1, 0.05, 0.1, 0.25, 0.5]),
        GENERATOR.choice([200, 301, 404, 500], 100),
        GENERATOR.choice([0, 1, 2], 300, p=[0.9, 0.07, 0.03]),
    ],
)
def test_detect_task_returns_classification_for_text_flags_codes_and_ratings(values):
    assert get_task(values) == "classification"


@pytest.mark.parametrize(
    "values",
    [
        [1.5, 2, 2.5] * 9,
        ["1,5", "2", "2,5"] * 9,
        [120, 250, 310, 250, 99],
        ["$10", "$20", "$30"] * 9,
        GENERATOR.poisson(1.2, 500),
        GENERATOR.poisson(9, 500),
        GENERATOR.integers(18, 66, 2000),
        GENERATOR.integers(0, 101, 5000),
    ],
)
def test_detect_task_returns_regression_for_measurements_amounts_and_counts(values):
    assert get_task(values) == "regression"


def test_detect_task_uses_column_name_for_ambiguous_integers():
    ratings, codes = [1, 2, 3, 4] * 9, [10 * code for code in range(30)] * 3
    assert [get_task(ratings, name) for name in ("numChildren", "AgeGroup")] == [
        "regression",
        "classification",
    ]
    assert [get_task(codes, name) for name in ("y", "fault_code")] == [
        "regression",
        "classification",
    ]


def test_detect_task_rejects_dates_and_suggests_option():
    with pytest.raises(InputError, match="--task classification"):
        get_task(["2025-01-01", "2025-02-03", "2025-03-04"])

"""A report without rows shows no value that fewer than five rows share."""

import re

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.report.anonymization import round_range

ROW_COUNT = 120
SETTINGS = {"learn_distance": False, "metric": "euclidean", "k": 1, "roles": {"email": "category"}}


@pytest.fixture(scope="module")
def staff():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "email": [f"person{index}@example.org" for index in range(ROW_COUNT)],
            "city": ["Hamlet", "LYON", *generator.choice(["Lyon", "Paris"], ROW_COUNT - 2)],
            "retired": ["yes"] * 2 + ["no"] * (ROW_COUNT - 2),
            "hired": pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) * 23, "D"),
            "salary": [987_654, *generator.integers(20_001, 90_000, ROW_COUNT - 1)],
            "grade": ["Chairwoman", *generator.choice(["junior", "senior"], ROW_COUNT - 1)],
        }
    )


@pytest.mark.filterwarnings("ignore::nearkin.OutlierWarning")
@pytest.mark.parametrize(
    ("estimator_type", "target"), [(AutoKNNClassifier, "grade"), (AutoKNNRegressor, "salary")]
)
def test_report_without_rows_omits_rare_values(staff, estimator_type, target, tmp_path):
    model = estimator_type(**SETTINGS).fit(staff.drop(columns=target), staff[target])
    model.report(tmp_path / "report.html", rows=False)
    page = re.sub(r"base64,[^\"]*", "", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Paris" in page
    assert not re.search(r"example\.org|Hamlet|LYON|Chairwoman|\byes\b|20\d\d-\d\d-\d\d", page)
    numbers = {number.replace(",", "") for number in re.findall(r"(?<![\d.])\d[\d,]*", page)}
    assert numbers.isdisjoint(map(str, staff["salary"]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0] * 9 + [3] * 9 + [250], (0, 3)),
        ([*range(1003, 9000, 100), 250_000], (1500, 8000)),
        ([*range(-9000 + 3, -1000, 100)], (-8000, -1500)),
        ([7.5] * 20, (7.5, 7.5)),
        (range(9), None),
        (range(300), None),
    ],
)
def test_round_range_returns_no_rare_value(values, expected):
    assert round_range(np.array(values, float)) == expected

"""A model stores no ids and no ignored text, except for the column that names its rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, InputError


def create_table(start, stop):
    numbers = np.arange(start, stop)
    frame = pd.DataFrame(
        {
            "email": [f"person{number}@example.org" for number in numbers],
            "remark": [f"called about invoice {number} again" for number in numbers],
            "loan_id": [f"loan-{number}" for number in numbers],
            "customer_id": [f"customer-{number}" for number in numbers],
            "amount": numbers % 17,
        }
    )
    return frame, numbers % 17 > 8


def fit_classifier(X, y, **parameters):
    return AutoKNNClassifier(3, learn_distance=False, **parameters).fit(X, y)


def find_stored_values(model, tmp_path):
    model.save(tmp_path / "model.knn")
    content = (tmp_path / "model.knn").read_bytes() + pickle.dumps(model)
    markers = ("@example.org", "invoice", "loan-", "customer-")
    return [marker for marker in markers if marker.encode() in content]


pytestmark = pytest.mark.filterwarnings("ignore::nearkin.errors.LeakWarning")


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        (None, ["invoice", "loan-"]),
        ({"remark": "ignored"}, ["loan-"]),
        ({"email": "id"}, ["@example.org", "invoice"]),
        ({"loan_id": "ignored"}, ["invoice", "customer-"]),
        ({"loan_id": "ignored", "customer_id": "ignored"}, ["invoice"]),
    ],
)
def test_only_the_row_id_column_is_stored_after_each_update(tmp_path, roles, expected):
    model = fit_classifier(*create_table(0, 40), roles=roles)
    assert find_stored_values(model, tmp_path) == expected
    model = nearkin.load(tmp_path / "model.knn").partial_fit(*create_table(40, 90))
    assert find_stored_values(model, tmp_path) == expected
    assert find_stored_values(model.forget([0]).refit(), tmp_path) == expected


def test_column_that_was_empty_does_not_store_added_ids(tmp_path):
    X, y = create_table(0, 40)
    model = fit_classifier(X.assign(email=None), y).partial_fit(*create_table(40, 70))
    assert find_stored_values(model, tmp_path) == ["invoice", "loan-"]


def test_refit_drops_column_that_becomes_ignored(tmp_path):
    roles = {"loan_id": "ignored", "remark": "ignored"}
    model = fit_classifier(*create_table(0, 40)).set_params(roles=roles).refit()
    assert find_stored_values(model, tmp_path) == []


def test_refit_raises_if_new_role_needs_unstored_values():
    model = fit_classifier(*create_table(0, 40)).set_params(roles={"email": "category"})
    with pytest.raises(InputError, match='"email" was left out'):
        model.refit()

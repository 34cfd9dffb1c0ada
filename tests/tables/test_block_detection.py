import numpy as np
import pytest

from nearkin.tables.block_cells import MediaFile
from nearkin.tables.schema import infer_schema

ROWS = range(30)


def infer_role(cells):
    return infer_schema({"column": cells, "other": list(ROWS)})[0].columns[0].role


@pytest.mark.parametrize(
    ("create_cell", "expected_role"),
    [
        (lambda row: [row, 1.5, 2], "vector"),
        (lambda row: f"[{row}, 1.5, 2]", "vector"),
        (lambda row: f"[{row % 3}, 10]", "category"),
        (lambda row: np.zeros(row + 1), "series"),
        (lambda row: np.zeros((3, 20)), "series"),
        (lambda row: np.zeros((8, 8), np.uint8), "image"),
        (lambda row: np.zeros((8, 8, 3)), "image"),
        (lambda row: np.zeros((4, 8, 8, 3)), "video"),
        (lambda row: MediaFile(f"{row}.bin", "audio"), "audio"),
        (lambda row: f"The Last Voyage{row}", "text"),
        (lambda row: f"Ada Lovelace{row}", "id"),
        (lambda row: f"我的包裹还没有到{row}", "text"),
        (lambda row: f"my card has not arrived{max(row, 15)}", "text"),
        (lambda row: f"neither agree nor disagree{row % 7}", "category"),
    ],
)
def test_infer_schema_detects_block_role(create_cell, expected_role):
    assert infer_role(list(map(create_cell, ROWS))) == expected_role


def test_infer_schema_advises_role_of_undeclared_paths():
    with pytest.warns(UserWarning, match='roles={"column": "image"}'):
        assert infer_role([f"my summer holiday photos/IMG {row}.JPG" for row in ROWS]) == "id"


def test_numbered_file_names_are_not_numbers_with_a_unit():
    with pytest.warns(UserWarning, match='roles={"column": "image"}'):
        assert infer_role([f"{row}.png" for row in ROWS]) == "id"

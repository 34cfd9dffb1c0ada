"""Paths and arrays in a table: how they are resolved, reported, stored and forgotten."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nearkin
from nearkin import AutoKNNClassifier, InputError
from nearkin.io.table_reader import open_table

LABELS = np.arange(24) % 2


def generate_images(seed=0):
    """Return noisy stripes, which are horizontal in class 0 and vertical in class 1."""
    noise = np.random.default_rng(seed).integers(80, size=(len(LABELS), 28, 28))
    stripes = np.tile(np.arange(28) // 4 % 2 * 170, (28, 1))
    return (noise + np.array([stripes.T, stripes])[LABELS]).astype(np.uint8)


@pytest.fixture
def image_paths(tmp_path):
    (tmp_path / "images").mkdir()
    paths = [tmp_path / "images" / f"{index}.png" for index in range(len(LABELS))]
    for path, pixels in zip(paths, generate_images(), strict=True):
        Image.fromarray(pixels).save(path)
    return paths


def fit_images(cells, **parameters):
    return AutoKNNClassifier(roles={"photo": "image"}, **parameters).fit({"photo": cells}, LABELS)


def test_paths_are_relative_to_table_and_not_needed_after_fit(tmp_path, image_paths):
    rows = [f"images/{path.name}" for path in image_paths]
    (tmp_path / "table.csv").write_text("\n".join(["photo", *rows]))
    with open_table(tmp_path / "table.csv") as table:
        model = AutoKNNClassifier(roles={"photo": "image"}).fit(table.read_all(), LABELS)
    model.save(tmp_path / "model.knn")
    shutil.rmtree(tmp_path / "images")
    loaded = nearkin.load(tmp_path / "model.knn").forget([0]).refit()
    assert loaded.predict(generate_images(1)).tolist() == LABELS.tolist()


def test_fit_names_every_unreadable_file_in_one_error(image_paths):
    for path in image_paths[:6]:
        path.write_text("not an image")
    for path in image_paths[6:13]:
        path.unlink()
    with pytest.raises(InputError, match="13 cells are invalid") as caught:
        fit_images(image_paths)
    assert [str(path) in str(caught.value) for path in image_paths] == [True] * 13 + [False] * 11
    with pytest.warns(UserWarning, match="13 invalid cells"):
        model = fit_images(image_paths, on_invalid="missing")
    assert model.score(generate_images(1), LABELS) == 1


def test_forget_removes_path_features_and_preview(tmp_path, image_paths):
    model = fit_images(image_paths)
    (cell,) = model._model.dataset.table.get_column(0, np.array([5])).values

    def find_traces():
        model.save(tmp_path / "model.knn")
        content = (tmp_path / "model.knn").read_bytes()
        return [trace in content for trace in (b"/5.png", cell.features.tobytes(), cell.preview)]

    assert all(find_traces())
    model.forget([5])
    assert not any(find_traces())


def test_audit_finds_copy_of_file(image_paths):
    shutil.copy(image_paths[2], image_paths[8])
    duplicates = fit_images(image_paths).audit()["duplicate_of"]
    assert {row: first for row, first in enumerate(duplicates) if first >= 0} == {8: 2}


def test_series_of_any_length_mix_with_numbers_and_missing_cells():
    rng = np.random.default_rng(0)

    def generate_table():
        waves = [np.sin(np.arange(rng.integers(40, 80)) * (0.2 + label)) for label in LABELS]
        return pd.DataFrame({"signal": waves, "weight": rng.normal(size=len(LABELS))})

    X = generate_table()
    X.at[3, "signal"] = None
    model = AutoKNNClassifier().fit(X, LABELS)
    assert model.columns_["signal"].role == "series"
    assert model.score(generate_table(), LABELS) > 0.9

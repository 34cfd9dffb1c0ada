"""Reads the public data sets from the directories that the user names."""

import csv
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.datasets import Array, MissingDataError, load_fashion_mnist
from nearkin import read_directory

SERIES_NAMES = ("GunPoint", "ArrowHead", "JapaneseVowels", "BasicMotions")
_FASHION_TRAINING_COUNT = 5000


class Split(NamedTuple):
    """Training and test cells, with their labels."""

    X_train: Any
    y_train: Array
    X_test: Any
    y_test: Array


def read_split(directory: Path) -> Split:
    """Read `train/CLASS/FILE` and `test/CLASS/FILE`."""
    return Split(*read_directory(directory / "train"), *read_directory(directory / "test"))


def iterate_person_splits(X: Array, y: Array) -> Iterator[Split]:
    """Hold out one person at a time. A file's name is the person, an underscore and the rest."""
    people = np.array([Path(file).name.partition("_")[0] for file in X])
    for person in np.unique(people):
        is_test = people == person
        yield Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def read_banking77(directory: Path) -> Split:
    """Read the two CSV files of texts and categories, which may be compressed."""

    def read_part(name: str) -> tuple[list[str], Array]:
        if not (paths := sorted(directory.glob(f"*{name}.csv*"))):
            raise MissingDataError(f"{directory} has no file named like {name}.csv.")
        open_file: Any = gzip.open if paths[0].suffix == ".gz" else open
        with open_file(paths[0], "rt", encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return [row["text"] for row in rows], np.array([row["category"] for row in rows])

    return Split(*read_part("train"), *read_part("test"))


def write_fashion_files(source: Path, destination: Path) -> Split:
    """Write the first training images and all test images as PNG files, and list them."""
    data, count = load_fashion_mnist(source), _FASHION_TRAINING_COUNT
    parts = {
        "train": (data.rows[:count], data.labels[:count]),
        "test": (data.queries, data.query_labels),
    }
    for part, (images, labels) in parts.items():
        for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
            (directory := destination / part / str(label)).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels.reshape(28, 28).astype(np.uint8))
            image.save(directory / f"{index}.png")
    return read_split(destination)


def read_series(name: str) -> Split:
    """Read a data set that comes with aeon, as lists of arrays of channels x steps."""
    from aeon import datasets

    prefix = Path(datasets.__file__).parent / "data" / name / name
    X_train, y_train = datasets.load_from_ts_file(f"{prefix}_TRAIN.ts")
    X_test, y_test = datasets.load_from_ts_file(f"{prefix}_TEST.ts")
    return Split(list(X_train), y_train, list(X_test), y_test)


def pad_series(split: Split) -> Split:
    """Pad all series with zeros to one length, which MiniROCKET needs."""
    length = max(series.shape[1] for series in [*split.X_train, *split.X_test])

    def pad_cells(cells: list[Array]) -> Array:
        return np.stack([np.pad(cell, ((0, 0), (0, length - cell.shape[1]))) for cell in cells])

    return split._replace(X_train=pad_cells(split.X_train), X_test=pad_cells(split.X_test))

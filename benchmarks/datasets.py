"""The data that the benchmark searches."""

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DEBIAN_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


class MissingDataError(Exception):
    """A data set is not on this machine. The message says how to get it."""


class Data(NamedTuple):
    """Labelled rows and queries. Peers get dense rows as float32, or bits."""

    rows: Array
    labels: Array
    queries: Array
    query_labels: Array


def add_labels(values: Any, queries: int) -> Data:
    """Set the last `queries` rows aside, and give every row one of ten labels at random."""
    labels = np.random.default_rng(1).integers(10, size=values.shape[0])
    return Data(values[:-queries], labels[:-queries], values[-queries:], labels[-queries:])


def make_normal(rows: int, columns: int, queries: int) -> Data:
    """Draw standard normal values."""
    return add_labels(
        _create_generator().standard_normal((rows + queries, columns), np.float32), queries
    )


def make_uniform(rows: int, columns: int, queries: int) -> Data:
    """Draw values from 0 to 1."""
    return add_labels(_create_generator().random((rows + queries, columns), np.float32), queries)


def make_clustered(rows: int, columns: int, queries: int) -> Data:
    """Draw points around a thousand centres, of which some are crowded and some widely spread."""
    random, count = _create_generator(), rows + queries
    centers, scales = random.random((1000, columns)), 10 ** random.uniform(-3.5, -1.5, (1000, 1))
    cluster_indices = (1000 * random.random(count) ** 2).astype(int)
    values = centers[cluster_indices] + scales[cluster_indices] * random.standard_normal(
        (count, columns)
    )
    return add_labels(values.astype(np.float32), queries)


def make_categories(rows: int, columns: int, queries: int, levels: int) -> Data:
    """Draw whole numbers below `levels`."""
    values = _create_generator().integers(levels, size=(rows + queries, columns))
    return add_labels(values.astype(np.uint8 if levels == 2 else np.float32), queries)


def make_duplicates(rows: int, columns: int, queries: int, distinct: int) -> Data:
    """Draw copies of a few normal rows."""
    values = _create_generator().standard_normal((distinct, columns), np.float32)
    return add_labels(values[_create_generator().integers(distinct, size=rows + queries)], queries)


def use_rows_as_queries(data: Data) -> Data:
    """Replace the queries with the rows."""
    return data._replace(queries=data.rows, query_labels=data.labels)


def make_mask(row_count: int, selectivity: float) -> Array:
    """Draw a boolean mask that allows each row with probability `selectivity`."""
    return _create_generator().random(row_count) < selectivity


def load_toy_table(name: str) -> Data:
    """Split one of scikit-learn's small tables, with a quarter as queries."""
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    values, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    split = train_test_split(values.astype(np.float32), labels, random_state=0)
    return Data(split[0], split[2], split[1], split[3])


def load_real_table(name: str, scaled: bool) -> Data:
    """Turn all of a table's columns into numbers. Every row is a query too."""
    import pandas as pd

    from benchmarks.accuracy.tables import TABLES

    frame = pd.get_dummies(TABLES[name].load()).astype(float)
    frame = frame.fillna(frame.median())
    if scaled:
        frame = (frame - frame.mean()) / frame.std().replace(0, 1)
    values = np.ascontiguousarray(frame, np.float32)
    labels = _create_generator().integers(10, size=len(values))
    return Data(values, labels, values, labels)


def _create_generator() -> np.random.Generator:
    return np.random.default_rng(0)


def load_fashion_mnist(directory: Path, queries: int = 10_000) -> Data:
    """Read the 60,000 training images as rows, and the first test images as queries."""
    return Data(
        _read_idx(directory, "train-images-idx3-ubyte").astype(np.float32),
        _read_idx(directory, "train-labels-idx1-ubyte")[:, 0],
        _read_idx(directory, "t10k-images-idx3-ubyte")[:queries].astype(np.float32),
        _read_idx(directory, "t10k-labels-idx1-ubyte")[:queries, 0],
    )


def _read_idx(directory: Path, name: str) -> Array:
    if (gzip_path := directory / f"{name}.gz").is_file():
        content = gzip.decompress(gzip_path.read_bytes())
    elif (directory / name).is_file():
        content = (directory / name).read_bytes()
    else:
        raise MissingDataError(
            f"{gzip_path} is missing. Install Debian's dataset-fashion-mnist, or download the four "
            "files from https://github.com/zalandoresearch/fashion-mnist and name their directory "
            "with --fashion-mnist."
        )
    # The fourth byte counts the axes, and each axis' length follows in four bytes.
    count = int.from_bytes(content[4:8], "big")
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3]).reshape(count, -1)

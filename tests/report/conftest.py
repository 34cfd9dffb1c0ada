import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNClassifier, AutoKNNRegressor, LeakWarning

matplotlib.use("agg")

UNSAFE_LABELS = [
    "<script>alert(1)</script>",
    "$5 to $10",
    r"$\notacommand{$",
    "_hidden",
    "東京都",
    "القاهرة",
    "दिल्ली",
    '"><img src=x onerror=alert(1)>',
    "bell\x07 and \u202ebackwards",
    "a label that goes on and on " * 8 + "first",
    "a label that goes on and on " * 8 + "second",
    "unbroken" * 30,
]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def plants():
    """A table with an id, three informative columns and a noise column, and two targets."""
    rng, row_count = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "plant_id": [f"P{index:04}" for index in range(row_count)],
            "height": rng.uniform(100, 200, row_count).round(2),
            "width": rng.uniform(0, 1, row_count).round(4),
            "soil": rng.choice(["clay", "loam", "sand"], row_count, p=[0.25, 0.5, 0.25]),
            "noise": rng.normal(size=row_count).round(3),
        }
    )
    tall = np.where(table.height + 30 * table.width > 165, "tall", "short")
    kind = pd.Series(np.where(table.soil == "sand", "dune", tall), name="kind")
    crop = (table.height + 40 * table.width + rng.normal(0, 3, row_count)).round(2).rename("crop")
    return table, kind, crop


@pytest.fixture(scope="session")
def classifier(plants):
    return AutoKNNClassifier().fit(plants[0], plants[1])


@pytest.fixture(scope="session")
def regressor(plants):
    return AutoKNNRegressor().fit(plants[0], plants[2])


@pytest.fixture(scope="session")
def wide_model():
    """A model of 26 classes and 800 columns with unsafe names, its table, and its labels."""
    rng = np.random.default_rng(1)
    labels = [*UNSAFE_LABELS, *(f"class {index}" for index in range(26 - len(UNSAFE_LABELS)))]
    codes = np.arange(26 * 8) % 26
    values = rng.normal(size=(len(codes), 800)).round(2)
    values[:, :12] += 4 * rng.normal(size=(26, 12)).round(2)[codes]
    table = pd.DataFrame(
        values, columns=[*UNSAFE_LABELS, *(f"gene_{index}" for index in range(788))]
    )
    target = pd.Series(np.array(labels)[codes], name="</title><b>$x$ 種類")
    model = AutoKNNClassifier(k=[1, 5, 9], learn_distance=False, scale="none", metric="euclidean")
    with warnings.catch_warnings(action="ignore", category=LeakWarning):
        return model.fit(table, target), table, labels


@pytest.fixture(scope="session")
def report_paths(tmp_path_factory, classifier, regressor, wide_model):
    """The paths of a report on each of the models."""
    directory, paths = tmp_path_factory.mktemp("reports"), {}
    models = {"classification": classifier, "regression": regressor, "wide": wide_model[0]}
    for name, model in models.items():
        paths[name] = directory / f"{name}.html"
        model.report(paths[name])
    return paths

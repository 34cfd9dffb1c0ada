"""The rows of the benchmark's table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import datasets, texts
from benchmarks.datasets import Data, load_fashion_mnist, make_normal


class Workload(NamedTuple):
    """One search problem, and how many times faster than the fastest peer nearkin aims to be."""

    name: str
    # Takes the directory of Fashion-MNIST.
    load: Callable[[Path], Data]
    target: float
    metric: str = "euclidean"
    k: int = 10
    p: float = 2
    # If set, the rows this near are sought instead of the k nearest.
    radius: float = 0
    # Whether every contender predicts labels. Otherwise the peers only search.
    votes: bool = False
    # Whether the build is left out of the time.
    is_prebuilt: bool = False
    # Names the only peer, where the usual ones are not meant.
    peer: str = ""
    # Whether nearkin's estimator is the regressor instead of the classifier.
    is_regression: bool = False
    # Whether nearkin is called with `Q=None`. Peers get the rows as queries, with k + 1.
    is_self_join: bool = False
    # Below 1, the fraction of rows that `mask` allows.
    selectivity: float = 1


def bind_loader(load: Callable[..., Data], *arguments: Any) -> Callable[[Path], Data]:
    """Return a `Workload.load` that calls `load(*arguments)`."""
    return lambda _: load(*arguments)


WORKLOADS = (
    Workload("fashion-euclidean", load_fashion_mnist, 15),
    Workload("fashion-cosine", load_fashion_mnist, 5, "cosine"),
    Workload(
        "fashion-manhattan", lambda directory: load_fashion_mnist(directory, 2_000), 20, "manhattan"
    ),
    *(
        Workload(f"normal-{n}", bind_loader(make_normal, 100_000, n, 10_000), 5)
        for n in (16, 32, 128)
    ),
    Workload("normal-768", bind_loader(make_normal, 100_000, 768, 5_000), 5),
    Workload("embeddings", bind_loader(texts.load_embeddings, 20_000, 5_000), 5, "cosine"),
    *(
        Workload(f"{name}-{n}", bind_loader(draw, 1_000_000, n, 200_000), 3)
        for name, draw in (
            ("uniform", datasets.make_uniform),
            ("clustered", datasets.make_clustered),
        )
        for n in (2, 3)
    ),
    *(Workload(f"normal-{n}", bind_loader(make_normal, 200_000, n, 20_000), 3) for n in (6, 8, 12)),
    *(
        Workload(name + "-scaled" * scaled, bind_loader(datasets.load_real_table, name, scaled), 4)
        for name in ("diamonds", "loan_grade")
        for scaled in (False, True)
    ),
    *(
        Workload(f"k-{k}", bind_loader(make_normal, 100_000, 32, 10_000), 3, k=k)
        for k in (1, 100, 1000)
    ),
    *(
        Workload(f"minkowski-{p}", bind_loader(make_normal, 100_000, 32, 500), 5, "minkowski", p=p)
        for p in (1.5, 3)
    ),
    Workload("chebyshev", bind_loader(make_normal, 100_000, 32, 1_000), 5, "chebyshev"),
    Workload(
        "categories", bind_loader(datasets.make_categories, 100_000, 30, 1_000, 5), 10, "hamming"
    ),
    Workload("bits", bind_loader(datasets.make_categories, 100_000, 256, 10_000, 2), 2, "hamming"),
    Workload(
        "duplicates", bind_loader(datasets.make_duplicates, 200_000, 8, 10_000, 50), 3, votes=True
    ),
    Workload(
        "radius-3", bind_loader(datasets.make_uniform, 1_000_000, 3, 50_000), 3, radius=0.0232
    ),
    Workload("radius-32", bind_loader(make_normal, 100_000, 32, 10_000), 3, radius=4.8),
    Workload("tf-idf", bind_loader(texts.load_tf_idf, 50_000, 50_000, 3_000), 3, "cosine"),
    *(
        Workload(f"batch-of-{n}", bind_loader(make_normal, 100_000, 128, n), 3, is_prebuilt=True)
        for n in (1, 10, 100)
    ),
    Workload(
        "one-query", bind_loader(make_normal, 1_000, 16, 1), 1, is_prebuilt=True, peer="FAISS"
    ),
    Workload(
        "one-prediction",
        bind_loader(make_normal, 1_000, 16, 1),
        10,
        votes=True,
        is_prebuilt=True,
        peer="scikit-learn",
    ),
    *(
        Workload(
            name,
            bind_loader(datasets.load_toy_table, name),
            2,
            k=5,
            votes=True,
            peer="scikit-learn",
        )
        for name in ("iris", "digits")
    ),
)

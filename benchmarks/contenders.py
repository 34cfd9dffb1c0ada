"""How each library builds and searches, in every setting that might be its fastest.

Libraries are imported inside the functions, so that a worker process loads only its own.
"""

import logging
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import Array, Data, make_mask

# Beyond this a tree is far slower than the same library's brute force, and slow even to build.
_MAX_TREE_COLUMNS = 16
# The same for the libraries that have only a tree.
_MAX_TREE_ONLY_COLUMNS = 127
# Up to this, a tree is far faster than any brute force.
_MAX_TREE_DOMINANT_COLUMNS = 4
_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


class Problem(NamedTuple):
    """What a contender knows before it sees the data. See `Workload`."""

    metric: str
    k: int
    columns: int
    threads: int
    p: float = 2
    radius: float = 0
    votes: bool = False
    # "dense", "sparse" or "bits".
    form: str = "dense"
    is_regression: bool = False
    is_self_join: bool = False
    selectivity: float = 1

    @property
    def power(self) -> float | None:
        """The Minkowski exponent, if the metric has one."""
        return self.p if self.metric == "minkowski" else _POWERS.get(self.metric)

    @property
    def is_dense_search(self) -> bool:
        """Whether a library that only searches dense rows can take part."""
        return self.form != "sparse" and not self.votes


# A search gives (distances, ids), or a classifier's labels. Peers' distances are not compared.
Search = Callable[[Array], Any]
Build = Callable[[Data], Search]
Settings = Iterator[tuple[str, Build]]


class Contender(NamedTuple):
    """One interface of a library. `settings` yields nothing for a problem that it cannot solve."""

    name: str
    package: str
    settings: Callable[[Problem], Settings]
    votes: bool = False

    @property
    def is_peer(self) -> bool:
        return self.package != "nearkin"


def _list_index_settings(problem: Problem) -> Settings:
    from nearkin import Index

    def build(data: Data) -> Search:
        index = Index(data.rows, problem.metric, problem.p)
        if problem.radius:
            return partial(index.query_radius, r=problem.radius)
        if problem.is_self_join:
            return lambda _: index.query(None, problem.k)
        if problem.selectivity < 1:
            mask = make_mask(len(data.rows), problem.selectivity)
            return partial(index.query, k=problem.k, mask=mask)
        return partial(index.query, k=problem.k)

    if problem.is_dense_search:
        yield "defaults", build


def _list_estimator_settings(problem: Problem) -> Settings:
    import nearkin

    votes = not problem.radius
    yield "defaults", partial(_build_estimator, nearkin, problem._replace(votes=votes), {})


def _list_scikit_learn_settings(problem: Problem) -> Settings:
    from sklearn import neighbors

    yield from _list_algorithm_settings(neighbors, problem)


def _list_intelex_settings(problem: Problem) -> Settings:
    from sklearnex import neighbors  # type: ignore[import-untyped]

    def forbid_fallback(record: logging.LogRecord) -> bool:
        if "fallback to original" in record.getMessage():
            raise RuntimeError(f"not accelerated: {record.getMessage()}")
        return False

    # The log is the only public sign that a call went to plain scikit-learn.
    logger = logging.getLogger("sklearnex")
    logger.setLevel(logging.INFO)
    logger.addFilter(forbid_fallback)
    # oneDAL has no radius search, no sparse rows, no Hamming distance, and only a Euclidean tree.
    if problem.radius or problem.form == "sparse" or problem.metric == "hamming":
        return
    for label, build in _list_algorithm_settings(neighbors, problem):
        if not (label == "kd_tree" and problem.metric != "euclidean"):
            yield label, build


def _build_estimator(library: Any, problem: Problem, options: dict[str, Any], data: Data) -> Search:
    options = {"n_neighbors": problem.k, "metric": problem.metric, "p": problem.p, **options}
    if problem.votes:
        name = "KNeighborsRegressor" if problem.is_regression else "KNeighborsClassifier"
        return getattr(library, name)(**options).fit(data.rows, data.labels).predict
    model = library.NearestNeighbors(**options).fit(data.rows)
    if problem.radius:
        return partial(model.radius_neighbors, radius=problem.radius, sort_results=True)
    return model.kneighbors


def _list_algorithm_settings(library: Any, problem: Problem) -> Settings:
    def build(algorithm: str, jobs: int | None) -> Build:
        return partial(_build_estimator, library, problem, {"algorithm": algorithm, "n_jobs": jobs})

    has_tree = problem.power and problem.columns <= _MAX_TREE_COLUMNS
    for algorithm in ("brute", "kd_tree") if has_tree else ("brute",):
        yield algorithm, build(algorithm, problem.threads)
        if problem.votes:  # These jobs may be so small that starting threads outlasts them.
            yield f"{algorithm}, n_jobs=None", build(algorithm, None)
    if problem.metric == "cosine" and problem.form == "dense":
        yield from _wrap_with_normalization(
            _list_algorithm_settings(library, _as_euclidean(problem))
        )


def _list_faiss_settings(problem: Problem) -> Settings:
    faiss, blas_kernel = _load_faiss()
    faiss.omp_set_num_threads(problem.threads)

    def build(metric: int, threshold: int, data: Data) -> Search:
        faiss.cvar.distance_compute_blas_threshold = threshold
        index = faiss.IndexFlat(problem.columns, metric)
        index.metric_arg = problem.p
        index.add(data.rows)
        if problem.radius:
            return lambda queries: index.range_search(queries, problem.radius**2)
        return partial(index.search, k=problem.k)

    def build_binary(data: Data) -> Search:
        index = faiss.IndexBinaryFlat(problem.columns)
        index.add(np.packbits(data.rows, axis=1))
        return lambda queries: index.search(np.packbits(queries, axis=1), problem.k)

    def list_blas_settings(metric: int) -> Settings:
        yield f"BLAS ({blas_kernel})", partial(build, metric, 0)
        yield "no BLAS", partial(build, metric, 2**31 - 1)

    if not problem.is_dense_search:
        return
    if problem.metric == "euclidean":
        yield from list_blas_settings(faiss.METRIC_L2)
    elif problem.metric == "cosine":
        yield from _wrap_with_normalization(list_blas_settings(faiss.METRIC_INNER_PRODUCT))
    elif problem.metric == "inner_product":
        yield from list_blas_settings(faiss.METRIC_INNER_PRODUCT)
    elif problem.form == "bits":
        yield "binary", build_binary
    elif problem.power:
        name = {1: "L1", np.inf: "Linf"}.get(problem.power, "Lp")
        yield name, partial(build, getattr(faiss, f"METRIC_{name}"), 0)


@cache
def _load_faiss() -> tuple[Any, str]:
    """Import FAISS, and name the kernel that its BLAS runs.

    Its bundled OpenBLAS takes CPUs newer than itself for very old ones, and then runs several
    times slower. OpenBLAS reads the override once, on loading, so NumPy's copy is unaffected.
    """
    from llvmlite.binding import get_host_cpu_features
    from threadpoolctl import threadpool_info

    features = get_host_cpu_features()
    required_kernel = (
        "SkylakeX" if features.get("avx512bw") else "Haswell" if features.get("avx2") else ""
    )
    if required_kernel:
        os.environ["OPENBLAS_CORETYPE"] = required_kernel
    loaded = {library["filepath"] for library in threadpool_info()}

    import faiss

    for library in threadpool_info():
        if library["internal_api"] == "openblas" and library["filepath"] not in loaded:
            kernel = library["architecture"]
            if required_kernel and kernel != required_kernel:
                raise RuntimeError(
                    f"its OpenBLAS runs the {kernel} kernel instead of {required_kernel}"
                )
            return faiss, kernel
    return faiss, "system"


def _list_ckdtree_settings(problem: Problem) -> Settings:
    from scipy.spatial import cKDTree

    def build(leaf_size: int, data: Data) -> Search:
        tree = cKDTree(data.rows, leaf_size, balanced_tree=False)
        options = {"p": problem.power, "workers": problem.threads}
        if problem.radius:
            return partial(tree.query_ball_point, r=problem.radius, **options)
        return partial(tree.query, k=problem.k, **options)

    if problem.metric == "cosine":
        yield from _wrap_with_normalization(_list_ckdtree_settings(_as_euclidean(problem)))
    elif problem.power:
        yield from _list_leaf_sizes(build, problem)


def _list_pykdtree_settings(problem: Problem) -> Settings:
    from pykdtree.kdtree import KDTree

    def build(leaf_size: int, data: Data) -> Search:
        return partial(KDTree(data.rows, leaf_size).query, k=problem.k)

    if problem.metric == "cosine":
        yield from _wrap_with_normalization(_list_pykdtree_settings(_as_euclidean(problem)))
    elif problem.metric == "euclidean" and not problem.radius:
        yield from _list_leaf_sizes(build, problem)


def _list_leaf_sizes(build: Callable[[int, Data], Search], problem: Problem) -> Settings:
    if problem.is_dense_search and problem.columns <= _MAX_TREE_ONLY_COLUMNS:
        for size in (16, 64):
            yield f"leaves of {size}", partial(build, size)


def _as_euclidean(problem: Problem) -> Problem:
    return problem._replace(metric="euclidean")


def _wrap_with_normalization(settings: Settings) -> Settings:
    """Solve cosine problems: on rows of length 1, Euclidean and inner product rank as cosine."""

    def normalize_rows(rows: Array) -> Array:
        return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]

    def build(inner: Build, data: Data) -> Search:
        search = inner(data._replace(rows=normalize_rows(data.rows)))
        return lambda queries: search(normalize_rows(queries))

    for label, inner in settings:
        yield f"unit rows, {label}", partial(build, inner)


def is_dominated(contender: Contender, problem: Problem) -> bool:
    """Return whether an installed peer has a faster implementation of the same algorithms."""
    if problem.form != "dense" or problem.radius or problem.votes:
        return False
    if problem.metric not in ("euclidean", "cosine", "manhattan"):
        return False
    match contender.name:
        case "scikit-learn":
            return find_spec("sklearnex") is not None
        case "FAISS":
            return problem.columns <= _MAX_TREE_DOMINANT_COLUMNS
        case "cKDTree":
            has_pykdtree = problem.metric != "manhattan" and find_spec("pykdtree") is not None
            return has_pykdtree and problem.columns <= _MAX_TREE_COLUMNS
    return False


CONTENDERS = (
    Contender("Index", "nearkin", _list_index_settings),
    Contender("Estimator", "nearkin", _list_estimator_settings, votes=True),
    Contender("scikit-learn", "scikit-learn", _list_scikit_learn_settings),
    Contender("intelex", "scikit-learn-intelex", _list_intelex_settings),
    Contender("FAISS", "faiss-cpu", _list_faiss_settings),
    Contender("cKDTree", "scipy", _list_ckdtree_settings),
    Contender("pykdtree", "pykdtree", _list_pykdtree_settings),
)
